//! Planning for ranks that differ in their grants or their requests, where all of those are known.

mod gpus;
mod grants;
mod search;

use std::collections::HashMap;

pub(crate) use self::grants::{needs_other_grants, reconciled};
use super::cores::{Demand, Growth, Pool};
use super::cpus_first::Cost;
use super::group::GpuGroup;
use super::strategy::Assignment;
use super::{Problem, is_far, require_granted_cpus};
use crate::model::{ByRank, Cores, CpuControl, CpuSet, Error, GpuSharing, Grant, LocalRank, Node, Request, Result};

/// Where a rank's cores come from.
#[derive(Clone, Debug)]
enum Source {
    Mask(CpuSet),
    Pool(Demand),
}

pub(super) fn assign(problem: &Problem<'_>, grants: &ByRank<Grant>) -> Result<ByRank<Assignment>> {
    let node = problem.node;
    let choices = gpus::choices(problem, grants)?;
    let (sources, pool) = sources(problem, grants)?;
    let assign_from =
        |sources: &ByRank<Source>| with_cores(node, &pool, sources, gpus::choose(problem, &pool, &choices, sources));

    let Some(masks) = launchers_masks(node, grants, &sources, &pool) else { return Ok(assign_from(&sources)) };
    let kept = assign_from(&masks);
    let is_another_tools = grants.iter().all(|grant| grant.cpus.control != CpuControl::Pool);
    if is_another_tools && !kept.iter().any(|it| is_far(node, &it.gpus.gpus, &it.cpus)) {
        return Ok(kept);
    }
    let moved = assign_from(&sources);
    let cost = |all: &[Assignment]| all.iter().map(|it| Cost::of(node, &it.cpus, &it.gpus)).sum::<Cost>();
    Ok(if cost(&moved) < cost(&kept) { moved } else { kept })
}

/// Each rank's source, and the pool: the CPUs of the ranks that may move, less those of the ranks that stay.
fn sources(problem: &Problem<'_>, grants: &ByRank<Grant>) -> Result<(ByRank<Source>, CpuSet)> {
    let &Problem { node, requests, .. } = problem;
    let mut fixed = Vec::new();
    let mut offered = CpuSet::default();
    for ((rank, request), Grant { cpus: grant, .. }) in requests.entries().zip(grants.iter()) {
        let movable = match grant.control {
            CpuControl::Pool => &grant.step,
            CpuControl::Bound => &grant.own,
            CpuControl::Listed | CpuControl::Unknown => &CpuSet::default(),
        };
        fixed.push(if let Some(listed) = &request.listed_cpus {
            require_granted_cpus(listed, grant)?;
            Some(listed.clone())
        } else if request.keeps_cpus || node.numa_of(movable).is_empty() {
            Some(grant.expected(rank).clone())
        } else {
            offered = &offered | movable;
            None
        });
    }
    let moving: Vec<_> = requests.ids().filter(|rank| fixed[rank.0].is_none()).collect();
    // If the kept masks leave too few cores, as an unbound rank's does, the others share those masks.
    let rest = &offered - &node.whole_cores(&CpuSet::union(fixed.iter().flatten()));
    let pool = if node.core_count(&rest) >= moving.len() { rest } else { offered };

    let share = equal_share(node, &pool, moving.iter().map(|&rank| &requests[rank]))?;
    let mut sharers = HashMap::new();
    for grant in grants.iter() {
        *sharers.entry(&grant.cpus.own).or_insert(0) += 1;
    }
    let source = |((request, Grant { cpus: grant, .. }), fixed): ((&Request, &Grant), Option<CpuSet>)| {
        let from_launcher = match grant.control {
            CpuControl::Bound => node.core_count(&grant.own) / sharers[&grant.own],
            _ => grant.per_task.unwrap_or(1),
        };
        fixed.map_or_else(|| Source::Pool(Demand::of(request, from_launcher.max(1))), Source::Mask)
    };
    let sources: ByRank<_> = requests.iter().zip(grants.iter()).zip(fixed).map(source).collect();
    if demands(&sources).map(|(_, demand)| demand.least).sum::<usize>() <= node.core_count(&pool) {
        return Ok((sources, pool));
    }
    // The counts given to gpurun come before those given to the launcher.
    let lowered = |source: &Source| match *source {
        Source::Pool(demand) if demand.growth != Growth::None => {
            Source::Pool(Demand { least: demand.least.min(share), ..demand })
        }
        _ => source.clone(),
    };
    Ok((sources.map(lowered), pool))
}

