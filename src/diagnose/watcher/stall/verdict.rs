//! What the stall guard concludes from what it saw. Nothing here reads a clock or a file.

use std::time::Duration;

use indexmap::IndexMap;

use crate::config::intent::StallSpec;
use crate::model::OnStall;
use crate::model::text::join;

/// What was found at the stall path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PathState {
    Missing,
    /// A number that changes when the file does, or anything below the directory.
    Fingerprint(u64),
    TooManyFiles,
}

/// One look at the stall path, which can take long on a network file system. Times count from the guard's start.
#[derive(Clone, Copy, Debug)]
pub(super) struct Look {
    pub began: Duration,
    pub ended: Duration,
    pub state: PathState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LastChange {
    state: PathState,
    /// When the first look that found this state ended.
    seen: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// With what the next look is to be compared with.
    Alive(LastChange),
    Stalled,
    TooManyFiles,
}

/// A job has stalled once the path is known to have stayed the same for `timeout`. That is the time from the end of the
/// look that saw its last change to the start of this one, so a slow look never counts against the job.
pub(super) fn judge(last_change: Option<LastChange>, look: Look, timeout: Duration) -> Verdict {
    if look.state == PathState::TooManyFiles {
        return Verdict::TooManyFiles;
    }
    match last_change {
        Some(last) if last.state == look.state => {
            let unchanged_for = look.began.saturating_sub(last.seen);
            if unchanged_for >= timeout { Verdict::Stalled } else { Verdict::Alive(last) }
        }
        _ => Verdict::Alive(LastChange { state: look.state, seen: look.ended }),
    }
}

/// What a stalled rank is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub(super) enum Activity {
    #[display("stopped")]
    Stopped,
    #[display("stuck in the kernel")]
    StuckInKernel,
    #[display("spinning")]
    Spinning,
    #[display("asleep")]
    Asleep,
}

impl Activity {
    /// `states` has the letter of proc(5) for each of the rank's threads. `busy_threads` is `None` where the kernel does not
    /// tell how long threads ran, and then only their states are left to go by.
    pub(super) fn of(states: &[char], busy_threads: Option<usize>) -> Self {
        let is_spinning = match busy_threads {
            Some(threads) => threads > 0,
            None => states.contains(&'R'),
        };
        if states.contains(&'T') || states.contains(&'t') {
            Self::Stopped
        } else if states.contains(&'D') {
            Self::StuckInKernel
        } else if is_spinning {
            Self::Spinning
        } else {
            Self::Asleep
        }
    }
}

/// The warning about a stall. `ranks` has the name and the activity of each of the node's ranks.
pub(super) fn warning(spec: &StallSpec, ranks: &[(String, Activity)]) -> String {
    let mut by_activity = IndexMap::<Activity, Vec<&str>>::new();
    for (name, activity) in ranks {
        by_activity.entry(*activity).or_default().push(name);
    }
    let groups = by_activity.iter().map(|(activity, names)| format!("{}: {activity}", names.join(", ")));
    let outcome = match spec.action {
        OnStall::Abort => "Ending this node's ranks",
        OnStall::Warn => "Cancel the job, or next time give --on-stall abort",
    };
    let seconds = spec.timeout.as_secs_f64();
    format!("{} has not changed for {seconds} s. {}. {outcome}", spec.path.display(), join(groups, "; "))
}

#[cfg(test)]
mod tests {
    use super::PathState::{Fingerprint, Missing, TooManyFiles};
    use super::*;

    /// The verdict after each look, under a timeout of 60 s. A look is the seconds at which it began and ended, and its state.
    fn verdicts(looks: &[(u64, u64, PathState)]) -> String {
        let mut last_change = None;
        let mut verdicts = Vec::new();
        for &(began, ended, state) in looks {
            let look = Look { began: Duration::from_secs(began), ended: Duration::from_secs(ended), state };
            verdicts.push(match judge(last_change, look, Duration::from_secs(60)) {
                Verdict::Alive(change) => {
                    last_change = Some(change);
                    "alive"
                }
                Verdict::Stalled => "stalled",
                Verdict::TooManyFiles => "too-many",
            });
        }
        verdicts.join(" ")
    }

    #[test]
    fn a_job_has_stalled_once_the_path_is_known_to_have_stayed_the_same_for_the_timeout() {
        const A: PathState = Fingerprint(1);
        const B: PathState = Fingerprint(2);
        let cases: [(&str, &[_], &str); 11] = [
            ("no change", &[(0, 0, A), (30, 30, A), (59, 59, A), (60, 60, A)], "alive alive alive stalled"),
            (
                "a change restarts the wait",
                &[(0, 0, A), (50, 50, B), (109, 109, B), (110, 110, B)],
                "alive alive alive stalled",
            ),
            ("a change that is seen late", &[(0, 0, A), (500, 500, B)], "alive alive"),
            ("a change back is a change", &[(0, 0, A), (30, 30, B), (90, 90, A)], "alive alive alive"),
            ("a late first look", &[(500, 500, A), (559, 559, A)], "alive alive"),
            ("a slow first look", &[(0, 100, A), (106, 106, A), (160, 160, A)], "alive alive stalled"),
            ("a slow later look", &[(0, 0, A), (6, 100, A), (106, 106, A)], "alive alive stalled"),
            ("a path that never appears", &[(0, 0, Missing), (60, 60, Missing)], "alive stalled"),
            ("a path that comes and goes", &[(0, 0, Missing), (60, 60, A), (120, 120, Missing)], "alive alive alive"),
            ("too many files at first", &[(0, 0, TooManyFiles)], "too-many"),
            ("too many files later", &[(0, 0, A), (60, 60, TooManyFiles)], "alive too-many"),
        ];
        for (case, looks, expected) in cases {
            assert_eq!(verdicts(looks), expected, "{case}");
        }
    }

    #[test]
    fn a_ranks_activity_is_that_of_its_most_telling_thread() {
        for (states, busy_threads, expected) in [
            ("SS", Some(0), Activity::Asleep),
            ("SR", Some(0), Activity::Asleep),
            ("SS", Some(1), Activity::Spinning),
            ("SR", None, Activity::Spinning),
            ("SS", None, Activity::Asleep),
            ("", None, Activity::Asleep),
            ("RD", Some(1), Activity::StuckInKernel),
            ("RDT", Some(1), Activity::Stopped),
            ("St", Some(0), Activity::Stopped),
        ] {
            let activity = Activity::of(&Vec::from_iter(states.chars()), busy_threads);
            assert_eq!(activity, expected, "{states} {busy_threads:?}");
        }
    }

    #[test]
    fn the_warning_groups_the_ranks_by_activity_and_says_what_comes_next() {
        let activities = [Activity::Spinning, Activity::StuckInKernel, Activity::Spinning];
        let ranks: Vec<_> = activities.into_iter().enumerate().map(|(rank, it)| (format!("rank {rank}"), it)).collect();
        for (action, outcome) in [
            (OnStall::Warn, "Cancel the job, or next time give --on-stall abort"),
            (OnStall::Abort, "Ending this node's ranks"),
        ] {
            let spec = StallSpec { path: "out".into(), timeout: Duration::from_millis(1500), action };
            let facts = "out has not changed for 1.5 s. rank 0, rank 2: spinning; rank 1: stuck in the kernel";
            assert_eq!(warning(&spec, &ranks), format!("{facts}. {outcome}"));
        }
    }
}
