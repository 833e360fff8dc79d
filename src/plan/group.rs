//! The GPUs of one rank, taken together.

use crate::model::{CpuSet, GpuIndex, Node};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct GpuGroup {
    pub gpus: Vec<GpuIndex>,
    /// The CPUs of their NUMA nodes. Empty where unknown.
    pub numa_cpus: CpuSet,
    /// The CPUs of their L3 groups. Empty where unknown.
    pub l3_cpus: CpuSet,
}

impl GpuGroup {
    pub(crate) fn new(node: &Node, gpus: &[GpuIndex]) -> Self {
        Self {
            gpus: gpus.to_vec(),
            numa_cpus: CpuSet::union(gpus.iter().map(|&gpu| node.numa_cpus(gpu))),
            l3_cpus: CpuSet::union(gpus.iter().map(|&gpu| node.l3_cpus(gpu))),
        }
    }

    /// The `count` cores of `cpus` that are nearest to these GPUs, and fastest: each one's first thread, or with `smt` all.
    pub(crate) fn nearest_cores(&self, node: &Node, cpus: &CpuSet, count: usize, smt: bool) -> CpuSet {
        let mut cores: Vec<_> = node.cores.iter().map(|core| core & cpus).filter(|core| !core.is_empty()).collect();
        cores.sort_by_key(|core| {
            (!core.overlaps(&self.l3_cpus), !core.overlaps(&self.numa_cpus), core.overlaps(&node.slow))
        });
        let threads = if smt { usize::MAX } else { 1 };
        cores.iter().take(count).flat_map(|core| core.iter().take(threads)).collect()
    }
}

/// Whether a rank on `cpus` is far from `gpus`: it has cores elsewhere, though it does not have all those beside them.
pub(crate) fn is_far(node: &Node, gpus: &[GpuIndex], cpus: &CpuSet) -> bool {
    let near = GpuGroup::new(node, gpus).numa_cpus;
    let cores = node.whole_cores(cpus);
    // Sites hold back a core or two of each L3 group without always saying so.
    let has_all_near = || node.core_count(&(&near & &cores)) * 4 >= node.core_count(&(&near - &node.reserved)) * 3;
    !(near.is_empty() || cores.is_subset(&near) || cores.overlaps(&near) && has_all_near())
}

/// `gpus` along the CPUs: by NUMA node, then by L3 group, and otherwise as given.
pub(crate) fn in_cpu_order(node: &Node, gpus: &[GpuIndex]) -> Vec<GpuIndex> {
    let mut sorted = gpus.to_vec();
    sorted.sort_by_key(|&gpu| (node.numa_cpus(gpu).first(), node.l3_cpus(gpu).first()));
    sorted
}

/// `count` runs of `each` GPUs, going round the list. Loads differ by at most one.
pub(crate) fn in_turn(node: &Node, gpus: &[GpuIndex], each: usize, count: usize) -> Vec<GpuGroup> {
    let round: Vec<_> = gpus.iter().copied().cycle().take(each * count).collect();
    round.chunks(each).map(|gpus| GpuGroup::new(node, gpus)).collect()
}

/// The groups among which `ranks` ranks of `each` GPUs can be spread so that loads differ by at most one.
pub(crate) fn candidates(node: &Node, gpus: &[GpuIndex], each: usize, ranks: usize) -> Vec<GpuGroup> {
    let sorted = in_cpu_order(node, gpus);
    if ranks > gpus.len() / each && !gpus.len().is_multiple_of(each) {
        return in_turn(node, &sorted, each, ranks);
    }
    // Whole groups from each NUMA node first; what is left over has to straddle.
    let mut whole = Vec::new();
    let mut left_over = Vec::new();
    for neighbours in sorted.chunk_by(|&a, &b| node.numa_cpus(a) == node.numa_cpus(b)) {
        let (fitting, rest) = neighbours.split_at(neighbours.len() / each * each);
        whole.extend(fitting);
        left_over.extend(rest);
    }
    if whole.len() < ranks * each {
        whole.extend::<Vec<GpuIndex>>(left_over);
    }
    whole.chunks_exact(each).map(|gpus| GpuGroup::new(node, gpus)).collect()
}

/// Numbers the distinct keys in order of appearance, and gives each key's number.
pub(crate) fn classes<K: PartialEq>(keys: impl Iterator<Item = K>) -> Vec<usize> {
    let mut distinct = Vec::new();
    let class = |key| {
        distinct.iter().position(|seen| *seen == key).unwrap_or_else(|| {
            distinct.push(key);
            distinct.len() - 1
        })
    };
    keys.map(class).collect()
}
