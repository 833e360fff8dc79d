//! NVIDIA's GPUs, from the driver's files in procfs or, where those do not tell, from NVML.

use nix::errno::Errno;

use super::probe;
use crate::model::pci::PciAddress;
use crate::model::variables::CUDA;
use crate::model::{
    Attachment, Code, Environment, Gpu, GpuIndex, GpuKind, Hardware, Id, Minor, Scope, Vendor, Warnings,
};
use crate::os::sysroot::{Sysroot, field};

pub(crate) const DRIVER: &str = "proc/driver/nvidia";

/// In PCI order, which is CUDA's under the CUDA_DEVICE_ORDER that gpurun sets.
pub(crate) fn discover(root: &Sysroot, node: &Hardware, env: &Environment, warnings: &mut Warnings) -> Vec<Gpu> {
    let addresses: Vec<PciAddress> = root.numbered(&format!("{DRIVER}/gpus"), "");
    let is_hidden = addresses.is_empty() && root.exists("dev/nvidiactl") && !root.exists(&format!("{DRIVER}/gpus"));
    if addresses.is_empty() && !is_hidden {
        return Vec::new();
    }
    let list = env.text(CUDA).unwrap_or_default();
    let minors = usable_minors(root, addresses.len());
    let has_mig =
        minors.iter().flatten().any(|minor| !root.list(&format!("{DRIVER}/capabilities/gpu{minor}/mig")).is_empty());
    let gpus = cards(root, node, &addresses, minors, list.contains("GPU-"));
    let reason = if is_hidden {
        "/proc/driver/nvidia is hidden or empty"
    } else if list.split(',').all(|entry| parent_uuid(entry).is_some()) {
        return with_listed_only(gpus, list);
    } else if has_mig || list.contains("MIG-") {
        "the kernel's files do not name MIG instances"
    } else if list.contains("GPU-") && lacks_uuids(&gpus) {
        "the kernel's files lack the GPUs' UUIDs"
    } else {
        return gpus;
    };
    match probe::nvml(root) {
        Ok(seen) => merge(root, node, gpus, seen.gpus),
        Err(why) => {
            let message = format!("{reason}, and NVML could not be asked: {why}. Where the GPUs sit may be unknown");
            warnings.add(Code::ProbeFailed, Scope::Node, message);
            with_listed_only(gpus, list)
        }
    }
}

/// The minors of the device files that this process may open. `None` if there are no such files at all, as before the
/// first use of a GPU makes them.
fn usable_minors(root: &Sysroot, cards: usize) -> Option<Vec<Minor>> {
    let access = |minor: Minor| (minor, root.access(&format!("dev/nvidia{minor}")));
    let mut files: Vec<_> = (0..cards).map(Minor).map(access).collect();
    if files.iter().any(|&(_, access)| access == Err(Errno::ENOENT)) {
        // The minors have gaps, or a container shows only some files.
        files = root.numbered("dev", "nvidia").into_iter().map(access).collect();
    }
    (!files.is_empty())
        .then(|| files.into_iter().filter(|(_, access)| access.is_ok()).map(|(minor, _)| minor).collect())
}

/// Up to driver 580, reading a card's `information` wakes it and takes the driver's global lock. So that is read only for
/// UUIDs, for excluded cards, and until each of the `usable` minors has been found where those are not all.
fn cards(
    root: &Sysroot,
    node: &Hardware,
    addresses: &[PciAddress],
    usable: Option<Vec<Minor>>,
    needs_uuids: bool,
) -> Vec<Gpu> {
    let excludes = field(&root.read(&format!("{DRIVER}/params")).unwrap_or_default(), "ExcludedGpus:")
        .is_some_and(|it| it.contains("GPU-"));
    let mut sought = usable.filter(|minors| minors.len() < addresses.len());
    let card = |&pci| {
        Some(Gpu { accessible: sought.is_none(), ..Gpu::new(Vendor::Nvidia, Attachment::of_pci(root, node, pci)) })
    };
    let mut cards: Vec<_> = addresses.iter().map(card).collect();
    // Minors mostly follow the addresses.
    let mut places: Vec<_> = (0..addresses.len()).collect();
    places.sort_by_key(|&place| !sought.as_ref().is_some_and(|minors| minors.contains(&Minor(place))));
    for place in places {
        if !excludes && sought.as_ref().map_or(!needs_uuids, Vec::is_empty) {
            break;
        }
        let information = information(root, addresses[place]);
        let minor = field(&information, "Device Minor:").and_then(|minor| minor.parse::<Minor>().ok());
        cards[place].take_if(|_| field(&information, "GPU Excluded:") == Some("Yes"));
        let Some(card) = &mut cards[place] else { continue };
        card.uuid = uuid_in(&information);
        if let Some(sought) = &mut sought {
            card.accessible = sought.iter().any(|&it| Some(it) == minor);
            sought.retain(|&it| Some(it) != minor);
        }
    }
    cards.into_iter().flatten().collect()
}

