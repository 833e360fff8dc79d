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
        let proc = Sysroot::new(None);
        let is_wrapper = |it: &Ancestor| {
            let sleeps_in = proc.read(&format!("proc/{}/wchan", it.pid)).unwrap_or_default();
            let has_child = processes.iter().any(|other| other.parent_pid == it.pid);
            has_child && WAITS_FOR_CHILD.iter().any(|function| sleeps_in.contains(function))
        };
        let candidates = || processes.iter().filter(|it| !is_wrapper(it));
        let mappings =
            |it: &Ancestor| Mappings::parse(&proc.read(&format!("proc/{}/maps", it.pid)).unwrap_or_default());
        let first_with = |is_library: fn(&str) -> bool| candidates().find(|it| mappings(it).files().any(is_library));
        let program = first_with(|file| file.starts_with("libmpi") && !file.starts_with("libmpi_gtl"))
            .or_else(|| first_with(|file| Library::of(file) == Some(Library::Parallel)))
            .or_else(|| candidates().next())
            .unwrap_or(&processes[0]);

        let executable = proc.link(&format!("proc/{}/exe", program.pid)).unwrap_or_default();
        let name = executable.file_name().unwrap_or_default().to_string_lossy();
        Self {
            process: program.id(),
            is_python: Library::of(&name) == Some(Library::Python),
            mappings: mappings(program),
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
