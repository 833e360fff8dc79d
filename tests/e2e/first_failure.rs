//! The first failure that `gpurun explain` finds, in the logs of real failing jobs and in made-up ones.

use crate::launchers::{SLURM, has_slurm, run_lines};
use crate::support::needs::{self, require};
use crate::support::{Sandbox, assert_has, run, spaced, text};

/// `LINE RANK HOST RANKS EXCLUDE`, or `none`.
fn first(log: &str) -> String {
    let found = &Sandbox::new().write("log", log).run("gpurun explain --json log").json()["first_failure"];
    if found.is_null() {
        return "none".into();
    }
    spaced([&found["line"], &found["rank"], &found["host"], &found["ranks"], &found["exclude"][0]].map(text))
}

#[test]
fn the_failing_rank_of_a_real_job_is_named_with_and_without_labels() {
    require!(has_slurm());
    let sandbox = Sandbox::with_gpus();
    sandbox.build("mpicc.mpich", "fail", "mpich").build("mpicc.openmpi", "fail", "openmpi");
    let (srun, hydra) = ("srun -K -N2 -n4 --mpi=pmi2", "mpirun.mpich -launcher fork -n 4");
    // Without labels, Hydra names a rank only if that calls MPI_Abort.
    let cases = [
        (format!("{srun} ./mpich 3 crash"), "Segmentation fault"),
        (format!("{srun} -l ./mpich 3 exit"), "cannot open the mesh"),
        ("mpirun.openmpi -n 4 ./openmpi 3 crash".into(), "Segmentation fault"),
        ("mpirun.openmpi -n 4 --tag-output ./openmpi 3 crash".into(), "Segmentation fault"),
        (format!("{hydra} ./mpich 3 abort"), "cannot open the mesh"),
        (format!("{hydra} -l ./mpich 3 crash"), "Segmentation fault"),
    ];
    let lines: Vec<_> = cases.iter().map(|(line, _)| format!("! {line}")).collect();
    let logs = run_lines(&sandbox, SLURM, &Vec::from_iter(lines.iter().map(String::as_str)));
    let mut judged_of_mpirun = 0;
    for ((line, cause), log) in cases.iter().zip(logs) {
        let found = &sandbox.write("log", &log).run("gpurun explain --json log").json()["first_failure"];
        // A launcher that ends a job can lose its ranks' last lines, and MPI_Abort's report is one of those.
        let is_whole = log.contains(cause) && (!line.ends_with("abort") || log.contains("Abort(3)"));
        if is_whole {
            assert!(text(&found["quotation"]).contains(cause), "{line}: {found}\n{log}");
            judged_of_mpirun += usize::from(line.starts_with("mpirun"));
        }
        if is_whole || line.starts_with("srun") || log.contains("Abort(3)") {
            assert_eq!(found["rank"], 3, "{line}: {found}\n{log}");
        }
        assert!(!line.starts_with("srun") || found["host"] == "n2", "{line}: {found}\n{log}");
    }
    assert!(judged_of_mpirun > 0, "every mpirun lost its ranks' last lines");
}

