//! Each rank's NICs in real launches on trees shaped like AI servers and cloud VMs, and the descriptions of such nodes.

use std::collections::BTreeSet;

use crate::support::needs::{self, require};
use crate::support::tree::Tree;
use crate::support::{Sandbox, assert_has, run};

/// What each of eight ranks finds in `variable`. They are numbered along the GPUs.
fn by_rank(sandbox: &Sandbox, options: &str, variable: &str) -> String {
    let rank =
        format!("gpurun -q --sysroot t --local-rank $r --local-size 8 --order gpu {options} -- printenv {variable}");
    sandbox.run(&format!("for r in {{0..7}}; do {rank}; done | xargs")).quiet().into()
}

/// Eight GPUs, each on a switch with a 400 Gb/s port. Two switches also have a 100 Gb/s port, whose name comes first.
fn server(link_layer: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let mut tree = Tree::at(sandbox.path("t"));
    tree.cpus(&[8, 8], 0, 1);
    for gpu in 0..8 {
        let (switch, numa) = (format!("{gpu}0/{gpu}1"), gpu as i32 / 4);
        let card =
            tree.nvidia(&format!("{switch}/{gpu}2"), numa, gpu).pci(&format!("{switch}/{gpu}3"), numa, 0x15b3, 0x0207);
        tree.verbs(&format!("mlx5_{}", gpu + 2), &card, link_layer, 400);
        if gpu % 4 == 0 {
            let storage = tree.pci(&format!("{switch}/{gpu}4"), numa, 0x15b3, 0x0207);
            tree.verbs(&format!("mlx5_{numa}"), &storage, "InfiniBand", 100);
        }
    }
    sandbox
}

const RAILS: &str = "mlx5_2:1 mlx5_3:1 mlx5_4:1 mlx5_5:1 mlx5_6:1 mlx5_7:1 mlx5_8:1 mlx5_9:1";

#[test]
fn ranks_take_the_nearest_of_the_fastest_ports_on_infiniband_and_on_roce() {
    for (link_layer, fabric) in [("InfiniBand", "infiniband"), ("Ethernet", "roce")] {
        let sandbox = server(link_layer);
        assert_eq!(by_rank(&sandbox, "--with nic", "UCX_NET_DEVICES"), RAILS);
        let detail = sandbox.run("gpurun doctor --sysroot t --json").check("fabric")["detail"].clone();
        assert_eq!(detail, format!("8 {fabric} ports up; ranks do not use mlx5_0:1, mlx5_1:1"));
        let drafted = sandbox.run("gpurun profile init --sysroot t -o p.toml; gpurun plan -p p.toml --json").plan();
        assert_eq!(drafted.column("/nic"), RAILS.replace(":1", ""));
    }
}

#[test]
fn a_profile_names_or_excludes_ports() {
    let sandbox = server("InfiniBand");
    sandbox.write("named.toml", "nics = ['mlx5_0', 'mlx5_1:1']").write("excluded.toml", "exclude-nics = 'mlx5_9'");
    assert_eq!(by_rank(&sandbox, "-p named.toml", "GPURUN_MY_NIC"), [["mlx5_0"; 4], ["mlx5_1"; 4]].concat().join(" "));
    assert!(by_rank(&sandbox, "-p excluded.toml", "GPURUN_MY_NIC").ends_with("mlx5_7 mlx5_8 mlx5_6"));
}

#[test]
fn a_rank_with_several_gpus_gets_each_ones_nic() {
    let plan = run("gpurun plan -p tursa -n 1 --gpus-per-rank all --json").plan();
    assert_eq!(plan.var("UCX_NET_DEVICES"), "mlx5_1:1,mlx5_0:1,mlx5_3:1,mlx5_2:1");
    assert_eq!((&*plan.column("/nic"), &*plan.column("/nics/3")), ("mlx5_1", "mlx5_2"));
}

#[test]
fn sets_follow_the_fabric_and_the_gpu_list() {
    let var =
        |options: &str, name| run(&format!("gpurun plan -n 1 --gpus-per-rank 1 --json {options}")).plan().var(name);
    assert_eq!(var("-p tursa --with nccl", "NCCL_NET"), "-");
    assert_eq!(var("-p alps --with nccl", "NCCL_NET"), "AWS Libfabric");
    assert_eq!(var("-p tursa --with rccl", "NCCL_SOCKET_IFNAME"), "-");
    assert_eq!(var("-p alps --with nic", "FI_CXI_DEVICE_NAME"), "cxi0");
    assert_eq!(var("-p alps --with gpu-aware-mpi --visible first", "MPICH_OFI_NIC_POLICY"), "GPU");
    assert_eq!(var("-p alps --with gpu-aware-mpi,jax", "MPICH_OFI_NIC_POLICY"), "-");
    assert_has(run("gpurun plan -p alps").quiet(), &["note [nic-unapplied]"]);
    assert!(!run("gpurun plan -p alps --with nic; gpurun plan -p tursa").quiet().contains("nic-unapplied"));
}

