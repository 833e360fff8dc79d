//! From a compiled program's whole stack to the frames that say where it is.
//!
//! Those are the program's own functions, and the call by which it entered a library. What goes on inside MPI, NCCL or the C
//! library differs from moment to moment, and from rank to rank.

use std::ops::Range;

use super::symbol::short_name;
use crate::model::stack::Frames;

/// A file whose functions are not the program's own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Library {
    /// It passes messages, or drives a GPU. It loads plugins of many names, which count as parts of it.
    Parallel,
    /// The runtime of a language, or of OpenMP. It calls the program as often as the program calls it.
    System,
    /// The interpreter. Its functions say nothing of where a script is.
    Python,
}

/// How the files' names begin.
const PARALLEL: [&str; 14] = [
    "libmpi", "libfmpich", "libnccl", "librccl", "libccl.", "libnvshmem", "liboshmem", "libsma.", "libcuda.",
    "libcudart", "libamdhip", "libhsa-runtime", "libze_", "libsycl",
];
const SYSTEM: [&str; 17] = [
    "libc.", "libc-", "libm.", "libm-", "ld-", "ld64.", "libpthread", "libdl.", "librt.", "libstdc++", "libc++",
    "libgcc_s", "libgfortran", "libgomp", "libomp", "libiomp", "[vdso]",
];
const PYTHON: [&str; 3] = ["python", "libpython", "platform-python"];

impl Library {
    pub(super) fn of(file: &str) -> Option<Self> {
        let lists = [(Self::Parallel, &PARALLEL[..]), (Self::System, &SYSTEM), (Self::Python, &PYTHON)];
        let (library, _) = lists.into_iter().find(|(_, starts)| starts.iter().any(|start| file.starts_with(start)))?;
        Some(library)
    }
}

/// The files in a process's memory, each with all of its addresses.
pub(super) struct Mappings(Vec<(String, Range<u64>)>);

impl Mappings {
    /// Reads `/proc/PID/maps`.
    pub(super) fn parse(maps: &str) -> Self {
        let mapping = |line: &str| {
            let [addresses, _rights, _offset, _device, _inode, path] = line.splitn(6, ' ').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let file = path.trim().trim_end_matches(" (deleted)").rsplit('/').next().filter(|file| !file.is_empty())?;
            let (start, end) = addresses.split_once('-')?;
            Some((file.to_owned(), u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?))
        };
        let mut files: Vec<(String, Range<u64>)> = Vec::new();
        for (file, addresses) in maps.lines().filter_map(mapping) {
            match files.last_mut() {
                Some((last, known)) if *last == file => known.end = addresses.end,
                _ => files.push((file, addresses)),
            }
        }
        Self(files)
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(file, _)| file.as_str())
    }

    /// The file that holds an address, and how far into that file's memory it is. Unlike the address, that is the same for all ranks.
    fn locate(&self, address: u64) -> Option<(&str, u64)> {
        let (file, addresses) = self.0.iter().find(|(_, addresses)| addresses.contains(&address))?;
        Some((file, address - addresses.start))
    }
}

struct Frame<'m> {
    function: Option<String>,
    /// Empty for code in no file.
    file: &'m str,
    offset: u64,
}

impl Frame<'_> {
    /// Its name as the program's source has it, if it is a function of MPI, NCCL, CUDA or HIP. Those may be linked statically.
    fn parallel_call(&self) -> Option<&str> {
        let name = self.function.as_deref()?;
        let name = if name.starts_with("PMPI_") { &name[1..] } else { name };
        let is_call = |start: &&str| name.strip_prefix(start).is_some_and(|rest| rest.starts_with(char::is_uppercase));
        ["MPI_", "nccl", "cuda", "hip"].iter().any(is_call).then_some(name)
    }

    fn library(&self) -> Option<Library> {
        if self.parallel_call().is_some() { Some(Library::Parallel) } else { Library::of(self.file) }
    }

    fn name(&self) -> String {
        match &self.function {
            Some(function) => function.clone(),
            None if self.file.is_empty() => "??".into(),
            None => format!("{}+{:#x}", self.file, self.offset),
        }
    }
}

/// The telling frames in the `output` of eu-stack or gdb. Both print `#3 0x55d0032ae NAME`, the innermost first.
pub(super) fn frames(output: &str, mappings: &Mappings) -> Frames {
    let mut all = Vec::new();
    // gdb gives no address for a function into which the one before was inlined.
    let mut address = 0;
    for line in output.lines() {
        let Some((_number, rest)) = line.strip_prefix('#').and_then(|line| line.split_once(' ')) else { continue };
        let mut text = rest.trim_start();
        if let Some(digits) = text.strip_prefix("0x") {
            let (digits, rest) = digits.split_once(' ').unwrap_or((digits, ""));
            address = u64::from_str_radix(digits, 16).unwrap_or(0);
            text = rest;
        }
        let (file, offset) = mappings.locate(address).unwrap_or_default();
        all.push(Frame { function: short_name(text.strip_prefix("in ").unwrap_or(text)), file, offset });
    }
    let starts_main = |frame: &Frame<'_>| frame.function.as_ref().is_some_and(|name| name.starts_with("__libc_start"));
    all.truncate(all.iter().position(starts_main).unwrap_or(all.len()));
    all.reverse();
    telling(&all)
}

