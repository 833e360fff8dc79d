//! Wider requests, for a program whose arguments name more threads than a plan gives it CPUs.

use crate::config::intent::{Fit, PlacementIntent, Source};
use crate::model::{ByRank, Cores, Plan, Request};
use crate::program::KnownProgram;

/// The requests to try in turn if `plan` lacks CPUs: first with the far cores too, and then with every hardware thread. All
/// ranks must come to the same list, so it is empty where a rank knows only its own placement.
pub(crate) fn wider_requests(
    placement: &PlacementIntent,
    program: &KnownProgram,
    requests: &ByRank<Request>,
    plan: &Plan,
) -> Vec<ByRank<Request>> {
    let may_move = matches!(plan, Plan::AllRanks { .. }) && plan.mine().is_rebound && !placement.cpu_map.is_users();
    if placement.fit != Fit::ToProgram || !may_move || !lacks_cpus(program, plan) {
        return Vec::new();
    }
    let with_far_cores = requests.map(|request| {
        if placement.cores.is_users() || request.one_numa || request.is_cpu_rank() {
            return request.clone();
        }
        Request { cores: Some(Cores::All), ..request.clone() }
    });
    let may_use_smt = placement.smt.yielding_to(Source::Program, Some(true)) == Some(true);
    let with_smt = with_far_cores.map(|request| Request { smt: request.smt || may_use_smt, ..request.clone() });
    vec![with_far_cores, with_smt]
}

/// Whether `wider` gives the program more of the CPUs that it lacks in `plan`.
pub(crate) fn is_better(program: &KnownProgram, wider: &Plan, plan: &Plan) -> bool {
    lacks_cpus(program, plan) && fewest_cpus(wider) > fewest_cpus(plan)
}

fn lacks_cpus(program: &KnownProgram, plan: &Plan) -> bool {
    program.threads.total.is_some_and(|threads| threads > fewest_cpus(plan))
}

/// The CPUs of the rank with a GPU that has the fewest.
fn fewest_cpus(plan: &Plan) -> usize {
    let gpu_ranks = plan.known().iter().filter(|placement| !placement.is_cpu_rank);
    gpu_ranks.map(|placement| placement.cpus.len()).min().unwrap_or(usize::MAX)
}
