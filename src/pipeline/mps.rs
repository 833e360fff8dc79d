//! Deciding which ranks run under CUDA MPS, and under which daemon.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Job, Launch, Setup};
use crate::discover::{nvidia, probe, program};
use crate::launcher;
use crate::model::text::join as joined;
use crate::model::variables::MPS_DIRECTORY;
use crate::model::{
    Code, Error, GpuIndex, GpuSet, Grant, LocalRank, Placement, Plan, Rank, Result, Scope, Vendor, Warnings,
};
use crate::peers::mps::{self, CONTROL, Daemon};

/// Where clients look for a daemon if no variable names one.
const DEFAULT_DIRECTORY: &str = "/tmp/nvidia-mps";
/// Each client takes this many of a GPU's channels, by default two.
const CONNECTIONS: &str = "CUDA_DEVICE_MAX_CONNECTIONS";

/// The daemon of each rank that needs one. Under any daemon `grant` comes to name GPUs by UUID, as a client's numbers
/// would count within the daemon's list.
pub(super) fn arrange(
    setup: &Setup,
    rank: &Rank,
    grant: &mut Grant,
    plan: &Plan,
    warnings: &mut Warnings,
) -> Result<Vec<(LocalRank, Daemon)>> {
    let Setup { process, config, node, job, .. } = setup;
    if node.vendor() != Some(Vendor::Nvidia) {
        return Ok(Vec::new());
    }
    let (is_asked, is_launch, env) =
        (config.placement.mps == Some(true), matches!(job, Job::Launched(_)), &process.env);
    let loads = loads(setup, rank, grant, plan);
    let shown = |placement: &Placement| placement.seen(&grant.gpus);
    let shares = |placement: &&Placement| {
        !placement.gpus.is_empty() && shown(placement).iter().any(|gpu| loads.get(gpu) > Some(&1))
    };
    let placements = if is_launch { std::slice::from_ref(plan.mine()) } else { plan.known() };
    let most = loads.values().copied().max().unwrap_or(0);
    let inherited = config.outline.get(MPS_DIRECTORY, env).map(Path::new);
    let by_default = || Some(Path::new(DEFAULT_DIRECTORY)).filter(|&it| is_launch && mps::has_trusted_daemon(it));
    if let Some(directory) = inherited.or_else(by_default) {
        if is_asked && most > 1 && is_launch && !directory.join("control").exists() {
            let message = format!(
                "the inherited {MPS_DIRECTORY} stands for a daemon in {}, but there is none, so ranks run without \
                 MPS. Unset it, and gpurun starts its own",
                directory.display()
            );
            warnings.add(Code::MpsUnavailable, Scope::Node, message);
        }
        name_by_uuid(setup, placements.iter().flat_map(shown).collect(), grant);
        return Ok(Vec::new());
    }
    if !is_asked {
        if most > 1 {
            let message = format!(
                "up to {most} ranks share a GPU, and will take turns on it. Give --mps to run them side by side"
            );
            warnings.note(Code::MpsUnused, message);
        }
        return Ok(Vec::new());
    }
    check_clients(setup, most, warnings)?;
    let clients: Vec<(_, GpuSet)> =
        placements.iter().filter(shares).map(|it| (it.local_rank, shown(it).into_iter().collect())).collect();
    if !name_by_uuid(setup, GpuSet::union(clients.iter().map(|(_, gpus)| gpus)), grant) && is_launch {
        return Err(Error::Mps(
            "neither the driver's files nor NVML give the GPUs' UUIDs. Have the driver checked".into(),
        ));
    }
    // Ranks share a daemon within their launch. Independent tasks have none in common, so all of one user's share it, but only
    // within a scheduler's step: that kills the daemon when it ends.
    let launchers = launcher::daemon(rank, process).map(|daemon| (daemon.pid, daemon.started));
    let launch = (grant.claim.is_none() && !rank.is_independent).then_some((launchers, &rank.job, &rank.step));
    let step =
        (launch, ["SLURM_JOB_ID", "SLURM_STEP_ID", "FLUX_JOB_ID", "PBS_JOBID", "LSB_JOBID"].map(|name| env.get(name)));
    let daemon = |(local, gpus): (LocalRank, GpuSet)| {
        let names = gpus.iter().filter_map(|gpu| grant.gpus.visible.iter().find(|it| it.gpu == gpu)).map(|it| &it.name);
        (local, Daemon::new(env, step, joined(names, ",")))
    };
    Ok(clients.into_iter().map(daemon).collect())
}

