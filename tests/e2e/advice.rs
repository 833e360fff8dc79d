//! `gpurun explain` gives advice about what made a job fail, and about nothing else.

use crate::support::{Sandbox, assert_has, run, text};

/// `LINE RANK HOST: NAMES`, for the first failure and the findings whose remedies are printed.
fn verdict(log: &str) -> String {
    let sandbox = Sandbox::new();
    let first = &sandbox.write("log", log).run("gpurun explain --json log").json()["first_failure"];
    let printed = sandbox.run("gpurun explain log");
    let advised = printed.quiet().split("\n\n").filter(|paragraph| paragraph.contains("\n  Remedy: "));
    let names: Vec<_> = advised.filter_map(|paragraph| paragraph.split(':').next()).collect();
    format!("{} {} {}: {}", text(&first["line"]), text(&first["rank"]), text(&first["host"]), names.join(" "))
}

#[track_caller]
fn assert_verdicts(cases: &[(&str, &str)]) {
    for (log, expected) in cases {
        let log = log.replace("...\n", &"step 1 took 2 s\n".repeat(600));
        assert_eq!(verdict(&log).trim_end(), *expected, "{:.2000}", log.replace("step 1 took 2 s\n", ""));
    }
}

const NOTHING: &str = "- - -:";
const OPENIB: &str = "No OpenFabrics connection schemes reported that they were able to be\nused on a specific port.\n";

