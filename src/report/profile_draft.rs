//! The text of a first profile, and of each kind of node in it.

use std::collections::BTreeMap;

use toml::Value;

use crate::config::profile::document::FORMAT;
use crate::discover::dump::Dump;
use crate::model::text::{join, printable};
use crate::model::{Attachment, CpuSet, CpuUnit, Hardware, LauncherKind, PortSpeeds};

/// What the node that `profile init` runs on tells of its site. A dump tells none of it.
#[derive(Default)]
pub(crate) struct SiteDetails<'a> {
    pub host: Option<&'a str>,
    /// Slurm's name for the machine.
    pub cluster: Option<&'a str>,
    pub launcher: Option<LauncherKind>,
    pub cpu_unit: Option<CpuUnit>,
}

impl SiteDetails<'_> {
    fn detect(&self) -> String {
        let like_this = |host: &str| host.replace(|c: char| c.is_ascii_digit(), "?");
        [key("host", self.host.map(like_this), "node*"), key("env.SLURM_CLUSTER_NAME", self.cluster, "mycluster")]
            .join("\n")
    }
}

/// The line for a key, which is a comment with an example if the value is unknown.
fn key(name: &str, value: Option<impl ToString>, example: &str) -> String {
    value.map_or_else(|| format!("# {name} = {}", quoted(example)), |value| format!("{name} = {}", quoted(value)))
}

/// A commented profile that holds the tables of `kinds`.
pub(crate) fn profile(kinds: &str, description: &str, site: &SiteDetails<'_>) -> String {
    format!(
        r#"# Written by `gpurun profile init`. After editing, run `gpurun profile check` and `gpurun plan` on it.
format = {FORMAT}
description = {description}
# For GPU-aware MPI and its choice of NIC on an HPE Cray EX system:
# extends = ["cray-mpich"]

# Ranks take the fastest ports. To keep them off one that is as fast, but is for storage or management:
# exclude-nics = ["mlx5_1"]

# Any one of these signs selects the profile, once it lies in GPURUN_PROFILE_PATH or /etc/gpurun/profiles.
# Only `host` shows outside jobs, as to a health check, so make it fit all of your nodes.
[detect]
{detect}

# For the line that `gpurun plan` tells users to type.
[launch]
# Which launcher do they use: "slurm", "flux" or "pals"?
{launcher}
# Does `srun -c` count each "core" or each "thread"? It is "core" if `srun -n1 -c2 gpurun where` shows two cores.
# Without SMT, both mean the same.
{cpu_unit}

[placement]
# To number ranks along the GPUs rather than along the CPUs:
# order = "gpu"

{kinds}
# A variable for every job, which yields to one that the user exports:
# [env.OMP_STACKSIZE]
# value = "64M"
# why = "The site's Fortran codes keep large arrays on the stack."
"#,
        description = quoted(description),
        detect = site.detect(),
        launcher = key("launcher", site.launcher, "slurm"),
        cpu_unit = key("cpu-unit", site.cpu_unit, "thread"),
    )
}

/// The table `[node.NAME]`. What the dump leaves out goes above it, as comments.
pub(crate) fn kind(name: &str, Dump { hardware: node, speeds, gaps }: &Dump) -> String {
    let (regular, siblings, odd) = core_pattern(node);
    let odd =
        if odd.is_empty() { String::new() } else { format!("odd-cores = [{}]\n", join(odd.iter().map(quoted), ", ")) };
    format!(
        r#"{gaps}[node.{name}]
# Each core's first thread, and what to add to its number for each further thread.
cores = "{regular}"
siblings = {siblings:?}
{odd}# Cores that the site keeps for the system:
# reserved-cpus = "{first}"
unified-memory = {unified}
l3 = [{l3}]
numa = {numa}
# In the order of the vendor's runtime. `l3` names the cores to prefer; the kernel knows only the NUMA node.
gpus = {gpus}
nics = {nics}
"#,
        gaps = join(gaps.iter().map(|gap| format!("# Note: {}\n", printable(gap))), ""),
        name = toml_writer::ToTomlKey::to_toml_key(name),
        first = regular.first().unwrap_or_default(),
        unified = node.unified_memory,
        l3 = join(node.l3.iter().map(|group| quoted(node.core_names(group))), ", "),
        numa = tables(numa(node)),
        gpus = tables(gpus(node)),
        nics = tables(nics(node, speeds)),
    )
}

