//! Reading a command's scripts, to learn how they pick their GPU. Nothing is run, and no language is parsed: this looks for
//! the signs that `site-configs/programs/signs.toml` lists. docs/reference/scripts.md gives the rules.
//!
//! [`commands`] follows the command line through wrappers and shell scripts. [`imports`] goes on from the Python and Julia
//! programs that it met, and has [`code`] search each of their files.

mod code;
mod commands;
mod files;
mod imports;
mod lists;
mod modules;
mod signs;
mod source;
#[cfg(test)]
mod tests;
mod values;
mod variables;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::PathBuf;

pub(crate) use self::files::{FileKind, Files};
use self::imports::Signs;
use super::Table;
use crate::model::{Environment, Visibility};

/// What a command and its scripts show.
#[derive(Debug, Default)]
pub(crate) struct Script {
    /// Whether the command runs a script or a shell's commands, and not only a compiled program.
    pub is_script: bool,
    pub runs_python: bool,
    /// Whether one of its programs is a rank of an MPI job.
    pub is_mpi: bool,
    /// Where it first runs a program that starts workers, such as torchrun.
    pub starts_workers: Option<Place>,
    /// Whether it runs such a program, or a launcher of ranks.
    pub starts_processes: bool,
    /// Whether it runs a program that stops if OMP_NUM_THREADS contradicts its arguments.
    pub checks_thread_count: bool,
    /// Whether it sets a variable that chooses Cray MPICH's NICs.
    pub chooses_nics: bool,
    /// Where it replaces the GPU list that gpurun gives it.
    pub lists: Vec<GpuList>,
    /// How it picks its GPU. This is looked for only under [`Question::HowItPicks`].
    pub sign: Option<Sign>,
    pub files_read: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Sign {
    pub choice: GpuChoice,
    pub place: Place,
}

/// Where signs disagree, the last of these wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum GpuChoice {
    /// The device whose index is its local rank.
    ByRank,
    /// This wins over the first, since all ranks could otherwise share one GPU.
    DeviceZero,
    /// It writes its local rank into a GPU variable, after which device 0 is that one.
    ListByRank,
}

/// An assignment to a variable that filters GPUs.
#[derive(Clone, Debug)]
pub(crate) struct GpuList {
    pub variable: &'static str,
    /// `None` if the variable is removed. Whatever could not be expanded is still as it was written.
    pub value: Option<OsString>,
    pub place: Place,
    /// False if it may well have no effect, as in a branch for debugging.
    pub is_firm: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Place {
    CommandLine,
    File { path: PathBuf, line: usize },
}

/// How much the launch needs to know. Each question takes more reading than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Question {
    /// What the command and its shell scripts run and set.
    WhatItRuns,
    /// Also whether a Python or Julia program among those uses MPI, or sets a GPU list.
    WhatItNeeds,
    /// Also how such a program picks its GPU. `local_rank` is what it will find in LOCAL_RANK.
    HowItPicks { local_rank: LocalRankVariable },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LocalRankVariable {
    Unset,
    /// It is 0 on every rank.
    Zero,
    OfRank,
}

pub(crate) struct Reader<'a> {
    pub table: Table<'a>,
    pub files: &'a dyn Files,
    /// The environment that the command will get.
    pub env: &'a Environment,
    /// The variables that filter this node's GPUs. The first is the one that gpurun writes.
    pub gpu_variables: &'a [&'static str],
    /// A word of the command that is known to name a compiled program, whose file is then not opened again.
    pub compiled: Option<&'a OsStr>,
}

impl Reader<'_> {
    pub(crate) fn read(&self, command: &[OsString], question: Question) -> Script {
        let commands::Followed { mut script, programs, passes_rank } = commands::follow(self, command);
        let of_commands = script.sign.take();
        let signs = match question {
            Question::WhatItRuns => return script,
            Question::WhatItNeeds => Signs::Ignored,
            // The workers have ranks of their own, which say nothing of this task's GPU.
            Question::HowItPicks { .. } if script.starts_workers.is_some() => Signs::Ignored,
            // What the commands say outranks the files, which cannot show in which mode they are run.
            Question::HowItPicks { .. } if of_commands.is_some() => {
                script.sign = of_commands;
                Signs::Ignored
            }
            Question::HowItPicks { local_rank: LocalRankVariable::Zero } if !passes_rank => {
                script.sign = Some(Sign { choice: GpuChoice::DeviceZero, place: Place::CommandLine });
                Signs::Ignored
            }
            Question::HowItPicks { local_rank } => {
                Signs::Weighed { has_rank: passes_rank || local_rank == LocalRankVariable::OfRank }
            }
        };
        imports::read(self, &programs, signs, &mut script);
        script
    }
}

impl Script {
    /// Whether a default for OMP_NUM_THREADS would slow or stop one of its programs.
    pub(crate) fn counts_own_threads(&self) -> bool {
        self.starts_processes || self.checks_thread_count
    }

    /// The first list that surely takes effect.
    pub(crate) fn firm_list(&self) -> Option<&GpuList> {
        self.lists.iter().find(|list| list.is_firm)
    }

    /// What the ranks must see for the script's way of picking to work, if that is not their own GPU.
    pub(crate) fn visibility(&self) -> Option<Visibility> {
        // The indices in its list must mean what they do without gpurun. If it then set none, all ranks would take one GPU.
        if self.firm_list().is_some() {
            return Some(Visibility::Keep);
        }
        match self.sign.as_ref()?.choice {
            GpuChoice::ByRank => Some(Visibility::All),
            GpuChoice::ListByRank => Some(Visibility::Keep),
            GpuChoice::DeviceZero => None,
        }
    }

    /// The GPU lists, if the command line spells each of them out, and gives no variable two values.
    pub(crate) fn plain_lists(&self) -> Option<&[GpuList]> {
        let is_plain = |list: &GpuList| {
            let is_literal = |value: &OsString| !value.as_encoded_bytes().iter().any(|byte| b"$`".contains(byte));
            let agrees = |other: &GpuList| other.variable != list.variable || other.value == list.value;
            list.is_firm
                && list.place == Place::CommandLine
                && list.value.as_ref().is_some_and(is_literal)
                && self.lists.iter().all(agrees)
        };
        (!self.lists.is_empty() && self.lists.iter().all(is_plain)).then_some(&self.lists)
    }
}

impl Sign {
    /// Makes this the sign in `best`, unless the one there is as strong.
    fn compete(self, best: &mut Option<Self>) {
        if best.as_ref().is_none_or(|best| best.choice < self.choice) {
            *best = Some(self);
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CommandLine => write!(formatter, "the command"),
            Self::File { path, line } => {
                let tidy: PathBuf = path.strip_prefix(".").unwrap_or(path).components().collect();
                write!(formatter, "{}:{line}", tidy.display())
            }
        }
    }
}
