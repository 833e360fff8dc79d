//! The use of AMD's GPUs, from KFD's directory for each process.

use std::collections::BTreeMap;

use super::{GpuUse, Holding, Unseen, is_whole_card, sees_other_pids};
use crate::discover::{amd, available_memory};
use crate::model::{GpuIndex, GpuMemory, GpuSet, Node};
use crate::os::sysroot::Sysroot;

pub(super) fn read(root: &Sysroot, node: &Node) -> GpuUse {
    let memory = memory(root, node);
    if sees_other_pids(root) {
        return GpuUse { memory, ..GpuUse::unknown(Unseen::OtherPids) };
    }
    if !root.exists(amd::PROCESSES) {
        return GpuUse { memory, ..GpuUse::default() };
    }
    let by_id: BTreeMap<u32, GpuIndex> =
        amd::gpu_ids(root).into_iter().filter(|(_, gpu)| gpu.0 < node.gpus.len()).collect();
    let mut holdings = Vec::new();
    for pid in root.numbered(amd::PROCESSES, "") {
        for (id, held) in amd::held_by(root, pid) {
            let holding = |&gpu| Holding { pid, gpu, bytes: held.bytes, has_work: held.has_queue };
            holdings.extend(by_id.get(&id).map(holding));
        }
    }
    // Reading the load wakes a card, so it is read only where that is in use.
    let mut loads = BTreeMap::new();
    for gpu in holdings.iter().map(|it| it.gpu).collect::<GpuSet>().iter() {
        let load = node.pci(gpu).and_then(|card| root.value::<u32>(&format!("{}/gpu_busy_percent", card.directory())));
        loads.extend(load.map(|load| (gpu, load)));
    }
    GpuUse { known: by_id.into_values().collect(), unseen: Unseen::Hidden, holdings, loads, memory }
}

fn memory(root: &Sysroot, node: &Node) -> BTreeMap<GpuIndex, GpuMemory> {
    let of_gpu = |gpu| {
        let card = node.pci(gpu)?;
        if amd::uses_hosts_memory(root, card) {
            let (available, total) = available_memory(root, node.numa_of(node.numa_cpus(gpu)).first()?)?;
            return Some((gpu, GpuMemory { total, used: total.saturating_sub(available), reserved: 0 }));
        }
        let figure = |name| root.value(&format!("{}/mem_info_vram_{name}", card.directory()));
        Some((gpu, GpuMemory { total: figure("total")?, used: figure("used")?, reserved: 0 }))
    };
    node.gpu_indices().filter(|&gpu| is_whole_card(node, gpu)).filter_map(of_gpu).collect()
}
