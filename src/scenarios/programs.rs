//! Known programs under real grants, where a preview cannot stand in.

use proptest::prelude::*;

use super::QUARTERS;
use super::job::{Job, masks};
use super::worlds::worlds;
use crate::model::variables::{CUDA, OMP_THREADS};
use crate::testing::{seeded, set};

fn perlmutter(masks_of_ranks: &str) -> Job {
    Job::at("perlmutter", "gpu").srun(&masks(masks_of_ranks)).gres(&[0, 1, 2, 3])
}

#[test]
fn the_list_is_ordered_to_fit_masks_that_the_user_chose() {
    let job = Job::at("perlmutter", "gpu").srun_map("32,33,0,1,48,49,16,17").gres(&[0, 1, 2, 3]);
    let outcome = job.command("lmp -pk gpu 4").run("");
    assert_eq!(outcome.is("32:33:0:1:48:49:16:17", "1,1,3,3,0,0,2,2", "").var(CUDA), "1,3,0,2");
}

#[test]
fn the_users_choice_stands_and_draws_a_warning_if_it_stops_the_program() {
    let job = perlmutter(QUARTERS).command("lmp -k on g 4");
    assert_eq!(job.run("--visible own").is(QUARTERS, "3,2,1,0", "program-stops").var(CUDA), "3 2 1 0");
    assert_eq!(job.run("--visible keep").is("48-63:32-47:16-31:0-15", "0,1,2,3", "").var(CUDA), "0,1,2,3");
    assert_eq!(job.run("--gpu-map 1,0,3,2").var(CUDA), "1,0,3,2");
    let per_task =
        Job::at("frontier", "ex235a").srun(&masks(super::SEVENS)).gpu_bind("per_task:1", 8, |rank, _| vec![rank]);
    assert!(per_task.command("lmp -k on g 8").run("").messages().contains("--gpus-per-node"));

    let gromacs = perlmutter(QUARTERS).command("gmx_mpi mdrun -ntomp 8");
    assert_eq!(gromacs.clone().env("OMP_NUM_THREADS=16").run("").codes(), "program-stops");
    assert_eq!(gromacs.env("OMP_NUM_THREADS=8").run("").is(QUARTERS, "3,2,1,0", "").var(OMP_THREADS), "8");
}

#[test]
fn named_threads_get_far_cores_and_then_hardware_threads() {
    let alone = |command| Job::at("perlmutter", "gpu").mpirun(&set("0-127"), &[set("0-127")]).command(command);
    assert_eq!(alone("gmx_mpi mdrun -ntomp 16").run("").cpus(), "0-15");
    assert_eq!(alone("gmx_mpi mdrun -ntomp 32").run("").cpus(), "0-63");
    assert_eq!(alone("gmx_mpi mdrun -ntomp 96").run("").cpus(), "0-127");
    assert_eq!(alone("gmx_mpi mdrun -ntomp 96").run("--cores 4 --smt=false").cpus(), "0-3");
}

#[test]
fn relions_ranks_learn_at_a_meeting_whether_the_leader_is_on_their_node() {
    let node = |first: usize| {
        let job = Job::at("perlmutter", "gpu").mpirun(&set("0-127"), &vec![set("0-127"); 4]);
        let job = job.each(|rank, task| task.export(&format!("OMPI_COMM_WORLD_RANK={}", first + 2 * rank)));
        job.command("relion_refine_mpi --gpu 0:1:2:3").run("").var("GPURUN_MY_DEVICE")
    };
    assert_eq!([node(0), node(1)], ["- 1 3 1", "0 2 0 2"]);
}

#[test]
fn a_claim_takes_the_gpus_that_the_arguments_name() {
    let job = Job::at("perlmutter", "gpu").mpirun(&set("0-127"), &[set("0-127")]);
    for (command, count) in [
        ("env gmx mdrun", 1),
        ("env gmx mdrun -gpu_id 01", 2),
        ("env mpiexec -n 4 app", 1),
        ("env torchrun t.py", 4),
        ("env torchrun --nproc-per-node 2 t.py", 2),
        ("env vllm serve m", 1),
        ("env vllm serve m -tp 2", 2),
        ("env vllm serve --config c", 4),
    ] {
        let outcome = job.clone().command(command).run("--claim");
        assert_eq!((outcome.placements[0].gpus.len(), &*outcome.codes()), (count, ""), "{command}");
    }
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn a_rank_that_indexes_by_its_number_finds_its_own_gpu_there(world in worlds(), ranks in 2..=12usize, by_slurm: bool) {
        let ranks = ranks.min(world.cores().len());
        let job = if by_slurm { Job::on(world.node.clone()).srun(&world.masks(ranks, true)).gres(&world.gpus) } else { world.mpirun(ranks) };
        let outcome = job.command(format!("lmp -k on g {}", world.gpus.len()).leak()).run("");
        world.assert_inside_the_grant(&outcome);
        world.assert_no_core_is_shared(&outcome);
        world.assert_even_loads(&outcome, 1);
        for (rank, placement) in outcome.placements.iter().enumerate() {
            prop_assert_eq!(placement.shown.as_ref().unwrap()[rank % world.gpus.len()], placement.gpus[0]);
            prop_assert_eq!(&placement.shown, &outcome.placements[0].shown);
        }
    }
}
