//! `gpurun claims`.

use serde::Serialize;

use crate::discover;
use crate::discover::gpu_use::{GpuUseReader, Holding};
use crate::model::pci::PciAddress;
use crate::model::text::{bytes, join, or_dash};
use crate::model::{Error, GpuIndex, GpuShare, Node, Result, Vendor, Warnings};
use crate::os::process::{self, Ancestor};
use crate::os::sysroot::Sysroot;
use crate::peers::claims::board::{Board, DIRECTORY};
use crate::peers::claims::entry::Kind;
use crate::peers::claims::{Holder, key};
use crate::report::output::{self, cell};

/// How many characters of a command line the tables show.
const COMMAND_WIDTH: usize = 60;

/// docs/reference/json.md describes each key.
#[derive(Serialize)]
struct Report {
    gpus: Vec<Gpu>,
    /// In the order in which they came.
    waiting: Vec<Waiter>,
}

#[derive(Serialize)]
struct Gpu {
    index: GpuIndex,
    vendor: Vendor,
    pci: Option<PciAddress>,
    memory_used: Option<u64>,
    memory_total: Option<u64>,
    holders: Vec<Task>,
    unclaimed: Vec<Unclaimed>,
}

#[derive(Serialize)]
struct Who {
    pid: i32,
    uid: u32,
    user: String,
    command: String,
    command_line: String,
    /// Since it started.
    seconds: u64,
}

#[derive(Serialize)]
struct Task {
    #[serde(flatten)]
    who: Who,
    claims_per_gpu: usize,
    claim_memory: Option<u64>,
}

#[derive(Serialize)]
struct Unclaimed {
    #[serde(flatten)]
    who: Who,
    memory: Option<u64>,
}

#[derive(Serialize)]
struct Waiter {
    #[serde(flatten)]
    task: Task,
    gpus: usize,
}

pub(crate) fn run(root: &Sysroot, json: bool) -> Result<()> {
    let hardware = discover::hardware(root, &process::environment(), &mut Warnings::default())?;
    let board = Board::new(root);
    let entries = board.entries().map_err(Error::io("read", DIRECTORY))?;
    let holders = board.holders(&entries);
    let gpus =
        hardware.vendors().into_iter().flat_map(|it| gpus(root, &Node::new(hardware.clone(), Some(it)), &holders));
    let mut waiting = Vec::new();
    for entry in &entries {
        let (Kind::Waiting { ticket, wanted, .. }, None) = (&entry.kind, entry.within) else { continue };
        let task =
            board.verify(entry).and_then(|(uid, _)| Task::of(entry.process.pid, uid, board.share_of(entry, &entries)));
        waiting.extend(task.map(|task| (*ticket, Waiter { task, gpus: *wanted })));
    }
    waiting.sort_by_key(|&(ticket, _)| ticket);
    let report = Report { gpus: gpus.collect(), waiting: waiting.into_iter().map(|(_, waiter)| waiter).collect() };
    output::print(&if json { output::json(&report)? } else { report.render() })
}

fn gpus(root: &Sysroot, node: &Node, holders: &[Holder]) -> Vec<Gpu> {
    let seen = GpuUseReader::default().read(root, node, &[]);
    let gpu = |index| {
        let own = || holders.iter().filter(move |holder| holder.gpu == key(node, index));
        let is_unclaimed = |it: &&Holding| it.gpu == index && !own().any(|holder| it.is_under(holder.process));
        let unclaimed =
            |it: &Holding| Some(Unclaimed { who: Who::of(it.pid, process::owner(it.pid)?)?, memory: it.bytes });
        Gpu {
            index,
            vendor: node.gpu(index).vendor,
            pci: node.pci(index),
            memory_used: seen.memory.get(&index).map(|it| it.used),
            memory_total: seen.memory.get(&index).map(|it| it.total),
            holders: own().filter_map(|it| Task::of(it.process.pid, it.user, it.share)).collect(),
            unclaimed: seen.holdings.iter().filter(is_unclaimed).filter_map(unclaimed).collect(),
        }
    };
    node.gpu_indices().map(gpu).collect()
}

impl Who {
    fn of(pid: i32, uid: u32) -> Option<Self> {
        let process = Ancestor::read(pid)?;
        let first = process.command_name().map(|name| name.to_string_lossy().into_owned());
        Some(Self {
            pid,
            uid,
            user: process::user_name(uid).unwrap_or_else(|| uid.to_string()),
            command_line: join(first.into_iter().chain(process.arguments()), " ").trim_end().into(),
            seconds: process::ticks_since_boot().saturating_sub(process.started) / 100,
            command: process.name,
        })
    }

    /// The cells from the task's name to its command line, with its `memory` among them.
    fn cells(&self, memory: String) -> [String; 5] {
        let age = match self.seconds {
            seconds @ ..120 => format!("{seconds} s"),
            seconds @ ..7200 => format!("{} min", seconds / 60),
            seconds => format!("{} h", seconds / 3600),
        };
        let line = self.command_line.chars().take(COMMAND_WIDTH).collect();
        [format!("{} (pid {})", self.command, self.pid), self.user.clone(), age, memory, line]
    }
}

impl Task {
    fn of(pid: i32, uid: u32, share: GpuShare) -> Option<Self> {
        let claim_memory = (share.mebibytes() > 0).then(|| (share.mebibytes() as u64).saturating_mul(1 << 20));
        Some(Self { who: Who::of(pid, uid)?, claims_per_gpu: share.parts(), claim_memory })
    }

    fn cells(&self) -> [String; 5] {
        let part = if self.claims_per_gpu == 1 { "all".into() } else { format!("1/{}", self.claims_per_gpu) };
        self.who.cells(self.claim_memory.map_or(part, bytes))
    }
}

impl Report {
    fn render(&self) -> String {
        let rows = self.gpus.iter().flat_map(|gpu| {
            let memory = gpu
                .memory_used
                .zip(gpu.memory_total)
                .map(|(used, total)| format!("{} of {}", bytes(used), bytes(total)));
            let first = [gpu.index.to_string(), or_dash(join(gpu.pci, "")), memory.unwrap_or_else(|| "unknown".into())];
            let unclaimed = gpu
                .unclaimed
                .iter()
                .map(|it| it.who.cells(format!("no claim, {}", or_dash(join(it.memory.map(bytes), "")))));
            let mut users: Vec<_> = gpu.holders.iter().map(Task::cells).chain(unclaimed).map(Vec::from).collect();
            users.extend(users.is_empty().then(|| vec!["-".to_owned()]));
            users.into_iter().map(move |user| first.iter().chain(&user).map(cell).collect())
        });
        let held = output::table(&["GPU", "PCI", "memory in use", "held by", "user", "age", "share", "command"], rows);
        if self.waiting.is_empty() {
            return held + "\nNobody is waiting.\n";
        }
        let waiters =
            self.waiting.iter().map(|it| [it.gpus.to_string()].iter().chain(&it.task.cells()).map(cell).collect());
        format!(
            "{held}\n{}",
            output::table(
                &["GPUs wanted", "waiting task, the earliest first", "user", "age", "share", "command"],
                waiters
            )
        )
    }
}
