//! This process's place in the job.

use super::process::Process;
use super::{Launcher, Overrides, Traits, innermost, of_kind, rank_in, slurm};
use crate::config::profile::launch::SiteLauncher;
use crate::model::{ByRank, Environment, Error, GlobalRank, LauncherKind, LocalRank, Rank, Result};
use crate::os::process::Ancestor;

pub(crate) fn detect_rank(process: &Process, overrides: &Overrides) -> Result<Rank> {
    let (launcher, env) = (innermost(process, overrides), &process.env);
    let traits = launcher.traits();
    let alone = traits.local_rank.is_empty();
    let local = match overrides.local_rank {
        Some(local) => local,
        None if alone => LocalRank(0),
        None => local_rank_before_rewriting(launcher, env)?.ok_or_else(|| {
            let (name, variable) = (traits.kind, traits.local_rank[0]);
            Error::Usage(format!(
                "--launcher {name} was given, but {variable} is not set. Start under {name}, or give --local-rank"
            ))
        })?,
    };
    // With --local-rank, ignore variables that make no sense: the user may be working round them.
    let lenient = overrides.local_rank.is_some();
    let global = ignore_error_if(rank_in(env, traits, traits.rank), lenient)?.or(alone.then_some(GlobalRank(local.0)));
    let local_size = match overrides.local_size {
        Some(size) => Some(size.get()),
        None if alone && lenient => None,
        None => launcher.local_size(env, global)?,
    };
    if let Some(size) = local_size.filter(|&size| local.0 >= size) {
        let why = format!("local rank {local} is not below the local size, {size}");
        return Err(match traits.local_rank.iter().find(|name| env.has(name)) {
            Some(name) if !lenient => env.nonsense(name, why),
            _ => Error::Usage(format!("{why}. Correct --local-rank or --local-size")),
        });
    }
    let rank = Rank { local, local_size, is_numbered_by_hand: lenient, ..lone_rank(launcher, env) };
    if traits.is_independent {
        return Ok(rank);
    }
    if let Some(slots) = local_size.filter(|&slots| slots > 1 && lenient && !alone && holds_slots(launcher, process)) {
        let global = global.and_then(|task| (task.0 * slots + local.0).try_into().ok());
        let size = launcher.size(env, Some(1)).ok().flatten().map(|tasks| tasks * slots);
        return Ok(Rank { global, size, is_slot: true, ..rank });
    }
    let size = ignore_error_if(launcher.size(env, local_size), lenient)?;
    Ok(Rank { global, size, ..rank })
}

/// The rank of another process, as far as its variables tell. No launcher is asked, and nonsense counts as unknown.
pub(super) fn running_rank(process: &Process) -> Rank {
    let launcher = innermost(process, &Overrides::default());
    let env = &process.env;
    let (traits, lone) = (launcher.traits(), lone_rank(launcher, env));
    let local_size = launcher.local_size(env, None).ok().flatten();
    // gpurun knows more where it asked the launcher, or where a script numbered the ranks by hand.
    if env.text("GPURUN_MY_LAUNCHER") == Some(traits.kind.name()) && local_size.is_none_or(|size| size == 1) {
        let local = env.parse("GPURUN_MY_LOCAL_RANK").ok().flatten().unwrap_or_default();
        let local_size = env.parse("GPURUN_MY_LOCAL_SIZE").ok().flatten();
        let size = env.parse("GPURUN_MY_SIZE").ok().flatten();
        return Rank { local, local_size, global: env.parse("GPURUN_MY_RANK").ok().flatten(), size, ..lone };
    }
    let local = local_rank_before_rewriting(launcher, env).ok().flatten().unwrap_or_default();
    let global = rank_in(env, traits, traits.rank).ok().flatten();
    let size = launcher.size(env, local_size).ok().flatten();
    Rank { local, local_size, global, size, ..lone }
}

/// An outer gpurun may have turned the variable for the local rank into the index of the rank's GPU.
fn local_rank_before_rewriting(launcher: &dyn Launcher, env: &Environment) -> Result<Option<LocalRank>> {
    let Traits { kind, device, rank, .. } = launcher.traits();
    let is_rewritten = device.is_some()
        && env.text("GPURUN_MY_LAUNCHER") == Some(kind.name())
        && rank.iter().all(|name| env.get(name) == env.get("GPURUN_MY_RANK"));
    if is_rewritten { env.parse("GPURUN_MY_LOCAL_RANK") } else { launcher.local_rank(env) }
}

