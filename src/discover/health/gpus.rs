//! The GPUs' models and driver, their memory errors and throttling, and who holds their memory.

use crate::discover::gpu_use::GpuUseReader;
use crate::discover::{amd, nvidia, pci, probe};
use crate::model::pci::PciAddress;
use crate::model::text::bytes;
use crate::model::{CardHealth, Defect, Environment, GpuKind, Hardware, Health, Node, Vendor};
use crate::os::process;
use crate::os::sysroot::{Sysroot, field};
use crate::render::gpu::{self, Reading};

pub(super) fn read(root: &Sysroot, env: &Environment, hardware: &Hardware, health: &mut Health) {
    for card in pci::gpus_without_driver(root, hardware) {
        health.add(Defect::NoDriver, 1, card);
    }
    let mut counted = Vec::new();
    for card in hardware.cards() {
        let (first, Some(pci)) = (&card[0], card[0].attachment.pci) else { continue };
        // A job sees only its own MIG instances, so their number says nothing of the node.
        let gpus = if first.kind == GpuKind::Mig { 1 } else { card.len() };
        *health.gpus.entry(model(root, first.vendor, pci)).or_default() += gpus;
        match first.vendor {
            Vendor::Amd => {
                let card = of_amd_card(root, pci);
                let is_worn = tolerated_pages(root, pci).is_some_and(|limit| card.retired_pages >= limit / 10 * 9);
                health.add(Defect::WornMemory, is_worn.into(), format!("{} on GPU {pci}", card.retired_pages));
                counted.push(card);
            }
            Vendor::Intel => {
                health.add(Defect::Throttled, is_intel_card_throttled(root, pci).into(), format!("GPU {pci}"))
            }
            Vendor::Nvidia => {}
        }
    }
    if hardware.gpus.iter().any(|gpu| gpu.vendor == Vendor::Nvidia && gpu.accessible) {
        match probe::card_health(root) {
            Ok(cards) => counted.extend(cards),
            Err(why) => health.add(Defect::NoNvml, 1, why),
        }
    }
    for card in counted {
        let mut add = |defect, number| health.add(defect, number, format!("{number} on GPU {}", card.pci));
        add(Defect::UncorrectedErrors, card.uncorrected_errors);
        add(Defect::CorrectedErrors, card.corrected_errors);
        add(Defect::BadPages, card.bad_pages);
        add(Defect::RetiredPages, card.retired_pages);
        health.add(Defect::Throttled, card.is_throttled.into(), format!("GPU {}", card.pci));
        health.add(Defect::Slowdown, card.is_slowed.into(), format!("GPU {}", card.pci));
    }
    let Some(&vendor) = hardware.vendors().first() else { return };
    health.driver = driver_version(root, vendor).unwrap_or_default();
    if health.amount(Defect::NoNvml) == 0 {
        memory_in_use(root, env, &Node::new(hardware.clone(), Some(vendor)), health);
    }
}

/// Such as `NVIDIA A100-SXM4-40GB [20b0]` or `amd [7408]`, with the card's PCI device id.
fn model(root: &Sysroot, vendor: Vendor, card: PciAddress) -> String {
    let name = (vendor == Vendor::Nvidia).then(|| nvidia::model(root, card)).flatten().unwrap_or(vendor.to_string());
    pci::attribute(root, card, "device").map(|id| format!("{name} [{id:04x}]")).unwrap_or(name)
}

/// A driver that came with the kernel has no version but the kernel's.
fn driver_version(root: &Sysroot, vendor: Vendor) -> Option<String> {
    let modules: &[&str] = match vendor {
        Vendor::Nvidia => return nvidia::driver_version(root),
        Vendor::Amd => &["amdgpu"],
        Vendor::Intel => &["xe", "i915"],
    };
    let of_module = modules.iter().find_map(|module| root.value(&format!("sys/module/{module}/version")));
    of_module.or_else(|| root.value("proc/sys/kernel/osrelease"))
}

