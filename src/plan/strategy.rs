//! Telling which of the planner's cases a launch is, and running that case.

use super::cores::{Demand, Pool, Share};
use super::group::{self, GpuGroup};
use super::{Planner, Problem, joint, require_granted_cpus, require_granted_gpus};
use crate::model::{
    ByRank, Cores, CpuControl, CpuGrant, CpuSet, Error, GpuIndex, GpuSharing, Grant, Grants, Request, Result, Warnings,
};

/// What is left to choose, and for whom.
pub(super) enum Strategy {
    /// All ranks see the same GPUs and the same pool of cores.
    ChooseBoth,
    /// Something other than nearness has decided each rank's GPUs.
    ChooseCores(ByRank<GpuGroup>),
    /// Every rank's mask is known, and stays.
    ChooseGpus(ByRank<CpuSet>),
    ChooseNeither(ByRank<CpuSet>, ByRank<GpuGroup>),
    /// All ranks see the same GPUs, but this rank's mask is the only one known.
    ChooseOwnGpus,
    /// Every GPU of the node has one owner. This rank has these, and moves to their share of the pool.
    MoveToOwnGpus(GpuGroup),
    /// Each rank sees the GPUs beside its mask, and the masks are known.
    ChooseAmongClosest {
        own: CpuSet,
        masks: ByRank<CpuSet>,
    },
    /// The ranks differ, and each one's grant and request are known.
    Joint(ByRank<Grant>),
    /// Nothing can safely be changed for this rank.
    Keep(CpuSet, GpuGroup),
}

/// A rank's cores and GPUs, before what follows from them.
#[derive(Clone, Debug)]
pub(super) struct Assignment {
    pub cpus: CpuSet,
    pub gpus: GpuGroup,
    /// Whether `cpus` come from the pool. If not, they are a mask that someone else chose.
    pub is_from_pool: bool,
    /// See [`Share`].
    pub has_extra_far_cores: bool,
}

impl Assignment {
    pub(super) fn kept(cpus: CpuSet, gpus: GpuGroup) -> Self {
        Self { cpus, gpus, is_from_pool: false, has_extra_far_cores: false }
    }

    pub(super) fn from_pool(share: Share, gpus: GpuGroup) -> Self {
        Self { cpus: share.cpus, gpus, is_from_pool: true, has_extra_far_cores: share.has_extra_far_cores }
    }
}

pub(super) enum Assignments {
    AllRanks(ByRank<Assignment>),
    ThisRank(Box<Assignment>),
}

/// What is settled about the CPUs before any GPU is chosen.
enum Cpus {
    Pool,
    Fixed(ByRank<CpuSet>),
    OnlyOwnKnown,
}

