//! The real runs: their logs, their time limits, and what became of each.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde::Serialize;

use super::figure::Measure;
use super::lines::Lines;
use super::progress::Progress;
use super::race::{Bench, LineId, NoScore, Stage};
use super::statistics::Score;
use super::step::{Event, Step, Supervisor};
use crate::config::profile::Profile;
use crate::diagnose::{explain, logs};
use crate::model::{Error, Result, Warning};
use crate::report::messages;

/// A run has hung if it takes so many times as long as the baseline's longest, and this much more for a slow start.
const PATIENCE: u32 = 3;
const SLOW_START: Duration = Duration::from_secs(20);
/// How often the progress display is drawn.
const TICK: Duration = Duration::from_secs(1);

pub(super) struct Run {
    pub line: LineId,
    pub stage: Stage,
    pub log: PathBuf,
    pub time: Duration,
    pub outcome: Outcome,
    /// gpurun's own, one of each code. Only a line's first run is searched for them.
    pub warnings: Vec<Warning>,
}

pub(super) enum Outcome {
    Figure(f64),
    Failed(Failure),
    /// gpurun was suspended while it ran, so that its time is unknown.
    Suspended,
    /// The trials were stopped while it ran.
    Stopped,
}

#[derive(Serialize)]
pub(super) struct Failure {
    #[serde(skip)]
    pub kind: FailureKind,
    /// What the run did, as the rest of a sentence.
    pub reason: String,
    pub log: String,
    /// What `explain` says of the log.
    pub explanation: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) enum FailureKind {
    Failed,
    Hung,
    NoFigure,
}

/// Why no further run could be made.
pub(super) enum Stop {
    Interrupted(Signal),
    OutOfTime,
    Error(Error),
}

/// All that the runs leave.
#[derive(Default)]
pub(super) struct Record {
    pub directory: PathBuf,
    pub runs: Vec<Run>,
    pub stop: Option<Stop>,
}

pub(super) struct Runner<'a, 'p> {
    pub lines: &'a mut Lines<'p>,
    pub measure: &'a Measure,
    pub profile: &'a Profile,
    pub deadline: Option<Instant>,
    pub supervisor: &'a Supervisor,
    pub progress: Progress,
    pub record: &'a mut Record,
}

impl Record {
    pub(super) fn in_new_directory() -> Result<Self> {
        let mut number = 1;
        loop {
            let directory = PathBuf::from(format!("gpurun-trials-{number}"));
            match fs::create_dir(&directory) {
                Ok(()) => return Ok(Self { directory, runs: Vec::new(), stop: None }),
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => number += 1,
                Err(cause) => return Err(Error::io("make the directory for the runs' output,", directory)(cause)),
            }
        }
    }

    pub(super) fn has_baseline_failed(&self) -> bool {
        self.runs_of(LineId::BASELINE).any(|run| run.failure().is_some())
    }

    pub(super) fn runs_of(&self, line: LineId) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(move |run| run.line == line)
    }
}

impl Run {
    pub(super) fn counted_figure(&self) -> Option<f64> {
        match self.outcome {
            Outcome::Figure(figure) if self.stage != Stage::WarmUp => Some(figure),
            _ => None,
        }
    }

    pub(super) fn failure(&self) -> Option<&Failure> {
        if let Outcome::Failed(failure) = &self.outcome { Some(failure) } else { None }
    }
}

impl Bench for Runner<'_, '_> {
    fn run(&mut self, line: LineId, stage: Stage) -> std::result::Result<Score, NoScore> {
        let run = self.make_run(line, stage).unwrap_or_else(|error| {
            self.record.stop = Some(Stop::Error(error));
            None
        });
        let score = match run.as_ref().map(|run| &run.outcome) {
            Some(&Outcome::Figure(figure)) => Ok(self.measure.score(figure)),
            Some(Outcome::Failed(_)) => Err(NoScore::LineFailed),
            Some(Outcome::Suspended) => Err(NoScore::Spoilt),
            Some(Outcome::Stopped) | None => Err(NoScore::Stopped),
        };
        self.record.runs.extend(run);
        score
    }

    fn runs_that_fit(&self) -> usize {
        let times: Vec<_> =
            self.record.runs.iter().filter(|run| run.counted_figure().is_some()).map(|run| run.time).collect();
        match (self.time_left(), times.iter().sum::<Duration>().checked_div(times.len() as u32)) {
            (Some(left), Some(each)) => left.div_duration_f64(each) as usize,
            _ => usize::MAX,
        }
    }

