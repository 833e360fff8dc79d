//! From the command line to the one value that says what is to happen. Nothing reads the command line after this.

use std::ffi::{OsStr, OsString};

use clap::{CommandFactory, FromArgMatches, Subcommand};

use super::args::{LaunchArgs, RankArgs};
use super::commands::Command;
use super::helper::Helper;
use super::words::{AS_DEFAULT, Words};
use super::{Cli, help, worker};
use crate::model::variables::OWN_PREFIX;
use crate::model::{Environment, Error};

/// `--as-default` ignores these. They are meant for a gpurun that the user runs later, and would act twice or stop the job.
const IGNORED_AS_DEFAULT: [&str; 11] = [
    "GPURUN_CLAIM", "GPURUN_CLAIMS_PER_GPU", "GPURUN_CLAIM_MEMORY", "GPURUN_CLAIM_TIMEOUT", "GPURUN_DRY_RUN",
    "GPURUN_LAUNCHER", "GPURUN_LOCAL_RANK", "GPURUN_LOCAL_SIZE", "GPURUN_MPS", "GPURUN_TOOL", "GPURUN_TOOL_RANKS",
];

pub(super) enum Invocation {
    Launch(Box<LaunchArgs>),
    /// `GPURUN_OFF`: run this program, and do nothing else.
    Bare(Vec<OsString>),
    /// Under `--as-default`, run this program as the launcher left it: after this mistake, or because of `GPURUN_OFF`.
    Unplaced(Vec<OsString>, Option<Error>),
    Command(Box<Command>),
    /// A process that gpurun started for itself.
    Helper(Helper),
    /// `--help` or `--version`, whose text clap returns as an error.
    Help(clap::Error),
    Refused(Error),
}

impl Invocation {
    /// `env` holds the `GPURUN_*` variables. clap reads the options' values from the real environment by itself.
    pub(super) fn parse(words: Vec<OsString>, env: &Environment) -> Self {
        if let Some(helper) = Helper::named_by(&words) {
            return Self::Helper(helper);
        }
        match worker::launch_of(&words, env).map(|words| Self::of_users_line(&words, env)) {
            // What the user said of the launcher was meant for torchrun itself.
            Some(Self::Launch(args)) => Self::Launch(Box::new(LaunchArgs { rank: RankArgs::default(), ..*args })),
            Some(other) => other,
            None => Self::of_users_line(&words, env),
        }
    }

    fn of_users_line(words: &[OsString], env: &Environment) -> Self {
        let parser = Cli::command().args_override_self(true);
        let line = Words::split(words.get(1..).unwrap_or_default(), &parser);
        let is_command = |word: &OsString| word.to_str().is_some_and(Command::has_subcommand);
        if line.program.first().is_some_and(is_command) && !line.has_separator && line.mistake.is_none() {
            Self::of_command(line, parser, env).unwrap_or_else(Self::of_clap_error)
        } else {
            Self::of_launch(line, parser, env)
        }
    }

    fn of_command(line: Words, mut parser: clap::Command, env: &Environment) -> Result<Self, clap::Error> {
        // `gpurun -p NAME plan` means `gpurun plan -p NAME`.
        let length = if line.program[0] == "profile" { line.program.len().min(2) } else { 1 };
        let (name, arguments) = line.program.split_at(length);
        // clap fills in a command's options only when it meets the command, which is too late to adjust them.
        parser.build();
        let matches = matches(parser, &[name, &line.options, arguments].concat(), env, |_| false)?;
        let mut command = Command::from_arg_matches(&matches)?;
        match (&mut command, matches.subcommand()) {
            (Command::Plan(plan), Some((_, matches))) => plan.remember_options(matches),
            (Command::Trials(trials), Some((_, matches))) => trials.remember_options(matches, env),
            (Command::Doctor(doctor), Some((_, matches))) => {
                if let Some(mistake) = doctor.mistake(matches) {
                    return Ok(Self::Refused(usage(&mistake)));
                }
            }
            _ => {}
        }
        Ok(Self::Command(Box::new(command)))
    }

