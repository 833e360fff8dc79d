//! The use of NVIDIA's GPUs, from a `gpurun-probe` that keeps NVML open.

use std::cell::OnceCell;

use super::{GpuUse, Holding, sees_other_pids};
use crate::discover::{nvidia, probe};
use crate::model::Node;
use crate::os::child::Dialogue;
use crate::os::sysroot::Sysroot;

/// Every driver of this series and later gives pids as the caller's namespace has them.
const TRANSLATES_PIDS: u32 = 536;

/// The probe, once it has been started. `None` if it could not be.
#[derive(Default)]
pub(super) struct Session(OnceCell<Option<Dialogue>>);

impl Session {
    pub(super) fn read(&mut self, root: &Sysroot, node: &Node) -> GpuUse {
        let mut seen = GpuUse::default();
        if sees_other_pids(root) && nvidia::driver_series(root).is_none_or(|series| series < TRANSLATES_PIDS) {
            return seen;
        }
        self.0.get_or_init(|| probe::start_watching().ok());
        for card in self.0.get_mut().into_iter().flatten().filter_map(probe::card_uses).flatten() {
            let Some(gpu) = node.gpu_indices().find(|&gpu| node.pci(gpu) == Some(card.pci)) else { continue };
            seen.known.insert(gpu);
            seen.memory.extend(card.memory.map(|memory| (gpu, memory)));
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
