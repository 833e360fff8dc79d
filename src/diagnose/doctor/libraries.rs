//! Checks on what the program will load.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use super::{Status, Verdict};
use crate::config::profile::advice::LibraryPrefix;
use crate::discover::program::gtl::{Gtl, SWITCH};
use crate::discover::program::loader::Libraries;
use crate::discover::program::{self, Program};
use crate::model::text::join;
use crate::model::{Environment, Node, Vendor};

pub(crate) struct Subject<'a> {
    pub program: &'a Program,
    pub env: &'a Environment,
    node: &'a Node,
    loaded: OnceCell<Result<Libraries, String>>,
    /// Whether it is known to load nothing more.
    is_complete: bool,
}

impl<'a> Subject<'a> {
    pub(crate) fn new(program: &'a Program, env: &'a Environment, node: &'a Node) -> Self {
        let is_complete = program.headers(env.get("PATH")).is_complete;
        Self { program, env, node, loaded: OnceCell::new(), is_complete }
    }

    /// What it loads at start-up, or why that is not known. The first call asks the system's loader.
    pub(super) fn loaded(&self) -> Result<&Libraries, &String> {
        let Self { program, env, .. } = self;
        let ask = || match (program.command.first(), &program.headers(env.get("PATH")).files[..]) {
            (None, _) => Err("no program was given: write `gpurun doctor -- PROGRAM`".into()),
            (Some(name), []) => {
                Err(format!("{} is a script or cannot be read; give the executable that it runs", name.display()))
            }
            (_, [file]) => Libraries::of(file, env).map_err(|why| format!("{}: {why}", file.path.display())),
            (Some(name), _) => Err(format!("{} runs another program; give that one", name.display())),
        };
        self.loaded.get_or_init(ask).as_ref()
    }

    /// Whether every library that it will ever load was found.
    pub(super) fn are_all_libraries_seen(&self) -> bool {
        self.is_complete && self.loaded().is_ok_and(|loaded| loaded.all.iter().all(|(_, path)| path.is_some()))
    }

    fn judge(&self, judge: impl FnOnce(&Libraries) -> Verdict) -> Verdict {
        self.loaded().map_or_else(|why| Status::Unchecked.because(why), judge)
    }

    /// `verdict`, unless the program may load more as it runs.
    pub(crate) fn if_complete(&self, verdict: Verdict) -> Verdict {
        if self.is_complete {
            verdict
        } else {
            Status::Unchecked.because("what an interpreter loads as it runs cannot be seen")
        }
    }

    /// Whether it loads a library whose name begins with one of `starts`. `None` if that cannot be seen.
    pub(super) fn loads(&self, starts: &[LibraryPrefix]) -> Option<bool> {
        let loaded = self.loaded().ok();
        let is_loaded = |LibraryPrefix(start): &LibraryPrefix| {
            loaded.is_some_and(|it| it.named(start).is_some()) || self.program.links(start, &|name| self.env.get(name))
        };
        if starts.iter().any(is_loaded) {
            return Some(true);
        }
        self.are_all_libraries_seen().then_some(false)
    }

    pub(crate) fn libraries(&self) -> Verdict {
        if let Some(Err(why)) = self.program.command.first().map(|name| program::find(name, self.env.get("PATH"))) {
            return Status::Failed.because(why.to_string());
        }
        self.judge(|loaded| {
            let missing =
                loaded.all.iter().filter(|(_, path)| path.is_none()).map(|(name, _)| format!("{name} is not found"));
            let faults = join(missing.chain(loaded.complaints.iter().cloned()), "; ");
            if faults.is_empty() {
                return self.if_complete(Status::Ok.because(format!("all {} are present", loaded.all.len())));
            }
            Status::Failed.because(format!(
                "{faults}. Load the module that it was built with, or give --prepend LD_LIBRARY_PATH=DIR"
            ))
        })
    }

