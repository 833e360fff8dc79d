//! The keeper: gpurun run again, apart from every rank, to run an MPS daemon and to clear up after it.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{self, Pid};
use serde::{Deserialize, Serialize};

use super::{CLIENT, DAEMON, KEEPER, TIME_LIMIT, living, lock, record, remove};
use crate::config::limit::{Amount, Limit};
use crate::model::variables::{CUDA, MPS_DIRECTORY, MPS_PROTOCOL};
use crate::model::{Error, Result};
use crate::os::process::{Ancestor, ProcessId};
use crate::os::sys::{self, Disposition, SignalGuard};
use crate::os::sysroot::read_text;
use crate::os::{child, detach, wait};

/// The keeper's first argument.
pub(crate) const ROLE: &str = "--keep-mps";
const LOG: &str = "control.log";
/// For the daemon to answer, for its server to fail if it is going to, and for both to end.
const START_LIMIT: Duration = Duration::from_secs(30);
const SERVER_LIMIT: Duration = Duration::from_secs(3);
const STOP_LIMIT: Duration = Duration::from_secs(5);

/// What the keeper tells the rank that started it, on its standard output.
#[derive(Serialize, Deserialize)]
enum Report {
    Ready { complaint: Option<String> },
    Failed(String),
}

/// Returns once the daemon answers, with its server's complaint if it has one.
pub(super) fn start(directory: &Path, control: &Path, gpus: &str) -> Result<Option<String>> {
    let mut command = detach::command(ROLE).map_err(Error::io("find", "gpurun's own file"))?;
    command.arg(directory).arg(std::path::absolute(control).unwrap_or(control.into()));
    command
        .env(CUDA, gpus)
        .env(MPS_PROTOCOL, "2")
        .env(MPS_DIRECTORY, directory)
        .env("CUDA_MPS_LOG_DIRECTORY", directory);
    let report = child::ask(&mut command, TIME_LIMIT).map_err(|cause| cause.to_string());
    match report.and_then(|answer| serde_json::from_slice(&answer.stdout).map_err(|_| answer.complaint())) {
        Ok(Report::Ready { complaint }) => Ok(complaint),
        Ok(Report::Failed(why)) | Err(why) => Err(Error::Mps(format!(
            "{} did not start: {why}. Have the driver checked, or drop --mps",
            control.display()
        ))),
    }
}

/// The keeper's whole life.
pub(crate) fn run(directory: &Path, control: &Path) -> io::Result<()> {
    // The rank that started it reads both streams to their ends.
    unistd::dup2_stderr(File::open("/dev/null")?)?;
    keep(directory, control).inspect_err(|why| report(&Report::Failed(why.to_string())))
}

fn report(report: &Report) {
    // The rank may have been killed meanwhile.
    let _ = serde_json::to_writer(io::stdout(), report).map_err(io::Error::from).and_then(|()| io::stdout().flush());
    let _ = File::open("/dev/null").map(unistd::dup2_stdout);
}

fn keep(directory: &Path, control: &Path) -> io::Result<()> {
    // It outlasts the signals that end the step, so as to clean up after the ranks.
    let _guards = (detach::ignore_launchers_signals(), SignalGuard::new(Signal::SIGCHLD, Disposition::Default));
    // NVIDIA advises 16,384 descriptors for the server.
    let _limit = Limit::OpenFiles.apply(Amount::Hard);
    let log = File::create(directory.join(LOG))?;
    let mut command = Command::new(control);
    command.arg("-f").stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);
    let mut daemon = RunningDaemon(sys::tie_to_this_process(&mut command).spawn()?);

    daemon.await_answer(directory, control)?;
    let control_process = Ancestor::read(daemon.0.id() as i32).ok_or(io::ErrorKind::NotFound)?.id();
    record(directory, DAEMON, control_process)?;
    record(directory, KEEPER, ProcessId::this()?)?;
    report(&Report::Ready { complaint: start_server(directory, control) });
    loop {
        if let Some(client) = living(directory, CLIENT).pop() {
            wait::for_an_end(&[client], &[], TIME_LIMIT);
            continue;
        }
        let _lock = lock(directory, Instant::now() + TIME_LIMIT);
        // The daemon died, and a later task has started another here, whose keeper will clear up.
        if living(directory, DAEMON).iter().any(|&other| other != control_process) {
            return Ok(());
        }
        if living(directory, CLIENT).is_empty() {
            // Before the daemon is stopped, as Slurm kills what remains of a step soon after its last task.
            return remove(directory);
        }
    }
}

/// Whether the daemon took the command.
fn tell(control: &Path, command: &str) -> bool {
    let answer = io::pipe().and_then(|(reader, mut writer)| {
        writeln!(writer, "{command}")?;
        drop(writer);
        child::ask_about(&mut Command::new(control), reader.into(), STOP_LIMIT)
    });
    answer.is_ok_and(|answer| answer.status.success())
}

/// The last line of the daemon's log that holds one of `phrases`, less its time stamp.
fn logged(directory: &Path, phrases: &[&str]) -> Option<String> {
    let log = read_text(&directory.join(LOG)).ok()?;
    let line = log.lines().rfind(|line| phrases.iter().any(|phrase| line.contains(phrase)))?;
    Some(line.split_once("] ").map_or(line, |(_, rest)| rest).into())
}

/// Starts the MPS server, and returns the log's complaint if it failed. No exit status tells that.
fn start_server(directory: &Path, control: &Path) -> Option<String> {
    tell(control, &format!("start_server -uid {}", unistd::geteuid()));
    let failure = || logged(directory, &["exited with", "Failed to start"]);
    until(SERVER_LIMIT, || failure().is_some() || logged(directory, &["Ready", "is ready", "has started"]).is_some());
    failure()
}

/// Whether `is_done` came true in time.
fn until(limit: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !is_done() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}

/// Stops the daemon and its server, which make a process group, when it is dropped.
struct RunningDaemon(Child);

impl RunningDaemon {
    fn await_answer(&mut self, directory: &Path, control: &Path) -> io::Result<()> {
        let mut answers = false;
        until(START_LIMIT, || {
            answers = tell(control, "get_default_active_thread_percentage");
            answers || !matches!(self.0.try_wait(), Ok(None))
        });
        let why = || logged(directory, &[""]).unwrap_or_else(|| "it gave no answer".into());
        if answers { Ok(()) } else { Err(io::Error::other(why())) }
    }
}

impl Drop for RunningDaemon {
    fn drop(&mut self) {
        let group = Pid::from_raw(self.0.id() as i32);
        let _ = killpg(group, Signal::SIGTERM);
        let has_ended = || !matches!(self.0.try_wait(), Ok(None)) && killpg(group, None).is_err();
        if !until(STOP_LIMIT, has_ended) {
            let _ = killpg(group, Signal::SIGKILL);
        }
    }
}
