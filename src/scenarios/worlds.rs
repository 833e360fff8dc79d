//! Random nodes and grants, and the promises as assertions about them.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;

use super::job::{Job, Outcome};
use crate::model::pci::PciAddress;
use crate::model::text::join;
use crate::model::{Attachment, Cpu, CpuSet, Fabric, Gpu, GpuIndex, Hardware, Nic, Numa, NumaId, Placement, Vendor};

/// A node, and the part of it that a step was given.
#[derive(Clone, Debug)]
pub(super) struct World {
    pub node: Hardware,
    pub cpus: CpuSet,
    pub gpus: Vec<usize>,
}

prop_compose! {
    /// Uneven NUMA nodes with sparse ids and uneven distances, some without memory. GPUs, some of them partitioned, and
    /// NICs, some of them down, lie anywhere among them.
    pub(super) fn nodes()(
        sizes in vec((1..=12usize, prop::bool::weighted(0.9)), 1..=6),
        threads in 1..=2usize,
        l3 in 1..=8usize,
        distances in prop::option::of(vec(11..=32u32, 36)),
        homes in vec((0..60usize, any::<bool>()), 1..=10),
        partitions in prop::sample::select(&[1, 1, 1, 2, 3][..]),
        nics in vec((0..6usize, prop::bool::weighted(0.8)), 0..=4),
        vendor in prop::sample::select(&[Vendor::Nvidia, Vendor::Amd][..]),
    ) -> Hardware {
        let total: usize = sizes.iter().map(|(cores, _)| cores).sum();
        let mut node = Hardware::default();
        for (place, &(size, has_memory)) in sizes.iter().enumerate() {
            let core = |first: usize| (0..threads).map(|thread| Cpu(first + thread * total)).collect();
            let cores: Vec<CpuSet> = (node.cores.len()..).take(size).map(core).collect();
            node.l3.extend(cores.chunks(l3).map(CpuSet::union));
            let (id, cpus) = (NumaId(3 * place), CpuSet::union(&cores));
            let distance = |all: &[u32], to: usize| if to == place { 10 } else { all[6 * place.min(to) + place.max(to)] };
            let distances = distances.iter().flat_map(|all| (0..sizes.len()).map(|to| distance(all, to))).collect();
            node.numa.push(Numa { id, cpus, has_memory: has_memory || place == 0, bytes: None, distances });
            node.cores.extend(cores);
        }
        for (bus, (home, knows_l3)) in homes.into_iter().enumerate() {
            let group = node.l3[home % node.l3.len()].clone();
            let near = node.cpus_near(node.numa_of(&group).first().unwrap());
            let pci = Some(PciAddress { domain: 0, bus: (bus * 37 % 251) as u8, device: 0, function: 0 });
            let closest = if knows_l3 { group } else { CpuSet::default() };
            let gpu = Gpu::new(vendor, Attachment { pci, near, closest, ..Attachment::default() });
            node.gpus.extend(std::iter::repeat_n(gpu, if vendor == Vendor::Amd { partitions } else { 1 }));
        }
        node.gpus.truncate(12);
        for (number, (home, active)) in nics.into_iter().enumerate() {
            let attachment = Attachment { near: node.numa[home % sizes.len()].cpus.clone(), ..Attachment::default() };
            node.nics.push(Nic { active, ..Nic::new(format!("mlx5_{number}"), Fabric::InfiniBand, 1, attachment) });
        }
        node.sorted()
    }
}

prop_compose! {
    pub(super) fn worlds()(node in nodes(), whole: (bool, bool), cores: u128, gpus: u16) -> World {
        let granted = node.cores.iter().enumerate().filter(|(core, _)| whole.0 || *core == 0 || cores >> core & 1 == 1);
        let cpus = CpuSet::union(granted.map(|(_, core)| core));
        let gpus = (0..node.gpus.len()).filter(|gpu| whole.1 || *gpu == 0 || gpus >> gpu & 1 == 1).collect();
        World { node, cpus, gpus }
    }
}

impl World {
    pub(super) fn cores(&self) -> Vec<&CpuSet> {
        self.node.cores.iter().filter(|core| core.overlaps(&self.cpus)).collect()
    }

