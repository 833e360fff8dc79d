//! Naming a GPU as its runtime will, on nodes that are not the usual ones.

use crate::support::needs::{self, require};
use crate::support::tree::Tree;
use crate::support::{Plan, Sandbox, assert_has};

fn on(build: impl Fn(&mut Tree) -> &mut Tree) -> Sandbox {
    let sandbox = Sandbox::new();
    build(Tree::at(sandbox.path("t")).cpus(&[crate::support::our_cpus().pop().unwrap() + 1], 0, 1));
    sandbox
}

fn dry_run(sandbox: &Sandbox, before: &str, options: &str) -> Plan {
    sandbox
        .run(&format!("{before} gpurun --sysroot t --dry-run --json --silence gpu-idle,cores-oversubscribed {options}"))
        .plan()
}

const CUDA: &str = "CUDA_VISIBLE_DEVICES";

#[test]
fn cards_of_several_models_are_not_renumbered_behind_the_users_back() {
    let sandbox = on(|tree| {
        tree.nvidia("01", 0, 0).file("sys/bus/pci/devices/0000:01:00.0/device", "0x1fb2");
        tree.nvidia("02", 0, 1).file("sys/bus/pci/devices/0000:02:00.0/device", "0x2330")
    });
    for before in ["CUDA_VISIBLE_DEVICES=0", "CUDA_DEVICE_ORDER=FASTEST_FIRST", ""] {
        let plan = dry_run(&sandbox, before, "--visible own");
        assert_eq!(
            [plan.var(CUDA), plan.var("CUDA_DEVICE_ORDER"), plan.codes()],
            ["-", "-", "gpus-unknown"],
            "{before}"
        );
    }
    let keeps_both = dry_run(&sandbox, "", "");
    assert_eq!([keeps_both.var(CUDA), keeps_both.var("CUDA_DEVICE_ORDER"), keeps_both.codes()], ["-", "-", ""]);
    assert_eq!(dry_run(&sandbox, "CUDA_VISIBLE_DEVICES=GPU-0001", "").gpus(), "1");
    assert_eq!(dry_run(&sandbox, "CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=1", "").gpus(), "1");
    assert_eq!(dry_run(&sandbox, "", "--local-rank 1 --local-size 2").gpus(), "1");
}

#[test]
fn only_the_information_files_that_are_needed_are_read() {
    require!(needs::programs("strace"));
    let sandbox = Sandbox::with_gpus();
    let reads = || {
        sandbox
            .run("strace -o trace -e openat gpurun -q --sysroot t -- true; grep information trace | wc -l")
            .ok()
            .to_owned()
    };
    assert_eq!(reads(), "0");
    sandbox.run("rm t/dev/nvidia[013]").ok();
    assert_eq!(reads(), "1");
}

#[test]
fn a_list_that_numbers_the_reachable_gpus_for_the_whole_node_is_understood() {
    let sandbox = Sandbox::with_gpus();
    sandbox.run("rm t/dev/nvidia[012]").ok();
    let plan = dry_run(&sandbox, "CUDA_VISIBLE_DEVICES=3", "");
    assert_eq!([plan.gpus(), plan.var(CUDA), plan.codes()], ["3", "0", ""]);
    assert_has(&dry_run(&sandbox, "CUDA_VISIBLE_DEVICES=2", "").codes(), &["gpu-unreachable"]);
}

#[test]
fn missing_files_of_nvidias_driver() {
    let sandbox = Sandbox::with_gpus();
    sandbox.run("rm t/dev/nvidia?").ok();
    assert_eq!(dry_run(&sandbox, "", "--gpus-per-rank 1").gpus(), "2");
    sandbox.run("rm -r t/proc/driver/nvidia/gpus; touch t/dev/nvidiactl").ok();
    assert_has(&dry_run(&sandbox, "", "").codes(), &["probe-failed"]);
}

#[test]
fn an_old_driver_shows_one_mig_instance() {
    for (version, codes) in [("550.54.15", "visible-unmet"), ("570.86.10", "")] {
        let sandbox = on(|tree| {
            tree.nvidia("01", 0, 0).file("proc/driver/nvidia/version", format!("NVRM version: Module  {version}"))
        });
        let instances = "CUDA_VISIBLE_DEVICES=MIG-GPU-0000/1/0,MIG-GPU-0000/2/0";
        assert_eq!(dry_run(&sandbox, instances, "--local-rank 1 --local-size 2 --visible all").codes(), codes);
    }
}

