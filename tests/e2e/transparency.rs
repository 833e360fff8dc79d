//! The program cannot tell that gpurun came before it, and the usual launch shares nothing with other ranks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::needs::{self, require};
use crate::support::tree::Tree;
use crate::support::{GPURUN, Sandbox, our_cpus, run};

#[test]
fn the_program_has_the_same_pid_and_no_child() {
    let ran = run("echo $$; exec gpurun -- sh -c 'read children </proc/$$/task/$$/children; echo $$ $children'");
    let (before, after) = ran.quiet().split_once('\n').unwrap();
    assert_eq!(before, after);
}

#[test]
fn arguments_arrive_byte_for_byte() {
    let words = [&b"a b"[..], b"", b"\xff\xfe", b"{rank}", b"--help", b"--", b"-p", b"$HOME;*", b"\n", b"plan"];
    let sandbox = Sandbox::new();
    for before in [&["--", "printf"][..], &["printf"]] {
        let output = sandbox.command(GPURUN).args(before).arg("%s\\0").args(words.map(OsStr::from_bytes)).output();
        assert_eq!(output.unwrap().stdout, [words.join(&0), vec![0]].concat());
    }
    assert_eq!(sandbox.run("gpurun cat /proc/self/cmdline").quiet(), "cat\0/proc/self/cmdline\0");
}

#[test]
fn a_program_may_have_a_commands_name() {
    assert_eq!(
        Sandbox::new().script("bin/plan", "echo mine").run("PATH=$PWD/bin:$PATH gpurun -- plan").quiet(),
        "mine"
    );
}

#[test]
fn unrelated_variables_arrive_byte_for_byte_and_in_order() {
    let sandbox = Sandbox::new();
    let entries = |before: &[&str]| {
        let mut command = sandbox.command("env");
        command.args(
            [&b"Z\xff=\xc3("[..], b"EMPTY=", b"A=x=y\nz {rank}", b"BASH_FUNC_f%%=() { :; }"].map(OsStr::from_bytes),
        );
        let output = command.args(before).args(["env", "-0"]).output().unwrap().stdout;
        output.split(|&byte| byte == 0).map(<[u8]>::to_vec).collect::<Vec<_>>()
    };
    let without = entries(&[]);
    let mut with = entries(&[GPURUN, "--"]);
    let ours = ["GPURUN_MY_", "OMP_NUM_THREADS=", "CUDA_", "ROCR_", "ZE_"];
    with.retain(|entry| !ours.iter().any(|start| entry.starts_with(start.as_bytes())));
    assert_eq!(with, without);
}

#[test]
fn open_descriptors_stay_open_and_closed_ones_closed() {
    let list = |before| {
        let script =
            "for fd in 0 1 2 3 4 5 6 7 8 9 200; do [ -e /proc/$$/fd/$fd ] && printf \"$fd \"; done; head -1 <&7";
        run(&format!("echo first >f; {before} sh -c '{script}' 7<f 200</dev/null <&- 2>&-")).ok().to_owned()
    };
    assert_eq!((&*list("gpurun --"), &*list("")), ("1 7 200 first", "1 7 200 first"));
}

#[test]
fn signal_dispositions_and_the_mask_are_as_inherited() {
    let signals =
        |setup: &str, before| run(&format!("env {setup} {before} grep -E '^Sig(Blk|Ign)' /proc/self/status")).out;
    let default = "--default-signal";
    let changed = "--ignore-signal=PIPE,HUP,CHLD --block-signal=USR1,TERM";
    assert_ne!(signals(default, ""), signals(changed, ""));
    for setup in [default, changed] {
        assert_eq!(signals(setup, "gpurun --"), signals(setup, ""));
    }
}

#[test]
fn nothing_is_printed_and_nothing_is_read() {
    assert_eq!(run("gpurun -- true").quiet(), "");
    assert_eq!(run("echo input | gpurun -- cat").quiet(), "input");
    let reported = run("gpurun --report -- echo mine");
    assert!(reported.ok() == "mine" && reported.err.starts_with("gpurun-where host="));
}

#[test]
fn the_exit_status_is_the_programs() {
    run("gpurun -- sh -c 'exit 42'").exits(42);
    assert_eq!(run("gpurun -- sh -c 'kill -TERM $$' || echo $?").ok(), "143");
}

#[test]
fn gpurun_off_is_a_bare_exec_whatever_else_is_wrong() {
    let ran = run("GPURUN_OFF=1 GPURUN_CORES=x SLURM_LOCALID=x gpurun -p nosuch -e A=1 -- env");
    let variables: Vec<_> = ran.quiet().lines().collect();
    assert!(variables.contains(&"GPURUN_CORES=x"), "{}", ran.out);
    assert!(!variables.contains(&"A=1") && !ran.out.contains("OMP_NUM_THREADS"), "{}", ran.out);
}

#[test]
fn the_usual_launch_starts_nothing_writes_nothing_and_stays_out_of_the_home_directory() {
    require!(needs::programs("strace"));
    let sandbox = Sandbox::new();
    Tree::at(sandbox.path("frontier")).frontier();
    Tree::at(sandbox.path("small")).around(&our_cpus());
    let step = "SLURM_LOCALID=1 SLURM_PROCID=9 SLURM_GTIDS=8,9 SLURM_NODEID=4 SLURM_STEP_TASKS_PER_NODE='2(x10000)'";
    for (variables, options) in [
        (String::new(), ""),
        (format!("{step} SLURM_CLUSTER_NAME=frontier"), "--sysroot frontier -q"),
        (
            format!("{step} SLURM_NTASKS=20000 SLURM_STEP_NODELIST='n[00001-10000]'"),
            "--sysroot small -q --with pytorch",
        ),
        ("OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=1".into(), "--sysroot small -q"),
    ] {
        sandbox.run(&format!("HOME=/home/nobody {variables} strace -f -o trace gpurun {options} -- true")).quiet();
        let trace = sandbox.read("trace");
        let calls: Vec<_> = trace.lines().skip(1).take_while(|line| !line.contains(" execve(")).collect();
        assert!(calls.iter().any(|call| call.contains("cpu/online")) && calls.len() + 2 < trace.lines().count());
        let forbidden = "clone fork O_WRONLY O_RDWR O_CREAT write mkdir socket( connect( sleep poll(  /home/nobody";
        for word in forbidden.split_whitespace() {
            assert_eq!(
                calls.iter().find(|call| call.contains(word) && !call.contains(env!("CARGO_MANIFEST_DIR"))),
                None
            );
        }
    }
}
