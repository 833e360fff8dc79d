//! What the unit tests share.

use std::path::Path;

use proptest::test_runner::{Config, RngSeed};

use crate::model::pci::PciAddress;
use crate::model::{Attachment, Cpu, Environment, Gpu, Hardware, Id, IdSet, Node, Numa, NumaId, Vendor};
use crate::site::search::Search;

/// The same cases on every run. PROPTEST_CASES and PROPTEST_RNG_SEED explore further.
pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub(crate) fn set<T: Id>(list: &str) -> IdSet<T> {
    list.parse().unwrap()
}

/// `NAME=VALUE` words.
pub(crate) fn environment(words: &str) -> Environment {
    words.split_whitespace().map(|word| word.split_once('=').unwrap()).collect()
}

pub(crate) fn site_hardware(profile: &str, kind: &str) -> Hardware {
    Search::new(&Environment::default()).load(&[profile.into()]).unwrap().kinds[kind].hardware()
}

/// Each has 16 cores.
pub(crate) fn four_numa_nodes() -> Hardware {
    site_hardware("perlmutter", "gpu")
}

/// The names in a page's headings of the form ``## `name` ``.
pub(crate) fn manual_entries(page: &str) -> Vec<String> {
    let text = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(page)).unwrap();
    text.lines().filter_map(|line| Some(line.strip_prefix("## `")?.strip_suffix('`')?.into())).collect()
}

/// Hardware whose GPUs are all of one vendor, as a node.
pub(crate) fn node_of(hardware: &Hardware) -> Node {
    Node::new(hardware.clone(), hardware.vendors().pop())
}

/// Eight NUMA nodes of 16 cores, of which 3, 1, 7 and 5 have two GPUs each.
pub(crate) fn dgx_a100() -> Hardware {
    let numa = |id: usize| Numa {
        id: NumaId(id),
        cpus: (16 * id..16 * (id + 1)).map(Cpu).collect(),
        has_memory: true,
        bytes: None,
        distances: Vec::new(),
    };
    let gpu = |id| Gpu::new(Vendor::Nvidia, Attachment { near: numa(id).cpus, ..Attachment::default() });
    Hardware {
        cores: (0..128).map(|core| [Cpu(core)].into_iter().collect()).collect(),
        numa: (0..8).map(numa).collect(),
        gpus: [3, 3, 1, 1, 7, 7, 5, 5].map(gpu).into(),
        ..Hardware::default()
    }
}

/// The node of tests/testbed/twin-current: four NUMA nodes of four cores with two threads, and GPU g beside node 3 - g.
pub(crate) fn small_node() -> Hardware {
    let cpus = |first: usize, count: usize| (first..first + count).map(Cpu).collect();
    let numa =
        |id| Numa { id: NumaId(id), cpus: cpus(8 * id, 8), has_memory: true, bytes: None, distances: Vec::new() };
    let gpu = |index: usize| {
        let pci = Some(PciAddress { domain: 0, bus: index as u8 + 1, device: 0, function: 0 });
        Gpu::new(Vendor::Nvidia, Attachment { pci, near: numa(3 - index).cpus, ..Attachment::default() })
    };
    Hardware {
        cores: (0..16).map(|core| cpus(2 * core, 2)).collect(),
        numa: (0..4).map(numa).collect(),
        gpus: (0..4).map(gpu).collect(),
        ..Hardware::default()
    }
}