#[test]
fn intels_integrated_graphics_stay_last() {
    let sandbox = on(|tree| tree.intel("00", 0, 1).intel("03", 0, 1).intel("04", 0, 1));
    let plan = dry_run(&sandbox, "", "--local-rank 1 --local-size 2");
    assert_eq!([plan.var("ZE_AFFINITY_MASK"), plan.var("ZE_ENABLE_PCI_ID_DEVICE_ORDER")], ["1", "0"]);
    assert_eq!(
        dry_run(&sandbox, "ZE_ENABLE_PCI_ID_DEVICE_ORDER=1 ZE_AFFINITY_MASK=1", "").column("/gpus/0/pci"),
        "0000:03:00.0"
    );
}

#[test]
fn hip_skips_a_repeated_entry_and_rocm_needs_every_render_node() {
    let sandbox = on(|tree| tree.amd("01", 0, 1).amd("02", 0, 1));
    let plan = dry_run(&sandbox, "HIP_VISIBLE_DEVICES=0,0,1", "--gpus-per-rank all");
    assert_eq!([plan.var("ROCR_VISIBLE_DEVICES"), plan.codes()], ["0,1", ""]);
    require!(needs::root(), needs::programs("setpriv"));
    sandbox.run(&format!("cp '{}' .; chmod -R a+rwX .; chmod 600 t/dev/dri/renderD129", crate::support::GPURUN)).ok();
    assert_has(
        &sandbox.run("setpriv --reuid 65534 ./gpurun --sysroot t -- true").err,
        &["/dev/dri/renderD129 cannot be opened"],
    );
}

#[test]
fn a_dormant_slingshot_port_is_down() {
    let sandbox = on(|tree| {
        tree.slingshot(0, "01", 0).slingshot(1, "02", 0).file("sys/class/cxi/cxi0/device/net/hsn0/operstate", "dormant")
    });
    assert_eq!(dry_run(&sandbox, "", "").column("/nic"), "cxi1");
}

#[test]
fn dma_buf_needs_nvidias_open_module() {
    for (module, status) in [("Kernel Module", "warning"), ("Open Kernel Module", "ok")] {
        let sandbox = on(|tree| {
            tree.nvidia("01", 0, 0)
                .infiniband("mlx5_0", "02", 0)
                .file("proc/driver/nvidia/version", format!("NVRM version: {module}"));
            tree.file("boot/config-", "CONFIG_PCI_P2PDMA=y\nCONFIG_DMABUF_MOVE_NOTIFY=y")
        });
        assert_eq!(sandbox.run("gpurun doctor --json --sysroot t").check("gpu-rdma")["status"], status);
    }
}

#[test]
fn variables_that_name_a_device_or_a_cpu_follow_the_rank() {
    require!(needs::two_cpus());
    let (sandbox, cpus) = (Sandbox::with_gpus(), crate::support::our_cpus());
    let plan = dry_run(
        &sandbox,
        &format!("OMP_DEFAULT_DEVICE=2 KMP_AFFINITY=explicit,proclist=[{}]", cpus[cpus.len() - 1]),
        "--gpus-per-rank 1",
    );
    assert_eq!([plan.var("OMP_DEFAULT_DEVICE"), plan.codes()], ["0", "device-stale omp-places"]);
    assert_eq!(
        dry_run(
            &sandbox,
            &format!("ACC_DEVICE_NUM=0 KMP_AFFINITY=compact OMP_PLACES='{{{}:1}}'", cpus[0]),
            "--gpus-per-rank 1"
        )
        .codes(),
        ""
    );
}

