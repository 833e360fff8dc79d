//! The command line: parsing it, once, and calling what it asks for. Help, man pages and completions all come from these
//! definitions.

pub(crate) mod args;
mod commands;
mod doctor;
mod help;
mod helper;
mod invocation;
mod plan;
#[cfg(test)]
mod tests;
mod trials;
mod words;
mod worker;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, Parser};

use self::args::LaunchArgs;
use self::commands::Command;
use self::invocation::Invocation;
use crate::launcher::Overrides;
use crate::model::{Error, OWN_ERROR};
use crate::os::process;
use crate::pipeline::{as_default, launch};
use crate::report::console::Console;
use crate::report::messages;

/// Gives each rank of a parallel job its GPU, the cores, memory and NIC beside it, and the site's MPI settings,
/// then becomes the program.
#[derive(Debug, Parser)]
#[command(name = "gpurun", version = env!("GPURUN_VERSION"), args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
#[command(override_usage = "gpurun [OPTIONS] [--] PROGRAM [ARGS...]\n       gpurun COMMAND [OPTIONS]")]
#[command(help_template = help::LAYOUT, before_help = help::EXAMPLES, after_help = help::CLOSING)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    launch: LaunchArgs,
}

/// The definition of the command line, with every command's options filled in.
pub(crate) fn definition() -> clap::Command {
    let mut definition = Cli::command();
    definition.build();
    definition
}

/// Runs a command line and returns its exit status. A launch that succeeds does not return.
pub(crate) fn run(words: Vec<OsString>) -> u8 {
    let mut variables = process::environment();
    variables.retain(|name| name.as_encoded_bytes().starts_with(b"GPURUN_"));
    let mut overrides = Overrides::default();
    let outcome = match Invocation::parse(words, &variables) {
        Invocation::Launch(args) if args.as_default => {
            let (request, console) = (*args).into();
            as_default::run(request, console)
        }
        Invocation::Launch(args) => {
            let possible_command = args.command.first().filter(|_| !args.has_separator).map(PathBuf::from);
            let (request, console) = (*args).into();
            overrides.clone_from(&request.overrides);
            launch::run(&request, console).map_err(|error| match error {
                Error::NotFound(name) if possible_command.as_ref() == Some(&name) => help::suggest_command(name),
                other => other,
            })
        }
        Invocation::Bare(command) => launch::run_bare(&command),
        Invocation::Unplaced(command, cause) => as_default::run_unplaced(command, cause, Console::default()),
        Invocation::Refused(error) => Err(error),
        Invocation::Command(command) => {
            return command.run().inspect_err(messages::fail).unwrap_or_else(|error| error.exit_status());
        }
        Invocation::Help(text) => return text.print().map_or(OWN_ERROR, |()| 0),
        Invocation::Helper(helper) => return helper.run().map_or(OWN_ERROR, |()| 0),
    };
    match outcome {
        Ok(()) => 0,
        Err(error) => {
            messages::fail_as_rank(&error, &overrides);
            error.exit_status()
        }
    }
}