/// The files are those of Linux's Documentation/gpu/amdgpu/{ras,thermal}.rst.
fn of_amd_card(root: &Sysroot, pci: PciAddress) -> CardHealth {
    let card = pci.directory();
    let read = |name: &str| root.read(&format!("{card}/ras/{name}")).unwrap_or_default();
    let blocks = root.list(&format!("{card}/ras")).into_iter().filter(|name| name.ends_with("_err_count"));
    let counts: Vec<_> = blocks.map(|name| read(&name)).collect();
    let errors = |key| counts.iter().filter_map(|it| field(it, key)?.parse().ok()).fold(0, u64::saturating_add);
    // A line ends with R for a page that is retired, P for one that is to be, and F where that failed.
    let pages = read("gpu_vram_bad_pages");
    let pages = |flags: &[char]| pages.lines().filter(|line| line.trim_end().ends_with(flags)).count() as u64;
    // The firmware lowers the clocks from a sensor's critical temperature on.
    let is_critical = |monitor: &String, sensor| {
        let degrees = |which| root.value::<i64>(&format!("{card}/hwmon/{monitor}/temp{sensor}_{which}"));
        degrees("crit").is_some_and(|limit| limit > 0 && degrees("input") >= Some(limit))
    };
    CardHealth {
        pci,
        uncorrected_errors: errors("ue:"),
        corrected_errors: errors("ce:"),
        bad_pages: pages(&['P', 'F']),
        retired_pages: pages(&['R']),
        // Reading a temperature would wake a card that is asleep, and therefore cool.
        is_throttled: !pci::is_suspended(root, &card)
            && root.list(&format!("{card}/hwmon")).iter().any(|it| (1..=3).any(|sensor| is_critical(it, sensor))),
        is_slowed: false,
    }
}

/// By default amdgpu gives a card up once it has a bad page for each 100 MiB (`amdgpu_ras.c`), and warns from 90 % of that
/// (`amdgpu_ras_eeprom.c`).
fn tolerated_pages(root: &Sysroot, pci: PciAddress) -> Option<u64> {
    let bytes: u64 = root.value(&format!("{}/mem_info_vram_total", pci.directory()))?;
    Some(bytes / (100 << 20)).filter(|&pages| pages >= 100)
}

fn is_intel_card_throttled(root: &Sysroot, pci: PciAddress) -> bool {
    let inside = |directory: String, prefix: &'static str| {
        root.numbered::<u32>(&directory, prefix).into_iter().map(move |number| format!("{directory}/{prefix}{number}"))
    };
    let of_i915 = inside(format!("{}/drm", pci.directory()), "card").flat_map(|card| inside(card + "/gt", "gt"));
    let of_xe = inside(pci.directory(), "tile").flat_map(|tile| inside(tile, "gt"));
    let mut reasons = of_i915.map(|gt| gt + "/throttle_reason").chain(of_xe.map(|gt| gt + "/freq0/throttle/reason"));
    reasons.any(|start| ["thermal", "prochot"].iter().any(|why| root.value(&format!("{start}_{why}")) == Some(1)))
}

/// Looks only at the job's own GPUs. On a shared node, the others are rightly in use.
fn memory_in_use(root: &Sysroot, env: &Environment, node: &Node, health: &mut Health) {
    let seen = GpuUseReader::default().read(root, node, &[]);
    let ours = gpu::listing(node, env, Reading::Literal).visible.into_iter().map(|it| it.gpu);
    let held = |gpu| seen.holdings.iter().filter(move |it| it.gpu == gpu);
    let by_processes = |gpu| held(gpu).filter_map(|it| it.bytes).fold(0, u64::saturating_add);
    // An APU's memory is a NUMA node's, whose use is compared by itself.
    let has_own_memory = |gpu| !node.pci(gpu).is_some_and(|card| amd::uses_hosts_memory(root, card));
    let by_driver = |gpu| seen.memory.get(&gpu).filter(|_| has_own_memory(gpu)).map_or(0, |it| it.used);
    let used = |gpu| by_driver(gpu).max(by_processes(gpu));
    let Some((used, gpu)) = ours.map(|gpu| (used(gpu), gpu)).max() else { return };
    let holder = held(gpu).max_by_key(|it| it.bytes).map(|it| format!(" by {}", process::describe(it.pid)));
    health.add(Defect::GpuMemory, used >> 20, format!("{} on GPU {gpu}{}", bytes(used), holder.unwrap_or_default()));
}
