//! Telling whether a file, or anything in a directory, has changed since the last look.
//!
//! A file's time comes from a server's clock, so it is compared only with what it was before, and never with the node's.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::verdict::Seen;
use super::writers::{FileId, Writers};
use crate::os::file;
use crate::report::messages::StallLine;
use crate::report::watch_log;

/// A directory that holds more than this is too costly to go through.
const ENTRY_LIMIT: usize = 10_000;
/// The most that one look reads of the files whose contents it compares, and of what was appended to a log.
const READ_LIMIT: u64 = 256 << 20;
/// No line of a watch log is longer.
const LINE_LIMIT: u64 = 1 << 20;

/// Why a path can never show whether the job is alive.
#[derive(Debug, PartialEq, derive_more::Display)]
pub(super) enum Unsuitable {
    #[display("holds over {ENTRY_LIMIT} files")]
    TooManyFiles,
    #[display("is neither a file nor a directory")]
    NoFile,
    #[display("is written through more than {} MiB of mmap, which is too much to compare", READ_LIMIT >> 20)]
    MappedAndLarge,
}

/// How the files' sizes and times are found.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Care {
    /// Within a directory, an NFS client may answer from its cache, which can be a minute old.
    Quick,
    /// Each file is opened, which makes the client ask its server.
    Thorough,
}

#[derive(Default)]
pub(super) struct StallPath {
    path: PathBuf,
    has_existed: bool,
    files: HashMap<FileId, KnownFile>,
    /// The inodes of the files whose contents are compared.
    mapped: HashSet<u64>,
    /// What the path led to at the last look, and before it was last renamed, removed or replaced.
    top: Option<FileId>,
    replaced: Option<FileId>,
    /// Leads to such a file, which a process still has open.
    followed: Option<PathBuf>,
}

#[derive(Clone, Copy, Default)]
struct KnownFile {
    /// A number that changes when the file does.
    fingerprint: u64,
    /// How far it has been accounted for.
    length: u64,
    /// Whether its last change was a watcher's.
    is_log: bool,
}

impl StallPath {
    pub(super) fn new(path: &Path) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// Returns whether `writers` show that the job may be writing unseen. Later looks then see that too.
    pub(super) fn allow_for(&mut self, writers: &Writers) -> bool {
        // A write through `mmap` may leave a file's times as they are.
        let mapped_before = self.mapped.len();
        self.mapped.extend(self.files.keys().map(|&(_, inode)| inode).filter(|inode| writers.mapped.contains(inode)));
        let still_written = self.replaced.take().and_then(|id| writers.open.iter().find(|file| file.id == id));
        if let Some(file) = still_written {
            self.followed = Some(file.descriptor.clone());
        }
        let is_held_up = writers.open.iter().any(|file| file.is_held_up && self.files.contains_key(&file.id));
        self.mapped.len() > mapped_before || still_written.is_some() || is_held_up
    }

    /// Whether the path has gone, or has been given to an empty file. The job may still be writing to the old one.
    pub(super) fn was_rotated(&self) -> bool {
        let is_empty = |top| self.files.get(&top).is_some_and(|file| file.length == 0);
        self.replaced.is_some() && self.top.is_none_or(is_empty)
    }

