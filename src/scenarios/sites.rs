//! Each site's recommended launch line: placed as the site intends, with no warning.

use super::job::{Job, masks, strided};
use super::{FRONTIER_GPUS, QUARTERS, SEVENS};
use crate::model::CpuSet;
use crate::testing::set;

const ALL_FOUR: &[usize] = &[0, 1, 2, 3];
const ALL_EIGHT: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7];
const BY_L3: [usize; 8] = [4, 5, 2, 3, 6, 7, 0, 1];
const LUMI_SEVENS: &str = "49-55:57-63:17-23:25-31:1-7:9-15:33-39:41-47";

fn with_siblings(masks: Vec<CpuSet>, offset: usize) -> Vec<CpuSet> {
    masks.iter().map(|mask| mask.iter().flat_map(|cpu| [cpu, crate::model::Cpu(cpu.0 + offset)]).collect()).collect()
}

#[test]
fn perlmutter_c32_with_cpu_bind_cores_and_gpu_bind_none() {
    let job = Job::at("perlmutter", "gpu").srun(&with_siblings(masks(QUARTERS), 64)).env("SLURM_GPUS_ON_NODE=4");
    let outcome = job.env("SLURMD_TRES_BIND=gres/gpu:none OMP_NUM_THREADS=16").run("");
    assert_eq!(outcome.is(QUARTERS, "3,2,1,0", "").var("CUDA_VISIBLE_DEVICES"), "3 2 1 0");
}

#[test]
fn perlmutter_cpu_nodes() {
    let outcome = Job::at("perlmutter", "cpu").srun(&with_siblings(strided(0, 32, 32, 4), 128)).run("");
    outcome.is("0-31:32-63:64-95:96-127", ",,,", "");
}

#[test]
fn frontier_c7_gpus_per_task_closest() {
    let job = Job::at("frontier", "ex235a").srun(&masks(SEVENS)).gpu_bind("closest", 8, |rank, _| vec![BY_L3[rank]]);
    assert_eq!(job.run("").is(SEVENS, FRONTIER_GPUS, "").var("ROCR_VISIBLE_DEVICES"), "0");
}

#[test]
fn lumi_map_cpu() {
    let outcome = Job::at("lumi", "ex235a").srun_map("49,57,17,25,1,9,33,41").gres(ALL_EIGHT).run("");
    outcome.is("49:57:17:25:1:9:33:41", "0,1,2,3,4,5,6,7", "");
}

#[test]
fn lumi_mask_cpu_of_six_cores_and_of_seven() {
    for (byte, cpus) in [("7e", "49-54:57-62:17-22:25-30:1-6:9-14:33-38:41-46"), ("fe", LUMI_SEVENS)] {
        let list = [6, 7, 2, 3, 0, 1, 4, 5].map(|group| format!("0x{byte}{}", "00".repeat(group))).join(",");
        let job = Job::at("lumi", "ex235a").srun(&masks(cpus)).gres(ALL_EIGHT);
        job.env(&format!("SLURM_CPU_BIND_LIST={list}")).run("").is(cpus, "0,1,2,3,4,5,6,7", "");
    }
}

#[test]
fn lumi_with_no_list_at_all() {
    Job::at("lumi", "ex235a").srun(&masks(SEVENS)).gres(ALL_EIGHT).run("").is(LUMI_SEVENS, "0,1,2,3,4,5,6,7", "");
}

#[test]
fn setonix_c8_closest() {
    let job =
        Job::at("setonix", "ex235a").srun(&strided(0, 8, 8, 8)).gpu_bind("closest", 8, |rank, _| vec![BY_L3[rank]]);
    job.run("").is("0-7:8-15:16-23:24-31:32-39:40-47:48-55:56-63", FRONTIER_GPUS, "peers-hidden");
}

#[test]
fn setonix_with_its_generated_cpu_list() {
    let outcome = Job::at("setonix", "ex235a").srun_map("48,56,16,24,0,8,32,40").gres(ALL_EIGHT).run("");
    outcome.is("48:56:16:24:0:8:32:40", "0,1,2,3,4,5,6,7", "");
}

#[test]
fn adastra_cpu_bind_none() {
    let run = |ranks| {
        let job = Job::at("adastra", "ex235a").srun(&vec![set("0-127"); ranks]).gres(ALL_EIGHT);
        job.env("SLURM_CPU_BIND_TYPE=none SLURM_CPU_BIND_LIST= SLURM_CPUS_PER_TASK=1 MPICH_OFI_NIC_POLICY=NUMA").run("")
    };
    run(8).is("48-55:56-63:16-23:24-31:0-7:8-15:32-39:40-47", "0,1,2,3,4,5,6,7", "");
    run(4).is("48-63:16-31:0-15:32-47", "0+1,2+3,4+5,6+7", "");
    assert!(run(16).cpus().starts_with("48-51:52-55:56-59:60-63:16-19:"));
    assert_eq!(run(4).var("MPICH_OFI_NIC_POLICY"), "NUMA");
}

