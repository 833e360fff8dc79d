//! Which of the catalogue's failures a log shows, and what else in it tells their causes apart.

use std::collections::HashSet;
use std::path::PathBuf;

use indexmap::IndexMap;
use memchr::memmem;

use super::first::{self, Failures, Known};
use crate::config::profile::Symptom;
use crate::diagnose::logs::{self, Line, Matcher, Position};
use crate::model::Result;
use crate::report::whereabouts::MARK;

/// How much of a line on each side of a pattern's longest part is matched against the rest of it, and is quoted.
const CONTEXT: usize = 100;
/// How much of a line is searched for a sign, or for what cancels a message. It is more than any whereabouts take.
const WIDE_CONTEXT: usize = 4000;

/// What a pattern stands for, by places in the catalogue and among a symptom's cases.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Meaning {
    Message(usize),
    Cancels(usize),
    Sign(usize, usize),
}

pub(super) struct Found<'a> {
    pub first: Position<'a>,
    last: Position<'a>,
    pub quotation: String,
    pub lines: usize,
}

#[derive(Default)]
pub(super) struct Scan<'a> {
    /// By place in the catalogue, earliest first.
    pub found: IndexMap<usize, Found<'a>>,
    pub seen: HashSet<Meaning>,
    pub has_text: bool,
    pub failures: Failures<'a>,
}

/// A pattern of the catalogue, and the part of it that is searched for.
struct Pattern<'c> {
    meaning: Meaning,
    text: &'c str,
    part: &'c str,
}

pub(super) fn scan<'a>(files: &'a [PathBuf], catalogue: &[(String, Symptom)]) -> Result<Scan<'a>> {
    let pattern = |(meaning, text)| Some(Pattern { meaning, text, part: longest_part(text)? });
    let patterns: Vec<_> = patterns(catalogue).filter_map(pattern).collect();
    let (parts, words): (Vec<_>, _) = (patterns.iter().map(|it| it.part).collect(), first::words());
    let (of_catalogue, of_words) = (Matcher::new(&parts), Matcher::of_words(&words));
    let mut scan = Scan::default();
    for file in logs::inputs(files) {
        let lines = logs::search(file, [&of_catalogue, &of_words], |line, [hits, words]| {
            let known = hits.iter().filter_map(|hit| scan.add(line, hit.start, &patterns[hit.needle], catalogue)).min();
            scan.failures.add(line, words, known);
        })?;
        scan.failures.end_file(lines);
        scan.has_text |= lines > 0;
    }
    scan.found.retain(|&kind, _| !scan.seen.contains(&Meaning::Cancels(kind)));
    Ok(scan)
}

impl<'a> Scan<'a> {
    /// Records what the line shows, if it holds the whole of a pattern whose longest part is at `start`.
    fn add(
        &mut self,
        &Line { text, at, .. }: &Line<'_, 'a>,
        start: usize,
        pattern: &Pattern<'_>,
        catalogue: &[(String, Symptom)],
    ) -> Option<Known> {
        let around =
            |reach: usize| &text[start.saturating_sub(reach)..text.len().min(start + pattern.part.len() + reach)];
        let Meaning::Message(kind) = pattern.meaning else {
            if !self.seen.contains(&pattern.meaning) && holds(around(WIDE_CONTEXT), pattern.text) {
                self.seen.insert(pattern.meaning);
            }
            return None;
        };
        let (symptom, is_counted) = (&catalogue[kind].1, self.found.get(&kind).is_some_and(|it| it.last == at));
        if is_counted || !holds(around(CONTEXT), pattern.text) || is_ours(&text[..start]) {
            return None;
        }
        if symptom.unless_line.iter().any(|it| holds(around(WIDE_CONTEXT), it)) {
            return Some(Known::Harmless);
        }
        let quotation = || String::from_utf8_lossy(around(CONTEXT)).trim().into();
        let first_of_kind = || Found { first: at, last: at, quotation: quotation(), lines: 0 };
        let found = self.found.entry(kind).or_insert_with(first_of_kind);
        (found.last, found.lines) = (at, found.lines + 1);
        Some(if self.seen.contains(&Meaning::Cancels(kind)) { Known::Harmless } else { Known::As(symptom.role, start) })
    }
}

fn patterns(catalogue: &[(String, Symptom)]) -> impl Iterator<Item = (Meaning, &str)> {
    catalogue.iter().enumerate().flat_map(|(kind, (_, symptom))| {
        let signs = symptom.cases.iter().enumerate().map(move |(case, it)| (Meaning::Sign(kind, case), &it.sign));
        let lists = [(Meaning::Message(kind), &symptom.message), (Meaning::Cancels(kind), &symptom.unless_log)];
        lists.into_iter().chain(signs).flat_map(|(meaning, list)| list.iter().map(move |text| (meaning, text.as_str())))
    })
}

/// Whether gpurun wrote the line. Its warnings quote the failures that they predict, and must not count as those.
fn is_ours(line_so_far: &[u8]) -> bool {
    let start = &line_so_far[..line_so_far.len().min(4 * CONTEXT)];
    ["gpurun: *: warning [", "gpurun: warning [", MARK].iter().any(|pattern| holds(start, pattern))
}

fn longest_part(pattern: &str) -> Option<&str> {
    pattern.split('*').filter(|part| !part.is_empty()).max_by_key(|part| part.len())
}

/// Whether the parts of `pattern` occur in `text`, in order.
fn holds(text: &[u8], pattern: &str) -> bool {
    pattern
        .split('*')
        .try_fold(text, |rest, part| Some(&rest[memmem::find(rest, part.as_bytes())? + part.len()..]))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Environment;
    use crate::site::search::Search;

    /// The shortest decides how fast a log is read.
    #[test]
    fn every_built_in_pattern_has_a_long_part_and_every_failure_a_source() {
        let catalogue = super::super::catalogue(&Search::new(&Environment::default()).load(&[]).unwrap()).unwrap();
        let short: Vec<_> =
            patterns(&catalogue).map(|it| it.1).filter(|it| longest_part(it).unwrap().len() < 12).collect();
        assert_eq!(short, [""; 0]);
        assert!(catalogue.iter().all(|(_, symptom)| symptom.source.is_some()));
    }
}
