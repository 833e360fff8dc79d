//! The variables that a known program needs, and the warnings and notes about it.

use super::Context;
use super::placeholders::PlacedRank;
use crate::config::changes::Changes;
use crate::config::intent::Workers;
use crate::config::template::Placeholder;
use crate::model::text::count;
use crate::model::variables::{OMP_THREADS, ROCR};
use crate::model::{Code, CpuSet, GpuSet, GpusPerRank, Scope, Vendor, Warnings};
use crate::program::OmpDefault;

const JAX_DEVICES: &str = "JAX_LOCAL_DEVICE_IDS";

pub(super) fn follow(placed: &PlacedRank<'_>, changes: &mut Changes, warnings: &mut Warnings) {
    set_thread_count(placed, changes);
    tell_jax(placed, changes);
    let faults = [
        too_few_gpus(placed),
        contradicting_thread_count(placed.context, changes),
        refused_list(placed.context, changes),
    ];
    faults.into_iter().flatten().for_each(|message| warnings.add(Code::ProgramStops, Scope::Rank, message));
    if let Some(message) = replaced_list(placed) {
        warnings.add(Code::GpuOverridden, Scope::Rank, message);
    }
    let notes = [
        (Code::LauncherInside, launcher_inside(placed.context)),
        (Code::ProgramPins, pins_itself(placed.context)),
        (Code::WorkersFar, workers_far(placed)),
    ];
    for (code, message) in notes {
        if let Some(message) = message {
            warnings.note(code, message);
        }
    }
}

fn set_thread_count(placed: &PlacedRank<'_>, changes: &mut Changes) {
    match placed.context.program.threads.omp_default {
        _ if !changes.is_from_profile(OMP_THREADS) => {}
        _ if may_start_workers(placed) => changes.keep_inherited(OMP_THREADS),
        OmpDefault::Keep => {}
        OmpDefault::Drop => changes.keep_inherited(OMP_THREADS),
        OmpDefault::Divide(teams) => {
            changes.set_for_program(OMP_THREADS, (placed.placement.threads / teams).max(1).to_string().into())
        }
    }
}

/// Whether a program that gpurun does not know may start others, each of which would run a thread on every CPU of the rank.
fn may_start_workers(PlacedRank { context, placement, .. }: &PlacedRank<'_>) -> bool {
    let Context { program, config, sizing, .. } = context;
    let asked = &config.intent().placement.gpus_per_rank;
    let was_given_all = asked.is_users() && asked.value == Some(GpusPerRank::All) && placement.gpus.len() > 1;
    let script = &program.script;
    program.is_unknown() && (sizing.keeps_gpus || script.counts_own_threads() || script.is_script && was_given_all)
}

/// Any Python program may use JAX, whose distributed mode takes the device whose index is its local rank.
fn tell_jax(placed: &PlacedRank<'_>, changes: &mut Changes) {
    let Context { program, env, gpus_without_gpurun, .. } = placed.context;
    let is_narrowed = placed.placement.shown.as_ref().is_some_and(|shown| shown.len() < *gpus_without_gpurun);
    // An outer gpurun's value counts within the outer list.
    let is_users =
        changes.has(JAX_DEVICES) || env.get(JAX_DEVICES).is_some_and(|it| Some(it) != env.get("GPURUN_MY_DEVICES"));
    let starts_others = program.command.entry.starts.is_some() || program.script.starts_processes;
    if program.is_python() && !starts_others && is_narrowed && !is_users {
        placed
            .value(Placeholder::Devices)
            .into_iter()
            .for_each(|devices| changes.set_for_program(JAX_DEVICES, devices));
    }
}

fn too_few_gpus(PlacedRank { context, placement, .. }: &PlacedRank<'_>) -> Option<String> {
    let Context { program, rank, grant, gpus_without_gpurun, .. } = context;
    let entry = &program.command.entry;
    let seen = placement.seen(&grant.gpus).len();
    let needed = program.gpus.needed_by(placement.local_rank.0, rank.is_alone());
    // A program that starts workers may count those of other nodes too, and one that names no GPU may not use any.
    let is_certain = program.gpus.named().is_some() && entry.starts.is_none();
    let is_gpuruns_doing =
        seen < *gpus_without_gpurun && !matches!(context.config.intent().workers, Some(Workers::ThroughGpurun { .. }));
    ((1..needed).contains(&seen) && (is_certain || is_gpuruns_doing)).then(|| {
        let remedy = match grant.claim {
            _ if !is_gpuruns_doing => {
                "Ask the launcher for GPUs by the node (Slurm: --gpus-per-node), or change its arguments"
            }
            Some(_) => "Claim them for the whole job: gpurun --claim --gpus-per-rank N -- LAUNCHER gpurun -- PROGRAM",
            None => "Drop --visible, --gpus-per-rank or --gpu-map, or change its arguments",
        };
        let name = &program.command.name;
        let local = placement.local_rank;
        let seen = count(seen, "GPU");
        format!("{name} needs to see {needed} GPUs on local rank {local}, but will see {seen}. {remedy}")
    })
}

