//! The stall guard ends the jobs that hang, and no others.
//!
//! That a job is left alone can only be seen by letting the timeout pass, so the jobs here sleep.

use crate::launchers::{SLURM, has_slurm, run_lines};
use crate::support::needs::{self, require};
use crate::support::{Sandbox, assert_has, spaced};
use crate::watcher::{MPIRUN, NONE_LEFT, warnings};

/// The guard acts within one and a half times this timeout.
const GUARDED: &str = "gpurun --silence cores-busy --stall-timeout 1.5 --on-stall abort";

/// A sandbox with `./work FILE STEPS`, which appends to the file ten times a second.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.script("work", "for step in $(seq $2); do echo $step >>$1; sleep 0.1; done");
    sandbox
}

#[test]
fn a_job_is_stalled_only_once_nothing_in_its_directory_changes() {
    let sandbox = Sandbox::new();
    // It writes for longer than the timeout. The file's time is set back, as by a server with a wrong clock.
    sandbox.script(
        "job",
        "mkdir -p out/a
        for i in $(seq 25); do echo $i >>out/a/b; touch -d 2001-01-01 out/a/b; sleep 0.1; done
        echo stalls >&2
        exec sleep 600",
    );
    let ran = sandbox.run(
        "gpurun --silence cores-busy --stall-file out --stall-timeout 1.5 -- ./job 2>said &
        trap 'kill $!' EXIT
        wait-until grep -q stalled said
        kill -0 $!",
    );
    ran.quiet();
    let said = sandbox.read("said");
    assert!(said.starts_with("stalls\n"), "{said}");
    assert_eq!(warnings(&said), "stalled");
    assert_has(&said, &["out has not changed for 1.5 s. rank 0: asleep."]);
}

#[test]
fn a_job_that_writes_through_a_link_goes_on() {
    let script = format!(
        "mkdir out far; touch file; ln -s ../file ../far out
        {GUARDED} --stall-file out -- sh -c './work file 30; ./work far/file 30; echo done'"
    );
    assert_eq!(sandbox().run(&script).quiet(), "done");
}

#[test]
fn a_path_that_shows_nothing_draws_a_warning_and_ends_nothing() {
    for (path, why) in [("mistyped", "does not exist"), ("/dev/stdout", "neither a file nor a directory")] {
        let sandbox = sandbox();
        let job = "wait-until grep -q not-watched said; sleep 1; echo done";
        assert_eq!(sandbox.run(&format!("{GUARDED} --stall-file {path} -- sh -c '{job}' 2>said")).ok(), "done");
        assert_eq!(warnings(&sandbox.read("said")), "not-watched");
        assert_has(&sandbox.read("said"), &[path, why]);
    }
}

#[test]
fn a_path_that_appears_late_is_guarded_from_then_on() {
    let job = "wait-until grep -q not-watched said; touch out; exec sleep 600";
    let sandbox = sandbox();
    assert_eq!(sandbox.run(&format!("{GUARDED} --stall-file out -- sh -c '{job}' 2>said || echo $?")).ok(), "143");
    assert!(warnings(&sandbox.read("said")).ends_with("stalled"));
}

/// The guard has come to suspect a stall when it starts to examine the rank. It then reads the file that says which CPUs are
/// online, in the tree that it is given, where this test has put a pipe. The watcher's own samples have read it long before.
#[test]
fn a_job_that_resumes_just_before_the_verdict_goes_on() {
    require!(needs::time());
    let sandbox = Sandbox::with_gpus();
    sandbox.script(
        "job",
        "touch out; wait-until grep -qs ended.:false log
        online=t/sys/devices/system/cpu/online; mv $online kept; mkfifo $online
        : >$online; mv kept $online
        for step in $(seq 20); do echo $step >>out; sleep 0.1; done; echo done",
    );
    let options = "-q --sysroot t --watch-interval 0.1 --watch-log log --stall-file out --stall-timeout 5";
    assert_eq!(sandbox.run(&format!("gpurun {options} --on-stall abort -- ./job")).quiet(), "done");
}

#[test]
fn writes_through_mmap_are_seen_and_so_is_their_end() {
    require!(needs::time(), needs::programs("python3"));
    let sandbox = sandbox();
    let job = [
        "import mmap, time",
        "file = open('out/counter', 'r+b')",
        "memory = mmap.mmap(file.fileno(), 0)",
        "for step in range(40): memory[5000] = step; time.sleep(0.1)",
        "print('done', flush=True)",
        "time.sleep(600)",
    ];
    sandbox.write("job.py", job.join("\n")).write("out/counter", [0; 8192]);
    let ran = sandbox.run(&format!("{GUARDED} --stall-file out -- python3 job.py || echo $?"));
    assert_eq!(ran.ok(), "done\n143");
}

