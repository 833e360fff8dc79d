//! Whose CPUs and whose GPUs: each way in which a launcher can leave a rank.

use super::job::{Job, masks, strided};
use super::{FRONTIER_GPUS, QUARTERS, SEVENS};
use crate::testing::set;

fn perlmutter() -> Job {
    Job::at("perlmutter", "gpu")
}

fn frontier() -> Job {
    Job::at("frontier", "ex235a")
}

const SCATTERED: &str = "48-51:0-3:32-35:16-19";

#[test]
fn a_binding_that_the_user_spelt_out_is_kept_and_gets_the_gpu_beside_it() {
    let (all, scattered) = (set("0-127"), masks(SCATTERED));
    let hydra = |variables: &str| {
        let variables = format!("MPI_LOCALRANKID={{r}} MPI_LOCALNRANKS=4 {variables}");
        perlmutter().start("hydra_pmi_proxy", &all, &scattered, &variables).run("")
    };
    hydra("HYDRA_USER_PROVIDED_BINDING=1 HYDRA_BINDING=user:48-51,0-3,32-35,16-19").is(SCATTERED, "0,3,1,2", "");
    perlmutter().srun_map("48,0,32,16").run("").is("48:0:32:16", "0,3,1,2", "");

    let job = perlmutter().mpirun(&all, &masks("48:0:32:16")).env("OMPI_MCA_hwloc_base_cpu_set=48,0,32,16");
    job.run("").is("48:0:32:16", "0,3,1,2", "");

    let intel = perlmutter().start("hydra_pmi_proxy", &all, &scattered, "MPI_LOCALRANKID={r} MPI_LOCALNRANKS=4");
    let intel = intel.env("I_MPI_PIN_PROCESSOR_LIST=48,0,32,16");
    let outcome = intel.each(|_, task| task.process.env.set("I_MPI_PIN_MAPPING", "4:0 48,1 0,2 32,3 16")).run("");
    assert_eq!(outcome.is(SCATTERED, "0,3,1,2", "").var("I_MPI_PIN"), "-");
}

#[test]
fn mvapichs_mapping_stands_though_it_binds_later() {
    let variables = "MV2_COMM_WORLD_LOCAL_RANK={r} MV2_COMM_WORLD_LOCAL_SIZE=4";
    let job = perlmutter().start("mpispawn", &set("0-127"), &vec![set("0-127"); 4], variables);
    assert_eq!(job.run("").is(QUARTERS, "3,2,1,0", "").var("MV2_ENABLE_AFFINITY"), "0");
    let mapped = job.env(&format!("MV2_CPU_MAPPING={SCATTERED}")).run("");
    assert_eq!((&*mapped.gpus(), &*mapped.var("MV2_ENABLE_AFFINITY")), ("0,3,1,2", "-"));
    assert_eq!(mapped.cpus(), "0-127:0-127:0-127:0-127");
}

#[test]
fn a_list_that_crowds_one_numa_node_still_loads_the_gpus_evenly() {
    perlmutter().srun_map("0,1,2,3").run("").is("0:1:2:3", "3,2,1,0", "gpu-far");
    let packed = perlmutter().pals(&masks("0:1:2:3")).run("--meet never");
    packed.is("0:1:2:3", "3,2,1,0", "gpu-far");
}

#[test]
fn overlapping_steps_keep_to_their_own_masks() {
    for (cpus, list, gpus) in [("0-3:16-19", "f,f0000", "3,2"), ("32-35:48-51", "f00000000,f000000000000", "1,0")] {
        let job = perlmutter().srun(&masks(cpus)).cpuset(&set("0-127")).env(&format!("SLURM_CPU_BIND_LIST={list}"));
        job.run("").is(cpus, gpus, "gpu-idle");
    }
}

#[test]
fn without_cgroups_the_step_is_the_union_of_slurms_masks() {
    let job = perlmutter().srun(&masks("12-19:20-27")).cpuset(&set("0-127")).env("CUDA_VISIBLE_DEVICES=2,3");
    job.env("SLURM_CPUS_PER_TASK=1").run("").is("12-15,24-27:16-23", "3,2", "");
}

