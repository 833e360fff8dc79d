//! Launchers: what each must tell, and which one started this process.

mod described;
mod flux;
mod grant;
mod hydra;
mod job;
mod jsrun;
mod mpibind;
mod mvapich;
mod open_mpi;
mod pals;
mod pmi;
mod process;
mod rank;
mod running;
mod slurm;
mod slurm_conf;
#[cfg(test)]
mod tests;
mod torchrun;
mod view;

use std::str::FromStr;

pub(crate) use self::grant::{complete_without_meeting, read_grant};
pub(crate) use self::job::{JobNodes, first_host, job_shape};
pub(crate) use self::open_mpi::mapped_nics;
pub(crate) use self::process::Process;
pub(crate) use self::rank::{
    daemon, detect_rank, global_ranks, has_several_programs, launch_name, previewed_rank, site_launcher,
};
pub(crate) use self::running::{RunningRank, is_of_a_job, ranks_among};
pub(crate) use self::slurm::{cpu_unit, gpu_flag, is_task as is_slurm_task};
pub(crate) use self::torchrun::unset_torchruns_thread_count;
use self::view::View;
use crate::model::{
    ByRank, CpuGrant, DeviceVariable, Environment, GlobalRank, GpuGrant, Id, LauncherKind, LocalRank, Result, Size,
    VisibleGpu, hosts,
};
use crate::os::process::Ancestor;

/// The built-in launchers. If the variables of several are set, and the process tree does not show which one started
/// this process, the earliest in this list is taken.
const LAUNCHERS: [&dyn Launcher; 8] = [
    &torchrun::Torchrun,
    &open_mpi::OpenMpi,
    &mvapich::Mvapich,
    &hydra::Hydra,
    &jsrun::Jsrun,
    &flux::Flux,
    &pals::Pals,
    &slurm::Slurm,
];

/// What is constant about a launcher.
#[derive(Debug)]
struct Traits {
    kind: LauncherKind,
    /// Name prefixes of the daemons that fork its ranks.
    daemons: &'static [&'static str],
    /// This field and the seven after it name the environment variables in which the launcher gives each value. Of
    /// several variables, the first that is set counts.
    local_rank: &'static [&'static str],
    local_size: &'static [&'static str],
    rank: &'static [&'static str],
    size: &'static [&'static str],
    node_rank: &'static [&'static str],
    /// The variables for the number of nodes, not for their names.
    nodes: &'static [&'static str],
    job: &'static [&'static str],
    step: &'static [&'static str],
    /// Whether it lets jobs share a node with nothing but the GPU variables to keep them apart.
    shares_devices: bool,
    /// Whether its first rank is number 1.
    counts_from_one: bool,
    /// Whether each of its processes is a job of its own.
    is_independent: bool,
    /// Set if programs under this launcher use its local-rank variable as their GPU index. The value says whether
    /// gpurun may rewrite that variable.
    device: Option<DeviceVariable>,
}

impl Traits {
    const PLAIN: Self = Self {
        kind: LauncherKind::None,
        daemons: &[],
        local_rank: &[],
        local_size: &[],
        rank: &[],
        size: &[],
        job: &[],
        step: &[],
        shares_devices: false,
        node_rank: &[],
        nodes: &[],
        counts_from_one: false,
        is_independent: false,
        device: None,
    };
}

trait Launcher: Sync {
    fn traits(&self) -> &'static Traits;

    /// Whether its variables are set. They may be stale ones, from an outer launch.
    fn is_present(&self, env: &Environment) -> bool {
        self.traits().local_rank.iter().any(|name| env.has(name))
    }

    fn runs_as(&self, process_name: &str) -> bool {
        self.traits().daemons.iter().any(|daemon| process_name.starts_with(daemon))
    }

    /// Whether the variables prove that it forked this very process.
    fn forked(&self, _process: &Process) -> bool {
        false
    }

    fn local_rank(&self, env: &Environment) -> Result<Option<LocalRank>> {
        rank_in(env, self.traits(), self.traits().local_rank)
    }

    /// The number of ranks on this node.
    fn local_size(&self, env: &Environment, _global: Option<GlobalRank>) -> Result<Option<usize>> {
        Ok(first::<Size<LocalRank>>(env, self.traits().local_size)?.map(Size::get))
    }

    /// The number of ranks in the job.
    fn size(&self, env: &Environment, _local_size: Option<usize>) -> Result<Option<usize>> {
        Ok(first::<Size<GlobalRank>>(env, self.traits().size)?.map(Size::get))
    }

    /// The nodes that run the ranks, as a host list. The first runs rank 0.
    fn hosts(&self, _env: &Environment) -> Option<String> {
        None
    }

    /// The name of the node that runs rank 0.
    fn first_host(&self, env: &Environment) -> Option<String> {
        hosts::first(&self.hosts(env)?)
    }

    /// The number in the job of each rank on this node.
    fn global_ranks(&self, _env: &Environment) -> Option<ByRank<GlobalRank>> {
        None
    }

