//! `--watch`, its log and its stall guard, beside real programs and under real launchers.

use crate::launchers::{SLURM, has_mpi, has_slurm, run_lines};
use crate::ranks::amd_node;
use crate::real_programs::{MELT, with_gromacs_input};
use crate::support::needs::{self, require};
use crate::support::tree::Tree;
use crate::support::{Sandbox, assert_has, spaced};

const WATCH: &str = "--watch --watch-interval 0.5";
const MPIRUN: &str = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none";
/// Fails if a watcher, or a probe of one, that was started in this sandbox is left.
const NONE_LEFT: &str = r#"for _ in {1..50}; do left=$(grep -lz '^GPURUN_MY_HELPER=' /proc/[0-9]*/environ 2>/dev/null |
    xargs -r grep -lzx "HOME=$HOME" 2>/dev/null || true); [ -n "$left" ] || break; sleep 0.1; done; [ -z "$left" ]"#;
/// The pids of this sandbox's watchers.
const WATCHERS: &str = r#"$(grep -lz '^--watch-rank' /proc/[0-9]*/cmdline 2>/dev/null | sed s/cmdline/environ/ |
    xargs -r grep -lzx "HOME=$HOME" 2>/dev/null | cut -d/ -f3)"#;

/// The codes of gpurun's warnings in `output`.
fn warnings(output: &str) -> String {
    spaced(output.split("warning [").skip(1).filter_map(|rest| rest.split(']').next()))
}

/// Runs `line`, whose program lasts until the file `enough` exists, and returns what it said. The watcher must warn of `code`
/// once and of nothing else, or of nothing if that is empty. It gets four seconds, and on a busy machine up to a minute more.
fn assert_warns(sandbox: &Sandbox, line: &str, code: &str) -> String {
    let patience = if code.is_empty() { 0 } else { 600 };
    let ran = sandbox.run(&format!(
        "rm -f enough
        (sleep 4; for _ in $(seq {patience}); do grep -qF '[{code}]' said && break; sleep 0.1; done; touch enough) &
        trap 'cat said >&2' EXIT; ({line}) 2>said; {NONE_LEFT}"
    ));
    ran.ok();
    assert_eq!(warnings(&ran.err), code, "{line}: {}", ran.err);
    ran.err
}

#[test]
fn gromacs_draws_a_finding_only_when_it_pins() {
    require!(needs::two_cpus(), needs::programs("gmx mpirun.openmpi"));
    let sandbox = with_gromacs_input();
    let run = |pin| {
        let mdrun = format!(
            "gmx -nobackup mdrun -ntmpi 1 -ntomp 1 -pin {pin} -nsteps -1 -maxh 0.0015 -s topol.tpr -deffnm out$GPURUN_MY_RANK"
        );
        let ran = sandbox
            .script("md", &format!("exec {mdrun}"))
            .run(&format!("{MPIRUN} -n 2 gpurun --sysroot t --silence gpu-idle --cores 1 {WATCH} -- ./md"));
        ran.ok();
        warnings(&ran.err)
    };
    assert_eq!([run("on"), run("off")], ["cores-left", ""]);
}

#[test]
fn lammps_draws_none() {
    require!(needs::two_cpus(), needs::programs("lmp mpirun.openmpi"));
    let sandbox = Sandbox::with_gpus();
    sandbox.write("in.melt", format!("timer timeout 4 every 10\n{MELT}"));
    let lmp = "lmp -in in.melt -var steps 100000000 -log none";
    let ran = sandbox.run(&format!(
        "{MPIRUN} -n 2 gpurun --sysroot t --silence gpu-idle --cores 1 {WATCH} --watch-log log -- {lmp}"
    ));
    assert_has(ran.ok(), &["2 MPI tasks"]);
    assert!(warnings(&ran.err).is_empty() && sandbox.read("log").lines().count() > 8, "{}", ran.err);
}

#[test]
fn a_fault_of_every_rank_is_said_once_and_ends_nothing() {
    require!(needs::two_cpus(), needs::programs("mpirun.openmpi"));
    let sandbox = amd_node();
    sandbox.script("idle", "until [ -e enough ]; do sleep 0.2; done");
    for (rest, code) in [
        ("-- env OMP_NUM_THREADS=6 ./use-gpu ./spin 90", "threads-crowded"),
        ("-- env ROCR_VISIBLE_DEVICES=0 ./use-gpu ./idle", "gpu-other"),
        ("--silence gpu-other -- env ROCR_VISIBLE_DEVICES=0 ./use-gpu ./idle", ""),
    ] {
        assert_warns(&sandbox, &format!("{MPIRUN} -n 2 gpurun --sysroot t --strict --cores 1 {WATCH} {rest}"), code);
    }
}

