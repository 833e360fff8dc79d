//! Filling the ranks' quotas from each domain's count of free cores.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::quota::{Quota, by_home};
use super::{Demand, Growth, Pool};
use crate::model::{ByRank, CpuSet, Domain, IdVec, LocalRank};
use crate::plan::group::GpuGroup;

pub(super) struct Allotment<'a> {
    pool: &'a Pool<'a>,
    gpus: &'a ByRank<GpuGroup>,
    demands: &'a ByRank<Demand>,
    quotas: ByRank<Quota>,
    /// How many of each domain's cores are in nobody's quota yet.
    free: IdVec<Domain, usize>,
}

/// Ranks that each take one more core at a time from their home, up to `limit`.
struct Growing {
    home: Vec<Domain>,
    ranks: Vec<LocalRank>,
    limit: usize,
}

impl<'a> Allotment<'a> {
    /// First gives every rank the least that it needs, near its GPUs if possible, and then hands out the rest.
    pub(super) fn settle(pool: &'a Pool<'a>, gpus: &'a ByRank<GpuGroup>, demands: &'a ByRank<Demand>) -> ByRank<Quota> {
        let cpus: IdVec<Domain, CpuSet> =
            pool.by_domain().map(|cores| cores.iter().flat_map(|it| it.threads.iter()).collect()).collect();
        let quotas = gpus.map(|group| {
            let near: Vec<_> = cpus.ids().filter(|&domain| cpus[domain].overlaps(&group.numa_cpus)).collect();
            // A rank with no GPU, or with no core granted beside it, may take cores in any NUMA node.
            let home = if near.is_empty() { cpus.ids().collect() } else { near };
            Quota { home, at_home: 0, away: 0, is_extra: false }
        });
        let mut allotment = Self { pool, gpus, demands, quotas, free: pool.by_domain().map(<[_]>::len).collect() };

        let homes = by_home(&allotment.quotas, gpus.ids().filter(|&rank| !demands[rank].yields));
        for (home, ranks) in &homes {
            allotment.fill_at_home(home, ranks);
        }
        homes.iter().flat_map(|(_, ranks)| ranks).for_each(|&rank| allotment.fill_away(rank));
        gpus.ids().filter(|&rank| demands[rank].yields).for_each(|rank| allotment.fill_where_least_missed(rank));
        allotment.hand_out_near_cores();
        allotment.hand_out_last_cores();
        allotment.quotas
    }

    fn with_most_free(&self, among: &[Domain]) -> Domain {
        among.iter().copied().min_by_key(|&domain| Reverse(self.free[domain])).unwrap_or_default()
    }

    fn take_all_or_none(&mut self, home: &[Domain], cores: usize) -> bool {
        if home.iter().map(|&domain| self.free[domain]).sum::<usize>() < cores {
            return false;
        }
        for _ in 0..cores {
            let domain = self.with_most_free(home);
            self.free[domain] -= 1;
        }
        true
    }

    /// Gives the rank its least in `domain`, which becomes its whole home, if that has the room.
    fn confine(&mut self, rank: LocalRank, domain: Domain) -> bool {
        let least = self.demands[rank].least;
        let fits = self.take_all_or_none(&[domain], least);
        if fits {
            self.quotas[rank].home = vec![domain];
            self.quotas[rank].at_home = least;
        }
        fits
    }

    /// Gives `ranks` their least in `home`. Where it has too few cores, they get one each in turn.
    fn fill_at_home(&mut self, home: &[Domain], ranks: &[LocalRank]) {
        let (confined, mut lacking): (Vec<LocalRank>, Vec<_>) =
            ranks.iter().partition(|&&rank| self.demands[rank].one_numa);
        for rank in confined {
            self.confine(rank, self.with_most_free(home));
        }
        while !lacking.is_empty() {
            lacking.retain(|&rank| {
                let is_given = self.take_all_or_none(home, 1);
                self.quotas[rank].at_home += usize::from(is_given);
                is_given && self.quotas[rank].at_home < self.demands[rank].least
            });
        }
    }

