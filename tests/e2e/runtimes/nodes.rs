//! The nodes that the runtimes are tried on. Each tree serves both gpurun and the mock driver.
//!
//! A node has two NUMA nodes of one core each, so that launches can really bind on any machine.

use std::path::PathBuf;

use crate::support::tree::Tree;

/// The cards' buses, in the order in which the driver meets them. That is not PCI's.
const BUSES: [usize; 8] = [0x63, 0x43, 0x03, 0x26, 0xe3, 0xc3, 0x83, 0xa3];
/// The GPUs that are out of reach on the nodes that have such.
const DENIED: [usize; 4] = [0, 1, 3, 6];
const KFD: &str = "sys/devices/virtual/kfd/kfd/topology";

pub(crate) struct Node {
    pub name: &'static str,
    /// By gpurun's numbers.
    pub addresses: Vec<String>,
}

fn start(root: PathBuf) -> Tree {
    let mut tree = Tree::at(root);
    tree.cpus(&[1, 1], 0, 1);
    tree
}

fn address(bus: usize) -> String {
    format!("0000:{bus:02x}:00.0")
}

fn card(tree: &mut Tree, address: &str, driver: &str, vendor: u16, model: u16) {
    tree.pci(address, (&address[5..7] < "80").into(), vendor, 0x0302);
    tree.file(&format!("sys/bus/pci/devices/{address}/device"), format!("{model:#06x}"));
    tree.link(&format!("sys/bus/pci/drivers/{driver}/{address}"), &format!("../../devices/{address}"));
}

/// `nvidia-eight`; `nvidia-cgroup`, which denies some; or `nvidia-mixed`, whose first two cards are slower.
pub(crate) fn nvidia(name: &'static str, root: PathBuf) -> Node {
    let (mut tree, mut buses) = (start(root), BUSES);
    buses.sort_unstable();
    for (gpu, bus) in buses.into_iter().enumerate() {
        let (address, minor) = (address(bus), BUSES.iter().position(|&it| it == bus).unwrap());
        card(&mut tree, &address, "nvidia", 0x10de, if name == "nvidia-mixed" && gpu < 2 { 0x20b7 } else { 0x20b0 });
        let uuid = format!("GPU-a{gpu}b2c3d4-0000-4000-8000-00000000000{gpu}");
        tree.file(
            &format!("proc/driver/nvidia/gpus/{address}/information"),
            format!("GPU UUID: \t {uuid}\nBus Location: \t {address}\nDevice Minor: \t {minor}\nGPU Excluded:\t No"),
        );
        if name != "nvidia-cgroup" || !DENIED.contains(&gpu) {
            tree.file(&format!("dev/nvidia{minor}"), "");
        }
    }
    // By these NVIDIA's libraries tell that the driver is loaded, and that its device files are in order.
    tree.file("dev/nvidiactl", "").file("proc/modules", "nvidia_uvm 0\nnvidia 0");
    tree.file("proc/devices", "Character devices:\n195 nvidia-frontend\n235 nvidia-uvm\n236 nvidia-caps");
    tree.file(
        "proc/driver/nvidia/params",
        "ModifyDeviceFiles: 0\nDeviceFileUID: 0\nDeviceFileGID: 0\nDeviceFileMode: 438",
    );
    Node { name, addresses: buses.map(address).into() }
}

/// `intel-eight`; `intel-cgroup`, which denies some; or `intel-igpu`, which has integrated graphics too.
pub(crate) fn intel(name: &'static str, root: PathBuf) -> Node {
    let mut tree = start(root);
    let integrated = (name == "intel-igpu").then(|| ("0000:00:02.0".to_owned(), 0x9a49));
    let cards: Vec<_> = BUSES.into_iter().map(|bus| (address(bus), 0x56c0)).chain(integrated).collect();
    for (place, (address, model)) in cards.iter().enumerate() {
        let render = format!("renderD{}", 128 + place);
        card(&mut tree, address, "i915", 0x8086, *model);
        tree.link(&format!("sys/class/drm/{render}/device"), &format!("../../../bus/pci/devices/{address}"));
        if name != "intel-cgroup" || !DENIED.contains(&place) {
            tree.file(&format!("dev/dri/{render}"), "");
            tree.file(&format!("dev/dri/by-path/pci-{address}-render"), format!("{model:#x}"));
        }
    }
    let mut addresses: Vec<_> = cards.into_iter().map(|(address, _)| address).collect();
    addresses[..BUSES.len()].sort();
    Node { name, addresses }
}

struct AmdGpu {
    domain: usize,
    bus: usize,
    /// The `gfx_target_version` of integrated graphics. `None` for an MI250X.
    integrated: Option<u32>,
}