    /// Whether it shows that the job has several programs, whose options may differ.
    fn has_several_programs(&self, _env: &Environment) -> bool {
        false
    }

    /// A name that this launch has on all of its nodes and no other launch has, for a launcher that puts none into a variable.
    fn launch_name(&self, _daemon: &Ancestor) -> Option<String> {
        None
    }

    /// The CPUs that the launcher granted. By default, a rank that still has the affinity mask of the launcher's daemon
    /// counts as unbound, and that mask is the pool for all ranks.
    fn cpus(&self, view: &View<'_>) -> CpuGrant {
        view.pool_if_unbound()
    }

    /// The GPUs that the launcher granted. By default all ranks are taken to see the same ones. The list is marked
    /// `may_be_own` if this rank's GPU variables filter it and differ from those of the launcher's daemon.
    fn gpus(&self, view: &View<'_>, visible: Vec<VisibleGpu>) -> GpuGrant {
        GpuGrant { may_be_own: view.list_may_be_own(&visible), visible, ..GpuGrant::default() }
    }

    /// Finds out by slower means whether a list is the rank's own, where the ranks have not met.
    fn find_out_if_list_is_own(&self, _env: &Environment, _gpus: &mut GpuGrant) {}
}

/// No launcher at all.
struct Alone;

impl Launcher for Alone {
    fn traits(&self) -> &'static Traits {
        &Traits::PLAIN
    }

    fn runs_as(&self, _process_name: &str) -> bool {
        true
    }

    fn local_size(&self, _env: &Environment, _global: Option<GlobalRank>) -> Result<Option<usize>> {
        Ok(Some(1))
    }

    fn size(&self, _env: &Environment, local_size: Option<usize>) -> Result<Option<usize>> {
        Ok(local_size)
    }

    /// Takes the list as common to all ranks: a script that numbers ranks by hand sets their variables itself.
    fn gpus(&self, _view: &View<'_>, visible: Vec<VisibleGpu>) -> GpuGrant {
        GpuGrant { visible, ..GpuGrant::default() }
    }
}

fn first<T: FromStr<Err = String>>(env: &Environment, names: &[&'static str]) -> Result<Option<T>> {
    names.iter().find(|name| env.has(name)).map_or(Ok(None), |name| env.parse(name))
}

/// A rank's number, counted from 0.
fn rank_in<T: Id + FromStr<Err = String>>(
    env: &Environment,
    traits: &Traits,
    names: &[&'static str],
) -> Result<Option<T>> {
    if traits.counts_from_one {
        Ok(first::<Size<T>>(env, names)?.map(|it| T::new(it.get() - 1)))
    } else {
        first(env, names)
    }
}

/// `--launcher`, `--local-rank` and `--local-size`, which override what gpurun detects.
#[derive(Clone, Debug, Default)]
pub(crate) struct Overrides {
    pub launcher: Option<LauncherKind>,
    pub local_rank: Option<LocalRank>,
    pub local_size: Option<Size<LocalRank>>,
}

/// This process's rank in the job, for a message, even if other variables make no sense.
pub(crate) fn rank_for_message(process: &Process, overrides: &Overrides) -> Option<GlobalRank> {
    first(&process.env, innermost(process, overrides).traits().rank).ok()?
}

/// Every launcher. Those that a profile describes come first, as they are mostly started inside a scheduler's task.
fn all(process: &Process) -> impl Iterator<Item = &dyn Launcher> {
    process.described.iter().map(|it| it as &dyn Launcher).chain(LAUNCHERS.into_iter().map(|it| it as &dyn Launcher))
}

fn of_kind(process: &Process, kind: LauncherKind) -> &dyn Launcher {
    all(process).find(|launcher| launcher.traits().kind == kind).unwrap_or(&Alone)
}

/// The launchers whose variables are set.
fn candidates(process: &Process) -> Vec<&dyn Launcher> {
    all(process).filter(|launcher| launcher.is_present(&process.env)).collect()
}

/// The innermost launcher. No fixed order would do: srun runs under mpirun, and mpirun under srun.
fn innermost<'a>(process: &'a Process, overrides: &Overrides) -> &'a dyn Launcher {
    if let Some(kind) = overrides.launcher {
        return of_kind(process, kind);
    }
    let candidates = candidates(process);
    if candidates.len() < 2 {
        return candidates.first().copied().unwrap_or(&Alone);
    }
    let forked = candidates.iter().find(|launcher| launcher.forked(process));
    let nearest =
        || process.ancestors().iter().find_map(|it| candidates.iter().find(|launcher| launcher.runs_as(&it.name)));
    // One that names no daemon cannot be found in the tree.
    let nameless = || candidates.iter().find(|launcher| launcher.traits().daemons.is_empty());
    let is_alone_on_node =
        |launcher: &&&dyn Launcher| launcher.local_size(&process.env, None).is_ok_and(|it| it == Some(1));
    let inner = || nearest().map(|found| if is_alone_on_node(&found) { nameless().unwrap_or(found) } else { found });
    *forked.or_else(inner).unwrap_or(&candidates[0])
}
