//! `gpurun where`, and `gpurun audit` on its lines.

use crate::support::needs::{self, require};
use crate::support::{Sandbox, assert_has, items, our_cpus, records, spaced, text};

/// `rank N CPU [VARIABLES] [gpurun …]` prints the line of rank N of four, two to a node, as Slurm would label it.
fn node() -> (Sandbox, String) {
    let (sandbox, cpus) = (Sandbox::with_gpus(), our_cpus());
    let preamble = format!(
        r#"export GPURUN_SYSROOT=t; low={} high={}
        rank() {{
            n=$1 cpu=$2; shift 2
            SLURM_PROCID=$n SLURM_LOCALID=$((n % 2)) SLURM_GTIDS=0,1 SLURM_STEP_NUM_TASKS=4 SLURM_GPUS_ON_NODE=2 \
                taskset -c $cpu env "$@" gpurun where $JSON |
                sed -E "s/^/$n: /; s/(host=|host.:.)[^ \"]*/\1nid00$((n / 2 + 1))/"
        }}
        good() {{ rank $1 $low CUDA_VISIBLE_DEVICES=2; rank $(($1 + 1)) $high CUDA_VISIBLE_DEVICES=0; }}
        "#,
        cpus[0],
        cpus[cpus.len() - 1]
    );
    (sandbox, preamble)
}

#[test]
fn where_tells_what_is_and_changes_nothing() {
    require!(needs::two_cpus());
    let (sandbox, preamble) = node();
    let ran = sandbox
        .run(&format!("{preamble} rank 3 $low CUDA_VISIBLE_DEVICES=GPU-0001 UCX_NET_DEVICES=mlx5_1:1 'UCX_TLS=a b'"));
    let [line] = &records(ran.quiet(), "gpurun-where")[..] else { panic!("{ran:?}") };
    let keys = ["host", "rank", "cpus", "memory", "gpus", "gpu-pci", "gpu-far", "nics", "nic-far", "env.UCX_TLS"];
    assert_eq!(
        spaced(keys.map(|key| line[key])),
        format!("nid002 3 {} local:0 1 0000:41:00.0 yes mlx5_1 yes a%20b", our_cpus()[0])
    );
}

#[test]
fn a_sound_job_folds_into_one_table_whatever_surrounds_its_lines() {
    require!(needs::two_cpus());
    let (sandbox, preamble) = node();
    sandbox
        .run(&format!("{preamble} (printf 'step 1 \\xff\\0\\n'; good 0 | sed 's/$/\\r/') >a; JSON=--json good 2 >b"))
        .quiet();
    for line in ["gpurun audit a b", "cat b a | gpurun audit"] {
        let ran = sandbox.run(line);
        assert_has(ran.quiet(), &["nid[001-002] (2 nodes)", "4 ranks: no findings"]);
        assert_eq!(ran.out.matches("local rank").count(), 1);
    }
}

#[test]
fn each_fault_is_found_with_a_remedy() {
    require!(needs::two_cpus());
    let (sandbox, preamble) = node();
    for (last_node, findings) in [
        ("rank 2 $low CUDA_VISIBLE_DEVICES=1; rank 3 $high CUDA_VISIBLE_DEVICES=0", "gpu-far:1"),
        ("rank 2 $low CUDA_VISIBLE_DEVICES=2; rank 3 $low CUDA_VISIBLE_DEVICES=3", "cores-shared:2"),
        (
            "rank 2 $low CUDA_VISIBLE_DEVICES=2; rank 3 $high CUDA_VISIBLE_DEVICES=2",
            "gpu-shared:1 gpu-idle:1 gpu-far:1",
        ),
        ("rank 2 $low CUDA_VISIBLE_DEVICES=2; rank 3 $high CUDA_VISIBLE_DEVICES=7", "no-gpu:1 gpu-idle:1"),
        ("UCX_NET_DEVICES=mlx5_0:1 good 2", "nic-far:1"),
        ("FI_CXI_RDZV_THRESHOLD=0 good 2", "variable-differs:2"),
        ("", "ranks-missing:2"),
        ("good 2 | sed '2s/ end$//'", "ranks-missing:1 lines-damaged:1"),
    ] {
        let ran = sandbox.run(&format!("{preamble} (good 0\n{last_node}\n) | gpurun audit --json"));
        ran.exits(1);
        assert_eq!(ran.findings(), findings);
        assert!(items(&ran.json()["findings"]).all(|it| text(&it["remedy"]).ends_with('.')));
    }
}

