//! A real two-node Slurm, Open MPI and MPICH, alone and nested. The MPI program reports its own placement.

use std::collections::BTreeMap;

use crate::support::needs::{self, require};
use crate::support::{Sandbox, assert_has, numbers, our_cpus, records, spaced};

pub(crate) const REPORTED: &str =
    "GPURUN_MY_LAUNCHER GPURUN_MY_LOCAL_RANK GPURUN_MY_LOCAL_SIZE CUDA_VISIBLE_DEVICES OMP_NUM_THREADS";
const AS_ANYONE: &str =
    "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1";

/// [`Sandbox::with_gpus`], and the witness built for each MPI.
pub(crate) fn testbed() -> Sandbox {
    let sandbox = Sandbox::with_gpus();
    sandbox.build("mpicc.mpich -DWITH_MPI", "witness", "mpich").build("mpicc.openmpi -DWITH_MPI", "witness", "openmpi");
    sandbox
}

pub(crate) fn has_mpi() -> bool {
    needs::two_cpus() && needs::programs("mpicc.mpich mpicc.openmpi mpirun.mpich mpirun.openmpi")
}

/// Each test starts a Slurm of its own, and together they take long.
pub(crate) fn has_slurm() -> bool {
    needs::time() && has_mpi() && needs::root() && needs::programs("slurmctld slurmd srun ip unshare")
}

/// Runs each line, and returns what it printed. Every command in it must succeed.
#[track_caller]
pub(crate) fn run_lines(sandbox: &Sandbox, under: &str, lines: &[&str]) -> Vec<String> {
    let mut script = format!("{AS_ANYONE} GPURUN_SYSROOT=$PWD/t R='{REPORTED}'\n");
    // The trap sees each command of a line. The test after the line is for a last one such as `! command`, which no trap sees.
    script += "set -o pipefail; trap 'echo \"FAILED: $BASH_COMMAND\"' ERR\n";
    for line in lines {
        script += &format!("echo '== '\n{{ {line}; }} 2>&1\n[ $? = 0 ] || echo FAILED\n");
    }
    let ran = sandbox.write("lines", script).run(&format!("timeout 600 env {under} bash lines"));
    assert!(!ran.ok().contains("FAILED"), "{}", ran.out);
    let outputs: Vec<_> = ran.out.split("== \n").skip(1).map(String::from).collect();
    assert_eq!(outputs.len(), lines.len(), "{}", ran.out);
    outputs
}

pub(crate) const SLURM: &str = r#""$REPOSITORY/tests/testbed/slurm-local""#;

/// By MPI's rank.
fn witnesses(output: &str) -> Vec<BTreeMap<&str, &str>> {
    let mut witnesses = records(output, "witness mpi-rank=");
    assert!(!witnesses.is_empty(), "{output}");
    witnesses.sort_by_key(|it| it["mpi-rank"]);
    assert!(witnesses.iter().all(|it| it["mpi-size"] == witnesses.len().to_string()), "{output}");
    witnesses
}

/// `expected` has `LOCAL/SIZE:GPU` for each rank.
#[track_caller]
pub(crate) fn assert_ranks(output: &str, launcher: &str, expected: &str) {
    let witnesses = witnesses(output);
    let rank = |it: &BTreeMap<&str, &str>| {
        format!("{}/{}:{}", it["GPURUN_MY_LOCAL_RANK"], it["GPURUN_MY_LOCAL_SIZE"], it["CUDA_VISIBLE_DEVICES"])
    };
    assert_eq!(spaced(witnesses.iter().map(rank)), expected, "{output}");
    assert!(witnesses.iter().all(|it| it["GPURUN_MY_LAUNCHER"] == launcher), "{output}");
}

