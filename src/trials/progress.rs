//! What standard error shows while the runs go on: a line for each and, on a terminal, a bar.

use indicatif::{ProgressBar, ProgressStyle};

use super::figure::rounded;
use super::race::{LineId, Stage};
use super::runner::{Outcome, Run};
use crate::model::text::printable;
use crate::report::output;

const LAYOUT: &str = "[{elapsed_precise}] {bar:20} run {pos} of at most {len}: {wide_msg}";

pub(super) struct Progress {
    /// `None` under `--quiet`. It draws nothing unless standard error is a terminal.
    bar: Option<ProgressBar>,
}

impl Progress {
    pub(super) fn new(most_runs: usize, is_quiet: bool) -> Self {
        let style = ProgressStyle::with_template(LAYOUT).expect("a test draws the bar").progress_chars("=> ");
        Self { bar: (!is_quiet).then(|| ProgressBar::new(most_runs as u64).with_style(style)) }
    }

    pub(super) fn begin(&self, number: usize, stage: Stage, line: LineId) {
        let Some(bar) = &self.bar else { return };
        bar.set_position(number as u64);
        bar.set_message(format!("{stage}, line {}", line.0));
    }

    pub(super) fn tick(&self) {
        self.bar.iter().for_each(ProgressBar::tick);
    }

    pub(super) fn end(&self, run: &Run) {
        let Some(bar) = &self.bar else { return };
        let result = match &run.outcome {
            Outcome::Figure(figure) => rounded(*figure),
            Outcome::Failed(failure) => failure.reason.clone(),
            Outcome::Suspended => "gpurun was suspended, so the run is made again".into(),
            Outcome::Stopped => "ending it, which can take 20 s".into(),
        };
        let line = printable(&format!("run {}, {}: {result}", bar.position(), bar.message()));
        bar.suspend(|| output::print_to_stderr(&(line + "\n")));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
