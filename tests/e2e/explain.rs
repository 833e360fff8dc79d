//! `gpurun explain`.

use std::collections::BTreeSet;

use crate::launchers::{SLURM, has_slurm, run_lines, testbed};
use crate::support::needs::require;
use crate::support::{Sandbox, assert_has, items, run, spaced, text};

fn explained(log: &str) -> String {
    Sandbox::new().write("log", log).run("gpurun explain log").quiet().into()
}

/// The names of the findings, in the order given.
fn kinds(log: &str) -> String {
    let report = Sandbox::new().write("log", log).run("gpurun explain --json log").json();
    spaced(items(&report["findings"]).map(|it| text(&it["name"])))
}

#[test]
fn each_known_failure_is_found_on_a_line_as_users_report_it_and_no_other_is() {
    let examples = include_str!("../data/failures.txt").lines().filter(|line| !line.starts_with('#'));
    let examples: Vec<_> = examples.map(|line| line.split_once(": ").unwrap()).collect();
    for (name, line) in &examples {
        assert_eq!(kinds(&format!("start\n 12: {line}\nend\n")), *name, "{line}");
    }
    let tested: BTreeSet<_> = examples.iter().map(|(name, _)| name).collect();
    assert_eq!(run("gpurun explain --json").json()["known"], tested.len());
}

#[test]
fn colour_inside_a_message_does_not_hide_it() {
    let log = include_str!("../data/failures.txt");
    assert_eq!(kinds(&log.replace("error", "\x1b[01;31m\x1b[Kerror\x1b[m\x1b[K")), kinds(log));
}

