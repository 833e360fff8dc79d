//! What the stall guard concludes from what it saw. Nothing here reads a clock or a file.

use std::time::Duration;

use indexmap::IndexMap;

use super::super::activity::Activity;
use crate::config::intent::StallSpec;
use crate::model::text::join;
use crate::model::{OnStall, RankName};

/// How many times the path is looked at within the timeout. Thousands of ranks may be asking one server.
const LOOKS: u32 = 10;
/// The guard asks at least this often whether the job is suspended.
const LONGEST_TICK: Duration = Duration::from_secs(5);

/// The guard measures time by counting the ticks that it wakes for. Time in which it was itself frozen, or held up by a file
/// system, so never counts against the job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Schedule {
    pub tick: Duration,
    pub ticks_per_look: u64,
}

impl Schedule {
    pub(super) fn new(timeout: Duration) -> Self {
        let pause = (timeout / LOOKS).max(Duration::from_millis(1));
        let ticks = u32::try_from(pause.as_nanos().div_ceil(LONGEST_TICK.as_nanos())).unwrap_or(u32::MAX);
        Self { tick: pause / ticks, ticks_per_look: ticks.into() }
    }

    /// The ticks of the timeout, and of one look more, since a look that ends late leaves a short pause.
    fn patience(self) -> u64 {
        self.ticks_per_look * u64::from(LOOKS + 1)
    }
}

/// What one look at the stall path showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Seen {
    Change,
    NoChange,
    /// It has never existed, or cannot be read.
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Alive,
    Stalled,
    /// Nothing has been seen for the whole timeout. That says nothing about the job.
    Unseen,
}

/// For how many ticks the job has run while looks kept showing the same.
pub(super) struct Streak {
    schedule: Schedule,
    is_unseen: bool,
    ticks: u64,
}

impl Streak {
    pub(super) fn new(schedule: Schedule) -> Self {
        Self { schedule, is_unseen: true, ticks: 0 }
    }

    /// `ticks` are those since the last look in which the job was not suspended.
    pub(super) fn judge(&mut self, ticks: u64, seen: Seen) -> Verdict {
        let is_unseen = seen == Seen::Nothing;
        let goes_on = seen != Seen::Change && is_unseen == self.is_unseen;
        self.ticks = if goes_on { self.ticks + ticks } else { 0 };
        self.is_unseen = is_unseen;
        match seen {
            _ if self.ticks < self.schedule.patience() => Verdict::Alive,
            Seen::Nothing => Verdict::Unseen,
            Seen::Change | Seen::NoChange => Verdict::Stalled,
        }
    }
}

/// Tells a job that is suspended from one of which only some ranks are stopped.
#[derive(Default)]
pub(super) struct Stops {
    /// For how many ticks in a row this rank has been stopped while another ran.
    alone_for: u32,
}

impl Stops {
    /// Takes note of one tick. `is_stopped` is for the watched rank, and `each_rank` for all of the job's on this node.
    pub(super) fn is_suspended(&mut self, is_stopped: bool, each_rank: impl FnOnce() -> Vec<bool>) -> bool {
        if !is_stopped {
            self.alone_for = 0;
            return false;
        }
        let are_stopped = each_rank();
        if are_stopped.contains(&false) {
            self.alone_for = self.alone_for.saturating_add(1);
            return false;
        }
        // Where this rank hung the job, the others' guards may have ended them already. One tick proves nothing, since a
        // job's ranks are stopped one after another.
        are_stopped.len() > 1 || self.alone_for < 2
    }
}

/// What has stalled. `ranks` has the name and the activity of each of the node's ranks that the path is for, if they could be
/// seen in time. `pid` is the watched rank's.
pub(super) fn warning(spec: &StallSpec, pid: i32, ranks: &[(RankName, Activity)]) -> String {
    let mut by_activity = IndexMap::<Activity, Vec<RankName>>::new();
    for &(name, activity) in ranks {
        by_activity.entry(activity).or_default().push(name);
    }
    let groups = by_activity.iter().map(|(activity, names)| format!("{}: {activity}", join(names, ", ")));
    let outcome = match spec.action {
        OnStall::Abort if ranks.len() > 1 => "Ending them".into(),
        OnStall::Abort => format!("Ending process {pid}"),
        OnStall::Warn => "Cancel the job, or next time give --on-stall abort".into(),
    };
    let seconds = spec.timeout.as_secs_f64();
    let sentences = [format!("{} has not changed for {seconds} s", spec.path.display()), join(groups, "; "), outcome];
    join(sentences.iter().filter(|sentence| !sentence.is_empty()), ". ")
}

