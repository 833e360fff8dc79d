//! The stacks of hung jobs: in the stall warning, in `gpurun ranks --stacks`, and in `audit`.

use crate::launchers::{SLURM, has_mpi, has_slurm, run_lines};
use crate::support::needs::{self, require};
use crate::support::{Sandbox, assert_has, items, spaced, text};
use crate::watcher::{MPIRUN, NONE_LEFT, until_ready, warnings};

/// The stall file is made once the ranks hang, however long they take to start.
const GUARDED: &str = "gpurun -q --sysroot / --stall-file out --stall-timeout 6 --on-stall abort";
const HYDRA: &str = "mpirun.mpich -launcher fork";
const ODD_RANK_FIRST: &str =
    "rank 2: main > write_checkpoint > MPI_Recv\nranks 0-1,3: main > exchange_halo > MPI_Barrier";

/// A sandbox whose directory `tools` holds only these programs. As a PATH, it decides which debugger gpurun finds.
fn with_tools(names: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("mkdir tools; for name in gpurun {names}; do ln -s $(type -P $name) tools; done")).ok();
    sandbox
}

/// The lines under the stall warnings in `output`, without their padding.
fn stall_stacks(output: &str) -> String {
    let lines = output.lines().filter_map(|line| line.split_once(": stacks: "));
    Vec::from_iter(lines.map(|(_, line)| spaced(line.split_whitespace()))).join("\n")
}

/// Those that `gpurun ranks --stacks` prints for one job.
fn listed_stacks(output: &str) -> String {
    let lines =
        output.lines().skip_while(|line| !line.starts_with("Stacks")).skip(1).take_while(|line| !line.is_empty());
    Vec::from_iter(lines.map(|line| spaced(line.split_whitespace()))).join("\n")
}

/// Lines of bash that start so many `ranks` by `line`, and wait for the guards to end them.
fn until_aborted(line: &str, ranks: usize) -> String {
    format!("rm -f ready.* out; {line} & job=$!; {}; touch out; ! wait $job", until_ready(ranks))
}

/// Lines of bash that start three ranks of `program`, wait until so many are `ready`, and end them with the script. `$job` is
/// their launcher's pid.
fn three_ranks_of(program: &str, ready: usize) -> String {
    format!("{HYDRA} -n 3 {program} >/dev/null 2>&1 & job=$!; trap 'kill $job' EXIT; {}", until_ready(ready))
}

/// Lines of bash that start `./hang` without a launcher, and end it with the script. `$rank` is its pid.
const HANGING: &str = "./hang 0 0 & rank=$!; trap 'kill -KILL $rank' EXIT; wait-until test -s ready.0";

#[test]
fn a_real_deadlock_names_the_odd_rank_and_its_function() {
    require!(needs::time(), has_mpi(), needs::programs("eu-stack gdb"));
    for (compiler, launcher, tool) in
        [("mpicc.openmpi", MPIRUN, "eu-stack"), ("mpicc.mpich -g", HYDRA, "eu-stack"), ("mpicc.mpich -g", HYDRA, "gdb")]
    {
        let sandbox = with_tools(tool);
        sandbox.build(compiler, "deadlock", "deadlock");
        let timeout = if tool == "gdb" { "--stall-timeout 20" } else { "" };
        let line = format!("{launcher} -n 4 {GUARDED} {timeout} -e PATH=$PWD/tools -- ./deadlock 2");
        let ran = sandbox.run(&format!("{}; {NONE_LEFT}", until_aborted(&line, 4)));
        ran.ok();
        assert_eq!(warnings(&ran.err), "stalled", "{line}: {}", ran.err);
        assert_eq!(stall_stacks(&ran.err), ODD_RANK_FIRST, "{line}: {}", ran.err);
    }
}

