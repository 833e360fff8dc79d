//! What was seen of a rank between two looks.

use std::time::Duration;

use crate::launcher::RunningRank;
use crate::model::{CpuSet, GpuIndex, GpuSet, NumaId};
use crate::report::usage::GpuFigures;

/// A context that a library leaves on a neighbour's GPU holds less than this.
const STRAY_CONTEXT: u64 = 1 << 30;

pub(crate) struct Sample {
    pub of: RunningRank,
    pub age: Duration,
    /// How many CPUs' worth of time it used. `None` at the first look, and where the kernel does not tell.
    pub cpu_use: Option<f64>,
    /// The mask of each thread that ran, or waited to run, for most of the time.
    pub busy: Vec<CpuSet>,
    /// The process that ran most.
    pub busiest: i32,
    /// The cgroup's limit on CPU time, in CPUs. It is read only for a rank of several busy threads.
    pub quota: Option<usize>,
    /// The sum of its processes' resident memory.
    pub memory: u64,
    pub shortage: Option<Shortage>,
    /// The GPUs whose users can be seen, and those of them on which the rank holds anything.
    pub known_gpus: GpuSet,
    pub gpus: Vec<GpuFigures>,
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

/// Memory that is close to full, or was.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Shortage {
    Killed,
    Cgroup { needed: u64, limit: u64 },
    Numa { id: NumaId, available: u64, total: u64 },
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

    /// The GPUs that it works on. That leaves out one where it has no work and little memory beside its real GPU's.
    pub(crate) fn working_gpus(&self) -> GpuSet {
        let (most, any_work) =
            (self.gpus.iter().filter_map(|it| it.memory).max(), self.gpus.iter().any(|it| it.has_work));
        let is_stray = |it: &GpuFigures| {
            !it.has_work && it.memory.is_some_and(|bytes| bytes < STRAY_CONTEXT && (any_work || Some(2 * bytes) < most))
        };
        self.gpus.iter().filter(|it| !is_stray(it)).map(|it| it.index).collect()
    }

    /// Whether `gpus` can be taken for all that it uses. If not, an empty list says nothing.
    pub(crate) fn are_gpus_known(&self) -> bool {
        !self.gpus.is_empty() || !self.known_gpus.is_empty() && self.given_gpus().is_subset(&self.known_gpus)
    }

    /// The GPUs that gpurun chose for it.
    pub(crate) fn given_gpus(&self) -> GpuSet {
        self.of.given.as_ref().map(|given| given.gpus.clone()).unwrap_or_default()
    }

    /// `rank 3`, by its number in the job, or `process 4711` if no launcher numbered it.
    pub(crate) fn name(&self) -> String {
        match self.of.rank.global {
            _ if !self.of.is_launched() => format!("process {}", self.of.pid()),
            Some(rank) => format!("rank {rank}"),
            None => format!("local rank {}", self.of.rank.local),
        }
    }
}
