//! Trials under real launchers.

use serde_json::Value;

use super::{NONE_IS_LEFT, TRIALS, column, results, with_app};
use crate::flux::instance;
use crate::launchers::{SLURM, has_mpi, has_slurm, run_lines};
use crate::real_programs::with_gromacs_input;
use crate::support::needs::{self, require};
use crate::support::{Sandbox, assert_has};

/// A job that runs trials with a planted gain, a failing line and a hung one, and then the line that they print.
fn with_job() -> Sandbox {
    let sandbox = with_app(Sandbox::with_gpus());
    let tries = "--try='-e MODE=fail' --try='-e MODE=hang' --try='-e A=0.8'";
    sandbox.script(
        "job",
        &format!("set -e; {TRIALS} -q {tries} -- ./app >verdict\ntail -1 verdict | bash >pasted\n{NONE_IS_LEFT}"),
    );
    sandbox
}

fn report(sandbox: &Sandbox) -> Value {
    serde_json::from_str(&sandbox.read("gpurun-trials-1/report.json")).unwrap()
}

#[track_caller]
fn assert_job_went_well(sandbox: &Sandbox, ranks: usize) {
    assert_eq!(results(&report(sandbox)), "baseline failed hung best");
    assert_has(&sandbox.read("verdict"), &["> CUDA error: out of memory", "Line 2 hung", "-20.0 %"]);
    assert!(!sandbox.read("verdict").contains("CANCELLED"));
    assert_eq!(sandbox.read("pasted"), "Total Time : 8\n".repeat(ranks));
}

#[test]
fn slurm_finds_a_planted_gain_and_survives_a_failing_line_and_a_hung_one() {
    require!(has_slurm());
    let sandbox = with_job();
    let outputs =
        run_lines(&sandbox, SLURM, &["sbatch -Q -W -o out -N2 --ntasks-per-node=2 --gres=gpu:4 -t 10 job; cat out"]);
    assert_has(&outputs[0], &["before the allocation ends"]);
    assert_job_went_well(&sandbox, 4);
}

#[test]
fn flux_finds_a_planted_gain_and_survives_a_failing_line_and_a_hung_one() {
    require!(needs::time(), needs::flux(), has_mpi());
    let sandbox = with_job();
    let lines = ["flux alloc -N2 --exclusive -t 10m sh -c './job && flux jobs -n | wc -l'"];
    let outputs = run_lines(&sandbox, &instance(&sandbox), &lines);
    assert_has(&outputs[0], &["before the allocation ends", "\n0"]);
    assert_job_went_well(&sandbox, 8);
}

/// Each request leaves other variables for srun to inherit.
#[test]
fn every_line_runs_in_each_kind_of_slurm_allocation() {
    require!(has_slurm(), needs::programs("script"));
    let sandbox = Sandbox::with_gpus();
    sandbox.script(
        "job",
        "gpurun trials --dry-run --try='-n 1' --try='-n 8' -- printenv CUDA_VISIBLE_DEVICES | sed -n 's/^  [$] //p' >to-run
         while read -r line; do
             timeout 20 bash -c \"$line\" </dev/null >out 2>>errors
             echo \"$(wc -l <out) on $(tr , '\\n' <out | sort -u | wc -l)\"
         done <to-run | paste -sd ,",
    );
    let cases = [
        ("-N2 --exclusive --gres=gpu:4", "8 on 4,2 on 4,16 on 4"),
        ("-N2 --ntasks-per-node=4 -c2 --gpus-per-task=1", "8 on 4,2 on 4,16 on 4"),
        ("-N2 --gpus=8 --cpus-per-gpu=2", "8 on 4,2 on 4,16 on 4"),
        ("-N1 --gpus=2 --ntasks-per-gpu=2", "4 on 2,1 on 2,8 on 2"),
        ("-N1 -n2 -c2 --gpus-per-node=2 --gpu-bind=closest", "2 on 2,1 on 2,8 on 2"),
    ];
    let mut lines = Vec::new();
    for (request, expected) in cases {
        lines.push((format!("salloc -Q {request} ./job"), expected));
        lines.push((format!("sbatch -Q -W -o log {request} job; cat log"), expected));
    }
    lines.push(("script -qec 'srun -N1 -n1 -c8 --gres=gpu:4 --pty ./job' /dev/null".into(), "4 on 4,1 on 4,8 on 4"));
    lines.push((
        "! salloc -Q -N2 -n6 --gpus-per-task=1 gpurun trials -- true".into(),
        "different numbers of CPUs (4,2)",
    ));
    lines.push(("salloc -Q -N2 --ntasks-per-node=2 --gres=gpu:2 srun -N1 -n1 ./job".into(), "4 on 2,2 on 2,16 on 2"));
    lines.push(("! salloc -Q -N1 -n2 : -N1 -n4 gpurun trials -- true".into(), "heterogeneous"));
    lines.push(("! salloc -Q -n2 gpurun trials -- srun true".into(), "the program is the launcher srun"));
    lines.push(("! salloc -Q -n2 gpurun trials -- mpirun.openmpi -n 2 true".into(), "in --baseline"));
    lines.push(("! srun -n2 gpurun trials -- true".into(), "Run it once"));
    let outputs = run_lines(&sandbox, SLURM, &Vec::from_iter(lines.iter().map(|(line, _)| line.as_str())));
    for ((line, expected), output) in lines.iter().zip(outputs) {
        assert!(output.contains(expected), "{line}: {output}\n{}", sandbox.read("errors"));
    }
}

