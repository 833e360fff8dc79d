//! Matching GPUs to ranks whose cores stay as they are.

use derive_more::{Add, Sub, Sum};

use super::gpus_first::GpuChoice;
use super::group::{self, GpuGroup};
use super::matching;
use crate::model::{ByRank, CpuSet, Node, Visibility};

impl GpuChoice {
    /// Each rank's GPUs, given every rank's mask.
    pub(super) fn match_to(&self, node: &Node, masks: &[CpuSet]) -> ByRank<GpuGroup> {
        if masks.iter().all(|mask| *mask == masks[0]) {
            return self.spread(node, &masks[0], masks.len());
        }
        let groups = group::candidates(node, &self.gpus, self.each, masks.len());
        // Under `--visible all`, ranks i and i + G take the same entry, so they are matched as one.
        let period = if self.visibility == Visibility::All { groups.len().min(masks.len()) } else { masks.len() };
        let joint: Vec<_> = (0..period).map(|first| CpuSet::union(masks[first..].iter().step_by(period))).collect();
        let chosen = assign(node, &joint, &groups, &vec![0; groups.len()]);
        chosen.into_iter().cycle().take(masks.len()).cloned().collect()
    }
}

/// The group for each mask: loads as even as the `earlier` ones allow, and then as many ranks near as can be.
pub(super) fn assign<'g>(
    node: &Node,
    masks: &[CpuSet],
    groups: &'g [GpuGroup],
    earlier: &[usize],
) -> Vec<&'g GpuGroup> {
    let row = |mask| groups.iter().map(|group| Cost::of(node, mask, group)).collect();
    let costs: Vec<_> = masks.iter().map(row).collect();
    matching::cheapest(&costs, earlier).into_iter().map(|group| &groups[group]).collect()
}

/// How badly ranks sit for their GPUs. Each field outweighs all later ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Add, Sub, Sum)]
pub(super) struct Cost {
    /// Ranks with no CPU in their GPUs' NUMA nodes.
    far: i64,
    /// Ranks with CPUs both there and elsewhere.
    partly_near: i64,
    /// The NUMA distance of each far rank, and 1 for each other rank that is outside its GPUs' L3 groups.
    distance: i64,
}

impl Cost {
    pub(super) fn of(node: &Node, mask: &CpuSet, group: &GpuGroup) -> Self {
        let GpuGroup { numa_cpus, l3_cpus, .. } = group;
        let distance = i64::from(!l3_cpus.is_empty() && !mask.overlaps(l3_cpus));
        if numa_cpus.is_empty() || mask.is_subset(numa_cpus) {
            Self { distance, ..Self::default() }
        } else if mask.overlaps(numa_cpus) {
            Self { partly_near: 1, distance, ..Self::default() }
        } else {
            let distance = node.separation(&node.numa_of(mask), &node.numa_of(numa_cpus)).into();
            Self { far: 1, distance, ..Self::default() }
        }
    }
}
