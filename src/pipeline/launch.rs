//! A launch, from what the user asked for to `exec`.

use std::ffi::OsString;

use super::apply::{self, Exec};
use super::{Exchange, Facts, Launch, Neighbours, Purpose, Setup, mps, watcher};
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
    /// Whether the placement and the notes will be printed even if this is no dry run.
    fn shows_placement(self) -> bool;

    fn is_quiet(self) -> bool;

    fn waiting_for_gpus(self, setup: &Setup, rank: &Rank, why: Obstacle);

    fn decided(self, launch: &Launch, warnings: &Warnings, is_dry_run: bool) -> Result<()>;

    /// The watcher could not be started. That stops no launch, not even under `--strict`.
    fn not_watched(self, launch: &Launch, cause: &std::io::Error);

    /// Under `--as-default`: the program is about to run unplaced, because of `cause`.
    fn not_placed(self, cause: &Error);
}

/// Returns only with an error, from a dry run, or under `--as-default` for a launcher, which is to run unplaced.
pub(crate) fn run(request: &LaunchRequest, reporter: impl Reporter) -> Result<()> {
    let &LaunchRequest { ref site, ref overrides, ref options, ref command, strict, dry_run } = request;
    if command.is_empty() && !dry_run {
        return Err(Error::NoProgram);
    }
    let warnings = &mut Warnings::default();
    let facts = Facts::gather(Purpose::Launch, site, overrides, command, warnings)?;
    if options.as_default && !dry_run && facts.program.known.is_launcher() {
        return Ok(());
    }
    let on_waiting = |setup: &Setup, rank: &Rank, why| reporter.waiting_for_gpus(setup, rank, why);
    let meeting_kind = if options.as_default { MeetingKind::SiteDefault } else { MeetingKind::Launch };
    let exchange: Exchange<'_> =
        &|rank, process, message, limit| peers::meet(meeting_kind, rank, process, message, limit);
    let neighbours =
        if dry_run { Neighbours::READ_ONLY } else { Neighbours { exchange, on_waiting: Some(&on_waiting) } };
    let mut launch = super::decide(facts, options, neighbours, warnings)?;
    if !dry_run {
        mps::agree_on_directory(&mut launch);
    }
    let exec = Exec::of(&launch)?;
    apply::check(&launch, &exec, strict, warnings)?;
    if !dry_run {
        apply::bind(&mut launch, warnings);
        mps::join(&launch, warnings)?;
    }

    if dry_run || reporter.shows_placement() {
        site.note_omitted_profile(&launch.setup.process, &launch.setup.profile, warnings);
    }
    warnings.silence(&launch.setup.config.silenced);
    warnings.enforce(strict)?;
    reporter.decided(&launch, warnings, dry_run)?;
    if dry_run {
        return Ok(());
    }
    if let Err(cause) = watcher::start(&launch, reporter.is_quiet()) {
        reporter.not_watched(&launch, &cause);
    }
    let _limits = apply::prepare(&launch.mine().1)?;
    Err(exec.run())
}

/// Runs the program and changes nothing, as `GPURUN_OFF` asks. Returns only with an error.
pub(crate) fn run_bare(command: &[OsString]) -> Result<()> {
    Err(Exec::bare(command)?.run())
}