/// Each log is rebuilt after a public one. The right results are model-labelled.
#[test]
fn logs_that_mislead_are_read_rightly() {
    for (name, expected, phrases) in [
        ("watchdog-frame", "3 1 n1: collective-timeout", &["2 ranks print it"][..]),
        ("wrong-values", "4 0 n1: wrong-values", &[]),
        ("segfault-then-vni", "4 0 n001: task-ended", &["first at segfault-then-vni.log:7 (follows from another"]),
        ("zero-failed", "4 2 n1: task-ended", &[]),
        ("chdir-then-own-bug", "5 0 n1: ", &[]),
        ("execve-long-path", "1 - n1: executable-missing", &[]),
        ("node-failure", "2 - n2: node-failure", &["--exclude=n2"]),
        ("nccl-too-old", "3 0 n1: nccl-versions", &["is older than"]),
        ("not-executable", "1 - n1: not-executable", &["chmod +x"]),
        ("cray-senddata", "1 1 n1: gpu-buffer-as-host", &["--with gpu-aware-mpi"]),
    ] {
        let command = |command| run(&format!(r#"cd "$REPOSITORY/tests/data/failed"; {command} {name}.log"#));
        assert_eq!(verdict(&command("cat").out), expected, "{name}");
        assert_has(command("gpurun explain").quiet(), &[&["First failure"], phrases].concat());
    }
}

#[test]
fn a_message_that_the_job_survived_draws_no_advice() {
    let ended = "srun: error: n1: task 0: Exited with exit code 1\n";
    let routine = format!("Error: no answer in this sample\n{}", "scored\n".repeat(10)).repeat(9);
    assert_verdicts(&[
        ("CUDA error: out of memory\n...\n", NOTHING),
        ("Traceback (most recent call last):\n  File \"a\", line 1\nRuntimeError: CUDA out of memory\n...\n", NOTHING),
        ("NCCL WARN socketStartConnect: Connect to 10.0.0.1<1> failed : No route\n...\n", NOTHING),
        ("Multiple GPUs are visible to each MPI rank\nAMReX (25.1) finalized\n", NOTHING),
        (&routine, NOTHING),
        ("CUDA error: out of memory\nhalving the batch\nstep 1\nstep 2\nstep 3\nTraining completed\n", NOTHING),
        ("CUDA error: out of memory\nJob finished\n", "1 - -: gpu-out-of-memory"),
        (&format!("{routine}KeyError: 3\n"), "100 - -:"),
        (&format!("CUDA error: out of memory\n...\nKeyError: 3\n{ended}"), "602 0 n1:"),
        ("CUDA error: out of memory\n...\nsrun: error: n1: task 0: Killed\n", "602 0 n1: task-ended"),
        (&format!("{OPENIB}ERROR: no such pair style\n{ended}"), "3 0 n1:"),
        (&format!("{OPENIB}{ended}"), "3 0 n1: task-ended"),
        ("slurmstepd: error: TMPDIR [/x] is not writeable\nKeyError: 3\n", "2 - -:"),
        (
            "Error: no restart file\n1\n2\n3\n4\nslurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 1 DUE TO TIME LIMIT ***\n",
            "6 - -: time-limit",
        ),
        (&format!("ERROR: Lost atoms\n{}Exit Status: 1\n", "usage\n".repeat(30)), "1 - -:"),
        // The other ranks went on for long, or the log has nothing else.
        (&format!("0: CUDA error: out of memory\n...\n{ended}"), "1 0 n1: gpu-out-of-memory"),
        (OPENIB, "- - -: openib"),
        (
            "UCX  WARN  network device 'a' is not available, please use one or more of: b\nKeyError: 3\n",
            "2 - -: ucx-device-missing",
        ),
    ]);
}

#[test]
fn what_comes_after_success_draws_no_advice_unless_the_next_program_fails() {
    let timeout = "  what():  [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)\n";
    assert_verdicts(&[
        ("Training completed.\n[rank1]: RuntimeError: Connection closed by peer\n", NOTHING),
        ("Training completed.\nRendezvousConnectionError: The connection to the C10d store has failed\n", NOTHING),
        ("Total wall time: 0:01:02\nUCX  ERROR ibv_reg_mr(address=0x7f) failed: Bad address\n", NOTHING),
        ("Total wall time: 0:01:02\nsrun: error: More processors requested than permitted\n", "2 - -: step-too-large"),
        ("Total wall time: 0:01:02\nRuntimeError: CUDA out of memory\n", "2 - -: gpu-out-of-memory"),
        ("Simulation finished\nStarting the analysis\nERROR: Too few GPUs available\n", "3 - -: too-few-gpus"),
        ("Training completed.\nRendezvousConnectionError: gone\nsrun: error: n1: task 1: Aborted\n", "2 1 n1:"),
        (&format!("Training completed.\n{timeout}srun: error: n1: task 1: Aborted\n"), "2 1 n1: collective-timeout"),
        (&format!("Training completed.\n{timeout}{timeout}"), NOTHING),
        ("Loading completed.\nERROR: Too few GPUs available\n", "2 - -: too-few-gpus"),
    ]);
}

#[test]
fn a_lost_peer_is_the_cause_only_if_nothing_else_failed() {
    let lost = "1: NCCL WARN socketStartConnect: Connect to 10.0.0.1<1> failed : Connection refused\n";
    let raised = "1: DistBackendError: NCCL error: unhandled system error\n";
    let ended = |task, how| format!("srun: error: n1: task {task}: {how}\n");
    assert_verdicts(&[
        (&format!("{lost}{raised}{}", ended(1, "Exited with exit code 1")), "1 1 n1: nccl-connect"),
        (&format!("{lost}{raised}{}", ended(0, "Killed")), "1 1 n1: nccl-connect"),
        (&format!("{lost}{}", ended(1, "Segmentation fault")), "1 1 n1: nccl-connect"),
        (&format!("{lost}{}", ended(0, "Segmentation fault")), "2 0 n1: task-ended"),
        (&format!("{}{lost}{raised}", ended(0, "Killed")), "1 0 n1: task-ended"),
        (&format!("0: KeyError: 3\n{lost}{raised}"), "1 0 -:"),
        (&format!("{lost}{raised}0: KeyError: 3\n"), "3 0 -:"),
    ]);
}

#[test]
fn a_time_limit_is_never_survived_and_is_no_cause_if_the_job_had_already_failed() {
    let limit = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n";
    assert_verdicts(&[
        (&format!("srun: Job step aborted: Waiting up to 32 seconds\n{limit}...\n"), "2 - -: time-limit"),
        ("=>> PBS: job killed: walltime 331 exceeded limit 300\n...\n", "1 - -: time-limit"),
        (&format!("[rank3]: RuntimeError: CUDA out of memory\n{limit}"), "1 3 -: gpu-out-of-memory"),
        (&format!("srun: error: n2: task 3: Killed\n{limit}"), "1 3 n2: task-ended"),
    ]);
}

#[test]
fn amrexs_own_words_come_before_sruns() {
    let ended = "srun: error: n1: task 3: Exited with exit code 11\n";
    let cancelled = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 ***\n";
    assert_verdicts(&[
        (&format!("STEP 7 ends\nSegfault\nSee Backtrace.3.0 file for details\n{ended}"), "2 3 n1:"),
        (
            "srun: error: n1: tasks 0-3: Exited with exit code 11\nSegfault\nSee Backtrace.2.0 file for details\n",
            "2 2 n1:",
        ),
        (&format!("SIGABRT\nSee Backtrace.3.0 file for details\n{ended}"), "2 3 n1:"),
        (&format!("{cancelled}SIGTERM\nSee Backtrace.3.0 file for details\n"), "1 - -:"),
    ]);
}

#[test]
fn sigbus_draws_advice_unless_a_data_loader_has_explained_it() {
    let loader =
        "ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory (shm).";
    assert_verdicts(&[
        ("srun: error: n1: tasks 0-3: Bus error\nsrun: error: n2: tasks 4-7: Bus error\n", "1 - n1: bus-error"),
        (
            "mpirun noticed that process rank 2 with PID 0 on node n1 exited on signal 7 (Bus error).\n",
            "1 2 n1: bus-error",
        ),
        (&format!("{loader}\nsrun: error: n1: task 0: Bus error\n"), "1 0 n1: loader-shared-memory"),
    ]);
}

#[test]
fn gpuruns_own_abort_is_the_first_failure_and_its_stacks_are_the_context() {
    let warning = |host, then| {
        format!("gpurun: {host}: warning [stalled]: out has not changed for 600 s. rank 0: spinning. {then}\n")
    };
    let stacks =
        |host, lines: &[&str]| -> String { lines.iter().map(|it| format!("gpurun: {host}: stacks: {it}\n")).collect() };
    let aborted = [
        warning("n1", "Ending them"),
        stacks(
            "n1",
            &["ranks 0-1:  main > halo > MPI_Barrier", "These 2 ranks are all in the same place, so none stands out."],
        ),
        warning("n2", "Ending them"),
        stacks("n2", &["rank 2:  main > on_fatal_error > MPI_Recv", "rank 3:  main > halo > MPI_Barrier"]),
        "NCCL WARN Cuda failure 'out of memory'\nChildFailedError:\nsrun: error: n1: tasks 0-1: Killed\n".into(),
    ]
    .concat();
    assert_verdicts(&[
        (&aborted, "1 - -: stalled"),
        (&format!("ERROR: no licence server\n{aborted}"), "2 - -: stalled"),
        (&format!("2: KeyError: 3\n{aborted}"), "1 2 n1: stalled"),
        (&format!("{}{}KeyError: 3\n", warning("n1", "Cancel the job"), "step\n".repeat(30)), "32 - -:"),
        (&format!("{}...\n", warning("n1", "Cancel the job")), NOTHING),
        (&format!("{}*** JOB 7 ON n1 CANCELLED AT 1 ***\n", warning("n1", "Cancel the job")), "1 - -: stalled"),
    ]);
    let earlier = warning("n1", "Cancel the job") + &stacks("n1", &["rank 0:  main > save > write"]);
    let ran = Sandbox::new().write("log", format!("{earlier}step\n{aborted}")).run("gpurun explain log");
    let context = "    rank 2 on n2: main > on_fatal_error > MPI_Recv\n    \
                   ranks 0-1 on n1: main > halo > MPI_Barrier (and 1 rank elsewhere)\n\nstalled: 3 lines";
    assert_has(ran.quiet(), &[context]);
    assert!(!ran.out.contains("memory") && !ran.out.contains("exclude"), "{}", ran.out);
}
