//! The choices that depend on the grant: how many GPUs and cores a rank asks for.

use super::{Adjustment, Situation};
use crate::config::cray_mpich::NumaPolicy;
use crate::config::intent::{Fit, Intent, PlacementIntent, Sharing, Source};
use crate::config::maps::{CpuMap, GpuMap};
use crate::model::{Cores, CpuSet, GpusPerRank, Warnings};
use crate::program::Layout;

/// The intent's counts and tables, fitted to a grant. A count of `None` is left to the planner.
#[derive(Clone, Debug)]
pub(crate) struct Sizing {
    pub gpus: Option<GpusPerRank>,
    pub cores: Option<Cores>,
    pub smt: bool,
    pub gpu_map: Option<GpuMap>,
    pub cpu_map: Option<CpuMap>,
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
            numa_policy: situation.numa_policy,
            adjustment: None,
        };
        if placement.fit == Fit::ToProgram {
            sizing.give_programs_gpus(intent, situation);
        }
        sizing.numa_policy = situation.numa_policy.before_planning(situation.node, &sizing, warnings);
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
            let is_one_of_several = program.command.entry.mpi && !rank.is_alone();
            if !is_one_of_several && let Some(count) = program.gpus.named() {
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
