//! What was seen of a rank between two looks.

use std::time::Duration;

use crate::discover::cgroup::{self, Usage};
use crate::discover::gpu_use::Unseen;
use crate::discover::processes::ThreadTimes;
use crate::launcher::RunningRank;
use crate::model::watch_log::GpuFigures;
use crate::model::{CpuSet, GpuIndex, GpuSet, NumaId};

/// A thread is busy if it runs, or waits to run, for this part of the time.
const BUSY: f64 = 0.5;
/// A rank that gets less than this part of the CPU time that it wants is being held back.
const FAIR_SHARE: f64 = 2.0 / 3.0;
/// The percentage of a NUMA node that is close to full.
const FULL_NUMA_NODE: u64 = 95;
/// A context that a library leaves on a neighbour's GPU holds less than this.
const STRAY_CONTEXT: u64 = 1 << 30;

pub(crate) struct Sample {
    pub of: RunningRank,
    pub age: Duration,
    /// How many CPUs' worth of time it used. `None` at the first look, and where the kernel does not tell.
    pub cpu_use: Option<f64>,
    /// The mask of each thread that ran, or waited to run, for most of the time.
    pub busy: Vec<CpuSet>,
    /// The part that they got of the CPU time that they wanted. See [`cpu_share`].
    pub cpu_share: Option<f64>,
    /// The other processes that want those CPUs. They are looked for only if the rank [lacks time](Self::lacks_cpu_time).
    pub rivals: Vec<Rival>,
    /// The process that ran most.
    pub busiest: i32,
    /// The cgroup's limit on CPU time, in CPUs. It is read only for a rank of several busy threads.
    pub quota: Option<usize>,
    /// Its processes' resident memory, with shared pages counted once.
    pub memory: u64,
    pub shortage: Option<Shortage>,
    /// The GPUs whose users can be seen, and those of them on which the rank holds anything.
    pub known_gpus: GpuSet,
    pub gpus: Vec<GpuFigures>,
    /// The GPUs that the launch was seen using earlier. Only a watcher knows of any.
    pub used_before: GpuSet,
    /// Why its use of GPUs is not known, if it may have any.
    pub unseen: Option<Unseen>,
    /// The other processes on the node's GPUs.
    pub neighbours: Vec<Neighbour>,
}

#[derive(Clone, Debug)]
pub(crate) struct Neighbour {
    pub pid: i32,
    pub gpu: GpuIndex,
    /// Its name, if it surely belongs to another job.
    pub stranger: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Rival {
    pub pid: i32,
    /// As a [`Neighbour`]'s.
    pub stranger: Option<String>,
}

/// Memory that is close to full, or was.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Shortage {
    Killed,
    Cgroup { needed: u64, limit: u64 },
    Numa { id: NumaId, available: u64, total: u64 },
}

impl Shortage {
    pub(super) fn of_cgroup(usage: &Usage) -> Option<Self> {
        let limit = usage.limit?;
        if usage.kills > 0 {
            Some(Self::Killed)
        } else if cgroup::is_near_limit(usage.besides_cache, limit) {
            Some(Self::Cgroup { needed: usage.besides_cache, limit })
        } else {
            None
        }
    }

    pub(super) fn of_numa_node(id: NumaId, available: u64, total: u64) -> Option<Self> {
        let is_short = available < total / 100 * (100 - FULL_NUMA_NODE);
        if is_short { Some(Self::Numa { id, available, total }) } else { None }
    }
}

/// Whether a thread was busy in the time that has `passed` between two readings of its times.
pub(super) fn was_busy(before: ThreadTimes, now: ThreadTimes, passed: Duration) -> bool {
    let wanted_a_cpu = now.ran.saturating_sub(before.ran) + now.waited.saturating_sub(before.waited);
    wanted_a_cpu >= passed.mul_f64(BUSY)
}

/// The part of their time that `busy` threads got, on so many `cpus`. Threads also wait for each other, so a rank that has
/// `used` all of its CPUs has had its share.
pub(super) fn cpu_share(busy: ThreadTimes, used: f64, cpus: usize) -> Option<f64> {
    let wanted = busy.ran + busy.waited;
    if wanted.is_zero() || cpus == 0 {
        return None;
    }
    Some(busy.ran.div_duration_f64(wanted).max(used / cpus as f64))
}

impl Sample {
    /// The CPUs that its busy threads may use, or without such those of its first thread.
    pub(crate) fn cpus(&self) -> CpuSet {
        if self.busy.is_empty() { self.of.processes[0].cpus.clone() } else { CpuSet::union(&self.busy) }
    }

