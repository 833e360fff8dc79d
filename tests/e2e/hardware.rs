//! Odd nodes, as generated kernel trees.

use crate::support::needs::{self, require};
use crate::support::tree::Tree;
use crate::support::{GPURUN, Plan, Sandbox, assert_has, our_cpus, run};

fn node(build: impl FnOnce(&mut Tree) -> &mut Tree) -> Sandbox {
    let sandbox = Sandbox::new();
    build(&mut Tree::at(sandbox.path("t")));
    sandbox
}

fn plan(sandbox: &Sandbox, variables: &str, options: &str) -> Plan {
    sandbox.run(&format!("{variables} gpurun plan --sysroot t --json {options}")).plan()
}

#[track_caller]
fn assert_plan(plan: &Plan, cpus: &str, gpus: &str, codes: &str) {
    assert_eq!((&*plan.cpus(), &*plan.gpus(), &*plan.codes()), (cpus, gpus, codes), "{}", plan.0["warnings"]);
}

#[test]
fn an_unlisted_cluster_needs_no_profile_and_a_listed_one_gains_from_its_own() {
    let node = node(Tree::frontier);
    let bare = plan(&node, "", "");
    assert_plan(&bare, "0-7 8-15 16-23 24-31 32-39 40-47 48-55 56-63", "4 5 2 3 6 7 0 1", "");
    assert_eq!(bare.column("/nic"), "cxi2 cxi2 cxi1 cxi1 cxi3 cxi3 cxi0 cxi0");
    assert_plan(&plan(&node, "", "-p frontier --allowed-gpus 5"), "1-7,9-15", "5", "");
    assert_plan(&plan(&node, "", "-p frontier --allowed-gpus 5 --cores 7"), "9-15", "5", "");
    assert_plan(&plan(&node, "", "-p perlmutter"), &bare.cpus(), &bare.gpus(), "profile-mismatch");
}

#[test]
fn nvidias_minors_are_not_its_order_and_a_missing_device_is_denied() {
    let node = node(|it| it.cpus(&[2, 2], 0, 1).nvidia("03", 1, 2).nvidia("41", 1, 0).nvidia("81", 0, 1));
    node.run("rm t/dev/nvidia2").ok();
    let plan = plan(&node, "", "");
    assert_plan(&plan, "0-1 2-3", "2 1", "");
    assert_eq!(plan.var("CUDA_VISIBLE_DEVICES"), "1 0");
}

