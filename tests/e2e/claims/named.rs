//! Claims of tasks whose command names its GPUs.

use super::{run, run_in};
use crate::support::tree::Tree;
use crate::support::{Sandbox, assert_has};

#[test]
fn tasks_queue_for_the_gpus_that_their_command_names() {
    let named = "gpurun --strict --claim -- env CUDA_VISIBLE_DEVICES";
    let script = format!(
        "hold a; a=$!; started a
        {named}=3,2 printenv GPURUN_MY_GPU
        {named}=0 printenv GPURUN_MY_GPU >out 2>said & waiting 1; [ ! -s out ]; kill $a; wait $!; cat out
        gpurun --strict --claim -- bash -c 'CUDA_VISIBLE_DEVICES=1 true; printenv CUDA_VISIBLE_DEVICES GPURUN_MY_GPU'"
    );
    assert_eq!(run(&script), "0 2,3 0 1 1");
}

#[test]
fn a_list_outside_the_grant_is_refused_and_one_that_is_not_plain_draws_a_warning() {
    let sandbox = Sandbox::with_gpus();
    for (before, list) in [("CUDA_VISIBLE_DEVICES=2,3", "0"), ("", "7")] {
        let line = format!("{before} gpurun --claim -- env CUDA_VISIBLE_DEVICES={list} true");
        run_in(&sandbox, &line).refused(125, &["can never be met", &format!("CUDA_VISIBLE_DEVICES={list},")]);
    }
    for line in
        ["-- sh -c 'CUDA_VISIBLE_DEVICES=$((1 + 1)) true'", "--gpus-per-rank 1 -- env CUDA_VISIBLE_DEVICES=0,1 true"]
    {
        assert_has(&run_in(&sandbox, &format!("gpurun --claim {line}")).err, &["[gpu-overridden]", "not claimed"]);
    }
}

/// HIP counts within ROCr's list, which must therefore stay as it was.
#[test]
fn hips_index_still_names_the_claimed_gpu() {
    let sandbox = Sandbox::new();
    let mut tree = Tree::at(sandbox.path("t"));
    tree.cpus(&[32], 0, 1).file("sys/class/kfd/kfd/topology/nodes/0/gpu_id", 0);
    for bus in ["01", "02", "03", "04"] {
        tree.amd(bus, 0, 1);
    }
    let task = "gpurun --strict --claim -- env HIP_VISIBLE_DEVICES=1 printenv GPURUN_MY_GPU ROCR_VISIBLE_DEVICES";
    assert_eq!(run_in(&sandbox, &format!("ROCR_VISIBLE_DEVICES=2,3 {task}")).quiet(), "3\n2,3");
}