    pub(super) fn look(&mut self, care: Care) -> Result<Seen, Unsuitable> {
        let mut found = match metadata(&self.path, Care::Thorough) {
            Ok(top) if top.is_file() || top.is_dir() => match walk(&self.path, top, care)? {
                Some(found) => found,
                None => return Ok(Seen::Nothing),
            },
            Ok(_) => return Err(Unsuitable::NoFile),
            Err(cause) if cause.kind() == ErrorKind::NotFound && self.has_existed => Vec::new(),
            Err(_) => return Ok(Seen::Nothing),
        };
        self.has_existed = true;
        let top = found.first().map(|(_, file)| id(file));
        if top != self.top {
            self.replaced = self.top.or(self.replaced);
            self.top = top;
        }
        let followed = self.followed.iter().filter_map(|link| Some((link.clone(), link.metadata().ok()?)));
        found.extend(followed.filter(|(_, file)| file.is_file() && Some(id(file)) != top));
        let is_mapped = |file: &Metadata| file.is_file() && self.mapped.contains(&file.ino());
        if found.iter().filter(|(_, file)| is_mapped(file)).map(|(_, file)| file.len()).sum::<u64>() > READ_LIMIT {
            return Err(Unsuitable::MappedAndLarge);
        }
        let before = std::mem::take(&mut self.files);
        // One change by the job is enough, so the logs are read only if there is none.
        found.sort_by_key(|(_, file)| before.get(&id(file)).is_some_and(|known| known.is_log));
        let mut has_changed = found.len() != before.len();
        for (path, file) in &found {
            let then = before.get(&id(file)).copied().unwrap_or_default();
            let mut now = KnownFile { fingerprint: fingerprint(path, file, is_mapped(file)), ..then };
            if now.fingerprint != then.fingerprint {
                now.length = file.len();
                if !has_changed {
                    let end_of_log = end_of_appended_log(path, file, then);
                    has_changed = end_of_log.is_none();
                    now.is_log = end_of_log.is_some();
                    now.length = end_of_log.unwrap_or(now.length);
                }
            }
            self.files.insert(id(file), now);
        }
        Ok(if has_changed { Seen::Change } else { Seen::NoChange })
    }
}

fn id(file: &Metadata) -> FileId {
    (file.dev(), file.ino())
}

/// Of what a link leads to, if `path` is one.
fn metadata(path: &Path, care: Care) -> io::Result<Metadata> {
    let cached = path.metadata()?;
    // Opening a device or a pipe could disturb whoever uses it.
    if care == Care::Quick || !(cached.is_file() || cached.is_dir()) {
        return Ok(cached);
    }
    Ok(file::open(path).and_then(|file| file.metadata()).unwrap_or(cached))
}

/// `top` and all below it, each file once. `None` if it is a directory that cannot be read.
fn walk(path: &Path, top: Metadata, care: Care) -> Result<Option<Vec<(PathBuf, Metadata)>>, Unsuitable> {
    let mut ids = HashSet::from([id(&top)]);
    let mut unread = if top.is_dir() { vec![path.to_path_buf()] } else { Vec::new() };
    let mut found = vec![(path.to_path_buf(), top)];
    let mut entries = 0;
    while let Some(directory) = unread.pop() {
        let listing = directory.read_dir();
        if listing.is_err() && directory == path {
            return Ok(None);
        }
        for entry in listing.into_iter().flatten().flatten() {
            entries += 1;
            if entries > ENTRY_LIMIT {
                return Err(Unsuitable::TooManyFiles);
            }
            let Some(file) = metadata(&entry.path(), care).ok().filter(|file| ids.insert(id(file))) else { continue };
            if file.is_dir() {
                unread.push(entry.path());
            }
            found.push((entry.path(), file));
        }
    }
    Ok(Some(found))
}

