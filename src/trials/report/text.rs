//! The list of lines before the first run, and the table and the verdict after the last.

use std::collections::HashSet;

use super::{Change, Report, Stopped, Trial, Verdict};
use crate::model::text::{count, printable};
use crate::report::output::{self, cell};
use crate::trials::budget::Budget;
use crate::trials::figure::{Measure, rounded};
use crate::trials::lines::LeftOut;

const RANKS_CAVEAT: &str = "In some programs the problem size depends on the number of ranks";

impl Report<'_> {
    /// What is about to be run.
    pub(in crate::trials) fn introduction(&self, budget: Budget) -> String {
        let ranks = self.lines.plain_ranks();
        let mut lines = Vec::new();
        let mut warned = HashSet::new();
        for trial in &self.trials {
            let role = if trial.number == 0 { " (the baseline)" } else { "" };
            lines.push(format!("Line {}{role}: {}", trial.number, trial.name));
            lines.push(format!("  {}", trial.why));
            if trial.ranks.is_none() {
                lines.push(format!("  Check that it too starts {} in all.", count(ranks * self.nodes, "rank")));
            }
            lines.extend(self.change_of_ranks(trial).map(|change| format!("  {change}. {RANKS_CAVEAT}.")));
            let new_warnings = trial.warnings.iter().filter(|warning| warned.insert(warning.code));
            lines.extend(new_warnings.map(|warning| format!("  {warning}")));
            lines.push(format!("  $ {}", trial.line));
        }
        lines.extend(self.left_out.iter().map(left_out));
        if let Some(argument) = self.lines.layout_argument {
            lines.push(format!("The program's {argument} fixes the number of ranks, so gpurun proposes no other."));
        }
        lines.push(String::new());
        if self.trials.len() == 1 {
            lines.push("There is nothing to compare it with. Give --baseline or another --try.".into());
            return as_text(&lines);
        }
        lines.push(format!(
            "The program will run up to {} times in this directory, and may overwrite its own output.",
            self.most_runs
        ));
        lines.push(budget.to_string());
        as_text(&lines)
    }

    /// It ends with the line to paste, if anything was measured.
    pub(in crate::trials) fn conclusion(&self) -> String {
        let mut paragraphs = vec![self.table()];
        paragraphs.extend(self.warnings_of_runs());
        paragraphs.extend(self.trials.iter().filter_map(failure));
        paragraphs.push(as_text(&self.verdict()));
        paragraphs.join("\n")
    }

    /// Each code once, for the first line that drew it.
    fn warnings_of_runs(&self) -> Option<String> {
        let mut warned = HashSet::new();
        let mut lines = Vec::new();
        for trial in self.trials.iter().filter(|trial| !trial.logs.is_empty()) {
            let new_warnings = trial.warnings.iter().filter(|warning| warned.insert(warning.code));
            lines.extend(new_warnings.map(|warning| format!("Line {} printed {warning}", trial.number)));
        }
        (!lines.is_empty()).then(|| as_text(&lines))
    }

    fn change_of_ranks(&self, trial: &Trial<'_>) -> Option<String> {
        let ranks = trial.ranks.filter(|_| trial.changes_ranks)?;
        Some(format!("It starts {} on each node, not {}", count(ranks, "rank"), self.lines.plain_ranks()))
    }

    fn table(&self) -> String {
        let measure = match self.measure {
            Measure::WallTime => "Wall time in seconds",
            Measure::Figure { higher_is_better: true, .. } => "The program's figure, where higher is better",
            Measure::Figure { .. } => "The program's figure, where lower is better",
        };
        let row = |trial: &Trial<'_>| {
            let ends = [f64::min, f64::max].map(|end| trial.figures.iter().copied().reduce(end));
            let range = ends[0].zip(ends[1]).map(|(least, most)| format!("{} to {}", rounded(least), rounded(most)));
            let change = trial.change.map(|change| format!("{} %", signed(change.percent)));
            let figures = [trial.median.map(rounded), range, change, trial.change.map(interval)];
            let mut row = vec![cell(trial.number), cell(&trial.name), cell(trial.figures.len())];
            row.extend(figures.map(|figure| cell(figure.as_deref().unwrap_or("-"))));
            row.push(cell(trial.result));
            row
        };
        let header = ["line", "options", "runs", "median", "spread", "change", "95 % interval", "result"];
        let kept = self.directory.as_deref().unwrap_or_default();
        let title = format!("{measure}. The output of {} is in {kept}/.\n", count(self.runs, "run"));
        title + &output::table(&header, self.trials.iter().map(row))
    }

    fn verdict(&self) -> Vec<String> {
        let baseline = &self.trials[0];
        let stop = match self.stopped {
            Some(Stopped::BaselineFailed) if baseline.result == Verdict::NoFigure => {
                return vec!["The baseline gave no figure, so nothing can be compared with it. Check --figure against its output.".into()];
            }
            Some(Stopped::BaselineFailed) => {
                return vec!["The baseline failed, so nothing can be compared with it. Mend it first.".into()];
            }
            Some(Stopped::Interrupted) => "The trials were interrupted",
            Some(Stopped::OutOfTime) => "Time ran out",
            Some(Stopped::Error) => "The trials stopped at an error",
            None => return self.answer(),
        };
        if self.trials.iter().all(|trial| trial.figures.is_empty()) {
            return vec![format!("{stop} before any run was measured.")];
        }
        [vec![format!("{stop}. This is what was known by then.")], self.answer()].concat()
    }

    fn answer(&self) -> Vec<String> {
        if let Some(best) = &self.best {
            return self.victory(best);
        }
        let mut lines = vec![self.why_none_is_best()];
        let hopefuls = self.trials.iter().filter(|trial| trial.result == Verdict::Unconfirmed);
        lines.extend(
            hopefuls
                .map(|trial| format!("Line {} looks better, but fresh runs have not confirmed that.", trial.number)),
        );
        lines.extend(["Keep the baseline:".into(), self.trials[0].line.into()]);
        lines
    }

    fn victory(&self, best: &Trial<'_>) -> Vec<String> {
        let mut lines = Vec::from_iter(best.change.map(|change| {
            format!(
                "Line {} is the best. In separate runs to confirm that, its {} differed from the baseline's by {} % \
                 (95 % interval: {}).",
                best.number,
                self.noun(),
                signed(change.percent),
                interval(change)
            )
        }));
        lines.extend(
            self.change_of_ranks(best).map(|change| format!("{change}. {RANKS_CAVEAT}, so compare the results.")),
        );
        if let Some(gain) = self.missed_gain.filter(|&gain| gain >= 1.0) {
            lines.push(format!(
                "No other line beat it, but the runs varied enough to hide a further gain of up to {:.0} %.",
                gain.ceil()
            ));
        }
        lines.extend(["The line to paste:".into(), best.line.into()]);
        lines
    }

    fn why_none_is_best(&self) -> String {
        let rivals = &self.trials[1..];
        let is_out = |rival: &Trial<'_>| rival.failure.is_some() || rival.result == Verdict::Worse;
        match self.missed_gain {
            _ if rivals.iter().all(|rival| rival.failure.is_some()) => "All the other lines failed.".into(),
            _ if rivals.iter().all(is_out) => "All the other lines that ran are worse than the baseline.".into(),
            Some(gain) => {
                format!(
                    "No clear difference. The runs varied enough to hide a gain of up to {:.0} %.",
                    gain.ceil().max(1.0)
                )
            }
            None => "No clear difference. There were too few runs to rule out any gain.".into(),
        }
    }

    fn noun(&self) -> &'static str {
        if matches!(self.measure, Measure::WallTime) { "time" } else { "figure" }
    }
}

fn interval(Change { low, high, .. }: Change) -> String {
    format!("{} to {} %", signed(low), signed(high))
}

fn signed(percent: f64) -> String {
    if percent.abs() < 0.05 { "0.0".into() } else { format!("{percent:+.1}") }
}

fn left_out(LeftOut { options, reason }: &LeftOut) -> String {
    format!("Left out: {options}. {reason}")
}

fn failure(trial: &Trial<'_>) -> Option<String> {
    let failure = trial.failure?;
    let lines = [format!("Line {} {}. Its output is in {}.", trial.number, failure.reason, failure.log)];
    Some(as_text(&lines) + failure.explanation.as_deref().unwrap_or_default())
}

/// A user's old line may span several.
fn as_text(lines: &[String]) -> String {
    lines.iter().flat_map(|line| line.split('\n')).map(|line| printable(&line.replace('\t', " ")) + "\n").collect()
}
