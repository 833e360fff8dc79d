//! Inherited GPU lists are read as the runtime reads them, and one filter is left.

use super::QUARTERS;
use super::job::{Job, Outcome};
use crate::model::Vendor;
use crate::model::variables::{CUDA, HIP, LEVEL_ZERO, OPENCL, ROCR};
use crate::testing::{set, site_hardware};

fn run(job: Job, ranks: usize, variables: &str, options: &str) -> Outcome {
    job.mpirun(&set("0-63"), &vec![set("0-63"); ranks]).env(variables).run(options)
}

/// Eight NVIDIA GPUs, whose UUIDs are `GPU-a0ff`, `GPU-a1ff` and so on.
fn nvidia() -> Job {
    let mut node = site_hardware("setonix", "ex235a");
    for (index, gpu) in node.gpus.iter_mut().enumerate() {
        gpu.vendor = Vendor::Nvidia;
        gpu.uuid = Some(format!("GPU-a{index}ff"));
    }
    Job::on(node)
}

fn amd() -> Job {
    Job::at("setonix", "ex235a")
}

#[test]
fn ranks_choose_from_the_inherited_list() {
    assert_eq!(run(nvidia(), 4, "CUDA_VISIBLE_DEVICES=4,5,6,7", "").var(CUDA), "4 5 6 7");
}

#[test]
fn uuids_are_passed_on_unchanged() {
    let outcome = run(nvidia(), 2, "CUDA_VISIBLE_DEVICES=GPU-a0,GPU-a5ff", "");
    assert_eq!((&*outcome.gpus(), &*outcome.var(CUDA)), ("5,0", "GPU-a5ff GPU-a0"));
}

#[test]
fn a_list_that_means_none_gives_none_and_a_warning() {
    for (job, variable) in [(nvidia(), CUDA), (amd(), ROCR), (amd(), HIP), (amd(), CUDA)] {
        for list in ["", "-1", "NoDevFiles"] {
            let outcome = run(job.clone(), 4, &format!("{variable}={list}"), "");
            assert_eq!(outcome.is(QUARTERS, ",,,", "no-gpu").var(variable), list);
        }
    }
}

#[test]
fn a_list_ends_at_an_entry_that_is_out_of_reach_or_repeated() {
    for list in ["4,9,5", "4,4,5", "4,x"] {
        run(amd(), 1, &format!("{ROCR}={list}"), "").is("0-15", "4", "gpu-unreachable");
    }
}

#[test]
fn of_slurms_four_copies_one_layer_is_left() {
    let outcome = run(amd(), 2, &[CUDA, ROCR, LEVEL_ZERO, OPENCL].map(|name| format!("{name}=2,3")).join(" "), "");
    assert_eq!([ROCR, CUDA, HIP, LEVEL_ZERO, OPENCL].map(|name| outcome.var(name)), ["2 3", "-", "-", "-", "-"]);
}

#[test]
fn cudas_variable_is_the_grant_on_amd_too() {
    let outcome = run(amd(), 4, "CUDA_VISIBLE_DEVICES=0,1,2,3", "");
    assert_eq!([ROCR, CUDA].map(|name| outcome.var(name)), ["0 1 2 3", "-"]);
}

#[test]
fn hips_list_indexes_into_rocrs() {
    let outcome = run(amd(), 2, "ROCR_VISIBLE_DEVICES=7,6,5,4 HIP_VISIBLE_DEVICES=1,3", "");
    assert_eq!([ROCR, HIP].map(|name| outcome.var(name)), ["6 4", "-"]);
}

#[test]
fn hip_alone_can_select() {
    let outcome = run(amd(), 2, "ROCR_VISIBLE_DEVICES=6,7 CUDA_VISIBLE_DEVICES=6,7", "--amd-select hip");
    assert_eq!([HIP, ROCR, CUDA].map(|name| outcome.var(name)), ["6 7", "-", "-"]);
}

#[test]
fn intels_mask_is_read_in_the_hierarchy_in_force() {
    let aurora =
        |variables| Job::at("aurora", "gpu").mpirun(&set("0-103"), &vec![set("0-103"); 3]).env(variables).run("");
    let composite = aurora("ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE ZE_AFFINITY_MASK=4.1,1");
    assert_eq!((&*composite.gpus(), &*composite.var(LEVEL_ZERO)), ("2,3,9", "1.0 1.1 4.1"));
    let flat = aurora("ZE_FLAT_DEVICE_HIERARCHY=FLAT ZE_AFFINITY_MASK=9,2,0.1,3");
    assert_eq!((&*flat.var(LEVEL_ZERO), &*flat.codes()), ("2 3 9", "gpu-unreachable"));
}
