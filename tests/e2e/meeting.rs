//! The meeting, between real processes, some of which misbehave.

use crate::support::needs::{self, require};
use crate::support::{Ran, Sandbox, assert_has};

/// `rank R` is local rank R of `$N`. Rank 0 asks for three GPUs, so it leaves rank 1 a GPU of its own only if they meet.
/// `hosted` waits until a rank listens, and `entries` until the host's register has so many lines.
const PRELUDE: &str = r#"
export GPURUN_SYSROOT=t GPURUN_MEET=always GPURUN_MEET_TIMEOUT=20 GPURUN_SILENCE=cores-oversubscribed,gpu-far,gpu-idle
N=3 PROGRAM='echo $MPI_LOCALRANKID:$GPURUN_MY_GPU'
rank() {
    MPI_LOCALRANKID=$1 MPI_LOCALNRANKS=$N exec gpurun --gpus-per-rank $(($1 == 0 ? 2 : 1)) "${@:2}" -- sh -c "$PROGRAM"
}
NAME="grep -om1 'gpurun/[^/]*/[0-9]*/$$\..*' /proc/net/unix"
name() { eval "$NAME"; }
hosted() { wait-until "$NAME >/dev/null"; }
entries() { wait-until "[ \$(find /proc/$1/fd -lname '/memfd:gpurun*' 2>/dev/null | xargs -r cat | wc -l) -ge $2 ]"; }
"#;

/// Runs `script` as a process with the name of Hydra's daemon, until a command in it fails. The output is sorted.
fn under_a_daemon(sandbox: &Sandbox, script: &str) -> Ran {
    sandbox.write("script", format!("{PRELUDE}\n{script}\nwait"));
    sandbox.run("ln -sf /bin/bash hydra_pmi_proxy; set -o pipefail; ./hydra_pmi_proxy -e script | sort | xargs")
}

fn run(script: &str) -> Ran {
    under_a_daemon(&Sandbox::with_gpus(), script)
}

const MET: [&str; 3] = ["0:2,3", "1:0", "2:1"];

/// The lines of the `ranks`, as each prints it when it plans alone.
fn alone(ranks: &str) -> String {
    let ran = run(&format!("for r in {ranks}; do rank $r --meet never & done"));
    assert_eq!(ran.quiet().split_whitespace().count(), ranks.split(' ').count(), "{}", ran.out);
    ran.quiet().into()
}

#[test]
fn ranks_that_meet_agree_and_a_script_can_run_gpurun_twice() {
    assert_eq!(run("for r in 0 1 2; do rank $r & done").quiet(), MET.join(" "));
    assert_ne!(alone("0 1 2"), MET.join(" "));
    let twice = run(
        r#"export N PROGRAM; export -f rank; for r in 0 1 2; do bash -c "for turn in {1..20}; do (rank $r); done" & done"#,
    );
    assert_eq!(twice.quiet(), MET.map(|line| [line; 20].join(" ")).join(" "));
}

