//! Starting gpurun again as a helper that is no child of the rank, and that holds none of its descriptors.
//!
//! The rank runs a first process, which starts the helper and ends at once. The helper is then an orphan, so the program's
//! `wait` never finds it. A launcher waits until a rank's descriptors are closed, so the helper gets only the standard three.

use std::ffi::OsString;
use std::io;
use std::os::fd::RawFd;
use std::process::Command;

use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd;

use super::process;
use super::sys::{Disposition, SignalGuard};
use super::sysroot::Sysroot;
use crate::model::Environment;

/// The first argument of the first process. The others are the helper's.
pub(crate) const DETACH: &str = "--detach-helper";

/// A variable by which a helper, and whatever it starts, is told from a rank whose other variables it has.
pub(crate) const MARK: &str = "GPURUN_MY_HELPER";

/// The command that starts the helper `role`. Its further arguments, its environment and its streams become the helper's.
pub(crate) fn command(role: &str) -> io::Result<Command> {
    command_in(role, &process::environment())
}

/// The same, with `env` in place of the inherited environment.
pub(crate) fn command_in(role: &str, env: &Environment) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    // A GTL library or a profiler in LD_PRELOAD is meant for the program.
    command.args([DETACH, role]).env_clear().envs(env.iter()).env(MARK, "1").env_remove("LD_PRELOAD");
    Ok(command)
}

/// Whether an orphan would become this process's child, as it does of a container's first process.
pub(crate) fn adopts_orphans() -> bool {
    std::process::id() == 1 || prctl::get_child_subreaper().unwrap_or(false)
}

/// The work of the first process.
pub(crate) fn start_helper(arguments: &[OsString]) -> io::Result<()> {
    let inherited = Sysroot::new(None).numbered::<RawFd>("proc/self/fd", "").into_iter().filter(|&fd| fd > 2);
    inherited.for_each(|fd| _ = unistd::close(fd));
    unistd::setsid()?;
    Command::new(std::env::current_exe()?).args(arguments).current_dir("/").spawn().map(drop)
}

/// Has a helper ignore the signals that a launcher sends to every process of a step, for as long as the guards live.
pub(crate) fn ignore_launchers_signals() -> [SignalGuard; 7] {
    use Signal::{SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    [SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGPIPE, SIGUSR1, SIGUSR2].map(|it| SignalGuard::new(it, Disposition::Ignore))
}
