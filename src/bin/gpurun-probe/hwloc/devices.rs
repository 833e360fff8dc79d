//! GPUs and fabric NICs among hwloc's PCI devices.

use gpurun::hardware::{
    Attachment, CpuSet, Fabric, Gpu, Hardware, Nic, PciAddress, Vendor, is_apu, is_connectx_7, is_gpu_class,
    is_intel_integrated,
};
use hwlocality::Topology;
use hwlocality::object::TopologyObject;
use hwlocality::object::attributes::{DownstreamAttributes, ObjectAttributes, PCIDeviceAttributes};

use crate::Result;

/// The Rage XL, Radeon 7000 and ES1000, which drive old servers' consoles.
const ATI_CONSOLES: [(u16, u16); 3] = [(0x1002, 0x4752), (0x1002, 0x5159), (0x1002, 0x515e)];
const CASSINI: [(u16, u16); 2] = [(0x17db, 0x0501), (0x1590, 0x0371)];

pub(super) fn add(topology: &Topology, node: &mut Hardware) -> Result<()> {
    let mut gpus = Vec::new();
    for device in topology.pci_devices() {
        let Some(ObjectAttributes::PCIDevice(ids)) = device.attributes() else { continue };
        let vendor = Vendor::of_pci_id(ids.vendor_id())
            .filter(|&vendor| vendor != Vendor::Intel || !is_intel_integrated(address(ids)));
        if let Some(vendor) = vendor
            .filter(|_| is_gpu_class(ids.class_id()) && !ATI_CONSOLES.contains(&(ids.vendor_id(), ids.device_id())))
        {
            let gpu = Gpu::new(vendor, attachment(device, ids, node)?);
            gpus.extend(ordinals(device, vendor).into_iter().map(|ordinal| (ordinal, gpu.clone())));
            node.unified_memory |= is_apu(ids.vendor_id(), ids.device_id());
        } else if CASSINI.contains(&(ids.vendor_id(), ids.device_id())) {
            // Dumps have only the network interface, hsnN or hsiN, whose number is the card's.
            let number = ["cxi", "hsn", "hsi"].iter().find_map(|prefix| numbered(device, prefix).next());
            let name = format!("cxi{}", number.unwrap_or(node.nics.len()));
            let attachment = attachment(device, ids, node)?;
            node.nics.push(Nic::new(name, Fabric::Slingshot, 1, attachment));
        } else if let Some(fabric) = verbs_fabric(ids).filter(|_| !manages_nvswitches(device)) {
            let attachment = attachment(device, ids, node)?;
            node.nics.extend(device.io_children().flat_map(|card| ports(card, fabric, &attachment)));
        }
    }
    gpus.sort_by_key(|(ordinal, gpu)| (gpu.vendor, ordinal.unwrap_or(usize::MAX), gpu.attachment.pci));
    node.gpus = gpus.into_iter().map(|(_, gpu)| gpu).collect();
    *node = std::mem::take(node).sorted();
    Ok(())
}

fn name(object: &TopologyObject) -> Option<&str> {
    object.name()?.to_str().ok()
}

/// The numbers of a device's OS devices that are named `prefix` and a number.
fn numbered<'a>(device: &'a TopologyObject, prefix: &'a str) -> impl Iterator<Item = usize> + 'a {
    device.io_children().filter_map(move |child| name(child)?.strip_prefix(prefix)?.parse().ok())
}

/// One entry for each device that the runtime makes of a card: its place, where that is not simply PCI order.
fn ordinals(card: &TopologyObject, vendor: Vendor) -> Vec<Option<usize>> {
    let found = match vendor {
        Vendor::Amd => numbered(card, "rsmi").map(Some).collect(),
        Vendor::Intel => {
            let level_zero = card.io_children().filter(|child| name(child).is_some_and(|name| name.starts_with("ze")));
            level_zero.flat_map(TopologyObject::io_children).map(|_tile| None).collect()
        }
        Vendor::Nvidia => Vec::new(),
    };
    if found.is_empty() { vec![None] } else { found }
}

/// The fabric of such a card's ports, if it has any for RDMA.
fn verbs_fabric(ids: &PCIDeviceAttributes) -> Option<Fabric> {
    match (ids.class_id(), ids.vendor_id()) {
        (0x0207 | 0x0c06, _) => Some(Fabric::InfiniBand),
        (0x0208, _) => Some(Fabric::OmniPath),
        (0x0200, 0x1d0f) => Some(Fabric::Efa),
        (0x0200, _) => Some(Fabric::Roce),
        _ => None,
    }
}

fn manages_nvswitches(device: &TopologyObject) -> bool {
    let card = |object: &TopologyObject| {
        let Some(ObjectAttributes::PCIDevice(ids)) = object.attributes() else { return None };
        let is_alike = is_connectx_7(ids.vendor_id(), ids.device_id()) && verbs_fabric(ids) == Some(Fabric::InfiniBand);
        is_alike.then(|| address(ids).card())
    };
    let neighbours = device.parent().into_iter().flat_map(TopologyObject::io_children);
    card(device).is_some() && neighbours.filter(|other| card(other) == card(device)).count() == 4
}

fn ports(card: &TopologyObject, fabric: Fabric, attachment: &Attachment) -> impl Iterator<Item = Nic> {
    (1..).map_while(move |port| {
        let active = card.info(&format!("Port{port}State"))? == c"4";
        let name = name(card).filter(|name| !Nic::is_for_subnet_management(name))?;
        Some(Nic { active, ..Nic::new(name.into(), fabric, port, attachment.clone()) })
    })
}

fn address(ids: &PCIDeviceAttributes) -> PciAddress {
    PciAddress { domain: ids.domain().into(), bus: ids.bus_id(), device: ids.bus_device(), function: ids.function() }
}

fn attachment(device: &TopologyObject, ids: &PCIDeviceAttributes, node: &Hardware) -> Result<Attachment> {
    let pci = address(ids);
    let local = device.first_non_io_ancestor().map(super::cpus).transpose()?.unwrap_or_default();
    // A device that hangs on the whole of a node with several NUMA nodes is one whose place is unknown.
    let is_placed = local != node.cpus() || node.numa_of(&local).len() == 1;
    let near = CpuSet::union(node.numa.iter().map(|numa| &numa.cpus).filter(|cpus| is_placed && cpus.overlaps(&local)));
    let closest = if local != near && is_placed { local } else { CpuSet::default() };

    // A bridge is named by the bus behind it.
    let bridge = |object: &TopologyObject| {
        let Some(ObjectAttributes::Bridge(bridge)) = object.attributes() else { return None };
        let DownstreamAttributes::PCI(bus) = bridge.downstream_attributes()?;
        Some(format!("{:04x}:{:02x}", bus.domain(), bus.secondary_bus()))
    };
    let mut bridges: Vec<_> = device.ancestors().filter_map(bridge).collect();
    bridges.reverse();
    Ok(Attachment { pci: Some(pci), bridges, near, closest })
}