/// Each rank is bound to CPUs on its GPU's half of the node, with a thread for each.
#[track_caller]
pub(crate) fn assert_bound_near(output: &str) {
    let ours = our_cpus();
    for witness in witnesses(output) {
        let cpus = numbers(witness["cpus"]);
        let is_lower = ["2", "3"].contains(&witness["CUDA_VISIBLE_DEVICES"]);
        assert!(cpus.iter().all(|&cpu| (cpu < ours[ours.len() / 2]) == is_lower), "{output}");
        assert_eq!(witness["OMP_NUM_THREADS"], cpus.len().to_string(), "{output}");
    }
}

#[test]
fn under_each_mpirun_alone() {
    require!(has_mpi());
    let outputs = run_lines(
        &testbed(),
        "",
        &[
            "mpirun.openmpi -np 2 gpurun -- ./openmpi $R",
            "mpirun.mpich -np 2 gpurun -- ./mpich $R",
            "mpirun.mpich -np 4 sh -c 'gpurun -- ./mpich $R; true'",
        ],
    );
    assert_ranks(&outputs[0], "openmpi", "0/2:2 1/2:0");
    assert_ranks(&outputs[1], "hydra", "0/2:2 1/2:0");
    assert_ranks(&outputs[2], "hydra", "0/4:2 1/4:3 2/4:0 3/4:1");
    outputs.iter().for_each(|output| assert_bound_near(output));
    assert_eq!(outputs[0].matches("warning [gpu-idle]").count(), 1, "{}", outputs[0]);
}

#[test]
fn a_binding_given_to_mpirun_is_kept() {
    require!(has_mpi());
    let (first, last) = (our_cpus()[0], our_cpus().pop().unwrap());
    let hydra = format!("mpirun.mpich -np 2 -bind-to user:{last},{first} gpurun -- ./mpich $R");
    let open_mpi = "mpirun.openmpi -np 1 --cpu-set 0 --bind-to core";
    let outputs = run_lines(
        &testbed(),
        "",
        &[&hydra, &format!("{open_mpi} ./openmpi"), &format!("{open_mpi} gpurun -- ./openmpi")],
    );
    assert_ranks(&outputs[0], "hydra", "0/2:0 1/2:2");
    assert_eq!(spaced(witnesses(&outputs[0]).iter().map(|it| it["cpus"])), format!("{last} {first}"));
    assert_eq!(witnesses(&outputs[1])[0]["cpus"], witnesses(&outputs[2])[0]["cpus"]);
}

#[test]
fn under_slurm_and_nested_both_ways() {
    require!(has_slurm());
    let batch =
        |line: &str| format!("sbatch -Q -W -o out -N2 --ntasks-per-node=2 --gres=gpu:4 --wrap '{line}'; cat out");
    let outputs = run_lines(
        &testbed(),
        &format!("N1=$(hostname -s) {SLURM}"),
        &[
            "srun --mpi=pmi2 -N2 -n5 --gres=gpu:4 gpurun -- ./mpich $R",
            "srun --mpi=pmi2 -N2 -n4 -m cyclic --ntasks-per-node=2 --gres=gpu:4 gpurun -- ./mpich $R",
            &batch(
                "mpirun.openmpi --mca btl self,tcp --mca btl_tcp_if_include lo --bind-to none gpurun -- ./openmpi $R",
            ),
            "srun -w $(hostname -s) -n1 -c2 --gres=gpu:4 mpirun.openmpi -np 2 gpurun -- ./openmpi $R",
            "srun -w $(hostname -s) -n1 -c2 --gres=gpu:4 mpirun.mpich -launcher fork -np 2 gpurun -- ./mpich $R",
            "salloc -Q -N2 --ntasks-per-node=2 --gres=gpu:4 mpirun.mpich gpurun -- ./mpich $R",
            "mpirun.openmpi -np 1 --bind-to none srun --mpi=pmi2 -N1 -n4 --gres=gpu:4 gpurun -- ./mpich $R",
            "mpirun.mpich -np 1 srun --mpi=pmi2 -N1 -n4 --gres=gpu:4 sh -c 'gpurun -- ./mpich $R; true'",
            "srun -N2 -n3 gpurun --with pytorch -- sh -c 'echo $RANK/$WORLD_SIZE $MASTER_ADDR:$MASTER_PORT' | sort",
        ],
    );
    assert_ranks(&outputs[0], "slurm", "0/4:2 1/4:3 2/4:0 3/4:1 0/1:0,1,2,3");
    assert_ranks(&outputs[1], "slurm", "0/2:2 0/2:2 1/2:0 1/2:0");
    assert_ranks(&outputs[2], "openmpi", "0/2:2 1/2:0 0/2:2 1/2:0");
    assert_ranks(&outputs[3], "openmpi", "0/2:2 1/2:0");
    assert_ranks(&outputs[4], "hydra", "0/2:2 1/2:0");
    assert_ranks(&outputs[5], "hydra", "0/2:2 1/2:0 0/2:2 1/2:0");
    assert_ranks(&outputs[6], "slurm", "0/4:2 1/4:3 2/4:0 3/4:1");
    assert_ranks(&outputs[7], "slurm", "0/4:2 1/4:3 2/4:0 3/4:1");
    outputs[2..6].iter().for_each(|output| assert_bound_near(output));

    let ranks: Vec<_> = outputs[8].lines().filter_map(|line| line.split_once("/3 ")).collect();
    assert_eq!(ranks, ["0", "1", "2"].map(|rank| (rank, ranks[0].1)));
}

