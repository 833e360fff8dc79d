//! The last stage: binding this process, and becoming the program.

use std::ffi::OsString;
use std::path::PathBuf;

use super::{Launch, watcher};
use crate::config::limit::Limit;
use crate::discover::program;
use crate::discover::program::gtl::Gtl;
use crate::model::{Code, Environment, Error, MemoryGrant, Result, Scope, Warnings, text};
use crate::os::limit::LimitGuard;
use crate::os::{directory, process, sys};
use crate::render::LaunchSpec;

/// Below this, registering memory for RDMA fails or is very slow.
const LOW_MEMLOCK: u64 = 8 << 20;

/// The arguments of `execve`.
pub(crate) struct Exec {
    /// A dry run may name no program.
    file: Option<PathBuf>,
    words: Vec<OsString>,
    env: Environment,
}

impl Exec {
    /// Finds the program and its tool.
    pub(crate) fn of(launch: &Launch) -> Result<Self> {
        Self::find(&launch.mine().1.tool, &launch.setup.program.command, watcher::programs_environment(launch))
    }

    /// The command as it is, in the inherited environment.
    pub(crate) fn bare(command: &[OsString]) -> Result<Self> {
        Self::find(&[], command, process::environment())
    }

    fn find(tool: &[OsString], command: &[OsString], env: Environment) -> Result<Self> {
        let find = |words: &[OsString]| words.first().map(|name| program::find(name, env.get("PATH"))).transpose();
        let (program, tool_file) = (find(command)?, find(tool)?);
        Ok(Self { file: tool_file.or(program), words: [tool, command].concat(), env })
    }

    /// Returns only with the reason why the program could not be run.
    pub(crate) fn run(self) -> Error {
        match self.file {
            Some(file) => Error::CannotExecute { cause: sys::exec(&file, &self.words, &self.env), program: file },
            None => Error::NoProgram,
        }
    }
}

/// Adds the warnings that a preview cannot give: a missing GTL library, and a low memlock limit.
pub(crate) fn check(launch: &Launch, exec: &Exec, is_strict: bool, warnings: &mut Warnings) -> Result<()> {
    let Launch { setup, rank, .. } = launch;
    let limits = &launch.mine().1.limits;
    // The check may run the dynamic loader, so only ranks that would print the warning, or stop on it, make it.
    let will_report = is_strict || rank.reports(Scope::Job);
    if Gtl::is_requested(&exec.env) && will_report && Gtl::of(&setup.program, &exec.env) == Gtl::Absent {
        warnings.add(Code::GtlMissing, Scope::Job, Gtl::missing_message());
    }
    for (limit, &amount) in limits {
        limit.resolve(Some(amount))?;
    }
    if !setup.node.ports().is_empty() {
        let (soft, _) = Limit::Memlock.resolve(limits.get(&Limit::Memlock).copied())?;
        if soft < LOW_MEMLOCK {
            let message = format!(
                "the memlock limit is {}, too little for RDMA. The hard limit comes from the \
                 launcher's daemon: ask the administrator for LimitMEMLOCK=infinity",
                text::bytes(soft)
            );
            warnings.add(Code::MemlockLow, Scope::Node, message);
        }
    }
    Ok(())
}

/// Binds the CPUs and the memory. Where the kernel refuses, warns and corrects the placement to what is in force.
pub(crate) fn bind(launch: &mut Launch, warnings: &mut Warnings) {
    let process = &launch.setup.process;
    let (placement, _) = &mut launch.ranks[0];
    let mut failed = |what: String, outcome: String| {
        let message = format!(
            "could not bind {what}: {outcome}. A cpuset or a container forbids \
             it; give --cpu-bind keep, and no --mem-bind"
        );
        warnings.add(Code::BindFailed, Scope::Rank, message);
    };
    if placement.cpus != process.cpus {
        let outcome = sys::set_affinity(&placement.cpus);
        if outcome.as_ref().ok() != Some(&placement.cpus) {
            let said = outcome.as_ref().map_or_else(ToString::to_string, |given| format!("the kernel gave {given}"));
            failed(format!("to CPUs {}", placement.cpus), said);
            placement.cpus = outcome.unwrap_or_else(|_| process.cpus.clone());
        }
    }
    let MemoryGrant { inherited, .. } = &process.memory;
    if !placement.memory.is_same_policy(inherited)
        && let Err(cause) = sys::set_memory_policy(&placement.memory, None)
    {
        failed(format!("memory as {}", placement.memory), cause.to_string());
        placement.memory = inherited.clone();
    }
}

/// Makes the directories and sets the limits. Those come last, as a low one could stop gpurun itself.
pub(crate) fn prepare(spec: &LaunchSpec) -> Result<Vec<LimitGuard>> {
    spec.directories.iter().try_for_each(|it| directory::make_private(&it.path, &it.shared))?;
    spec.limits.iter().map(|(limit, &amount)| limit.apply(amount)).collect()
}
