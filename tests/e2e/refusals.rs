//! Bad input gives one message and `env`'s exit status, and the program does not start.

use crate::support::{Sandbox, assert_has, run};

#[test]
fn a_program_that_cannot_run() {
    let sandbox = Sandbox::new();
    sandbox.write("bin/data", "").write("orphan", "#!/no/such/shell\n").write("plain", "echo ran\n");
    sandbox.run("cp orphan o; cp plain p; chmod +x o p").ok();
    for (line, status, phrase) in [
        ("gpurun -- nosuch", 127, "nosuch: program not found"),
        ("gpurun -- ./nosuch", 127, "not found"),
        ("gpurun -- ''", 127, "not found"),
        ("gpurun -- ./o", 127, "#! line"),
        ("gpurun --tool nosuch -- true", 127, "nosuch"),
        ("gpurun -- bin/data", 126, "Permission denied"),
        ("PATH=$PATH:bin gpurun -- data", 126, "Permission denied"),
        ("gpurun -- ./bin", 126, "directory"),
        ("gpurun", 125, "no program"),
        ("gpurun -p generic --", 125, "no program"),
    ] {
        sandbox.run(line).refused(status, &[phrase]);
    }
    assert_eq!(sandbox.run("gpurun -- ./p").quiet(), "ran");
    assert_eq!(sandbox.run("PATH=$PATH: gpurun -- p").quiet(), "ran");
}

#[test]
fn a_mistyped_command_is_suggested_only_where_no_such_program_exists() {
    for (line, remedy) in [
        ("gpurun plna", "Did you mean `gpurun plan`?"),
        ("gpurun -p generic docter -- ./app", "Did you mean `gpurun doctor`?"),
        ("gpurun Audit job.log", "Did you mean `gpurun audit`?"),
        ("gpurun help plan", "Did you mean `gpurun --help`?"),
        ("gpurun version", "Did you mean `gpurun --version`?"),
        ("gpurun -- plna", "Check the name and PATH"),
        ("gpurun ./plan", "Check the name and PATH"),
        ("gpurun warpx.3d", "Check the name and PATH"),
        ("gpurun --tool plna true", "Check the name and PATH"),
        ("gpurun --tool plna --dry-run", "Check the name and PATH"),
    ] {
        run(line).refused(127, &["program not found", remedy]);
    }
    let sandbox = Sandbox::new();
    sandbox.script("bin/help", "echo ran");
    assert_eq!(sandbox.run("PATH=$PATH:bin gpurun help").quiet(), "ran");
    assert_eq!(sandbox.run("gpurun --prepend PATH=bin help").quiet(), "ran");
}

#[test]
fn options_that_make_no_sense() {
    for (options, phrase) in [
        ("-p fronteir", "did you mean `frontier`?"),
        ("-p leonardo", "tuolumne, tursa."),
        ("-p ./nosuch.toml", "No such file"),
        ("--with pytroch", "did you mean `pytorch`?"),
        ("--without nosuch", "unknown set `nosuch`"),
        ("--launcher slrum", "did you mean `slurm`?"),
        ("--launcher slurm", "SLURM_LOCALID is not set"),
        ("--visibel all", "--visible"),
        ("--visible some", "own, all, first, keep"),
        ("--cores 0", "from 1 to"),
        ("--cores 16000", "the job has only"),
        ("--cpu-map 0-4000000000", "limit"),
        ("--cpu-map 16000", "may use only CPUs"),
        ("--gpu-map 1000", "may use only GPUs"),
        ("--local-rank 4 --local-size 4", "not below the local size"),
        ("--local-size 99999999", "from 1 to 4096"),
        ("-e NOVALUE", "NAME=VALUE"),
        ("-e A={rnak}", "did you mean `rank`?"),
        ("-e A=1 --unset A", "Drop one"),
        ("--limit stak=1", "did you mean `stack`?"),
        ("--tool '\"open'", "not closed"),
        ("--silence gpu-fra", "did you mean `gpu-far`?"),
        ("--sysroot nosuch", "--sysroot must name"),
        ("--mkdir /proc/a/b", "cannot make the directory"),
    ] {
        run(&format!("gpurun {options} -- echo started")).refused(125, &[phrase]);
    }
    run("GPURUN_CORES=many gpurun -- echo started").refused(125, &["many"]);
}

#[test]
fn rank_variables_that_make_no_sense() {
    for (variables, name) in [
        ("SLURM_LOCALID=abc", "SLURM_LOCALID"),
        ("SLURM_LOCALID=", "SLURM_LOCALID"),
        ("SLURM_LOCALID=-1", "SLURM_LOCALID"),
        ("SLURM_LOCALID=$'\\xff'", "SLURM_LOCALID"),
        ("SLURM_LOCALID=2 SLURM_GTIDS=0,1", "SLURM_LOCALID"),
        ("SLURM_LOCALID=0 SLURM_GTIDS=0,,1", "SLURM_GTIDS"),
        ("SLURM_LOCALID=0 SLURM_NODEID=2 SLURM_STEP_TASKS_PER_NODE='4(x2)'", "SLURM_STEP_TASKS_PER_NODE"),
        ("OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=0", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        ("MPI_LOCALRANKID=99999999999999999999", "MPI_LOCALRANKID"),
    ] {
        run(&format!("{variables} gpurun -- echo started")).refused(125, &[name, "--local-rank"]);
        run(&format!("{variables} gpurun -q --local-rank 0 --local-size 1 -- true")).quiet();
    }
}

#[test]
fn an_error_names_the_host_and_the_rank() {
    let host = nix::unistd::gethostname().unwrap();
    let ran = run("SLURM_LOCALID=1 SLURM_PROCID=4097 SLURM_GTIDS=4096,4097 gpurun -q -- nosuch");
    assert_has(&ran.err, &[&format!("gpurun: {} rank 4097: error: ", host.display())]);
}

#[test]
fn warnings_can_be_errors_hidden_or_silenced() {
    let line = |options| run(&format!("OMP_NUM_THREADS=99999 gpurun {options} -- echo started"));
    assert_has(&line("").err, &["warning [too-many-threads]"]);
    line("--strict").refused(125, &["too-many-threads"]);
    line("--strict --quiet").refused(125, &["too-many-threads"]);
    assert_eq!(line("--quiet").quiet(), "started");
    assert_eq!(line("--strict --silence too-many-threads").quiet(), "started");
}

#[test]
fn a_closed_pipe_is_no_error() {
    // The pipe's reader has ended before gpurun starts.
    run("exec > >(exit); wait $!; trap '' PIPE; gpurun plan -p alps --ranks 288 --json").quiet();
}
