//! The findings that show only when the ranks of one launch on a node are compared.

use std::collections::BTreeMap;

use indexmap::IndexSet;

use super::findings::{GRACE, Processes};
use super::remedy;
use super::sample::Sample;
use crate::diagnose::finding::Finding;
use crate::model::text::{count, join};
use crate::model::{Code, GpuIndex, GpuSet, LauncherKind, Node};
use crate::render::gpu::{self, Reading};

fn found(code: Code, ranks: &[&Sample], message: String) -> Finding<Processes> {
    Finding::new(code, message, remedy::of(code)).about(Processes::of(ranks))
}

/// Ranks whose busy threads are confined to the same CPUs, and are at least half as many again as those.
pub(super) fn shared_cores(launch: &[&Sample]) -> Option<Finding<Processes>> {
    let masks: IndexSet<_> = launch.iter().flat_map(|rank| &rank.busy).collect();
    for mask in masks {
        let ranks: Vec<_> = launch.iter().copied().filter(|rank| rank.busy_threads_within(mask) > 0).collect();
        let threads: usize = ranks.iter().map(|rank| rank.busy_threads_within(mask)).sum();
        if ranks.len() > 1 && 2 * threads >= 3 * mask.len() {
            let names = join(ranks.iter().map(|rank| rank.name()), ", ");
            let message = format!("{names} have {} between them on CPUs {mask}", count(threads, "busy thread"));
            return Some(found(Code::CoresShared, &ranks, message));
        }
    }
    None
}

/// How the ranks are spread over the GPUs.
struct Spread<'a> {
    /// The ranks on each GPU that has any.
    users: BTreeMap<GpuIndex, Vec<&'a Sample>>,
    /// How many of the granted GPUs have never had one. 0 if that is not known.
    idle: usize,
}

/// GPUs that have at least two ranks more than another, and granted GPUs that have none.
pub(super) fn uneven_gpus(node: &Node, launch: &[&Sample]) -> Vec<Finding<Processes>> {
    // Ranks reach their GPUs one after another, so the count is uneven until all have.
    let is_settled = launch.iter().all(|rank| rank.age >= GRACE || !rank.gpus.is_empty());
    let are_all_in_view = launch[0].of.rank.local_size == Some(launch.len());
    let spread = Spread::of(node, launch);
    if spread.users.is_empty() || !is_settled || !are_all_in_view {
        return Vec::new();
    }
    [gpu_shared(node, &spread), gpu_idle(&spread, launch)].into_iter().flatten().collect()
}

impl<'a> Spread<'a> {
    fn of(node: &Node, launch: &[&'a Sample]) -> Self {
        let mut users = BTreeMap::<_, Vec<_>>::new();
        for &rank in launch {
            for gpu in rank.working_gpus().iter() {
                users.entry(gpu).or_default().push(rank);
            }
        }
        let used = &users.keys().copied().collect::<GpuSet>() | &launch[0].used_before;
        let has_kept_gpus = launch[0].of.given.as_ref().is_some_and(|given| given.has_kept_gpus);
        let idle = match granted_gpus(node, launch) {
            // gpurun left it those only because it might use them.
            _ if has_kept_gpus => 0,
            Some(granted) if granted <= launch[0].known_gpus.len() => granted.saturating_sub(used.len()),
            // The ranks may be working on a GPU whose users cannot be seen.
            _ => 0,
        };
        Self { users, idle }
    }
}

fn gpu_shared(node: &Node, spread: &Spread<'_>) -> Option<Finding<Processes>> {
    let (least, least_used) = least_used_gpu(node, spread)?;
    let (gpu, ranks) = spread.users.iter().find(|(_, ranks)| ranks.len() > least + 1)?;
    let all = if ranks.len() == 2 { "both" } else { "all" };
    let message = format!("{} {all} use GPU {gpu}, and {least_used}", names(ranks));
    Some(found(Code::GpuShared, ranks, message))
}

/// The fewest ranks that a granted GPU has, and a clause that says so.
fn least_used_gpu(node: &Node, spread: &Spread<'_>) -> Option<(usize, String)> {
    if spread.idle == 0 {
        let (gpu, ranks) = spread.users.iter().min_by_key(|(_, ranks)| ranks.len())?;
        return Some((ranks.len(), format!("GPU {gpu} has only {}", count(ranks.len(), "rank"))));
    }
    // Only the number of granted GPUs is known, so an idle one can be named only if the launch has all of the node's.
    let without_ranks: Vec<_> = node.gpu_indices().filter(|gpu| !spread.users.contains_key(gpu)).collect();
    let idle = if without_ranks.len() == spread.idle {
        format!("GPU {}", without_ranks[0])
    } else {
        "another granted GPU".into()
    };
    Some((0, format!("{idle} is idle")))
}

/// Of two ranks or more: `ranks 0, 1 and 4`, or each one's own name if they are not all numbered in the job.
fn names(ranks: &[&Sample]) -> String {
    let listed = |mut words: Vec<String>| {
        let last = words.pop().unwrap_or_default();
        format!("{} and {last}", words.join(", "))
    };
    match ranks.iter().map(|rank| Some(rank.of.rank.global?.to_string())).collect() {
        Some(numbers) => format!("ranks {}", listed(numbers)),
        None => listed(ranks.iter().map(|rank| rank.name()).collect()),
    }
}

fn gpu_idle(spread: &Spread<'_>, launch: &[&Sample]) -> Option<Finding<Processes>> {
    // A young rank may yet open a second GPU.
    if spread.idle == 0 || launch.iter().any(|rank| rank.age < GRACE) {
        return None;
    }
    let used: GpuSet = spread.users.keys().copied().collect();
    let message = format!("the ranks work on GPU {used}, and leave {} idle", count(spread.idle, "granted GPU"));
    Some(found(Code::GpuIdle, launch, message))
}

/// How many GPUs the launch has on the node, where its variables tell.
fn granted_gpus(node: &Node, launch: &[&Sample]) -> Option<usize> {
    let first = &launch[0].of;
    match (&first.given, first.rank.launcher) {
        (Some(given), LauncherKind::None) if first.rank.is_alone() => Some(given.gpus.len()),
        (Some(given), _) => given.gpus_of_step,
        (None, LauncherKind::None) => None,
        (None, _) => {
            if let Ok(Some(granted)) = first.env.parse("SLURM_GPUS_ON_NODE") {
                return Some(granted);
            }
            // Outside a scheduler, nobody granted the GPUs that the ranks leave to others.
            let listed = gpu::listing(node, &first.env, Reading::Literal).visible.len();
            Some(listed.min(launch.len()))
        }
    }
}
