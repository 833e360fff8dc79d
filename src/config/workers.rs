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

pub(crate) const CONTAINER_RUNTIMES: [&str; 7] =
    ["apptainer", "docker", "enroot", "podman", "podman-hpc", "shifter", "singularity"];
/// These start their workers by themselves, and not through torch.distributed.
const WITHOUT_TORCHRUN: [&str; 3] = ["deepspeed", "ray", "vllm"];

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
        let ConditionFacts { launcher, program_names, command, .. } = facts;
        // A worker gets the options of its launch, and must not take itself for another such program.
        if placement.workers != Some(true) || *launcher == Some(LauncherKind::Torchrun) {
            return None;
        }
        if options.as_default {
            return Some(Self::AsTyped);
        }
        // A container does not see this gpurun's file.
        let is_out_of_reach = program_names.iter().any(|name| {
            WITHOUT_TORCHRUN.contains(&name.split('.').next().unwrap_or(name)) || CONTAINER_RUNTIMES.contains(name)
        }) || command
            .iter()
            .any(|word| ["--no-python", "--no_python", "--run-path", "--run_path"].iter().any(|it| word == it));
        Some(if is_out_of_reach {
            Self::Unseen
        } else {
            Self::ThroughGpurun { options: options.as_typed.clone(), gpus_each: placement.gpus_each() }
        })
    }
}

impl Config {
    /// Gives the program its whole share, and drops the defaults that its workers would inherit in place of their own.
    pub(super) fn apply_worker_defaults(&mut self) {
        let are_placed = matches!(self.workers, Some(Workers::ThroughGpurun { .. }));
        let is_per_rank_default = |step: &Step| {
            let varies = |action: &Action| matches!(action, Action::Value(value) if value.varying().is_some());
            !matches!(step.source, Source::AskedSet(_))
                && (are_placed || step.name.as_str() == OMP_THREADS)
                && step.alternatives.iter().any(varies)
        };
        self.steps.retain(|step| !is_per_rank_default(step));
        let whole = PlacementOptions {
            gpus_per_rank: Some(GpusPerRank::All),
            cores: Some(Cores::All),
            smt: Some(true),
            workers: Some(true),
            ..PlacementOptions::default()
        };
        let asked = std::mem::take(&mut self.placement);
        self.placement = if are_placed {
            self.tool = Tool::default();
            PlacementOptions {
                cpu_bind: asked.cpu_bind,
                meet: asked.meet,
                meet_timeout: asked.meet_timeout,
                claim: asked.claim,
                claims_per_gpu: asked.claims_per_gpu,
                claim_timeout: asked.claim_timeout,
                vendor: asked.vendor,
                amd_select: asked.amd_select,
                ..whole
            }
        } else {
            asked.or(whole)
        };
    }
}
