//! From a variation to its launch line in this allocation, by the preview that `gpurun plan` makes.

use std::ffi::OsString;
use std::path::PathBuf;

use indexmap::IndexMap;

use super::allocation::{Allocation, CpuCount};
use super::variation::{LineOptions, Parser, Variation};
use crate::config::intent::WatchSpec;
use crate::config::limit::{Amount, Limit};
use crate::config::options::Options;
use crate::discover::program;
use crate::model::{CpuSet, Error, GpuIndex, GpuSet, LauncherKind, Memory, OnDemand, Placement, Result, Warnings};
use crate::os::process;
use crate::pipeline::{Launch, Preview, Setup};
use crate::render::LaunchSpec;
use crate::report::launch_line::{self, LaunchLine};

pub(super) struct Planner<'a> {
    pub allocation: &'a Allocation,
    pub parser: Parser<'a>,
    /// The options that every line has.
    pub common: &'a Variation,
    command: &'a [OsString],
    /// What the allocation has of each node.
    cpus: CpuSet,
    gpus: GpuSet,
    gpurun: OsString,
}

pub(super) struct Planned {
    /// For a shell.
    pub text: String,
    pub launch: Launch,
    pub warnings: Warnings,
}

/// All that a line does for the program. Two lines with the same effect can differ only by noise.
#[derive(PartialEq)]
pub(super) struct Effect(Vec<RankEffect>);

#[derive(PartialEq)]
struct RankEffect {
    cpus: CpuSet,
    gpus: Vec<GpuIndex>,
    memory: Memory,
    /// Those that differ from the inherited ones.
    variables: IndexMap<String, Option<OsString>>,
    directories: Vec<PathBuf>,
    limits: IndexMap<Limit, Amount>,
    tool: Vec<OsString>,
    watch: Option<WatchSpec>,
}

impl<'a> Planner<'a> {
    pub(super) fn new(
        allocation: &'a Allocation,
        parser: Parser<'a>,
        common: &'a LineOptions,
        command: &'a [OsString],
    ) -> Result<Self> {
        // One rank with no options finds out what the node has.
        let mut options = Options::default();
        options.choices.placement.vendor = common.options.choices.placement.vendor.clone();
        let survey = Preview { ranks: Some(1), ..preview_of(allocation) };
        let (launch, _) = survey.decide(&common.site, &options, command)?;
        if launch.setup.program.known.is_launcher() && allocation.launcher != LauncherKind::None {
            return Err(Error::Usage(format!(
                "the program is the launcher {}, but gpurun writes each line's launcher itself. Put only the program after \
                 --, and your whole line in --baseline",
                launch.setup.program.known.command.name
            )));
        }
        let gpurun = own_name(launch.setup.process.env.get("PATH"))?;
        let (cpus, gpus) = (granted_cpus(allocation, &launch), granted_gpus(allocation, &launch));
        Ok(Self { allocation, parser, common: &common.typed, command, cpus, gpus, gpurun })
    }

    /// The line with the common options and those of `variation`.
    pub(super) fn plan(&self, variation: &Variation) -> Result<Planned> {
        let LineOptions { site, mut options, is_strict, typed } =
            (self.parser)(&self.common.and(variation).words()).map_err(Error::Usage)?;
        options.as_typed = typed.launch_options();
        let is_one_process = self.allocation.launcher == LauncherKind::None;
        let preview = Preview {
            ranks: typed.ranks.or(self.allocation.ranks).or(is_one_process.then_some(1)),
            allowed_cpus: Some(self.cpus.clone()),
            allowed_gpus: Some(self.gpus.clone()),
            options: typed.launch_options(),
            ..preview_of(self.allocation)
        };
        let (launch, warnings) = preview.decide(&site, &options, self.command)?;
        warnings.enforce(is_strict)?;

        let in_this_job = launch_line::Allocation::Running { gpurun: &self.gpurun };
        let line = LaunchLine::within(in_this_job, &launch, &preview);
        let text = match line {
            Some(line) if line.launcher != LauncherKind::None => format!("{}{}", self.allocation.prefix, line.text),
            Some(line) if line.wanted.ranks == 1 => line.text,
            _ if is_one_process => return Err(Error::Usage(ONE_PROCESS.into())),
            _ => return Err(Error::Usage(NO_LINE.into())),
        };
        Ok(Planned { text, launch, warnings })
    }
}

