//! The requests for a program that names its GPUs by their index in the visible list.

use super::Adjustment;
use crate::config::intent::PlacementIntent;
use crate::model::{
    ByRank, Cores, GlobalRank, GpuSharing, GpusPerRank, Grant, LocalRank, Node, Ordinal, Rank, Request, Visibility,
};
use crate::plan::indexed;
use crate::program::{KnownProgram, Layout};

/// A node's ranks, as this rank knows them after any meeting.
pub(crate) struct NodesRanks<'a> {
    pub node: &'a Node,
    pub rank: &'a Rank,
    pub grant: &'a Grant,
    /// Their numbers in the job, where those are known.
    pub globals: Option<&'a ByRank<GlobalRank>>,
}

/// Where the program decides which entries of the list each rank takes, the `requests` with that list and each rank's GPUs.
pub(crate) fn follow_program(
    placement: &PlacementIntent,
    program: &KnownProgram,
    ranks: &NodesRanks<'_>,
    mut requests: ByRank<Request>,
) -> (ByRank<Request>, Option<Adjustment>) {
    let &NodesRanks { node, rank, grant, globals } = ranks;
    if program.gpus.layout(rank.is_alone()) == Layout::Whole {
        requests = requests.map(|request| Request { keeps_gpu_order: true, ..request.clone() });
    }
    let mine = &requests[LocalRank(rank.local.0 % requests.len())];
    let granted = grant.gpus.visible.len();
    let sees_common_list =
        grant.gpus.sharing == GpuSharing::Common && matches!(mine.visible, Visibility::All | Visibility::Keep);
    if !placement.indexes_list || !sees_common_list || granted < 2 {
        return (requests, None);
    }
    let taken = program.gpus.indices_taken(requests.len(), globals, granted);
    let Some(taken) = taken.filter(|taken| may_follow(placement, &requests, taken)) else {
        // The ranks still see all GPUs, as under `--visible all`.
        return (requests, Some(Adjustment::CommonList));
    };

    let taken = taken.map(|own| within_list(own, granted));
    let list = indexed::list(node, grant, mine, &taken);
    let equal_share = node.core_count(&(&grant.cpus.step - &node.reserved)) / requests.len();
    let cores_without_gpu = Cores::Count(program.threads.total.unwrap_or(1).min(equal_share).max(1));
    let follow = |(request, own): (&Request, &Vec<Ordinal>)| {
        let mut request = request.clone();
        request.shown = (request.visible != Visibility::Keep).then(|| list.clone());
        request.gpus = Some(GpusPerRank::Count(own.len()));
        if own.is_empty() {
            request.cores = request.cores.or(Some(cores_without_gpu));
        } else {
            request.listed_gpus = Some(own.iter().map(|index| list[index.0]).collect());
        }
        request
    };
    (requests.iter().zip(taken.iter()).map(follow).collect(), Some(Adjustment::CommonList))
}

/// Whether the GPUs that the program has `taken` leave the user's own choices standing.
fn may_follow(placement: &PlacementIntent, requests: &ByRank<Request>, taken: &ByRank<Vec<Ordinal>>) -> bool {
    let count = &placement.gpus_per_rank;
    let has_users_count = |own: &Vec<Ordinal>| count.value == Some(GpusPerRank::Count(own.len()));
    let contradicts_count = count.is_users() && !taken.iter().all(has_users_count);
    !contradicts_count && !placement.gpu_map.is_users() && !requests.iter().any(Request::is_cpu_rank)
}

/// An index past the list stops the program, or wraps round. A warning says so.
fn within_list(indices: &[Ordinal], length: usize) -> Vec<Ordinal> {
    let mut indices: Vec<_> = indices.iter().map(|index| Ordinal(index.0 % length)).collect();
    indices.sort_unstable();
    indices.dedup();
    indices
}
