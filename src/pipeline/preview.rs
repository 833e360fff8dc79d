//! The facts and the grant of a job that is only being previewed.

use std::ffi::OsString;
use std::path::PathBuf;

use super::machine::Machine;
use super::{Facts, Job, Launch, Neighbours, Setup};
use crate::config::options::Options;
use crate::discover;
use crate::discover::program::{self, Program};
use crate::launcher::{self, Process};
use crate::model::variables::GPU_FILTERS;
use crate::model::{
    CpuGrant, CpuSet, Error, GlobalRank, GpuGrant, GpuSet, Grant, Id, LauncherKind, LocalRank, MemoryGrant, Rank,
    Result, VisibleGpu, Warnings,
};
use crate::os::sysroot::Sysroot;
use crate::program::Table;
use crate::render::gpu;
use crate::site::Site;

/// The options of `gpurun plan`, which docs/options.md describes.
#[derive(Default)]
pub(crate) struct Preview {
    pub ranks: Option<usize>,
    pub nodes: Option<usize>,
    pub node_kind: Option<String>,
    pub topology: Option<PathBuf>,
    pub allowed_cpus: Option<CpuSet>,
    pub allowed_gpus: Option<GpuSet>,
    pub launcher: Option<LauncherKind>,
    /// The user's options that a launch takes too, as words.
    pub options: Vec<OsString>,
}

impl Preview {
    /// Runs the stages of a launch for every rank of the node.
    pub(crate) fn decide(self, site: &Site, options: &Options, command: &[OsString]) -> Result<(Launch, Warnings)> {
        let mut warnings = Warnings::default();
        let facts = self.gather(site, command, &mut warnings)?;
        let launch = super::decide(facts, options, Neighbours::READ_ONLY, &mut warnings)?;
        site.note_omitted_profile(&launch.setup.process, &launch.setup.profile, &mut warnings);
        warnings.silence(&launch.setup.config.silenced);
        Ok((launch, warnings))
    }

    fn gather(self, site: &Site, command: &[OsString], warnings: &mut Warnings) -> Result<Facts> {
        let mut root = site.root();
        let mut process = Process::this(&root)?;
        let profile = site.profile(&process, warnings)?;
        process.add_described_launchers(&profile, self.launcher)?;
        let default_kind = if site.sysroot.is_some() { None } else { profile.kinds.keys().next() };
        let (machine, is_this_node) = match (&self.topology, self.node_kind.as_ref().or(default_kind)) {
            (Some(dump), _) => (Machine::dumped(dump, &profile, warnings)?, false),
            (None, Some(kind)) if kind != "this" => (Machine::described(kind, &profile)?, false),
            (None, _) => {
                let mut machine = Machine::live(&root, &process.env, &profile, warnings)?;
                discover::add_memory_sizes(&root, &mut machine.hardware);
                (machine, true)
            }
        };
        if !is_this_node {
            // Ignore this shell's GPU list and memory policy, which do not apply to another node.
            GPU_FILTERS.into_iter().for_each(|name| process.env.unset(name));
            (process.memory, root) = (MemoryGrant::default(), Sysroot::empty());
        }
        if !is_this_node || site.sysroot.is_some() {
            process.cpus = machine.hardware.unreserved_cpus();
        }
        let table = Table(&profile.programs);
        let program = Program::new(command, table, &process.env).on(&machine.hardware, table, &process.env);
        Ok(Facts { root, process, job: Job::Previewed(self), profile, machine, program })
    }

    /// Makes up the grant: every rank sees the same CPUs and GPUs.
    pub(super) fn grant(&self, setup: &Setup, warnings: &mut Warnings) -> Result<(Rank, Grant)> {
        let Setup { process, program, config, .. } = setup;
        if let Some(name) = program.command.first() {
            program::find(name, config.outline.get("PATH", &process.env))?;
        }
        let visible = self.gpus(setup, warnings)?;
        let (each, parts) = (config.placement.gpus_each(), config.placement.parts_per_gpu());
        let is_one_process = config.workers.is_some() || program.known.runs_alone() && !config.placement.claims();
        let usual = if is_one_process { 1 } else { visible.len() / each * parts };
        let ranks = self.ranks.unwrap_or(usual.clamp(1, LocalRank::LIMIT));
        let (cpus, gpus_of_step) = (CpuGrant::pool(self.cpus(setup)?, Some(ranks)), Some(visible.len()));
        let grant = Grant::new(cpus, GpuGrant { visible, ..GpuGrant::default() }, gpus_of_step);
        if ranks * self.nodes.unwrap_or(1) > GlobalRank::LIMIT {
            return Err(Error::Usage(format!("a job has at most {} ranks. Lower --nodes", GlobalRank::LIMIT)));
        }
        Ok((self.first_rank(process, ranks), grant))
    }

    /// Rank 0 of a job that has `ranks` ranks on each node.
    pub(super) fn first_rank(&self, process: &Process, ranks: usize) -> Rank {
        Rank { size: Some(ranks * self.nodes.unwrap_or(1)), ..launcher::previewed_rank(process, self.launcher, ranks) }
    }

    fn cpus(&self, setup: &Setup) -> Result<CpuSet> {
        let (all, cpus) = (setup.node.cpus(), self.allowed_cpus.as_ref().unwrap_or(&setup.process.cpus));
        if cpus.is_empty() || !cpus.is_subset(&all) {
            return Err(Error::Usage(format!(
                "the allowed CPUs are [{cpus}], but the node has CPUs {all}. Give some of those as --allowed-cpus"
            )));
        }
        Ok(cpus.clone())
    }

    fn gpus(&self, setup: &Setup, warnings: &mut Warnings) -> Result<Vec<VisibleGpu>> {
        let mut visible = gpu::inherited(&setup.node, &setup.process.env, warnings);
        if let Some(allowed) = &self.allowed_gpus {
            let all: GpuSet = visible.iter().map(|it| it.gpu).collect();
            if !allowed.is_subset(&all) {
                return Err(Error::Usage(format!(
                    "--allowed-gpus is {allowed}, but the node has GPUs [{all}]. Choose among those"
                )));
            }
            visible.retain(|it| allowed.contains(it.gpu));
        }
        Ok(visible)
    }
}
