//! Flux: against a stand-in for its shell's PMI server, and under a real `flux` wherever one is on PATH.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::launchers::{assert_bound_near, assert_ranks, has_mpi, run_lines, testbed};
use crate::support::needs::{self, require};
use crate::support::{Ran, Sandbox, assert_has};

/// Launches rank 2 of 5 with the socket as its standard input. Returns also every line that the server received.
fn with_server(reply: &'static str, program: &str) -> (Ran, Vec<String>) {
    let (client, server) = UnixStream::pair().unwrap();
    let serving = std::thread::spawn(move || {
        let mut lines = BufReader::new(&server).lines().map_while(Result::ok);
        let first = lines.next();
        (&server).write_all(reply.as_bytes()).unwrap();
        first.into_iter().chain(lines).collect()
    });
    let task = "PMI_FD=0 FLUX_TASK_RANK=2 FLUX_TASK_LOCAL_ID=0 FLUX_JOB_SIZE=5 FLUX_JOB_NNODES=2";
    let line = format!("{task} gpurun --silence cores-oversubscribed -- sh -c '{program}'");
    let ran = Ran::of(Sandbox::new().command("sh").args(["-c", &line]).stdin(OwnedFd::from(client)));
    (ran, serving.join().unwrap())
}

#[test]
fn one_question_leaves_the_socket_to_the_program() {
    let reply = "cmd=get_result rc=0 value=(vector,(0,1,2),(1,1,3))\nthe program's\n";
    let (ran, received) = with_server(reply, "read next; echo $GPURUN_MY_LOCAL_SIZE $next; echo cmd=init >&0");
    assert_eq!(ran.quiet(), "3 the program's");
    assert_eq!(received, ["cmd=get kvsname=gpurun key=PMI_process_mapping", "cmd=init"]);
}

#[test]
fn a_server_that_refuses_or_babbles_costs_a_warning() {
    for reply in ["cmd=get_result rc=-1 msg=key_not_found\n", "cmd=get_result rc=0 value=(vector,(0,0,0))\n"] {
        let (ran, _) = with_server(reply, "echo ${GPURUN_MY_LOCAL_SIZE-unknown}");
        assert_eq!(ran.ok(), "unknown");
        assert_has(&ran.err, &["[local-size-unknown]"]);
    }
}

#[test]
fn a_reply_that_never_comes_is_not_left_for_the_program() {
    require!(needs::time());
    with_server("", "echo ran").0.refused(125, &["a late reply would break MPI_Init", "--local-size"]);
}

#[test]
fn a_flux_that_fails_is_not_believed_and_a_noisy_one_is() {
    let sandbox = Sandbox::with_gpus();
    let task =
        "PATH=$PWD/bin:$PATH FLUX_JOB_ID=f1 FLUX_TASK_LOCAL_ID=0 FLUX_TASK_RANK=0 FLUX_JOB_SIZE=4 FLUX_JOB_NNODES=2";
    let master = format!("trap '' CHLD; {task} gpurun -q --local-size 2 --with pytorch -- printenv MASTER_ADDR");
    sandbox.script("bin/flux", "echo 'flux: cannot connect'; exit 1").run(&master).refused(125, &["{master_addr}"]);
    assert_eq!(sandbox.script("bin/flux", "head -c 1000000 /dev/zero >&2; echo n1").run(&master).quiet(), "n1");
    let list = format!("{task} CUDA_VISIBLE_DEVICES=0,1 gpurun --local-size 2 --sysroot t -- true");
    assert_has(&sandbox.script("bin/flux", "exec sleep 60").run(&list).err, &["gave no answer (timed out)"]);
}

#[test]
fn a_stale_pmi_fd_never_damages_a_file() {
    let task = "PMI_FD=7 FLUX_TASK_RANK=0 FLUX_TASK_LOCAL_ID=0 FLUX_JOB_SIZE=2 FLUX_JOB_NNODES=2";
    assert_eq!(Sandbox::new().run(&format!("{task} gpurun -q -- true 7>file; wc -c <file")).quiet(), "0");
}

