//! Every option and key does what was meant, or gpurun says that it does not.

use crate::support::needs::{self, require};
use crate::support::{Sandbox, assert_has, our_cpus, run};

#[test]
fn a_switchs_value_is_not_taken_for_the_program() {
    for words in ["--smt true", "--smt false", "--mps yes", "--claim 1", "-q true"] {
        run(&format!("gpurun {words} -- echo started")).refused(125, &["would be run as the program"]);
    }
    assert_eq!(run("gpurun --smt=true -- echo started").quiet(), "started");
    run("gpurun --smt true && gpurun --smt -- true -- x").quiet();
}

#[test]
fn gpurun_off_is_false_for_the_same_words_as_any_switch() {
    let launcher = |word| {
        let ran = run(&format!("GPURUN_OFF={word} gpurun -- sh -c 'echo ${{GPURUN_MY_LAUNCHER-not placed}}'"));
        ran.quiet().to_owned()
    };
    for word in ["n", "N", "no", "f", "false", "off", "0", ""] {
        assert_eq!(launcher(word), "none", "{word}");
    }
    for word in ["y", "yes", "t", "true", "on", "1"] {
        assert_eq!(launcher(word), "not placed", "{word}");
    }
}

#[test]
fn options_that_contradict_each_other_draw_a_warning() {
    let codes = |options: &str| {
        run(&format!("gpurun plan -p perlmutter -n 2 --silence gpu-idle --silence gpu-far --json {options}"))
            .plan()
            .codes()
    };
    for (options, agreeing) in [
        ("--cpu-map 0-1:16-17 --cores 3", "--cpu-map 0-1:16-17 --cores 2"),
        ("--gpu-map 0,1 --gpus-per-rank 2", "--gpu-map 0+1,2+3 --gpus-per-rank 2"),
        ("--cpu-map 0:16 --cpu-bind keep", "--cpu-map 0:16 --cpu-bind auto"),
        ("--tool-ranks 0", "--tool-ranks 0 --tool env"),
        ("--cpu-rank-cores 2", "--cpu-rank-cores 2 --cpu-ranks 1"),
        ("--claims-per-gpu 2", ""),
    ] {
        assert_eq!((codes(options), codes(agreeing)), ("options-conflict".into(), String::new()), "{options}");
    }
    let rank = "PMI_RANK=0 PMI_SIZE=1 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1 gpurun --tool env --tool-ranks";
    let ran = run(&format!("{rank} 1 -- echo started"));
    assert_eq!(ran.ok(), "started");
    assert_has(&ran.err, &["[options-conflict]", "--tool-ranks", "size 1"]);
    run(&format!("{rank} 0 -- true")).quiet();
}

#[test]
fn what_a_profile_cannot_have_meant_fails_its_check_and_warns_in_a_launch() {
    let node = |numa: &str| format!("[node.a]\ncores = '0-3'\nsiblings = [4]\nnuma = [{numa}]");
    for (profile, phrase) in [
        ("default-nic-policy = 'numa'".into(), "Write one of BLOCK"),
        ("default-nic-policy = 'banana'".into(), "Write one of BLOCK"),
        (node("{ id = 0, cpus = '0-2' }"), "CPUs 3,7 lie in no NUMA node"),
        (node("{ id = 0, cpus = '0-1' }, { id = 1, cpus = '2-4' }"), "CPUs 0,4 are in two NUMA nodes"),
        (
            node("{ id = 0, cpus = '0-1', distances = [20, 10] }, { id = 1, cpus = '2-3', distances = [20, 10] }"),
            "nearer to another",
        ),
        (node("{ id = 0, cpus = '0-3', memory-gib = -1 }"), "negative"),
        ("mkdir = ['~/c']".into(), "gpurun does not expand"),
        ("mkdir = ['$SCRATCH/c']".into(), "gpurun does not expand"),
    ] {
        let sandbox = Sandbox::new();
        assert_has(sandbox.write("p.toml", &profile).run("gpurun profile check p.toml").exits(1), &[phrase]);
        let ran = sandbox.run("gpurun -p p.toml -- echo started");
        assert_eq!(ran.ok(), "started");
        assert_has(&ran.err, &["[suspect-setting]", phrase]);
    }
}

#[test]
fn the_parent_of_each_users_directory_is_left_open_to_the_next() {
    require!(needs::root(), needs::programs("setpriv"));
    let sandbox = Sandbox::new();
    let mkdir = "./gpurun --mkdir \"$PWD/x/cache/{user}\" -- true";
    let user = |name, id| format!("USER={name} setpriv --reuid {id} --regid {id} --clear-groups {mkdir}");
    sandbox.run(&format!("chmod 1777 .; cp $(type -P gpurun) .; {}; {}", user("ann", 4001), user("bob", 4002))).quiet();
    assert_eq!(["x/cache", "x/cache/ann", "x/cache/bob"].map(|name| sandbox.mode(name)), [0o777, 0o700, 0o700]);
}

