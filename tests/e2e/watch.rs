//! `gpurun watch`.

use crate::support::tree::Tree;
use crate::support::{Sandbox, assert_has, needs, records};

/// Judges the output of tests/testbed/grow-in-cgroup.
pub(crate) fn assert_saw_the_kill(output: &str) {
    assert_has(output, &["grow ended with 137", "in use, of 64 MiB", "killed a process"]);
    assert!(output.find("in use, of") < output.find("killed a process"), "{output}");
    let samples = records(output, " used=");
    let mebibytes = |figure: &str| figure.trim_end_matches("MiB").parse::<u32>().unwrap();
    assert!(mebibytes(samples[0]["used"]) < 30, "{output}");
    assert!(samples.iter().any(|it| mebibytes(it["used"]) > 55), "{output}");
    let last = &records(output.lines().last().unwrap(), "gpurun-watch")[0];
    assert!(last["limit"] == "64MiB" && mebibytes(last["peak"]) >= 63 && output.ends_with('\n'), "{output}");
}

/// On this machine's kernel. The twin runs the same under cgroup version 2.
#[test]
fn a_process_grows_in_a_real_cgroup_until_it_is_killed() {
    let Some(parent) = needs::memory_cgroup() else { return };
    let sandbox = Sandbox::new();
    let line =
        format!(r#""$REPOSITORY/tests/testbed/grow-in-cgroup" '{parent}/gpurun-test-{}' log"#, std::process::id());
    let ran = sandbox.build("cc", "grow", "grow").run(&line);
    ran.ok();
    assert_saw_the_kill(&ran.out);
}

#[test]
fn a_step_reports_its_jobs_cgroup_free_memory_and_packet_rates() {
    let sandbox = Sandbox::new();
    let mut tree = Tree::at(sandbox.path("t"));
    tree.cpus(&[2, 2], 0, 1).infiniband("mlx5_0", "04", 0);
    tree.port("mlx5_0", "counters/port_rcv_packets", "7").port("mlx5_0", "counters/port_xmit_packets", "7");
    tree.file("proc/self/cgroup", "0::/slurm/job_7/step_1");
    tree.file("proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw");
    tree.file("sys/fs/cgroup/slurm/job_7/step_1/memory.current", 1 << 20);
    for (file, mebibytes) in [("current", 100), ("peak", 200), ("max", 1000)] {
        tree.file(&format!("sys/fs/cgroup/slurm/job_7/memory.{file}"), mebibytes << 20);
    }
    let ran = sandbox.run(
        "gpurun watch --sysroot t -i 0.05 -o log &
        trap 'kill $!' EXIT
        wait-until test -s log
        echo 1000007 >new; mv new t/sys/class/infiniband/mlx5_0/ports/1/counters/port_rcv_packets
        wait-until \"grep -q 'rx=[1-9]' log\"
        cat log",
    );
    assert_has(ran.ok(), &["numa0.free=4096MiB numa1.free=4096MiB used=100MiB peak=200MiB limit=1000MiB"]);
    let rates = records(&ran.out, "gpurun-watch");
    assert!(
        rates.iter().any(|it| !["-", "0/s"].contains(&it["mlx5_0:1.rx"]) && it["mlx5_0:1.tx"] == "0/s"),
        "{}",
        ran.out
    );
}

#[test]
fn a_job_that_slurm_names_by_its_sluid_is_found() {
    let sandbox = Sandbox::new();
    let mut tree = Tree::at(sandbox.path("t"));
    tree.cpus(&[2], 0, 1).file("proc/self/cgroup", "0::/slurm/s8FJ2K0Q5T6A00/step_1/user");
    tree.file("proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw");
    tree.file("sys/fs/cgroup/slurm/s8FJ2K0Q5T6A00/step_1/user/memory.current", 1 << 20);
    tree.file("sys/fs/cgroup/slurm/s8FJ2K0Q5T6A00/memory.current", 100 << 20);
    assert_has(sandbox.run("gpurun watch --sysroot t -c 1").quiet(), &["used=100MiB"]);
}

#[test]
fn it_ends_with_the_process_that_it_watches_or_after_a_count() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run(
        "sleep 600 & watched=$!
        timeout 100 gpurun watch --pid $watched -i 0.05 >log &
        wait-until test -s log
        kill $watched; wait $!; cat log",
    );
    assert_has(ran.quiet(), &["gpurun-watch host="]);
    assert_eq!(records(sandbox.run("gpurun watch -c 3 -i 0.01").quiet(), " used=").len(), 3);
    sandbox.run("gpurun watch -i 0").refused(125, &["from 0.01"]);
    sandbox.run("gpurun watch --cgroup .").refused(125, &["not a memory cgroup"]);
}