    /// Slurm's own masks: the cores dealt out in blocks or in turn. There must be a core for each rank.
    pub(super) fn masks(&self, ranks: usize, cyclic: bool) -> Vec<CpuSet> {
        let cores = self.cores();
        let owner = |core: usize| if cyclic { core % ranks } else { core * ranks / cores.len() };
        let mask = |rank| CpuSet::union((0..cores.len()).filter(|&core| owner(core) == rank).map(|core| cores[core]));
        (0..ranks).map(mask).collect()
    }

    pub(super) fn mpirun(&self, ranks: usize) -> Job {
        let job = Job::on(self.node.clone()).mpirun(&self.cpus, &vec![self.cpus.clone(); ranks]);
        job.env(&format!("CUDA_VISIBLE_DEVICES={}", join(&self.gpus, ",")))
    }

    pub(super) fn near(&self, gpu: GpuIndex) -> &CpuSet {
        &self.node.gpus[gpu.0].attachment.near
    }

    pub(super) fn is_near(&self, placement: &Placement) -> bool {
        let near = self.near(placement.gpus[0]);
        placement.cpus.is_subset(near) || placement.has_extra_far_cores && placement.cpus.overlaps(near)
    }

    /// Whether some even loading gives each of `ranks` ranks one GPU and `least` cores beside it.
    pub(super) fn allows_nearness(&self, ranks: usize, least: usize) -> bool {
        let mut gpus_at = BTreeMap::new();
        for &gpu in self.gpus.iter() {
            *gpus_at.entry(self.near(GpuIndex(gpu)).first()).or_insert(0) += 1;
        }
        let spare = gpus_at.into_iter().map(|(first, gpus): (_, usize)| {
            let home = self.node.cpus_near(self.node.numa_of_cpu(first?)?);
            let room = self.node.core_count(&(&home & &self.cpus)) / least;
            Some(room.checked_sub(ranks / self.gpus.len() * gpus)?.min(gpus))
        });
        spare.sum::<Option<usize>>().is_some_and(|spare| spare >= ranks % self.gpus.len())
    }

    pub(super) fn assert_inside_the_grant(&self, outcome: &Outcome) {
        for placement in &outcome.placements {
            assert!(!placement.cpus.is_empty() && placement.cpus.is_subset(&self.cpus), "{}", outcome.cpus());
            assert!(placement.gpus.iter().all(|gpu| self.gpus.contains(&gpu.0)), "{}", outcome.gpus());
            assert!(placement.memory.nodes.iter().all(|id| self.node.numa(id).unwrap().has_memory));
        }
    }

    pub(super) fn assert_each_has_a_nearest_nic_that_is_up(&self, outcome: &Outcome) {
        let home = |cpus: &CpuSet| self.node.numa_of(cpus).first().unwrap();
        for placement in &outcome.placements {
            let distance =
                |nic: &Nic| self.node.distance(home(self.near(placement.gpus[0])), home(&nic.attachment.near)).0;
            assert_eq!(placement.nics.first().map(distance), self.node.active_nics().map(distance).min());
            assert!(placement.nics.iter().all(|nic| nic.active));
        }
    }

    pub(super) fn assert_no_core_is_shared(&self, outcome: &Outcome) {
        let used: usize = outcome.placements.iter().map(|placement| self.node.core_count(&placement.cpus)).sum();
        let distinct = self.node.core_count(&CpuSet::union(outcome.placements.iter().map(|placement| &placement.cpus)));
        assert_eq!(used, distinct, "{}", outcome.cpus());
    }

    pub(super) fn assert_even_loads(&self, outcome: &Outcome, each: usize) {
        let load = |&gpu: &usize| {
            outcome.placements.iter().filter(|placement| placement.gpus.contains(&GpuIndex(gpu))).count()
        };
        let loads: Vec<_> = self.gpus.iter().map(load).collect();
        let case = format!("{} of {:?} on {}", outcome.gpus(), self.gpus, outcome.cpus());
        assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "{case}");
        assert_eq!(loads.iter().sum::<usize>(), each * outcome.placements.len(), "{case}");
        assert!(outcome.placements.iter().all(|placement| placement.gpus.len() == each));
    }
}
