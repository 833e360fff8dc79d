//! The lines that replace well-known wrapper scripts do what those scripts did.

use super::{blocks, page};
use crate::support::programs::linking;
use crate::support::tree::Tree;
use crate::support::{Sandbox, records, spaced};

/// Stands in for a site's launcher: starts the words from `gpurun` on, once for each rank that its flags ask for.
const LAUNCHER: &str = r#"
ranks=$(echo "$*" | grep -oE '(per-node=|npernode |ppn )[0-9]+' | head -1 | tr -dc 0-9)
until [ "$1" = gpurun ]; do shift; done
for r in $(seq 0 $((ranks - 1))); do
    case $0 in
    */srun) v="SLURM_LOCALID=$r SLURM_PROCID=$r SLURM_GTIDS=$(seq -s, 0 $((ranks - 1))) SLURM_NTASKS=$ranks
               SLURM_CPUS_ON_NODE=9999 SLURM_STEP_NODELIST=nid[007] SLURM_JOB_ID=3" ;;
    */flux) v="FLUX_TASK_LOCAL_ID=$r FLUX_JOB_NNODES=1 FLUX_JOB_SIZE=$ranks CUDA_VISIBLE_DEVICES=0,1,2,3" ;;
    */mpirun) v="OMPI_COMM_WORLD_LOCAL_RANK=$r OMPI_COMM_WORLD_LOCAL_SIZE=$ranks" ;;
    */mpiexec) v="PALS_LOCAL_RANKID=$r PALS_LOCAL_SIZE=$ranks" ;;
    esac
    (set -f; env $v "$@" $REPORTED) || exit
done"#;

/// Runs the line under `heading` on a tree of that site's node. The cores are this machine's, so the previews and the
/// simulated jobs check those; here the program, which links `libraries`, reports its variables.
#[track_caller]
fn assert_replaces(
    heading: &str,
    site: &str,
    build: fn(&mut Tree) -> &mut Tree,
    libraries: &[&str],
    expected: &[(&str, &str)],
) {
    let page = page("docs/users/wrapper-scripts.md");
    let sandbox = Sandbox::new();
    let line = blocks(page.split_once(&format!("## {heading}")).unwrap().1).remove(0).text;
    build(&mut Tree::at(sandbox.path("t")));
    for name in ["srun", "flux", "mpirun", "mpiexec"] {
        sandbox.script(name, LAUNCHER);
    }
    for name in libraries {
        sandbox.library(name, &[]);
    }
    let program = line.split(" -- ").nth(1).unwrap().split_whitespace().next().unwrap();
    sandbox.build(&format!("cc {}", linking(libraries)), "witness", program);

    let names = spaced(expected.iter().map(|(name, _)| name));
    let ran = sandbox.run(&format!("export {site} GPURUN_SYSROOT=t PATH=$PWD:$PATH REPORTED='{names}'; {line}"));
    assert!(!ran.err.contains("profile-mismatch"), "{}", ran.err);
    for (name, values) in expected {
        let mut found: Vec<_> =
            records(ran.ok(), "witness ").iter().map(|it| it.get(name).copied().unwrap_or("-")).collect();
        found.dedup();
        assert_eq!(spaced(found), *values, "{name}");
    }
}

#[test]
fn warpx_on_perlmutter() {
    fn node(tree: &mut Tree) -> &mut Tree {
        tree.cpus(&[16; 4], 8, 2).nvidia("03", 3, 0).nvidia("41", 2, 1).nvidia("81", 1, 2).nvidia("c1", 0, 3)
    }
    let expected =
        [("CUDA_VISIBLE_DEVICES", "3 2 1 0"), ("MPICH_GPU_SUPPORT_ENABLED", "1"), ("MPICH_OFI_NIC_POLICY", "GPU")];
    assert_replaces("WarpX", "NERSC_HOST=perlmutter", node, &["mpi_gtl_cuda"], &expected);
}

