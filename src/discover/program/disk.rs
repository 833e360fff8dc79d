//! The files of a script, read so that none can hold up a launch.

use std::ffi::OsString;
use std::io::Read;
use std::path::Path;

use super::Elf;
use crate::os::file;
use crate::program::script::{FileKind, Files};

/// A directory with more entries than this is no `lib` and no `site-packages`.
const ENTRY_LIMIT: usize = 20_000;

pub(super) struct Disk;

impl Files for Disk {
    /// It does not open the file: that would take a named pipe's writer away from the program.
    fn kind(&self, path: &Path) -> Option<FileKind> {
        let metadata = path.metadata().ok()?;
        if metadata.is_file() {
            return Some(FileKind::Regular { size: metadata.len().try_into().ok()? });
        }
        metadata.is_dir().then_some(FileKind::Directory)
    }

    fn read(&self, path: &Path, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        file::open(path).ok()?.read_exact(&mut bytes).ok()?;
        Some(bytes)
    }

    fn list(&self, directory: &Path) -> Vec<OsString> {
        let entries = directory.read_dir().into_iter().flatten().take(ENTRY_LIMIT).flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.file_name()).collect();
        names.sort();
        names
    }

    fn libraries(&self, path: &Path) -> Vec<String> {
        Elf::read(path).map(|file| file.needed).unwrap_or_default()
    }
}
