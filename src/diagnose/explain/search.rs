//! Looking through a line, in one pass, for the words that show a failure and for all of the catalogue's patterns.

use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use indexmap::IndexMap;

use super::pattern::Pattern;
use crate::model::{Error, Result};

/// A pattern is tried only on the lines that hold its key, which is this much of the start of its longest part.
/// The automaton grows with the keys, so it stays small however long the patterns are.
const KEY_LENGTH: usize = 16;

pub(super) struct Search<'p> {
    /// Finds the words, and after them in its numbering the keys, in upper or lower case.
    automaton: AhoCorasick,
    word_count: usize,
    /// For each key, the places in `patterns` of those that have it.
    patterns_of_key: Vec<Vec<usize>>,
    patterns: Vec<&'p Pattern<'p>>,
}

/// What a line holds, each from left to right.
#[derive(Default)]
pub(super) struct Hits {
    pub words: Vec<WordHit>,
    pub patterns: Vec<PatternHit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WordHit {
    pub start: usize,
    /// Its place among the words.
    pub word: usize,
}

pub(super) struct PatternHit {
    pub longest_part: Range<usize>,
    /// Its place among the patterns.
    pub pattern: usize,
}

impl<'p> Search<'p> {
    /// Words are found in either case, and patterns only as they are written. A pattern of nothing but stars is never found.
    pub(super) fn new(words: &[&str], patterns: Vec<&'p Pattern<'p>>) -> Result<Self> {
        let mut by_key = IndexMap::<Vec<u8>, Vec<usize>>::new();
        for (place, pattern) in patterns.iter().enumerate() {
            if let Some(part) = pattern.longest_part() {
                let key = part.as_bytes()[..part.len().min(KEY_LENGTH)].to_ascii_lowercase();
                by_key.entry(key).or_default().push(place);
            }
        }
        let needles = words.iter().map(|word| word.as_bytes()).chain(by_key.keys().map(Vec::as_slice));
        let automaton = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .kind(Some(AhoCorasickKind::DFA))
            .build(needles)
            .map_err(|why| Error::Usage(format!("cannot search for the symptoms' patterns: {why}")))?;
        Ok(Self { automaton, word_count: words.len(), patterns_of_key: by_key.into_values().collect(), patterns })
    }

    /// Replaces `hits` with those of `line`. That spares an allocation for each of millions of lines.
    pub(super) fn find(&self, line: &[u8], hits: &mut Hits) {
        hits.words.clear();
        hits.patterns.clear();
        // Each pattern is tried once, however often the line repeats its key.
        let mut keys = BTreeSet::new();
        for found in self.automaton.find_overlapping_iter(line) {
            let needle = found.pattern().as_usize();
            if needle < self.word_count {
                hits.words.push(WordHit { start: found.start(), word: needle });
            } else {
                keys.insert(needle - self.word_count);
            }
        }
        for &pattern in keys.iter().flat_map(|&key| &self.patterns_of_key[key]) {
            if let Some(longest_part) = self.patterns[pattern].find(line) {
                hits.patterns.push(PatternHit { longest_part, pattern });
            }
        }
        hits.words.sort_unstable();
        hits.patterns.sort_unstable_by_key(|hit| (hit.longest_part.start, hit.pattern));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_and_patterns_are_found_from_left_to_right_even_where_they_overlap() {
        let patterns = ["error", "the same long beginning, A", "the same long beginning, B", "no*memory", "**"];
        let patterns = patterns.map(Pattern::new);
        let search = Search::new(&["error", "fatal error: "], patterns.iter().collect()).unwrap();
        let mut hits = Hits::default();
        // Each hit is its start, and its place among the words or the patterns.
        for (line, words, patterns) in [
            ("fatal error: error", vec![(0, 1), (6, 0), (13, 0)], vec![(6, 0)]),
            ("ERROR", vec![(0, 0)], vec![]),
            ("the same long beginning, B", vec![], vec![(0, 2)]),
            ("no free memory error", vec![(15, 0)], vec![(8, 3), (15, 0)]),
            ("memory, no?", vec![], vec![]),
            ("", vec![], vec![]),
        ] {
            search.find(line.as_bytes(), &mut hits);
            let found_words: Vec<_> = hits.words.iter().map(|hit| (hit.start, hit.word)).collect();
            let found_patterns: Vec<_> =
                hits.patterns.iter().map(|hit| (hit.longest_part.start, hit.pattern)).collect();
            assert_eq!((found_words, found_patterns), (words, patterns), "{line}");
        }
    }
}
