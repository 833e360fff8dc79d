//! Claims of MPI jobs, of programs that start workers, and inside other claims.

use super::{run, run_in};
use crate::launchers::{SLURM, has_mpi, has_slurm, run_lines, testbed};
use crate::support::needs::{self, require};
use crate::support::{Sandbox, assert_has, numbers};

#[test]
fn an_mpi_job_gets_all_of_its_gpus_or_none_and_a_farm_queues_one_by_one() {
    require!(has_mpi());
    let sandbox = testbed();
    let job = |ranks, options| {
        format!("timeout 100 mpirun.mpich -n {ranks} gpurun --claim {options} -- ./mpich CUDA_VISIBLE_DEVICES")
    };
    let too_large = run_in(&sandbox, &job(5, ""));
    assert!(too_large.status != Some(0) && too_large.status != Some(124));
    assert_has(&too_large.err, &["can never be met", "5 ranks", "4 GPUs"]);
    assert_eq!(run_in(&sandbox, &job(5, "--claims-per-gpu 2")).ok().lines().count(), 5);

    let two_at_once = format!("for _ in {{1..5}}; do {0} & {0}; wait $!; done", job(3, ""));
    assert_eq!(run_in(&sandbox, &two_at_once).ok().lines().count(), 30);
    let waits = format!(
        "hold a --gpus-per-rank 2; a=$!; started a; {} >out & waiting 1; gpurun claims --json; kill $a; wait $!",
        job(3, "")
    );
    assert_eq!(run_in(&sandbox, &waits).ok().matches(r#""holders":[]"#).count(), 2);
    // The first tasks of the farm keep their GPUs until another says that it waits.
    let task = "sh -c 'wait-until grep -q waiting said && echo ran'";
    assert_eq!(run(&format!("timeout 100 mpirun.mpich -n 9 gpurun --claim -- {task} 2>said")), ["ran"; 9].join(" "));
}

/// Each job needs three of the four GPUs, so ranks that claimed one by one would soon hold two each.
#[test]
fn an_mpi_job_behind_a_wrapper_script_claims_together_too() {
    require!(has_mpi());
    let sandbox = testbed();
    sandbox.script("names", "exec ./mpich").script("passes", "exec \"$@\"");
    for command in ["./names", "./passes ./mpich", "bash -c 'cd .; ./mpich'"] {
        let job = |ranks| format!("timeout 100 mpirun.mpich -n {ranks} gpurun -q --claim -- {command}");
        assert_has(&run_in(&sandbox, &job(5)).err, &["can never be met", "5 ranks"]);
        let two_at_once = format!("for _ in {{1..3}}; do {0} & {0}; wait $!; done", job(3));
        assert_eq!(run_in(&sandbox, &two_at_once).ok().matches("witness").count(), 18, "{command}");
    }
}

#[test]
fn a_job_on_several_nodes_is_refused_rather_than_left_waiting() {
    require!(has_slurm());
    // The two nodes are one machine, and so have four GPUs between them.
    let srun =
        |each| format!("srun -N2 --ntasks-per-node={each} -O --gres=gpu:4 --mpi=pmi2 -K1 gpurun -q --claim -- ./mpich");
    let outputs = run_lines(&testbed(), SLURM, &[&srun(2), &format!("! {}", srun(3))]);
    assert_eq!(outputs[0].matches("witness").count(), 4, "{}", outputs[0]);
    assert_has(&outputs[1], &["a job on several nodes cannot wait"]);
}

#[test]
fn the_claim_is_as_large_as_the_options_or_the_programs_arguments_say() {
    let sandbox = Sandbox::with_gpus();
    let workers = "for r in $(seq 0 $((PET_NPROC_PER_NODE - 1))); do
        LOCAL_RANK=$r RANK=$r LOCAL_WORLD_SIZE=$PET_NPROC_PER_NODE WORLD_SIZE=$PET_NPROC_PER_NODE TORCHELASTIC_RUN_ID=x $PYTHON_EXEC -u; done";
    sandbox.script("torchrun", workers).script("python", "echo $GPURUN_MY_GPU");
    assert_eq!(
        run_in(&sandbox, "PYTHON_EXEC=./python gpurun --claim --gpus-per-rank 2 -- ./torchrun x.py").quiet(),
        "0\n1"
    );
    for (line, gpus) in [("vllm serve m", 1), ("vllm serve m -tp 2", 2), ("vllm serve --config c", 4), ("gmx mdrun", 1)]
    {
        sandbox.script(line.split(' ').next().unwrap(), "echo $GPURUN_MY_GPU");
        let ran = run_in(&sandbox, &format!("gpurun -q --claim -- ./{line}"));
        assert_eq!(numbers(ran.ok()).len(), gpus, "{line}");
    }
    sandbox.script("ray", "");
    assert_has(&run_in(&sandbox, "gpurun --claim -- ./ray start --head").err, &["[claim-lost]", "--block"]);
    let blocking = run_in(&sandbox, "gpurun --claim -- ./ray start --block");
    blocking.ok();
    assert!(!blocking.err.contains("claim-lost"), "{}", blocking.err);
}

#[test]
fn tasks_inside_a_claim_queue_for_its_gpus_even_with_a_cleaned_environment() {
    let sandbox = Sandbox::with_gpus();
    // Only one task at a time can make a GPU's directory.
    sandbox.script(
        "task",
        "set -e; mkdir on.$GPURUN_MY_GPU; wait-until test -e go; rmdir on.$GPURUN_MY_GPU; echo $GPURUN_MY_GPU",
    );
    for cleaned in ["", "env -i HOME=$HOME PATH=$PATH GPURUN_SYSROOT=$GPURUN_SYSROOT"] {
        let task =
            format!("{cleaned} gpurun --silence cores-oversubscribed,gpu-far --claim --claim-timeout 100 -- ./task");
        // The first two tasks keep their GPUs until the other two say that they wait.
        let sweep = format!(
            "for _ in 1 2 3 4; do {task} 2>>said & done
            wait-until '[ -d on.2 -a -d on.3 ] && [ $(grep -c waiting said) -ge 2 ]'
            touch go; wait"
        );
        sandbox.script("sweep", &sweep).script("one", &format!("{task}; true"));
        let inside = "rm -f a go said; hold a --gpus-per-rank 2; started a >/dev/null
            gpurun --claim --gpus-per-rank 2 -- ./sweep >ran; wc -l <ran; sort -u ran | xargs
            gpurun --claim -- ./one";
        assert_eq!(run_in(&sandbox, inside).quiet(), "4\n2 3\n2", "{cleaned}");
        let said = sandbox.read("said");
        assert!(said.lines().all(|line| line.contains("waiting for a free GPU")), "{said}");
    }
    if needs::programs("mpirun.mpich") {
        sandbox.script("rank", "echo $GPURUN_MY_GPU; touch in.$$; wait-until '[ $(ls in.* | wc -l) = 4 ]'");
        let job = "gpurun --claim --gpus-per-rank 2 -- mpirun.mpich -n 4 gpurun -q --claim -- ./rank";
        assert_eq!(run_in(&sandbox, &format!("{job} >ran; sort ran | xargs")).ok(), "0 0 1 1");
    }
}
