//! Where one process is, as the kernel and the GPU variables have it.
//! `where` and `--report` print it, and `audit` reads it.

mod line;
mod runtime;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(crate) use self::line::{MARK, pair};
pub(crate) use self::runtime::{RuntimeStatus, RuntimeView};
use super::json::shown_changes;
use super::program::Recognised;
use crate::config::cray_mpich;
use crate::model::pci::PciAddress;
use crate::model::{
    CpuSet, Environment, Fabric, GlobalRank, GpuIndex, Grant, LocalRank, Memory, Nic, Node, NumaSet, Rank, variables,
};
use crate::pipeline::{Launch, Setup};
use crate::plan::{self, nic};
use crate::render::exported::OuterPlacement;
use crate::render::gpu::{self, Reading};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "record", rename = "gpurun-where")]
pub(crate) struct Whereabouts {
    pub host: String,
    /// The job and its step.
    pub job: String,
    pub launcher: String,
    pub rank: Option<GlobalRank>,
    pub size: Option<usize>,
    pub local_rank: LocalRank,
    pub local_size: Option<usize>,
    pub cpus: CpuSet,
    /// The cores that `cpus` touch, each named by its first thread.
    pub cores: CpuSet,
    pub numa: NumaSet,
    pub memory: Memory,
    /// Those that the runtime shows, in its order, numbered as on the whole node.
    pub visible: Vec<GpuIndex>,
    /// Those that it is to use: gpurun's choice if there was one, else all that it sees.
    pub gpus: Vec<GpuIndex>,
    pub gpus_chosen: bool,
    /// Whether gpurun was asked to give it no GPU.
    #[serde(default)]
    pub cpu_rank: bool,
    /// Whether gpurun placed it, and whether gpurun wrote this before the program started.
    #[serde(default)]
    pub placed: bool,
    #[serde(default)]
    pub report: bool,
    pub gpu_pci: Vec<PciAddress>,
    pub gpu_numa: NumaSet,
    pub gpu_far: bool,
    /// How many GPUs the node has, and how many of them are the step's.
    pub node_gpus: usize,
    pub granted_gpus: Option<usize>,
    pub nics: Vec<String>,
    /// The variable that chose them. Without one, the library chooses and `nics` only names the nearest.
    pub nics_by: Option<String>,
    pub nic_far: bool,
    /// Only under `where --runtime`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Box<RuntimeView>>,
    pub env: BTreeMap<String, String>,
}

impl Whereabouts {
    pub(crate) fn of(
        setup: &Setup,
        rank: &Rank,
        grant: &Grant,
        env: &Environment,
        cpus: &CpuSet,
        memory: &Memory,
    ) -> Self {
        let host = &setup.process.host;
        let node = &setup.node;
        let granted_gpus = grant.gpus_of_step;
        let outer = OuterPlacement::read(env, rank, cpus);
        let visible: Vec<_> = gpu::listing(node, env, Reading::Literal).visible.iter().map(|it| it.gpu).collect();
        let chosen = outer.as_ref().map(|outer| outer.gpus.iter().collect::<Vec<_>>());
        let chosen = chosen.filter(|gpus| !gpus.is_empty() && gpus.iter().all(|gpu| visible.contains(gpu)));
        let gpus_chosen = chosen.is_some();
        let gpus = chosen.unwrap_or_else(|| visible.clone());
        let attachments = || gpus.iter().map(|&gpu| &node.gpu(gpu).attachment);

        let pinned = pinned_nics(node, env, rank.local);
        let nearest = || match outer.as_ref().filter(|outer| !outer.nics.is_empty()) {
            Some(outer) => outer.nics.clone(),
            None => nic::alone(node, &gpus, cpus, rank.local).into_iter().map(|nic| nic.name).collect(),
        };
        let numa = node.numa_of(cpus);
        let text = env.iter().filter_map(|(name, value)| Some((name.to_str()?, value)));
        Self {
            host: host.into(),
            job: rank.job_and_step(),
            launcher: rank.launcher.to_string(),
            rank: rank.global,
            size: rank.size,
            local_rank: rank.local,
            local_size: rank.local_size,
            cpus: cpus.clone(),
            cores: node.core_names(cpus),
            memory: Memory {
                policy: memory.policy,
                nodes: if memory.nodes.is_empty() { &numa } else { &memory.nodes }.clone(),
            },
            numa,
            gpu_pci: attachments().filter_map(|it| it.pci).collect(),
            gpu_numa: node.numa_of(&CpuSet::union(attachments().map(|it| &it.near))),
            gpu_far: plan::is_far(node, &gpus, cpus) && !outer.as_ref().is_some_and(|it| it.has_extra_far_cores),
            cpu_rank: outer.as_ref().is_some_and(|outer| outer.is_cpu_rank),
            placed: outer.is_some(),
            report: false,
            node_gpus: node.gpus.len(),
            granted_gpus: outer.as_ref().map_or(granted_gpus, |outer| outer.gpus_of_step),
            nics: pinned.as_ref().map_or_else(nearest, |(_, nics)| nics.iter().map(|it| it.name.clone()).collect()),
            nic_far: pinned
                .as_ref()
                .is_some_and(|(_, nics)| nics.iter().all(|it| !it.is_usable() || nic::is_far(node, it, &gpus, cpus))),
            nics_by: pinned.map(|(variable, _)| variable.into()),
            env: text
                .filter(|(name, _)| variables::is_tuning(name))
                .map(|(name, value)| (name.into(), value.to_string_lossy().into()))
                .collect(),
            runtime: None,
            visible,
            gpus_chosen,
            gpus,
        }
    }

