//! Programs that start their own workers, and so keep all of their rank's GPUs and cores.

use std::ffi::OsString;

use super::changes::{Source, Step};
use super::condition::ConditionFacts;
use super::options::Options;
use super::placement::PlacementOptions;
use super::resolve::Config;
use super::rule::Action;
use super::tool::Tool;
use crate::model::variables::OMP_THREADS;
use crate::model::{Cores, GpusPerRank, LauncherKind};
use crate::program::entry::Starts;

#[derive(Clone, Debug)]
pub(crate) enum Workers {
    /// They may be started through PYTHON_EXEC, and so through gpurun again. The user's options are then meant for them.
    ThroughGpurun { options: Vec<OsString>, gpus_each: usize },
    /// They are left to the program.
    Unseen,
    /// As [`Self::Unseen`], and the program learns nothing of the job: under `--as-default`, its command line is complete.
    AsTyped,
}

impl Workers {
    pub(super) fn of(placement: &PlacementOptions, options: &Options, facts: &ConditionFacts<'_>) -> Option<Self> {
        let ConditionFacts { launcher, program, .. } = facts;
        // A worker gets the options of its launch, and must not take itself for another such program.
        if placement.workers != Some(true) || *launcher == Some(LauncherKind::Torchrun) {
            return None;
        }
        if options.as_default {
            return Some(Self::AsTyped);
        }
        // A container does not see this gpurun's file.
        let is_out_of_reach = program.container().is_some()
            || program.command.entry.starts == Some(Starts::Workers)
            || program.command.arguments().has(&["--no-python", "--run-path"]);
        Some(if is_out_of_reach {
            Self::Unseen
        } else if placement.claims() {
            // --gpus-per-rank is then the size of the claim, and each worker takes one of those.
            let options = options.as_typed.iter().cloned().chain(["--gpus-per-rank=1".into()]).collect();
            Self::ThroughGpurun { options, gpus_each: 1 }
        } else {
            Self::ThroughGpurun { options: options.as_typed.clone(), gpus_each: placement.gpus_each() }
        })
    }
}

impl Config {
    /// Drops the default for OMP_NUM_THREADS and, with `all`, every other whose value differs between ranks.
    pub(super) fn drop_per_rank_defaults(&mut self, all: bool) {
        let varies = |action: &Action| matches!(action, Action::Value(value) if value.varying().is_some());
        self.steps.retain(|Step { name, alternatives, source }| {
            matches!(source, Source::AskedSet(_))
                || !(all || name.as_str() == OMP_THREADS)
                || !alternatives.iter().any(varies)
        });
    }

    /// Gives the program its whole share, and drops the defaults that its workers would inherit in place of their own.
    pub(super) fn apply_worker_defaults(&mut self) {
        let are_placed = matches!(self.workers, Some(Workers::ThroughGpurun { .. }));
        self.drop_per_rank_defaults(are_placed);
        let whole = PlacementOptions {
            gpus_per_rank: Some(GpusPerRank::All),
            cores: Some(Cores::All),
            smt: Some(true),
            workers: Some(true),
            indexes_list: self.placement.indexes_list,
            ..PlacementOptions::default()
        };
        let asked = std::mem::take(&mut self.placement);
        self.placement = if are_placed {
            self.tool = Tool::default();
            // These are for each worker. The others, such as the claim and the watcher, concern the program as a whole.
            let for_program = PlacementOptions {
                visible: None,
                order: None,
                mem_bind: None,
                gpu_map: None,
                cpu_map: None,
                cpu_ranks: None,
                cpu_rank_cores: None,
                mps: None,
                ..asked
            };
            let claimed = for_program.gpus_per_rank.filter(|_| for_program.claims());
            PlacementOptions { gpus_per_rank: claimed.or(whole.gpus_per_rank), ..whole }.or(for_program)
        } else {
            asked.or(whole)
        };
    }
}
