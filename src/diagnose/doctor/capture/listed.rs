//! The kernel's files that a capture holds, and how much of each. Nothing else is copied. docs/reference/checks.md tells users the same.
//!
//! A test traces what a plan and the reading of the devices' health open in each generated tree, and fails if this list lacks it.

/// How much of a file goes into the capture.
#[derive(Clone, Copy)]
pub(super) enum Keep {
    /// Only that it exists.
    Name,
    /// Its first line.
    Value,
    /// The lines that hold one of these keys.
    Lines(&'static [&'static str]),
    /// Its first line, as far as the number of a version. The rest tells who built it.
    Version,
    /// Whether it may be opened.
    Access,
}

use Keep::{Access, Lines, Name, Value, Version};

const MEMORY: Keep = Lines(&["MemTotal:", "MemFree:", "Active(file):", "Inactive(file):", "SReclaimable:"]);
const KFD_PROPERTIES: Keep = Lines(&[
    "cpu_cores_count ", "simd_count ", "gfx_target_version ", "vendor_id ", "device_id ", "domain ", "location_id ",
    "drm_render_minor ", "unique_id ",
]);
const PCI_DEVICE: &str = "sys/bus/pci/devices/*:*:*.?";

/// Directories, files in them, and what is kept of those. `*` and `?` match as in a shell, and a final `#` matches a number.
pub(super) const FILES: &[(&str, &[&str], Keep)] = &[
    // CPUs and memory.
    ("sys/devices", &["system/cpu/online", "cpu_atom/cpus", "system/node/has_memory"], Value),
    ("sys/devices/system/cpu/cpu#", &["cpu_capacity", "topology/thread_siblings_list"], Value),
    ("sys/devices/system/cpu/cpu#/cache/index#", &["level", "shared_cpu_list", "shared_cpu_map"], Value),
    ("sys/devices/system/node/node#", &["cpulist", "distance"], Value),
    ("sys/devices/system/node/node#", &["meminfo"], MEMORY),
    ("proc", &["meminfo"], MEMORY),
    // The PCI tree.
    (PCI_DEVICE, &["vendor", "device", "class", "numa_node", "local_cpulist", "power/runtime_status"], Value),
    (PCI_DEVICE, &["max_link_width", "current_link_width", "max_link_speed", "current_link_speed"], Value),
    (PCI_DEVICE, &["driver", "drm/renderD#"], Name),
    // NVIDIA.
    ("proc/driver/nvidia", &["capabilities/gpu#/mig/gi#"], Name),
    ("proc/driver/nvidia", &["version"], Version),
    ("proc/driver/nvidia", &["params"], Lines(&["ExcludedGpus:"])),
    (
        "proc/driver/nvidia/gpus/*:*:*.?",
        &["information"],
        Lines(&["Model:", "GPU UUID:", "Device Minor:", "GPU Excluded:"]),
    ),
    ("sys/module", &["nvidia_uvm/refcnt"], Value),
    ("dev", &["nvidiactl"], Name),
    ("dev", &["nvidia#"], Access),
    // AMD.
    ("sys/class/kfd/kfd/topology/nodes/#", &["properties"], KFD_PROPERTIES),
    ("sys/bus/pci/drivers/amdgpu", &["*:*:*.?"], Name),
    (
        PCI_DEVICE,
        &["mem_info_vram_total", "mem_info_vram_used", "hwmon/hwmon#/temp?_input", "hwmon/hwmon#/temp?_crit"],
        Value,
    ),
    (PCI_DEVICE, &["ras/*_err_count"], Lines(&["ue:", "ce:"])),
    (PCI_DEVICE, &["ras/gpu_vram_bad_pages"], Lines(&[" : "])),
    ("dev", &["kfd", "dri/renderD#"], Access),
    // Intel.
    ("sys/class/drm/renderD#", &["device"], Name),
    (PCI_DEVICE, &["drm/card#/gt/gt#/throttle_reason_thermal", "drm/card#/gt/gt#/throttle_reason_prochot"], Value),
    (PCI_DEVICE, &["tile#/gt#/freq0/throttle/reason_thermal", "tile#/gt#/freq0/throttle/reason_prochot"], Value),
    // Fabrics.
    ("sys/class/cxi/cxi#/device", &["numa_node", "local_cpulist", "net/*/operstate", "net/*/speed"], Value),
    ("sys/class/infiniband/*", &["board_id", "device/numa_node", "device/local_cpulist"], Value),
    ("sys/class/infiniband/*/ports/#", &["link_layer", "state", "rate"], Value),
    ("sys/class/infiniband_verbs/uverbs#", &["ibdev"], Value),
    ("dev", &["infiniband/uverbs#"], Access),
    // Drivers.
    ("sys/module", &["amdgpu/version", "xe/version", "i915/version"], Version),
    ("proc/sys/kernel", &["osrelease"], Version),
    (
        "sys",
        &["module/nvidia_peermem", "module/nv_peer_mem", "memory_peers/amdkfd", "kernel/memory_peers/amdkfd"],
        Name,
    ),
    ("sys/kernel/mm/memory_peers", &["nv_mem", "nv_mem_nc", "amdkfd"], Name),
];
