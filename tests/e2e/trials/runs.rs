//! Trials of one process: the verdict, lines that fail, and how the trials end.

use super::{NONE_IS_LEFT, TRIALS, column, results, with_app};
use crate::snapshots::assert_unchanged;
use crate::support::needs::{self, require};
use crate::support::{Sandbox, assert_has, items};

#[test]
fn a_planted_gain_is_found_and_two_are_combined() {
    let sandbox = with_app(Sandbox::new());
    let ran = sandbox.run(&format!("{TRIALS} --try='-e A=0.8' --try '-e B=0.9' --try='-e A=1.5' -- ./app"));
    assert_unchanged("trials", ran.ok().into());
    assert_has(&ran.err, &["The program will run up to 45 times", "run 1, warm-up, line 0: 10.00\n"]);
    assert!(ran.err.find("will run up to") < ran.err.find("run 1,"));
    assert_eq!(sandbox.run(ran.ok().lines().last().unwrap()).quiet(), "Total Time : 7.2");
}

#[test]
fn each_trial_keeps_its_runs_output_and_its_report_in_a_new_directory() {
    let sandbox = with_app(Sandbox::new());
    let line = format!("{TRIALS} --json -q --baseline 'A=2 ./app' -- ./app");
    let [first, second] = [(); 2].map(|()| sandbox.run(&line));
    assert!(!first.err.contains("run 1,"));
    let report = second.json();
    assert_eq!([&first.json()["directory"], &report["directory"]], ["gpurun-trials-1", "gpurun-trials-2"]);
    assert_eq!(sandbox.read("gpurun-trials-2/report.json"), second.out);
    assert_eq!((&report["best"], results(&report).as_str()), (&report["trials"][1], "baseline best"));
    assert_eq!(report["best"]["change"]["percent"].as_f64().unwrap().round(), -50.0);
    assert_eq!(report["runs"], sandbox.read("runs").lines().count() / 2);
    for (trial, expected) in items(&report["trials"]).zip(["Total Time : 20\n", "Total Time : 10\n"]) {
        assert!(items(&trial["logs"]).count() >= 7);
        items(&trial["logs"]).for_each(|log| assert_eq!(sandbox.read(log.as_str().unwrap()), expected));
    }
}

#[test]
fn a_rate_wins_by_being_higher() {
    let ran = with_app(Sandbox::new())
        .run(&format!("{TRIALS} --higher-is-better --json --try='-e A=0.5' --try='-e A=2' -- ./app"));
    assert_eq!(results(&ran.json()), "baseline worse best");
    assert_eq!(ran.json()["best"]["change"]["percent"].as_f64().unwrap().round(), 100.0);
}

#[test]
fn without_a_figure_wall_time_decides() {
    let ran = Sandbox::new().run("gpurun trials --json --baseline 'sleep 0.4' -- true");
    let report = ran.json();
    assert!(items(&report["trials"][0]["figures"]).all(|seconds| seconds.as_f64().unwrap() >= 0.4));
    assert!(report["trials"][1]["change"]["percent"].as_f64().unwrap() < 0.0);
}

#[test]
fn no_clear_difference_says_what_could_have_been_missed() {
    let sandbox = Sandbox::new();
    // The candidate is 10 % better and 10 % worse in turn.
    sandbox.script(
        "app",
        "if [ -z \"$A\" ]; then echo t=10; elif rmdir odd; then echo t=9; else mkdir odd; echo t=11; fi",
    );
    let ran = sandbox.run("gpurun trials --figure 't=(.*)' --try='-e A=1' -- ./app");
    assert!(
        ran.ok().ends_with("enough to hide a gain of up to 18 %.\nKeep the baseline:\ngpurun -- ./app"),
        "{}",
        ran.out
    );
    assert_has(&ran.out, &["No clear difference.", "9.000 to 11.00", "unclear"]);
    assert!(sandbox.read("gpurun-trials-1/report.json").contains("\"best\":null"));
}

#[test]
fn a_line_that_fails_or_prints_no_figure_is_dropped_and_explained() {
    let sandbox = with_app(Sandbox::new());
    let ran = sandbox.run(&format!("{TRIALS} --try='-e MODE=fail' --try='-e MODE=mute' -- ./app"));
    let explained = sandbox.run("gpurun explain gpurun-trials-1/run-*-line-1.log");
    assert_has(explained.quiet(), &["First failure", "gpu-out-of-memory"]);
    assert_has(
        ran.ok(),
        &[
            "Line 1 exited with status 3.",
            &explained.out,
            "Line 2 printed no line that matches",
            "All the other lines failed.",
        ],
    );
    assert_eq!(sandbox.run("sort runs | uniq -c | xargs").quiet(), "1 fail 1 mute 2 sound");
}

