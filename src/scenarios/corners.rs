//! Rules of the planner that only an unusual grant brings out.

use super::job::{Job, masks, strided};
use crate::model::variables::OMP_THREADS;
use crate::testing::{set, small_node};

fn perlmutter(cpus: &str, ranks: usize) -> Job {
    Job::at("perlmutter", "gpu").mpirun(&set(cpus), &vec![set(cpus); ranks])
}

fn frontier(cpus: &str, ranks: usize) -> Job {
    Job::at("frontier", "ex235a").mpirun(&set(cpus), &vec![set(cpus); ranks])
}

#[test]
fn the_owner_of_two_gpus_is_not_moved_across_numa_nodes_under_the_numa_nic_policy() {
    let job = Job::at("perlmutter", "gpu").srun(&masks("0-15:32-47"));
    let job = job.gpu_bind("per_task:2", 4, |rank, _| vec![2 * rank, 2 * rank + 1]);
    assert_eq!(job.run("--meet never -e MPICH_OFI_NIC_POLICY=NUMA").cpus(), "0-15:32-47");
}

#[test]
fn owners_of_several_gpus_meet() {
    let job = Job::at("perlmutter", "gpu").srun(&masks("0-31:32-63"));
    assert_eq!(job.gpu_bind("per_task:2", 4, |rank, _| vec![2 * rank, 2 * rank + 1]).run("").waiting, 2);
}

#[test]
fn either_table_alone_is_named_as_the_cause_of_a_far_gpu() {
    for (job, options) in [(perlmutter("0-63", 4), "--cpu-map 0:1:2:3"), (perlmutter("0-15", 4), "--gpu-map 0,1,2,3")] {
        let messages = job.run(options).messages();
        assert!(messages.contains("Correct --cpu-map or --gpu-map"), "{options}: {messages}");
    }
}

#[test]
fn cpus_that_the_node_does_not_list_are_kept_and_not_called_crowded() {
    let outcome = perlmutter("200-201", 4).cpuset(&set("200-201")).run("");
    assert_eq!(outcome.cpus(), "200-201:200-201:200-201:200-201");
    assert!(!outcome.codes().contains("cores-oversubscribed"), "{}", outcome.messages());
}

#[test]
fn crowded_ranks_are_told_to_ask_for_more_cores_only_if_the_node_has_them() {
    for (ranks, remedy) in [(16, "Ask for more"), (17, "Run fewer ranks")] {
        let messages = Job::on(small_node()).mpirun(&set("0-7"), &vec![set("0-7"); ranks]).run("").messages();
        assert!(messages.contains(&format!("share 4 cores (CPUs 0-7). {remedy}")), "{messages}");
    }
}

#[test]
fn ranks_that_keep_one_mask_are_not_all_narrowed_to_the_same_cores() {
    let outcome = perlmutter("0-15", 2).run("--cpu-bind keep --cores 3");
    assert_eq!((&*outcome.cpus(), &*outcome.var(OMP_THREADS)), ("0-15:0-15", "3"));
}

#[test]
fn a_table_that_no_common_list_can_follow_is_refused_under_visible_all() {
    let job = perlmutter("0-63", 5);
    assert_eq!(job.run("--visible all --gpu-map 3,2,1,0,3").gpus(), "3,2,1,0,3");
    let refusal = job.try_run("--visible all --gpu-map 3,2,1,0,2").unwrap_err().to_string();
    assert!(refusal.contains("No such order exists"), "{refusal}");
}

#[test]
fn kept_masks_are_matched_in_step_with_the_list_only_under_visible_all() {
    let job = Job::at("perlmutter", "gpu").srun(&strided(0, 8, 8, 8)).gres(&[0, 1, 2, 3]);
    assert_eq!(job.run("--cpu-bind keep --meet never").gpus(), "3,3,2,2,1,1,0,0");
    let gpus = job.run("--cpu-bind keep --meet never --visible all").gpus();
    assert_eq!(gpus[..7], gpus[8..]);
}

#[test]
fn reserved_cores_that_the_ranks_will_need_count_in_the_choice_of_gpus() {
    // Only with CPUs 0 and 8, which are reserved, do eight cores lie beside GPUs 4 and 5.
    assert_eq!(frontier("0-6,8,17", 2).run("--cores 4").gpus(), "4,5");
}

#[test]
fn a_grant_of_only_reserved_cores_has_no_idle_ones() {
    let outcome = frontier("0,8", 2).run("");
    assert_eq!(outcome.cpus(), "0:8");
    assert!(!outcome.notes().contains("cores-idle"), "{}", outcome.notes());
}

#[test]
fn a_count_given_to_gpurun_comes_before_the_launchers_for_the_other_ranks() {
    let job = Job::at("perlmutter", "gpu").srun(&strided(0, 16, 16, 4)).gres(&[0, 1, 2, 3]);
    let outcome = job.run("--cpu-ranks local:3 --cpu-rank-cores 25");
    assert_eq!(outcome.var("GPURUN_MY_CORES"), "13 13 13 25");
}

#[test]
fn slurms_masks_stay_where_moving_would_bring_no_rank_nearer() {
    let mut from_the_top = strided(0, 4, 4, 8);
    from_the_top.reverse();
    let job = Job::on(small_node()).srun(&from_the_top).gpu_bind("single:2", 4, |rank, _| vec![rank / 2]);
    assert_eq!(job.run("").cpus(), "28-31:24-27:20-23:16-19:12-15:8-11:4-7:0-3");
}
