//! The use of NVIDIA's GPUs, from a `gpurun-probe` that keeps NVML open.

use super::{GpuUse, Holding, Unseen, sees_other_pids};
use crate::discover::{nvidia, probe};
use crate::model::{CardUse, Error, GpuMemory, Node};
use crate::os::child::Dialogue;
use crate::os::sysroot::Sysroot;

/// Every driver of this series and later gives pids as the caller's namespace has them.
const TRANSLATES_PIDS: u32 = 536;

/// The probe once it has been started, or why it could not be.
#[derive(Default)]
pub(super) struct Session(Option<Result<Dialogue, Unseen>>);

impl Session {
    fn ask(&mut self) -> Result<Vec<CardUse>, Unseen> {
        let failed = |why: Error| Unseen::ProbeFailed(why.to_string());
        let probe = self.0.get_or_insert_with(|| probe::start_watching().map_err(failed));
        let probe = probe.as_mut().map_err(|why| why.clone())?;
        probe::card_uses(probe).map_err(failed)?.ok_or(Unseen::NoAnswer)
    }

    pub(super) fn read(&mut self, root: &Sysroot, node: &Node) -> GpuUse {
        if sees_other_pids(root) && nvidia::driver_series(root).is_none_or(|series| series < TRANSLATES_PIDS) {
            return GpuUse::unknown(Unseen::OtherPids);
        }
        let cards = match self.ask() {
            Ok(cards) => cards,
            Err(why) => return GpuUse::unknown(why),
        };
        let mut seen = GpuUse::default();
        for card in cards {
            let Some(gpu) = node.gpu_indices().find(|&gpu| node.pci(gpu) == Some(card.pci)) else { continue };
            seen.known.insert(gpu);
            let memory = if node.has_gpu_memory_nodes() { by_processes(&card) } else { card.memory };
            seen.memory.extend(memory.map(|memory| (gpu, memory)));
            seen.loads.extend(card.load.map(|load| (gpu, load)));
            seen.holdings.extend(card.processes.iter().map(|&(pid, bytes)| Holding {
                pid,
                gpu,
                bytes,
                has_work: false,
            }));
        }
        seen
    }
}

/// Where a GPU's memory is a NUMA node, NVML's figure includes pages that the kernel keeps until they are needed (`nvml.h`, at
/// `nvmlDeviceGetMemoryInfo`). Only what processes hold is really in use.
fn by_processes(card: &CardUse) -> Option<GpuMemory> {
    let memory = card.memory?;
    let held: Option<u64> = card.processes.iter().map(|&(_, bytes)| bytes).sum();
    let used = held.map_or(memory.used, |held| held.saturating_add(memory.reserved).min(memory.used));
    Some(GpuMemory { used, ..memory })
}
