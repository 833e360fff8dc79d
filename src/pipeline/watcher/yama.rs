//! Letting the watcher attach to its rank under Yama's `ptrace_scope=1`, so that it can take the rank's stack.
//!
//! The watcher is no ancestor of the rank, so the rank must name it. That replaces whichever process the rank had named before, and a
//! wrapper may have allowed all of the user's processes, for MPI to copy between them. So the watcher first tries, and asks only if
//! it is refused. It asks by writing its pid to its standard output.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::process::Command;
use std::time::Instant;

use super::{Orders, START_LIMIT};
use crate::os::{child, sys, trace, wait};

/// The rank's side: starts the watcher by its `command`, and names it if it asks for that.
pub(super) fn start_as_tracer(mut command: Command) -> io::Result<()> {
    let (mut reader, writer) = io::pipe()?;
    child::run(command.stdout(writer), START_LIMIT)?;
    drop(command);
    let mut name_it = || {
        let mut pid = [0; size_of::<i32>()];
        wait::for_input(&[reader.as_fd()], Instant::now() + START_LIMIT)?;
        reader.read_exact(&mut pid)?;
        sys::allow_tracer(i32::from_ne_bytes(pid))
    };
    // The watcher works without it, and says so if a stack is ever wanted.
    let _ = name_it();
    Ok(())
}

impl Orders {
    /// The watcher's side. The rank may be waiting for it.
    pub(crate) fn ask_to_be_tracer(&self) {
        if trace::is_forbidden(self.rank.pid) {
            let _ = nix::unistd::write(io::stdout(), &std::process::id().to_ne_bytes());
        }
        if let Ok(null) = File::options().write(true).open("/dev/null") {
            let _ = nix::unistd::dup2_stdout(null);
        }
    }
}
