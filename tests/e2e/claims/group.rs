//! A machine that a group shares: turns between users, claims by memory, and programs without claims.

use std::collections::BTreeMap;

use super::{run, run_in};
use crate::runtimes::bed::{Bed, CUDA_535};
use crate::runtimes::nodes;
use crate::support::needs::{self, require};
use crate::support::tree::Tree;
use crate::support::{GPURUN, Sandbox, TOOLS, assert_has, numbers, our_cpus};

/// Four AMD GPUs of 64 GiB, each with eight cores. KFD's ids are 100 to 103.
fn with_memory() -> Sandbox {
    let sandbox = Sandbox::new();
    let mut tree = Tree::at(sandbox.path("t"));
    tree.cpus(&[32], 0, 1)
        .file("sys/class/kfd/kfd/topology/nodes/0/gpu_id", 0)
        .file("sys/class/kfd/kfd/proc/README", "");
    for gpu in 0..4 {
        tree.amd(&format!("0{}", gpu + 1), 0, 1)
            .file(&format!("sys/class/kfd/kfd/topology/nodes/{}/gpu_id", gpu + 1), 100 + gpu);
        let card = format!("sys/bus/pci/devices/0000:0{}:00.0", gpu + 1);
        tree.file(&format!("{card}/mem_info_vram_total"), 64_u64 << 30).file(&format!("{card}/mem_info_vram_used"), 0);
    }
    sandbox
}

/// `uses PID GIB` has that process, and nobody else, hold so much on GPU 0, the only one that is granted.
const USES: &str = "export ROCR_VISIBLE_DEVICES=0; kfd=t/sys/class/kfd/kfd/proc
    uses() { mkdir -p $kfd/$1; echo $(($2 << 30)) | tee $kfd/$1/vram_100 >t/sys/bus/pci/devices/0000:01:00.0/mem_info_vram_used; }
    fits() { gpurun -q --claim-memory $1 --claim-timeout 0 -- echo yes 2>/dev/null || echo no; }";
/// `other COMMAND` runs it as another user.
fn two_users() -> String {
    format!(
        r#"cp '{GPURUN}' '{TOOLS}/wait-until' .; touch log; chmod -R a+rwX .; PATH=$PWD:$PATH
        other() {{ exec setpriv --reuid 65534 "$@"; }}"#
    )
}

#[test]
fn claims_by_memory_share_a_gpu_and_count_what_is_used_or_promised_once() {
    let sandbox = with_memory();
    let script = format!(
        "{USES}; hold a --claim-memory 40G; a=$!; started a >/dev/null; fits 24G; fits 25G
        uses $a 30; fits 24G; fits 25G; uses $a 50; fits 24G; uses $a 0
        gpurun -q --claim --claim-timeout 0 -- true 2>/dev/null || echo plain-waits
        sleep 600 & uses $! 20; stranger=$!; gpurun claims >listed
        hold b --claim-memory 8G; waiting 1; [ ! -e b ]; uses $stranger 0; started b"
    );
    assert_eq!(run_in(&sandbox, &script).ok().replace('\n', " "), "yes no yes no no plain-waits 0");
    assert_has(&sandbox.read("listed"), &["20.0 GiB of 64.0 GiB", "40.0 GiB", "no claim, 20.0 GiB", "sleep 600"]);
    run_in(&sandbox, "gpurun --claim-memory 65G -- true").refused(125, &["can never be met", "64.0 GiB"]);
    run_in(&sandbox, "gpurun --claim-memory 20 -- true").refused(125, &["with its unit"]);
    run_in(&Sandbox::with_gpus(), "gpurun --claim-memory 1G -- true").refused(125, &["--claims-per-gpu instead"]);
}

#[test]
fn a_claim_for_which_other_programs_leave_no_room_lets_others_go_ahead() {
    let script = format!(
        "{USES}; sleep 600 & stranger=$!; uses $stranger 20
        gpurun --claim-memory 50G -- echo large ran 2>said & large=$!; waiting 1
        fits 10G; gpurun -q --claim --claim-timeout 0 -- echo plain ran
        wait-until grep -q without.a.claim said
        uses $stranger 0; wait $large"
    );
    assert_eq!(run_in(&with_memory(), &script).ok(), "yes\nplain ran\nlarge ran");
    // What a holder uses will come free, so this one keeps its place until a stranger comes.
    let script = format!(
        "{USES}; hold a --claim-memory 30G; a=$!; started a >/dev/null; uses $a 30
        hold large --claim-memory 50G; waiting 1
        hold small --claim-memory 10G; waiting 2; fits 1G
        uses $a 0; sleep 600 & uses $! 20; started small; [ ! -e large ]"
    );
    assert_eq!(run_in(&with_memory(), &script).ok(), "no\n0");
}

