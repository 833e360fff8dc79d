//! Other projects' dumps of real machines, and hwloc as a second opinion.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::needs::{self, require};
use crate::support::tree::Tree;
use crate::support::{Sandbox, assert_has, items, numbers, run, spaced, text};

fn files(folder: &str) -> Vec<PathBuf> {
    let Some(data) = needs::data() else { return Vec::new() };
    let files: Vec<_> = data.join(folder).read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    assert!(!files.is_empty());
    files
}

/// The CPUs of the NUMA nodes beside a PCI device, by hwloc's own tool.
fn near(dump: &Path, pci: &str) -> Vec<usize> {
    let calc = format!("hwloc-calc -i '{}'", dump.display());
    let line = format!(
        "for type in group numanode package; do
            domain=$({calc} pci={pci} --intersect $type 2>/dev/null) && [ -n \"$domain\" ] && break
        done
        {calc} $type:$domain --intersect pu --physical-output"
    );
    numbers(run(&line).ok())
}

#[test]
fn every_dump_is_planned_near_evenly_and_without_a_shared_core() {
    require!(needs::hwloc(), needs::programs("hwloc-calc"));
    let dumps = files("topologies");
    let mut ranks_seen = 0;
    for dump in &dumps {
        for vendor in ["nvidia", "amd"] {
            let plan = |options: &str| {
                run(&format!("gpurun plan --json --vendor {vendor} --topology '{}' {options}", dump.display())).plan()
            };
            let count = plan("").gpus().split(' ').filter(|gpu| *gpu != "-").count();
            let mut homes = BTreeMap::new();
            for ranks in [count / 2, count.max(1) - 1, count, count + 1, count * 3 / 2, 2 * count, 3 * count] {
                if ranks == 0 || count == 0 {
                    continue;
                }
                let plan = plan(&format!("--ranks {ranks} --smt"));
                let (mut loads, mut cpus) = (vec![0; count], Vec::new());
                let case = format!("{} {vendor} {ranks}: {} on {}", dump.display(), plan.gpus(), plan.cpus());
                for rank in items(&plan.0["ranks"]) {
                    let gpu = &rank["gpus"][0];
                    let own = numbers(&text(&rank["cpus"]));
                    let home = homes.entry(text(&gpu["pci"])).or_insert_with_key(|pci| near(dump, pci));
                    assert!(!own.is_empty(), "a rank has no CPU: {case}");
                    assert!(own.iter().all(|cpu| home.contains(cpu)), "a rank is far: {case}");
                    assert!(own.iter().all(|cpu| !cpus.contains(cpu)), "a CPU is shared: {case}");
                    loads[gpu["index"].as_u64().unwrap() as usize] += 1;
                    cpus.extend(own);
                }
                assert_eq!(loads.iter().sum::<usize>(), ranks, "{case}");
                ranks_seen += ranks;
                assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "{case}");
                assert_eq!(plan.codes(), if ranks < count { "gpu-idle" } else { "" }, "{case}");
            }
        }
    }
    assert!(dumps.is_empty() || ranks_seen > 0, "no dump has a GPU");
}

#[test]
fn each_dump_has_the_gpus_that_it_is_known_for() {
    require!(needs::hwloc());
    let Some(data) = needs::data() else { return };
    for (dump, pointer, expected) in [
        ("azure-hbv4-nogpu", "/gpus/0/index", "-"),
        ("lassen-v100", "/memory/nodes", "0 0 8 8"),
        ("dell-xe8640-4xh100", "/memory/nodes", "3 1 7 5"),
        ("tioga-mi250x", "/nic", "cxi0 cxi0 cxi1 cxi1 cxi2 cxi2 cxi3 cxi3"),
        ("corona-mi50", "/gpus/0/vendor", &spaced(["amd"; 8])),
        ("tuolumne-mi300a-cpx", "/memory/nodes", &spaced((0..24).map(|gpu| gpu / 6))),
    ] {
        let plan =
            run(&format!("gpurun plan --json --order gpu --topology '{}/topologies/{dump}.xml'", data.display()))
                .plan();
        assert_eq!(plan.column(pointer), expected, "{dump}");
    }
}

#[test]
fn the_sites_nodes_agree_with_dumps_of_that_hardware() {
    require!(needs::hwloc());
    let Some(data) = needs::data() else { return };
    for (profile, kind, dump) in [
        ("frontier", "ex235a", "tioga-mi250x"),
        ("lumi", "ex235a", "tioga-mi250x"),
        ("tuolumne", "spx", "tuolumne-mi300a-spx"),
        ("tuolumne", "cpx", "tuolumne-mi300a-cpx"),
    ] {
        let dump = format!("--topology '{}/topologies/{dump}.xml'", data.display());
        assert_has(run(&format!("gpurun profile check {profile} {dump}")).quiet(), &[&format!("`{kind}`")]);
        // Two cores a rank show each GPU's L3 group. The dump is read without the profile, which could only agree.
        let shape =
            "--json --order gpu --cores 2 --smt --allowed-cpus 2-5,10-13,18-21,26-29,34-37,42-45,50-53,58-61,66-69";
        let shape = format!("{shape},74-77,82-85,90-93,98-101,106-109,114-117,122-125");
        let described = run(&format!("gpurun plan -p {profile} --node {kind} {shape}")).plan();
        let dumped = run(&format!("gpurun plan {dump} {shape}")).plan();
        for pointer in ["/cpus", "/gpus/0/pci", "/nic", "/memory/nodes"] {
            assert_eq!(described.column(pointer), dumped.column(pointer), "{profile} {kind}");
        }
        assert_eq!(described.0.get("unified_memory").unwrap(), &dumped.0["unified_memory"]);
    }
}

