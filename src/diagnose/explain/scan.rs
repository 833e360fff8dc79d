//! Which of the catalogue's failures a log shows, and what else in it tells their causes apart.

use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;

use indexmap::IndexMap;

use super::first::{self, Failures, Known, Level};
use super::pattern::Pattern;
use super::search::{Hits, Search};
use super::survival::Alarms;
use crate::config::profile::Symptom;
use crate::config::profile::symptom::Role;
use crate::diagnose::logs::{self, Line, Position};
use crate::model::{Error, Result};
use crate::report::whereabouts::MARK;

/// How much of a line is quoted on each side of a pattern's longest part.
const QUOTED: usize = 100;
/// How far into a line a launcher's labels can push the start of gpurun's own message.
const LABELS_LIMIT: usize = 400;
/// How many lines of one symptom are examined for whether they are warnings.
const JUDGED_LIMIT: usize = 10_000;
/// The time and the memory of a search grow with the number of patterns.
const PATTERN_LIMIT: usize = 5000;

/// What a pattern stands for, by places in the catalogue and among a symptom's cases.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Meaning {
    Message(usize),
    Cancels(usize),
    Sign(usize, usize),
}

pub(super) struct Found<'a> {
    pub first: Position<'a>,
    pub last: Position<'a>,
    pub quotation: String,
    pub lines: usize,
    /// Its lines in the last file that has any, and that file's last line.
    pub alarms: Alarms,
    pub end_of_file: usize,
    /// The highest of its lines.
    pub level: Level,
    /// Whether all of them come just after the program has succeeded.
    pub is_after_success: bool,
    /// Whether the program succeeds after the last of them.
    pub is_before_success: bool,
}

#[derive(Default)]
pub(super) struct Scan<'a> {
    /// By place in the catalogue, earliest first.
    pub found: IndexMap<usize, Found<'a>>,
    pub seen: HashSet<Meaning>,
    pub has_text: bool,
    pub failures: Failures<'a>,
}

/// The catalogue's patterns.
struct Patterns<'c> {
    /// Those that every line is searched for.
    sought: Vec<(Meaning, Pattern<'c>)>,
    /// By place in the catalogue: the symptom's role, and the patterns that cancel its message on the same line.
    symptoms: Vec<(Role, Vec<Pattern<'c>>)>,
    /// How gpurun's own lines begin. Its warnings quote the failures that they predict, and must not count as those.
    own_lines: [Pattern<'c>; 4],
}

pub(super) fn scan<'a>(files: &'a [PathBuf], catalogue: &[(String, Symptom)]) -> Result<Scan<'a>> {
    let patterns = Patterns::of(catalogue)?;
    let search = Search::new(&first::words(), patterns.sought.iter().map(|(_, pattern)| pattern).collect())?;
    let mut scan = Scan::default();
    let mut hits = Hits::default();
    for file in logs::inputs(files) {
        let lines = logs::read(file, |line| {
            // Starting a search costs as much as searching some thirty bytes.
            if line.text.trim_ascii().is_empty() {
                return;
            }
            search.find(line.text, &mut hits);
            scan.add_line(line, &hits, &patterns);
        })?;
        for found in scan.found.values_mut().filter(|found| found.last.file == file) {
            found.end_of_file = lines;
            found.is_before_success = scan.failures.last_success() > Some(found.last.line);
        }
        scan.failures.end_file(lines);
        scan.has_text |= lines > 0;
    }
    scan.found.retain(|&kind, _| !scan.seen.contains(&Meaning::Cancels(kind)));
    Ok(scan)
}

