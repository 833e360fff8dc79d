//! The variables that filter GPUs: reading the inherited ones as each runtime would, and writing a rank's own.

mod amd;
mod grid_engine;
mod intel;
mod nvidia;
#[cfg(test)]
mod tests;

use std::ffi::OsString;

use self::grid_engine::Granted;
use self::intel::HIERARCHY;
use super::Context;
use crate::config::changes::Changes;
use crate::model::variables::GPU_FILTERS;
use crate::model::{
    AmdSelect, Code, Environment, GpuGrant, GpuIndex, GpuSet, Node, Ordinal, Placement, Scope, Vendor, VisibleGpu,
    Warnings,
};
use crate::program::script::GpuList;

/// The inherited variables, as the runtime would read them.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub visible: Vec<VisibleGpu>,
    /// The variable, and its entry, that named something out of reach.
    pub unreachable: Option<(&'static str, String)>,
}

/// How a choice of GPUs is to be written.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SelectOptions<'a> {
    /// Select AMD GPUs through HIP's variable alone.
    pub hip_only: bool,
    /// The value that ZE_FLAT_DEVICE_HIERARCHY will have.
    pub hierarchy: Option<&'a str>,
}

/// Variables to set, or to remove.
pub(crate) type Selection = Vec<(&'static str, Option<String>)>;

/// The two differ where a list is spelt loosely, where Grid Engine alone names the GPUs, and where Slurm has written one list
/// into every vendor's variable, by which HIP then filters twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    /// What the launcher meant to grant.
    Intended,
    /// What the runtime will make of it.
    Literal,
}

/// Launchers' ways of saying "no GPU".
fn means_none(entry: &str) -> bool {
    matches!(entry, "" | "-1" | "NoDevFiles")
}

/// The GPUs that the inherited variables grant.
pub(crate) fn inherited(node: &Node, env: &Environment, warnings: &mut Warnings) -> Vec<VisibleGpu> {
    let listing = listing(node, env, Reading::Intended);
    if let Some(visible) =
        listing.unreachable.as_ref().and_then(|(variable, _)| by_numbers_on_node(node, env.text(variable)?))
    {
        return visible;
    }
    if let Some((variable, entry)) = listing.unreachable {
        let message = format!(
            "the inherited {variable} has an invalid entry, `{entry}`: it is a duplicate, mixes indices with UUIDs, or \
             is not one of the {} GPUs that this process can access. gpurun will use only {} of the listed GPUs. \
             Correct the variable, or unset it before you run the launcher",
            node.accessible_gpus().len(),
            listing.visible.len()
        );
        warnings.add(Code::GpuUnreachable, Scope::Rank, message);
    }
    if let Granted::Unreadable(variable) = grid_engine::granted(node, env) {
        let message = format!(
            "cannot read {variable}=\"{}\" as a list of this node's GPUs (expected entries such as 0 or gpu0), so \
             ranks may use a GPU that Grid Engine did not allocate. Set CUDA_VISIBLE_DEVICES (AMD: \
             ROCR_VISIBLE_DEVICES) to the allocated GPUs before you run gpurun",
            env.text(variable).unwrap_or_default()
        );
        warnings.add(Code::GpuUnreachable, Scope::Node, message);
    }
    listing.visible
}

/// A launcher may number GPUs for the whole node inside a device cgroup, where the runtime counts only those within reach.
fn by_numbers_on_node(node: &Node, list: &str) -> Option<Vec<VisibleGpu>> {
    let listed = list.split(',').map(|entry| entry.parse().ok()).collect::<Option<Vec<GpuIndex>>>()?;
    let reachable = listing(node, &Environment::default(), Reading::Intended).visible;
    let names_exactly_those = listed.len() == reachable.len() && reachable.iter().all(|it| listed.contains(&it.gpu));
    names_exactly_those
        .then(|| listed.iter().filter_map(|&gpu| reachable.iter().find(|it| it.gpu == gpu).cloned()).collect())
}

pub(crate) fn listing(node: &Node, env: &Environment, reading: Reading) -> Listing {
    let mut listing = match node.vendor() {
        Some(Vendor::Nvidia) => nvidia::listing(node, env, reading),
        Some(Vendor::Amd) => amd::listing(node, env, reading),
        Some(Vendor::Intel) => intel::listing(node, env),
        None => {
            let names_one = |name| Some((name, env.text(name).filter(|list| !means_none(list))?.into()));
            Listing { visible: Vec::new(), unreachable: GPU_FILTERS.into_iter().find_map(names_one) }
        }
    };
    if reading == Reading::Intended
        && let Granted::Only(gpus) = grid_engine::granted(node, env)
    {
        listing.visible.retain(|visible| gpus.contains(visible.gpu));
    }
    listing
}

/// The GPUs that the runtime will show a program whose command sets these `lists` on top of `env`.
pub(crate) fn under(lists: &[GpuList], node: &Node, env: &Environment) -> GpuSet {
    let mut env = env.clone();
    for GpuList { variable, value, .. } in lists {
        env.unset(variable);
        value.iter().for_each(|value| env.push(variable, value));
    }
    listing(node, &env, Reading::Literal).visible.iter().map(|visible| visible.gpu).collect()
}

