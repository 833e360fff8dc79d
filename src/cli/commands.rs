//! The commands other than a launch: their options, and the function that each one calls.

use std::num::NonZeroU64;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Args, Subcommand};

use super::args::{RankArgs, SiteArgs};
use super::doctor::DoctorArgs;
use super::plan::PlanArgs;
use super::trials::TrialsArgs;
use crate::diagnose::profile_check::ProfileCheck;
use crate::diagnose::ranks::Ranks;
use crate::diagnose::watch::Watch;
use crate::diagnose::whereabouts::Where;
use crate::diagnose::{audit, claims, explain};
use crate::model::parse::Seconds;
use crate::model::{Result, Vendor};
use crate::os::sysroot::Sysroot;
use crate::report::profile_init::ProfileInit;
use crate::report::profiles;
use crate::site::Site;

/// The exit status of a command that ran, and found something wrong.
pub(super) const FOUND_FAULT: u8 = 1;

#[derive(Debug, Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Show what each rank of a node will get, and the launch line
    Plan(Box<PlanArgs>),
    /// Check this node, a program and its tuning variables
    Doctor(Box<DoctorArgs>),
    /// Run as the program of a test job: print its CPUs, GPUs and NIC
    Where {
        #[command(flatten)]
        format: FormatArg,
        /// Whose GPUs to report on a node that has several vendors'
        #[arg(long, env = "GPURUN_VENDOR")]
        vendor: Option<Vendor>,
        /// Also ask CUDA, HIP or Level Zero which GPUs it really shows to this process
        #[arg(long)]
        runtime: bool,
        #[command(flatten)]
        site: SiteArgs,
        #[command(flatten)]
        rank: RankArgs,
    },
    /// Run the program under several launch lines, and find the fastest
    Trials(Box<TrialsArgs>),
    /// List, show, write and check profiles
    #[command(subcommand)]
    Profile(ProfileCommand),
    /// Show which cores and GPUs the running ranks on this node use
    Ranks {
        /// Look only at this process and its descendants [default: all of your ranks; for root, everybody's]
        #[arg(long, value_name = "PID")]
        pid: Vec<i32>,
        /// Look only at this job, or at JOB.STEP
        #[arg(long, value_name = "ID")]
        job: Option<String>,
        /// Also show where each rank is in its program, by py-spy, eu-stack or gdb. That pauses it for a moment
        #[arg(long)]
        stacks: bool,
        #[command(flatten)]
        format: FormatArg,
        #[command(flatten)]
        root: SysrootArg,
    },
    /// Log this node's free memory and network traffic
    Watch {
        /// Seconds between lines
        #[arg(short, long, value_name = "SECONDS", default_value = "5")]
        interval: Seconds,
        /// Stop after this many lines [default: when killed, or when the process or the cgroup ends]
        #[arg(short, long, value_name = "N")]
        count: Option<NonZeroU64>,
        /// Append to this file, flushing each line to disk [default: standard output]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Watch the job of this process rather than gpurun's own
        #[arg(long, conflicts_with = "cgroup")]
        pid: Option<u32>,
        /// Watch this memory cgroup
        #[arg(long, value_name = "DIR")]
        cgroup: Option<PathBuf>,
        /// Read /sys and /proc under DIR
        #[arg(long, env = "GPURUN_SYSROOT", value_name = "DIR")]
        sysroot: Option<PathBuf>,
    },
    /// List who holds each GPU under --claim, and who is waiting
    Claims {
        #[command(flatten)]
        format: FormatArg,
        #[command(flatten)]
        root: SysrootArg,
    },
    /// Find misplaced ranks and bad nodes in gpurun's reports and logs
    Audit {
        /// Output of `where`, --report or `doctor --report`, or files of --watch-log [default: standard input]
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        format: FormatArg,
    },
    /// Find the first failure in a job's output, and say how to fix it
    Explain {
        /// The logs, which may be gzipped [default: standard input]
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        format: FormatArg,
        #[command(flatten)]
        site: SiteArgs,
    },
}

