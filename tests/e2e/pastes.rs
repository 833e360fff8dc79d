//! `plan --topology` on descriptions as people paste them. Those in tests/data/pastes are rebuilt after public reports.

use crate::support::needs::{self, require};
use crate::support::{Ran, Sandbox, assert_has, items, run, spaced, text};

const PASTES: &str = r#"p="$REPOSITORY/tests/data/pastes""#;

fn plan(file: &str) -> Ran {
    run(&format!("{PASTES}; gpurun plan --json --topology {file}"))
}

fn gaps(ran: &Ran) -> String {
    spaced(items(&ran.json()["notes"]).filter(|it| it["code"] == "topology-partial").map(|it| text(&it["message"])))
}

#[test]
fn what_a_paste_leaves_out_is_assumed_with_a_note() {
    for (name, cpus, numa, gap) in [
        ("two-numa-nodes.txt", "0-39 40-79", "0 0", "NUMA nodes 0-1 at once"),
        ("numa-nodes-without-gpu.txt", "12-23 36-47", "1 3", "omits NUMA nodes 0,2"),
        ("empty-affinity.txt", "0-2 3-5 6-11", "0 0 1", "no CPUs for NUMA nodes 1,"),
        ("nccl-without-cpus.xml", "0-7 8-15", "0 1", "no CPUs for NUMA nodes 0-1,"),
    ] {
        let ran = plan(&format!("$p/{name}"));
        assert_eq!([ran.plan().cpus(), ran.plan().column("/memory/nodes")], [cpus, numa], "{name}");
        assert_has(&gaps(&ran), &[gap]);
    }
    let line = text(&plan("$p/numa-nodes-without-gpu.txt").json()["launch_line"]);
    assert_has(&line, &["--gpus-per-node=2 --cpus-per-gpu=48"]);
}

#[test]
fn cells_that_have_run_together_are_parted_or_refused() {
    let edited = |edit: &str| plan(&format!("<(sed '{edit}' $p/glued-cells.txt)"));
    for edit in ["", r"s/NIC1\tNIC2\tCPU/NIC1NIC2CPU/", r"s/SYS\t0-19/SYS0-19/", r"s/0\t\tN/0N/", r"s/GPU0\t X /GPU0X/"]
    {
        let ran = edited(edit);
        assert_eq!([ran.plan().cpus(), ran.plan().column("/nic"), gaps(&ran)], ["0-19 20-39", "mlx5_1 mlx5_0", ""]);
    }
    for edit in [r"s/0-19\t0/0-190/", r"s/SYS\t20-39/NV120-39/"] {
        edited(edit).refused(125, &["have run together"]);
    }
}

#[test]
fn what_cannot_describe_a_node_is_named_with_what_to_give_instead() {
    plan("$p/cut-cpu-list.txt").refused(125, &["0,2,4,6,8,10, is cut short", "lstopo FILE.xml"]);
    plan("$p/rocm-smi.txt").refused(125, &["rocm-smi --showtopo", "lstopo FILE.xml"]);
    plan("<(iconv -t UTF-16 $p/glued-cells.txt)").refused(125, &["UTF-16", "iconv"]);
    for words in ["a b c d e f g", "GPU0 CPU Affinity X"] {
        let large = format!("(ulimit -d 250000; yes '{words}' | head -c 60M | gpurun plan --topology /dev/stdin)");
        run(&large).refused(125, &["lstopo FILE.xml"]);
    }
}

#[test]
fn labels_gzip_and_a_blank_first_line_change_nothing() {
    require!(needs::hwloc(), needs::programs("lstopo-no-graphics"));
    let sandbox = Sandbox::new();
    let copy = "cp $p/glued-cells.txt $p/nccl-without-cpus.xml .; lstopo-no-graphics -i 'numa:2 core:3 pu:2' node.xml";
    sandbox.run(&format!("{PASTES}; {copy}")).ok();
    for file in ["glued-cells.txt", "nccl-without-cpus.xml", "node.xml"] {
        let plan = |filter: &str| {
            sandbox.run(&format!("({filter}) <{file} | gpurun plan --json --topology /dev/stdin")).plan()
        };
        let clean = plan("cat");
        for filter in ["gzip", "echo; cat; echo '$ exit'", r"sed 's/.*/ 9: &\n10: &/'", "sed 's/^/gpu01: /; s/$/\r/'"] {
            assert_eq!(plan(filter), clean, "{file}: {filter}");
        }
    }
}

#[test]
fn nccls_merged_nics_are_parted_and_its_sockets_are_no_fabric() {
    let merged = plan("$p/nccl-merged-nic.xml --with nic");
    assert_eq!([merged.plan().var("UCX_NET_DEVICES"), gaps(&merged)], ["mlx5_0:1,mlx5_1:1", ""]);
    let sockets = plan("$p/nccl-sockets-subset.xml --with nic");
    assert_eq!([sockets.plan().var("UCX_NET_DEVICES"), sockets.plan().column("/nic")], ["- -", "- -"]);
    assert_has(&gaps(&sockets), &["lists only GPUs 0 and 3,"]);
    let efa = plan("<(sed s/enp32s0f0/rdmap32s0/ $p/nccl-sockets-subset.xml)");
    assert_eq!(efa.plan().column("/nic"), "rdmap32s0 rdmap32s0");
}

#[test]
fn a_dump_without_cpus_is_refused_with_the_way_to_make_a_whole_one() {
    plan("$p/hwloc-without-pus.xml").refused(125, &["it lists no CPUs", "lstopo FILE.xml"]);
}

#[test]
fn lstopos_dump_of_a_b200_has_no_ports_for_management() {
    require!(needs::hwloc());
    let card = |function: usize, name: &str| {
        let port = r#"<info name="Port1State" value="4"/>"#;
        let ids = format!(r#"pci_busid="0000:10:01.{function}" pci_type="0207 [15b3:1021] [15b3:0000] 00""#);
        format!(
            r#"<object type="PCIDev" {ids}><object type="OSDev" name="{name}" osdev_type="3">{port}</object></object>"#
        )
    };
    let nic_among = |names: &[&str]| {
        let sets = r#"cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1""#;
        let cards: String = names.iter().enumerate().map(|(function, name)| card(function, name)).collect();
        let xml = format!(
            r#"<topology version="2.0"><object type="Machine" os_index="0" {sets} allowed_cpuset="0x1" allowed_nodeset="0x1">
            <object type="NUMANode" os_index="0" {sets}/><object type="PU" os_index="0" {sets}/>
            <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[10-10]">{cards}</object></object></topology>"#
        );
        Sandbox::new().write("node.xml", xml).run("gpurun plan --json --topology node.xml").plan().column("/nic")
    };
    assert_eq!(nic_among(&["mlx5_0", "mlx5_1"]), "mlx5_0");
    assert_eq!(nic_among(&["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"]), "-");
    assert_eq!(nic_among(&["smi0", "mlx5_1"]), "mlx5_1");
}
