//! `gpurun doctor`, on real ELF programs.

use crate::support::needs::{self, require};
use crate::support::tree::Tree;
use crate::support::{Sandbox, assert_has, items};

/// `STATUS: DETAIL` of one check.
fn verdict(sandbox: &Sandbox, line: &str, check: &str) -> String {
    let ran = sandbox.run(&line.replace("doctor", "gpurun doctor --json"));
    ran.exits(i32::from(items(&ran.json()["checks"]).any(|it| it["status"] == "failed")));
    assert!(!sandbox.path("ran").exists(), "the program ran");
    ran.verdict(check)
}

#[track_caller]
fn assert_verdicts(sandbox: &Sandbox, check: &str, cases: &[(&str, &str)]) {
    for (line, start) in cases {
        let verdict = verdict(sandbox, line, check);
        assert!(verdict.starts_with(start), "{line}: {verdict}");
    }
}

#[test]
fn a_missing_library_is_named_even_if_it_is_needed_indirectly() {
    let sandbox = Sandbox::new();
    sandbox.library("deep", &[]).library("middle", &["deep"]).program("app", &["middle"]).script("script", "./app");
    assert_verdicts(&sandbox, "libraries", &[("doctor -- ./app", "ok")]);
    sandbox.run("mkdir other; mv lib/libdeep.so other").ok();
    assert_verdicts(
        &sandbox,
        "libraries",
        &[
            ("doctor -- ./app", "failed: libdeep.so is not found"),
            ("doctor --prepend LD_LIBRARY_PATH=$PWD/other -- ./app", "ok"),
            ("doctor -- ./script", "unchecked"),
            ("doctor -- bash", "unchecked"),
            ("doctor", "unchecked"),
            ("doctor -- ./nosuch", "failed"),
        ],
    );
    assert_verdicts(&sandbox, "gtl", &[("doctor -- ./app", "unchecked")]);
}

#[test]
fn a_damaged_program_is_never_called_fine() {
    let sandbox = Sandbox::new();
    sandbox.program("app", &[]);
    for length in [0, 3, 20, 64, 300, 1000] {
        let line = format!("head -c {length} app >cut; chmod +x cut; doctor -- ./cut");
        assert!(!verdict(&sandbox, &line, "libraries").starts_with("ok"), "{length}");
    }
}

#[test]
fn the_gtl_library_against_its_switch() {
    let sandbox = Sandbox::new();
    Tree::at(sandbox.path("t")).frontier();
    sandbox.library("mpi_gtl_hsa", &[]).program("with", &["mpi_gtl_hsa"]).program("without", &[]).script("script", "");
    assert_verdicts(
        &sandbox,
        "gtl",
        &[
            ("MPICH_GPU_SUPPORT_ENABLED=1 doctor -- ./with", "ok"),
            ("MPICH_GPU_SUPPORT_ENABLED=1 doctor -- ./without", "failed"),
            ("MPICH_GPU_SUPPORT_ENABLED=1 doctor -- ./script", "unchecked"),
            ("doctor -- ./with", "warning"),
            ("doctor -p frontier --sysroot t -- ./with", "ok"),
            ("doctor -- ./without", "ok"),
        ],
    );
}

#[test]
fn xpmem_linked_through_another_library() {
    let sandbox = Sandbox::new();
    sandbox
        .library("xpmem", &[])
        .library("topo", &["xpmem"])
        .program("indirect", &["topo"])
        .program("direct", &["xpmem"]);
    assert_verdicts(
        sandbox.program("plain", &[]),
        "xpmem",
        &[
            ("doctor -- ./indirect", "warning: libxpmem is linked indirectly"),
            ("doctor --with no-xpmem -- ./indirect", "ok"),
            ("doctor -- ./direct", "ok: linked directly"),
            ("doctor -- ./plain", "ok: not linked"),
            ("MPICH_SMP_SINGLE_COPY_MODE=XPMEM doctor -- ./plain", "warning: not linked"),
            ("MPICH_SMP_SINGLE_COPY_MODE=XPMEM doctor -- ./direct", "ok"),
        ],
    );
}