#[test]
fn without_cgroups_or_masks_slurms_ranks_are_left_to_roam() {
    let job = perlmutter().srun(&vec![set("0-127"); 4]).env("SLURM_CPUS_ON_NODE=8 SLURM_CPUS_PER_TASK=2");
    let outcome = job.each(|_, task| task.process.env.unset("SLURM_CPU_BIND_TYPE")).run("");
    assert_eq!(outcome.is("0-127:0-127:0-127:0-127", "3,2,1,0", "cpus-unknown").var("OMP_NUM_THREADS"), "2");
}

#[test]
fn open_mpis_one_core_a_rank_is_not_the_jobs_limit() {
    let outcome = perlmutter().mpirun(&set("0-31"), &masks("0:1")).env("CUDA_VISIBLE_DEVICES=2,3").run("");
    assert_eq!(outcome.is("0-15:16-31", "3,2", "").var("OMP_NUM_THREADS"), "16");
}

#[test]
fn sixteen_cores_of_a_shared_node_are_planned_wherever_they_lie() {
    for (first, cpus) in [(0, "0-3:4-7:8-11:12-15"), (56, "56-59:60-63:64-67:68-71")] {
        Job::at("perlmutter", "cpu").srun(&strided(first, 4, 4, 4)).run("").is(cpus, ",,,", "");
    }
}

#[test]
fn a_cpuset_that_lacks_the_profiles_cores_is_not_left() {
    frontier().srun(&masks("0:8")).gres(&[4, 5]).run("").is("0:8", "4,5", "");
    frontier().srun(&masks("0-3:4-7")).gres(&[0, 1]).run("").is("0-3:4-7", "0,1", "gpu-far");
}

#[test]
fn no_core_near_the_gpu_runs_with_one_warning() {
    let outcome = perlmutter().srun(&masks("0-7")).gres(&[0]).run("");
    assert_eq!(outcome.is("0-7", "0", "gpu-far").messages().lines().count(), 1);
}

#[test]
fn too_many_threads_names_sruns_flag() {
    let outcome = perlmutter().srun(&masks("48")).gres(&[0]).env("OMP_NUM_THREADS=10").run("");
    assert!(outcome.is("48", "0", "too-many-threads").messages().contains("srun -c 20"));
    assert_eq!(outcome.var("OMP_NUM_THREADS"), "10");
}

#[test]
fn more_ranks_than_cores_is_said() {
    perlmutter()
        .mpirun(&set("0-1"), &vec![set("0-1"); 3])
        .env("CUDA_VISIBLE_DEVICES=3")
        .run("")
        .is("0:1:0", "3,3,3", "cores-oversubscribed");
}

#[test]
fn flux_per_task_affinity_is_kept() {
    let job = perlmutter().flux(&set("0-63"), &masks(QUARTERS)).env("CUDA_VISIBLE_DEVICES=0,1,2,3");
    job.run("").is(QUARTERS, "3,2,1,0", "");
}

#[test]
fn ranks_packed_along_the_cpus_do_not_collide_where_the_site_numbers_along_the_gpus() {
    assert_eq!(Job::at("lumi", "ex235a").pals(&strided(0, 6, 6, 8)).run("--meet never").gpus(), FRONTIER_GPUS);
}

#[test]
fn a_list_in_gpu_order_is_followed_with_a_warning_where_it_is_too_thin_to_be_sure() {
    let (wide, thin) = ("48-63:32-47:16-31:0-15", "48:32:16:0");
    perlmutter().pals(&masks(wide)).run("").is(wide, "0,1,2,3", "");
    perlmutter().pals(&masks(thin)).run("--meet never").is(thin, "0,1,2,3", "gpu-unproven");
    perlmutter().pals(&masks(thin)).run("").is(thin, "0,1,2,3", "");
}

