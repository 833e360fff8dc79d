//! The state of a node's GPUs and fabric ports, in few enough words to be compared across thousands of nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::pci::PciAddress;
use super::text::{abridged, join};

/// How many of the devices that have a defect are named.
const NAMED: usize = 2;
/// How much of a library's complaint goes into a node's or a rank's line. Launchers break long lines.
pub(crate) const COMPLAINT_LIMIT: usize = 120;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Health {
    /// How many GPUs of each model the drivers list.
    pub gpus: BTreeMap<String, usize>,
    /// The version of the GPUs' driver. Empty if there is none.
    pub driver: String,
    /// How many fabric ports the node has.
    pub ports: usize,
    /// For each speed in Gb/s, how many ports are up at that speed. An unknown speed is 0.
    pub gbps: BTreeMap<u32, usize>,
    pub defects: BTreeMap<Defect, Extent>,
}

/// Something of which a sound node has none, or no more than the other nodes of its kind. Each says what its amount counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Defect {
    /// 1 if the drivers' files could not be read in time. Nothing else is then known of the devices.
    Hang,
    /// GPUs on the PCI bus that no driver lists.
    NoDriver,
    /// 1 if NVML fails, so that the memory, errors and clocks of NVIDIA's GPUs are unknown.
    NoNvml,
    /// 1 if CUDA, HIP or Level Zero is installed, and does not start or does not find all of the job's GPUs.
    RuntimeFails,
    /// Devices behind a PCIe link that is narrower than both of its ends allow.
    LinkDegraded,
    /// GPUs whose link is narrow and also slow, as it may be while they save power.
    LinkIdle,
    /// NICs whose link is slower than both of its ends allow.
    LinkSlow,
    /// The lanes that the devices' slots and connectors lack to 16.
    LinkNarrow,
    /// MiB in use on the fullest of the job's GPUs.
    GpuMemory,
    UncorrectedErrors,
    CorrectedErrors,
    /// Pages of GPU memory that are bad and still in use: they wait for a reset, or could not be retired.
    BadPages,
    RetiredPages,
    /// GPUs that have retired nearly as many pages as their driver tolerates.
    WornMemory,
    /// GPUs that are slowed down by heat or by their power supply.
    Throttled,
    /// GPUs whose hardware keeps their clocks low without saying why.
    Slowdown,
    PortDown,
    /// Ports with fewer lanes than others of the same model on the node.
    PortDegraded,
    /// The CPU time of processes of no job, in percent of a core.
    BusyProcesses,
}

/// How much of a defect a node has, and where.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub amount: u64,
    /// The first few places, each with its own figure, and `...` if there are more.
    at: Vec<String>,
}

impl Extent {
    pub(crate) fn places(&self) -> String {
        join(&self.at, ", ")
    }
}

impl Health {
    pub(crate) fn add(&mut self, defect: Defect, amount: u64, place: impl ToString) {
        if amount > 0 {
            let extent = self.defects.entry(defect).or_default();
            extent.amount = extent.amount.saturating_add(amount);
            match extent.at.len() {
                ..NAMED => extent.at.push(place.to_string()),
                NAMED => extent.at.push("...".into()),
                _ => {}
            }
        }
    }

    /// Cuts the libraries' complaints to the length that a line has room for.
    pub(crate) fn abridge(&mut self) {
        for place in self.defects.values_mut().flat_map(|extent| &mut extent.at) {
            *place = abridged(place, COMPLAINT_LIMIT);
        }
    }

    pub(crate) fn amount(&self, defect: Defect) -> u64 {
        self.defects.get(&defect).map_or(0, |extent| extent.amount)
    }
}

/// What a driver has counted on one card since it was loaded. What it does not tell is 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CardHealth {
    pub pci: PciAddress,
    pub uncorrected_errors: u64,
    pub corrected_errors: u64,
    /// Pages or rows of its memory: those that are bad and still in use, and those that have been replaced.
    pub bad_pages: u64,
    pub retired_pages: u64,
    /// Whether heat or its power supply slows it down now. Its ordinary power cap does not count.
    pub is_throttled: bool,
    /// Whether its hardware keeps its clocks low for a reason that it does not give.
    pub is_slowed: bool,
}
