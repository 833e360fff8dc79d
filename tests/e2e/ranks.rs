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
    let (sandbox, cpus) = (Sandbox::new(), our_cpus());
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

/// Lines of bash that start `line` as each of a Slurm step's ranks, with `$r` its number, and look at that job.
fn look_at(ranks: usize, line: &str, options: &str) -> String {
    format!(
        r#"export GPURUN_SYSROOT=$PWD/t GPURUN_MEET=never; job=$$; pids=()
        for r in $(seq 0 {last}); do
            SLURM_JOB_ID=$job SLURM_STEP_ID=0 SLURM_LOCALID=$r SLURM_PROCID=$r SLURM_NODEID=0 SLURM_STEP_NUM_TASKS={ranks} \
                SLURM_GTIDS=$(seq -s, 0 {last}) SLURM_CPUS_ON_NODE=$(nproc) r=$r {line} >/dev/null 2>&1 & pids+=($!)
        done
        trap 'kill ${{pids[@]}}' EXIT; sleep 1.5; {options} gpurun ranks --job $job ${{AS:---json}}"#,
        last = ranks - 1
    )
}

fn codes(ran: &Ran) -> String {
    let codes = spaced(items(&ran.json()["findings"]).map(|it| text(&it["code"])));
    ran.exits((!codes.is_empty()).into());
    codes
}

fn column(report: &Value, pointer: &str) -> String {
    spaced(items(&report["ranks"]).map(|rank| text(rank.pointer(pointer).unwrap_or(&Value::Null))))
}

const ONE_THREAD: &str = "gpurun -q --cores 1 -- ./use-gpu ./spin 60";

#[test]
fn a_sound_job_is_shown_and_draws_no_finding() {
    require!(needs::two_cpus());
    let sandbox = amd_node();
    let ran = sandbox.run(&look_at(2, ONE_THREAD, ""));
    let columns = ["/rank", "/command", "/placed", "/busy_threads", "/gpus/0/index", "/gpus/0/load", "/gpus/0/memory"];
    let expected = ["0 1", "spin 60 spin 60", "true true", "1 1", "0 1", "87 -", "2147483648 2147483648"];
    assert_eq!((codes(&ran), columns.map(|it| column(&ran.json(), it))), (String::new(), expected.map(String::from)));
    let table = sandbox.run(&look_at(2, "gpurun -q -- ./use-gpu sleep 60", "AS=--sysroot=t;"));
    assert_has(table.quiet(), &["sleep 60", "0 (87 %, 2.0 GiB)", "2 ranks on ", ": no findings."]);
}

#[test]
fn each_fault_draws_its_finding_and_no_other() {
    require!(needs::two_cpus());
    let (sandbox, cpus) = (amd_node(), our_cpus());
    let first = cpus[0];
    for (ranks, line, expected) in [
        (2, format!("gpurun -q --cores 1 -- taskset -c {first} ./use-gpu ./spin 60"), "cores-left"),
        (1, "gpurun -q --cores 1 -e OMP_NUM_THREADS=8 -- ./use-gpu ./spin 60".into(), "threads-crowded"),
        (2, "gpurun -q -- env ROCR_VISIBLE_DEVICES=0 ./use-gpu sleep 60".into(), "gpu-other"),
        // Without gpurun.
        (2, format!("OMP_NUM_THREADS=1 taskset -c {first} ./spin 60"), "cores-shared"),
        (2, "SLURM_GPUS_ON_NODE=2 ./use-gpu sleep 60".into(), "gpu-shared"),
        (1, format!("OMP_NUM_THREADS=1 ROCR_VISIBLE_DEVICES=1 taskset -c {first} ./use-gpu ./spin 60"), "gpu-far"),
    ] {
        let ran = sandbox.run(&format!("rm -rf t/sys/class/kfd/kfd/proc/[0-9]*\n{}", look_at(ranks, &line, "")));
        assert_eq!(codes(&ran), expected, "{line}\n{}", ran.out);
    }
}

#[test]
fn another_jobs_process_on_the_gpu_is_named() {
    let sandbox = amd_node();
    let stranger = "SLURM_JOB_ID=1 ROCR_VISIBLE_DEVICES=0 ./use-gpu sleep 9 & pids+=($!); sleep 0.5;";
    let ran = sandbox.run(&look_at(1, "gpurun -q --gpu-map 0 -- ./use-gpu sleep 60", stranger));
    assert_eq!(codes(&ran), "gpu-busy");
    assert_has(&ran.out, &["rank 0 shares GPU 0 with process", "(sleep)"]);
}

#[test]
fn after_the_grace_period_an_untouched_gpu_is_unused_unless_it_cannot_be_seen() {
    let sandbox = amd_node();
    let look = "gpurun ranks --json --pid $! --sysroot t";
    let ran = sandbox.run(&format!(
        "gpurun -q --sysroot t -- sleep 60 & trap 'kill $!' EXIT; sleep 1; {look} >early; sleep 29; ! {look} >late
        rm -r t/sys/class/kfd/kfd/proc; {look}"
    ));
    assert_has(&sandbox.read("early"), &[r#""gpus":[]"#, r#""findings":[]"#]);
    assert_has(&sandbox.read("late"), &[r#""code":"gpu-unused""#]);
    assert_eq!((codes(&ran), column(&ran.json(), "/gpus")), (String::new(), "-".into()));
}

#[test]
fn the_real_nvml_tells_who_is_on_which_gpu() {
    require!(CUDA_535.is_ready());
    let bed = Bed::new(CUDA_535, |root| nodes::nvidia("nvidia-eight", root));
    let on = |gpu: usize| {
        let file = format!("t/proc/driver/nvidia/gpus/{}/processes", bed.node.addresses[gpu]);
        bed.run(&format!(
            "gpurun -q --gpu-map 5 -- sleep 60 & trap 'kill $!; rm {file}' EXIT; echo $! 3000000000 >{file}; sleep 1
            gpurun ranks --json --pid $!"
        ))
    };
    let (right, wrong) = (on(5), on(2));
    assert_eq!(
        [codes(&right), column(&right.json(), "/gpus/0/index"), column(&right.json(), "/gpus/0/memory")],
        ["", "5", "3000000000"]
    );
    assert_eq!([codes(&wrong), column(&wrong.json(), "/gpus/0/index")], ["gpu-other", "2"]);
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
    let ran = sandbox.run("sleep 60 & trap 'kill $!' EXIT; mkdir -p t/proc/$!; mv info t/proc/$!/fdinfo; gpurun ranks --json --sysroot t --pid $!");
    assert_eq!(column(&ran.json(), "/gpus"), r#"[{"index":1,"load":0,"memory":4194304}]"#);
}

#[test]
fn a_process_or_a_job_that_is_not_there() {
    let sandbox = Sandbox::new();
    sandbox.run("gpurun ranks --pid 4194305").refused(125, &["no process 4194305"]);
    assert_has(sandbox.run("gpurun ranks --job nosuch").quiet(), &["No ranks of yours"]);
}
