//! A rank's resident memory, with the pages that its processes share counted once.
//!
//! Only a walk of a process's page tables tells what it shares. That takes as long as the process is large, and holds up its
//! calls to `mmap`. So the largest process is counted whole and never walked, and the others are walked rarely.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use crate::discover::processes;
use crate::os::process::{Ancestor, ProcessId};

/// After walks that took some CPU time, the next come so many times that later.
const REST: u32 = 2000;

#[derive(Default)]
pub(super) struct MemoryMeter {
    /// How much each process shared when it was last walked.
    shared: HashMap<ProcessId, u64>,
    next_walk: Option<Instant>,
}

impl MemoryMeter {
    /// The bytes of the largest of a rank's `processes`, and those that each of the others has to itself.
    pub(super) fn read(&mut self, processes: &[Ancestor]) -> u64 {
        let resident = |process: &Ancestor| Some((processes::resident_bytes(process.pid)?, process.id()));
        let mut others: Vec<_> = processes.iter().filter_map(resident).collect();
        others.sort_unstable();
        let Some((largest, _)) = others.pop() else { return 0 };
        if self.next_walk.is_none_or(|due| Instant::now() >= due) {
            let start = cpu_time();
            self.shared = others.iter().map(|&(_, id)| (id, processes::shared_bytes(id.pid).unwrap_or(0))).collect();
            self.next_walk = Some(Instant::now() + cpu_time().saturating_sub(start) * REST);
        }
        // Until it has been walked, a new process is taken to share all that it came with, as it does after a fork.
        let private =
            |&(resident, id): &(u64, ProcessId)| resident.saturating_sub(*self.shared.entry(id).or_insert(resident));
        largest + others.iter().map(private).sum::<u64>()
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}