#[test]
fn a_failing_baseline_stops_everything() {
    let sandbox = with_app(Sandbox::new());
    let ran = sandbox.run(&format!("{TRIALS} --baseline 'MODE=fail ./app | tee log' -- ./app"));
    assert_has(ran.exits(1), &["Line 0 exited with status 3.", "> CUDA error: out of memory", "The baseline failed"]);
    assert_eq!(sandbox.read("runs"), "fail\n");
    let unmatched = sandbox.run("gpurun trials --figure 'Elapsed (.*)' --baseline ./app -- ./app");
    assert_has(unmatched.exits(1), &["Check --figure"]);
    let killed = sandbox.run("gpurun trials --json --baseline 'kill -SEGV $$' -- ./app");
    killed.exits(1);
    assert_eq!(killed.json()["stopped"], "baseline-failed");
    assert_eq!(killed.json()["trials"][0]["failure"]["reason"], "was killed by SIGSEGV");
}

#[test]
fn an_interrupt_ends_the_run_and_prints_what_is_known() {
    for (signal, status) in [("INT", 130), ("TERM", 143), ("HUP", 129)] {
        let sandbox = with_app(Sandbox::new());
        // The ninth run hangs, with a child in a session of its own.
        sandbox.script("slow", "[ $(wc -l <runs) != 8 ] || { setsid sleep 1000 & echo $! >pids; wait; }; exec ./app");
        let ran = sandbox.write("runs", "").run(&format!(
            "env --default-signal {TRIALS} --try='-e A=0.5' -- ./slow & wait-until test -s pids
             kill -{signal} $!; wait $! || echo status $?; {NONE_IS_LEFT}"
        ));
        assert_has(
            ran.ok(),
            &["were interrupted", "-50.0 %", "Line 1 looks better", "Keep the baseline", &format!("status {status}")],
        );
        assert_eq!(sandbox.read("runs").lines().count(), 8);
    }
}

#[test]
fn under_nohup_a_hang_up_is_no_interrupt() {
    let sandbox = with_app(Sandbox::new());
    let ran = sandbox.run(&format!("nohup {TRIALS} --json --baseline 'kill -HUP $PPID; A=2 ./app' -- ./app"));
    assert_eq!(results(&ran.json()), "baseline best");
}

#[test]
fn even_when_it_is_killed_the_run_ends() {
    let ran = Sandbox::new().run(&format!(
        "gpurun trials -q --baseline 'sleep 1000 & echo $! >pids; wait' -- true & wait-until test -s pids
         kill -KILL $!; none_is_left() {{ {NONE_IS_LEFT}; }}; export -f none_is_left; wait-until none_is_left"
    ));
    ran.ok();
}

#[test]
fn when_time_runs_out_the_run_is_ended() {
    let sandbox = Sandbox::new();
    let ran = sandbox
        .run(&format!("gpurun trials --time 2s --baseline 'echo $$ >pids; exec sleep 1000' -- true; {NONE_IS_LEFT}"));
    assert_has(ran.ok(), &["not-run", "Time ran out before any run was measured."]);
    assert!(!ran.out.contains("Keep"));
    assert_has(&ran.err, &["or after 2s."]);
}

#[test]
fn a_hung_line_is_ended_even_if_it_ignores_term() {
    require!(needs::time());
    let ran = with_app(Sandbox::new())
        .run(&format!("{TRIALS} --json --try='-e MODE=hang' --try='-e A=0.5' -- ./app; {NONE_IS_LEFT}"));
    ran.ok();
    assert_eq!(results(&ran.json()), "baseline hung best");
}

#[test]
fn what_a_run_leaves_behind_is_ended_but_an_earlier_child_is_not() {
    let sandbox = with_app(Sandbox::new());
    sandbox.write(
        "job",
        format!("sleep 1000 >/dev/null 2>&1 & echo $! >earlier; exec {TRIALS} --baseline \"$1\" -- ./app"),
    );
    sandbox
        .run(&format!("bash job 'setsid sleep 1000 & echo $! >>pids; ./app'; kill $(cat earlier); {NONE_IS_LEFT}"))
        .ok();
}

#[test]
fn each_run_reads_a_file_on_standard_input_afresh() {
    let sandbox = Sandbox::new();
    let ran =
        sandbox.write("input", "t=4\n").run("gpurun trials --json --figure 't=(.*)' --baseline cat -- cat <input");
    assert_eq!(column(&ran.json(), "median"), ["4.0", "4.0"]);
}