#[test]
fn a_script_that_chooses_its_nic_gets_no_policy_that_counts_on_all_of_them() {
    let sandbox = Sandbox::new();
    sandbox
        .script("plain", "exec \"$@\"")
        .script("chooser", "export FI_CXI_DEVICE_NAME=cxi$SLURM_LOCALID; exec \"$@\"");
    let policy = |script| {
        sandbox.run(&format!("gpurun plan --json -p perlmutter -- ./{script} true")).plan().var("MPICH_OFI_NIC_POLICY")
    };
    assert_eq!([policy("plain"), policy("chooser")], ["USER USER USER USER", "- - - -"]);
}

#[test]
fn omni_path_is_a_fabric() {
    let sandbox = Sandbox::new();
    let mut tree = Tree::at(sandbox.path("t"));
    let card = tree.cpus(&[8], 0, 1).pci("05", 0, 0x8086, 0x0208);
    tree.verbs("hfi1_3", &card, "InfiniBand", 100);
    assert_eq!(by_rank(&sandbox, "--with nic", "FI_OPX_HFI_SELECT"), ["3"; 8].join(" "));
}

#[test]
fn omni_path_cards_that_udev_renamed_have_their_units() {
    let sandbox = Sandbox::new();
    let mut tree = Tree::at(sandbox.path("t"));
    for (numa, (name, bus)) in [("opap59s0", "3b"), ("opap175s0", "af")].into_iter().enumerate() {
        let card = tree.cpus(&[4, 4], 0, 1).pci(bus, numa as i32, 0x8086, 0x0208);
        tree.verbs(name, &card, "InfiniBand", 100);
    }
    let plan = sandbox.run("gpurun plan --sysroot t -n 2 --with nic --json").plan();
    assert_eq!([plan.var("FI_OPX_HFI_SELECT"), plan.var("HFI_UNIT")], ["0 1", "0 1"]);
}

#[test]
fn ranks_share_out_all_of_the_nearest_efa_devices() {
    let sandbox = Sandbox::new();
    let mut tree = Tree::at(sandbox.path("t"));
    tree.cpus(&[8, 8], 0, 1);
    // Two GPUs and eight devices on each of four switches.
    for (switch, numa) in [(1, 0), (2, 0), (3, 1), (4, 1)] {
        tree.nvidia(&format!("{switch}0/{switch}a"), numa, 2 * switch - 2).nvidia(
            &format!("{switch}0/{switch}b"),
            numa,
            2 * switch - 1,
        );
        for device in 1..=8 {
            let card = tree.pci(&format!("{switch}0/{switch}{device}"), numa, 0x1d0f, 0x0200);
            tree.verbs(&format!("efa{switch}{device}"), &card, "Unknown", 100);
        }
    }
    let of_switch = |s| format!("efa{s}1,efa{s}3,efa{s}5,efa{s}7 efa{s}2,efa{s}4,efa{s}6,efa{s}8");
    assert_eq!(by_rank(&sandbox, "--with nic", "FI_EFA_IFACE"), [1, 2, 3, 4].map(of_switch).join(" "));
}

#[test]
fn nvshmem_gets_the_ranks_port_and_a_name_that_libfabric_finds_ambiguous_draws_a_note() {
    let sandbox = server("InfiniBand");
    assert_eq!(by_rank(&sandbox, "--with nic", "NVSHMEM_HCA_LIST"), RAILS);
    let plan = || sandbox.run("gpurun plan --sysroot t --with nic").quiet().to_owned();
    assert!(!plan().contains("nic-unapplied"));
    let mut tree = Tree::at(sandbox.path("t"));
    let card = tree.pci("f0", 0, 0x15b3, 0x0207);
    tree.verbs("mlx5_20", &card, "InfiniBand", 100);
    assert_has(&plan(), &["FI_VERBS_DEVICE_NAME=mlx5_2 as a prefix, so a rank may use mlx5_20"]);
}

