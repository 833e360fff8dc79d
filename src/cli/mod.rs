//! The command line. Help, man pages and completions all come from these definitions.

pub(crate) mod args;
mod as_default;
mod commands;
mod launch;
mod plan;
mod worker;

use std::ffi::{OsStr, OsString};

use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::args::RankArgs;
use self::commands::Command;
use self::launch::LaunchArgs;
use crate::launcher::Overrides;
use crate::model::{Error, OWN_ERROR, Result};
use crate::os::sys;
use crate::peers::mps::keeper;
use crate::render::exported;
use crate::report::messages;

/// Gives each rank of a parallel job its GPU, the cores, memory and NIC beside it, and the site's MPI settings,
/// then becomes the program.
#[derive(Debug, Parser)]
#[command(name = "gpurun", version, args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
#[command(override_usage = "gpurun [OPTIONS] [--] PROGRAM [ARGS...]\n       gpurun COMMAND [OPTIONS]")]
#[command(after_help = "GPURUN_OFF=1 makes gpurun a bare exec. GPURUN_PROFILE_PATH lists directories of profiles.\n\
                        Exit status: 125 for gpurun's own errors, 126 cannot execute, 127 not found, else the \
                        program's.")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    launch: LaunchArgs,
}

enum Invocation {
    Launch(Box<LaunchArgs>),
    /// `GPURUN_OFF`: only the program counts.
    Bare(Vec<OsString>),
    Command(Box<Command>),
}

/// The definition of the command line, with every command's options filled in.
pub(crate) fn definition() -> clap::Command {
    let mut definition = Cli::command();
    definition.build();
    definition
}

/// Runs a command line and returns its exit status. A launch that succeeds does not return.
pub(crate) fn run(words: Vec<OsString>) -> u8 {
    if let Some(succeeded) = keeper::run_if_named(&words) {
        return if succeeded { 0 } else { OWN_ERROR };
    }
    let as_rank = |result: Result<()>, overrides: &Overrides| {
        result.inspect_err(|error| messages::fail_as_rank(error, overrides)).map(|()| 0)
    };
    let invocation = match worker::launch_of(&words).map(parse) {
        // What the user said of the launcher was meant for torchrun itself.
        Some(Ok(Invocation::Launch(args))) => {
            Ok(Invocation::Launch(Box::new(LaunchArgs { rank: RankArgs::default(), ..*args })))
        }
        Some(other) => other,
        None => parse(words.clone()),
    };
    let result = match invocation {
        Ok(Invocation::Launch(args)) if args.as_default => as_rank(as_default::run(*args), &Overrides::default()),
        Ok(Invocation::Launch(args)) => as_rank(launch::run(&args), &args.rank.clone().into()),
        Ok(Invocation::Bare(command)) if is_as_default(&words) => {
            as_rank(launch::run_bare(&as_default::as_the_launcher_finds(command)), &Overrides::default())
        }
        Ok(Invocation::Bare(command)) => as_rank(launch::run_bare(&command), &Overrides::default()),
        Ok(Invocation::Command(command)) => command.run().inspect_err(messages::fail),
        Err(help) if !help.use_stderr() => return help.print().map_or(OWN_ERROR, |()| 0),
        Err(usage) if is_as_default(&words) => {
            as_rank(as_default::run_despite(on_one_line(&usage), &words), &Overrides::default())
        }
        Err(usage) => as_rank(Err(on_one_line(&usage)), &Overrides::default()),
    };
    result.unwrap_or_else(|error| error.exit_status())
}