#[test]
fn pythons_children_inherit_the_mask_of_a_thread_that_openmp_pinned() {
    require!(needs::two_cpus(), needs::programs("python3"));
    let sandbox = Sandbox::new();
    sandbox.write(
        "load.py",
        "import ctypes, os\nctypes.CDLL('libgomp.so.1')\nos.fork()\nos.fork()\nwhile not os.path.exists('enough'): pass",
    );
    let line = format!("OMP_PROC_BIND=true gpurun --cores all {WATCH} -- python3 load.py");
    assert_has(&assert_warns(&sandbox, &line, "threads-crowded"), &["4 busy threads", "OMP_PROC_BIND"]);
}

#[test]
fn torchruns_watcher_takes_each_worker_for_a_rank() {
    require!(needs::two_cpus());
    let sandbox = amd_node();
    let worker = "LOCAL_RANK=$r RANK=$r LOCAL_WORLD_SIZE=2 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=x $PYTHON_EXEC -u";
    sandbox
        .script("torchrun", &format!("sleep 1; for r in 0 1; do {worker} & done; wait"))
        .script("python", "ROCR_VISIBLE_DEVICES=$GPURUN_MY_GPU exec ./use-gpu sleep 3");
    let ran = sandbox.run("PYTHON_EXEC=./python gpurun --sysroot t --watch-log log --watch-interval 0.5 -- ./torchrun x.py; gpurun audit log");
    assert_has(ran.quiet(), &["job x: 2 ranks on 1 node", "2 ranks: no findings"]);
}

#[test]
fn a_rank_near_its_memory_limit_is_told() {
    let sandbox = amd_node();
    let own = std::fs::read_to_string("/proc/self/cgroup").unwrap();
    let parent = own.lines().find_map(|line| Some(format!("/sys/fs/cgroup/memory{}", line.split_once(":memory:")?.1)));
    let Some(parent) = parent.filter(|parent| sandbox.run(&format!("test -w '{parent}'")).status == Some(0)) else {
        return needs::skip("a version 1 memory cgroup that it may write to");
    };
    for (mebibytes, code) in [(370, "memory-low"), (100, "")] {
        let line = format!(
            "c='{parent}'/gpurun-low-$$; mkdir $c; echo 400M >$c/memory.limit_in_bytes
            (echo 0 >$c/cgroup.procs; exec gpurun --cores 1 {WATCH} -- ./spin 90 {mebibytes}); {NONE_LEFT}; rmdir $c"
        );
        assert_warns(&sandbox, &line, code);
    }
}

#[test]
fn the_program_keeps_its_pid_and_descriptors_and_has_no_child() {
    let sandbox = Sandbox::new();
    // The shell reads its signal masks itself, as it blocks all signals while it starts a child.
    sandbox.script(
        "look",
        "echo $$; read -r children </proc/$$/task/$$/children; echo \"[$children]\"
        while read -r line; do case $line in Sig[PBI]*) echo $line; esac; done </proc/$$/status; ls /proc/$$/fd; exit 7",
    );
    let seen = |options| {
        let ran = sandbox.run(&format!("exec 9</dev/null; trap '' USR1; gpurun {options} -- ./look >seen & wait $! || echo $?; sed s/^$!$/same/ seen"));
        ran.quiet().to_owned()
    };
    assert_eq!(seen("--watch"), seen(""));
    assert!(seen("--watch").starts_with("7\nsame\n[]\n"));
    let held = sandbox.run(&format!("exec 9>pmi; gpurun --watch -- sleep 3 >out & sleep 1; ls -l /proc/{WATCHERS}/fd"));
    assert!(held.ok().contains("/dev/null") && !held.out.contains("pmi") && !held.out.contains("/out"), "{}", held.out);
}

#[test]
fn a_watcher_that_dies_is_stopped_or_cannot_write_does_no_harm() {
    let sandbox = Sandbox::new();
    for signal in ["KILL", "STOP"] {
        // `cat` ends only when the watcher has let go of the pipe.
        let line = format!(
            "gpurun --watch -- sh -c 'sleep 2; echo done' 2>&1 | timeout 60 cat & sleep 1; kill -{signal} {WATCHERS}; wait $!"
        );
        assert_eq!(sandbox.run(&line).quiet(), "done");
    }
    let full = sandbox.run("gpurun --strict --watch-log /dev/full --watch-interval 0.1 -- sleep 1");
    assert_eq!((full.ok(), &*warnings(&full.err)), ("", "not-watched"));
    if needs::root() {
        let first = sandbox.run("unshare -pf --mount-proc gpurun --strict --watch -- echo ran");
        assert_eq!((first.ok(), &*warnings(&first.err)), ("ran", "not-watched"));
    }
}

