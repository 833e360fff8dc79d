//! A launch, from what the user asked for to `exec`.

use std::ffi::OsString;

use super::apply::{self, Exec};
use super::{Exchange, Facts, Launch, Live, Purpose, Setup, mps, watcher};
use crate::config::options::Options;
use crate::launcher::Overrides;
use crate::model::{Error, Rank, Result, Warnings};
use crate::peers::claims::Obstacle;
use crate::peers::{self, MeetingKind};
use crate::site::Site;

pub(crate) struct LaunchRequest {
    pub site: Site,
    pub overrides: Overrides,
    pub options: Options,
    /// The program and its arguments. A dry run may have none.
    pub command: Vec<OsString>,
    pub strict: bool,
    pub dry_run: bool,
}

/// Prints what the user is to hear of a launch. A panic hook keeps a copy, hence the bounds.
pub(crate) trait Reporter: Copy + Send + Sync + 'static {
    /// Whether the placement and the notes are printed before the program starts.
    fn shows_placement(self) -> bool;

    fn is_quiet(self) -> bool;

    fn waiting_for_gpus(self, setup: &Setup, rank: &Rank, why: Obstacle);

    /// The rank is placed, and is about to become the program.
    fn launching(self, launch: &Launch, warnings: &Warnings) -> Result<()>;

    fn dry_run(self, launch: &Launch, warnings: &Warnings) -> Result<()>;

    /// The watcher could not be started. That stops no launch, not even under `--strict`.
    fn not_watched(self, launch: &Launch, cause: &std::io::Error);

    /// Under `--as-default`: the program is about to run unplaced, because of `cause`.
    fn not_placed(self, cause: &Error);
}

/// A launch whose facts are known, and of which nothing has been decided yet.
pub(super) struct Gathered<'a> {
    request: &'a LaunchRequest,
    pub facts: Facts,
    rank: Rank,
    warnings: Warnings,
}

/// Returns only with an error, or from a dry run.
pub(crate) fn run(request: &LaunchRequest, reporter: impl Reporter) -> Result<()> {
    if request.dry_run {
        return Gathered::new(request)?.dry_run(reporter);
    }
    if request.command.is_empty() {
        return Err(Error::NoProgram);
    }
    Gathered::new(request)?.launch(MeetingKind::Launch, reporter)
}

impl<'a> Gathered<'a> {
    pub(super) fn new(request: &'a LaunchRequest) -> Result<Self> {
        let LaunchRequest { site, overrides, command, .. } = request;
        let mut warnings = Warnings::default();
        let (facts, rank) = Facts::gather(Purpose::Launch, site, overrides, command, &mut warnings)?;
        Ok(Self { request, facts, rank, warnings })
    }

    /// Places this process and becomes the program. Returns only with an error.
    pub(super) fn launch(self, meeting_kind: MeetingKind, reporter: impl Reporter) -> Result<()> {
        let Self { request, facts, rank, mut warnings } = self;
        let exchange: Exchange<'_> =
            &|rank, process, message, limit| peers::meet(meeting_kind, rank, process, message, limit);
        let on_waiting = |setup: &Setup, rank: &Rank, why| reporter.waiting_for_gpus(setup, rank, why);
        let surroundings = Live { rank, exchange, on_waiting: Some(&on_waiting) };
        let mut launch = super::decide(facts, &request.options, &surroundings, &mut warnings)?;
        mps::agree_on_directory(&mut launch);
        let exec = Exec::of(&launch)?;
        apply::check(&launch, &exec, request.strict, &mut warnings)?;

        apply::bind(&mut launch, &mut warnings);
        mps::join(&launch, &mut warnings)?;
        request.finish_warnings(&launch, reporter.shows_placement(), &mut warnings)?;
        reporter.launching(&launch, &warnings)?;
        if let Err(cause) = watcher::start(&launch, &request.options.as_typed, reporter.is_quiet()) {
            reporter.not_watched(&launch, &cause);
        }
        let _limits = apply::prepare(&launch.mine().1)?;
        Err(exec.run())
    }

    /// Decides as a launch does, and changes nothing.
    fn dry_run(self, reporter: impl Reporter) -> Result<()> {
        let Self { request, facts, rank, mut warnings } = self;
        let exchange: Exchange<'_> =
            &|rank, process, message, limit| peers::meet(MeetingKind::Launch, rank, process, message, limit);
        let surroundings = Live { rank, exchange, on_waiting: None };
        let launch = super::decide(facts, &request.options, &surroundings, &mut warnings)?;
        apply::check(&launch, &Exec::of(&launch)?, request.strict, &mut warnings)?;
        request.finish_warnings(&launch, true, &mut warnings)?;
        reporter.dry_run(&launch, &warnings)
    }
}

impl LaunchRequest {
    /// Drops the warnings that are silenced, and fails on any other under `--strict`.
    fn finish_warnings(&self, launch: &Launch, shows_notes: bool, warnings: &mut Warnings) -> Result<()> {
        let Setup { process, profile, config, .. } = &launch.setup;
        if shows_notes {
            self.site.note_omitted_profile(process, profile, warnings);
        }
        warnings.silence(&config.settings.silenced);
        warnings.enforce(self.strict)
    }
}

/// Runs the program and changes nothing, as `GPURUN_OFF` asks. Returns only with an error.
pub(crate) fn run_bare(command: &[OsString]) -> Result<()> {
    Err(Exec::bare(command)?.run())
}
