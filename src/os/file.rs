//! Reading files that may turn out to be named pipes, for which a plain `open` would wait for ever, and writing new ones.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::libc;

use super::wait;

/// How long a pipe that a user named may take to give all of its text, as in `--profile <(make-profile)`.
const PIPE_LIMIT: Duration = Duration::from_secs(3);

/// Opens a file for reading. A pipe then reads as empty if it has no writer, and fails if it has no text yet.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// The first `limit` bytes of a file or a pipe.
pub(crate) fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = open(path)?;
    let mut bytes = Vec::with_capacity(8 << 10);
    let deadline = Instant::now() + PIPE_LIMIT;
    loop {
        wait::for_input(&[file.as_fd()], deadline)?;
        match (&file).take(limit - bytes.len() as u64).read_to_end(&mut bytes) {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
            outcome => return outcome.map(|_| bytes),
        }
    }
}

/// Writes a file that does not exist yet. If that fails half way, removes it, as it would block the next try.
pub(crate) fn create_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(bytes).and_then(|()| file.sync_all()).inspect_err(|_| _ = fs::remove_file(path))
}
