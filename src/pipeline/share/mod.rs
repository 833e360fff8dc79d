//! The stage at which a rank settles how it shares the node: it meets the other ranks, or it claims free GPUs. This is the
//! only stage that narrows the grant which the launcher made.

mod claim;
mod meet;

use std::time::Duration;

use super::Setup;
use crate::launcher::Process;
use crate::model::variables::CUDA;
use crate::model::{ByRank, GlobalRank, GpuGrant, Grant, Grants, Ordinal, Rank, Request, Result, Visibility, Warnings};
use crate::peers::{self, MeetingError, MeetingKind};

/// [`peers::meet`], or what stands in for it in a simulated job.
pub(crate) type Exchange<'a> =
    &'a dyn Fn(&Rank, &Process, &str, Duration) -> std::result::Result<ByRank<String>, MeetingError>;

type OnWaiting<'a> = &'a dyn Fn(&Setup, &Rank);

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
    if setup.node.quirks().is_order_unknown && is_gpu_order_needed(setup, rank, &grant.gpus) {
        grant.gpus.mark_unknown(
            "They are of several models, which CUDA numbers by speed. Name them by UUID, export CUDA_DEVICE_ORDER=PCI_BUS_ID",
        );
    }
    let options = &mut setup.config.placement;
    if setup.config.is_site_default && !options.claims() {
        options.default_to_whole_grant(&setup.node, rank, &grant.cpus, one_numa);
        if options.visible == Some(Visibility::Keep) {
            grant.gpus.leave_others_gpus_visible();
        }
    }
    if claim::is_wanted(setup) {
        return Ok((claim::claim(setup, rank, &grant, one_numa, neighbours.on_waiting, warnings)?, None));
    }
    let (grants, requests, globals) = meet::meet(setup, rank, grant, one_numa, neighbours.exchange, warnings)?;
    Ok((vec![Share { rank: rank.clone(), grants, requests }], globals))
}

/// Whether the placement depends on how CUDA numbers the cards: if the user listed them by number, or if the ranks take only
/// some, which might then include the display's.
fn is_gpu_order_needed(Setup { config, process, .. }: &Setup, rank: &Rank, gpus: &GpuGrant) -> bool {
    let options = &config.placement;
    let is_numbered = || gpus.visible.iter().any(|it| it.name.parse::<Ordinal>().is_ok());
    let takes_some = options.gpus_per_rank.is_none()
        && !options.claims()
        && rank.local_size.is_some_and(|ranks| ranks < gpus.visible.len());
    options.gpu_map.is_none() && if process.env.has(CUDA) { is_numbered() } else { takes_some }
}
