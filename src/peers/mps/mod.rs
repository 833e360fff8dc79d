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
        record_process(&self.directory, CLIENT).map_err(failed())?;
        if !living(&self.directory, KEEPER).is_empty() {
            return Ok(None);
        }
        self.sweep();
        keeper::start(&self.directory, control, &self.gpus).inspect_err(|_| _ = fs::remove_dir_all(&self.directory))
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
                let _ = fs::remove_dir_all(entry.path());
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

fn record_process(directory: &Path, role: &str) -> io::Result<()> {
    File::create(directory.join(format!("{role}{}", ProcessId::this()?))).map(drop)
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
