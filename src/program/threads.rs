//! The threads that a program's arguments ask for.

use super::arguments::Arguments;
use super::entry::Entry;

#[derive(Debug, Default)]
pub(crate) struct ThreadNeeds {
    /// How many threads the process runs, where its arguments say.
    pub total: Option<usize>,
    pub omp_default: OmpDefault,
    /// The option with which it binds its threads itself, if it was given.
    pub pins: Option<String>,
    /// For a program that checks OMP_NUM_THREADS: the number that it must equal, and the one that it must divide.
    omp_equals: Option<usize>,
    omp_divides: Option<usize>,
}

/// What becomes of a profile's OMP_NUM_THREADS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum OmpDefault {
    #[default]
    Keep,
    Drop,
    /// Each of so many teams takes that many threads.
    Divide(usize),
}

impl ThreadNeeds {
    pub(super) fn of(entry: &Entry, arguments: Arguments<'_>) -> Self {
        let [each, teams, total] = [&entry.threads, &entry.teams, &entry.total_threads].map(|it| arguments.count(it));
        let omp_default = match teams {
            _ if !entry.checks_omp => OmpDefault::Keep,
            _ if each.or(total).is_some() => OmpDefault::Drop,
            Some(teams @ 2..) => OmpDefault::Divide(teams),
            // It would choose the number of teams, and refuses to once the variable has chosen their size.
            None if !entry.teams.is_empty() => OmpDefault::Drop,
            _ => OmpDefault::Keep,
        };
        let per_team = each.or_else(|| total?.checked_div(teams?));
        Self {
            total: total.or(each.map(|each| each * teams.unwrap_or(1))).or(teams),
            omp_default,
            pins: entry.pins.iter().find(|option| arguments.has(&[option])).cloned(),
            omp_equals: per_team.filter(|_| entry.checks_omp),
            omp_divides: total.filter(|_| entry.checks_omp),
        }
    }

    /// Whether the program starts with OMP_NUM_THREADS set to `threads`.
    pub(crate) fn accepts_omp(&self, threads: usize) -> bool {
        self.omp_equals.is_none_or(|it| it == threads) && self.omp_divides.is_none_or(|it| it.is_multiple_of(threads))
    }
}
