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
use crate::model::{Environment, LauncherKind, Rank};
use crate::os::process::{Ancestor, ProcessId};
use crate::os::sysroot::read_text;

pub(crate) struct Marker {
    path: PathBuf,
    /// How the names of all markers of this host begin. TMPDIR may be shared with other nodes.
    prefix: String,
}

impl Marker {
    pub(super) fn new(process: &Process, daemon: &Ancestor, event: &str) -> Self {
        Self::at(&process.env, &process.host, daemon.id(), event)
    }

    pub(crate) fn at(env: &Environment, host: &str, daemon: ProcessId, event: &str) -> Self {
        let prefix = format!(".gpurun-{host}-");
        Self { path: env.temporary_directory().join(format!("{prefix}{daemon}.{event}")), prefix }
    }

    /// Its text, if it is set. Any user can make a file of this name, and only this user's counts.
    pub(crate) fn read(&self) -> Option<String> {
        self.path.symlink_metadata().ok().filter(|file| file.uid() == unistd::geteuid().as_raw())?;
        read_text(&self.path).ok()
    }

    /// Sets it if that is possible, and returns whether it was set before.
    pub(crate) fn set(&self, text: &str) -> bool {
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
