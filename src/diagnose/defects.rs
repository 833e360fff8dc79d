//! What each defect of a node is called, when it counts, and what to do about it. `doctor` and `audit` share this.

use super::finding::Finding;
use crate::model::{Code, Defect, Health};

pub(super) struct Meaning {
    pub code: Code,
    /// Goes before the places at which it was seen.
    what: &'static str,
    pub remedy: &'static str,
    pub judged: Judged,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Judged {
    /// Any amount is a fault.
    ByItself,
    /// It is a fault to have more than this above the usual node of the same kind.
    AboveOthers(u64),
    /// The same, but a sound node can have it too. It draws a note, and excludes no node.
    Suspect(u64),
}

const RESEAT: &str = "Have the card reseated, and its slot and riser checked.";
const RESET: &str = "Have the GPU reset, and replaced if the errors come back.";
const DRIVER: &str = "Have the driver reloaded or the node restarted; the kernel's log (dmesg) says what went wrong.";
const COOLING: &str = "Have the node's cooling and power supplies checked.";
const CABLE: &str = "Have the cable and the switch's port checked.";

impl Defect {
    pub(super) fn meaning(self) -> Meaning {
        use Judged::{AboveOthers, ByItself, Suspect};
        let (code, what, judged, remedy) = match self {
            Self::Hang => (Code::DriverHangs, "the driver of a GPU or a NIC hangs", ByItself, DRIVER),
            Self::NoDriver => (Code::GpuNoDriver, "GPUs on the PCI bus have no driver", ByItself, DRIVER),
            Self::NoNvml => (Code::NvmlFails, "NVML cannot be asked", AboveOthers(0), DRIVER),
            Self::RuntimeFails => (Code::RuntimeFails, "the GPU runtime fails", ByItself, DRIVER),
            Self::LinkDegraded => {
                (Code::PcieWidth, "a PCIe link is narrower than both its ends allow", ByItself, RESEAT)
            }
            Self::LinkIdle => (
                Code::PcieWidth,
                "a GPU's PCIe link is narrow and slow, which may only be to save power",
                Suspect(0),
                "Run this again while the GPU is busy. If the link is still narrow, have the card reseated.",
            ),
            Self::LinkSlow => {
                (Code::PcieWidth, "a NIC's PCIe link is slower than both its ends allow", Suspect(0), RESEAT)
            }
            Self::LinkNarrow => (Code::PcieWidth, "a PCIe link is narrower than on the others", AboveOthers(0), RESEAT),
            Self::GpuMemory => (
                Code::GpuMemoryInUse,
                "GPU memory is already in use",
                AboveOthers(1024),
                "Have that process ended, or the GPU reset if none is named.",
            ),
            Self::UncorrectedErrors => (Code::GpuEcc, "uncorrected ECC errors", ByItself, RESET),
            Self::CorrectedErrors => (Code::GpuEcc, "many corrected ECC errors", AboveOthers(1000), RESET),
            Self::BadPages => (Code::GpuPages, "bad pages of GPU memory are not yet retired", ByItself, RESET),
            // AMD's cards retire 16 pages for a single error (Linux, `umc_v6_7.h` and `umc_v12_0.h`).
            Self::RetiredPages => (
                Code::GpuPages,
                "pages of GPU memory were retired after past errors",
                Suspect(16),
                "Retired pages do no harm. Tell the administrator if their number grows.",
            ),
            Self::WornMemory => (
                Code::GpuPages,
                "nearly as many pages of GPU memory are retired as the driver tolerates",
                ByItself,
                "Have the GPU replaced.",
            ),
            Self::Throttled => (Code::GpuThrottled, "slowed down by heat or by the power supply", ByItself, COOLING),
            Self::Slowdown => {
                (Code::GpuThrottled, "slowed down for a reason that NVML does not give", Suspect(0), COOLING)
            }
            Self::PortDown => (Code::PortDown, "fabric ports are down", AboveOthers(0), CABLE),
            Self::PortDegraded => {
                (Code::PortSlow, "fabric ports have fewer lanes than others of their model", AboveOthers(0), CABLE)
            }
            Self::BusyProcesses => (
                Code::BusyProcesses,
                "processes of no job keep cores busy",
                AboveOthers(49),
                "Have those processes ended; they may be left from an earlier job.",
            ),
        };
        Meaning { code, what, remedy, judged }
    }

    pub(super) fn finding(self, message: String) -> Finding {
        let Meaning { code, remedy, .. } = self.meaning();
        Finding::new(code, message, remedy)
    }

    /// What it is, and where this node has it. `None` if the node does not have it.
    pub(super) fn describe(self, health: &Health) -> Option<String> {
        Some(format!("{}: {}", self.meaning().what, health.defects.get(&self)?.places()))
    }
}