/// How many ranks each GPU has, or may have where this rank knows only its own.
fn loads(setup: &Setup, rank: &Rank, grant: &Grant, plan: &Plan) -> BTreeMap<GpuIndex, usize> {
    let own = &plan.mine().gpus;
    let each = match plan {
        // Claims by memory may be any number, of which only the fact that they share is known.
        _ if grant.claim.is_some() && setup.config.placement.claim_memory.is_some() => 2,
        _ if grant.claim.is_some() => setup.config.placement.parts_per_gpu(),
        Plan::AllRanks { placements, .. } => {
            let mut loads = BTreeMap::new();
            placements
                .iter()
                .flat_map(|placement| &placement.gpus)
                .for_each(|&gpu| *loads.entry(gpu).or_insert(0) += 1);
            return loads;
        }
        Plan::ThisRank(_) => {
            let gpus = grant.gpus_of_step.unwrap_or(grant.gpus.visible.len()).max(1);
            (rank.local_size.unwrap_or(1) * own.len()).div_ceil(gpus)
        }
    };
    own.iter().map(|&gpu| (gpu, each)).collect()
}

/// NVIDIA's limit is 48 clients a GPU since Volta, and 60 since CUDA 13.1, whose driver is 590.
fn check_clients(setup: &Setup, ranks: usize, warnings: &mut Warnings) -> Result<()> {
    let limit = if ranks > 48 && nvidia::driver_series(&setup.root) >= Some(590) { 60 } else { 48 };
    if ranks > limit {
        return Err(Error::Mps(format!(
            "a GPU would have {ranks} ranks, and MPS allows {limit}. Run fewer ranks on a node"
        )));
    }
    let connections =
        setup.config.outline.get(CONNECTIONS, &setup.process.env).and_then(|it| it.to_str()?.parse::<usize>().ok());
    if let Some(each) = connections.filter(|&each| ranks > 1 && ranks.saturating_mul(each) > 2 * limit) {
        let message = format!(
            "with {CONNECTIONS}={each}, MPS may take only about {} clients, and a GPU has {ranks} ranks. Unset it, or \
             run fewer ranks",
            2 * limit / each
        );
        warnings.add(Code::MpsUnavailable, Scope::Node, message);
    }
    Ok(())
}

/// Returns whether all of `gpus` have one.
fn name_by_uuid(setup: &Setup, gpus: GpuSet, grant: &mut Grant) -> bool {
    let (mut seen_by_nvml, mut has_all) = (None, true);
    for index in gpus.iter() {
        let gpu = setup.node.gpu(index);
        let by_nvml = || {
            let Job::Launched(_) = setup.job else { return None };
            let seen = &seen_by_nvml.get_or_insert_with(|| probe::nvml().unwrap_or_default()).gpus;
            seen.iter().find(|it| it.attachment.pci == gpu.attachment.pci)?.uuid.clone()
        };
        match nvidia::uuid(&setup.root, gpu).or_else(by_nvml) {
            Some(uuid) => grant.gpus.name_by_uuid(index, &uuid),
            None => has_all = false,
        }
    }
    has_all
}

/// Has the ranks of a launch use one directory, even if each has a TMPDIR of its own.
pub(crate) fn agree_on_directory(launch: &mut Launch) {
    if let Some(daemon) = launch.mps.as_mut().filter(|_| launch.grant.claim.is_none() && !launch.rank.is_independent) {
        daemon.follow_first_rank();
        launch.ranks[0].1.changes.set_for_placement(MPS_DIRECTORY, Some(daemon.directory.clone().into()));
    }
}

/// Starts or joins this rank's daemon. A new one inherits the rank's binding, and so runs beside its GPU.
pub(crate) fn join(launch: &Launch, warnings: &mut Warnings) -> Result<()> {
    let Some(daemon) = &launch.mps else { return Ok(()) };
    let control = program::find(CONTROL.as_ref(), launch.environment().get("PATH")).map_err(|_| {
        Error::Mps(format!(
            "{CONTROL} is not on PATH. It comes with NVIDIA's driver: ask the administrator, or drop --mps"
        ))
    })?;
    if let Some(complaint) = daemon.join(&control)? {
        let message = format!(
            "the MPS server did not start ({complaint}), so CUDA may fail. Have the driver checked, or drop --mps"
        );
        warnings.add(Code::MpsUnavailable, Scope::Rank, message);
    }
    Ok(())
}
