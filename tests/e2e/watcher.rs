//! `--watch`, beside real programs and under real launchers.

use crate::launchers::{SLURM, has_mpi, has_slurm, run_lines};
use crate::ranks::amd_node;
use crate::real_programs::{MELT, with_gromacs_input};
use crate::support::needs::{self, require};
use crate::support::{Ran, Sandbox, assert_has, spaced};

/// Each rank's watcher writes a line to a log of its own after each sample, which tells a test how far it has come. Other tests
/// keep the cores busy.
pub(crate) const WATCH: &str = "--silence cores-busy --watch-interval 0.4 --watch-log 'log.{local_rank}'";
pub(crate) const MPIRUN: &str = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none";
/// Fails if a watcher, or a probe of one, that was started in this sandbox stays.
pub(crate) const NONE_LEFT: &str = r#"wait-until '[ -z "$(helpers)" ]'"#;
/// Waits until the watcher of the rank that runs it has taken a sample.
const SAMPLED: &str = "wait-until grep -qs ended.:false log.$GPURUN_MY_LOCAL_RANK";
/// A watcher reports what three samples in a row show. Before those, one may be under way and the next measures from that one.
pub(crate) const ENOUGH_SAMPLES: usize = 5;

/// The codes of gpurun's warnings in `output`.
pub(crate) fn warnings(output: &str) -> String {
    spaced(output.split("warning [").skip(1).filter_map(|rest| rest.split(']').next()))
}

/// Lines of bash that wait until so many `ranks` have each made a file `ready.*`.
pub(crate) fn until_ready(ranks: usize) -> String {
    format!("wait-until '[ $(ls | grep -c ^ready) = {ranks} ]'")
}

/// Lines of bash that empty the logs of so many `ranks`, and wait until each holds so many `samples` again.
pub(crate) fn until_sampled(ranks: usize, samples: usize) -> String {
    format!(
        r#"for ((rank = 0; rank < {ranks}; rank++)); do : >log.$rank; done
        for ((rank = 0; rank < {ranks}; rank++)); do wait-until "[ \$(grep -c 'ended.:false' log.$rank) -ge {samples} ]"; done"#
    )
}

