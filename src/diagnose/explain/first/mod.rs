//! The first failure in a log, whether or not its kind is known. Most of a failed job's log is other ranks' echoes.
//!
//! This file sorts the lines, and keeps the first of each sort. An error stays in doubt until something shows that the job has
//! failed, and is set aside if the job goes on instead. `choice.rs` then picks among the sorts.

mod choice;
mod context;
mod failure;
mod harmless;
mod nodes;
mod origin;
mod reading;
mod report;
mod sign;
mod stall;

use std::collections::BTreeSet;

pub(super) use self::choice::Outcome;
use self::failure::{Failure, Source};
use self::nodes::Nodes;
use self::origin::{Ending, Labelled, Labels};
pub(super) use self::reading::Known;
use self::reading::Reading;
pub(super) use self::report::FirstFailure;
use self::sign::Sign;
pub(super) use self::sign::{is_time_limit, words};
use self::stall::StallStacks;
use super::search::WordHit;
use crate::diagnose::logs::{Line, Position};
use crate::model::{GlobalRank, hosts};
use crate::report::messages::StallLine;
use crate::report::whereabouts;

/// After this many lines with a sign, only a first fatal one is looked for. A log of nothing else is then still read fast.
const EXAMINED_LIMIT: usize = 500_000;
/// What comes within so many lines of the program's saying that it has succeeded is taken for a part of its shutting down.
const SHUTDOWN: usize = 50;
/// It is in gpurun's own warning of a stall.
const STALLED: &str = "warning [stalled]";

#[derive(Default)]
pub(super) struct Failures<'a> {
    /// The first of each sort. `lost_peer` is an error that a rank also prints when another has failed, and `last_words` a
    /// complaint beside the first ending.
    error: Option<Failure<'a>>,
    lost_peer: Option<Failure<'a>>,
    last_words: Option<Failure<'a>>,
    ending: Option<Failure<'a>>,
    echo: Option<Failure<'a>>,
    /// An error that was set aside.
    survived: Option<Failure<'a>>,
    /// The ranks whose first sign was an echo, or the loss of a peer. Whatever else they print follows from that.
    echoing: BTreeSet<Labels>,
    /// The last line of a traceback, if that was judged when the traceback began.
    judged: Option<Position<'a>>,
    /// The last line of this file that tells of success, and the last of the shutdown after it.
    success: Option<usize>,
    shutdown: Option<usize>,
    aborted_at: Option<Position<'a>>,
    stacks: StallStacks,
    nodes: Nodes,
    examined: usize,
}

/// What a line calls itself, from the least alarming up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    /// A warning, or a message that says that the program goes on.
    Warning,
    /// A warning of a library that gives its errors that name too.
    WarningOrError,
    Error,
    /// gpurun's own warning of a stall.
    Stall,
}

impl Level {
    pub(super) fn of(line: &[u8]) -> Self {
        let text = context::text(line, 0);
        let message = Labelled::of(&text).message;
        if message.contains(STALLED) {
            Self::Stall
        } else if harmless::is_warning(message) {
            Self::Warning
        } else if harmless::is_error_called_warning(message) {
            Self::WarningOrError
        } else {
            Self::Error
        }
    }
}

impl<'a> Failures<'a> {
    pub(super) fn add(&mut self, line: &Line<'_, 'a>, words: &[WordHit], known: Option<Known>) {
        if sign::may_be_of_stall(words) && self.add_stall_line(line) {
            return;
        }
        let worded = sign::of_words(line.text, words);
        let sign = reading::combined(known, worded);
        if sign.is_none() && sign::tells_of_success(line.text, words) {
            self.success = Some(line.at.line);
            self.shutdown = self.success;
            self.set_aside(|it| it.is_outlived_at(line.at.line));
        } else if sign.is_none() && sign::tells_of_start(words) {
            self.shutdown = None;
        }
        // A line that the catalogue calls harmless may still say which rank has ended.
        if !self.is_worth_examining(sign.or(worded).map(|(sign, _)| sign), words) {
            return;
        }
        self.examined += 1;
        let text = context::text(line.text, 0);
        let labelled = Labelled::of(&text);
        let mut source = self.source_of(&labelled);
        let mut reading = sign.and_then(|sign| Reading::of(line, &labelled, sign, known));
        if let Some(ending) = Ending::of(&labelled, context::earlier(line, labelled.labels)) {
            source.stated_rank = ending.only_rank();
            source.host = ending.host.as_deref().map(|host| self.nodes.add_host(host));
            let may_be_own_failure = self.nodes.add_ending(ending, labelled.labels);
            let place = sign.map_or(0, |(_, place)| place);
            let sign = if may_be_own_failure { Sign::Ended } else { Sign::Echo };
            reading = Some(Reading { is_launchers: true, ..Reading::of_sign(sign, place) });
        } else if let (Some(reading), Some(rank)) = (reading, source.stated_rank)
            && (reading.sign == Sign::Ended || reading.sign == Sign::Fatal && text.contains("See Backtrace."))
        {
            self.nodes.add_abort(rank);
        }
        if let Some(reading) = reading
            && self.judged != Some(line.at)
        {
            self.add_sign(line, reading, source);
        }
    }

