//! The options that shape a rank.

use super::job::{Job, masks};
use super::{FRONTIER_GPUS, QUARTERS, SEVENS};
use crate::model::Error;
use crate::model::variables::{CUDA, ROCR};
use crate::testing::set;

fn on(profile: &'static str, kind: &str, ranks: usize) -> Job {
    Job::at(profile, kind).mpirun(&set("0-127"), &vec![set("0-127"); ranks])
}

fn perlmutter(ranks: usize) -> Job {
    on("perlmutter", "gpu", ranks)
}

fn frontier(ranks: usize) -> Job {
    on("frontier", "ex235a", ranks)
}

#[test]
fn under_every_visibility_a_rank_sits_beside_the_gpu_that_it_will_take() {
    let all = perlmutter(4).run("--visible all");
    assert_eq!(all.is(QUARTERS, "3,2,1,0", "").var(CUDA), "3,2,1,0");
    assert_eq!(all.var("GPURUN_MY_DEVICE"), "0 1 2 3");
    let first = perlmutter(4).run("--visible first");
    assert_eq!(first.is(QUARTERS, "3,2,1,0", "").var(CUDA), "3,0,1,2 2,0,1,3 1,0,2,3 0,1,2,3");
    let keep = perlmutter(4).env("CUDA_VISIBLE_DEVICES=1,0,3,2").run("--visible keep");
    assert_eq!(keep.is("32-47:48-63:0-15:16-31", "1,0,3,2", "").var(CUDA), "1,0,3,2");
    assert_eq!(keep.var("GPURUN_MY_NIC"), "cxi1 cxi0 cxi3 cxi2");
}

#[test]
fn under_visible_all_ranks_go_round_one_list() {
    let outcome = perlmutter(6).run("--visible all");
    assert_eq!((&*outcome.var(CUDA), &*outcome.gpus(), &*outcome.codes()), ("3,1,2,0", "3,1,2,0,3,1", ""));
}

#[test]
fn a_per_task_list_cannot_be_widened() {
    let job = Job::at("frontier", "ex235a").srun(&masks(SEVENS)).gpu_bind("per_task:1", 8, |rank, _| vec![rank]);
    assert_eq!(job.run("--with quda").codes(), "visible-unmet");
}

#[test]
fn twelve_ranks_on_eight_gpus_have_loads_of_one_and_two() {
    assert_eq!(frontier(12).run("").gpus(), "4,4,5,2,2,3,6,6,7,0,0,1");
}

#[test]
fn few_ranks_spread_over_the_numa_nodes() {
    perlmutter(2).run("").is("0-15:32-47", "3,1", "gpu-idle");
    perlmutter(2).run("--gpus-per-rank all").is("0-31:32-63", "3+2,1+0", "");
}

#[test]
fn cores_and_threads() {
    perlmutter(4).run("--cores 2 --smt").is("0-1,64-65:16-17,80-81:32-33,96-97:48-49,112-113", "3,2,1,0", "");
    assert_eq!(perlmutter(4).run("--cores 2 --smt").var("OMP_NUM_THREADS"), "4");
    assert!(perlmutter(4).try_run("--cores 17").unwrap_err().to_string().contains("has only 64"));
    assert!(perlmutter(1).try_run("--gpus-per-rank 5").unwrap_err().to_string().contains("GPUs [0-3]"));
}

#[test]
fn a_count_that_the_user_asked_for_comes_before_nearness() {
    let job = Job::at("perlmutter", "gpu").srun(&masks("0-31:32-63")).gres(&[0, 1, 2, 3]);
    assert_eq!(job.run("").cpus(), "0-31:32-63");
}

#[test]
fn tables_are_followed_inside_the_grant() {
    perlmutter(4).run("--gpu-map 0,1,2,3").is("48-63:32-47:16-31:0-15", "0,1,2,3", "");
    frontier(8).run(&format!("--cpu-map {SEVENS}")).is(SEVENS, FRONTIER_GPUS, "");
    let job = Job::at("perlmutter", "gpu").srun(&masks("0-15:16-31")).gres(&[2, 3]);
    assert_eq!(job.run("--gpu-map 3,2").var(CUDA), "1 0");
    for (options, shown) in
        [("--gpu-map 3,0", "GPUs [2-3]"), ("--cpu-map 0:32", "CPUs 0-31,64-95"), ("--gpu-map 3", "has 2 ranks")]
    {
        assert!(job.try_run(options).unwrap_err().to_string().contains(shown), "{options}");
    }
}

#[test]
fn the_numa_nic_policy_never_meets_a_rank_that_gpurun_made_span_numa_nodes() {
    const POLICY: &str = "MPICH_OFI_NIC_POLICY";
    let mut placed = 0;
    let mut refused = 0;
    for ranks in 1..=9 {
        for options in ["", "--gpus-per-rank all", "--cores 6", "--cores 20", "--gpus-per-rank 4", "--visible all"] {
            for job in [frontier(ranks), perlmutter(ranks).env("MPICH_OFI_NIC_POLICY=NUMA")] {
                let outcome = match job.try_run(options) {
                    Err(Error::TooFewCores { each, cores, .. }) if each * ranks > cores => continue,
                    // Of several nodes, one alone may not change the policy.
                    Err(Error::Usage(why)) if options.starts_with("--cores") && why.contains("aborts Cray MPICH") => {
                        refused += 1;
                        continue;
                    }
                    outcome => outcome.unwrap(),
                };
                placed += 1;
                let spans = outcome.var("GPURUN_MY_NUMA").contains(['-', ',']);
                assert!(!spans || outcome.var(POLICY) == "BLOCK", "{ranks} {options}: {}", outcome.cpus());
            }
        }
    }
    // Twenty cores each fit up to three ranks, on either node. Six each leave Frontier's ninth rank no NUMA node of its own.
    assert_eq!((placed, refused), (2 * (9 * 5 + 3) - 2, 2));
    let refusal = perlmutter(2).try_run("--cores 20 -e MPICH_OFI_NIC_POLICY=NUMA").unwrap_err();
    assert!(refusal.to_string().contains("aborts Cray MPICH"));
}

#[test]
fn pytorchs_local_rank_is_a_valid_device_under_any_visibility() {
    let job = Job::at("frontier", "ex235a").srun(&masks(SEVENS)).gres(&[0, 1, 2, 3, 4, 5, 6, 7]);
    let job = job.env("SLURM_STEP_NODELIST=frontier[00007-09999] SLURM_JOB_ID=5 SLURM_STEP_ID=2");
    for (visible, indices) in [("own", "0"), ("first", "0"), ("all", "0 1 2 3 4 5 6 7"), ("keep", "0 1 2 3 4 5 6 7")] {
        let outcome = job.run(&format!("--with pytorch --visible {visible}"));
        assert_eq!(outcome.var("LOCAL_RANK"), indices);
        assert_eq!(
            ["WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"].map(|it| outcome.var(it)),
            ["16", "frontier00007", "20507"]
        );
    }
}

#[test]
fn the_last_word_on_a_gpu_variable_is_obeyed_with_a_warning() {
    let outcome = frontier(8).run("-e ROCR_VISIBLE_DEVICES=0");
    assert_eq!((&*outcome.var(ROCR), &*outcome.codes()), ("0", "gpu-overridden"));
}
