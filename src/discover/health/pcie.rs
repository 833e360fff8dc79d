//! The widths of the PCIe links between a device and the processor. Their speed says nothing: an idle GPU lowers it.

use crate::model::pci::PciAddress;
use crate::model::{Attachment, Defect, Health};
use crate::os::sysroot::Sysroot;

const FULL_WIDTH: u64 = 16;

pub(super) fn read(root: &Sysroot, name: &str, attachment: &Attachment, health: &mut Health) {
    let Some(device) = attachment.pci else { return };
    // A virtual function, or a device that is switched off, reads 0, 63 or 255.
    let width = |end: PciAddress, which: &str| {
        root.value::<u64>(&format!("{}/{which}_link_width", end.directory())).filter(|lanes| (1..=32).contains(lanes))
    };
    // From the root port down, each two devices are the ends of one link. A card may have a switch of its own.
    let path: Vec<PciAddress> = attachment.bridges.iter().filter_map(|it| it.parse().ok()).chain([device]).collect();
    let mut narrowest = FULL_WIDTH;
    for ends in path.rchunks(2) {
        let Some(lanes) = ends.iter().rev().find_map(|&end| width(end, "current")) else { continue };
        if let [upper, lower] = *ends
            && let Some(allowed) = width(upper, "max").min(width(lower, "max")).filter(|&allowed| lanes < allowed)
        {
            return health.add(Defect::LinkDegraded, 1, format!("{name} {device} at x{lanes} of x{allowed}"));
        }
        narrowest = narrowest.min(lanes);
    }
    health.add(Defect::LinkNarrow, FULL_WIDTH - narrowest, format!("{name} {device} at x{narrowest}"));
}
