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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::intent::tests::{APP, Case};
    use crate::model::text::join;
    use crate::model::{Cpu, GpusPerRank, LocalRank, Memory, Placement};

    const EIGHT_THREADS: Case = Case { command: "gmx_mpi mdrun -ntomp 8", ..APP };

    fn with_cpus(count: usize) -> Placement {
        Placement {
            local_rank: LocalRank(0),
            cpus: (0..count).map(Cpu).collect(),
            is_rebound: true,
            has_extra_far_cores: false,
            is_far: false,
            threads: count,
            gpus: Vec::new(),
            is_cpu_rank: false,
            shown: None,
            memory: Memory::default(),
            nics: Vec::new(),
        }
    }

    fn plan(placements: &[Placement]) -> Plan {
        Plan::AllRanks { placements: placements.to_vec().into(), mine: LocalRank(0) }
    }

    /// The cores of each wider request, and `+smt` if it has every hardware thread.
    fn tried(case: Case, request: &Request, plan: &Plan) -> String {
        let wider = wider_requests(&case.intent().placement, &case.program(), &vec![request.clone()].into(), plan);
        let in_short = |requests: &ByRank<Request>| {
            let Request { cores, smt, .. } = requests[LocalRank(0)];
            format!("{}{}", join(cores, ""), if smt { "+smt" } else { "" })
        };
        join(wider.iter().map(in_short), " ")
    }

    #[test]
    fn far_cores_and_then_hardware_threads_are_tried_unless_the_user_chose_those() {
        let usual = Request { cores: Some(Cores::Count(4)), ..Request::default() };
        for (case, request, expected) in [
            (EIGHT_THREADS, &usual, "all all+smt"),
            (Case { profile: "cores = 4, smt = false", ..EIGHT_THREADS }, &usual, "all all+smt"),
            (Case { user: "cores = 4", ..EIGHT_THREADS }, &usual, "4 4+smt"),
            (Case { user: "smt = false", ..EIGHT_THREADS }, &usual, "all all"),
            (EIGHT_THREADS, &Request { one_numa: true, ..usual.clone() }, "4 4+smt"),
            (EIGHT_THREADS, &Request { gpus: Some(GpusPerRank::Count(0)), ..usual.clone() }, "4 4+smt"),
            (Case { user: "cpu-map = '0-3'", ..EIGHT_THREADS }, &usual, ""),
            (Case { as_default: true, ..EIGHT_THREADS }, &usual, ""),
            (APP, &usual, ""),
        ] {
            assert_eq!(tried(case, request, &plan(&[with_cpus(4)])), expected, "{case:?} {request:?}");
        }
    }

    #[test]
    fn nothing_is_tried_if_the_cpus_suffice_or_the_ranks_cannot_all_move() {
        let cpu_rank = Placement { is_cpu_rank: true, ..with_cpus(1) };
        for (plan, is_tried) in [
            (plan(&[with_cpus(8), with_cpus(7)]), true),
            (plan(&[with_cpus(8), cpu_rank]), false),
            (plan(&[Placement { is_rebound: false, ..with_cpus(4) }]), false),
            (Plan::ThisRank(Box::new(with_cpus(4))), false),
        ] {
            assert_eq!(!tried(EIGHT_THREADS, &Request::default(), &plan).is_empty(), is_tried, "{plan:?}");
        }
    }

    #[test]
    fn a_wider_plan_is_better_only_if_it_adds_cpus_that_are_lacking() {
        for (before, after, expected) in [(4, 5, true), (4, 4, false), (4, 3, false), (8, 16, false)] {
            let found = is_better(&EIGHT_THREADS.program(), &plan(&[with_cpus(after)]), &plan(&[with_cpus(before)]));
            assert_eq!(found, expected, "{before} to {after}");
        }
    }
}
