//! The node that ranks are placed on.

use serde::{Deserialize, Serialize};

use super::pci::PciAddress;
use super::{CpuIndex, CpuSet, Gpu, GpuIndex, GpuKind, GpuSet, Hardware, Nic, NumaSet, Vendor};

/// The compute node as the planner sees it: its `Hardware`, with the cores and NUMA nodes sorted and with only one
/// vendor's GPUs. It cannot be changed, so a `GpuIndex` keeps its meaning for as long as the node exists.
#[derive(Clone, Debug, derive_more::Deref)]
pub(crate) struct Node {
    #[deref]
    hardware: Hardware,
    /// For each CPU, the position of its core in `hardware.cores`.
    core_index: CpuIndex,
    /// For each CPU, the position of its NUMA node in `hardware.numa`.
    numa_index: CpuIndex,
    other_vendors: Vec<Vendor>,
    /// The NIC ports that ranks are to use, chosen from `hardware.nics`.
    ports: Vec<Nic>,
    quirks: GpuQuirks,
}

/// The ways in which the GPU runtime (CUDA, HIP or Level Zero) numbers or shows this node's GPUs differently from
/// usual.
#[derive(Clone, Debug, Default)]
pub(crate) struct GpuQuirks {
    /// Whether CUDA's numbering is unknown: the node has NVIDIA cards of several models, and nothing makes CUDA number
    /// them in PCI order.
    pub is_order_unknown: bool,
    /// Whether a process can see only one MIG instance: the node uses MIG, and its driver is older than 570 or of
    /// unknown version.
    pub shows_one_instance: bool,
    /// Whether the node has Intel integrated graphics beside its Intel cards. Level Zero lists that as a device too.
    pub has_integrated: bool,
    /// Those of AMD's GPUs that are a processor's integrated graphics.
    pub amd_integrated: GpuSet,
}

impl Node {
    /// `hardware` with only `vendor`'s GPUs.
    pub(crate) fn new(mut hardware: Hardware, vendor: Option<Vendor>) -> Self {
        let other_vendors = hardware.vendors().into_iter().filter(|&other| Some(other) != vendor).collect();
        hardware.gpus.retain(|gpu| Some(gpu.vendor) == vendor);
        hardware.sort_cpus();
        Self {
            ports: hardware.usable_nics().cloned().collect(),
            quirks: GpuQuirks::default(),
            core_index: CpuIndex::new(&hardware.cores),
            numa_index: CpuIndex::new(hardware.numa.iter().map(|numa| &numa.cpus)),
            hardware,
            other_vendors,
        }
    }

    /// The node whose ranks use only these of its active ports.
    pub(crate) fn with_ports(self, ports: Vec<Nic>) -> Self {
        Self { ports, ..self }
    }

    pub(crate) fn with_quirks(self, quirks: GpuQuirks) -> Self {
        Self { quirks, ..self }
    }

    pub(crate) fn quirks(&self) -> &GpuQuirks {
        &self.quirks
    }

    pub(crate) fn ports(&self) -> &[Nic] {
        &self.ports
    }

    /// Returns this node with the GPUs added that only other ranks can see, and with `reserved` as its reserved CPUs.
    /// `described` are the GPUs that the ranks reported, each with its index on the reporting rank. The second result
    /// has the index of each of them in the returned node. This rank's own GPUs keep their indices.
    pub(crate) fn joined(&self, reserved: CpuSet, described: &[&GpuReport]) -> (Self, Vec<GpuIndex>) {
        let mut hardware = Hardware { reserved, ..self.hardware.clone() };
        let own: Vec<_> = self.accessible_gpus().into_iter().map(|gpu| self.report(gpu)).collect();
        let mut known: Vec<(&GpuReport, GpuIndex)> = Vec::new();
        let mut index_here = |report| {
            if let Some(&(_, index)) = known.iter().find(|(other, _)| other.is_same_gpu(report)) {
                return index;
            }
            // Believe the other rank about a GPU that this one may not open. If a container hides that GPU here, add it.
            let is_vacant = |index: &GpuIndex| {
                hardware.gpus.get(index.0).is_some_and(|gpu| !gpu.accessible)
                    && known.iter().all(|(_, other)| other != index)
            };
            let index = own
                .iter()
                .find(|own| own.is_same_gpu(report))
                .map(|own| own.index)
                .or(Some(report.index).filter(is_vacant));
            let index = index.unwrap_or_else(|| {
                hardware.gpus.push(Gpu { accessible: false, ..report.gpu.clone() });
                GpuIndex(hardware.gpus.len() - 1)
            });
            hardware.gpus[index.0].attachment.clone_from(&report.gpu.attachment);
            known.push((report, index));
            index
        };
        let indices = described.iter().map(|&report| index_here(report)).collect();
        (Self { hardware, ..self.clone() }, indices)
    }

