//! How the user's processes on this node write to files. That can show that an unchanged path is no stall.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::discover::processes::{self, ProcessTable};
use crate::render::exported;

/// A device and an inode.
pub(super) type FileId = (u64, u64);

#[derive(Default)]
pub(super) struct Writers {
    /// The inodes of the files that are mapped for writing. Stacked file systems give another device there.
    pub mapped: HashSet<u64>,
    pub open: Vec<OpenFile>,
}

/// A file that a process has open for writing.
pub(super) struct OpenFile {
    pub id: FileId,
    /// Leads to it, whatever its name is by now.
    pub descriptor: PathBuf,
    /// Whether that process is stopped, and is no rank's. `srun` or `tee` then holds up a running job's output.
    pub is_held_up: bool,
}

impl Writers {
    /// This can hang, if a process or a file system does.
    pub(super) fn read() -> Self {
        let table = ProcessTable::read();
        let mut writers = Self::default();
        for process in table.visible() {
            writers.mapped.extend(processes::inodes_mapped_for_writing(process.pid));
            let is_held_up =
                process.id().is_stopped() && process.environment().is_some_and(|env| !exported::has_outer_gpurun(&env));
            for descriptor in processes::descriptors_for_writing(process.pid) {
                let Ok(file) = descriptor.metadata() else { continue };
                writers.open.push(OpenFile { id: (file.dev(), file.ino()), descriptor, is_held_up });
            }
        }
        writers
    }
}
