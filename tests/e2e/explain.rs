//! `gpurun explain`.

use crate::support::{Sandbox, assert_has, run};

#[test]
fn each_known_message_gets_its_remedy_on_any_machine() {
    let sandbox = Sandbox::new();
    for (line, remedy) in [
        ("Multiple GPUs are visible to each MPI rank, but the number of GPUs per socket", "--visible own"),
        ("ib_log.c:254 UCX ERROR ibv_reg_mr(address=0x7f, length=8, access=0xf) failed: Invalid argument", "doctor"),
        ("ucp_mm.c:62 UCX ERROR failed to register address 0x7f (rocm) length 8 on md[4]=mlx5_0", "GPU-aware MPI"),
        ("[tu-c0r0n00] *** An error occurred in MPI_File_read_all", "OMPI_MCA_io=ompio"),
        ("12.3s: flux-shell[1]: ERROR: oom: Memory cgroup out of memory: killed 1 task", "more nodes"),
        ("Memory access fault by GPU node-4 (Agent handle: 0x55) on address 0x14", "--with dla-future-pools"),
        ("MPICH WARNING: OFI is failing to make progress on posting a send", "FI_CXI_RDZV_THRESHOLD=131072"),
        ("MPIDI_CRAY_init: GPU_SUPPORT_ENABLED is requested, but GTL library is not linked", "--with gpu-aware-mpi"),
        ("MPICH ERROR: Unable to use a NIC_POLICY of 'NUMA'. Rank 0 is not confined", "MPICH_OFI_NIC_POLICY=GPU"),
        ("(GTL DEBUG: 2) cuIpcOpenMemHandle: invalid argument, CUDA_ERROR_INVALID_VALUE", "allow-task-sharing"),
        ("ERROR: Too few GPUs available on nid001", "--with quda"),
        ("UCX ERROR no active messages transport: Destination is unreachable", "--unset UCX_NET_DEVICES"),
        ("./app: error while loading shared libraries: libfoo.so", "LD_LIBRARY_PATH"),
        ("[proxy:0:0] HYDU_sock_write (utils/sock/sock.c:254): write error", "srun --mpi=pmi2"),
    ] {
        let ran = sandbox.write("log", format!("start\n{line}\n")).run("gpurun explain log");
        assert_has(ran.quiet(), &["1 line, first at log:2", remedy]);
        assert_eq!(ran.out.matches("Remedy:").count(), 1, "{}", ran.out);
    }
}

#[test]
fn a_stream_with_invalid_text_and_endless_lines_is_read_in_little_memory() {
    let log = r"printf 'Too few GPUs available \xff\x1b[2J\n'; head -c 80M /dev/zero
        yes 'Too few GPUs available' | head -999";
    let ran = run(&format!("({log}) | (ulimit -d 30000; gpurun explain)"));
    assert_has(ran.quiet(), &["too-few-gpus: 1000 lines"]);
    assert!(!ran.out.contains('\x1b'));
}

#[test]
fn a_profile_extends_the_catalogue() {
    let sandbox = Sandbox::new();
    let table = "[symptom.quota]\nmessage = \"over * quota\"\ncause = \"Full.\"\nremedy = \"Tidy up.\"\n";
    sandbox.write("p.toml", format!("{table}[set.calm]\nwhy = \"Timing.\"\nsymptom = \"link flap\"\nenv.SLOW = \"1\""));
    let ran = sandbox.run("printf 'over disk quota\\nlink flap\\nToo few GPUs available' | gpurun explain -p p.toml");
    assert_has(ran.quiet(), &["Tidy up.", "--with calm", "SLOW", "--with quda"]);
}

#[test]
fn it_says_so_when_it_knows_nothing() {
    assert_has(run("echo 'ibv_reg_mr(x) succeeded' | gpurun explain").quiet(), &["No known failure"]);
    run("gpurun explain nosuch").refused(125, &["nosuch"]);
}
