//! Taking free GPUs as an independent task, in place of meeting other ranks.

use std::io::ErrorKind;

use super::{OnWaiting, Share};
use crate::discover;
use crate::model::{
    CpuControl, Error, GpuSet, GpuSharing, GpusPerRank, Grant, Grants, Id, LocalRank, NoteCode, Part, Rank, Request,
    Result, Vacancy, Visibility, Warnings,
};
use crate::os::process::ProcessId;
use crate::peers::claims::board::{Board, DIRECTORY};
use crate::peers::claims::{self, Claim};
use crate::pipeline::{Job, Setup};
use crate::plan::claim::{self, Shares};
use crate::render::exported;

/// Whether this launch is to claim GPUs. One inside a claim does not, as it would wait for itself.
pub(super) fn is_wanted(setup: &Setup) -> bool {
    let holder = || setup.process.env.text(exported::CLAIM)?.parse::<ProcessId>().ok()?.living();
    setup.config.placement.claims() && holder().is_none()
}

/// The share of a task that is alone on the GPUs and cores that it has claimed. A preview has one for each of its tasks.
pub(super) fn claim(
    setup: &Setup,
    rank: &Rank,
    grant: &Grant,
    one_numa: bool,
    on_waiting: Option<OnWaiting<'_>>,
    warnings: &mut Warnings,
) -> Result<Vec<Share>> {
    let (Setup { node, config, program, process, .. }, granted) = (setup, grant.gpus.list());
    let options = &config.placement;
    if options.gpu_map.is_some() || options.cpu_map.is_some() {
        return Err(Error::Usage(
            "--claim chooses the GPUs and cores, so it takes no --gpu-map or --cpu-map. Drop one".into(),
        ));
    }
    let alone = Rank { local: LocalRank(0), local_size: Some(1), ..rank.clone() };
    let request = &options.requests(&alone, &grant.gpus, one_numa, None)?[LocalRank(0)];
    let wanted = match request.gpus {
        Some(GpusPerRank::Count(count)) => count,
        Some(GpusPerRank::All) => granted.len(),
        None => 1,
    };
    let parts = options.parts_per_gpu();
    refuse_if_never_met(grant, wanted, parts)?;
    if let Some(name) = program.command.first() {
        discover::program::find(name, config.outline.get("PATH", &process.env))?;
    }
    if let Some(visible) = options.visible.filter(|&visible| visible != Visibility::Own) {
        let visible: &str = visible.into();
        let message = format!("--claim overrules --visible {visible}: a task sees only the GPUs that it has claimed");
        warnings.note(NoteCode::VisibleOverruled, message);
    }
    let pool = if grant.cpus.control == CpuControl::Pool { &grant.cpus.step } else { &grant.cpus.own };
    let moves = !request.keeps_cpus && grant.cpus.control != CpuControl::Unknown && !node.numa_of(pool).is_empty();
    let cores = moves.then(|| Shares::new(node, pool, &granted, parts, (request, wanted), warnings)).transpose()?;

    let me = ProcessId::this().map_err(Error::io("read", "/proc/self/stat"))?;
    let share = |rank: Rank, taken: &[Part]| {
        let listed_cpus = cores.as_ref().map(|cores| cores.of(node, taken, request));
        let request =
            Request { listed_cpus, keeps_cpus: true, visible: Visibility::Own, gpus: None, ..request.clone() };
        let grant = grant.clone().narrowed_to_claim(taken.iter().map(|part| part.gpu).collect(), me.to_string());
        Share { rank, grants: Grants::Own(Box::new(grant)), requests: vec![request].into() }
    };
    if let (Job::Previewed(_), Some(tasks)) = (&setup.job, rank.local_size) {
        let all = claim::on_an_empty_node(node, &granted, parts, (request, wanted), tasks);
        let task = |(local, taken): (usize, &Vec<_>)| share(Rank { local: LocalRank(local), ..rank.clone() }, taken);
        return Ok(all.iter().enumerate().map(task).collect());
    }
    Ok(vec![share(rank.clone(), &take(setup, rank, grant, (me, wanted), on_waiting)?)])
}

/// Takes `wanted` of the granted GPUs for the process `me`. Without `on_waiting`, only says which it would take.
fn take(
    setup: &Setup,
    rank: &Rank,
    grant: &Grant,
    (me, wanted): (ProcessId, usize),
    on_waiting: Option<OnWaiting<'_>>,
) -> Result<Vec<Part>> {
    let (Setup { node, root, .. }, options) = (setup, &setup.config.placement);
    let choose = |mut vacancies: Vec<Vacancy>| {
        let in_use = if vacancies.len() > wanted { discover::gpus_in_use(root, node) } else { GpuSet::default() };
        vacancies.iter_mut().for_each(|it| it.is_in_other_use = it.holders == 0 && in_use.contains(it.part.gpu));
        claim::choose(node, &vacancies, wanted)
    };
    let granted = grant.gpus.visible.iter().map(|it| (it.gpu, claims::key(node, it.gpu))).collect();
    let claim = Claim { board: Board::new(root), me, granted, wanted, parts: options.parts_per_gpu(), choose: &choose };
    let limit = options.claim_timeout.map(|limit| limit.0);
    let taken = match on_waiting {
        Some(say) => claim.take(limit, || say(setup, rank)),
        None => claim.preview(),
    };
    taken.map_err(|cause| match (cause.kind(), limit) {
        (ErrorKind::TimedOut, Some(limit)) => Error::ClaimTimeout(limit.as_secs_f64()),
        _ => Error::io("post a claim in", DIRECTORY)(cause),
    })
}

fn refuse_if_never_met(grant: &Grant, wanted: usize, parts: usize) -> Result<()> {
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
