//! The defaults under `--as-default`. The program did not ask for gpurun, so it loses nothing that the launcher gave it.

use super::changes::{Source, Step};
use super::placement::PlacementOptions;
use super::resolve::Config;
use crate::model::variables::OMP_THREADS;
use crate::model::{Code, Cores, CpuGrant, CpuSet, GpusPerRank, Node, Rank, Visibility};

impl Config {
    /// Replaces the profile's defaults that could harm a program which does not expect gpurun. The user's options still win.
    pub(super) fn apply_plugin_defaults(&mut self, is_claim: bool) {
        self.is_site_default = true;
        if !is_claim {
            self.placement.visible = Some(Visibility::Keep);
        }
        // Set no OMP_NUM_THREADS: OpenMP counts the mask by itself, and GROMACS stops if the variable differs from -ntomp.
        self.steps.retain(|Step { name, source, .. }| name.as_str() != OMP_THREADS || *source != Source::Profile);
        // Drop these warnings, as the program may want no GPU, or several.
        self.silenced.extend([Code::NoGpu, Code::GpuIdle]);
    }
}

impl PlacementOptions {
    /// Fills in what nobody has chosen, so that ranks keep all of the grant's cores, hardware threads and GPUs. `one_numa`
    /// says that MPI would abort a rank that spans NUMA nodes.
    pub(crate) fn default_to_whole_grant(&mut self, node: &Node, rank: &Rank, cpus: &CpuGrant, one_numa: bool) {
        let bound = cpus.masks.as_ref().map_or_else(|| cpus.own.clone(), |masks| CpuSet::union(masks.iter()));
        self.smt.get_or_insert(bound.len() > node.core_count(&bound));
        if !one_numa {
            self.cores.get_or_insert(Cores::All);
            if rank.local_size == Some(1) {
                self.gpus_per_rank.get_or_insert(GpusPerRank::All);
            }
        }
    }
}
