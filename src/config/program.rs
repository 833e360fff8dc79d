//! What a known program changes in the configuration. Its needs outrank the profile's defaults, and yield to the user's choices.

use super::condition::ConditionFacts;
use super::resolve::Config;
use crate::model::{AmdSelect, Cores, CpuBind, GpusPerRank, Visibility};
use crate::program::Layout;

impl Config {
    pub(super) fn apply_programs_needs(&mut self, facts: &ConditionFacts<'_>) {
        let (program, chosen, placement) = (facts.program, &self.chosen, &mut self.placement);
        if self.is_site_default {
            return;
        }
        if program.command.entry.hip_only {
            placement.amd_select = chosen.amd_select.or(Some(AmdSelect::Hip));
        }
        if program.is_launcher() {
            self.leave_grant_to_launcher(facts.is_alone);
        } else if program.gpus.layout(facts.is_alone) == Layout::Indexed && !placement.claims() && !facts.picks_by_rank
        {
            (placement.indexes_list, placement.visible, placement.gpu_map) =
                (Some(true), chosen.visible, chosen.gpu_map.clone());
        }
    }

    /// `gpurun -- mpiexec` is the wrong way round, and must not confine the whole job to one rank's share.
    fn leave_grant_to_launcher(&mut self, is_alone: bool) {
        self.drop_per_rank_defaults(true);
        let (chosen, placement) = (&self.chosen, &mut self.placement);
        if placement.claims() || chosen.gpus_per_rank.is_some() || chosen.gpu_map.is_some() {
            return;
        }
        (placement.gpus_per_rank, placement.gpu_map, placement.cpu_map) =
            (Some(GpusPerRank::All), None, chosen.cpu_map.clone());
        (placement.cores, placement.smt) = (chosen.cores.or(Some(Cores::All)), chosen.smt.or(Some(true)));
        placement.mem_bind.clone_from(&chosen.mem_bind);
        if is_alone {
            placement.visible = chosen.visible.or(Some(Visibility::Keep));
            placement.cpu_bind = chosen.cpu_bind.or(Some(CpuBind::Keep));
        }
    }
}
