//! A launch or a preview as JSON.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::Serialize;

use super::launch_line::LaunchLine;
use super::output;
use super::program::Recognised;
use super::whereabouts::Whereabouts;
use crate::config::changes::Change;
use crate::config::profile::compare::ProfileMatch;
use crate::model::pci::PciAddress;
use crate::model::variables::OWN_PREFIX;
use crate::model::{CpuSet, GpuIndex, LauncherKind, LocalRank, Memory, Placement, Result, Vendor, Warnings};
use crate::pipeline::{Launch, Preview};
use crate::render::LaunchSpec;

/// Scripts read these keys, so none is ever removed or changed.
#[derive(Serialize)]
struct Document<'a> {
    profile: &'a str,
    node: Option<&'a str>,
    launcher: LauncherKind,
    local_size: Option<usize>,
    sets: &'a [String],
    program: Option<Recognised<'a>>,
    unified_memory: bool,
    ranks: Vec<Row<'a>>,
    launch_line: Option<String>,
    /// For `audit`. A preview has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    whereabouts: Option<Whereabouts>,
    /// The keys `warnings` and `notes`.
    #[serde(flatten)]
    warnings: &'a Warnings,
}

#[derive(Serialize)]
struct Row<'a> {
    local_rank: LocalRank,
    cpus: &'a CpuSet,
    memory: &'a Memory,
    memory_share_bytes: Option<u64>,
    gpus: Vec<GpuEntry>,
    nic: Option<&'a str>,
    nics: Vec<&'a str>,
    env: IndexMap<&'a str, Cow<'a, str>>,
    unset: Vec<&'a str>,
    directories: Vec<Cow<'a, str>>,
    tool: Vec<Cow<'a, str>>,
}

#[derive(Serialize)]
struct GpuEntry {
    index: GpuIndex,
    pci: Option<PciAddress>,
    vendor: Vendor,
}

/// The changes worth showing: `GPURUN_MY_*` only repeat the placement.
pub(crate) fn shown_changes(spec: &LaunchSpec) -> impl Iterator<Item = (&str, &Change)> {
    spec.changes.iter().filter(|(name, _)| !name.contains(OWN_PREFIX))
}

/// An equal part of each NUMA node that the rank's memory comes from.
pub(crate) fn memory_share(launch: &Launch, placement: &Placement) -> Option<u64> {
    let placements = launch.plan.of_whole_node(&launch.rank)?;
    if placement.memory.nodes.is_empty() {
        return None;
    }
    let sharers = |id| placements.iter().filter(|other| other.memory.nodes.contains(id)).count().max(1) as u64;
    let add_share = |sum: u64, id| sum.checked_add(launch.setup.node.numa(id)?.bytes? / sharers(id));
    placement.memory.nodes.iter().try_fold(0, add_share)
}

pub(crate) fn of_launch(launch: &Launch, warnings: &Warnings) -> Result<String> {
    output::json(&Document { whereabouts: Some(Whereabouts::after_launch(launch)), ..document(launch, warnings) })
}

pub(crate) fn of_preview(launch: &Launch, preview: &Preview, warnings: &Warnings) -> Result<String> {
    let launch_line = LaunchLine::of(launch, preview).map(|line| line.text);
    output::json(&Document { launch_line, ..document(launch, warnings) })
}

/// The keys that a launch and a preview have in common.
fn document<'a>(launch: &'a Launch, warnings: &'a Warnings) -> Document<'a> {
    let (setup, node) = (&launch.setup, &launch.setup.node);
    let gpu =
        |&index: &GpuIndex| GpuEntry { index, pci: node.gpu(index).attachment.pci, vendor: node.gpu(index).vendor };
    let row = |(placement, spec): &'a (Placement, LaunchSpec)| Row {
        local_rank: placement.local_rank,
        cpus: &placement.cpus,
        memory: &placement.memory,
        memory_share_bytes: memory_share(launch, placement),
        gpus: placement.gpus.iter().map(gpu).collect(),
        nic: placement.nics.first().map(|nic| nic.name.as_str()),
        nics: placement.nics.iter().map(|nic| nic.name.as_str()).collect(),
        env: shown_changes(spec).filter_map(|(name, it)| Some((name, it.value.as_ref()?.to_string_lossy()))).collect(),
        unset: shown_changes(spec).filter(|(_, it)| it.value.is_none()).map(|(name, _)| name).collect(),
        directories: spec.directories.iter().map(|it| it.path.to_string_lossy()).collect(),
        tool: spec.tool.iter().map(|word| word.to_string_lossy()).collect(),
    };
    Document {
        profile: &setup.profile.name,
        node: if let ProfileMatch::Kind(kind) = &setup.profile_match { Some(kind) } else { None },
        launcher: launch.rank.launcher,
        local_size: launch.rank.local_size,
        sets: &setup.config.sets,
        program: Recognised::of(launch),
        unified_memory: node.unified_memory,
        ranks: launch.ranks.iter().map(row).collect(),
        launch_line: None,
        whereabouts: None,
        warnings,
    }
}

/// The record named `mark` in a line of a job's output. `None` if there is none, `Some(None)` if it is damaged.
pub(crate) fn record_in<T: serde::de::DeserializeOwned>(line: &[u8], mark: &str) -> Option<Option<T>> {
    let start = memchr::memmem::find(line, format!(r#"{{"record":"{mark}""#).as_bytes())?;
    Some(serde_json::Deserializer::from_slice(&line[start..]).into_iter().next().and_then(|it| it.ok()))
}
