//! A line that may be the first failure, with those like it that followed.

use std::collections::BTreeSet;

use super::context;
use super::origin::{Labelled, Labels};
use super::reading::Reading;
use super::sign::{self, Sign};
use crate::diagnose::explain::survival::{Alarms, PATIENCE_IF_KNOWN};
use crate::diagnose::logs::{Line, Position};
use crate::model::GlobalRank;

/// Where a line is from, as far as the line itself shows.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Source {
    pub labels: Labels,
    pub stated_rank: Option<GlobalRank>,
    pub host: Option<usize>,
}

pub(super) struct Failure<'a> {
    pub at: Position<'a>,
    /// Orders failures, also those of different files.
    pub number: usize,
    pub quotation: String,
    pub context: [Vec<String>; 2],
    pub source: Source,
    pub reading: Reading,
    /// Its message without the numbers, how many lines have the same, and where those are from.
    wording: String,
    pub lines: usize,
    pub repeaters: BTreeSet<Source>,
    /// Where it and all later ones of its sort are from.
    pub sources: BTreeSet<Source>,
    /// For as long as the job may yet turn out to have survived it.
    pub doubt: Option<Doubt>,
}

pub(super) struct Doubt {
    /// It, and the errors that have followed it.
    alarms: Alarms,
    patience: usize,
    /// Whether the end of the log is not enough to confirm it.
    needs_an_ending: bool,
}

impl<'a> Failure<'a> {
    pub(super) fn new(line: &Line<'_, 'a>, number: usize, quotation: &str, source: Source, reading: Reading) -> Self {
        let doubt =
            |patience| Doubt { alarms: Alarms::at(line.at.line), patience, needs_an_ending: reading.is_warning };
        Self {
            at: line.at,
            number,
            quotation: quotation.trim().into(),
            context: context::around(line, source.labels),
            source,
            reading,
            wording: wording(quotation),
            lines: 0,
            repeaters: BTreeSet::new(),
            sources: BTreeSet::new(),
            doubt: reading.patience().map(doubt),
        }
    }

    pub(super) fn count(&mut self, text: &str, source: Source) {
        self.sources.insert(source);
        let is_same = wording(text) == self.wording;
        self.lines += usize::from(is_same);
        // Ranks say in several ways that they have lost a peer.
        if is_same || self.reading.may_follow && source.stated_rank.or(source.labels.worker).is_some() {
            self.repeaters.insert(source);
        }
    }

    /// Has it count only if something else shows that the job failed.
    pub(super) fn require_an_ending(&mut self) {
        let patience = self.reading.patience().unwrap_or(PATIENCE_IF_KNOWN);
        self.doubt = Some(Doubt { alarms: Alarms::at(self.at.line), patience, needs_an_ending: true });
    }

    /// Keeps it in view until this `line`.
    pub(super) fn prolong(&mut self, line: usize) {
        if let Some(doubt) = &mut self.doubt {
            doubt.alarms.add(line);
        }
    }

    /// Whether the job has printed much that is ordinary between it and this `line`.
    pub(super) fn is_left_behind(&self, line: usize) -> bool {
        self.doubt.as_ref().is_some_and(|doubt| doubt.alarms.are_left_behind(line, doubt.patience))
    }

    /// Whether the program has worked on after it, if on this `line` it succeeds or is cancelled. A batch script may report
    /// success right after a failure, and Python prints what it had buffered after a traceback.
    pub(super) fn is_outlived_at(&self, line: usize) -> bool {
        let least = if self.reading.is_exception { 20 } else { 3 };
        self.doubt.as_ref().is_some_and(|doubt| doubt.alarms.are_left_behind(line, least))
    }

    /// Whether a `later` line is more telling, and the job has evidently gone on after this one. It has if it prints this all
    /// along, if it worked until it was cancelled, or if a rank still runs after a complaint of Slurm's.
    pub(super) fn gives_way_to(&self, later: &Reading, text: &str, line: usize) -> bool {
        let is_routine = self.doubt.as_ref().is_some_and(|doubt| doubt.alarms.are_routine(line, doubt.patience));
        let is_telling = later.sign == Sign::Fatal || later.is_known || sign::is_cancellation(text);
        let is_slurms = ["srun:", "slurmstepd"].iter().any(|name| self.quotation.contains(name));
        let has_launched = self.doubt.is_some() && is_slurms && !self.reading.is_known && !later.is_launchers;
        let ran_until_cancelled = sign::is_cancellation(text) && !self.is_weighty() && self.is_outlived_at(line);
        is_telling && (has_launched || ran_until_cancelled || is_routine && wording(text) != self.wording)
    }

    /// Takes note of a `later` sign. The job may survive that too, and otherwise it has failed.
    pub(super) fn note(&mut self, later: &Reading, line: usize) {
        let is_confirmed_by_echo = later.sign == Sign::Echo && (self.reading.sign != Sign::Echo || later.is_launchers);
        // Ranks that lose each other while they shut down confirm nothing, however fatal that is to them.
        let needs_an_ending = self.doubt.as_ref().is_some_and(|doubt| doubt.needs_an_ending);
        if needs_an_ending && later.is_in_shutdown && later.may_follow {
            return self.prolong(line);
        }
        match (&mut self.doubt, later.patience()) {
            (Some(doubt), Some(patience)) if !is_confirmed_by_echo => {
                doubt.alarms.add(line);
                if later.sign == Sign::Fatal {
                    doubt.patience = doubt.patience.max(patience);
                    doubt.needs_an_ending = false;
                }
            }
            _ => self.doubt = None,
        }
    }

    /// Whether a file that ends with this `line` shows that the job went on after it.
    pub(super) fn was_survived_by_the_end(&self, line: usize) -> bool {
        self.doubt.as_ref().is_some_and(|it| it.needs_an_ending || it.alarms.were_survived(line, it.patience))
    }
}

/// The words of a message that hold no digit. Ranks repeat those, each with its own numbers, addresses and host.
fn wording(line: &str) -> String {
    let words = Labelled::of(line).message.split_whitespace();
    words.filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect()
}
