//! Which cores fill each rank's quota.

use std::cmp::Reverse;

use super::quota::{self, Quota};
use super::{Core, Pool};
use crate::model::{ByRank, IdVec, LocalRank, Slot};
use crate::plan::group::GpuGroup;

/// The rank that gets each core, if any does.
pub(super) fn owners(
    pool: &Pool<'_>,
    gpus: &ByRank<GpuGroup>,
    quotas: &ByRank<Quota>,
) -> IdVec<Slot, Option<LocalRank>> {
    let owners = IdVec::repeat(None, pool.cores());
    let mut picker = Picker { pool, owners, lacking: quotas.map(|quota| quota.at_home) };

    for (home, mut ranks) in quota::by_home(quotas, quotas.ids().filter(|&rank| quotas[rank].at_home > 0)) {
        let at_home = |core: &Core| home.contains(&core.domain);
        if ranks.iter().any(|&rank| !gpus[rank].l3_cpus.is_empty()) {
            for &rank in &ranks {
                picker.take(rank, |core| at_home(core) && core.threads.overlaps(&gpus[rank].l3_cpus));
            }
        } else {
            if !pool.node.slow.is_empty() {
                picker.share_evenly(&ranks, |core| at_home(core) && !core.threads.overlaps(&pool.node.slow));
            }
            let lacking = picker.lacking.clone();
            ranks.retain(|&rank| lacking[rank] > 0);
            ranks.sort_by_key(|&rank| Reverse(lacking[rank]));
            for alike in ranks.chunk_by(|&a, &b| lacking[a] == lacking[b]) {
                picker.take_runs(alike, at_home);
            }
        }
        for &rank in &ranks {
            picker.take(rank, at_home);
        }
    }
    // Those who did not fit take what is left near them, and only then what is left elsewhere.
    for (rank, quota) in quotas.entries() {
        picker.lacking[rank] += quota.away;
        picker.take(rank, |core| quota.home.contains(&core.domain));
    }
    for (rank, quota) in quotas.entries() {
        if picker.lacking[rank] > 0 {
            for domain in pool.nearest_first(&quota.home) {
                picker.take(rank, |core| core.domain == domain);
            }
        }
    }
    picker.owners
}

struct Picker<'a> {
    pool: &'a Pool<'a>,
    owners: IdVec<Slot, Option<LocalRank>>,
    /// How many cores each rank still lacks.
    lacking: ByRank<usize>,
}

impl Picker<'_> {
    fn free(&self, suits: impl Fn(&Core) -> bool) -> impl Iterator<Item = Slot> {
        self.pool.slots.ids().filter(move |&slot| self.owners[slot].is_none() && suits(&self.pool.slots[slot]))
    }

    fn give(&mut self, rank: LocalRank, slots: &[Slot]) {
        for &slot in slots {
            self.owners[slot] = Some(rank);
        }
        self.lacking[rank] -= slots.len();
    }

    /// Gives `rank` the first free cores that suit it.
    fn take(&mut self, rank: LocalRank, suits: impl Fn(&Core) -> bool) {
        let slots: Vec<_> = self.free(suits).take(self.lacking[rank]).collect();
        self.give(rank, &slots);
    }

    /// Deals out the free cores that suit, so that each of `ranks` gets equally many as far as it lacks them.
    fn share_evenly(&mut self, ranks: &[LocalRank], suits: impl Fn(&Core) -> bool) {
        let free: Vec<_> = self.free(suits).collect();
        let lacking = &self.lacking;
        let rounds = ranks.iter().map(|&rank| lacking[rank]).max().unwrap_or(0);
        let turns = (0..rounds).flat_map(|round| ranks.iter().copied().filter(move |&rank| lacking[rank] > round));
        let mut takers: Vec<LocalRank> = turns.take(free.len()).collect();
        // Each rank's cores are adjacent.
        takers.sort_unstable();
        for (rank, slot) in takers.into_iter().zip(free) {
            self.give(rank, &[slot]);
        }
    }

    /// Gives `ranks`, which all lack equally many, a run of adjacent cores each.
    fn take_runs(&mut self, ranks: &[LocalRank], suits: impl Fn(&Core) -> bool) {
        let (slots, free) = (&self.pool.slots, self.free(suits).collect::<Vec<_>>());
        let (count, length) = (ranks.len(), self.lacking[ranks[0]]);
        let levels: [Level<'_>; 3] = [
            &|a, b| self.pool.are_in_one_socket(slots[a].domain, slots[b].domain),
            &|a, b| slots[a].domain == slots[b].domain,
            &|a, b| slots[a].l3 == slots[b].l3,
        ];
        // Sockets matter only to ranks that cannot each have a part of one NUMA node.
        let levels = if groups(&free, count, length, levels[1]).is_some() { &levels[1..] } else { &levels };
        for (&rank, run) in ranks.iter().zip(runs(&free, count, length, levels)) {
            self.give(rank, run);
        }
    }
}

/// Whether two cores lie in the same socket, in the same NUMA node, or in the same L3 group.
type Level<'a> = &'a dyn Fn(Slot, Slot) -> bool;

/// The groups of `free` at a level, if they have room for `count` runs of `length` slots.
fn groups<'a>(free: &'a [Slot], count: usize, length: usize, are_together: Level<'_>) -> Option<Vec<&'a [Slot]>> {
    let groups: Vec<_> = free.chunk_by(|&a, &b| are_together(a, b)).collect();
    (groups.iter().map(|group| group.len() / length).sum::<usize>() >= count).then_some(groups)
}

/// `count` runs of `length` slots. At each level where all can, they are spread over the groups and straddle none.
fn runs<'a>(free: &'a [Slot], count: usize, length: usize, levels: &[Level<'_>]) -> Vec<&'a [Slot]> {
    let Some(groups) = levels.first().and_then(|&level| groups(free, count, length, level)) else {
        return free.chunks(length).take(count).collect();
    };
    let mut counts = vec![0; groups.len()];
    for _ in 0..count {
        let with_most_free =
            (0..groups.len()).min_by_key(|&group| Reverse(groups[group].len() - counts[group] * length));
        counts[with_most_free.unwrap_or(0)] += 1;
    }
    groups.iter().zip(counts).flat_map(|(group, count)| runs(group, count, length, &levels[1..])).collect()
}