#[test]
fn a_denied_amd_gpu_keeps_its_place_though_its_properties_cannot_be_read() {
    let node = node(|it| it.cpus(&[2, 2], 0, 1).amd("63", 1, 1).amd("03", 0, 1).amd("43", 1, 1).amd("26", 0, 1));
    // Root can read any file, but not a directory.
    node.run("cd t/sys/class/kfd/kfd/topology/nodes; rm {1,2}/properties; mkdir {1,2}/properties").ok();
    let plan = plan(&node, "", "");
    assert_plan(&plan, "0-1 2-3", "3 2", "");
    assert_eq!(plan.var("ROCR_VISIBLE_DEVICES"), "1 0");
    let described =
        node.run("gpurun profile init --sysroot t | grep -o '0000:..:00.0\", numa = \"[01]' | tr '\\n' ' '");
    assert_has(described.quiet(), &[r#"0000:63:00.0", numa = "1 0000:03:00.0", numa = "0 0000:43"#]);
}

#[test]
fn few_ranks_spread_over_partitioned_cards() {
    let plan = plan(&node(|it| it.cpus(&[8], 0, 1).amd("02", 0, 3).amd("12", 0, 3)), "", "--ranks 2");
    assert_eq!((&*plan.gpus(), &*plan.column("/gpus/0/pci")), ("0 3", "0000:02:00.0 0000:12:00.0"));
}

#[test]
fn intel_tiles_under_both_hierarchies_and_no_integrated_graphics() {
    let node = node(|it| it.cpus(&[2, 2], 0, 1).intel("00", 0, 1).intel("42", 0, 2).intel("18", 1, 2));
    assert_eq!(plan(&node, "", "").var("ZE_AFFINITY_MASK"), "2 3 0 1");
    assert_eq!(plan(&node, "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE", "").var("ZE_AFFINITY_MASK"), "1.0 1.1 0.0 0.1");
}

#[test]
fn numa_nodes_without_cpus_or_memory_and_cpus_that_are_offline() {
    let node = node(|it| {
        it.cpus(&[4, 4, 0], 0, 1)
            .nvidia("03", 2, 0)
            .nvidia("41", 0, 1)
            .file("sys/devices/system/node/node2/distance", "40 12 10");
        it.file("sys/devices/system/node/has_memory", "1-2").file("sys/devices/system/cpu/online", "1-6")
    });
    let plan = plan(&node, "", "--mem-bind bind");
    assert_plan(&plan, "1-3 4-6", "1 0", "");
    assert_eq!(plan.column("/memory/nodes"), "1 1");
}

#[test]
fn a_gpu_whose_numa_node_is_unknown_is_not_far_and_a_vga_device_is_no_gpu() {
    let node = node(|it| {
        it.pci("07", 0, 0x1a03, 0x0300);
        it.cpus(&[2, 2], 0, 1).nvidia("03", -1, 0).nvidia("41", -1, 1)
    });
    assert_plan(&plan(&node, "", ""), "0-1 2-3", "0 1", "");
}

#[test]
fn of_two_vendors_the_programs_is_taken_and_the_others_variable_is_left() {
    let node = node(|it| it.cpus(&[2, 2], 0, 1).nvidia("03", 0, 0).amd("43", 1, 1).amd("63", 1, 1));
    assert_eq!(plan(&node, "", "").codes(), "gpu-vendors");
    let cuda = plan(node.library("cudart", &[]).program("app", &["cudart"]), "ROCR_VISIBLE_DEVICES=1", "-- ./app");
    assert_plan(&cuda, "0-1", "0", "");
    assert_eq!((&*cuda.column("/gpus/0/vendor"), &*cuda.column("/unset/0")), ("nvidia", "ZE_AFFINITY_MASK"));
    assert_eq!(plan(&node, "", "--vendor amd").var("HIP_VISIBLE_DEVICES"), "0 0");
}

#[test]
fn the_nic_is_the_nearest_active_fabric_port_with_ties_spread() {
    let node = node(|it| {
        it.cpus(&[4, 4], 0, 1)
            .nvidia("10/11/12", 0, 0)
            .nvidia("10/21/22", 0, 1)
            .nvidia("80/81", 1, 2)
            .nvidia("80/82", 1, 3);
        it.infiniband("mlx5_0", "10/11/13", 0).port("mlx5_0", "link_layer", "Ethernet");
        it.infiniband("mlx5_1", "10/21/23", 0).infiniband("mlx5_2", "10/11/14", 0);
        it.infiniband("mlx5_3", "80/83", 1).port("mlx5_3", "state", "1: DOWN");
        it.infiniband("mlx5_4", "90/91", 1).infiniband("mlx5_10", "90/92", 1)
    });
    assert_eq!(plan(&node, "", "").column("/nic"), "mlx5_2 mlx5_1 mlx5_4 mlx5_10");
}

#[test]
fn a_cpu_list_that_ends_in_a_nul() {
    let node = node(|it| it.cpus(&[2, 2], 0, 1).nvidia("03", 1, 0));
    assert_plan(&plan(node.write("t/sys/devices/system/node/node1/cpulist", "2-3\n\0"), "", ""), "2-3", "0", "");
}

#[test]
fn more_than_1024_cpus() {
    let node = node(|it| it.cpus(&[300, 300], 0, 2).nvidia("03", 1, 0));
    assert_plan(&plan(&node, "", "--smt"), "300-599,900-1199", "0", "");
}

#[test]
fn without_a_gpu_driver_a_named_profiles_table_stands_in() {
    let node = node(|it| it.cpus(&[our_cpus().last().unwrap() + 1], 0, 1));
    let line = "SLURM_LOCALID=0 SLURM_GTIDS=0,1,2,3 gpurun --sysroot t -p perlmutter -- printenv CUDA_VISIBLE_DEVICES";
    let ran = node.run(line);
    assert!(ran.ok() == "3" && ran.err.contains("[gpu-assumed]"), "{ran:?}");
    let cpu_node = self::node(|it| it.cpus(&[16; 8], 8, 2));
    assert_plan(&plan(&cpu_node, "", "-p perlmutter"), "0-127", "-", "");
}

pub(crate) fn with_mig() -> Sandbox {
    let node = node(|it| {
        it.cpus(&[2, 2], 0, 1).nvidia("03", 1, 0).nvidia("41", 0, 1);
        it.file("proc/driver/nvidia/capabilities/gpu1/mig/gi1/access", "")
    });
    node.build("mkdir lib; cc -shared -fPIC", "nvml", "lib/libnvidia-ml.so.1")
        .run("ln -s libnvidia-ml.so.1 lib/libnvidia-ml.so")
        .ok();
    node
}

#[test]
fn mig_instances_are_found_through_nvml_and_named_as_inherited() {
    let node = with_mig();
    let all = plan(&node, "LD_LIBRARY_PATH=lib", "");
    assert_plan(&all, "0 1 2-3", "1 2 0", "");
    assert_eq!(all.var("CUDA_VISIBLE_DEVICES"), "MIG-0009 MIG-0010 GPU-0000");
    let old_style = plan(&node, "CUDA_VISIBLE_DEVICES=MIG-GPU-0001/1/0,MIG-GPU-0001/2/0", "");
    assert_eq!(
        (&*old_style.cpus(), &*old_style.var("CUDA_VISIBLE_DEVICES")),
        ("0 1", "MIG-GPU-0001/1/0 MIG-GPU-0001/2/0")
    );
    assert_has(&node.run("LD_LIBRARY_PATH=lib gpurun doctor --sysroot t").out, &["agrees on 3 GPUs"]);
}

#[test]
fn a_hung_driver_costs_a_bounded_wait_and_a_warning() {
    let plan = plan(&with_mig(), "LD_LIBRARY_PATH=lib NVML_HANGS=1 CUDA_VISIBLE_DEVICES=MIG-0010,MIG-0009", "");
    assert_eq!((&*plan.var("CUDA_VISIBLE_DEVICES"), &*plan.codes()), ("MIG-0010 MIG-0009", "probe-failed"));
    assert_has(&plan.0["warnings"].to_string(), &["no answer in 5 s"]);
}

#[test]
fn without_sys_ranks_keep_their_cpus_and_run() {
    require!(needs::root(), needs::programs("unshare"));
    let show = "grep Cpus_allowed_list /proc/self/status";
    let ran = run(&format!(
        "MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2 unshare -m sh -c 'mount -t tmpfs none /sys; gpurun -- {show}'"
    ));
    assert_eq!(ran.ok(), run(show).ok());
    assert_has(&ran.err, &["[cpus-unknown]", "Mount /sys"]);
}

#[test]
fn without_the_probe_the_message_says_how_to_get_it() {
    run(&format!("cp '{GPURUN}' alone; echo '<topology/>' >n.xml; ./alone plan --topology n.xml"))
        .refused(125, &["gpurun-probe", "--features hwloc"]);
}
