//! The time for which a job has run, less that for which it was suspended.

use std::time::{Duration, SystemTime};

use super::verdict::{Schedule, Stops};
use crate::discover::processes::ProcessTable;
use crate::os::process::{ProcessId, lineage};
use crate::pipeline::watcher::Orders;

pub(super) struct RunningClock<'a> {
    orders: &'a Orders,
    schedule: Schedule,
    table: ProcessTable,
    stops: Stops,
}

impl<'a> RunningClock<'a> {
    pub(super) fn new(orders: &'a Orders, schedule: Schedule) -> Self {
        Self { orders, schedule, table: ProcessTable::default(), stops: Stops::default() }
    }

    /// Sleeps until the next look is due, and returns in how many ticks the job was not suspended.
    ///
    /// Ticks go by the time of day, so all guards of a job look at the same moments. They then judge before any of them
    /// acts, which matters because a warning or a dying rank may change the stall file.
    pub(super) fn wait_for_next_look(&mut self) -> u64 {
        let tick = self.schedule.tick.as_nanos();
        let pause = tick * u128::from(self.schedule.ticks_per_look);
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let last_look = now() / pause;
        let mut ticks = 0;
        loop {
            std::thread::sleep(Duration::from_nanos((tick - now() % tick) as u64));
            ticks += u64::from(!self.is_suspended());
            if now() / pause != last_look {
                return ticks;
            }
        }
    }

    pub(super) fn is_suspended(&mut self) -> bool {
        let rank = self.orders.rank;
        // Ctrl-Z may stop only the launcher, and with it the job's output.
        if lineage(rank.pid).skip(1).any(|above| above.id().is_stopped()) {
            return true;
        }
        self.table.refresh();
        let is_stopped = |rank: ProcessId| self.table.tree(rank.pid).iter().any(|process| process.id().is_stopped());
        let others = || self.orders.of_other_ranks().iter().map(|other| is_stopped(other.rank)).collect();
        self.stops.is_suspended(is_stopped(rank), others)
    }
}
