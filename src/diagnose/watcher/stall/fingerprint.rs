//! Telling whether a file, or anything in a directory, has changed.

use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::verdict::PathState;
use crate::os::file;

/// A directory that holds more than this is too costly to go through.
pub(super) const ENTRY_LIMIT: usize = 10_000;

pub(super) fn state_of(path: &Path) -> PathState {
    // Opening the file makes an NFS client ask the server.
    let opened = file::open(path).and_then(|file| file.metadata());
    let Ok(top) = opened.or_else(|_| path.metadata()) else { return PathState::Missing };
    // A sum does not depend on the order in which a directory lists its entries.
    let mut sum = hash(&top);
    let mut entries = 0;
    let mut unread = if top.is_dir() { vec![path.to_path_buf()] } else { Vec::new() };
    while let Some(directory) = unread.pop() {
        for entry in directory.read_dir().into_iter().flatten().flatten() {
            entries += 1;
            let Ok(metadata) = entry.metadata() else { continue };
            sum = sum.wrapping_add(hash(&metadata));
            if metadata.is_dir() {
                unread.push(entry.path());
            }
            if entries > ENTRY_LIMIT {
                return PathState::TooManyFiles;
            }
        }
    }
    PathState::Fingerprint(sum)
}

fn hash(file: &Metadata) -> u64 {
    let mut hasher = DefaultHasher::new();
    (file.ino(), file.len(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()).hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_state_changes_with_a_file_deep_in_the_directory_and_not_otherwise() {
        let sandbox = tempfile::tempdir().unwrap();
        let out = sandbox.path().join("out");
        assert_eq!(state_of(&out), PathState::Missing);
        fs::create_dir_all(out.join("a/b")).unwrap();
        fs::write(out.join("a/b/log"), "1").unwrap();
        let before = state_of(&out);
        fs::write(sandbox.path().join("elsewhere"), "1").unwrap();
        assert_eq!(state_of(&out), before);
        fs::write(out.join("a/b/log"), "12").unwrap();
        assert_ne!(state_of(&out), before);
    }
}
