//! What this process inherited, gathered once.

use std::cell::OnceCell;

use nix::unistd::{self, Pid};

use super::described::Described;
use crate::config::profile::Profile;
use crate::model::{CpuSet, Environment, Error, LauncherKind, MemoryGrant, Result};
use crate::os::process::{self, Ancestor};
use crate::os::sys;
use crate::os::sysroot::Sysroot;
use crate::render::exported;

/// How many scripts and container runtimes may stand between a launcher and its rank.
const MAX_ANCESTORS: usize = 32;

#[derive(Clone, Debug, Default)]
pub(crate) struct Process {
    pub pid: i32,
    pub host: String,
    pub env: Environment,
    /// The affinity mask.
    pub cpus: CpuSet,
    /// Every CPU that the kernel would let this process take.
    pub cpuset: CpuSet,
    pub memory: MemoryGrant,
    /// Read on demand: a launch under Slurm alone has no use for them.
    pub ancestors: OnceCell<Vec<Ancestor>>,
    /// The launchers that the profile adds.
    pub described: Vec<Described>,
}

impl Process {
    pub(crate) fn this(root: &Sysroot) -> Result<Self> {
        let mut env = process::environment();
        exported::unset_stale_thread_count(&mut env);
        let cpus = sys::affinity(Pid::from_raw(0)).map_err(Error::io("read", "this process's CPU mask"))?;
        // A kernel without NUMA, or a container's system-call filter, refuses these: first touch is then in force.
        let allowed = if root.is_real() { sys::allowed_memory().ok() } else { None };
        let (inherited, inherited_mode) = sys::memory_policy().ok().unzip();
        let memory = MemoryGrant { inherited: inherited.unwrap_or_default(), inherited_mode, allowed };
        Ok(Self {
            pid: unistd::getpid().as_raw(),
            host: process::host(),
            cpuset: sys::cpuset(&cpus).unwrap_or_else(|_| cpus.clone()),
            ancestors: OnceCell::new(),
            described: Vec::new(),
            env,
            cpus,
            memory,
        })
    }

    /// Goes back to an earlier binding, as far as the kernel allows.
    pub(crate) fn rebind(&mut self, cpus: &CpuSet, memory: MemoryGrant) {
        if let Ok(given) = sys::set_affinity(cpus) {
            self.cpus = given;
        }
        if sys::set_memory_policy(&memory.inherited, memory.inherited_mode).is_ok() {
            self.memory = memory;
        }
    }

    /// Adds the launchers that `profile` describes. `asked` is the one that the user named, which must exist.
    pub(crate) fn add_described_launchers(&mut self, profile: &Profile, asked: Option<LauncherKind>) -> Result<()> {
        let launchers = profile.launchers(&self.env, asked)?;
        self.described = launchers.into_iter().map(|(name, keys)| Described::new(&name, keys)).collect();
        Ok(())
    }

    /// From the parent up to the launcher's daemon, or as far as can be seen.
    pub(crate) fn ancestors(&self) -> &[Ancestor] {
        self.ancestors.get_or_init(|| ancestors(self))
    }
}

fn ancestors(process: &Process) -> Vec<Ancestor> {
    let launchers = super::candidates(process);
    let mut found = Vec::new();
    let mut next = Ancestor::read(unistd::getppid().as_raw());
    while let Some(ancestor) = next {
        let is_last = launchers.is_empty() || launchers.iter().any(|launcher| launcher.runs_as(&ancestor.name));
        next = if is_last || found.len() == MAX_ANCESTORS { None } else { ancestor.parent() };
        found.push(ancestor);
    }
    found
}
