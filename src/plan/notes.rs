//! Advice about a plan that is sound.

use super::Planner;
use crate::model::text::count;
use crate::model::{Code, CpuSet, GpuSet, IdSet, LocalRank, Placement, Plan, Warnings};

/// Idle cores draw a note from one in this many on. Equal shares always leave a few over.
const IDLE_FRACTION: usize = 4;

impl Planner<'_> {
    pub(super) fn add_notes(&self, plan: &Plan, warnings: &mut Warnings) {
        self.note_unlocated_gpus(plan, warnings);
        self.note_uneven_cores(plan, warnings);
    }

    fn note_unlocated_gpus(&self, plan: &Plan, warnings: &mut Warnings) {
        let chosen = plan.known().iter().flat_map(|placement| &placement.gpus).copied();
        let unlocated: GpuSet = chosen.filter(|&gpu| self.node.numa_cpus(gpu).is_empty()).collect();
        if !unlocated.is_empty() && self.node.numa_of(&self.node.cpus()).len() > 1 {
            let message = format!(
                "the NUMA node of GPUs {unlocated} is unknown, so their ranks may be bound to cores far from them. If \
                 you know the topology, use --cpu-map and --gpu-map, or describe the node in a profile"
            );
            warnings.note(Code::GpuUnlocated, message);
        }
    }

    fn note_uneven_cores(&self, plan: &Plan, warnings: &mut Warnings) {
        let Plan::AllRanks { placements, .. } = plan else { return };
        let has_default_share = |(rank, placement): &(LocalRank, &Placement)| {
            let request = &self.problem.requests[*rank];
            placement.is_rebound && request.cores.is_none() && request.listed_cpus.is_none()
        };
        let by_default: Vec<_> = placements.entries().filter(has_default_share).collect();
        if by_default.is_empty() {
            return;
        }

        let granted = self.node.whole_cores(&(&self.grant.cpus.step - &self.node.reserved));
        let used = self.node.whole_cores(&CpuSet::union(placements.iter().map(|placement| &placement.cpus)));
        let idle = self.node.core_count(&(&granted - &used));
        let all = self.node.core_count(&granted);
        if idle > 0 && idle * IDLE_FRACTION >= all {
            let message = format!(
                "{idle} of the {} will be idle, because by default each rank gets only a share of the cores near its \
                 GPU. If the program can use more threads, use --cores all",
                count(all, "granted core")
            );
            warnings.note(Code::CoresIdle, message);
        }

        let helped: IdSet<_> =
            by_default.iter().filter(|(_, it)| it.has_extra_far_cores).map(|&(rank, _)| rank).collect();
        if !helped.is_empty() {
            let message = format!(
                "the allocation has few cores near the GPUs of local ranks {helped}, so these ranks also get cores far \
                 from their GPU, until they have up to a quarter as many cores as the rank with the most. Use --cores \
                 N to give every rank the same number"
            );
            warnings.note(Code::CoresBorrowed, message);
        }
    }
}
