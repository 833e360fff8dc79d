//! The CPUs in OpenMP's lists: `{0:4},{8,9}` and `{0:2}:4:2` in OMP_PLACES, and `0 3 8-14:2` in the runtimes' own variables.

use crate::model::{Cpu, CpuSet, Id};

/// `None` if it is no such list.
pub(super) fn cpus(list: &str) -> Option<CpuSet> {
    let mut is_in_braces = false;
    let separates = |c: char| {
        is_in_braces = c == '{' || is_in_braces && c != '}';
        !is_in_braces && (c == ',' || c.is_whitespace())
    };
    let mut all = CpuSet::default();
    // Skip exclusions such as `!{3}`, which add no CPU.
    for entry in list.split(separates).filter(|entry| !entry.is_empty() && !entry.starts_with('!')) {
        let Some(rest) = entry.strip_prefix('{') else {
            all = &all | &interval(entry)?;
            continue;
        };
        let (inside, repeats) = rest.split_once('}')?;
        let members = inside.split(',').map(str::trim).filter(|member| !member.starts_with('!'));
        let place = CpuSet::union(&members.map(interval).collect::<Option<Vec<_>>>()?);
        for cpu in place.iter() {
            all = &all | &interval(&format!("{cpu}{repeats}"))?;
        }
    }
    Some(all)
}

/// `FIRST[:LENGTH[:STRIDE]]`, or `FIRST-LAST[:STRIDE]`.
fn interval(text: &str) -> Option<CpuSet> {
    let mut parts = text.split(':').map(str::trim);
    let start = parts.next()?;
    let mut number = || parts.next().map_or(Some(1), |part| part.parse::<i16>().ok().map(isize::from));
    if start.contains('-') {
        let stride = usize::try_from(number()?).ok().filter(|&stride| stride > 0)?;
        return Some(start.parse::<CpuSet>().ok()?.iter().step_by(stride).collect());
    }
    let first = start.parse::<Cpu>().ok()?;
    let length = number()?;
    let stride = number()?;
    (0..length).map(|step| Cpu::try_from(first.get().checked_add_signed(step * stride)?).ok()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::model::text::join;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn repeated_places_name_the_cpus_that_counting_them_out_does(
            places in vec((0..64usize, 1..5usize, 1..4usize, 1..9usize), 1..4),
        ) {
            let mut entries = Vec::new();
            let mut expected = Vec::new();
            for (first, length, repeats, stride) in places {
                entries.push(format!("{{{first}:{length}}}:{repeats}:{stride}"));
                for start in (0..repeats).map(|turn| first + turn * stride) {
                    expected.extend((start..start + length).map(Cpu));
                }
            }
            prop_assert_eq!(cpus(&join(entries, ",")), Some(expected.into_iter().collect()));
        }
    }

    #[test]
    fn lists_in_each_notation() {
        for (list, expected) in [
            ("{0:4}", Some("0-3")),
            ("{0:2}:3:4, {20, 22}", Some("0-1,4-5,8-9,20,22")),
            ("{7:3:-2},!{3}", Some("3,5,7")),
            ("0 3 8-12:2", Some("0,3,8,10,12")),
            ("{0:2:-1}", None),
            ("{0", None),
        ] {
            assert_eq!(cpus(list).map(|cpus| cpus.to_string()).as_deref(), expected, "{list}");
        }
    }
}
