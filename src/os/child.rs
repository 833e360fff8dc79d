//! Runs another program for an answer, within a time limit. The usual launch never does.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::sys::{self, Disposition, SignalGuard};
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
    answer.inspect_err(|_| abandon(&mut child))
}

/// Runs `command` on the streams that it has, and fails unless it succeeds within `limit`.
pub(crate) fn run(command: &mut Command, limit: Duration) -> io::Result<()> {
    let _restore = SignalGuard::new(Signal::SIGCHLD, Disposition::Default);
    let mut child = command.spawn()?;
    let status = reap(&mut child, Instant::now() + limit).inspect_err(|_| abandon(&mut child))?;
    if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
}

/// A child that answers each empty line with a line of its own, and ends with this process.
pub(crate) struct Dialogue {
    child: Child,
    /// As much of the answer as has come, while one is owed.
    answer: Option<Vec<u8>>,
}

impl Dialogue {
    pub(crate) fn start(command: &mut Command) -> io::Result<Self> {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        Ok(Self { child: sys::tie_to_this_process(command).spawn()?, answer: None })
    }

    /// Fails with `TimedOut` after `limit`. While that answer is still owed, later calls do not wait for it.
    pub(crate) fn ask(&mut self, limit: Duration) -> io::Result<Vec<u8>> {
        let (Some(input), Some(output)) = (&mut self.child.stdin, &mut self.child.stdout) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let deadline = Instant::now() + if self.answer.is_some() { Duration::from_millis(1) } else { limit };
        if self.answer.is_none() {
            let _restore = SignalGuard::new(Signal::SIGPIPE, Disposition::Ignore);
            input.write_all(b"\n")?;
        }
        let (answer, mut chunk) = (self.answer.get_or_insert_default(), [0; 8192]);
        while !answer.ends_with(b"\n") {
            wait::for_input(&[output.as_fd()], deadline)?;
            match output.read(&mut chunk)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => answer.extend_from_slice(&chunk[..count]),
            }
        }
        Ok(self.answer.take().unwrap_or_default())
    }
}

impl Drop for Dialogue {
    fn drop(&mut self) {
        abandon(&mut self.child);
    }
}

/// Kills and reaps a child, which the program would otherwise inherit.
fn abandon(child: &mut Child) {
    let _ = child.kill().and_then(|()| reap(child, Instant::now() + KILL_WAIT));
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
