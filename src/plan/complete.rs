//! What follows from a rank's cores and GPUs: its threads, its memory, its NIC and the GPUs that it is shown.

use super::group::GpuGroup;
use super::strategy::{Assignment, Assignments};
use super::{Planner, is_far, nic};
use crate::model::{
    ByRank, Cores, CpuControl, CpuSet, Error, GpuIndex, LocalRank, Nic, Placement, Plan, Request, Result, Vendor,
    Visibility,
};

impl Planner<'_> {
    pub(super) fn complete(&self, assignments: Assignments) -> Result<Plan> {
        Ok(match assignments {
            Assignments::AllRanks(all) => {
                let nics = nic::spread(self.node, all.iter().map(|it| (&it.gpus.gpus[..], &it.cpus)));
                let list = self.common_list(|| Ok(all.map(|it| it.gpus.clone())))?;
                let placement = |((rank, assignment), nics)| self.placement(rank, assignment, nics, &list);
                Plan::AllRanks { placements: all.entries().zip(nics).map(placement).collect(), mine: self.me }
            }
            Assignments::ThisRank(mine) => {
                let nics = nic::alone(self.node, &mine.gpus.gpus, &mine.cpus, self.problem.rank.local);
                let list = self.common_list(|| match self.settled_gpus()? {
                    _ if self.ranks == 1 => Ok(vec![mine.gpus.clone()].into()),
                    Some(gpus) => Ok(gpus),
                    None => Ok(self.choice.spread(self.node, &self.grant.cpus.step, self.ranks)),
                })?;
                match (self.placement(self.me, &mine, nics, &list), self.ranks) {
                    (only, 1) => Plan::AllRanks { placements: vec![only].into(), mine: self.me },
                    (mine, _) => Plan::ThisRank(Box::new(mine)),
                }
            }
        })
    }

    fn placement(&self, rank: LocalRank, assignment: &Assignment, nics: Vec<Nic>, list: &[GpuIndex]) -> Placement {
        let (request, grant) = (&self.problem.requests[rank], &self.grant.cpus);
        let (local_rank, arrived_on) = match &grant.masks {
            _ if rank == self.me => (self.problem.rank.local, &grant.own),
            Some(masks) => (rank, &masks[rank]),
            None => (rank, &grant.own),
        };
        let is_rebound = assignment.is_from_pool || request.listed_cpus.is_some();
        let (cpus, threads) = if is_rebound {
            (assignment.cpus.clone(), assignment.cpus.len())
        } else {
            self.within_mask(request, arrived_on, assignment)
        };
        let threads = self.within_quota(threads);
        let has_extra_far_cores = assignment.has_extra_far_cores && cpus.overlaps(&assignment.gpus.numa_cpus);
        Placement {
            is_far: !has_extra_far_cores && is_far(self.node, &assignment.gpus.gpus, &cpus),
            has_extra_far_cores,
            local_rank,
            memory: self.problem.memory.place(self.node, arrived_on, &cpus, request.memory.as_ref()),
            shown: self.shown(request, &assignment.gpus.gpus, list),
            is_cpu_rank: request.is_cpu_rank(),
            gpus: assignment.gpus.gpus.clone(),
            nics,
            cpus,
            is_rebound,
            threads,
        }
    }

    /// `threads`, or this rank's share of the cgroup's CPU quota if that is less. A single thread is not worth the reading.
    fn within_quota(&self, threads: usize) -> usize {
        let Some(quota) = (threads > 1).then(|| self.problem.on_demand.cpu_quota()).flatten() else { return threads };
        let tasks = match self.grant.claim {
            Some(_) => (self.node.core_count(&self.grant.cpus.step) / threads).max(1),
            None => self.ranks,
        };
        (quota / tasks).clamp(1, threads)
    }

    /// The CPUs and thread count of a rank that keeps `mask`. Its MPI library may yet narrow that to the assigned CPUs.
    fn within_mask(&self, request: &Request, mask: &CpuSet, assignment: &Assignment) -> (CpuSet, usize) {
        let (grant, expected) = (&self.grant.cpus, &assignment.cpus);
        let sharers = match &grant.masks {
            Some(masks) => masks.iter().filter(|other| *other == expected).count().max(1),
            None if *mask == grant.step => self.ranks,
            None => 1,
        };
        let is_granted = grant.control != CpuControl::Unknown;
        let limit = match request.cores {
            Some(Cores::Count(count)) if sharers == 1 && is_granted => {
                let cpus = assignment.gpus.nearest_cores(self.node, mask, count, request.smt);
                return if cpus.is_empty() { (mask.clone(), 1) } else { (cpus.clone(), cpus.len()) };
            }
            Some(Cores::Count(count)) => Some(count),
            _ if is_granted => None,
            // A mask that Slurm did not narrow says nothing of what the task was given.
            _ => grant.per_task,
        };
        let all = if request.smt { expected.len() } else { self.node.core_count(expected) };
        (mask.clone(), (all / sharers).min(limit.unwrap_or(usize::MAX)).max(1))
    }

    /// Every granted GPU once. Under `--visible all`, entry i mod G is local rank i's, out of `gpus_of_ranks`.
    fn common_list(&self, gpus_of_ranks: impl FnOnce() -> Result<ByRank<GpuGroup>>) -> Result<Vec<GpuIndex>> {
        if self.choice.visibility != Visibility::All || self.choice.gpus.is_empty() || self.request.shown.is_some() {
            return Ok(self.choice.gpus.clone());
        }
        let granted = &self.choice.gpus;
        let mut agree = true;
        let mut entries = vec![None; granted.len()];
        for (rank, group) in gpus_of_ranks()?.entries() {
            if let (Some(&first), Visibility::All) = (group.gpus.first(), self.problem.requests[rank].visible) {
                agree &= *entries[rank.0 % granted.len()].get_or_insert(first) == first;
            }
        }
        let mut unnamed = granted.iter().copied().filter(|&gpu| !entries.contains(&Some(gpu)));
        let list: Vec<_> = entries.iter().filter_map(|entry| entry.or_else(|| unnamed.next())).collect();
        let can_be_written = self.node.vendor().is_none_or(Vendor::keeps_order) || list == *granted;
        if agree && unnamed.next().is_none() && can_be_written {
            return Ok(list);
        }
        if !self.request.is_visible_asked {
            return Ok(granted.clone());
        }
        Err(Error::Usage(
            "--visible all gives every rank the same GPU list, ordered so that local rank i uses device i. No such \
             order exists with the current --gpu-map, --cpu-ranks or --gpus-per-rank. Remove that option, or use \
             --visible first"
                .into(),
        ))
    }

    fn shown(&self, request: &Request, own: &[GpuIndex], list: &[GpuIndex]) -> Option<Vec<GpuIndex>> {
        match self.choice.visibility {
            _ if request.shown.is_some() => request.shown.clone(),
            _ if request.is_cpu_rank() || self.grant.gpus.must_be_hidden => Some(Vec::new()),
            _ if own.is_empty() => None,
            Visibility::Own => Some(own.to_vec()),
            Visibility::All => Some(list.to_vec()),
            Visibility::First => {
                Some(own.iter().chain(list.iter().filter(|gpu| !own.contains(gpu))).copied().collect())
            }
            Visibility::Keep => None,
        }
    }
}
