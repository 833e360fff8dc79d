//! The rules for reading a CPU grant that several launchers share.

use super::daemon;
use super::process::Process;
use crate::model::variables::GPU_FILTERS;
use crate::model::{ByRank, CpuControl, CpuGrant, CpuSet, Environment, GpuGrant, GpuSharing, Node, Rank, VisibleGpu};
use crate::os::process::Ancestor;
use crate::render::gpu::{self, Reading};

/// The facts from which a launcher works out the grant.
pub(crate) struct View<'a> {
    pub process: &'a Process,
    pub node: &'a Node,
    pub rank: &'a Rank,
}

impl View<'_> {
    pub(crate) fn env(&self) -> &Environment {
        &self.process.env
    }

    /// The rank's mask is a pool if it is its launcher's, or the whole cpuset. Otherwise it is the rank's own.
    pub(crate) fn pool_if_unbound(&self) -> CpuGrant {
        let Process { cpus, cpuset, .. } = self.process;
        let launchers = daemon(self.rank, self.process).map_or(cpuset, |daemon| &daemon.cpus);
        if cpus == launchers {
            return CpuGrant::pool(cpus.clone(), self.rank.local_size);
        }
        match self.kept(None) {
            grant if grant.control == CpuControl::Listed => CpuGrant { control: CpuControl::Bound, ..grant },
            grant => grant,
        }
    }

    /// The daemon's mask is the pool: a default of one core a rank is not the job's limit.
    pub(crate) fn daemons_pool(&self) -> CpuGrant {
        match daemon(self.rank, self.process) {
            Some(daemon) if daemon.cpus != self.process.cpus => {
                CpuGrant { step: &daemon.cpus & &self.process.cpuset, control: CpuControl::Pool, ..self.kept(None) }
            }
            _ => self.pool_if_unbound(),
        }
    }

    /// The rank keeps its mask. `masks` are believed only if they have an entry for each rank and match this one.
    pub(crate) fn kept(&self, masks: Option<ByRank<CpuSet>>) -> CpuGrant {
        let own = self.process.cpus.clone();
        let masks = masks.filter(|it| Some(it.len()) == self.rank.local_size && it[self.rank.local].overlaps(&own));
        let (step, control) = match daemon(self.rank, self.process) {
            Some(daemon) => (&daemon.cpus | &own, CpuControl::Listed),
            None => (self.process.cpuset.clone(), CpuControl::Unknown),
        };
        CpuGrant { own, masks, step, control, per_task: None }
    }

    /// The local ranks' masks, where they take `entries` in turn.
    pub(crate) fn by_local_rank(&self, entries: &[CpuSet]) -> Option<ByRank<CpuSet>> {
        Some(entries.iter().cycle().take(self.rank.local_size?).cloned().collect())
    }

    /// Whether the rank has neighbours, and variables have narrowed or reordered the GPUs within its reach.
    pub(crate) fn has_filtered_list(&self, visible: &[VisibleGpu]) -> bool {
        self.rank.local_size != Some(1) && !visible.iter().map(|it| it.gpu).eq(self.node.accessible_gpus())
    }

    /// Whether the rank's GPUs are filtered by other variables than its daemon's, which all ranks would inherit.
    pub(crate) fn list_may_be_own(&self, visible: &[VisibleGpu]) -> bool {
        let differs = |theirs: Environment| GPU_FILTERS.iter().any(|name| theirs.get(name) != self.env().get(name));
        self.has_filtered_list(visible)
            && daemon(self.rank, self.process).is_some_and(|it| it.environment().is_none_or(differs))
    }

    /// How many GPUs the launcher was left to work with, where no scheduler says so.
    pub(crate) fn gpus_of_launch(&self, own: &GpuGrant) -> usize {
        if own.sharing == GpuSharing::Common && !own.may_be_own {
            return own.visible.len();
        }
        match daemon(self.rank, self.process).and_then(Ancestor::environment) {
            Some(env) => gpu::listing(self.node, &env, Reading::Intended).visible.len().max(own.visible.len()),
            None => self.node.accessible_gpus().len(),
        }
    }

    /// The arguments of the user's mpirun, which only the node that it runs on can see.
    pub(crate) fn mpirun_arguments(&self) -> Vec<String> {
        let Some(daemon) = daemon(self.rank, self.process) else { return Vec::new() };
        if daemon.name.starts_with("hydra_pmi_proxy") {
            return daemon.parent().map(|mpirun| mpirun.arguments()).unwrap_or_default();
        }
        daemon.arguments()
    }
}
