//! NCCL's and RCCL's XML: `<cpu>` elements that hold trees of `<pci>` elements.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::cpus::node_of;
use super::{DEVICE_LIMIT, Dump};
use crate::model::pci::{AMAZON, PciAddress, is_apu, is_gpu_class};
use crate::model::text::join;
use crate::model::{Attachment, CpuSet, Fabric, Gpu, Nic, NumaId, Vendor};

const DEPTH_LIMIT: usize = 64;
const ETHERNET_CLASS: u16 = 0x0200;

#[derive(Debug, Default)]
pub(in crate::discover) struct System {
    cpus: BTreeMap<NumaId, CpuSet>,
    /// Every PCI device, bridges too.
    pub devices: Vec<Device>,
}

#[derive(Debug)]
pub(in crate::discover) struct Device {
    pub pci: PciAddress,
    pub numa: Option<NumaId>,
    /// Those above it, outermost first.
    pub bridges: Vec<String>,
    class: u16,
    vendor: Option<u16>,
    model: Option<u16>,
    /// From a `<gpu>` in it: the runtime's number for it, and whose runtime that is.
    gpu: Option<(Option<usize>, Vendor)>,
    nets: Vec<Net>,
}

#[derive(Clone, Debug, Default)]
struct Net {
    name: Option<String>,
    port: Option<u32>,
    mbps: Option<u32>,
}

impl Net {
    /// NCCL's transport over TCP gives its interfaces port 0, where InfiniBand counts from 1. A plugin's device goes by its name.
    fn is_socket(&self) -> bool {
        self.port == Some(0) && self.name.as_deref().is_none_or(|name| Fabric::of_device_name(name).is_none())
    }

    /// NCCL merges the ports of one card into a NIC named `mlx5_0+mlx5_1`, which has the sum of their speeds.
    fn unmerged(&self) -> Vec<Self> {
        let Some(names) = &self.name else { return vec![self.clone()] };
        let parts = names.split('+').count() as u32;
        let part =
            |name: &str| Self { name: Some(name.into()), port: self.port, mbps: self.mbps.map(|sum| sum / parts) };
        names.split('+').filter(|name| !name.is_empty()).take(DEVICE_LIMIT).map(part).collect()
    }
}

/// NCCL's dump has only the GPUs of the job that wrote it. That shows where their numbers have gaps.
fn missing_gpus(devices: &[Device]) -> Option<String> {
    let listed: BTreeSet<usize> = devices.iter().filter_map(|device| device.gpu?.0).collect();
    (*listed.last()? >= listed.len()).then(|| {
        format!(
            "the file lists only GPUs {}, which were those of the job that wrote it. They are numbered from 0 here. For the \
             whole node, give a dump made by `lstopo FILE.xml`",
            join(&listed, " and ").replacen(" and ", ", ", listed.len().saturating_sub(2))
        )
    })
}

pub(in crate::discover) fn parse(text: &str) -> Result<System, String> {
    let mut reader = Reader::from_str(text);
    let mut system = System::default();
    let mut numa = None;
    // For each open element, the device that it is.
    let mut open: Vec<Option<usize>> = Vec::new();
    loop {
        let (element, is_empty) = match reader.read_event().map_err(|why| why.to_string())? {
            Event::Start(element) => (element, false),
            Event::Empty(element) => (element, true),
            Event::End(_) => {
                open.pop();
                continue;
            }
            Event::Eof if open.is_empty() => return Ok(system),
            Event::Eof => return Err("it is cut short".into()),
            _ => continue,
        };
        if open.len() >= DEPTH_LIMIT || system.devices.len() >= 4 * DEVICE_LIMIT {
            return Err(format!("it has over {} devices or {DEPTH_LIMIT} levels", 4 * DEVICE_LIMIT));
        }
        let device = system.add(&element, &open, &mut numa)?;
        if !is_empty {
            open.push(device);
        }
    }
}

impl System {
    /// Returns the element's place among the devices, if it is one.
    fn add(
        &mut self,
        element: &BytesStart<'_>,
        open: &[Option<usize>],
        numa: &mut Option<NumaId>,
    ) -> Result<Option<usize>, String> {
        let text = |name: &str| {
            Some(String::from_utf8_lossy(element.try_get_attribute(name).ok()??.value.as_ref().as_ref()).into_owned())
        };
        let hex = |name| u32::from_str_radix(text(name)?.trim_start_matches("0x"), 16).ok();
        let number = |name| text(name)?.parse::<u32>().ok();
        let holder = open.iter().flatten().last().map(|&place| &mut self.devices[place]);
        match (AsRef::<[u8]>::as_ref(element.name().as_ref()), holder) {
            (b"cpu", _) => {
                // -1 says that the machine has no NUMA nodes.
                let id = text("numaid").ok_or("a <cpu> has no numaid")?.replace("-1", "0").parse()?;
                let mask = text("affinity").map_or(Some(CpuSet::default()), |mask| CpuSet::from_mask(&mask));
                let mask = mask.ok_or("an affinity is no CPU mask")?;
                *numa = Some(id);
                self.cpus.insert(id, mask);
            }
            (b"pci", _) => {
                self.devices.push(Device {
                    pci: text("busid").ok_or("a <pci> has no busid")?.parse()?,
                    numa: *numa,
                    bridges: open.iter().flatten().map(|&place| self.devices[place].pci.to_string()).collect(),
                    class: (hex("class").unwrap_or(0) >> 8) as u16,
                    vendor: hex("vendor").map(|id| id as u16),
                    model: hex("device").map(|id| id as u16),
                    gpu: None,
                    nets: Vec::new(),
                });
                return Ok(Some(self.devices.len() - 1));
            }
            (b"gpu", Some(device)) => {
                let vendor = if text("gcn").is_some() { Vendor::Amd } else { Vendor::Nvidia };
                device.gpu = Some((number("dev").map(|it| it as usize), vendor));
            }
            (b"net", Some(device)) if device.nets.len() < DEVICE_LIMIT => {
                device.nets.push(Net { name: text("name"), port: number("port"), mbps: number("speed") });
            }
            _ => {}
        }
        Ok(None)
    }

