//! Which of a rank's processes is its program. The others are wrappers above it, and helpers beside and below it.

use super::native::{Library, Mappings};
use crate::model::stack::Halt;
use crate::os::process::{self, Ancestor, ProcessId};
use crate::os::sysroot::Sysroot;

/// Where in the kernel a shell, `time` or `timeout` sleeps while its child runs.
const WAITS_FOR_CHILD: [&str; 2] = ["do_wait", "sigsuspend"];

pub(super) struct Subject {
    pub process: ProcessId,
    pub is_python: bool,
    pub mappings: Mappings,
}

impl Subject {
    /// `processes` are a rank's, each after its parent. The program is the first that has loaded MPI, or else another library
    /// for messages or GPUs. Without one, it is the first that does more than wait for a child.
    pub(super) fn among(processes: &[Ancestor]) -> Self {
        let mut with_other_library = None;
        let mut first = None;
        for process in processes.iter().filter(|it| !is_wrapper(it, processes)) {
            let subject = Self::of(process);
            if subject.mappings.files().any(|file| file.starts_with("libmpi") && !file.starts_with("libmpi_gtl")) {
                return subject;
            } else if subject.mappings.files().any(|file| Library::of(file) == Some(Library::Parallel)) {
                with_other_library.get_or_insert(subject);
            } else {
                first.get_or_insert(subject);
            }
        }
        with_other_library.or(first).unwrap_or_else(|| Self::of(&processes[0]))
    }

    fn of(process: &Ancestor) -> Self {
        let proc = Sysroot::new(None);
        let executable = proc.link(&format!("proc/{}/exe", process.pid)).unwrap_or_default();
        let name = executable.file_name().unwrap_or_default().to_string_lossy();
        Self {
            process: process.id(),
            is_python: Library::of(&name) == Some(Library::Python),
            mappings: Mappings::parse(&proc.read(&format!("proc/{}/maps", process.pid)).unwrap_or_default()),
        }
    }

    pub(super) fn is_running(&self) -> bool {
        process::thread_state(self.process.pid, self.process.pid).is_some_and(|(state, _)| state == 'R')
    }

    pub(super) fn halt(&self) -> Option<Halt> {
        match process::thread_state(self.process.pid, self.process.pid)? {
            ('T', _) => Some(Halt::Stopped),
            ('D', _) => Some(Halt::StuckInKernel),
            _ => None,
        }
    }
}

/// Whether `process` only waits for a child, which is among the rank's `processes`.
fn is_wrapper(process: &Ancestor, processes: &[Ancestor]) -> bool {
    let sleeps_in = Sysroot::new(None).read(&format!("proc/{}/wchan", process.pid)).unwrap_or_default();
    let has_child = processes.iter().any(|other| other.parent_pid == process.pid);
    has_child && WAITS_FOR_CHILD.iter().any(|function| sleeps_in.contains(function))
}
