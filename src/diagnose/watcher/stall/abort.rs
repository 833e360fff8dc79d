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
    /// Starts the time after which [`Self::finish`] kills `processes`.
    pub(super) fn begin(&self, processes: Vec<ProcessId>) {
        let _ = self.0.set((processes, Instant::now() + GRACE));
    }

    /// Asks the processes to end.
    pub(super) fn terminate(&self) {
        let Some((processes, _)) = self.0.get() else { return };
        send(Signal::SIGTERM, processes);
        // A stopped process takes no signal but KILL until it is continued.
        send(Signal::SIGCONT, processes);
    }

    /// Waits for the processes to end, and kills those that do not. Returns at once unless an abort has begun.
    pub(crate) fn finish(&self) {
        let Some((processes, deadline)) = self.0.get() else { return };
        while let Some(&living) = processes.iter().find(|process| process.living().is_some())
            && let Some(time_left) = deadline.checked_duration_since(Instant::now())
        {
            wait::for_an_end(&[living], &[], time_left);
        }
        send(Signal::SIGKILL, processes);
    }
}

fn send(signal: Signal, processes: &[ProcessId]) {
    for process in processes.iter().filter(|process| process.living().is_some()) {
        // It may have ended since.
        let _ = kill(Pid::from_raw(process.pid), signal);
    }
}