#[test]
fn the_watcher_ends_with_its_rank_while_nvml_hangs() {
    let sandbox = Sandbox::with_gpus();
    sandbox.run("mkdir lib").ok();
    sandbox.build("cc -shared -fPIC", "nvml", "lib/libnvidia-ml.so.1");
    let line = "LD_LIBRARY_PATH=$PWD/lib NVML_HANGS=1 gpurun -q --sysroot t --watch --watch-interval 0.1 -- sleep 2 2>&1 | cat";
    let probe = "for _ in {1..100}; do grep -qsa 'gpurun-probe.watch' /proc/[0-9]*/cmdline && break; sleep 0.02; done";
    assert_eq!(sandbox.run(&format!("{line} & {probe}; wait $!; {NONE_LEFT}")).quiet(), "");
}

#[test]
fn a_site_turns_it_on_and_a_user_turns_it_off() {
    let sandbox = amd_node();
    sandbox.write("site.toml", "[placement]\nwatch = true\nwatch-interval = 0.3\ncores = 1");
    for (options, code) in [("--as-default", "threads-crowded"), ("--watch=false", "")] {
        let line = format!("OMP_NUM_THREADS=8 gpurun -p site.toml --silence too-many-threads {options} -- ./spin 90");
        assert_warns(&sandbox, &line, code);
    }
    for options in ["--watch-interval 1", "--on-stall abort", "--stall-file out --watch-log ./out/log"] {
        assert_eq!(sandbox.run(&format!("gpurun {options} --dry-run --json")).plan().codes(), "options-conflict");
    }
}

#[test]
fn a_job_is_stalled_only_once_nothing_in_its_directory_changes() {
    let sandbox = Sandbox::new();
    // The file's time is set back, as by a server with a wrong clock.
    sandbox.script("job", "mkdir -p out/a; for i in $(seq 25); do echo $i >>out/a/b; touch -d 2001-01-01 out/a/b; sleep 0.1; done; echo stalls >&2; sleep 3");
    let ran = sandbox.run("gpurun --stall-file out --stall-timeout 1.5 -- ./job");
    ran.ok();
    assert!(ran.err.starts_with("stalls\n") && warnings(&ran.err) == "stalled", "{}", ran.err);
    assert_has(&ran.err, &["out has not changed for 1.5 s. rank 0: asleep."]);
    let deaf = sandbox.run(
        "gpurun --stall-file out --stall-timeout 0.5 --on-stall abort -- sh -c \"trap '' TERM; sleep 100\" || echo $?",
    );
    assert_eq!(deaf.ok(), "137");
}

