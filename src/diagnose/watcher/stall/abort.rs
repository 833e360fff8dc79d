//! Ending the processes of a stalled job.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::os::process::ProcessId;
use crate::os::wait;

/// From TERM to KILL.
const GRACE: Duration = Duration::from_secs(10);

/// The processes that are to be killed if they outlast TERM, and when. The watcher stays for that, even past its own rank.
#[derive(Default)]
pub(crate) struct Abort(OnceLock<(Vec<ProcessId>, Instant)>);

impl Abort {
    pub(super) fn begin(&self, processes: Vec<ProcessId>) {
        let _ = self.0.set((processes, Instant::now() + GRACE));
    }

    /// Returns at once unless an abort has begun.
    pub(crate) fn finish(&self) {
        let Some((processes, deadline)) = self.0.get() else { return };
        while let Some((&living, left)) =
            processes.iter().find(|it| it.living().is_some()).zip(deadline.checked_duration_since(Instant::now()))
        {
            wait::for_an_end(&[living], &[], left);
        }
        send(Signal::SIGKILL, processes);
    }
}

pub(super) fn send<'a>(signal: Signal, processes: impl IntoIterator<Item = &'a ProcessId>) {
    for process in processes.into_iter().filter(|it| it.living().is_some()) {
        // It may have ended since.
        let _ = kill(Pid::from_raw(process.pid), signal);
    }
}
