//! A bounded search for the GPUs of ranks that compete for them and are not alike.
//!
//! It picks one GPU at a time, for the ranks with the least choice first, and always tries the best-looking GPU first.
//! That alone keeps loads even wherever any two lists are disjoint or nested, as launchers' lists are. It then backtracks
//! for as long as [`STEP_LIMIT`] allows, which on a small node is to the end.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Source;
use crate::model::{CpuSet, GpuIndex, GpuSet, IdVec, LocalRank, Node, Order};
use crate::plan::cpus_first::Cost;
use crate::plan::gpus_first::GpuChoice;
use crate::plan::group::{GpuGroup, classes, in_cpu_order};

/// Every rank runs the same search, so the limit is a count and not a time.
const STEP_LIMIT: usize = 4000;
/// How many of the last picks are open to backtracking.
const DEPTH_LIMIT: usize = 48;

/// How bad the picks so far are. No further pick lowers a field, and each field outweighs all later ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    /// The sum of the squares of the loads, which is least where they are even.
    unevenness: usize,
    /// Cores that ranks need beside their GPUs, and that the pool lacks there.
    far_cores: usize,
    /// Of the ranks that keep their masks.
    masks: Cost,
    /// For each rank, the NUMA nodes of its GPUs beyond the first.
    straddles: usize,
}

struct Competitor {
    rank: LocalRank,
    takes: usize,
    /// Its GPUs in the order that breaks ties, each with what it costs a mask that stays.
    options: Vec<(GpuIndex, Cost)>,
    /// The pool's cores that it needs beside each GPU that it takes.
    cores: usize,
}

#[derive(Clone, Copy)]
struct Pick {
    competitor: usize,
    gpu: GpuIndex,
    /// With this pick made.
    score: Score,
}

struct Search {
    competitors: Vec<Competitor>,
    /// Whose each pick is, in the order of picking.
    turns: Vec<usize>,
    picks: Vec<Pick>,
    /// The load of each GPU that any competitor may take.
    loads: IdVec<GpuIndex, Option<usize>>,
    /// Each GPU's NUMA node, numbered among the GPUs', and the cores that each of those has and is asked for.
    numa: IdVec<GpuIndex, usize>,
    room: Vec<usize>,
    needed: Vec<usize>,
    best: Option<(Score, Vec<Pick>)>,
    steps: usize,
}

pub(super) fn best(
    node: &Node,
    pool: &CpuSet,
    mut ranks: Vec<(LocalRank, &GpuChoice, &Source)>,
) -> Vec<(LocalRank, Vec<GpuIndex>)> {
    if ranks.is_empty() {
        return Vec::new();
    }
    ranks.sort_by_key(|&(rank, choice, _)| {
        (choice.gpus.len() > choice.each, choice.gpus.len(), Reverse(choice.each), Reverse(choice.least_cores), rank)
    });
    let mut search = Search::new(node, pool, ranks.into_iter().map(|it| Competitor::new(node, it)).collect());
    while search.turns.len() - search.picks.len() > DEPTH_LIMIT {
        let pick = search.candidates(&GpuSet::default())[0];
        search.push(pick);
    }
    search.descend(&GpuSet::default());
    let mut chosen: Vec<_> = search.competitors.iter().map(|it| (it.rank, Vec::new())).collect();
    search.best.iter().flat_map(|(_, picks)| picks).for_each(|pick| chosen[pick.competitor].1.push(pick.gpu));
    // A rank without a choice keeps its GPUs in the order given.
    for (competitor, (_, gpus)) in search.competitors.iter().zip(&mut chosen) {
        gpus.sort_by_key(|&gpu| competitor.options.iter().position(|&(option, _)| option == gpu));
    }
    chosen
}

impl Competitor {
    fn new(node: &Node, (rank, choice, source): (LocalRank, &GpuChoice, &Source)) -> Self {
        let has_choice = choice.gpus.len() > choice.each;
        let gpus = if has_choice && choice.order == Order::Cpu {
            in_cpu_order(node, &choice.gpus)
        } else {
            choice.gpus.clone()
        };
        let (options, cores) = match source {
            Source::Mask(mask) => {
                (gpus.iter().map(|&gpu| (gpu, Cost::of(node, mask, &GpuGroup::new(node, &[gpu])))).collect(), 0)
            }
            Source::Pool(demand) => {
                (gpus.iter().map(|&gpu| (gpu, Cost::default())).collect(), demand.least.div_ceil(choice.each))
            }
        };
        Self { rank, takes: choice.each, options, cores }
    }
}

