//! The options that several commands share, as the user types them, and what each group resolves to.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use clap::builder::{BoolishValueParser, OsStringValueParser, PossibleValue, TypedValueParser};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, ValueEnum};
use strum::{EnumMessage, VariantArray};

use crate::config::intent::{Choices, PlacementChoices, SharingChoices, WatchChoices};
use crate::config::limit::{self, Amount, Limit};
use crate::config::maps::{CpuMap, GpuMap};
use crate::config::options::Options;
use crate::config::rule::{Assignment, Name};
use crate::config::template::Template;
use crate::config::tool::{Tool, Words};
use crate::launcher::Overrides;
use crate::model::parse::Seconds;
use crate::model::{
    AmdSelect, ClaimTimeout, Code, Cores, Cpu, CpuBind, GpusPerRank, LauncherKind, LocalRank, Meet, MemBind,
    MemorySize, OnStall, Order, RankList, Size, Vendor, Visibility,
};
use crate::pipeline::launch::LaunchRequest;
use crate::report::console::Console;
use crate::site::Site;

const VARIABLES: &str = "Variables, directories, limits and tools";
const FOR_PLUGINS: &str = "For a site's plugin";

#[derive(Debug, Args)]
pub(crate) struct LaunchArgs {
    /// The program and its arguments, passed on untouched
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
    /// Whether `--` stands before the program, which therefore cannot be a mistyped command.
    #[arg(skip)]
    pub has_separator: bool,
    #[command(flatten)]
    pub common: CommonArgs,
    /// Print this rank's placement on standard error, and go on
    #[arg(long, env = "GPURUN_REPORT", value_parser = BoolishValueParser::new(), help_heading = "Output")]
    pub report: bool,
    /// Print this rank's placement on standard output, and stop
    #[arg(long, env = "GPURUN_DRY_RUN", value_parser = BoolishValueParser::new(), help_heading = "Output")]
    pub dry_run: bool,
    #[command(flatten)]
    pub rank: RankArgs,
    /// For use on every job: run the program even if gpurun fails, do not change the visible GPUs, and defer to a
    /// gpurun in the user's own command
    #[arg(long, env = "GPURUN_AS_DEFAULT", value_parser = BoolishValueParser::new(), help_heading = FOR_PLUGINS)]
    pub as_default: bool,
    /// Further options in one word, which is split as a shell would
    #[arg(long = "options", value_name = "TEXT", require_equals = true, help_heading = FOR_PLUGINS)]
    pub more_options: Option<OsString>,
}

impl From<LaunchArgs> for (LaunchRequest, Console) {
    fn from(args: LaunchArgs) -> Self {
        let LaunchArgs { command, report, dry_run, as_default, rank, .. } = args;
        let CommonArgs { site, options, json, strict, quiet } = args.common;
        let console = Console { json, quiet, report, hides_not_placed: options.silence.contains(&Code::NotPlaced) };
        let options = Options { as_default, ..options.into() };
        (LaunchRequest { site: site.into(), overrides: rank.into(), options, command, strict, dry_run }, console)
    }
}

// What a launch shares with its previews. clap would take a doc comment here for the command's description.
#[derive(Debug, Args)]
pub(crate) struct CommonArgs {
    #[command(flatten)]
    pub options: OptionArgs,
    #[command(flatten)]
    pub site: SiteArgs,
    /// Print JSON
    #[arg(long, env = "GPURUN_JSON", value_parser = BoolishValueParser::new(), help_heading = "Output")]
    pub json: bool,
    /// Treat warnings as errors
    #[arg(long, env = "GPURUN_STRICT", value_parser = BoolishValueParser::new(), help_heading = "Output")]
    pub strict: bool,
    /// Hide warnings
    #[arg(short, long, env = "GPURUN_QUIET", value_parser = BoolishValueParser::new(), help_heading = "Output")]
    pub quiet: bool,
}

impl CommonArgs {
    /// Those of these options that stand on the command line, in their order there.
    pub(super) fn typed(matches: &ArgMatches) -> Vec<clap::Arg> {
        let mut typed = Self::given_by(ValueSource::CommandLine, matches);
        typed.sort_by_key(|option| matches.index_of(option.get_id().as_str()));
        typed
    }

    pub(super) fn given_by(source: ValueSource, matches: &ArgMatches) -> Vec<clap::Arg> {
        let all = Self::augment_args(clap::Command::default());
        let is_given = |option: &&clap::Arg| matches.value_source(option.get_id().as_str()) == Some(source);
        all.get_arguments().filter(is_given).cloned().collect()
    }
}

