//! Small files in TMPDIR by which the ranks of a step tell each other that something has gone wrong.
//!
//! Each is named for the launcher's daemon. No rank can know that it is the last to need one, so a marker is removed by the
//! next gpurun that sets a marker after that daemon has ended.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::unistd;

use crate::launcher::{self, Process};
use crate::model::{LauncherKind, Rank};
use crate::os::process::{Ancestor, ProcessId};
use crate::os::sysroot::read_text;

pub(super) struct Marker {
    path: PathBuf,
    /// How the names of all markers of this host begin. TMPDIR may be shared with other nodes.
    prefix: String,
}

impl Marker {
    pub(super) fn new(process: &Process, daemon: &Ancestor, event: &str) -> Self {
        let prefix = format!(".gpurun-{}-", process.host);
        let name = format!("{prefix}{}-{}.{event}", daemon.pid, daemon.started);
        Self { path: process.env.temporary_directory().join(name), prefix }
    }

    /// Its text, if it is set. Any user can make a file of this name, and only this user's counts.
    pub(super) fn read(&self) -> Option<String> {
        self.path.symlink_metadata().ok().filter(|file| file.uid() == unistd::geteuid().as_raw())?;
        read_text(&self.path).ok()
    }

    /// Sets it if that is possible, and returns whether it was set before.
    pub(super) fn set(&self, text: &str) -> bool {
        match File::create_new(&self.path) {
            Ok(mut file) => {
                let _ = file.write_all(text.as_bytes());
                self.remove_those_of_ended_daemons();
                false
            }
            Err(cause) => cause.kind() == ErrorKind::AlreadyExists && self.read().is_some(),
        }
    }

    pub(super) fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }

    fn remove_those_of_ended_daemons(&self) {
        let daemon = |name: &str| name.strip_prefix(&self.prefix)?.split_once('.')?.0.parse::<ProcessId>().ok();
        for file in self.path.parent().into_iter().flat_map(fs::read_dir).flatten().flatten() {
            if file.file_name().to_str().and_then(daemon).is_some_and(|daemon| daemon.living().is_none()) {
                let _ = fs::remove_file(file.path());
            }
        }
    }
}

/// Whether no other rank of the node has printed a warning that each can only find for itself.
pub(crate) fn is_first_to_warn(warning: &str, process: &Process, rank: &Rank) -> bool {
    if rank.local_size == Some(1) || rank.launcher == LauncherKind::None {
        return true;
    }
    launcher::daemon(rank, process).is_none_or(|daemon| !Marker::new(process, daemon, warning).set(""))
}
