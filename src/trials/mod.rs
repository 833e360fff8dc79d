//! `gpurun trials`: runs a program under several launch lines, and finds the fastest. docs/reference/trials.md describes the method.

mod allocation;
mod budget;
mod figure;
mod lines;
mod planner;
mod progress;
mod proposals;
mod race;
mod report;
mod runner;
mod statistics;
mod step;
mod variation;

use std::ffi::OsString;
use std::fs;
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::signal::Signal;

use self::allocation::Allocation;
pub(crate) use self::allocation::remote_node;
use self::budget::Budget;
pub(crate) use self::figure::{FigurePattern, Measure};
use self::lines::Lines;
use self::planner::Planner;
use self::progress::Progress;
use self::race::Results;
use self::report::Report;
use self::runner::{Record, Runner, Stop};
use self::step::Supervisor;
use self::variation::Parser;
pub(crate) use self::variation::{LineOptions, Setting, Variation};
use crate::config::profile::Profile;
use crate::launcher::Process;
use crate::model::{Error, LauncherKind, Result, Warnings};
use crate::report::output;

/// docs/reference/options.md describes each.
pub(crate) struct Trials {
    pub command: Vec<OsString>,
    /// The options that every line has.
    pub common: LineOptions,
    pub tries: Vec<OsString>,
    pub baseline: Option<String>,
    pub measure: Measure,
    pub time: Option<Duration>,
    pub launcher: Option<LauncherKind>,
    pub dry_run: bool,
    pub json: bool,
    pub quiet: bool,
}

pub(crate) enum Ending {
    /// With an answer, or at the end of the time.
    Finished,
    BaselineFailed,
    Interrupted(Signal),
}

impl Trials {
    pub(crate) fn run(&self, parser: Parser<'_>) -> Result<Ending> {
        let started = Instant::now();
        let root = self.common.site.root();
        let process = Process::this(&root)?;
        // Each line's plan has the warnings about the profile's files.
        let profile = self.common.site.profile(&process, &mut Warnings::default())?;
        let old_line = self.baseline.as_deref().unwrap_or_default();
        let allocation = Allocation::around(&process, &root, &profile, self.launcher, old_line)?;
        let planner = Planner::new(&allocation, parser, &self.common, &self.command)?;
        let plain = planner.plan(&Variation::default())?;
        let mut lines = Lines::choose(&planner, &plain, self.baseline.clone(), &self.tries)?;
        let budget = Budget::of(self.time, allocation.time_left);

        let no_runs = Record::default();
        let before = Report::new(&lines, &self.measure, &Results::default(), &no_runs);
        if self.dry_run {
            output::print(&if self.json { output::json(&before)? } else { before.introduction(budget) })?;
            return Ok(Ending::Finished);
        }
        if allocation.remote_node.is_none() {
            plain.require_program()?;
        }
        lines.require_a_rival()?;
        if budget.time() == Some(Duration::ZERO) {
            return Err(Error::Usage(
                "the allocation is about to end, so no run could finish. Ask for a longer one".into(),
            ));
        }
        output::print_to_stderr(&before.introduction(budget));
        self.race(&mut lines, &profile, budget.time().map(|time| started + time))
    }

    fn race(&self, lines: &mut Lines<'_>, profile: &Profile, deadline: Option<Instant>) -> Result<Ending> {
        let supervisor = &Supervisor::new().map_err(Error::io("catch", "signals"))?;
        let mut record = Record::in_new_directory()?;
        output::print_to_stderr(&format!(
            "Each run's output, and then report.json, go to {}/.\n\n",
            record.directory.display()
        ));
        let (field, measure) = (lines.field, &self.measure);
        let progress = Progress::new(field.most_runs(), self.quiet);
        let mut runner = Runner { lines, measure, profile, deadline, supervisor, progress, record: &mut record };
        let results = race::run(field, &mut runner, Rng::new());
        drop(runner);

        let report = Report::new(lines, measure, &results, &record);
        let json = output::json(&report)?;
        // The terminal may be gone by now, and the runs took long.
        let kept = record.directory.join("report.json");
        let saved = fs::write(&kept, &json).map_err(Error::io("write", kept));
        output::print_to_stderr(if self.quiet { "" } else { "\n" });
        output::print(&if self.json { json } else { report.conclusion() })?;

        match record.stop {
            Some(Stop::Error(error)) => Err(error),
            Some(Stop::Interrupted(signal)) => Ok(Ending::Interrupted(signal)),
            _ if record.has_baseline_failed() => Ok(Ending::BaselineFailed),
            _ => saved.map(|()| Ending::Finished),
        }
    }
}
