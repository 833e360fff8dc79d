//! A process's place in its job.

use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};

use super::{DeviceVariable, GlobalRank, Id, LauncherKind, LocalRank, Scope};

/// What a message calls a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display)]
pub(crate) enum RankName {
    #[display("rank {_0}")]
    Global(GlobalRank),
    #[display("local rank {_0}")]
    Local(LocalRank),
    /// No launcher started it.
    #[display("process {_0}")]
    Process(i32),
}

impl RankName {
    pub(crate) fn of(global: Option<GlobalRank>, local: LocalRank) -> Self {
        global.map_or(Self::Local(local), Self::Global)
    }

    pub(crate) fn number(self) -> usize {
        match self {
            Self::Global(rank) => rank.get(),
            Self::Local(rank) => rank.get(),
            Self::Process(pid) => pid.unsigned_abs() as usize,
        }
    }

    /// The word before the numbers of several that are named like this one.
    pub(crate) fn plural(self) -> &'static str {
        match self {
            Self::Global(_) => "ranks",
            Self::Local(_) => "local ranks",
            Self::Process(_) => "processes",
        }
    }
}

/// Which rank this process is. `local` and `local_size` are its number and the number of ranks on its node, and
/// `global` and `size` are the same for the whole job. A number is `None` if it is unknown.
#[derive(Clone, Debug)]
pub(crate) struct Rank {
    pub launcher: LauncherKind,
    pub local: LocalRank,
    pub local_size: Option<usize>,
    pub global: Option<GlobalRank>,
    pub size: Option<usize>,
    /// Names for the job and its step that all ranks share.
    pub job: String,
    pub step: Option<String>,
    /// Whether it is one of several processes that a script started inside one of the launcher's tasks, and numbered
    /// with `--local-rank`. Those processes divide that task's CPUs and GPUs among them.
    pub is_slot: bool,
    /// Whether its local rank was given with `--local-rank`.
    pub is_numbered_by_hand: bool,
    /// Whether it is a job of its own, as under GNU parallel, whose local rank is only the number of a free slot.
    pub is_independent: bool,
    /// The launcher's local-rank variable, if its programs use that as their GPU index, as with torchrun's LOCAL_RANK.
    /// The second part says whether gpurun may rewrite it.
    pub device_variable: Option<(&'static str, DeviceVariable)>,
}

impl Rank {
    /// Whether it is the only rank on its node.
    pub(crate) fn is_alone(&self) -> bool {
        self.local_size == Some(1) && !self.is_independent
    }

    /// The name of a job that no scheduler or launcher has named.
    pub(crate) const NO_JOB: &str = "none";

    pub(crate) fn is_in_a_job(&self) -> bool {
        self.job != Self::NO_JOB
    }

    /// As Slurm writes them: `4711.0`. Outside a scheduler, Open MPI's name for the launch stands for both.
    pub(crate) fn job_and_step(&self) -> String {
        match &self.step {
            Some(step) if *step != self.job || self.launcher != LauncherKind::OpenMpi => format!("{}.{step}", self.job),
            _ => self.job.clone(),
        }
    }

    pub(crate) fn is_one_node_job(&self) -> bool {
        self.size.is_some() && self.size == self.local_size
    }

    /// Whether this rank is one that prints the warnings of a `scope`.
    pub(crate) fn reports(&self, scope: Scope) -> bool {
        match (scope, self.global) {
            (Scope::Job, Some(global)) => global.0 == 0,
            (Scope::Job | Scope::Node, _) => self.local.0 == 0,
            (Scope::Rank, _) => true,
        }
    }
}

/// A count: at least one, and no more than `T` can number.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size<T>(T);

impl<T: Id> Size<T> {
    pub(crate) fn get(self) -> usize {
        self.0.get() + 1
    }
}

impl<T: Id> FromStr for Size<T> {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let size = text.trim().parse().ok().filter(|size| (1..=T::LIMIT).contains(size));
        size.map(|size: usize| Self(T::new(size - 1))).ok_or_else(|| format!("expected a count from 1 to {}", T::LIMIT))
    }
}

impl<'de, T: Id> Deserialize<'de> for Size<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        super::parse::deserialize_parsed(deserializer)
    }
}
