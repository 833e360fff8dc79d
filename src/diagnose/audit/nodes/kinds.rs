//! Sorting a job's nodes into kinds by their hardware, and finding those that have less of it than their kind.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::diagnose::finding::Finding;
use crate::model::text::{bytes, count, join};
use crate::model::{Code, Defect, Health};
use crate::report::node_line::{NodeLine, NumaMemory};

/// By how many percent a NUMA node's memory may fall short. Firmware and kernels reserve less than that; a DIMM is more.
const MEMORY_TOLERANCE: u64 = 5;

const IF_ALIKE: &str = "If the nodes are meant to be alike, have them compared. To get one kind, use --constraint.";

/// One respect in which nodes' hardware can differ.
struct Aspect {
    is_same: fn(&NodeLine, &NodeLine) -> bool,
    /// How the first node is worse than the second, if it is.
    fault: fn(&NodeLine, &NodeLine) -> Option<Finding>,
    describe: fn(&NodeLine) -> String,
}

const ASPECTS: [Aspect; 5] = [
    Aspect { is_same: |a, b| a.cores == b.cores, fault: fewer_cores, describe: |it| count(it.cores, "core") },
    Aspect { is_same: |a, b| a.health.gpus == b.health.gpus, fault: other_gpus, describe: gpus },
    Aspect { is_same: has_same_memory, fault: less_memory, describe: memory },
    Aspect { is_same: |a, b| a.health.ports == b.health.ports, fault: fewer_ports, describe: ports },
    Aspect { is_same: has_same_speeds, fault: slower_ports, describe: speeds },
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

    /// A note for each node whose traits are not the commonest among those of the kind's hardware.
    pub(super) fn other_traits(&self) -> Vec<Finding<&'a NodeLine>> {
        let mut by_traits = BTreeMap::<_, Vec<&NodeLine>>::new();
        for &node in self.0.iter().filter(|node| ASPECTS.iter().all(|aspect| (aspect.is_same)(node, self.0[0]))) {
            if let Some(traits) = &node.traits {
                by_traits.entry(traits).or_default().push(node);
            }
        }
        let Some((&usual, most)) = by_traits.iter().max_by_key(|(_, nodes)| nodes.len()) else { return Vec::new() };
        let mut notes = Vec::new();
        for (&own, nodes) in by_traits.iter().filter(|&(&own, _)| own != usual) {
            let with = own.difference(usual).map(|it| format!("with {it}"));
            let without = usual.difference(own).map(|it| format!("without {it}"));
            let message = format!("unlike {}, {}", most[0].host, join(with.chain(without), ", "));
            notes.extend(
                nodes.iter().map(|&node| Finding::new(Code::NodesDiffer, message.clone(), IF_ALIKE).about(node)),
            );
        }
        notes
    }
}

/// A kind is hardware that a quarter of the nodes share. If there is none such, no node is odd. The largest comes first.
pub(super) fn sort<'a>(mut nodes: Vec<&'a NodeLine>) -> Vec<Kind<'a>> {
    let all = nodes.len();
    let mut alike = Vec::<Kind<'a>>::new();
    // A group takes its hardware from its first node, which should have all of its ports up and whole.
    nodes.sort_by_key(|node| (node.health.amount(Defect::PortDown), node.health.amount(Defect::PortDegraded)));
    for node in nodes {
        match alike.iter_mut().find(|group| ASPECTS.iter().all(|aspect| (aspect.is_same)(node, group.0[0]))) {
            Some(group) => group.0.push(node),
            None => alike.push(Kind(vec![node])),
        }
    }
    // Of two groups of one size, the one with more hardware is the standard.
    alike.sort_by_key(|Kind(group)| {
        let first = group[0];
        Reverse((group.len(), gpu_count(first), first.cores, first.health.ports, mebibytes(first)))
    });
    let mut groups = Vec::<Kind<'a>>::new();
    for group in alike {
        match groups.iter_mut().find(|larger| has_lost_gpus(group.0[0], larger.0[0])) {
            Some(larger) => larger.0.extend(group.0),
            None => groups.push(group),
        }
    }
    let (mut kinds, odd): (Vec<_>, _) = groups.into_iter().partition(|it| it.0.len() >= 2 && 4 * it.0.len() >= all);
    if kinds.is_empty() {
        return odd;
    }
    for group in odd {
        let differences =
            |kind: &&mut Kind<'_>| ASPECTS.iter().filter(|it| !(it.is_same)(group.0[0], kind.0[0])).count();
        if let Some(nearest) = kinds.iter_mut().min_by_key(differences) {
            nearest.0.extend(&group.0);
        }
    }
    kinds
}

/// A note for each node that differs in a way that is no finding: from its own kind, or with that kind from the largest.
pub(super) fn differences<'a>(kinds: &[Kind<'a>]) -> Vec<Finding<&'a NodeLine>> {
    let mut notes = Vec::new();
    for Kind(nodes) in kinds {
        for &node in nodes {
            let unlike = |other: &'a NodeLine| ASPECTS.iter().filter(move |aspect| !(aspect.is_same)(node, other));
            let is_odd = unlike(nodes[0]).next().is_some();
            let standard = if is_odd { nodes[0] } else { kinds[0].0[0] };
            let is_no_finding = |aspect: &&Aspect| !is_odd || (aspect.fault)(node, standard).is_none();
            let aspects: Vec<_> = unlike(standard).filter(is_no_finding).collect();
            if aspects.is_empty() {
                continue;
            }
            // A kind's nodes get the same words, so that they fold into one host list.
            let [own, theirs] = [if is_odd { node } else { nodes[0] }, standard]
                .map(|node| join(aspects.iter().map(|aspect| (aspect.describe)(node)), ", "));
            let message = format!("{own}, where {} has {theirs}", standard.host);
            notes.push(Finding::new(Code::NodesDiffer, message, IF_ALIKE).about(node));
        }
    }
    notes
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

fn gpu_count(node: &NodeLine) -> usize {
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

/// Whether `node` is `whole` but for a few of its GPUs. Nodes are sold with half of their slots filled, but not with most.
fn has_lost_gpus(node: &NodeLine, whole: &NodeLine) -> bool {
    let differences = ASPECTS.iter().filter(|aspect| !(aspect.is_same)(node, whole)).count();
    let has_fewer = other_gpus(node, whole).is_some_and(|finding| finding.code == Code::GpuCount);
    differences == 1 && has_fewer && gpu_count(node) > gpu_count(whole) / 2
}

fn has_same_memory(a: &NodeLine, b: &NodeLine) -> bool {
    short_numa_node(a, b).is_none() && short_numa_node(b, a).is_none()
}

fn mebibytes(node: &NodeLine) -> u64 {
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

/// A port that is short of lanes is a defect, which is reported by its name, and makes no other kind of node.
fn has_same_speeds(a: &NodeLine, b: &NodeLine) -> bool {
    a.health.amount(Defect::PortDegraded) != b.health.amount(Defect::PortDegraded)
        || !has_slower_ports(a, b) && !has_slower_ports(b, a)
}

fn speeds(node: &NodeLine) -> String {
    let speeds = node.health.gbps.iter().map(|(gbps, ports)| format!("{ports} x {gbps} Gb/s"));
    format!("fabric ports of {}", join(speeds, " and "))
}

fn slower_ports(node: &NodeLine, usual: &NodeLine) -> Option<Finding> {
    if has_same_speeds(node, usual) || !has_slower_ports(node, usual) {
        return None;
    }
    Some(Defect::PortDegraded.finding(format!("{}, where the others have {}", speeds(node), speeds(usual))))
}
