//! Taking free GPUs, in place of sharing out the grant with the other ranks.

mod memory;
mod outer;
mod taking;

use std::collections::BTreeMap;

pub(super) use self::outer::{OuterClaim, without_claimed_gpus};
use self::taking::Taking;
use super::{Neighbours, Share};
use crate::discover;
use crate::model::text::bytes;
use crate::model::{
    ClaimKey, Code, CpuControl, Error, GpuSharing, GpusPerRank, Grant, Grants, Id, LocalRank, Part, Rank, Request,
    Result, Room, Scope, Visibility, Warnings,
};
use crate::os::process::ProcessId;
use crate::peers::claims::board::Board;
use crate::peers::claims::{self, Member};
use crate::pipeline::{Job, Setup};
use crate::plan::claim::{self, Shares};

/// The share of a task that is alone on the GPUs and cores that it has claimed. A preview has one for each of its tasks.
/// `within` is the holder of the claim for whose GPUs it queues, if any.
pub(super) fn claim(
    setup: &Setup,
    rank: &Rank,
    (grant, within): (&Grant, Option<ProcessId>),
    one_numa: bool,
    neighbours: Neighbours<'_>,
    warnings: &mut Warnings,
) -> Result<Vec<Share>> {
    let (Setup { node, config, root, .. }, granted) = (setup, grant.gpus.list());
    let options = &config.placement;
    let alone = Rank { local: LocalRank(0), local_size: Some(1), ..rank.clone() };
    check_options(setup, warnings)?;
    let request = &options.requests(&alone, &grant.gpus, one_numa, None)?[LocalRank(0)];
    // The outer claim's size is no wish of this task's.
    let wanted = match if within.is_some() { options.gpus_per_rank } else { request.gpus } {
        Some(GpusPerRank::Count(count)) => count,
        Some(GpusPerRank::All) => granted.len(),
        None => 1,
    };
    let (gpu_share, parts) = (options.gpu_share(), options.parts_per_gpu());
    refuse_if_never_met(grant, wanted, parts)?;
    let pool = if grant.cpus.control == CpuControl::Pool { &grant.cpus.step } else { &grant.cpus.own };
    let moves = !request.keeps_cpus && grant.cpus.control != CpuControl::Unknown && !node.numa_of(pool).is_empty();
    let cores = moves.then(|| Shares::new(node, pool, &granted, parts, (request, wanted), warnings)).transpose()?;

    let me = ProcessId::this().map_err(Error::io("read", "/proc/self/stat"))?;
    let capacity = match setup.job {
        Job::Launched(_) if gpu_share.mebibytes() > 0 => capacity(setup, grant, gpu_share.mebibytes(), wanted)?,
        _ => BTreeMap::new(),
    };
    let share = |rank: Rank, taken: &[Part]| {
        let total = |gpu| capacity.get(&claims::key(node, gpu)).map(|room: &Room| room.total);
        let listed_cpus = cores.as_ref().map(|cores| cores.of(node, taken, request, (gpu_share, &total)));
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
    let keyed = granted.iter().map(|&gpu| (gpu, claims::key(node, gpu)));
    let granted = keyed.filter(|(_, key)| gpu_share.mebibytes() == 0 || capacity.contains_key(key)).collect();
    let (board, me) = (Board::new(root).within(within), Member { process: me, granted, wanted });
    let taken = Taking { setup, rank, board, me, share: gpu_share, capacity: &capacity, neighbours }.run(warnings)?;
    Ok(vec![share(rank.clone(), &taken)])
}

/// Refuses, before any waiting, what would fail afterwards.
fn check_options(Setup { config, program, process, .. }: &Setup, warnings: &mut Warnings) -> Result<()> {
    let options = &config.placement;
    if options.gpu_map.is_some() || options.cpu_map.is_some() {
        return Err(Error::Usage(
            "--claim chooses the GPUs and cores, so it takes no --gpu-map or --cpu-map. Drop one".into(),
        ));
    }
    if config.chosen.claim_memory.is_some() && config.chosen.claims_per_gpu.is_some() {
        return Err(Error::Usage("--claim-memory and --claims-per-gpu are two ways to share a GPU. Drop one".into()));
    }
    if let Some(name) = program.command.first() {
        discover::program::find(name, config.outline.get("PATH", &process.env))?;
    }
    if let Some(visible) = options.visible.filter(|&visible| visible != Visibility::Own) {
        let visible: &str = visible.into();
        let message = format!("--claim overrules --visible {visible}: a task sees only the GPUs that it has claimed");
        warnings.note(Code::VisibleOverruled, message);
    }
    if let Some(flag) = program.known.command.missing_foreground_flag() {
        let name = &program.known.command.name;
        let message =
            format!("{name} goes into the background, and the claim ends with its first process. Give it {flag}");
        warnings.add(Code::ClaimLost, Scope::Rank, message);
    }
    Ok(())
}

/// All the memory of those granted GPUs that have `mebibytes` at all. Fails unless there are `wanted` of them.
fn capacity(setup: &Setup, grant: &Grant, mebibytes: usize, wanted: usize) -> Result<BTreeMap<ClaimKey, Room>> {
    let mut rooms = memory::rooms(setup, &memory::read(setup), &[]);
    rooms.retain(|&key, _| grant.gpus.visible.iter().any(|it| claims::key(&setup.node, it.gpu) == key));
    let Some(largest) = rooms.values().map(|room| room.total).max() else {
        return Err(Error::Usage(
            "--claim-memory needs the GPUs' memory, which only NVML, through gpurun-probe, and AMD's driver tell, for whole \
             cards. Give --claims-per-gpu instead"
                .into(),
        ));
    };
    rooms.retain(|_, room| room.total >= mebibytes);
    if rooms.len() < wanted {
        let [asked, largest] = [mebibytes, largest].map(|size| bytes((size as u64) << 20));
        return Err(Error::Usage(format!(
            "--claim can never be met: too few GPUs have {asked}, and the largest has {largest}. Lower --claim-memory"
        )));
    }
    Ok(rooms.into_iter().map(|(key, room)| (key, Room { free: room.total, ..room })).collect())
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
