//! Matching ranks to groups: loads as even as can be, and then the least total cost.
//!
//! Ranks join one at a time, each along a cheapest chain of moves (successive shortest paths). Ranks that cost the
//! same everywhere count as one class, so thousands of them on a few GPUs take no longer than reading their masks.

use std::collections::BTreeMap;
use std::ops::{Add, Sub};

use super::group::classes;

/// The group of each rank. `costs` are by rank and group, and `earlier` are the loads that the groups already bear.
pub(crate) fn cheapest<C: Copy + Ord + Add<Output = C> + Sub<Output = C>>(
    costs: &[Vec<C>],
    earlier: &[usize],
) -> Vec<usize> {
    let class_of = classes(costs.iter());
    let rows: BTreeMap<_, _> = class_of.iter().copied().zip(costs).collect();
    // How many ranks of each class are matched to each group.
    let mut matched: BTreeMap<(usize, usize), usize> = BTreeMap::new();
    let mut loads = earlier.to_vec();

    for (&class, row) in class_of.iter().zip(costs) {
        // What one more rank on each group costs, and who moves there from where. Without a move it is the newcomer.
        let (mut price, mut moves) = (row.clone(), vec![None; loads.len()]);
        let mut is_settled = false;
        while !std::mem::replace(&mut is_settled, true) {
            for &(mover, from) in matched.keys() {
                let row = rows[&mover];
                for to in 0..loads.len() {
                    let offer = price[from] + row[to] - row[from];
                    if offer < price[to] {
                        price[to] = offer;
                        moves[to] = Some((mover, from));
                        is_settled = false;
                    }
                }
            }
        }
        let Some(mut group) = (0..loads.len()).min_by_key(|&group| (loads[group], price[group])) else { break };
        loads[group] += 1;
        while let Some((mover, from)) = moves[group] {
            *matched.entry((mover, group)).or_default() += 1;
            leave(&mut matched, (mover, from));
            group = from;
        }
        *matched.entry((class, group)).or_default() += 1;
    }

    // Within a class, lower ranks take earlier groups.
    let take = |&class: &usize| {
        let (&pair, _) = matched.range((class, 0)..).next()?;
        leave(&mut matched, pair);
        Some(pair.1)
    };
    class_of.iter().filter_map(take).collect()
}

fn leave(matched: &mut BTreeMap<(usize, usize), usize>, pair: (usize, usize)) {
    if let Some(count @ 2..) = matched.remove(&pair) {
        matched.insert(pair, count - 1);
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn no_other_matching_is_more_even_or_as_even_and_cheaper(
            costs in vec(vec(0..4i64, 3), 1..=6),
            earlier in vec(0..3usize, 3),
        ) {
            let badness = |groups: &[usize]| {
                let load = |group: usize| earlier[group] + groups.iter().filter(|&&it| it == group).count();
                (
                    (0..3).map(|group| load(group).pow(2)).sum::<usize>(),
                    costs.iter().zip(groups).map(|(row, &it)| row[it]).sum::<i64>(),
                )
            };
            let digits =
                |number: usize| (0..costs.len()).map(|rank| number / 3usize.pow(rank as u32) % 3).collect::<Vec<_>>();
            let best = (0..3usize.pow(costs.len() as u32)).map(|number| badness(&digits(number))).min();
            prop_assert_eq!(Some(badness(&cheapest(&costs, &earlier))), best);
        }
    }
}
