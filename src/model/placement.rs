//! Where ranks are to run.

use super::{ByRank, CpuSet, GpuGrant, GpuIndex, LocalRank, Memory, Nic, Rank};

/// The planner's result for one rank: its CPUs, GPUs, memory policy and NICs.
#[derive(Clone, Debug)]
pub(crate) struct Placement {
    pub local_rank: LocalRank,
    /// The hardware threads that the rank is bound to.
    pub cpus: CpuSet,
    /// Whether `cpus` come from gpurun's division of the step's CPUs or from `--cpu-map`. If not, they are the
    /// launcher's mask, or the part of it that `--cores N` leaves.
    pub is_rebound: bool,
    /// Whether the rank has cores near its GPUs, and was also given far ones on purpose: under `--cores all`, or to
    /// even out the ranks' numbers of cores. gpurun does not warn about these.
    pub has_extra_far_cores: bool,
    /// Whether the rank's cores are far from its GPUs, by `plan::is_far`. Always false if `has_extra_far_cores` is
    /// true.
    pub is_far: bool,
    /// The default for OMP_NUM_THREADS: one for each of the rank's cores, or with SMT for each hardware thread. It is
    /// divided among ranks that have the same mask, and limited by the cgroup's CPU quota.
    pub threads: usize,
    /// The GPUs that the rank is to work on. The program may see more: see `shown`.
    pub gpus: Vec<GpuIndex>,
    /// Whether it has no GPU because it asked for none.
    pub is_cpu_rank: bool,
    /// The GPUs that the program is to see, in order. `None` leaves the inherited variables alone.
    pub shown: Option<Vec<GpuIndex>>,
    pub memory: Memory,
    /// The NIC port nearest to each of the rank's GPUs, without repeats, or to its CPUs if it has no GPU. Where one GPU
    /// needs several ports for its bandwidth, as with EFA, the rank gets several.
    pub nics: Vec<Nic>,
}

impl Placement {
    /// The GPUs that the program sees, whether gpurun wrote the list or left the granted one.
    pub(crate) fn seen(&self, granted: &GpuGrant) -> Vec<GpuIndex> {
        self.shown.clone().unwrap_or_else(|| granted.list())
    }
}

/// The placements that one rank has worked out: those of all ranks on its node, or only its own. Each rank computes a
/// plan for itself.
#[derive(Debug)]
pub(crate) enum Plan {
    /// A placement for each rank on the node. `mine` is the index of this rank's, and is normally its local rank. If
    /// the number of ranks is unknown and was guessed too low, `mine` is the local rank modulo that guess.
    AllRanks { placements: ByRank<Placement>, mine: LocalRank },
    /// The other ranks' grants are unknown. The placement cannot collide with those that they make for themselves.
    ThisRank(Box<Placement>),
}

impl Plan {
    pub(crate) fn mine(&self) -> &Placement {
        match self {
            Self::AllRanks { placements, mine } => &placements[*mine],
            Self::ThisRank(placement) => placement,
        }
    }

    /// Every placement that this rank knows of.
    pub(crate) fn known(&self) -> &[Placement] {
        match self {
            Self::AllRanks { placements, .. } => placements,
            Self::ThisRank(placement) => std::slice::from_ref(placement),
        }
    }

    /// Every rank's placement, if the plan has them all and `rank` is sure of their number.
    pub(crate) fn of_whole_node(&self, rank: &Rank) -> Option<&[Placement]> {
        match self {
            Self::AllRanks { placements, .. } if rank.local_size.is_some() => Some(placements),
            _ => None,
        }
    }
}