    pub(crate) fn report(&self, index: GpuIndex) -> GpuReport {
        let part = (0..index.0).filter(|&earlier| self.pci(GpuIndex(earlier)) == self.pci(index)).count();
        GpuReport { index, part, gpu: self.gpu(index).clone() }
    }

    /// How many cores have a hardware thread in `cpus`. This method, `whole_cores` and `numa_of` give the same results
    /// as those of `Hardware`, in a time that does not grow with the node.
    pub(crate) fn core_count(&self, cpus: &CpuSet) -> usize {
        self.core_index.touched(cpus).len()
    }

    pub(crate) fn whole_cores(&self, cpus: &CpuSet) -> CpuSet {
        self.core_index.whole(&self.cores, cpus)
    }

    pub(crate) fn numa_of(&self, cpus: &CpuSet) -> NumaSet {
        cpus.iter().filter_map(|cpu| self.numa_index.of(cpu)).map(|place| self.numa[place].id).collect()
    }

    /// Whether `cpus` include at least one hardware thread of every core that the site has not reserved.
    pub(crate) fn is_covered_by(&self, cpus: &CpuSet) -> bool {
        self.unreserved_cpus().is_subset(&self.whole_cores(cpus))
    }

    pub(crate) fn vendor(&self) -> Option<Vendor> {
        self.gpus.first().map(|gpu| gpu.vendor)
    }

    /// The vendors of the GPUs that were left out.
    pub(crate) fn other_vendors(&self) -> &[Vendor] {
        &self.other_vendors
    }

    pub(crate) fn gpu(&self, index: GpuIndex) -> &Gpu {
        &self.gpus[index.0]
    }

    pub(crate) fn gpu_indices(&self) -> impl Iterator<Item = GpuIndex> + use<> {
        (0..self.gpus.len()).map(GpuIndex)
    }

    /// The GPUs that this process may open. Runtimes number only these.
    pub(crate) fn accessible_gpus(&self) -> Vec<GpuIndex> {
        self.gpu_indices().filter(|&index| self.gpu(index).accessible).collect()
    }

    pub(crate) fn pci(&self, gpu: GpuIndex) -> Option<PciAddress> {
        self.gpu(gpu).attachment.pci
    }

    /// The CPUs of a GPU's NUMA node. Empty if unknown.
    pub(crate) fn numa_cpus(&self, gpu: GpuIndex) -> &CpuSet {
        &self.gpu(gpu).attachment.near
    }

    /// The CPUs of a GPU's L3 group. Empty if unknown.
    pub(crate) fn l3_cpus(&self, gpu: GpuIndex) -> &CpuSet {
        &self.gpu(gpu).attachment.closest
    }
}

/// A GPU as one rank describes it to the others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct GpuReport {
    pub index: GpuIndex,
    /// Its position among the tiles, partitions or MIG instances of its card. 0 for an undivided card.
    part: usize,
    gpu: Gpu,
}

impl GpuReport {
    fn is_same_gpu(&self, other: &Self) -> bool {
        match (self.gpu.kind, other.gpu.kind) {
            // A rank sees only its own instances of a card, so their places say nothing.
            (GpuKind::Mig, _) | (_, GpuKind::Mig) => self.gpu.uuid == other.gpu.uuid,
            _ => (self.gpu.attachment.pci, self.part) == (other.gpu.attachment.pci, other.part),
        }
    }
}