fn parse(mut words: Vec<OsString>) -> std::result::Result<Invocation, clap::Error> {
    let as_default = is_as_default(&words);
    // The usual launch has no option but a plugin's, and does not pay for building the parser.
    let options = usize::from(words.get(1).is_some_and(|word| word == as_default::OPTION));
    if words.get(1 + options).is_some_and(|word| word == "--")
        && !sys::inherited_variables().any(|(name, _)| may_be_an_option(name))
    {
        let command = words.split_off(2 + options);
        return Ok(Invocation::Launch(Box::new(LaunchArgs { command, as_default, ..LaunchArgs::default() })));
    }
    let is_command = |word: &OsString| word.to_str().is_some_and(Command::has_subcommand);
    let starts_with_command = words.get(1).is_some_and(is_command);
    let is_off = !starts_with_command && is_switched_on("GPURUN_OFF");
    // clap fills in a command's options only when it meets the command, which is too late to adjust them.
    let mut parser = Cli::command().args_override_self(true);
    if starts_with_command {
        parser.build();
    }
    // An empty variable counts as unset, as job scripts expect.
    let is_ignored = |name: &OsStr| is_off || as_default && as_default::IGNORED_VARIABLES.iter().any(|it| name == *it);
    let is_void = |name: &OsStr, value: &OsStr| value.is_empty() || is_ignored(name);
    let void: Vec<_> = sys::inherited_variables()
        .filter(|(name, value)| may_be_an_option(name) && is_void(name, value))
        .map(|(name, _)| name)
        .collect();
    let mut matches = without_variables(parser, &void).try_get_matches_from(&words)?;
    let of_plan = matches.subcommand_matches("plan").cloned();
    let Cli { command, mut launch } = Cli::from_arg_matches_mut(&mut matches)?;
    if let Some(mut command) = command {
        if let (Command::Plan(plan), Some(matches)) = (&mut command, of_plan) {
            plan.remember_options(&matches);
        }
        return Ok(Invocation::Command(Box::new(command)));
    }
    let program = words.len() - launch.command.len();
    if launch.as_default && words.iter().position(|word| word == "--").is_some_and(|end| end + 1 != program) {
        return Err(invalid(format!("`{}` is no option. Begin each with -", words[program].display())));
    }
    if launch.more_options.is_some() {
        let split = as_default::with_options_split(&words, program);
        return parse(split.ok_or_else(|| invalid("a quotation in the options is not closed".into()))?);
    }
    if program > 1 && words.get(program).is_some_and(is_command) && words[program - 1] != "--" {
        // `gpurun -p NAME plan` means `gpurun plan -p NAME`.
        let length = if words[program] == "profile" && program + 1 < words.len() { 2 } else { 1 };
        words[1..program + length].rotate_right(length);
        return parse(words);
    }
    refuse_detached_value(&words[1..], program - 1)?;
    launch.common.options.as_typed = words[1..program].iter().filter(|&word| word != "--").cloned().collect();
    Ok(if is_off { Invocation::Bare(launch.command) } else { Invocation::Launch(Box::new(launch)) })
}

/// `--smt true -- ./app` would run `true`, and succeed.
fn refuse_detached_value(words: &[OsString], program: usize) -> std::result::Result<(), clap::Error> {
    let [.., option] = &words[..program] else { return Ok(()) };
    let [value, _, ..] = &words[program..] else { return Ok(()) };
    let is_truth_value = BoolishValueParser::new().parse_ref(&clap::Command::default(), None, value).is_ok();
    if is_truth_value
        && option != "--"
        && option.as_encoded_bytes().starts_with(b"-")
        && !option.as_encoded_bytes().contains(&b'=')
    {
        let (option, value) = (option.display(), value.display());
        let message = format!(
            "`{value}` would be run as the program, as {option} takes no separate value. Write {option} alone, or put -- before the program"
        );
        return Err(invalid(message));
    }
    Ok(())
}

fn invalid(message: String) -> clap::Error {
    clap::Error::raw(clap::error::ErrorKind::InvalidValue, message)
}

fn is_switched_on(variable: &str) -> bool {
    let means_no =
        |value: &OsStr| ["", "0", "f", "false", "n", "no", "off"].iter().any(|no| value.eq_ignore_ascii_case(no));
    std::env::var_os(variable).is_some_and(|value| !means_no(&value))
}

/// This must be known even of a command line that cannot be read.
fn is_as_default(words: &[OsString]) -> bool {
    let end = words.iter().position(|word| word == "--").unwrap_or(2);
    let has_options = words.get(1).is_some_and(|word| word.as_encoded_bytes().starts_with(b"-"));
    has_options && words.iter().take(end).any(|word| word == as_default::OPTION) || is_switched_on("GPURUN_AS_DEFAULT")
}

/// The variables that a site's module sets are read outside clap.
fn may_be_an_option(variable: &OsStr) -> bool {
    let name = variable.as_encoded_bytes();
    name.starts_with(b"GPURUN_")
        && !name.starts_with(b"GPURUN_PROFILE")
        && !name.starts_with(exported::PREFIX.as_bytes())
}

fn without_variables(parser: clap::Command, names: &[&OsStr]) -> clap::Command {
    if names.is_empty() {
        return parser;
    }
    let is_named = |option: &clap::Arg| option.get_env().is_some_and(|name| names.contains(&name));
    let parser = parser.mut_args(|option| if is_named(&option) { option.env(None) } else { option });
    parser.mut_subcommands(|command| without_variables(command, names))
}

/// clap's message and tip. Thousands of ranks may print it at once, so it must be one line.
fn on_one_line(error: &clap::Error) -> Error {
    let text = error.render().to_string();
    let lines =
        text.lines().map(str::trim).take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    Error::Usage(format!("{}. See --help", lines.join(" ").trim_start_matches("error: ")))
}
