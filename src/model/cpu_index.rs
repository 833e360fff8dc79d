//! Finding a CPU's core, L3 group or NUMA node without trying each.

use super::{Cpu, CpuSet};

/// For each CPU, the place in a list of the first group that holds it.
#[derive(Clone, Debug)]
pub(crate) struct CpuIndex(Vec<Option<u16>>);

impl CpuIndex {
    pub(crate) fn new<'a>(groups: impl IntoIterator<Item = &'a CpuSet>) -> Self {
        let mut places = Vec::new();
        for (place, group) in (0..=u16::MAX).zip(groups) {
            places.resize(places.len().max(group.words().len() * 64), None);
            for cpu in group.iter() {
                places[cpu.0].get_or_insert(place);
            }
        }
        Self(places)
    }

    pub(crate) fn of(&self, cpu: Cpu) -> Option<usize> {
        self.0.get(cpu.0).copied().flatten().map(usize::from)
    }

    /// The places of the groups that `cpus` touch, ascending.
    pub(crate) fn touched(&self, cpus: &CpuSet) -> Vec<usize> {
        let mut places: Vec<_> = cpus.iter().filter_map(|cpu| self.of(cpu)).collect();
        places.sort_unstable();
        places.dedup();
        places
    }

    /// All CPUs of the groups that `cpus` touch. `groups` are those that it was made from.
    pub(crate) fn whole(&self, groups: &[CpuSet], cpus: &CpuSet) -> CpuSet {
        self.touched(cpus).into_iter().flat_map(|place| groups[place].iter()).collect()
    }
}