#[test]
fn their_cores_are_in_proportion() {
    require!(needs::two_cpus());
    let ours = our_cpus();
    let two_cpus = format!("{},{}", ours[0], ours[1]);
    let script = format!(
        r#"{USES}
        cpus() {{ taskset -c {two_cpus} gpurun -q --claim-memory $1 --dry-run --json | grep -oP '"cpus":"\K[^"]+' | head -1; }}
        cpus 64G; cpus 1G
        hold a --claim-memory 32G; started a >/dev/null; cpus 32G"#
    );
    let ran = run_in(&with_memory(), &script);
    let [all, least, second] = ran.ok().lines().map(numbers).collect::<Vec<_>>().try_into().unwrap();
    assert_eq!(all.len(), 2);
    assert_eq!(least, [all[0]]);
    assert_eq!(second, [all[1]]);
}

#[test]
fn the_real_nvml_tells_a_gpus_memory() {
    require!(CUDA_535.is_ready());
    let bed = Bed::new(CUDA_535, |root| nodes::nvidia("nvidia-eight", root));
    assert_eq!(bed.run("gpurun -q --claim-memory 30G -- printenv GPURUN_MY_GPU").quiet(), "0");
    // The driver keeps half a GiB of the card's 40.
    bed.run("gpurun --claim-memory 40G --claim-timeout 0 -- true").refused(125, &["the largest has 39.5 GiB"]);
}

#[test]
fn a_claim_warns_of_a_stranger_and_a_lone_launch_avoids_claims() {
    let ran = run_in(&with_memory(), &format!("{USES}; sleep 600 & uses $! 60; gpurun --claim -- true"));
    assert_has(&ran.err, &["[gpu-busy]", "60.0 GiB", "--claim-memory"]);
    let lone = "for options in --gpus-per-rank=1 ''; do gpurun -q $options -- printenv GPURUN_MY_GPU; done";
    assert_eq!(
        run(&format!(
            "{lone}; hold a --gpus-per-rank 2; started a; {lone}; hold b; started b; {lone}; hold c; started c; {lone}"
        )),
        "2 0,1,2,3 0,1 2 2,3 2 3 3 3 2 0,1,2,3"
    );
}

#[test]
fn no_task_is_refused_while_a_gpu_is_free() {
    let sandbox = Sandbox::with_gpus();
    // Each task holds its GPU until the other three have theirs, or have been refused.
    sandbox.script("task", "echo $GPURUN_MY_GPU >>on; wait-until '[ $(wc -l <on) = 4 ]'");
    let rounds = "for _ in {1..25}; do
            rm -f on
            for _ in 1 2 3 4; do gpurun -q --claim --claim-timeout 0 -- ./task || echo refused >>on & done
            wait; sort on | xargs
        done";
    assert_eq!(run_in(&sandbox, rounds).ok(), ["0 1 2 3"; 25].join("\n"));
}

#[test]
fn a_waiter_says_why() {
    let script = "hold a; started a >/dev/null
        gpurun --claim --gpus-per-rank 4 -- true 2>big & big=$!; waiting 1
        gpurun --claim -- true 2>small &
        wait-until test -s big -a -s small
        cat big; sed s/$big/BIG/ small";
    assert_has(&run(script), &["(needs 4, 3 free)", "(behind pid BIG)"]);
}

#[test]
fn a_claim_outlasts_a_change_of_user_and_a_command_line_stays_text() {
    require!(needs::root(), needs::programs("setpriv"));
    // The holder waits for a line that never comes.
    let script = r#"export CUDA_VISIBLE_DEVICES=0; mkfifo pipe
        gpurun -q --claim -- setpriv --reuid 65534 sh -c $'read line; : \e[2J' <>pipe &
        wait-until "[ \$(stat -c %u /proc/$!) = 65534 ]"
        gpurun -q --claim --claim-timeout 0 -- true 2>/dev/null || gpurun claims"#;
    assert_has(&run(script), &["root", "read line; : \u{fffd}[2J"]);
}