#[test]
fn without_one_rank_all_plan_alone_and_so_does_that_one_when_it_comes() {
    // The late rank must not wait out its own limit.
    let ran = run("for r in 0 1; do rank $r --meet-timeout 1 & done; wait
        SECONDS=0; (rank 2 --meet-timeout 100); [ $SECONDS -lt 100 ] || echo waited");
    assert_eq!(ran.ok(), alone("0 1 2"));
    assert_eq!(ran.err.lines().count(), 1, "{}", ran.err);
    assert_has(&ran.err, &["[peers-absent]"]);
}

#[test]
fn a_failed_meeting_spoils_no_later_launch_and_its_marker_goes() {
    let by_hand = "rank() { exec gpurun --local-rank $1 --local-size 3 --gpus-per-rank $(($1 == 0 ? 2 : 1)) ${@:2} -- \
                   sh -c \"echo $1:\\$GPURUN_MY_GPU\"; }";
    let fail = "for r in 0 1; do rank $r --meet-timeout 0.1 -q >/dev/null & done; wait";
    for launcher in ["", by_hand] {
        let script = format!("{launcher}\n{fail}; for r in 0 1 2; do rank $r & done; wait; find . -name '*unmet*'");
        assert_eq!(run(&script).quiet(), MET.join(" "));
    }
    let sandbox = Sandbox::with_gpus();
    let markers = || under_a_daemon(&sandbox, &format!("{fail}; ls -A | grep -c unmet")).quiet().to_owned();
    assert_eq!([markers(), markers()], ["1", "1"]);
}

#[test]
fn a_script_whose_first_meeting_failed_does_not_wait_for_a_second() {
    let script = r#"export N PROGRAM; export -f rank
        bash -c "(rank 0 --meet-timeout 0.1 -q); (rank 0); true" >/dev/null"#;
    assert_has(&run(script).err, &["step already failed"]);
}

#[test]
fn a_rank_that_is_stopped_or_killed_after_it_was_heard_changes_nothing() {
    let start = "rank 0 & host=$!; hosted; rank 1 & guest=$!; entries $host 2";
    let stopped = run(&format!("{start}; kill -STOP $guest; (rank 2); wait $host; kill -CONT $guest; wait $guest"));
    assert_eq!(stopped.quiet(), MET.join(" "));
    assert_eq!(run(&format!("{start}; kill -KILL $guest; (rank 2)")).ok(), [MET[0], MET[2]].join(" "));
}

#[test]
fn the_ranks_agree_when_their_host_is_stopped_or_killed() {
    let start = "rank 0 --meet-timeout 3 & host=$!; hosted; rank 1 --meet-timeout 3 & guest=$!; entries $host 2";
    let stopped = run(&format!(
        "{start}; kill -STOP $host; (rank 2 --meet-timeout 1); wait $guest; kill -CONT $host; wait $host"
    ));
    assert_eq!(stopped.ok(), alone("0 1 2"));
    assert_eq!(run(&format!("{start}; kill -KILL $host; (rank 2 --meet-timeout 1)")).ok(), alone("1 2"));
}

#[test]
fn two_steps_of_one_daemon_meet_apart() {
    let ran = run("for r in 0 1 2; do PBS_JOBID=a rank $r & PBS_JOBID=b rank $r --order gpu & done");
    let other = run("for r in 0 1 2; do rank $r --order gpu & done");
    let mut expected: Vec<_> = other.quiet().split(' ').chain(MET).collect();
    expected.sort_unstable();
    assert_eq!(ran.quiet(), expected.join(" "));
}

#[test]
fn another_user_can_spoil_a_meeting_but_not_mislead_it() {
    require!(needs::root());
    let sandbox = Sandbox::with_gpus();
    sandbox.build("cc", "stranger", "stranger");
    let babbling = "rank 0 & hosted; ./stranger connect $(name); rank 1 & rank 2 &";
    assert_eq!(under_a_daemon(&sandbox, babbling).quiet(), MET.join(" "));
    let squatting = "rank 0 & host=$!; hosted; taken=$(name); kill -KILL $host; wait $host 2>/dev/null || true
        ./stranger bind $taken & stranger=$!; hosted; for r in 0 1 2; do (rank $r); done; kill $stranger";
    let ran = under_a_daemon(&sandbox, squatting);
    assert_eq!(ran.ok(), alone("0 1 2"));
    assert_has(&ran.err, &["is taken by another user"]);
}

#[test]
fn many_ranks_meet_with_few_descriptors_and_the_program_inherits_none() {
    let ran = run(r#"N=150 PROGRAM='exec ls /proc/self/fd'; ulimit -n $((4 * N)); ranks=$(seq 0 $((N - 1)))
        for r in $ranks; do rank $r --meet-timeout 200 >fds.$r & done; wait
        sh -c "$PROGRAM" >bare
        for r in $ranks; do cmp bare fds.$r; done
        find . -maxdepth 1 -name '*gpurun*'"#);
    assert_eq!(ran.quiet(), "");
}
