//! The findings that one rank's sample shows by itself.

use super::findings::{GRACE, Processes};
use super::sample::{Sample, Shortage};
use crate::diagnose::finding::Finding;
use crate::model::text::{bytes, count};
use crate::model::{Code, CpuSet, GpuSet, Node};
use crate::plan;

pub(super) fn findings(node: &Node, sample: &Sample) -> Vec<Finding<Processes>> {
    let (left, other) = (cores_left(node, sample), gpu_other(sample));
    // A rank that has left its cores or its GPU is mostly far too, and no longer on its own GPU.
    let far = (left.is_none() && other.is_none()).then(|| gpu_far(node, sample)).flatten();
    let unused = other.is_none().then(|| gpu_unused(sample)).flatten();
    let all = [left, threads_crowded(sample), other, unused, gpu_busy(sample), far, memory_low(sample)];
    let with_name = |finding: Finding| Finding { message: format!("{} {}", sample.name(), finding.message), ..finding };
    all.into_iter().flatten().map(|finding| with_name(finding).about(Processes::of(&[sample]))).collect()
}

fn cores_left(node: &Node, sample: &Sample) -> Option<Finding> {
    let given = &sample.of.given.as_ref()?.cpus;
    let outside = &CpuSet::union(&sample.busy) - &(&node.whole_cores(given) | given);
    (!outside.is_empty()).then(|| {
        Finding::new(
            Code::CoresLeft,
            format!("was given CPUs {given}, but has busy threads that may run on {outside}"),
            "Turn the program's own pinning off (GROMACS: -pin off), and drop any taskset or numactl after gpurun.",
        )
    })
}

/// Whether `threads` are far too many for `cpus`. A spinning helper thread or two beside the workers are usual.
fn is_crowd(threads: usize, cpus: usize) -> bool {
    threads >= 2 * cpus + 2
}

fn threads_crowded(sample: &Sample) -> Option<Finding> {
    let (busy, in_use) = (&sample.busy, CpuSet::union(&sample.busy));
    let spare = sample.of.given.as_ref().map(|given| &given.cpus - &in_use).unwrap_or_default();
    let crowded = |mask: &CpuSet| {
        let threads = busy.iter().filter(|other| other.is_subset(mask)).count();
        let what = || format!("has {} on CPUs {mask}", count(threads, "busy thread"));
        if threads > 2 * mask.len() && !spare.is_empty() {
            let remedy = "They inherited the mask of a pinned thread. Unset OMP_PROC_BIND and OMP_PLACES for Python, or \
                          turn the program's own pinning off.";
            Some(Finding::new(Code::ThreadsCrowded, format!("{}, and none on its CPUs {spare}", what()), remedy))
        } else {
            let remedy = "Lower its number of threads or workers (OMP_NUM_THREADS, OPENBLAS_NUM_THREADS, MKL_NUM_THREADS), \
                          or ask for more cores.";
            is_crowd(threads, mask.len()).then(|| Finding::new(Code::ThreadsCrowded, what(), remedy))
        }
    };
    let throttled = || {
        let quota = sample.quota.filter(|&quota| is_crowd(busy.len(), quota))?;
        let what = format!("has {} under a cgroup quota of {}", count(busy.len(), "busy thread"), count(quota, "CPU"));
        Some(Finding::new(
            Code::ThreadsCrowded,
            what,
            "Lower its number of threads, or raise the container's limit on CPUs.",
        ))
    };
    super::between::distinct(busy).into_iter().find_map(crowded).or_else(throttled)
}

fn gpu_other(sample: &Sample) -> Option<Finding> {
    let given = sample.given_gpus();
    let others = &sample.working_gpus() - &given;
    (!given.is_empty() && !others.is_empty()).then(|| {
        Finding::new(
            Code::GpuOther,
            format!("works on GPU {others}, but its cores and NIC were chosen for GPU {given}"),
            "Drop whatever sets the GPU variables after gpurun. If the program chooses its GPU by local rank give \
             --visible all, and if it takes device 0 give --visible own.",
        )
    })
}

fn gpu_unused(sample: &Sample) -> Option<Finding> {
    // Any other process there may be working for this rank, as an MPS server or a container's process does.
    let held: GpuSet = sample.gpus.iter().map(|it| it.index).chain(sample.neighbours.iter().map(|it| it.gpu)).collect();
    let unused = &(&sample.given_gpus() & &sample.known_gpus) - &held;
    (sample.age >= GRACE && !unused.is_empty()).then(|| {
        Finding::new(
            Code::GpuUnused,
            format!("was given GPU {unused}, and after {} s holds nothing there", sample.age.as_secs()),
            "Unless it is still starting, check that the program was built for GPUs and is told to use them. Name ranks \
             that need none in --cpu-ranks.",
        )
    })
}

fn gpu_busy(sample: &Sample) -> Option<Finding> {
    let (working, is_claim) = (sample.working_gpus(), sample.of.given.as_ref().is_some_and(|given| given.is_claim));
    let mut beside = sample.neighbours.iter().filter(|it| working.contains(it.gpu) && !is_claim);
    let (neighbour, name) = beside.find_map(|it| Some((it, it.stranger.as_ref()?)))?;
    Some(Finding::new(
        Code::GpuBusy,
        format!("shares GPU {} with process {} ({name}), which is not of its job", neighbour.gpu, neighbour.pid),
        "If that process was left behind, end it or tell the administrator. On a machine without a scheduler, give --claim.",
    ))
}

fn gpu_far(node: &Node, sample: &Sample) -> Option<Finding> {
    let (gpus, cpus) = (sample.working_gpus(), CpuSet::union(&sample.busy));
    let is_meant = sample.of.given.as_ref().is_some_and(|given| given.has_extra_far_cores);
    (!cpus.is_empty() && !is_meant && plan::is_far(node, &Vec::from_iter(gpus.iter()), &cpus)).then(|| {
        Finding::new(
            Code::GpuFar,
            format!("works on GPU {gpus} from CPUs {cpus}, which are on another NUMA node"),
            "Launch through gpurun, with whole nodes and without a list of CPUs or GPUs of your own.",
        )
    })
}

fn memory_low(sample: &Sample) -> Option<Finding> {
    let what = match sample.shortage? {
        Shortage::Killed => "is in a cgroup where the kernel has killed a process for lack of memory".into(),
        Shortage::Cgroup { needed, limit } => {
            format!("is in a cgroup that needs {} of its limit of {}", bytes(needed), bytes(limit))
        }
        Shortage::Numa { id, available, total } => {
            format!("runs on NUMA node {id}, which has {} left of {}", bytes(available), bytes(total))
        }
    };
    Some(Finding::new(
        Code::MemoryLow,
        what,
        "Use more nodes or fewer ranks on each, or ask for more memory (Slurm: --mem).",
    ))
}
