//! The allocation that the trials run in: its launcher, what it has on each node, and when it ends.

mod flux;
mod mpiexec;
mod pbs;
pub(crate) mod remote_node;
mod slurm;

use std::process::Command;
use std::time::Duration;

use self::remote_node::RemoteNode;
use crate::config::profile::Profile;
use crate::discover::program;
use crate::launcher::{self, Overrides, Process};
use crate::model::{Environment, Error, LauncherKind, Result};
use crate::os::child;
use crate::os::sysroot::Sysroot;
use crate::peers::mps;

/// How long a scheduler may take to answer a question.
const ANSWER_LIMIT: Duration = Duration::from_secs(20);

pub(super) struct Allocation {
    /// `None` outside an allocation.
    pub launcher: LauncherKind,
    /// What stands before the launcher on each line.
    pub prefix: String,
    pub nodes: usize,
    /// What each node has, as far as the scheduler says. Otherwise it is all that this process may use.
    pub cpus: Option<CpuCount>,
    pub gpus: Option<usize>,
    /// The ranks on each node that the job asked for.
    pub ranks: Option<usize>,
    /// A node of the allocation, if this process runs outside it.
    pub remote_node: Option<RemoteNode>,
    pub time_left: TimeLeft,
}

#[derive(Clone, Copy)]
pub(super) enum CpuCount {
    Cores(usize),
    /// Cores or hardware threads, as the site chose.
    OfSlurm(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TimeLeft {
    Limited(Duration),
    Unlimited,
    Unknown,
}

impl Allocation {
    const NONE: Self = Self {
        launcher: LauncherKind::None,
        prefix: String::new(),
        nodes: 1,
        cpus: None,
        gpus: None,
        ranks: None,
        remote_node: None,
        time_left: TimeLeft::Unlimited,
    };

    /// The innermost one. `named` is the launcher that the user wants in place of the scheduler's. `old_line` may be empty.
    pub(super) fn around(
        process: &Process,
        root: &Sysroot,
        profile: &Profile,
        named: Option<LauncherKind>,
        old_line: &str,
    ) -> Result<Self> {
        refuse_a_rank(process)?;
        named.map(mpiexec::require).transpose()?;
        let env = &process.env;
        let found = if flux::is_in_own_instance(env) {
            flux::allocation()?
        } else if env.filled("SLURM_JOB_ID").is_some() {
            slurm::allocation(env, root, profile, old_line)?
        } else if let Some(node_file) = env.filled("PBS_NODEFILE") {
            pbs::allocation(node_file.as_ref(), env, profile, named)?
        } else {
            Self::NONE
        };
        Ok(match named {
            Some(LauncherKind::None) => Self { time_left: found.time_left, ..Self::NONE },
            Some(launcher) => Self { launcher, ..found },
            None => found,
        })
    }

    /// Whether the nodes have the daemon that `--mps` needs. `env` is this process's.
    pub(super) fn has_mps(&self, env: &Environment) -> bool {
        self.remote_node.as_ref().map_or_else(|| has_mps(env), |node| node.has_mps)
    }
}

fn has_mps(env: &Environment) -> bool {
    program::find(mps::CONTROL.as_ref(), env.get("PATH")).is_ok()
}

/// Under `srun gpurun trials`, each rank would run trials of its own on the same nodes.
fn refuse_a_rank(process: &Process) -> Result<()> {
    // Of the tasks of `srun --pty bash`, only the one with the terminal runs anything.
    let has_steps_terminal = process.env.has("SLURM_PTY_PORT");
    let rank = launcher::detect_rank(process, &Overrides::default())?;
    if rank.size.max(rank.local_size) > Some(1) && !has_steps_terminal {
        return Err(Error::Usage(
            "gpurun trials starts the launcher itself, but is running as one of several ranks. Run it once, with no \
             launcher before it"
                .into(),
        ));
    }
    Ok(())
}

/// The error for an allocation in which no one line fits all nodes.
fn uneven(what: &str) -> Error {
    Error::Usage(format!(
        "the job's nodes have different numbers of {what}, and a trial gives each node the same. Ask for resources by the \
         node, or for whole nodes of one kind"
    ))
}

/// What a scheduler's command prints, or why it does not.
fn ask(program: &str, arguments: &[&str]) -> std::result::Result<String, String> {
    match child::ask(Command::new(program).args(arguments), ANSWER_LIMIT) {
        Ok(answer) if answer.status.success() => Ok(String::from_utf8_lossy(&answer.stdout).trim().into()),
        Ok(answer) => Err(answer.complaint()),
        Err(cause) => Err(cause.to_string()),
    }
}

/// `[[DAYS-]HOURS:]MINUTES:SECONDS`, as Slurm and PBS print a length of time.
fn clock_time(text: &str) -> Option<Duration> {
    let parts = text.trim().rsplit([':', '-']).zip([1, 60, 3600, 86_400]);
    let seconds = parts.map(|(part, unit)| Some(u64::from(part.parse::<u32>().ok()?) * unit));
    seconds.sum::<Option<u64>>().map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_of_time_are_read_as_the_schedulers_print_them() {
        let seconds = |text| clock_time(text).map(|time| time.as_secs());
        assert_eq!(
            ["9:58", "1:00:01", "2-00:00:05", "100:00:00"].map(seconds),
            [598, 3601, 172_805, 360_000].map(Some)
        );
        assert_eq!(["UNLIMITED", "INVALID", "", "1:x"].map(seconds), [None; 4]);
    }
}
