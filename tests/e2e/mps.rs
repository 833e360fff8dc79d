//! `--mps`, with NVIDIA's real control daemon. Without a GPU only its server fails.

use crate::launchers::{SLURM, has_mpi, has_slurm, run_lines};
use crate::support::needs::{self, require};
use crate::support::{Sandbox, assert_has, records, run};

/// Says whether the rank finds its daemon, which takes one question at a time. `client N` then stays until N clients have said
/// so, and `client stay` until it is killed.
pub(crate) const CLIENT: &str = r#"
children=$(cat /proc/$$/task/*/children | wc -w)
answer=$(echo get_default_active_thread_percentage | flock "${CUDA_MPS_PIPE_DIRECTORY:-.}/turn" nvidia-cuda-mps-control)
echo "client answer=$answer directory=$CUDA_MPS_PIPE_DIRECTORY mode=$(stat -c %a "$CUDA_MPS_PIPE_DIRECTORY") \
gpus=$CUDA_VISIBLE_DEVICES pid=$$ children=$children"
[ "${1:-}" != stay ] || exec sleep 600
touch answered.$$
exec wait-until "[ \$(ls answered.* | wc -l) -ge ${1:-1} ]""#;

/// Waits for the daemons of `$TMPDIR` to go, and names what stays. The next clients are counted from none.
pub(crate) const LEFT: &str = r#"
rm -f answered.*
left='ls "$TMPDIR" | grep gpurun-mps; grep -ls "CUDA_MPS_LOG_DIRECTORY=$TMPDIR" /proc/[0-9]*/environ'
wait-until "[ -z \"\$($left)\" ]"
echo "left=$(eval "$left" | xargs)""#;

fn testbed() -> Option<Sandbox> {
    let path = needs::mps()?;
    let sandbox = Sandbox::with_gpus();
    sandbox.script("client", CLIENT).script("left", LEFT);
    sandbox.write(
        "mps.env",
        format!("export PATH={path}:$PATH GPURUN_SYSROOT=$PWD/t GPURUN_SILENCE=cores-oversubscribed"),
    );
    Some(sandbox)
}

/// Every rank found a private daemon, there were so many daemons, and none outlived its ranks.
#[track_caller]
pub(crate) fn assert_served(output: &str, ranks: usize, daemons: usize) {
    let clients = records(output, "client ");
    for client in &clients {
        assert_eq!((client["answer"], client["mode"]), ("100.0", "700"), "{output}");
        assert!(client["gpus"].starts_with("GPU-"), "{output}");
    }
    let directories: std::collections::BTreeSet<_> = clients.iter().map(|it| it["directory"]).collect();
    assert_eq!((clients.len(), directories.len()), (ranks, daemons), "{output}");
    assert!(output.contains("left=\n"), "{output}");
}

#[test]
fn under_hydra_in_each_visibility_and_for_two_jobs_at_once() {
    require!(has_mpi());
    let Some(sandbox) = testbed() else { return };
    let job = |options: &str| format!("mpirun.mpich -n 8 gpurun --mps {options} -- ./client");
    let lines = [
        format!(". ./mps.env; {}; ./left", job("")),
        format!("{}; ./left", job("--visible all")),
        format!("{}; ./left", job("--visible first")),
        format!("{}; ./left", job("--visible keep")),
        format!("{0} 16 & {0} 16; wait $!; ./left", job("")),
        "seq 8 | xargs -P8 -I_ gpurun --claim --claims-per-gpu 2 --mps -- ./client 8; ./left".into(),
    ];
    let outputs = run_lines(&sandbox, "", &lines.each_ref().map(String::as_str));
    for (output, (ranks, daemons)) in outputs.iter().zip([(8, 4), (8, 1), (8, 1), (8, 1), (16, 8), (8, 4)]) {
        assert_served(output, ranks, daemons);
    }
    // The one child is the shell's own, which counts.
    assert!(records(&outputs[0], "client ").iter().all(|it| it["children"] == "1"), "{}", outputs[0]);
    if !std::path::Path::new("/dev/nvidiactl").exists() {
        assert_eq!(outputs[0].matches("[mps-unavailable]").count(), 1, "{}", outputs[0]);
    }
}

/// Runs `job`, whose program is `./client`, until all of its ranks have found their daemon. Then `how` ends them.
fn ended_by(job: &str, ranks: usize, how: &str) -> String {
    format!(
        ": >out; {job} stay >>out 2>&1 &
        wait-until '[ $(grep -c ^client out) = {ranks} ]'
        {how}; wait; cat out; ./left"
    )
}

const KILL_EVERY_RANK: &str = "kill -KILL $(grep -oP 'pid=\\K\\d+' out)";

#[test]
fn under_hydra_nothing_is_left_when_every_rank_is_killed() {
    require!(has_mpi());
    let Some(sandbox) = testbed() else { return };
    // Hydra kills the others as soon as one has died.
    let how = format!("{KILL_EVERY_RANK} 2>/dev/null || true");
    let line = format!(". ./mps.env; {}", ended_by("mpirun.mpich -n 8 gpurun --mps -- ./client", 8, &how));
    assert_served(&run_lines(&sandbox, "", &[&line])[0], 8, 4);
}

#[test]
fn under_slurm_nothing_is_left_however_the_ranks_end() {
    require!(has_slurm());
    let Some(sandbox) = testbed() else { return };
    let job = "srun -N2 --ntasks-per-node=8 --gres=gpu:4 gpurun --mps -- ./client";
    let lines = [
        format!(". ./mps.env; {job} 16; ./left"),
        ended_by(job, 16, "scancel --user root"),
        ended_by(job, 16, KILL_EVERY_RANK),
    ];
    for output in run_lines(&sandbox, SLURM, &lines.each_ref().map(String::as_str)) {
        assert_served(&output, 16, 8);
    }
}

#[test]
fn where_it_has_nothing_to_do_or_cannot_work() {
    let sandbox = Sandbox::with_gpus();
    let rank = |before: &str, ranks: usize, options: &str| {
        let show = "sh -c 'echo $CUDA_VISIBLE_DEVICES ${CUDA_MPS_PIPE_DIRECTORY-}'";
        sandbox.run(&format!("{before} gpurun -q --sysroot t --local-rank 0 --local-size {ranks} {options} -- {show}"))
    };
    assert_eq!(rank("", 4, "--mps").quiet(), "2");
    assert_eq!(rank("CUDA_MPS_PIPE_DIRECTORY=theirs", 8, "--mps").quiet(), "GPU-0002 theirs");
    assert_eq!(rank("CUDA_MPS_PIPE_DIRECTORY=theirs", 4, "").quiet(), "GPU-0002 theirs");
    rank("", 200, "--mps").refused(125, &["50 ranks", "allows 48"]);
    if !needs::is_installed("nvidia-cuda-mps-control") {
        rank("", 8, "--mps").refused(125, &["nvidia-cuda-mps-control is not on PATH"]);
    }
    sandbox.script("bin/nvidia-cuda-mps-control", "echo no driver; exit 1");
    rank("PATH=bin:$PATH", 8, "--mps").refused(125, &["did not start: no driver"]);
    sandbox.script(
        "bin/nvidia-cuda-mps-control",
        "grep '^SigIgn:.*[1-9a-f]' /proc/$$/status || echo no signal is ignored; exit 1",
    );
    rank("trap '' TSTP 40; PATH=bin:$PATH", 8, "--mps").refused(125, &["did not start: no signal"]);
    assert_eq!(sandbox.script("left", LEFT).run("./left").ok(), "left=");

    assert_has(run("gpurun plan -p alps -n 8").quiet(), &["note [mps-unused]"]);
    assert_eq!(run("GPURUN_MPS=1 gpurun plan -p lumi -n 16").quiet(), run("gpurun plan -p lumi -n 16").quiet());
}

#[test]
fn a_daemon_serves_one_step_and_one_that_died_is_replaced() {
    require!(has_mpi());
    let Some(sandbox) = testbed() else { return };
    let task = "CUDA_VISIBLE_DEVICES=0 gpurun -q --claim --claims-per-gpu 2 --mps -- ./client";
    let daemon = r#"$(basename "$(grep -oP 'directory=\K\S+' out)"/daemon.* | grep -oP '\d+(?=-)')"#;
    sandbox.script("own-tmp", r#"mkdir -p $PMI_RANK; TMPDIR=$PWD/$PMI_RANK exec "$@""#);
    let lines = [
        format!(". ./mps.env; for step in 0 1; do SLURM_JOB_ID=7 SLURM_STEP_ID=$step {task} 2 & done; wait; ./left"),
        format!(
            r#"{task} 2 >out & wait-until test -s out
            daemon={daemon}; kill -KILL $daemon
            wait-until "! grep -qs 'State:.[^Z]' /proc/$daemon/status"
            {task} 2; wait $!; ./left"#
        ),
        "mpirun.mpich -n 8 ./own-tmp gpurun --mps -- ./client 8; ./left; find ? -name 'gpurun-mps*' -printf 'stays %p'".into(),
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=100 CUDA_MPS_PROTOCOL_VERSION=3 mpirun.mpich -n 8 gpurun --mps -- ./client; ./left".into(),
    ];
    let outputs = run_lines(&sandbox, "", &lines.each_ref().map(String::as_str));
    for (output, (ranks, daemons)) in outputs.iter().zip([(2, 2), (1, 1), (8, 4), (8, 4)]) {
        assert_served(output, ranks, daemons);
    }
    assert!(!outputs[2].contains("stays"), "{}", outputs[2]);
}

#[test]
fn only_a_living_daemon_at_nvidias_default_place_is_taken_for_one() {
    require!(needs::root());
    let Some(sandbox) = testbed() else { return };
    sandbox.script(
        "inside",
        r#"list() { CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=50 gpurun -q --gpus-per-rank 1 -- printenv CUDA_VISIBLE_DEVICES; }
        mount -t tmpfs none /tmp/nvidia-mps; list
        CUDA_MPS_LOG_DIRECTORY=$PWD nvidia-cuda-mps-control -f >/dev/null 2>&1 &
        wait-until 'echo get_server_list | nvidia-cuda-mps-control 2>/dev/null'; list
        kill -KILL $!; wait; list"#,
    );
    let ran = sandbox.run(". ./mps.env; mkdir -p /tmp/nvidia-mps; unshare -m ./inside; rmdir /tmp/nvidia-mps || true");
    assert_eq!(ran.ok(), "2\nGPU-0002\n2");
}

#[test]
fn more_connections_for_each_client_leave_room_for_fewer() {
    let codes = |each| {
        run(&format!("CUDA_DEVICE_MAX_CONNECTIONS={each} gpurun plan -p alps -n 32 --mps --json")).plan().codes()
    };
    assert_eq!([codes(8), codes(32)], ["", "mps-unavailable"]);
}