#[test]
fn openmp_places_inside_the_ranks_cpus_stay() {
    require!(needs::two_cpus());
    let (ours, other) = (our_cpus()[0], our_cpus()[1]);
    let launch = |cpu| run(&format!("OMP_PLACES='{{{cpu}:1}}' gpurun --cpu-map {ours} -- sh -c 'echo $OMP_PLACES'"));
    assert_eq!(launch(ours).quiet(), format!("{{{ours}:1}}"));
    assert_eq!(launch(other).ok(), "");
}

#[test]
fn a_warning_that_nobody_reads_does_not_end_the_rank() {
    let ran = run("exec 2> >(exit); wait $!; OMP_NUM_THREADS=99999 env --default-signal=PIPE gpurun -- echo started");
    assert_eq!(ran.ok(), "started");
}

#[test]
fn watch_ends_with_its_reader() {
    let ran = run("set -o pipefail; trap '' PIPE; timeout 60 gpurun watch -i 0.05 | head -1");
    assert_has(ran.ok(), &["gpurun-watch"]);
}

#[test]
fn a_profile_that_could_not_be_written_leaves_no_file() {
    let sandbox = Sandbox::new();
    sandbox.run("trap '' XFSZ; ulimit -f 0; gpurun profile init -o p.toml").refused(125, &["cannot create"]);
    sandbox.run("gpurun profile init -o p.toml").ok();
}

#[test]
fn show_escapes_control_characters_and_keeps_their_meaning() {
    let sandbox = Sandbox::new();
    sandbox.write("p.toml", "description = \"\\u009B\"\nenv.A = \"\\\\ \\\"\\u009B2J\"");
    let ran = sandbox.run("gpurun profile show p.toml | tee q.toml");
    assert!(!ran.quiet().contains('\u{9b}'));
    assert_eq!(sandbox.run("gpurun -p q.toml -- printenv A").quiet(), "\\ \"\u{9b}2J");
}

#[test]
fn a_mismatch_says_which_number_is_whose() {
    assert_has(
        Sandbox::with_gpus().run("gpurun profile check frontier --sysroot t").exits(1),
        &["the profile's `ex235a` has 8 amd GPUs where this node has 4 nvidia GPUs"],
    );
}

/// The benchmark times them.
#[test]
fn inputs_at_the_stated_limits_are_planned() {
    require!(needs::time());
    let sandbox = Sandbox::new();
    sandbox.run(r#""$REPOSITORY/benches/large-profiles""#).quiet();
    assert_eq!(sandbox.run("gpurun -p rules.toml -- printenv V39999").quiet(), "1");
    assert_eq!(sandbox.run("gpurun -p ranks.toml -- printenv TOOL").quiet(), "1");
    assert!(sandbox.run("gpurun plan -q -p node.toml -n 4096 --json").plan().cpus().ends_with(" 16380-16383"));
}

#[test]
fn doctors_report_refuses_the_options_that_it_would_ignore() {
    let sandbox = Sandbox::with_gpus();
    let report = |variables: &str, options: &str| {
        sandbox.run(&format!("{variables} gpurun doctor --report --sysroot t {options}"))
    };
    report("", "-p nosuch").refused(125, &["unknown profile `nosuch`"]);
    report("", "-p nosuch --strict").refused(125, &["--strict has no effect on doctor --report", "Drop it"]);
    report("", "--cores 2").refused(125, &["--cores has no effect"]);

    // These are exported for the job's launches, and must not stop the check at its head.
    let exported = "GPURUN_STRICT=1 GPURUN_CORES=2 GPURUN_PROFILE=nosuch";
    let plain = report("", "").json();
    assert_eq!(report(exported, "").json(), plain);
    assert_eq!(report("", "-p frontier --json -q").json(), plain);
}

#[test]
fn the_variable_for_json_applies_to_every_command_that_has_the_option() {
    let sandbox = Sandbox::with_gpus();
    sandbox.run("gpurun where --sysroot t >log").ok();
    for (command, key) in [
        ("--dry-run", "ranks"),
        ("plan", "ranks"),
        ("doctor", "checks"),
        ("where", "cpus"),
        ("ranks --job nosuch", "ranks"),
        ("audit log", "findings"),
        ("explain log", "findings"),
        ("claims", "gpus"),
    ] {
        let run = |value| sandbox.run(&format!("GPURUN_SYSROOT=t GPURUN_JSON={value} gpurun {command}"));
        assert!(run("1").json().get(key).is_some(), "{command}");
        for no in ["0", ""] {
            let text = run(no).out;
            assert!(!text.is_empty() && !text.starts_with('{'), "{command}: {text}");
        }
    }
}