#[test]
fn the_hsa_runtime_must_be_on_the_library_path() {
    let sandbox = Sandbox::new();
    sandbox.library("hsa-runtime64", &[]).program("app", &["hsa-runtime64"]);
    assert_verdicts(
        &sandbox,
        "hsa-runtime",
        &[("doctor -- ./app", "warning"), ("LD_LIBRARY_PATH=lib doctor -- ./app", "ok")],
    );
}

#[test]
fn open_mpis_io_components() {
    require!(needs::programs("mpicc.openmpi ompi_info"));
    assert_verdicts(
        Sandbox::new().build("mpicc.openmpi", "read_all", "app"),
        "mpi-io",
        &[
            ("doctor -- ./app", "ok"),
            ("OMPI_MCA_io=romio314 doctor -- ./app", "failed: OMPI_MCA_io=romio314 cannot be met"),
            ("doctor --with romio -- ./app", "warning"),
            ("doctor -- true", "n/a"),
        ],
    );
}

#[test]
fn the_fabric_and_the_kernel() {
    let (sandbox, line) = (Sandbox::new(), "doctor --sysroot t");
    let mut tree = Tree::at(sandbox.path("t"));
    tree.cpus(&[2], 0, 1).nvidia("03", 0, 0).infiniband("mlx5_0", "04", 0).infiniband("mlx5_1", "05", 0);
    assert_verdicts(&sandbox, "fabric", &[(line, "ok: 2 infiniband ports up")]);
    assert_verdicts(&sandbox, "gpu-rdma", &[(line, "unchecked")]);
    assert_verdicts(&sandbox, "memlock", &[("ulimit -l 64; doctor --sysroot t", "warning")]);
    assert_verdicts(&sandbox, "profile", &[("doctor --sysroot t -p lumi", "failed")]);

    tree.port("mlx5_1", "state", "1: DOWN")
        .file("proc/sys/kernel/osrelease", "5.4")
        .file("boot/config-5.4", "CONFIG_PCI=y");
    assert_verdicts(
        &sandbox,
        "fabric",
        &[(line, "warning: 1 infiniband port up. These ports are down, and gpurun will not use them: mlx5_1:1")],
    );
    assert_verdicts(&sandbox, "gpu-rdma", &[(line, "warning")]);

    tree.port("mlx5_0", "state", "2: INIT").file("sys/module/nvidia_peermem/version", "1");
    assert_verdicts(&sandbox, "fabric", &[(line, "failed")]);
    assert_verdicts(&sandbox, "gpu-rdma", &[(line, "ok")]);
}

#[test]
fn rocms_gpurun_first_on_path() {
    let sandbox = Sandbox::new();
    let ran = sandbox.script("rocm/gpurun", "").run("ours=$(type -P gpurun); PATH=$PWD/rocm:$PATH \"$ours\" doctor");
    assert_has(ran.exits(1), &["rocm/gpurun comes first on PATH", "ROCm's unrelated"]);
    assert_verdicts(&sandbox, "path", &[("doctor", "ok")]);
}

#[test]
fn why_a_library_cannot_be_asked_is_said_whole_and_in_words() {
    require!(needs::hwloc());
    let sandbox = Sandbox::with_gpus();
    assert_verdicts(&sandbox, "hwloc", &[("doctor --sysroot t", "unchecked: hwloc finds no CPUs in these files")]);
    let far = "a-folder-with-a-long-name/".repeat(6);
    let line = format!("mkdir -p {far}; echo >{far}libnvidia-ml.so.1; LD_LIBRARY_PATH={far} doctor --sysroot t");
    assert_has(&verdict(&sandbox, &line, "gpus"), &["unchecked: ", "libnvidia-ml.so.1: file too short"]);
}