    /// Finds what a rank still lacks in the nearest domains.
    fn fill_away(&mut self, rank: LocalRank) {
        let Demand { least, growth, one_numa, .. } = self.demands[rank];
        let mut lacking = least - self.quotas[rank].at_home;
        if lacking == 0 {
            return;
        }
        let nearest = self.pool.nearest_first(&self.quotas[rank].home);
        if one_numa && nearest.iter().any(|&domain| self.confine(rank, domain)) {
            return;
        }
        self.quotas[rank].away = lacking;
        self.quotas[rank].is_extra = growth == Growth::Anywhere;
        for domain in nearest {
            let taken = lacking.min(self.free[domain]);
            self.free[domain] -= taken;
            lacking -= taken;
        }
    }

    /// Gives a CPU rank its cores in the domain where the other ranks lose the fewest by it, and keep the most.
    fn fill_where_least_missed(&mut self, rank: LocalRank) {
        let cores = self.demands[rank].least;
        let harm = |&domain: &Domain| {
            let would_grow = |&other: &LocalRank| {
                self.demands[other].growth == Growth::Near && self.quotas[other].home.contains(&domain)
            };
            let free = self.free[domain];
            let ranks = self.quotas.ids().filter(would_grow).count();
            match (free.checked_div(ranks), (free - cores).checked_div(ranks)) {
                (Some(before), Some(after)) => (ranks * (before - after), Reverse(after), Reverse(free)),
                _ => (0, Reverse(usize::MAX), Reverse(free)),
            }
        };
        // On a tie the last domain, as CPU ranks mostly come last.
        let with_room: Vec<_> = self.free.ids().filter(|&domain| self.free[domain] >= cores).collect();
        match with_room.into_iter().rev().min_by_key(harm) {
            Some(domain) => _ = self.confine(rank, domain),
            None => self.fill_away(rank),
        }
    }

    /// Hands out the remaining cores evenly among the ranks that share a home.
    fn hand_out_near_cores(&mut self) {
        let may_grow =
            self.quotas.ids().filter(|&rank| self.demands[rank].growth == Growth::Near && self.quotas[rank].away == 0);
        let split = |(home, ranks): (Vec<_>, Vec<_>)| {
            self.by_l3_group(&home, &ranks).unwrap_or_else(|| vec![Growing { home, ranks, limit: usize::MAX }])
        };
        let mut growing: Vec<_> = by_home(&self.quotas, may_grow).into_iter().flat_map(split).collect();
        while !growing.is_empty() {
            growing.retain(|Growing { home, ranks, limit }| {
                let cores: usize = ranks.iter().map(|&rank| self.quotas[rank].at_home + 1).sum();
                let grows = cores <= *limit && self.take_all_or_none(home, ranks.len());
                for &rank in ranks {
                    self.quotas[rank].at_home += usize::from(grows);
                }
                grows
            });
        }
    }

    /// `ranks` by their GPUs' L3 groups, if those divide `home` and each has room. No rank then needs another's group.
    fn by_l3_group(&self, home: &[Domain], ranks: &[LocalRank]) -> Option<Vec<Growing>> {
        let cores = || self.pool.slots.iter().filter(|core| home.contains(&core.domain));
        let mut groups: IndexMap<&CpuSet, Vec<LocalRank>> = IndexMap::new();
        for &rank in ranks {
            groups.entry(&self.gpus[rank].l3_cpus).or_default().push(rank);
        }
        if !cores().all(|core| groups.keys().filter(|l3| l3.overlaps(&core.threads)).count() == 1) {
            return None;
        }
        let growing = |(l3, ranks): (&CpuSet, Vec<LocalRank>)| {
            let limit = cores().filter(|core| core.threads.overlaps(l3)).count();
            let needed: usize = ranks.iter().map(|&rank| self.quotas[rank].at_home).sum();
            (needed <= limit).then(|| Growing { home: home.to_vec(), ranks, limit })
        };
        groups.into_iter().map(growing).collect()
    }

    /// Gives the cores that equal shares of all leave over to one rank each: to a near one where possible.
    fn hand_out_last_cores(&mut self) {
        let everywhere: Vec<_> = self.free.ids().collect();
        let mut waiting: Vec<_> =
            self.quotas.ids().filter(|&rank| self.demands[rank].growth == Growth::Anywhere).collect();
        waiting.retain(|&rank| {
            let is_given = self.take_all_or_none(&self.quotas[rank].home.clone(), 1);
            self.quotas[rank].at_home += usize::from(is_given);
            !is_given
        });
        for rank in waiting {
            if self.take_all_or_none(&everywhere, 1) {
                self.quotas[rank].away += 1;
                self.quotas[rank].is_extra = true;
            }
        }
    }
}