fn information(root: &Sysroot, card: PciAddress) -> String {
    root.read(&format!("{DRIVER}/gpus/{card}/information")).unwrap_or_default()
}

/// The driver omits the UUID, or prints question marks, until it has cached it.
fn uuid_in(information: &str) -> Option<String> {
    field(information, "GPU UUID:").filter(|uuid| !uuid.contains('?')).map(String::from)
}

/// A GPU's UUID, by the kernel's files, which discovery may have left unread.
pub(crate) fn uuid(root: &Sysroot, gpu: &Gpu) -> Option<String> {
    gpu.uuid.clone().or_else(|| uuid_in(&information(root, gpu.attachment.pci?)))
}

/// Whether CUDA has been told to number the cards by their addresses. It otherwise puts the fastest first.
pub(crate) fn counts_in_pci_order(env: &Environment) -> bool {
    env.text("CUDA_DEVICE_ORDER") == Some("PCI_BUS_ID")
}

pub(crate) fn has_several_models(root: &Sysroot, node: &Hardware) -> bool {
    let cards =
        node.gpus.iter().filter(|gpu| gpu.vendor == Vendor::Nvidia && gpu.kind == GpuKind::Plain && gpu.accessible);
    let cards: Vec<_> = cards.filter_map(|gpu| gpu.attachment.pci).collect();
    let model = |&card: &PciAddress| root.value::<String>(&format!("{}/device", card.directory()));
    let Some((first, others @ [_, ..])) = cards.split_first() else { return false };
    let first = model(first);
    others.iter().any(|card| model(card) != first)
}

/// The card's name, such as `NVIDIA A100-SXM4-40GB`.
pub(super) fn model(root: &Sysroot, card: PciAddress) -> Option<String> {
    field(&information(root, card), "Model:").map(String::from)
}

/// The driver's version, such as `535.216.01`.
pub(super) fn driver_version(root: &Sysroot) -> Option<String> {
    let line = root.value::<String>(&format!("{DRIVER}/version"))?;
    line.split_whitespace().find(|word| series(word).is_some()).map(String::from)
}

/// The first number of the driver's version.
pub(crate) fn driver_series(root: &Sysroot) -> Option<u32> {
    series(&driver_version(root)?)
}

fn series(version: &str) -> Option<u32> {
    version.split_once('.')?.0.parse().ok()
}

/// Every CUDA process holds this module, so an idle node needs no call to NVML.
pub(super) fn is_idle(root: &Sysroot) -> bool {
    root.value("sys/module/nvidia_uvm/refcnt") == Some(0)
}

pub(super) fn cards_in_use(root: &Sysroot) -> Vec<PciAddress> {
    if is_idle(root) {
        return Vec::new();
    }
    probe::cards_in_use().unwrap_or_default()
}

/// Replaces each card that NVML can see with NVML's devices for it.
fn merge(root: &Sysroot, node: &Hardware, mut gpus: Vec<Gpu>, seen: Vec<Gpu>) -> Vec<Gpu> {
    gpus.retain(|gpu| seen.iter().all(|other| other.attachment.pci != gpu.attachment.pci));
    let located = |gpu: Gpu| Some(Gpu { attachment: Attachment::of_pci(root, node, gpu.attachment.pci?), ..gpu });
    gpus.extend(seen.into_iter().filter_map(located));
    gpus.sort_by_key(|gpu| gpu.attachment.pci);
    gpus
}

fn lacks_uuids(gpus: &[Gpu]) -> bool {
    gpus.iter().any(|gpu| gpu.accessible && gpu.uuid.is_none())
}

/// `cards`, and after them the devices known only by their names in the inherited `list`.
fn with_listed_only(cards: Vec<Gpu>, list: &str) -> Vec<Gpu> {
    let is_unknown = |name: &&str| name.starts_with("MIG-") || name.starts_with("GPU-") && lacks_uuids(&cards);
    let opaque = list.split(',').map(str::trim).filter(is_unknown).take(GpuIndex::LIMIT / 2).map(|name| {
        let parent = parent_uuid(name).and_then(|uuid| cards.iter().find(|card| card.uuid.as_deref() == Some(uuid)));
        let attachment = parent.map(|card| card.attachment.clone()).unwrap_or_default();
        Gpu { kind: GpuKind::Mig, uuid: Some(name.into()), ..Gpu::new(Vendor::Nvidia, attachment) }
    });
    cards.iter().cloned().chain(opaque).collect()
}

/// Older drivers name an instance `MIG-<the card's UUID>/<GPU instance>/<compute instance>`.
fn parent_uuid(name: &str) -> Option<&str> {
    Some(name.strip_prefix("MIG-")?.split_once('/')?.0)
}