    fn of_launch(line: Words, parser: clap::Command, env: &Environment) -> Self {
        let is_off = is_switched_on(env, "GPURUN_OFF");
        let as_default = line.has(AS_DEFAULT) || is_switched_on(env, "GPURUN_AS_DEFAULT");
        let must_run = as_default && !line.program.is_empty() && !line.has_typed(&["--dry-run"]);
        let is_ignored = |name: &OsStr| is_off || as_default && IGNORED_AS_DEFAULT.iter().any(|it| name == *it);
        let parsed = matches(parser, &line.options, env, is_ignored)
            .and_then(|mut matches| LaunchArgs::from_arg_matches_mut(&mut matches));
        let stops = |option: &str| format!("{option} would keep the program from running. Drop it");
        let mistake = match (parsed, line.mistake.clone()) {
            (Err(error), _) if error.use_stderr() => on_one_line(&error),
            (Err(_), _) if must_run && !line.has_typed(&["-h", "--help", "-V", "--version"]) => {
                stops("--help or --version")
            }
            (Err(help), _) => return Self::Help(help),
            (Ok(_), Some(mistake)) => mistake,
            (Ok(_), None) if is_off && as_default => return Self::Unplaced(line.program, None),
            (Ok(_), None) if is_off => return Self::Bare(line.program),
            (Ok(args), None) if args.dry_run && must_run => stops("--dry-run"),
            (Ok(mut args), None) => {
                args.command = line.program;
                args.has_separator = line.has_separator;
                args.common.options.as_typed = line.options;
                args.as_default = as_default;
                return Self::Launch(Box::new(args));
            }
        };
        let error = usage(&mistake);
        if must_run { Self::Unplaced(line.program, Some(error)) } else { Self::Refused(error) }
    }

    fn of_clap_error(error: clap::Error) -> Self {
        if error.use_stderr() { Self::Refused(usage(&on_one_line(&error))) } else { Self::Help(error) }
    }
}

/// Runs clap on `words`. It does not read the variables that are ignored or, as job scripts expect, empty.
pub(super) fn matches(
    parser: clap::Command,
    words: &[OsString],
    env: &Environment,
    is_ignored: impl Fn(&OsStr) -> bool,
) -> Result<clap::ArgMatches, clap::Error> {
    let has = |option: &str| words.iter().take_while(|word| *word != "--").any(|word| word == option);
    let parser = if has("-h") {
        help::shortened(help::grouped(parser))
    } else if has("--help") {
        help::grouped(parser)
    } else {
        parser
    };
    let unread = option_variables(env).filter(|(name, value)| value.is_empty() || is_ignored(name));
    without_variables(parser, &Vec::from_iter(unread.map(|(name, _)| name)))
        .try_get_matches_from([OsStr::new("gpurun")].into_iter().chain(words.iter().map(OsString::as_os_str)))
}

fn without_variables(parser: clap::Command, names: &[&OsStr]) -> clap::Command {
    if names.is_empty() {
        return parser;
    }
    let is_named = |option: &clap::Arg| option.get_env().is_some_and(|name| names.contains(&name));
    let parser = parser.mut_args(|option| if is_named(&option) { option.env(None) } else { option });
    parser.mut_subcommands(|command| without_variables(command, names))
}

/// The variables that may stand for an option. Those that name profiles, as a site's module does, are read without clap.
fn option_variables(env: &Environment) -> impl Iterator<Item = (&OsStr, &OsStr)> {
    let others = ["GPURUN_PROFILE", OWN_PREFIX];
    env.iter()
        .filter(move |(name, _)| !others.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())))
}

pub(super) fn is_switched_on(env: &Environment, variable: &str) -> bool {
    let means_no =
        |value: &OsStr| ["", "0", "f", "false", "n", "no", "off"].iter().any(|no| value.eq_ignore_ascii_case(no));
    env.get(variable).is_some_and(|value| !means_no(value))
}

/// clap's message and tip. Thousands of ranks may print it at once, so it must be one line.
pub(super) fn on_one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let lines =
        text.lines().map(str::trim).take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    lines.join(" ").trim_start_matches("error: ").into()
}

fn usage(mistake: &str) -> Error {
    Error::Usage(format!("{mistake}. See --help"))
}
