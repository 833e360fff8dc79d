//! `gpurun ranks`, on real processes. Their use of GPUs comes from generated driver files, and from the real NVML.

use serde_json::Value;

use crate::runtimes::bed::{Bed, CUDA_535};
use crate::runtimes::nodes;
use crate::support::needs::{self, require};
use crate::support::tree::Tree;
use crate::support::{Ran, Sandbox, assert_has, items, our_cpus, spaced, text};

/// A node of this machine's CPUs in two halves, each with an AMD GPU, and the programs `spin` and `use-gpu`. The latter runs
/// its arguments with a queue and 2 GiB on the first GPU that it is shown, as ROCr would. KFD's ids are 100 and 101.
pub(crate) fn amd_node() -> Sandbox {
    let sandbox = Sandbox::new();
    let cpus = our_cpus();
    let middle = cpus[cpus.len() / 2];
    let mut tree = Tree::at(sandbox.path("t"));
    tree.cpus(&[middle, cpus[cpus.len() - 1] + 1 - middle], 0, 1).amd("01", 0, 1).amd("02", 1, 1);
    for (node, id) in [0, 100, 101].into_iter().enumerate() {
        tree.file(&format!("sys/class/kfd/kfd/topology/nodes/{node}/gpu_id"), id);
    }
    tree.file("sys/class/kfd/kfd/proc/README", "").file("sys/bus/pci/devices/0000:01:00.0/gpu_busy_percent", 87);
    let kfd = sandbox.path("t/sys/class/kfd/kfd/proc").display().to_string();
    sandbox.build("cc -fopenmp", "spin", "spin").script(
        "use-gpu",
        &format!(
            r#"list=${{ROCR_VISIBLE_DEVICES:-0}}; id=$((100 + ${{list%%,*}})); mkdir -p {kfd}/$$/queues/0
            echo $id >{kfd}/$$/queues/0/gpuid; echo 2147483648 >{kfd}/$$/vram_$id; exec "$@""#
        ),
    );
    sandbox
}

/// `started PID` waits until that process has become `sleep`, or a `spin` that is at work.
const STARTED: &str = r#"started() { wait-until "[ -e ready.$1 ] || grep -qx sleep /proc/$1/comm"; }"#;

/// Lines of bash that start `line` as each of a Slurm step's ranks, and wait until they are at work. Their job is `$job`.
/// The processes in `pids` are ended with the script.
fn start(ranks: usize, line: &str) -> String {
    let last = ranks - 1;
    format!(
        r#"{STARTED}; export GPURUN_SYSROOT=$PWD/t GPURUN_MEET=never; job=$$; pids=()
        rm -f ready.*; trap 'kill ${{pids[@]}}; wait' EXIT
        for r in $(seq 0 {last}); do
            SLURM_JOB_ID=$job SLURM_STEP_ID=0 SLURM_LOCALID=$r SLURM_PROCID=$r SLURM_NODEID=0 SLURM_STEP_NUM_TASKS={ranks} \
                SLURM_GTIDS=$(seq -s, 0 {last}) SLURM_CPUS_ON_NODE=$(nproc) {line} >/dev/null 2>&1 & pids+=($!)
        done
        for pid in ${{pids[@]}}; do started $pid; done"#
    )
}

/// The report, as JSON, on a job of so many `ranks` that each run `line`.
fn look_at(sandbox: &Sandbox, ranks: usize, line: &str) -> Ran {
    sandbox.run(&format!("{}\ngpurun ranks --job $job --json", start(ranks, line)))
}

/// Less `cores-busy`, which other tests cause by running at the same time.
fn codes(ran: &Ran) -> String {
    let codes: Vec<_> = items(&ran.json()["findings"]).map(|it| text(&it["code"])).collect();
    ran.exits((!codes.is_empty()).into());
    spaced(codes.into_iter().filter(|code| code != "cores-busy"))
}

fn column(report: &Value, pointer: &str) -> String {
    spaced(items(&report["ranks"]).map(|rank| text(rank.pointer(pointer).unwrap_or(&Value::Null))))
}