#[test]
fn places_that_a_rank_leaves_behind_are_removed() {
    let job = frontier().flux(&set("0-127"), &vec![set("0-127"); 8]).env("OMP_PLACES={1},{2}");
    assert_eq!(job.run("").is(SEVENS, FRONTIER_GPUS, "omp-places").var("OMP_PLACES"), "{1},{2} - - - - - - -");
}

#[test]
fn owners_of_all_gpus_keep_them_and_move_to_their_cores() {
    let moved = "49-55:57-63:17-23:25-31:1-7:9-15:33-39:41-47";
    for binding in ["per_task:1", "map_gpu:0,1,2,3,4,5,6,7"] {
        frontier()
            .srun(&masks(SEVENS))
            .gpu_bind(binding, 8, |rank, _| vec![rank])
            .run("")
            .is(moved, "0,1,2,3,4,5,6,7", "");
    }
    let pairs =
        frontier().srun(&strided(1, 14, 16, 4)).gpu_bind("per_task:2", 8, |rank, _| vec![2 * rank, 2 * rank + 1]);
    assert_eq!(pairs.run("").gpus(), "0+1,2+3,4+5,6+7");
}

#[test]
fn a_map_with_repeats_or_part_of_a_node_proves_no_owner() {
    let repeats = frontier().srun(&masks(SEVENS)).gpu_bind("map_gpu:0,0,1,1,2,2,3,3", 8, |rank, _| vec![rank / 2]);
    repeats.run("--meet never").is(SEVENS, "0,0,1,1,2,2,3,3", "gpu-far");
    let half = perlmutter().srun(&masks("0-15:16-31")).gpu_bind("per_task:1", 2, |rank, _| vec![rank]).run("");
    assert!(
        half.is("0-15:16-31", "0,1", "gpu-far peers-hidden").messages().contains("--gres-flags=allow-task-sharing")
    );
}

#[test]
fn ranks_that_see_the_same_closest_gpus_take_different_ones() {
    for cpus in [SEVENS, "1-7:17-23:33-39:49-55:9-15:25-31:41-47:57-63"] {
        let outcome = frontier().srun(&masks(cpus)).gpu_bind("closest", 8, |_, task| task.gpus_beside()).run("");
        outcome.is(cpus, if cpus == SEVENS { FRONTIER_GPUS } else { "4,2,6,0,5,3,7,1" }, "");
    }
}

#[test]
fn a_step_without_gpus_binds_cores_and_names_the_flag() {
    let outcome = perlmutter().srun(&masks("0-15:16-31")).gres(&[]).run("");
    assert!(outcome.is("0-15:16-31", ",", "no-gpu").messages().contains("--gpus-per-node"));
}

#[test]
fn gpus_that_may_be_another_jobs_are_not_chosen() {
    let job = perlmutter().srun(&masks("0-15:16-31")).env("SLURM_GPUS_ON_NODE=2 SLURMD_TRES_BIND=gpu:none");
    assert_eq!(job.run("").is("0-15:16-31", ",", "gpus-unknown").var("CUDA_VISIBLE_DEVICES"), "-");
}

#[test]
fn an_unknown_local_size_assumes_a_rank_a_gpu_and_wraps() {
    let job = perlmutter().start("palsd", &set("0-127"), &vec![set("0-127"); 5], "PALS_LOCAL_RANKID={r}");
    job.run("").is(&format!("{QUARTERS}:0-15"), "3,2,1,0,3", "local-size-unknown");
}

#[test]
fn a_nested_gpurun_changes_nothing() {
    let job = frontier().srun(&masks(SEVENS)).gres(&[0, 1, 2, 3, 4, 5, 6, 7]);
    for options in ["", "--visible all"] {
        let outer = job.run(options);
        let inner = job.clone().each(|rank, task| {
            task.process.env = outer.envs[rank].clone();
            task.process.cpus = outer.placements[rank].cpus.clone();
        });
        inner.run("").is(SEVENS, FRONTIER_GPUS, "");
    }
}
