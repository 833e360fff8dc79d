//! `--watch-log`, and what `audit` makes of it.

use crate::ranks::amd_node;
use crate::support::needs::{self, require};
use crate::support::tree::Tree;
use crate::support::{Sandbox, assert_has, items, spaced, text};
use crate::watcher::{ENOUGH_SAMPLES, MPIRUN, NONE_LEFT, WATCH, until_ready, until_sampled, warnings};

const LOGGED: &str = "gpurun --sysroot t --silence cores-busy --watch-interval 0.2 --watch-log log";

/// [`amd_node`], with `./sampled N`, which ends once `log` has N samples of its process.
fn sandbox() -> Sandbox {
    let sandbox = amd_node();
    sandbox.script("sampled", SAMPLED);
    sandbox
}

const SAMPLED: &str = r#"exec wait-until "[ \$(grep -sc 'pid.:$$,.*ended.:false' log) -ge $1 ]" 2>/dev/null"#;

/// The number of ranks of each job in what `audit --json` prints of `log`.
fn sizes(sandbox: &Sandbox) -> String {
    spaced(items(&sandbox.run("gpurun audit --json log").json()["usage"]).map(|job| text(&job["ranks"])))
}

#[test]
fn audit_sums_up_the_logs_of_a_real_job() {
    require!(needs::two_cpus(), needs::programs("mpirun.openmpi"));
    let sandbox = amd_node();
    let mut tree = Tree::at(sandbox.path("t"));
    tree.file("sys/cray/pm_counters/energy", "1000 J 5 us");
    for card in ["sys/bus/pci/devices/0000:01:00.0", "sys/bus/pci/devices/0000:02:00.0"] {
        tree.file(&format!("{card}/mem_info_vram_total"), 64_u64 << 30).file(&format!("{card}/mem_info_vram_used"), 0);
    }
    // Rank 0 spins. Rank 1 is idle until its child is ended.
    sandbox.script(
        "job",
        "if [ $GPURUN_MY_RANK = 0 ]; then exec ./spin 600 200; fi
        sleep 600 & echo $! >idler
        touch ready.$$; wait",
    );
    let until_ready = until_ready(2);
    // The logs that are kept begin after the sample which measures the ranks' start.
    let until_settled = until_sampled(2, 2);
    let until_judged = until_sampled(2, ENOUGH_SAMPLES);
    let ran = sandbox.run(&format!(
        r#"trap 'touch enough' EXIT
        {MPIRUN} -n 2 gpurun --sysroot t --cores 1 {WATCH} -- ./use-gpu ./job & job=$!
        {until_ready}
        {until_settled}
        {until_judged}
        echo 3601000 J >new; mv new t/sys/cray/pm_counters/energy
        kill $(cat idler)
        wait-until grep -q ended.:true log.1
        wait-until "[ \$(wc -l <log.0) -ge $(($(wc -l <log.0) + 3)) ]"
        touch enough; wait $job; {NONE_LEFT}
        gpurun audit log.0 log.1"#
    ));
    let expected = [
        "2 ranks on 1 node",
        "GPU load: median 87 %",
        "from 0 % (rank 1",
        "peak GPU memory: median 2.0 GiB of 64.0 GiB",
        "to 20",
        " MiB (rank 0",
        "energy: 1.000 kWh",
        "ended first: rank 1",
        "no findings",
    ];
    assert_has(ran.quiet(), &expected);
}