/// The logs are of PyTorch 2 on the CPU, in which rank 3 of four raises an exception of its own or crashes.
#[test]
fn the_failing_worker_of_recorded_torchrun_jobs_is_named() {
    for (name, host, phrases) in [
        ("raise", "localhost", &["in load", "> [rank3]: BadShard: shard 3 is empty"][..]),
        ("early-tee", "localhost", &["> [default3]:BadShard"]),
        ("crash", "localhost", &["SIGSEGV"]),
        ("srun-l", "n2", &["> 1: [rank3]: BadShard", "Of the 2 nodes that the log names, only n2", "--exclude=n2"]),
    ] {
        let ran = run(&format!(r#"gpurun explain "$REPOSITORY/tests/data/failed/torchrun-{name}.log""#));
        let opening = ran.quiet().split("\n\n").next().unwrap();
        assert_has(opening, &[&[&*format!("from rank 3 on {host}")], phrases].concat());
    }
}

#[test]
fn what_a_job_survives_is_no_failure() {
    for line in [
        "max error = 3e-07",
        "L2 Error: 1.5e-3",
        "Error estimate: 0.01 after 3 steps",
        "MaxError: 3e-07",
        "STEP  TIME  ERROR",
        "ERROR = 0",
        "the L2 error in u is 3e-07",
        "returned error code 0",
        "assertions: 10 passed, 0 failed",
        "log level: FATAL",
        "0 errors, 0 failures",
        "NCCL_ASYNC_ERROR_HANDLING=1",
        "UserWarning: CUDA error: out of memory was caught",
        "ERROR: ld.so: object 'x.so' from LD_PRELOAD cannot be preloaded: ignored.",
        "E cuda_dnn.cc:9261] Unable to register cuDNN factory: error: one has already been registered",
        "fatal: not a git repository (or any of the parent directories): .git",
        "Note: The following floating-point exceptions are signalling: IEEE_UNDERFLOW_FLAG",
        "Exception ignored in: <function f>\nTraceback (most recent call last):\n  File \"a\", line 1\nOSError: gone",
        "WARN: Error in the mesh was corrected",
        "[W socket.cpp:204] Error: cannot resolve the name",
        "n1:7:8 [0] misc/ibvwrap.cc:1 NCCL WARN Call to ibv_fork_init failed",
        "frame #0: c10::Error::Error(c10::SourceLocation, std::string) + 0x96 (0x7f in /libc10.so)",
        "  File \"a.py\", line 1, in f\n    log.error: str = 'Error: x'",
        "Fatal errors: 0",
        "libsigsegv@2.13",
        "Mesh::Regrid_InitError: reset to zero",
        "the default is to abort; task exited with code 0",
        &format!("ERROR: no licence server{}", "\nstep".repeat(30)),
    ] {
        assert_eq!(first(&format!("start\n{line}\ndone\n")), "none", "{line}");
    }
    let ran = run(r#"gpurun explain --json "$REPOSITORY"/tests/data/healthy/*.log"#);
    assert!(ran.json()["first_failure"].is_null(), "{}", ran.out);
}

#[test]
fn a_ranks_own_error_is_found_among_the_echoes() {
    let steps = "step\n".repeat(30);
    let ended = "srun: error: n1: tasks 0-1: Terminated\nsrun: error: n2: tasks 2-3: Aborted\n";
    for (log, expected) in [
        (
            "0: OSError: Connection reset by peer\n0: Fatal error: giving up\n3: FATAL: no mesh\n".to_owned(),
            "3 3 - 1 -",
        ),
        (format!("ERROR: no licence server\n{steps}KeyError: 3\n"), "32 - - 1 -"),
        (format!("2: ERROR: bad cell 17\n3: ERROR: bad cell 99\n{ended}"), "1 2 n2 2 n2"),
        (format!("2: ERROR: bad cell 17\n1: ERROR: bad cell 99\n{ended}"), "1 2 n2 2 -"),
        (format!("ERROR: bad cell 17\nERROR: bad cell 99\n{ended}"), "1 - n2 2 n2"),
        (
            "0: ERROR: no input\nsrun: error: n1: task 0: Aborted\nsrun: error: n2: task 1: Killed\n".into(),
            "1 0 n1 1 -",
        ),
        (format!("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 1 DUE TO TIME LIMIT ***\n{ended}"), "1 - - 1 -"),
        ("terminate called after throwing an instance of 'x'\n  what():  no mesh\nAborted\n".into(), "2 - - 1 -"),
        ("Error in main\nTraceback (most recent call last):\n  File \"a\", line 1\nKeyError: 3\n".into(), "4 - - 1 -"),
        ("srun: error: n5: task 0: Out Of Memory\nsrun: error: n6: task 0: Out Of Memory\n".into(), "1 0 n5 1 -"),
        ("gpurun: n4 rank 9: error: ./app: program not found\n".into(), "1 9 n4 1 -"),
        ("no such mesh\n1.4s: flux-shell[0]: FATAL: app: task rank 3 on host n8 exited (Exit 3) and exit-timeout=1s has expired\n".into(), "1 3 n8 1 -"),
        (format!("2: NCCL WARN socketStartConnect: Connect to 10.0.0.1<1> failed\n{ended}"), "1 2 n2 1 -"),
        ("_pmiu_daemon(SIGCHLD): [NID 00007] PE RANK 96 exit signal Killed\n".into(), "1 96 - 1 -"),
        ("n7: rank 12 died from signal 11\n".into(), "1 12 n7 1 -"),
    ] {
        assert_eq!(first(&log), expected, "{log}");
        assert_eq!(first(&log.replace('\n', "\r\n")), expected, "{log}");
    }
}

#[test]
fn a_failure_is_found_after_more_harmless_errors_than_are_examined() {
    require!(needs::time());
    let ran = run("(yes 'Warning: error: x' | head -500001; echo 'KeyError: 3') | gpurun explain --json");
    assert_eq!(ran.json()["first_failure"]["line"], 500_002);
}
