//! A shell's variables and working directory, as far as reading its commands can tell.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::signs::is_rank;
use crate::model::Environment;
use crate::model::variables::{GPU_FILTERS, OMP_THREADS, OWN_PREFIX, path_list};
use crate::program::shell;

/// In how many of the last directories a relative path is looked for.
const DIRECTORY_LIMIT: usize = 4;
const PATH_MAX: usize = 4096;

pub(super) struct Variables<'a> {
    inherited: &'a Environment,
    /// Every assignment so far, the latest last.
    assigned: Vec<(String, Option<OsString>)>,
    /// Every directory that has been entered, the latest last. A `cd` may have been in a branch or a subshell, or have led
    /// somewhere unknown, so the earlier ones count too.
    directories: Vec<PathBuf>,
}

/// The state to go back to when a command ends.
pub(super) struct Mark {
    assigned: usize,
    directories: usize,
}

impl<'a> Variables<'a> {
    pub(super) fn new(inherited: &'a Environment) -> Self {
        Self { inherited, assigned: Vec::new(), directories: vec![".".into()] }
    }

    pub(super) fn get(&self, name: &str) -> Option<&OsStr> {
        self.assigned(name).map_or_else(|| self.inherited.get(name), Option::as_deref)
    }

    fn assigned(&self, name: &str) -> Option<&Option<OsString>> {
        self.assigned.iter().rev().find(|(other, _)| other == name).map(|(_, value)| value)
    }

    pub(super) fn set(&mut self, name: &str, value: Option<&OsStr>) {
        self.assigned.push((name.into(), value.map(OsString::from)));
    }

    pub(super) fn change_directory(&mut self, directory: &OsStr) {
        let directory = self.directory().join(self.with_home(directory));
        if directory.as_os_str().len() < PATH_MAX {
            self.directories.push(directory);
        }
    }

    pub(super) fn directory(&self) -> &Path {
        &self.directories[self.directories.len() - 1]
    }

    /// The places where `path` may be, the likeliest first.
    pub(super) fn places(&self, path: &OsStr) -> Vec<PathBuf> {
        let path = self.with_home(path);
        let directories = self.directories.iter().rev().take(if path.is_absolute() { 1 } else { DIRECTORY_LIMIT });
        directories.map(|directory| directory.join(&path)).collect()
    }

    /// The directories of a variable such as PATH.
    pub(super) fn search_path(&self, name: &str) -> Vec<PathBuf> {
        let entries = path_list(name, self.get(name).unwrap_or_default());
        entries.map(|entry| self.directory().join(self.with_home(OsStr::from_bytes(entry)))).collect()
    }

    fn with_home(&self, path: &OsStr) -> PathBuf {
        match (Path::new(path).strip_prefix("~"), self.get("HOME")) {
            (Ok(below), Some(home)) => Path::new(home).join(below),
            _ => path.into(),
        }
    }

    pub(super) fn mark(&self) -> Mark {
        Mark { assigned: self.assigned.len(), directories: self.directories.len() }
    }

    pub(super) fn restore(&mut self, mark: Mark) {
        self.assigned.truncate(mark.assigned);
        self.directories.truncate(mark.directories);
    }

    /// The value of an expansion in the `script`, if it is known and is the same for all ranks.
    pub(super) fn expand(&self, written: &str, script: Option<&Path>) -> Option<OsString> {
        let names_script = written.contains("$0") || written.contains("${0") || written.contains("BASH_SOURCE");
        if names_script && (written.contains("dirname") || written.ends_with("%/*}")) {
            return self.as_from_anywhere(script?.parent()?);
        }
        let (name, operation) = match written {
            "$(pwd)" | "`pwd`" => ("PWD", ""),
            _ => shell::parameter(written)?,
        };
        if name == "PWD" {
            return self.as_from_anywhere(self.directory());
        }
        // What gpurun or the launcher will put there stays as it is written, and so can still be told from a constant.
        let is_placements = GPU_FILTERS.contains(&name) || name == OMP_THREADS || name.starts_with(OWN_PREFIX);
        if is_placements || is_rank(&name.to_ascii_lowercase()) {
            return None;
        }
        let default = [":-", ":=", "-"].iter().find_map(|operator| operation.strip_prefix(operator));
        match (self.get(name), default) {
            (Some(value), _) if default.is_some() || operation.is_empty() => Some(value.into()),
            (None, Some(default)) => Some(default.trim_matches('"').into()),
            _ => None,
        }
    }

    /// `path`, which is relative to where the command starts, in a form that a later `cd` does not change.
    fn as_from_anywhere(&self, path: &Path) -> Option<OsString> {
        Some(Path::new(self.inherited.get("PWD")?).join(path).into())
    }
}