#[test]
fn a_kept_list_of_several_models_is_not_believed_even_under_slurm() {
    let sandbox = on(|tree| {
        tree.nvidia("01", 0, 0).file("sys/bus/pci/devices/0000:01:00.0/device", "0x1fb2");
        tree.nvidia("02", 0, 1).file("sys/bus/pci/devices/0000:02:00.0/device", "0x2330")
    });
    let keep = "--visible keep --local-rank 1 --local-size 2";
    for before in ["", "SLURM_GPUS_ON_NODE=2 CUDA_VISIBLE_DEVICES=0,1"] {
        assert_eq!(dry_run(&sandbox, before, keep).codes(), "gpus-unknown", "{before}");
    }
    assert_eq!(dry_run(&sandbox, "CUDA_DEVICE_ORDER=PCI_BUS_ID", keep).codes(), "");
    assert_eq!(dry_run(&sandbox, "", "--visible keep --gpus-per-rank all").codes(), "");
}

#[test]
fn amds_integrated_graphics_are_left_out_beside_cards_and_an_mi300a_is_not() {
    let with_first = |version: u32, cards: &[&str]| {
        on(|tree| {
            let properties =
                format!("simd_count 4\nlocation_id 256\ndrm_render_minor 128\ngfx_target_version {version}");
            tree.amd("01", 0, 1).file("sys/class/kfd/kfd/topology/nodes/1/properties", properties);
            cards.iter().fold(tree, |tree, bus| tree.amd(bus, 0, 1))
        })
    };
    let list = |sandbox, before| dry_run(sandbox, before, "--gpus-per-rank all").var("ROCR_VISIBLE_DEVICES");
    let (desktop, laptop, mi300a) =
        (with_first(100306, &["02", "03"]), with_first(100306, &[]), with_first(90402, &["02"]));
    assert_eq!([list(&desktop, ""), list(&laptop, ""), list(&mi300a, "")], ["1,2", "0", "0,1"]);
    assert_eq!(list(&desktop, "ROCR_VISIBLE_DEVICES=0"), "0");
}

#[test]
fn an_intel_card_on_a_virtual_machines_bus_0_is_a_gpu() {
    let sandbox = on(|tree| tree.intel("0000:00:05.0", 0, 1));
    assert_eq!(dry_run(&sandbox, "", "").column("/gpus/0/pci"), "0000:00:05.0");
}

#[test]
fn gpus_without_a_numa_node_draw_a_note_where_it_matters() {
    let has_note = |numa: &[usize], home| {
        let sandbox = Sandbox::new();
        Tree::at(sandbox.path("t")).cpus(numa, 0, 1).nvidia("01", home, 0).nvidia("02", home, 1);
        sandbox.run("gpurun plan --sysroot t --strict").ok().contains("note [gpu-unlocated]")
    };
    assert_eq!([has_note(&[4, 4], -1), has_note(&[4, 4], 0), has_note(&[8], -1)], [true, false, false]);
}

#[test]
fn a_kept_list_is_dealt_out_in_blocks() {
    let plan = crate::support::run("gpurun plan -p frontier -n 4 --gpus-per-rank 2 --visible keep --json").plan();
    assert_eq!([plan.gpus(), plan.column("/gpus/1/index")], ["0 2 4 6", "1 3 5 7"]);
}

#[test]
fn a_grant_that_only_grid_engine_names_is_kept_to() {
    let sandbox = Sandbox::with_gpus();
    let seen = |before: &str, options: &str| {
        let plan = dry_run(&sandbox, before, options);
        [plan.var(CUDA), plan.codes()]
    };
    assert_eq!(seen("SGE_HGR_gpu=1", ""), ["1", ""]);
    assert_eq!(seen("SGE_HGR_gpu='gpu3 GPU0 gpu3'", ""), ["0,3", ""]);
    assert_eq!(seen("SGE_HGR_gpu='1 3'", "--local-rank 1 --local-size 2"), ["1", ""]);
    assert_eq!(seen("SGE_HGR_gpu=1 ROCR_VISIBLE_DEVICES=0", ""), ["1", ""]);
    assert_eq!(seen("SGE_HGR_gpu=1", "--claim"), ["1", ""]);
    assert_eq!(seen("SGE_HGR_gpu=V100_a", ""), ["0,1,2,3", "gpu-unreachable"]);
    assert_eq!(dry_run(&sandbox, "SGE_HGR_gpu=1 CUDA_VISIBLE_DEVICES=2", "").gpus(), "2");
    // A device cgroup has made the granted GPU the first.
    sandbox.run("rm t/dev/nvidia[012]").ok();
    assert_eq!(seen("SGE_HGR_gpu=gpu3", "--visible own"), ["0", ""]);
}
