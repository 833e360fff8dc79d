//! A job that is only being previewed: its facts here, and its surroundings in [`made_up`].

mod made_up;

use std::ffi::OsString;
use std::path::PathBuf;

use super::machine::Machine;
use super::{Facts, JobFacts, Launch};
use crate::config::options::Options;
use crate::discover;
use crate::discover::program::Program;
use crate::launcher::{self, Process};
use crate::model::variables::{GPU_FILTERS, GRID_ENGINE_GPUS};
use crate::model::{
    CpuSet, GpuSet, Hardware, JobExtent, LauncherKind, MemoryGrant, PortSpeeds, Rank, Result, Warnings,
};
use crate::os::sysroot::Sysroot;
use crate::program::{KnownProgram, Table};
use crate::site::Site;

/// The options of `gpurun plan`, which docs/reference/options.md describes.
#[derive(Default)]
pub(crate) struct Preview {
    pub ranks: Option<usize>,
    pub nodes: Option<usize>,
    pub node_kind: Option<String>,
    pub topology: Option<PathBuf>,
    /// Another node, as gpurun has found it there. It takes the place of those two.
    pub hardware: Option<Hardware>,
    pub allowed_cpus: Option<CpuSet>,
    pub allowed_gpus: Option<GpuSet>,
    pub launcher: Option<LauncherKind>,
    /// The user's options that a launch takes too, as words.
    pub options: Vec<OsString>,
}

impl Preview {
    /// Runs the stages of a launch for every rank of the node.
    pub(crate) fn decide(&self, site: &Site, options: &Options, command: &[OsString]) -> Result<(Launch, Warnings)> {
        let mut warnings = Warnings::default();
        let facts = self.gather(site, command, &mut warnings)?;
        let launch = super::decide(facts, options, self, &mut warnings)?;
        site.note_omitted_profile(&launch.setup.process, &launch.setup.profile, &mut warnings);
        warnings.silence(&launch.setup.config.settings.silenced);
        Ok((launch, warnings))
    }

    fn gather(&self, site: &Site, command: &[OsString], warnings: &mut Warnings) -> Result<Facts> {
        let mut root = site.root();
        let mut process = Process::this(&root)?;
        let profile = site.profile(&process, warnings)?;
        process.add_described_launchers(&profile, self.launcher)?;
        let default_kind = if site.sysroot.is_some() { None } else { profile.kinds.keys().next() };
        let (machine, is_this_node) = match (&self.hardware, &self.topology, self.node_kind.as_ref().or(default_kind)) {
            (Some(hardware), ..) => (Machine::new(hardware.clone(), &PortSpeeds::default(), &profile), false),
            (None, Some(dump), _) => (Machine::dumped(dump, &profile, warnings)?, false),
            (None, None, Some(kind)) if kind != "this" => (Machine::described(kind, &profile)?, false),
            (None, None, _) => {
                let mut machine = Machine::live(site, &process.env, &profile, warnings)?;
                discover::add_memory_sizes(&root, &mut machine.hardware);
                (machine, true)
            }
        };
        if !is_this_node {
            // Ignore this shell's GPU list and memory policy, which do not apply to another node.
            for name in GPU_FILTERS.into_iter().chain(GRID_ENGINE_GPUS) {
                process.env.unset(name);
            }
            process.memory = MemoryGrant::default();
            root = Sysroot::empty();
        }
        if !is_this_node || site.sysroot.is_some() {
            process.cpus = machine.hardware.unreserved_cpus();
        }
        let table = Table(&profile.programs);
        let program = Program::new(command, table, &process.env).on(&machine.hardware, table, &process.env);
        let job = self.job_facts(&process, &program.known);
        Ok(Facts { root, process, job, profile, machine, program })
    }

    /// What the profile's rules are told of the job.
    pub(crate) fn job_facts(&self, process: &Process, program: &KnownProgram) -> JobFacts {
        // Rules look at a rank only to count the job's nodes, which a preview knows if it was told.
        let rank = self.first_rank(process, 1);
        JobFacts {
            launcher: self.launcher,
            picks_by_rank: rank.device_variable.is_some(),
            is_alone: self.ranks.map_or(program.runs_alone(), |ranks| ranks == 1),
            rank: self.nodes.map(|_| rank),
            // No launcher lists the hosts of this job.
            first_host: (self.nodes > Some(1)).then(|| process.host.clone()),
            extent: JobExtent::Part,
        }
    }

    /// Rank 0 of a job that has `ranks` ranks on each node.
    fn first_rank(&self, process: &Process, ranks: usize) -> Rank {
        Rank { size: Some(ranks * self.nodes.unwrap_or(1)), ..launcher::previewed_rank(process, self.launcher, ranks) }
    }
}
