//! A current Slurm with cgroup v2, on an emulated node with SMT. One boot serves all cases.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::needs::{self, require};
use crate::support::tree::Tree;
use crate::support::{Sandbox, assert_has, numbers, records, spaced};
use crate::twin::assert_as_previewed;
use crate::{mps, plugins};

/// Emulated ranks start slowly, hence the long meeting. Per-task device cgroups always draw `peers-hidden`.
const SCRIPT: &str = r#"
cd "$(dirname "$1")"
cp gpurun gpurun.so witness wait-until helpers signalled killed suspended /run && cd /run
export GPURUN_SYSROOT=$OLDPWD/tree GPURUN_MEET_TIMEOUT=100 GPURUN_SILENCE=peers-hidden PATH=/run:$PATH
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export WAIT_LIMIT=150 WAIT_PAUSE=1
W="witness CUDA_VISIBLE_DEVICES"
case_() { echo "== $1"; echo "at $SECONDS s"; shift; timeout 150 "$@" 2>&1 || echo "FAILED with $?"; }
srun --version

salloc -Q --no-shell -N1 --exclusive --gpus=4 && HELD=--jobid=$(squeue -h -o %i)
case_ mask-gpu srun $HELD --gres=gpu:4 -n4 -c8 --gpu-bind=mask_gpu:0x1,0x2,0x4,0x8 gpurun -- $W
case_ map-gpu srun $HELD --gres=gpu:4 -n8 -c4 '--gpu-bind=map_gpu:0*2,1*2,2*2,3*2' gpurun -- $W
case_ two-a-gpu srun $HELD -n8 --ntasks-per-gpu=2 -m block:block gpurun -- $W
case_ one-a-gpu srun $HELD -n4 --ntasks-per-gpu=1 -m block:block gpurun -- $W
case_ three srun $HELD -n3 --gpus-per-task=1 -m block:block gpurun -- $W
case_ pairs srun $HELD -n2 --gpus-per-task=2 -m block:block gpurun -- $W
case_ script srun $HELD --gres=gpu:4 -n4 -c8 sh -c "CUDA_VISIBLE_DEVICES=\$SLURM_LOCALID exec gpurun -- $W"
case_ crowded srun $HELD --gres=gpu:4 -n4 --gpu-bind=closest -m block:block --cpu-bind=cores gpurun -- $W
case_ cpu-rank srun $HELD --gres=gpu:4 -n5 gpurun --cpu-ranks last:1 -- gpurun where

