//! The findings that one rank's sample shows by itself.

use indexmap::IndexSet;

use super::findings::{GRACE, Processes};
use super::remedy;
use super::sample::{Sample, Shortage};
use crate::diagnose::finding::Finding;
use crate::model::text::{bytes, count};
use crate::model::{Code, CpuSet, GpuSet, Node};
use crate::plan;

pub(super) fn findings(node: &Node, sample: &Sample) -> Vec<Finding<Processes>> {
    let cores_left = cores_left(node, sample);
    let gpu_other = gpu_other(sample);
    // A rank that has left its cores or its GPU is mostly far too, and one on another GPU leaves its own unused.
    let gpu_far = if cores_left.is_some() || gpu_other.is_some() { None } else { gpu_far(node, sample) };
    let gpu_unused = if gpu_other.is_some() { None } else { gpu_unused(sample) };
    let all = [
        cores_left,
        cores_busy(sample),
        threads_crowded(sample),
        gpu_other,
        gpu_unused,
        gpu_busy(sample),
        gpu_far,
        memory_low(sample),
    ];
    all.into_iter().flatten().map(|finding| finding.about(Processes::of(&[sample]))).collect()
}

fn found(code: Code, message: String) -> Finding {
    Finding::new(code, message, remedy::of(code))
}

fn cores_left(node: &Node, sample: &Sample) -> Option<Finding> {
    let given = &sample.of.given.as_ref()?.cpus;
    let own_cores = &node.whole_cores(given) | given;
    let outside = &CpuSet::union(&sample.busy) - &own_cores;
    if outside.is_empty() {
        return None;
    }
    let message = format!("{} was given CPUs {given}, but has busy threads that may run on {outside}", sample.name());
    Some(found(Code::CoresLeft, message))
}

fn cores_busy(sample: &Sample) -> Option<Finding> {
    let share = sample.cpu_share.filter(|_| sample.lacks_cpu_time())?;
    let strangers: Vec<_> = sample.rivals.iter().filter_map(|it| Some((it.pid, it.stranger.as_ref()?))).collect();
    // Where most of the rivals are the job's own, a stranger may only be passing by.
    if 2 * strangers.len() < sample.rivals.len() {
        return None;
    }
    let (pid, name) = strangers.first()?;
    let message = format!(
        "{} gets only {:.0} % of the CPU time that it needs on CPUs {}, because another job runs there: \
         process {pid} ({name})",
        sample.name(),
        100.0 * share,
        sample.cpus()
    );
    Some(found(Code::CoresBusy, message))
}

fn threads_crowded(sample: &Sample) -> Option<Finding> {
    let masks: IndexSet<_> = sample.busy.iter().collect();
    masks.into_iter().find_map(|mask| crowd_on(mask, sample)).or_else(|| crowd_under_quota(sample))
}

/// Whether `threads` are far too many for `cpus`. A spinning helper thread or two beside the workers are usual.
fn is_crowd(threads: usize, cpus: usize) -> bool {
    threads >= 2 * cpus + 2
}

fn crowd_on(mask: &CpuSet, sample: &Sample) -> Option<Finding> {
    let threads = sample.busy_threads_within(mask);
    let idle_cpus = match &sample.of.given {
        Some(given) => &given.cpus - &CpuSet::union(&sample.busy),
        None => CpuSet::default(),
    };
    let crowd = || format!("{} has {} on CPUs {mask}", sample.name(), count(threads, "busy thread"));
    if threads > 2 * mask.len() && !idle_cpus.is_empty() {
        let remedy = "They inherited the mask of a pinned thread. Unset OMP_PROC_BIND and OMP_PLACES for Python, or \
                      turn the program's own pinning off.";
        Some(Finding::new(Code::ThreadsCrowded, format!("{}, and none on its CPUs {idle_cpus}", crowd()), remedy))
    } else if is_crowd(threads, mask.len()) {
        Some(found(Code::ThreadsCrowded, crowd()))
    } else {
        None
    }
}

fn crowd_under_quota(sample: &Sample) -> Option<Finding> {
    let quota = sample.quota?;
    if !is_crowd(sample.busy.len(), quota) {
        return None;
    }
    let threads = count(sample.busy.len(), "busy thread");
    let message = format!("{} has {threads} under a cgroup quota of {}", sample.name(), count(quota, "CPU"));
    let remedy = "Lower its number of threads, or raise the container's limit on CPUs.";
    Some(Finding::new(Code::ThreadsCrowded, message, remedy))
}

fn gpu_other(sample: &Sample) -> Option<Finding> {
    let given = sample.given_gpus();
    let others = &sample.working_gpus() - &given;
    if given.is_empty() || others.is_empty() {
        return None;
    }
    let message = format!("{} works on GPU {others}, but its cores and NIC were chosen for GPU {given}", sample.name());
    Some(found(Code::GpuOther, message))
}

fn gpu_unused(sample: &Sample) -> Option<Finding> {
    // Any other process there may be working for this rank, as an MPS server or a container's process does.
    let held: GpuSet = sample.gpus.iter().map(|it| it.index).chain(sample.neighbours.iter().map(|it| it.gpu)).collect();
    let held = &held | &sample.used_before;
    let unused = &(&sample.given_gpus() & &sample.known_gpus) - &held;
    // A program that was merely left all of the node's GPUs is sound with any one of them.
    let needs_only_one = sample.of.given.as_ref().is_some_and(|given| given.has_kept_gpus);
    if sample.age < GRACE || unused.is_empty() || needs_only_one && sample.given_gpus().overlaps(&held) {
        return None;
    }
    let seconds = sample.age.as_secs();
    let message = format!("{} was assigned GPU {unused}, but has not used it after {seconds} s", sample.name());
    Some(found(Code::GpuUnused, message))
}

fn gpu_busy(sample: &Sample) -> Option<Finding> {
    // Tasks that claim a part of a GPU share it on purpose.
    if sample.of.given.as_ref().is_some_and(|given| given.is_claim) {
        return None;
    }
    let working = sample.working_gpus();
    let mut beside = sample.neighbours.iter().filter(|it| working.contains(it.gpu));
    let (neighbour, name) = beside.find_map(|it| Some((it, it.stranger.as_ref()?)))?;
    let message = format!(
        "{} shares GPU {} with process {} ({name}), which is not of its job",
        sample.name(),
        neighbour.gpu,
        neighbour.pid
    );
    Some(found(Code::GpuBusy, message))
}

fn gpu_far(node: &Node, sample: &Sample) -> Option<Finding> {
    let gpus = sample.working_gpus();
    let cpus = CpuSet::union(&sample.busy);
    let is_meant = sample.of.given.as_ref().is_some_and(|given| given.has_extra_far_cores);
    if cpus.is_empty() || is_meant || !plan::is_far(node, &Vec::from_iter(gpus.iter()), &cpus) {
        return None;
    }
    let message = format!("{} works on GPU {gpus} from CPUs {cpus}, which are on another NUMA node", sample.name());
    Some(found(Code::GpuFar, message))
}

fn memory_low(sample: &Sample) -> Option<Finding> {
    let what = match sample.shortage? {
        Shortage::Killed => "is in a cgroup where the kernel has killed a process for lack of memory".into(),
        Shortage::Cgroup { needed, limit } => {
            format!("is close to its cgroup's memory limit: {} in use, of {}", bytes(needed), bytes(limit))
        }
        Shortage::Numa { id, available, total } => {
            format!(
                "runs on NUMA node {id}, which is low on memory: {} available, of {}",
                bytes(available),
                bytes(total)
            )
        }
    };
    Some(found(Code::MemoryLow, format!("{} {what}", sample.name())))
}
