//! The tutorial works from its first line to its last, with either MPI.

use regex_lite::Regex;

use super::{blocks, is_as_shown, page, transcript};
use crate::support::needs::{self, require};
use crate::support::{Sandbox, our_cpus};

pub(super) const PAGE: &str = "docs/users/tutorial.md";

/// Takes out what differs between machines: the host's name, the numbers, and so the widths of columns.
fn generalised(text: &str, host: &str) -> String {
    let replace =
        |text: &str, pattern: &str, with: &str| Regex::new(pattern).unwrap().replace_all(text, with).into_owned();
    let text = replace(text, &format!(r"\b{}\b", regex_lite::escape(host)), "HOST");
    replace(&replace(&text, r"\d+([.,-]\d+)*", "N"), " +", " ")
}

/// `changes` turn the page's words for Open MPI into those for another MPI.
fn follow_with(mpirun: &str, changes: &[(&str, &str)]) {
    require!(needs::time(), needs::two_cpus(), needs::programs(mpirun));
    require!(needs::that(our_cpus().contains(&0), "CPU 0, to which the tutorial's script binds"));
    let sandbox = Sandbox::new();
    let has_no_devices = sandbox.run("gpurun where").ok().contains(" node-gpus=0 nics=- ");
    require!(needs::that(has_no_devices, "a machine without a GPU or a fabric, as the tutorial's output shows"));
    for name in ["bin/mpirun", "bin/mpiexec"] {
        sandbox.script(name, &format!(r#"exec {mpirun} "$@""#));
    }
    let host = sandbox.run("uname -n");
    let run = |lines: &str| {
        let setup = "export PATH=$PWD/bin:$PATH OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1; exec 2>&1";
        sandbox.run(&format!("{setup}\n{lines}"))
    };
    let tutorial = changes.iter().fold(page(PAGE), |text, (from, to)| text.replace(from, to));
    for block in blocks(&tutorial) {
        if block.language == "sh" {
            run(&block.text).ok();
        } else if block.language == "console" {
            for (line, shown) in transcript(&block.text) {
                let output = run(line).out;
                let is_alike = is_as_shown(&generalised(&output, host.quiet()), &generalised(shown, "laptop"));
                assert!(is_alike, "$ {line}\n{output}");
            }
        }
    }
    let report: serde_json::Value = serde_json::from_str(&sandbox.read("gpurun-trials-1/report.json")).unwrap();
    assert!(report["stopped"].is_null() && report["trials"][1]["failure"].is_null(), "{report}");
}

#[test]
fn with_open_mpi() {
    follow_with("mpirun.openmpi", &[]);
}

#[test]
fn with_mpich() {
    let changes = [("--launcher openmpi", "--launcher hydra"), ("mpirun -np 2 --bind-to none", "mpiexec -n 2")];
    follow_with("mpirun.mpich", &changes);
}