    fn are_independent(&self, one: LineId, other: LineId) -> bool {
        self.lines.are_independent(one, other)
    }

    fn combine(&mut self, one: LineId, other: LineId) -> Option<LineId> {
        self.lines.combine(one, other)
    }
}

impl Runner<'_, '_> {
    /// `None` if the trials have stopped before it.
    fn make_run(&mut self, line: LineId, stage: Stage) -> Result<Option<Run>> {
        self.record.stop = match self.supervisor.signalled().map_err(Error::io("read", "signals"))? {
            Some(Event::Interrupted(signal)) => Some(Stop::Interrupted(signal)),
            _ => self.is_out_of_time().then_some(Stop::OutOfTime),
        };
        if self.record.stop.is_some() {
            return Ok(None);
        }
        let number = self.record.runs.len() + 1;
        let log = self.record.directory.join(format!("run-{number:02}-line-{}.log", line.0));
        let file = File::create_new(&log).map_err(Error::io("create", &log))?;
        self.progress.begin(number, stage, line);

        let step = self.supervisor.start(&self.lines.all[line.0].text, file).map_err(Error::io("run", "bash"))?;
        let event = self.wait_for(&step).map_err(Error::io("wait for", "bash"))?;
        let time = step.elapsed();
        // The log is read before the step is ended, since the launcher's words about that are no failure of the program's.
        let outcome = self.judge(event, time, &log);
        let is_first = self.record.runs_of(line).next().is_none();
        let warnings = if is_first { warnings_in(&log) } else { Vec::new() };
        let run = Run { line, stage, log, time, outcome, warnings };
        self.progress.end(&run);
        Ok(Some(run))
    }

    /// Returns `StillRunning` only for a step that must now be ended.
    fn wait_for(&self, step: &Step<'_>) -> io::Result<Event> {
        let hang_limit = self.hang_limit();
        loop {
            let until_hung = hang_limit.map(|limit| limit.saturating_sub(step.elapsed()));
            let left = [until_hung, self.time_left()].into_iter().flatten().min().unwrap_or(Duration::MAX);
            match step.wait(left.min(TICK))? {
                Event::StillRunning if left > TICK => self.progress.tick(),
                event => return Ok(event),
            }
        }
    }

    fn judge(&mut self, event: Event, time: Duration, log: &Path) -> Outcome {
        let (kind, reason) = match event {
            Event::Succeeded => match self.measure.of_run(time, log) {
                Ok(figure) => return Outcome::Figure(figure),
                Err(reason) => (FailureKind::NoFigure, reason),
            },
            Event::Failed(reason) => (FailureKind::Failed, reason),
            Event::Interrupted(signal) => return self.stop(Stop::Interrupted(signal)),
            Event::Resumed => return Outcome::Suspended,
            Event::StillRunning if self.is_out_of_time() => return self.stop(Stop::OutOfTime),
            Event::StillRunning => {
                let (seconds, slack) = (time.as_secs(), SLOW_START.as_secs());
                let limit = format!("the limit is {PATIENCE} times the baseline's longest run, plus {slack} s");
                (FailureKind::Hung, format!("hung or is very slow, and was ended after {seconds} s: {limit}"))
            }
        };
        // A log that cannot be read has no explanation, and the failure stands without one.
        let explanation = explain::of_failed_run(log, self.profile).unwrap_or_default();
        Outcome::Failed(Failure { kind, reason, log: log.display().to_string(), explanation })
    }

    fn stop(&mut self, why: Stop) -> Outcome {
        self.record.stop = Some(why);
        Outcome::Stopped
    }

    /// `None` for the first run, when nothing is known of how long one takes.
    fn hang_limit(&self) -> Option<Duration> {
        let completed = self.record.runs_of(LineId::BASELINE).filter(|run| matches!(run.outcome, Outcome::Figure(_)));
        let longest = completed.map(|run| run.time).max()?;
        Some(longest * PATIENCE + SLOW_START)
    }

    fn is_out_of_time(&self) -> bool {
        self.time_left() == Some(Duration::ZERO)
    }

    fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }
}

/// A launch can find faults that no preview shows, and they would otherwise stay in the logs.
fn warnings_in(log: &Path) -> Vec<Warning> {
    let mut warnings = Vec::<Warning>::new();
    // A log that cannot be read is judged elsewhere.
    let _ = logs::read(log, |line| {
        let found = str::from_utf8(line.text).ok().and_then(messages::warning_in);
        warnings.extend(found.filter(|new| warnings.iter().all(|old| old.code != new.code)));
    });
    warnings
}
