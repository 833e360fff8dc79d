//! Intel's cards and their tiles, from DRM's files.

use super::pci;
use crate::model::pci::{PciAddress, is_intel_integrated};
use crate::model::{Attachment, Gpu, Hardware, Minor, Vendor};
use crate::os::sysroot::Sysroot;

const DRM: &str = "sys/class/drm";

/// Every tile of every discrete card, in PCI order.
pub(crate) fn discover(root: &Sysroot, node: &Hardware) -> Vec<Gpu> {
    let mut gpus = Vec::new();
    for (minor, card) in cards(root, |card| !is_intel_integrated(card)) {
        let accessible = root.can_use(&format!("dev/dri/renderD{minor}"));
        let tile = Gpu { accessible, ..Gpu::new(Vendor::Intel, Attachment::of_pci(root, node, card)) };
        gpus.extend(std::iter::repeat_n(tile, tiles(root, &card.directory())));
    }
    gpus.sort_by_key(|gpu| gpu.attachment.pci);
    gpus
}

pub(super) fn has_integrated(root: &Sysroot) -> bool {
    cards(root, is_intel_integrated).next().is_some()
}

/// Intel's cards at the wanted addresses, each with the minor of its render node.
fn cards(root: &Sysroot, is_wanted: fn(PciAddress) -> bool) -> impl Iterator<Item = (Minor, PciAddress)> {
    root.numbered(DRM, "renderD").into_iter().filter_map(move |minor| {
        let card = pci::behind(root, &format!("{DRM}/renderD{minor}")).filter(|&card| is_wanted(card))?;
        (Vendor::of_pci_id(pci::attribute(root, card, "vendor")? as u16)? == Vendor::Intel).then_some((minor, card))
    })
}

/// The xe driver shows `tileN`; i915 shows `gtN` under the card's DRM device.
fn tiles(root: &Sysroot, card: &str) -> usize {
    let drm = root.numbered::<Minor>(&format!("{card}/drm"), "card");
    let gts = drm.first().map_or(0, |minor| root.numbered::<u8>(&format!("{card}/drm/card{minor}/gt"), "gt").len());
    root.numbered::<u8>(card, "tile").len().max(gts).max(1)
}