/// The words of each use of an option, under its long name.
pub(super) fn uses(option: &clap::Arg, matches: &ArgMatches) -> Vec<Vec<OsString>> {
    let name = OsString::from(format!("--{}", option.get_long().unwrap_or_default()));
    let is_switch = option.is_require_equals_set() || !option.get_action().takes_values();
    let words = |value: &OsStr| match value.as_encoded_bytes() {
        b"true" if is_switch => vec![name.clone()],
        [b'-', ..] => vec![[&name, value].join(OsStr::new("="))],
        _ if is_switch => vec![[&name, value].join(OsStr::new("="))],
        _ => vec![name.clone(), value.into()],
    };
    matches.get_raw(option.get_id().as_str()).into_iter().flatten().map(words).collect()
}

#[derive(Clone, Debug, Default, Args)]
#[command(next_help_heading = "Site")]
pub(crate) struct SiteArgs {
    /// A profile's name or file, or `auto`; later ones override earlier ones [default: detected] [env: GPURUN_PROFILE]
    #[arg(short, long, value_name = "NAME|FILE")]
    pub profile: Vec<String>,
    /// Read the hardware's /sys, /proc/driver and /dev under DIR
    #[arg(long, env = "GPURUN_SYSROOT", value_name = "DIR")]
    pub sysroot: Option<PathBuf>,
}

impl From<SiteArgs> for Site {
    fn from(args: SiteArgs) -> Self {
        Self { profiles: args.profile, sysroot: args.sysroot }
    }
}

#[derive(Clone, Debug, Default, Args)]
#[command(next_help_heading = "Rank")]
pub(crate) struct RankArgs {
    /// Whose variables to read: slurm, flux, openmpi, hydra, pals, mvapich, jsrun, torchrun, none, or one that a profile describes
    #[arg(long, env = "GPURUN_LAUNCHER", value_name = "NAME")]
    launcher: Option<LauncherKind>,
    /// This rank's number on its node
    #[arg(long, env = "GPURUN_LOCAL_RANK", value_name = "N")]
    local_rank: Option<LocalRank>,
    /// The number of ranks on this node
    #[arg(long, env = "GPURUN_LOCAL_SIZE", value_name = "N")]
    local_size: Option<Size<LocalRank>>,
}

impl From<RankArgs> for Overrides {
    fn from(args: RankArgs) -> Self {
        Self { launcher: args.launcher, local_rank: args.local_rank, local_size: args.local_size }
    }
}

#[derive(Clone, Debug, Default, Args)]
pub(crate) struct OptionArgs {
    #[command(flatten)]
    placement: PlacementArgs,
    /// Turn on a named set of settings, such as nccl; `gpurun profile list` shows them
    #[arg(long, env = "GPURUN_WITH", help_heading = VARIABLES, value_name = "SET", value_delimiter = ',')]
    with: Vec<String>,
    /// Turn a named set off
    #[arg(long, env = "GPURUN_WITHOUT", help_heading = VARIABLES, value_name = "SET", value_delimiter = ',')]
    without: Vec<String>,
    /// Set a variable, overriding any other value. It may hold {rank}, {gpu}, {host} and the like
    #[arg(short, long, env = "GPURUN_ENV", help_heading = VARIABLES, value_name = "K=V", value_parser = assignment())]
    env: Vec<Assignment>,
    /// Set a variable unless it is inherited
    #[arg(long, env = "GPURUN_ENV_DEFAULT", help_heading = VARIABLES, value_name = "K=V", value_parser = assignment())]
    env_default: Vec<Assignment>,
    /// Put V first in the path list K, once
    #[arg(long, env = "GPURUN_PREPEND", help_heading = VARIABLES, value_name = "K=V", value_parser = assignment())]
    prepend: Vec<Assignment>,
    /// Unset an environment variable, even if the profile sets it
    #[arg(long, env = "GPURUN_UNSET", help_heading = VARIABLES, value_name = "K", value_delimiter = ',')]
    unset: Vec<Name>,
    /// Make a directory, private to the user
    #[arg(long, env = "GPURUN_MKDIR", help_heading = VARIABLES, value_name = "PATH", value_parser = path())]
    mkdir: Vec<Template>,
    /// Set a soft resource limit: stack=unlimited, core=0, memlock=hard
    #[arg(long, env = "GPURUN_LIMIT", help_heading = VARIABLES, value_name = "NAME=AMOUNT", value_delimiter = ',')]
    #[arg(value_parser = limit::parse_setting)]
    limit: Vec<(Limit, Amount)>,
    /// Run the program under this command. It is split into words as a shell would, but no shell runs
    #[arg(long, env = "GPURUN_TOOL", help_heading = VARIABLES, value_name = "COMMAND")]
    tool: Option<Words>,
    /// The ranks that get the tool, such as 0-7,64, last:8 or local:0 [default: all]
    #[arg(id = "tool-ranks", long = "tool-ranks", env = "GPURUN_TOOL_RANKS", help_heading = VARIABLES, value_name = "RANKS")]
    tool_ranks: Option<RankList>,
    /// Drop the warnings with this code, also under --strict
    #[arg(long, env = "GPURUN_SILENCE", value_name = "CODE", value_delimiter = ',', help_heading = "Output")]
    pub silence: Vec<Code>,
    /// The options as words, to pass on to the workers of torchrun.
    #[arg(skip)]
    pub as_typed: Vec<OsString>,
}

