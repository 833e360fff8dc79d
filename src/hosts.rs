//! Host lists in Slurm's notation: `nid[0001-0004,0007],login1`.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::ranges;
use crate::text::join;

/// The first host of a list, without expanding the rest.
pub fn first(list: &str) -> Option<String> {
    let (mut host, mut rest) = (String::new(), list);
    loop {
        let end = rest.find(['[', ',']).unwrap_or(rest.len());
        host += &rest[..end];
        let Some(bracketed) = rest[end..].strip_prefix('[') else { return Some(host).filter(|it| !it.is_empty()) };
        let (numbers, after) = bracketed.split_once(']')?;
        host += numbers.split(['-', ',']).next()?;
        rest = after;
    }
}

/// Folds hosts that differ only in a final number.
pub fn fold<'a>(hosts: impl IntoIterator<Item = &'a str>) -> String {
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
    use proptest::prelude::*;

    use super::*;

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
        fn a_first_host_is_never_longer_than_its_list(list in "[n0-9,\\[\\]é-]{0,16}") {
            prop_assert!(first(&list).is_none_or(|host| host.len() <= list.len()));
        }
    }
}