#[test]
fn a_suspended_job_goes_on_and_is_still_guarded() {
    require!(needs::time());
    // Ctrl-Z stops the job's process group. A scheduler may stop the watcher too, or only the launcher may be stopped.
    for stopped in ["-$job", "-$job $(helpers --watch-rank)", "$job"] {
        let sandbox = sandbox();
        sandbox
            .script("job", "./work out 3; touch quiet; wait-until test -e resumed; ./work out 3; echo done; sleep 600");
        let ran = sandbox.run(&format!(
            r#"setsid sh -c '{GUARDED} --stall-file out -- ./job; echo $?' & job=$!
            wait-until test -e quiet; stopped="{stopped}"
            kill -STOP -- $stopped; sleep 3; touch resumed; kill -CONT -- $stopped
            wait $job"#
        ));
        assert_eq!(ran.ok(), "done\n143", "{stopped}: {}", ran.err);
    }
}

#[test]
fn a_job_whose_output_is_held_up_by_a_stopped_srun_goes_on() {
    require!(has_slurm());
    let sandbox = sandbox();
    let line = format!(
        "srun -N1 -n2 {GUARDED} -q --sysroot / --stall-file out -- ./work /dev/stdout 70 >out & job=$!
        wait-until test -s out; kill -STOP $job; sleep 5; kill -CONT $job
        wait $job; wc -l <out"
    );
    assert_eq!(run_lines(&sandbox, SLURM, &[&line])[0].lines().last(), Some("140"));
}

#[test]
fn a_file_that_is_rotated_or_removed_while_the_job_writes_to_it_is_followed() {
    require!(needs::time());
    for rotation in ["mv out out.1; touch out", "rm out"] {
        let job = format!("./work /dev/stdout 5; {rotation}; ./work /dev/stdout 30; echo done >&2; exec sleep 600");
        let ran = sandbox().run(&format!("{GUARDED} --stall-file out -- sh -c '{job}' >>out || echo $?"));
        assert!(ran.ok() == "143" && ran.err.starts_with("done\n"), "{rotation}: {ran:?}");
    }
}

/// Its writer may be on another node, where this guard cannot look.
#[test]
fn a_rotated_file_ends_no_job_of_several_nodes_until_the_new_one_has_been_written() {
    require!(needs::time());
    let one_of_two_nodes = "MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1 PMI_RANK=1 PMI_SIZE=2";
    for rotation in ["mv out out.1; touch out", "rm out"] {
        let sandbox = sandbox();
        let job = format!(
            "./work out 10; {rotation}; wait-until grep -q renamed.or.removed said
            sleep 1; echo done; echo >>out; exec sleep 600"
        );
        let ran =
            sandbox.run(&format!("{one_of_two_nodes} {GUARDED} --stall-file out -- sh -c '{job}' 2>said || echo $?"));
        assert_eq!(ran.ok(), "done\n143", "{rotation}");
        assert_eq!(warnings(&sandbox.read("said")), "not-watched stalled");
    }
}

#[test]
fn one_stopped_rank_among_running_ones_is_a_stall_wherever_the_guard_is() {
    require!(needs::programs("mpirun.mpich"));
    let sandbox = sandbox();
    sandbox.script("job", "touch out; [ $PMI_RANK != 0 ] || kill -STOP $$; exec sleep 600");
    let guarded = format!("{GUARDED} -q --stall-file out --");
    for line in
        [format!("{guarded} mpirun.mpich -n 2 ./job"), format!("mpirun.mpich -n 1 {guarded} ./job : -n 1 ./job")]
    {
        let ran = sandbox.run(&format!("timeout 100 {line} || true"));
        assert_has(&ran.err, &["warning [stalled]", "rank 0: stopped"]);
    }
}

#[test]
fn time_in_the_queue_for_a_claim_does_not_count() {
    require!(needs::time());
    let script = format!(
        "export GPURUN_SYSROOT=$PWD/t CUDA_VISIBLE_DEVICES=0; touch out
        gpurun -q --claim -- sh -c 'touch held; sleep 4' & wait-until test -e held
        {GUARDED} -q --stall-file out -- gpurun -q --claim -- sh -c 'echo ran; exec sleep 600' || echo $?"
    );
    assert_eq!(Sandbox::with_gpus().run(&script).ok(), "ran\n143");
}

