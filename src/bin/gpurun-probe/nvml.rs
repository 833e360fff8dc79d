//! NVIDIA's GPUs through NVML, which is loaded at run time.

use std::time::Duration;

use gpurun::hardware::{Attachment, CardHealth, CardUse, Gpu, GpuKind, GpuMemory, Hardware, PciAddress, Vendor};
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::enums::device::{SampleValue, UsedGpuMemory};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::{
    NVML_FI_DEV_REMAPPED_COR, NVML_FI_DEV_REMAPPED_FAILURE, NVML_FI_DEV_REMAPPED_PENDING, NVML_FI_DEV_REMAPPED_UNC,
    NVML_FI_DEV_RETIRED_DBE, NVML_FI_DEV_RETIRED_PENDING, NVML_FI_DEV_RETIRED_SBE,
};
use nvml_wrapper::{Device, Nvml};

use crate::Result;

const SLOWDOWN_SAMPLES: usize = 4;
const SLOWDOWN_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) fn read() -> Result<Hardware> {
    let nvml = Nvml::init()?;
    let mut gpus = Vec::new();
    for card in usable_cards(&nvml)? {
        gpus.extend(devices(&card)?);
    }
    gpus.sort_by_key(|gpu| gpu.attachment.pci);
    Ok(Hardware { gpus, ..Hardware::default() })
}

pub(crate) fn cards_in_use() -> Result<Vec<PciAddress>> {
    let nvml = Nvml::init()?;
    let cards = (0..nvml.device_count()?).filter_map(|index| nvml.device_by_index(index).ok());
    let in_use = cards.filter(|card| card.running_compute_processes_count().is_ok_and(|count| count > 0));
    in_use.map(|card| Ok(card.pci_info()?.bus_id.parse()?)).collect()
}

/// Answers each of the `questions` with the use of every card whose processes NVML will tell, or with why NVML did not start.
pub(crate) fn watch(
    mut questions: impl Iterator,
    answer: impl Fn(&std::result::Result<Vec<CardUse>, String>) -> Result<()>,
) -> Result<()> {
    let nvml = match Nvml::init() {
        Ok(nvml) => nvml,
        Err(why) => return questions.try_for_each(|_| answer(&Err(format!("NVML failed: {why}")))),
    };
    let cards = (0..nvml.device_count()?).filter_map(|index| nvml.device_by_index(index).ok());
    let cards: Vec<_> = cards.filter(|card| !card.mig_mode().is_ok_and(|mode| mode.current == 1)).collect();
    questions.try_for_each(|_| answer(&Ok(cards.iter().filter_map(|card| use_of(card).ok()).collect())))
}

fn use_of(card: &Device<'_>) -> Result<CardUse> {
    // The clients of MPS are in a list of their own. Where that cannot be had, their server still shows in the first.
    let processes =
        [card.running_compute_processes()?, card.mps_running_compute_processes().unwrap_or_default()].concat();
    let mut processes: Vec<_> = processes
        .into_iter()
        .map(|it| (it.pid as i32, if let UsedGpuMemory::Used(bytes) = it.used_gpu_memory { Some(bytes) } else { None }))
        .collect();
    processes.sort_unstable();
    processes.dedup_by_key(|&mut (pid, _)| pid);
    let load = card.utilization_rates().ok().map(|rates| rates.gpu);
    let memory = card.memory_info().ok().map(|it| GpuMemory {
        total: it.total,
        used: it.total.saturating_sub(it.free),
        reserved: it.reserved,
    });
    Ok(CardUse { pci: card.pci_info()?.bus_id.parse()?, load, memory, processes })
}