#[test]
fn the_libfabric_plugin_is_demanded_only_between_slingshot_nodes() {
    let sandbox = Sandbox::new();
    Tree::at(sandbox.path("t")).frontier();
    for set in ["nccl", "rccl"] {
        let net = |tasks| {
            let rank = format!(
                "OMPI_COMM_WORLD_SIZE={tasks} OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=8 OMPI_COMM_WORLD_LOCAL_RANK=0"
            );
            sandbox
                .run(&format!("{rank} gpurun --sysroot t --meet never --with {set} --dry-run --json"))
                .plan()
                .var("NCCL_NET")
        };
        assert_eq!([net(8), net(16)], ["-", "AWS Libfabric"]);
        assert_eq!(
            run(&format!("gpurun plan -p frontier -n 1 --with {set} --json")).plan().var("NCCL_NET"),
            "AWS Libfabric"
        );
    }
}

#[test]
fn a_site_that_replaces_a_set_gets_none_of_the_built_in_values() {
    let added_by = |site: &str, set: &str| {
        let names = |options: &str| {
            let plan = run(&format!("gpurun plan --json -p {site} {options}")).json();
            plan["ranks"][0]["env"].as_object().unwrap().keys().cloned().collect::<BTreeSet<_>>()
        };
        Vec::from_iter(&names(&format!("--with {set}")) - &names("")).join(" ")
    };
    assert_eq!(
        added_by("lumi", "rccl"),
        "CXI_FORK_SAFE CXI_FORK_SAFE_HP FI_CXI_DISABLE_CQ_HUGETLB NCCL_NET_GDR_LEVEL NCCL_SOCKET_IFNAME"
    );
    assert_eq!(
        added_by("perlmutter", "nccl"),
        "FI_CXI_DISABLE_HOST_REGISTER NCCL_CROSS_NIC NCCL_NET NCCL_NET_GDR_LEVEL NCCL_SOCKET_IFNAME"
    );
    assert_has(run("gpurun plan -p frontier --with rccl").ok(), &["module rccl-net-plugin"]);
}

#[test]
fn the_sites_settings_follow_their_sources() {
    let var = |options: &str, name| run(&format!("gpurun plan -n 2 --json {options}")).plan().var(name);
    for cpu_ranks in ["--cpu-ranks 1", "--gpu-map 0,none"] {
        assert_eq!(var(&format!("-p alps --with gpu-aware-mpi {cpu_ranks}"), "MPICH_OFI_NIC_POLICY"), "NUMA NUMA");
    }
    assert_eq!(var("-p rzvernal --with rccl", "NCCL_SOCKET_IFNAME"), "hsi0 hsi0");
    for name in ["DLAF_UMPIRE_HOST_MEMORY_POOL_INITIAL_BYTES", "DLAF_UMPIRE_DEVICE_MEMORY_POOL_INITIAL_BLOCK_BYTES"] {
        assert_eq!(var("-p lumi --with dla-future-pools", name), "17179869184 17179869184");
    }
    assert_has(run("gpurun plan -p setonix").quiet(), &["srun --ntasks-per-node=8 --gres=gpu:8 "]);
}

/// NCCL's XML for switches that each hold the devices at `addresses`. Its masks are wrong, as real files' have been.
fn nccl_xml(switches: &[(usize, Vec<String>)]) -> String {
    let switch = |(place, (numa, addresses)): (usize, &(usize, Vec<String>))| {
        let devices: String = addresses.iter().map(|address| format!("<pci busid='{address}'/>")).collect();
        format!("<cpu numaid='{numa}' affinity='1'><pci busid='ffff:ff:0{place}.0'>{devices}</pci></cpu>")
    };
    format!("<system version='1'>{}</system>", switches.iter().enumerate().map(switch).collect::<String>())
}

#[test]
fn an_aws_p4d_takes_its_numa_nodes_from_the_plugins_file() {
    let (sandbox, mut switches) = (Sandbox::new(), Vec::new());
    let mut tree = Tree::at(sandbox.path("t"));
    tree.cpus(&[8, 8], 0, 1).file("sys/devices/virtual/dmi/id/product_name", "p4d.24xlarge");
    for (place, bus) in ["10", "20", "90", "a0"].into_iter().enumerate() {
        let addresses = ["1b", "1c", "1d"].map(|slot| format!("0000:{bus}:{slot}.0"));
        tree.pci(&addresses[0], -1, 0x1d0f, 0x0200);
        tree.verbs(&format!("efa_{place}"), &addresses[0], "Unknown", 100);
        tree.nvidia(&addresses[1], -1, 2 * place).nvidia(&addresses[2], -1, 2 * place + 1);
        switches.push((place / 2, addresses.to_vec()));
    }
    tree.file("opt/amazon/ofi-nccl/share/aws-ofi-nccl/xml/p4d-24xl-topo.xml", nccl_xml(&switches));
    assert_eq!(by_rank(&sandbox, "--with nic", "FI_EFA_IFACE"), "efa_0 efa_0 efa_1 efa_1 efa_2 efa_2 efa_3 efa_3");
    assert_eq!(sandbox.run("gpurun plan --sysroot t --json").plan().cpus(), "0-1 2-3 4-5 6-7 8-9 10-11 12-13 14-15");
}

