//! A node's hardware as a plain value, whether it came from the kernel, a dump or a profile.

use serde::{Deserialize, Serialize};
use strum::VariantNames;

use super::gpu::{Gpu, GpuKind, Vendor};
use super::pci::PciAddress;
use super::{CpuIndex, text};
use crate::model::parse::deserialize_by_parsing;
use crate::model::{Cpu, CpuSet, NumaId, NumaSet};

/// What the kernel reports for a NUMA node's distance to itself, and what it assumes for any other.
const LOCAL_DISTANCE: u32 = 10;
const REMOTE_DISTANCE: u32 = 20;

/// A node's CPUs, memory, GPUs and NICs, as discovered. The planner uses the `Node` that is made from it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    /// Each core's hardware threads. Cores of one NUMA node are adjacent, and within it those of one L3 group.
    pub cores: Vec<CpuSet>,
    /// The L3 groups. Each is the set of CPUs that share one L3 cache.
    pub l3: Vec<CpuSet>,
    /// By ascending id. Empty only where /sys is hidden, and `cores` are then no more than this process's CPUs.
    pub numa: Vec<Numa>,
    /// The GPUs of all vendors. Each vendor's GPUs are in the order in which that vendor's runtime numbers them.
    pub gpus: Vec<Gpu>,
    /// One entry for each port of each fabric NIC, whether or not the port is up.
    pub nics: Vec<Nic>,
    /// CPUs that the site keeps for the system.
    pub reserved: CpuSet,
    /// The CPUs of the slower cores, where the processor has two kinds.
    pub slow: CpuSet,
    /// Whether CPUs and GPUs draw on one pool of memory, as on an APU.
    pub unified_memory: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Numa {
    pub id: NumaId,
    pub cpus: CpuSet,
    pub has_memory: bool,
    /// Read only for reports; a launch has no use for it.
    pub bytes: Option<u64>,
    /// The firmware's distance from this NUMA node to each NUMA node, in the order of `Hardware::numa`. Empty if
    /// unknown.
    pub distances: Vec<u32>,
}

impl Numa {
    /// One that has memory, of unknown size and at unknown distances.
    pub(crate) fn new(id: NumaId, cpus: CpuSet) -> Self {
        Self { id, cpus, has_memory: true, bytes: None, distances: Vec::new() }
    }
}

/// Where a device is attached.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub pci: Option<PciAddress>,
    /// The host bridge and the PCI bridges above the device, outermost first.
    pub bridges: Vec<String>,
    /// The CPUs of its NUMA node. Empty if unknown.
    pub near: CpuSet,
    /// The CPUs of its L3 group. Empty if unknown.
    pub closest: CpuSet,
}

/// One port of a fabric NIC. A device with two ports gives two of these, with the same `name`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nic {
    pub name: String,
    pub fabric: Fabric,
    pub port: u32,
    pub active: bool,
    /// Whether this process may open it. A container sees every port, but may have been given only some.
    pub accessible: bool,
    pub attachment: Attachment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[derive(strum::Display, strum::IntoStaticStr, strum::EnumString, strum::VariantArray, strum::VariantNames)]
#[strum(serialize_all = "lowercase", parse_err_ty = String, parse_err_fn = Self::unknown)]
#[serde(into = "&str")]
pub enum Fabric {
    Slingshot,
    InfiniBand,
    #[strum(to_string = "omni-path", serialize = "omnipath")]
    OmniPath,
    /// AWS's Elastic Fabric Adapter.
    Efa,
    /// RDMA over Ethernet.
    Roce,
}

impl Nic {
    /// A port that is up, and that this process may use.
    pub fn new(name: String, fabric: Fabric, port: u32, attachment: Attachment) -> Self {
        Self { name, fabric, port, active: true, accessible: true, attachment }
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.active && self.accessible
    }
}

impl Fabric {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    fn unknown(name: &str) -> String {
        text::unknown("fabric", name, Self::VARIANTS)
    }
}

deserialize_by_parsing!(Fabric);

impl Hardware {
    /// Sorts the cores, NUMA nodes and NICs into the order that their fields describe.
    pub fn sorted(mut self) -> Self {
        self.sort_cpus();
        self.sort_nics();
        self
    }

    pub(crate) fn sort_cpus(&mut self) {
        let Self { cores, l3, numa, .. } = self;
        numa.sort_by_key(|numa| numa.id);
        l3.sort_by_key(CpuSet::first);
        let numa_index = CpuIndex::new(numa.iter().map(|numa| &numa.cpus));
        let l3_index = CpuIndex::new(&*l3);
        cores.sort_by_cached_key(|core| {
            let numa = core.iter().filter_map(|cpu| numa_index.of(cpu)).min().map(|place| numa[place].cpus.first());
            let l3 = core.iter().filter_map(|cpu| l3_index.of(cpu)).min().map(|place| l3[place].first());
            (numa.or(l3).unwrap_or(core.first()), l3, core.first())
        });
    }

    /// mlx5_2 comes before mlx5_10.
    pub(crate) fn sort_nics(&mut self) {
        self.nics.sort_by(|a, b| (a.name.len(), &a.name, a.port).cmp(&(b.name.len(), &b.name, b.port)));
    }

