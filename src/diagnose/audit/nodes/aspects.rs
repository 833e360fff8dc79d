//! The respects in which nodes' hardware can differ, and when one node has less of it than another.

use crate::diagnose::finding::Finding;
use crate::model::text::{bytes, count, join};
use crate::model::{Code, Defect, Health};
use crate::report::node_line::{NodeLine, NumaMemory};

/// By how many percent a NUMA node's memory may fall short. Firmware and kernels reserve less than that; a DIMM is more.
const MEMORY_TOLERANCE: u64 = 5;

/// One respect in which nodes' hardware can differ.
pub(super) struct Aspect {
    is_same: fn(&NodeLine, &NodeLine) -> bool,
    /// How the first node is worse than the second, if it is.
    pub fault: fn(&NodeLine, &NodeLine) -> Option<Finding>,
    pub describe: fn(&NodeLine) -> String,
}

pub(super) const ASPECTS: [Aspect; 5] = [
    Aspect { is_same: |a, b| a.cores == b.cores, fault: fewer_cores, describe: |it| count(it.cores, "core") },
    Aspect { is_same: |a, b| a.health.gpus == b.health.gpus, fault: other_gpus, describe: gpus },
    Aspect { is_same: has_same_memory, fault: less_memory, describe: memory },
    Aspect { is_same: |a, b| a.health.ports == b.health.ports, fault: fewer_ports, describe: ports },
    Aspect { is_same: has_same_speeds, fault: slower_ports, describe: speeds },
];

/// The aspects in which two nodes' hardware is not the same.
pub(super) fn differing<'a>(a: &'a NodeLine, b: &'a NodeLine) -> impl Iterator<Item = &'static Aspect> + 'a {
    ASPECTS.iter().filter(move |aspect| !(aspect.is_same)(a, b))
}

pub(super) fn are_alike(a: &NodeLine, b: &NodeLine) -> bool {
    differing(a, b).next().is_none()
}

fn fewer_cores(node: &NodeLine, usual: &NodeLine) -> Option<Finding> {
    if node.cores >= usual.cores {
        return None;
    }
    let message = format!("{}, where the others have {}", count(node.cores, "core"), usual.cores);
    let remedy = "Have the node checked for cores that are offline, or turned off in its firmware.";
    Some(Finding::new(Code::CoreCount, message, remedy))
}

fn gpus(node: &NodeLine) -> String {
    match node.health.gpus.len() {
        0 => "no GPU".into(),
        _ => join(node.health.gpus.iter().map(|(model, number)| format!("{number} x {model}")), " and "),
    }
}

pub(super) fn gpu_count(node: &NodeLine) -> usize {
    node.health.gpus.values().fold(0, |sum, &number| sum.saturating_add(number))
}

fn other_gpus(node: &NodeLine, usual: &NodeLine) -> Option<Finding> {
    let (own_models, usual_models) = (&node.health.gpus, &usual.health.gpus);
    let has_fewer = usual_models.iter().any(|(model, number)| own_models.get(model) < Some(number));
    if !has_fewer {
        return None;
    }
    let has_usual_models = own_models.keys().all(|model| usual_models.contains_key(model));
    let code = if has_usual_models { Code::GpuCount } else { Code::GpuModel };
    let message = format!("{}, where the others have {}", gpus(node), gpus(usual));
    let remedy =
        "Have the node checked for a GPU that has fallen off the bus, or ask for one kind of node (--constraint).";
    Some(Finding::new(code, message, remedy))
}

/// Whether `node` is `whole` but for a few of its GPUs. A site may fill half of the slots on purpose, but rarely more.
pub(super) fn has_lost_gpus(node: &NodeLine, whole: &NodeLine) -> bool {
    let has_fewer = other_gpus(node, whole).is_some_and(|finding| finding.code == Code::GpuCount);
    differing(node, whole).count() == 1 && has_fewer && gpu_count(node) > gpu_count(whole) / 2
}

fn has_same_memory(a: &NodeLine, b: &NodeLine) -> bool {
    short_numa_node(a, b).is_none() && short_numa_node(b, a).is_none()
}

pub(super) fn mebibytes(node: &NodeLine) -> u64 {
    node.memory.iter().map(|&NumaMemory(_, size, _)| u64::from(size)).sum()
}

fn memory(node: &NodeLine) -> String {
    format!("{} in {}", bytes(mebibytes(node).saturating_mul(1 << 20)), count(node.memory.len(), "NUMA node"))
}

/// The first of `usual`'s NUMA nodes that is clearly smaller on `node`, and its size there in MiB.
fn short_numa_node(node: &NodeLine, usual: &NodeLine) -> Option<(NumaMemory, u32)> {
    for &expected @ NumaMemory(id, usual_size, _) in &usual.memory {
        let size = node.memory.iter().find(|it| it.0 == id).map_or(0, |&NumaMemory(_, size, _)| size);
        if 100 * u64::from(size) < (100 - MEMORY_TOLERANCE) * u64::from(usual_size) {
            return Some((expected, size));
        }
    }
    None
}

fn less_memory(node: &NodeLine, usual: &NodeLine) -> Option<Finding> {
    let (NumaMemory(id, usual, _), own) = short_numa_node(node, usual)?;
    let [own, usual] = [own, usual].map(|mebibytes| bytes(u64::from(mebibytes) << 20));
    let message = format!("NUMA node {id} has {own}, where the others have {usual}");
    let remedy = "Have the node checked for a failed DIMM, or for other NUMA settings in its firmware.";
    Some(Finding::new(Code::MemoryTotal, message, remedy))
}

fn ports(node: &NodeLine) -> String {
    count(node.health.ports, "fabric port")
}

fn fewer_ports(node: &NodeLine, usual: &NodeLine) -> Option<Finding> {
    let (own, usual) = (node.health.ports, usual.health.ports);
    if own >= usual {
        return None;
    }
    let message = format!("{}, where the others have {usual}", count(own, "fabric port"));
    let remedy = "Have the node checked for a NIC that has failed, or whose driver has not loaded.";
    Some(Finding::new(Code::PortCount, message, remedy))
}

/// Whether `node` has more ports below one of `usual`'s speeds than that has itself.
fn has_slower_ports(node: &NodeLine, usual: &NodeLine) -> bool {
    let below = |health: &Health, speed| health.gbps.range(1..speed).fold(0usize, |sum, it| sum.saturating_add(*it.1));
    usual.health.gbps.keys().any(|&speed| speed > 0 && below(&node.health, speed) > below(&usual.health, speed))
}

/// Ports that are slow for lack of lanes are a defect, which is reported by their names, and make no other kind of node.
fn has_slower_whole_ports(node: &NodeLine, usual: &NodeLine) -> bool {
    let degraded = |node: &NodeLine| node.health.amount(Defect::PortDegraded);
    has_slower_ports(node, usual) && degraded(node) <= degraded(usual)
}

fn has_same_speeds(a: &NodeLine, b: &NodeLine) -> bool {
    !has_slower_whole_ports(a, b) && !has_slower_whole_ports(b, a)
}

fn speeds(node: &NodeLine) -> String {
    let speeds = node.health.gbps.iter().map(|(gbps, ports)| format!("{ports} x {gbps} Gb/s"));
    format!("fabric ports of {}", join(speeds, " and "))
}

fn slower_ports(node: &NodeLine, usual: &NodeLine) -> Option<Finding> {
    if !has_slower_whole_ports(node, usual) {
        return None;
    }
    Some(Defect::PortDegraded.finding(format!("{}, where the others have {}", speeds(node), speeds(usual))))
}
