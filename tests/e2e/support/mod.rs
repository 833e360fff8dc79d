//! Running gpurun in a clean environment and a directory of its own.
//!
//! The commands in `bin/` are on every test's PATH. A test that must wait for something calls `wait-until`.

mod machines;
pub(crate) mod needs;
pub(crate) mod programs;
pub(crate) mod tree;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use self::tree::Tree;

pub(crate) const GPURUN: &str = env!("CARGO_BIN_EXE_gpurun");
pub(crate) const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
pub(crate) const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/support/bin");

/// A directory that is the working directory, the home and TMPDIR of every command run in it.
pub(crate) struct Sandbox(TempDir);

impl Sandbox {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With the tree of [`Tree::around`] in `t`. A lone rank that is to have one GPU lands on its GPU 2 and mlx5_1.
    pub(crate) fn with_gpus() -> Self {
        let sandbox = Self::new();
        Tree::at(sandbox.path("t")).around(&our_cpus());
        sandbox
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    pub(crate) fn script(&self, name: &str, text: &str) -> &Self {
        // Through a child: a file that this process held open for writing could be busy in another test's fork.
        self.write("script.text", format!("#!/bin/sh\n{text}\n"));
        self.run(&format!("install -D script.text {name}")).ok();
        self
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn mode(&self, name: &str) -> u32 {
        self.path(name).metadata().unwrap().permissions().mode() & 0o777
    }

    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let ours = Path::new(GPURUN).parent().unwrap().display();
        let inherited = std::env::var("PATH").unwrap();
        let mut command = Command::new(program.as_ref());
        command.env_clear().env("PATH", format!("{ours}:{TOOLS}:{inherited}:/usr/sbin:/sbin"));
        command.env("HOME", self.0.path()).env("TMPDIR", self.0.path()).env("REPOSITORY", REPOSITORY);
        command.current_dir(&self.0).stdin(Stdio::null());
        command
    }

    /// Runs lines of bash, with gpurun on PATH. The time limit only keeps a hang from stopping the suite.
    ///
    /// The first command that fails ends them, with the exceptions of `bash -e`: `! command`, all but the last command of
    /// a pipeline or of `a && b`, a job that only a plain `wait` waits for, and a `$(...)` among a command's arguments.
    #[track_caller]
    pub(crate) fn run(&self, lines: &str) -> Ran {
        self.finish(self.command("timeout").args(["-k", "5", "1000", "bash", "-ec", lines]))
    }

    /// Runs one of this sandbox's commands to its end. Fails if `wait-until` gave up anywhere inside it.
    #[track_caller]
    pub(crate) fn finish(&self, command: &mut Command) -> Ran {
        let ran = Ran::of(command);
        if let Ok(complaint) = fs::read_to_string(self.path("gave-up")) {
            panic!("{complaint}\n{}\n{}", ran.out, ran.err);
        }
        ran
    }
}

#[track_caller]
pub(crate) fn run(lines: &str) -> Ran {
    Sandbox::new().run(lines)
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code(), out: text(&output.stdout), err: text(&output.stderr) }
    }

    #[track_caller]
    pub(crate) fn exits(&self, status: i32) -> &str {
        assert_eq!(self.status, Some(status), "\n{}\n{}", self.out, self.err);
        self.out.trim_end()
    }

    #[track_caller]
    pub(crate) fn ok(&self) -> &str {
        self.exits(0)
    }

    /// The output of a command that succeeded without a word on standard error.
    #[track_caller]
    pub(crate) fn quiet(&self) -> &str {
        assert_eq!(self.err, "");
        self.ok()
    }

    /// gpurun stopped with one line that holds all of `phrases`, and nothing else ran.
    #[track_caller]
    pub(crate) fn refused(&self, status: i32, phrases: &[&str]) {
        assert_eq!((self.exits(status), self.err.lines().count()), ("", 1), "{}", self.err);
        assert_has(&self.err, phrases);
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|why| panic!("{why}: {self:?}"))
    }

    #[track_caller]
    pub(crate) fn plan(&self) -> Plan {
        self.ok();
        Plan(self.json())
    }

    /// `CODE:COUNT` of each finding that `audit --json` printed.
    #[track_caller]
    pub(crate) fn findings(&self) -> String {
        self.counted_codes("findings")
    }

    /// The same for its notes.
    #[track_caller]
    pub(crate) fn notes(&self) -> String {
        self.counted_codes("notes")
    }

    #[track_caller]
    fn counted_codes(&self, key: &str) -> String {
        spaced(items(&self.json()[key]).map(|it| format!("{}:{}", text(&it["code"]), it["count"])))
    }

    /// One of the checks that `doctor --json` printed.
    #[track_caller]
    pub(crate) fn check(&self, name: &str) -> Value {
        items(&self.json()["checks"]).find(|it| it["check"] == name).unwrap().clone()
    }

    /// `STATUS: DETAIL` of such a check.
    #[track_caller]
    pub(crate) fn verdict(&self, name: &str) -> String {
        let check = self.check(name);
        format!("{}: {}", text(&check["status"]), text(&check["detail"]))
    }
}

#[track_caller]
pub(crate) fn assert_has(text: &str, phrases: &[&str]) {
    assert!(!phrases.is_empty() && !phrases.contains(&""), "every text would pass for {phrases:?}");
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

pub(crate) fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().unwrap().iter()
}

/// A string as it is, a number in digits, and nothing as a dash.
pub(crate) fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub(crate) fn spaced(words: impl IntoIterator<Item = impl ToString>) -> String {
    words.into_iter().map(|word| word.to_string()).collect::<Vec<_>>().join(" ")
}

/// The numbers of a list such as `0-3,8`.
pub(crate) fn numbers(list: &str) -> Vec<usize> {
    let mut numbers = Vec::new();
    for range in list.split(',').filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        numbers.extend(first.parse::<usize>().unwrap()..=last.parse().unwrap());
    }
    numbers
}

/// The CPUs that the tests may run on.
pub(crate) fn our_cpus() -> Vec<usize> {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    numbers(status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).unwrap())
}

/// The `key=value` words of each line that holds `mark`.
pub(crate) fn records<'a>(output: &'a str, mark: &str) -> Vec<BTreeMap<&'a str, &'a str>> {
    let lines = output.lines().filter(|line| line.contains(mark));
    lines.map(|line| line.split(' ').filter_map(|word| word.split_once('=')).collect()).collect()
}

/// What `plan --json` or `--dry-run --json` printed.
#[derive(Debug, PartialEq)]
pub(crate) struct Plan(pub Value);

impl Plan {
    /// One value of each rank, by JSON pointer.
    pub(crate) fn column(&self, pointer: &str) -> String {
        spaced(items(&self.0["ranks"]).map(|rank| text(rank.pointer(pointer).unwrap_or(&Value::Null))))
    }

    pub(crate) fn cpus(&self) -> String {
        self.column("/cpus")
    }

    pub(crate) fn gpus(&self) -> String {
        self.column("/gpus/0/index")
    }

    pub(crate) fn var(&self, name: &str) -> String {
        self.column(&format!("/env/{name}"))
    }

    pub(crate) fn codes(&self) -> String {
        spaced(items(&self.0["warnings"]).map(|warning| text(&warning["code"])))
    }
}