#[test]
fn the_programs_arguments_stay_text() {
    let sandbox = Sandbox::new();
    sandbox.script("'a pp'", r#"printf '%s|' "$@" "$A" >>seen; echo >>seen; echo t=1"#);
    let arguments = r#"'$(touch hit)' "it's" '' $'a\nb\xff' '*' --json"#;
    let ran = sandbox.run(&format!(
        "gpurun trials --figure 't=(.*)' -e 'A=; touch hit' --try='-e B=1' -- './a pp' {arguments}
         mv seen by-trials; A='; touch hit' './a pp' {arguments}; [ ! -e hit ]; export LC_ALL=C; cmp <(sort -u by-trials) <(sort -u seen)"
    ));
    assert_has(ran.ok(), &["No clear difference."]);
}

#[test]
fn only_a_terminal_shows_a_bar() {
    require!(needs::programs("script"));
    let sandbox = with_app(Sandbox::new());
    sandbox.write("job", format!("stty cols 100 rows 24 2>/dev/null; {TRIALS} --try='-e A=0.5' -- ./app"));
    let on_terminal = sandbox.run("TERM=xterm script -qec 'bash job' /dev/null");
    assert_has(on_terminal.ok(), &["run 1 of at most 23: warm-up, line 0", "The line to paste:"]);
    let in_a_log = sandbox.run("TERM=xterm bash job 2>&1");
    assert!(!in_a_log.ok().contains(['\x1b', '\r']) && !in_a_log.out.contains("of at most"));
}

#[test]
fn bad_input_is_refused_before_any_run() {
    let sandbox = with_app(Sandbox::new());
    for (options, phrases) in [
        ("--try=--mpss", &["--try='--mpss'", "--mps"][..]),
        ("--try='--with romeo'", &["did you mean `romio`"]),
        ("--try='./app'", &["--try='./app'"]),
        ("--try=\"-e 'A=1\"", &["quotation is not closed"]),
        ("--try='-n 0'", &["--try='-n 0'"]),
        ("--try=--mps", &["nothing to compare", "--mps is left out", "same plan as line 0"]),
        ("-n 2 --baseline true", &["one process", "--launcher"]),
        ("--baseline ''", &["--baseline"]),
        ("--baseline true --figure '([0-9'", &["--figure", "unclosed"]),
        ("--baseline true --higher-is-better", &["--figure"]),
        ("--baseline true --time 30", &["--time", "with its unit"]),
        ("--baseline true --time 0s", &["--time"]),
        ("--baseline true --launcher slrum", &["did you mean `slurm`"]),
        ("--baseline true --launcher jsrun", &["knows no line"]),
    ] {
        sandbox.run(&format!("gpurun trials {options} -- ./app")).refused(125, phrases);
    }
    sandbox.run("gpurun trials --baseline true").refused(125, &["PROGRAM"]);
    sandbox.run("gpurun trials --baseline ./app -- ./ap").refused(127, &["./ap: program not found"]);
    sandbox.run("GPURUN_OFF=1 gpurun trials --baseline true -- ./app").refused(125, &["GPURUN_OFF"]);
    sandbox
        .run("MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2 gpurun trials --baseline true -- ./app")
        .refused(125, &["Run it once"]);
    assert_eq!(sandbox.run("ls -d runs gpurun-trials-* 2>/dev/null | wc -l").quiet(), "0");
}

#[test]
fn a_candidate_adds_to_the_options_that_variables_give() {
    let ran = with_app(Sandbox::new()).run(&format!("GPURUN_ENV=A=2 {TRIALS} --json --try='-e IDLE=1' -- ./app"));
    assert_eq!(column(&ran.json(), "median"), ["20.0", "20.0"]);
    assert_eq!(ran.json()["trials"][1]["line"], "gpurun --env A=2 --env IDLE=1 -- ./app");
}

#[test]
fn a_run_during_which_gpurun_was_suspended_is_made_again() {
    let sandbox = with_app(Sandbox::new());
    sandbox.script("slow", "[ $(wc -l <runs) != 2 ] || { echo >>runs; kill -STOP $PPID; touch stopped; echo Total Time : 99; exit; }; exec ./app");
    let ran = sandbox.write("runs", "").run(&format!(
        "{TRIALS} --json --try='-e IDLE=1' -- ./slow & wait-until test -e stopped; kill -CONT $!; wait $!"
    ));
    assert_has(&ran.err, &["was suspended"]);
    assert_eq!(column(&ran.json(), "figures"), ["[10.0,10.0,10.0,10.0]"; 2]);
}

#[test]
fn a_warning_that_only_the_runs_draw_is_shown() {
    let old_line = "--baseline 'gpurun --tool-ranks 0 -- ./app'";
    let ran = with_app(Sandbox::new()).run(&format!("{TRIALS} {old_line} -- ./app"));
    assert_eq!(ran.ok().matches("Line 0 printed warning [options-conflict]: --tool-ranks does nothing").count(), 1);
}
