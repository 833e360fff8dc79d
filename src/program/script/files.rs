//! The files that reading may ask for, and how many of them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

/// How many names one budget may look up. On a parallel file system, each is a request to a server.
const LOOKUP_LIMIT: usize = 2000;
/// Linux reads no more of a `#!` line.
const START: usize = 256;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The file system. No method may wait for a writer, or fail in any other way than by finding nothing.
pub(crate) trait Files {
    /// `None` for anything but a regular file or a directory.
    fn kind(&self, path: &Path) -> Option<FileKind>;

    /// The first `length` bytes of a regular file that has so many.
    fn read(&self, path: &Path, length: usize) -> Option<Vec<u8>>;

    /// The names in a directory, in order.
    fn list(&self, directory: &Path) -> Vec<OsString>;

    /// The libraries that a compiled program links directly.
    fn libraries(&self, path: &Path) -> Vec<String>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    Regular { size: usize },
    Directory,
}

/// Files, as far as a budget allows. Past that, nothing more is found.
pub(super) struct Budget<'a> {
    pub source: &'a dyn Files,
    /// Each name that has been looked up.
    kinds: BTreeMap<OsString, Option<FileKind>>,
    files: usize,
    bytes: usize,
    pub files_read: usize,
}

impl<'a> Budget<'a> {
    pub(super) fn new(source: &'a dyn Files, files: usize, bytes: usize) -> Self {
        Self { source, kinds: BTreeMap::new(), files, bytes, files_read: 0 }
    }

    fn kind(&mut self, path: &Path) -> Option<FileKind> {
        match self.kinds.get(path.as_os_str()) {
            Some(&kind) => kind,
            None if self.kinds.len() >= LOOKUP_LIMIT => None,
            None => *self.kinds.entry(path.into()).or_insert(self.source.kind(path)),
        }
    }

    pub(super) fn is_directory(&mut self, path: &Path) -> bool {
        self.kind(path) == Some(FileKind::Directory)
    }

    /// `None` unless it is a regular file.
    pub(super) fn size(&mut self, path: &Path) -> Option<usize> {
        match self.kind(path)? {
            FileKind::Regular { size } => Some(size),
            FileKind::Directory => None,
        }
    }

    /// Enough of a regular file of this `size` to tell what runs it.
    pub(super) fn start(&self, path: &Path, size: usize) -> Option<Vec<u8>> {
        self.source.read(path, size.min(START))
    }

    /// A whole text file of this `size`. A part of one is of no use, since the rest could hold a stronger sign.
    pub(super) fn text(&mut self, path: &Path, size: usize) -> Option<Vec<u8>> {
        if self.is_spent() {
            return None;
        }
        self.bytes = self.bytes.checked_sub(size)?;
        let mut text = self.source.read(path, size).filter(|bytes| memchr::memchr(0, bytes).is_none())?;
        if text.starts_with(BYTE_ORDER_MARK) {
            text.drain(..BYTE_ORDER_MARK.len());
        }
        self.files_read += 1;
        Some(text)
    }

    pub(super) fn is_spent(&self) -> bool {
        self.files_read >= self.files
    }
}
