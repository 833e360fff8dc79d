//! The stage at which an independent task takes free GPUs, in place of meeting other ranks.

use std::io::ErrorKind;

use crate::discover;
use crate::model::{
    ByRank, CpuControl, Error, GpuSet, GpuSharing, GpusPerRank, Grant, Grants, Id, LocalRank, Rank, Request, Result,
    Vacancy, Visibility, Warnings,
};
use crate::os::process::ProcessId;
use crate::peers::claims::board::{Board, DIRECTORY};
use crate::peers::claims::{self, Claim};
use crate::peers::{self, Occasion};
use crate::pipeline::{Exchange, Job, Setup};
use crate::plan::claim::{self, Shares};
use crate::render::exported;

type OnWaiting<'a> = &'a dyn Fn(&Setup, &Rank);

/// What a launch may do about the node's other processes.
#[derive(Clone, Copy)]
pub(crate) struct Neighbours<'a> {
    pub exchange: Exchange<'a>,
    /// Called if a claim must wait. `None` makes a dry run of it, which neither waits nor holds.
    pub on_waiting: Option<OnWaiting<'a>>,
}

/// Whether this launch is to claim GPUs. One inside a claim would wait for itself.
pub(crate) fn is_wanted(setup: &Setup) -> bool {
    let holder = || setup.process.env.text(exported::CLAIM)?.parse::<ProcessId>().ok()?.living();
    setup.config.placement.claims() && matches!(setup.job, Job::Launched(_)) && holder().is_none()
}

/// The grant and the request of a task that is alone on the GPUs and cores that it has claimed.
pub(crate) fn claim(
    setup: &Setup,
    rank: &Rank,
    mut grant: Grant,
    one_numa: bool,
    neighbours: Neighbours<'_>,
    warnings: &mut Warnings,
) -> Result<(Grants, ByRank<Request>)> {
    let (Setup { node, config, root, program, process, .. }, granted) = (setup, grant.gpus.list());
    let options = &config.placement;
    if options.gpu_map.is_some() || options.cpu_map.is_some() {
        return Err(Error::Usage(
            "--claim chooses the GPUs and cores, so it takes no --gpu-map or --cpu-map. Drop one".into(),
        ));
    }
    let alone = Rank { local: LocalRank(0), local_size: Some(1), ..rank.clone() };
    let mut request = options.requests(&alone, &grant.gpus, one_numa, None)?[LocalRank(0)].clone();
    let wanted = match request.gpus {
        Some(GpusPerRank::Count(count)) => count,
        Some(GpusPerRank::All) => granted.len(),
        None => 1,
    };
    let parts = options.parts_per_gpu();
    refuse_the_impossible(&grant, wanted, parts)?;
    if let Some(name) = program.command.first() {
        discover::program::find(name, config.outline.get("PATH", &process.env))?;
    }
    let pool = if grant.cpus.control == CpuControl::Pool { &grant.cpus.step } else { &grant.cpus.own };
    let moves = !request.keeps_cpus && grant.cpus.control != CpuControl::Unknown && !node.numa_of(pool).is_empty();
    let shares = moves.then(|| Shares::new(node, pool, &granted, parts, (&request, wanted), warnings)).transpose()?;

    let choose = |mut vacancies: Vec<Vacancy>| {
        let in_use = if vacancies.len() > wanted { discover::gpus_in_use(root, node) } else { GpuSet::default() };
        vacancies.iter_mut().for_each(|it| it.is_in_other_use = it.holders == 0 && in_use.contains(it.part.gpu));
        claim::choose(node, &vacancies, wanted)
    };
    let me = ProcessId::this().map_err(Error::io("read", "/proc/self/stat"))?;
    let keyed = granted.iter().map(|&gpu| (gpu, claims::key(node, gpu))).collect();
    let claim = Claim { board: Board::new(root), me, granted: keyed, wanted, parts, choose: &choose };
    let limit = options.claim_timeout.map(|limit| limit.0);
    let taken = match neighbours.on_waiting {
        Some(say) => claim.take(limit, || say(setup, rank)),
        None => claim.preview(),
    };
    let taken = taken.map_err(|cause| match (cause.kind(), limit) {
        (ErrorKind::TimedOut, Some(limit)) => Error::ClaimTimeout(limit.as_secs_f64()),
        _ => Error::io("post a claim in", DIRECTORY)(cause),
    })?;

    request.listed_cpus = shares.map(|shares| shares.of(node, &taken, &request));
    (request.keeps_cpus, request.visible, request.gpus) = (true, Visibility::Own, None);
    grant.gpus.visible.retain(|visible| taken.iter().any(|part| part.gpu == visible.gpu));
    (grant.gpus.sharing, grant.gpus.per_task, grant.gpus.on_node) = (GpuSharing::Common, Some(wanted), Some(wanted));
    (grant.cpus.masks, grant.gpus_of_step, grant.claim) = (None, Some(wanted), Some(me.to_string()));
    Ok((Grants::Own(Box::new(grant)), vec![request].into()))
}

fn refuse_the_impossible(grant: &Grant, wanted: usize, parts: usize) -> Result<()> {
    let granted = grant.gpus.visible.len();
    let why = if granted == 0 {
        "no GPU is granted. Ask the launcher for some, or drop --claim".into()
    } else if wanted == 0 {
        "a CPU rank takes no GPU. Drop --claim".into()
    } else if grant.gpus.sharing == GpuSharing::Unknown {
        format!("it is not known which GPUs are granted. {}", grant.gpus.remedy.as_deref().unwrap_or_default())
    } else if granted * parts > LocalRank::LIMIT {
        format!("a node has at most {} claims. Lower --claims-per-gpu", LocalRank::LIMIT)
    } else if wanted > granted {
        return Err(Error::TooFewGpus { each: wanted, grant: grant.gpus.set() });
    } else {
        return Ok(());
    };
    Err(Error::Usage(format!("--claim can never be met: {why}")))
}

impl Neighbours<'static> {
    /// For a preview or a dry run.
    pub(crate) const UNDISTURBED: Self = Self {
        exchange: &|rank, process, message, limit| peers::meet(Occasion::Launch, rank, process, message, limit),
        on_waiting: None,
    };
}