#[test]
fn a_sound_job_is_shown_and_draws_no_finding() {
    require!(needs::two_cpus());
    let sandbox = amd_node();
    let ran = look_at(&sandbox, 2, "gpurun -q --cores 1 -- ./use-gpu ./spin 600");
    assert_eq!(codes(&ran), "");
    for (pointer, expected) in [
        ("/rank", "0 1"),
        ("/command", "spin 600 spin 600"),
        ("/placed", "true true"),
        ("/busy_threads", "1 1"),
        ("/gpus/0/index", "0 1"),
        ("/gpus/0/load", "87 -"),
        ("/gpus/0/memory", "2147483648 2147483648"),
    ] {
        assert_eq!(column(&ran.json(), pointer), expected, "{pointer}");
    }
    let idle_job = start(2, "gpurun -q -- ./use-gpu sleep 600");
    let table = sandbox.run(&format!("{idle_job}\ngpurun ranks --job $job --sysroot=t"));
    assert_has(table.quiet(), &["sleep 600", "0 (87 %, 2.0 GiB)", "2 ranks on ", ": no findings."]);
}

#[test]
fn each_fault_draws_its_finding_and_no_other() {
    require!(needs::two_cpus());
    let sandbox = amd_node();
    let first = our_cpus()[0];
    for (ranks, line, expected) in [
        (2, format!("gpurun -q --cores 1 -- taskset -c {first} ./use-gpu ./spin 600"), "cores-left"),
        (1, "gpurun -q --cores 1 -e OMP_NUM_THREADS=8 -- ./use-gpu ./spin 600".into(), "threads-crowded"),
        (2, "gpurun -q -- env ROCR_VISIBLE_DEVICES=0 ./use-gpu sleep 600".into(), "gpu-other"),
        // Without gpurun.
        (2, format!("OMP_NUM_THREADS=1 taskset -c {first} ./spin 600"), "cores-shared"),
        (2, "SLURM_GPUS_ON_NODE=2 ./use-gpu sleep 600".into(), "gpu-shared"),
        (1, format!("OMP_NUM_THREADS=1 ROCR_VISIBLE_DEVICES=1 taskset -c {first} ./use-gpu ./spin 600"), "gpu-far"),
    ] {
        sandbox.run("rm -rf t/sys/class/kfd/kfd/proc/[0-9]*").ok();
        let ran = look_at(&sandbox, ranks, &line);
        assert_eq!(codes(&ran), expected, "{line}\n{}", ran.out);
    }
}

#[test]
fn another_jobs_process_on_the_gpu_is_named() {
    let sandbox = amd_node();
    let job = start(1, "gpurun -q --gpu-map 0 -- ./use-gpu sleep 600");
    let ran = sandbox.run(&format!(
        "{job}
        SLURM_JOB_ID=1 ROCR_VISIBLE_DEVICES=0 ./use-gpu sleep 600 & pids+=($!); started $!
        gpurun ranks --job $job --json"
    ));
    assert_eq!(codes(&ran), "gpu-busy");
    assert_has(&ran.out, &["rank 0 shares GPU 0 with process", "(sleep)"]);
}

#[test]
fn another_jobs_processes_on_the_ranks_core_are_found() {
    let sandbox = amd_node();
    let on_one_cpu = format!("OMP_NUM_THREADS=1 taskset -c {} ./spin 600", our_cpus()[0]);
    let ran = sandbox.run(&format!(
        "{}
        for _ in 1 2 3 4; do SLURM_JOB_ID=1 {on_one_cpu} >/dev/null & pids+=($!); started $!; done
        gpurun ranks --job $job",
        start(1, &on_one_cpu)
    ));
    assert_has(ran.exits(1), &["[cores-busy] rank 0 gets only ", "another job runs there: process ", "1 finding."]);
}

#[test]
fn pages_that_a_ranks_processes_share_count_once() {
    require!(needs::programs("python3"));
    let sandbox = Sandbox::new();
    let job = [
        "import os, sys, time",
        "shared = b'x' * (200 << 20)",
        "for _ in range(3):",
        "    if os.fork() == 0:",
        "        own = b'x' * (20 << 20)",
        "        open(f'ready.{os.getpid()}', 'w')",
        "        break",
        "while not os.path.exists('enough'): time.sleep(0.1)",
    ];
    let ran = sandbox.write("job.py", job.join("\n")).run(
        "python3 job.py & trap 'touch enough' EXIT
        wait-until '[ $(ls | grep -c ^ready) = 3 ]'; gpurun ranks --json --pid $!",
    );
    let mebibytes = ran.json()["ranks"][0]["memory"].as_u64().unwrap() >> 20;
    assert!((260..300).contains(&mebibytes), "{mebibytes}");
}

