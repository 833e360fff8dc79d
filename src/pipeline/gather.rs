//! The first stage: reading the process, the profile and the hardware, once.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use nix::unistd;

use super::machine::Machine;
use crate::config::profile::Profile;
use crate::config::profile::launch::LaunchKeys;
use crate::discover::program::Program;
use crate::discover::quota;
use crate::launcher::{self, Overrides, Process};
use crate::model::{Flags, Hardware, JobExtent, JobShape, LauncherKind, Lookup, OnDemand, Rank, Result, Warnings};
use crate::os::sysroot::Sysroot;
use crate::program::Table;
use crate::render::before::Before;
use crate::site::Site;

/// What is known of the job before its grant is read.
pub(crate) struct JobFacts {
    /// `None` stands for any launcher.
    pub launcher: Option<LauncherKind>,
    /// Whether the launcher's programs choose their GPU by their local rank.
    pub picks_by_rank: bool,
    /// Whether the rank is the only one on its node.
    pub is_alone: bool,
    /// A rank from which the job's nodes can be counted. `None` stands for a job of several nodes.
    pub rank: Option<Rank>,
    /// The host of rank 0, if the launcher is not to be asked for it.
    pub first_host: Option<String>,
    pub extent: JobExtent,
}

impl JobFacts {
    /// For the job of which this process is a rank.
    pub(crate) fn of(rank: &Rank) -> Self {
        Self {
            launcher: Some(rank.launcher),
            picks_by_rank: rank.device_variable.is_some(),
            is_alone: rank.is_alone(),
            rank: Some(rank.clone()),
            first_host: None,
            extent: JobExtent::Whole,
        }
    }
}

/// What gpurun reads before it decides anything. `configure` combines these with the options.
pub(crate) struct Facts {
    /// The directory under which /sys, /proc and /dev are read: `/`, unless `--sysroot` or a preview replaces it.
    pub root: Sysroot,
    /// What this process inherited: its environment, CPU affinity and memory policy.
    pub process: Process,
    pub job: JobFacts,
    /// The site's configuration, as named by `--profile` or detected.
    pub profile: Profile,
    /// This node's hardware, with what the profile adds to it. `configure` makes the `Node` from it.
    pub machine: Machine,
    /// The command to run, and what gpurun knows about its program.
    pub program: Program,
}

/// Which state of this process and this node the facts describe.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// The rank is about to be placed. What the site's plugin did to it is undone first.
    Launch,
    /// The process and the node are taken as they are, for `doctor` and `where`.
    Diagnosis,
}

impl Facts {
    /// The facts of the job of which this process is a rank, and that rank.
    pub(crate) fn gather(
        purpose: Purpose,
        site: &Site,
        overrides: &Overrides,
        command: &[OsString],
        warnings: &mut Warnings,
    ) -> Result<(Self, Rank)> {
        let root = site.root();
        let mut process = Process::this(&root)?;
        let before = if purpose == Purpose::Launch { Before::take_from(&mut process.env) } else { None };
        let profile = site.profile(&process, warnings)?;
        process.add_described_launchers(&profile, overrides.launcher)?;
        let rank = launcher::detect_rank(&process, overrides)?;
        launcher::unset_torchruns_thread_count(&rank, &mut process);
        if let Some((cpus, memory)) = before.and_then(|before| before.binding(&rank, &process.cpus, &process.memory)) {
            process.rebind(&cpus, memory);
        }
        let mut machine = match purpose {
            Purpose::Launch => Machine::live(site, &process.env, &profile, warnings)?,
            Purpose::Diagnosis => Machine::of_job(site, &process.env, &profile, warnings)?,
        };
        if let Some(names) = launcher::mapped_nics(&process.env) {
            machine.keep_to_nics(&names);
        }
        let table = Table(&profile.programs);
        let program = Program::new(command, table, &process.env).on(&machine.hardware, table, &process.env);
        Ok((Self { root, process, job: JobFacts::of(&rank), profile, machine, program }, rank))
    }
}

/// Finds the facts that few launches need, when a later stage asks.
pub(crate) struct CostlyFacts<'a> {
    process: &'a Process,
    program: &'a Program,
    profile: &'a Profile,
    root: &'a Sysroot,
    /// `None` where the job has no rank to ask about.
    rank: Option<&'a Rank>,
    first_host: OnceCell<Option<String>>,
    cpu_quota: OnceCell<Option<usize>>,
}

impl<'a> CostlyFacts<'a> {
    pub(crate) fn new(
        root: &'a Sysroot,
        process: &'a Process,
        program: &'a Program,
        profile: &'a Profile,
        rank: Option<&'a Rank>,
    ) -> Self {
        Self { root, process, program, profile, rank, first_host: OnceCell::new(), cpu_quota: OnceCell::new() }
    }

    /// With `host` as the host of rank 0, whatever the launcher would say.
    pub(super) fn with_first_host(self, host: &str) -> Self {
        Self { first_host: Some(host.to_owned()).into(), ..self }
    }
}

impl OnDemand for CostlyFacts<'_> {
    fn links(&self, start: &str, variable: Lookup<'_, '_>) -> bool {
        self.program.links(start, variable)
    }

    fn file_exists(&self, path: &str) -> bool {
        Path::new(path).exists()
    }

    fn first_host(&self) -> Option<String> {
        let (rank, suffix) = (self.rank?, &self.profile.master_suffix);
        self.first_host.get_or_init(|| launcher::first_host(rank, self.process, suffix)).clone()
    }

    fn cpu_quota(&self) -> Option<usize> {
        *self.cpu_quota.get_or_init(|| quota::cpus(self.root))
    }

    fn job_shape(&self) -> JobShape {
        self.rank.map(|rank| launcher::job_shape(rank, self.process)).unwrap_or_default()
    }

    fn flags(&self, node: &Hardware) -> Flags {
        let LaunchKeys { launcher, cpu_unit, .. } = self.profile.launch;
        let unit = cpu_unit.or_else(|| launcher::cpu_unit(self.process, node)).unwrap_or_default();
        let started_by = self.rank.map(|rank| rank.launcher).filter(|&kind| kind != LauncherKind::None);
        Flags {
            launcher: started_by.or(launcher.map(Into::into)).unwrap_or(LauncherKind::None),
            cpus_per_core: unit.per_core(node),
            gpu_flag: launcher::gpu_flag(&self.process.env, self.profile),
        }
    }

    fn own_executable(&self) -> Option<PathBuf> {
        std::env::current_exe().ok()
    }

    fn user_id(&self) -> u32 {
        unistd::getuid().as_raw()
    }
}
