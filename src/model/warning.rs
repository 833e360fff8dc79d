//! Warnings and notes, and which rank reports each.

use serde::Serialize;

use super::{Code, Error, Result};

/// Which ranks know of a warning. That decides which one prints it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// All ranks of the job: rank 0 prints.
    Job,
    /// All ranks of the node: local rank 0 prints.
    Node,
    /// Perhaps only this rank: the first on the node to find it prints.
    Rank,
}

#[derive(Clone, Debug, Serialize, derive_more::Display)]
#[display("warning [{code}]: {message}")]
pub struct Warning {
    pub code: Code,
    pub message: String,
    #[serde(skip)]
    pub scope: Scope,
}

/// Advice about a launch that is sound. It never fails anything.
#[derive(Clone, Debug, Serialize, derive_more::Display)]
#[display("note [{code}]: {message}")]
pub(crate) struct Note {
    pub code: Code,
    pub message: String,
    /// Whether it tells of a guess, and is therefore printed even if no report was asked for.
    #[serde(skip)]
    pub is_announced: bool,
}

/// The warnings and the notes of one launch.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Warnings {
    warnings: Vec<Warning>,
    notes: Vec<Note>,
}

impl Warnings {
    pub(crate) fn add(&mut self, code: Code, scope: Scope, message: impl Into<String>) {
        self.warnings.push(Warning { code, message: message.into(), scope });
    }

    pub(crate) fn note(&mut self, code: Code, message: String) {
        self.notes.push(Note { code, message, is_announced: false });
    }

    /// Adds a note that rank 0 prints at every launch.
    pub(crate) fn announce(&mut self, code: Code, message: String) {
        self.notes.push(Note { code, message, is_announced: true });
    }

    /// Adds another rank's warnings and notes, less those whose codes are here already.
    pub(crate) fn add_new_kinds(&mut self, mut other: Self) {
        other.warnings.retain(|new| self.warnings.iter().all(|old| old.code != new.code));
        other.notes.retain(|new| self.notes.iter().all(|old| old.code != new.code));
        self.add_all(other);
    }

    pub(crate) fn add_all(&mut self, mut other: Self) {
        self.warnings.append(&mut other.warnings);
        self.notes.append(&mut other.notes);
    }

    pub(crate) fn silence(&mut self, codes: &[Code]) {
        self.warnings.retain(|warning| !codes.contains(&warning.code));
        self.notes.retain(|note| !codes.contains(&note.code));
    }

    /// Makes the first warning an error, if `is_strict`.
    pub(crate) fn enforce(&self, is_strict: bool) -> Result<()> {
        match self.warnings.first() {
            Some(warning) if is_strict => Err(Error::Strict(warning.clone())),
            _ => Ok(()),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Warning> {
        self.warnings.iter()
    }

    pub(crate) fn notes(&self) -> &[Note] {
        &self.notes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_are_merged_like_warnings() {
        let mut all = Warnings::default();
        let mut one = Warnings::default();
        one.add(Code::GpuFar, Scope::Rank, "far");
        one.note(Code::CoresIdle, "idle".into());
        all.add_all(one.clone());
        all.add_new_kinds(one);
        assert_eq!((all.iter().count(), all.notes().len()), (1, 1));
    }

    #[test]
    fn silencing_drops_the_warnings_and_notes_with_those_codes() {
        let mut all = Warnings::default();
        all.add(Code::GpuFar, Scope::Rank, "far");
        all.add(Code::GpuIdle, Scope::Node, "idle");
        all.note(Code::CoresIdle, "idle".into());
        all.note(Code::MpsUnused, "unused".into());
        all.silence(&[Code::GpuFar, Code::CoresIdle]);
        assert_eq!(Vec::from_iter(all.iter().map(|warning| warning.code)), [Code::GpuIdle]);
        assert_eq!(Vec::from_iter(all.notes().iter().map(|note| note.code)), [Code::MpsUnused]);
    }
}
