//! What gpurun prints, word for word. After a deliberate change, run the tests with `INSTA_UPDATE=always` and read the
//! difference in `snapshots/`.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use crate::support::needs::{self, require};
use crate::support::tree::Tree;
use crate::support::{Sandbox, our_cpus, run};

/// Each command, with what it printed and any exit status but 0.
pub(crate) fn transcript(sandbox: &Sandbox, commands: &[&str]) -> String {
    let host = nix::unistd::gethostname().unwrap().into_string().unwrap();
    let entry = |command: &&str| {
        let ran = sandbox.run(&format!("exec 2>&1; {command}"));
        let status = ran.status.filter(|&status| status != 0).map(|status| format!("[exit status {status}]\n"));
        format!("$ {command}\n{}{}\n", ran.out, status.unwrap_or_default())
    };
    let text: String = commands.iter().map(entry).collect();
    ["host=", "host\":\"", "gpurun: ", "Nodes like ", " on "]
        .iter()
        .fold(text, |text, before| text.replace(&format!("{before}{host}"), &format!("{before}HOST")))
}

#[track_caller]
pub(crate) fn assert_unchanged(name: &str, text: String) {
    insta::with_settings!({ omit_expression => true, prepend_module_to_snapshot => false }, {
        insta::assert_snapshot!(name, text);
    });
}

fn with_frontiers_tree() -> Sandbox {
    let sandbox = Sandbox::new();
    Tree::at(sandbox.path("t")).frontier();
    sandbox
}

/// The first words of the rows of the table that has `header`, in the output of `gpurun profile list`.
pub(crate) fn listed(profile: &str, header: &str) -> Vec<String> {
    let ran = run(&format!("gpurun profile list -p {profile}"));
    let table = ran.quiet().split("\n\n").find(|table| table.starts_with(header)).unwrap_or_default();
    table.lines().skip(1).map(|row| row.split(' ').next().unwrap().into()).collect()
}

