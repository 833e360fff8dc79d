//! How many cores each rank gets, where equal shares of the near ones will not do.

use super::job::Job;
use crate::model::Hardware;
use crate::testing::{dgx_a100, set, site_hardware};

fn on(job: Job, cpus: &str, ranks: usize) -> Job {
    job.mpirun(&set(cpus), &vec![set(cpus); ranks])
}

fn dgx(ranks: usize) -> Job {
    on(Job::on(dgx_a100()), "0-127", ranks)
}

const DGX_GPUS: &str = "2,3,0,1,6,7,4,5";
const HALF_NEAR: &str =
    "0-7,16-23:8-15,24-31:32-39,48-55:40-47,56-63:64-71,80-87:72-79,88-95:96-103,112-119:104-111,120-127";

#[test]
fn a_dgx_leaves_half_of_its_cores_idle_unless_all_are_asked_for() {
    let by_default = dgx(8).run("");
    by_default.is("16-23:24-31:48-55:56-63:80-87:88-95:112-119:120-127", DGX_GPUS, "");
    assert!(by_default.notes().contains("[cores-idle]: 64 of the 128 granted cores"));
    assert_eq!(dgx(8).run("--cores all").is(HALF_NEAR, DGX_GPUS, "").notes(), "");
}

#[test]
fn cores_that_do_not_divide_evenly_are_all_used() {
    let outcome = on(Job::at("perlmutter", "gpu"), "0-63", 5).run("--cores all");
    assert_eq!((&*outcome.var("GPURUN_MY_CORES"), &*outcome.codes()), ("13 13 13 12 13", ""));
}

#[test]
fn a_lone_rank_with_all_gpus_gets_every_core() {
    dgx(1).run("--gpus-per-rank all").is("0-127", "2+3+0+1+6+7+4+5", "");
}

#[test]
fn near_cores_that_are_too_few_are_shared_out() {
    let messages = dgx(8).run("--cores 16").is(HALF_NEAR, DGX_GPUS, "gpu-far").messages();
    assert!(!messages.contains("whole nodes"), "{messages}");
}

#[test]
fn no_rank_gets_under_a_quarter_of_anothers_cores() {
    // The whole node is granted, but the site has reserved nearly all cores beside one GPU.
    let node = Hardware { reserved: set("49-63,113-127"), ..site_hardware("perlmutter", "gpu") };
    let outcome = on(Job::on(node), "0-63", 4).run("");
    assert!(outcome.is("0-15:16-31:32-44:45-48", "3,2,1,0", "").notes().contains("[cores-borrowed]"));
}

#[test]
fn a_job_on_a_part_of_a_node_keeps_its_cores_and_takes_the_near_ones_first() {
    let perlmutter = |cpus, ranks| on(Job::at("perlmutter", "gpu"), cpus, ranks);
    let one_gpu = perlmutter("20-51", 1).env("CUDA_VISIBLE_DEVICES=0");
    assert_eq!(one_gpu.run("").is("20-51", "0", "").var("OMP_NUM_THREADS"), "32");
    one_gpu.run("--cores 4").is("48-51", "0", "");
    one_gpu.env("MPICH_OFI_NIC_POLICY=NUMA").run("").is("48-51", "0", "");
    perlmutter("0-48", 4).run("").is("0-12:16-27:32-43:13-15,28-31,44-48", "3,2,1,0", "");
}

#[test]
fn a_lone_rank_keeps_its_gpus_in_their_order_and_gets_no_thread_count() {
    let lone = on(Job::at("perlmutter", "gpu"), "0-127", 1);
    assert_eq!(lone.run("").is("0-127", "0+1+2+3", "").var("OMP_NUM_THREADS"), "-");
    assert_eq!(lone.clone().env("OMP_NUM_THREADS=4").run("").var("OMP_NUM_THREADS"), "4");
    assert_eq!(lone.env("CUDA_VISIBLE_DEVICES=0,1").run("").is("32-63", "0+1", "").var("CUDA_VISIBLE_DEVICES"), "0,1");
}

/// Cray MPICH needs the same policy on every node.
#[test]
fn a_lone_rank_changes_frontiers_nic_policy_only_if_every_node_has_one_rank() {
    let job = Job::at("frontier", "ex235a").srun(&[set("1-7")]).gres(&[0, 1, 2, 3, 4, 5, 6, 7]);
    let policy = |tasks: usize| {
        let job = job.clone().env(&format!("SLURM_STEP_NUM_NODES=2 SLURM_STEP_NUM_TASKS={tasks}"));
        job.run("").var("MPICH_OFI_NIC_POLICY")
    };
    assert_eq!([policy(2), policy(9)], ["BLOCK", "-"]);
}

#[test]
fn ranks_that_share_a_gpu_share_its_l3_group() {
    assert!(on(Job::at("lumi", "ex235a"), "0-127", 9).run("").cpus().starts_with("49-51:52-54:57-63:17-23:"));
}
