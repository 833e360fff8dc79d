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
use std::time::{Duration, Instant};

pub(super) use self::abort::Abort;
use self::changes::{Care, StallPath, Unsuitable};
use self::clock::RunningClock;
use self::verdict::{Schedule, Seen, Streak, Verdict};
use self::writers::Writers;
use super::Watcher;
use super::examiner::{Examined, Question};
use super::log::Log;
use crate::config::intent::StallSpec;
use crate::diagnose::finding::Finding;
use crate::diagnose::running::remedy;
use crate::diagnose::stacks::{Grouping, Member};
use crate::model::{Code, OnStall};
use crate::os::wait;
use crate::pipeline::watcher::Ties;
use crate::report::messages;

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
        if let Err(why) = self.guard() {
            self.cannot_guard(why, "Name another file in --stall-file.");
        }
    }

    /// Acts on each stall, until it has ended the rank. A job that was only slow for once may still hang later.
    fn guard(self) -> Result<(), Unsuitable> {
        let schedule = Schedule::new(self.spec.timeout);
        let mut clock = RunningClock::new(self.watcher, schedule);
        let mut path = StallPath::new(self.spec.path.as_ref());
        let mut streak = Streak::new(schedule);
        streak.judge(0, path.look(Care::Quick)?);
        // Finding out what the ranks do takes time, so one more look must then confirm the stall.
        let mut suspects: Option<Vec<Examined>> = None;
        let mut is_unseen = false;
        let mut stalls = 0;
        let mut has_warned = false;
        loop {
            let ticks = clock.wait_for_next_look();
            let look = clock.latest_look();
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
            has_warned = has_warned && seen != Seen::Change;
            let verdict = match streak.judge(ticks, seen) {
                Verdict::Stalled if has_warned || clock.is_held_up() => Verdict::Alive,
                verdict => verdict,
            };
            if let Some(cleared) = suspects.take_if(|_| verdict != Verdict::Stalled) {
                self.log_stacks(&cleared, true);
            }
            match (verdict, suspects.take()) {
                (Verdict::Alive, _) => {}
                (Verdict::Unseen, _) if is_unseen => {}
                (Verdict::Unseen, _) => {
                    is_unseen = true;
                    self.cannot_guard(why_unseen, "Check --stall-file, or create the file before the launch.");
                }
                (Verdict::Stalled, Some(ranks)) => {
                    stalls += 1;
                    has_warned = true;
                    self.act(&ranks, stalls);
                    if self.spec.action == OnStall::Abort {
                        return Ok(());
                    }
                }
                (Verdict::Stalled, None)
                    if path.allow_for(&wait::at_most(READ_LIMIT, Writers::read).unwrap_or_default()) =>
                {
                    streak.judge(0, Seen::Change);
                }
                (Verdict::Stalled, None) => {
                    suspects = Some(if self.is_heard() { self.examine() } else { Vec::new() });
                    // Once any rank is ended, the others' stacks change or are lost. So all guards allow each other the whole
                    // time, on every node, and confirm the stall with the same look.
                    if self.watcher.orders.ties != Ties::None {
                        clock.skip_looks(look, self.watcher.examination_limit());
                    }
                }
            }
        }
    }

    fn cannot_guard(self, why: impl Display, remedy: &'static str) {
        let message = format!("{} {why}, so gpurun cannot detect a stall", self.spec.path.display());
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

    /// Whether a stall would be printed or logged. If not, there is no reason to attach to a rank.
    fn is_heard(self) -> bool {
        let Watcher { orders, printer, log, .. } = self.watcher;
        let is_logged = log.is_some() && !orders.silenced.contains(&Code::Stalled);
        self.spec.action == OnStall::Abort || printer.is_wanted(Code::Stalled) || is_logged
    }

    /// `number` counts the job's stalls.
    fn act(self, ranks: &[Examined], number: usize) {
        let Watcher { orders, printer, abort, .. } = self.watcher;
        let activities: Vec<_> = ranks.iter().filter_map(|rank| Some((rank.name, rank.activity?))).collect();
        let warning = verdict::warning(self.spec, orders.rank.pid, &activities);
        let members = ranks.iter().map(|rank| Member { name: rank.name, host: "", stack: &rank.stack });
        let stacks = Grouping::of(members).out_of(ranks.iter().find_map(|rank| rank.local_size)).lines(false);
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
            let path = BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.spec.path);
            let event = format!("stalled-{path:x}-{number}");
            let is_wanted = ends_rank || printer.is_wanted(Code::Stalled);
            if is_wanted && (orders.ties == Ties::None || printer.is_first_on_node(&event)) {
                messages::tell_of_stall(&warning, &stacks);
            }
        });
        if ends_rank {
            abort.end(orders.rank);
        }
    }

    /// Examines the node's ranks that have this stall path, and logs the stacks of this guard's own.
    ///
    /// Each watcher attaches only to its own ranks, and the others ask it.
    fn examine(self) -> Vec<Examined> {
        let watcher = self.watcher;
        let deadline = Instant::now() + watcher.examination_limit();
        let mut others = wait::at_most(READ_LIMIT, || watcher.orders.of_other_ranks()).unwrap_or_default();
        others.retain(|(_, orders)| orders.spec.stall.as_ref().is_some_and(|spec| spec.path == self.spec.path));
        let questions: Vec<_> = others.iter().map(|&(other, _)| Question::to(other)).collect();

        let mut ranks = watcher.examine();
        // They are logged before the stall is confirmed, since the launcher may kill this watcher once any other has acted.
        self.log_stacks(&ranks, false);
        for ((_, orders), question) in others.iter().zip(questions) {
            ranks.extend(question.answer(deadline).unwrap_or_else(|| vec![Examined::silent(orders.name, orders.rank)]));
        }
        // A rank may be watched twice, by a gpurun inside another.
        ranks.sort_unstable_by_key(|rank| (rank.name, rank.pid));
        ranks.dedup_by_key(|rank| rank.pid);
        ranks
    }

    fn log_stacks(self, ranks: &[Examined], refuted: bool) {
        let own: Vec<_> = ranks.iter().filter_map(|rank| Some((rank.who.clone()?, rank.stack.clone()))).collect();
        self.log(move |log| log.write_stacks(own, refuted));
    }
}
