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

/// A rank's first process and all that its program has started, even if their parents have ended.
struct Family {
    rank: ProcessId,
    /// It was started just before the program was.
    watcher: ProcessId,
    table: ProcessTable,
    members: IndexSet<ProcessId>,
    /// The children that the first process had before it ran gpurun, as a shell has that runs its last command by `exec`.
    earlier_children: Vec<ProcessId>,
    /// The orphans that have been examined, and whether each is the rank's.
    orphans: HashMap<ProcessId, bool>,
}

impl Family {
    fn of(rank: ProcessId) -> Self {
        let watcher = ProcessId::this().unwrap_or(rank);
        let table = ProcessTable::read();
        let children = table.children(rank.pid).map(Ancestor::id);
        let earlier_children = children.filter(|child| child.birth_order() < watcher.birth_order()).collect();
        Self { rank, watcher, table, members: [rank].into(), earlier_children, orphans: HashMap::new() }
    }

    fn living(&mut self) -> Vec<ProcessId> {
        self.table.refresh();
        self.add_orphans();
        let tree = |top: &ProcessId| self.table.tree(top.pid).iter().map(Ancestor::id).collect::<Vec<_>>();
        let spared: IndexSet<_> = self.earlier_children.iter().flat_map(tree).collect();
        let mut living = IndexSet::new();
        for member in &self.members {
            if !living.contains(member) && member.living().is_some() {
                living.extend(tree(member));
            }
        }
        living.retain(|member| member.living().is_some() && !spared.contains(member));
        self.members = living;
        self.members.iter().copied().collect()
    }

    fn add_orphans(&mut self) {
        // The watcher is itself an orphan of the rank's, so its parent is the process that adopts the others.
        let adopted = self.table.children(getppid().as_raw());
        for orphan in adopted.filter(|orphan| orphan.id().birth_order() > self.watcher.birth_order()) {
            let is_in_ranks_group = || getpgid(Some(Pid::from_raw(orphan.pid))) == Ok(Pid::from_raw(self.rank.pid));
            let is_ranks = || self.earlier_children.is_empty() && is_in_ranks_group() || is_marked(orphan, self.rank);
            if *self.orphans.entry(orphan.id()).or_insert_with(is_ranks) {
                self.members.insert(orphan.id());
            }
        }
    }
}

/// Whether an `orphan` has inherited the variable that names `rank`.
fn is_marked(orphan: &Ancestor, rank: ProcessId) -> bool {
    let Some(env) = orphan.environment_unless_stuck() else { return false };
    // gpurun's own helpers end by themselves, and one that keeps an MPS daemon may serve other ranks too.
    !env.has(detach::MARK) && env.text(GUARDED).is_some_and(|ranks| ranks.split(',').any(|it| it.parse() == Ok(rank)))
}