impl From<OptionArgs> for Options {
    fn from(args: OptionArgs) -> Self {
        Self {
            with: args.with,
            without: args.without,
            env: args.env,
            env_default: args.env_default,
            prepend: args.prepend,
            unset: args.unset,
            mkdir: args.mkdir,
            limit: args.limit,
            tool: Tool { command: args.tool, ranks: args.tool_ranks },
            silence: args.silence,
            choices: args.placement.into(),
            as_typed: args.as_typed,
            as_default: false,
        }
    }
}

fn path() -> impl TypedValueParser<Value = Template> {
    OsStringValueParser::new().try_map(|path: OsString| Template::parse(&path))
}

fn assignment() -> impl TypedValueParser<Value = Assignment> {
    OsStringValueParser::new().try_map(|text: OsString| Assignment::parse(&text))
}

#[derive(Clone, Debug, Default, Args)]
#[command(next_help_heading = "Placement")]
struct PlacementArgs {
    /// Which GPUs the program sees [default: own]
    #[arg(long, env = "GPURUN_VISIBLE", value_name = "WHICH")]
    visible: Option<Visibility>,
    /// GPUs for each rank; `all` shares them out equally [default: 1; a node's only rank keeps all]
    #[arg(long, env = "GPURUN_GPUS_PER_RANK", value_name = "N|all")]
    gpus_per_rank: Option<GpusPerRank>,
    /// Cores for each rank; `all` shares them out equally [default: an equal share; on a whole node, of the cores near
    /// the rank's GPU]
    #[arg(long, env = "GPURUN_CORES", value_name = "N|all")]
    cores: Option<Cores>,
    /// Use every hardware thread of a rank's cores
    #[arg(long, env = "GPURUN_SMT", value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    smt: Option<bool>,
    /// Assign local ranks 0, 1, ... in order of CPU number or of GPU number [default: cpu]
    #[arg(long, env = "GPURUN_ORDER")]
    order: Option<Order>,
    /// `auto` lets gpurun set each rank's CPU affinity; `keep` leaves the launcher's [default: auto]
    #[arg(long, env = "GPURUN_CPU_BIND", value_name = "HOW")]
    cpu_bind: Option<CpuBind>,
    /// The memory policy: local, preferred, bind or interleave, over the rank's own NUMA nodes or the nearest of NODES [default: the inherited one]
    #[arg(long, env = "GPURUN_MEM_BIND", value_name = "POLICY[:NODES]")]
    mem_bind: Option<MemBind>,
    /// The GPUs of each local rank, separated by commas, in the node's own numbering; + joins several for one rank:
    /// 3,2,1,0 or 0+1,2+3,none
    #[arg(long, env = "GPURUN_GPU_MAP", value_name = "TABLE")]
    gpu_map: Option<GpuMap>,
    /// The CPU list of each local rank, separated by colons: 1-7:9-15 gives CPUs 1-7 to local rank 0 and 9-15 to local
    /// rank 1
    #[arg(long, env = "GPURUN_CPU_MAP", value_name = "TABLE")]
    cpu_map: Option<CpuMap>,
    /// Ranks that get no GPU: 0-7,64 or last:8 of the job, or local:4- of each node
    #[arg(long, env = "GPURUN_CPU_RANKS", value_name = "RANKS")]
    cpu_ranks: Option<RankList>,
    /// Cores for each rank that gets no GPU [default: 1]
    #[arg(long, env = "GPURUN_CPU_RANK_CORES", value_name = "N")]
    cpu_rank_cores: Option<Size<Cpu>>,
    /// When the ranks of a node tell each other what they were granted [default: auto]
    #[arg(long, env = "GPURUN_MEET", value_name = "WHEN")]
    meet: Option<Meet>,
    /// How long a rank waits for the others before all plan alone [default: 5]
    #[arg(long, env = "GPURUN_MEET_TIMEOUT", value_name = "SECONDS")]
    meet_timeout: Option<Seconds>,
    /// Take a free GPU among the granted ones, with its share of the cores, and wait if there is none
    #[arg(long, env = "GPURUN_CLAIM", value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    claim: Option<bool>,
    /// How many claims may share a GPU [default: 1]
    #[arg(long, env = "GPURUN_CLAIMS_PER_GPU", value_name = "N")]
    claims_per_gpu: Option<Size<LocalRank>>,
    /// Claim a GPU with this much memory, such as 20G, that is neither in use nor reserved by other claims. Several
    /// such tasks may share a GPU
    #[arg(long, env = "GPURUN_CLAIM_MEMORY", value_name = "SIZE")]
    claim_memory: Option<MemorySize>,
    /// Give up on a claim after this long [default: never]
    #[arg(long, env = "GPURUN_CLAIM_TIMEOUT", value_name = "SECONDS")]
    claim_timeout: Option<ClaimTimeout>,
    /// Run ranks that share an NVIDIA GPU under CUDA MPS
    #[arg(long, env = "GPURUN_MPS", value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    mps: Option<bool>,
    /// Whose GPUs to use on a node that has several vendors'
    #[arg(long, env = "GPURUN_VENDOR")]
    vendor: Option<Vendor>,
    /// The variable that selects AMD GPUs [default: rocr]
    #[arg(long, env = "GPURUN_AMD_SELECT", value_name = "LAYER")]
    amd_select: Option<AmdSelect>,
    /// Warn during the run if a rank does not use its own GPU and cores
    #[arg(long, env = "GPURUN_WATCH", value_name = "BOOL", num_args = 0..=1, require_equals = true, help_heading = "Watching")]
    #[arg(default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    watch: Option<bool>,
    /// Seconds between the watcher's samples [default: 5]
    #[arg(long, env = "GPURUN_WATCH_INTERVAL", value_name = "SECONDS", help_heading = "Watching")]
    watch_interval: Option<Seconds>,
    /// Watch, and append the figures to this file for `gpurun audit`. It may hold {host}, {rank} and the like
    #[arg(long, env = "GPURUN_WATCH_LOG", value_name = "PATH", value_parser = path(), help_heading = "Watching")]
    watch_log: Option<Template>,
    /// Report a stall if this file, or every file in this directory, stops changing. Implies --watch
    #[arg(long, env = "GPURUN_STALL_FILE", value_name = "PATH", value_parser = path(), help_heading = "Watching")]
    stall_file: Option<Template>,
    /// How long the --stall-file may stay unchanged before a stall is reported [default: 600]
    #[arg(long, env = "GPURUN_STALL_TIMEOUT", value_name = "SECONDS", help_heading = "Watching")]
    stall_timeout: Option<Seconds>,
    /// What to do about a stall [default: warn]
    #[arg(long, env = "GPURUN_ON_STALL", value_name = "ACTION", help_heading = "Watching")]
    on_stall: Option<OnStall>,
}

