//! Ending the processes of a stalled rank.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indexmap::IndexSet;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid, getppid};

use crate::discover::processes::ProcessTable;
use crate::os::process::{Ancestor, ProcessId};
use crate::os::{detach, wait};
use crate::pipeline::watcher::GUARDED;

/// From TERM to KILL.
const GRACE: Duration = Duration::from_secs(10);
/// Meanwhile the rank's new processes are looked for this often.
const SEARCH_INTERVAL: Duration = Duration::from_millis(200);
/// For how long KILL is repeated while new processes keep appearing.
const KILL_LIMIT: Duration = Duration::from_secs(5);
/// Reading the environment of a process that hangs in a driver can hang too.
const READ_LIMIT: Duration = Duration::from_secs(1);

/// It is locked while a rank is being ended. The watcher stays for that, even past the rank's first process.
#[derive(Default)]
pub(crate) struct Abort(Mutex<()>);

impl Abort {
    /// Sends TERM to all processes of `rank`, and later KILL to those that remain or have been started since.
    pub(super) fn end(&self, rank: ProcessId) {
        let _is_under_way = self.0.lock();
        let mut family = Family::of(rank);
        let members = family.living();
        send(Signal::SIGTERM, &members);
        // A stopped process takes no signal but KILL until it is continued.
        send(Signal::SIGCONT, &members);

        let deadline = Instant::now() + GRACE;
        while let Some(&member) = family.living().first()
            && let Some(time_left) = deadline.checked_duration_since(Instant::now())
        {
            wait::for_an_end(&[member], &[], time_left.min(SEARCH_INTERVAL));
        }
        // A process may start another just before it is killed, and one that is stuck in a driver outlives KILL.
        let mut killed = IndexSet::new();
        while Instant::now() < deadline + KILL_LIMIT {
            let new: Vec<_> = family.living().into_iter().filter(|&member| killed.insert(member)).collect();
            if new.is_empty() {
                break;
            }
            send(Signal::SIGKILL, &new);
        }
    }

    /// Returns at once unless a rank is being ended.
    pub(crate) fn wait_for_its_end(&self) {
        drop(self.0.lock());
    }
}

fn send(signal: Signal, processes: &[ProcessId]) {
    for process in processes.iter().filter(|process| process.living().is_some()) {
        // It may have ended since.
        let _ = kill(Pid::from_raw(process.pid), signal);
    }
}

/// A rank's first process and all that descend from it, even if their parents have ended.
struct Family {
    rank: ProcessId,
    table: ProcessTable,
    members: IndexSet<ProcessId>,
    /// The orphans that have been examined, and whether each is the rank's.
    orphans: HashMap<ProcessId, bool>,
}

impl Family {
    fn of(rank: ProcessId) -> Self {
        Self { rank, table: ProcessTable::default(), members: [rank].into(), orphans: HashMap::new() }
    }

    fn living(&mut self) -> Vec<ProcessId> {
        self.table.refresh();
        // The watcher is itself an orphan of the rank's, so its parent is the process that adopts the others.
        let adopted = self.table.children(getppid().as_raw());
        for orphan in adopted.filter(|orphan| orphan.started >= self.rank.started()) {
            if *self.orphans.entry(orphan.id()).or_insert_with(|| descends_from(self.rank, orphan)) {
                self.members.insert(orphan.id());
            }
        }
        let mut living = IndexSet::new();
        for member in &self.members {
            if !living.contains(member) && member.living().is_some() {
                living.extend(self.table.tree(member.pid).iter().map(Ancestor::id));
            }
        }
        living.retain(|member| member.living().is_some());
        self.members = living;
        self.members.iter().copied().collect()
    }
}

/// Whether an `orphan` is in the process group that `rank` leads, or has inherited the variable that names it.
fn descends_from(rank: ProcessId, orphan: &Ancestor) -> bool {
    if getpgid(Some(Pid::from_raw(orphan.pid))) == Ok(Pid::from_raw(rank.pid)) {
        return true;
    }
    let orphan = orphan.clone();
    let Some(env) = wait::at_most(READ_LIMIT, move || orphan.environment()).flatten() else { return false };
    // gpurun's own helpers end by themselves, and one that keeps an MPS daemon may serve other ranks too.
    !env.has(detach::MARK) && env.text(GUARDED).is_some_and(|ranks| ranks.split(',').any(|it| it.parse() == Ok(rank)))
}