#[test]
fn the_cpu_time_of_commands_that_end_between_two_samples_counts() {
    let sandbox = sandbox();
    // Fields 16 and 17 are the hundredths of a second that the script's children have used.
    sandbox.script(
        "job",
        r#"wait-until test -s log
        until awk '{ for (i = 0; i < 100000; i++); exit $16 + $17 < 150 }' /proc/$$/stat; do :; done
        before=$(wc -l <log)
        wait-until "[ \$(wc -l <log) -ge $((before + 2)) ]"
        cut -d' ' -f14-17 /proc/$$/stat"#,
    );
    let ran = sandbox.run(&format!("{LOGGED} -q -- ./job; {NONE_LEFT}"));
    let used = ran.ok().split(' ').map(|hundredths| hundredths.parse::<f64>().unwrap() / 100.0).sum::<f64>();
    let lines: Vec<serde_json::Value> =
        sandbox.read("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let time = |line: &serde_json::Value| line["time"].as_f64().unwrap();
    let seconds = |pair: &[serde_json::Value]| Some(pair[1]["cpu_use"].as_f64()? * (time(&pair[1]) - time(&pair[0])));
    let logged: f64 = lines.windows(2).filter_map(seconds).sum();
    assert!((0.4 * used..1.5 * used).contains(&logged), "{logged} s of {used} s");
}

#[test]
fn audit_names_the_ranks_and_nodes_that_stand_out() {
    let line = |rank: usize, time: usize| {
        let node = rank / 4;
        let load = if node == 2 || rank == 17 { 5 } else { 90 };
        let findings = if node == 3 && time == 20 { r#""gpu-other""# } else { "" };
        format!(
            r#"{{"record":"gpurun-usage","host":"n{node}","job":"7.0","rank":{rank},"local_rank":{},"pid":{rank},"time":{time},"interval":5,"cpus":8,"cpu_use":4,"memory":1000,"gpus":[{{"index":0,"load":{load},"memory":null}}],"energy":null,"findings":[{findings}],"ended":false}}"#,
            rank % 4
        ) + "\n"
    };
    let mut log = String::new();
    for rank in 0..24 {
        // Rank 6 was killed along with its watcher, and so has no final line.
        let last_time = if rank == 6 { 5 } else { 20 };
        log.extend((0..=last_time).step_by(5).map(|time| line(rank, time)));
    }
    let ran = Sandbox::new().write("log", log).run("gpurun audit log");
    let expected = [
        "24 ranks on 6 nodes, watched for 20 s",
        "far below the rest: all ranks on n2; rank 17 on n4",
        "use of cores: median 50 %",
        "ended first: rank 6 on n1, at least 10.0 s",
        "[gpu-other] the watcher found this on n3",
    ];
    assert_has(ran.exits(1), &expected);
    assert!(!ran.out.contains("far above") && !ran.out.contains("energy"));
}

#[test]
fn the_log_begins_with_what_ran_and_audit_heads_the_job_with_that() {
    let sandbox = sandbox();
    let ran = sandbox.run(&format!(
        "date -u +%FT >day; GPURUN_CORES=1 {LOGGED} -q -e MY_TOKEN=hush --gpu-map 1 -- ./use-gpu ./sampled 1 'a b' $'\\e[2J'
        {NONE_LEFT}; gpurun audit log"
    ));
    let log = sandbox.read("log");
    assert!(log.starts_with(r#"{"record":"gpurun-start","date":"2"#) && !log.contains("hush"), "{log}");
    let expected = [
        &format!("started: {}", sandbox.read("day").trim()),
        &format!(", with gpurun {}", env!("CARGO_PKG_VERSION")),
        "command: ./use-gpu ./sampled 1 'a b' '\u{fffd}[2J'\n",
        "options: GPURUN_CORES=1 --sysroot t --silence",
        " -e MY_TOKEN=... --gpu-map 1\n",
        ": rank 0 has CPUs ",
        ", GPU 1\n",
        "1 rank: no findings.",
    ];
    assert_has(ran.quiet(), &expected);
}

#[test]
fn a_finding_has_its_rank_time_and_remedy() {
    require!(needs::two_cpus(), needs::programs("mpirun.mpich"));
    let sandbox = sandbox();
    sandbox.script("job", "ROCR_VISIBLE_DEVICES=0 exec ./use-gpu wait-until grep -qs gpu-other log");
    sandbox.run(&format!("mpirun.mpich -n 2 {LOGGED} -q --visible own -- ./job; {NONE_LEFT}")).quiet();
    let expected =
        ["[gpu-other] at 2", "Z, for rank 1 on ", ": rank 1 works on GPU 0, but", "Remedy: Drop whatever sets"];
    assert_has(sandbox.run("gpurun audit log").exits(1), &expected);
    let finding = &sandbox.run("gpurun audit --json log").json()["findings"][0];
    assert!(finding["rank"] == 1 && finding["time"].as_f64() > Some(1e9), "{finding}");
}

#[test]
fn a_stall_is_a_finding_even_under_quiet() {
    let sandbox = sandbox();
    let guard = "-q --stall-file out --stall-timeout 0.5 --on-stall abort";
    let ran = sandbox.run(&format!("touch out; {LOGGED} {guard} -- sleep 600 || gpurun audit log"));
    assert_eq!(warnings(&ran.err), "stalled");
    assert_has(
        ran.exits(1),
        &["[stalled] at ", "out has not changed for 0.5 s. rank 0: asleep", "raise --stall-timeout"],
    );
}

#[test]
fn without_nvml_the_watcher_and_audit_each_say_once_that_gpu_use_was_unknown() {
    require!(needs::two_cpus(), needs::programs("mpirun.mpich"));
    require!(!std::path::Path::new("/dev/nvidiactl").exists());
    let sandbox = Sandbox::with_gpus();
    sandbox.script("sampled", SAMPLED);
    let ran = sandbox
        .run(&format!("mpirun.mpich -n 2 {LOGGED} --silence gpu-idle -- ./sampled 4; {NONE_LEFT}; gpurun audit log"));
    assert_eq!((ran.err.lines().count(), ran.out.matches("unknown").count()), (1, 1), "{ran:?}");
    assert_has(&ran.err, &["note [gpu-use-unknown]", "libnvidia-ml"]);
    assert_has(ran.ok(), &["2 ranks: no findings, but GPU use was unknown on ", "libnvidia-ml"]);
}

#[test]
fn launches_by_hydra_are_jobs_of_their_own_and_ranks_that_end_together_end_first_in_none() {
    require!(needs::two_cpus(), needs::programs("mpirun.mpich"));
    let sandbox = sandbox();
    // Rank 1 of the second launch starts after both ranks of the third.
    sandbox.script("late", r#"[ $PMI_RANK = 0 ] || wait-until '[ $(grep -c start log) = 6 ]'; exec "$@""#);
    let job = |last| {
        format!(
            "gpurun -q --sysroot t --meet never --watch-log log -- wait-until '[ $(grep -sc start log) = {last} ]' 2>/dev/null"
        )
    };
    let ran = sandbox.run(&format!(
        "mpirun.mpich -n 3 {}
        mpirun.mpich -n 2 ./late {1} & wait-until '[ $(grep -c start log) = 4 ]'
        mpirun.mpich -n 2 {1}; wait $!; {NONE_LEFT}; gpurun audit log",
        job(3),
        job(7)
    ));
    assert_eq!(sizes(&sandbox), "3 2 2");
    assert!(!ran.ok().contains("ended first"), "{}", ran.out);
}

#[test]
fn torchrun_is_no_rank_even_if_its_workers_are_not_placed_or_it_draws_a_finding() {
    let sandbox = sandbox();
    sandbox.script(
        "torchrun",
        "wait-until grep -qs not-watched log
        export LOCAL_WORLD_SIZE=2 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=x
        for r in 0 1; do LOCAL_RANK=$r RANK=$r ./sampled 2 & done; wait",
    );
    let options = "-q --stall-file mistyped --stall-timeout 0.2";
    let ran = sandbox.run(&format!("{LOGGED} {options} -- ./torchrun --no-python app; {NONE_LEFT}; gpurun audit log"));
    assert_has(ran.exits(1), &["job x: 2 ranks on 1 node", "mistyped does not exist", "2 ranks: 1 finding."]);
    assert_eq!(sizes(&sandbox), "2");
}

#[test]
fn a_program_that_is_said_to_start_workers_is_sampled_from_the_start() {
    let sandbox = sandbox();
    let ran =
        sandbox.run(&format!("{LOGGED} -q --with workers -- ./use-gpu ./sampled 3; {NONE_LEFT}; gpurun audit log"));
    assert_has(ran.quiet(), &["1 rank on 1 node", "GPU load: median 87 %"]);
    assert!(sandbox.run("gpurun audit --json log").json()["usage"][0]["seconds"].as_f64() < Some(25.0));
}

#[test]
fn a_gpu_that_was_held_but_never_worked_is_pointed_out() {
    let sandbox = sandbox();
    for (load, is_idle) in [(0, true), (1, false)] {
        sandbox.write("t/sys/bus/pci/devices/0000:01:00.0/gpu_busy_percent", load.to_string());
        let ran = sandbox.run(&format!("rm -f log; {LOGGED} -q -- ./use-gpu ./sampled 5; gpurun audit log"));
        assert_eq!(ran.ok().contains("held, but idle in every sample: GPU 0 of rank 0 on "), is_idle, "{}", ran.out);
    }
}

/// The grace period is two minutes.
#[test]
fn an_unused_gpu_is_reported_after_a_slow_start_and_dropped_from_the_summary_once_it_is_used() {
    require!(needs::time());
    let sandbox = sandbox();
    sandbox.script(
        "late",
        "sleep 110; ! grep -q . said || exit
        wait-until grep -q gpu-unused said; gpurun audit log >before
        exec ./use-gpu wait-until grep -q refuted.:true log",
    );
    let ran = sandbox.run(&format!("{LOGGED} -- ./late 2>said; gpurun audit log"));
    assert_has(&sandbox.read("before"), &["[gpu-unused]", "used it after 12"]);
    assert_has(ran.quiet(), &["1 rank: no findings."]);
}

/// Release 0.2.0 wrote this under Hydra. The first launch's rank 1 never used its GPU. The second launch started slowly.
#[test]
fn a_log_of_0_2_0_is_read() {
    let ran = Sandbox::new().run(r#"gpurun audit "$REPOSITORY/tests/data/watch-0.2.0.log""#);
    assert_eq!(ran.exits(1).matches("job none: 2 ranks on 1 node").count(), 2, "{}", ran.out);
    let expected = [
        "peak GPU memory: median 2.0 GiB, from",
        "[gpu-unused] the watcher found this on n1, for rank 1 at 2026-",
        "Remedy: Unless it is still starting",
        "4 ranks: 1 finding.",
    ];
    assert_has(&ran.out, &expected);
}
