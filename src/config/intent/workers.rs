//! Programs that start their own workers, and so keep all of their rank's GPUs and cores.

use std::ffi::OsString;

use super::{Choice, PlacementChoices};
use crate::model::GpusPerRank;
use crate::program::KnownProgram;
use crate::program::entry::Starts;

/// What gpurun does about the worker processes that a program such as torchrun starts.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Workers {
    /// gpurun names itself in PYTHON_EXEC, so that the program starts each worker through gpurun. The user's `options`
    /// then apply to the workers, and each worker takes `gpus_each` GPUs.
    ThroughGpurun { options: Vec<OsString>, gpus_each: usize },
    /// gpurun cannot place the workers. It still tells the program about the job, through torchrun's `PET_*` variables.
    Unseen,
    /// gpurun neither places the workers nor sets `PET_*` variables. This is for `--as-default`, where the command was
    /// written to run without gpurun.
    AsTyped,
}

impl Workers {
    /// `asked` is what the user and the profile have chosen, and `options` are the user's words for that.
    pub(super) fn of(program: &KnownProgram, asked: &PlacementChoices, options: &[OsString], is_claim: bool) -> Self {
        // A container does not see this gpurun's file.
        let is_out_of_reach = program.container().is_some()
            || program.command.entry.starts == Some(Starts::Workers)
            || program.command.arguments().has(&["--no-python", "--run-path"]);
        if is_out_of_reach {
            return Self::Unseen;
        }
        if is_claim {
            // --gpus-per-rank is then the size of the claim, and each worker takes one of those.
            let options = [options, &["--gpus-per-rank=1".into()]].concat();
            return Self::ThroughGpurun { options, gpus_each: 1 };
        }
        let gpus_each = asked.gpus_per_rank.value().map_or(1, |gpus| gpus.at_least_one());
        Self::ThroughGpurun { options: options.into(), gpus_each }
    }
}

impl PlacementChoices {
    /// The choices that concern the program itself, where the others are passed on to its workers.
    pub(super) fn for_parent_of_workers(self, is_claim: bool) -> Self {
        let gpus_per_rank = if is_claim {
            self.gpus_per_rank
        } else if self.chooses_gpus() {
            // The workers can follow that choice only if their parent has every GPU, whatever its arguments say.
            Choice::Is(GpusPerRank::All)
        } else {
            Choice::Open
        };
        Self {
            gpus_per_rank,
            cpu_bind: self.cpu_bind,
            vendor: self.vendor,
            amd_select: self.amd_select,
            ..Self::default()
        }
    }
}
