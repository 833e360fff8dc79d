//! The choices that depend on the grant: how many GPUs and cores a rank asks for.

use super::{Adjustment, Situation};
use crate::config::cray_mpich::NumaPolicy;
use crate::config::intent::{Fit, Intent, PlacementIntent, Sharing, Source};
use crate::config::maps::{CpuMap, GpuMap};
use crate::model::{Cores, CpuControl, CpuSet, GpusPerRank, Visibility, Warnings};
use crate::program::Layout;

/// The intent's counts and tables, fitted to a grant. A count of `None` is left to the planner.
#[derive(Clone, Debug)]
pub(crate) struct Sizing {
    pub gpus: Option<GpusPerRank>,
    pub cores: Option<Cores>,
    pub smt: bool,
    pub gpu_map: Option<GpuMap>,
    pub cpu_map: Option<CpuMap>,
    /// Whether a node's only rank has all of its GPUs only because nothing says how many its program uses.
    pub keeps_gpus: bool,
    /// Whether its GPU variables must then stay as they are, since a list would put the GPUs in another order.
    pub keeps_list: bool,
    /// Whether ranks without a count of cores share out all granted ones, and not only those beside their GPUs.
    pub keeps_cores: bool,
    /// Cray MPICH's policy, which has been replaced if it would abort ranks of this size.
    pub numa_policy: NumaPolicy,
    /// What the program's needs changed.
    pub adjustment: Option<Adjustment>,
}

impl Sizing {
    pub(super) fn of(intent: &Intent, situation: &Situation<'_>, warnings: &mut Warnings) -> Self {
        let placement = &intent.placement;
        let mut sizing = Self {
            gpus: placement.gpus_per_rank.value,
            cores: placement.cores.value,
            smt: placement.smt.value.unwrap_or(false),
            gpu_map: placement.gpu_map.value.clone(),
            cpu_map: placement.cpu_map.value.clone(),
            keeps_gpus: false,
            keeps_list: false,
            keeps_cores: false,
            numa_policy: situation.numa_policy,
            adjustment: None,
        };
        if placement.fit == Fit::ToProgram {
            sizing.give_programs_gpus(intent, situation);
        }
        let as_on_other_nodes = situation.is_odd_one_out.then(|| sizing.clone());
        if placement.fit == Fit::ToProgram && !matches!(intent.sharing, Sharing::Claim(_)) {
            sizing.keep_what_may_be_needed(intent, situation);
        }
        // All nodes of a job must come to the same policy.
        let for_policy = as_on_other_nodes.as_ref().unwrap_or(&sizing);
        sizing.numa_policy = situation.numa_policy.before_planning(situation.node, for_policy, warnings);
        // This comes last, since it yields to the policy: a job that did not ask for gpurun keeps its MPI settings.
        if placement.fit == Fit::WholeGrant {
            sizing.keep_whole_grant(placement, situation);
        }
        sizing
    }

    /// Gives each rank as many GPUs as the program drives, unless the user or the launcher decides that.
    fn give_programs_gpus(&mut self, intent: &Intent, situation: &Situation<'_>) {
        let &Situation { program, rank, grant, .. } = situation;
        let placement = &intent.placement;
        if placement.gpus_per_rank.is_users() || placement.gpu_map.is_users() || rank.device_variable.is_some() {
            return;
        }
        let granted = grant.gpus.visible.len();
        if let Sharing::Claim(_) = intent.sharing {
            // The arguments of an MPI job name the GPUs of all its ranks, and each rank would claim that many.
            let is_one_of_several = program.is_mpi() && !rank.is_alone();
            // A list in the command has become the grant, and the program will see all of it.
            let listed = program.script.plain_lists().map(|_| granted);
            if !is_one_of_several && let Some(count) = listed.or(program.gpus.named()) {
                self.give_gpus(count, granted);
            }
            return;
        }

        let takes_all = self.gpus == Some(GpusPerRank::All);
        match (program.gpus.layout(rank.is_alone()), rank.local_size) {
            (Layout::Whole, _) if granted > 1 && intent.workers.is_none() => {
                self.gpus = Some(GpusPerRank::All);
                self.gpu_map = None;
                self.cores = placement.cores.yielding_to(Source::Program, None);
                self.adjustment = Some(Adjustment::AllGpus);
            }
            (Layout::Count(count), _) if !takes_all => self.give_gpus(count, granted),
            // An equal share of all GPUs would be too few.
            (Layout::Count(count), Some(ranks)) if count * ranks > granted => self.give_gpus(count, granted),
            (Layout::Count(_), None) => {}
            _ if takes_all && program.command.entry.starts.is_some() => self.adjustment = Some(Adjustment::WholeGrant),
            _ => {}
        }
    }

