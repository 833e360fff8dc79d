//! Running a debugger on another process, and whether the kernel allows that.
//!
//! A debugger attaches by sending SIGSTOP. If it is killed at that moment, the process stays stopped, and while it hangs the
//! process is held too. No code of gpurun's could be relied on to mend that, since gpurun may be killed at the same time. So the
//! kernel is told beforehand what to do when they end.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::child::{self, Answer};
use super::process;
use super::sys::SignalOnClose;
use super::sysroot::{Sysroot, field};

/// A shell that wraps the debugger reports its death by a signal with a status from this one up.
const KILLED: i32 = 128;

/// What a `debugger` of process `pid` printed within `limit`. However the debugger or this process ends, the debugger does not
/// outlive the call, and `pid` is left stopped only if it was stopped before.
pub(crate) fn ask(mut debugger: Command, pid: i32, limit: Duration) -> io::Result<Answer> {
    let is_stopped = || process::thread_state(pid, pid).is_some_and(|(state, _)| state == 'T');
    let resume = SignalOnClose::new(Signal::SIGCONT)?;
    if !is_stopped() {
        resume.aim_at(Some(pid))?;
    }
    // It must come after the debugger's last SIGSTOP.
    resume.wait_also_for(&mut debugger);
    let kill = SignalOnClose::new(Signal::SIGKILL)?;
    kill.aim_at_group_of(debugger.process_group(0));

    let answer = child::ask(&mut debugger, limit)?;
    // A program may handle SIGCONT, so it gets none without need.
    if answer.status.code().is_some_and(|code| code < KILLED) && !is_stopped() {
        resume.aim_at(None)?;
    }
    Ok(answer)
}

/// Whether the kernel forbids this process to attach to `pid`. It makes the same check when a process's memory is opened.
pub(crate) fn is_forbidden(pid: i32) -> bool {
    File::open(format!("/proc/{pid}/mem")).is_err_and(|cause| cause.kind() == ErrorKind::PermissionDenied)
}

/// Whether a debugger is attached to `pid`. There can be only one.
pub(crate) fn is_traced(pid: i32) -> bool {
    let status = Sysroot::new(None).read(&format!("proc/{pid}/status")).unwrap_or_default();
    field(&status, "TracerPid:").is_some_and(|tracer| tracer != "0")
}

/// `kernel.yama.ptrace_scope`: which of their own processes users may attach to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PtraceScope {
    /// 0, or the kernel has no Yama.
    Any,
    /// 1: a process's descendants, and those that have named it or one of its ancestors.
    Related,
    /// 2 or 3.
    Nothing,
}

impl PtraceScope {
    pub(crate) fn of_this_node() -> Self {
        match Sysroot::new(None).value::<u8>("proc/sys/kernel/yama/ptrace_scope") {
            None | Some(0) => Self::Any,
            Some(1) => Self::Related,
            Some(_) => Self::Nothing,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Child, Stdio};

    use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
    use nix::unistd::Pid;

    use super::*;

    const AMPLE: Duration = Duration::from_secs(60);

    /// It ends when its input is closed.
    fn subject() -> (Child, i32) {
        let child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let pid = child.id() as i32;
        (child, pid)
    }

    fn shell(script: &str, pid: i32) -> Command {
        let mut command = Command::new("sh");
        let stop = r#"stop() { kill -STOP $0; until grep -q 'T (stopped)' /proc/$0/status; do :; done; }"#;
        command.args(["-c", &format!("{stop}; {script}"), &pid.to_string()]);
        command
    }

    #[test]
    fn a_process_goes_on_however_the_debugger_that_stopped_it_ends() {
        for (script, limit) in
            [("stop; kill -KILL $$", AMPLE), ("stop; exit 1", AMPLE), ("stop; sleep 600; true", Duration::from_secs(2))]
        {
            let (mut child, pid) = subject();
            let _ = ask(shell(script, pid), pid, limit);
            let event = waitpid(Pid::from_raw(pid), Some(WaitPidFlag::WCONTINUED)).unwrap();
            assert!(matches!(event, WaitStatus::Continued(_)), "{script}: {event:?}");
            assert!(child.wait().unwrap().success());
        }
    }

    #[test]
    fn a_process_that_was_stopped_before_stays_so() {
        let (mut child, pid) = subject();
        assert!(shell("stop", pid).status().unwrap().success());
        ask(shell("kill -KILL $$", pid), pid, AMPLE).unwrap();
        assert_eq!(process::thread_state(pid, pid).unwrap().0, 'T');
        child.kill().unwrap();
        child.wait().unwrap();
    }
}