impl From<PlacementArgs> for Choices {
    fn from(args: PlacementArgs) -> Self {
        let placement = PlacementChoices {
            visible: args.visible.into(),
            gpus_per_rank: args.gpus_per_rank.into(),
            cores: args.cores.into(),
            smt: args.smt.into(),
            order: args.order.into(),
            cpu_bind: args.cpu_bind.into(),
            mem_bind: args.mem_bind.into(),
            gpu_map: args.gpu_map.into(),
            cpu_map: args.cpu_map.into(),
            cpu_ranks: args.cpu_ranks.into(),
            cpu_rank_cores: args.cpu_rank_cores.into(),
            mps: args.mps.into(),
            vendor: args.vendor.into(),
            amd_select: args.amd_select.into(),
            ..PlacementChoices::default()
        };
        let sharing = SharingChoices {
            meet: args.meet,
            meet_timeout: args.meet_timeout,
            claim: args.claim,
            claims_per_gpu: args.claims_per_gpu,
            claim_memory: args.claim_memory,
            claim_timeout: args.claim_timeout,
        };
        let watch = WatchChoices {
            watch: args.watch,
            interval: args.watch_interval,
            log: args.watch_log,
            stall_file: args.stall_file,
            stall_timeout: args.stall_timeout,
            on_stall: args.on_stall,
        };
        Self { placement, sharing, watch, ..Self::default() }
    }
}

/// Lets clap list an enum's values, with each variant's doc comment as its help.
macro_rules! value_enum {
    ($($name:ty),+) => {$(
        impl ValueEnum for $name {
            fn value_variants<'a>() -> &'a [Self] {
                Self::VARIANTS
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                let value = PossibleValue::new(<&str>::from(self));
                Some(self.get_documentation().into_iter().fold(value, PossibleValue::help))
            }
        }
    )+};
}

value_enum!(AmdSelect, CpuBind, Meet, OnStall, Order, Vendor, Visibility);

/// The options in `words`, for a simulated job.
#[cfg(test)]
pub(crate) fn parse_options(words: &str) -> Options {
    let matches = OptionArgs::augment_args(clap::Command::default().no_binary_name(true))
        .get_matches_from(words.split_whitespace());
    <OptionArgs as clap::FromArgMatches>::from_arg_matches(&matches).unwrap().into()
}
