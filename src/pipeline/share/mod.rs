//! The stage at which a rank settles how it shares the node: it meets the other ranks, or it claims free GPUs. This is the
//! only stage that narrows the grant which the launcher made.

mod claim;
mod meet;

use std::time::Duration;

use self::claim::OuterClaim;
use super::Setup;
use crate::discover::nvidia;
use crate::launcher::Process;
use crate::model::variables::CUDA;
use crate::model::{
    ByRank, GlobalRank, GpuGrant, GpusPerRank, Grant, Grants, Ordinal, Rank, Request, Result, Visibility, Warnings,
};
use crate::peers::claims::Obstacle;
use crate::peers::{self, MeetingError, MeetingKind};

/// [`peers::meet`], or what stands in for it in a simulated job.
pub(crate) type Exchange<'a> =
    &'a dyn Fn(&Rank, &Process, &str, Duration) -> std::result::Result<ByRank<String>, MeetingError>;

type OnWaiting<'a> = &'a dyn Fn(&Setup, &Rank, Obstacle);

/// How a launch reaches the node's other processes.
#[derive(Clone, Copy)]
pub(crate) struct Neighbours<'a> {
    pub exchange: Exchange<'a>,
    /// Called if a claim must wait. With `None`, a claim neither waits nor holds anything.
    pub on_waiting: Option<OnWaiting<'a>>,
}

impl Neighbours<'static> {
    /// For a preview or a dry run.
    pub(crate) const READ_ONLY: Self = Self {
        exchange: &|rank, process, message, limit| peers::meet(MeetingKind::Launch, rank, process, message, limit),
        on_waiting: None,
    };
}

/// What one rank plans from.
pub(super) struct Share {
    pub rank: Rank,
    pub grants: Grants,
    pub requests: ByRank<Request>,
}

/// This rank's share, and the job's numbers for the node's ranks if those are needed and known.
///
/// A preview of `--claim` has one for each task, as those plan separately. `one_numa` says that MPI would
/// abort a rank that spans NUMA nodes.
pub(super) fn settle(
    setup: &mut Setup,
    rank: &Rank,
    mut grant: Grant,
    one_numa: bool,
    neighbours: Neighbours<'_>,
    warnings: &mut Warnings,
) -> Result<(Vec<Share>, Option<ByRank<GlobalRank>>)> {
    let options = &mut setup.config.placement;
    if setup.config.is_site_default && !options.claims() {
        options.default_to_whole_grant(&setup.node, rank, &grant.cpus, one_numa);
        if options.visible == Some(Visibility::Keep) {
            grant.gpus.leave_others_gpus_visible();
        }
    }
    if depends_on_unknown_order(setup, rank, &grant.gpus) {
        grant.gpus.mark_unknown(
            "They are of several models, which CUDA numbers by speed. Name them by UUID, export CUDA_DEVICE_ORDER=PCI_BUS_ID",
        );
    }
    if setup.config.placement.claims() {
        let outer = OuterClaim::find(setup);
        // A cleaned environment no longer hides the other GPUs.
        if let Some(outer) = outer.as_ref().filter(|outer| outer.gpus.overlaps(&grant.gpus.set())) {
            grant = grant.narrowed_to_gpus(&outer.gpus);
        }
        if outer.as_ref().is_none_or(|outer| outer.has_queue_for(setup, rank)) {
            let within = outer.map(|outer| outer.holder);
            return Ok((claim::claim(setup, rank, (&grant, within), one_numa, neighbours, warnings)?, None));
        }
    } else {
        grant = claim::without_claimed_gpus(setup, rank, grant);
    }
    let (grants, requests, globals) = meet::meet(setup, rank, grant, one_numa, neighbours.exchange, warnings)?;
    Ok((vec![Share { rank: rank.clone(), grants, requests }], globals))
}

/// Whether the placement depends on how CUDA numbers cards of several models, which gpurun cannot see.
fn depends_on_unknown_order(Setup { root, config, process, node, .. }: &Setup, rank: &Rank, gpus: &GpuGrant) -> bool {
    let (options, env) = (&config.placement, &process.env);
    let is_numbered = || gpus.visible.iter().any(|it| it.name.parse::<Ordinal>().is_ok());
    if options.gpu_map.is_some() {
        false
    } else if options.visible == Some(Visibility::Keep) && !options.claims() {
        // gpurun writes no order beside a list that it keeps, so CUDA goes by speed even where Slurm meant PCI order.
        let takes_all = options.gpus_per_rank == Some(GpusPerRank::All) && rank.local_size == Some(1) && !env.has(CUDA);
        !takes_all && is_numbered() && !nvidia::counts_in_pci_order(env) && nvidia::has_several_models(root, node)
    } else if env.has(CUDA) {
        node.quirks().is_order_unknown && is_numbered()
    } else {
        // Ranks that take only some of the cards might get the display's.
        let takes_some = rank.local_size.is_some_and(|ranks| ranks < gpus.visible.len());
        node.quirks().is_order_unknown && takes_some && options.gpus_per_rank.is_none() && !options.claims()
    }
}
