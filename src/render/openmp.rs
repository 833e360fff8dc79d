//! Keeping OpenMP's variables true to the rank's CPUs.

use super::{Context, places};
use crate::config::changes::Changes;
use crate::model::text::count;
use crate::model::variables::OMP_THREADS;
use crate::model::{Code, Environment, Placement, Scope, Warnings, variables};

const PLACES: [&str; 3] = ["OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"];

pub(crate) fn follow(context: &Context<'_>, placement: &Placement, changes: &mut Changes, warnings: &mut Warnings) {
    let Context { env, rank, grant, plan, .. } = context;
    if placement.cpus != grant.cpus.own {
        drop_stale_places(changes, env, placement, warnings);
    }
    note_other_thread_counts(changes, env, placement, warnings);
    note_pinned_python(context, placement, changes, warnings);
    let threads = changes.get(OMP_THREADS, env).unwrap_or_default().to_string_lossy();
    // An inherited count is the same for all ranks, so one warning about the rank with the fewest CPUs serves the node.
    if env.text(OMP_THREADS) == Some(&threads) {
        let poorest = plan.known().iter().min_by_key(|placement| placement.cpus.len()).unwrap_or(placement);
        let scope = if plan.of_whole_node(rank).is_some() { Scope::Node } else { Scope::Rank };
        check_threads(&threads, poorest, context, scope, warnings);
    } else {
        check_threads(&threads, placement, context, Scope::Rank, warnings);
    }
}

/// Removes an inherited list of CPUs that a rank which moves would leave behind.
fn drop_stale_places(changes: &mut Changes, inherited: &Environment, placement: &Placement, warnings: &mut Warnings) {
    for name in PLACES {
        let value = inherited.text(name).unwrap_or_default().trim();
        // Intel's list is `proclist=[...]`, among other settings.
        let places = value.split_once("proclist=[").map_or(value, |(_, rest)| rest.split(']').next().unwrap_or(rest));
        let names_cpus = places.starts_with(|c: char| c == '{' || c == '!' || c.is_ascii_digit());
        if names_cpus && !changes.has(name) && !places::cpus(places).is_some_and(|cpus| cpus.is_subset(&placement.cpus))
        {
            changes.set_for_placement(name, None);
            let message = format!(
                "{name} lists CPUs that the rank no longer has, so it was removed. Use \
                 OMP_PLACES=cores, or keep the launcher's CPUs with --cpu-bind keep"
            );
            warnings.add(Code::OmpPlaces, Scope::Rank, message);
        }
    }
}

/// These libraries obey their own variable before OMP_NUM_THREADS.
fn note_other_thread_counts(changes: &Changes, env: &Environment, placement: &Placement, warnings: &mut Warnings) {
    for name in ["MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS"] {
        let threads = changes.get(name, env).and_then(|value| value.to_str()?.parse::<usize>().ok());
        if let Some(threads) = threads.filter(|&threads| threads > placement.cpus.len()) {
            let (local, cpus) = (placement.local_rank, count(placement.cpus.len(), "CPU"));
            let message = format!(
                "{name}={threads}, but local rank {local} has {cpus}. Unset it, and the library follows {OMP_THREADS}"
            );
            warnings.note(Code::ThreadsInherited, message);
        }
    }
}

/// Once Python has loaded an OpenMP runtime, that binds its main thread to one core, and children inherit the mask.
fn note_pinned_python(context: &Context<'_>, placement: &Placement, changes: &Changes, warnings: &mut Warnings) {
    let is_python = context.program.is_python() || context.config.intent().workers.is_some();
    let binding = (is_python && placement.cpus.len() > 1)
        .then(|| variables::openmp_binding(&|name| changes.get(name, context.env)));
    if let Some(name) = binding.flatten() {
        let message = format!(
            "{name} makes OpenMP bind Python's main thread to one core, and the processes that it starts, such as a \
             DataLoader's workers, all stay on that core. Give --unset {name}"
        );
        warnings.note(Code::PythonPinned, message);
    }
}

fn check_threads(value: &str, placement: &Placement, context: &Context<'_>, scope: Scope, warnings: &mut Warnings) {
    // Nested levels follow after commas.
    let threads = value.split(',').next().and_then(|outermost| outermost.trim().parse::<usize>().ok());
    if let Some(threads) = threads.filter(|&threads| threads > placement.cpus.len()) {
        let message = format!(
            "{OMP_THREADS}={threads}, but local rank {} has {} ({}). Ask for more with {}, give \
             --smt to use every hardware thread, or unset the variable",
            placement.local_rank,
            count(placement.cpus.len(), "CPU"),
            placement.cpus,
            context.on_demand.flags(context.node).for_cores(threads),
        );
        warnings.add(Code::TooManyThreads, scope, message);
    }
}
