//! A node's cores, from a file that lists only the CPUs of some of its NUMA nodes.

use std::collections::BTreeMap;

use super::Dump;
use crate::model::text::join;
use crate::model::{Cpu, CpuSet, Hardware, Id, Numa, NumaId, NumaSet};

/// The cores of each NUMA node where the file lists no CPU at all.
const ASSUMED_CORES: usize = 8;
const FOR_THE_REAL_ONES: &str = "For the real ones, run `lstopo FILE.xml` on the node, outside any job";

/// A node without devices. A NUMA node of which the file gives no CPUs has an empty set.
pub(super) fn node_of(mut numa: BTreeMap<NumaId, CpuSet>) -> Result<Dump, String> {
    let listed = CpuSet::union(numa.values());
    let mut gaps = Vec::new();
    if numa.values().map(CpuSet::len).sum::<usize>() > listed.len() {
        return Err("it puts a CPU in two NUMA nodes".into());
    }
    let offset = sibling_offset(&numa);
    let blank: NumaSet = numa.iter().filter(|(_, cpus)| cpus.is_empty()).map(|(&id, _)| id).collect();
    if !blank.is_empty() || numa.is_empty() {
        make_up_cpus(&mut numa)?;
        gaps.push(format!(
            "the file lists no CPUs for NUMA nodes {}, so their cores, and the counts that follow from them, are made \
             up. {FOR_THE_REAL_ONES}",
            if blank.is_empty() { "0".into() } else { blank.to_string() }
        ));
    } else if let Some(all) = continued(&numa, offset).filter(|all| all.len() > numa.len()) {
        let added = join(all.keys().filter(|id| !numa.contains_key(id)), ",");
        gaps.push(format!(
            "the file omits NUMA nodes {added}, which have no device. They are taken to be like the others"
        ));
        numa = all;
    } else if listed.iter().last().is_some_and(|last| last.0 >= listed.len()) {
        gaps.push(format!("the file lists only CPUs {listed}, which are a part of the node's. {FOR_THE_REAL_ONES}"));
    }
    let all = CpuSet::union(numa.values());
    let core = |cpu: Cpu| [cpu].into_iter().chain(offset.map(|offset| Cpu(cpu.0 + offset))).collect();
    let hardware = Hardware {
        cores: all.iter().filter(|cpu| offset.is_none_or(|offset| cpu.0 < offset)).map(core).collect(),
        numa: numa.into_iter().map(|(id, cpus)| Numa::new(id, cpus)).collect(),
        ..Hardware::default()
    };
    Ok(Dump { hardware, gaps, ..Dump::default() })
}

/// Linux numbers every core's second thread after all first ones. So if each NUMA node's upper CPUs repeat its lower ones
/// at one distance, those are the threads of one core. A single range of CPUs tells nothing.
fn sibling_offset(numa: &BTreeMap<NumaId, CpuSet>) -> Option<usize> {
    let lists: Vec<Vec<usize>> = numa.values().map(|cpus| cpus.iter().map(Id::get).collect()).collect();
    let first = lists.iter().find(|cpus| !cpus.is_empty())?;
    let offset = first[first.len() / 2] - first[0];
    let repeats = |cpus: &Vec<usize>| {
        let (lower, upper) = cpus.split_at(cpus.len() / 2);
        lower.iter().map(|cpu| cpu + offset).eq(upper.iter().copied()) && lower.iter().all(|&cpu| cpu < offset)
    };
    (offset > first.len() / 2 && lists.iter().all(repeats)).then_some(offset)
}

/// Every NUMA node, if each of the listed ones is the block of cores that its number implies.
fn continued(numa: &BTreeMap<NumaId, CpuSet>, offset: Option<usize>) -> Option<BTreeMap<NumaId, CpuSet>> {
    let (last, some) = numa.last_key_value()?;
    let cores = some.len() / if offset.is_some() { 2 } else { 1 };
    let count = offset.map_or(Some(last.0 + 1), |offset| offset.is_multiple_of(cores).then(|| offset / cores))?;
    let block = |id: usize| -> Option<(NumaId, CpuSet)> {
        let threads = (id * cores..(id + 1) * cores).flat_map(|cpu| [cpu, cpu + offset.unwrap_or(0)]);
        Some((id.try_into().ok()?, threads.map(|cpu| Cpu::try_from(cpu).ok()).collect::<Option<_>>()?))
    };
    let all: BTreeMap<_, _> = (0..count).map(block).collect::<Option<_>>()?;
    numa.iter().all(|(id, cpus)| all.get(id) == Some(cpus)).then_some(all)
}

/// Gives each NUMA node without CPUs as many as the first that has some, with the next free numbers.
fn make_up_cpus(numa: &mut BTreeMap<NumaId, CpuSet>) -> Result<(), String> {
    let offset = sibling_offset(numa);
    let known = numa.values().find(|cpus| !cpus.is_empty()).map(CpuSet::len);
    let cores = known.map_or(ASSUMED_CORES, |cpus| if offset.is_some() { cpus / 2 } else { cpus });
    let taken = CpuSet::union(numa.values());
    let mut free = (0..offset.unwrap_or(Cpu::LIMIT)).filter(|&cpu| !taken.contains(Cpu(cpu)));
    if numa.is_empty() {
        numa.insert(NumaId(0), CpuSet::default());
    }
    for (id, cpus) in numa.iter_mut().filter(|(_, cpus)| cpus.is_empty()) {
        let threads = free.by_ref().take(cores).flat_map(|cpu| [cpu, cpu + offset.unwrap_or(0)]);
        *cpus = threads.map(Cpu::try_from).collect::<Result<_, _>>()?;
        if cpus.is_empty() {
            return Err(format!("it lists no CPUs for NUMA node {id}"));
        }
    }
    Ok(())
}