/// A TOML string. Names from a dump or a driver may hold any character.
fn quoted(text: impl ToString) -> Value {
    Value::String(text.to_string())
}

/// The first threads of the cores that follow the commonest pattern, that pattern, and the other cores.
fn core_pattern(node: &Hardware) -> (CpuSet, Vec<usize>, Vec<&CpuSet>) {
    let offsets = |core: &CpuSet| core.iter().skip(1).map(|cpu| cpu.0 - core.first().unwrap_or_default().0).collect();
    let mut patterns: BTreeMap<Vec<usize>, usize> = BTreeMap::new();
    for core in &node.cores {
        *patterns.entry(offsets(core)).or_default() += 1;
    }
    let commonest = patterns.into_iter().max_by_key(|(_, cores)| *cores).unwrap_or_default().0;
    let (regular, odd): (Vec<_>, _) = node.cores.iter().partition(|core| offsets(core) == commonest);
    (regular.iter().filter_map(|core| core.first()).collect(), commonest, odd)
}

type Keys = Vec<Option<String>>;

fn tables(rows: impl Iterator<Item = Keys>) -> String {
    let rows = join(rows.map(|keys| format!("    {{ {} }},\n", join(keys.iter().flatten(), ", "))), "");
    if rows.is_empty() { "[]".into() } else { format!("[\n{rows}]") }
}

fn numa(node: &Hardware) -> impl Iterator<Item = Keys> {
    node.numa.iter().map(|numa| {
        let bytes = if numa.has_memory { numa.bytes } else { Some(0) };
        vec![
            Some(format!("id = {}, cpus = \"{}\"", numa.id, node.core_names(&numa.cpus))),
            bytes.map(|bytes| format!("memory-gib = {:.3}", bytes as f64 / f64::from(1 << 30))),
            (!numa.distances.is_empty()).then(|| format!("distances = {:?}", numa.distances)),
        ]
    })
}

fn place(node: &Hardware, attachment: &Attachment) -> Keys {
    let Attachment { near, bridges, .. } = attachment;
    vec![
        (!near.is_empty()).then(|| format!("numa = \"{}\"", node.numa_of(near))),
        (!bridges.is_empty()).then(|| format!("bridges = [{}]", join(bridges.iter().map(quoted), ", "))),
    ]
}

fn gpus(node: &Hardware) -> impl Iterator<Item = Keys> {
    node.cards().map(|card| {
        let attachment = &card[0].attachment;
        let own = vec![
            Some(format!("vendor = \"{}\"", card[0].vendor)),
            attachment.pci.map(|pci| format!("pci = \"{pci}\"")),
            (card.len() > 1).then(|| format!("partitions = {}", card.len())),
            (!attachment.closest.is_empty()).then(|| format!("l3 = \"{}\"", node.core_names(&attachment.closest))),
        ];
        [own, place(node, attachment)].concat()
    })
}

fn nics(node: &Hardware, speeds: &PortSpeeds) -> impl Iterator<Item = Keys> {
    node.nics.iter().map(|nic| {
        let own = vec![
            Some(format!("name = {}, fabric = \"{}\"", quoted(&nic.name), nic.fabric)),
            (nic.port != 1).then(|| format!("port = {}", nic.port)),
            speeds.get(nic).map(|gbps| format!("gbps = {gbps}")),
            (!nic.active).then(|| "active = false".into()),
        ];
        [own, place(node, &nic.attachment)].concat()
    })
}
