//! What the help adds to the options' own descriptions, its short form, and the suggestion for a mistyped command.

use std::path::PathBuf;

use clap::CommandFactory;

use super::Cli;
use crate::model::{Error, text};

/// The examples stand in the place of `before-help`, so that they come before the options.
pub(super) const LAYOUT: &str = "{about-with-newline}\n{usage-heading} {usage}\n\n{before-help}{all-args}{after-help}";

pub(super) const EXAMPLES: &str = "\
Examples:
  srun -n 8 --gpus-per-node=4 gpurun -- ./app       # an MPI code
  srun -n 1 --gpus=4 gpurun -- torchrun train.py    # PyTorch
  gpurun --claim -- ./simulate input                # take a free GPU
  gpurun plan -p frontier -N 16 --script            # write a batch script
  gpurun trials -- ./app short-input                # which line is fastest?
  gpurun explain slurm-4711.out                     # why did it fail?";

/// The commands, by when they are used. The manual's first page has the same map.
const COMMANDS: [(&str, &[&str]); 3] = [
    ("Commands for before a job", &["plan", "doctor", "where", "trials", "profile"]),
    ("Commands for during a job", &["ranks", "watch", "claims"]),
    ("Commands for after a job", &["audit", "explain"]),
];

pub(super) const CLOSING: &str = "\
GPURUN_OFF=1 makes gpurun a bare exec. GPURUN_PROFILE_PATH lists directories of profiles.
Exit status: 125 for gpurun's own errors, 126 cannot execute, 127 not found, else the program's.";

/// Of the options that several commands share, those that `-h` shows.
const COMMON: [&str; 11] =
    ["gpus-per-rank", "cores", "visible", "claim", "watch", "with", "env", "profile", "report", "strict", "json"];

/// The command as `-h` and `--help` show it, with its commands under three headings where clap would give them one.
/// Man pages and completions leave hidden commands out, so they are made from the plain definition.
pub(super) fn grouped(parser: clap::Command) -> clap::Command {
    let mut text = EXAMPLES.to_owned();
    for (heading, names) in COMMANDS {
        text += &format!("\n\n{heading}:");
        for command in names.iter().filter_map(|name| parser.find_subcommand(name)) {
            text += &format!("\n  {:<8} {}", command.get_name(), command.get_about().cloned().unwrap_or_default());
        }
    }
    parser.before_help(text).mut_subcommands(|command| command.hide(true))
}

/// The command as `-h` shows it: one screen, with its own options and the common ones in one list.
pub(super) fn shortened(command: clap::Command) -> clap::Command {
    let is_shown = |option: &clap::Arg| {
        option.get_help_heading().is_none() || option.get_long().is_some_and(|name| COMMON.contains(&name))
    };
    let omits_some = !command.get_arguments().all(is_shown);
    let command = command.mut_args(|option| {
        let is_hidden = !is_shown(&option);
        option.hide(is_hidden).hide_env(true).help_heading(None)
    });
    let command = if omits_some { command.after_help("--help shows every option.") } else { command };
    command.mut_subcommands(shortened)
}

/// The error for a program that was not found. It names the command that the user may have meant instead.
pub(super) fn suggest_command(typed: PathBuf) -> Error {
    const OPTIONS: [&str; 2] = ["help", "version"];
    let parser = Cli::command();
    let known = parser.get_subcommands().map(clap::Command::get_name).chain(OPTIONS);
    let name = typed.to_string_lossy();
    match text::nearest(&name, known) {
        // With a slash, the user has plainly named a file.
        Some(_) if name.contains('/') => Error::NotFound(typed),
        Some(option) if OPTIONS.contains(&option) => Error::MistypedCommand { typed, meant: format!("--{option}") },
        Some(command) => Error::MistypedCommand { typed, meant: command.into() },
        None => Error::NotFound(typed),
    }
}