    pub(crate) fn gtl(&self) -> Verdict {
        match (Gtl::of(self.program, self.env), Gtl::is_requested(self.env)) {
            (Gtl::Loaded, true) => Status::Ok.because(format!("the GTL library is loaded, and {SWITCH}=1")),
            (Gtl::Loaded, false) => Status::Warning.because(format!(
                "the GTL library is loaded but {SWITCH} is not 1, so passing GPU \
                 buffers to MPI will crash. Give -e {SWITCH}=1"
            )),
            (Gtl::Absent, true) => Status::Failed.because(Gtl::missing_message()),
            (Gtl::Absent, false) => Status::Ok.because(format!("no GTL library, and {SWITCH} is not 1")),
            (Gtl::Unknown, _) => self.judge(|_| {
                self.if_complete(Status::Unchecked.because(
                    "cannot tell whether GTL is loaded, because some of the program's libraries were not found",
                ))
            }),
        }
    }

    pub(crate) fn xpmem(&self) -> Verdict {
        const LIBRARY: &str = "libxpmem";
        self.judge(|loaded| match (loaded.named(LIBRARY), self.env.text("MPICH_SMP_SINGLE_COPY_MODE")) {
            (None, _) if loaded.all.iter().any(|(_, path)| path.is_none()) => Status::Unchecked.because(
                "cannot tell whether libxpmem is loaded, because some of the program's libraries were not found",
            ),
            (None, Some(mode)) if mode.eq_ignore_ascii_case("XPMEM") => self.if_complete(
                Status::Warning.because(format!("not linked, so MPICH_SMP_SINGLE_COPY_MODE={mode} cannot be met")),
            ),
            (None, _) => self.if_complete(Status::Ok.because("not linked")),
            (Some(_), Some(mode)) => {
                Status::Ok.because(format!("linked, and MPICH_SMP_SINGLE_COPY_MODE={mode} is chosen"))
            }
            (Some(_), None) if self.program.links(LIBRARY, &|name| self.env.get(name)) => {
                Status::Ok.because("linked directly")
            }
            (Some(_), None) => Status::Warning.because(
                "libxpmem is linked indirectly, so Cray MPICH uses it, which has \
                 halved some programs' speed. Try --with no-xpmem",
            ),
        })
    }

    /// Checks that libfabric can find ROCr's library. It opens that by name, so the program's own run path does not help.
    pub(crate) fn hsa_runtime(&self) -> Verdict {
        const LIBRARY: &str = "libhsa-runtime64.so";
        let links_rocm = |it: &Libraries| Vendor::Amd.libraries().iter().any(|name| it.named(name).is_some());
        if !self.node.vendors().contains(&Vendor::Amd) && !self.loaded().is_ok_and(links_rocm) {
            return Status::Irrelevant.because("no AMD GPU, and no ROCm library");
        }
        let listed = std::env::split_paths(self.env.get("LD_LIBRARY_PATH").unwrap_or_default());
        let system =
            ["/usr/lib64".into(), "/usr/lib".into(), format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH).into()];
        if let Some(directory) = listed.chain(system).find(|directory| directory.join(LIBRARY).exists()) {
            return Status::Ok.because(format!("{LIBRARY} is in {}", directory.display()));
        }
        let linked = self.loaded().ok().and_then(|it| it.named(LIBRARY)?.1.as_deref()?.parent());
        Status::Warning.because(format!(
            "{LIBRARY} is not on LD_LIBRARY_PATH. Unless the loader's cache has it, GPU-aware \
             MPI can hang across nodes. Give --prepend LD_LIBRARY_PATH={}",
            linked.unwrap_or(Path::new("$ROCM_PATH/lib")).display()
        ))
    }
}

/// A tool that was installed with `library`, which lies in `PREFIX/lib` or one directory further down.
pub(super) fn tool_beside(library: &Path, name: &str) -> Option<PathBuf> {
    let library = library.canonicalize().ok()?;
    let prefixes = library.ancestors().skip(2).take(2);
    prefixes.map(|prefix| prefix.join("bin").join(name)).find(|tool| tool.exists())
}