fn contradicting_thread_count(Context { program, env, .. }: &Context<'_>, changes: &Changes) -> Option<String> {
    let threads = program.variable(OMP_THREADS, changes.get(OMP_THREADS, env))?.to_str()?.parse().ok()?;
    (!program.threads.accepts_omp(threads)).then(|| {
        format!(
            "{} stops if {OMP_THREADS}={threads} contradicts its arguments. Unset the variable",
            program.command.name
        )
    })
}

fn refused_list(Context { program, env, node, .. }: &Context<'_>, changes: &Changes) -> Option<String> {
    let is_refused = program.command.entry.hip_only
        && node.vendor() == Some(Vendor::Amd)
        && changes.get(ROCR, env).is_some()
        && changes.get("HIP_VISIBLE_DEVICES", env).is_none();
    is_refused.then(|| format!("{} refuses {ROCR}. Give --amd-select hip, and no --visible keep", program.command.name))
}

/// A program that replaces CUDA's list counts among all GPUs within reach, whichever of them are this rank's.
fn replaced_list(PlacedRank { context, placement, .. }: &PlacedRank<'_>) -> Option<String> {
    let Context { program, node, .. } = context;
    let option = program.command.entry.replaces_list.iter().find(|it| program.command.arguments().has(&[it]))?;
    let reachable = node.accessible_gpus();
    let indices = program.gpus.named_indices();
    let is_taken = |place: usize| indices.is_empty() || indices.iter().any(|index| index.0 == place);
    let taken: GpuSet =
        reachable.iter().enumerate().filter(|&(place, _)| is_taken(place)).map(|(_, &gpu)| gpu).collect();
    let own: GpuSet = placement.gpus.iter().copied().collect();
    (node.vendor() == Some(Vendor::Nvidia) && !own.is_empty() && !taken.is_subset(&own)).then(|| {
        format!(
            "with {option}, {} discards the GPU list and takes GPUs {taken}, but this rank has GPUs {own}. Drop {option}: \
             it then uses all of the list",
            program.command.name
        )
    })
}

fn launcher_inside(Context { program, grant, .. }: &Context<'_>) -> Option<String> {
    let has_gpurun = || program.command.words.iter().any(|word| word.as_encoded_bytes().ends_with(b"gpurun"));
    (program.is_launcher() && grant.claim.is_none() && !has_gpurun()).then(|| {
        let name = &program.command.name;
        format!(
            "gpurun was put before the launcher {name}, so it cannot place the individual ranks, and leaves all \
             allocated CPUs and GPUs to the launcher. Put gpurun after the launcher: `{name} OPTIONS gpurun -- \
             PROGRAM`"
        )
    })
}

fn pins_itself(Context { program, .. }: &Context<'_>) -> Option<String> {
    let (name, option) = (&program.command.name, program.threads.pins.as_ref()?);
    Some(format!(
        "with {option}, {name} sets its own thread affinity, and may move its threads onto another rank's cores. \
         Remove {option}"
    ))
}

/// Workers that gpurun cannot place run on all granted cores, though the GPUs may all lie beside a few of them.
fn workers_far(PlacedRank { context, placement, .. }: &PlacedRank<'_>) -> Option<String> {
    let Context { node, config, .. } = context;
    if !matches!(config.intent().workers, Some(Workers::Unseen)) || config.intent().placement.cores.is_users() {
        return None;
    }
    let near = &CpuSet::union(placement.gpus.iter().map(|&gpu| node.numa_cpus(gpu))) & &placement.cpus;
    let cores = node.core_count(&near);
    (cores > 0 && 2 * cores <= node.core_count(&placement.cpus)).then(|| {
        format!(
            "the program's GPUs all lie beside NUMA nodes {}, but its workers may run on every granted core. To keep them \
             there, give --cores {cores} --mem-bind preferred",
            node.numa_of(&near)
        )
    })
}