    pub fn cpus(&self) -> CpuSet {
        self.cores.iter().flat_map(CpuSet::iter).collect()
    }

    /// The CPUs that the site leaves to jobs.
    pub(crate) fn unreserved_cpus(&self) -> CpuSet {
        &self.cpus() - &self.reserved
    }

    /// How many cores have a thread in `cpus`.
    pub fn core_count(&self, cpus: &CpuSet) -> usize {
        self.cores.iter().filter(|core| core.overlaps(cpus)).count()
    }

    /// `cpus` and their SMT siblings.
    pub fn whole_cores(&self, cpus: &CpuSet) -> CpuSet {
        self.cores.iter().filter(|core| core.overlaps(cpus)).flat_map(CpuSet::iter).collect()
    }

    /// The cores that `cpus` touch, each named by its first thread.
    pub fn core_names(&self, cpus: &CpuSet) -> CpuSet {
        self.cores.iter().filter(|core| core.overlaps(cpus)).filter_map(CpuSet::first).collect()
    }

    pub fn numa(&self, id: NumaId) -> Option<&Numa> {
        Some(&self.numa[self.place_of(id)?])
    }

    fn place_of(&self, id: NumaId) -> Option<usize> {
        self.numa.binary_search_by_key(&id, |numa| numa.id).ok()
    }

    pub fn numa_of(&self, cpus: &CpuSet) -> NumaSet {
        self.numa.iter().filter(|numa| numa.cpus.overlaps(cpus)).map(|numa| numa.id).collect()
    }

    pub fn numa_of_cpu(&self, cpu: Cpu) -> Option<NumaId> {
        self.numa.iter().find(|numa| numa.cpus.contains(cpu)).map(|numa| numa.id)
    }

    /// An ordering key: the firmware's distance, and on a tie the gap between the ids.
    pub fn distance(&self, from: NumaId, to: NumaId) -> (u32, usize) {
        let stated = self.numa(from).zip(self.place_of(to)).and_then(|(numa, column)| numa.distances.get(column));
        (stated.copied().unwrap_or(if from == to { LOCAL_DISTANCE } else { REMOTE_DISTANCE }), from.0.abs_diff(to.0))
    }

    /// Firmware puts the NUMA nodes of one socket 11 to 16 apart, and those of two at 20 or more.
    pub(crate) fn are_in_one_socket(&self, a: NumaId, b: NumaId) -> bool {
        self.distance(a, b).0 < REMOTE_DISTANCE
    }

    /// The least firmware distance between two groups of NUMA nodes.
    pub fn separation(&self, a: &NumaSet, b: &NumaSet) -> u32 {
        let distances = a.iter().flat_map(|from| b.iter().map(move |to| self.distance(from, to).0));
        distances.min().unwrap_or(REMOTE_DISTANCE)
    }

    /// The CPUs of a NUMA node or, if it has none, of the nearest that has.
    pub fn cpus_near(&self, id: NumaId) -> CpuSet {
        let with_cpus = self.numa.iter().filter(|numa| !numa.cpus.is_empty());
        let nearest = self.numa(id).and_then(|_| with_cpus.min_by_key(|numa| self.distance(id, numa.id)));
        nearest.map(|numa| numa.cpus.clone()).unwrap_or_default()
    }

    /// Whether the GPUs' memory is in NUMA nodes, as on GH200 and GB200. Their firmware gives each GPU eight nodes without CPUs,
    /// of which seven stay empty without MIG. Expansion memory and a processor's own HBM have no empty ones.
    pub(crate) fn has_gpu_memory_nodes(&self) -> bool {
        let without_cpus = || self.numa.iter().filter(|numa| numa.cpus.is_empty());
        without_cpus().any(|numa| numa.has_memory) && without_cpus().filter(|numa| !numa.has_memory).count() >= 7
    }

    pub fn vendors(&self) -> Vec<Vendor> {
        let mut vendors: Vec<_> = self.gpus.iter().map(|gpu| gpu.vendor).collect();
        vendors.sort_unstable();
        vendors.dedup();
        vendors
    }

    /// The GPUs, grouped by card.
    pub fn cards(&self) -> impl Iterator<Item = &[Gpu]> {
        self.gpus.chunk_by(|a, b| a.attachment.pci.is_some() && a.attachment.pci == b.attachment.pci)
    }

    pub fn tiles_per_card(&self) -> usize {
        let first = self.gpus.first().filter(|gpu| gpu.kind == GpuKind::Tile);
        first.map_or(1, |first| self.gpus.iter().filter(|gpu| gpu.attachment.pci == first.attachment.pci).count())
    }

    pub fn active_nics(&self) -> impl Iterator<Item = &Nic> + Clone {
        self.nics.iter().filter(|nic| nic.active)
    }

    /// The active ports that this process may open.
    pub(crate) fn usable_nics(&self) -> impl Iterator<Item = &Nic> {
        self.nics.iter().filter(|nic| nic.is_usable())
    }
}
