//! Meeting the needs of a known program, as far as they depend on the grant.

use super::Setup;
use super::share::Share;
use crate::model::{
    ByRank, Cores, GlobalRank, GpuSharing, GpusPerRank, Grant, LocalRank, Ordinal, Plan, Rank, Request, Visibility,
};
use crate::plan::indexed;
use crate::program::Layout;

/// What a program's needs changed in the placement, for `plan` and `--report`.
#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
pub(crate) enum Adjustment {
    #[display("keeps the whole grant")]
    WholeGrant,
    #[display("gets all GPUs and cores")]
    AllGpus,
    #[display("gets {_0} GPUs")]
    Gpus(usize),
    #[display("sees all GPUs, each rank's at the index that it takes")]
    CommonList,
    #[display("gets more CPUs for its {_0} threads")]
    MoreCpus(usize),
}

/// Gives each rank as many GPUs as the program drives, unless the user chose the number.
pub(super) fn choose_gpu_count(setup: &mut Setup, rank: &Rank, grant: &Grant) -> Option<Adjustment> {
    let (program, config, granted) = (&setup.program.known, &mut setup.config, grant.gpus.visible.len());
    let (chosen, placement) = (&config.chosen, &mut config.placement);
    if config.is_site_default
        || rank.device_variable.is_some()
        || chosen.gpus_per_rank.is_some()
        || chosen.gpu_map.is_some()
    {
        return None;
    }
    let takes_all = placement.gpus_per_rank == Some(GpusPerRank::All);
    let count = match program.gpus.layout(rank.is_alone()) {
        // Each of an MPI job's ranks would claim the GPUs of them all.
        _ if placement.claims() && program.command.entry.mpi && !rank.is_alone() => return None,
        _ if placement.claims() => program.gpus.named()?,
        Layout::Whole if granted > 1 && config.workers.is_none() => {
            (placement.gpus_per_rank, placement.gpu_map, placement.cores) =
                (Some(GpusPerRank::All), None, chosen.cores);
            return Some(Adjustment::AllGpus);
        }
        Layout::Count(count) if !takes_all || count * rank.local_size? > granted => count,
        _ if takes_all && program.command.entry.starts.is_some() => return Some(Adjustment::WholeGrant),
        _ => return None,
    };
    let count = count.min(granted).max(1);
    (placement.gpus_per_rank, placement.gpu_map) = (Some(GpusPerRank::Count(count)), chosen.gpu_map.clone());
    (count > 1).then_some(Adjustment::Gpus(count))
}

/// Where the program decides which entries of the list each rank takes, writes the list and each rank's GPUs into the requests.
pub(super) fn follow_indexing(
    setup: &Setup,
    share: &mut Share,
    globals: Option<&ByRank<GlobalRank>>,
) -> Option<Adjustment> {
    let (Setup { program, config, node, .. }, Share { rank, grants, requests }) = (setup, share);
    if program.known.gpus.layout(rank.is_alone()) == Layout::Whole {
        *requests = requests.map(|request| Request { keeps_gpu_order: true, ..request.clone() });
    }
    let (grant, mine) = (grants.of(rank.local), &requests[LocalRank(rank.local.0 % requests.len())]);
    let (granted, shows_all) = (grant.gpus.visible.len(), matches!(mine.visible, Visibility::All | Visibility::Keep));
    if config.placement.indexes_list.is_none() || grant.gpus.sharing != GpuSharing::Common || granted < 2 || !shows_all
    {
        return None;
    }
    let taken = program.known.gpus.indices_taken(requests.len(), globals, granted);
    // With the user's own choice of GPUs, the ranks still see all of them, as under `--visible all`.
    let agrees = |own: &Vec<_>| config.chosen.gpus_per_rank.is_none_or(|each| each == GpusPerRank::Count(own.len()));
    let is_free = config.chosen.gpu_map.is_none() && !requests.iter().any(Request::is_cpu_rank);
    let Some(taken) = taken.filter(|taken| is_free && taken.iter().all(agrees)) else {
        return Some(Adjustment::CommonList);
    };
    // An index past the list stops the program, or wraps round. A warning says so.
    let taken = taken.map(|own| {
        let mut own: Vec<_> = own.iter().map(|index| Ordinal(index.0 % granted)).collect();
        own.sort_unstable();
        own.dedup();
        own
    });
    let list = indexed::list(node, grant, mine, &taken);
    let equal_share = node.core_count(&(&grant.cpus.step - &node.reserved)) / requests.len();
    let request = |(request, own): (&Request, &Vec<Ordinal>)| {
        let shown = (request.visible != Visibility::Keep).then(|| list.clone());
        let request = Request { shown, ..request.clone() };
        if own.is_empty() {
            let cores = Cores::Count(program.known.threads.total.unwrap_or(1).min(equal_share).max(1));
            return Request { gpus: Some(GpusPerRank::Count(0)), cores: request.cores.or(Some(cores)), ..request };
        }
        let listed_gpus = Some(own.iter().map(|index| list[index.0]).collect());
        Request { gpus: Some(GpusPerRank::Count(own.len())), listed_gpus, ..request }
    };
    *requests = requests.iter().zip(taken.iter()).map(request).collect();
    Some(Adjustment::CommonList)
}

/// The requests to try in turn, if `plan` leaves a rank fewer CPUs than the threads that the program's arguments name: first
/// with the far cores too, and then with every hardware thread. All ranks must come to the same list, so it is empty where a
/// rank knows only its own placement.
pub(super) fn requests_for_more_cpus(setup: &Setup, requests: &ByRank<Request>, plan: &Plan) -> Vec<ByRank<Request>> {
    let chosen = &setup.config.chosen;
    let is_open = matches!(plan, Plan::AllRanks { .. }) && plan.mine().is_rebound && chosen.cpu_map.is_none();
    if !is_open || setup.config.is_site_default || !lacks_cpus(setup, plan) {
        return Vec::new();
    }
    let widened = |smt: bool| {
        requests.map(|request| {
            let is_kept = chosen.cores.is_some() || request.one_numa || request.is_cpu_rank();
            let cores = if is_kept { request.cores } else { Some(Cores::All) };
            Request { cores, smt: request.smt || smt && chosen.smt.is_none(), ..request.clone() }
        })
    };
    vec![widened(false), widened(true)]
}

/// The CPUs of the rank with a GPU that has the fewest.
pub(super) fn fewest_cpus(plan: &Plan) -> usize {
    plan.known().iter().filter(|it| !it.is_cpu_rank).map(|it| it.cpus.len()).min().unwrap_or(usize::MAX)
}

pub(super) fn lacks_cpus(setup: &Setup, plan: &Plan) -> bool {
    setup.program.known.threads.total.is_some_and(|threads| threads > fewest_cpus(plan))
}