/// `amd-eight`; `amd-cgroup` and `amd-container`, which deny some; `amd-domains`, whose cards differ only in their PCI domain;
/// `amd-igpu-last`; or `amd-igpu-unknown`, whose integrated graphics come first and are newer than either runtime.
pub(crate) fn amd(name: &'static str, root: PathBuf) -> Node {
    let discrete = |bus| AmdGpu { domain: 0, bus, integrated: None };
    let integrated = |version| AmdGpu { integrated: Some(version), ..discrete(0x19) };
    let gpus: Vec<_> = match name {
        "amd-domains" => (0..4).rev().map(|domain| AmdGpu { domain, ..discrete(0x02) }).collect(),
        "amd-igpu-last" => vec![discrete(0x03), discrete(0x06), integrated(100306)],
        "amd-igpu-unknown" => vec![integrated(110503), discrete(0x83), discrete(0x86)],
        _ => BUSES.map(discrete).into(),
    };
    let mut tree = start(root);
    tree.file("dev/kfd", "").link("sys/class/kfd/kfd", "../../devices/virtual/kfd/kfd");
    tree.file(&format!("{KFD}/generation_id"), 1);
    tree.file(&format!("{KFD}/system_properties"), "platform_oem 0\nplatform_id 0\nplatform_rev 0");
    (0..2).for_each(|number| kfd_cpu(&mut tree, number));
    let mut addresses = Vec::new();
    for (place, gpu) in gpus.iter().enumerate() {
        let (address, render) = (format!("{:04x}:{:02x}:00.0", gpu.domain, gpu.bus), format!("renderD{}", 128 + place));
        card(&mut tree, &address, "amdgpu", 0x1002, if gpu.integrated.is_some() { 0x164e } else { 0x7408 });
        tree.file(&format!("sys/bus/pci/devices/{address}/drm/{render}/dev"), "");
        // A container hides a GPU's render node. A device cgroup also makes its KFD files unreadable.
        let is_denied_by = |kind| name == kind && DENIED.contains(&place);
        if is_denied_by("amd-cgroup") {
            tree.file(&format!("{KFD}/nodes/{}/name", place + 2), "");
        } else {
            kfd_gpu(&mut tree, place, gpu);
        }
        if !is_denied_by("amd-cgroup") && !is_denied_by("amd-container") {
            tree.file(&format!("dev/dri/{render}"), "");
        }
        addresses.push(address);
    }
    Node { name, addresses }
}

/// Writes a file of KFD's from `KEY=VALUE` words.
fn properties(tree: &mut Tree, directory: &str, words: &str) {
    let lines: Vec<_> = words.split_whitespace().map(|word| word.replace('=', " ")).collect();
    tree.file(&format!("{KFD}/nodes/{directory}/properties"), lines.join("\n"));
}

fn kfd_node(tree: &mut Tree, number: usize, is_gpu: bool, words: &str) {
    let gpus = usize::from(is_gpu);
    let counts =
        format!("mem_banks_count=1 caches_count={gpus} io_links_count={gpus} p2p_links_count=0 cpu_core_id_base=0");
    properties(tree, &number.to_string(), &format!("{words} {counts}"));
    let memory = format!("heap_type={gpus} size_in_bytes={} flags=0 width=64 mem_clk_max=1600", 64_u64 << 30);
    properties(tree, &format!("{number}/mem_banks/0"), &memory);
    tree.file(&format!("{KFD}/nodes/{number}/gpu_id"), gpus * (1000 + number));
}

fn kfd_cpu(tree: &mut Tree, number: usize) {
    kfd_node(tree, number, false, "cpu_cores_count=1 simd_count=0");
    for (file, value) in
        [("level", "1"), ("type", "Data"), ("size", "32K"), ("shared_cpu_list", "0"), ("shared_cpu_map", "1")]
    {
        tree.file(&format!("sys/devices/system/node/node{number}/cpu0/cache/index0/{file}"), value);
    }
}

fn kfd_gpu(tree: &mut Tree, place: usize, &AmdGpu { domain, bus, integrated }: &AmdGpu) {
    let model = match integrated {
        Some(version) => format!(
            "gfx_target_version={version} device_id=5710 unique_id=0 simd_count=4 wave_front_size=32 simd_per_cu=2 \
             array_count=1 cu_per_simd_array=2 max_waves_per_simd=16"
        ),
        None => format!(
            "gfx_target_version=90010 device_id=29704 unique_id={} simd_count=440 wave_front_size=64 simd_per_cu=4 \
             array_count=8 cu_per_simd_array=14 max_waves_per_simd=8",
            ((0xa0 + place) << 56) + bus
        ),
    };
    let (number, location, minor) = (place + 2, bus << 8, 128 + place);
    let words = format!(
        "{model} cpu_cores_count=0 vendor_id=4098 domain={domain} location_id={location} drm_render_minor={minor} \
         lds_size_in_kb=64 simd_arrays_per_engine=1 max_slots_scratch_cu=32 num_sdma_engines=2 num_cp_queues=24 \
         num_sdma_queues_per_engine=8 max_engine_clk_fcompute=1700 fw_version=92 capability=611820160"
    );
    kfd_node(tree, number, true, &words);
    properties(tree, &format!("{number}/caches/0"), "processor_id_low=0 level=1 size=16 type=9");
    properties(
        tree,
        &format!("{number}/io_links/0"),
        &format!("type=2 node_from={number} node_to=0 weight=20 flags=1"),
    );
}
