//! What a stalled rank is doing, by the states of its threads.

use serde::{Deserialize, Serialize};

use crate::diagnose::running::sample::Sample;
use crate::discover::processes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Display)]
pub(crate) enum Activity {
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
    pub(super) fn of_rank(sample: &Sample) -> Self {
        let threads = sample.of.processes.iter().flat_map(|process| processes::thread_states(process.pid));
        let states: Vec<_> = threads.map(|(state, _)| state).collect();
        Self::of(&states, sample.busy_threads())
    }

    /// `states` has the letter of proc(5) for each of the rank's threads. `busy_threads` is `None` where the kernel does not
    /// tell how long threads ran, and then only their states are left to go by.
    fn of(states: &[char], busy_threads: Option<usize>) -> Self {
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

#[cfg(test)]
mod tests {
    use super::*;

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
}
