//! Scripts that gpurun reads, on a real file system and in real launches. src/program/script/tests.rs has the signs.

use crate::support::needs::{self, require};
use crate::support::{Plan, Sandbox, assert_has, items, records, spaced, text};

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const ALL: &str = "3,2,1,0 3,2,1,0 3,2,1,0 3,2,1,0";
const OWN: &str = "3 2 1 0";
const KEPT: &str = "- - - -";
/// `rank N COMMAND` runs it as one of the four tasks of a Slurm step.
const STEP: &str = "export GPURUN_SYSROOT=t GPURUN_SILENCE=cores-oversubscribed,gpu-far PATH=$PWD:$PATH
    rank() { SLURM_LOCALID=$1 SLURM_PROCID=$1 SLURM_GTIDS=0,1,2,3 SLURM_CPUS_ON_NODE=9999 SLURM_JOB_ID=7 \"${@:2}\"; }";

/// Its `python` prints what it was given, and `train.py` picks by rank.
fn project() -> Sandbox {
    let sandbox = Sandbox::with_gpus();
    sandbox.script("python", "echo ${CUDA_VISIBLE_DEVICES--} ${OMP_NUM_THREADS--} ${JAX_LOCAL_DEVICE_IDS--}");
    sandbox.write("train.py", "import torch\ntorch.cuda.set_device(int(os.environ['SLURM_LOCALID']))\n");
    sandbox.script("select_gpu", "export CUDA_VISIBLE_DEVICES=$SLURM_LOCALID\nexec \"$@\"");
    sandbox.script("job.sh", "torchrun --nproc-per-node 2 train.py");
    sandbox
}

fn plan(sandbox: &Sandbox, arguments: &str) -> Plan {
    sandbox.run(&format!("PATH=$PWD:$PATH timeout 60 gpurun plan --json -p perlmutter {arguments}")).plan()
}

fn notes(plan: &Plan) -> String {
    spaced(items(&plan.0["notes"]).map(|note| text(&note["code"])).filter(|code| code != "nic-unapplied"))
}

#[test]
fn a_script_that_picks_by_rank_sees_all_gpus_and_rank_0_says_why() {
    let ran = project().run(&format!("{STEP}; for r in 0 1 2 3; do rank $r gpurun --strict -- python train.py; done"));
    let lists: Vec<_> = ran.ok().lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!((lists.len(), lists[0].split(',').count()), (4, 4));
    assert!(lists.iter().all(|list| *list == lists[0]), "{lists:?}");
    assert_eq!(ran.err.lines().count(), 1, "{}", ran.err);
    assert_has(&ran.err, &["rank 0: note [picks-by-rank]: train.py:2 ", "--visible own"]);
    for quietly in ["-q", "--silence picks-by-rank,cores-oversubscribed,gpu-far", "--visible all"] {
        assert!(
            project().run(&format!("{STEP}; rank 0 gpurun {quietly} -- python train.py")).quiet().starts_with(lists[0])
        );
    }
}

#[test]
fn whoever_has_said_what_ranks_see_and_independent_tasks_are_not_judged() {
    let sandbox = project();
    sandbox.write("own.toml", "placement.visible = 'own'");
    let judged = plan(&sandbox, "-- python train.py");
    assert_eq!((&*judged.var(CUDA), &*notes(&judged), &*judged.codes()), (ALL, "picks-by-rank", ""));
    for options in ["--visible own", "-p own.toml", "--claim"] {
        let plan = plan(&sandbox, &format!("{options} -- python train.py"));
        assert_eq!((&*plan.var(CUDA), &*notes(&plan)), (OWN, ""), "{options}");
    }
    for launch in [
        "gpurun --local-rank 0 --local-size 4",
        "PARALLEL_JOBSLOT=1 gpurun",
        "SLURMD_TRES_BIND=gpu:per_task:1 CUDA_VISIBLE_DEVICES=2 rank 0 gpurun --meet never",
    ] {
        let ran = sandbox.run(&format!("{STEP}; {launch} -- python train.py"));
        assert!(!ran.ok().contains(',') && !ran.err.contains("picks-by-rank"), "{launch}: {ran:?}");
    }
}

#[test]
fn the_variables_that_gpurun_will_set_count() {
    let sandbox = project();
    sandbox.write("main.py", "import gpus").write("lib/gpus.py", "set_device(int(os.getenv('LOCAL_RANK', 0)))");
    let list = |options: &str| plan(&sandbox, &format!("{options} -- python main.py")).var(CUDA);
    assert_eq!(list("--prepend PYTHONPATH=lib --with pytorch"), ALL);
    assert_eq!([list("--with pytorch"), list("--prepend PYTHONPATH=lib")], [OWN; 2]);
    assert_eq!(list("--prepend PYTHONPATH=lib -e LOCAL_RANK=0"), OWN);
    // That policy would give every rank the NIC of the list's first GPU.
    let policy = |script| {
        plan(&sandbox, &format!("-e MPICH_GPU_SUPPORT_ENABLED=1 -- python {script}")).var("MPICH_OFI_NIC_POLICY")
    };
    assert_eq!([policy("main.py"), policy("train.py")], ["GPU GPU GPU GPU", "USER USER USER USER"]);
}

#[test]
fn no_file_stops_or_stalls_a_launch() {
    let sandbox = project();
    let make = "mkfifo pipe.py pipe.sh; mkdir folder.py; ln -s loop.py loop.py; ln -s /dev/zero zero.py; cp /bin/true binary.py
        cp train.py huge.py; truncate -s 100G huge.py; echo 'import pipe, folder, loop, zero, huge, binary' >imports.py";
    sandbox.run(make).ok();
    for script in ["pipe", "folder", "loop", "zero", "binary", "huge", "imports", "absent"] {
        assert_eq!(plan(&sandbox, &format!("-- python {script}.py")).var(CUDA), OWN, "{script}");
    }
    assert_eq!(plan(&sandbox, "-- bash -c '. ./pipe.sh; ./pipe.sh; bash pipe.sh'").var(CUDA), OWN);
    // What was written into a pipe is still there for the program.
    let piped = "echo 'echo named' >pipe.sh & rank 1 gpurun -- bash pipe.sh; echo 'echo piped' | rank 1 gpurun -- bash /dev/stdin";
    assert_eq!(sandbox.run(&format!("{STEP}; {piped}")).quiet(), "named\npiped");
}

#[test]
fn a_script_that_the_user_may_not_read_is_taken_to_use_device_0() {
    require!(needs::root(), needs::programs("setpriv"));
    let as_nobody = "setpriv --reuid 65534 ./gpurun plan --json -p perlmutter -- ./python train.py";
    let list = |mode: &str| {
        let line = format!("cp $(which gpurun) .; chmod a+rx .; chmod {mode} train.py; {as_nobody}");
        project().run(&line).plan().var(CUDA)
    };
    assert_eq!([list("644"), list("600")], [ALL, OWN]);
}

#[test]
fn a_compiled_program_is_opened_no_more_than_once() {
    require!(needs::programs("strace"));
    let sandbox = project();
    for command in ["./app train.py", "env A=1 ./app train.py"] {
        let line =
            format!("{STEP}; cp /bin/true app; rank 1 strace -o calls -e trace=%file gpurun -- {command}; cat calls");
        let calls = sandbox.run(&line).quiet().to_owned();
        let naming = |file: &str| {
            calls.lines().filter(|call| !call.starts_with("execve") && call.contains(file)).collect::<Vec<_>>()
        };
        assert_eq!(naming("app\"").iter().filter(|call| call.starts_with("open")).count(), 1, "{calls}");
        assert_eq!(naming("train.py"), [""; 0]);
    }
}

#[test]
fn a_command_that_sets_a_gpu_list_keeps_the_inherited_one_and_draws_a_warning() {
    let sandbox = project();
    for (command, place) in [
        ("./select_gpu true", "select_gpu:2 sets CUDA_VISIBLE_DEVICES"),
        ("env CUDA_VISIBLE_DEVICES=0 true", "the command sets"),
        ("env CUDA_VISIBLE_DEVICES=0,1,2,3 lmp -k on g 4", "the command sets"),
        ("bash -c 'unset CUDA_VISIBLE_DEVICES; python train.py'", "the command removes"),
    ] {
        let plan = plan(&sandbox, &format!("-- {command}"));
        assert_eq!((&*plan.var(CUDA), &*plan.gpus(), &*plan.codes()), (KEPT, "0 1 2 3", "gpu-overridden"), "{command}");
        assert_has(&text(&plan.0["warnings"][0]["message"]), &[place]);
    }
    for options in ["--visible own", "--claim"] {
        let plan = plan(&sandbox, &format!("{options} -- ./select_gpu true"));
        assert_eq!((&*plan.var(CUDA), &*plan.codes()), (OWN, "gpu-overridden"), "{options}");
    }
    // Under `keep`, a list that is then not set would leave every rank on device 0.
    sandbox.script("debug", "if [ -n \"$DEBUG\" ]; then export CUDA_VISIBLE_DEVICES=0; fi; exec \"$@\"");
    sandbox.write("fixed.py", "os.environ['CUDA_VISIBLE_DEVICES'] = '0'");
    for arguments in ["-- ./debug true", "-- python fixed.py", "--claim -- python fixed.py"] {
        let plan = plan(&sandbox, arguments);
        assert_eq!((&*plan.var(CUDA), &*plan.codes()), (OWN, "gpu-overridden"), "{arguments}");
    }
    sandbox.run(&format!("{STEP}; rank 2 gpurun --strict -- ./select_gpu true")).refused(125, &["[gpu-overridden]"]);
}

#[test]
fn a_lone_ranks_script_may_deal_out_its_gpus() {
    let sandbox = project();
    for command in ["./select_gpu true", "env CUDA_VISIBLE_DEVICES=2 pw.x"] {
        let lone = plan(&sandbox, &format!("-n 1 -- {command}"));
        assert_eq!((&*lone.var(CUDA), &*lone.cpus(), &*lone.codes()), ("-", "0-127", ""), "{command}");
    }
    assert_eq!(plan(&sandbox, "-n 1 --gpus-per-rank 1 -- ./select_gpu true").codes(), "gpu-overridden");
    assert_eq!(plan(&sandbox, "-- env CUDA_VISIBLE_DEVICES=1,2 torchrun t.py").var("PET_NPROC_PER_NODE"), "2");
}

#[test]
fn what_a_script_starts_decides_its_thread_count_and_its_share() {
    let sandbox = project();
    let threads = |arguments: &str| plan(&sandbox, arguments).var("OMP_NUM_THREADS");
    assert_eq!(threads("-n 1 --allowed-gpus 0 -- ./job.sh"), "-");
    assert_eq!(threads("--node cpu -n 1 -- ./job.sh"), "-");
    assert_eq!(threads("-- bash -c 'cd .; gmx_mpi mdrun -ntomp 8'"), KEPT);
    // gpu-idle's remedy must not slow a script whose workers cannot be seen.
    assert_eq!(plan(&sandbox, "-n 2 -- bash unseen.sh").codes(), "gpu-idle");
    assert_eq!(
        [threads("-n 2 -- bash unseen.sh"), threads("-n 2 --gpus-per-rank all -- bash unseen.sh")],
        ["16 16", "- -"]
    );
    assert_eq!(threads("-n 2 --gpus-per-rank all -- true"), "32 32");

    let two = plan(&sandbox, "-n 2 -- ./job.sh");
    assert_eq!((&*two.var(CUDA), &*two.codes(), &*two.var("PET_NNODES")), ("3,2 1,0", "", "- -"));
}

#[test]
fn python_behind_several_commands_is_told_its_device() {
    let ran = project().run(&format!("{STEP}; rank 3 gpurun -- bash -c 'cd . && python jax_main.py'"));
    assert!(ran.quiet().ends_with(" 0"), "{ran:?}");
    // Each of several processes would take all of those devices.
    let starts_several = plan(&project(), "-n 2 -- bash -c 'python prepare.py; ./job.sh'");
    assert_eq!(starts_several.var("JAX_LOCAL_DEVICE_IDS"), "- -");
}

#[test]
fn plan_and_report_say_what_was_assumed_and_what_to_give_otherwise() {
    let sandbox = project();
    sandbox.write("zero.py", "\nd = 'cuda:0'").write("plain.py", "x = 1");
    for (arguments, phrases) in [
        ("-- true", &["true is assumed to take device 0, so", "give --visible all"][..]),
        ("-- python zero.py", &["(as zero.py:2 suggests)"]),
        ("-- python plain.py", &["(gpurun read 1 file, and saw no GPU chosen there)"]),
        ("-- python absent.py", &["(no file of it was read)"]),
        ("-n 1 -- true", &["it keeps all 4 GPUs", "assumed to use all 4 GPUs", "give --gpus-per-rank 1"]),
        ("-n 2 -- ./job.sh", &["starts workers (job.sh:2)"]),
    ] {
        assert_has(sandbox.run(&format!("PATH=$PWD:$PATH gpurun plan -p perlmutter {arguments}")).ok(), phrases);
    }
    for arguments in ["--visible own -- true", "-- env pw.x", "--allowed-gpus 0 -- true", "-- python train.py"] {
        assert_eq!(text(&plan(&sandbox, arguments).0["program"]["assumed"]), "-", "{arguments}");
    }
    let ran = sandbox.run(&format!("{STEP}; for r in 0 1; do rank $r gpurun --report -- true; done"));
    assert_eq!((ran.err.matches("give --visible all").count(), records(&ran.err, "gpurun-where").len()), (1, 2));
}

#[test]
fn a_scripts_name_stays_text_on_the_terminal() {
    let ran = project().run(&format!("{STEP}; cp train.py $'\\e[2J.py'; rank 0 gpurun -- python $'\\e[2J.py'"));
    assert_has(&ran.err, &["\u{fffd}[2J.py:2"]);
}