#[test]
fn slurms_own_binding_is_replanned_and_audited() {
    require!(has_slurm());
    let cpus = our_cpus().len() / 2 * 2;
    let srun = format!("srun -N1 -n2 -c{} --gres=gpu:4", cpus / 2);
    let outputs = run_lines(
        &testbed(),
        &format!("TASK_PLUGIN=task/affinity CPUS={cpus} {SLURM}"),
        &[
            &format!("{srun} --mpi=pmi2 gpurun --order gpu --gpu-map 0,2 -- ./mpich $R"),
            &format!("{srun} --label gpurun --gpus-per-rank all -- gpurun where | gpurun audit"),
        ],
    );
    assert_ranks(&outputs[0], "slurm", "0/2:0 1/2:2");
    assert_bound_near(&outputs[0]);
    assert_has(&outputs[1], &["2 ranks: no findings"]);
}

#[test]
#[ignore = "needs over 4 GiB of memory. To run it: cargo test -- --ignored romio"]
fn the_romio_crash_is_avoided_under_tursas_profile() {
    require!(has_mpi());
    let sandbox = Sandbox::new();
    sandbox.build("mpicc.openmpi", "read_all", "read_all");
    let read = |before| {
        sandbox.run(&format!("{AS_ANYONE}; truncate -s 4200M f; mpirun.openmpi -np 2 {before} ./read_all ./f 2100"))
    };
    let crashed = read("env OMPI_MCA_io=romio321");
    assert_has(&crashed.err, &["Segmentation fault"]);
    assert_has(sandbox.write("log", crashed.err).run("gpurun explain log").quiet(), &["OMPI_MCA_io=ompio"]);
    assert_has(read("gpurun --profile tursa --").ok(), &["rank 0 read 2100 MiB", "rank 1 read 2100 MiB"]);
    assert_has(&read("gpurun --profile tursa --with romio --").err, &["Segmentation fault"]);
}

