//! Choosing each rank's NICs: the nearest along the PCI tree, with ties spread.

use std::cmp::Reverse;

use super::group::GpuGroup;
use crate::model::{CpuSet, Fabric, GpuIndex, LocalRank, Nic, Node, NumaSet};

/// The places among the node's ports of those that are equally nearest to a GPU or, without one, to `cpus`.
/// `homes` are the ports' NUMA nodes.
fn nearest(node: &Node, homes: &[NumaSet], gpu: Option<GpuIndex>, cpus: &CpuSet) -> Vec<usize> {
    let gpu = gpu.map(|gpu| &node.gpu(gpu).attachment);
    let near = node.numa_of(gpu.map(|gpu| &gpu.near).filter(|near| !near.is_empty()).unwrap_or(cpus));
    let remoteness = |(nic, home): (&Nic, _)| {
        let above_gpu = gpu.into_iter().flat_map(|gpu| &gpu.bridges);
        let shared_bridges = above_gpu.zip(&nic.attachment.bridges).take_while(|(a, b)| a == b).count();
        (Reverse(shared_bridges), node.separation(&near, home))
    };
    let scored: Vec<_> = node.ports().iter().zip(homes).map(remoteness).collect();
    let best = scored.iter().min();
    (0..scored.len()).filter(|&port| Some(&scored[port]) == best).collect()
}

fn homes(node: &Node) -> Vec<NumaSet> {
    node.ports().iter().map(|nic| node.numa_of(&nic.attachment.near)).collect()
}

/// The NICs of each rank, given its GPUs and CPUs: one for each of its cards, or one if it has no GPU.
///
/// A library uses only the ports that its variable names. So the ranks share out all of the nearest where one GPU needs several
/// for its bandwidth. That is so with EFA, and on a node of one GPU: DGX Spark shows each cable as two PCIe devices.
pub(crate) fn spread<'r>(node: &Node, ranks: impl Iterator<Item = (&'r [GpuIndex], &'r CpuSet)>) -> Vec<Vec<Nic>> {
    struct Need {
        rank: usize,
        /// Which of the rank's cards it is for.
        card: usize,
        has_gpu: bool,
        ties: Vec<usize>,
    }
    let homes = homes(node);
    let mut needs = Vec::new();
    let mut chosen = Vec::new();
    for (rank, (gpus, cpus)) in ranks.enumerate() {
        let cards = gpus.chunk_by(|&a, &b| node.pci(a).is_some() && node.pci(a) == node.pci(b));
        let cards = cards.map(|card| Some(card[0])).chain(gpus.is_empty().then_some(None));
        let need = |(card, gpu)| Need { rank, card, has_gpu: !gpus.is_empty(), ties: nearest(node, &homes, gpu, cpus) };
        needs.extend(cards.enumerate().map(need));
        chosen.push(Vec::new());
    }
    needs.sort_by_key(|need| (need.card, need.ties.len()));
    let mut loads = vec![0; homes.len()];
    for &Need { rank, ref ties, .. } in &needs {
        let Some(&port) = ties.iter().min_by_key(|&&port| loads[port]) else { continue };
        loads[port] += 1;
        if !chosen[rank].contains(&node.ports()[port]) {
            chosen[rank].push(node.ports()[port].clone());
        }
    }
    let is_shared_out = |nic: &Nic| match nic.fabric {
        Fabric::Efa => true,
        Fabric::InfiniBand | Fabric::Roce => node.gpus.len() == 1,
        Fabric::Slingshot | Fabric::OmniPath => false,
    };
    for port in (0..loads.len()).filter(|&port| loads[port] == 0 && is_shared_out(&node.ports()[port])) {
        let takers = needs.iter().filter(|need| need.ties.contains(&port));
        if let Some(need) = takers.min_by_key(|need| (!need.has_gpu, chosen[need.rank].len())) {
            chosen[need.rank].push(node.ports()[port].clone());
        }
    }
    chosen
}

/// The NICs of a rank that knows nothing of the others: ties are spread as if every GPU had a rank.
pub(crate) fn alone(node: &Node, gpus: &[GpuIndex], cpus: &CpuSet, me: LocalRank) -> Vec<Nic> {
    if gpus.is_empty() {
        let ties = nearest(node, &homes(node), None, cpus);
        return me.0.checked_rem(ties.len()).map(|turn| node.ports()[ties[turn]].clone()).into_iter().collect();
    }
    let all: Vec<_> = node.gpu_indices().collect();
    let of_gpus = spread(node, all.chunks(1).map(|gpu| (gpu, cpus)));
    let mut nics = Vec::new();
    for nic in gpus.iter().flat_map(|gpu| &of_gpus[gpu.0]) {
        if !nics.contains(nic) {
            nics.push(nic.clone());
        }
    }
    nics
}

/// Whether one of the ranks' ports lies on a NUMA node nearer to the rank than `nic` does.
pub(crate) fn is_far(node: &Node, nic: &Nic, gpus: &[GpuIndex], cpus: &CpuSet) -> bool {
    let near =
        Some(GpuGroup::new(node, gpus).numa_cpus).filter(|near| !near.is_empty()).unwrap_or_else(|| cpus.clone());
    let near = node.numa_of(&near);
    let distance = |nic: &Nic| node.separation(&near, &node.numa_of(&nic.attachment.near));
    let own = distance(nic);
    !nic.attachment.near.is_empty() && node.ports().iter().any(|other| distance(other) < own)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{four_numa_nodes, node_of, set};

    #[test]
    fn a_nic_is_far_if_another_is_nearer_to_the_gpu_or_without_one_to_the_cpus() {
        let hardware = four_numa_nodes();
        let node = node_of(&hardware).with_ports(hardware.nics.clone());
        let near_nics = |gpus: &[GpuIndex]| {
            let near = node.ports().iter().filter(|nic| !is_far(&node, nic, gpus, &set("0-15")));
            Vec::from_iter(near.map(|nic| nic.name.as_str()))
        };
        assert_eq!(near_nics(&[GpuIndex(1)]), ["cxi1"]);
        assert_eq!(near_nics(&[]), ["cxi3"]);
    }
}