#[test]
fn audit_finds_the_odd_rank_of_two_nodes_and_explain_shows_it() {
    require!(has_slurm(), needs::programs("eu-stack"));
    let sandbox = Sandbox::new();
    sandbox.build("mpicc.mpich", "deadlock", "deadlock");
    // The testbed's nodes share the machine's name.
    sandbox.script("as-node", r#"exec unshare --uts sh -c 'hostname $SLURMD_NODENAME; exec "$@"' - "$@""#);
    let line = format!(
        "srun -K -l -N2 --ntasks-per-node=2 --mpi=pmi2 ./as-node {GUARDED} --watch-log 'log.{{host}}' -- ./deadlock 2"
    );
    let [output] = &run_lines(&sandbox, SLURM, &[&until_aborted(&line, 4)])[..] else { unreachable!() };

    let audit = sandbox.run("gpurun audit log.*");
    let expected =
        "rank 2 on n2: main > write_checkpoint > MPI_Recv ranks 0-1,3 on n[1-2]: main > exchange_halo > MPI_Barrier";
    assert_has(&spaced(audit.exits(1).split_whitespace()), &[expected, "[stalled]"]);
    let json: serde_json::Value = serde_json::from_str(&sandbox.run("gpurun audit --json log.*").out).unwrap();
    let group = |it: &serde_json::Value| spaced([&it["ranks"], &it["count"], &it["hosts"], &it["frames"][1]].map(text));
    let groups: Vec<_> = items(&json["usage"][0]["stacks"]).map(group).collect();
    assert_eq!(groups, ["2 1 n2 write_checkpoint", "0-1,3 3 n[1-2] exchange_halo"]);

    // A node whose stacks are missing may hold the rank that matters.
    let partial = sandbox.run("grep -v gpurun-stack log.n2 | gpurun audit log.n1 -");
    assert_has(&spaced(partial.exits(1).split_whitespace()), &["ranks 2-3 on n2: no stack"]);
    assert!(!partial.out.contains("same place"), "{}", partial.out);

    let first = &sandbox.write("output", output).run("gpurun explain --json output").json()["first_failure"];
    assert_has(&text(&first["quotation"]), &["warning [stalled]"]);
    assert_has(&text(&first["after"][0]), &["rank 2", "write_checkpoint"]);
}

#[test]
fn ranks_that_are_all_in_one_place_are_said_to_be_and_go_on_running() {
    require!(has_mpi(), needs::programs("eu-stack"));
    let sandbox = Sandbox::new();
    sandbox.build("mpicc.mpich", "deadlock", "deadlock").script("wrapper", "sleep 600 & ./deadlock 9; true");
    let ran = sandbox.run(&format!(
        "{}
        gpurun ranks --stacks --pid $job || true
        for pid in $(pgrep -x deadlock -g $(pgrep -d, -f ./wrapper)); do ps -o state= $pid; done",
        three_ranks_of("./wrapper", 3)
    ));
    let expected =
        "ranks 0-2: main > write_checkpoint > MPI_Recv\nThese 3 ranks are all in the same place, so none stands out.";
    assert_eq!(listed_stacks(ran.ok()), expected, "{}", ran.out);
    assert!(ran.out.ends_with("R\nR\nR\n"), "{}", ran.out);
}

#[test]
fn a_rank_that_has_ended_is_missed() {
    require!(has_mpi(), needs::programs("eu-stack"));
    let sandbox = Sandbox::new();
    sandbox.build("cc", "hang", "hang").script("job", "[ $PMI_RANK = 2 ] || exec ./hang $PMI_RANK 9");
    let ran = sandbox.run(&format!(
        "{}
        wait-until \"gpurun ranks --stacks --pid $job >listed; grep -q '^2 ranks' listed\"",
        three_ranks_of("./job", 2)
    ));
    ran.ok();
    let listed = listed_stacks(&sandbox.read("listed"));
    assert!(listed.ends_with("\nOnly 2 of the node's 3 ranks were seen. The others may have ended."), "{listed}");
}

#[test]
fn an_ordinary_user_gets_stacks_and_other_users_get_none_from_the_watcher() {
    require!(needs::time(), needs::root(), has_mpi(), needs::programs("eu-stack setpriv python3"));
    let sandbox = Sandbox::new();
    sandbox.build("mpicc.mpich", "deadlock", "deadlock").copy_gpurun().run("chmod 777 .").ok();
    let ask = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect('\\0' + sys.argv[1]); print(s.recv(9))";
    let ran = sandbox.write("ask.py", ask).run(&format!(
        "setpriv --reuid 65534 {HYDRA} -n 4 ./{GUARDED} -- ./deadlock 2 >/dev/null & job=$!; {}
        watcher=$(helpers --watch-rank | head -1)
        python3 ask.py $(grep -o \"gpurun-watcher-$watcher-.*\" /proc/net/unix)
        setpriv --reuid 65534 ./gpurun ranks --stacks --pid $job || true
        touch out; ! wait $job",
        until_ready(4)
    ));
    assert!(ran.ok().starts_with("b''\n"), "{}", ran.out);
    assert_eq!(listed_stacks(&ran.out), ODD_RANK_FIRST, "{}", ran.out);
    assert_eq!(stall_stacks(&ran.err), ODD_RANK_FIRST, "{}", ran.err);
}

#[test]
fn python_ranks_show_pythons_frames_or_say_what_that_needs() {
    require!(has_mpi(), needs::programs("eu-stack"));
    let Some(py_spy) = needs::py_spy() else { return };
    let script = [
        "import os, threading, time",
        "def hang(): open('ready.' + os.environ['PMI_RANK'], 'w'); time.sleep(600)",
        "def write_checkpoint(): hang()",
        "def train_step(): hang()",
        "threading.Thread(target=time.sleep, args=[600]).start()",
        "write_checkpoint() if os.environ['PMI_RANK'] == '1' else train_step()",
    ];
    let sandbox = with_tools("eu-stack");
    let ran = sandbox.write("train.py", script.join("\n")).run(&format!(
        "{}
        PATH=$PWD/tools:'{py_spy}' gpurun ranks --stacks --pid $job >with || true
        PATH=$PWD/tools gpurun ranks --stacks --pid $job >without || true",
        three_ranks_of("python3 train.py", 3)
    ));
    ran.quiet();
    assert_eq!(
        listed_stacks(&sandbox.read("with")),
        "rank 1: <module> (train.py:6) > write_checkpoint (train.py:3) > hang (train.py:2)\n\
         ranks 0,2: <module> (train.py:6) > train_step (train.py:4) > hang (train.py:2)"
    );
    let without = listed_stacks(&sandbox.read("without"));
    assert!(without.starts_with("ranks 0-2: python > ") && without.ends_with("pip install py-spy."), "{without}");
}

#[test]
fn without_a_working_tool_it_says_what_would_help_and_the_job_is_still_ended() {
    let sandbox = with_tools("");
    sandbox.build("cc", "hang", "hang");
    let abort =
        "touch out; PATH=$PWD/tools gpurun -q --stall-file out --stall-timeout 1.5 --on-stall abort -- ./hang 0 0";
    assert_has(&stall_stacks(&sandbox.run(abort).err), &["No stacks. Neither eu-stack nor gdb", "Install elfutils"]);

    sandbox.script("tools/gdb", "echo 'libpython is missing' >&2; exit 127");
    let ran = sandbox.run(&format!("{abort} || echo $?"));
    assert_eq!((ran.ok(), stall_stacks(&ran.err).as_str()), ("143", "No stacks. gdb failed: libpython is missing."));
}

#[test]
fn a_process_that_may_not_be_attached_to_is_said_to_be_so() {
    require!(needs::root(), needs::programs("eu-stack setpriv"));
    let sandbox = Sandbox::new();
    sandbox.build("cc", "hang", "hang").copy_gpurun().run("chmod 777 .").ok();
    let ran = sandbox.run(&format!("{HANGING}; setpriv --reuid 65534 ./gpurun ranks --stacks --pid $rank"));
    assert!(listed_stacks(ran.quiet()).starts_with("No stacks. ") && ran.out.contains("attach"), "{}", ran.out);
}

#[test]
fn a_sound_job_is_never_attached_to() {
    let sandbox = with_tools("sleep");
    sandbox.script("tools/eu-stack", "echo attached >$HOME/attached");
    let job = "for step in 1 2 3 4 5 6 7 8 9; do echo >>out; sleep 0.3; done; gpurun ranks --pid $$ >/dev/null";
    let guarded = "gpurun -q --stall-file out --stall-timeout 1.5 --watch-interval 0.2";
    sandbox.run(&format!("PATH=$PWD/tools {guarded} -- /bin/sh -c '{job}; true'; test ! -e attached")).quiet();
}

#[test]
fn a_debugger_that_hangs_does_not_hold_up_the_abort() {
    let sandbox = with_tools("");
    sandbox.build("cc", "hang", "hang").build("cc", "bad_debugger", "tools/eu-stack");
    let ran = sandbox.run(&format!(
        "touch out; export ATTACHED=$PWD/attached
        PATH=$PWD/tools gpurun -q --stall-file out --stall-timeout 3 --on-stall abort -- ./hang 0 0 || echo $?
        {NONE_LEFT}"
    ));
    assert_eq!(ran.ok(), "143");
    assert!(sandbox.path("attached").exists());
    assert_has(&stall_stacks(&ran.err), &["eu-stack did not answer in time"]);
}

#[test]
fn a_rank_is_not_left_stopped_whoever_is_killed_while_a_debugger_holds_it() {
    let watcher = "$(helpers --watch-rank)";
    for victims in ["$(cat attached)", watcher, &format!("{watcher} $(cat attached)")] {
        let sandbox = with_tools("");
        sandbox.build("cc", "hang", "hang").build("cc", "bad_debugger", "debugger");
        // A site's wrapper may stand between gpurun and the debugger.
        sandbox.script("tools/eu-stack", r#"$HOME/debugger "$@"; exit $?"#);
        sandbox
            .run(&format!(
                r#"touch out; export ATTACHED=$PWD/attached
                PATH=$PWD/tools gpurun -q --watch-log log --stall-file out --stall-timeout 3 -- ./hang 0 0 & rank=$!
                trap 'kill -KILL $rank' EXIT
                wait-until test -s attached; wait-until "grep -q 'tracing stop' /proc/$rank/status"
                debugger=$(cat attached)
                kill -KILL {victims} || true
                wait-until "! grep -qs '^State:.[^Z]' /proc/$debugger/status"
                wait-until "grep -q sleeping /proc/$rank/status""#
            ))
            .ok();
    }
}

#[test]
fn a_stopped_rank_shows_its_stack_and_stays_stopped() {
    require!(needs::programs("eu-stack gdb"));
    for tool in ["eu-stack", "gdb"] {
        let sandbox = with_tools(tool);
        let ran = sandbox.build("cc", "hang", "hang").run(&format!(
            r#"{HANGING}; wait-until "grep -q sleeping /proc/$rank/status"
            kill -STOP $rank; wait-until "grep -q stopped /proc/$rank/status"
            PATH=$PWD/tools gpurun ranks --stacks --pid $rank
            wait-until "grep -q 'T (stopped)' /proc/$rank/status""#
        ));
        let stacks = listed_stacks(ran.quiet());
        assert!(stacks.ends_with(": main > write_checkpoint > pause (stopped)"), "{tool}: {stacks}");
    }
}

#[test]
fn a_symbol_cannot_drive_the_terminal() {
    require!(needs::programs("eu-stack objcopy"));
    let sandbox = Sandbox::new();
    let ran = sandbox.build("cc", "hang", "hang").run(&format!(
        r"objcopy --redefine-sym write_checkpoint=$'clear\ec\a' hang
        {HANGING}; gpurun ranks --stacks --pid $rank"
    ));
    assert_has(ran.quiet(), &["main > clear\u{fffd}c\u{fffd} > "]);
}

#[test]
fn the_stacks_of_a_job_that_goes_on_are_taken_back() {
    let sandbox = with_tools("");
    sandbox.script("tools/eu-stack", "echo >>$HOME/out; echo '#0 0x1 main'");
    let job = "until grep -qs refuted.:true log; do sleep 0.1; done";
    sandbox.script("job", job);
    let guarded = "gpurun -q --watch-log log --stall-file out --stall-timeout 3 --on-stall abort";
    let ran = sandbox.run(&format!("touch out; PATH=$PWD/tools:$PATH {guarded} -- ./job; gpurun audit --json log"));
    assert!(ran.json()["usage"][0]["stacks"].is_null(), "{}", ran.out);
    assert_has(&sandbox.read("log"), &[r#""record":"gpurun-stack""#, r#""samples":[["main"]]"#]);
}