/// Fails if a card that this process may use cannot be reached, as one that has fallen off the bus.
pub(crate) fn health() -> Result<Vec<CardHealth>> {
    let nvml = Nvml::init()?;
    let cards = usable_cards(&nvml)?;
    let mut healths = cards.iter().map(health_of).collect::<Result<Vec<_>>>()?;
    // HW_SLOWDOWN also shows while a card changes its clocks (nvml.h), so it counts only if it lasts.
    for _ in 0..SLOWDOWN_SAMPLES {
        if healths.iter().any(|health| health.is_slowed) {
            std::thread::sleep(SLOWDOWN_INTERVAL);
        }
        for (card, health) in cards.iter().zip(&mut healths).filter(|(_, health)| health.is_slowed) {
            health.is_slowed = has_reason(card, ThrottleReasons::HW_SLOWDOWN);
        }
    }
    Ok(healths)
}

fn has_reason(card: &Device<'_>, among: ThrottleReasons) -> bool {
    card.current_throttle_reasons().is_ok_and(|reasons| reasons.intersects(among))
}

fn health_of(card: &Device<'_>) -> Result<CardHealth> {
    const HEAT_OR_POWER: ThrottleReasons = ThrottleReasons::HW_THERMAL_SLOWDOWN
        .union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN)
        .union(ThrottleReasons::SW_THERMAL_SLOWDOWN);
    let errors = |kind| card.total_ecc_errors(kind, EccCounter::Volatile).unwrap_or(0);
    // Cards before Ampere retire pages, and later ones remap rows. Each refuses the other's fields.
    let sum = |fields: &[u32]| {
        let samples = card.field_values_for(&Vec::from_iter(fields.iter().copied().map(FieldId))).unwrap_or_default();
        let number = |value| match value {
            SampleValue::U32(number) => number.into(),
            SampleValue::U64(number) => number,
            SampleValue::F64(_) | SampleValue::I64(_) => 0,
        };
        samples.into_iter().filter_map(|sample| sample.ok()?.value.ok()).map(number).sum()
    };
    let is_throttled = has_reason(card, HEAT_OR_POWER);
    Ok(CardHealth {
        pci: card.pci_info()?.bus_id.parse()?,
        uncorrected_errors: errors(MemoryError::Uncorrected),
        corrected_errors: errors(MemoryError::Corrected),
        bad_pages: sum(&[NVML_FI_DEV_RETIRED_PENDING, NVML_FI_DEV_REMAPPED_PENDING, NVML_FI_DEV_REMAPPED_FAILURE]),
        retired_pages: sum(&[
            NVML_FI_DEV_RETIRED_SBE, NVML_FI_DEV_RETIRED_DBE, NVML_FI_DEV_REMAPPED_COR, NVML_FI_DEV_REMAPPED_UNC,
        ]),
        is_throttled,
        is_slowed: !is_throttled && has_reason(card, ThrottleReasons::HW_SLOWDOWN),
    })
}

/// The cards that no device cgroup denies.
fn usable_cards(nvml: &Nvml) -> Result<Vec<Device<'_>>> {
    let cards = (0..nvml.device_count()?).map(|index| nvml.device_by_index(index));
    cards.filter(|card| !matches!(card, Err(NvmlError::NoPermission))).map(|card| Ok(card?)).collect()
}

/// The card, or in MIG mode those of its instances that this process may use.
fn devices(card: &Device<'_>) -> Result<Vec<Gpu>> {
    let attachment = Attachment { pci: Some(card.pci_info()?.bus_id.parse()?), ..Attachment::default() };
    let gpu = |kind, device: &Device<'_>| {
        Ok(Gpu { kind, uuid: Some(device.uuid()?), ..Gpu::new(Vendor::Nvidia, attachment.clone()) })
    };
    if !card.mig_mode().is_ok_and(|mode| mode.current == 1) {
        return Ok(vec![gpu(GpuKind::Plain, card)?]);
    }
    // The count is that of the slots, and empty or denied ones give errors.
    let instances = (0..card.mig_device_count()?).filter_map(|slot| card.mig_device_by_index(slot).ok());
    instances.map(|instance| gpu(GpuKind::Mig, &instance)).collect()
}
