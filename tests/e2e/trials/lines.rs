//! The lines that trials propose and leave out, in batch jobs on generated nodes. Nothing is run.

use serde_json::Value;

use super::column;
use crate::snapshots::assert_unchanged;
use crate::support::tree::Tree;
use crate::support::{Sandbox, assert_has, items, text};

/// A batch script's variables, for two whole nodes.
fn job(cpus: usize, gpus: usize) -> String {
    format!(
        "export SLURM_JOB_ID=7 SLURMD_NODENAME=n1 SLURM_JOB_NUM_NODES=2 SLURM_JOB_CPUS_PER_NODE='{cpus}(x2)' \
         SLURM_GPUS_ON_NODE={gpus} GPURUN_SYSROOT=t PATH=$PWD/bin:$PATH"
    )
}

fn sandbox(build: impl Fn(&mut Tree) -> &mut Tree) -> Sandbox {
    let sandbox = Sandbox::new();
    build(&mut Tree::at(sandbox.path("t")));
    sandbox.script("bin/scontrol", "exit 1").script("bin/nvidia-cuda-mps-control", "exit 1");
    sandbox.program("app", &[]);
    sandbox
}

fn four_nvidia_gpus(tree: &mut Tree) -> &mut Tree {
    tree.cpus(&[16; 4], 8, 2).nvidia("03", 3, 0).nvidia("41", 2, 1).nvidia("81", 1, 2).nvidia("c1", 0, 3)
}

fn dry_run(sandbox: &Sandbox, before: &str, arguments: &str) -> Value {
    let ran = sandbox.run(&format!("{before}; gpurun trials --dry-run --json {arguments}"));
    ran.quiet();
    assert!(!sandbox.path("gpurun-trials-1").exists());
    ran.json()
}

fn candidates(report: &Value) -> Vec<String> {
    column(report, "name").split_off(1)
}

#[test]
fn a_cray_program_on_nvidia_gpus_gets_a_handful_with_their_reasons() {
    let sandbox = sandbox(four_nvidia_gpus);
    sandbox.library("mpi_gnu_123", &[]).library("mpi_gtl_cuda", &[]).program("app", &["mpi_gnu_123", "mpi_gtl_cuda"]);
    let ran = sandbox.run(&format!("{} NERSC_HOST=perlmutter; gpurun trials --dry-run -- ./app inputs", job(128, 4)));
    assert_unchanged("trials-dry-run", ran.quiet().into());
}

#[test]
fn mps_is_proposed_only_where_it_can_run_and_would_act() {
    let has_mps = |sandbox: &Sandbox, before: &str| {
        let names = candidates(&dry_run(sandbox, before, "-- ./app"));
        assert!(names.len() > 1);
        names.into_iter().filter(|name| name.contains("--mps")).collect::<Vec<_>>()
    };
    let nvidia = sandbox(four_nvidia_gpus);
    assert_eq!(has_mps(&nvidia, &job(128, 4)), ["-n 8 --mps"]);
    assert_eq!(has_mps(&nvidia, &format!("{} SLURM_NTASKS=16", job(128, 4))), ["--mps"]);
    assert_eq!(has_mps(&nvidia, &format!("{}; rm bin/nvidia-cuda-mps-control", job(128, 4))), [""; 0]);

    let amd = sandbox(Tree::frontier);
    assert_eq!(has_mps(&amd, &job(128, 8)), [""; 0]);
    let asked = dry_run(&amd, &job(128, 8), "--try='-n 16' --try='-n 16 --mps' --try='--cores 99' -- ./app");
    assert_eq!(candidates(&asked), ["-n 16"]);
    let reasons: Vec<_> = items(&asked["left_out"]).map(|it| text(&it["reason"])).collect();
    assert_has(&reasons[0], &["same plan as line 1"]);
    assert_has(&reasons[1], &["cannot run here", "--cores 99"]);
}

