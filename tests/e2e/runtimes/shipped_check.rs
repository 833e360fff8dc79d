//! `doctor`'s check `runtime` and `where --runtime`: with the real runtimes, and with a stand-in that misbehaves.

use std::path::PathBuf;

use super::bed::{Bed, CUDA_535, CUDA_595, ROCM_5, ROCM_6, Runtime, ZE_22};
use super::nodes::{self, Node};
use super::{AMD, NVIDIA};
use crate::support::needs::{self, require};
use crate::support::tree::Tree;
use crate::support::{Ran, Sandbox, assert_has, items, records, spaced};

/// `STATUS: DETAIL` of the check.
fn verdict(ran: &Ran) -> String {
    ran.verdict("runtime")
}

/// `mislead` makes the kernel's files in `other` tell of other GPUs than the driver has.
fn passes_and_can_fail(
    runtime: Runtime,
    build: fn(&'static str, PathBuf) -> Node,
    nodes: &[&'static str],
    mislead: &str,
) {
    require!(runtime.is_ready());
    for &name in nodes {
        let bed = Bed::new(runtime, |root| build(name, root));
        let ran = bed.run("gpurun doctor --json");
        assert!(verdict(&ran).starts_with("ok: "), "{name}: {}", verdict(&ran));
        let kept = verdict(&bed.run("gpurun doctor --json --visible keep"));
        let expected = if name == "nvidia-mixed" { "unchecked: CUDA starts, but gpurun cannot tell" } else { "ok: " };
        assert!(kept.starts_with(expected), "{name}: {kept}");
        assert!(!bed.run("gpurun doctor --report").quiet().contains("runtime-fails"), "{name}");
        if !name.ends_with("-eight") {
            continue;
        }
        assert_has(&verdict(&ran), &["to 8 ranks"]);
        for options in ["--visible all", "--gpus-per-rank 2", "--cpu-ranks 0", "--gpu-map 7,6,5,4,3,2,1,0"] {
            let verdict = verdict(&bed.run(&format!("gpurun doctor --json {options}")));
            assert!(verdict.starts_with("ok: "), "{name} {options}: {verdict}");
        }

        let misled = bed.run(&format!("cp -a t other; (cd other; {mislead}); gpurun doctor --json --sysroot other"));
        misled.exits(1);
        assert_has(&verdict(&misled), &["failed: local rank ", " is to see GPU ", " shows it 0000:"]);
    }
}

/// The first card is missing, so that every other has the number of its neighbour.
const NVIDIA_LACKS_A_CARD: &str = "rm -r proc/driver/nvidia/gpus/0000:03:00.0";
const INTEL_LACKS_A_CARD: &str = "rm -r sys/class/drm/renderD130";
const AMD_HAS_TWO_SWAPPED: &str = "cd sys/class/kfd/kfd/topology/nodes; mv 2 swap; mv 3 2; mv swap 3";

#[test]
fn rocm_5_passes_only_where_the_kernels_files_are_true() {
    passes_and_can_fail(ROCM_5, nodes::amd, &AMD, AMD_HAS_TWO_SWAPPED);
}

#[test]
fn rocm_6_passes_only_where_the_kernels_files_are_true() {
    passes_and_can_fail(ROCM_6, nodes::amd, &AMD, AMD_HAS_TWO_SWAPPED);
}

#[test]
fn cuda_535_passes_only_where_the_kernels_files_are_true() {
    passes_and_can_fail(CUDA_535, nodes::nvidia, &NVIDIA, NVIDIA_LACKS_A_CARD);
}

#[test]
fn cuda_595_passes_only_where_the_kernels_files_are_true() {
    passes_and_can_fail(CUDA_595, nodes::nvidia, &NVIDIA, NVIDIA_LACKS_A_CARD);
}

#[test]
fn level_zero_22_passes_only_where_the_kernels_files_are_true() {
    passes_and_can_fail(ZE_22, nodes::intel, &["intel-eight", "intel-cgroup"], INTEL_LACKS_A_CARD);
}

/// tests/testbed/runtimes/known lists this difference.
#[test]
fn it_catches_the_level_zero_that_does_not_sort_its_cards() {
    require!(ZE_22.is_ready());
    let bed = Bed::new(ZE_22, |root| nodes::intel("intel-igpu", root));
    assert_has(&verdict(&bed.run("gpurun doctor --json")), &["failed: local rank ", "Level Zero shows it 0000:"]);
}

#[test]
fn it_catches_an_overridden_variable_and_names_the_real_runtimes_error() {
    require!(CUDA_535.is_ready());
    let bed = Bed::new(CUDA_535, |root| nodes::nvidia("nvidia-eight", root));
    let doctor = |list| verdict(&bed.run(&format!("gpurun doctor --json -e CUDA_VISIBLE_DEVICES={list}")));
    assert_has(&doctor("0"), &["failed: local rank ", "shows it 0000:03:00.0 (CUDA_VISIBLE_DEVICES=0)"]);
    assert_has(
        &doctor("5,5"),
        &["failed: CUDA does not start for local rank 0", "cuInit gave CUDA_ERROR_INVALID_DEVICE"],
    );
}

#[test]
fn a_node_on_which_the_runtime_lacks_some_gpus_reports_that() {
    require!(CUDA_535.is_ready());
    let bed = Bed::new(CUDA_535, |root| nodes::nvidia("nvidia-eight", root));
    let ran = bed.run("cp -a t whole; rm t/dev/nvidia[12]; gpurun doctor --report --sysroot whole | gpurun audit");
    assert_has(ran.exits(1), &["[runtime-fails]", "CUDA: it finds 6 of 8 GPUs"]);
}

#[test]
fn audit_believes_the_runtime_over_the_variables() {
    require!(CUDA_535.is_ready());
    // CUDA counts the two slower cards last unless it is told otherwise, so its device 0 is the node's GPU 2.
    let bed = Bed::new(CUDA_535, |root| nodes::nvidia("nvidia-mixed", root));
    let job = |option: &str| {
        bed.run(&format!(
            "CUDA_VISIBLE_DEVICES=0 taskset -c 1 gpurun where {option} --local-rank 0 --local-size 2 >log
            export CUDA_DEVICE_ORDER=PCI_BUS_ID
            CUDA_VISIBLE_DEVICES=2 taskset -c 1 gpurun where {option} --local-rank 1 --local-size 2 --json >>log
            gpurun audit --json log"
        ))
    };
    let gpus = |ran: &Ran| spaced(items(&ran.json()["layouts"][0]["ranks"]).map(|rank| &rank["gpus"]));
    assert_eq!(gpus(&job("")), "[0] [2]");
    let asked = job("--runtime");
    assert_eq!((&*gpus(&asked), &*asked.notes()), ("[2] [2]", "runtime-differs:1"));
    let log = bed.sandbox.read("log");
    let line = &records(&log, "gpurun-where host")[0];
    assert_eq!([line["visible"], line["runtime-gpus"], line["runtime-pci"]], ["0", "2", &bed.node.addresses[2]]);
}

/// A node with one GPU, and the stand-in in `lib`.
fn with_stand_in() -> Sandbox {
    let sandbox = Sandbox::new();
    Tree::at(sandbox.path("t")).cpus(&[crate::support::our_cpus().last().unwrap() + 1], 0, 1).nvidia("03", 0, 0);
    sandbox.build("mkdir lib; cc -shared -fPIC", "libcuda", "lib/libcuda.so.1");
    sandbox
}

const IN_REACH: &str = "export LD_LIBRARY_PATH=$PWD/lib GPURUN_SYSROOT=t";

#[test]
fn a_runtime_that_misbehaves_is_named_by_each_command() {
    let sandbox = with_stand_in();
    for (misdeed, complaint) in [
        ("fail", "cuInit gave CUDA_ERROR_SYSTEM_NOT_READY (802)"),
        ("crash", "it crashed with signal: 11 (SIGSEGV)"),
        ("exit", "it ended the process: giving up"),
    ] {
        let run = |line| sandbox.run(&format!("{IN_REACH} CUDA_DOES={misdeed}; {line}"));
        assert_has(&verdict(&run("gpurun doctor --json")), &["failed: CUDA does not start", complaint]);
        assert_has(run("gpurun where --runtime | gpurun audit").exits(1), &["[runtime-fails]", complaint]);
        let nodes = run("{ for n in 1 2; do CUDA_DOES= SLURMD_NODENAME=n$n gpurun doctor --report; done
            SLURMD_NODENAME=n3 gpurun doctor --report; } | gpurun audit");
        assert_has(nodes.exits(1), &["[runtime-fails] n3: ", complaint, "--exclude=n3"]);
    }
    let run = |line| sandbox.run(&format!("{IN_REACH}; {line}"));
    assert_has(
        &verdict(&run("CUDA_DOES=chatter gpurun doctor --json")),
        &["ok: CUDA shows the planned GPUs to 1 rank"],
    );
    assert_has(&verdict(&run("CUDA_DOES=lose-the-gpu gpurun doctor --json")), &["failed: ", "shows it no GPU"]);
    assert_has(run("CUDA_DOES=lose-the-gpu gpurun doctor --report").ok(), &["CUDA: it finds 0 of 1 GPU"]);
    assert!(!run("CUDA_DOES=lose-the-gpu CUDA_VISIBLE_DEVICES= gpurun doctor --report").ok().contains("runtime-fails"));
    assert!(!run("CUDA_DOES=fail CUDA_VISIBLE_DEVICES=0,0 gpurun doctor --report").ok().contains("runtime-fails"));
    assert_has(&verdict(&run("CUDA_DOES=fail gpurun doctor --json --gpu-map 5")), &["failed: CUDA does not start"]);
    assert_has(&verdict(&run("gpurun doctor --json --gpu-map 5")), &["unchecked: ", "--gpu-map"]);
    let without_gpus = verdict(&run("CUDA_DOES=fail CUDA_VISIBLE_DEVICES= gpurun doctor --json"));
    assert_has(&without_gpus, &["unchecked: this job has none of the node's GPUs"]);
    assert_has(&verdict(&run("rm -r t/proc t/dev; gpurun doctor --json")), &["failed: the kernel's files show no GPU"]);
}

#[test]
fn a_runtime_that_hangs_is_given_up() {
    require!(needs::time());
    let ran = with_stand_in().run(&format!("{IN_REACH}; CUDA_DOES=hang gpurun doctor --json"));
    assert_has(&verdict(&ran), &["failed: ", "it gave no answer in 60 s"]);
}

#[test]
fn without_a_runtime_nothing_is_blamed_and_nothing_is_proved() {
    let sandbox = with_stand_in();
    // A file that is no library stops the loader before it finds any real one.
    let run = |line| sandbox.run(&format!("{IN_REACH}; echo >lib/libcuda.so.1; {line}"));
    assert_has(&verdict(&run("gpurun doctor --json")), &["unchecked: CUDA cannot be asked: ", "libcuda.so.1"]);
    assert!(!run("gpurun doctor --report").ok().contains("runtime-fails"));
    assert_has(run("gpurun where --runtime | gpurun audit").ok(), &["[runtime-absent]", "no firm finding, 1 note."]);
}

#[test]
fn only_those_who_ask_for_it_load_the_runtime() {
    let sandbox = with_stand_in();
    let loads = |line| sandbox.run(&format!("{IN_REACH}; {line} >log 2>&1; test -e cuda-was-loaded")).status == Some(0);
    for line in ["gpurun --report -- true", "gpurun --dry-run -- true", "gpurun plan", "gpurun where"] {
        assert!(!loads(line), "{line}");
    }
    assert!(loads("gpurun --report -- gpurun where --runtime"));
    // The line of `--report` and that of its program are of one rank.
    assert_has(sandbox.run("gpurun audit log").ok(), &["1 rank: no findings."]);
}

/// The rest of that script needs contexts on a real GPU.
#[test]
fn the_first_checks_of_the_script_for_real_gpus_pass_over_the_mock() {
    require!(CUDA_535.is_ready());
    let bed = Bed::new(CUDA_535, |root| nodes::nvidia("nvidia-eight", root));
    let functions =
        r#"set -o pipefail; . <(sed -n '/^mapfile/,/^a_claim_holds/p' "$REPOSITORY/tests/real-gpu" | head -n -1)"#;
    let checks = "cuda_sees_the_planned_device; a_launched_rank_has_its_own_card; the_node_draws_no_finding";
    bed.run(&format!("{functions}; {checks}; nvml_agrees_with_the_kernels_files")).ok();
    let misled = format!("cp -a t other; (cd other; {NVIDIA_LACKS_A_CARD}); export GPURUN_SYSROOT=other; {functions}");
    for check in ["cuda_sees_the_planned_device", "a_launched_rank_has_its_own_card"] {
        assert_eq!(bed.run(&format!("rm -rf other; {misled}; {check} >said || echo failed")).ok(), "failed");
    }
}

#[test]
fn under_slurm_each_node_proves_its_own_gpus() {
    require!(crate::launchers::has_slurm());
    let lines = [
        "export LD_LIBRARY_PATH=$PWD/lib; srun -N2 --ntasks-per-node=1 gpurun doctor --json || [ $? = 1 ]",
        "srun -N2 --ntasks-per-node=1 gpurun where --runtime",
    ];
    let outputs = crate::launchers::run_lines(&with_stand_in(), crate::launchers::SLURM, &lines);
    assert_eq!(outputs[0].matches(r#""check":"runtime","status":"ok""#).count(), 2, "{}", outputs[0]);
    assert_eq!(outputs[1].matches("runtime-status=agrees runtime-gpus=0 ").count(), 2, "{}", outputs[1]);
}
