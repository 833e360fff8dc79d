//! The time for which a job has run, less that for which it was suspended or was waiting for a claim.

use std::time::{Duration, SystemTime};

use super::super::Watcher;
use super::verdict::{Schedule, Stops};
use crate::discover::processes::ProcessTable;
use crate::launcher::{self, RunningRank};
use crate::os::process::{Ancestor, lineage};
use crate::peers::claims::board::Board;
use crate::peers::claims::entry::Kind;
use crate::pipeline::watcher::Ties;

pub(super) struct RunningClock<'a> {
    watcher: &'a Watcher,
    schedule: Schedule,
    table: ProcessTable,
    stops: Stops,
}

impl<'a> RunningClock<'a> {
    pub(super) fn new(watcher: &'a Watcher, schedule: Schedule) -> Self {
        Self { watcher, schedule, table: ProcessTable::default(), stops: Stops::default() }
    }

    /// Sleeps until the next look is due, and returns in how many ticks the job could run.
    ///
    /// Ticks go by the time of day, so all guards of a job look at the same moments. They then judge before any of them
    /// acts, which matters because a warning or a dying rank may change the stall file.
    pub(super) fn wait_for_next_look(&mut self) -> u64 {
        let tick = self.schedule.tick.as_nanos();
        let last_look = self.latest_look();
        let mut ticks = 0;
        loop {
            std::thread::sleep(Duration::from_nanos((tick - now() % tick) as u64));
            ticks += u64::from(!self.is_held_up());
            if self.latest_look() != last_look {
                return ticks;
            }
        }
    }

    /// The number of the last look that has been due. All guards of a job number their looks alike.
    pub(super) fn latest_look(&self) -> u128 {
        now() / self.pause()
    }

    /// Sleeps through the looks that are due within `time` of that `look`.
    pub(super) fn skip_looks(&self, look: u128, time: Duration) {
        let last_skipped = look + time.as_nanos() / self.pause();
        // The middle of a tick is safely after that look, and before the next.
        let end = last_skipped * self.pause() + self.schedule.tick.as_nanos() / 2;
        let left = Duration::from_nanos(end.saturating_sub(now()) as u64);
        // The time of day may have been set back.
        std::thread::sleep(left.min(time + self.schedule.tick));
    }

    /// From one look to the next, in nanoseconds.
    fn pause(&self) -> u128 {
        self.schedule.tick.as_nanos() * u128::from(self.schedule.ticks_per_look)
    }

    pub(super) fn is_held_up(&mut self) -> bool {
        self.table.refresh();
        let own = self.table.tree(self.watcher.orders.rank.pid);
        self.is_suspended(&own) || self.waits_for_gpus(&own)
    }

    /// `own` are the rank's processes.
    fn is_suspended(&mut self, own: &[Ancestor]) -> bool {
        let Watcher { orders, .. } = self.watcher;
        // The watcher's own debugger stops them for a moment.
        if self.watcher.examiner.is_attached() {
            return false;
        }
        // Ctrl-Z may stop only the launcher, and with it the job's output.
        let is_below_a_stop = |pid| lineage(pid).skip(1).any(|above| above.id().is_stopped());
        if is_below_a_stop(orders.rank.pid) {
            return true;
        }
        let has_a_stop = |processes: &[Ancestor]| processes.iter().any(|process| process.id().is_stopped());
        let each_rank = || {
            let (mut ranks, _) = self.watcher.ranks(&mut self.table, orders.ties != Ties::None);
            // The watcher takes ranks that gpurun has not placed for one, as under `gpurun -- mpirun`.
            let inner = launcher::ranks_among(&self.table, own);
            if inner.len() > 1 {
                ranks.extend(inner);
            }
            ranks.iter().map(|rank: &RunningRank| has_a_stop(&rank.processes) || is_below_a_stop(rank.pid())).collect()
        };
        self.stops.is_suspended(has_a_stop(own), each_rank)
    }

    /// Whether the rank has started tasks that queue under `--claim`, and none that holds a GPU.
    fn waits_for_gpus(&self, own: &[Ancestor]) -> bool {
        if !own.iter().any(|process| process.name.contains("gpurun")) {
            return false;
        }
        let board = Board::new(&self.watcher.root());
        let mut entries = board.entries().unwrap_or_default();
        entries.retain(|entry| own.iter().any(|it| it.id() == entry.process) && board.verify(entry).is_some());
        let has = |is_of_kind: fn(&Kind) -> bool| entries.iter().any(|entry| is_of_kind(&entry.kind));
        has(|kind| matches!(kind, Kind::Waiting { .. })) && !has(|kind| matches!(kind, Kind::Holding { .. }))
    }
}

/// The time of day, in nanoseconds.
fn now() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()
}
