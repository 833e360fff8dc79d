//! Sorting a job's nodes into kinds by their hardware, and finding those that have less of it than their kind.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::diagnose::finding::Finding;
use crate::model::text::{bytes, count, join};
use crate::model::{Code, Defect, Health};
use crate::report::node_line::{NodeLine, NumaMemory};

/// By how many percent a NUMA node's memory may fall short. Firmware and kernels reserve less than that; a DIMM is more.
const MEMORY_TOLERANCE: u64 = 5;

/// One respect in which nodes' hardware can differ.
struct Aspect {
    is_same: fn(&NodeLine, &NodeLine) -> bool,
    /// How the first node is worse than the second, if it is.
    fault: fn(&NodeLine, &NodeLine) -> Option<Finding>,
}

const ASPECTS: [Aspect; 6] = [
    Aspect { is_same: |a, b| a.cores == b.cores, fault: fewer_cores },
    Aspect { is_same: |a, b| a.health.gpus == b.health.gpus, fault: other_gpus },
    Aspect { is_same: |a, b| short_numa_node(a, b).or_else(|| short_numa_node(b, a)).is_none(), fault: less_memory },
    Aspect { is_same: |a, b| a.health.ports == b.health.ports, fault: fewer_ports },
    Aspect { is_same: |a, b| !has_slower_ports(a, b) && !has_slower_ports(b, a), fault: slower_ports },
    Aspect { is_same: |a, b| missing_lanes(a) == missing_lanes(b), fault: narrower_links },
];

/// Nodes that are compared with each other. The first has the kind's hardware, and the odd ones that resemble it come last.
pub(super) struct Kind<'a>(pub Vec<&'a NodeLine>);

impl<'a> Kind<'a> {
    /// A finding for each way in which a node has less than the kind's hardware.
    pub(super) fn lesser_hardware(&self) -> Vec<Finding<&'a NodeLine>> {
        let mut findings = Vec::new();
        for &node in &self.0 {
            let faults = ASPECTS.iter().filter_map(|aspect| (aspect.fault)(node, self.0[0]));
            findings.extend(faults.map(|finding| finding.about(node)));
        }
        findings
    }
}

/// A kind is hardware that a quarter of the nodes share. If there is none such, no node is odd.
pub(super) fn sort<'a>(mut nodes: Vec<&'a NodeLine>) -> Vec<Kind<'a>> {
    let all = nodes.len();
    let mut groups = Vec::<Kind<'a>>::new();
    // A group takes its hardware from its first node, which should have all of its ports up.
    nodes.sort_by_key(|node| node.health.amount(Defect::PortDown));
    for node in nodes {
        match groups.iter_mut().find(|group| ASPECTS.iter().all(|aspect| (aspect.is_same)(node, group.0[0]))) {
            Some(group) => group.0.push(node),
            None => groups.push(Kind(vec![node])),
        }
    }
    let (mut kinds, odd): (Vec<_>, _) = groups.into_iter().partition(|it| it.0.len() >= 2 && 4 * it.0.len() >= all);
    if kinds.is_empty() {
        return odd;
    }
    kinds.sort_by_key(|kind| Reverse(kind.0.len()));
    for group in odd {
        let differences =
            |kind: &&mut Kind<'_>| ASPECTS.iter().filter(|it| !(it.is_same)(group.0[0], kind.0[0])).count();
        if let Some(nearest) = kinds.iter_mut().min_by_key(differences) {
            nearest.0.extend(&group.0);
        }
    }
    kinds
}

fn fewer_cores(node: &NodeLine, usual: &NodeLine) -> Option<Finding> {
    if node.cores >= usual.cores {
        return None;
    }
    let message = format!("{}, where the others have {}", count(node.cores, "core"), usual.cores);
    let remedy = "Have the node checked for cores that are offline, or turned off in its firmware.";
    Some(Finding::new(Code::CoreCount, message, remedy))
}

fn other_gpus(node: &NodeLine, usual: &NodeLine) -> Option<Finding> {
    let (own, usual) = (&node.health.gpus, &usual.health.gpus);
    let has_fewer = usual.iter().any(|(model, number)| own.get(model) < Some(number));
    if !has_fewer {
        return None;
    }
    let list = |gpus: &BTreeMap<String, usize>| match gpus.len() {
        0 => "no GPU".into(),
        _ => join(gpus.iter().map(|(model, number)| format!("{number} x {model}")), " and "),
    };
    let has_usual_models = own.keys().all(|model| usual.contains_key(model));
    let code = if has_usual_models { Code::GpuCount } else { Code::GpuModel };
    let message = format!("{}, where the others have {}", list(own), list(usual));
    let remedy =
        "Have the node checked for a GPU that has fallen off the bus, or ask for one kind of node (--constraint).";
    Some(Finding::new(code, message, remedy))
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

fn slower_ports(node: &NodeLine, usual: &NodeLine) -> Option<Finding> {
    let list =
        |it: &NodeLine| join(it.health.gbps.iter().map(|(gbps, ports)| format!("{ports} x {gbps} Gb/s")), " and ");
    // A port that is short of lanes is reported by its name.
    let is_named = node.health.amount(Defect::PortDegraded) > usual.health.amount(Defect::PortDegraded);
    if is_named || !has_slower_ports(node, usual) {
        return None;
    }
    let message = format!("fabric ports of {}, where the others have {}", list(node), list(usual));
    Some(Defect::PortDegraded.finding(message))
}

fn missing_lanes(node: &NodeLine) -> u64 {
    node.health.amount(Defect::LinkNarrow)
}

fn narrower_links(node: &NodeLine, usual: &NodeLine) -> Option<Finding> {
    if missing_lanes(node) <= missing_lanes(usual) {
        return None;
    }
    Some(Defect::LinkNarrow.finding(Defect::LinkNarrow.describe(&node.health)?))
}