#[cfg(test)]
mod tests {
    use super::Seen::{Change, NoChange, Nothing};
    use super::Verdict::{Alive, Stalled, Unseen};
    use super::*;
    use crate::model::GlobalRank;

    #[test]
    fn a_tick_is_at_most_five_seconds_and_ten_looks_fill_the_timeout() {
        for (timeout, tick, ticks_per_look) in
            [(1000, 100, 1), (50_000, 5000, 1), (60_000, 3000, 2), (600_000, 5000, 12)]
        {
            let expected = Schedule { tick: Duration::from_millis(tick), ticks_per_look };
            assert_eq!(Schedule::new(Duration::from_millis(timeout)), expected);
        }
        assert!(!Schedule::new(Duration::from_nanos(1)).tick.is_zero());
    }

    #[test]
    fn a_job_has_stalled_once_it_has_run_for_the_timeout_without_a_change() {
        // So many looks, each after so many ticks of running. There are two ticks to a look.
        let cases: [(&str, &[_], Verdict); 11] = [
            ("not yet", &[(1, 0, Change), (10, 2, NoChange)], Alive),
            ("no change", &[(1, 0, Change), (11, 2, NoChange)], Stalled),
            (
                "a change restarts the wait",
                &[(1, 0, Change), (10, 2, NoChange), (1, 2, Change), (10, 2, NoChange)],
                Alive,
            ),
            ("a change after the verdict", &[(1, 0, Change), (11, 2, NoChange), (1, 2, Change)], Alive),
            ("suspended", &[(1, 0, Change), (10, 2, NoChange), (100, 0, NoChange)], Alive),
            ("still guarded", &[(1, 0, Change), (10, 2, NoChange), (100, 0, NoChange), (1, 2, NoChange)], Stalled),
            ("suspended for half of the time", &[(1, 0, Change), (21, 1, NoChange)], Alive),
            ("a path that may yet come", &[(10, 2, Nothing)], Alive),
            ("a path that never comes", &[(100, 2, Nothing)], Unseen),
            ("a path that comes late", &[(100, 2, Nothing), (1, 2, Change), (11, 2, NoChange)], Stalled),
            ("a server that was away", &[(1, 0, Change), (10, 2, NoChange), (9, 2, Nothing), (5, 2, NoChange)], Alive),
        ];
        for (case, looks, expected) in cases {
            let mut streak = Streak::new(Schedule::new(Duration::from_secs(100)));
            let each = looks.iter().flat_map(|&(looks, ticks, seen)| vec![(ticks, seen); looks]);
            assert_eq!(
                each.map(|(ticks, seen)| streak.judge(ticks, seen)).collect::<Vec<_>>().last(),
                Some(&expected),
                "{case}"
            );
        }
    }

    #[test]
    fn a_job_is_suspended_only_while_all_of_its_ranks_are_stopped() {
        // A word for each tick, with this rank's state first. The result has `s` for a tick of suspension.
        for (ticks, expected) in [
            ("R T T R", "-ss-"),
            ("RR TT TT RR", "-ss-"),
            ("RT TR TRT", "---"),
            ("TR TT T", "-ss"),
            ("TR T", "-s"),
            ("TR TR T T", "----"),
            ("TR TR TT TR", "--s-"),
            ("TR TR R T", "---s"),
        ] {
            let mut stops = Stops::default();
            let found = ticks.split(' ').map(|states| {
                let each_rank = || states.chars().map(|state| state == 'T').collect();
                if stops.is_suspended(states.starts_with('T'), each_rank) { 's' } else { '-' }
            });
            assert_eq!(found.collect::<String>(), expected, "{ticks}");
        }
    }

    #[test]
    fn the_warning_groups_the_ranks_by_activity_and_says_what_comes_next() {
        let activities = [Activity::Spinning, Activity::StuckInKernel, Activity::Spinning];
        let ranks: Vec<_> =
            activities.into_iter().enumerate().map(|(rank, it)| (RankName::Global(GlobalRank(rank)), it)).collect();
        for (action, outcome) in
            [(OnStall::Warn, "Cancel the job, or next time give --on-stall abort"), (OnStall::Abort, "Ending them")]
        {
            let spec = StallSpec { path: "out".into(), timeout: Duration::from_millis(1500), action };
            let facts = "out has not changed for 1.5 s. rank 0, rank 2: spinning; rank 1: stuck in the kernel";
            assert_eq!(warning(&spec, 7, &ranks), format!("{facts}. {outcome}"));
        }
    }
}
