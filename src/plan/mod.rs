//! The planner: from the node, the grant and each rank's request, each rank's cores, GPUs, memory and NIC.
//! It does no I/O. docs/contributors/architecture.md gives its method.
//!
//! Ranks agree because each runs this on the same facts. Where a fact is one rank's alone, the plan has only that
//! rank's placement, made so that it cannot collide with what the others decide.

mod alone;
mod checks;
pub(crate) mod claim;
mod complete;
mod cores;
mod cpus_first;
mod gpus_first;
mod group;
pub(crate) mod indexed;
mod joint;
mod matching;
pub(crate) mod nic;
mod notes;
mod remedies;
mod strategy;

use self::cores::Demand;
use self::gpus_first::GpuChoice;
pub(crate) use self::group::is_far;
pub(crate) use self::joint::{needs_other_grants, reconciled};
use crate::model::{
    ByRank, Code, CpuGrant, CpuSet, Error, GpuGrant, GpuIndex, GpuSet, GpusPerRank, Grant, Grants, LocalRank,
    MemoryGrant, Node, OnDemand, Plan, Rank, Request, Result, Scope, Warnings,
};

/// The planner's input.
pub(crate) struct Problem<'a> {
    pub node: &'a Node,
    /// The node as the profile describes it. It is set only if the kernel shows no GPU driver, so that `node`'s GPUs
    /// were taken from the profile. GPUs are then dealt out by this node's layout.
    pub model: Option<&'a Node>,
    pub rank: &'a Rank,
    pub grants: &'a Grants,
    pub memory: &'a MemoryGrant,
    pub requests: &'a ByRank<Request>,
    /// Facts that are read only when needed: the cgroup's CPU quota, and the launcher's flags that a warning
    /// recommends.
    pub on_demand: &'a dyn OnDemand,
}

pub(crate) fn plan(problem: &Problem<'_>, warnings: &mut Warnings) -> Result<Plan> {
    let planner = Planner::new(problem, warnings)?;
    let assignments = planner.assign(planner.strategy()?, warnings)?;
    let plan = planner.complete(assignments)?;
    planner.check(&plan, warnings);
    Ok(plan)
}

/// The planner's input, and the values derived from it that all steps of planning use.
struct Planner<'a> {
    problem: &'a Problem<'a>,
    node: &'a Node,
    grant: &'a Grant,
    /// How many ranks are planned for. It is a guess if the launcher does not give the number of ranks on the node.
    ranks: usize,
    /// This rank's index among those: its local rank modulo `ranks`.
    me: LocalRank,
    /// This rank's request.
    request: &'a Request,
    /// The granted GPUs and the rules for dividing them, assuming that every rank has the same request as this one.
    choice: GpuChoice,
    /// How many cores a rank needs if its request gives no count: the launcher's count for each task, but at most an
    /// equal share of the step's cores, and at least one.
    cores_each: usize,
}

impl<'a> Planner<'a> {
    fn new(problem: &'a Problem<'a>, warnings: &mut Warnings) -> Result<Self> {
        let &Problem { node, rank, grants, requests, .. } = problem;
        let (ranks, me) = (requests.len(), LocalRank(rank.local.0 % requests.len()));
        let (request, grant) = (&requests[me], grants.of(me));
        require_enough_gpus(request, &grant.gpus)?;
        request.memory.iter().try_for_each(|asked| problem.memory.require(node, asked))?;
        // A CPU rank plans for the ranks with GPUs too, and may be the one that prints their warnings.
        let with_gpus = [request].into_iter().chain(requests.iter()).find(|it| !it.is_cpu_rank()).unwrap_or(request);
        let (visibility, shortfall) = checks::possible_visibility(with_gpus, node, &grant.gpus);
        if let Some(message) = shortfall {
            warnings.add(Code::VisibleUnmet, Scope::Job, message);
        }
        let cores_each = grant.cpus.per_task.unwrap_or(1).min(node.core_count(&grant.cpus.step) / ranks).max(1);
        let choice = GpuChoice {
            gpus: grant.gpus.list(),
            each: request.gpu_count(&grant.gpus, rank.local_size),
            order: request.order,
            visibility,
            least_cores: Demand::of(request, cores_each).least,
        };
        Ok(Self { problem, node, grant, ranks, me, request, choice, cores_each })
    }

    /// What this rank needs of the step's cores.
    fn demand(&self) -> Demand {
        Demand::of(self.request, self.cores_each)
    }
}

fn require_enough_gpus(request: &Request, grant: &GpuGrant) -> Result<()> {
    match request.gpus {
        Some(GpusPerRank::Count(each)) if (1..each).contains(&grant.visible.len()) => {
            Err(Error::TooFewGpus { each, grant: grant.set() })
        }
        _ => Ok(()),
    }
}

fn require_granted_gpus<'l>(lists: impl IntoIterator<Item = &'l Vec<GpuIndex>>, grant: &GpuGrant) -> Result<()> {
    let named = &lists.into_iter().flatten().copied().collect::<GpuSet>() - &grant.set();
    if named.is_empty() { Ok(()) } else { Err(Error::GpusNotGranted { named, grant: grant.set() }) }
}

fn require_granted_cpus(cpus: &CpuSet, grant: &CpuGrant) -> Result<()> {
    let named = cpus - grant.permitted();
    if named.is_empty() { Ok(()) } else { Err(Error::CpusNotGranted { named, grant: grant.permitted().clone() }) }
}