fn fingerprint(path: &Path, file: &Metadata, with_contents: bool) -> u64 {
    let mut hasher = DefaultHasher::new();
    (file.len(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()).hash(&mut hasher);
    if with_contents && let Ok(opened) = file::open(path) {
        let mut contents = opened.take(file.len());
        let mut block = vec![0; 64 << 10];
        while let Ok(length @ 1..) = contents.read(&mut block) {
            hasher.write(&block[..length]);
        }
    }
    hasher.finish()
}

/// Where the file now ends, if all that has happened to it since it was `known` is that watchers have appended their records or
/// their warnings of a stall. They may be other ranks' watchers, whose logs have other names.
fn end_of_appended_log(path: &Path, file: &Metadata, known: KnownFile) -> Option<u64> {
    if !file.is_file() || file.len() < known.length {
        return None;
    }
    let mut opened = file::open(path).ok()?;
    opened.seek(SeekFrom::Start(known.length)).ok()?;
    let mut appended = BufReader::new(opened.take(READ_LIMIT));
    let mut end = known.length;
    loop {
        let mut line = Vec::new();
        (&mut appended).take(LINE_LIMIT).read_until(b'\n', &mut line).ok()?;
        let tells_of_stall = || StallLine::parse(&String::from_utf8_lossy(&line)).is_some();
        if !line.is_empty() && !watch_log::is_of_a_watcher(&line) && !tells_of_stall() {
            return None;
        }
        if !line.ends_with(b"\n") {
            // The last look may have read the very lines that then changed the log's time.
            return (end > known.length || known.is_log).then_some(end);
        }
        end += line.len() as u64;
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::Seen::{Change, NoChange, Nothing};
    use super::*;

    const SAMPLE: &str = r#"echo '{"record":"gpurun-usage","pid":1}'"#;

    /// Runs each of the `steps` in a new directory, and compares what a look at `out` then shows.
    #[track_caller]
    fn assert_looks(steps: &[(&str, Result<Seen, Unsuitable>)]) {
        for care in [Care::Quick, Care::Thorough] {
            let sandbox = tempfile::tempdir().unwrap();
            let mut path = StallPath::new(&sandbox.path().join("out"));
            for (step, expected) in steps {
                assert!(Command::new("sh").args(["-ec", step]).current_dir(&sandbox).status().unwrap().success());
                assert_eq!(&path.look(care), expected, "{step}");
            }
        }
    }

    #[test]
    fn a_change_deep_in_the_directory_counts_and_none_outside_it() {
        assert_looks(&[
            ("true", Ok(Nothing)),
            ("mkdir -p out/a/b; echo 1 >out/a/b/log", Ok(Change)),
            ("echo 1 >elsewhere", Ok(NoChange)),
            ("echo 2 >>out/a/b/log", Ok(Change)),
            ("touch -d 2001-01-01 out/a/b/log", Ok(Change)),
            ("rm -r out", Ok(Change)),
            ("true", Ok(NoChange)),
        ]);
    }

    #[test]
    fn links_are_followed_even_in_a_circle() {
        assert_looks(&[
            ("ln -s real out", Ok(Nothing)),
            ("mkdir real far; touch file far/file; cd real; ln -s ../file ../far ../late .; ln -s . self", Ok(Change)),
            ("true", Ok(NoChange)),
            ("echo 1 >>file", Ok(Change)),
            ("echo 1 >>far/file", Ok(Change)),
            ("touch late", Ok(Change)),
        ]);
    }

    #[test]
    fn lines_of_a_watch_log_are_no_change_but_any_others_beside_them_are() {
        assert_looks(&[
            (&format!("mkdir out; {SAMPLE} >out/log; {SAMPLE} >out/other"), Ok(Change)),
            (&format!("{SAMPLE} >>out/log; {SAMPLE} >>out/other"), Ok(NoChange)),
            (&format!("{SAMPLE} | head -c 30 >>out/log"), Ok(NoChange)),
            (&format!("{SAMPLE} | tail -c +31 >>out/log"), Ok(NoChange)),
            (&format!("({SAMPLE}; echo step 1; {SAMPLE}) >>out/log"), Ok(Change)),
            (&format!("{SAMPLE} >>out/log"), Ok(NoChange)),
            ("echo '3: gpurun: n1: warning [stalled]: out has not changed' >>out/log", Ok(NoChange)),
            ("printf . >>out/log", Ok(Change)),
        ]);
    }

    #[test]
    fn a_path_that_cannot_show_a_stall_is_refused() {
        assert_looks(&[
            ("mkfifo out", Err(Unsuitable::NoFile)),
            ("ln -sf /dev/null out", Err(Unsuitable::NoFile)),
            ("rm out; mkdir out; cd out; seq 10000 | xargs touch", Ok(Change)),
            ("touch out/more", Err(Unsuitable::TooManyFiles)),
        ]);
    }

    #[test]
    fn a_mapped_file_must_be_small_enough_to_compare() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut path = StallPath::new(file.path());
        file.as_file().set_len(READ_LIMIT + 1).unwrap();
        assert_eq!(path.look(Care::Quick), Ok(Change));
        let inode = file.as_file().metadata().unwrap().ino();
        assert!(!path.allow_for(&Writers { mapped: [inode + 1].into(), ..Writers::default() }));
        assert!(path.allow_for(&Writers { mapped: [inode].into(), ..Writers::default() }));
        assert_eq!(path.look(Care::Quick), Err(Unsuitable::MappedAndLarge));
    }
}
