//! The `GPURUN_MY_*` variables, which tell the program, and any gpurun further in, how the rank was placed.

use std::ffi::OsString;

use super::Context;
use super::placeholders::PlacedRank;
use crate::config::changes::Changes;
use crate::config::template::Placeholder;
use crate::model::variables::{OMP_THREADS, OWN_PREFIX};
use crate::model::{CpuSet, Environment, GpuSet, Rank, Vendor};

/// Names the process that holds the claim.
pub(crate) const CLAIM: &str = "GPURUN_MY_CLAIM";

const EXPORTED: [Placeholder; 13] = {
    use Placeholder::{Cores, Cpus, Device, Devices, Gpu, LocalRank, LocalSize, Nic, Nics, Numa, Rank, Size, Threads};
    [Rank, Size, LocalRank, LocalSize, Gpu, Device, Devices, Cpus, Cores, Threads, Numa, Nic, Nics]
};

pub(super) fn export(placed: &PlacedRank<'_>, changes: &mut Changes) {
    let Context { env, node, rank, grant, sizing, .. } = placed.context;
    let mut export = |name: &str, value: Option<OsString>| {
        let name = format!("{OWN_PREFIX}{}", name.to_ascii_uppercase());
        if value.is_some() || env.has(&name) {
            changes.set_for_placement(&name, value);
        }
    };
    for placeholder in EXPORTED {
        export(placeholder.into(), placed.value(placeholder));
    }
    export("LAUNCHER", Some(rank.launcher.to_string().into()));
    export("VENDOR", placed.placement.gpus.first().map(|&gpu| node.gpu(gpu).vendor.to_string().into()));
    if !grant.is_nested {
        export("CPU_RANK", placed.placement.is_cpu_rank.then(|| "1".into()));
        export("KEPT_GPUS", sizing.keeps_gpus.then(|| "1".into()));
        export("FAR_CORES", placed.placement.has_extra_far_cores.then(|| "1".into()));
    }
    if let Some(claim) = &grant.claim {
        export("CLAIM", Some(claim.holder.clone().into()));
    }
    export("NODE_GPUS", grant.gpus_of_step.map(|count| count.to_string().into()));
}

/// What an outer gpurun settled for this very rank.
#[derive(PartialEq)]
pub(crate) struct OuterPlacement {
    pub cpus: CpuSet,
    pub gpus: GpuSet,
    pub gpus_of_step: Option<usize>,
    pub nics: Vec<String>,
    pub is_cpu_rank: bool,
    pub has_extra_far_cores: bool,
    /// Whether it has several GPUs only because it may use them.
    pub has_kept_gpus: bool,
    pub is_claim: bool,
}

impl OuterPlacement {
    /// `None` if there was no such gpurun, or if a launcher has started new ranks since.
    pub(crate) fn read(env: &Environment, rank: &Rank, cpus: &CpuSet) -> Option<Self> {
        let my = |name: &str| env.text(&format!("{OWN_PREFIX}{name}"));
        let given: CpuSet = my("CPUS")?.parse().ok()?;
        let is_this_rank = my("LAUNCHER")? == rank.launcher.name()
            && my("LOCAL_RANK")?.parse() == Ok(rank.local)
            && my("LOCAL_SIZE").and_then(|size| size.parse().ok()) == rank.local_size
            && cpus.is_subset(&given);
        is_this_rank.then(|| Self {
            cpus: given,
            is_claim: env.has(CLAIM),
            gpus: my("GPU").and_then(|gpus| gpus.parse().ok()).unwrap_or_default(),
            gpus_of_step: my("NODE_GPUS").and_then(|count| count.parse().ok()),
            nics: my("NICS").or(my("NIC")).into_iter().flat_map(|list| list.split(',')).map(String::from).collect(),
            is_cpu_rank: my("CPU_RANK").is_some(),
            has_kept_gpus: my("KEPT_GPUS").is_some(),
            has_extra_far_cores: my("FAR_CORES").is_some(),
        })
    }
}

/// Whether a gpurun started this process, or one above it.
pub(crate) fn has_outer_gpurun(env: &Environment) -> bool {
    env.has(&format!("{OWN_PREFIX}LAUNCHER"))
}

/// The vendor whose GPUs an outer gpurun chose.
pub(crate) fn outer_vendor(env: &Environment) -> Option<Vendor> {
    env.text(&format!("{OWN_PREFIX}VENDOR"))?.parse().ok()
}

/// Removes an OMP_NUM_THREADS that is empty, or that an outer gpurun set for other CPUs.
pub(crate) fn unset_stale_thread_count(env: &mut Environment) {
    let outer = env.get(&format!("{OWN_PREFIX}THREADS"));
    if env.get(OMP_THREADS).is_some_and(|threads| threads.is_empty() || Some(threads) == outer) {
        env.unset(OMP_THREADS);
    }
}