#[test]
fn init_on_a_dump_passes_check_and_plans_as_the_dump_does() {
    require!(needs::hwloc());
    for dump in files("topologies") {
        let sandbox = Sandbox::new();
        let dump = format!("--topology '{}'", dump.display());
        sandbox
            .run(&format!(
                "gpurun profile init {dump} >p.toml; gpurun profile check p.toml; gpurun profile check p.toml {dump}"
            ))
            .quiet();
        for options in ["", "--ranks 3 --smt", "--ranks 12 --mem-bind bind --order gpu"] {
            let ranks = |node: &str| {
                let mut ranks = sandbox.run(&format!("gpurun plan --json {node} {options}")).plan().0["ranks"].take();
                // The profile rounds the sizes of memories.
                for rank in ranks.as_array_mut().unwrap() {
                    rank["memory_share_bytes"] = Value::Null;
                }
                ranks
            };
            assert_eq!(ranks("-p p.toml"), ranks(&dump), "{dump} {options}");
        }
    }
}

#[test]
fn cores_l3_groups_and_numa_nodes_equal_hwlocs() {
    require!(needs::hwloc(), needs::programs("bzip2"));
    let verdict = |sandbox: &Sandbox, options| sandbox.run(&format!("gpurun doctor --json {options}")).check("hwloc");
    assert_eq!(verdict(&Sandbox::new(), "")["status"], "ok");
    for archive in files("sysfs") {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("mkdir t; tar -xf '{}' -C t --strip-components=1", archive.display())).ok();
        let verdict = verdict(&sandbox, "--sysroot t");
        assert_eq!(verdict["status"], "ok", "{}: {verdict}", archive.display());
        sandbox.run("gpurun plan --sysroot t --ranks 2 --mem-bind bind").ok();
    }
}

#[test]
fn kfd_trees_give_rocrs_order_and_partitions() {
    let Some(data) = needs::data() else { return };
    let cards = |archive: &str| {
        let sandbox = Sandbox::new();
        Tree::at(sandbox.path("t")).cpus(&[64], 0, 1);
        let line = format!(
            "mkdir -p t/sys/class/kfd/kfd/topology t/dev/dri; touch t/dev/dri/renderD{{128..255}}
            tar -xf '{}/kfd/{archive}.tar.gz' -C t/sys/class/kfd/kfd/topology
            gpurun plan --json --sysroot t --order gpu",
            data.display()
        );
        sandbox.run(&line).plan().column("/gpus/0/pci")
    };
    assert_eq!(
        cards("mi210"),
        spaced(["63", "43", "03", "26", "e3", "c3", "83", "a3"].map(|bus| format!("0000:{bus}:00.0")))
    );
    let partitions = cards("mi300-cpx");
    let partitions: Vec<_> = partitions.split(' ').collect();
    let packages: Vec<_> = partitions.chunk_by(|a, b| a == b).collect();
    assert_eq!((packages[0][0], packages[0].len()), ("0000:05:00.0", 8));
    // The tree ends one partition short of its last package.
    assert_eq!(spaced(packages.iter().map(|package| package.len())), "8 8 8 8 8 8 8 7");
}

#[test]
fn a_dump_as_people_save_it_reads_and_another_file_is_refused() {
    require!(needs::hwloc(), needs::programs("lstopo-no-graphics"));
    let sandbox = Sandbox::new();
    sandbox.run("lstopo-no-graphics -i 'package:2 numa:1 l3:2 core:2 pu:2' n.xml").ok();
    sandbox.write("saved.xml", format!("\u{feff}{}", sandbox.read("n.xml").replace('\n', "\r\n")));
    assert_eq!(sandbox.run("gpurun plan --topology saved.xml --ranks 2 --smt --json").plan().cpus(), "0-7 8-15");
    for line in ["head -c 900 n.xml >bad.xml", "echo text >bad.xml", "rm bad.xml"] {
        sandbox.run(&format!("{line}; gpurun plan --topology bad.xml")).refused(125, &["bad.xml", "lstopo"]);
    }
}

#[test]
fn the_probe_names_a_dump_that_is_missing_or_too_large() {
    require!(needs::hwloc());
    for (file, cause) in [("nosuch.xml", "No such file"), ("/dev/zero", "over the limit of 64 MiB")] {
        let ran = run(&format!("gpurun-probe hwloc {file}"));
        ran.exits(1);
        assert_has(&ran.err, &[&format!("cannot read {file}: "), cause, "lstopo"]);
    }
}
