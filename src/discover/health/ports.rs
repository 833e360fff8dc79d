//! Fabric ports that are down, slow, or short of lanes.

use crate::discover::pci;
use crate::model::{Defect, Fabric, Hardware, Health, Nic};
use crate::os::sysroot::Sysroot;

/// Beside another fabric, Ethernet ports are for management or storage, and often have no cable.
pub(super) fn of_fabric(node: &Hardware) -> impl Iterator<Item = &Nic> + Clone {
    let is_all_ethernet = node.nics.iter().all(|nic| nic.fabric == Fabric::Roce);
    node.nics.iter().filter(move |nic| is_all_ethernet || nic.fabric != Fabric::Roce)
}

pub(super) fn read(root: &Sysroot, node: &Hardware, health: &mut Health) {
    let device = |nic: &Nic| nic.attachment.pci.and_then(|card| pci::attribute(root, card, "device"));
    let mut lanes = Vec::new();
    for nic in of_fabric(node) {
        health.ports += 1;
        if nic.active {
            *health.gbps.entry(nic.gbps(root).unwrap_or(0)).or_default() += 1;
            // An Ethernet port's lanes are only the kernel's way to spell its speed.
            if let Some(number) = nic.lanes(root).filter(|_| nic.fabric != Fabric::Roce) {
                // Boards of two lanes and of four have the same device id.
                lanes.push((nic, (nic.fabric, device(nic), nic.board(root)), number));
            }
        } else {
            health.add(Defect::PortDown, 1, nic.port_name());
        }
    }
    for &(nic, ref model, own) in &lanes {
        let same_model = lanes.iter().filter(|(_, other, _)| other == model);
        if let Some(most) = same_model.map(|&(.., lanes)| lanes).max().filter(|&most| own < most) {
            health.add(Defect::PortDegraded, 1, format!("{} at {own}X of {most}X", nic.port_name()));
        }
    }
}
