//! A symptom's pattern: text from one line of a log, in which `*` stands for anything.

use std::ops::Range;

use memchr::memmem;

pub(super) struct Pattern<'c> {
    /// What stands between the stars. No part is empty.
    parts: Vec<&'c str>,
    /// The place in `parts` of the longest.
    longest: usize,
}

impl<'c> Pattern<'c> {
    pub(super) fn new(text: &'c str) -> Self {
        let parts: Vec<_> = text.split('*').filter(|part| !part.is_empty()).collect();
        let longest = (0..parts.len()).max_by_key(|&place| parts[place].len()).unwrap_or(0);
        Self { parts, longest }
    }

    /// `None` if the pattern is nothing but stars.
    pub(super) fn longest_part(&self) -> Option<&'c str> {
        self.parts.get(self.longest).copied()
    }

    /// Where its longest part stands, if `line` holds all of its parts in order.
    ///
    /// Each part is taken at its first place, which leaves most room for the rest. So the line is read only once.
    pub(super) fn find(&self, line: &[u8]) -> Option<Range<usize>> {
        let mut longest = 0..0;
        let mut end = 0;
        for (place, part) in self.parts.iter().enumerate() {
            let rest = &line[end..];
            // Merely preparing to search for a huge part would take longer than reading a usual line.
            if part.len() > rest.len() {
                return None;
            }
            let start = end + memmem::find(rest, part.as_bytes())?;
            end = start + part.len();
            if place == self.longest {
                longest = start..end;
            }
        }
        Some(longest)
    }

    pub(super) fn is_in(&self, line: &[u8]) -> bool {
        self.find(line).is_some()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use wildmatch::WildMatch;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn the_parts_must_all_be_there_and_in_order() {
        for (pattern, line, longest_part) in [
            ("quota", "over quota!", Some(5..10)),
            ("quota", "over Quota!", None),
            ("over*quota", "overquota", Some(4..9)),
            ("over*quota", "quota: over quota", Some(12..17)),
            ("over*quota", "quota over", None),
            ("**failed*: 3*", "it failed with: 3", Some(3..9)),
            ("aba*aba", "ababa", None),
            ("a.c?", "abcd", None),
            ("longer than the line", "longer", None),
            ("*", "", Some(0..0)),
        ] {
            assert_eq!(Pattern::new(pattern).find(line.as_bytes()), longest_part, "{pattern} in {line}");
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn it_agrees_with_a_matcher_of_wildcards(pattern in "[ab*]{0,7}", line in "[ab]{0,12}") {
            let expected = WildMatch::new(&format!("*{pattern}*")).matches(&line);
            prop_assert_eq!(Pattern::new(&pattern).is_in(line.as_bytes()), expected);
        }
    }
}
