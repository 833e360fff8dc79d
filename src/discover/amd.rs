//! AMD's GPUs, from the KFD topology in sysfs.

use std::collections::BTreeMap;

use nix::errno::Errno;

use super::pci;
use crate::model::pci::{PciAddress, is_apu, is_gpu_class};
use crate::model::{Attachment, Code, Gpu, GpuIndex, GpuSet, Hardware, Id, Minor, Scope, Vendor, Warnings};
use crate::os::sysroot::{Sysroot, field};

pub(crate) const TOPOLOGY: &str = "sys/class/kfd/kfd/topology/nodes";
pub(super) const PROCESSES: &str = "sys/class/kfd/kfd/proc";
const DRIVER: &str = "sys/bus/pci/drivers/amdgpu";

/// The `gfx_target_version`s of the graphics in desktop and laptop processors, from Kaveri on (LLVM's "User Guide for AMDGPU
/// Backend"). The MI300A has that of the MI300X, and is dealt out like it.
const INTEGRATED: [u64; 15] =
    [70000, 80001, 80100, 90002, 90009, 90012, 100103, 100303, 100305, 100306, 110003, 110500, 110501, 110502, 110503];

/// The GPUs in ROCr's order, which is that of the KFD nodes and need not be PCI's, and which of them are integrated graphics.
pub(crate) fn discover(root: &Sysroot, node: &Hardware, warnings: &mut Warnings) -> (Vec<Gpu>, GpuSet) {
    let (mut gpus, mut integrated, mut forbidden): (Vec<Gpu>, _, _) = (Vec::new(), Vec::new(), None);
    for number in root.numbered::<u32>(TOPOLOGY, "") {
        // A device cgroup makes a denied GPU's properties unreadable; a CPU's always can be read.
        let Ok(properties) = root.read(&format!("{TOPOLOGY}/{number}/properties")) else {
            gpus.push(Gpu { accessible: false, ..Gpu::new(Vendor::Amd, Attachment::default()) });
            continue;
        };
        let property = |key| field(&properties, key).and_then(|value| value.parse::<u64>().ok());
        if property("simd_count ").unwrap_or(0) == 0 {
            continue;
        }
        if property("gfx_target_version ").is_some_and(|version| INTEGRATED.contains(&version)) {
            integrated.push(GpuIndex(gpus.len()));
        }
        let pci = address(root, property("domain ").unwrap_or(0), property("location_id ").unwrap_or(0));
        let minor = field(&properties, "drm_render_minor ").and_then(|minor| minor.parse::<Minor>().ok());
        let file = minor.map(|minor| format!("dev/dri/renderD{minor}"));
        let access = file.as_ref().map(|file| root.access(file));
        if access == Some(Err(Errno::EACCES)) {
            forbidden = file;
        }
        let same_card = gpus.last().map(|last| &last.attachment).filter(|last| last.pci == Some(pci));
        gpus.push(Gpu {
            uuid: property("unique_id ").filter(|&id| id != 0).map(|id| format!("GPU-{id:016x}")),
            accessible: access == Some(Ok(())),
            ..Gpu::new(Vendor::Amd, same_card.cloned().unwrap_or_else(|| Attachment::of_pci(root, node, pci)))
        });
    }
    // A captured tree need not have the file.
    let lacks_kfd = || root.access("dev/kfd").is_err_and(|why| why != Errno::ENOENT || root.is_real());
    if forbidden.is_none() && gpus.iter().any(|gpu| gpu.accessible) && lacks_kfd() {
        forbidden = Some("dev/kfd".into());
    }
    if let Some(file) = forbidden {
        let message = format!(
            "/{file} cannot be opened, and ROCm then finds no GPU at all. Join the group that owns it \
             (render), or pass it to the container"
        );
        warnings.add(Code::GpuUnreachable, Scope::Node, message);
        gpus.iter_mut().for_each(|gpu| gpu.accessible = false);
    }
    if gpus.iter().any(|gpu| gpu.attachment.pci.is_none()) {
        locate_denied(root, node, &mut gpus);
    }
    (gpus, integrated.into_iter().filter(|gpu| gpu.0 < GpuIndex::LIMIT).collect())
}

fn address(root: &Sysroot, domain: u64, location: u64) -> PciAddress {
    let [slot, bus, ..] = location.to_le_bytes();
    let stated = PciAddress { domain: domain as u32, bus, device: slot >> 3, function: slot & 7 };
    // On a partitioned card the low bits number the partition, not a PCI function.
    let is_real = stated.function == 0 || root.exists(&format!("{}/drm", stated.directory()));
    if is_real { stated } else { stated.card() }
}

