//! `gpurun trials`: its options, and the reading of each candidate's.

use std::ffi::OsString;
use std::time::Duration;

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, Args, FromArgMatches};

use super::args::{CommonArgs, uses};
use super::commands::FOUND_FAULT;
use super::invocation::{is_switched_on, matches, on_one_line};
use crate::model::{Environment, Error, LauncherKind, LocalRank, Result, Size};
use crate::trials::{Ending, FigurePattern, LineOptions, Measure, Setting, Trials, Variation};

/// A shell reports a death by a signal as this plus the signal's number.
const SIGNAL_BASE: u8 = 128;

#[derive(Debug, Args)]
pub(crate) struct TrialsArgs {
    /// Options of gpurun to try, such as '-n 8 --mps', where -n is the ranks per node. It may be repeated [default:
    /// candidates that suit the node, the site and the program]
    #[arg(long = "try", value_name = "OPTIONS", allow_hyphen_values = true)]
    tries: Vec<OsString>,
    /// The complete command to compare against, launcher included, such as 'srun -n 8 ./app'. It is run by bash
    /// [default: gpurun with no options]
    #[arg(long, value_name = "COMMAND", value_parser = NonEmptyStringValueParser::new())]
    baseline: Option<String>,
    /// Compare runs by a number that the program prints. REGEX's first capture group, in its last match, is the number
    /// [default: wall time]
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    figure: Option<FigurePattern>,
    /// A larger --figure is better, as for a rate
    #[arg(long, requires = "figure")]
    higher_is_better: bool,
    /// Stop after this long, such as 20m or 1h30m [default: before the allocation ends]
    #[arg(long, value_name = "DURATION", value_parser = budget)]
    time: Option<Duration>,
    /// List the lines, and run none
    #[arg(long, env = "GPURUN_DRY_RUN", value_parser = BoolishValueParser::new())]
    dry_run: bool,
    /// The launcher of the lines: slurm, flux, pals, openmpi, hydra or none [default: the allocation's]
    #[arg(long, env = "GPURUN_LAUNCHER", value_name = "NAME")]
    launcher: Option<LauncherKind>,
    /// The program and its arguments, with a short input
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    line: LineArgs,
    #[arg(skip)]
    typed: Variation,
    /// The `GPURUN_*` variables.
    #[arg(skip)]
    env: Environment,
}

// What `--try` takes. Outside it, these hold for every line.
#[derive(Debug, Args)]
struct LineArgs {
    /// Ranks on each node [default: as the job asked, else one for each GPU]
    #[arg(short = 'n', long, value_name = "N")]
    ranks: Option<Size<LocalRank>>,
    #[command(flatten)]
    common: CommonArgs,
}

impl TrialsArgs {
    pub(super) fn remember_options(&mut self, matches: &ArgMatches, env: &Environment) {
        // A candidate's --env would replace GPURUN_ENV, and so differ from the plain line in more than it shows.
        let mut lists = CommonArgs::given_by(ValueSource::EnvVariable, matches);
        lists.retain(is_list);
        self.typed = self.line.variation([lists, CommonArgs::typed(matches)].concat(), matches);
        self.env = env.clone();
    }

    /// Returns the exit status.
    pub(super) fn run(self) -> Result<u8> {
        if is_switched_on(&self.env, "GPURUN_OFF") {
            return Err(Error::Usage("under GPURUN_OFF all of gpurun's lines would do the same. Unset it".into()));
        }
        let Self { tries, baseline, higher_is_better, time, dry_run, launcher, command, env, .. } = self;
        let CommonArgs { json, quiet, .. } = self.line.common;
        let measure = self.figure.map_or(Measure::WallTime, |pattern| Measure::Figure { pattern, higher_is_better });
        let common = self.line.with_typed(self.typed);
        let trials = Trials { command, common, tries, baseline, measure, time, launcher, dry_run, json, quiet };
        Ok(match trials.run(&|words| LineArgs::parse(words, &env))? {
            Ending::Finished => 0,
            Ending::BaselineFailed => FOUND_FAULT,
            Ending::Interrupted(signal) => SIGNAL_BASE + signal as u8,
        })
    }
}

impl LineArgs {
    fn parse(words: &[OsString], env: &Environment) -> std::result::Result<LineOptions, String> {
        let parser = Self::augment_args(clap::Command::new("gpurun")).args_override_self(true).disable_help_flag(true);
        let matches = matches(parser, words, env, |_| false).map_err(|error| on_one_line(&error))?;
        let args = Self::from_arg_matches(&matches).map_err(|error| on_one_line(&error))?;
        let typed = args.variation(CommonArgs::typed(&matches), &matches);
        Ok(args.with_typed(typed))
    }

    fn with_typed(self, typed: Variation) -> LineOptions {
        let CommonArgs { site, options, strict, .. } = self.common;
        LineOptions { site: site.into(), options: options.into(), is_strict: strict, typed }
    }

    fn variation(&self, options: Vec<clap::Arg>, matches: &ArgMatches) -> Variation {
        // These two are about what the trials themselves print.
        let options = options.into_iter().filter(|it| !["json", "quiet"].contains(&it.get_id().as_str()));
        let settings = options.flat_map(|option| {
            uses(&option, matches).into_iter().map(move |words| Setting { subject: subject(&option, &words), words })
        });
        Variation { ranks: self.ranks.map(Size::get), settings: settings.collect() }
    }
}

fn is_list(option: &clap::Arg) -> bool {
    matches!(option.get_action(), ArgAction::Append)
}

/// `--env A=1` and `--unset A` are both about `A`, and `--with B` and `--without B` about `B`.
fn subject(option: &clap::Arg, words: &[OsString]) -> String {
    match words {
        [_, value] if is_list(option) => value.to_string_lossy().split('=').next().unwrap_or_default().into(),
        _ => format!("--{}", option.get_id()),
    }
}

fn budget(text: &str) -> std::result::Result<Duration, &'static str> {
    const YEAR: Duration = Duration::from_secs(365 * 86_400);
    let time = humantime::parse_duration(text).ok().filter(|time| !time.is_zero() && *time <= YEAR);
    time.ok_or("expected a length of time with its unit, such as 90s, 20m or 1h30m")
}