/// Whether ranks that were numbered by hand lie inside one of the launcher's tasks, rather than being its tasks.
fn holds_slots(launcher: &dyn Launcher, process: &Process) -> bool {
    let has_several_gpus = || slurm::gpus_per_task(&process.env).is_some_and(|gpus| gpus > 1);
    // Passing no rank keeps Flux from asking its PMI server.
    launcher.local_size(&process.env, None).is_ok_and(|size| size == Some(1))
        || launcher.traits().kind == LauncherKind::Slurm && !launcher.forked(process) && has_several_gpus()
}

/// The first of the `ranks` ranks of a one-node job that is only being previewed.
pub(crate) fn previewed_rank(process: &Process, launcher: Option<LauncherKind>, ranks: usize) -> Rank {
    let launcher = innermost(process, &Overrides { launcher, ..Overrides::default() });
    Rank { local_size: Some(ranks), size: Some(ranks), ..lone_rank(launcher, &process.env) }
}

/// The site's launcher, as far as the variables of a shell or a job tell.
pub(crate) fn site_launcher(env: &Environment) -> Option<SiteLauncher> {
    let signs = [
        ("FLUX_URI", SiteLauncher::Flux),
        ("SLURM_CLUSTER_NAME", SiteLauncher::Slurm),
        ("SLURM_JOB_ID", SiteLauncher::Slurm),
        ("PALS_LOCAL_SIZE", SiteLauncher::Pals),
    ];
    signs.into_iter().find(|(name, _)| env.filled(name).is_some()).map(|(_, launcher)| launcher)
}

/// Rank 0 of 1, in the job and the step that `env` names.
fn lone_rank(launcher: &dyn Launcher, env: &Environment) -> Rank {
    let traits = launcher.traits();
    let any = ["FLUX_JOB_ID", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PMIX_NAMESPACE", "TORCHELASTIC_RUN_ID"];
    Rank {
        launcher: traits.kind,
        local: LocalRank(0),
        local_size: Some(1),
        global: Some(GlobalRank(0)),
        size: Some(1),
        job: traits.job.iter().chain(&any).find_map(|name| env.filled(name)).unwrap_or(Rank::NO_JOB).into(),
        // Only the launcher's own: under mpirun, some nodes' ranks inherit a Slurm step and others do not.
        step: traits.step.iter().find_map(|name| env.filled(name)).map(String::from),
        is_slot: false,
        is_numbered_by_hand: false,
        is_independent: traits.is_independent,
        device_variable: traits.device.map(|device| (traits.local_rank[0], device)),
    }
}

/// The launcher's process on this node, where it can be seen.
pub(crate) fn daemon<'a>(rank: &Rank, process: &'a Process) -> Option<&'a Ancestor> {
    process.ancestors().iter().find(|ancestor| of_kind(process, rank.launcher).runs_as(&ancestor.name))
}

/// A name that all ranks of this launch have, and those of no other launch of the job.
pub(crate) fn launch_name(rank: &Rank, process: &Process) -> Option<String> {
    if rank.step.is_some() || rank.launcher == LauncherKind::None {
        return rank.step.clone();
    }
    let daemon = daemon(rank, process)?;
    let on_one_node = || rank.is_one_node_job().then(|| format!("{}:{}", process.host, daemon.id()));
    of_kind(process, rank.launcher).launch_name(daemon).or_else(on_one_node)
}

/// The number in the job of each rank on this node.
pub(crate) fn global_ranks(rank: &Rank, process: &Process) -> Option<ByRank<GlobalRank>> {
    let listed = of_kind(process, rank.launcher).global_ranks(&process.env);
    listed.filter(|ranks| Some(ranks.len()) == rank.local_size && Some(ranks[rank.local]) == rank.global)
}

pub(crate) fn has_several_programs(rank: &Rank, process: &Process) -> bool {
    of_kind(process, rank.launcher).has_several_programs(&process.env)
}

fn ignore_error_if<T>(result: Result<Option<T>>, lenient: bool) -> Result<Option<T>> {
    if lenient { Ok(result.unwrap_or(None)) } else { result }
}