#[test]
fn another_users_entry_that_no_task_could_have_posted_delays_nobody() {
    require!(needs::root(), needs::programs("setpriv"));
    let script = format!(
        r#"{}; export CUDA_VISIBLE_DEVICES=0,1; hold a; started a; board=$(board_of $!)
        other sleep 600 & wait-until grep -qx sleep /proc/$!/comm; theirs=$board.$(process $!)
        for entry in touch:1.waits.0.1.1 touch:1.waits.0.2.0-1 mkfifo:1.waits.0.3.0-1 mkfifo:1.waits.0.3. \
            mkfifo:99999999.waits.0.99999999.0-1; do
            (other ${{entry%:*}} $theirs.${{entry#*:}})
            gpurun -q --claim --claim-timeout 0 -- printenv GPURUN_MY_GPU || echo blocked by $entry
            rm $theirs.${{entry#*:}}
        done"#,
        two_users()
    );
    assert_eq!(run(&script), "0 1 1 1 1 1");
}

#[test]
fn a_task_whose_names_another_user_has_taken_is_served_and_respected() {
    require!(needs::root(), needs::programs("setpriv"));
    let script = format!(
        r#"{}; export CUDA_VISIBLE_DEVICES=0; hold a; a=$!; started a; board=$(board_of $a)
        hold b; waiting 1; name=$board.$(process $!).1.holds.0.0
        (other touch $name); kill $a; started b; rm $name
        gpurun -q --claim --claim-timeout 0 -- true 2>/dev/null || echo held"#,
        two_users()
    );
    assert_eq!(run(&script), "0 0 held");
}

#[test]
fn a_colleague_does_not_queue_behind_a_sweep_and_a_large_task_is_not_passed_for_ever() {
    require!(needs::root(), needs::programs("setpriv"));
    let task = |name: &str| format!("gpurun -q --claim -- sh -c \"echo {name} >>log\"");
    let sweep = format!(
        "{}; export CUDA_VISIBLE_DEVICES=0; hold a; a=$!; started a >/dev/null
        for n in 1 2 3 4; do {} & waiting $n; done; other {} & waiting 5; kill $a; wait; cat log",
        two_users(),
        task("$n"),
        task("colleague")
    );
    assert_eq!(run(&sweep), "1 colleague 2 3 4");
    // Root holds a GPU throughout, so the other user's tasks go first until root's is overdue. Each of them lasts until
    // root's has woken, seen it and gone back to sleep, however busy the machine is. It must be found asleep three times,
    // a while apart, as it also naps for 10 ms between looks. Its looks at the board are slow, so the others are served in
    // the middle of them.
    let sandbox = Sandbox::with_gpus();
    sandbox.build("cc -shared -fPIC", "slow_listing", "slow_listing.so");
    let passed = format!(
        "{}; export CUDA_VISIBLE_DEVICES=0,1; hold a; started a >/dev/null; hold b; b=$!; started b >/dev/null
        LD_PRELOAD=$PWD/slow_listing.so {} & mine=$!; waiting 1
        seen=\"for look in 1 2 3; do sleep 0.1; wait-until grep -q State:.S /proc/$mine/status; done\"
        for n in {{2..15}}; do other gpurun -q --claim -- sh -c \"echo theirs >>log; $seen\" & waiting $n; done
        kill $b; wait $mine; grep -n mine log",
        two_users(),
        task("mine")
    );
    assert_eq!(run_in(&sandbox, &passed).ok(), "11:mine");
}

/// Each task logs, in 64ths of a GPU, what it takes and then what it is about to give back.
#[test]
fn a_seeded_mix_of_all_kinds_of_claim_overfills_no_gpu_and_all_finish() {
    require!(needs::root(), needs::programs("setpriv mpirun.mpich"));
    let sandbox = with_memory();
    sandbox.script("task", "echo + $1 $GPURUN_MY_GPU >>log; sleep 0.0$2; echo - $1 $GPURUN_MY_GPU >>log");
    sandbox.script(
        "rank",
        "echo + 64 $GPURUN_MY_GPU >>log; touch $1.$PMI_RANK
        wait-until test -e $1.0 -a -e $1.1 -a -e $1.2; echo - 64 $GPURUN_MY_GPU >>log",
    );
    sandbox.script("sweep", "for _ in 1 2 3; do gpurun -q --claim -- ./task 64 $1 & done; wait");
    let script = format!(
        r#"{}; RANDOM=7; export GPURUN_CLAIM_TIMEOUT=300 GPURUN_MEET_TIMEOUT=100; expected=0
        for n in {{1..60}}; do
            time=$((RANDOM % 10)) size=$((8 + RANDOM % 40)) kind=$((RANDOM % 9)) starts=1
            case $kind in
            0) line="mpirun.mpich -n 3 gpurun -q --claim --meet always -- ./rank job$n" starts=3 ;;
            1) line="gpurun -q --claim --gpus-per-rank 2 -- ./sweep $time" starts=3 ;;
            2) line="gpurun -q --claim --gpus-per-rank 4 -- ./task 64 $time" ;;
            3 | 4) line="gpurun -q --claim --claims-per-gpu 2 -- ./task 32 $time" ;;
            5 | 6) line="gpurun -q --claim-memory ${{size}}G -- ./task $size $time" ;;
            *) line="gpurun -q --claim -- ./task 64 $time" ;;
            esac
            expected=$((expected + starts)); setpriv --reuid $((RANDOM % 2 * 65534)) $line &
        done; wait; echo $expected; cat log"#,
        two_users()
    );
    let ran = run_in(&sandbox, &script);
    let (expected, log) = ran.quiet().split_once('\n').unwrap();
    let (mut loads, mut most) = (BTreeMap::new(), 0);
    for line in log.lines() {
        let [sign, size, gpus] = line.split(' ').collect::<Vec<_>>().try_into().unwrap();
        for gpu in gpus.split(',') {
            let load = loads.entry(gpu).or_insert(0);
            *load += format!("{sign}{size}").parse::<i32>().unwrap();
            most = most.max(*load);
        }
    }
    assert_eq!(log.matches('+').count().to_string(), expected);
    assert_eq!((most, loads.len()), (64, 4));
}