#[test]
fn tursa_under_srun_and_under_mpirun() {
    let wide = Job::at("tursa", "a100-80").srun(&strided(0, 12, 12, 4)).gres(ALL_FOUR).env("OMP_PLACES=cores").run("");
    wide.is("12-23:0-11:36-47:24-35", "0,1,2,3", "");
    let narrow = Job::at("tursa", "a100-40").mpirun(&set("0-63"), &vec![set("0-63"); 4]).env("SLURM_LOCALID=0").run("");
    narrow.is("8-15:0-7:24-31:16-23", "0,1,2,3", "");
    for outcome in [wide, narrow] {
        assert_eq!(outcome.var("UCX_NET_DEVICES"), "mlx5_0:1 mlx5_1:1 mlx5_2:1 mlx5_3:1");
        assert_eq!(outcome.var("OMPI_MCA_io"), "ompio");
    }
}

const SOCKETS: &str = "1-7,9-15,17-23:25-31,33-39,41-47:49-55,57-63,65-71:73-79,81-87,89-95";

#[test]
fn tuolumne_under_mpibind_keeps_its_binding_and_its_places() {
    let job = Job::at("tuolumne", "spx").flux(&set("0-191"), &masks(SOCKETS)).each(|rank, task| {
        task.export(&format!("ROCR_VISIBLE_DEVICES={rank} OMP_NUM_THREADS=21 OMP_PLACES={{{}}}", 24 * rank + 1));
    });
    assert_eq!(job.run("").is(SOCKETS, "0,1,2,3", "").var("OMP_PLACES"), "{1} {25} {49} {73}");
}

#[test]
fn tuolumne_without_mpibind() {
    let job = Job::at("tuolumne", "spx").flux(&set("0-191"), &vec![set("0-191"); 4]);
    job.env("CUDA_VISIBLE_DEVICES=0,1,2,3").run("").is(SOCKETS, "0,1,2,3", "");
}

#[test]
fn aurora_with_its_lists_of_twelve_and_of_six() {
    let tiles = [strided(1, 8, 8, 6), strided(53, 8, 8, 6)].concat();
    let outcome = Job::at("aurora", "gpu").pals(&tiles).run("");
    outcome.is(&crate::model::text::join(&tiles, ":"), "0,1,2,3,4,5,6,7,8,9,10,11", "");
    assert_eq!(outcome.var("ZE_AFFINITY_MASK"), "0.0 0.1 1.0 1.1 2.0 2.1 3.0 3.1 4.0 4.1 5.0 5.1");
    assert_eq!(outcome.var("ZE_ENABLE_PCI_ID_DEVICE_ORDER"), "1");
    let flat = Job::at("aurora", "gpu").pals(&tiles).env("ZE_FLAT_DEVICE_HIERARCHY=FLAT").run("");
    assert_eq!(flat.var("ZE_AFFINITY_MASK"), "0 1 2 3 4 5 6 7 8 9 10 11");

    let cards = "1-16:17-32:33-48:53-68:69-84:85-100";
    let outcome = Job::at("aurora", "gpu").pals(&masks(cards)).run("");
    assert_eq!(outcome.is(cards, "0+1,2+3,4+5,6+7,8+9,10+11", "").var("ZE_AFFINITY_MASK"), "0 1 2 3 4 5");
}

#[test]
fn polaris_depth_8() {
    Job::at("polaris", "gpu").pals(&strided(0, 8, 8, 4)).run("").is("0-7:8-15:16-23:24-31", "3,2,1,0", "");
}

#[test]
fn alps_gpus_per_task() {
    let job = Job::at("alps", "gh200").srun(&strided(0, 72, 72, 4)).gpu_bind("per_task:1", 4, |rank, _| vec![rank]);
    job.run("").is("0-71:72-143:144-215:216-287", "0,1,2,3", "");
}

#[test]
fn juwels_booster_on_its_odd_numa_nodes() {
    let job = Job::at("juwels-booster", "gpu").srun(&strided(0, 12, 12, 4)).gres(ALL_FOUR);
    let outcome = job.env("SLURM_CPUS_PER_TASK=1").run("");
    outcome.is("18-23:6-11:42-47:30-35", "0,1,2,3", "");
    assert_eq!(outcome.var("UCX_NET_DEVICES"), "mlx5_0:1 mlx5_1:1 mlx5_2:1 mlx5_3:1");
}

#[test]
fn perlmutters_profile_on_frontiers_node_gives_the_hardwares_pairing() {
    let outcome = Job::at("frontier", "ex235a").profile("perlmutter").srun(&masks(SEVENS)).gres(ALL_EIGHT).run("");
    outcome.is(SEVENS, FRONTIER_GPUS, "profile-mismatch");
}