#[test]
fn the_number_of_ranks_stays_where_the_arguments_or_the_user_fix_it() {
    let sandbox = sandbox(four_nvidia_gpus);
    let recounts = |arguments: &str| {
        let report = dry_run(&sandbox, &job(128, 4), arguments);
        assert!(!candidates(&report).is_empty(), "{arguments}");
        column(&report, "changes_ranks").contains(&"true".into())
    };
    assert!(recounts("-- ./app --grid 16.16.16.32") && recounts("-- gmx_mpi mdrun -ntomp 8"));
    for fixed in [
        "-- ./app --mpi 1.2.2.2",
        "-- ./app warpx.numprocs='2 2 2'",
        "-- gmx_mpi mdrun -gputasks 0123",
        "-- gmx_mpi mdrun -ntomp 32",
        "-- python3 train.py",
        "-n 4 -- ./app",
    ] {
        assert!(!recounts(fixed), "{fixed}");
    }
    let ran = sandbox.run(&format!("{}; gpurun trials --dry-run --try='-n 8' -- ./app --mpi 1.2.2.2", job(128, 4)));
    assert_has(
        ran.quiet(),
        &["--mpi fixes the number of ranks", "8 ranks on each node, not 4. In some programs the problem size"],
    );
}

#[test]
fn common_options_stand_on_every_line_and_are_not_contradicted() {
    let report = dry_run(&sandbox(four_nvidia_gpus), &job(128, 4), "--smt=false -e A=1 -- ./app");
    assert!(column(&report, "line").iter().all(|line| line.contains(" gpurun --smt=false --env A=1 ")));
    assert_eq!(candidates(&report), ["-n 8 --mps", "-n 8", "--cpu-bind keep"]);
}

#[test]
fn a_profile_adds_candidates_and_can_replace_the_built_in_ones() {
    let sandbox = sandbox(four_nvidia_gpus);
    sandbox.write(
        "site.toml",
        r#"
        trial.eager = { options = "--env 'A=b c'", why = "It is the site's.", when.gpus = "nvidia" }
        trial.amd = { options = "--env B=1", why = "", when.gpus = "amd" }
        trial.typo = { options = "--enf C=1", why = "" }
        trial.smt = { options = "", why = "It never helps here." }
        "#,
    );
    let report = dry_run(&sandbox, &job(128, 4), "-p site.toml -- ./app");
    assert_eq!(candidates(&report), ["--env A='b c'", "-n 8 --mps", "-n 8", "--cpu-bind keep"]);
    assert_eq!(report["trials"][1]["why"], "It is the site's.");
    assert_has(&text(&report["left_out"][0]["reason"]), &["The profile has a mistake", "--enf"]);
}

#[test]
fn a_line_asks_for_no_more_than_the_job_has() {
    let sandbox = sandbox(four_nvidia_gpus);
    for (before, start) in [
        (job(128, 4), "srun -N 2 -n 8 --ntasks-per-node=4 --gpus-per-node=4 -c 32 gpurun"),
        (job(32, 1), "srun -N 2 -n 2 --ntasks-per-node=1 --gpus-per-node=1 -c 32 gpurun"),
        (job(8, 0) + " SLURM_NTASKS=4", "srun -N 2 -n 4 --ntasks-per-node=2 -c 4 gpurun"),
        // Tursa's jobs ask for a task on every core.
        (job(64, 4) + " SLURM_NTASKS=128 GPURUN_PROFILE=tursa", "srun -N 2 -n 8 --ntasks-per-node=4 "),
        (job(128, 4) + " SLURM_NTASKS_PER_NODE=8", "srun -N 2 -n 16 "),
        (job(128, 4) + " SLURM_TRES_PER_TASK=cpu=4,gres/gpu=1", "env -u SLURM_TRES_PER_TASK srun -N 2 -n 8 "),
    ] {
        let line = text(&dry_run(&sandbox, &before, "-- ./app")["trials"][0]["line"]);
        assert!(line.starts_with(start), "{line}");
    }
    sandbox
        .run(&format!("{} SLURM_NTASKS=7; gpurun trials -- ./app", job(128, 4)))
        .refused(125, &["different numbers"]);
}

#[test]
fn a_line_names_this_gpurun_where_the_name_finds_another() {
    let sandbox = sandbox(four_nvidia_gpus);
    let ran = sandbox.script("bin/gpurun", "exit 1").run(
        "own=$(type -P gpurun); PATH=$PWD/bin:$PATH; $($own trials --dry-run -- printenv GPURUN_MY_RANK | sed -n 's/^  [$] //p')",
    );
    assert_eq!(ran.quiet(), "0");
}