#[derive(Debug, Subcommand)]
pub(crate) enum ProfileCommand {
    /// List the profiles, and the node kinds and sets of the one in force
    List(SiteArgs),
    /// Print a profile with all that it extends, and where each value came from
    Show {
        /// Later ones override earlier ones [default: the profile in force]
        #[arg(value_name = "NAME|FILE")]
        names: Vec<String>,
        #[command(flatten)]
        site: SiteArgs,
    },
    /// Write a commented profile for this node, or with a kind of node for each dump
    Init {
        /// Describe the node of a file: lstopo's or NCCL's XML, or the output of `nvidia-smi topo -m`. It may be repeated
        #[arg(long, value_name = "FILE")]
        topology: Vec<PathBuf>,
        /// The name of each kind of node, in the order of the files [default: `compute`, or the files' names]
        #[arg(long, value_name = "KIND")]
        node: Vec<String>,
        #[command(flatten)]
        root: SysrootArg,
        /// A file that does not exist yet [default: standard output]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Add the kinds to the profile that --output names
        #[arg(long, requires = "output")]
        append: bool,
    },
    /// Validate profiles, and compare this machine's with the hardware. Exits with 1 if they differ
    Check {
        /// Each is checked by itself [default: the profile in force]
        #[arg(value_name = "NAME|FILE")]
        names: Vec<String>,
        /// Compare named profiles with this node even if their `[detect]` rules do not match it
        #[arg(long)]
        hardware: bool,
        /// Compare with the node of a dump instead. It may be repeated
        #[arg(long, value_name = "FILE")]
        topology: Vec<PathBuf>,
        #[command(flatten)]
        site: SiteArgs,
    },
}

#[derive(Debug, Args)]
pub(crate) struct FormatArg {
    /// Print JSON
    #[arg(long, env = "GPURUN_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
}

#[derive(Debug, Args)]
pub(crate) struct SysrootArg {
    /// Read the hardware's /sys, /proc/driver and /dev under DIR
    #[arg(long, env = "GPURUN_SYSROOT", value_name = "DIR")]
    sysroot: Option<PathBuf>,
}

impl From<SysrootArg> for Sysroot {
    fn from(arg: SysrootArg) -> Self {
        Self::new(arg.sysroot.as_deref())
    }
}

impl Command {
    /// Returns the exit status.
    pub(crate) fn run(self) -> Result<u8> {
        match self {
            Self::Plan(plan) => plan.run()?,
            Self::Where { format, vendor, runtime, site, rank } => {
                Where { site: site.into(), overrides: rank.into(), vendor, asks_runtime: runtime }.run(format.json)?
            }
            Self::Ranks { pid, job, stacks, format, root } => {
                return Ranks { pids: pid, job, stacks }.run(root.into(), format.json).map(status);
            }
            Self::Audit { files, format } => return audit::run(&files, format.json).map(status),
            Self::Doctor(doctor) => return doctor.run().map(status),
            Self::Explain { files, format, site } => {
                explain::run(&files, &profiles::in_force(&site.into())?, format.json)?
            }
            Self::Trials(trials) => return trials.run(),
            Self::Watch { interval, count, output, pid, cgroup, sysroot } => {
                Watch { interval, count, output, pid, cgroup }.run(Sysroot::new(sysroot.as_deref()))?
            }
            Self::Claims { format, root } => claims::run(&root.into(), format.json)?,
            Self::Profile(ProfileCommand::List(site)) => profiles::list(&site.into())?,
            Self::Profile(ProfileCommand::Show { names, site }) => {
                profiles::show(&Site { profiles: [site.profile, names].concat(), sysroot: site.sysroot })?
            }
            Self::Profile(ProfileCommand::Init { topology, node, root, output, append }) => {
                ProfileInit { topologies: topology, names: node, output, append }.run(&root.into())?
            }
            Self::Profile(ProfileCommand::Check { names, hardware, topology, site }) => {
                return ProfileCheck { site: site.into(), topologies: topology, hardware }.run(&names).map(status);
            }
        }
        Ok(0)
    }
}

fn status(is_sound: bool) -> u8 {
    if is_sound { 0 } else { FOUND_FAULT }
}