#[test]
fn an_interrupt_ends_the_slurm_step() {
    require!(has_slurm());
    let sandbox = with_app(Sandbox::with_gpus());
    sandbox.write(
        "job",
        format!(
            "env --default-signal {TRIALS} --try='-e MODE=hang' -- ./app & wait-until '[ $(cat pids | wc -l) = 4 ]' 2>/dev/null
             kill -INT $!; wait $!; echo status $?; wait-until '[ -z \"$(squeue -h -s)\" ]'; {NONE_IS_LEFT}"
        ),
    );
    let outputs = run_lines(&sandbox, SLURM, &["salloc -Q -N2 --ntasks-per-node=1 --gres=gpu:1 bash job"]);
    assert_has(&outputs[0], &["were interrupted", "status 130"]);
}

#[test]
fn under_pbs_the_real_mpiexecs_run_the_lines() {
    require!(needs::time(), has_mpi());
    for mpi in ["mpich", "openmpi"] {
        let sandbox = with_app(Sandbox::with_gpus());
        for name in ["mpiexec", "mpirun"] {
            sandbox.script(&format!("bin/{name}"), &format!("exec {name}.{mpi} \"$@\""));
        }
        let lines = [
            "hostname >nodes; hostname >>nodes; export PBS_NODEFILE=$PWD/nodes PATH=$PWD/bin:$PATH",
            &format!("{TRIALS} --try='-e A=0.8' -- ./app 2>/dev/null | tail -1 | bash 2>/dev/null"),
        ];
        assert_eq!(run_lines(&sandbox, "", &lines)[1].trim_end(), "Total Time : 8\nTotal Time : 8", "{mpi}");
    }
}

#[test]
fn gromacs_prefers_a_sound_line_to_one_that_pins_every_rank_to_one_core() {
    require!(has_slurm(), needs::programs("gmx gmx_mpi"));
    let sandbox = with_gromacs_input();
    let first_cpu = crate::support::our_cpus()[0];
    sandbox.script(
        "job",
        &format!(
            "unset GPURUN_SYSROOT; export SLURM_MPI_TYPE=pmix; md='gmx_mpi mdrun -nsteps 50 -nobackup'
             gpurun trials --figure 'Performance: +([0-9.]+)' --higher-is-better --try= \
                 --baseline \"srun taskset -c {first_cpu} $md\" -- $md"
        ),
    );
    let outputs = run_lines(&sandbox, SLURM, &["sbatch -Q -W -o out -N1 --ntasks-per-node=2 job; cat out"]);
    let report = report(&sandbox);
    assert_eq!(results(&report), "baseline best", "{}", outputs[0]);
    assert_eq!(column(&report, "ranks"), ["-", "2"]);
    assert_has(&sandbox.read(report["best"]["logs"][0].as_str().unwrap()), &["Using 2 MPI processes"]);
}