#[test]
fn an_azure_nd_v4_takes_its_pairs_from_nccl_conf_but_the_kernel_outranks_the_file() {
    let azure = |kernels_numa: fn(usize) -> i32| {
        let (sandbox, mut switches) = (Sandbox::new(), Vec::new());
        let mut tree = Tree::at(sandbox.path("t"));
        tree.cpus(&[4; 4], 0, 1).file("etc/nccl.conf", "NCCL_IB_PCI_RELAXED_ORDERING=1\nNCCL_TOPO_FILE=/opt/topo.xml");
        for gpu in 0..8 {
            let addresses = [format!("000{}:00:00.0", gpu + 1), format!("010{}:00:00.0", 8 - gpu)];
            tree.nvidia(&addresses[0], kernels_numa(gpu), gpu).pci(&addresses[1], kernels_numa(gpu), 0x15b3, 0x0207);
            tree.verbs(&format!("mlx5_ib{}", 7 - gpu), &addresses[1], "InfiniBand", 200);
            switches.push(((gpu / 2) ^ 1, addresses.to_vec()));
        }
        let ethernet = tree.pci("beef:00:02.0", 0, 0x15b3, 0x0200);
        tree.verbs("mlx5_an0", &ethernet, "Ethernet", 100).file("opt/topo.xml", nccl_xml(&switches));
        sandbox
    };
    for (sandbox, homes) in [(azure(|_| -1), "1 1 0 0 3 3 2 2"), (azure(|gpu| gpu as i32 / 2), "0 0 1 1 2 2 3 3")] {
        assert_eq!(by_rank(&sandbox, "", "GPURUN_MY_NIC").replace("mlx5_ib", ""), "7 6 5 4 3 2 1 0");
        assert_eq!(sandbox.run("gpurun plan --sysroot t --order gpu --json").plan().column("/memory/nodes"), homes);
        let damaged = sandbox.write("t/opt/topo.xml", "<system><cpu").run("gpurun plan --sysroot t --json");
        assert_eq!(damaged.plan().codes(), "topology-unread");
    }
}

#[test]
fn a_pasted_matrix_is_read_from_a_pipe_and_an_endless_pipe_is_refused() {
    let matrix = "\tGPU0\tGPU1\tmlx5_0\tmlx5_1\tCPU Affinity\nGPU0\t X \tNV4\tSYS\tPIX\t4-7,12-15\n\
                  GPU1\tNV4\t X \tPIX\tSYS\t0-3,8-11\nmlx5_0\tSYS\tPIX\t X \tSYS\nmlx5_1\tPIX\tSYS\tSYS\t X \n";
    let sandbox = Sandbox::new();
    let plan = sandbox.write("m", matrix).run("cat m | gpurun plan --json --topology /dev/stdin").plan();
    assert_eq!([plan.cpus(), plan.gpus(), plan.column("/nic")], ["0-3 4-7", "1 0", "mlx5_0 mlx5_1"]);
    sandbox.run("gpurun plan --topology /dev/zero").refused(125, &["over the limit of 64 MiB"]);
}

#[test]
fn other_projects_descriptions_are_read_or_refused_with_the_remedy() {
    let Some(data) = needs::data() else { return };
    require!(needs::hwloc());
    let plan =
        |file: &str| run(&format!("gpurun plan --json --order gpu --topology <(cat '{}/{file}.xml')", data.display()));
    let azure = plan("other-formats/nccl-azure-ndv4").plan();
    assert_eq!(azure.column("/memory/nodes"), "1 1 0 0 3 3 2 2");
    assert_eq!(azure.column("/nic"), "nic2 nic3 nic0 nic1 nic6 nic7 nic4 nic5");
    let aws = plan("other-formats/nccl-aws-p4d").plan();
    assert_eq!((&*aws.column("/nic"), &aws.cpus()[..8]), ("nic0 nic0 nic1 nic1 nic2 nic2 nic3 nic3", "0-5 6-11"));
    assert_eq!(plan("other-formats/rccl-8-gcd").plan().column("/gpus/0/vendor"), ["amd"; 8].join(" "));
    assert_eq!(plan("topologies/tioga-mi250x").plan().gpus(), "0 1 2 3 4 5 6 7");
    plan("other-formats/hwloc3-dgx2").refused(125, &["hwloc 3", "--of v2xml"]);
}