/// Many sites have the same nodes. A plan that differs from an earlier one only in its names is listed in `plans-alike`.
#[test]
fn the_plan_for_every_profile_and_kind_of_node() {
    let (mut first_with, mut alike) = (HashMap::new(), String::new());
    for profile in listed("generic", "profile") {
        for kind in listed(&profile, "node kind") {
            let commands = ["", " -n 1", " -n 3", " -n 9"]
                .map(|ranks| format!("gpurun plan --json -p {profile} --node {kind}{ranks}"));
            let text = transcript(&Sandbox::new(), &commands.each_ref().map(String::as_str));
            let name = format!("plan-{profile}-{kind}");
            match first_with.entry(text.replace(&profile, "")) {
                Entry::Occupied(first) => alike += &format!("{name} is as {}\n", first.get()),
                Entry::Vacant(place) => {
                    let a_line_for_each_rank = text
                        .replace(r#"{"local_rank""#, "\n{\"local_rank\"")
                        .replace(r#""warnings""#, "\n\"warnings\"");
                    assert_unchanged(place.insert(name), a_line_for_each_rank);
                }
            }
        }
    }
    assert!(first_with.len() > 15);
    assert_unchanged("plans-alike", alike);
}

/// A section that an earlier command's help has too, word for word, is cut down to its heading.
#[test]
fn help() {
    let commands = ["", "plan", "doctor", "where", "trials", "ranks", "watch", "claims", "audit", "explain", "profile"]
        .map(String::from)
        .into_iter()
        .chain(["list", "show", "init", "check"].map(|command| format!("profile {command}")))
        .map(|command| format!("gpurun {command} --help"))
        .collect::<Vec<_>>();
    let commands: Vec<_> = commands.iter().map(String::as_str).chain(["gpurun -h"]).collect();
    let (text, mut seen) = (transcript(&Sandbox::new(), &commands), HashSet::new());
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let sections = lines.chunk_by(|_, next| next.starts_with([' ', '\n']));
    let shown = sections.map(|section| match section {
        [heading, _, ..] if !seen.insert(section.concat().trim_end().to_owned()) => {
            format!("{heading}  (as above)\n\n")
        }
        _ => section.concat(),
    });
    assert_unchanged("help", shown.collect());
}

#[test]
fn plan_as_text() {
    assert_unchanged(
        "plan-as-text",
        transcript(
            &Sandbox::new(),
            &[
                "gpurun plan -p frontier",
                "gpurun -p lumi plan -n 4 --gpus-per-rank 2 --smt --mem-bind bind",
                "gpurun plan -p tuolumne -n 2 --with kernel-caches --tool 'perf stat' --tool-ranks 1 | sed \"s|$HOME||g; s/gpurun-[0-9]*/gpurun-UID/g\"",
                "gpurun plan -p perlmutter --allowed-cpus 0-31 --visible all --launcher slurm",
                "gpurun plan -p perlmutter --gpu-map 0,1 --cpu-map 0-3:4-7 -n 2",
                "gpurun plan -p aurora -n 6 --visible first",
                "gpurun plan -p tursa --cores 2 --order cpu -e A={rank} --unset B",
            ],
        ),
    );
}

#[test]
fn profiles() {
    let sandbox = with_frontiers_tree();
    sandbox.write("mine.toml", "extends = 'lumi'\nwith = 'no-xpmem'\nplacement.smt = true\n[env]\nA = 'b'\n");
    sandbox.write("more.toml", "with = ['rccl']\nplacement.smt = false\nenv.A = { force = 'c' }\n");
    assert_unchanged(
        "profiles",
        transcript(
            &sandbox,
            &[
                "gpurun profile list -p perlmutter",
                "gpurun profile show ./mine.toml ./more.toml",
                r#"gpurun profile init --sysroot t | sed 's/^host = .*/host = "HOST"/'"#,
                "gpurun profile check ./mine.toml",
                "gpurun profile check frontier perlmutter --sysroot t",
            ],
        ),
    );
}

#[test]
fn errors() {
    let sandbox = Sandbox::new();
    for (name, text) in [
        ("key", "[placement]\nvisibel = 'all'"),
        ("value", "placement.visible = 'al'"),
        ("list", "with = 1.5"),
        ("entry", "silence = ['gpu-fra']"),
        ("rule", "[env.A]\nvalue = 'a'\nforce = 'b'"),
        ("test", "env.A = { value = 'a', when.fabric = 'slingshoot' }"),
        ("launcher", "env.A = { value = 'a', when.launcher = 'slrum' }"),
        ("limit", "limit.stak = 1"),
        ("syntax", "a = = 1"),
        ("detect", "detect.hots = 'a'"),
    ] {
        sandbox.write(&format!("bad/{name}.toml"), text);
    }
    assert_unchanged(
        "errors",
        transcript(
            &sandbox,
            &[
                "for file in bad/*; do gpurun profile check $file || true; done",
                "gpurun --visibel all -- true",
                "gpurun --visible some -- true",
                "gpurun --vendor nvida -- true",
                "gpurun --cores 0 -- true",
                "gpurun --cores",
                "gpurun --launcher slrum -- true",
                "gpurun --silence gpu-fra -- true",
                "gpurun -e A={rnak} -- true",
                "gpurun plan --node a --topology b",
                "gpurun plan -p lumi --cores 100",
                "gpurun plan -p lumi --gpus-per-rank 9",
                "gpurun plan -p lumi --gpu-map 0,1",
                "gpurun plan -p lumi --allowed-gpus 0-1 --gpu-map 0,2",
                "gpurun plan -p lumi -n 1 --cpu-map 0",
                "gpurun plan -p lumi -n 3 --gpu-map 0,0,1 --visible all",
                "gpurun profile nosuch",
            ],
        ),
    );
}

#[test]
fn one_ranks_reports_and_their_audit() {
    require!(needs::that(our_cpus().contains(&0), "CPU 0"));
    let sandbox = with_frontiers_tree();
    sandbox.script(
        "rank",
        "rank=$1; shift; export SLURM_LOCALID=$rank SLURM_PROCID=$rank SLURM_GTIDS=0,1 SLURM_NTASKS=2 SLURM_JOB_ID=7
         exec taskset -c 0 \"$@\"",
    );
    assert_unchanged(
        "reports",
        transcript(
            &sandbox,
            &[
                "./rank 0 gpurun --sysroot t -p frontier --dry-run",
                "./rank 1 gpurun --sysroot t -p frontier --dry-run --json",
                "ROCR_VISIBLE_DEVICES=0 ./rank 0 gpurun where --sysroot t | tee log",
                "ROCR_VISIBLE_DEVICES=0 FI_CXI_A=1 ./rank 1 gpurun where --sysroot t --json | tee -a log",
                "gpurun audit log | sed 's/^[^ ]* (1 node)/HOST (1 node)/'",
            ],
        ),
    );
}

#[test]
fn diagnosis() {
    let sandbox = with_frontiers_tree();
    sandbox.write("log", "step 1\nMPIDI_CRAY_init: GPU_SUPPORT_ENABLED is requested, but GTL library is not linked\n");
    assert_unchanged(
        "diagnosis",
        transcript(
            &sandbox,
            &[
                "gpurun explain log",
                "echo fine | gpurun explain",
                "gpurun watch --sysroot t -c 1 | sed 's/time=[^ ]*/time=TIME/'",
                // The host's name sets the width of the first column, and two verdicts depend on the installed libraries.
                "PATH=. $(type -P gpurun) doctor --sysroot t -p frontier --limit memlock=4K | sed -E '2,$s/^[^ ]+ +//; /^(hwloc|runtime)/d'",
            ],
        ),
    );
}
