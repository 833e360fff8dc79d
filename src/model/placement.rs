//! Where ranks are to run.

use super::{ByRank, CpuSet, GpuGrant, GpuIndex, LocalRank, Memory, Nic, Rank};

#[derive(Clone, Debug)]
pub(crate) struct Placement {
    pub local_rank: LocalRank,
    pub cpus: CpuSet,
    /// Whether gpurun chose the CPUs, rather than keeping the launcher's.
    pub is_rebound: bool,
    /// Whether it has near cores, and also far ones from `--cores all` or to even out shares. That draws no warning.
    pub has_extra_far_cores: bool,
    /// Whether it is far from its GPUs for any other reason.
    pub is_far: bool,
    /// The default for OMP_NUM_THREADS: the number of its CPUs, divided among the ranks that share them.
    pub threads: usize,
    pub gpus: Vec<GpuIndex>,
    /// Whether it has no GPU because it asked for none.
    pub is_cpu_rank: bool,
    /// The GPUs that the program is to see, in order. `None` leaves the inherited variables alone.
    pub shown: Option<Vec<GpuIndex>>,
    pub memory: Memory,
    /// The nearest to each of its GPUs, without repeats.
    pub nics: Vec<Nic>,
}

impl Placement {
    /// The GPUs that the program sees, whether gpurun wrote the list or left the granted one.
    pub(crate) fn seen(&self, granted: &GpuGrant) -> Vec<GpuIndex> {
        self.shown.clone().unwrap_or_else(|| granted.list())
    }
}

#[derive(Debug)]
pub(crate) enum Plan {
    /// `mine` is this rank's entry. It is not its local rank where the number of ranks is unknown and was guessed too low.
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
