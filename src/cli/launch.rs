//! A launch, from the options to `exec`.

use std::ffi::OsString;

use clap::Args;
use clap::builder::BoolishValueParser;

use super::args::{CommonArgs, RankArgs};
use crate::config::options::Options;
use crate::model::{Error, Rank, Result, Warnings};
use crate::peers::{self, Occasion};
use crate::pipeline::apply::{self, Exec};
use crate::pipeline::{self, Exchange, Facts, Neighbours, Setup};
use crate::report::{json, messages, output, whereabouts};

#[derive(Debug, Default, Args)]
pub(crate) struct LaunchArgs {
    /// The program and its arguments, passed on untouched
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,

    #[command(flatten)]
    pub common: CommonArgs,

    /// Print this rank's placement on standard error, and go on
    #[arg(long, env = "GPURUN_REPORT", value_parser = BoolishValueParser::new(), help_heading = "Output")]
    pub report: bool,

    /// Print this rank's placement on standard output, and stop
    #[arg(long, env = "GPURUN_DRY_RUN", value_parser = BoolishValueParser::new(), help_heading = "Output")]
    pub dry_run: bool,

    /// For a site's plugin: never stop the job, leave the GPU list as it is, and yield to a gpurun further in
    #[arg(long, env = "GPURUN_AS_DEFAULT", value_parser = BoolishValueParser::new(), help_heading = "Site")]
    pub as_default: bool,

    /// For a site's plugin: further options in one word, which is split as a shell would
    #[arg(long = "options", value_name = "TEXT", require_equals = true, help_heading = "Site")]
    pub more_options: Option<OsString>,

    #[command(flatten)]
    pub rank: RankArgs,
}

/// Returns only from a dry run, or with an error.
pub(crate) fn run(args: &LaunchArgs) -> Result<()> {
    let &LaunchArgs { ref command, ref common, dry_run, report, as_default, .. } = args;
    if command.is_empty() && !dry_run {
        return Err(Error::NoProgram);
    }
    let (overrides, warnings) = (args.rank.clone().into(), &mut Warnings::default());
    let facts = Facts::for_launch(&common.site.resolve(), &overrides, command, warnings)?;
    let on_waiting = |setup: &Setup, rank: &Rank| {
        if !common.quiet {
            messages::tell(&setup.process, rank, "waiting for a free GPU; `gpurun claims` shows who holds them");
        }
    };
    let occasion = if as_default { Occasion::SitesDefault } else { Occasion::Launch };
    let exchange: Exchange<'_> = &|rank, process, message, limit| peers::meet(occasion, rank, process, message, limit);
    let neighbours =
        if dry_run { Neighbours::UNDISTURBED } else { Neighbours { exchange, on_waiting: Some(&on_waiting) } };
    let options = Options { as_default, ..common.options.clone().into() };
    let mut launch = pipeline::decide(facts, &options, neighbours, warnings)?;
    let exec = Exec::of(&launch)?;
    apply::check(&launch, &exec, common.strict, warnings)?;
    if !dry_run {
        apply::bind(&mut launch, warnings);
        pipeline::mps::join(&launch, warnings)?;
    }

    if dry_run || report {
        common.site.resolve().note_what_is_left_out(&launch.setup.process, &launch.setup.profile, warnings);
    }
    warnings.silence(&launch.setup.config.silenced);
    common.refuse_if_strict(warnings)?;
    if !(common.quiet || common.json && dry_run) {
        messages::warn(warnings, &launch.setup.process, &launch.rank, !dry_run);
        if (dry_run || report) && !common.json {
            messages::note(warnings, &launch.setup.process, &launch.rank);
        }
    }
    if dry_run || report {
        let text = if common.json { json::document(&launch, warnings)? } else { whereabouts::of_launch(&launch) };
        if dry_run {
            return output::print(&text);
        }
        output::print_aside(&text);
    }

    apply::prepare(&launch.mine().1)?;
    Err(exec.run())
}

/// `GPURUN_OFF`.
pub(crate) fn run_bare(command: &[OsString]) -> Result<()> {
    Err(Exec::bare(command)?.run())
}