    /// Whether the program said just before that it had succeeded. A launcher that speaks then is starting the next program.
    pub(super) fn is_in_shutdown(&self, line: &Line<'_, '_>) -> bool {
        self.shutdown.is_some_and(|last| line.at.line <= last + SHUTDOWN)
            && !sign::is_launchers(Labelled::of(&context::text(line.text, 0)).message)
    }

    /// The last line of the current file that tells of success.
    pub(super) fn last_success(&self) -> Option<usize> {
        self.success
    }

    fn is_worth_examining(&self, sign: Option<Sign>, words: &[WordHit]) -> bool {
        if self.examined < EXAMINED_LIMIT {
            return sign.is_some() || sign::names_ranks(words);
        }
        let has_fatal_error =
            self.error.as_ref().is_some_and(|it| it.doubt.is_none() || it.reading.sign == Sign::Fatal);
        let has_failure = has_fatal_error || self.ending.is_some();
        !has_failure && sign.is_some_and(|sign| sign != Sign::Error)
    }

    /// Also notes where the rank ran, if the line says.
    fn source_of(&mut self, line: &Labelled<'_>) -> Source {
        let value = |key: &str| line.message.split(' ').find_map(|word| word.strip_prefix(key));
        if line.message.contains(whereabouts::MARK)
            && let (Some(host), Some(Ok(rank))) = (value("host="), value("rank=").map(str::parse))
            && hosts::is_name(host)
        {
            self.nodes.add_task(rank, host);
        }
        if let Some(host) = line.lost_host() {
            self.nodes.add_lost(host);
        }
        let host = line.stated_host().map(|host| self.nodes.add_host(host));
        Source { labels: line.labels, stated_rank: line.stated_rank(), host }
    }

    fn add_sign(&mut self, line: &Line<'_, 'a>, reading: Reading, source: Source) {
        let Reading { sign, may_follow, .. } = reading;
        if sign == Sign::Opening {
            return self.add_opening(line, source);
        }
        let is_in_shutdown = !reading.is_launchers && self.is_in_shutdown(line);
        if is_in_shutdown {
            self.shutdown = Some(line.at.line);
            // Ranks that are done leave without waiting for each other.
            if sign == Sign::Echo {
                return;
            }
        }
        let reading = Reading { is_in_shutdown, ..reading };
        let quotation = context::text(line.text, reading.place);
        self.set_aside(|it| it.is_left_behind(line.at.line) || it.gives_way_to(&reading, &quotation, line.at.line));
        for earlier in [&mut self.error, &mut self.lost_peer, &mut self.echo].into_iter().flatten() {
            earlier.note(&reading, line.at.line);
        }

        let labels = source.labels;
        let slot = match sign {
            Sign::Error | Sign::Fatal if may_follow => &mut self.lost_peer,
            _ if self.echoing.contains(&labels) => &mut self.echo,
            Sign::Echo => &mut self.echo,
            Sign::Ended => &mut self.ending,
            Sign::Opening | Sign::Error | Sign::Fatal => &mut self.error,
        };
        let is_new = slot.is_none();
        let failure = slot.get_or_insert_with(|| Failure::new(line, self.examined, &quotation, source, reading));
        failure.count(&quotation, source);
        if is_new && is_in_shutdown && (sign == Sign::Error || may_follow) {
            failure.require_an_ending();
        }
        let has_failed = self.error.as_ref().is_some_and(|it| it.sources.contains(&source));
        if (sign == Sign::Echo || may_follow) && labels != Labels::default() && !has_failed {
            self.echoing.insert(labels);
        }
        if is_new && sign == Sign::Ended && self.error.is_none() && self.lost_peer.is_none() {
            self.add_last_words(line, labels.task.or(source.stated_rank));
        }
    }