    fn give_gpus(&mut self, wanted: usize, granted: usize) {
        let count = wanted.min(granted).max(1);
        self.gpus = Some(GpusPerRank::Count(count));
        self.gpu_map = None;
        if count > 1 {
            self.adjustment = Some(Adjustment::Gpus(count));
        }
    }

    /// The defaults that take nothing away from a job: they fill in only what nobody has chosen.
    fn keep_what_may_be_needed(&mut self, intent: &Intent, situation: &Situation<'_>) {
        let &Situation { program, node, rank, grant, .. } = situation;
        let placement = &intent.placement;
        let granted = grant.gpus.visible.len();
        // A command that sets a GPU list of its own may name any of them.
        let may_use_any = program.is_unknown() || !program.script.lists.is_empty();
        if rank.is_alone() && granted > 1 && may_use_any && !self.are_gpus_chosen(intent) {
            self.gpus = Some(GpusPerRank::All);
            self.keeps_gpus = true;
            self.keeps_list = node.quirks().is_order_unknown && granted == node.accessible_gpus().len();
            self.adjustment = Some(Adjustment::KeptGpus(granted));
        }
        if self.cores.is_some() || self.gpus == Some(GpusPerRank::Count(0)) {
            return;
        }

        self.keeps_cores = if node.is_covered_by(&grant.cpus.step) {
            // The cores beside the node's other GPUs are left to whoever uses those.
            self.keeps_gpus && granted == node.gpus.len()
        } else {
            self.keeps_gpus || would_lose_cores(situation)
        };
        // Such a program counts its CPUs by itself, as it does without gpurun.
        if self.keeps_gpus && self.keeps_cores {
            self.smt = placement.smt.value.unwrap_or(true);
        }
    }

    /// Whether the user or the profile has limited a rank's GPUs, or has said that the program starts workers.
    fn are_gpus_chosen(&self, intent: &Intent) -> bool {
        let placement = &intent.placement;
        let has_count = placement.gpus_per_rank.is_users() || matches!(self.gpus, Some(GpusPerRank::Count(_)));
        let is_to_see_own = placement.visible == Visibility::Own && placement.visible_source == Source::User;
        has_count || self.gpu_map.is_some() || is_to_see_own || intent.workers.is_some()
    }

    /// Has the ranks keep all of the grant's hardware threads, cores and GPUs, unless the user has chosen otherwise.
    fn keep_whole_grant(&mut self, placement: &PlacementIntent, situation: &Situation<'_>) {
        let &Situation { node, rank, grant, .. } = situation;
        let bound = match &grant.cpus.masks {
            Some(masks) => CpuSet::union(masks.iter()),
            None => grant.cpus.own.clone(),
        };
        if bound.len() > node.core_count(&bound) {
            self.smt = placement.smt.yielding_to(Source::Plugin, Some(true)) == Some(true);
        }
        // MPI would abort a rank that spans NUMA nodes.
        if self.numa_policy.requires_one_numa() {
            return;
        }
        self.cores = placement.cores.yielding_to(Source::Plugin, Some(Cores::All));
        if rank.local_size == Some(1) {
            self.gpus = placement.gpus_per_rank.yielding_to(Source::Plugin, Some(GpusPerRank::All));
        }
    }
}

/// Whether shares of the cores beside the GPUs could leave granted ones idle. A rank always gets as many as the launcher was
/// asked to give each task, and as many as it has in a mask that it keeps.
fn would_lose_cores(&Situation { node, rank, grant, .. }: &Situation<'_>) -> bool {
    let assured = grant.cpus.per_task.unwrap_or(1) * rank.local_size.unwrap_or(1);
    grant.cpus.control == CpuControl::Pool && assured < node.core_count(&grant.cpus.step)
}
