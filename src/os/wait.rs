//! Waiting, with a time limit.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

use super::process::ProcessId;
use super::sys;

/// The place of the first of `descriptors` that has input or has ended. Fails with `TimedOut` at the deadline.
pub(crate) fn for_input(descriptors: &[BorrowedFd<'_>], deadline: Instant) -> io::Result<usize> {
    let mut polled: Vec<_> = descriptors.iter().map(|&fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    loop {
        let left = deadline.checked_duration_since(Instant::now()).ok_or(ErrorKind::TimedOut)?;
        // poll counts whole milliseconds, and rounding down would spin.
        match poll(&mut polled, PollTimeout::try_from(left + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX)) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(cause) => return Err(cause.into()),
        }
        if let Some(ready) = polled.iter().position(|fd| fd.any() != Some(false)) {
            return Ok(ready);
        }
    }
}

/// How often processes are looked at where the kernel cannot say when they end.
const POLLING: Duration = Duration::from_millis(10);

/// Returns when one of `processes` may have ended, when one of the `pipes` has lost its last writer, or after `limit`.
pub(crate) fn for_an_end(processes: &[ProcessId], pipes: &[File], limit: Duration) {
    let opened: Vec<_> = processes.iter().filter_map(|process| sys::process_descriptor(process.pid).ok()).collect();
    // A pid may have been reused before it was opened. If each process is still alive, its descriptor is the right one.
    if processes.iter().any(|process| process.living().is_none()) {
        return;
    }
    let limit = if opened.len() < processes.len() { limit.min(POLLING) } else { limit };
    let ends = opened.iter().map(|fd| PollFd::new(fd.as_fd(), PollFlags::POLLIN));
    let hang_ups = pipes.iter().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::empty()));
    let limit = PollTimeout::try_from(limit + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX);
    // The caller looks again, whatever ended the wait.
    let _ = poll(&mut ends.chain(hang_ups).collect::<Vec<_>>(), limit);
}

/// The result of `work`, unless that takes longer than `limit`. It then goes on in the background.
pub(crate) fn at_most<T: Send + 'static>(limit: Duration, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    // Only this part depends on the types, since the code of a thread and a channel is large.
    let slot = Arc::new(Mutex::new(None));
    let filled = slot.clone();
    let finish = move || {
        let result = work();
        *filled.lock().unwrap_or_else(PoisonError::into_inner) = Some(result);
    };
    run_for(limit, Box::new(finish));
    slot.lock().ok()?.take()
}

fn run_for(limit: Duration, work: Box<dyn FnOnce() + Send>) {
    let (sender, receiver) = mpsc::channel();
    let finish = move || {
        work();
        sender.send(())
    };
    // Without a thread, the sender is dropped and the wait ends at once.
    let _ = std::thread::Builder::new().spawn(finish);
    let _ = receiver.recv_timeout(limit);
}

/// A timer by which the kernel signals this process, even if it is stopped or blocked. Dropping it disarms it.
pub(crate) struct Watchdog(Timer);

impl Watchdog {
    pub(crate) fn new(signal: Signal) -> io::Result<Self> {
        let event = SigEvent::new(SigevNotify::SigevSignal { signal, si_value: 0 });
        Ok(Self(Timer::new(ClockId::CLOCK_MONOTONIC, event)?))
    }

    /// Has it go off after `limit`, in place of any earlier one.
    pub(crate) fn armed(mut self, limit: Duration) -> Self {
        // This fails only for a time that is out of range.
        let _ = self.0.set(Expiration::OneShot(limit.into()), TimerSetTimeFlags::empty());
        self
    }
}