/// The cores that are left for each rank without a count of its own. An error if the counts do not fit.
fn equal_share<'r>(node: &Node, pool: &CpuSet, requests: impl Iterator<Item = &'r Request>) -> Result<usize> {
    let mut counted = 0;
    let mut others = 0;
    let mut has_count = false;
    for request in requests {
        match request.cores {
            Some(Cores::Count(count)) => {
                counted += count;
                has_count |= count > 1 || !request.is_cpu_rank();
            }
            _ => others += 1,
        }
    }
    let cores = node.core_count(pool);
    if has_count && counted + others > cores {
        return Err(Error::TooFewCoresForAll { wanted: counted + others, cores, grant: pool.clone() });
    }
    Ok((cores.saturating_sub(counted) / others.max(1)).max(1))
}

fn demands(sources: &ByRank<Source>) -> impl Iterator<Item = (LocalRank, Demand)> + Clone {
    sources
        .entries()
        .filter_map(|(rank, source)| if let Source::Pool(demand) = source { Some((rank, *demand)) } else { None })
}

/// The masks that the ranks came with, if those could stay: they are disjoint, and use the pool as gpurun would.
fn launchers_masks(
    node: &Node,
    grants: &ByRank<Grant>,
    sources: &ByRank<Source>,
    pool: &CpuSet,
) -> Option<ByRank<Source>> {
    let moving = || demands(sources).map(|(rank, _)| &grants[rank]);
    let counts = || moving().map(|grant| node.core_count(&grant.cpus.own));
    let all = node.whole_cores(&CpuSet::union(moving().map(|grant| &grant.cpus.own)));
    let is_disjoint = counts().sum::<usize>() == node.core_count(&all);
    let is_even = counts().max()? <= counts().min()? + 1;
    // Where all ranks see one pool and one GPU list, meeting must change nothing.
    let is_acceptable =
        |grant: &Grant| grant.cpus.control == CpuControl::Bound || is_even && grant.gpus.sharing != GpuSharing::Common;
    let could_stay = is_disjoint
        && (pool - &node.reserved).is_subset(&all)
        && moving().all(is_acceptable)
        && demands(sources).all(|(_, demand)| demand.growth == Growth::Near);
    let mask = |(source, grant): (&Source, &Grant)| match source {
        Source::Pool(_) => Source::Mask(grant.cpus.own.clone()),
        Source::Mask(_) => source.clone(),
    };
    could_stay.then(|| sources.iter().zip(grants.iter()).map(mask).collect())
}

fn with_cores(node: &Node, pool: &CpuSet, sources: &ByRank<Source>, gpus: ByRank<GpuGroup>) -> ByRank<Assignment> {
    let wanted = demands(sources).map(|(_, demand)| demand.least).sum();
    let their_gpus = demands(sources).map(|(rank, _)| gpus[rank].clone()).collect();
    let their_demands = demands(sources).map(|(_, demand)| demand).collect();
    let mut shares = Pool::new(node, pool, wanted).share(&their_gpus, &their_demands).into_iter();
    let assignment = |(source, gpus): (&Source, _)| match source {
        Source::Mask(mask) => Assignment::kept(mask.clone(), gpus),
        Source::Pool(_) => Assignment::from_pool(shares.next().unwrap_or_default(), gpus),
    };
    sources.iter().zip(gpus).map(assignment).collect()
}
