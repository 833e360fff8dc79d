//! The first failure in a log, whether or not its kind is known. Most of a failed job's log is other ranks' echoes.
//!
//! A rank's own error is preferred to a report that it has ended, and that to an echo. An error counts only if it is of
//! a kind that ends a process, or if the job or the log ends soon after it.

mod context;
mod nodes;
mod origin;
mod report;
mod sign;

use std::collections::BTreeSet;

use self::nodes::Nodes;
use self::origin::{Ending, Labelled, Labels};
pub(super) use self::report::FirstFailure;
use self::sign::Sign;
pub(super) use self::sign::words;
use super::search::WordHit;
use crate::config::profile::symptom::Role;
use crate::diagnose::logs::{Line, Position};
use crate::model::{GlobalRank, hosts};
use crate::report::whereabouts;

/// An error was survived if this many lines without a sign of failure follow it. A known one gets more.
const SURVIVED: usize = 20;
const SURVIVED_IF_KNOWN: usize = 200;
/// After this many lines with a sign, only a first fatal one is looked for. A log of nothing else is then still read fast.
const EXAMINED_LIMIT: usize = 500_000;

/// What the catalogue says of a line. The least counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Known {
    /// With its place in the line.
    As(Role, usize),
    Harmless,
}

/// Where a line is from, as far as the line itself shows.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    labels: Labels,
    stated_rank: Option<GlobalRank>,
    host: Option<usize>,
}

/// A failure, and those that followed it.
struct Failure<'a> {
    at: Position<'a>,
    quotation: String,
    context: [Vec<String>; 2],
    source: Source,
    /// Its message without the numbers, how many lines have the same, and where those are from.
    wording: String,
    lines: usize,
    repeaters: BTreeSet<Source>,
    /// Where it and all later errors are from.
    sources: BTreeSet<Source>,
    is_known: bool,
    /// The last line with a sign of failure, for as long as the job may have survived this one.
    unconfirmed_since: Option<usize>,
}

#[derive(Default)]
pub(super) struct Failures<'a> {
    /// The first of each sort, from the most telling down. `last_words` is a complaint beside the first ending.
    error: Option<Failure<'a>>,
    last_words: Option<Failure<'a>>,
    ending: Option<Failure<'a>>,
    survived: Option<Failure<'a>>,
    echo: Option<Failure<'a>>,
    /// The ranks whose first sign was an echo. Whatever else they print follows from that.
    echoing: BTreeSet<Labels>,
    /// The last line of a traceback, if that was judged when the traceback began.
    judged: Option<Position<'a>>,
    nodes: Nodes,
    examined: usize,
}

impl<'a> Failures<'a> {
    pub(super) fn add(&mut self, line: &Line<'_, 'a>, words: &[WordHit], known: Option<Known>) {
        let sign = combined(known, sign::of_words(line.text, words));
        if !self.is_worth_examining(sign.map(|(sign, _)| sign), words) {
            return;
        }
        self.examined += 1;
        let text = context::text(line.text, 0);
        let labelled = Labelled::of(&text);
        let is_known = matches!(known, Some(Known::As(Role::Cause | Role::General, _)));
        let mut source = self.source_of(&labelled);
        let place = sign.map_or(0, |(_, place)| place);
        let mut sign = sign.and_then(|(sign, _)| sign::in_view_of(labelled.message, sign));
        if let Some(ending) = Ending::of(&labelled, context::earlier(line, labelled.labels)) {
            source.stated_rank = ending.only_rank();
            source.host = ending.host.as_deref().map(|host| self.nodes.add_host(host));
            let may_be_own_failure = self.nodes.add_ending(ending, labelled.labels);
            sign = Some(if may_be_own_failure { Sign::Ended } else { Sign::Echo });
        } else if sign == Some(Sign::Ended)
            && let Some(rank) = source.stated_rank
        {
            self.nodes.add_abort(rank);
        }
        if let Some(sign) = sign
            && self.judged != Some(line.at)
        {
            self.add_sign(line, place, sign, source, is_known);
        }
    }

    fn is_worth_examining(&self, sign: Option<Sign>, words: &[WordHit]) -> bool {
        if self.examined < EXAMINED_LIMIT {
            return sign.is_some() || sign::names_ranks(words);
        }
        let has_confirmed_error = self.error.as_ref().is_some_and(|error| error.unconfirmed_since.is_none());
        let has_failure = has_confirmed_error || self.ending.is_some();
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
        let host = line.stated_host().map(|host| self.nodes.add_host(host));
        Source { labels: line.labels, stated_rank: line.stated_rank(), host }
    }

    fn add_sign(&mut self, line: &Line<'_, 'a>, place: usize, sign: Sign, source: Source, is_known: bool) {
        let labels = source.labels;
        if sign == Sign::Opening {
            return self.add_opening(line, source);
        }
        if sign == Sign::Fatal && context::is_ignored_exception(line, labels) {
            return;
        }
        self.set_aside_if_survived(line.at.line);
        if let Some(error) = &mut self.error
            && error.unconfirmed_since.is_some()
        {
            // The job may survive a further error too. Any other sign shows that it has failed.
            error.unconfirmed_since = if sign == Sign::Error { Some(line.at.line) } else { None };
        }
        let has_failed = self.error.as_ref().is_some_and(|it| it.sources.contains(&source));
        if sign == Sign::Echo && labels != Labels::default() && !has_failed {
            self.echoing.insert(labels);
        }
        let slot = match sign {
            _ if self.echoing.contains(&labels) => &mut self.echo,
            Sign::Echo => &mut self.echo,
            Sign::Ended => &mut self.ending,
            Sign::Opening | Sign::Error | Sign::Fatal => &mut self.error,
        };
        let quotation = context::text(line.text, place);
        let is_new = slot.is_none();
        let failure = slot.get_or_insert_with(|| Failure::new(line, &quotation, source, is_known));
        failure.count(&quotation, source);
        if is_new && sign == Sign::Error {
            failure.unconfirmed_since = Some(line.at.line);
        }
        if is_new && sign == Sign::Ended && self.error.is_none() {
            self.add_last_words(line, labels.task.or(source.stated_rank));
        }
    }

