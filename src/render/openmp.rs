//! Keeping OpenMP's variables true to the rank's CPUs.

use super::{Context, places};
use crate::config::changes::Changes;
use crate::model::text::count;
use crate::model::variables::OMP_THREADS;
use crate::model::{Code, Environment, Placement, Scope, Warnings};

const PLACES: [&str; 3] = ["OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"];

pub(crate) fn follow(context: &Context<'_>, placement: &Placement, changes: &mut Changes, warnings: &mut Warnings) {
    let Context { env, rank, grant, plan, .. } = context;
    if placement.cpus != grant.cpus.own {
        drop_stale_places(changes, env, placement, warnings);
    }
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