/// `frames` begin with the outermost.
fn telling(mut frames: &[Frame<'_>]) -> Frames {
    let mut names = Frames::new();
    let mut own_files = Vec::new();
    while let Some(frame) = frames.first() {
        let length_while =
            |goes_on: &dyn Fn(&Frame<'_>) -> bool| 1 + frames[1..].iter().take_while(|it| goes_on(it)).count();
        let length = match frame.library() {
            None => {
                own_files.push(frame.file);
                names.push(frame.name());
                1
            }
            Some(Library::Python) => {
                names.push("python".into());
                length_while(&|it| it.library() == Some(Library::Python))
            }
            Some(Library::System) => {
                let length = length_while(&|it| it.library() == Some(Library::System));
                if length == frames.len() {
                    names.push(entry(frames));
                }
                length
            }
            Some(Library::Parallel) => {
                // The program's own code can run inside it, as a signal's handler does.
                let length = length_while(&|it| it.file == frame.file || !own_files.contains(&it.file));
                names.push(entry(&frames[..length]));
                length
            }
        };
        frames = &frames[length..];
    }
    names
}

/// What to call some frames inside a library. A Fortran program enters MPI through a wrapper that has several names.
fn entry(frames: &[Frame<'_>]) -> String {
    let call = frames.iter().take(3).find_map(Frame::parallel_call);
    // With its debugging symbols installed, the C library calls `read` by the name `__GI___libc_read`.
    let public = frames[0]
        .function
        .as_deref()
        .map(|name| ["__GI_", "_", "libc_"].iter().fold(name, |name, start| name.trim_start_matches(start)));
    call.or(public).unwrap_or(frames[0].file).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: [&str; 8] = [
        "app", "libc.so.6", "libmpi.so.40", "libpsm2.so.2", "libgomp.so.1", "libpython3.11.so", "libown.so",
        "libmpifort.so",
    ];

    /// File N of [`FILES`] lies from address 0xN000 on, in two parts.
    fn mappings() -> Mappings {
        let parts = |(number, file): (usize, &&str)| {
            let path = format!("     /my files/{file}");
            format!("{number}000-{number}800 r--p 0 fe:00 7 {path}\n{number}800-{number}fff r-xp 800 fe:00 7 {path}\n")
        };
        Mappings::parse(&(1..).zip(&FILES).map(parts).collect::<String>())
    }

    #[test]
    fn a_library_is_named_by_its_entry_and_the_programs_own_frames_are_kept() {
        // The outermost frame comes first. Each is a file's number, and its function if that has a name.
        for (stack, expected) in [
            (
                "1_start 2__libc_start_main 2 1main 1halo 3PMPI_Barrier 3 3poll 4psm2_poll 2read",
                "main > halo > MPI_Barrier",
            ),
            ("1main 1halo 1MPI_Wait 1MPIR_Wait 4psm2_poll", "main > halo > MPI_Wait"),
            ("1MAIN__ 8pmpi_recv__ 3PMPI_Recv 3poll", "MAIN__ > MPI_Recv"),
            ("1main 2__GI___libc_read", "main > read"),
            ("1main 2__sleep 2nanosleep", "main > sleep"),
            ("1main 5GOMP_parallel 1solve._omp_fn.0 7smooth", "main > solve > smooth"),
            ("1main 3PMPI_Wait 4psm2_poll 2 1on_signal 2malloc 2lock", "main > MPI_Wait > on_signal > malloc"),
            ("1 2__libc_start_main 1 2", "app+0x900 > libc.so.6"),
            ("6Py_Main 6_PyEval_EvalFrame 7wait 2futex", "python > wait > futex"),
            ("1main 1hipster 9 1cudaDeviceSynchronize 1inner", "main > hipster > ?? > cudaDeviceSynchronize"),
            ("", ""),
        ] {
            let line = |frame: &str| format!("#0  0x{}900 {}\n", &frame[..1], &frame[1..]);
            let output: String = stack.split_whitespace().rev().map(line).collect();
            assert_eq!(frames(&format!("TID 7:\n{output}"), &mappings()).join(" > "), expected, "{stack}");
        }
    }

    #[test]
    fn gdbs_lines_are_read_with_and_without_addresses() {
        let output = "[New LWP 8]\n0x4900 in ?? () from /libpsm2.so.2\n\
            #0  0x0000000000004900 in ?? () from /libpsm2.so.2\n\
            #1  0x0000000000003900 in PMPI_Recv () from /libmpi.so.40\n\
            #2  0x0000000000001900 in save (rank=...) at a.c:16\n\
            #3  main (argc=..., argv=...) at a.c:30\n\
            [Inferior 1 (process 7) detached]\n";
        assert_eq!(frames(output, &mappings()), ["main", "save", "MPI_Recv"]);
    }
}