/// Under each `launcher`, which starts two ranks of `mpi`: the status and the signals are the program's, a killed rank ends the
/// job, and the stall guard ends a job of which one rank has stopped. `signal` sends USR1 to the job whose launcher is `$!`.
pub(crate) fn assert_harmless_under(sandbox: &Sandbox, under: &str, launcher: &str, mpi: &str, signal: &str) {
    let watched = format!("{launcher} gpurun -q {WATCH}");
    sandbox
        .write("none-left", NONE_LEFT)
        .script("die", r#"[ "$GPURUN_MY_RANK" = 0 ] || (sleep 1; kill -KILL $$) & exec "$@""#);
    sandbox.script("ready", r#"(sleep 0.5; touch ready.$GPURUN_MY_RANK) & exec "$@""#);
    let guarded = "gpurun --silence gpu-idle --stall-file progress --stall-timeout 6 --on-stall abort";
    let lines = [
        format!("{watched} -- sh -c 'sleep 1; exit 7'; echo status $?"),
        format!(
            "rm -f ready.*; {watched} -- ./ready ./spin 4 & until [ -e ready.0 -a -e ready.1 ]; do sleep 0.1; done; {signal}; wait $!"
        ),
        format!("! {watched} -- ./die sleep 3"),
        format!("! STOPS=1 {launcher} {guarded} -- {mpi} 100"),
        "bash -e none-left".into(),
    ];
    let outputs = run_lines(sandbox, under, &lines.each_ref().map(String::as_str));
    assert_has(&outputs[0], &["status 7"]);
    assert_eq!(outputs[1].matches("got USR1").count(), 2, "{}", outputs[1]);
    assert_eq!(warnings(&outputs[3]), "stalled", "{}", outputs[3]);
    assert_has(&outputs[3], &["rank 0: spinning; rank 1: stopped"]);
}

pub(crate) fn with_mpi_programs() -> Sandbox {
    let sandbox = Sandbox::with_gpus();
    sandbox.build("cc", "spin", "spin").build("mpicc.mpich -DWITH_MPI", "spin", "mpich");
    sandbox.build("mpicc.openmpi -DWITH_MPI", "spin", "openmpi");
    sandbox
}

#[test]
fn under_open_mpi_and_hydra() {
    require!(has_mpi());
    let sandbox = with_mpi_programs();
    assert_harmless_under(&sandbox, "", "mpirun.openmpi --bind-to none -n 2", "./openmpi", "kill -USR1 $!");
    assert_harmless_under(&sandbox, "", "mpirun.mpich -n 2", "./mpich", "kill -USR1 $!");
}

#[test]
fn under_slurm() {
    require!(has_slurm());
    let srun = "srun -N1 -n2 --gres=gpu:4 --mpi=pmi2 --kill-on-bad-exit=0";
    assert_harmless_under(&with_mpi_programs(), SLURM, srun, "./mpich", "kill -USR1 $!");
}

#[test]
fn under_flux() {
    if !needs::is_installed("flux") {
        return needs::skip("flux, which Debian does not package");
    }
    require!(has_mpi());
    let sandbox = with_mpi_programs();
    let (run, signal) = ("flux run -N1 -n2 --exclusive", "flux job kill -s USR1 $(flux job last)");
    assert_harmless_under(&sandbox, &crate::flux::instance(&sandbox), run, "./mpich", signal);
}

#[test]
fn audit_sums_up_the_logs_of_a_real_job() {
    require!(needs::two_cpus(), needs::programs("mpirun.openmpi"));
    let sandbox = amd_node();
    Tree::at(sandbox.path("t")).file("sys/cray/pm_counters/energy", "1000 J 5 us");
    sandbox.script("job", "if [ $GPURUN_MY_RANK = 1 ]; then sleep 1.5; echo 3601000 J >t/sys/cray/pm_counters/energy; else exec ./spin 5 200; fi");
    let ran = sandbox.run(&format!(
        "{MPIRUN} -n 2 gpurun --sysroot t --cores 1 --watch-interval 0.3 --watch-log 'log.{{rank}}' -- ./use-gpu ./job; {NONE_LEFT}
        gpurun audit log.0 log.1"
    ));
    let expected = [
        "2 ranks on 1 node",
        "GPU load: median 87 %",
        "from 0 % (rank 1",
        "peak GPU memory: median 2.0 GiB",
        "to 20",
        " MiB (rank 0",
        "energy: 1.000 kWh",
        "ended first: rank 1",
        "no findings",
    ];
    assert_has(ran.quiet(), &expected);
}

#[test]
fn audit_names_the_ranks_and_nodes_that_stand_out() {
    let line = |rank: usize, time: usize| {
        let (node, is_last) = (rank / 4, time == 20);
        let load = if node == 2 || rank == 17 { 5 } else { 90 };
        let findings = if node == 3 && is_last { r#""gpu-other""# } else { "" };
        format!(
            r#"{{"record":"gpurun-usage","host":"n{node}","job":"7.0","rank":{rank},"local_rank":{},"pid":{rank},"time":{time},"interval":5,"cpus":8,"cpu_use":4,"memory":1000,"gpus":[{{"index":0,"load":{load},"memory":null}}],"energy":null,"findings":[{findings}],"ended":false}}"#,
            rank % 4
        ) + "\n"
    };
    // Rank 6 was killed along with its watcher, and so has no final line.
    let times =
        |rank| [0, 5, 10, 15, 20].into_iter().take(if rank == 6 { 2 } else { 5 }).map(move |time| line(rank, time));
    let ran = Sandbox::new().write("log", (0..24).flat_map(times).collect::<String>()).run("gpurun audit log");
    let expected = [
        "24 ranks on 6 nodes, watched for 20 s",
        "far below the rest: all ranks on n2; rank 17 on n4",
        "use of cores: median 50 %",
        "ended first: rank 6 on n1, at least 10.0 s",
        "[gpu-other] the watcher found this on n3",
    ];
    assert_has(ran.exits(1), &expected);
    assert!(!ran.out.contains("far above") && !ran.out.contains("energy"));
}