impl<'c> Patterns<'c> {
    fn of(catalogue: &'c [(String, Symptom)]) -> Result<Self> {
        let mut sought = Vec::new();
        let mut symptoms = Vec::new();
        for (kind, (_, symptom)) in catalogue.iter().enumerate() {
            let mut seek = |meaning, texts: &'c [String]| {
                sought.extend(texts.iter().map(|text| (meaning, Pattern::new(text))));
            };
            seek(Meaning::Message(kind), &symptom.message);
            seek(Meaning::Cancels(kind), &symptom.unless_log);
            for (place, case) in symptom.cases.iter().enumerate() {
                seek(Meaning::Sign(kind, place), &case.sign);
            }
            symptoms.push((symptom.role, Vec::from_iter(symptom.unless_line.iter().map(|text| Pattern::new(text)))));
        }
        let count = sought.len() + symptoms.iter().map(|(_, unless_line)| unless_line.len()).sum::<usize>();
        if count > PATTERN_LIMIT {
            return Err(Error::Usage(format!(
                "the profile's symptoms and the built-in ones have {count} patterns, but explain can search for at \
                 most {PATTERN_LIMIT}. Remove some from the profile"
            )));
        }
        let own_lines = ["gpurun: *: warning [", "gpurun: warning [", "gpurun: *: stacks: ", MARK].map(Pattern::new);
        Ok(Self { sought, symptoms, own_lines })
    }

    fn is_own_line(&self, line_so_far: &[u8]) -> bool {
        let start = &line_so_far[..line_so_far.len().min(LABELS_LIMIT)];
        self.own_lines.iter().any(|pattern| pattern.is_in(start))
    }
}

impl<'a> Scan<'a> {
    fn add_line(&mut self, line: &Line<'_, 'a>, hits: &Hits, patterns: &Patterns<'_>) {
        if hits.words.is_empty() && hits.patterns.is_empty() {
            return;
        }
        let mut judgements = Vec::new();
        for hit in &hits.patterns {
            match patterns.sought[hit.pattern].0 {
                Meaning::Message(kind) => judgements.extend(self.add_message(line, kind, &hit.longest_part, patterns)),
                other => _ = self.seen.insert(other),
            }
        }
        self.failures.add(line, &hits.words, judgements.into_iter().min());
    }

    /// Counts a line that holds a symptom's message, with its longest part at `part`. Returns what that says of the line.
    fn add_message(
        &mut self,
        line: &Line<'_, 'a>,
        kind: usize,
        part: &Range<usize>,
        patterns: &Patterns<'_>,
    ) -> Option<Known> {
        let &Line { text, at, .. } = line;
        let is_counted = self.found.get(&kind).is_some_and(|found| found.last == at);
        if is_counted || patterns.is_own_line(&text[..part.start]) {
            return None;
        }
        let (role, unless_line) = &patterns.symptoms[kind];
        if unless_line.iter().any(|pattern| pattern.is_in(text)) {
            return Some(Known::Harmless);
        }
        let found = self.found.entry(kind).or_insert_with(|| {
            let start = if part.start < 2 * QUOTED { 0 } else { part.start - QUOTED };
            let quoted = &text[start..text.len().min(part.end + QUOTED)];
            Found {
                first: at,
                last: at,
                quotation: String::from_utf8_lossy(quoted).trim().into(),
                lines: 0,
                alarms: Alarms::at(at.line),
                end_of_file: 0,
                level: Level::Warning,
                is_after_success: true,
                is_before_success: false,
            }
        });
        if found.last.file != at.file {
            found.alarms = Alarms::at(at.line);
        } else if found.lines > 0 {
            found.alarms.add(at.line);
        }
        // A log may have millions of one warning, and judging each would take long.
        if found.lines < JUDGED_LIMIT {
            found.level = found.level.max(Level::of(text));
            found.is_after_success = found.is_after_success && self.failures.is_in_shutdown(line);
        }
        found.last = at;
        found.lines += 1;
        let is_cancelled = self.seen.contains(&Meaning::Cancels(kind));
        Some(if is_cancelled { Known::Harmless } else { Known::As(*role, part.start) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Environment;
    use crate::site;

    /// A pattern without a long part would match by chance, and would have to be tried on many lines.
    #[test]
    fn every_built_in_pattern_has_a_long_part_and_every_failure_a_source() {
        let profile = site::search::Search::new(&Environment::default()).load(&[]).unwrap();
        let catalogue = super::super::catalogue(&profile).unwrap();
        for (_, pattern) in Patterns::of(&catalogue).unwrap().sought {
            let part = pattern.longest_part().unwrap();
            assert!(part.len() >= 12, "{part}");
        }
        assert!(catalogue.iter().all(|(_, symptom)| symptom.source.is_some()));
    }
}
