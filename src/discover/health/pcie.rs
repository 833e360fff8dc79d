//! The widths and speeds of the PCIe links between a device and the processor.
//!
//! An idle GPU lowers its link's speed, and may lower its width with that (Linux, `smu_v13_0.c`; nvidia-smi's manual). So its
//! low speed says nothing, and its narrow link is a sure fault only at full speed.

use crate::discover::pci;
use crate::model::pci::PciAddress;
use crate::model::{Attachment, Defect, Health};
use crate::os::sysroot::Sysroot;

const FULL_WIDTH: u64 = 16;
/// In GT/s.
const LOWEST_SPEED: f64 = 2.5;

#[derive(Clone, Copy, derive_more::Display)]
pub(super) enum Device<'a> {
    #[display("GPU")]
    Gpu,
    Nic(&'a str),
}

pub(super) fn read(root: &Sysroot, device: Device<'_>, attachment: &Attachment, health: &mut Health) {
    let Some(address) = attachment.pci else { return };
    let is_gpu = matches!(device, Device::Gpu);
    let is_asleep = is_gpu && pci::is_suspended(root, &address.directory());
    // From the root port down, each two devices are the ends of one link. A card may have a switch of its own.
    let path: Vec<PciAddress> = attachment.bridges.iter().filter_map(|it| it.parse().ok()).chain([address]).collect();
    let (mut narrowest, mut is_reported) = (FULL_WIDTH, false);
    for ends in path.rchunks(2) {
        let link = Link { root, ends };
        let Some(lanes) = link.lanes() else { continue };
        let may_save_power = is_asleep || is_gpu && link.is_slowed();
        let allowed = link.allowed_lanes();
        if let Some(allowed) = allowed.filter(|&allowed| lanes < allowed && !is_reported) {
            let defect = if may_save_power { Defect::LinkIdle } else { Defect::LinkDegraded };
            health.add(defect, 1, format!("{device} {address} at x{lanes} of x{allowed}"));
            is_reported = !may_save_power;
        }
        narrowest = narrowest.min(allowed.unwrap_or(if may_save_power { FULL_WIDTH } else { lanes }));
    }
    if !is_gpu && let Some(ends @ [_, _]) = path.rchunks(2).next() {
        health.add(Defect::LinkSlow, Link { root, ends }.is_slowed().into(), format!("{device} {address}"));
    }
    health.add(Defect::LinkNarrow, FULL_WIDTH - narrowest, format!("{device} {address} at x{narrowest}"));
}

struct Link<'a> {
    root: &'a Sysroot,
    /// The upper end and the lower, or only the lower where a virtual machine hides the other.
    ends: &'a [PciAddress],
}

impl Link<'_> {
    /// A virtual function, or a device that is switched off, reads 0, 63 or 255.
    fn width(&self, end: PciAddress, which: &str) -> Option<u64> {
        self.root.value(&format!("{}/{which}_link_width", end.directory())).filter(|lanes| (1..=32).contains(lanes))
    }

    /// The file reads `16.0 GT/s PCIe`.
    fn speed(&self, end: PciAddress, which: &str) -> Option<f64> {
        self.root.value::<String>(&format!("{}/{which}_link_speed", end.directory()))?.split(' ').next()?.parse().ok()
    }

    fn lanes(&self) -> Option<u64> {
        self.ends.iter().rev().find_map(|&end| self.width(end, "current"))
    }

    /// `None` unless both ends tell.
    fn allowed_lanes(&self) -> Option<u64> {
        let &[upper, lower] = self.ends else { return None };
        Some(self.width(upper, "max")?.min(self.width(lower, "max")?))
    }

    fn is_slowed(&self) -> bool {
        let Some(speed) = self.ends.iter().rev().find_map(|&end| self.speed(end, "current")) else { return false };
        let allowed = self.ends.iter().filter_map(|&end| self.speed(end, "max")).reduce(f64::min);
        allowed.map_or(speed <= LOWEST_SPEED, |allowed| speed < allowed)
    }
}