impl Planner<'_> {
    pub(super) fn strategy(&self) -> Result<Strategy> {
        if let Grants::All(grants) = self.problem.grants {
            return Ok(Strategy::Joint(grants.clone()));
        }
        let cpus = self.settled_cpus()?;
        let is_common = self.grant.gpus.sharing == GpuSharing::Common;
        let has_cpu_ranks = self.problem.requests.iter().any(Request::is_cpu_rank);
        if has_cpu_ranks && is_common && !matches!(cpus, Cpus::OnlyOwnKnown) {
            return Ok(Strategy::Joint(self.grant_of_each_rank()));
        }
        if self.request.is_cpu_rank() {
            let own = if let Cpus::Fixed(masks) = &cpus { &masks[self.me] } else { &self.grant.cpus.own };
            return Ok(Strategy::Keep(own.clone(), GpuGroup::default()));
        }
        if !is_common {
            return self.strategy_for_own_list(cpus);
        }
        Ok(match (cpus, self.settled_gpus()?) {
            (Cpus::Pool, None) => Strategy::ChooseBoth,
            (Cpus::Pool, Some(gpus)) => Strategy::ChooseCores(gpus),
            (Cpus::Fixed(masks), None) => Strategy::ChooseGpus(masks),
            (Cpus::Fixed(masks), Some(gpus)) => Strategy::ChooseNeither(masks, gpus),
            (Cpus::OnlyOwnKnown, None) => Strategy::ChooseOwnGpus,
            (Cpus::OnlyOwnKnown, Some(gpus)) => Strategy::Keep(self.grant.cpus.own.clone(), gpus[self.me].clone()),
        })
    }

    /// The grant that all ranks see alike, with each one's mask.
    fn grant_of_each_rank(&self) -> ByRank<Grant> {
        let common = Grant { cpus: CpuGrant { masks: None, ..self.grant.cpus.clone() }, ..self.grant.clone() };
        let grant = |rank| {
            let mut grant = common.clone();
            grant.cpus.own.clone_from(self.grant.cpus.expected(rank));
            grant
        };
        self.problem.requests.ids().map(grant).collect()
    }

    fn strategy_for_own_list(&self, cpus: Cpus) -> Result<Strategy> {
        let sharing = self.grant.gpus.sharing;
        let own = if let Cpus::Fixed(masks) = &cpus { &masks[self.me] } else { &self.grant.cpus.own }.clone();
        let gpus = match (&self.request.listed_gpus, sharing, &self.grant.cpus.masks) {
            (Some(listed), ..) => require_granted_gpus([listed], &self.grant.gpus).map(|()| listed.clone())?,
            _ if self.choice.gpus.is_empty() || sharing == GpuSharing::Unknown => Vec::new(),
            (None, GpuSharing::Closest, Some(masks)) => {
                return Ok(Strategy::ChooseAmongClosest { own, masks: masks.clone() });
            }
            (None, ..) => self.by_local_rank(),
        };
        let gpus = GpuGroup::new(self.node, &gpus);
        Ok(match (cpus, sharing) {
            (Cpus::Pool, GpuSharing::Owned) => Strategy::MoveToOwnGpus(gpus),
            _ => Strategy::Keep(own, gpus),
        })
    }

    pub(super) fn assign(&self, strategy: Strategy, warnings: &mut Warnings) -> Result<Assignments> {
        let all_kept = |masks: ByRank<CpuSet>, gpus: ByRank<GpuGroup>| {
            Assignments::AllRanks(
                masks.into_iter().zip(gpus).map(|(mask, gpus)| Assignment::kept(mask, gpus)).collect(),
            )
        };
        let one_kept = |cpus, gpus| Assignments::ThisRank(Box::new(Assignment::kept(cpus, gpus)));
        let CpuGrant { own, step, .. } = &self.grant.cpus;
        Ok(match strategy {
            Strategy::ChooseBoth => self.share_cores(self.choice.spread(self.node, step, self.ranks))?,
            Strategy::ChooseCores(gpus) => self.share_cores(gpus)?,
            Strategy::ChooseGpus(masks) => all_kept(masks.clone(), self.choice.match_to(self.node, &masks)),
            Strategy::ChooseNeither(masks, gpus) => all_kept(masks, gpus),
            Strategy::ChooseOwnGpus => one_kept(own.clone(), self.gpus_for_own_mask(warnings)),
            Strategy::MoveToOwnGpus(gpus) => match self.cores_of_owner(&gpus.gpus)? {
                Some(share) => Assignments::ThisRank(Box::new(Assignment::from_pool(share, gpus))),
                None => one_kept(own.clone(), gpus),
            },
            Strategy::ChooseAmongClosest { own, masks } => {
                one_kept(own, GpuGroup::new(self.node, &self.among_closest(&masks)))
            }
            Strategy::Joint(grants) => Assignments::AllRanks(joint::assign(self.problem, &grants)?),
            Strategy::Keep(cpus, gpus) => one_kept(cpus, gpus),
        })
    }

    fn settled_cpus(&self) -> Result<Cpus> {
        let Problem { rank, requests, .. } = self.problem;
        let grant = &self.grant.cpus;
        if let Some(masks) = requests.iter().map(|it| it.listed_cpus.clone()).collect::<Option<ByRank<_>>>() {
            require_granted_cpus(&CpuSet::union(masks.iter()), grant)?;
            return Ok(Cpus::Fixed(masks));
        }
        // With neither a count of ranks nor of GPUs there is nothing to divide by.
        let can_divide =
            rank.local_size.is_some() || self.grant.gpus.sharing == GpuSharing::Common && !self.choice.gpus.is_empty();
        let is_layout_known = !self.node.numa.is_empty() && grant.step.overlaps(&self.node.cpus());
        if grant.control == CpuControl::Pool && is_layout_known && can_divide && !self.request.keeps_cpus {
            return Ok(Cpus::Pool);
        }
        Ok(grant.masks.clone().map_or(Cpus::OnlyOwnKnown, Cpus::Fixed))
    }

    /// Each rank's GPUs, where something other than nearness has already decided them.
    pub(super) fn settled_gpus(&self) -> Result<Option<ByRank<GpuGroup>>> {
        let Problem { model, requests, .. } = self.problem;
        let group = |gpus: &[GpuIndex]| GpuGroup::new(self.node, gpus);
        if let Some(listed) = requests.iter().map(|it| it.listed_gpus.as_ref()).collect::<Option<ByRank<_>>>() {
            require_granted_gpus(listed.iter().copied(), &self.grant.gpus)?;
            return Ok(Some(listed.map(|gpus| group(gpus))));
        }
        if self.choice.gpus.is_empty() {
            return Ok(Some(ByRank::repeat(GpuGroup::default(), self.ranks)));
        }
        // A lone rank that only passes its GPUs on, or was given both them and its CPUs, keeps their order.
        let was_given_both = self.grant.cpus.control == CpuControl::Listed && self.request.gpus.is_none();
        let takes_all = self.ranks == 1 && self.choice.each == self.choice.gpus.len();
        if takes_all && (was_given_both || self.request.keeps_gpu_order) || self.choice.has_fixed_order(self.node) {
            return Ok(Some(group::in_turn(self.node, &self.choice.gpus, self.choice.each, self.ranks).into()));
        }
        Ok(model.map(|model| self.choice.spread(model, &model.cpus(), self.ranks).map(|it| group(&it.gpus))))
    }

    /// The step's cores, from which `wanted` are needed.
    pub(super) fn pool(&self, wanted: usize) -> Result<Pool<'_>> {
        let pool = Pool::new(self.node, &self.grant.cpus.step, wanted);
        match self.request.cores {
            Some(Cores::Count(each)) if wanted > pool.cores() => Err(Error::TooFewCores {
                each,
                ranks: self.ranks,
                cores: pool.cores(),
                grant: self.grant.cpus.step.clone(),
            }),
            _ => Ok(pool),
        }
    }

    fn share_cores(&self, gpus: ByRank<GpuGroup>) -> Result<Assignments> {
        let demands = self.problem.requests.map(|request| Demand::of(request, self.cores_each));
        let shares = self.pool(demands.iter().map(|demand| demand.least).sum())?.share(&gpus, &demands);
        Ok(Assignments::AllRanks(
            shares.into_iter().zip(gpus).map(|(share, gpus)| Assignment::from_pool(share, gpus)).collect(),
        ))
    }
}
