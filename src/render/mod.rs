//! From a placement to the launch's variables, directories and tool. Nothing here does I/O.

pub(crate) mod before;
mod container;
mod devices;
mod directory;
pub(crate) mod exported;
pub(crate) mod gpu;
mod nic;
mod nic_policy;
mod openmp;
mod placeholders;
mod places;
mod program;
mod script;
pub(crate) mod workers;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use indexmap::IndexMap;

pub(crate) use self::directory::Directory;
pub(crate) use self::nic::note_unapplied_nics;
pub(crate) use self::nic_policy::NearNics;
use self::placeholders::PlacedRank;
use crate::config::changes::Changes;
use crate::config::cray_mpich::NumaPolicy;
use crate::config::intent::WatchSpec;
use crate::config::limit::{Amount, Limit};
use crate::config::requests::Sizing;
use crate::config::resolve::Config;
use crate::config::template::Template;
use crate::model::variables::{MPS_DIRECTORY, MPS_PROTOCOL};
use crate::model::{
    Environment, GlobalRank, Grant, LocalRank, MemoryGrant, Node, OnDemand, Placement, Plan, Rank, Result, Warnings,
};
use crate::program::KnownProgram;

/// What `render` needs besides a placement. `rank` and `grant` are those of the rank that made the plan, even where a
/// preview renders the other ranks' placements with the same context.
pub(crate) struct Context<'a> {
    /// As inherited.
    pub env: &'a Environment,
    pub host: &'a str,
    pub program: &'a KnownProgram,
    /// How many GPUs the program would see without gpurun. Under a claim, `grant` has fewer.
    pub gpus_without_gpurun: usize,
    pub node: &'a Node,
    pub rank: &'a Rank,
    pub grant: &'a Grant,
    pub memory: &'a MemoryGrant,
    pub config: &'a Config,
    pub sizing: &'a Sizing,
    pub plan: &'a Plan,
    /// Whether Cray MPICH chooses NICs by its NUMA policy (MPICH_OFI_NIC_POLICY=NUMA). It is not a memory policy.
    pub numa_policy: NumaPolicy,
    /// The NIC policy that gpurun sets for Cray MPICH, so that ranks get near NICs. `None` if gpurun sets none here.
    pub near_nics: Option<NearNics>,
    /// For each rank that is to run under MPS, its daemon's directory.
    pub mps_directories: &'a BTreeMap<LocalRank, &'a Path>,
    pub on_demand: &'a dyn OnDemand,
}

/// What gpurun does for one rank before it executes the program, apart from binding the CPUs and the memory, which the
/// `Placement` describes.
#[derive(Debug)]
pub(crate) struct LaunchSpec {
    /// The environment variables to set or unset.
    pub changes: Changes,
    /// The private directories to create, as with `--mkdir`.
    pub directories: Vec<Directory>,
    /// The soft resource limits to set, as with `--limit`.
    pub limits: IndexMap<Limit, Amount>,
    /// The command that the program runs under, such as a profiler with its arguments (`--tool`). Empty if this rank
    /// has none.
    pub tool: Vec<OsString>,
    /// The watcher's settings, with this rank's paths filled in. `None` if the rank gets no watcher.
    pub watch: Option<WatchSpec>,
}

pub(crate) fn render(
    context: &Context<'_>,
    placement: &Placement,
    global: Option<GlobalRank>,
    warnings: &mut Warnings,
) -> Result<LaunchSpec> {
    let Context { env, config, .. } = context;
    let placed = PlacedRank { context, placement, global };
    let value_of = |placeholder| placed.value(placeholder);
    let expand = |template: &Template, subject: &str| {
        template.expand(&value_of).map_err(|placeholder| placeholder.unavailable(subject.into()))
    };

    let mut changes = Changes::of(&config.settings.steps, env, &value_of)?;
    gpu::show(context, placement, &mut changes, warnings);
    devices::follow(&placed, &mut changes, warnings);
    workers::prepare(&placed, &mut changes);
    if let Some(directory) = context.mps_directories.get(&placement.local_rank) {
        changes.set_for_placement(MPS_DIRECTORY, Some(directory.into()));
        if changes.get(MPS_PROTOCOL, env).is_some() {
            changes.set_for_placement(MPS_PROTOCOL, Some("2".into()));
        }
    }
    context.numa_policy.write(&mut changes);
    if let Some(near_nics) = &context.near_nics {
        near_nics.write(&mut changes);
    }
    program::follow(&placed, &mut changes, warnings);
    script::follow(&placed, &mut changes, warnings);
    openmp::follow(context, placement, &mut changes, warnings);
    exported::export(&placed, &mut changes);
    container::forward(&mut changes, env, context.program.container().map_or(&[], |it| &it.env_prefix));
    if config.intent().is_provisional {
        before::record(context, placement, &mut changes);
    }

    let tool = config.settings.tool.words_for(placement.local_rank, global, context.rank.size)?;
    let directories =
        config.settings.directories.iter().map(|path| Ok(Directory::new(path, expand(path, "a directory")?.into())));
    Ok(LaunchSpec {
        changes,
        directories: directories.collect::<Result<_>>()?,
        limits: config.settings.limits.clone(),
        watch: config.intent().watch.as_ref().map(|spec| spec.with_paths(expand)).transpose()?,
        tool: tool.iter().map(|word| expand(word, "the tool")).collect::<Result<_>>()?,
    })
}