/// Makes the changes that show the program the GPUs of its placement.
pub(crate) fn show(context: &Context<'_>, placement: &Placement, changes: &mut Changes, warnings: &mut Warnings) {
    let Context { env, node, grant, config, .. } = context;
    for name in GPU_FILTERS {
        changes.keep_inherited(name);
    }
    let named = |gpu| grant.gpus.visible.iter().find(|visible| visible.gpu == gpu);
    // A list that is kept is written afresh if the runtime would misread it, and by UUID under a daemon of gpurun's own.
    let is_rewritten =
        || context.mps_directories.contains_key(&placement.local_rank) || is_misread(node, env, &grant.gpus);
    let kept = || is_rewritten().then(|| grant.gpus.list());
    let Some(shown) = placement.shown.clone().or_else(kept) else { return };
    let shown: Vec<_> = shown.iter().copied().filter_map(named).collect();
    let options = SelectOptions {
        hip_only: config.intent().placement.amd_select == AmdSelect::Hip,
        hierarchy: changes.get(HIERARCHY, env).and_then(|value| value.to_str()),
    };
    for (name, value) in select(node, &shown, options) {
        let value = value.map(OsString::from);
        if changes.is_set_by_user(name) && changes.get(name, env) != value.as_deref() {
            let message = format!(
                "the command line overrides {name}, so the program may not take the GPU that its cores and \
                 NIC were chosen for. Use --gpu-map, --visible or --amd-select instead"
            );
            warnings.add(Code::GpuOverridden, Scope::Job, message);
        }
        changes.set_for_placement(name, value);
    }
}

/// Whether the inherited variables clearly mean the `granted` GPUs, and the runtime would show others.
fn is_misread(node: &Node, env: &Environment, granted: &GpuGrant) -> bool {
    let gpus = |listing: &Listing| listing.visible.iter().map(|visible| visible.gpu).collect::<Vec<_>>();
    let meant = listing(node, env, Reading::Intended);
    meant.unreachable.is_none()
        && gpus(&meant) == granted.list()
        && gpus(&listing(node, env, Reading::Literal)) != granted.list()
}

/// The variables that show a program exactly `chosen`. The competing ones go: HIP would filter a second time.
pub(crate) fn select(node: &Node, chosen: &[&VisibleGpu], options: SelectOptions<'_>) -> Selection {
    let mut selection = match node.vendor() {
        Some(Vendor::Nvidia) => nvidia::select(chosen),
        Some(Vendor::Amd) => amd::select(node, chosen, options),
        Some(Vendor::Intel) => intel::select(node, chosen, options),
        None => return Selection::new(),
    };
    for name in GPU_FILTERS {
        // Another vendor's variable still guards that vendor's GPUs.
        let is_another_vendors = node.other_vendors().iter().any(|vendor| vendor.variables().contains(&name));
        if !is_another_vendors && selection.iter().all(|(set, _)| *set != name) {
            selection.push((name, None));
        }
    }
    selection
}

/// The accessible GPUs, grouped by card.
fn cards(node: &Node) -> Vec<Vec<GpuIndex>> {
    let pci = |index: &GpuIndex| node.gpu(*index).attachment.pci;
    node.accessible_gpus().chunk_by(|a, b| pci(a).is_some() && pci(a) == pci(b)).map(<[_]>::to_vec).collect()
}

fn names(chosen: &[&VisibleGpu]) -> Option<String> {
    Some(crate::model::text::join(chosen.iter().map(|visible| &visible.name), ","))
}

/// The one of `among` whose UUID starts with `entry`.
fn by_uuid(node: &Node, among: impl Iterator<Item = GpuIndex>, entry: &str) -> Option<GpuIndex> {
    let begins = |uuid: &str| uuid.get(..entry.len()).is_some_and(|start| start.eq_ignore_ascii_case(entry));
    let mut matches = among.filter(|&index| node.gpu(index).uuid.as_deref().is_some_and(begins));
    match (matches.next(), matches.next()) {
        (only, None) => only,
        _ => None,
    }
}

impl Listing {
    /// Reads a list as CUDA, ROCr and HIP do: in order, up to the first entry that is invalid or repeated.
    fn filter(variable: &'static str, list: &str, find: impl Fn(&str) -> Option<VisibleGpu>) -> Self {
        let mut listing = Self::default();
        for entry in list.split(',').map(str::trim) {
            match find(entry).filter(|new| listing.visible.iter().all(|old| old.gpu != new.gpu)) {
                Some(visible) => listing.visible.push(visible),
                None if means_none(entry) => break,
                None => return Self { unreachable: Some((variable, entry.into())), ..listing },
            }
        }
        listing
    }
}

/// `among[entry]`, if `entry` is a plain number.
fn by_ordinal<'a, T>(among: &'a [T], entry: &str) -> Option<&'a T> {
    among.get(entry.parse::<Ordinal>().ok()?.0)
}
