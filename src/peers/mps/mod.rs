//! A control daemon of CUDA MPS, which the ranks that see the same GPUs share.
//!
//! The daemon's private directory is also the list of its clients: each leaves a file there, named for its process. The
//! first starts a keeper, which runs the daemon until all of those processes have ended. A lock on the directory keeps a
//! rank from joining a daemon that is being stopped.

pub(crate) mod keeper;

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::fcntl::{Flock, FlockArg};
use nix::unistd;

use crate::model::{Environment, Error, Result};
use crate::os::directory;
use crate::os::process::ProcessId;

pub(crate) const CONTROL: &str = "nvidia-cuda-mps-control";
/// A longer TMPDIR is replaced by /tmp, since the daemon fails silently in a directory with a long path.
const PARENT_LIMIT: usize = 40;
/// For a rank to wait while another starts the daemon.
const TIME_LIMIT: Duration = Duration::from_secs(60);
const CLIENT: &str = "client.";
const KEEPER: &str = "keeper.";
const DAEMON: &str = "daemon.";
/// Where the first rank leaves a link to the directory, as every process of the node finds this place alike.
const SIGNPOSTS: &str = "/dev/shm";

#[derive(Debug)]
pub(crate) struct Daemon {
    pub directory: PathBuf,
    /// Its CUDA_VISIBLE_DEVICES.
    gpus: String,
}

impl Daemon {
    pub(crate) fn new(env: &Environment, step: impl Hash, gpus: String) -> Self {
        let mut name = DefaultHasher::new();
        (step, &gpus).hash(&mut name);
        let parent =
            Some(env.temporary_directory()).filter(|it| it.is_absolute() && it.as_os_str().len() <= PARENT_LIMIT);
        Self {
            directory: parent.unwrap_or(Path::new("/tmp")).join(format!("{}{:016x}", prefix(), name.finish())),
            gpus,
        }
    }

    /// Takes the directory of the first rank that came here, and is that rank if there has been none.
    pub(crate) fn follow_first_rank(&mut self) {
        let link = signpost(&self.directory);
        let is_mine = || link.symlink_metadata().is_ok_and(|it| it.uid() == unistd::geteuid().as_raw());
        if std::os::unix::fs::symlink(&self.directory, &link).is_err() && is_mine() {
            self.directory = fs::read_link(&link).unwrap_or_else(|_| self.directory.clone());
        }
    }

    /// Returns once the daemon answers, with its complaint if this rank started it and its server failed.
    pub(crate) fn join(&self, control: &Path) -> Result<Option<String>> {
        let failed = || Error::io("join the MPS daemon in", &self.directory);
        let deadline = Instant::now() + TIME_LIMIT;
        let _lock = loop {
            // Its keeper may remove it at any moment before it is locked.
            match directory::make_private(&self.directory, &[])
                .and_then(|()| lock(&self.directory, deadline).map_err(failed()))
            {
                Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound && Instant::now() < deadline => {}
                outcome => break outcome?,
            }
        };
        ProcessId::this().and_then(|me| record(&self.directory, CLIENT, me)).map_err(failed())?;
        if [KEEPER, DAEMON].iter().all(|role| !living(&self.directory, role).is_empty()) {
            return Ok(None);
        }
        self.sweep();
        keeper::start(&self.directory, control, &self.gpus).inspect_err(|_| _ = remove(&self.directory))
    }

    /// Removes this user's directories whose keepers were killed along with their ranks.
    fn sweep(&self) {
        let (prefix, me) = (prefix(), unistd::geteuid().as_raw());
        let neighbours =
            self.directory.parent().and_then(|parent| fs::read_dir(parent).ok()).into_iter().flatten().flatten();
        for entry in neighbours.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes())) {
            let is_mine = entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == me);
            if let Some(_lock) = is_mine.then(|| lock(&entry.path(), Instant::now()).ok()).flatten()
                && [CLIENT, KEEPER].iter().all(|role| living(&entry.path(), role).is_empty())
            {
                let _ = remove(&entry.path());
            }
        }
    }
}

/// How this user's directories on this host and in this pid namespace begin. TMPDIR may be shared with other nodes.
fn prefix() -> String {
    let mut place = DefaultHasher::new();
    (crate::os::process::host(), fs::read_link("/proc/self/ns/pid").ok(), unistd::geteuid().as_raw()).hash(&mut place);
    format!("gpurun-mps-{:08x}-", place.finish() as u32)
}

/// Fails with `NotFound` if the directory has been removed meanwhile.
fn lock(directory: &Path, deadline: Instant) -> io::Result<Flock<File>> {
    let mut file = File::open(directory)?;
    loop {
        match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
            Ok(lock) if directory.metadata()?.ino() == lock.metadata()?.ino() && lock.metadata()?.nlink() > 0 => {
                return Ok(lock);
            }
            Ok(_) => return Err(ErrorKind::NotFound.into()),
            Err((_, cause)) if cause != nix::errno::Errno::EWOULDBLOCK => return Err(cause.into()),
            Err(_) if Instant::now() >= deadline => return Err(ErrorKind::TimedOut.into()),
            Err((again, _)) => file = again,
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn record(directory: &Path, role: &str, process: ProcessId) -> io::Result<()> {
    File::create(directory.join(format!("{role}{process}"))).map(drop)
}

fn signpost(directory: &Path) -> PathBuf {
    Path::new(SIGNPOSTS).join(directory.file_name().unwrap_or_default()).with_extension("link")
}

/// Removes a daemon's directory, and any link to it.
fn remove(directory: &Path) -> io::Result<()> {
    let _ = fs::remove_file(signpost(directory));
    fs::remove_dir_all(directory)
}

/// Whether a daemon of root's or of this user's listens in `directory`. Any user can make files there.
pub(crate) fn has_trusted_daemon(directory: &Path) -> bool {
    let socket = directory.join("control");
    let is_trusted = socket.symlink_metadata().is_ok_and(|it| [0, unistd::geteuid().as_raw()].contains(&it.uid()));
    // A socket of the wrong type tells a living listener from a stale file, and opens no connection.
    let knock = || UnixDatagram::unbound().and_then(|it| it.connect(&socket));
    is_trusted && knock().is_err_and(|why| why.raw_os_error() == Some(nix::libc::EPROTOTYPE))
}

/// The processes recorded in a role that have not ended. The others' files are removed.
fn living(directory: &Path, role: &str) -> Vec<ProcessId> {
    let mut living = Vec::new();
    for file in fs::read_dir(directory).into_iter().flatten().flatten() {
        match file.file_name().to_str().and_then(|name| name.strip_prefix(role)?.parse::<ProcessId>().ok()) {
            Some(process) if process.living().is_some() => living.push(process),
            Some(_) => _ = fs::remove_file(file.path()),
            None => {}
        }
    }
    living
}