    /// `None` where the time that its threads ran is not known.
    pub(crate) fn busy_threads(&self) -> Option<usize> {
        self.cpu_use.map(|_| self.busy.len())
    }

    pub(super) fn lacks_cpu_time(&self) -> bool {
        self.cpu_share.is_some_and(|share| share < FAIR_SHARE)
    }

    /// How many of its busy threads can run nowhere but on `cpus`.
    pub(super) fn busy_threads_within(&self, cpus: &CpuSet) -> usize {
        self.busy.iter().filter(|mask| mask.is_subset(cpus)).count()
    }

    /// The GPUs that it works on. That leaves out one where it has no work and little memory beside its real GPU's.
    pub(crate) fn working_gpus(&self) -> GpuSet {
        let most_memory = self.gpus.iter().filter_map(|it| it.memory).max().unwrap_or(0);
        let has_work_anywhere = self.gpus.iter().any(|it| it.has_work);
        let is_stray = |gpu: &GpuFigures| match gpu.memory {
            Some(bytes) if bytes < STRAY_CONTEXT && !gpu.has_work => has_work_anywhere || 2 * bytes < most_memory,
            _ => false,
        };
        self.gpus.iter().filter(|it| !is_stray(it)).map(|it| it.index).collect()
    }

    /// The GPUs that it works on, and those of its own on which any process may be working for it.
    pub(crate) fn gpus_in_use(&self) -> GpuSet {
        &self.working_gpus() | &self.neighbours.iter().map(|it| it.gpu).collect()
    }

    /// Whether `gpus` can be taken for all that it uses. If not, an empty list says nothing.
    pub(crate) fn are_gpus_known(&self) -> bool {
        let are_its_own_in_view = !self.known_gpus.is_empty() && self.given_gpus().is_subset(&self.known_gpus);
        are_its_own_in_view || !self.gpus.is_empty()
    }

    /// The GPUs that gpurun chose for it.
    pub(crate) fn given_gpus(&self) -> GpuSet {
        self.of.given.as_ref().map(|given| given.gpus.clone()).unwrap_or_default()
    }

    /// `rank 3`, by its number in the job, or `process 4711` if no launcher numbered it.
    pub(crate) fn name(&self) -> String {
        self.of.name().to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_short_after_a_kill_or_from_nine_tenths_of_its_limit_without_the_file_cache() {
        for (besides_cache, limit, kills, expected) in [
            (899, Some(1000), 0, None),
            (900, Some(1000), 0, Some(Shortage::Cgroup { needed: 900, limit: 1000 })),
            (900, Some(1000), 1, Some(Shortage::Killed)),
            (0, Some(1000), 1, Some(Shortage::Killed)),
            (900, None, 1, None),
        ] {
            let usage = Usage { used: 1000, needed: 990, besides_cache, peak: None, limit, kills };
            assert_eq!(Shortage::of_cgroup(&usage), expected, "{besides_cache} of {limit:?}, {kills} kills");
        }
    }

    #[test]
    fn a_numa_node_is_short_with_under_a_twentieth_left() {
        for (available, total, is_short) in [(49, 1000, true), (50, 1000, false), (0, 0, false)] {
            assert_eq!(
                Shortage::of_numa_node(NumaId(0), available, total).is_some(),
                is_short,
                "{available} of {total}"
            );
        }
    }

    #[test]
    fn threads_that_wait_only_for_each_other_have_their_share() {
        let times = |ran, waited| ThreadTimes { ran: Duration::from_secs(ran), waited: Duration::from_secs(waited) };
        assert_eq!(cpu_share(times(1, 4), 0.2, 1), Some(0.2));
        assert_eq!(cpu_share(times(5, 0), 1.0, 8), Some(1.0));
        assert_eq!(cpu_share(times(10, 30), 2.0, 2), Some(1.0));
        assert_eq!(cpu_share(times(0, 0), 0.0, 0), None);
    }

    #[test]
    fn a_thread_is_busy_if_it_runs_or_waits_to_for_half_of_the_time() {
        let times =
            |ran, waited| ThreadTimes { ran: Duration::from_millis(ran), waited: Duration::from_millis(waited) };
        // In the last case, a new thread has taken the id.
        for (ran, waited, is_busy) in [(9499, 7000, false), (9500, 7000, true), (9100, 7400, true), (10, 0, false)] {
            assert_eq!(
                was_busy(times(9000, 7000), times(ran, waited), Duration::from_secs(1)),
                is_busy,
                "{ran} {waited}"
            );
        }
    }
}
