//! What a launch prints, as the output options choose.

use super::{json, messages, output, whereabouts};
use crate::model::{Code, Error, Rank, Result, Scope, Warning, Warnings};
use crate::peers::claims::Obstacle;
use crate::pipeline::launch::Reporter;
use crate::pipeline::{Launch, Setup};

#[derive(Clone, Copy, Default)]
pub(crate) struct Console {
    pub json: bool,
    pub quiet: bool,
    pub report: bool,
    /// `--silence not-placed`.
    pub hides_not_placed: bool,
}

impl Reporter for Console {
    fn shows_placement(self) -> bool {
        self.report
    }

    fn is_quiet(self) -> bool {
        self.quiet
    }

    fn waiting_for_gpus(self, setup: &Setup, rank: &Rank, why: Obstacle) {
        if !self.quiet {
            messages::tell(
                &setup.process,
                rank,
                &format!("waiting for a free GPU ({why}); `gpurun claims` shows who holds them"),
            );
        }
    }

    fn decided(self, launch: &Launch, warnings: &Warnings, is_dry_run: bool) -> Result<()> {
        let shows_placement = is_dry_run || self.report;
        if !(self.quiet || self.json && is_dry_run) {
            messages::warn(warnings, &launch.setup.process, &launch.rank, !is_dry_run);
            if shows_placement && !self.json {
                messages::note(warnings, &launch.setup.process, &launch.rank);
            }
        }
        if shows_placement {
            let text = if self.json { json::document(launch, warnings)? } else { whereabouts::of_launch(launch) };
            if is_dry_run { output::print(&text)? } else { output::print_to_stderr(&text) }
        }
        Ok(())
    }

    fn not_watched(self, launch: &Launch, cause: &std::io::Error) {
        let mut warnings = Warnings::default();
        warnings.add(Code::NotWatched, Scope::Rank, format!("the program runs without its watcher: {cause}"));
        warnings.silence(&launch.setup.config.silenced);
        if !self.quiet {
            messages::warn(&warnings, &launch.setup.process, &launch.rank, true);
        }
    }

    fn not_placed(self, cause: &Error) {
        let message = format!("the program runs as the launcher left it, after an error: {cause}");
        let warning = Warning { code: Code::NotPlaced, message, scope: Scope::Rank };
        match cause {
            _ if self.quiet || self.hides_not_placed => {}
            // Finding the rank could panic again, and that would end the process.
            Error::Panic(_) => messages::say("gpurun", &warning.to_string()),
            _ => messages::warn_without_rank(&warning),
        }
    }
}
