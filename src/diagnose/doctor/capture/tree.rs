//! Copying the listed files of a root into memory, with the directories and links that lead to them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::aliases::Aliases;
use super::listed::{FILES, Keep};
use crate::model::text::{join, matches};
use crate::os::sysroot::{Sysroot, capture};

pub(super) enum Entry {
    Directory,
    File(String),
    Link(PathBuf),
}

/// By their paths in the capture, none of which leads through a link.
pub(super) type Entries = BTreeMap<PathBuf, Entry>;

pub(super) fn copy(root: &Sysroot, aliases: &mut Aliases) -> Entries {
    let top = root.path("").canonicalize().unwrap_or_default();
    let mut copier = Copier { root, top, aliases, entries: Entries::new() };
    for &(directory, files, keep) in FILES {
        for file in files {
            let pattern: Vec<_> = directory.split('/').chain(file.split('/')).collect();
            copier.walk(Path::new(""), &pattern, keep);
        }
    }
    // Only on a real node does a missing file mean that ROCm cannot start.
    if root.is_real() && root.exists("sys/class/kfd") && !root.exists("dev/kfd") {
        copier.add("dev/kfd".as_ref(), Entry::Link(capture::DENIED_OTHERWISE.into()));
    }
    copier.entries
}

struct Copier<'a> {
    root: &'a Sysroot,
    /// The root's own path, without links.
    top: PathBuf,
    aliases: &'a mut Aliases,
    entries: Entries,
}

impl Copier<'_> {
    /// Copies what matches `pattern` in `directory`, whose path has no links.
    fn walk(&mut self, directory: &Path, pattern: &[&str], keep: Keep) {
        let Some((first, rest)) = pattern.split_first() else { return };
        for name in self.names(directory, first) {
            let path = directory.join(name);
            if let (Keep::Access, []) = (keep, rest) {
                self.add_device(&path);
                continue;
            }
            let Some(path) = self.follow(&path) else { continue };
            if self.top.join(&path).is_dir() {
                self.add(&path, Entry::Directory);
                self.walk(&path, rest, keep);
            } else if rest.is_empty() {
                self.add_file(&path, keep);
            }
        }
    }

    fn names(&self, directory: &Path, pattern: &str) -> Vec<String> {
        if !pattern.contains(['*', '?', '#']) {
            let exists = self.top.join(directory).join(pattern).symlink_metadata().is_ok();
            return if exists { vec![pattern.into()] } else { Vec::new() };
        }
        let mut names = self.root.list(&directory.to_string_lossy());
        names.retain(|name| match pattern.strip_suffix('#') {
            Some(prefix) => name.strip_prefix(prefix).is_some_and(|number| number.parse::<u32>().is_ok()),
            None => matches(pattern, name),
        });
        names
    }

    /// Where `path` really lies. If it is a link, that is copied, as one which stays inside the capture.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let Some(target) = self.root.link(&path.to_string_lossy()) else { return Some(path.into()) };
        let real = self.top.join(path).canonicalize().ok();
        let Some(inside) = real.as_deref().and_then(|real| real.strip_prefix(&self.top).ok()) else {
            // Of the links `device` and `driver`, gpurun reads only the last name.
            if path.ends_with("device") || path.ends_with("driver") {
                self.add(path, Entry::Link(target.file_name()?.into()));
            }
            return None;
        };
        let up: PathBuf = path.parent()?.components().map(|_| "..").collect();
        let target = up.join(self.aliases.in_path(inside));
        self.add(path, Entry::Link(target));
        Some(inside.into())
    }

    fn add_device(&mut self, path: &Path) {
        let entry = match self.root.access(&path.to_string_lossy()) {
            Ok(()) => Entry::File(String::new()),
            Err(Errno::EACCES) => Entry::Link(capture::DENIED_BY_MODE.into()),
            Err(_) => Entry::Link(capture::DENIED_OTHERWISE.into()),
        };
        self.add(path, entry);
    }

    /// A file that cannot be read is left out. That is how KFD shows a denied GPU, too.
    fn add_file(&mut self, path: &Path, keep: Keep) {
        let name = path.to_string_lossy();
        let text = match keep {
            Keep::Name | Keep::Access => Some(String::new()),
            Keep::Value => self
                .root
                .value::<String>(&name)
                .map(|value| if path.ends_with("ibdev") { self.aliases.in_name(&value) } else { value }),
            Keep::Version => self.root.value::<String>(&name).map(|line| through_version(&line).into()),
            Keep::Lines(keys) => self.root.read(&name).ok().map(|text| {
                let lines = text.lines().filter(|line| keys.iter().any(|key| has_key(line, key)));
                join(lines.map(|line| self.aliases.in_line(line)).collect::<Vec<_>>(), "\n")
            }),
        };
        if let Some(text) = text {
            self.add(path, Entry::File(text));
        }
    }

    fn add(&mut self, path: &Path, entry: Entry) {
        self.entries.insert(self.aliases.in_path(path), entry);
    }
}

/// A key is a line's first word, unless numbers come before it, as in `Node 0 MemTotal:`.
fn has_key(line: &str, key: &str) -> bool {
    line.find(key).is_some_and(|at| at == 0 || line.starts_with("Node ") || line.starts_with("0x"))
}

/// `5.14.0-427.13.1` of `5.14.0-427.13.1.el9_4.site`, and of a sentence all up to such a number. Empty if there is none.
fn through_version(line: &str) -> &str {
    let is_version = |word: &&str| word.split_once('.').is_some_and(|(series, _)| series.parse::<u32>().is_ok());
    let Some(start) = line.split_whitespace().find(is_version).and_then(|word| line.find(word)) else { return "" };
    let length =
        line[start..].find(|c: char| !c.is_ascii_digit() && c != '.' && c != '-').unwrap_or(line.len() - start);
    line[..start + length].trim_end_matches(['.', '-'])
}
