//! Grants that no rank can see whole, and that the ranks therefore bring to a meeting.

use super::job::{Job, masks, strided};
use crate::model::variables::{CUDA, ROCR};
use crate::testing::{set, small_node};

fn small() -> Job {
    Job::on(small_node())
}

/// The first threads of the cores beside GPUs 0, 1, 2 and 3.
const BESIDE: &str = "24,26,28,30:16,18,20,22:8,10,12,14:0,2,4,6";

#[test]
fn ranks_that_see_the_same_facts_do_not_wait() {
    let job = small().srun(&strided(0, 8, 8, 4));
    assert_eq!(job.clone().gres(&[0, 1, 2, 3]).run("").waiting, 0);
    assert_eq!(job.clone().gres(&[0, 1, 2, 3]).run("--cpu-ranks last:1").waiting, 0);
    assert_eq!(job.gpu_bind("per_task:1", 4, |rank, _| vec![rank]).run("").waiting, 0);
    assert_eq!(small().mpirun(&set("0-31"), &masks("0-1:2-3")).run("").waiting, 0);
}

#[test]
fn slurms_ranks_move_to_the_gpus_that_slurm_chose() {
    let job = small().srun(&strided(0, 8, 8, 4)).gpu_bind("mask_gpu:0x1,0x2,0x4,0x8", 4, |rank, _| vec![rank]);
    job.run("").is(BESIDE, "0,1,2,3", "peers-hidden");
    let pairs = "24,26:28,30:16,18:20,22:8,10:12,14:0,2:4,6";
    for binding in ["map_gpu:0*2,1*2,2*2,3*2", "single:2"] {
        let job = small().srun(&strided(0, 4, 4, 8)).gpu_bind(binding, 4, |rank, _| vec![rank / 2]);
        job.run("").is(pairs, "0,0,1,1,2,2,3,3", "peers-hidden");
    }
    let three = small().srun(&vec![set("0-31"); 3]).env("SLURM_CPUS_PER_TASK=1");
    three.gpu_bind("per_task:1", 3, |rank, _| vec![rank]).run("").is(&BESIDE[..34], "0,1,2", "peers-hidden");
}

#[test]
fn a_meeting_changes_nothing_where_it_was_not_needed() {
    for ranks in 2..=9 {
        let job = small().mpirun(&set("0-31"), &vec![set("0-31"); ranks]);
        let (alone, met) = (job.run(""), job.run("--meet always"));
        assert_eq!(met.is(&alone.cpus(), &alone.gpus(), &alone.codes()).waiting, ranks);
    }
}

#[test]
fn fluxs_per_task_lists_are_kept_with_or_without_per_task_masks() {
    for masks in [vec![set("0-31"); 4], strided(0, 8, 8, 4)] {
        let job = small().flux(&set("0-31"), &masks).env("CUDA_DEVICE_ORDER=PCI_BUS_ID");
        job.each(|rank, task| task.export(&format!("{CUDA}={rank}"))).run("").is(BESIDE, "0,1,2,3", "");
    }
}

#[test]
fn a_list_that_flux_inherited_from_slurm_gives_no_two_ranks_one_gpu() {
    let job = small().flux(&set("0-31"), &vec![set("0-31"); 2]).env(&format!("{ROCR}=0,1,2,3 {CUDA}=2,3"));
    assert_eq!(job.run("").gpus(), "3,2");
}

#[test]
fn a_list_from_hydra_or_a_script_stays_whole() {
    let hydra =
        small().start("hydra_pmi_proxy", &set("0-31"), &vec![set("0-31"); 2], "MPI_LOCALRANKID={r} MPI_LOCALNRANKS=2");
    let job = hydra.each(|rank, task| task.export(&format!("{CUDA}={},{}", 2 * rank, 2 * rank + 1)));
    job.run("").is("16,18,20,22,24,26,28,30:0,2,4,6,8,10,12,14", "0+1,2+3", "");
    let script = small().srun(&strided(0, 8, 8, 4)).gres(&[0, 1, 2, 3]);
    script.each(|rank, task| task.export(&format!("{CUDA}={rank}"))).run("").is(BESIDE, "0,1,2,3", "");
    let pals = small().pals(&strided(0, 8, 8, 4)).each(|rank, task| task.export(&format!("{CUDA}={rank}")));
    pals.run("").is(BESIDE, "0,1,2,3", "");
}

#[test]
fn a_rank_keeps_all_that_mpibind_gave_it() {
    for (cpus, lists, threads) in [("0-15:16-31", &["2,3", "0,1"][..], 8), ("0-31", &["0,1,2,3"], 16)] {
        let job = small().flux(&set("0-31"), &masks(cpus)).each(|rank, task| {
            task.export(&format!(
                "{CUDA}={} OMP_NUM_THREADS={threads} OMP_PROC_BIND=spread OMP_PLACES=threads",
                lists[rank]
            ));
        });
        let outcome = job.run("");
        assert_eq!((&*outcome.cpus(), &*outcome.var(CUDA)), (cpus, &*lists.join(" ")));
    }
}

#[test]
fn what_cannot_be_mended_is_said_once_with_all_ranks_concerned() {
    let job = small().srun(&strided(0, 2, 2, 4)).gpu_bind("closest", 4, |_, task| task.gpus_beside());
    let outcome = job.run("--silence peers-hidden");
    assert_eq!((&*outcome.codes(), outcome.messages().lines().count()), ("gpu-shared", 1));
    assert!(
        outcome.messages().contains("local ranks 0-3 on GPUs 3, while 3 of this node's 4"),
        "{}",
        outcome.messages()
    );
}

#[test]
fn a_later_rank_without_a_gpu_is_not_passed_over() {
    let job = small().flux(&set("0-31"), &vec![set("0-31"); 2]);
    let job = job.each(|rank, task| task.export(&format!("{CUDA}={}", ["0", ""][rank])));
    assert!(job.run("").messages().contains("local ranks 1 no GPU"));
    assert!(job.run("--meet never").codes().contains("no-gpu"));
}

#[test]
fn a_daemon_that_is_one_slurm_task_is_named_as_the_cause() {
    let job = small().mpirun(&set("0-31"), &vec![set("0-31"); 4]).gres(&[0]).env("SLURM_GPUS_PER_TASK=1");
    assert!(job.clone().env("SLURM_TASK_PID=0").run("").codes().contains("gpus-per-daemon"));
    assert!(!job.env("SLURM_TASK_PID=7").run("").codes().contains("gpus-per-daemon"));
}

#[test]
fn a_binding_given_to_open_mpi_is_kept() {
    let job = small().mpirun(&set("0-31"), &masks("0-1:8-9")).env("CUDA_VISIBLE_DEVICES=2,3");
    job.clone().env("OMPI_MCA_hwloc_base_binding_policy=core").run("").is("0-1:8-9", "3,2", "");
    job.env("OMPI_MCA_hwloc_base_binding_policy=none").run("").is("0,2,4,6:8,10,12,14", "3,2", "");
}

#[test]
fn a_batch_step_that_counts_cores_is_still_confined() {
    let variables = "SLURM_LOCALID=0 SLURM_GTIDS=0 SLURM_CPUS_ON_NODE=8 CUDA_VISIBLE_DEVICES=3";
    let job = small().start("slurmstepd", &set("0-15"), &masks("0-15"), variables).cpuset(&set("0-15"));
    job.clone().env("SLURM_THREADS_PER_CORE=1").run("").is("0,2,4,6,8,10,12,14", "3", "");
    assert_eq!(job.run("").cpus(), "0-15");
}
