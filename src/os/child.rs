//! Runs another program for an answer, within a time limit. The usual launch never does.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::sys::{Disposition, SignalGuard};
use super::wait;

/// A child that prints more than this is killed.
const OUTPUT_LIMIT: usize = 64 << 20;
/// How long a killed child is waited for. One that is stuck inside a driver outlives SIGKILL.
const KILL_WAIT: Duration = Duration::from_millis(200);

pub(crate) struct Answer {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Answer {
    /// The last line on standard error or, without one, the exit status.
    pub(crate) fn complaint(&self) -> String {
        let said = String::from_utf8_lossy(&self.stderr);
        said.lines().rfind(|line| !line.trim().is_empty()).map_or_else(|| self.status.to_string(), String::from)
    }
}

/// What `command` printed, and how it ended. Fails with `TimedOut` if that takes longer than `limit`.
pub(crate) fn ask(command: &mut Command, limit: Duration) -> io::Result<Answer> {
    ask_about(command, Stdio::null(), limit)
}

/// The same, with `input` as its standard input.
pub(crate) fn ask_about(command: &mut Command, input: Stdio, limit: Duration) -> io::Result<Answer> {
    // Where SIGCHLD is inherited as ignored, the kernel would discard the exit status.
    let _restore = SignalGuard::new(Signal::SIGCHLD, Disposition::Default);
    let deadline = Instant::now() + limit;
    let mut child = command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    let answer = read_to_end(pipes, deadline)
        .and_then(|[stdout, stderr]| Ok(Answer { status: reap(&mut child, deadline)?, stdout, stderr }));
    if answer.is_err() {
        // Kill and reap the child, which the program would otherwise inherit.
        let _ = child.kill().and_then(|()| reap(&mut child, Instant::now() + KILL_WAIT));
    }
    answer
}

fn reap(child: &mut Child, deadline: Instant) -> io::Result<ExitStatus> {
    loop {
        match child.try_wait()? {
            Some(status) => return Ok(status),
            None if Instant::now() > deadline => return Err(io::ErrorKind::TimedOut.into()),
            None => std::thread::sleep(Duration::from_micros(200)),
        }
    }
}

/// Reads both pipes at once, as a child that fills one would never finish the other.
fn read_to_end(pipes: [Option<OwnedFd>; 2], deadline: Instant) -> io::Result<[Vec<u8>; 2]> {
    let mut open: Vec<_> = pipes.into_iter().flatten().map(File::from).enumerate().collect();
    let (mut outputs, mut chunk) = ([Vec::new(), Vec::new()], [0; 8192]);
    while !open.is_empty() {
        let ready = wait::for_input(&open.iter().map(|(_, pipe)| pipe.as_fd()).collect::<Vec<_>>(), deadline)?;
        let (stream, pipe) = &mut open[ready];
        match pipe.read(&mut chunk)? {
            0 => drop(open.remove(ready)),
            _ if outputs[*stream].len() >= OUTPUT_LIMIT => return Err(io::ErrorKind::FileTooLarge.into()),
            count => outputs[*stream].extend_from_slice(&chunk[..count]),
        }
    }
    Ok(outputs)
}
