//! Telling whether a file, or anything in a directory, has changed.

use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A directory that holds more than this is too costly to go through.
pub(super) const ENTRY_LIMIT: usize = 10_000;

/// A number that changes when the file does, or anything below the directory. `None` if there is too much below it.
pub(super) fn fingerprint(path: &Path) -> Option<u64> {
    let of_entry = |it: &Metadata| {
        let mut hasher = DefaultHasher::new();
        (it.ino(), it.len(), it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()).hash(&mut hasher);
        hasher.finish()
    };
    // Opening the file makes an NFS client ask the server. A file that is missing so far has a fingerprint too.
    let Ok(top) = crate::os::file::open(path).and_then(|file| file.metadata()).or_else(|_| path.metadata()) else {
        return Some(0);
    };
    let (mut sum, mut entries) = (of_entry(&top), 0);
    let mut unread: Vec<PathBuf> = top.is_dir().then(|| path.into()).into_iter().collect();
    while let Some(directory) = unread.pop() {
        for entry in directory.read_dir().into_iter().flatten().flatten() {
            entries += 1;
            let Ok(metadata) = entry.metadata() else { continue };
            sum = sum.wrapping_add(of_entry(&metadata));
            unread.extend(metadata.is_dir().then(|| entry.path()));
            if entries > ENTRY_LIMIT {
                return None;
            }
        }
    }
    Some(sum)
}
