//! A rank's CPU time, including that of threads and processes which came or went between two looks.
//!
//! The times of single threads are exact, but can be compared only for threads that both looks saw. A script that runs
//! one short command after another has none of those at work. The kernel's totals for whole processes miss nothing of
//! that, but are coarse, and fall when a child is orphaned.

use std::time::Duration;

use crate::os::process::{self, Ancestor};

/// How far the rise of one process's total can be off, through the kernel's rounding.
const ROUNDING: Duration = Duration::from_millis(40);

#[derive(Default)]
pub(super) struct CpuTimeMeter {
    /// The highest total so far. A look can miss a child that is just passing its time on to its parent, and the next
    /// look must not take that time for new.
    highest: Option<Duration>,
}

impl CpuTimeMeter {
    /// The CPU time of a rank's `processes` since the last look. `of_threads` is that of the threads which both looks saw.
    pub(super) fn read(&mut self, processes: &[Ancestor], of_threads: Option<Duration>) -> Option<Duration> {
        let total: Duration = processes.iter().filter_map(|it| process::cpu_time_with_children(it.pid)).sum();
        let of_processes = total.saturating_sub(self.highest.unwrap_or(total));
        self.highest = self.highest.max(Some(total));
        let of_threads = of_threads?;
        let misses_some = of_processes > of_threads + ROUNDING * processes.len() as u32;
        Some(if misses_some { of_processes } else { of_threads })
    }
}
