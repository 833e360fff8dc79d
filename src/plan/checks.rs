//! What a user should know about a plan.

use super::Planner;
use super::group::GpuGroup;
use crate::model::text::count;
use crate::model::{
    Code, Cores, CpuControl, CpuSet, GpuGrant, GpuIndex, GpuSet, GpuSharing, Grants, IdSet, IdVec, LauncherKind,
    LocalRank, Node, Placement, Plan, Request, Scope, Vendor, Visibility, Warnings,
};

/// The visibility asked for or, where that cannot be had, the next best and the reason.
pub(super) fn possible_visibility(
    request: &Request,
    node: &Node,
    gpus: &GpuGrant,
) -> (Visibility, Option<&'static str>) {
    let asked = if request.is_cpu_rank() { Visibility::Own } else { request.visible };
    let keeps_order = node.vendor().is_none_or(Vendor::keeps_order);
    let message = match asked {
        Visibility::All | Visibility::First if gpus.sharing != GpuSharing::Common && !gpus.visible.is_empty() => {
            "the launcher gave each rank a GPU list of its own, which --visible cannot widen; each rank sees only its \
             own. Ask for GPUs by the node (Slurm: --gpus-per-node, and no --gpu-bind or --gpus-per-task)"
        }
        Visibility::First if !keeps_order => {
            "Intel's runtime cannot reorder GPUs, so under --visible first each rank sees only its \
             own. Use --visible all for a program that needs the others"
        }
        Visibility::All | Visibility::First if node.quirks().shows_one_instance && gpus.visible.len() > 1 => {
            "before driver 570 a process sees only one MIG instance, so each rank sees only its own. Drop --visible"
        }
        _ => return (asked, None),
    };
    (Visibility::Own, request.is_visible_asked.then_some(message))
}

