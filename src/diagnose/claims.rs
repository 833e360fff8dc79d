//! `gpurun claims`.

use serde::Serialize;

use crate::discover;
use crate::model::pci::PciAddress;
use crate::model::text::{join, or_dash};
use crate::model::{Error, GpuIndex, Node, Result, Vendor, Warnings};
use crate::os::process;
use crate::os::sysroot::Sysroot;
use crate::peers::claims::board::{Board, DIRECTORY, Kind};
use crate::peers::claims::key;
use crate::report::output::{self, cell};

#[derive(Serialize)]
struct Report {
    gpus: Vec<Gpu>,
    /// In the order in which they will be served.
    waiting: Vec<Waiter>,
}

#[derive(Serialize)]
struct Gpu {
    index: GpuIndex,
    vendor: Vendor,
    pci: Option<PciAddress>,
    holders: Vec<Task>,
}

#[derive(Serialize)]
struct Task {
    pid: i32,
    uid: u32,
    command: String,
    claims_per_gpu: usize,
}

#[derive(Serialize)]
struct Waiter {
    #[serde(flatten)]
    task: Task,
    gpus: usize,
}

pub(crate) fn run(root: &Sysroot, json: bool) -> Result<()> {
    let hardware = discover::hardware(root, &process::environment(), &mut Warnings::default())?;
    let (board, mut gpus, mut waiting) = (Board::new(root), Vec::new(), Vec::new());
    for vendor in hardware.vendors() {
        let node = Node::new(hardware.clone(), Some(vendor));
        let row = |index| (key(&node, index), Gpu { index, vendor, pci: node.pci(index), holders: Vec::new() });
        gpus.extend(node.gpu_indices().map(row));
    }
    for entry in board.entries().map_err(Error::io("read", DIRECTORY))? {
        let Some((uid, living)) = board.verify(&entry) else { continue };
        let task = Task { pid: entry.process.pid, uid, command: living.name, claims_per_gpu: entry.parts };
        match entry.kind {
            Kind::Holding { gpu, .. } => {
                if let Some((_, row)) = gpus.iter_mut().find(|(key, _)| *key == gpu) {
                    row.holders.push(task);
                }
            }
            Kind::Waiting { ticket, wanted, .. } => waiting.push((ticket, Waiter { task, gpus: wanted })),
        }
    }
    waiting.sort_by_key(|&(ticket, _)| ticket);
    let report = Report {
        gpus: gpus.into_iter().map(|(_, gpu)| gpu).collect(),
        waiting: waiting.into_iter().map(|(_, waiter)| waiter).collect(),
    };
    output::print(&if json { output::json(&report)? } else { report.render() })
}

impl Report {
    fn render(&self) -> String {
        let named = |task: &Task| format!("{} (pid {}, uid {})", task.command, task.pid, task.uid);
        let row = |gpu: &Gpu| {
            let holders = join(gpu.holders.iter().map(named), ", ");
            vec![cell(gpu.index), cell(or_dash(join(gpu.pci, ""))), cell(or_dash(holders))]
        };
        let held = output::table(&["GPU", "PCI", "held by"], self.gpus.iter().map(row));
        if self.waiting.is_empty() {
            return held + "\nNobody is waiting.\n";
        }
        let waiters = self.waiting.iter().map(|waiter| vec![cell(named(&waiter.task)), cell(waiter.gpus)]);
        format!("{held}\n{}", output::table(&["waiting, first in line first", "GPUs"], waiters))
    }
}
