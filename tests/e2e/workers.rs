//! torchrun and its kin, against stand-ins that start workers as they do.

use crate::support::needs::{self, require};
use crate::support::{Sandbox, assert_has, our_cpus, run};

/// As torch/distributed/run.py has it. Its first word is its interpreter, as a Python script's is.
const TORCHRUN: &str = r#"
export OMP_NUM_THREADS=${OMP_NUM_THREADS-1} TORCHELASTIC_RUN_ID=none LOCAL_WORLD_SIZE=${WORKERS:-$PET_NPROC_PER_NODE}
export WORLD_SIZE=$((${PET_NNODES:-1} * LOCAL_WORLD_SIZE)) GROUP_RANK=${PET_NODE_RANK:-0}
for LOCAL_RANK in $(seq 0 $((LOCAL_WORLD_SIZE - 1))); do
    export LOCAL_RANK RANK=$((GROUP_RANK * LOCAL_WORLD_SIZE + LOCAL_RANK))
    if [ "$1" = --no-python ]; then "${@:2}"; else "${PYTHON_EXEC:-python}" -u "$@"; fi
done"#;

pub(crate) fn with_torchrun() -> Sandbox {
    let sandbox = Sandbox::with_gpus();
    sandbox.write("text", format!("#!{}{TORCHRUN}", sandbox.path("python").display()));
    sandbox
        .write("show.py", r#"echo "$(eval echo "$SHOW")""#)
        .run("ln -s /bin/bash python; install text torchrun")
        .ok();
    sandbox
}

const QUIET: &str = "export GPURUN_SYSROOT=t GPURUN_SILENCE=cores-oversubscribed,gpu-idle";
const NODE_1_OF_2: &str = "SLURM_LOCALID=0 SLURM_PROCID=1 SLURM_GTIDS=1 SLURM_NTASKS=2 SLURM_CPUS_ON_NODE=9999 \
                           SLURM_JOB_ID=3 SLURM_STEP_NODELIST=jwb[7-8]";

#[test]
fn inside_torchrun_local_rank_names_the_near_gpu_and_the_thread_count_is_the_users_or_ours() {
    require!(needs::two_cpus());
    let sandbox = with_torchrun();
    let workers = |before: &str, options: &str, program: &str| {
        let line = format!("{QUIET}; {before} WORKERS=2 ./torchrun --no-python gpurun {options} -- {program} | xargs");
        sandbox.run(&line).ok().to_owned()
    };
    let device = "printenv CUDA_VISIBLE_DEVICES LOCAL_RANK";
    assert_eq!(workers("", "", device), "2,0,1,3 0 2,0,1,3 1");
    assert_eq!(workers("", "--visible own", device), "2 0 0 0");
    assert_eq!(workers("", "--gpu-map 1,1", device), "0,1,2,3 1 0,1,2,3 1");
    assert_eq!(workers("", "--visible own", "gpurun -- printenv GPURUN_MY_LOCAL_RANK GPURUN_MY_GPU"), "0 2 1 0");
    let given =
        sandbox.run(&format!("{QUIET}; WORKERS=2 ./torchrun --no-python gpurun --visible own -- true --local-rank=1"));
    assert_has(&given.err, &["[device-stale]", "--local-rank=1"]);
    let threads = "sh -c 'echo ${OMP_NUM_THREADS}'";
    assert_eq!(workers("", "--env-default OMP_NUM_THREADS=7 -q", threads), "7 7");
    assert_eq!(workers("OMP_NUM_THREADS=1", "--env-default OMP_NUM_THREADS=7", threads), "1 1");
}

#[test]
fn before_torchrun_the_job_is_described_and_each_worker_is_placed_with_the_users_options() {
    require!(needs::two_cpus());
    let show = "'$RANK/$WORLD_SIZE $PET_MASTER_ADDR $CUDA_VISIBLE_DEVICES $GPURUN_MY_GPU $GPURUN_MY_CPUS $MINE ${PYTHON_EXEC-}'";
    let line = format!(
        "{QUIET} SHOW={show}; {NODE_1_OF_2} gpurun --gpus-per-rank 2 --cores 1 -e 'MINE=a {{rank}}' -- ./torchrun show.py"
    );
    let (first, middle) = (our_cpus()[0], our_cpus()[our_cpus().len() / 2]);
    assert_eq!(
        with_torchrun().run(&line).quiet(),
        format!("2/4 jwb7 2,0,1,3 2,3 {first} a 2\n3/4 jwb7 2,0,1,3 0,1 {middle} a 3")
    );
}

#[test]
fn what_the_user_told_torchrun_stands() {
    let sandbox = with_torchrun();
    let plan = |before: &str, arguments: &str| {
        let line = format!("{QUIET}; {NODE_1_OF_2} {before} gpurun --dry-run --json -- ./torchrun {arguments} show.py");
        let plan = sandbox.run(&line).plan();
        ["PET_NNODES", "PET_NODE_RANK", "PET_NPROC_PER_NODE", "PET_MASTER_ADDR", "OMP_NUM_THREADS"]
            .map(|it| plan.var(it))
            .join(" ")
    };
    assert_eq!(plan("", ""), "2 1 4 jwb7 -");
    assert_eq!(plan("GPURUN_PROFILE=juwels-booster", "--nnodes=2"), "2 1 4 jwb7i -");
    assert_eq!(plan("PET_NPROC_PER_NODE=2 MASTER_ADDR=mine", ""), "2 1 - mine -");
    assert_eq!([plan("", "--standalone"), plan("", "--nnodes 1")], ["- - 4 - -"; 2]);
    assert_eq!(plan("PET_STANDALONE=1", ""), "- - 4 - -");
    for (before, arguments) in
        [("", "t.py --standalone"), ("", "t.py --nnodes 1"), ("PET_STANDALONE=0", ""), ("", "--nnodes 2:2")]
    {
        assert_eq!(plan(before, arguments), "2 1 4 jwb7 -", "{before} {arguments}");
    }
}

#[test]
fn other_programs_with_workers_keep_all_gpus_and_cores() {
    let sandbox = Sandbox::with_gpus();
    let cpus =
        format!("Cpus_allowed_list:\t{}", sandbox.run("grep -oP 'Cpus_allowed_list:\\t\\K.*' /proc/self/status").ok());
    for (name, line) in [
        ("vllm", "./vllm serve"),
        ("deepspeed", "env A=1 ./deepspeed"),
        ("python3", "./python3 -u -m torch.distributed.run"),
        ("job", "--with workers ./job"),
    ] {
        sandbox
            .script(name, "echo $CUDA_VISIBLE_DEVICES ${OMP_NUM_THREADS-}; grep Cpus_allowed_list /proc/self/status");
        assert_eq!(sandbox.run(&format!("gpurun --sysroot t {line}")).quiet(), format!("0,1,2,3\n{cpus}"), "{name}");
    }
    assert!(sandbox.run("gpurun -q --sysroot t --without workers ./vllm").quiet().starts_with("2 "));
}

#[test]
fn launchers_that_only_set_variables() {
    let sandbox = Sandbox::with_gpus();
    sandbox.write(
        "site.toml",
        "[launcher.ours]\nlocal-rank = 'OUR_SLOT'\nlocal-size = 'OUR_SLOTS'\ncounts-from-one = true",
    );
    for (variables, expected) in [
        ("LOCAL_RANK=2 LOCAL_SIZE=4 RANK=6 WORLD_SIZE=8 CROSS_RANK=1", "deepspeed 2 2,3,0,1"),
        ("HOROVOD_LOCAL_RANK=1 HOROVOD_LOCAL_SIZE=4", "horovod 1 2,3,0,1"),
        ("MVP_COMM_WORLD_LOCAL_RANK=3", "mvapich3 3 1"),
        ("LSF_PM_TASKID=6", "lsf 5 3"),
        ("PLE_RANK_ON_NODE=2", "fujitsu 2 0"),
        ("PARALLEL_JOBSLOT=2", "parallel 1 3"),
        ("GPURUN_PROFILE=site.toml OUR_SLOT=4 OUR_SLOTS=4", "ours 3 1"),
    ] {
        let line =
            "gpurun -q --sysroot t -- printenv GPURUN_MY_LAUNCHER GPURUN_MY_LOCAL_RANK CUDA_VISIBLE_DEVICES | xargs";
        assert_eq!(sandbox.run(&format!("{variables} {line}")).quiet(), expected);
    }
    let narrowed =
        "HOROVOD_LOCAL_RANK=1 HOROVOD_LOCAL_SIZE=4 gpurun --sysroot t --visible own -- printenv HOROVOD_LOCAL_RANK";
    assert_has(&sandbox.run(narrowed).err, &["[device-stale]"]);
    sandbox.run("gpurun --launcher deepsped -- true").refused(125, &["did you mean `deepspeed`"]);
}

#[test]
fn a_rank_that_was_not_understood_is_never_overwritten() {
    let ran =
        run("RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 gpurun --with pytorch -- printenv RANK WORLD_SIZE LOCAL_RANK | xargs");
    assert_eq!(ran.ok(), "5 8 1");
    assert_has(&ran.err, &["[rank-foreign]"]);
}

#[test]
fn the_scheduler_completes_what_pals_and_mpirun_leave_out() {
    let sandbox = Sandbox::with_gpus();
    let show = "gpurun -q --sysroot t --with pytorch -e 'N={node_rank}/{nodes}' -- printenv RANK WORLD_SIZE MASTER_ADDR N | xargs";
    let pals = "PBS_NODEFILE=nodes PALS_RANKID=5 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=4 PALS_NODEID=1";
    assert_eq!(sandbox.write("nodes", "x1\r\nx2\r\nx3\r\n").run(&format!("{pals} {show}")).quiet(), "5 12 x1 1/3");
    let mpirun = "SLURM_JOB_NODELIST=n[3-4] MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2 PMI_RANK=2 PMI_SIZE=4";
    assert_eq!(sandbox.run(&format!("{mpirun} {show}")).quiet(), "2 4 n3 1/2");
}

#[test]
fn jax_gets_all_of_a_ranks_gpus() {
    let plan = run("gpurun plan -p perlmutter -n 2 --gpus-per-rank 2 --with jax --json").plan();
    assert_eq!(
        (&*plan.var("CUDA_VISIBLE_DEVICES"), &*plan.var("JAX_LOCAL_DEVICE_IDS")),
        ("3,1,0,2 3,1,0,2", "0,3 1,2")
    );
}

#[test]
fn a_container_behind_a_shell_gets_the_variables() {
    let sandbox = Sandbox::with_gpus();
    sandbox.script("apptainer", "printenv APPTAINERENV_CUDA_VISIBLE_DEVICES");
    assert_eq!(
        sandbox
            .run("gpurun -q --sysroot t --gpus-per-rank 1 -- bash -c 'cd . && ./apptainer exec --cleanenv a.sif app'")
            .quiet(),
        "2"
    );
}
