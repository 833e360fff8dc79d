//! Cores, L3 groups and NUMA nodes from sysfs, reading one file for each group rather than for each CPU.

use std::io;

use crate::model::{Cpu, CpuIndex, CpuSet, Error, Hardware, Numa, NumaId, NumaSet, Result};
use crate::os::sysroot::Sysroot;

const CPUS: &str = "sys/devices/system/cpu";
const NODES: &str = "sys/devices/system/node";

/// A node of no more CPUs is always read core by core. Laptops and desktops have cores of several sorts.
const FEW_CPUS: usize = 32;

/// How to find out which CPUs are the threads of one core. The kernel has a file for each core.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Siblings {
    ReadEach,
    /// For a launch, in which those files would take longer than all others: see [`cores_by_pattern`].
    ByPattern,
}

pub(crate) fn read(root: &Sysroot, siblings: Siblings) -> Result<Hardware> {
    let online = online(root)?;
    let mut node = Hardware { l3: l3(root, &online), numa: numa(root, &online), ..Hardware::default() };
    let core_of = |cpu| root.value(&format!("{CPUS}/cpu{cpu}/topology/thread_siblings_list"));
    let by_pattern = (siblings == Siblings::ByPattern).then(|| cores_by_pattern(&node, &online, core_of)).flatten();
    node.cores = by_pattern.unwrap_or_else(|| groups(&online, |cpu| core_of(cpu).or_else(|| Some(CpuSet::default()))));
    Ok(node)
}

/// The cores, if all are numbered like the first. That is believed only if no CPU is offline, every L3 group and NUMA node
/// then consists of whole cores, and the kernel confirms each NUMA node's first core and its last.
fn cores_by_pattern(node: &Hardware, online: &CpuSet, core_of: impl Fn(Cpu) -> Option<CpuSet>) -> Option<Vec<CpuSet>> {
    let all = online.len();
    if all <= FEW_CPUS || online.iter().last() != Some(Cpu(all - 1)) {
        return None;
    }
    let first = core_of(Cpu(0))?;
    let cores = groups(online, |cpu| first.iter().map(|thread| Cpu::try_from(cpu.0 + thread.0).ok()).collect());
    if cores.len() * first.len() != all {
        return None;
    }
    let index = CpuIndex::new(&cores);
    let homes = || node.numa.iter().map(|numa| &numa.cpus).filter(|cpus| !cpus.is_empty());
    let are_whole = node.l3.iter().chain(homes()).all(|cpus| index.whole(&cores, cpus) == *cpus);
    let mut ends = homes().flat_map(|cpus| [cpus.first(), cpus.iter().last()]).flatten().filter(|&cpu| cpu != Cpu(0));
    let is_confirmed = |cpu| index.of(cpu).is_some_and(|place| core_of(cpu).as_ref() == Some(&cores[place]));
    (are_whole && ends.all(is_confirmed)).then_some(cores)
}

fn online(root: &Sysroot) -> Result<CpuSet> {
    let file = format!("{CPUS}/online");
    let online = root.value(&file).filter(|cpus: &CpuSet| !cpus.is_empty());
    let cause = || root.read(&file).err().unwrap_or_else(|| io::Error::other("it is not a CPU list"));
    online.ok_or_else(|| Error::NoTopology { path: root.path(&file), cause: cause() })
}

/// Partitions `online` by reading, for one CPU of each group, which CPUs are in it.
fn groups(online: &CpuSet, members: impl Fn(Cpu) -> Option<CpuSet>) -> Vec<CpuSet> {
    let (mut groups, mut seen) = (Vec::new(), CpuSet::default());
    for cpu in online.iter() {
        if let Some(mut group) = (!seen.contains(cpu)).then(|| members(cpu)).flatten() {
            group.insert(cpu);
            let group = &(&group & online) - &seen;
            group.iter().for_each(|cpu| seen.insert(cpu));
            groups.push(group);
        }
    }
    groups
}

fn l3(root: &Sysroot, online: &CpuSet) -> Vec<CpuSet> {
    let file = |cpu, index, name| format!("{CPUS}/cpu{cpu}/cache/index{index}/{name}");
    let is_l3 = |index: &u8| online.first().and_then(|cpu| root.value(&file(cpu, *index, "level"))) == Some(3);
    let Some(index) = [3, 2, 4].into_iter().find(is_l3) else { return Vec::new() };
    groups(online, |cpu| {
        // POWER kernels before 4.17 have only the mask.
        let mask = || CpuSet::from_mask(&root.value::<String>(&file(cpu, index, "shared_cpu_map"))?);
        root.value(&file(cpu, index, "shared_cpu_list")).or_else(mask)
    })
}