#[test]
fn the_trials_stop_before_the_allocation_ends() {
    let sandbox = sandbox(four_nvidia_gpus);
    let with_record = |times: &str, options: &str| {
        sandbox.script("bin/scontrol", &format!("echo 'JobId=7 JobName=a'; echo '   {times}'"));
        sandbox.run(&format!("{}; gpurun trials {options} -- ./app", job(128, 4)))
    };
    for (times, options, expected) in [
        ("RunTime=00:10:00 TimeLimit=01:00:00", "", "or after 49m 30s, before the allocation ends."),
        ("RunTime=00:10:00 TimeLimit=01:00:00", "--time 2h", "or after 49m 30s, before the allocation ends."),
        ("RunTime=00:10:00 TimeLimit=01:00:00", "--time 5m", "or after 5m."),
        ("RunTime=00:10:00 TimeLimit=UNLIMITED", "", "once the answer is clear."),
        ("", "", "give --time if it is short."),
    ] {
        assert!(with_record(times, &format!("--dry-run {options}")).quiet().ends_with(expected), "{times} {options}");
    }
    with_record("RunTime=00:59:45 TimeLimit=01:00:00", "").refused(125, &["about to end"]);
}

#[test]
fn under_pbs_the_line_is_that_of_the_sites_mpiexec() {
    let sandbox = sandbox(four_nvidia_gpus);
    sandbox.write("nodes", "n1\nn2\n").script(
        "bin/qstat",
        "echo '    resources_used.walltime = 00:03:00
    Resource_List.walltime = 01:00:00'",
    );
    let job = "export PBS_JOBID=1.x PBS_NODEFILE=nodes GPURUN_SYSROOT=t PATH=$PWD/bin:$PATH";
    let dry_run = format!("{job}; gpurun trials --dry-run -- ./app");
    for (version, line) in [
        ("mpiexec version 1.8.0 revision 1", "$ mpiexec -n 8 --ppn 4 --cpu-bind none gpurun -- ./app"),
        ("mpiexec (Open MPI) 5.0.7", "$ mpirun -np 8 --map-by ppr:4:node --bind-to none gpurun -- ./app"),
        ("HYDRA build details:", "$ mpiexec -n 8 -ppn 4 gpurun -- ./app"),
    ] {
        assert_has(
            sandbox.script("bin/mpiexec", &format!("echo '{version}'")).run(&dry_run).quiet(),
            &[line, "after 54m 30s"],
        );
    }
    sandbox.script("bin/mpiexec", "exit 1").run(&dry_run).refused(125, &["PBS", "--launcher"]);
    let mixed_up = format!("{job}; gpurun trials --launcher hydra -- ./app");
    sandbox.script("bin/mpiexec", "echo 'mpiexec (OpenRTE) 4.1.4'").run(&mixed_up).refused(125, &["PATH is openmpi's"]);
    let at_polaris = sandbox.run(&format!("{job}; gpurun trials --dry-run -p polaris -- ./app"));
    assert_has(at_polaris.quiet(), &["$ mpiexec -n 8 --ppn 4 --cpu-bind none gpurun --profile polaris -- ./app"]);
}

#[test]
fn a_flux_instance_is_filled_only_if_it_is_the_users_own() {
    let sandbox = sandbox(four_nvidia_gpus);
    let line = |owner: &str, variables: &str| {
        sandbox.script(
            "bin/flux",
            &format!("case $1 in getattr) echo {owner};; resource) echo 3 192 12;; *) echo 600;; esac"),
        );
        let before = format!("export FLUX_URI=local:///x GPURUN_SYSROOT=t PATH=$PWD/bin:$PATH {variables}");
        text(&dry_run(&sandbox, &before, "-- ./app")["trials"][0]["line"])
    };
    assert_eq!(line("$(id -u)", ""), "flux run -N 3 --tasks-per-node=4 --exclusive gpurun -- ./app");
    assert_eq!(line("$(($(id -u) + 1))", ""), "gpurun -- ./app");
    assert_eq!(line("$(id -u)", "FLUX_JOB_ID=f1"), "gpurun -- ./app");
}

#[test]
fn the_lines_use_the_mpi_plugin_of_the_old_one() {
    let sandbox = sandbox(four_nvidia_gpus);
    for (old_line, start) in [
        ("srun --mpi=pmi2 ./app", "env SLURM_MPI_TYPE=pmi2 srun"),
        ("srun --mpi pmix_v4 ./app --mpi 1.1.2.2", "env SLURM_MPI_TYPE=pmix_v4 srun"),
        ("srun ./app --mpi 1.1.2.2", "srun"),
    ] {
        let report = dry_run(&sandbox, &job(128, 4), &format!("--baseline '{old_line}' -- ./app"));
        assert!(column(&report, "line")[1..].iter().all(|line| line.starts_with(start)), "{report}");
    }
}
