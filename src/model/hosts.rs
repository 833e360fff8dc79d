//! Host lists in Slurm's notation: `nid[0001-0004,0007],login1`.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::ranges;
use crate::model::text::{self, join};

/// More hosts than any machine has. No list is expanded further.
pub(crate) const LIMIT: usize = 1 << 20;

/// The first host of a list, without expanding the rest.
pub(crate) fn first(list: &str) -> Option<String> {
    let mut host = String::new();
    let mut rest = list;
    loop {
        let end = rest.find(['[', ',']).unwrap_or(rest.len());
        host += &rest[..end];
        let Some(bracketed) = rest[end..].strip_prefix('[') else { return Some(host).filter(|it| !it.is_empty()) };
        let (numbers, after) = bracketed.split_once(']')?;
        host += numbers.split(['-', ',']).next()?;
        rest = after;
    }
}

/// Whether a list names `host`, without expanding it. Outside its brackets, the list may hold `*` and `?`.
pub(crate) fn contains(list: &str, host: &str) -> bool {
    patterns(list).any(|pattern| matches(pattern, host))
}

/// The hosts of a list, in its order. A range that makes no sense becomes `?`, so that each step yields a host.
pub(crate) fn expand(list: &str) -> impl Iterator<Item = String> {
    patterns(list).filter(|pattern| !pattern.is_empty()).flat_map(expand_pattern)
}

/// Whether `name` can be a host's, and so can stand in a list and on a command line as it is.
pub(crate) fn is_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// The parts of a list between the commas that are outside brackets.
fn patterns(list: &str) -> impl Iterator<Item = &str> {
    let mut is_in_brackets = false;
    list.split(move |c: char| {
        is_in_brackets = c == '[' || is_in_brackets && c != ']';
        c == ',' && !is_in_brackets
    })
}

fn expand_pattern(pattern: &str) -> Box<dyn Iterator<Item = String> + '_> {
    let Some((stem, (ranges, rest))) = pattern.split_once('[').and_then(|(a, b)| Some((a, b.split_once(']')?))) else {
        return Box::new(std::iter::once(pattern.into()));
    };
    let numbers = |range: &str| -> Box<dyn Iterator<Item = String>> {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len().min(u8::MAX.into());
        match (first.parse::<u32>(), last.parse()) {
            (Ok(first), Ok(last)) if first <= last => Box::new((first..=last).map(move |it| format!("{it:0width$}"))),
            _ => Box::new(std::iter::once("?".into())),
        }
    };
    let numbers = ranges.split(',').flat_map(numbers);
    Box::new(numbers.flat_map(move |number| expand_pattern(rest).map(move |end| format!("{stem}{number}{end}"))))
}

fn matches(pattern: &str, host: &str) -> bool {
    let Some((stem, (ranges, rest))) = pattern.split_once('[').and_then(|(a, b)| Some((a, b.split_once(']')?))) else {
        return text::matches(pattern, host);
    };
    let is_in_range = |digits: &str, range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let [Ok(number), Ok(low), Ok(high)] = [digits, first, last].map(str::parse::<u64>) else { return false };
        (low..=high).contains(&number) && format!("{number:0width$}", width = first.len()) == digits
    };
    let matches_after_stem = |host: &str| {
        (1..=host.bytes().take_while(u8::is_ascii_digit).count()).any(|length| {
            ranges.split(',').any(|range| is_in_range(&host[..length], range)) && matches(rest, &host[length..])
        })
    };
    let mut splits = (0..host.len()).filter_map(|place| host.split_at_checked(place));
    splits.any(|(start, end)| text::matches(stem, start) && matches_after_stem(end))
}

/// Folds hosts that differ only in a final number.
pub(crate) fn fold<'a>(hosts: impl IntoIterator<Item = &'a str>) -> String {
    let mut families: BTreeMap<(&str, usize), BTreeSet<usize>> = BTreeMap::new();
    for host in hosts {
        let stem = host.trim_end_matches(|c: char| c.is_ascii_digit());
        match host[stem.len()..].parse::<u32>() {
            Ok(number) => families.entry((stem, host.len() - stem.len())).or_default().extend([number as usize]),
            Err(_) => families.entry((host, 0)).or_default().clear(),
        }
    }
    let folded = families.into_iter().map(|((stem, width), numbers)| match numbers.len() {
        0 | 1 => format!("{stem}{}", ranges(numbers.into_iter(), width)),
        _ => format!("{stem}[{}]", ranges(numbers.into_iter(), width)),
    });
    join(folded, ",")
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_set;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_list_expands_in_its_order() {
        assert_eq!(
            join(expand("x,r[2-3]n[09-10]-ib,n[7,5],bad[z]"), " "),
            "x r2n09-ib r2n10-ib r3n09-ib r3n10-ib n7 n5 bad?"
        );
    }

    #[test]
    fn the_first_host_keeps_its_zeros() {
        for (list, host) in
            [("n1,n2", "n1"), ("nid[000100-009999,5],x", "nid000100"), ("r[2-3]n[07,09]-ib", "r2n07-ib")]
        {
            assert_eq!(first(list).as_deref(), Some(host));
        }
        assert_eq!([first(""), first("n[1")], [None, None]);
    }

    #[test]
    fn hosts_fold_into_ranges() {
        assert_eq!(fold(["nid0002", "login", "nid0001", "nid0004", "n7"]), "login,n7,nid[0001-0002,0004]");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn a_folded_list_names_its_hosts_and_no_other(hosts in btree_set("(n|gpu-|r1n)(0?[0-9]{1,2})?", 1..12)) {
            let list = fold(hosts.iter().map(String::as_str));
            let expanded: Vec<_> = expand(&list).collect();
            prop_assert_eq!(first(&list), expanded.first().cloned());
            prop_assert_eq!(expanded.len(), hosts.len());
            prop_assert_eq!(expanded.into_iter().collect::<BTreeSet<_>>(), hosts);
        }

        #[test]
        fn what_follows_the_first_host_does_not_matter(rest in "[n0-9,\\[\\]é-]{0,16}") {
            prop_assert_eq!(first(&format!("r[2-3]n[07,09],{rest}")), Some("r2n07".into()));
        }
    }
}