#[test]
fn a_watcher_that_was_stopped_for_long_goes_on_guarding() {
    require!(needs::time());
    let job = "./work out 3; kill -STOP $(helpers --watch-rank); ./work out 70; exec sleep 600";
    assert_eq!(sandbox().run(&format!("{GUARDED} --stall-file out -- sh -c '{job}' || echo $?")).ok(), "143");
}

#[test]
fn scontrol_suspend_ends_nothing() {
    require!(has_slurm());
    let sandbox = sandbox();
    sandbox
        .script("job", "touch ready.$SLURM_PROCID; until [ -e resumed ]; do ./work out 1; done; echo done; sleep 600");
    let line = format!(
        r#"srun -N2 -n3 --kill-on-bad-exit=0 {GUARDED} -q --sysroot / --stall-file out -- ./job & job=$!
        wait-until test -e ready.0 -a -e ready.1 -a -e ready.2; id=$(squeue -h -o %i)
        scontrol suspend $id; sleep 7; touch resumed; scontrol resume $id
        wait $job || echo status $?"#
    );
    let [output] = &run_lines(&sandbox, SLURM, &[&line])[..] else { unreachable!() };
    assert_eq!(output.matches("done\n").count(), 3, "{output}");
    assert_eq!(warnings(output), "stalled stalled", "{output}");
    assert_has(output, &["status 143"]);
}

#[test]
fn a_hung_task_with_a_file_of_its_own_leaves_its_siblings_alone() {
    require!(needs::programs("mpirun.openmpi"));
    let sandbox = sandbox();
    // The launcher must not see a task fail, or it would end the others itself.
    sandbox.script(
        "task",
        &format!("{GUARDED} -q --stall-file 'out.{{rank}}' -- ./job; echo $? >status.$OMPI_COMM_WORLD_RANK"),
    );
    sandbox.script(
        "job",
        "touch out.$GPURUN_MY_RANK; [ $GPURUN_MY_RANK = 1 ] || exec sleep 600
        until [ -s status.0 -a -s status.2 ]; do ./work out.1 1; done",
    );
    let ran = sandbox.run(&format!("{MPIRUN} -n 3 ./task; cat status.*"));
    assert_eq!(ran.ok(), "143\n0\n143");
    assert_eq!(warnings(&ran.err), "stalled stalled");
    assert_has(&ran.err, &["out.0 has not changed for 1.5 s. rank 0: asleep. Ending", "s. rank 2: asleep. Ending"]);
}

/// Each rank's end changes the file, which must not put off the end of the others.
#[test]
fn ranks_that_share_their_output_as_the_stall_file_end_together() {
    require!(needs::time(), needs::programs("mpirun.mpich"));
    let sandbox = sandbox();
    sandbox.script("job", "trap 'date +%s%N >>out; exit 0' TERM; sleep 600 & wait");
    let guarded = "gpurun -q --stall-timeout 5 --on-stall abort --stall-file out";
    // The ranks start at different moments between two looks.
    sandbox.script("task", &format!("sleep 0.$((PMI_RANK * 2)); exec {guarded} -- ./job"));
    sandbox.run("(sleep 1; echo started >>out) & mpirun.mpich -n 3 ./task 2>>out; wait").ok();
    let out = sandbox.read("out");
    let ends: Vec<u64> = out.lines().filter_map(|line| line.parse().ok()).collect();
    assert_eq!((ends.len(), warnings(&out).as_str()), (3, "stalled"), "{out}");
    assert!(ends[2].abs_diff(ends[0]) < 4_000_000_000, "a rank waited for another timeout:\n{out}");
}

#[test]
fn a_job_is_ended_although_its_standard_error_is_a_full_pipe() {
    let script = format!(
        "touch out; mkfifo pipe; exec 3<>pipe
        {GUARDED} --stall-file out -- sh -c 'exec yes >&2' 2>pipe || echo $?
        {NONE_LEFT}"
    );
    assert_eq!(sandbox().run(&script).ok(), "143");
}

#[test]
fn watch_logs_in_the_stall_directory_keep_no_job_alive() {
    let script = format!(
        "mkdir out; ln -s out link; export GPURUN_WATCH_INTERVAL=0.1
        gpurun -q --watch-log out/another -- wait-until test -e enough &
        {GUARDED} --strict --stall-file link --watch-log ./out/log -- sleep 600 || echo $?
        touch enough; wait $!"
    );
    assert_eq!(sandbox().run(&script).ok(), "143");
}

