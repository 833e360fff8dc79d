//! `--as-default`, as a site's plugin passes it.

use crate::support::needs::{self, require};
use crate::support::tree::Tree;
use crate::support::{Ran, Sandbox, assert_has, our_cpus, records, run};

/// Rank 0 of two under Slurm. GPU 0 is beside the upper half of the CPUs, and a plain gpurun gives it GPU 2, and the lower.
const RANK: &str = "export GPURUN_SYSROOT=$PWD/t SLURM_LOCALID=0 SLURM_PROCID=0 SLURM_GTIDS=0,1 SLURM_NTASKS=2 \
                    SLURM_JOB_ID=7 SLURM_CPUS_ON_NODE=9999 SLURM_GPUS_ON_NODE=4 CUDA_VISIBLE_DEVICES=0,1,2,3 GPURUN_SILENCE=gpu-far";
/// All that a program can tell of how it was launched.
const STATE: &str = "sh -c 'grep Cpus_allowed_list /proc/self/status; head -1 /proc/self/numa_maps | cut -d\" \" -f2; ulimit -n; env | grep -v ^_= | sort'";

fn as_rank(sandbox: &Sandbox, line: &str) -> Ran {
    sandbox.run(&format!("{RANK}; {line}"))
}

#[test]
fn a_rank_moves_beside_the_gpu_of_its_local_rank_and_still_sees_all() {
    require!(needs::two_cpus());
    let sandbox = Sandbox::with_gpus();
    sandbox.write("site.toml", "placement.visible = 'own'\nenv.SITE = '1'");
    let ran =
        as_rank(&sandbox, "CUDA_VISIBLE_DEVICES=0,2 GPURUN_PROFILE=site.toml gpurun --as-default -- gpurun where");
    let [line] = &records(ran.quiet(), "gpurun-where")[..] else { panic!("{ran:?}") };
    assert_eq!(["gpus", "gpu-far", "numa", "visible"].map(|key| line[key]), ["0", "no", "1", "0,2"]);

    let variables = |options| {
        as_rank(
            &sandbox,
            &format!(
                "gpurun --as-default -p site.toml {options} -- sh -c 'echo $SITE $CUDA_VISIBLE_DEVICES $OMP_NUM_THREADS'"
            ),
        )
    };
    assert_eq!(variables("").quiet(), "1 0,1,2,3");
    assert_eq!(variables("\"--options=--visible 'own' -e SITE='a b'\"").quiet(), "a b 2");
}

#[test]
fn a_job_that_did_not_ask_for_gpurun_keeps_cray_mpichs_own_choice_of_nic() {
    require!(needs::two_cpus());
    let sandbox = Sandbox::new();
    Tree::at(sandbox.path("t")).frontier();
    let has_policy = |options| {
        let line = format!("SLURM_GPUS_ON_NODE=8 gpurun -q -p rzvernal --gpu-map 7,6 {options} -- env");
        as_rank(&sandbox, &format!("unset CUDA_VISIBLE_DEVICES; {line}")).ok().contains("MPICH_OFI_NIC_POLICY=")
    };
    assert_eq!([has_policy(""), has_policy("--as-default")], [true, false]);
}

#[test]
fn a_lone_task_keeps_every_core_and_gpu() {
    let ran = Sandbox::with_gpus().run("gpurun --as-default --sysroot t -- gpurun where --sysroot t");
    let line = &records(ran.quiet(), "gpurun-where")[0];
    assert_eq!((crate::support::numbers(line["cpus"]), line["visible"]), (our_cpus(), "0,1,2,3"));
}

#[test]
fn no_error_of_gpuruns_stops_the_program_or_leaves_a_trace_on_it() {
    let sandbox = Sandbox::with_gpus();
    sandbox.write("broken.toml", "placment = 1");
    sandbox.run("echo '#!/nosuch' >unrunnable; chmod +x unrunnable").ok();
    let bare = as_rank(&sandbox, STATE);
    for (options, cause) in [
        ("-p broken.toml", "broken.toml:1"),
        ("-p nosuch", "unknown profile"),
        ("--nosuch", "--nosuch"),
        ("--cores many", "many"),
        ("--cores 16000", "the job has only"),
        ("--smt true", "expected an option, found `true`"),
        ("'--options=--cores 1 stray'", "expected an option, found `stray`"),
        ("\"--options=-e 'open\"", "not closed"),
        ("--options=--help", "--help or --version would keep"),
        ("--options=-V", "--help or --version would keep"),
        ("--options=--dry-run", "--dry-run would keep"),
        ("--tool nosuch", "nosuch"),
        ("--limit nofile=99 --tool ./unrunnable", "cannot execute"),
        ("--order cpu --visible own --mem-bind interleave --mkdir /proc/a/b", "cannot make the directory"),
    ] {
        let ran = as_rank(&sandbox, &format!("gpurun --as-default {options} -- {STATE}"));
        assert_eq!((ran.ok(), ran.err.lines().count()), (bare.quiet(), 1), "{options}: {}", ran.err);
        assert_has(&ran.err, &["rank 0: warning [not-placed]", cause]);
    }
    assert_eq!(as_rank(&sandbox, "SLURM_LOCALID=x gpurun --as-default -q -- echo started").quiet(), "started");
    assert_eq!(as_rank(&sandbox, "OMP_NUM_THREADS=99999 gpurun --as-default --strict -- echo started").ok(), "started");
    as_rank(&sandbox, "gpurun --as-default -p broken.toml -- nosuch").refused(127, &["nosuch"]);
}

