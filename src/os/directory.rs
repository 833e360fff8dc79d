//! Making a directory that is the user's alone, while every other rank may be making it too.

use std::fs::{DirBuilder, Metadata};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, umask};
use nix::unistd;

use crate::model::{Error, Result};

const WORLD_WRITABLE: u32 = 0o002;

/// Like /tmp's: anyone may add an entry, and only its owner may remove it.
const SHARED: u32 = 0o1777;

/// `shared` are those of its parents in which other users are to make theirs. They may therefore be another user's.
pub(crate) fn make_private(path: &Path, shared: &[PathBuf]) -> Result<()> {
    let me = unistd::geteuid().as_raw();
    // In a place such as /tmp, anyone can plant a directory or a link along a path that they can predict.
    let is_foreign = |part: &&Path| {
        let is_trusted = |it: Metadata| {
            it.uid() == me
                || it.uid() == 0
                || it.is_dir() && it.mode() & SHARED == SHARED && shared.iter().any(|it| it == part)
        };
        has_world_writable_parent(part) && part.symlink_metadata().is_ok_and(|it| !is_trusted(it))
    };
    let refuse_foreign =
        || path.ancestors().find(is_foreign).map_or(Ok(()), |it| Err(Error::ForeignDirectory(it.into())));
    refuse_foreign()?;
    for parent in shared.iter().filter(|parent| has_world_writable_parent(parent)) {
        let mask = umask(Mode::empty());
        // If it exists, it stays as it is. Any other failure recurs below.
        let _ = DirBuilder::new().mode(SHARED).create(parent);
        umask(mask);
    }
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| path.metadata());
    if made.map_err(Error::io("make the directory", path))?.uid() != me {
        return Err(Error::ForeignDirectory(path.into()));
    }
    refuse_foreign()
}

fn has_world_writable_parent(path: &Path) -> bool {
    path.parent().and_then(|it| it.metadata().ok()).is_some_and(|it| it.mode() & WORLD_WRITABLE != 0)
}
