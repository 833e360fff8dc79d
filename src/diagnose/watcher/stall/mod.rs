//! The stall guard: a live job keeps changing a file, or something in a directory.
//!
//! Each guard judges only its own rank, and signals only that rank's processes. Ranks that share a file come to the same
//! verdict by themselves.

mod abort;
mod changes;
mod clock;
mod verdict;
mod writers;

use std::fmt::Display;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

pub(super) use self::abort::Abort;
use self::changes::{Care, StallPath, Unsuitable};
use self::clock::RunningClock;
use self::verdict::{Activity, Schedule, Seen, Streak, Verdict};
use self::writers::Writers;
use super::Watcher;
use super::log::Log;
use super::warning_printer::WarningPrinter;
use crate::config::intent::StallSpec;
use crate::diagnose::finding::Finding;
use crate::diagnose::running::remedy;
use crate::diagnose::running::sample::Sample;
use crate::diagnose::running::sampler::Sampler;
use crate::discover::gpu_use::GpuUse;
use crate::discover::processes;
use crate::model::{Code, OnStall};
use crate::os::process::lineage;
use crate::os::wait;
use crate::pipeline::watcher::Ties;

/// For how long the ranks are watched to tell what they are doing.
const SAMPLE_TIME: Duration = Duration::from_millis(300);
/// For reading the files of processes, which can hang if those do.
const READ_LIMIT: Duration = Duration::from_secs(5);
/// How long the guard of one of several ranks leaves the others for their last look.
const COURTESY: Duration = Duration::from_secs(2);
/// For a warning or a line of the log. Standard error may be a pipe that nobody reads, and a file system may be what hangs.
const WRITE_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct StallGuard {
    pub watcher: &'static Watcher,
    pub spec: &'static StallSpec,
}

impl StallGuard {
    pub(super) fn run(self) {
        match self.wait_for_stall() {
            Ok(ranks) => self.act(verdict::warning(self.spec, self.watcher.orders.rank.pid, &ranks)),
            Err(why) => self.cannot_guard(why, "Name another file in --stall-file."),
        }
    }

    /// Returns what the ranks are doing, once they have stalled.
    fn wait_for_stall(self) -> Result<Vec<(String, Activity)>, Unsuitable> {
        let schedule = Schedule::new(self.spec.timeout);
        let mut clock = RunningClock::new(self.watcher, schedule);
        let mut path = StallPath::new(self.spec.path.as_ref());
        let mut streak = Streak::new(schedule);
        streak.judge(0, path.look(Care::Quick)?);
        // Finding out what the ranks do takes time, so one more look must then confirm the stall.
        let mut suspects = None;
        let mut is_unseen = false;
        loop {
            let ticks = clock.wait_for_next_look();
            let mut seen = path.look(if suspects.is_some() { Care::Thorough } else { Care::Quick })?;
            let mut why_unseen = "does not exist or cannot be read";
            // Only the node that writes to the old file could follow it, and the others must not end the job meanwhile.
            if self.watcher.orders.ties == Ties::AcrossNodes && path.was_rotated() {
                seen = Seen::Nothing;
                why_unseen = "has been renamed or removed";
            }
            if is_unseen && seen != Seen::Nothing {
                is_unseen = false;
                self.log(|log| log.write_refutation(Code::NotWatched));
            }
            match (streak.judge(ticks, seen), suspects.take()) {
                (Verdict::Alive, _) => {}
                (Verdict::Unseen, _) if is_unseen => {}
                (Verdict::Unseen, _) => {
                    is_unseen = true;
                    self.cannot_guard(why_unseen, "Check the path in --stall-file.");
                }
                (Verdict::Stalled, _) if clock.is_held_up() => {}
                (Verdict::Stalled, Some(ranks)) => return Ok(ranks),
                (Verdict::Stalled, None)
                    if path.allow_for(&wait::at_most(READ_LIMIT, Writers::read).unwrap_or_default()) =>
                {
                    streak.judge(0, Seen::Change);
                }
                (Verdict::Stalled, None) => {
                    suspects = Some(wait::at_most(READ_LIMIT, move || self.activities()).flatten().unwrap_or_default());
                }
            }
        }
    }

    fn cannot_guard(self, why: impl Display, remedy: &'static str) {
        let message = format!("{} {why}, so no stall can be noticed", self.spec.path.display());
        let warning = format!("{message}. {remedy}");
        if !self.watcher.orders.silenced.contains(&Code::NotWatched) {
            self.log(move |log| log.write_finding(&Finding::new(Code::NotWatched, message, remedy), None));
        }
        wait::at_most(WRITE_LIMIT, move || self.watcher.printer.warn(Code::NotWatched, &warning));
    }

    fn log(self, write: impl FnOnce(&Log) + Send + 'static) {
        if let Some(log) = &self.watcher.log {
            wait::at_most(WRITE_LIMIT, move || write(log));
        }
    }

    /// The time that can be spent between two looks without missing the second.
    fn half_a_tick(self) -> Duration {
        Schedule::new(self.spec.timeout).tick / 2
    }

    fn act(self, warning: String) {
        let Watcher { orders, printer, abort, .. } = self.watcher;
        if orders.ties != Ties::None {
            std::thread::sleep(COURTESY.min(self.half_a_tick()));
        }
        let ends_rank = self.spec.action == OnStall::Abort;
        if ends_rank || !orders.silenced.contains(&Code::Stalled) {
            let finding = Finding::new(Code::Stalled, warning.clone(), remedy::of(Code::Stalled));
            self.log(move |log| log.write_finding(&finding, None));
        }
        wait::at_most(WRITE_LIMIT, move || {
            // A node's ranks that share a path share one warning.
            let event = format!("stalled-{:x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.spec.path));
            let is_wanted = ends_rank || printer.is_wanted(Code::Stalled);
            if is_wanted && (orders.ties == Ties::None || printer.is_first_on_node(&event)) {
                WarningPrinter::print(Code::Stalled, &warning);
            }
        });
        if ends_rank {
            abort.end(orders.rank);
        }
    }

    /// The name and the activity of each of the node's ranks that has this stall path.
    fn activities(self) -> Option<Vec<(String, Activity)>> {
        let Watcher { orders, .. } = self.watcher;
        let has_this_path = |spec: &Option<StallSpec>| spec.as_ref().is_some_and(|spec| spec.path == self.spec.path);
        let others = orders.of_other_ranks().into_iter().filter(|other| has_this_path(&other.spec.stall));
        let guarded: Vec<_> = others.map(|other| other.rank).chain([orders.rank]).collect();

        let mut sampler = Sampler::without_gpus(self.watcher.root()).ok()?;
        let mut look = || {
            let (mut ranks, _) = self.watcher.ranks(&mut sampler.table, guarded.len() > 1);
            let is_guarded = |pid| lineage(pid).any(|process| guarded.contains(&process.id()));
            ranks.retain(|rank| rank.processes.iter().any(|process| is_guarded(process.pid)));
            sampler.look(ranks, &GpuUse::default())
        };
        look();
        std::thread::sleep(SAMPLE_TIME.min(self.half_a_tick()));
        Some(look().iter().map(|sample| (sample.name(), activity(sample))).collect())
    }
}

fn activity(sample: &Sample) -> Activity {
    let threads = sample.of.processes.iter().flat_map(|process| processes::thread_states(process.pid));
    let states: Vec<_> = threads.map(|(state, _)| state).collect();
    Activity::of(&states, sample.busy_threads())
}