fn numa(root: &Sysroot, online: &CpuSet) -> Vec<Numa> {
    let ids: Vec<NumaId> = root.numbered(NODES, "node");
    if ids.len() <= 1 && ids.iter().all(|id| id.0 == 0) {
        return vec![Numa::new(NumaId(0), online.clone())];
    }
    let with_memory: Option<NumaSet> = root.value(&format!("{NODES}/has_memory"));
    let read = |&id: &NumaId| {
        let distances = root.value::<String>(&format!("{NODES}/node{id}/distance")).unwrap_or_default();
        let distances: Vec<u32> = distances.split_whitespace().filter_map(|it| it.parse().ok()).collect();
        Numa {
            id,
            cpus: &root.value(&format!("{NODES}/node{id}/cpulist")).unwrap_or_default() & online,
            has_memory: match &with_memory {
                Some(nodes) => nodes.contains(id),
                None => memory_bytes(root, id, "MemTotal:") != Some(0),
            },
            bytes: None,
            distances: if distances.len() == ids.len() { distances } else { Vec::new() },
        }
    };
    ids.iter().map(read).collect()
}

/// A figure from a NUMA node's `meminfo`, whose lines read `Node 0 MemTotal: 1024 kB`.
pub(crate) fn memory_bytes(root: &Sysroot, id: NumaId, key: &str) -> Option<u64> {
    memory_figures(root, id)?(key)
}

/// Looks the figures of a NUMA node's `meminfo` up by their keys, in bytes.
pub(crate) fn memory_figures(root: &Sysroot, id: NumaId) -> Option<impl Fn(&str) -> Option<u64> + use<>> {
    // A kernel built without NUMA has only the whole machine's figures.
    let whole = || (!root.exists(NODES)).then(|| root.read("proc/meminfo").ok())?;
    let text = root.read(&format!("{NODES}/node{id}/meminfo")).ok().or_else(whole)?;
    Some(move |key: &str| text.split_once(key)?.1.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::testing::set;

    /// What the pattern makes of a node with these cores and NUMA nodes, and how many files it reads for that.
    fn by_pattern(cores: &[CpuSet], numa: &[&str]) -> (Option<Vec<CpuSet>>, usize) {
        let numa = numa.iter().enumerate().map(|(id, cpus)| Numa::new(NumaId(id), set(cpus))).collect();
        let (node, reads) = (Hardware { numa, ..Hardware::default() }, Cell::new(0));
        let core_of = |cpu| {
            reads.set(reads.get() + 1);
            cores.iter().find(|core| core.contains(cpu)).cloned()
        };
        (cores_by_pattern(&node, &CpuSet::union(cores), core_of), reads.get())
    }

    fn cores(firsts: impl Iterator<Item = usize>, offsets: &[usize]) -> Vec<CpuSet> {
        firsts.map(|first| offsets.iter().map(|offset| Cpu(first + offset)).collect()).collect()
    }

    #[test]
    fn a_regular_node_takes_two_reads_for_each_numa_node() {
        for (cores, numa) in [
            (cores(0..64, &[0, 64]), ["0-31,64-95", "32-63,96-127"]),
            (cores((0..128).step_by(2), &[0, 1]), ["0-63", "64-127"]),
            (cores((0..160).step_by(4), &[0, 1, 2, 3]), ["0-79", "80-159"]),
            (cores(0..144, &[0]), ["0-71", "72-143"]),
        ] {
            assert_eq!(by_pattern(&cores, &numa), (Some(cores), 4));
        }
    }

    #[test]
    fn an_irregular_node_is_left_to_be_read_core_by_core() {
        let paired = |firsts: std::ops::Range<usize>| cores(firsts.step_by(2), &[0, 1]);
        for (what, cores, numa) in [
            ("efficiency cores", [paired(0..32), cores(32..48, &[0])], &["0-47"][..]),
            (
                "a thread that is offline",
                [cores(0..5, &[0, 32]), [cores(5..6, &[0]), cores(6..32, &[0, 32])].concat()],
                &["0-36,38-63"],
            ),
            ("the last threads offline", [cores(0..24, &[0, 32]), cores(24..32, &[0])], &["0-55"]),
            ("each socket numbered by itself", [cores(0..16, &[0, 16]), paired(32..64)], &["0-31", "32-63"]),
        ] {
            assert_eq!(by_pattern(&cores.concat(), numa).0, None, "{what}");
        }
    }
}
