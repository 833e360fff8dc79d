//! GPUs, as their runtimes show them to a program.

use serde::{Deserialize, Serialize};

use super::AmdSelect;
use super::pci::PciAddress;
use super::variables::{CUDA, HIP, LEVEL_ZERO, OPENCL, ROCR};
use super::{Attachment, GpuIndex};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[derive(strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Nvidia,
    Amd,
    Intel,
}

/// What a runtime shows a program as one device. Partitions of one card share its PCI address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub vendor: Vendor,
    pub kind: GpuKind,
    pub attachment: Attachment,
    /// The UUID in the form that the vendor's variable, such as CUDA_VISIBLE_DEVICES, accepts.
    pub uuid: Option<String>,
    /// Whether this process may open it.
    pub accessible: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GpuKind {
    /// A card, or an AMD partition of one.
    Plain,
    /// A tile of an Intel card.
    Tile,
    /// An NVIDIA MIG instance.
    Mig,
}

impl Gpu {
    pub fn new(vendor: Vendor, attachment: Attachment) -> Self {
        let kind = if vendor == Vendor::Intel { GpuKind::Tile } else { GpuKind::Plain };
        Self { vendor, kind, attachment, uuid: None, accessible: true }
    }
}

/// A whole GPU's memory, in bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct GpuMemory {
    pub total: u64,
    /// What is not free.
    pub used: u64,
    /// The part of that which the driver keeps for itself.
    pub reserved: u64,
}

/// Who uses an NVIDIA card, as `gpurun-probe` tells it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CardUse {
    pub pci: PciAddress,
    /// The percentage of the time in which a kernel ran.
    pub load: Option<u32>,
    pub memory: Option<GpuMemory>,
    /// Each process that has a context there, with its memory in bytes.
    pub processes: Vec<(i32, Option<u64>)>,
}

/// A GPU that the program would see, and its entry in CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct VisibleGpu {
    pub gpu: GpuIndex,
    pub name: String,
}

impl Vendor {
    pub fn of_pci_id(id: u16) -> Option<Self> {
        [(0x10de, Self::Nvidia), (0x1002, Self::Amd), (0x8086, Self::Intel)].iter().find(|it| it.0 == id).map(|it| it.1)
    }

    /// The runtime through which programs find its GPUs.
    pub(crate) fn runtime(self) -> &'static str {
        match self {
            Self::Nvidia => "CUDA",
            Self::Amd => "HIP",
            Self::Intel => "Level Zero",
        }
    }

    /// How the names of its runtime's libraries begin.
    pub(crate) fn libraries(self) -> &'static [&'static str] {
        match self {
            Self::Nvidia => &["libcuda", "libmpi_gtl_cuda"],
            Self::Amd => &["libamdhip", "libhsa-runtime", "libmpi_gtl_hsa"],
            Self::Intel => &["libze_loader", "libsycl", "libmpi_gtl_ze"],
        }
    }

    /// The variables that filter its GPUs.
    pub(crate) fn variables(self) -> &'static [&'static str] {
        match self {
            Self::Nvidia => &[CUDA],
            Self::Amd => &[ROCR, HIP, OPENCL],
            Self::Intel => &[LEVEL_ZERO],
        }
    }

    /// The variables that its runtime obeys once gpurun has written the first of them.
    pub(crate) fn filters(self, amd_select: AmdSelect) -> &'static [&'static str] {
        match (self, amd_select) {
            (Self::Amd, AmdSelect::Rocr) => &[ROCR, HIP, OPENCL, CUDA],
            (Self::Amd, AmdSelect::Hip) => &[HIP, ROCR],
            (Self::Nvidia | Self::Intel, _) => self.variables(),
        }
    }

    /// Whether the runtime numbers the GPUs in the order in which its variable lists them. Level Zero does not, so
    /// gpurun cannot reorder Intel's GPUs.
    pub(crate) fn keeps_order(self) -> bool {
        self != Self::Intel
    }
}