    /// Takes the exception that a traceback ends with, since a program's own exceptions can have any name.
    fn add_opening(&mut self, line: &Line<'_, 'a>, source: Source) {
        // An error just before it only announces it.
        self.error.take_if(|it| it.doubt.is_some() && !it.is_weighty() && it.at.line + 1 == line.at.line);
        let Some(last) = context::exception_after(line, source.labels).and_then(|distance| line.ahead(distance)) else {
            return self.add_sign(line, Reading::of_sign(Sign::Ended, 0), source);
        };
        let text = context::text(last.text, 0);
        let message = Labelled::of(&text).message;
        if sign::is_exception(message) || message.contains("what():") {
            // That line has a sign of its own. An error before the traceback stays in view until then.
            self.set_aside(|it| it.is_left_behind(line.at.line));
            [&mut self.error, &mut self.lost_peer].into_iter().flatten().for_each(|it| it.prolong(last.at.line));
        } else if !context::is_ignored_exception(&last, source.labels) {
            let sign = sign::in_view_of(message, Sign::Fatal).unwrap_or(Sign::Fatal);
            self.add_sign(&last, Reading { is_exception: true, ..Reading::of_sign(sign, 0) }, source);
            self.judged = Some(last.at);
        }
    }

    fn add_last_words(&mut self, line: &Line<'_, 'a>, rank: Option<GlobalRank>) {
        let Some((number, text)) = context::last_words(line, rank) else { return };
        let source = self.source_of(&Labelled::of(&text));
        let mut failure = Failure::new(line, self.examined, &text, source, Reading::of_sign(Sign::Error, 0));
        failure.at.line = number;
        failure.context = [Vec::new(), vec![context::text(line.text, 0)]];
        failure.count(&text, source);
        self.last_words = Some(failure);
    }

    /// Returns whether the line is one of those with which gpurun reports a stall.
    fn add_stall_line(&mut self, line: &Line<'_, 'a>) -> bool {
        let text = String::from_utf8_lossy(line.text);
        let Some((host, stall_line)) = StallLine::parse(&text) else { return false };
        self.examined += 1;
        self.set_aside(|it| it.is_left_behind(line.at.line));
        match stall_line {
            StallLine::Stacks(stacks) => self.stacks.add(host, stacks),
            StallLine::Warning(message) => {
                // A node warns again of the same file only if the job had gone on.
                if self.stacks.has_warning(host, message) {
                    self.set_aside(|it| it.doubt.is_some() && it.is_stall());
                }
                self.stacks.add_warning(host, message);
                // A job that then hangs for so long was not ended by some error of unknown kind.
                self.set_aside(|it| it.doubt.is_some() && !it.is_weighty() && !it.is_stall());
                let is_abort = message.rsplit(". ").next().is_some_and(|last| last.starts_with("Ending "));
                if is_abort {
                    self.aborted_at.get_or_insert(line.at);
                }
                let reading = Reading::of_sign(if is_abort { Sign::Fatal } else { Sign::Error }, 0);
                if self.ending.is_none() && self.lost_peer.is_none() {
                    self.add_sign(line, Reading { is_launchers: true, ..reading }, Source::default());
                }
            }
        }
        self.error.iter_mut().for_each(|it| it.prolong(line.at.line));
        true
    }

    /// Sets aside those errors that the job `has_survived`.
    fn set_aside(&mut self, has_survived: impl Fn(&Failure<'a>) -> bool) {
        let [error, lost_peer, echo] =
            [&mut self.error, &mut self.lost_peer, &mut self.echo].map(|slot| slot.take_if(|it| has_survived(it)));
        if lost_peer.is_some() || echo.is_some() {
            self.echoing.clear();
        }
        if error.as_ref().is_some_and(Failure::is_stall) {
            self.stacks = StallStacks::default();
        } else if let Some(error) = error
            && (error.is_weighty() || !self.survived.as_ref().is_some_and(Failure::is_weighty))
        {
            // The latest is the likeliest to matter after all.
            self.survived = Some(error);
        }
    }

    pub(super) fn end_file(&mut self, lines: usize) {
        self.set_aside(|it| it.was_survived_by_the_end(lines));
        [&mut self.error, &mut self.lost_peer, &mut self.echo].into_iter().flatten().for_each(|it| it.doubt = None);
        self.success = None;
        self.shutdown = None;
    }

    pub(super) fn first(&self) -> Option<FirstFailure> {
        Some(FirstFailure::new(self.choose()?, &self.nodes, &self.stacks))
    }
}
