//! The other processes on a rank's GPUs and CPUs, and whether they are of its job.

use super::super::sample::{Neighbour, Rival, Sample};
use crate::discover::gpu_use::GpuUse;
use crate::discover::processes::{self, ProcessTable};
use crate::launcher::RunningRank;
use crate::model::CpuSet;
use crate::os::process::Ancestor;

/// A runtime keeps less than this on every GPU that it can see, without working there.
const IDLE_CONTEXT: u64 = 64 << 20;

/// The other processes on the GPUs that `sample`'s rank uses or was given.
pub(super) fn neighbours(sample: &Sample, all: &[Sample], gpus: &GpuUse) -> Vec<Neighbour> {
    let rank = &sample.of;
    let concerned = &sample.working_gpus() | &sample.given_gpus();
    let mut neighbours = Vec::new();
    for holding in gpus.holdings.iter().filter(|it| concerned.contains(it.gpu) && !rank.has(it.pid)) {
        let is_working = holding.has_work || holding.bytes.is_none_or(|bytes| bytes >= IDLE_CONTEXT);
        let is_of_launch = all.iter().any(|other| other.of.has(holding.pid) && other.of.is_beside(rank));
        let stranger = if is_working && !is_of_launch { name_if_of_another_job(holding.pid, rank) } else { None };
        neighbours.push(Neighbour { pid: holding.pid, gpu: holding.gpu, stranger });
    }
    neighbours
}

/// Each process, other than this one, that has threads which want a CPU at this moment, with the CPUs that they are on.
pub(super) fn runnable(table: &ProcessTable) -> Vec<(i32, CpuSet)> {
    let others = table.of_all_users().filter(|process| process.pid != std::process::id() as i32);
    let with_cpus = |process: &Ancestor| {
        let threads = processes::thread_states(process.pid).into_iter();
        (process.pid, threads.filter(|&(state, _)| state == 'R').map(|(_, cpu)| cpu).collect::<CpuSet>())
    };
    others.map(with_cpus).filter(|(_, cpus)| !cpus.is_empty()).collect()
}

/// Those of the `runnable` processes that are on the CPUs of `sample`'s rank.
pub(super) fn rivals(sample: &Sample, runnable: &[(i32, CpuSet)]) -> Vec<Rival> {
    let wanted = sample.cpus();
    let others = runnable.iter().filter(|(pid, cpus)| cpus.overlaps(&wanted) && !sample.of.has(*pid));
    others.map(|&(pid, _)| Rival { pid, stranger: name_if_of_another_job(pid, &sample.of) }).collect()
}

fn name_if_of_another_job(pid: i32, rank: &RunningRank) -> Option<String> {
    let process = Ancestor::read(pid)?;
    // An MPS server works for its clients.
    if process.name.starts_with("nvidia-cuda-mps") {
        return None;
    }
    // Another user's process shows no environment.
    let Some(env) = process.environment() else { return Some(process.name) };
    let other = RunningRank::new(&ProcessTable::of_lineage(pid), &process, env);
    let is_of_same_job = if rank.rank.is_in_a_job() {
        other.rank.job == rank.rank.job
    } else {
        other.is_beside(rank) || other.is_orphan_of(rank)
    };
    if is_of_same_job { None } else { Some(process.name) }
}