impl Search {
    fn new(node: &Node, pool: &CpuSet, competitors: Vec<Competitor>) -> Self {
        let numa: IdVec<_, _> = classes(node.gpu_indices().map(|gpu| node.numa_cpus(gpu))).into();
        let mut room = vec![0; numa.len()];
        for gpu in node.gpu_indices() {
            let near = node.numa_cpus(gpu);
            room[numa[gpu]] = node.core_count(&if near.is_empty() { pool.clone() } else { near & pool });
        }
        let mut loads = IdVec::repeat(None, numa.len());
        competitors.iter().flat_map(|it| &it.options).for_each(|&(gpu, _)| loads[gpu] = Some(0));
        let turns =
            competitors.iter().enumerate().flat_map(|(place, it)| std::iter::repeat_n(place, it.takes)).collect();
        Self {
            competitors,
            turns,
            picks: Vec::new(),
            loads,
            needed: vec![0; room.len()],
            numa,
            room,
            best: None,
            steps: 0,
        }
    }

    /// Tries the ways to make the remaining picks. The competitor whose turn it is must not take the `tried` GPUs, as every
    /// choice of its that includes one has been seen.
    fn descend(&mut self, tried: &GpuSet) {
        let score = self.picks.last().map_or_else(Score::default, |pick| pick.score);
        if let Some((best, _)) = self.best {
            self.steps += 1;
            if self.steps > STEP_LIMIT
                || (Score { unevenness: score.unevenness + self.least_further_unevenness(), ..score }) >= best
            {
                return;
            }
        }
        if self.picks.len() == self.turns.len() {
            self.best = Some((score, self.picks.clone()));
            return;
        }
        let mut tried = tried.clone();
        for pick in self.candidates(&tried) {
            self.push(pick);
            let is_same_turn = self.turns.get(self.picks.len()) == Some(&pick.competitor);
            self.descend(&if is_same_turn { tried.clone() } else { GpuSet::default() });
            self.pop();
            tried.insert(pick.gpu);
        }
    }

    /// The possible next picks, the best-looking first.
    fn candidates(&self, tried: &GpuSet) -> Vec<Pick> {
        let turn = self.turns[self.picks.len()];
        let so_far = self.picks.last().map_or_else(Score::default, |pick| pick.score);
        let competitor = &self.competitors[turn];
        let taken = || self.picks.iter().rev().take_while(|pick| pick.competitor == turn).map(|pick| pick.gpu);
        let pick = |&(gpu, cost): &(GpuIndex, Cost)| {
            let numa = self.numa[gpu];
            let straddles = taken().next().is_some() && taken().all(|other| self.numa[other] != numa);
            let score = Score {
                unevenness: so_far.unevenness + 2 * self.loads[gpu].unwrap_or(0) + 1,
                far_cores: so_far.far_cores
                    + competitor.cores.saturating_sub(self.room[numa].saturating_sub(self.needed[numa])),
                masks: so_far.masks + cost,
                straddles: so_far.straddles + usize::from(straddles),
            };
            Pick { competitor: turn, gpu, score }
        };
        let is_open = |&&(gpu, _): &&(GpuIndex, Cost)| !tried.contains(gpu) && taken().all(|other| other != gpu);
        let mut picks: Vec<_> = competitor.options.iter().filter(is_open).map(pick).collect();
        picks.sort_by_key(|pick| (pick.score, self.needed[self.numa[pick.gpu]]));
        // The later candidates would leave too few for the competitor's other picks.
        picks.truncate((picks.len() + taken().count() + 1).saturating_sub(competitor.takes));
        picks
    }

    /// What the remaining picks would add if each could take any GPU.
    fn least_further_unevenness(&self) -> usize {
        let mut loads: BinaryHeap<_> = self.loads.iter().flatten().map(|&load| Reverse(load)).collect();
        let add_to_lowest = |_| {
            let mut lowest = loads.peek_mut()?;
            lowest.0 += 1;
            Some(2 * lowest.0 - 1)
        };
        (self.picks.len()..self.turns.len()).filter_map(add_to_lowest).sum()
    }

    fn push(&mut self, pick: Pick) {
        self.loads[pick.gpu] = self.loads[pick.gpu].map(|load| load + 1);
        self.needed[self.numa[pick.gpu]] += self.competitors[pick.competitor].cores;
        self.picks.push(pick);
    }

    fn pop(&mut self) {
        if let Some(pick) = self.picks.pop() {
            self.loads[pick.gpu] = self.loads[pick.gpu].map(|load| load - 1);
            self.needed[self.numa[pick.gpu]] -= self.competitors[pick.competitor].cores;
        }
    }
}