impl Planner<'_> {
    pub(super) fn check(&self, plan: &Plan, warnings: &mut Warnings) {
        let scope = match plan {
            Plan::AllRanks { .. } => Scope::Node,
            Plan::ThisRank(_) => Scope::Rank,
        };
        let is_common = self.grant.gpus.sharing == GpuSharing::Common;
        // A rank whose list is its own may be the only one to lack a GPU, or to know it.
        let scope_of_list = if is_common { Scope::Node } else { scope };
        let crowded = self.crowded_gpus(plan);
        let idle = if crowded.is_some() { None } else { self.idle_gpus(plan) };
        let findings = [
            (
                Code::LocalSizeUnknown,
                if self.problem.rank.is_independent { Scope::Rank } else { Scope::Node },
                self.unknown_size(),
            ),
            (Code::NoGpu, if self.grant.gpus.may_be_own { Scope::Rank } else { scope_of_list }, self.no_gpu(plan)),
            (Code::GpusUnknown, Scope::Rank, self.unknown_gpus()),
            (Code::CpusUnknown, scope_of_list, self.unknown_cpus(plan)),
            (Code::PeersHidden, Scope::Job, self.hidden_peers()),
            (Code::GpuFar, scope, self.far_gpus(plan)),
            (Code::GpuShared, scope, crowded),
            (Code::GpuIdle, scope, idle),
            (Code::CoresOversubscribed, scope, self.shared_cores(plan)),
        ];
        for (code, scope, message) in findings {
            if let Some(message) = message {
                warnings.add(code, scope, message);
            }
        }
        self.add_notes(plan, warnings);
    }

    fn unknown_size(&self) -> Option<String> {
        let assumption = if self.choice.gpus.is_empty() { "keeping the CPUs" } else { "assuming a rank for each GPU" };
        let message = || format!("the number of ranks on this node is unknown; {assumption}. Give --local-size");
        let rank = self.problem.rank;
        // Independent tasks collide only once they wrap round.
        let matters = !rank.is_independent || rank.local.0 >= self.ranks && !self.choice.gpus.is_empty();
        (rank.local_size.is_none() && matters && self.grant.claim.is_none()).then(message)
    }

    fn no_gpu(&self, plan: &Plan) -> Option<String> {
        let lacks_gpu = |placement: &&Placement| {
            !placement.is_cpu_rank && self.problem.grants.of(placement.local_rank).gpus.visible.is_empty()
        };
        let ranks: IdSet<_> = plan.known().iter().filter(lacks_gpu).map(|placement| placement.local_rank).collect();
        // A nested gpurun stays silent, as the outer one has warned already.
        if ranks.is_empty() || self.node.gpus.is_empty() || self.grant.is_nested {
            return None;
        }
        let all = count(self.node.gpus.len(), "GPU");
        let flag = self.flags_for_gpus_by_node();
        Some(if plan.known().iter().all(|placement| placement.gpus.is_empty()) {
            format!("this node has {all}, but the launcher granted none. Ask for them with {flag}")
        } else {
            format!(
                "the launcher granted local ranks {ranks} no GPU. Ask for more with {flag}, or name them in --cpu-ranks"
            )
        })
    }

    fn unknown_gpus(&self) -> Option<String> {
        let grant = &self.grant.gpus;
        (grant.sharing == GpuSharing::Unknown && self.request.listed_gpus.is_none()).then(|| {
            format!(
                "cannot tell which of GPUs {} this rank may use, so gpurun did not change its GPUs or its CPU \
                 affinity. {}, or assign GPUs with --gpu-map",
                grant.set(),
                grant.remedy.as_deref().unwrap_or("Have the launcher list the job's GPUs")
            )
        })
    }

    /// Warns of ranks that stay unbound across NUMA nodes. Within one NUMA node that costs nothing.
    fn unknown_cpus(&self, plan: &Plan) -> Option<String> {
        let grant = self.grant;
        let roams = self.node.numa_of(&grant.cpus.own).len() > 1 && !plan.mine().is_rebound;
        let could_have_moved = grant.cpus.control == CpuControl::Unknown
            || grant.cpus.control == CpuControl::Pool
                && grant.cpus.own == grant.cpus.step
                && grant.gpus.sharing == GpuSharing::Private;
        (roams && could_have_moved && !self.request.keeps_cpus).then(|| {
            format!(
                "cannot tell which of CPUs {} other ranks or jobs will use, so ranks stay free to run on all of them. \
                 Have the launcher bind them (Slurm: --cpu-bind=cores), {}or give --cpu-map",
                grant.cpus.own,
                if self.has_whole_node() { "" } else { "ask for whole nodes, " }
            )
        })
    }

    fn hidden_peers(&self) -> Option<String> {
        let grant = &self.grant.gpus;
        let accessible = self.node.gpus.iter().filter(|gpu| gpu.accessible).count();
        let hidden =
            grant.sharing != GpuSharing::Common && grant.on_node.is_some_and(|all| (1..all).contains(&accessible));
        hidden.then(|| {
            "Slurm's per-task device cgroup hides the other ranks' GPUs, which can break GPU-to-GPU transfers \
             (cuIpcOpenMemHandle fails). Add --gres-flags=allow-task-sharing or --gpu-bind=none to srun"
                .into()
        })
    }

    fn far_gpus(&self, plan: &Plan) -> Option<String> {
        let far: Vec<_> = plan.known().iter().filter(|placement| placement.is_far).collect();
        let first = far.first()?;
        let request = &self.problem.requests[LocalRank(first.local_rank.0 % self.ranks)];
        let grant = self.grant;
        let remedy = if grant.claim.is_some() {
            "The allocation has too few cores near that GPU. Lower --cores or --claims-per-gpu".into()
        } else if request.listed_cpus.is_some() || request.listed_gpus.is_some() {
            "Correct --cpu-map or --gpu-map, or drop one".into()
        } else if first.is_rebound && self.has_whole_node() && request.cores == Some(Cores::All) {
            "The node has too few cores near that GPU. Run fewer ranks per node".into()
        } else if first.is_rebound && self.has_whole_node() {
            let flags = self.flags_for_near_cores();
            format!(
                "The node has too few cores near that GPU. Request fewer cores per rank, with --cores or with {flags}, \
                 or use --cores all to divide all of the node's cores equally"
            )
        } else if first.is_rebound {
            format!(
                "The allocation has too few cores near that GPU. Use fewer cores per rank (--cores), or request whole \
                 nodes with {}{}",
                self.flags_for_whole_node(),
                self.advice_for_shared_node()
            )
        } else if grant.gpus.sharing == GpuSharing::Common {
            "gpurun did not change the ranks' CPU affinity. Remove the launcher's CPU binding option and gpurun's \
             --cpu-bind keep, if given, or bind each rank to CPUs near its GPU"
                .into()
        } else {
            format!(
                "The launcher chose both the CPUs and the GPU. Request GPUs with {}, and remove any GPU binding option \
                 (Slurm: --gpu-bind, --gpus-per-task), so that gpurun can choose{}",
                self.flags_for_gpus_by_node(),
                self.advice_for_shared_node()
            )
        };
        let ranks: IdSet<LocalRank> = far.iter().map(|placement| placement.local_rank).collect();
        Some(format!(
            "these local ranks run on CPUs far from their GPU: {ranks}. Local rank {} has CPUs {} (NUMA {}) and GPU {} \
             (NUMA {}). {remedy}",
            first.local_rank,
            first.cpus,
            self.node.numa_of(&first.cpus),
            first.gpus.iter().copied().collect::<GpuSet>(),
            self.node.numa_of(&GpuGroup::new(self.node, &first.gpus).numa_cpus),
        ))
    }

    /// How many GPUs the ranks of this node have between them, where that is known.
    fn granted_gpus(&self) -> Option<usize> {
        match (self.grant.gpus.sharing, self.problem.grants) {
            (GpuSharing::Common, _) => Some(self.choice.gpus.len()),
            (_, Grants::Own(grant)) => grant.gpus.on_node,
            (_, Grants::All(grants)) => {
                let seen: GpuSet = grants.iter().flat_map(|grant| grant.gpus.list()).collect();
                Some(seen.len().max(self.grant.gpus.on_node.unwrap_or(0)))
            }
        }
    }

    /// Warns where the launcher's GPU lists give one GPU at least two ranks more than another.
    fn crowded_gpus(&self, plan: &Plan) -> Option<String> {
        let Plan::AllRanks { placements, .. } = plan else { return None };
        if self.grant.gpus.sharing == GpuSharing::Common
            || self.problem.requests.iter().any(|it| it.listed_gpus.is_some())
        {
            return None;
        }
        let mut loads = IdVec::<GpuIndex, usize>::repeat(0, self.node.gpus.len());
        placements.iter().flat_map(|placement| &placement.gpus).for_each(|&gpu| loads[gpu] += 1);
        let used = || loads.iter().copied().filter(|&load| load > 0);
        let (granted, idle) = self.granted_gpus().map(|granted| (granted, granted.saturating_sub(used().count())))?;
        let least = if idle > 0 { 0 } else { used().min()? };
        let crowded: GpuSet = loads.ids().filter(|&gpu| loads[gpu] > least + 1).collect();
        let on_them = placements.iter().filter(|placement| placement.gpus.iter().any(|&gpu| crowded.contains(gpu)));
        let ranks: IdSet<_> = on_them.map(|placement| placement.local_rank).collect();
        let others = match idle {
            0 => format!("another has only {}", count(least, "rank")),
            _ => format!("{idle} of this node's {granted} granted GPUs stay idle"),
        };
        (!crowded.is_empty()).then(|| {
            format!(
                "the launcher's GPU lists put local ranks {ranks} on GPUs {crowded}, while {others}. Ask with {}, \
                 bind no GPUs, and let gpurun choose",
                self.flags_for_gpus_by_node()
            )
        })
    }

    fn idle_gpus(&self, plan: &Plan) -> Option<String> {
        let used: GpuSet = plan.known().iter().flat_map(|placement| &placement.gpus).copied().collect();
        // Do not warn a lone rank that sees all GPUs, since it may use them all.
        if used.is_empty() || self.ranks == 1 && self.choice.visibility != Visibility::Own {
            return None;
        }
        let granted = self.granted_gpus()?;
        let busy = match plan {
            Plan::AllRanks { .. } => used.len(),
            Plan::ThisRank(_) => self.ranks * used.len(),
        };
        (busy < granted).then(|| {
            let (ranks, idle) = (count(self.ranks, "rank"), granted - busy);
            let remedy = match self.problem.rank.launcher {
                LauncherKind::None => {
                    "Run one rank per GPU, or use --gpus-per-rank all with a number of ranks that divides the number \
                     of GPUs. For independent tasks, use --claim"
                }
                _ => {
                    "Run one rank per GPU, or use --gpus-per-rank all with a number of ranks that divides the number \
                     of GPUs"
                }
            };
            format!("{idle} of this node's {granted} allocated GPUs will be idle with {ranks}. {remedy}")
        })
    }

    fn shared_cores(&self, plan: &Plan) -> Option<String> {
        let grant = &self.grant.cpus;
        let masks: Vec<&CpuSet> = match (plan, &grant.masks) {
            (Plan::AllRanks { placements, .. }, _) => placements.iter().map(|placement| &placement.cpus).collect(),
            (Plan::ThisRank(mine), Some(masks)) if !mine.is_rebound => masks.iter().collect(),
            _ => return None,
        };
        let all = CpuSet::union(masks.iter().copied());
        let cores = self.node.core_count(&all);
        let room = if self.request.smt { all.len() } else { cores };
        (self.ranks > room && room > 0).then(|| {
            let remedy = if self.ranks > self.node.core_count(&self.node.unreserved_cpus()) {
                "Run fewer ranks on a node".into()
            } else {
                format!("Ask for more with {}", self.flags_for_more_cores())
            };
            let (ranks, cores) = (count(self.ranks, "rank"), count(cores, "core"));
            format!("{ranks} share {cores} (CPUs {all}). {remedy}, or give --smt if a hardware thread each is meant")
        })
    }
}
