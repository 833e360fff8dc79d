//! Counting the later tasks that are served before a waiter, so that none waits for ever.

use std::collections::HashSet;

use super::Look;
use crate::os::process::ProcessId;

/// A task that so many later ones have overtaken is overdue.
const LIMIT: usize = 10;

#[derive(Default)]
pub(crate) struct Overtakes {
    /// The processes that do not count, as they were there first.
    excused: HashSet<ProcessId>,
    overtakers: HashSet<ProcessId>,
    has_looked: bool,
}

impl Overtakes {
    /// Takes note of a look that found an obstacle. `was_first_of_user` says whether, until this look, the waiter had no
    /// predecessor.
    pub(crate) fn observe(&mut self, look: &Look, was_first_of_user: bool) {
        self.excused.extend(&look.earlier);
        // Count overtakes only for a user's first waiter, and not for the holders that it found on arrival.
        let counts = self.has_looked && was_first_of_user;
        for holder in &look.holders {
            if counts && !self.excused.contains(&holder.process) {
                self.overtakers.insert(holder.process);
            } else {
                self.excused.insert(holder.process);
            }
        }
        self.has_looked = true;
    }

    pub(crate) fn is_overdue(&self) -> bool {
        self.overtakers.len() >= LIMIT
    }

    /// Every process that was seen holding a GPU, or waiting earlier.
    pub(crate) fn seen(&self) -> impl Iterator<Item = &ProcessId> {
        self.excused.iter().chain(&self.overtakers)
    }
}