#[test]
fn a_short_gpu_list_is_shared_out_only_if_flux_says_that_it_is_the_jobs() {
    let sandbox = Sandbox::with_gpus();
    let task = "PATH=$PWD/bin:$PATH FLUX_JOB_ID=f1 FLUX_TASK_LOCAL_ID=1 FLUX_JOB_SIZE=2 FLUX_JOB_NNODES=1 \
                CUDA_VISIBLE_DEVICES=0,1";
    for (granted, list, is_unknown) in [("0-1", "1", false), ("0-3", "0,1", false), ("garbled", "0,1", true)] {
        let resources = format!(r#"{{"execution":{{"R_lite":[{{"rank":"2-3","children":{{"gpu":"{granted}"}}}}]}}}}"#);
        sandbox.script("bin/flux", &format!("case $1 in getattr) echo 3;; *) echo '{resources}';; esac"));
        let ran = sandbox.run(&format!("{task} gpurun --sysroot t -- printenv CUDA_VISIBLE_DEVICES"));
        assert_eq!(ran.ok(), list);
        let plan = sandbox.run(&format!("{task} gpurun --sysroot t --dry-run --json")).plan();
        assert_eq!(plan.codes().contains("gpus-unknown"), is_unknown);
    }
}

/// The command that starts an instance of two nodes, each with four pretend GPUs.
pub(crate) fn instance(sandbox: &Sandbox) -> String {
    let cores = "0-$(($(hwloc-calc --number-of core all) - 1))";
    sandbox.run(&format!("flux R encode -r 0-1 -c {cores} -g 0-3 -H $(hostname),$(hostname) >R.json")).ok();
    sandbox.write("flux.toml", format!("[resource]\nnoverify = true\npath = {:?}", sandbox.path("R.json")));
    "flux start --test-size=2 --config-path=$PWD/flux.toml".into()
}

#[test]
fn under_a_real_flux() {
    require!(needs::time(), needs::flux(), has_mpi());
    let sandbox = testbed();
    let outputs = run_lines(
        &sandbox,
        &instance(&sandbox),
        &[
            "flux run -N2 -n3 --exclusive gpurun -- ./mpich $R",
            "flux run -N2 -n4 --exclusive --taskmap=cyclic gpurun -- ./mpich $R",
            "flux run -N1 -n2 --exclusive -o cpu-affinity=per-task gpurun -- ./mpich $R",
            "flux run -N1 -n1 --exclusive mpirun.mpich -launcher fork -np 2 gpurun -- ./mpich $R",
            "flux run -N1 -n2 -g1 gpurun -- ./mpich $R",
            "flux run -N1 -n2 -g2 -o gpu-affinity=per-task gpurun -- ./mpich $R",
            "flux run -N1 -n2 --exclusive --label-io gpurun --gpus-per-rank all -- gpurun where | gpurun audit",
            "flux run -N2 -n2 gpurun --with pytorch -- printenv MASTER_ADDR",
            "GPURUN_ENV='X=a{rank}' flux submit --quiet --cc=1 --watch gpurun -q -- printenv X",
        ],
    );
    assert_ranks(&outputs[0], "flux", "0/2:2 1/2:0 0/1:0,1,2,3");
    assert_ranks(&outputs[1], "flux", "0/2:2 0/2:2 1/2:0 1/2:0");
    assert_ranks(&outputs[2], "flux", "0/2:2 1/2:0");
    assert_ranks(&outputs[3], "hydra", "0/2:2 1/2:0");
    outputs[1..4].iter().for_each(|output| assert_bound_near(output));
    assert_ranks(&outputs[4], "flux", "0/2:0 1/2:1");
    assert_ranks(&outputs[5], "flux", "0/2:0,1 1/2:2,3");
    assert_has(&outputs[6], &["2 ranks: no findings"]);
    assert_has(&outputs[7], &["[no-gpu]", &format!("{}\n", nix::unistd::gethostname().unwrap().display())]);
    assert_has(&outputs[8], &["a0\n"]);
}
