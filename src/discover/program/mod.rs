//! The program to be run: where it is, and what it links.

mod elf;
pub(crate) mod gtl;
pub(crate) mod loader;

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

pub(crate) use self::elf::Elf;
use crate::config::workers::CONTAINER_RUNTIMES;
use crate::model::{Error, Lookup, Result, variables};

/// What `execvp` searches when there is no PATH.
const DEFAULT_PATH: &str = "/usr/local/bin:/bin:/usr/bin";

/// Programs that run another one, named among their arguments.
const TOOLS: [&str; 26] = [
    "compute-sanitizer", "cuda-gdb", "env", "gdb", "gdb-oneapi", "gpurun", "hpcrun", "hwloc-bind", "ltrace", "ncu",
    "nice", "nohup", "nsys", "numactl", "perf", "rocgdb", "rocprof", "rocprofv2", "rocprofv3", "stdbuf", "strace",
    "taskset", "time", "timeout", "valgrind", "vtune",
];
/// How far into a tool's arguments the program is sought.
const TOOL_ARGUMENTS: usize = 32;

/// Programs that load or start what they are told to, less any version number.
const INTERPRETERS: [&str; 24] = [
    "R", "Rscript", "apptainer", "bash", "busybox", "csh", "dash", "fish", "java", "julia", "ksh", "lua", "node",
    "octave", "perl", "podman", "pypy", "python", "ruby", "sh", "shifter", "singularity", "tcsh", "zsh",
];

#[derive(Debug, Default)]
pub(crate) struct Program {
    /// Its name and arguments. Empty in a preview that names no program.
    pub command: Vec<OsString>,
    /// The headers last read, and the PATH under which.
    headers: RefCell<Option<(Option<OsString>, Rc<Headers>)>>,
}

#[derive(Debug, Default)]
pub(crate) struct Headers {
    /// The program's, or those of whatever a tool's arguments name.
    pub files: Vec<Elf>,
    /// Whether they tell all that will be loaded. Those of a script, an interpreter or a static program do not.
    pub is_complete: bool,
}

impl Program {
    pub(crate) fn new(command: Vec<OsString>) -> Self {
        Self { command, ..Self::default() }
    }

    /// Whether it links or preloads a library whose name begins with `start`.
    pub(crate) fn links(&self, start: &str, variable: Lookup<'_, '_>) -> bool {
        let is_it = |library: &[u8]| file_name(OsStr::from_bytes(library)).as_bytes().starts_with(start.as_bytes());
        let is_linked = |file: &Elf| file.needed.iter().any(|name| is_it(name.as_bytes()));
        variables::path_list("LD_PRELOAD", variable("LD_PRELOAD").unwrap_or_default()).any(is_it)
            || self.headers(variable("PATH")).files.iter().any(is_linked)
    }

    pub(crate) fn headers(&self, path: Option<&OsStr>) -> Rc<Headers> {
        let mut cache = self.headers.borrow_mut();
        cache.take_if(|(under, _)| under.as_deref() != path);
        Rc::clone(&cache.get_or_insert_with(|| (path.map(OsStr::to_owned), Rc::new(self.read_headers(path)))).1)
    }

    fn read_headers(&self, path: Option<&OsStr>) -> Headers {
        let read = |name: &OsStr| Elf::read(&find(name, path).ok()?);
        let files: Vec<Elf> = self.candidates().filter_map(read).collect();
        let is_interpreter = |path: &Path| {
            let name = file_name(path.as_os_str()).to_string_lossy();
            INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
        };
        let is_plain = |file: &Elf| file.interpreter.is_some() && !is_interpreter(&file.path);
        Headers { is_complete: !self.is_tool() && files.first().is_some_and(is_plain), files }
    }

    fn is_tool(&self) -> bool {
        self.command.first().is_some_and(|name| TOOLS.iter().any(|tool| file_name(name) == *tool))
    }

    /// The names under which the real program may be known: its file's and, behind Python, its module's or script's.
    /// Behind `sh -c`, only a container's runtime is looked for.
    pub(crate) fn names(&self) -> Vec<&str> {
        let words: Vec<_> =
            self.command.iter().take(TOOL_ARGUMENTS).map(|word| word.to_str().unwrap_or_default()).collect();
        let mut names = Vec::new();
        for (place, &word) in words.iter().enumerate().take(if self.is_tool() { TOOL_ARGUMENTS } else { 1 }) {
            let (name, rest) = (base_name(word), &words[place + 1..]);
            let operand = rest.iter().find(|word| !word.starts_with('-')).copied().unwrap_or_default();
            names.push(name);
            if name.starts_with("python") {
                names.push(base_name(operand));
            } else if matches!(name, "sh" | "bash" | "dash" | "zsh") {
                let commands = operand.split(|c: char| c.is_whitespace() || ";&|()".contains(c)).map(base_name);
                names.extend(commands.filter(|name| CONTAINER_RUNTIMES.contains(name)));
            }
        }
        names
    }

    /// The words that may name the real program.
    fn candidates(&self) -> impl Iterator<Item = &OsStr> {
        let words = self.command.iter().take(if self.is_tool() { TOOL_ARGUMENTS } else { 1 });
        words.map(OsString::as_os_str).filter(|word| !word.as_bytes().starts_with(b"-"))
    }
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn file_name(path: &OsStr) -> &OsStr {
    Path::new(path).file_name().unwrap_or_default()
}

/// The file that `name` runs, with `env`'s distinction between a missing program and an unusable one.
pub(crate) fn find(name: &OsStr, path: Option<&OsStr>) -> Result<PathBuf> {
    let unusable = |program: PathBuf, cause: Errno| Error::CannotExecute { program, cause: cause.into() };
    if name.as_bytes().contains(&b'/') {
        return match access(name, AccessFlags::X_OK) {
            Ok(()) if Path::new(name).is_dir() => Err(unusable(name.into(), Errno::EISDIR)),
            Ok(()) => Ok(name.into()),
            Err(cause) if std::io::Error::from(cause).kind() == ErrorKind::NotFound => {
                Err(Error::NotFound(name.into()))
            }
            Err(cause) => Err(unusable(name.into(), cause)),
        };
    }
    let path = path.unwrap_or(DEFAULT_PATH.as_ref());
    // Joining keeps a slash in the result even for an empty entry, so that exec does not search again.
    which::which_in(name, Some(path), ".").map(|found| Path::new(".").join(found)).map_err(|_| {
        let mut files = std::env::split_paths(path).map(|directory| directory.join(name));
        files
            .find(|file| file.is_file())
            .map_or_else(|| Error::NotFound(name.into()), |file| unusable(file, Errno::EACCES))
    })
}

/// Slurm looks in PATH and then in the working directory, for any name that begins with neither `/` nor `.`.
pub(crate) fn find_as_slurm_does(name: &OsStr, path: Option<&OsStr>) -> Option<PathBuf> {
    if matches!(name.as_bytes(), [b'/' | b'.', ..]) {
        return None;
    }
    let listed = std::env::split_paths(path.unwrap_or_default()).filter(|directory| !directory.as_os_str().is_empty());
    listed.chain([".".into()]).map(|directory| directory.join(name)).find(|file| file.is_file())
}
