//! The findings that show only when the ranks of one launch on a node are compared.

use std::collections::BTreeMap;

use super::findings::{GRACE, Processes};
use super::sample::Sample;
use crate::diagnose::finding::Finding;
use crate::model::text::{count, join};
use crate::model::{Code, CpuSet, GpuSet, LauncherKind, Node};
use crate::render::gpu::{self, Reading};

/// Each mask once. Most of a rank's threads have the same.
pub(super) fn distinct<'a>(masks: impl IntoIterator<Item = &'a CpuSet>) -> indexmap::IndexSet<&'a CpuSet> {
    masks.into_iter().collect()
}

fn names(ranks: &[&Sample]) -> String {
    join(ranks.iter().map(|it| it.name()), ", ")
}

/// Ranks whose busy threads are confined to the same CPUs, and are at least half as many again as those.
pub(super) fn shared_cores(launch: &[&Sample]) -> Option<Finding<Processes>> {
    distinct(launch.iter().flat_map(|rank| &rank.busy)).into_iter().find_map(|mask| {
        let confined = |rank: &Sample| rank.busy.iter().filter(|it| it.is_subset(mask)).count();
        let ranks: Vec<_> = launch.iter().copied().filter(|rank| confined(rank) > 0).collect();
        let threads: usize = ranks.iter().map(|rank| confined(rank)).sum();
        (ranks.len() > 1 && 2 * threads >= 3 * mask.len()).then(|| {
            let message =
                format!("{} have {} between them on CPUs {mask}", names(&ranks), count(threads, "busy thread"));
            let remedy = "Launch through gpurun, ask for at least a core for each thread (Slurm: -c), and turn the \
                          program's own pinning off.";
            Finding::new(Code::CoresShared, message, remedy).about(Processes::of(&ranks))
        })
    })
}

/// GPUs that have at least two ranks more than another, and granted GPUs that have none.
pub(super) fn uneven_gpus(node: &Node, launch: &[&Sample]) -> Vec<Finding<Processes>> {
    let mut users = BTreeMap::<_, Vec<&Sample>>::new();
    for rank in launch {
        rank.working_gpus().iter().for_each(|gpu| users.entry(gpu).or_default().push(rank));
    }
    // Ranks reach their GPUs one after another, so the count is uneven until all have.
    let is_settled = launch.iter().all(|rank| rank.age >= GRACE || !rank.gpus.is_empty());
    let is_in_view = launch[0].of.rank.local_size == Some(launch.len());
    if users.is_empty() || !is_settled || !is_in_view {
        return Vec::new();
    }
    let granted = granted_gpus(node, launch).filter(|&granted| granted <= launch[0].known_gpus.len());
    let idle = granted.map_or(0, |granted| granted.saturating_sub(users.len()));
    let least = if idle > 0 { 0 } else { users.values().map(Vec::len).min().unwrap_or(0) };
    let shared = users.iter().find(|(_, ranks)| ranks.len() > least + 1).map(|(gpu, ranks)| {
        let message = format!("{} all work on GPU {gpu}, while another has {}", names(ranks), count(least, "rank"));
        let remedy = "Launch through gpurun, and ask for GPUs by the node, without --gpu-bind.";
        Finding::new(Code::GpuShared, message, remedy).about(Processes::of(ranks))
    });
    // A rank may yet open a second GPU.
    let idle = (idle > 0 && launch.iter().all(|rank| rank.age >= GRACE)).then(|| {
        let used: GpuSet = users.keys().copied().collect();
        let message = format!("the ranks work on GPU {used}, and leave {} idle", count(idle, "granted GPU"));
        let remedy = "Run a rank for each GPU through gpurun, or ask for fewer GPUs.";
        Finding::new(Code::GpuIdle, message, remedy).about(Processes::of(launch))
    });
    shared.into_iter().chain(idle).collect()
}

/// How many GPUs the launch has on the node, where its variables tell.
fn granted_gpus(node: &Node, launch: &[&Sample]) -> Option<usize> {
    let first = &launch[0].of;
    let listed = || gpu::listing(node, &first.env, Reading::Literal).visible.len();
    match (&first.given, first.rank.launcher) {
        (Some(given), LauncherKind::None) if first.rank.is_alone() => Some(given.gpus.len()),
        (Some(given), _) => given.gpus_of_step,
        (None, LauncherKind::None) => None,
        // Outside a scheduler, nobody granted the GPUs that the ranks leave to others.
        (None, _) => first.env.parse("SLURM_GPUS_ON_NODE").ok().flatten().or_else(|| Some(listed().min(launch.len()))),
    }
}
