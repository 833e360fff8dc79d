//! Choosing GPUs for ranks that differ.

use std::collections::HashMap;

use super::{Source, search};
use crate::model::{ByRank, CpuSet, GpuSet, GpuSharing, GpusPerRank, Grant, LocalRank, Node, Request, Result};
use crate::plan::checks::possible_visibility;
use crate::plan::gpus_first::GpuChoice;
use crate::plan::group::GpuGroup;
use crate::plan::{Problem, cores, require_enough_gpus, require_granted_gpus};

/// What each rank may choose from. A rank without a choice has as many GPUs as it takes, and a CPU rank has none.
pub(super) fn choices(problem: &Problem<'_>, grants: &ByRank<Grant>) -> Result<ByRank<GpuChoice>> {
    let &Problem { node, requests, .. } = problem;
    let shares = equal_shares(requests, grants);
    let choice = |rank: LocalRank| {
        let (request, grant) = (&requests[rank], &grants[rank].gpus);
        require_enough_gpus(request, grant)?;
        require_granted_gpus(&request.listed_gpus, grant)?;
        let each = match request.gpus {
            Some(GpusPerRank::All) => shares[&grant.set()],
            _ => request.gpu_count(grant, None),
        };
        let (visibility, _) = possible_visibility(request, node, grant);
        let choice = GpuChoice { gpus: grant.list(), each, order: request.order, visibility, least_cores: 0 };
        let only = match &request.listed_gpus {
            Some(listed) => listed.clone(),
            None if request.is_cpu_rank() || grant.sharing == GpuSharing::Unknown || grant.visible.is_empty() => {
                Vec::new()
            }
            None if choice.has_fixed_order(node) => {
                choice.gpus.iter().copied().cycle().skip(rank.0 * each).take(each).collect()
            }
            None => return Ok(choice),
        };
        Ok(GpuChoice { each: only.len(), gpus: only, ..choice })
    };
    requests.ids().map(choice).collect()
}

/// For each list, the GPUs for a rank that asks for `all`: an equal share of those that the other ranks leave.
fn equal_shares(requests: &ByRank<Request>, grants: &ByRank<Grant>) -> HashMap<GpuSet, usize> {
    let mut taken_and_sharers = HashMap::<_, (usize, usize)>::new();
    for (request, Grant { gpus: grant, .. }) in requests.iter().zip(grants.iter()).filter(|(it, _)| !it.is_cpu_rank()) {
        let (taken, sharers) = taken_and_sharers.entry(grant.set()).or_default();
        match request.gpus {
            Some(GpusPerRank::All) => *sharers += 1,
            _ => *taken += request.gpu_count(grant, None),
        }
    }
    let share = |(list, (taken, sharers)): (GpuSet, (usize, usize))| {
        let share = list.len().saturating_sub(taken) / sharers.max(1);
        (list, share.max(1))
    };
    taken_and_sharers.into_iter().map(share).collect()
}

/// Ranks that have the same choice, and either all keep their masks or all draw on the pool.
struct Class {
    choice: GpuChoice,
    ranks: Vec<LocalRank>,
    /// By the order of `ranks`. Empty if they draw on the pool.
    masks: Vec<CpuSet>,
    gpus: GpuSet,
    numa_cpus: CpuSet,
}

impl Class {
    /// Whether the two may want the same GPUs, or the same near cores.
    fn competes_with(&self, other: &Self) -> bool {
        self.gpus.overlaps(&other.gpus)
            || self.masks.is_empty() && other.masks.is_empty() && self.numa_cpus.overlaps(&other.numa_cpus)
    }
}

/// A class that competes with no other is planned as if it were the whole node. The rest are searched together.
pub(super) fn choose(
    problem: &Problem<'_>,
    pool: &CpuSet,
    choices: &ByRank<GpuChoice>,
    sources: &ByRank<Source>,
) -> ByRank<GpuGroup> {
    let &Problem { node, model, .. } = problem;
    let pool = cores::usable(node, pool, super::demands(sources).map(|(_, demand)| demand.least).sum());
    let classes = classes(node, choices, sources);
    let mut chosen = ByRank::repeat(GpuGroup::default(), choices.len());
    let mut contested = Vec::new();
    for class in &classes {
        let Class { choice, ranks, masks, .. } = class;
        if classes.iter().any(|other| !std::ptr::eq(class, other) && class.competes_with(other)) {
            contested.extend(ranks.iter().map(|&rank| (rank, choice, &sources[rank])));
            continue;
        }
        let groups = match model {
            _ if choice.each == choice.gpus.len() => ByRank::repeat(GpuGroup::new(node, &choice.gpus), ranks.len()),
            Some(model) => choice.spread(model, &model.cpus(), ranks.len()).map(|it| GpuGroup::new(node, &it.gpus)),
            None if masks.is_empty() => choice.spread(node, &pool, ranks.len()),
            None => choice.match_to(node, masks),
        };
        ranks.iter().zip(groups).for_each(|(&rank, group)| chosen[rank] = group);
    }
    for (rank, gpus) in search::best(node, &pool, contested) {
        chosen[rank] = GpuGroup::new(node, &gpus);
    }
    chosen
}

fn classes(node: &Node, choices: &ByRank<GpuChoice>, sources: &ByRank<Source>) -> Vec<Class> {
    let mut classes: Vec<Class> = Vec::new();
    for (rank, choice) in choices.entries().filter(|(_, choice)| choice.each > 0) {
        let (choice, mask) = match &sources[rank] {
            Source::Mask(mask) => (GpuChoice { least_cores: 1, ..choice.clone() }, Some(mask.clone())),
            Source::Pool(demand) => (GpuChoice { least_cores: demand.least, ..choice.clone() }, None),
        };
        match classes.iter_mut().find(|class| class.choice == choice && class.masks.is_empty() == mask.is_none()) {
            Some(class) => {
                class.ranks.push(rank);
                class.masks.extend(mask);
            }
            None => classes.push(Class {
                gpus: choice.gpus.iter().copied().collect(),
                numa_cpus: GpuGroup::new(node, &choice.gpus).numa_cpus,
                ranks: vec![rank],
                masks: mask.into_iter().collect(),
                choice,
            }),
        }
    }
    classes
}
