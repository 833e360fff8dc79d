//! The node's processes and their threads, from the real /proc.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use nix::unistd::{self, SysconfVar};

use crate::model::Cpu;
use crate::os::process::{self, Ancestor};
use crate::os::sysroot::{Sysroot, field};

/// Who started whom. A node has thousands of processes, so each is read only when it first appears.
#[derive(Default)]
pub(crate) struct ProcessTable {
    processes: BTreeMap<i32, Ancestor>,
    children: HashMap<i32, Vec<i32>>,
}

impl ProcessTable {
    pub(crate) fn read() -> Self {
        let mut table = Self::default();
        table.refresh();
        table
    }

    /// A table of one process and those above it.
    pub(crate) fn of_lineage(pid: i32) -> Self {
        Self { processes: process::lineage(pid).map(|it| (it.pid, it)).collect(), children: HashMap::new() }
    }

    pub(crate) fn refresh(&mut self) {
        let mut before = std::mem::take(&mut self.processes);
        let pids = Sysroot::new(None).numbered::<i32>("proc", "").into_iter();
        self.processes =
            pids.filter_map(|pid| Some((pid, before.remove(&pid).or_else(|| Ancestor::read(pid))?))).collect();
        self.children.clear();
        self.processes.values().for_each(|it| self.children.entry(it.parent_pid).or_default().push(it.pid));
    }

    /// A process and its descendants as they are now, each after its parent.
    pub(crate) fn tree(&self, pid: i32) -> Vec<Ancestor> {
        let mut found = Vec::new();
        let mut unread = vec![pid];
        while let Some(pid) = unread.pop() {
            let is_same = |now: &Ancestor| self.processes.get(&pid).is_some_and(|it| it.started == now.started);
            // The limit guards against a circle, which pids that were reused between two readings could make.
            if let Some(process) = Ancestor::read(pid).filter(|it| is_same(it) && found.len() < self.processes.len()) {
                found.push(process);
                unread.extend(self.children.get(&pid).into_iter().flatten().rev());
            }
        }
        found
    }

    /// The children that `pid` had when each first appeared in the table.
    pub(crate) fn children(&self, pid: i32) -> impl Iterator<Item = &Ancestor> {
        self.children.get(&pid).into_iter().flatten().filter_map(|child| self.processes.get(child))
    }

    /// The processes that this user may look into, each after its parent. For root that is all.
    pub(crate) fn visible(&self) -> Vec<Ancestor> {
        let me = unistd::geteuid();
        let is_mine = |it: &Ancestor| process::owner(it.pid) == Some(me.as_raw());
        let tops = self.processes.values().filter(|it| !self.processes.contains_key(&it.parent_pid));
        tops.flat_map(|top| self.tree(top.pid)).filter(|it| me.is_root() || is_mine(it)).collect()
    }

    /// Every user's processes, without the kernel's threads.
    pub(crate) fn of_all_users(&self) -> impl Iterator<Item = &Ancestor> {
        let is_kernels = |it: &Ancestor| it.name == "kthreadd" && it.parent_pid == 0;
        let parent = |it: &Ancestor| self.processes.get(&it.parent_pid);
        self.processes.values().filter(move |it| !is_kernels(it) && !parent(it).is_some_and(is_kernels))
    }

    /// From the parent of `process` upwards.
    pub(crate) fn ancestors<'a>(&'a self, process: &Ancestor) -> impl Iterator<Item = &'a Ancestor> + use<'a> {
        let parent = |it: &Ancestor| self.processes.get(&it.parent_pid);
        std::iter::successors(parent(process), move |it| parent(it)).take(self.processes.len())
    }
}

/// How long a thread has run, and how long it has waited for a CPU, since it started.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ThreadTimes {
    pub ran: Duration,
    pub waited: Duration,
}

/// A process's threads, by their ids. A kernel without CONFIG_SCHED_INFO shows none.
pub(crate) fn threads(pid: i32) -> Vec<(i32, ThreadTimes)> {
    let (proc, tasks) = (Sysroot::new(None), format!("proc/{pid}/task"));
    let times = |thread| {
        let line: String = proc.value(&format!("{tasks}/{thread}/schedstat"))?;
        let mut figures = line.split(' ').map(|nanoseconds| nanoseconds.parse().ok().map(Duration::from_nanos));
        Some((thread, ThreadTimes { ran: figures.next()??, waited: figures.next()?? }))
    };
    proc.numbered(&tasks, "").into_iter().filter_map(times).collect()
}

/// [`process::thread_state`] for each of a process's threads.
pub(crate) fn thread_states(pid: i32) -> Vec<(char, Cpu)> {
    let threads = Sysroot::new(None).numbered(&format!("proc/{pid}/task"), "");
    threads.into_iter().filter_map(|thread| process::thread_state(pid, thread)).collect()
}

/// The inode of each file that a process can write to through its memory.
pub(crate) fn inodes_mapped_for_writing(pid: i32) -> Vec<u64> {
    let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let inode = |line: &str| match line.split(' ').take(5).collect::<Vec<_>>()[..] {
        [_addresses, rights, _offset, _device, inode] if rights.contains('w') && rights.contains('s') => {
            inode.parse().ok()
        }
        _ => None,
    };
    String::from_utf8_lossy(&maps).lines().filter_map(inode).collect()
}

/// The links in /proc to all that a process has open for writing.
pub(crate) fn descriptors_for_writing(pid: i32) -> Vec<PathBuf> {
    let links = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    links
        .filter(|link| link.metadata().is_ok_and(|link| !link.permissions().readonly()))
        .map(|link| link.path())
        .collect()
}

pub(crate) fn resident_bytes(pid: i32) -> Option<u64> {
    let line: String = Sysroot::new(None).value(&format!("proc/{pid}/statm"))?;
    let pages: u64 = line.split(' ').nth(1)?.parse().ok()?;
    Some(pages * u64::try_from(unistd::sysconf(SysconfVar::PAGE_SIZE).ok()??).ok()?)
}

/// How much of a process's resident memory other processes have too. The kernel walks its page tables for this.
pub(crate) fn shared_bytes(pid: i32) -> Option<u64> {
    let sums = Sysroot::new(None).read(&format!("proc/{pid}/smaps_rollup")).ok()?;
    let kibibytes = |key| field(&sums, key)?.strip_suffix(" kB")?.parse::<u64>().ok();
    Some((kibibytes("Shared_Clean:")? + kibibytes("Shared_Dirty:")?) << 10)
}