#[test]
fn recorded_healthy_logs_draw_no_alarm() {
    assert_has(run(r#"gpurun explain "$REPOSITORY"/tests/data/healthy/*.log"#).quiet(), &["No known failure"]);
}

#[test]
fn messages_that_a_job_survives_draw_no_alarm() {
    for line in [
        "n1:7:8 [1] graph/search.cc:890 NCCL WARN Could not find a path for pattern 4, falling back to simple order",
        "12:00:00.1: I cuda_driver.cc:801] failed to allocate 2.00G from device: CUDA_ERROR_OUT_OF_MEMORY: out of memory",
        "CUDA-aware support is disabled.\n3: libcuda.so.1: cannot open shared object file: No such file or directory",
    ] {
        assert_eq!(kinds(line), "", "{line}");
    }
    assert_eq!(kinds("ImportError: libcuda.so.1: cannot open shared object file"), "no-driver");
}

#[test]
fn the_verbose_logs_of_real_launchers_draw_no_alarm_and_their_failures_do() {
    require!(has_slurm());
    let lines = [
        "mpirun.openmpi -n 2 --mca btl_base_verbose 30 --mca pml_base_verbose 10 gpurun --report -- ./openmpi",
        "UCX_LOG_LEVEL=debug mpirun.mpich -launcher fork -v -n 2 gpurun -- ./mpich",
        "srun -vv -l -N2 -n4 --gpus-per-node=4 --mpi=pmi2 gpurun -- ./mpich",
        "! srun --gres=gpu:9 true",
        "! srun ./nosuch",
        "! srun --mpi=nosuch true",
    ];
    let found: Vec<_> = run_lines(&testbed(), SLURM, &lines).iter().map(|log| kinds(log)).collect();
    assert_eq!(found, ["", "", "", "no-such-node", "executable-missing task-ended", "mpi-plugin"]);
}

#[test]
fn the_rest_of_the_log_chooses_among_a_messages_causes() {
    let message = "RuntimeError: CUDA error: invalid device ordinal\n";
    assert_has(&explained(message), &["Case 1:", "Case 2:", "Case 3:", "It is this one if"]);
    for (sign, remedy) in [
        ("  torch._C._cuda_setDevice(device)", "--visible all"),
        ("gpurun: n1 rank 0: warning [peers-hidden]: text", "allow-task-sharing"),
        ("gpurun-where host=a env.HIP_VISIBLE_DEVICES=1 env.ROCR_VISIBLE_DEVICES=1 end", "leaves one filter"),
    ] {
        let text = explained(&format!("{sign}\n{message}"));
        assert_has(&text, &[remedy]);
        assert!(!text.contains("Case") && text.contains("--visible all") == (remedy == "--visible all"), "{text}");
    }
    let registration = "UCX ERROR ibv_reg_mr(address=0x7f, length=8, access=0xf) failed:";
    assert_eq!(kinds(&format!("{registration} Cannot allocate memory")), "memlock");
    assert_eq!(kinds(&format!("{registration} Bad address")), "gpu-memory-registration");
}

#[test]
fn the_likely_cause_comes_first_and_what_follows_from_it_is_marked() {
    let log = "srun: error: n1: task 3: Killed\nncclSystemError: System call failed\nDetected 1 oom_kill event\n";
    assert_eq!(kinds(log), "out-of-memory nccl-error task-ended");
    let text = explained(log);
    assert_has(&text, &["log:2 (probably follows from the above)", "log:1 (follows from another failure)"]);
    assert_eq!(text.matches("Remedy:").count(), 1);
}

#[test]
fn only_gpuruns_own_warnings_are_passed_over() {
    assert_eq!(kinds("solver: warning [W12]: Too few GPUs available"), "too-few-gpus");
    assert_eq!(kinds("3: gpurun: n1 rank 3: warning [gpu-idle]: Too few GPUs available"), "");
}

#[test]
fn gzip_is_read_and_other_encodings_are_named() {
    let sandbox = Sandbox::new();
    sandbox.write("log", "Too few GPUs available\n");
    assert_has(sandbox.run("(gzip <log; gzip <log) | gpurun explain").quiet(), &["too-few-gpus: 2 lines"]);
    let cut_short = sandbox.run("(cat log; seq 100000) | gzip | head -c 20000 | gpurun explain");
    assert_has(cut_short.ok(), &["too-few-gpus: 1 line"]);
    assert_has(&cut_short.err, &["is cut short"]);
    for encoding in ["UTF-16", "UTF-16LE", "UTF-16BE"] {
        sandbox.run(&format!("iconv -t {encoding} log | gpurun explain")).refused(125, &["UTF-16 text", "iconv"]);
    }
    sandbox.run("xz <log | gpurun explain").refused(125, &["xzcat"]);
    assert_has(sandbox.run("gpurun explain").quiet(), &["The log is empty"]);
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

/// The lines of `log` that show a profile's one symptom, which has these keys besides its advice. 0 if it is not found.
fn lines_showing(keys: &str, log: &str) -> u64 {
    let sandbox = Sandbox::new();
    sandbox.write("p.toml", format!("[symptom.mine]\ncause = 'Full.'\nremedy = 'Tidy up.'\n{keys}")).write("log", log);
    let ran = sandbox.run("gpurun explain --json -p p.toml log");
    ran.quiet();
    let report = ran.json();
    items(&report["findings"]).find(|it| it["name"] == "mine").map_or(0, |it| it["lines"].as_u64().unwrap())
}

#[test]
fn a_star_spans_thousands_of_bytes_but_never_a_lines_end() {
    let gap = "x".repeat(50_000);
    for (log, lines) in [
        (format!("write failed {gap} quota is used up"), 1),
        (format!("write failed {gap}\nquota is used up"), 0),
        (format!("quota is used up {gap} write failed"), 0),
        ("write failed\nquota is used up".into(), 0),
        ("write failed\rquota is used up".into(), 0),
        (format!("write failed, quota is used up {gap} so trying {gap} again"), 0),
        ("write failed, quota is used up\nso trying again".into(), 1),
    ] {
        let keys = "message = 'write failed*quota is used up'\nunless-line = 'so trying*again'";
        assert_eq!(lines_showing(keys, &log), lines, "{:?}", log.replace(&gap, "..."));
    }
}

#[test]
fn huge_and_odd_patterns_work_on_huge_lines() {
    let long = "a".repeat(200_000);
    let nested = Vec::from_iter((1..=100).map(|length| format!("'{}*b'", &long[..length]))).join(", ");
    // Trying the pattern afresh at each of a line's `a`s, or going back for each star, would take hours.
    for (message, log, lines) in [
        (format!("'{long}b'"), format!("{long}{long}\n{}{long}b\n", format!("{:.20}\n", long).repeat(10_000)), 1),
        (format!("'{}b'", "a*".repeat(100_000)), format!("{long}\n{long}b\n"), 1),
        (format!("[{nested}]"), format!("{long}\n{long}b\n"), 1),
        ("'aaaa*b'".into(), format!("{}b\n", long.repeat(15)), 1),
        ("['', '*', '***']".into(), "anything\n".into(), 0),
        (r#""one\ntwo""#.into(), "one\ntwo\n".into(), 0),
        ("'aééééééééé*(.[?'".into(), "aééééééééé and (.[?\n".into(), 1),
    ] {
        assert_eq!(lines_showing(&format!("message = {message}"), &log), lines, "{message:.40}");
    }
}

#[test]
fn too_many_patterns_are_refused() {
    let patterns = Vec::from_iter((0..5000).map(|number| format!("'message {number}'"))).join(", ");
    let profile = format!("[symptom.many]\nmessage = [{patterns}]\ncause = 'Full.'\nremedy = 'Tidy up.'");
    Sandbox::new().write("p.toml", profile).run("gpurun explain -p p.toml").refused(125, &["at most 5000"]);
}

#[test]
fn it_says_so_when_it_knows_nothing() {
    assert_has(run("echo 'ibv_reg_mr(x) succeeded' | gpurun explain").quiet(), &["No known failure"]);
    run("gpurun explain nosuch").refused(125, &["nosuch"]);
}