/// Runs `line`, which starts so many `ranks` with [`WATCH`]. Each makes a file `ready.*` once it is at work, and goes on until
/// the file `enough` exists. That is made once every watcher has had the time to judge its rank. Between them, they must have
/// warned once of the `expected` code and of nothing else.
#[track_caller]
fn assert_warns(sandbox: &Sandbox, ranks: usize, line: &str, expected: Option<&str>) -> Ran {
    let until_ready = until_ready(ranks);
    let until_judged = until_sampled(ranks, ENOUGH_SAMPLES);
    let until_warned = expected.map(|code| format!(r#"wait-until "grep -qF '[{code}]' said""#)).unwrap_or_default();
    let ran = sandbox.run(&format!(
        "rm -f enough ready.* log.*
        trap 'touch enough; cat said >&2' EXIT
        ({line}) 2>said & job=$!
        {until_ready}
        {until_judged}
        {until_warned}
        [ $(helpers --watch-rank | wc -l) = {ranks} ]
        touch enough
        wait $job
        {NONE_LEFT}"
    ));
    ran.ok();
    assert_eq!(warnings(&ran.err), expected.unwrap_or_default(), "{line}: {}", ran.err);
    ran
}

#[test]
fn gromacs_draws_a_finding_only_when_it_pins() {
    require!(needs::two_cpus(), needs::programs("gmx mpirun.openmpi"));
    let sandbox = with_gromacs_input();
    // GROMACS has pinned its threads when it logs its first step. Only a signal stops it early, and it then fails.
    sandbox.script(
        "md",
        r#"set -e; name=pin-$1-$GPURUN_MY_RANK
        gmx -nobackup mdrun -ntmpi 1 -ntomp 1 -pin $1 -nsteps -1 -maxh 0.2 -s topol.tpr -deffnm $name &
        wait-until "grep -qs 'Started mdrun' $name.log"
        touch ready.$$
        wait-until test -e enough
        kill -KILL $!"#,
    );
    for (pin, expected) in [("on", Some("cores-left")), ("off", None)] {
        let line = format!("{MPIRUN} -n 2 gpurun --sysroot t --silence gpu-idle --cores 1 {WATCH} -- ./md {pin}");
        assert_warns(&sandbox, 2, &line, expected);
    }
}

#[test]
fn lammps_draws_none() {
    require!(needs::two_cpus(), needs::programs("lmp mpirun.openmpi"));
    let sandbox = Sandbox::with_gpus();
    // The first run is a short one. The reduction has both ranks halt at the same step of the second.
    let until_enough = "shell touch ready.0 ready.1
        variable seen atom is_file(enough)
        compute seen all reduce max v_seen
        variable enough equal c_seen
        fix 2 all halt 10 v_enough > 0 error continue
        run 100000000\n";
    sandbox.write("in.melt", format!("{MELT}{until_enough}"));
    let lmp = "lmp -in in.melt -var steps 10 -log none";
    let line = format!("{MPIRUN} -n 2 gpurun --sysroot t --silence gpu-idle --cores 1 {WATCH} -- {lmp}");
    assert_has(&assert_warns(&sandbox, 2, &line, None).out, &["2 MPI tasks", "Fix halt condition"]);
}

#[test]
fn a_fault_of_every_rank_is_said_once_and_ends_nothing() {
    require!(needs::two_cpus(), needs::programs("mpirun.openmpi"));
    let sandbox = amd_node();
    sandbox.script("idle", "touch ready.$$; exec wait-until test -e enough");
    for (rest, expected) in [
        ("-- env OMP_NUM_THREADS=6 ./use-gpu ./spin 600", Some("threads-crowded")),
        ("--visible own --silence gpu-overridden -- env ROCR_VISIBLE_DEVICES=0 ./use-gpu ./idle", Some("gpu-other")),
        ("--silence gpu-overridden,gpu-other -- env ROCR_VISIBLE_DEVICES=0 ./use-gpu ./idle", None),
    ] {
        let line = format!("{MPIRUN} -n 2 gpurun --sysroot t --strict --cores 1 {WATCH} {rest}");
        assert_warns(&sandbox, 2, &line, expected);
    }
}

#[test]
fn pythons_children_inherit_the_mask_of_a_thread_that_openmp_pinned() {
    require!(needs::two_cpus(), needs::programs("python3"));
    let sandbox = Sandbox::new();
    let load = [
        "import ctypes, os",
        "ctypes.CDLL('libgomp.so.1')",
        "os.fork()",
        "os.fork()",
        "open('ready.0', 'w')",
        "while not os.path.exists('enough'): pass",
    ];
    sandbox.write("load.py", load.join("\n"));
    let line = format!("OMP_PROC_BIND=true gpurun --cores all {WATCH} -- python3 load.py");
    assert_has(&assert_warns(&sandbox, 1, &line, Some("threads-crowded")).err, &["4 busy threads", "OMP_PROC_BIND"]);
}

#[test]
fn torchruns_watcher_takes_each_worker_for_a_rank() {
    require!(needs::two_cpus());
    let sandbox = amd_node();
    // The watcher opens the energy counter after each sample. That is a pipe
    // here, so opening its other end waits until the watcher has seen torchrun alone.
    sandbox.run("mkdir -p t/sys/cray/pm_counters; mkfifo t/sys/cray/pm_counters/energy").ok();
    sandbox.script(
        "torchrun",
        "set -e; timeout 100 sh -c ': >t/sys/cray/pm_counters/energy'
        export LOCAL_WORLD_SIZE=2 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=x
        for r in 0 1; do LOCAL_RANK=$r RANK=$r $PYTHON_EXEC -u & done
        wait",
    );
    sandbox.script("python", "ROCR_VISIBLE_DEVICES=$GPURUN_MY_GPU exec ./use-gpu ./idle");
    sandbox.script("idle", "touch ready.$$; exec wait-until test -e enough");
    let until_ready = until_ready(2);
    // One watcher writes both workers' lines.
    let lines = 2 * ENOUGH_SAMPLES;
    let ran = sandbox.run(&format!(
        r#"PYTHON_EXEC=./python gpurun --sysroot t {WATCH} -- ./torchrun x.py & job=$!
        {until_ready}; touch log.0
        wait-until "[ \$(wc -l <log.0) -ge $(($(wc -l <log.0) + {lines})) ]"
        touch enough; wait $job; {NONE_LEFT}
        gpurun audit log.0"#
    ));
    assert_has(
        ran.quiet(),
        &["job x: 2 ranks on 1 node", "command: ./torchrun x.py", "rank 1 has CPUs", "2 ranks: no findings"],
    );
    assert!(!ran.out.contains("job none"), "{}", ran.out);
}

#[test]
fn a_rank_near_its_memory_limit_is_told() {
    let Some(parent) = needs::memory_cgroup() else { return };
    let sandbox = amd_node();
    let cgroup = format!("'{parent}/gpurun-low-{}'", std::process::id());
    for (mebibytes, expected) in [(370, Some("memory-low")), (100, None)] {
        let line = format!(
            "mkdir {cgroup}; echo 400M >{cgroup}/memory.limit_in_bytes
            (echo 0 >{cgroup}/cgroup.procs; exec gpurun --cores 1 {WATCH} -- ./spin 600 {mebibytes})
            wait-until \"! grep -q . {cgroup}/tasks\"; rmdir {cgroup}"
        );
        assert_warns(&sandbox, 1, &line, expected);
    }
}

#[test]
fn the_program_keeps_its_pid_and_descriptors_and_has_no_child() {
    let sandbox = Sandbox::new();
    // The shell reads its signal masks itself, as it blocks all signals while it starts a child.
    sandbox.script(
        "look",
        r#"echo $$; read -r children </proc/$$/task/$$/children; echo "[$children]"
        while read -r line; do case $line in Sig[PBI]*) echo $line; esac; done </proc/$$/status
        ls /proc/$$/fd
        helpers --watch-rank >watchers
        exit 7"#,
    );
    let seen = |options, watchers| {
        let ran = sandbox.run(&format!(
            "exec 9</dev/null; trap '' USR1
            gpurun {options} -- ./look >seen &
            wait $! || echo $?
            sed s/^$!$/same/ seen"
        ));
        assert_eq!(sandbox.read("watchers").lines().count(), watchers);
        ran.quiet().to_owned()
    };
    let watched = seen("--watch", 1);
    assert_eq!(watched, seen("", 0));
    assert!(watched.starts_with("7\nsame\n[]\n"), "{watched}");

    // A file that the watcher has open for a moment may be closed before it is read.
    sandbox.script("list", "readlink /proc/$(helpers --watch-rank)/fd/* >held || true");
    sandbox.run("exec 9>pmi; gpurun --watch -- ./list >out").quiet();
    let held = sandbox.read("held");
    assert!(held.contains("/dev/null") && !held.contains("/pmi") && !held.contains("/out"), "{held}");
}

#[test]
fn a_watcher_that_dies_is_stopped_or_cannot_write_does_no_harm() {
    for signal in ["KILL", "STOP"] {
        let sandbox = Sandbox::new();
        sandbox.script("job", &format!("set -e; {SAMPLED}; kill -{signal} $(helpers --watch-rank); echo done"));
        // `cat` ends only when the watcher has let go of the pipe.
        let ran = sandbox.run(&format!("set -o pipefail; gpurun {WATCH} -- ./job 2>&1 | timeout 100 cat"));
        assert_eq!(ran.quiet(), "done");
    }
    let sandbox = Sandbox::new();
    let job = "wait-until grep -q not-watched said";
    let full = sandbox.run(&format!("gpurun --strict --watch-log /dev/full --watch-interval 0.1 -- {job} 2>said"));
    assert_eq!(full.ok(), "");
    assert_eq!(warnings(&sandbox.read("said")), "not-watched");
    if needs::root() {
        let first = sandbox.run("unshare -pf --mount-proc gpurun --strict --watch -- echo ran");
        assert_eq!(first.ok(), "ran");
        assert_eq!(warnings(&first.err), "not-watched");
    }
}

#[test]
fn the_watcher_ends_with_its_rank_while_nvml_hangs() {
    let sandbox = Sandbox::with_gpus();
    sandbox.run("mkdir lib").ok();
    sandbox.build("cc -shared -fPIC", "nvml", "lib/libnvidia-ml.so.1");
    // The rank ends once the watcher's `gpurun-probe watch` has loaded NVML.
    sandbox.script("job", "exec wait-until 'grep -qs libnvidia-ml /proc/$(helpers watch)/maps'");
    let ran = sandbox.run(&format!(
        "set -o pipefail; export LD_LIBRARY_PATH=$PWD/lib NVML_HANGS=1
        gpurun -q --sysroot t --watch --watch-interval 0.1 -- ./job 2>&1 | timeout 100 cat
        {NONE_LEFT}"
    ));
    assert_eq!(ran.quiet(), "");
}

#[test]
fn a_site_turns_it_on_and_a_user_turns_it_off() {
    let sandbox = amd_node();
    sandbox.write("site.toml", "[placement]\nwatch = true\nwatch-interval = 0.3\ncores = 1");
    // A watcher is started before the program is.
    for (options, watchers) in [("--as-default", 1), ("--watch=false", 0)] {
        let ran = sandbox.run(&format!("gpurun -p site.toml {options} -- helpers --watch-rank; {NONE_LEFT}"));
        assert_eq!(ran.quiet().lines().count(), watchers, "{options}");
    }
    let line = "OMP_NUM_THREADS=8 gpurun -p site.toml --silence too-many-threads,cores-busy --as-default --watch-log log.0 -- ./spin 600";
    assert_warns(&sandbox, 1, line, Some("threads-crowded"));
    for options in ["--watch-interval 1", "--on-stall abort"] {
        assert_eq!(sandbox.run(&format!("gpurun {options} --dry-run --json")).plan().codes(), "options-conflict");
    }
}

/// Under each `launcher`, which starts two ranks of `mpi`: the status and the signals are the program's, a killed rank ends the
/// job, and the stall guard ends a job of which one rank has stopped. `signal` sends USR1 to the job whose launcher is `$!`.
fn assert_harmless_under(sandbox: &Sandbox, under: &str, launcher: &str, mpi: &str, signal: &str) {
    sandbox.script("fail", &format!("{SAMPLED} && exit 7"));
    // Rank 1 is killed once both are watched. Rank 0 outlives it, unless the launcher ends the job.
    sandbox.script(
        "die",
        r#"set -e; wait-until test -s log.0 -a -s log.1
        if [ "$GPURUN_MY_RANK" = 1 ]; then echo $$ >victim; kill -KILL $$; fi
        wait-until '[ -s victim ] && [ ! -e /proc/$(cat victim) ]'"#,
    );
    let afresh = "rm -f enough ready.* stopping.* log.* victim said";
    let watched = format!("{launcher} gpurun -q {WATCH}");
    let until_ready = until_ready(2);

    let fails = format!("{afresh}; {watched} -- ./fail || echo status $?");
    let is_signalled = format!(
        "{afresh}; {watched} -- ./spin 600 >said &
        {until_ready}; wait-until test -s log.0 -a -s log.1
        {signal}
        wait-until '[ $(grep -c USR1 said) -ge 2 ]'
        {}
        touch enough; wait $!; cat said",
        until_sampled(2, 1)
    );
    let is_killed = format!("{afresh}; {watched} -- ./die || echo the job ended badly; test -s victim");
    // The file keeps changing until the rank stops, however long the job takes to start.
    let guarded = "gpurun --silence gpu-idle,cores-busy --stall-file progress --stall-timeout 3 --on-stall abort";
    let stalls = format!(
        "{afresh}; wait-until 'touch progress; ls | grep -q ^stopping' &
        STOPS=1 timeout 100 {launcher} {guarded} -- {mpi} 600 || echo status $?"
    );
    let outputs = run_lines(sandbox, under, &[&fails, &is_signalled, &is_killed, &stalls, NONE_LEFT]);
    assert_has(&outputs[0], &["status 7"]);
    assert_eq!(outputs[1].matches("got USR1").count(), 2, "{}", outputs[1]);
    assert_has(&outputs[2], &["the job ended badly"]);
    assert_eq!(warnings(&outputs[3]), "stalled", "{}", outputs[3]);
    assert_has(&outputs[3], &["rank 0: spinning; rank 1: stopped", "status "]);
    assert!(!outputs[3].contains("status 124"), "the guard did not end the job: {}", outputs[3]);
}

fn with_mpi_programs() -> Sandbox {
    let sandbox = Sandbox::with_gpus();
    sandbox.build("cc", "spin", "spin").build("mpicc.mpich -DWITH_MPI", "spin", "mpich");
    sandbox.build("mpicc.openmpi -DWITH_MPI", "spin", "openmpi");
    sandbox
}

#[test]
fn under_open_mpi() {
    require!(needs::time(), has_mpi());
    assert_harmless_under(&with_mpi_programs(), "", "mpirun.openmpi --bind-to none -n 2", "./openmpi", "kill -USR1 $!");
}

#[test]
fn under_hydra() {
    require!(has_mpi());
    assert_harmless_under(&with_mpi_programs(), "", "mpirun.mpich -n 2", "./mpich", "kill -USR1 $!");
}

#[test]
fn under_slurm() {
    require!(has_slurm());
    let srun = "srun -N1 -n2 --gres=gpu:4 --mpi=pmi2 --kill-on-bad-exit=0";
    assert_harmless_under(&with_mpi_programs(), SLURM, srun, "./mpich", "kill -USR1 $!");
}

#[test]
fn under_flux() {
    require!(needs::time(), needs::flux(), has_mpi());
    let sandbox = with_mpi_programs();
    let run = "flux run -N1 -n2 --exclusive";
    let signal = "flux job kill -s USR1 $(flux job last)";
    assert_harmless_under(&sandbox, &crate::flux::instance(&sandbox), run, "./mpich", signal);
}

/// Runs `outer -- script`, where the script runs `inner -- program`, with GPURUN_WATCH_LOG exported. Returns the orders of each
/// watcher that is there once the program has been sampled twice.
fn watchers_of_nested(outer: &str, inner: &str) -> Vec<serde_json::Value> {
    let sandbox = Sandbox::with_gpus();
    sandbox.script("job", &format!("wait-until test -s log\n{inner} -- ./program")).script(
        "program",
        r#": >log; wait-until '[ $(wc -l <log) -ge 2 ]'
        for pid in $(helpers --watch-rank); do tr '\0' '\n' </proc/$pid/cmdline | tail -1; done"#,
    );
    let variables = "export GPURUN_SYSROOT=$PWD/t GPURUN_WATCH_LOG=log GPURUN_WATCH_INTERVAL=0.2 GPURUN_QUIET=1";
    let ran = sandbox.run(&format!("{variables}; {outer} -- ./job; {NONE_LEFT}"));
    ran.quiet().lines().map(|orders| serde_json::from_str(orders).unwrap()).collect()
}

#[test]
fn the_plugins_watcher_gives_way_to_that_of_a_gpurun_further_in() {
    for inner in ["gpurun", "exec gpurun", "gpurun --stall-file program"] {
        let watchers = watchers_of_nested("gpurun --as-default", inner);
        let [orders] = &watchers[..] else { panic!("{inner}: {watchers:?}") };
        assert_eq!(orders["is_provisional"], false, "{inner}");
    }
    let watchers = watchers_of_nested("gpurun --as-default", "gpurun --watch=false");
    let [orders] = &watchers[..] else { panic!("{watchers:?}") };
    assert_eq!(orders["is_provisional"], true);
}

#[test]
fn a_gpurun_inside_the_users_own_starts_a_watcher_only_for_other_orders() {
    assert_eq!(watchers_of_nested("gpurun", "gpurun").len(), 1);
    assert_eq!(watchers_of_nested("gpurun", "gpurun --stall-file program").len(), 2);
}

#[test]
fn a_gpurun_further_in_leaves_other_ranks_watchers_alone() {
    let sandbox = Sandbox::with_gpus();
    sandbox.script("idle", "wait-until test -e enough").script("job", "gpurun -- helpers --watch-rank");
    let ran = sandbox.run(&format!(
        "export GPURUN_SYSROOT=$PWD/t GPURUN_WATCH_LOG=log GPURUN_WATCH_INTERVAL=0.2 GPURUN_QUIET=1
        gpurun --as-default -- ./idle & other=$!
        wait-until test -s log
        before=$(helpers --watch-rank)
        gpurun --as-default -- ./job | grep -x $before
        touch enough; wait $other; {NONE_LEFT}"
    ));
    assert_eq!(ran.quiet().lines().count(), 1);
}