/// Finds denied GPUs by their PCI files, which stay readable.
fn locate_denied(root: &Sysroot, node: &Hardware, gpus: &mut [Gpu]) {
    let mut cards: Vec<PciAddress> = root.numbered(DRIVER, "");
    if cards.is_empty() {
        let attribute = |card, name| pci::attribute(root, card, name).unwrap_or(0);
        let is_gpu = |&card: &_| {
            Vendor::of_pci_id(attribute(card, "vendor") as u16) == Some(Vendor::Amd)
                && is_gpu_class((attribute(card, "class") >> 8) as u16)
        };
        cards = root.numbered(pci::DEVICES, "").into_iter().filter(is_gpu).collect();
    }
    // A real node of eight cards in CPX mode shows 63 partitions: its last card lacks one.
    let parts = gpus.len().div_ceil(cards.len().max(1));
    if parts * cards.len() != gpus.len() && (parts * cards.len(), gpus.len()) != (64, 63) {
        return;
    }
    cards.retain(|&card| gpus.iter().all(|gpu| gpu.attachment.pci != Some(card)));
    // KFD nodes and render minors are both given out as the driver meets the cards.
    cards.sort_by_cached_key(|card| root.numbered::<Minor>(&format!("{}/drm", card.directory()), "renderD"));
    let mut unclaimed = cards.into_iter().map(|card| Attachment::of_pci(root, node, card));
    for card in gpus.chunks_mut(parts) {
        let known = card.iter().map(|gpu| gpu.attachment.clone()).find(|attachment| attachment.pci.is_some());
        let attachment = known.or_else(|| unclaimed.next()).unwrap_or_default();
        for gpu in card.iter_mut().filter(|gpu| gpu.attachment.pci.is_none()) {
            gpu.attachment = attachment.clone();
        }
    }
}

/// Whether a card has no memory but the node's, as the MI300A. Its VRAM then reads 0 or, in later kernels, has no files.
pub(super) fn uses_hosts_memory(root: &Sysroot, card: PciAddress) -> bool {
    match root.value::<u64>(&format!("{}/mem_info_vram_total", card.directory())) {
        Some(bytes) => bytes == 0,
        None => pci::is_model(root, card, is_apu),
    }
}

/// The GPUs on which a process has memory or a queue.
pub(super) fn in_use(root: &Sysroot) -> GpuSet {
    let ids: Vec<_> = root.numbered(PROCESSES, "").into_iter().flat_map(|pid| held_by(root, pid).into_keys()).collect();
    if ids.is_empty() {
        return GpuSet::default();
    }
    gpu_ids(root).into_iter().filter(|(id, _)| ids.contains(id)).map(|(_, gpu)| gpu).collect()
}

/// What a process has on one GPU.
pub(super) struct Held {
    /// `None` where the driver's count has gone below zero.
    pub bytes: Option<u64>,
    pub has_queue: bool,
}

/// By KFD's ids, the GPUs on which a process has memory or a queue.
pub(super) fn held_by(root: &Sysroot, pid: i32) -> BTreeMap<u32, Held> {
    let (process, mut held) = (format!("{PROCESSES}/{pid}"), BTreeMap::<u32, Held>::new());
    for id in root.numbered(&process, "vram_") {
        if let Some(bytes @ 1..) = root.value::<u64>(&format!("{process}/vram_{id}")) {
            // On an APU the driver can subtract an allocation that it never added (`amdgpu_amdkfd_gpuvm.c`).
            let has_wrapped = i64::try_from(bytes).is_err();
            held.insert(id, Held { bytes: (!has_wrapped).then_some(bytes), has_queue: false });
        }
    }
    for queue in root.list(&format!("{process}/queues")) {
        if let Some(id) = root.value(&format!("{process}/queues/{queue}/gpuid")) {
            held.entry(id).or_insert(Held { bytes: Some(0), has_queue: false }).has_queue = true;
        }
    }
    held
}

/// KFD's id of each GPU that is within reach. A CPU's id is 0, and a denied GPU's cannot be read.
pub(super) fn gpu_ids(root: &Sysroot) -> Vec<(u32, GpuIndex)> {
    let read = |number: u32, file| root.read(&format!("{TOPOLOGY}/{number}/{file}")).ok();
    let is_cpu = |number| {
        read(number, "properties").is_some_and(|it| field(&it, "simd_count ").is_none_or(|count| count == "0"))
    };
    let id = |number| match read(number, "gpu_id").and_then(|id| id.trim().parse().ok()) {
        None if is_cpu(number) => Some(0),
        id => id,
    };
    let gpus = root.numbered(TOPOLOGY, "").into_iter().map(id).filter(|&id| id != Some(0)).take(GpuIndex::LIMIT);
    gpus.enumerate().filter_map(|(place, id)| Some((id?, GpuIndex(place)))).collect()
}