    /// Takes the exception that a traceback ends with, since a program's own exceptions can have any name.
    fn add_opening(&mut self, line: &Line<'_, 'a>, source: Source) {
        // An error just before it only announces it.
        self.error.take_if(|it| it.unconfirmed_since.is_some() && !it.is_known && it.at.line + 1 == line.at.line);
        match context::exception_after(line, source.labels).and_then(|distance| line.ahead(distance)) {
            Some(last) if sign::is_exception(Labelled::of(&context::text(last.text, 0)).message) => {
                // That line has a sign of its own. An error before the traceback stays in view until then.
                self.set_aside_if_survived(line.at.line);
                if let Some(Failure { unconfirmed_since: Some(since), .. }) = &mut self.error {
                    *since = last.at.line;
                }
            }
            Some(last) => {
                let sign = sign::in_view_of(Labelled::of(&context::text(last.text, 0)).message, Sign::Fatal);
                self.add_sign(&last, 0, sign.unwrap_or(Sign::Fatal), source, false);
                self.judged = Some(last.at);
            }
            None => self.add_sign(line, 0, Sign::Ended, source, false),
        }
    }

    fn add_last_words(&mut self, line: &Line<'_, 'a>, rank: Option<GlobalRank>) {
        let Some((number, text)) = context::last_words(line, rank) else { return };
        let source = self.source_of(&Labelled::of(&text));
        let at = Position { line: number, ..line.at };
        let context = [Vec::new(), vec![context::text(line.text, 0)]];
        let mut failure = Failure { at, context, ..Failure::new(line, &text, source, false) };
        failure.count(&text, source);
        self.last_words = Some(failure);
    }

    fn set_aside_if_survived(&mut self, line: usize) {
        let is_survived = |it: &mut Failure<'_>| {
            let quiet_lines = if it.is_known { SURVIVED_IF_KNOWN } else { SURVIVED };
            it.unconfirmed_since.is_some_and(|since| line.saturating_sub(since) > quiet_lines)
        };
        let Some(error) = self.error.take_if(is_survived) else { return };
        let has_known_one = self.survived.as_ref().is_some_and(|earlier| earlier.is_known);
        if !has_known_one {
            self.survived = Some(error);
        }
    }

    pub(super) fn end_file(&mut self, lines: usize) {
        self.set_aside_if_survived(lines);
        if let Some(error) = &mut self.error {
            error.unconfirmed_since = None;
        }
    }

    pub(super) fn first(&self) -> Option<FirstFailure> {
        // Other ranks can go on printing for long after one has failed, so such an error is still the best lead.
        let has_failed = self.ending.is_some() || self.echo.is_some();
        let from_most_telling = [
            self.error.as_ref(),
            self.survived.as_ref().filter(|error| error.is_known),
            self.last_words.as_ref(),
            self.ending.as_ref(),
            self.survived.as_ref().filter(|_| has_failed),
            self.echo.as_ref(),
        ];
        let first = from_most_telling.into_iter().flatten().next()?;
        Some(FirstFailure::new(first, &self.nodes))
    }
}

impl<'a> Failure<'a> {
    fn new(line: &Line<'_, 'a>, quotation: &str, source: Source, is_known: bool) -> Self {
        Self {
            at: line.at,
            quotation: quotation.trim().into(),
            context: context::around(line, source.labels),
            source,
            wording: wording(quotation),
            lines: 0,
            repeaters: BTreeSet::new(),
            sources: BTreeSet::new(),
            is_known,
            unconfirmed_since: None,
        }
    }

    fn count(&mut self, text: &str, source: Source) {
        self.sources.insert(source);
        if wording(text) == self.wording {
            self.lines += 1;
            self.repeaters.insert(source);
        }
    }
}

/// The sign of a line, and where in it that is, by the catalogue and by its wording.
fn combined(known: Option<Known>, worded: Option<(Sign, usize)>) -> Option<(Sign, usize)> {
    match (known, worded) {
        (Some(Known::Harmless), _) => None,
        (Some(Known::As(Role::Follows, place)), Some((Sign::Fatal, _))) => Some((Sign::Echo, place)),
        (Some(Known::As(Role::Follows, place)), _) => Some((Sign::Ended, place)),
        (Some(Known::As(_, place)), None | Some((Sign::Ended | Sign::Opening, _))) => Some((Sign::Error, place)),
        (_, worded) => worded,
    }
}

/// The words of a message that hold no digit. Ranks repeat those, each with its own numbers, addresses and host.
fn wording(line: &str) -> String {
    let words = Labelled::of(line).message.split_whitespace();
    words.filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect()
}
