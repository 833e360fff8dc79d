//! Running one line in a shell, and ending all that it has started.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{self, Pid};

use crate::discover::processes::ProcessTable;
use crate::os::process::{self, Ancestor, ProcessId};
use crate::os::sys::{self, Disposition, SignalGuard, SignalOnClose};
use crate::os::{detach, wait};

const INTERRUPTS: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];

/// The signals that end a step, each with how long it is given to work.
///
/// On TERM, srun kills its tasks and mpirun ends its own. `flux run` only passes TERM on, and it takes two INTs to cancel a job
/// that ignores it. KILL comes last, since a launcher that is killed may leave its ranks running on other nodes.
const ENDING: [(Signal, Duration); 5] = [
    (Signal::SIGTERM, Duration::from_secs(5)),
    (Signal::SIGINT, Duration::from_millis(300)),
    (Signal::SIGINT, Duration::from_secs(15)),
    (Signal::SIGKILL, Duration::from_secs(1)),
    // For any process that was started just before its parent was killed.
    (Signal::SIGKILL, Duration::from_secs(1)),
];

/// While this lives, interrupts wait to be read, and the orphans of a step become this process's children.
pub(super) struct Supervisor {
    signals: SignalFd,
    _child_signal: SignalGuard,
}

pub(super) struct Step<'a> {
    supervisor: &'a Supervisor,
    shell: Pid,
    /// This process's children from before the step, as when a script runs gpurun by `exec`.
    strangers: Vec<ProcessId>,
    started: Instant,
    /// Ends the step even if this process is killed.
    _last_resort: SignalOnClose,
}

pub(super) enum Event {
    Succeeded,
    /// With a phrase that says how.
    Failed(String),
    Interrupted(Signal),
    /// This process was stopped for some time, as by Ctrl-Z, and has been continued.
    Resumed,
    StillRunning,
}

impl Supervisor {
    pub(super) fn new() -> io::Result<Self> {
        // Under nohup, a hang-up is no interrupt.
        let interrupts = INTERRUPTS.into_iter().filter(|&signal| !process::ignores(signal));
        let awaited: SigSet = interrupts.chain([Signal::SIGCHLD, Signal::SIGCONT]).collect();
        let _child_signal = SignalGuard::new(Signal::SIGCHLD, Disposition::Default);
        awaited.thread_block()?;
        prctl::set_child_subreaper(true)?;
        Ok(Self {
            signals: SignalFd::with_flags(&awaited, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
            _child_signal,
        })
    }

    /// What the signals since the last call come to. An interrupt counts before all else.
    pub(super) fn signalled(&self) -> io::Result<Option<Event>> {
        let mut event = None;
        while let Some(received) = self.signals.read_signal()? {
            match Signal::try_from(received.ssi_signo.cast_signed())? {
                Signal::SIGCHLD => {}
                Signal::SIGCONT => event = Some(Event::Resumed),
                interrupt => return Ok(Some(Event::Interrupted(interrupt))),
            }
        }
        Ok(event)
    }

    /// Starts `line` in a process group of its own, so that Ctrl-C reaches only this process.
    pub(super) fn start(&self, line: &str, log: File) -> io::Result<Step<'_>> {
        let strangers =
            if has_children() { children(&ProcessTable::read()).map(Ancestor::id).collect() } else { Vec::new() };
        let mut shell = Command::new("bash");
        // Old lines often end in `| tee log`, which would hide a failure.
        shell
            .args(["-o", "pipefail", "-c", "--", line])
            .stdin(input()?)
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0);
        let last_resort = SignalOnClose::new(Signal::SIGTERM)?;
        last_resort.aim_at_group_of(&mut shell);
        let started = Instant::now();
        let shell = Pid::from_raw(sys::tie_to_this_process(&mut shell).spawn()?.id().cast_signed());
        Ok(Step { supervisor: self, shell, strangers, started, _last_resort: last_resort })
    }
}

/// Each run reads a file on standard input from its start. A pipe or a terminal could be read only once.
fn input() -> io::Result<Stdio> {
    let inherited = Path::new("/proc/self/fd/0");
    Ok(if inherited.is_file() { File::open(inherited)?.into() } else { Stdio::null() })
}

impl Step<'_> {
    pub(super) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Waits for the next event, for at most `limit`.
    pub(super) fn wait(&self, limit: Duration) -> io::Result<Event> {
        let deadline = Instant::now() + limit;
        loop {
            if let Some(event) = self.supervisor.signalled()? {
                return Ok(event);
            }
            let end = match waitpid(self.shell, Some(WaitPidFlag::WNOHANG))? {
                WaitStatus::Exited(_, 0) => Some(Event::Succeeded),
                WaitStatus::Exited(_, status) => Some(Event::Failed(format!("exited with status {status}"))),
                WaitStatus::Signaled(_, signal, _) => Some(Event::Failed(format!("was killed by {signal}"))),
                _ => None,
            };
            if let Some(end) = end {
                // A signal that has come meanwhile may be why it ended, or why that was seen late.
                return Ok(self.supervisor.signalled()?.unwrap_or(end));
            }
            match wait::for_input(&[self.supervisor.signals.as_fd()], deadline) {
                Err(cause) if cause.kind() == ErrorKind::TimedOut => return Ok(Event::StillRunning),
                outcome => outcome?,
            };
        }
    }

    /// The step's processes on this node that have not ended.
    fn living(&self) -> Vec<ProcessId> {
        if !has_children() {
            return Vec::new();
        }
        let table = ProcessTable::read();
        // gpurun's own helpers end by themselves, and one that keeps an MPS daemon may serve other tasks too.
        let is_helper = |child: &Ancestor| child.environment_unless_stuck().is_some_and(|env| env.has(detach::MARK));
        let own = children(&table).filter(|child| !self.strangers.contains(&child.id()) && !is_helper(child));
        own.flat_map(|child| table.tree(child.pid)).map(|it| it.id()).filter(|it| it.living().is_some()).collect()
    }
}

/// Whatever a step leaves behind would slow the next, so that is ended after a success too.
impl Drop for Step<'_> {
    fn drop(&mut self) {
        for (signal, grace) in ENDING {
            let deadline = Instant::now() + grace;
            let living = self.living();
            if living.is_empty() {
                break;
            }
            for process in living {
                // It may have ended since. A stopped process takes no signal but KILL until it is continued.
                let _ = [signal, Signal::SIGCONT].map(|signal| kill(Pid::from_raw(process.pid), signal));
            }
            while let Some(&process) = self.living().first()
                && let Some(time_left) = deadline.checked_duration_since(Instant::now())
            {
                wait::for_an_end(&[process], &[], time_left);
            }
        }
    }
}

/// Reaps those that have ended. Usually there is none left, and the node's processes need not be read.
fn has_children() -> bool {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::StillAlive) => return true,
            Err(Errno::ECHILD) => return false,
            _ => {}
        }
    }
}

fn children(table: &ProcessTable) -> impl Iterator<Item = &Ancestor> {
    table.children(unistd::getpid().as_raw())
}