#[test]
fn select_gpu_and_dla_future_on_lumi() {
    let site = "SLURM_CLUSTER_NAME=lumi";
    let gpus = ("ROCR_VISIBLE_DEVICES", "0 1 2 3 4 5 6 7");
    assert_replaces("LUMI's", site, Tree::frontier, &[], &[gpus, ("MPICH_SMP_SINGLE_COPY_MODE", "-")]);
    assert_replaces(
        "DLA-Future",
        site,
        Tree::frontier,
        &["DLAF", "mpi_gtl_hsa"],
        &[
            gpus,
            ("MPICH_GPU_SUPPORT_ENABLED", "1"),
            ("MPICH_SMP_SINGLE_COPY_MODE", "CMA"),
            ("FI_MR_CACHE_MAX_COUNT", "0"),
            ("FI_CXI_RDZV_THRESHOLD", "131072"),
            ("DLAF_UMPIRE_HOST_MEMORY_POOL_INITIAL_BYTES", "17179869184"),
        ],
    );
}

#[test]
fn grid_on_tursa() {
    fn node(tree: &mut Tree) -> &mut Tree {
        for (gpu, numa) in [1, 0, 3, 2].into_iter().enumerate() {
            tree.nvidia(&format!("{gpu}3"), numa, gpu).infiniband(&format!("mlx5_{gpu}"), &format!("{gpu}4"), numa);
        }
        tree.cpus(&[8; 4], 4, 2)
    }
    assert_replaces(
        "Grid",
        "GPURUN_PROFILE=tursa",
        node,
        &[],
        &[
            ("CUDA_VISIBLE_DEVICES", "0 1 2 3"),
            ("UCX_NET_DEVICES", "mlx5_0:1 mlx5_1:1 mlx5_2:1 mlx5_3:1"),
            ("UCX_RNDV_THRESH", "16384"),
            ("OMPI_MCA_io", "ompio"),
        ],
    );
}

#[test]
fn exaepi_on_tuolumne() {
    fn node(tree: &mut Tree) -> &mut Tree {
        tree.cpus(&[24; 4], 8, 2).amd("02", 0, 1).amd("12", 1, 1).amd("22", 2, 1).amd("32", 3, 1)
    }
    let expected =
        [("ROCR_VISIBLE_DEVICES", "0 1 2 3"), ("CUDA_VISIBLE_DEVICES", "-"), ("MPICH_GPU_SUPPORT_ENABLED", "1")];
    assert_replaces("ExaEpi", "LCSCHEDCLUSTER=tuolumne", node, &["mpi_gtl_hsa"], &expected);
}

#[test]
fn tiles_on_aurora() {
    fn node(tree: &mut Tree) -> &mut Tree {
        for card in 0..6 {
            tree.intel(&format!("{card}8"), card / 3, 2);
        }
        tree.cpus(&[52, 52, 0, 0], 52, 2)
    }
    let masks = spaced((0..12).map(|rank| format!("{}.{}", rank / 2, rank % 2)));
    assert_replaces("Aurora", "PBS_JOBID=1.aurora-pbs-0001", node, &[], &[("ZE_AFFINITY_MASK", &masks)]);
}

#[test]
fn pytorch_under_slurm() {
    let caches = spaced((0..8).map(|rank| format!("tmp/gpurun-ada/3.{rank}/triton")));
    assert_replaces(
        "PyTorch",
        "SLURM_CLUSTER_NAME=frontier USER=ada TMPDIR=tmp",
        Tree::frontier,
        &[],
        &[
            ("ROCR_VISIBLE_DEVICES", "4 5 2 3 6 7 0 1"),
            ("RANK", "0 1 2 3 4 5 6 7"),
            ("LOCAL_RANK", "0"),
            ("WORLD_SIZE", "8"),
            ("MASTER_ADDR", "nid007"),
            ("TRITON_CACHE_DIR", &caches),
        ],
    );
}
