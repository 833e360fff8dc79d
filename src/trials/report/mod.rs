//! The lines and what is known of each, as the value that `--json` prints. `text` writes the same for people.

mod text;

use serde::Serialize;

use super::figure::Measure;
use super::lines::{LeftOut, Line, Lines};
use super::race::{LineId, Results};
use super::runner::{Failure, FailureKind, Record, Run, Stop};
use super::statistics::{self, Gain};
use crate::model::Warning;

/// docs/reference/json.md describes each key.
#[derive(Serialize)]
pub(super) struct Report<'a> {
    trials: Vec<Trial<'a>>,
    best: Option<Trial<'a>>,
    left_out: &'a [LeftOut],
    nodes: usize,
    most_runs: usize,
    runs: usize,
    directory: Option<String>,
    higher_is_better: bool,
    /// The largest gain over the best line, or else over the baseline, that the intervals leave open. In per cent.
    missed_gain: Option<f64>,
    stopped: Option<Stopped>,
    #[serde(skip)]
    lines: &'a Lines<'a>,
    #[serde(skip)]
    measure: &'a Measure,
}

#[derive(Clone, Serialize)]
struct Trial<'a> {
    number: usize,
    name: String,
    line: &'a str,
    why: &'a str,
    /// On each node. That of the user's old line is unknown.
    ranks: Option<usize>,
    changes_ranks: bool,
    /// Those of its plan or, once it has run, of its first run.
    warnings: &'a [Warning],
    result: Verdict,
    /// Without that of the first run.
    figures: Vec<f64>,
    median: Option<f64>,
    change: Option<Change>,
    failure: Option<&'a Failure>,
    logs: Vec<String>,
}

/// From the baseline's figure, in per cent.
#[derive(Clone, Copy, Serialize)]
struct Change {
    percent: f64,
    low: f64,
    high: f64,
}

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
enum Verdict {
    Baseline,
    Best,
    /// Fresh runs confirmed its gain, and another line then beat it.
    Better,
    /// It looks better, but won no match on fresh runs.
    Unconfirmed,
    Unclear,
    Worse,
    Failed,
    Hung,
    NoFigure,
    NotRun,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Stopped {
    BaselineFailed,
    Interrupted,
    OutOfTime,
    Error,
}

impl<'a> Report<'a> {
    /// Before the first run, `results` and `record` are empty.
    pub(super) fn new(lines: &'a Lines<'a>, measure: &'a Measure, results: &Results, record: &'a Record) -> Self {
        let trial = |number| Trial::new(LineId(number), lines, measure, results, record);
        let trials: Vec<_> = (0..lines.all.len()).map(trial).collect();
        let stopped = match record.stop {
            Some(Stop::Interrupted(_)) => Some(Stopped::Interrupted),
            Some(Stop::OutOfTime) => Some(Stopped::OutOfTime),
            Some(Stop::Error(_)) => Some(Stopped::Error),
            None => record.has_baseline_failed().then_some(Stopped::BaselineFailed),
        };
        Self {
            best: results.winner().map(|winner| trials[winner.0].clone()),
            trials,
            left_out: &lines.left_out,
            nodes: lines.nodes(),
            most_runs: lines.field.most_runs(),
            runs: record.runs.len(),
            directory: Some(record.directory.display().to_string()).filter(|name| !name.is_empty()),
            higher_is_better: measure.is_higher_better(),
            missed_gain: results.missed_gain(lines.all.len()).map(|gain| measure.change(gain).abs()),
            stopped,
            lines,
            measure,
        }
    }
}

impl<'a> Trial<'a> {
    fn new(id: LineId, lines: &'a Lines<'a>, measure: &Measure, results: &Results, record: &'a Record) -> Self {
        let line @ Line { text, why, planned } = &lines.all[id.0];
        let figures: Vec<_> = record.runs_of(id).filter_map(Run::counted_figure).collect();
        let failure = record.runs_of(id).find_map(Run::failure);
        let gain = results.gain(id).filter(|_| failure.is_none());
        let result = match failure.map(|failure| failure.kind) {
            Some(FailureKind::Failed) => Verdict::Failed,
            Some(FailureKind::Hung) => Verdict::Hung,
            Some(FailureKind::NoFigure) => Verdict::NoFigure,
            None if id == LineId::BASELINE => Verdict::Baseline,
            None if results.winner() == Some(id) => Verdict::Best,
            None if results.is_confirmed(id) => Verdict::Better,
            None if gain.is_some_and(Gain::is_clear_gain) => Verdict::Unconfirmed,
            None if gain.is_some_and(Gain::is_clear_loss) => Verdict::Worse,
            None if figures.is_empty() => Verdict::NotRun,
            None => Verdict::Unclear,
        };
        let of_plan = planned.as_ref().map_or(&[][..], |own| &own.warnings);
        let ranks = planned.as_ref().map(|own| own.ranks);
        Self {
            number: id.0,
            name: line.name(),
            line: text,
            why,
            ranks,
            changes_ranks: ranks.is_some_and(|ranks| ranks != lines.plain_ranks()),
            warnings: record.runs_of(id).next().map_or(of_plan, |run| &run.warnings),
            result,
            median: statistics::median(&figures),
            figures,
            change: gain.map(|gain| Change::of(gain, measure)),
            failure,
            logs: record.runs_of(id).map(|run| run.log.display().to_string()).collect(),
        }
    }
}

impl Change {
    fn of(gain: Gain, measure: &Measure) -> Self {
        let [one_end, other_end] = [gain.at_least(), gain.at_most()].map(|gain| measure.change(gain));
        Self { percent: measure.change(gain.estimate), low: one_end.min(other_end), high: one_end.max(other_end) }
    }
}