#[test]
fn report_lines_are_read_too_and_several_launches_are_kept_apart() {
    require!(needs::two_cpus());
    let launch =
        "for r in 0 1; do PMI_RANK=$r PMI_SIZE=2 MPI_LOCALRANKID=$r MPI_LOCALNRANKS=2 gpurun --report $O -- true; done";
    let ran = node().0.run(&format!(
        "export GPURUN_SYSROOT=t; (O='--gpus-per-rank all'; {launch}; O=; {launch}) 2>&1 | gpurun audit"
    ));
    assert_has(ran.exits(1), &["[gpu-idle] 2 GPUs idle: GPUs 1,3", "4 ranks: 1 finding."]);
}

#[test]
fn a_log_without_lines_is_not_a_sound_job() {
    Sandbox::new().run("echo hello | gpurun audit").refused(125, &["--report"]);
    Sandbox::new().run("gpurun audit nosuch").refused(125, &["nosuch"]);
}

/// The manual has an entry for each code, which a unit test checks.
#[test]
fn every_code_can_be_silenced_on_the_command_line_and_in_a_profile() {
    let manual = include_str!("../../docs/reference/codes.md");
    let codes: Vec<_> = manual.lines().filter_map(|line| line.strip_prefix("## `")?.strip_suffix('`')).collect();
    assert!(["gpu-far", "cores-idle", "nic-far", "pcie-width"].iter().all(|code| codes.contains(code)));
    let sandbox = Sandbox::with_gpus();
    sandbox.write("site.toml", format!("silence = {codes:?}"));
    let launch = |options: &str| {
        sandbox.run(&format!("gpurun --sysroot t --gpus-per-rank 1 --strict {options} -- echo started"))
    };
    launch("--silence nic-far").refused(125, &["[gpu-idle]"]);
    assert_eq!(launch(&format!("--silence {}", codes.join(","))).quiet(), "started");
    assert_eq!(launch("-p site.toml").quiet(), "started");
}

#[test]
fn a_silenced_code_is_still_a_finding_of_audit() {
    require!(needs::two_cpus());
    let (sandbox, preamble) = node();
    let log = "good 0; UCX_NET_DEVICES=mlx5_0:1 good 2";
    let ran = sandbox.run(&format!("{preamble} export GPURUN_SILENCE=nic-far; ({log}) | gpurun audit --json"));
    ran.exits(1);
    assert_eq!(ran.findings(), "nic-far:1");
}

/// `launch N [OPTIONS]` runs `gpurun where` on N ranks, as Hydra would outside a scheduler.
const HYDRA: &str = r#"export GPURUN_SYSROOT=t
    launch() {
        local n=$1; shift
        for ((r = 0; r < n; r++)); do
            PMI_RANK=$r PMI_SIZE=$n MPI_LOCALRANKID=$r MPI_LOCALNRANKS=$n \
                gpurun -q --gpus-per-rank all "$@" -- gpurun where
        done
    }
    "#;

#[test]
fn launches_of_one_name_are_neither_mixed_nor_dropped() {
    require!(needs::two_cpus());
    for (launches, ranks) in [
        ("launch 1; launch 2", 3),
        ("launch 2; launch 1; launch 2", 5),
        ("launch 2; launch 2", 4),
        ("launch 2 --report; launch 2 --report", 4),
    ] {
        let ran = Sandbox::with_gpus().run(&format!("{HYDRA} ({launches}) 2>&1 | gpurun audit"));
        assert_has(ran.quiet(), &[&format!("{ranks} ranks: no findings")]);
    }
}

