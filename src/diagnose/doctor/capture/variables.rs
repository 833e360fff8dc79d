//! The variables that a capture holds: those that say which CPUs and GPUs a rank was given. Nothing else is copied.

use super::aliases::{Aliases, map_words};
use crate::model::Environment;
use crate::model::text::join;
use crate::model::variables::{GPU_FILTERS, GRID_ENGINE_GPUS};

/// Besides the lists of GPUs.
const LISTED: &[&str] = &[
    "CUDA_DEVICE_ORDER",
    "ZE_FLAT_DEVICE_HIERARCHY",
    "ZE_ENABLE_PCI_ID_DEVICE_ORDER",
    "OMP_NUM_THREADS",
    "SLURM_PROCID",
    "SLURM_LOCALID",
    "SLURM_NODEID",
    "SLURM_GTIDS",
    "SLURM_NTASKS",
    "SLURM_NNODES",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_STEP_NUM_NODES",
    "SLURM_STEP_TASKS_PER_NODE",
    "SLURM_STEP_GPUS",
    "SLURM_CPUS_ON_NODE",
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPU_BIND_TYPE",
    "SLURM_CPU_BIND_LIST",
    "SLURM_GPUS_ON_NODE",
    "SLURM_GPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURMD_TRES_BIND",
    "SLURM_HINT",
    "SLURM_THREADS_PER_CORE",
    "FLUX_TASK_RANK",
    "FLUX_TASK_LOCAL_ID",
    "FLUX_JOB_SIZE",
    "FLUX_JOB_NNODES",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "PRTE_LAUNCHED",
    "PMI_RANK",
    "PMI_SIZE",
    "PMI_LOCAL_RANK",
    "PMI_LOCAL_SIZE",
    "MPI_LOCALRANKID",
    "MPI_LOCALNRANKS",
    "PALS_RANKID",
    "PALS_NODEID",
    "PALS_LOCAL_RANKID",
    "PALS_LOCAL_SIZE",
    "MV2_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "MV2_CPU_MAPPING",
    "JSM_NAMESPACE_RANK",
    "JSM_NAMESPACE_SIZE",
    "JSM_NAMESPACE_LOCAL_RANK",
    "JSM_NAMESPACE_LOCAL_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
];

/// Of these it matters only that they are set. Each becomes 1.
const JOB_NAMES: [&str; 5] = ["SLURM_JOB_ID", "SLURM_STEP_ID", "FLUX_JOB_ID", "PBS_JOBID", "PALS_APID"];

/// The words that may stand in a value, besides numbers. Any other becomes `x`.
const KEYWORDS: &[&str] = &[
    "PCI_BUS_ID", "FASTEST_FIRST", "FLAT", "COMPOSITE", "COMBINED", "NoDevFiles", "none", "threads", "cores",
    "sockets", "ldoms", "map_cpu", "mask_cpu", "map_ldom", "mask_ldom", "rank_ldom", "cpu", "gres", "gpu", "closest",
    "map_gpu", "mask_gpu", "per_task", "single", "verbose", "multithread", "nomultithread", "compute_bound",
    "memory_bound",
];

/// The listed variables that are set, each with a value that tells of no person or machine.
pub(super) fn listed(env: &Environment, aliases: &mut Aliases) -> Environment {
    let mut kept = Environment::default();
    for name in GPU_FILTERS.iter().chain(&GRID_ENGINE_GPUS).chain(LISTED) {
        let Some(value) = env.get(name).map(|value| value.to_string_lossy()) else { continue };
        let entry = |entry: &str| aliases.listed_uuid(entry.trim()).unwrap_or_else(|| figures_only(entry));
        kept.push(name, join(value.split(',').map(entry).collect::<Vec<_>>(), ","));
    }
    for name in JOB_NAMES.into_iter().filter(|name| env.has(name)) {
        kept.push(name, "1");
    }
    kept
}

fn figures_only(text: &str) -> String {
    let is_number = |word: &str| match word.strip_prefix("0x") {
        Some(mask) => mask.chars().all(|c| c.is_ascii_hexdigit()),
        // Slurm writes `4(x2)`, and Grid Engine `gpu0`.
        None => word.to_lowercase().trim_start_matches("gpu").trim_start_matches('x').parse::<u32>().is_ok(),
    };
    let is_in_word = |c: char| !" .:+-*/=()".contains(c);
    map_words(text, is_in_word, |word| (!is_number(word) && !KEYWORDS.contains(&word)).then(|| "x".into()))
}

/// As lines for a shell. No value has a quote in it.
pub(super) fn as_script(env: &Environment) -> String {
    join(env.iter().map(|(name, value)| format!("export {}='{}'", name.display(), value.display())), "\n")
}