    /// What `gpurun where` would print as the program of a launch.
    pub(crate) fn after_launch(launch: &Launch) -> Self {
        let Launch { setup, rank, grant, .. } = launch;
        let (placement, _) = launch.mine();
        Self { report: true, ..Self::of(setup, rank, grant, &launch.environment(), &placement.cpus, &placement.memory) }
    }
}

/// For `--report` and `--dry-run`: the whereabouts, and what else changed.
pub(crate) fn of_launch(launch: &Launch) -> String {
    let whereabouts = Whereabouts::after_launch(launch);
    let (_, spec) = launch.mine();
    let others =
        shown_changes(spec).filter(|(name, _)| !variables::is_tuning(name)).map(|(name, change)| match &change.value {
            Some(value) => pair(&format!("set.{name}"), &value.to_string_lossy()),
            None => pair("unset", name),
        });
    let directories = spec.directories.iter().map(|it| pair("mkdir", &it.path.to_string_lossy()));
    let tool = spec.tool.iter().map(|word| pair("tool", &word.to_string_lossy()));
    let profile = pair("profile", &launch.setup.profile.name);
    let program = Recognised::of(launch);
    whereabouts.line(
        [profile]
            .into_iter()
            .chain(program.iter().flat_map(Recognised::words))
            .chain(others)
            .chain(directories)
            .chain(tool),
    )
}

/// The NICs that a variable ties this rank to, and that variable.
fn pinned_nics<'a>(node: &'a Node, env: &Environment, me: LocalRank) -> Option<(&'static str, Vec<&'a Nic>)> {
    const MAPPING: &str = "MPICH_OFI_NIC_MAPPING";
    let listed = |variable| {
        let names: Vec<_> = env.text(variable)?.split(',').filter_map(|device| device.split(':').next()).collect();
        Some((variable, node.nics.iter().filter(|nic| names.contains(&nic.name.as_str())).collect::<Vec<_>>()))
    };
    // `0:0,2;1:1,3` gives NIC 0 to local ranks 0 and 2.
    let mapped = || {
        let (Some("USER"), Some(mapping)) = (env.text(cray_mpich::VARIABLE), env.text(MAPPING)) else { return None };
        let mut entries = mapping.split(';').filter_map(|entry| entry.split_once(':'));
        let (nic, _) =
            entries.find(|(_, ranks)| ranks.parse().is_ok_and(|ranks: crate::model::IdSet<_>| ranks.contains(me)))?;
        Some((MAPPING, vec![node.nics.iter().filter(|nic| nic.fabric == Fabric::Slingshot).nth(nic.parse().ok()?)?]))
    };
    [listed("UCX_NET_DEVICES"), listed("FI_CXI_DEVICE_NAME"), listed("FI_EFA_IFACE"), mapped()]
        .into_iter()
        .flatten()
        .find(|(_, nics)| !nics.is_empty())
}