#[test]
fn gpu_use_that_cannot_be_seen_is_unknown_and_not_none() {
    let sandbox = amd_node();
    let look = "gpurun ranks --pid $! --sysroot t";
    let ran = sandbox.run(&format!(
        r#"{STARTED}; gpurun -q --sysroot t -- sleep 600 & trap 'kill $!' EXIT; started $!
        {look} --json >seen
        rm -r t/sys/class/kfd/kfd/proc; {look} >text; {look} --json"#
    ));
    assert_has(&sandbox.read("seen"), &[r#""gpus":[]"#, r#""findings":[]"#]);
    assert_has(&sandbox.read("text"), &["no findings, but GPU use is unknown: the driver does not show"]);
    assert_eq!(codes(&ran), "");
    assert_eq!(column(&ran.json(), "/gpus"), "-");
}

#[test]
fn the_real_nvml_tells_who_is_on_which_gpu() {
    require!(CUDA_535.is_ready());
    let bed = Bed::new(CUDA_535, |root| nodes::nvidia("nvidia-eight", root));
    let on = |gpu: usize| {
        let file = format!("t/proc/driver/nvidia/gpus/{}/processes", bed.node.addresses[gpu]);
        bed.run(&format!(
            "{STARTED}; gpurun -q --gpu-map 5 -- sleep 600 & trap 'kill $!; rm {file}' EXIT
            echo $! 3000000000 >{file}; started $!
            gpurun ranks --json --pid $!"
        ))
    };
    let right = on(5);
    assert_eq!(codes(&right), "");
    assert_eq!(column(&right.json(), "/gpus/0/index"), "5");
    assert_eq!(column(&right.json(), "/gpus/0/memory"), "3000000000");
    let wrong = on(2);
    assert_eq!(codes(&wrong), "gpu-other");
    assert_eq!(column(&wrong.json(), "/gpus/0/index"), "2");
}

#[test]
fn intels_fdinfo_is_counted_once_for_each_client() {
    let sandbox = Sandbox::new();
    Tree::at(sandbox.path("t")).cpus(&[our_cpus().pop().unwrap() + 1], 0, 1).intel("01", 0, 1).intel("02", 0, 1);
    let client = |bus, id, worked, memory| {
        format!(
            "drm-client-id:\t{id}\ndrm-pdev:\t0000:{bus}:00.0\ndrm-total-local0:\t{memory}\ndrm-engine-compute:\t{worked} ns\ndrm-engine-capacity-compute:\t4\n"
        )
    };
    sandbox
        .write("info/5", client("01", 7, 0, "0"))
        .write("info/6", client("02", 8, 900, "4 MiB"))
        .write("info/7", sandbox.read("info/6"));
    let ran = sandbox.run("sleep 600 & trap 'kill $!' EXIT; mkdir -p t/proc/$!; mv info t/proc/$!/fdinfo; gpurun ranks --json --sysroot t --pid $!");
    assert_eq!(column(&ran.json(), "/gpus"), r#"[{"index":1,"load":0,"memory":4194304}]"#);
}

#[test]
fn a_card_that_sleeps_under_xe_is_not_woken_for_its_fdinfo() {
    let sandbox = Sandbox::new();
    let mut tree = Tree::at(sandbox.path("t"));
    tree.cpus(&[our_cpus().pop().unwrap() + 1], 0, 1).intel("01", 0, 1);
    let card = "sys/bus/pci/devices/0000:01:00.0";
    tree.link(&format!("{card}/driver"), "../../drivers/xe").link("process/fd/5", "/dev/dri/renderD128");
    tree.file("process/fdinfo/5", "drm-client-id:\t7\ndrm-pdev:\t0000:01:00.0\ndrm-cycles-ccs:\t900");
    let mut gpus = |status| {
        tree.file(&format!("{card}/power/runtime_status"), status);
        let ran = sandbox.run(
            "sleep 600 & trap 'kill $!' EXIT; mkdir -p t/proc; cp -a t/process t/proc/$!; gpurun ranks --json --sysroot t --pid $!",
        );
        column(&ran.json(), "/gpus/0/index")
    };
    assert_eq!([gpus("active"), gpus("suspended")], ["0", "-"]);
}

#[test]
fn a_process_or_a_job_that_is_not_there() {
    let sandbox = Sandbox::new();
    sandbox.run("gpurun ranks --pid 4194305").refused(125, &["no process 4194305"]);
    assert_has(sandbox.run("gpurun ranks --job nosuch").quiet(), &["No ranks of yours"]);
}
