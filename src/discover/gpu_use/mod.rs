//! Which processes use which GPUs, as the drivers tell. A GPU of which they tell nothing is unknown, and not unused.

mod drm;
mod kfd;
mod nvml;

use std::collections::BTreeMap;

use crate::model::{GpuIndex, GpuKind, GpuMemory, GpuSet, Node, Vendor};
use crate::os::process::{ProcessId, lineage};
use crate::os::sysroot::Sysroot;

/// What one process has on one GPU.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Holding {
    pub pid: i32,
    pub gpu: GpuIndex,
    pub bytes: Option<u64>,
    /// Whether the driver shows it submitting work. NVIDIA's does not tell that from holding a context.
    pub has_work: bool,
}

impl Holding {
    /// Whether its process is `top` or descends from that.
    pub(crate) fn is_under(&self, top: ProcessId) -> bool {
        lineage(self.pid).any(|process| process.id() == top)
    }
}

/// Why the users of a GPU cannot be seen.
#[derive(Clone, Debug, Default, PartialEq, derive_more::Display)]
pub(crate) enum Unseen {
    #[default]
    #[display("the driver does not show this process who uses the GPU")]
    Hidden,
    #[display("the kernel shows no GPU driver")]
    NoDriver,
    #[display("the driver does not tell who uses a MIG instance")]
    Mig,
    #[display("the driver does not tell who uses one tile of a card")]
    Tiles,
    #[display("the driver gives the pids of another pid namespace")]
    OtherPids,
    /// With a clause that says what went wrong.
    #[display("{_0}")]
    ProbeFailed(String),
    #[display("NVML gives no answer")]
    NoAnswer,
}

#[derive(Debug, Default)]
pub(crate) struct GpuUse {
    /// The GPUs whose users can be seen, and why those of any others cannot.
    pub known: GpuSet,
    pub unseen: Unseen,
    pub holdings: Vec<Holding>,
    /// The percentage of the time for which each is busy, whoever for.
    pub loads: BTreeMap<GpuIndex, u32>,
    pub memory: BTreeMap<GpuIndex, GpuMemory>,
}

impl GpuUse {
    fn unknown(unseen: Unseen) -> Self {
        Self { unseen, ..Self::default() }
    }
}

/// Keeps what must last from one reading to the next.
#[derive(Default)]
pub(crate) struct GpuUseReader {
    nvml: nvml::Session,
    engines: drm::Engines,
}

impl GpuUseReader {
    /// Intel's driver tells only of the processes that it is asked about, which are `pids`.
    pub(crate) fn read(&mut self, root: &Sysroot, node: &Node, pids: &[i32]) -> GpuUse {
        match node.vendor() {
            Some(Vendor::Amd) => kfd::read(root, node),
            Some(Vendor::Nvidia) if node.gpus.iter().all(|gpu| gpu.kind != GpuKind::Mig) => self.nvml.read(root, node),
            Some(Vendor::Intel) => self.engines.read(root, node, pids),
            Some(Vendor::Nvidia) => GpuUse::unknown(Unseen::Mig),
            None => GpuUse::unknown(Unseen::NoDriver),
        }
    }
}

/// Whether the pids in a driver's files are of another namespace than this process's, as they are in most containers.
fn sees_other_pids(root: &Sysroot) -> bool {
    /// The kernel gives the first namespace this fixed number.
    const HOSTS: &str = "pid:[4026531836]";
    root.is_real() && std::fs::read_link("/proc/self/ns/pid").is_ok_and(|namespace| namespace.as_os_str() != HOSTS)
}

/// Whether a GPU is a card of its own, and no partition or tile of one. Some figures are only the card's.
fn is_whole_card(node: &Node, gpu: GpuIndex) -> bool {
    node.gpu_indices().filter(|&other| node.pci(other) == node.pci(gpu)).count() == 1
}
