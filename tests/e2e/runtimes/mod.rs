//! The vendors' real runtimes as the witness of what gpurun's variables mean. tests/testbed/runtimes/README.md has the method.

pub(crate) mod bed;
mod cases;
mod compare;
pub(crate) mod nodes;
mod shipped_check;

use std::path::PathBuf;

use self::bed::{Bed, CUDA_535, CUDA_595, ROCM_5, ROCM_6, Runtime, ZE_22};
use self::nodes::Node;
use crate::support::assert_has;
use crate::support::needs::require;

/// Compares placements on each of the nodes, and inherited lists on the one of eight GPUs.
fn compare_on(runtime: Runtime, build: fn(&'static str, PathBuf) -> Node, nodes: &[&'static str]) {
    require!(runtime.is_ready());
    for &name in nodes {
        let bed = Bed::new(runtime, |root| build(name, root));
        let mut cases = cases::placements(&bed);
        if name.ends_with("-eight") {
            cases.extend(cases::lists(&bed));
        }
        compare::assert_all_known(&bed, &compare::differences(&bed, "gpurun", &cases));
    }
}

pub(crate) const AMD: [&str; 6] =
    ["amd-eight", "amd-cgroup", "amd-container", "amd-domains", "amd-igpu-last", "amd-igpu-unknown"];
pub(crate) const INTEL: [&str; 3] = ["intel-eight", "intel-cgroup", "intel-igpu"];
pub(crate) const NVIDIA: [&str; 3] = ["nvidia-eight", "nvidia-cgroup", "nvidia-mixed"];

#[test]
fn rocm_5_shows_what_gpurun_says() {
    compare_on(ROCM_5, nodes::amd, &AMD);
}

#[test]
fn rocm_6_shows_what_gpurun_says() {
    compare_on(ROCM_6, nodes::amd, &AMD);
}

#[test]
fn cuda_535_shows_what_gpurun_says() {
    compare_on(CUDA_535, nodes::nvidia, &NVIDIA);
}

#[test]
fn cuda_595_shows_what_gpurun_says() {
    compare_on(CUDA_595, nodes::nvidia, &NVIDIA);
}

#[test]
fn level_zero_22_shows_what_gpurun_says() {
    compare_on(ZE_22, nodes::intel, &INTEL);
}

#[test]
fn the_comparison_fails_for_a_gpurun_that_is_wrong() {
    require!(CUDA_535.is_ready());
    let bed = Bed::new(CUDA_535, |root| nodes::nvidia("nvidia-mixed", root));
    // This one forgets to make CUDA count in PCI order.
    let forgetful = r#"for word; do shift; [ "$word" != witness ] || set -- "$@" env -u CUDA_DEVICE_ORDER; set -- "$@" "$word"; done
        exec gpurun "$@""#;
    bed.sandbox.script("bin/forgetful", forgetful);
    let cases = &cases::placements(&bed)[..3];
    assert!(compare::differences(&bed, "gpurun", cases).is_empty());
    let differences = compare::differences(&bed, "forgetful", cases);
    assert_eq!(differences.len(), 3);
    assert_has(&differences[0].what, &["gpurun says [", "the runtime shows Some(["]);
    assert!(std::panic::catch_unwind(|| compare::assert_all_known(&bed, &differences)).is_err());
}

#[test]
fn rocrs_own_threads_stay_on_the_ranks_cores() {
    require!(ROCM_6.is_ready());
    let bed = Bed::new(ROCM_6, |root| nodes::amd("amd-eight", root));
    let helpers = |options| {
        let ran = bed.run(&format!(
            "gpurun -q --local-rank 1 --local-size 2 {options} -- witness hip --threads | grep helper | sort -u"
        ));
        ran.ok().to_owned()
    };
    assert_eq!(helpers(""), "thread helper 1");
    assert_has(&helpers("--unset HSA_OVERRIDE_CPU_AFFINITY_DEBUG"), &["thread helper 0 1"]);
}

#[test]
fn slurms_doubled_list_reaches_hip_as_slurm_meant_it() {
    require!(ROCM_5.is_ready());
    let bed = Bed::new(ROCM_5, |root| nodes::amd("amd-eight", root));
    let shown = |before: &str| {
        bed.run(&format!("ROCR_VISIBLE_DEVICES=4,5 CUDA_VISIBLE_DEVICES=4,5 {before} witness hip | cut -c8-9 | xargs"))
    };
    assert_eq!(shown("").quiet(), "");
    for options in ["--as-default", "--strict --visible keep --gpus-per-rank all"] {
        assert_eq!(shown(&format!("gpurun {options} --")).quiet(), "e3 c3");
    }
}