/// Preferred on several nodes, weighted interleave, and a binding with the flag for static nodes. Old kernels lack the first two.
#[test]
fn an_inherited_memory_policy_comes_back_exactly() {
    let sandbox = Sandbox::new();
    sandbox.build("cc", "mempolicy", "mempolicy").script("own", "exec gpurun -- ./mempolicy");
    let modes = [5, 6, 2 | 1 << 15].map(|mode| mode.to_string());
    let known: Vec<_> =
        modes.iter().filter(|mode| sandbox.run(&format!("./mempolicy {mode} true")).status == Some(0)).collect();
    require!(needs::that(!known.is_empty(), "memory policies"));
    for mode in known {
        for rest in [
            "-p nosuch -- ./mempolicy",
            "--mem-bind local --mkdir /proc/a -- ./mempolicy",
            "-- ./own",
            "--mem-bind local -- ./own",
        ] {
            assert_eq!(
                sandbox.run(&format!("./mempolicy {mode} gpurun -q --as-default {rest}")).quiet(),
                mode,
                "{rest}"
            );
        }
    }
}

#[test]
fn a_warning_to_a_full_log_does_not_kill_the_rank() {
    for options in ["--as-default -p nosuch", "--report"] {
        let line =
            format!("head -c 2K /dev/zero >log; ulimit -f 1; gpurun {options} -- grep SigIgn /proc/self/status 2>>log");
        assert_eq!(run(&line).quiet(), run("grep SigIgn /proc/self/status").quiet());
    }
}

#[test]
fn no_named_pipe_keeps_the_program_from_running() {
    let sandbox = Sandbox::with_gpus();
    sandbox.write("signs/site.toml", "detect.file.'/sign' = 'a'").run("mkdir drafts; mkfifo drafts/a.toml t/sign").ok();
    for (variables, warning) in [
        ("GPURUN_PROFILE_PATH=drafts", None),
        ("GPURUN_PROFILE_PATH=signs", None),
        ("SLURMD_NODENAME=n SLURM_CONF=t/sign SLURM_CPUS_ON_NODE=1", None),
        ("GPURUN_PROFILE=drafts/a.toml", Some("timed out")),
    ] {
        let ran = as_rank(&sandbox, &format!("{variables} timeout 60 gpurun --as-default -- echo started"));
        assert_eq!(ran.ok(), "started");
        match warning {
            Some(cause) => assert_has(&ran.err, &["not-placed", cause]),
            None => assert!(!ran.err.contains("not-placed"), "{}", ran.err),
        }
    }
    // A writer that takes its time is waited for.
    assert_eq!(run("gpurun -p <(sleep 0.1; echo -n env.A; sleep 0.1; echo = 1) -- printenv A").quiet(), "1");
}

#[test]
fn the_program_that_was_named_runs_and_a_dry_run_runs_none() {
    assert_eq!(run("GPURUN_AS_DEFAULT=1 gpurun echo first -- echo second").quiet(), "first -- echo second");
    run("gpurun --cores many echo --as-default -- echo second").refused(125, &["many"]);
    run("gpurun --as-default --dry-run --cores many -- echo ran").refused(125, &["many"]);
}

#[test]
fn variables_meant_for_the_users_own_gpurun_do_not_act() {
    let variables = "GPURUN_TOOL=false GPURUN_DRY_RUN=1 GPURUN_CLAIM=1 GPURUN_LOCAL_RANK=9";
    let line = format!("{variables} gpurun --as-default -- printenv CUDA_VISIBLE_DEVICES");
    assert_eq!(as_rank(&Sandbox::with_gpus(), &line).quiet(), "0,1,2,3");
}

#[test]
fn launchers_and_their_daemons_pass_untouched() {
    let sandbox = Sandbox::with_gpus();
    for name in ["prted", "orted", "hydra_pmi_proxy", "mpirun.openmpi", "flux"] {
        sandbox.script(name, STATE);
        let run = |before| as_rank(&sandbox, &format!("{before} env A=1 ./{name}")).quiet().to_owned();
        assert_eq!(run("gpurun --as-default --"), run(""));
    }
    sandbox.script("torchrun", "env | grep -e ^PET_ -e ^PYTHON_EXEC -e ^CUDA_VIS");
    assert_eq!(as_rank(&sandbox, "gpurun --as-default -- ./torchrun").quiet(), "CUDA_VISIBLE_DEVICES=0,1,2,3");
}

#[test]
fn a_gpurun_further_in_gives_what_it_would_without_the_sites() {
    require!(needs::two_cpus());
    let sandbox = Sandbox::with_gpus();
    sandbox.write("site.toml", "env.NIC = '{nic}'\nenv.LIST.prepend = '/a'");
    for (site, script) in [
        ("", "exec gpurun -q --"),
        ("", "gpurun -q --visible all --"),
        ("--visible own --mem-bind interleave", "gpurun -q --"),
        ("", "export NIC=mine; gpurun -q -p generic --"),
        ("--order cpu --visible own", &format!("taskset -c {} gpurun -q --", our_cpus().last().unwrap())),
    ] {
        sandbox.script("job", &format!("{script} {STATE}"));
        let run = |before: &str| {
            as_rank(&sandbox, &format!("LIST=$'/b \\xff' GPURUN_PROFILE=site.toml {before} ./job")).quiet().to_owned()
        };
        assert_eq!(run(&format!("gpurun --as-default -q {site} --")), run(""), "{script}");
    }
}