#[test]
fn a_slurm_step_has_only_the_gpus_that_it_was_given() {
    require!(has_slurm());
    let slots = "for i in 0 1 2 3; do gpurun -q --local-rank $i --local-size 4 -- sh -c \"echo \\$GPURUN_MY_RANK:\\$GPURUN_MY_GPU\"; done";
    let outputs = run_lines(
        &testbed(),
        &format!("N1=$(hostname -s) {SLURM}"),
        &[
            "srun -n1 gpurun -- ./mpich CUDA_VISIBLE_DEVICES",
            "srun -w $(hostname -s) -n1 mpirun.openmpi -np 1 gpurun -- ./openmpi CUDA_VISIBLE_DEVICES",
            "sed 's/Gres=gpu:4//' $SLURM_CONF >plain.conf; srun -n1 env SLURM_CONF=plain.conf gpurun -q -- ./mpich $R",
            &format!("srun -N2 -n2 --gpus-per-task=4 sh -c '{slots}' | sort | xargs"),
            "sbatch -Q -W -o out -N2 --ntasks-per-node=4 --gpus-per-task=1 --wrap 'mpirun.openmpi gpurun -- true'; cat out",
        ],
    );
    outputs[..2].iter().for_each(|output| assert_has(output, &["[no-gpu]", " CUDA_VISIBLE_DEVICES=\n"]));
    assert_ranks(&outputs[2], "slurm", "0/1:0,1,2,3");
    assert_eq!(outputs[3].trim(), "0:2 1:3 2:0 3:1 4:2 5:3 6:0 7:1");
    assert_eq!(outputs[4].matches("[gpus-per-daemon]").count(), 1, "{}", outputs[4]);
}

#[test]
fn ranks_with_lists_or_options_of_their_own_meet_under_each_mpirun() {
    require!(has_mpi());
    let outputs = run_lines(
        &testbed(),
        "",
        &[
            "mpirun.mpich -n 2 -gpus-per-proc 2 gpurun --strict -- ./mpich $R",
            "mpirun.openmpi -np 1 gpurun --gpus-per-rank 3 -- ./openmpi $R : -np 1 gpurun -- ./openmpi $R",
            "mpirun.mpich -n 2 gpurun --gpus-per-rank all --cpu-ranks last:1 -- gpurun where | gpurun audit",
        ],
    );
    assert_ranks(&outputs[0], "hydra", "0/2:0,1 1/2:2,3");
    assert_ne!(witnesses(&outputs[0])[0]["cpus"], witnesses(&outputs[0])[1]["cpus"]);
    assert_ranks(&outputs[1], "openmpi", "0/2:2,3,0 1/2:1");
    assert_has(&outputs[2], &["2 ranks: no findings"]);
}

/// This mpirun is too old for `--map-by device=`, so a script sets the variables that PMIx would.
#[test]
fn what_prrte_mapped_a_rank_to_is_kept() {
    require!(has_mpi());
    let sandbox = testbed();
    let (first, last) = (our_cpus()[0], our_cpus().pop().unwrap());
    let mapped = |name: &str, exports: &str| {
        let rank =
            format!("case $OMPI_COMM_WORLD_RANK in 0) cpu={last} nic=0 gpu=1;; 1) cpu={first} nic=1 gpu=3;; esac");
        sandbox.script(name, &format!(r#"{rank}; export PRTE_LAUNCHED=1 {exports}; exec taskset -c $cpu "$@""#));
    };
    mapped("by-gpu", "CUDA_VISIBLE_DEVICES=GPU-000$gpu");
    mapped("by-nic", "NCCL_IB_HCA=mlx5_$nic UCX_NET_DEVICES=mlx5_$nic:*");
    let launch = |by| format!("mpirun.openmpi -np 2 ./{by} gpurun --silence gpu-idle --with nic -- gpurun where");
    let outputs = run_lines(&sandbox, "", &[&launch("by-gpu"), &launch("by-nic")]);
    let ranks = |output: &str| {
        let mut lines = records(output, "gpurun-where");
        lines.sort_by_key(|it| it["rank"]);
        spaced(lines.iter().map(|it| format!("{}:{}:{}", it["gpus"], it["nics"], it["gpu-far"])))
    };
    assert_eq!(ranks(&outputs[0]), "1:mlx5_0:no 3:mlx5_1:no");
    assert_eq!(ranks(&outputs[1]), "0:mlx5_0:no 2:mlx5_1:no");
    assert!(!outputs.concat().contains("warning"), "{outputs:?}");
}