# The line that `plan` prints for this node, from a profile that gpurun has written here.
srun $HELD --gres=gpu:4 gpurun profile init -o site.toml
line() { gpurun plan --silence gpu-idle -p site.toml --json -n $2 -- $W >plan; case_ $1 sh -c "cat plan; ${3:-} $(grep -oP '"launch_line":"\K[^"]+' plan)"; }
line line-in-job 12 SLURM_JOB_ID=${HELD#*=}
scancel "${HELD#*=}"
line line-four 4
line line-twelve 12
line line-three 3

# The last line that trials would run in a job, whose own request srun inherits.
echo "gpurun trials --dry-run --try='-n 4' -- $W | sed -n 's/^  [\$] //p' | tail -1 | sh -x" >trial
case_ trial-batch sh -c 'sbatch -Q -W -o out -n2 -c8 --gpus-per-task=1 --gres-flags=enforce-binding --wrap "sh trial"; cat out'
case_ trial-salloc salloc -Q -n2 -c8 --gpus-per-task=1 --gres-flags=enforce-binding sh trial </dev/null
case_ trial-whole salloc -Q -N1 --exclusive --gres=gpu:4 --hint=nomultithread sh trial </dev/null

case_ visible-all srun -n4 -c8 --gres=gpu:4 gpurun --visible all -- $W
case_ per-task srun -n4 -c8 --gpus-per-task=1 --mem-bind=local gpurun -- $W
case_ eight srun -n8 -c4 --gres=gpu:4 gpurun --mem-bind bind -- $W
case_ listed srun -n4 -c8 --gres=gpu:4 --cpu-bind=map_cpu:24,8,16,0 gpurun -- $W
case_ closest srun -n8 -c4 -m block:cyclic --gres=gpu:4 --gpu-bind=closest gpurun -- $W
case_ part srun -n2 -c4 --gres=gpu:2 --gres-flags=enforce-binding gpurun -- $W
WAIT="$W; touch /run/placed.\$\$; wait-until '[ \$(ls /run/placed.* | wc -l) = 4 ]'"
case_ two-steps bash -c 'for step in 1 2; do srun -n2 -c4 --gres=gpu:2 --gres-flags=enforce-binding gpurun -- sh -c "$0" & done; wait' "$WAIT"
batch() { case_ "$1" bash -c 'sbatch -Q -W -o /run/out -n4 -c8 --gres=gpu:4 --wrap "$0"; cat /run/out' "$2"; }
PATH=/host$(cat $OLDPWD/mps-path):$PATH; cp $OLDPWD/client $OLDPWD/left .
MPS="srun -n8 -c4 --ntasks-per-gpu=2 --gpus=4 gpurun --mps -- client"
case_ mps sh -c "$MPS 8; left"
end_mps() { case_ "$1" sh -c ": >$1; $MPS stay >>$1 2>&1 & wait-until '[ \$(grep -c ^client $1) = 8 ]'; $2; wait; cat $1; left"; }
end_mps mps-scancel "scancel --user root"
end_mps mps-killed "kill -KILL \$(grep -oP 'pid=\K\d+' mps-killed)"
WATCHED="srun -n2 -c8 --gres=gpu:2 --gres-flags=enforce-binding gpurun --watch-interval 1 --watch-log"
case_ watch-signal sh -c "$WATCHED signalled.{rank}.log -- signalled & wait-until test -e ready.0 -a -e ready.1; kill -USR1 \$!; wait \$!; echo status \$?"
case_ watch-killed sh -c "SLURM_KILL_BAD_EXIT=1 $WATCHED killed.{rank}.log -- killed; echo watchers before \$(cat watchers); echo watchers \$(helpers | wc -l)"
GUARDED="srun -n2 -c8 --gres=gpu:2 --gres-flags=enforce-binding gpurun -q --stall-file progress --stall-timeout 8 --on-stall abort"
SUSPEND='job=$(squeue -h -o %i); scontrol suspend $job; wait-until "grep -qs 1 $(cat freezer)"; sleep 12; touch resumed; scontrol resume $job'
case_ watch-suspended sh -c "$GUARDED -- suspended & wait-until test -s progress -a -s freezer; $SUSPEND; wait \$!; echo status \$?"
case_ where-per-task srun -l -n4 -c8 --gres=gpu:4 --gpu-bind=map_gpu:0,1,2,3 gpurun where

echo "optional /run/gpurun.so path=/run/gpurun" >/run/slurm/plugstack.conf
FOUR="srun -n4 -c8 --gres=gpu:4"
case_ default $FOUR ./$W SLURM_LOCALID
case_ default-off $FOUR --gpurun=off ./$W SLURM_LOCALID GPURUN_MY_CPUS
case_ default-typed $FOUR gpurun --visible all -- $W
case_ default-wrapper $FOUR sh -c "CUDA_VISIBLE_DEVICES=\$((SLURM_LOCALID % 4)) exec $W"
case_ default-script srun -n4 -c8 --gres=gpu:4 --gpu-bind=map_gpu:0,1,2,3 sh -c "gpurun -- $W; true"
# Open MPI 5.0.7's mpirun can hang where its ranks end at once.
batch mpirun "mpirun -np 4 gpurun -- sh -c '$W && sleep 1'"
echo "placment = 1" >broken.toml
case_ default-broken env GPURUN_PROFILE=broken.toml $FOUR ./$W
"#;

/// A watched rank that ends with 7 once it gets USR1. Its child ignores that signal.
const SIGNALLED: &str = r#"
wait-until test -s signalled.$SLURM_PROCID.log || exit
trap '' USR1; sleep 600 &
trap 'echo got USR1; kill $!; exit 7' USR1
touch ready.$SLURM_PROCID
wait"#;

/// Two watched ranks, of which the second is killed. The first counts the watchers before that.
const KILLED: &str = r#"
wait-until test -s killed.0.log -a -s killed.1.log || exit
if [ $SLURM_PROCID = 0 ]; then helpers --watch-rank | wc -l >watchers; exec sleep 600; fi
wait-until test -s watchers
kill -KILL $$"#;

/// A rank that works until its job has been suspended and resumed, and then hangs. It names the file that shows its step frozen.
const SUSPENDED: &str = r#"
echo /sys/fs/cgroup$(sed 's/^0:://; s/.task_.*//' /proc/self/cgroup)/cgroup.freeze >freezer
until [ -e resumed ]; do echo >>progress; sleep 0.5; done
echo went on; exec sleep 600"#;

/// Each rank has cores of its own, all beside its GPUs, and `loads` are the GPUs' numbers of ranks, in ascending order.
#[track_caller]
fn assert_well_placed(output: &str, ranks: usize, loads: &[usize]) {
    let witnesses = records(output, "witness cpus=");
    assert!(witnesses.len() == ranks && !output.contains("warning ["), "{output}");
    let (mut cores, mut found) = (BTreeSet::new(), BTreeMap::new());
    for witness in witnesses {
        let devices = numbers(witness["devices"]);
        let gpus: Vec<_> = numbers(witness["CUDA_VISIBLE_DEVICES"]).iter().map(|&ordinal| devices[ordinal]).collect();
        let cpus = numbers(witness["cpus"]);
        assert!(cpus.iter().all(|cpu| gpus.contains(&(3 - cpu / 8))), "a rank is far:\n{output}");
        let own: BTreeSet<_> = cpus.iter().map(|cpu| cpu / 2).collect();
        assert!(own.into_iter().all(|core| cores.insert(core)), "a core is shared:\n{output}");
        gpus.into_iter().for_each(|gpu| *found.entry(gpu).or_insert(0) += 1);
    }
    assert_eq!(found.into_values().collect::<Vec<_>>(), loads, "{output}");
}

fn assert_the_plugin_works(case: &BTreeMap<&str, &str>) {
    let sorted = |name: &str, keys: &[&str]| {
        let witnesses = records(case[name], "witness ");
        let values = witnesses.iter().map(|witness| spaced(keys.iter().map(|key| witness.get(key).unwrap_or(&"-"))));
        values.collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>()
    };
    let placed = ["0 24-31 0,1,2,3", "1 16-23 0,1,2,3", "2 8-15 0,1,2,3", "3 0-7 0,1,2,3"];
    assert_eq!(sorted("default", &["SLURM_LOCALID", "cpus", "CUDA_VISIBLE_DEVICES"]), placed);
    assert_eq!(sorted("default-off", &["SLURM_LOCALID", "GPURUN_MY_CPUS"]), ["0 -", "1 -", "2 -", "3 -"]);
    assert_ne!(sorted("default-off", &["SLURM_LOCALID", "cpus"]), sorted("default", &["SLURM_LOCALID", "cpus"]));
    let keys = ["cpus", "CUDA_VISIBLE_DEVICES"];
    assert_eq!(sorted("default-typed", &keys), sorted("visible-all", &keys));
    assert_eq!(sorted("default-broken", &keys), sorted("default-off", &keys));
    assert_eq!(case["default-broken"].matches("warning [not-placed]").count(), 1, "{}", case["default-broken"]);
    assert!(!case["default"].contains("warning"), "{}", case["default"]);
}

#[test]
fn every_grant_ends_well_placed_under_a_current_slurm() {
    require!(needs::downloads());
    require!(needs::that(cfg!(target_arch = "x86_64"), "an x86-64 machine, whose programs the twin runs"));
    require!(needs::programs("qemu-system-x86_64 busybox cpio apt-get debootstrap"), needs::root());
    let sandbox = Sandbox::new();
    let mut tree = Tree::at(sandbox.path("tree"));
    (0..4).for_each(|gpu| _ = tree.nvidia(&format!("{gpu}1"), 3 - gpu as i32, gpu));
    std::fs::remove_dir_all(sandbox.path("tree/dev")).unwrap();
    tree.link("dev", "/dev").link("sys/devices/system", "/sys/devices/system");
    sandbox.build("cc -static", "witness", "witness").copy_gpurun().copy_tools().write("cases", SCRIPT);
    sandbox.script("signalled", SIGNALLED).script("killed", KILLED).script("suspended", SUSPENDED);
    let Some(mps) = needs::mps() else { return };
    sandbox.script("client", mps::CLIENT).script("left", mps::LEFT).write("mps-path", mps.replace(':', ":/host"));
    plugins::build_for_slurm(&sandbox);
    let ran = sandbox.run(&format!(
        r#"set -o pipefail
        {} "$REPOSITORY/tests/testbed/twin-current" cases | tee '{}/twin-current.log'"#,
        plugins::choice_of_debian(),
        env!("CARGO_TARGET_TMPDIR"),
    ));
    assert!(!ran.ok().contains("FAILED") && !ran.out.contains("gave up"), "{}", ran.out);
    let case: BTreeMap<_, _> = ran.out.split("== ").filter_map(|section| section.split_once('\n')).collect();

    for name in [
        "mask-gpu", "one-a-gpu", "script", "line-four", "default-wrapper", "default-script", "per-task", "listed",
        "two-steps", "mpirun", "trial-whole",
    ] {
        assert_well_placed(case[name], 4, &[1; 4]);
    }
    for name in ["map-gpu", "two-a-gpu", "eight", "closest"] {
        assert_well_placed(case[name], 8, &[2; 4]);
    }
    for name in ["trial-batch", "trial-salloc"] {
        assert_well_placed(case[name], 4, &[2; 2]);
        assert_has(case[name], &["--gpus-per-node=2 -c 4 gpurun"]);
    }
    assert_well_placed(case["three"], 3, &[1; 3]);
    assert_well_placed(case["pairs"], 2, &[1; 4]);
    assert_well_placed(case["part"], 2, &[1; 2]);
    assert_eq!(case["crowded"].matches("warning").count(), 1, "{}", case["crowded"]);
    assert_has(case["crowded"], &["[gpu-shared]", "local ranks 0-3"]);

    ["mps", "mps-scancel", "mps-killed"].into_iter().for_each(|name| mps::assert_served(case[name], 8, 4));

    ["line-in-job", "line-four", "line-twelve"].into_iter().for_each(|name| assert_as_previewed(case[name]));
    // This line asks for three GPUs of the four, and Slurm chooses which.
    assert_well_placed(case["line-three"], 3, &[1; 3]);
    for witness in records(case["line-three"], "witness cpus=") {
        assert_eq!((numbers(witness["cpus"]).len(), numbers(witness["devices"]).len()), (4, 3), "{witness:?}");
    }
    assert_the_plugin_works(&case);
    assert_eq!(case["watch-signal"].matches("got USR1").count(), 2, "{}", case["watch-signal"]);
    assert_has(case["watch-signal"], &["status 7"]);
    assert_has(case["watch-killed"], &["task 1: Killed", "watchers before 2", "watchers 0"]);
    assert_eq!(case["watch-suspended"].matches("went on").count(), 2, "{}", case["watch-suspended"]);
    assert_has(case["watch-suspended"], &["warning [stalled]", "status 143"]);

    let audit = |name| sandbox.write("log", case[name]).run("gpurun audit --json log").findings();
    assert_eq!((&*audit("cpu-rank"), &*audit("where-per-task")), ("", "gpu-far:4"));
}
