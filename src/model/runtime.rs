//! The devices that a vendor's runtime lists, and which of the node's GPUs those are.

use serde::{Deserialize, Serialize};

use super::pci::{PciAddress, is_intel_integrated};
use super::{GpuIndex, GpuKind, Node, Vendor};

/// What came of asking CUDA, HIP or Level Zero for its devices.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RuntimeAnswer {
    /// In the order of the numbers that a program gives them.
    Devices(Vec<RuntimeDevice>),
    /// Why it could not be asked. That says nothing of the node.
    Absent(String),
    /// It is installed, but gave this error, crashed or hung.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuntimeDevice {
    pub pci: PciAddress,
    /// The hexadecimal digits of its UUID, if the runtime tells them.
    pub uuid: Option<String>,
}

/// A runtime's devices in gpurun's terms.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Identified {
    pub gpus: Vec<GpuIndex>,
    /// Devices at addresses where this process has no GPU, by the kernel's files.
    pub unknown: Vec<PciAddress>,
    /// Whether a tile or a partition was told only by its card.
    pub has_assumed_parts: bool,
}

impl Identified {
    /// `expected` decides only between parts of one card that have no UUIDs of their own.
    pub(crate) fn of(devices: &[RuntimeDevice], node: &Node, expected: &[GpuIndex]) -> Self {
        // Level Zero lists integrated graphics too. After the cards, they change no card's number.
        let is_integrated = |it: &RuntimeDevice| node.quirks().has_integrated && is_intel_integrated(it.pci);
        let end = devices.iter().rposition(|it| !is_integrated(it)).map_or(0, |last| last + 1);

        let mut identified = Self::default();
        for device in &devices[..end] {
            let parts = parts_at(node, device.pci);
            let named: Vec<_> = parts.iter().copied().filter(|&part| has_uuid(node, part, device)).collect();
            if let ([gpu], _) | (_, [gpu]) = (&parts[..], &named[..]) {
                identified.gpus.push(*gpu);
                continue;
            }
            let likeliest = expected.iter().filter(|gpu| parts.contains(gpu));
            let Some(&part) = likeliest.clone().chain(&parts).find(|gpu| !identified.gpus.contains(gpu)) else {
                identified.unknown.push(device.pci);
                continue;
            };
            identified.has_assumed_parts = true;
            // Under ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE, one device has all of the tiles that are shown of its card.
            let is_only_device = devices.iter().filter(|other| other.pci == device.pci).count() == 1;
            if is_only_device && node.gpu(part).kind == GpuKind::Tile && expected.contains(&part) {
                identified.gpus.extend(likeliest);
            } else {
                identified.gpus.push(part);
            }
        }
        identified
    }

    /// Whether a program finds exactly the `expected` GPUs, under the expected numbers.
    pub(crate) fn is(&self, expected: &[GpuIndex], node: &Node) -> bool {
        // HIP lists a processor's graphics only if it can drive them. After the cards, they do not matter.
        let is_card = |&gpu: &GpuIndex| !node.quirks().amd_integrated.contains(gpu);
        let through_last_card = |gpus: &[GpuIndex]| gpus.iter().rposition(is_card).map_or(gpus.len(), |last| last + 1);
        self.unknown.is_empty() && self.gpus[..through_last_card(&self.gpus)] == expected[..through_last_card(expected)]
    }
}

/// The GPUs within reach on the card at `address`. AMD's partitions put their numbers in the place of the PCI function.
fn parts_at(node: &Node, address: PciAddress) -> Vec<GpuIndex> {
    let at = |card| node.accessible_gpus().into_iter().filter(|&gpu| node.pci(gpu) == Some(card)).collect::<Vec<_>>();
    let exact = at(address);
    if exact.is_empty() && node.vendor() == Some(Vendor::Amd) { at(address.card()) } else { exact }
}

fn has_uuid(node: &Node, gpu: GpuIndex, device: &RuntimeDevice) -> bool {
    let Some((_prefix, digits)) = node.gpu(gpu).uuid.as_deref().and_then(|uuid| uuid.split_once('-')) else {
        return false;
    };
    device.uuid.as_deref().is_some_and(|uuid| uuid.eq_ignore_ascii_case(&digits.replace('-', "")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Attachment, Gpu, Hardware};

    fn address(bus: &str) -> PciAddress {
        format!("0000:{bus}:00.0").parse().unwrap()
    }

    /// Two cards of two parts each. `uuids` are those of the four parts.
    fn node(vendor: Vendor, uuids: [Option<&str>; 4]) -> Node {
        let part = |(bus, uuid): (&str, Option<&str>)| Gpu {
            uuid: uuid.map(String::from),
            ..Gpu::new(vendor, Attachment { pci: Some(address(bus)), ..Attachment::default() })
        };
        let gpus = ["03", "03", "41", "41"].into_iter().zip(uuids).map(part).collect();
        Node::new(Hardware { gpus, ..Hardware::default() }, Some(vendor))
    }

    fn gpus(indices: &[usize]) -> Vec<GpuIndex> {
        indices.iter().copied().map(GpuIndex).collect()
    }

    #[test]
    fn a_mig_instance_is_told_by_its_uuid_whatever_was_expected() {
        let node = node(Vendor::Nvidia, ["MIG-aa-00", "MIG-aa-01", "MIG-bb-00", "MIG-bb-01"].map(Some));
        let device = RuntimeDevice { pci: address("41"), uuid: Some("BB01".into()) };
        let found = Identified::of(&[device], &node, &gpus(&[2]));
        assert_eq!(found, Identified { gpus: gpus(&[3]), ..Identified::default() });
        assert!(!found.is(&gpus(&[2]), &node));
    }

    #[test]
    fn parts_without_uuids_of_their_own_are_told_by_their_card() {
        let device = |pci: &str| RuntimeDevice { pci: pci.parse().unwrap(), uuid: Some("aa".into()) };
        let (first, second, partition) = (device("0000:03:00.0"), device("0000:41:00.0"), device("0000:41:00.1"));
        let tiles = node(Vendor::Intel, [None; 4]);
        let partitions = node(Vendor::Amd, [Some("GPU-aa"); 4]);
        for (node, devices, expected, agrees) in [
            (&tiles, vec![&second], &[3][..], true),
            (&tiles, vec![&first], &[3], false),
            (&tiles, vec![&second, &second], &[3], false),
            (&tiles, vec![&second, &second, &second], &[2, 3], false),
            (&tiles, vec![&first, &second], &[0, 1, 2], true),
            (&partitions, vec![&partition], &[3], true),
            (&partitions, vec![&second], &[2, 3], false),
        ] {
            let devices: Vec<_> = devices.into_iter().cloned().collect();
            let found = Identified::of(&devices, node, &gpus(expected));
            assert!(found.has_assumed_parts);
            assert_eq!(found.is(&gpus(expected), node), agrees, "{devices:?} {expected:?}");
        }
    }
}
