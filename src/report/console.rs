//! What a launch prints, as the output options choose.

use super::{assumption, json, messages, output, whereabouts};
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

impl Console {
    fn placement(self, launch: &Launch, warnings: &Warnings) -> Result<String> {
        if self.json { json::of_launch(launch, warnings) } else { Ok(whereabouts::of_launch(launch)) }
    }
}

/// Prints every note, and what was assumed of a program that gpurun does not know.
fn explain(launch: &Launch, warnings: &Warnings) {
    let (process, rank) = (&launch.setup.process, &launch.rank);
    messages::announce(warnings, process, rank);
    messages::note(warnings, process, rank);
    if let Some(assumed) = assumption::of(launch).filter(|_| rank.reports(Scope::Job)) {
        messages::tell(process, rank, &assumed);
    }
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

    fn launching(self, launch: &Launch, warnings: &Warnings) -> Result<()> {
        let (process, rank) = (&launch.setup.process, &launch.rank);
        if !self.quiet {
            messages::warn(warnings, process, rank, true);
            // A report in JSON holds the notes itself.
            if !self.report {
                messages::announce(warnings, process, rank);
            } else if !self.json {
                explain(launch, warnings);
            }
        }
        if self.report {
            output::print_to_stderr(&self.placement(launch, warnings)?);
        }
        Ok(())
    }

    fn dry_run(self, launch: &Launch, warnings: &Warnings) -> Result<()> {
        // JSON holds the warnings and notes itself.
        if !self.quiet && !self.json {
            messages::warn(warnings, &launch.setup.process, &launch.rank, false);
            explain(launch, warnings);
        }
        output::print(&self.placement(launch, warnings)?)
    }

    fn not_watched(self, launch: &Launch, cause: &std::io::Error) {
        let mut warnings = Warnings::default();
        warnings.add(Code::NotWatched, Scope::Rank, format!("the program runs without its watcher: {cause}"));
        warnings.silence(&launch.setup.config.settings.silenced);
        if !self.quiet {
            messages::warn(&warnings, &launch.setup.process, &launch.rank, true);
        }
    }

    fn not_placed(self, cause: &Error) {
        let message = format!(
            "gpurun hit an error, so the program runs with the launcher's CPU affinity, GPUs and environment \
             unchanged: {cause}"
        );
        let warning = Warning { code: Code::NotPlaced, message, scope: Scope::Rank };
        match cause {
            _ if self.quiet || self.hides_not_placed => {}
            // Finding the rank could panic again, and that would end the process.
            Error::Panic(_) => messages::say("gpurun", &warning.to_string()),
            _ => messages::warn_without_rank(&warning),
        }
    }
}
