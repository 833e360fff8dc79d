//! The flags, with their numbers, that would mend a poor grant.

use super::Planner;
use crate::model::{CpuControl, CpuSet, Flags, GpuSharing, LauncherKind};

impl Planner<'_> {
    fn flags(&self) -> Flags {
        self.problem.on_demand.flags(self.node)
    }

    /// Slurm and Flux count an Intel card as one GPU, where gpurun counts its tiles.
    fn as_the_launcher_counts(&self, gpus: usize) -> usize {
        gpus.div_ceil(self.node.tiles_per_card()).max(1)
    }

    pub(super) fn has_whole_node(&self) -> bool {
        let grant = &self.grant.cpus;
        grant.control != CpuControl::Unknown && self.node.is_covered_by(&grant.step)
    }

    /// For as many GPUs as the step has on this node, or else for one a rank.
    pub(super) fn flags_for_gpus_by_node(&self) -> String {
        let granted = self.grant.gpus.on_node.unwrap_or(0);
        let gpus = granted.max(self.ranks).min(self.node.gpus.len());
        self.flags().for_gpus(self.as_the_launcher_counts(gpus), self.ranks)
    }

    /// For an equal share of the node's cores.
    pub(super) fn flags_for_more_cores(&self) -> String {
        self.flags().for_cores(self.share_of(&self.node.unreserved_cpus(), self.node.gpus.len()))
    }

    /// For as many cores as each rank can have beside its GPU.
    pub(super) fn flags_for_near_cores(&self) -> String {
        let is_common = self.grant.gpus.sharing == GpuSharing::Common;
        let gpus = if is_common { self.grant.gpus.list() } else { self.node.gpu_indices().collect() };
        let near = CpuSet::union(gpus.iter().map(|&gpu| self.node.numa_cpus(gpu)));
        self.flags().for_cores(self.share_of(&(&near - &self.node.reserved), gpus.len()))
    }

    pub(super) fn flags_for_whole_node(&self) -> String {
        let cores = self.node.core_count(&self.node.unreserved_cpus());
        let gpus = self.node.gpus.len();
        self.flags().for_whole_node(cores, self.as_the_launcher_counts(gpus))
    }

    /// A further sentence for a Slurm job that has only a part of the node.
    pub(super) fn advice_for_shared_node(&self) -> &'static str {
        if self.flags().launcher != LauncherKind::Slurm || self.has_whole_node() {
            return "";
        }
        ". To share the node, give sbatch or salloc --gres-flags=enforce-binding; that needs Cores= in the site's gres.conf"
    }

    /// The cores of `cpus` for each rank, where each GPU has an equal part and the busiest GPU's ranks divide theirs.
    fn share_of(&self, cpus: &CpuSet, gpus: usize) -> usize {
        let shares = self.ranks.next_multiple_of(gpus.max(1));
        (self.node.core_count(cpus) / shares).max(1)
    }
}