#[test]
fn orphans_are_ended_with_the_rank_and_other_tasks_orphans_are_not() {
    let sandbox = sandbox();
    sandbox.script("job", "touch out; (sleep 600 &); (setsid sleep 600 &); (env -i sleep 600 &); exec sleep 600");
    sandbox.script("other", "(sleep 600 >/dev/null & echo $! >others)");
    // `cat` ends only when every process has let go of the pipe.
    let ran = sandbox.run(&format!(
        "(wait-until test -e out; {GUARDED} --stall-file out -- ./other) &
        {{ setsid -w {GUARDED} --stall-file out -- ./job || true; }} | timeout 100 cat
        kill $(cat others)"
    ));
    ran.ok();
}

#[test]
fn a_task_that_the_shell_started_before_it_became_the_rank_is_spared() {
    let line = format!("(./work other 40; echo done) & exec {GUARDED} --stall-file out -- sleep 600");
    assert_eq!(sandbox().run(&format!("touch out; setsid -w bash -c '{line}' | cat")).ok(), "done");
}

/// The guard gives it ten seconds.
#[test]
fn what_ignores_term_or_is_started_after_it_is_killed() {
    require!(needs::time());
    let sandbox = sandbox();
    sandbox.script("job", "touch out; trap '(sleep 600 &); sleep 600 &' TERM; while true; do sleep 1; done");
    let ran = sandbox.run(&format!("{{ {GUARDED} --stall-file out -- ./job || echo $?; }} | timeout 100 cat"));
    assert_eq!(ran.ok(), "137");
}

/// A slow task is quiet for half of the timeout, again and again. A suspended one is stopped for twice the timeout.
#[test]
fn of_a_seeded_mix_of_tasks_under_gnu_parallel_exactly_the_hung_ones_end() {
    require!(needs::time(), needs::programs("parallel"));
    let sandbox = sandbox();
    sandbox.script(
        "task",
        r#"out=out.$1; trap "echo $1 $2 TERM >>ends; exit 1" TERM
        pause() { sleep $1 & wait $!; }
        suspend() { (pause 6; kill -CONT $$) & kill -STOP $$; }
        ./work $out $3
        case $2 in
        healthy) ./work $out 50 ;;
        slow) for _ in 1 2 3 4; do pause 1.5; echo >>$out; done ;;
        suspended) suspend; ./work $out 3 ;;
        hung) pause 600 ;;
        suspended-and-hung) suspend; echo $1 resumed >>resumed; pause 600 ;;
        esac
        echo $1 $2 done >>ends"#,
    );
    let ran = sandbox.run(
        "RANDOM=29; kinds=(healthy slow suspended hung suspended-and-hung)
        for task in {10..49}; do echo $task ${kinds[RANDOM % 5]} $((1 + RANDOM % 15)); done >tasks
        parallel --will-cite -j 16 --colsep ' ' gpurun -q --stall-file out.{1} --stall-timeout 3 --on-stall abort \
            -- ./task {1} {2} {3} :::: tasks || true
        sort ends",
    );
    let tasks = sandbox.read("tasks");
    let outcome = |task: &str| {
        let (number_and_kind, _steps) = task.rsplit_once(' ').unwrap();
        format!("{number_and_kind} {}", if task.contains("hung") { "TERM" } else { "done" })
    };
    assert_eq!(ran.ok(), tasks.lines().map(outcome).collect::<Vec<_>>().join("\n"));
    assert_eq!(warnings(&ran.err), spaced(vec!["stalled"; tasks.matches("hung").count()]));
    assert_eq!(sandbox.read("resumed").lines().count(), tasks.matches("suspended-and-hung").count());
    assert_has(&tasks, &[" healthy ", " slow ", " suspended ", " hung ", " suspended-and-hung "]);
}

#[test]
fn a_job_that_went_on_after_a_warning_is_warned_of_its_next_stall() {
    require!(needs::time(), needs::programs("mpirun.mpich"));
    let sandbox = sandbox();
    let warned = |times| format!(r#"wait-until '[ $(grep -c "warning .stalled" said) = {times} ]'"#);
    // One stall draws one warning, however long it lasts.
    sandbox.script("job", &format!("touch out; {}; sleep 4; {}; ./work out 5; {}", warned(1), warned(1), warned(2)));
    sandbox
        .run("mpirun.mpich -n 2 gpurun --silence cores-busy --stall-timeout 1.5 --stall-file out -- ./job 2>said")
        .ok();
    assert_eq!(warnings(&sandbox.read("said")), "stalled stalled");
}