    pub(super) fn into_dump(mut self) -> Result<Dump, String> {
        if self.cpus.is_empty() {
            return Err("it has no <cpu>".into());
        }
        let Dump { hardware: mut node, mut speeds, mut gaps } = node_of(self.cpus)?;
        let mut gpus = Vec::new();
        gaps.extend(missing_gpus(&self.devices));
        // NCCL asks the kernel for whatever a file leaves out. One that gives addresses alone lists the GPUs.
        if self.devices.iter().all(|it| it.class == 0 && it.gpu.is_none() && it.nets.is_empty()) {
            let bridges: HashSet<_> = self.devices.iter().flat_map(|it| it.bridges.clone()).collect();
            self.devices.retain(|it| !bridges.contains(&it.pci.to_string()));
            self.devices.iter_mut().for_each(|it| it.gpu = Some((None, Vendor::Nvidia)));
            gaps.extend(
                self.devices
                    .first()
                    .map(|_| "the file does not say what its devices are. They are taken for NVIDIA's GPUs".into()),
            );
        }
        let mut port_names = HashSet::new();
        for mut device in self.devices {
            let near = device.numa.map(|id| node.cpus_near(id)).unwrap_or_default();
            let attachment =
                Attachment { pci: Some(device.pci), bridges: device.bridges.clone(), near, ..Attachment::default() };
            if is_gpu_class(device.class) || device.gpu.is_some() {
                let (ordinal, runtimes) = device.gpu.unwrap_or((None, Vendor::Nvidia));
                let vendor = device.vendor.and_then(Vendor::of_pci_id).unwrap_or(runtimes);
                node.unified_memory |= is_apu(device.vendor.unwrap_or(0), device.model.unwrap_or(0));
                // gpurun has CUDA count in PCI order.
                gpus.push((ordinal.filter(|_| vendor == Vendor::Amd), Gpu::new(vendor, attachment)));
                continue;
            }
            if device.class >> 8 == ETHERNET_CLASS >> 8 && device.nets.is_empty() {
                device.nets.push(Net::default());
            }
            for net in device.nets.iter().filter(|net| !net.is_socket()).flat_map(Net::unmerged) {
                let name = net.name.clone().unwrap_or_else(|| format!("nic{}", node.nics.len()));
                let fabric = Fabric::of_device_name(&name).unwrap_or(match (device.vendor, device.class) {
                    (Some(AMAZON), _) => Fabric::Efa,
                    (_, ETHERNET_CLASS) => Fabric::Roce,
                    _ => Fabric::InfiniBand,
                });
                let port = net.port.unwrap_or(1).max(1);
                let nic = Nic::new(name, fabric, port, attachment.clone());
                if let Some(mbps) = net.mbps {
                    speeds.insert(&nic, mbps / 1000);
                }
                // A dump may list the parts of a merged NIC by themselves too.
                if port_names.insert(nic.port_name()) {
                    node.nics.push(nic);
                }
                if node.nics.len() > DEVICE_LIMIT {
                    break;
                }
            }
            if node.nics.len() > DEVICE_LIMIT {
                break;
            }
        }
        if gpus.len().max(node.nics.len()) > DEVICE_LIMIT {
            return Err(format!("it has over {DEVICE_LIMIT} GPUs or NICs"));
        }
        gpus.sort_by_key(|(ordinal, gpu)| (gpu.vendor, *ordinal, gpu.attachment.pci));
        node.gpus = gpus.into_iter().map(|(_, gpu)| gpu).collect();
        Ok(Dump { hardware: node.sorted(), speeds, gaps })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn every_pair_is_read_with_its_switch_and_no_part_of_the_file_is_taken_for_all(pairs in vec(1..4usize, 1..5), cut: prop::sample::Index) {
            let mut text = String::from("<system version='1'>");
            for (numa, &count) in pairs.iter().enumerate() {
                text += &format!("<cpu numaid='{numa}' affinity='{:x}'><!-- <pci> -->", 7 << (4 * numa));
                for pair in 0..count {
                    let device = |function, class| format!("<pci busid='000{numa}:0{pair}:00.{function}' class='{class}'/>");
                    text += &format!("<pci busid='ffff:f{numa}:0{pair}.0'>{}{}</pci>", device(0, "0x030200"), device(1, "0x020700"));
                }
                text += "</cpu>";
            }
            text += "</system>";
            let node = parse(&text).unwrap().into_dump().unwrap().hardware;
            let homes: Vec<_> = pairs.iter().enumerate().flat_map(|(numa, &count)| vec![numa.to_string(); count]).collect();
            prop_assert_eq!(node.gpus.iter().map(|gpu| node.numa_of(&gpu.attachment.near).to_string()).collect::<Vec<_>>(), homes);
            for (place, gpu) in node.gpus.iter().enumerate() {
                let beside = node.nics.iter().filter(|nic| nic.attachment.bridges == gpu.attachment.bridges);
                prop_assert_eq!(beside.map(|nic| nic.name.clone()).collect::<Vec<_>>(), [format!("nic{place}")]);
            }
            prop_assert!(parse(&text[..cut.index(text.len())]).and_then(System::into_dump).is_err());
        }
    }
}
