//! Finding hundreds of fixed strings in one pass.
//!
//! It looks at one short window in every few bytes: a string that is long enough cannot lie between two of them. A table
//! says whether any string has such a window near its start, and only those strings are compared. An Aho-Corasick automaton
//! takes a step for every byte, and is several times slower on a catalogue of this size.

use super::Hit;

/// A window's length, where the strings are that long.
const WINDOW: usize = size_of::<u64>();
const SIEVE_BITS: u32 = 18;
const BUCKETS: usize = 1 << 10;

pub(crate) struct Matcher<'a> {
    needles: &'a [&'a str],
    /// Each window that a search can meet first in a string, in the bucket of its hash.
    windows: Vec<Vec<Window>>,
    /// Whether any of those has this hash.
    sieve: Vec<bool>,
    /// The bytes of a word that make a window, and how far apart the search's windows are.
    mask: u64,
    stride: usize,
    /// The bits that are set in each window, to make its letters lower case. 0 if case matters.
    folding: u64,
}

#[derive(Clone)]
struct Window {
    bytes: u64,
    needle: usize,
    /// From the string's start.
    offset: usize,
}

impl<'a> Matcher<'a> {
    /// No string may be empty.
    pub(crate) fn new(needles: &'a [&'a str]) -> Self {
        Self::with(needles, WINDOW, 0)
    }

    /// For single words, in either case. Its windows are shorter, so that it need not look at every byte.
    pub(crate) fn of_words(needles: &'a [&'a str]) -> Self {
        Self::with(needles, WINDOW / 2, u64::from_le_bytes([b'a' ^ b'A'; WINDOW]))
    }

    fn with(needles: &'a [&'a str], window: usize, folding: u64) -> Self {
        let shortest = needles.iter().map(|needle| needle.len()).min().unwrap_or(window);
        let length = shortest.min(window);
        let (mask, stride) = (u64::MAX >> (8 * (WINDOW - length)), shortest - length + 1);
        let (mut windows, mut sieve) = (vec![Vec::new(); BUCKETS], vec![false; 1 << SIEVE_BITS]);
        for (needle, text) in needles.iter().enumerate() {
            for offset in 0..stride {
                let bytes = (word(&text.as_bytes()[offset..]) | folding) & mask;
                sieve[hash(bytes)] = true;
                windows[hash(bytes) % BUCKETS].push(Window { bytes, needle, offset });
            }
        }
        Self { needles, windows, sieve, mask, stride, folding }
    }

    /// In the order of their starts.
    pub(crate) fn hits(&self, text: &[u8]) -> Vec<Hit> {
        let (mut hits, mut at) = (Vec::new(), 0);
        while at < text.len() {
            let bytes = (word(&text[at..]) | self.folding) & self.mask;
            if self.sieve[hash(bytes)] {
                hits.extend(self.hits_with(bytes, text, at));
            }
            at += self.stride;
        }
        hits.sort_unstable();
        hits
    }

    /// The strings that have the window `bytes`, which stands at `at`.
    fn hits_with(&self, bytes: u64, text: &[u8], at: usize) -> impl Iterator<Item = Hit> {
        let alike = self.windows[hash(bytes) % BUCKETS].iter().filter(move |window| window.bytes == bytes);
        let places =
            alike.filter_map(move |window| Some(Hit { start: at.checked_sub(window.offset)?, needle: window.needle }));
        places.filter(|hit| {
            let needle = self.needles[hit.needle].as_bytes();
            let found = text[hit.start..].get(..needle.len()).unwrap_or_default();
            // Many strings begin alike, so the last byte rules out most of them.
            found.last().map(u8::to_ascii_lowercase) == needle.last().map(u8::to_ascii_lowercase)
                && if self.folding == 0 { found == needle } else { found.eq_ignore_ascii_case(needle) }
        })
    }
}

/// The first eight bytes, the first lowest. Missing ones are 0.
#[inline(always)]
fn word(text: &[u8]) -> u64 {
    match text.first_chunk() {
        Some(&bytes) => u64::from_le_bytes(bytes),
        None => text.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

#[inline(always)]
fn hash(bytes: u64) -> usize {
    (bytes.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SIEVE_BITS)) as usize
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn it_finds_what_trying_every_place_finds(needles in vec("a[ab]{0,13}", 1..4), pieces in vec((0..4usize, "[ab]{0,9}"), 0..8)) {
            let text: String = pieces.iter().map(|(needle, gap)| format!("{gap}{}", needles[needle % needles.len()])).collect();
            let everywhere = (0..text.len()).flat_map(|start| (0..needles.len()).map(move |needle| Hit { start, needle }));
            let expected: Vec<_> = everywhere.filter(|hit| text[hit.start..].starts_with(&needles[hit.needle])).collect();
            let needles: Vec<_> = needles.iter().map(String::as_str).collect();
            prop_assert_eq!(&Matcher::new(&needles).hits(text.as_bytes()), &expected);
            prop_assert_eq!(Matcher::of_words(&needles).hits(text.replace('b', "B").as_bytes()), expected);
        }
    }
}
