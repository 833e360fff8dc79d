//! The stage at which a rank settles how it shares the node: it meets the other ranks, or it claims free GPUs. This is the
//! only stage that narrows the grant which the launcher made.

mod claim;
mod gpu_order;
mod meet;

pub(super) use self::claim::take;
pub(crate) use self::claim::{OuterClaim, Served, Task};
pub(crate) use self::meet::Message;
use super::{Setup, Surroundings};
use crate::config::intent::{ClaimSpec, Fit, MeetSpec, Sharing};
use crate::config::requests::{self, Company, Requests, Situation, Sizing};
use crate::model::{
    ByRank, GlobalRank, GpuSet, GpusPerRank, Grant, Grants, Node, Rank, Request, Result, Visibility, Warnings,
};

/// What one rank plans from.
pub(super) struct Share {
    pub rank: Rank,
    pub grants: Grants,
    pub requests: ByRank<Request>,
    /// The job's numbers for the node's ranks, if those are needed and known.
    pub globals: Option<ByRank<GlobalRank>>,
}

pub(super) struct Settled {
    /// This rank's first. There are more only where several tasks claim at once, since those plan separately.
    pub shares: Vec<Share>,
    pub sizing: Sizing,
    /// After a meeting, the node with what the other ranks know of their GPUs.
    pub joined_node: Option<Node>,
}

/// What every step of this stage needs.
#[derive(Clone, Copy)]
struct Stage<'a> {
    setup: &'a Setup,
    rank: &'a Rank,
    surroundings: &'a dyn Surroundings,
}

pub(super) fn settle(
    setup: &Setup,
    rank: &Rank,
    grant: Grant,
    surroundings: &dyn Surroundings,
    warnings: &mut Warnings,
) -> Result<Settled> {
    let stage = Stage { setup, rank, surroundings };
    match &setup.config.intent().sharing {
        Sharing::WithinJob { meet } => stage.within_job(meet, grant, warnings),
        Sharing::Claim(claim) => stage.by_claim(claim, grant, warnings),
    }
}

impl Stage<'_> {
    fn within_job(self, spec: &MeetSpec, mut grant: Grant, warnings: &mut Warnings) -> Result<Settled> {
        let placement = &self.setup.config.intent().placement;
        let globals = self.global_ranks();
        let company = Company::NodesRanks { globals: globals.as_ref() };
        let mut of_requests = Warnings::default();
        let mut requests = self.requests(&grant, company, &mut of_requests)?;
        if placement.fit == Fit::WholeGrant && placement.visible == Visibility::Keep {
            grant.gpus.leave_others_gpus_visible();
        }
        if gpu_order::matters_within_job(self.setup, self.rank, &grant.gpus, &requests.sizing) {
            grant.gpus.mark_unknown(gpu_order::REMEDY);
        }
        if let Some(free) = self.unclaimed_gpus(&grant, &requests.sizing) {
            grant = grant.narrowed_to_gpus(&free);
            of_requests = Warnings::default();
            requests = self.requests(&grant, company, &mut of_requests)?;
        }
        warnings.add_all(of_requests);
        Ok(self.meet(spec, grant, requests, globals, warnings))
    }

    fn by_claim(self, spec: &ClaimSpec, mut grant: Grant, warnings: &mut Warnings) -> Result<Settled> {
        if gpu_order::obscures_grant(self.setup, &grant.gpus) {
            grant.gpus.mark_unknown(gpu_order::REMEDY);
        }
        let Some(outer) = self.surroundings.outer_claim(self.setup) else {
            return self.claim(spec, &grant, &[], warnings);
        };
        // A cleaned environment no longer hides the other GPUs.
        if outer.gpus.overlaps(&grant.gpus.set()) {
            grant = grant.narrowed_to_gpus(&outer.gpus);
        }
        if outer.has_queue_for(self.setup, self.rank) {
            return self.claim(spec, &grant, &outer.holders, warnings);
        }
        if !self.surroundings.inherit_claim(self.setup, &outer)? {
            return self.by_claim(spec, grant, warnings);
        }
        // The GPUs are claimed already, and the rank is placed among them.
        let globals = self.global_ranks();
        let requests = self.requests(&grant, Company::NodesRanks { globals: globals.as_ref() }, warnings)?;
        Ok(self.meet(&spec.meet, grant, requests, globals, warnings))
    }

    fn requests(self, grant: &Grant, company: Company<'_>, warnings: &mut Warnings) -> Result<Requests> {
        let Setup { config, program, node, .. } = self.setup;
        let numa_policy = self.setup.numa_policy();
        let (rank, is_odd_one_out) = (self.rank, self.setup.is_odd_one_out(self.rank));
        let situation = Situation { program: &program.known, node, rank, grant, numa_policy, company, is_odd_one_out };
        requests::requests(config.intent(), &situation, warnings)
    }

    /// The job's numbers for the node's ranks, if anything depends on them.
    fn global_ranks(self) -> Option<ByRank<GlobalRank>> {
        if self.setup.config.intent().placement.cpu_ranks.is_none() && !self.picks_by_global_rank() {
            return None;
        }
        self.surroundings.global_ranks(self.setup, self.rank)
    }

    /// Whether the program chooses its GPUs by its rank in the job.
    fn picks_by_global_rank(self) -> bool {
        self.setup.config.intent().placement.indexes_list && self.setup.program.known.gpus.goes_by_global_rank()
    }

    /// The GPUs of a lone rank that nobody has claimed, if it is to do without the others.
    fn unclaimed_gpus(self, grant: &Grant, sizing: &Sizing) -> Option<GpuSet> {
        let wanted = sizing.gpus.map_or(1, GpusPerRank::at_least_one);
        let takes_some = sizing.gpus != Some(GpusPerRank::All) && grant.gpus.per_task.is_none();
        let has_choice = self.rank.is_alone()
            && (takes_some || sizing.keeps_gpus)
            && sizing.gpu_map.is_none()
            && self.setup.config.intent().placement.visible == Visibility::Own
            && grant.gpus.visible.len() > wanted;
        if !has_choice {
            return None;
        }
        let free = &grant.gpus.set() - &self.surroundings.claimed_gpus(self.setup);
        let is_narrower = (wanted..grant.gpus.visible.len()).contains(&free.len());
        (is_narrower && self.surroundings.outer_claim(self.setup).is_none()).then_some(free)
    }
}
