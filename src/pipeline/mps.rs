//! Deciding which ranks run under CUDA MPS, and under which daemon.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Launch, Setup, Surroundings};
use crate::discover::{nvidia, program};
use crate::launcher;
use crate::model::text::join as joined;
use crate::model::variables::MPS_DIRECTORY;
use crate::model::{
    Code, Error, GpuIndex, GpuSet, GpuShare, Grant, LocalRank, Placement, Plan, Rank, Result, Scope, Vendor, Warnings,
};
use crate::peers::mps::{CONTROL, Daemon};

/// Each client takes this many of a GPU's channels, by default two.
const CONNECTIONS: &str = "CUDA_DEVICE_MAX_CONNECTIONS";

/// The daemon of each rank that needs one. Under any daemon `grant` comes to name GPUs by UUID, as a client's numbers
/// would count within the daemon's list.
pub(super) fn arrange(
    setup: &Setup,
    surroundings: &dyn Surroundings,
    rank: &Rank,
    grant: &mut Grant,
    plan: &Plan,
    warnings: &mut Warnings,
) -> Result<BTreeMap<LocalRank, Daemon>> {
    let Setup { process, config, node, .. } = setup;
    if node.vendor() != Some(Vendor::Nvidia) {
        return Ok(BTreeMap::new());
    }
    let is_asked = config.intent().placement.mps;
    let loads = loads(rank, grant, plan);
    let most = loads.values().copied().max().unwrap_or(0);
    let placements: Vec<_> = surroundings.wanted(plan, rank).into_iter().map(|(placement, _)| placement).collect();
    let shown = |placement: &Placement| GpuSet::from_iter(placement.seen(&grant.gpus));

    let inherited = config.outline.get(MPS_DIRECTORY, &process.env).map(Path::new);
    if let Some(directory) = inherited.or_else(|| surroundings.default_mps_daemon()) {
        if is_asked && most > 1 && surroundings.lacks_mps_daemon(directory) {
            let message = format!(
                "the inherited {MPS_DIRECTORY} stands for a daemon in {}, but there is none, so ranks run without \
                 MPS. Unset it, and gpurun starts its own",
                directory.display()
            );
            warnings.add(Code::MpsUnavailable, Scope::Node, message);
        }
        let gpus = GpuSet::union(&Vec::from_iter(placements.into_iter().map(shown)));
        surroundings.name_by_uuid(setup, &gpus, grant);
        return Ok(BTreeMap::new());
    }
    if !is_asked {
        if most > 1 {
            let message = format!(
                "up to {most} ranks share a GPU, and will take turns on it. Give --mps to run them side by side"
            );
            warnings.note(Code::MpsUnused, message);
        }
        return Ok(BTreeMap::new());
    }

    check_clients(setup, most, warnings)?;
    let mut clients = BTreeMap::new();
    for placement in placements {
        let gpus = shown(placement);
        if !placement.gpus.is_empty() && gpus.iter().any(|gpu| loads.get(&gpu) > Some(&1)) {
            clients.insert(placement.local_rank, gpus);
        }
    }
    if !surroundings.name_by_uuid(setup, &GpuSet::union(clients.values()), grant) {
        return Err(Error::Mps(
            "neither the driver's files nor NVML give the GPUs' UUIDs. Have the driver checked".into(),
        ));
    }
    Ok(daemons(setup, rank, grant, clients))
}

/// The daemon of each of the `clients`, which are given with the GPUs that they see.
fn daemons(
    Setup { process, .. }: &Setup,
    rank: &Rank,
    grant: &Grant,
    clients: BTreeMap<LocalRank, GpuSet>,
) -> BTreeMap<LocalRank, Daemon> {
    // Ranks share a daemon within their launch. Independent tasks have none in common, so all of one user's share it, but only
    // within a scheduler's step: that kills the daemon when it ends.
    let launchers_process = launcher::daemon(rank, process).map(|daemon| (daemon.pid, daemon.started));
    let launch = is_rank_of_a_launch(rank, grant).then_some((launchers_process, &rank.job, &rank.step));
    let schedulers_step =
        ["SLURM_JOB_ID", "SLURM_STEP_ID", "FLUX_JOB_ID", "PBS_JOBID", "LSB_JOBID"].map(|name| process.env.get(name));
    let daemon = |(local, gpus): (LocalRank, GpuSet)| {
        let names = gpus.iter().filter_map(|gpu| grant.gpus.visible.iter().find(|it| it.gpu == gpu)).map(|it| &it.name);
        (local, Daemon::new(&process.env, (launch, schedulers_step), joined(names, ",")))
    };
    clients.into_iter().map(daemon).collect()
}

/// Otherwise it is an independent task.
fn is_rank_of_a_launch(rank: &Rank, grant: &Grant) -> bool {
    grant.claim.is_none() && !rank.is_independent
}

/// How many ranks each GPU has, or may have where this rank knows only its own.
fn loads(rank: &Rank, grant: &Grant, plan: &Plan) -> BTreeMap<GpuIndex, usize> {
    let own = &plan.mine().gpus;
    let each = match (grant.claim.as_ref().map(|claim| claim.share), plan) {
        // Claims by memory may be any number, of which only the fact that they share is known.
        (Some(GpuShare::Mebibytes(_)), _) => 2,
        (Some(GpuShare::OneOf(parts)), _) => parts,
        (None, Plan::ThisRank(_)) => {
            let gpus = grant.gpus_of_step.unwrap_or(grant.gpus.visible.len()).max(1);
            (rank.local_size.unwrap_or(1) * own.len()).div_ceil(gpus)
        }
        (None, Plan::AllRanks { placements, .. }) => {
            let mut loads = BTreeMap::new();
            for &gpu in placements.iter().flat_map(|placement| &placement.gpus) {
                *loads.entry(gpu).or_insert(0) += 1;
            }
            return loads;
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

/// Has `grant` name `gpus` by the UUIDs in the driver's files. Returns those that have none there.
pub(super) fn name_by_drivers_files(setup: &Setup, gpus: &GpuSet, grant: &mut Grant) -> GpuSet {
    let mut unnamed = GpuSet::default();
    for index in gpus.iter() {
        match nvidia::uuid(&setup.root, setup.node.gpu(index)) {
            Some(uuid) => grant.gpus.name_by_uuid(index, &uuid),
            None => unnamed.insert(index),
        }
    }
    unnamed
}

/// Has the ranks of a launch use one directory, even if each has a TMPDIR of its own.
pub(crate) fn agree_on_directory(launch: &mut Launch) {
    if let Some(daemon) = &mut launch.mps
        && is_rank_of_a_launch(&launch.rank, &launch.grant)
    {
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
