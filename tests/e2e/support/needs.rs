//! What a test needs from the machine. A test that lacks something says so and passes, unless
//! GPURUN_TEST_REQUIRE is set, as it is in CI.
//!
//! Plain `cargo test` is quick and downloads nothing. A test that is slow or that downloads says so here, and runs only if
//! GPURUN_TEST_ALL is set, as it is by tests/run.

use std::io::Write;
use std::path::PathBuf;

use super::run;

/// Says that the test is skipped. It writes past the harness, which would hide the line.
pub(crate) fn skip(lacking: &str) {
    std::io::stderr().write_all(format!("SKIPPED {}: needs {lacking}\n", test_name()).as_bytes()).unwrap();
}

fn test_name() -> String {
    std::thread::current().name().unwrap_or_default().to_owned()
}

pub(crate) fn that(is_met: bool, what: &str) -> bool {
    if !is_met {
        assert!(std::env::var_os("GPURUN_TEST_REQUIRE").is_none(), "this test needs {what}");
        skip(what);
    }
    is_met
}

/// For a test that downloads something. Ask before anything is fetched.
pub(crate) fn downloads() -> bool {
    full_run("a download")
}

/// For a test that takes about ten seconds or more, or that starts a scheduler.
pub(crate) fn time() -> bool {
    full_run("more time")
}

fn full_run(what: &str) -> bool {
    that(std::env::var_os("GPURUN_TEST_ALL").is_some(), &format!("{what}. To run it: tests/run {}", test_name()))
}

pub(crate) fn is_installed(program: &str) -> bool {
    run(&format!("type -P {program}")).status == Some(0)
}

pub(crate) fn programs(names: &str) -> bool {
    names.split(' ').all(|name| that(is_installed(name), name))
}

pub(crate) fn root() -> bool {
    that(nix::unistd::geteuid().is_root(), "root")
}

pub(crate) fn two_cpus() -> bool {
    that(super::our_cpus().len() >= 2, "two CPUs")
}

pub(crate) fn hwloc() -> bool {
    that(cfg!(feature = "hwloc"), "--features hwloc")
}

/// Debian does not package Flux, so not even CI demands it.
pub(crate) fn flux() -> bool {
    let is_there = is_installed("flux");
    if !is_there {
        skip("flux, which Debian does not package");
    }
    is_there
}

/// The directory of this process's version 1 memory cgroup, if it may make others there. Not even CI demands it.
pub(crate) fn memory_cgroup() -> Option<String> {
    let own = std::fs::read_to_string("/proc/self/cgroup").unwrap();
    if let Some((_, path)) = own.lines().find_map(|line| line.split_once(":memory:")) {
        let directory = format!("/sys/fs/cgroup/memory{path}");
        if run(&format!("test -w '{directory}'")).status == Some(0) {
            return Some(directory);
        }
    }
    skip("a version 1 memory cgroup that it may write to");
    None
}

/// Dumps of real machines, which belong to other projects and are not in the repository.
pub(crate) fn data() -> Option<PathBuf> {
    let folder = std::env::var_os("GPURUN_TEST_DATA").map(|folder| PathBuf::from(folder).canonicalize().unwrap());
    if folder.is_none() {
        skip("GPURUN_TEST_DATA");
    }
    folder
}

/// Returns from a test unless all its needs are met.
macro_rules! require {
    ($($is_met:expr),+) => {
        if !($($is_met)&&+) {
            return;
        }
    };
}
pub(crate) use require;

/// A directory that holds py-spy, which Debian does not package.
pub(crate) fn py_spy() -> Option<String> {
    if !downloads() || !programs("python3") {
        return None;
    }
    let folder = format!("{}/py-spy", env!("CARGO_TARGET_TMPDIR"));
    let ran = run(&format!("[ -x '{folder}/bin/py-spy' ] || python3 -m pip install -q --target '{folder}' py-spy"));
    that(ran.status == Some(0), &format!("py-spy, which pip could not install: {}", ran.err)).then(|| folder + "/bin")
}

/// The directories of NVIDIA's own MPS programs, which run without a GPU, as a PATH.
pub(crate) fn mps() -> Option<String> {
    if !downloads() {
        return None;
    }
    let ran = run(&format!("\"$REPOSITORY/tests/unpack-mps\" '{}/mps'", env!("CARGO_TARGET_TMPDIR")));
    if !that(ran.status == Some(0), &format!("Debian's nvidia-cuda-mps, which could not be unpacked: {}", ran.err)) {
        return None;
    }
    Some(ran.out.trim().into())
}
