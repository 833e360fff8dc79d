//! Slurm with real cpuset and device cgroups, on an emulated node of 64 cores. One boot serves all cases.

use std::collections::BTreeMap;

use crate::support::needs::{self, require};
use crate::support::tree::{GCD_HOMES, Tree};
use crate::support::{GPURUN, Sandbox, assert_has, items, numbers, records, spaced, text};

const SCRIPT: &str = r#"
cd "$(dirname "$1")"
export GPURUN_SYSROOT=$PWD/tree PATH=$PWD:$PATH OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export WAIT_LIMIT=150 WAIT_PAUSE=1
W="witness SLURM_LOCALID ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES CUDA_VISIBLE_DEVICES OMP_NUM_THREADS"
case_() { echo "== $1"; echo "at $SECONDS s"; shift; timeout 150 "$@" 2>&1 || echo "FAILED with $?"; }

case_ by-node srun -n8 -c7 --gres=gpu:8 gpurun -- $W
case_ per-task srun -n8 -c7 --gpus-per-task=1 --mem-bind=local gpurun --report -- $W
case_ sixteen srun -n16 -c4 --gres=gpu:8 gpurun --mem-bind bind -- $W
case_ part srun -n2 -c4 --gres=gpu:2 gpurun -- $W
# Each rank waits until all four have been placed, so the steps are sure to overlap.
WAIT="$W; touch /run/placed.\$\$; wait-until '[ \$(ls /run/placed.* | wc -l) = 4 ]'"
case_ two-steps bash -c 'for step in 1 2; do srun -n2 -c4 --gres=gpu:2 gpurun -- sh -c "$0" & done; wait' "$WAIT"
case_ mpirun bash -c 'sbatch -Q -W -o /run/out -n8 -c8 --gres=gpu:8 --wrap "$0"; cat /run/out' \
    "mpirun.openmpi -np 8 gpurun -- $W"
case_ lumi srun -n8 -c8 --gres=gpu:8 --cpu-bind=map_cpu:49,57,17,25,1,9,33,41 gpurun -p lumi -- $W
case_ frontier srun -n8 -c7 --gpus-per-task=1 --gpu-bind=closest gpurun -p frontier -- $W

case_ where-per-task srun -l -n8 -c7 --gpus-per-task=1 gpurun where
case_ where-closest srun -n8 -c4 -m block:block --gres=gpu:8 --gpu-bind=closest gpurun where
case_ where-wrapper srun -n8 -c7 --gres=gpu:8 sh -c 'ROCR_VISIBLE_DEVICES=$((3-SLURM_LOCALID)) exec gpurun where'
case_ where-gpurun srun -n8 -c7 --gres=gpu:8 gpurun -- gpurun where
case_ doctor env -u GPURUN_SYSROOT gpurun doctor --json
case_ watch env -u GPURUN_SYSROOT "$PWD/grow-in-cgroup" /run/cgroup2/job /run/watch.log

# As an ordinary user, whom Yama allows to attach to nothing but descendants.
echo 1 >/proc/sys/kernel/yama/ptrace_scope; mkdir -m 777 /run/user
NOBODY="setpriv --reuid 65534 --regid 65534 --clear-groups env -C /run/user -u GPURUN_SYSROOT TMPDIR=/run/user"
case_ yama $NOBODY "$PWD/hang-under-yama"

start_slurm 48-63 48-63 16-31 16-31 0-15 0-15 32-47 32-47
case_ closest-block srun -n8 -c8 -m block:block --gres=gpu:8 --gpu-bind=closest gpurun -- $W
case_ closest-cyclic srun -n16 -c4 -m block:cyclic --gres=gpu:8 --gpu-bind=closest gpurun -- $W