const ONE_PROCESS: &str =
    "outside an allocation the program runs as one process. Drop -n, or give --launcher openmpi or hydra";
const NO_LINE: &str = "gpurun knows no line that starts these ranks. Drop --claim, or give --launcher slurm, flux, pals, openmpi or hydra";

impl Planned {
    /// On each node.
    pub(super) fn ranks(&self) -> usize {
        self.launch.ranks.len()
    }

    /// Refuses a program that is not there. A tool may run it in a container, where gpurun cannot look.
    pub(super) fn require_program(&self) -> Result<()> {
        let Setup { program, config, process, .. } = &self.launch.setup;
        match program.command.first() {
            Some(name) if config.settings.tool.command.is_none() => {
                program::find(name, config.outline.get("PATH", &process.env)).map(drop)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn effect(&self) -> Effect {
        let inherited = &self.launch.setup.process.env;
        let of_rank = |(placement, spec): &(Placement, LaunchSpec)| {
            let changes = spec.changes.iter().filter(|(name, change)| change.value.as_deref() != inherited.get(name));
            RankEffect {
                cpus: placement.cpus.clone(),
                gpus: placement.gpus.clone(),
                memory: placement.memory.clone(),
                variables: changes.map(|(name, change)| (name.into(), change.value.clone())).collect(),
                directories: spec.directories.iter().map(|directory| directory.path.clone()).collect(),
                limits: spec.limits.clone(),
                tool: spec.tool.clone(),
                watch: spec.watch.clone(),
            }
        };
        Effect(self.launch.ranks.iter().map(of_rank).collect())
    }
}

fn preview_of(allocation: &Allocation) -> Preview {
    Preview {
        nodes: Some(allocation.nodes),
        node_kind: Some("this".into()),
        hardware: allocation.remote_node.as_ref().map(|node| node.hardware.clone()),
        launcher: Some(allocation.launcher),
        ..Preview::default()
    }
}

/// As many cores as the allocation has on each node. Where no cgroup shows which they are, some from all over the
/// node stand in for them.
fn granted_cpus(allocation: &Allocation, Launch { setup, rank, grant, .. }: &Launch) -> CpuSet {
    let (node, own) = (&setup.node, &grant.cpus.step);
    let cores = match allocation.cpus {
        None => return own.clone(),
        Some(CpuCount::Cores(cores)) => cores,
        Some(CpuCount::OfSlurm(cpus)) => (cpus / setup.on_demand(rank).flags(node).cpus_per_core).max(1),
    };
    let pool = match &allocation.remote_node {
        Some(remote) => own & &remote.cpus,
        // This process may be bound to a part of the job's cores.
        None if node.core_count(own) < cores && setup.root.is_real() => &setup.process.cpuset & &node.unreserved_cpus(),
        None => own.clone(),
    };
    let in_pool: Vec<_> = node.cores.iter().map(|core| core & &pool).filter(|core| !core.is_empty()).collect();
    let cores = cores.min(in_pool.len());
    CpuSet::union((0..cores).map(|nth| &in_pool[nth * in_pool.len() / cores]))
}

fn granted_gpus(allocation: &Allocation, Launch { setup, grant, .. }: &Launch) -> GpuSet {
    let count = allocation.gpus.map_or(usize::MAX, |cards| cards.saturating_mul(setup.node.tiles_per_card()));
    grant.gpus.list().into_iter().take(count).collect()
}

/// `gpurun`, if that finds this very file. It may be on no PATH, or come after ROCm's script of that name.
fn own_name(path: Option<&std::ffi::OsStr>) -> Result<OsString> {
    let own = process::own_file()?;
    let on_path = program::find("gpurun".as_ref(), path).ok().and_then(|file| file.canonicalize().ok());
    Ok(if on_path.as_ref() == Some(&own) { "gpurun".into() } else { own.into() })
}
