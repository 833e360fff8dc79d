//! Grid Engine's grant of an RSMAP resource: `SGE_HGR_gpu="0 2"`. Many sites leave it to the job to set a GPU variable from that.

use crate::model::variables::GRID_ENGINE_GPUS;
use crate::model::{AmdSelect, Environment, GpuIndex, GpuSet, Node};

pub(super) enum Granted {
    /// Grid Engine has no say, or a GPU variable or a device cgroup already enforces it.
    AllInReach,
    Only(GpuSet),
    /// The variable's ids are the administrator's own, and do not tell which GPUs they stand for.
    Unreadable(&'static str),
}

pub(super) fn granted(node: &Node, env: &Environment) -> Granted {
    let Some((variable, list)) = GRID_ENGINE_GPUS.iter().find_map(|&name| Some((name, env.filled(name)?))) else {
        return Granted::AllInReach;
    };
    // Where GPUs are shared, an id is listed once for each share.
    let mut ids: Vec<_> = list.split_whitespace().collect();
    ids.sort_unstable();
    ids.dedup();
    let in_reach = node.accessible_gpus();
    let is_filtered =
        node.vendor().is_some_and(|vendor| vendor.filters(AmdSelect::Rocr).iter().any(|name| env.has(name)));
    if ids.is_empty() || ids.len() >= in_reach.len() || is_filtered {
        return Granted::AllInReach;
    }
    let gpu = |id: &str| {
        let gpu: GpuIndex = id.to_ascii_lowercase().trim_start_matches("gpu").parse().ok()?;
        in_reach.contains(&gpu).then_some(gpu)
    };
    ids.into_iter().map(gpu).collect::<Option<_>>().map_or(Granted::Unreadable(variable), Granted::Only)
}