#[test]
fn colour_bare_carriage_returns_and_json_reports_are_read() {
    require!(needs::two_cpus());
    for log in [
        r"launch 2 | sed 's/.*/\x1b[32m&\x1b[0m/'",
        r"launch 2 | sed 's/$/\r50%/' | tr '\n' '\r'",
        "launch 2 --report --json 2>&1 >/dev/null",
    ] {
        assert_has(
            Sandbox::with_gpus().run(&format!("{HYDRA} {log} | gpurun audit")).quiet(),
            &["2 ranks: no findings"],
        );
    }
}

#[test]
fn ranks_that_gpurun_placed_are_not_told_to_use_gpurun() {
    require!(needs::two_cpus());
    let (sandbox, preamble) = node();
    let remedy = |through: &str| {
        let ranks = format!("for n in 0 1 2 3; do rank $n $low {through}; done");
        sandbox.run(&format!("{preamble} {ranks} | gpurun audit")).exits(1).to_lowercase()
    };
    assert_has(&remedy("CUDA_VISIBLE_DEVICES=0"), &["[gpu-far]", "[cores-shared]", "through gpurun"]);
    let placed = remedy("gpurun -q --gpu-map 0,0 --cpu-bind keep --");
    assert_has(&placed, &["[gpu-far]", "[cores-shared]"]);
    assert!(!placed.contains("through gpurun"), "{placed}");
}

#[test]
fn open_mpis_name_for_a_launch_is_given_once() {
    let rank = "OMPI_COMM_WORLD_LOCAL_RANK=0 PMIX_NAMESPACE=prterun-n1-77@1";
    for (scheduler, job) in [("", "prterun-n1-77@1"), ("SLURM_JOB_ID=5", "5.prterun-n1-77@1")] {
        assert_eq!(Sandbox::new().run(&format!("{scheduler} {rank} gpurun where --json")).json()["job"], job);
    }
    let step = "SLURM_JOB_ID=1 SLURM_STEP_ID=1 SLURM_LOCALID=0 SLURM_PROCID=0 SLURM_NODEID=0 SLURM_STEP_NUM_TASKS=1 SLURM_GTIDS=0";
    assert_eq!(Sandbox::new().run(&format!("{step} gpurun where --json")).json()["job"], "1.1");
}

#[test]
fn gpus_that_the_user_has_left_out_of_a_launch_are_not_idle() {
    require!(needs::two_cpus(), needs::programs("mpirun.mpich"));
    let sandbox = Sandbox::with_gpus();
    let findings = |line: &str| {
        sandbox.run(&format!("export GPURUN_SYSROOT=$PWD/t; {line} 2>&1 | gpurun audit --json")).findings()
    };
    for line in [
        "CUDA_VISIBLE_DEVICES=0,2 mpirun.mpich -n 2 gpurun --report -- true",
        "CUDA_VISIBLE_DEVICES=0,2 mpirun.mpich -n 2 gpurun -- gpurun where",
        "mpirun.mpich -n 2 -genv CUDA_VISIBLE_DEVICES 0,2 gpurun --report -- true",
        "CUDA_VISIBLE_DEVICES=2 gpurun --report -- true",
    ] {
        assert_eq!(findings(line), "", "{line}");
    }
    assert_eq!(findings("CUDA_VISIBLE_DEVICES=0,1,2 mpirun.mpich -n 2 gpurun --report -- true"), "gpu-idle:1");
    let wrapper = "CUDA_VISIBLE_DEVICES=0,2 mpirun.mpich -n 2 env CUDA_VISIBLE_DEVICES=0 gpurun where";
    assert_has(&findings(wrapper), &["gpu-shared:1", "gpu-idle:1"]);
}