# The lines that `plan` prints, as printed. Frontier and LUMI keep the first core of each L3 group.
line() { gpurun plan --json -p $2 --node ex235a ${3:-} -- $W >/run/plan; case_ $1 sh -c "cat /run/plan; $(grep -oP '"launch_line":"\K[^"]+' /run/plan)"; }
PAWSEY_CLUSTER=setonix line line-setonix setonix
sed -i 's/^NodeName=n1/& CpuSpecList=0,8,16,24,32,40,48,56/' $SLURM_CONF
as_site() { sed -i "s/^ClusterName=.*/ClusterName=$1/" $SLURM_CONF; rm /run/slurm/state/clustername; start_slurm 48-55 56-63 16-23 24-31 0-7 8-15 32-39 40-47; }
as_site frontier
line line-frontier frontier
line line-idle-cores frontier "-n 4 --gpus-per-rank 2 --cores 3"
as_site lumi
line line-lumi lumi
"#;

/// Two of three ranks are guarded. `gpurun ranks` looks at all three, and then the stall file appears.
const HANG_UNDER_YAMA: &str = r#"
guarded="gpurun -q --stall-file out --stall-timeout 20 --on-stall abort --"
hang='exec hang $PMI_RANK 1'
mpirun.mpich -launcher fork -n 2 $guarded sh -c "$hang" : -n 1 sh -c "$hang" & job=$!
wait-until test -s ready.0 -a -s ready.1 -a -s ready.2
gpurun ranks --stacks --pid $job
touch out
! wait $job"#;

#[derive(Debug)]
struct Rank {
    cpus: Vec<usize>,
    policy: String,
    /// The NUMA node of a page that it touched.
    page: i32,
    /// The one GPU that ROCm would show it, out of those that its cgroup allows.
    gpu: usize,
    allowed: usize,
}

/// By local rank.
fn ranks(output: &str) -> Vec<Rank> {
    let mut witnesses = records(output, "witness cpus=");
    witnesses.sort_by_key(|it| it["SLURM_LOCALID"].parse::<usize>().unwrap());
    let rank = |witness: &BTreeMap<&str, &str>| {
        assert!(!witness.contains_key("CUDA_VISIBLE_DEVICES") && !witness.contains_key("HIP_VISIBLE_DEVICES"));
        let (cpus, devices) = (numbers(witness["cpus"]), numbers(witness["devices"]));
        assert_eq!(witness["OMP_NUM_THREADS"], cpus.len().to_string());
        let gpu = devices[witness["ROCR_VISIBLE_DEVICES"].parse::<usize>().unwrap()];
        Rank {
            cpus,
            gpu,
            allowed: devices.len(),
            policy: witness["policy"].into(),
            page: witness["page"].parse().unwrap(),
        }
    };
    witnesses.iter().map(rank).collect()
}

#[track_caller]
fn assert_well_placed(output: &str, count: usize, least_cores: usize, gpus: usize) -> Vec<Rank> {
    let ranks = ranks(output);
    assert_eq!(ranks.len(), count, "{output}");
    let (mut cores, mut loads) = (BTreeMap::new(), BTreeMap::new());
    for rank in &ranks {
        let home = GCD_HOMES[rank.gpu];
        assert!(rank.cpus.iter().all(|&cpu| cpu as i32 / 16 == home) && rank.page == home, "far: {rank:?}\n{output}");
        assert!(rank.cpus.len() >= least_cores, "{output}");
        assert!(rank.cpus.iter().all(|cpu| cores.insert(cpu, ()).is_none()), "a core is shared:\n{output}");
        *loads.entry(rank.gpu).or_insert(0) += 1;
    }
    assert_eq!(loads.into_values().collect::<Vec<_>>(), vec![count / gpus; gpus], "{output}");
    ranks
}

/// `output` has a plan as JSON, and then the witnesses of its launch line.
#[track_caller]
pub(crate) fn assert_as_previewed(output: &str) {
    let plan: serde_json::Value =
        serde_json::from_str(output.lines().find(|line| line.starts_with('{')).unwrap()).unwrap();
    let shown = items(&plan["ranks"]).map(|rank| {
        (text(&rank["cpus"]), items(&rank["gpus"]).map(|gpu| gpu["index"].as_u64().unwrap() as usize).collect())
    });
    let mut shown: Vec<(_, Vec<_>)> = shown.collect();
    let launched = |witness: &BTreeMap<&str, &str>| {
        let list = witness.get("ROCR_VISIBLE_DEVICES").or(witness.get("CUDA_VISIBLE_DEVICES")).unwrap();
        let devices = numbers(witness["devices"]);
        (witness["cpus"].to_owned(), numbers(list).iter().map(|&ordinal| devices[ordinal]).collect())
    };
    let mut launched: Vec<(_, Vec<_>)> = records(output, "witness cpus=").iter().map(launched).collect();
    shown.sort();
    launched.sort();
    assert_eq!(launched, shown, "{output}");
    assert!(!output.contains("warning ["), "{output}");
}

#[test]
fn ranks_are_placed_and_audited_under_real_cgroups() {
    require!(needs::downloads());
    require!(needs::that(cfg!(target_arch = "x86_64"), "an x86-64 machine, whose programs the twin runs"));
    require!(
        needs::programs("qemu-system-x86_64 busybox cpio apt-get slurmd srun mpirun.openmpi mpirun.mpich eu-stack"),
        needs::hwloc()
    );
    let sandbox = Sandbox::new();
    let mut tree = Tree::at(sandbox.path("tree"));
    tree.link("dev", "/dev").link("sys/devices", "/sys/devices").link("sys/bus", "/sys/bus");
    (0..8).for_each(|gpu| _ = tree.kfd((0xc1 + 4 * gpu) << 8));
    sandbox
        .build("cc -static", "witness", "witness")
        .build("cc -static", "grow", "grow")
        .build("cc", "hang", "hang")
        .script("hang-under-yama", HANG_UNDER_YAMA)
        .copy_gpurun()
        .copy_tools()
        .write("cases", SCRIPT);
    let ran = sandbox.run(&format!(
        r#"strip '{GPURUN}-probe' -o gpurun-probe
        chmod a+rx .
        cp "$REPOSITORY/tests/testbed/grow-in-cgroup" .
        set -o pipefail; TWIN_CACHE='{0}/twin-kernel' "$REPOSITORY/tests/testbed/twin" cases | tee '{0}/twin.log'"#,
        env!("CARGO_TARGET_TMPDIR")
    ));
    assert!(!ran.ok().contains("FAILED") && !ran.out.contains("gave up"), "{}", ran.out);
    let case: BTreeMap<_, _> = ran.out.split("== ").filter_map(|section| section.split_once('\n')).collect();

    for (name, count, cores, gpus) in [
        ("by-node", 8, 7, 8),
        ("part", 2, 4, 2),
        ("two-steps", 4, 4, 4),
        ("mpirun", 8, 8, 8),
        ("lumi", 8, 1, 8),
        ("frontier", 8, 7, 8),
    ] {
        assert_well_placed(case[name], count, cores, gpus);
        assert!(!case[name].contains("warning"), "{name}: {}", case[name]);
    }
    assert_eq!(spaced(ranks(case["lumi"]).iter().map(|rank| rank.cpus[0])), "49 57 17 25 1 9 33 41");
    assert_eq!(spaced(ranks(case["frontier"]).iter().map(|rank| rank.gpu)), "4 5 2 3 6 7 0 1");

    // Slurm's memory binding follows the ranks that move, and gpurun's own takes hold.
    let bound_by_slurm = assert_well_placed(case["per-task"], 8, 7, 8);
    let bound_by_gpurun = assert_well_placed(case["sixteen"], 16, 4, 8);
    for rank in bound_by_slurm.iter().chain(&bound_by_gpurun) {
        assert_eq!(rank.policy, format!("bind:{}", GCD_HOMES[rank.gpu]));
    }
    assert_eq!(case["per-task"].matches("warning").count(), 1, "{}", case["per-task"]);
    assert_has(case["per-task"], &["[peers-hidden]"]);

    for (name, count, cores) in [("closest-block", 8, 8), ("closest-cyclic", 16, 4)] {
        assert!(assert_well_placed(case[name], count, cores, 8).iter().all(|rank| rank.allowed == 2), "{}", case[name]);
    }

    for name in ["line-setonix", "line-frontier", "line-idle-cores", "line-lumi"] {
        assert_as_previewed(case[name]);
    }

    let audit = |name| sandbox.write("log", case[name]).run("gpurun audit --json log").findings();
    assert_eq!(audit("where-per-task"), "gpu-far:6");
    assert_eq!(audit("where-closest"), "gpu-shared:4 gpu-idle:4");
    assert_has(&audit("where-wrapper"), &["no-gpu:4"]);
    assert_eq!((&*audit("where-gpurun"), &*audit("per-task")), ("", ""));

    assert_has(case["doctor"], &[r#""check":"hwloc","status":"ok","detail":"agrees on 64 cores"#]);
    assert_has(
        &spaced(case["yama"].split_whitespace()),
        &[
            "rank 0: main > exchange_halo > sleep rank 1: main > write_checkpoint > pause",
            "rank 2: no stack With kernel.yama.ptrace_scope=1, only its own watcher may attach",
            "stacks: rank 0: main > exchange_halo > sleep",
            "stacks: rank 1: main > write_checkpoint > pause",
        ],
    );
    crate::watch::assert_saw_the_kill(case["watch"]);
}
