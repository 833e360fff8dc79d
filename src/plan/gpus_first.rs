//! Spreading GPUs over ranks whose cores are still to be chosen.

use std::cmp::Reverse;

use super::cores;
use super::group::{self, GpuGroup, classes};
use crate::model::{ByRank, CpuSet, GpuIndex, Node, Order, Vendor, Visibility};

/// GPUs to be divided among ranks that are alike.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct GpuChoice {
    /// In the inherited order.
    pub gpus: Vec<GpuIndex>,
    /// How many of them a rank takes.
    pub each: usize,
    pub order: Order,
    pub visibility: Visibility,
    /// The cores that a rank needs.
    pub least_cores: usize,
}

impl GpuChoice {
    /// Whether the program will take its entry of a list whose order gpurun cannot change.
    pub(super) fn has_fixed_order(&self, node: &Node) -> bool {
        match self.visibility {
            Visibility::Keep => true,
            Visibility::All => !node.vendor().is_none_or(Vendor::keeps_order),
            Visibility::Own | Visibility::First => false,
        }
    }

    /// The GPUs of each of `ranks` ranks that will run somewhere on `cpus`.
    pub(super) fn spread(&self, node: &Node, cpus: &CpuSet, ranks: usize) -> ByRank<GpuGroup> {
        let mut groups = group::candidates(node, &self.gpus, self.each, ranks);
        match self.order {
            Order::Cpu => groups.sort_by_key(|group| group.numa_cpus.first()),
            Order::Gpu => groups.sort_by_cached_key(|group| self.gpus.iter().position(|gpu| group.gpus.contains(gpu))),
        }
        let least = self.least_cores;
        let loads = loads(node, &groups, &cores::usable(node, cpus, ranks * least), ranks, least);

        let mut loaded: Vec<_> = groups.into_iter().zip(loads).filter(|&(_, load)| load > 0).collect();
        if self.visibility == Visibility::All {
            // Rank i takes entry i mod G, so the GPUs with one rank more must lead the list.
            loaded.sort_by_key(|&(_, load)| Reverse(load));
            return loaded.iter().cycle().take(ranks).map(|(group, _)| group.clone()).collect();
        }
        loaded.into_iter().flat_map(|(group, load)| std::iter::repeat_n(group, load)).collect()
    }
}

/// How little a group of GPUs suits one more rank. Each field outweighs all later ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Crowding {
    ranks_on_group: usize,
    lacks_near_cores: bool,
    has_no_near_core: bool,
    ranks_on_numa_node: usize,
    /// Takes NUMA nodes in the order 0, 2, 1, 3, so that a few ranks land far apart.
    numa_node_turn: usize,
    ranks_on_card: usize,
    cores_in_l3: Reverse<usize>,
}

/// How many of `ranks` ranks, which each need `least` of `cpus`' cores, each group takes.
fn loads(node: &Node, groups: &[GpuGroup], cpus: &CpuSet, ranks: usize, least: usize) -> Vec<usize> {
    let numa = classes(groups.iter().map(|group| &group.numa_cpus));
    let card = classes(groups.iter().map(|group| node.pci(group.gpus[0])));
    let granted = |near: &CpuSet| node.core_count(&(near & cpus));
    let near_cores: Vec<_> =
        groups.iter().map(|it| granted(if it.numa_cpus.is_empty() { cpus } else { &it.numa_cpus })).collect();
    let l3_cores: Vec<_> = groups.iter().map(|group| granted(&group.l3_cpus)).collect();

    let mut loads = vec![0; groups.len()];
    let mut on_numa = vec![0; groups.len()];
    let mut on_card = vec![0; groups.len()];
    for _ in 0..ranks {
        let best = (0..groups.len()).min_by_key(|&group| Crowding {
            ranks_on_group: loads[group],
            lacks_near_cores: (on_numa[numa[group]] + 1) * least > near_cores[group],
            has_no_near_core: near_cores[group] == 0,
            ranks_on_numa_node: on_numa[numa[group]],
            numa_node_turn: numa[group].reverse_bits(),
            ranks_on_card: on_card[card[group]],
            cores_in_l3: Reverse(l3_cores[group]),
        });
        if let Some(group) = best {
            loads[group] += 1;
            on_numa[numa[group]] += 1;
            on_card[card[group]] += 1;
        }
    }
    loads
}
