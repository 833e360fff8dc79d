//! Facts that cost too much to gather for every launch. The layers without I/O ask for them through this trait.

use std::ffi::OsStr;
use std::path::PathBuf;

use super::{Flags, Hardware};

/// Looks a variable up as the program will find it.
pub(crate) type Lookup<'a, 'v> = &'a dyn Fn(&str) -> Option<&'v OsStr>;

pub(crate) trait OnDemand {
    /// Whether the program links or preloads a library whose name begins with `start`.
    fn links(&self, start: &str, variable: Lookup<'_, '_>) -> bool;

    fn file_exists(&self, path: &str) -> bool;

    /// The name of the node that runs rank 0, if the launcher tells.
    fn first_host(&self) -> Option<String>;

    /// How many CPUs' worth of time the cgroup allows, in whole CPUs and at least one. `None` if there is no such limit.
    fn cpu_quota(&self) -> Option<usize>;

    fn job_shape(&self) -> JobShape;

    /// How to ask this rank's launcher for more of `node`.
    fn flags(&self, node: &Hardware) -> Flags;

    fn user_id(&self) -> u32;

    fn own_executable(&self) -> Option<PathBuf>;
}

/// What the launcher or the scheduler tells of the whole job.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct JobShape {
    pub size: Option<usize>,
    pub nodes: Option<usize>,
    pub node_rank: Option<usize>,
}
