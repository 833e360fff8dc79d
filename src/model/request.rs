//! What a rank asks for.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::parse::serialize_by_display;
use super::{CpuSet, GpuGrant, GpuSharing, MemBind, Size};
use crate::model::parse::deserialize_by_parsing;
use crate::model::{Cpu, GpuIndex, Id};

/// What one rank asks the planner for: the placement options as they apply to that rank. `config::requests` makes it
/// from the `Intent` and the `Grant`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Request {
    /// How many GPUs the rank is to have. `None` means the launcher's count for each task, or else one. A count of 0
    /// makes it a CPU rank.
    pub gpus: Option<GpusPerRank>,
    /// The exact GPUs that the rank is to have: its entry in `--gpu-map`, or those that its program will pick by index.
    pub listed_gpus: Option<Vec<GpuIndex>>,
    /// How many cores the rank is to have. `None` means a share of the cores near its GPUs.
    pub cores: Option<Cores>,
    /// Its entry in `--cpu-map`.
    pub listed_cpus: Option<CpuSet>,
    /// Whether the rank keeps the affinity mask that it inherited, as under `--cpu-bind keep`.
    pub keeps_cpus: bool,
    /// Whether the rank uses every hardware thread of its cores, rather than one thread of each.
    pub smt: bool,
    /// Whether the rank's cores should all be in one NUMA node, where the numbers of ranks and cores allow. Cray
    /// MPICH's NUMA policy for NICs aborts a rank that spans several.
    pub one_numa: bool,
    /// `--mem-bind`. `None` keeps the inherited memory policy.
    pub memory: Option<MemBind>,
    /// Which GPUs the program is to see, as set by `--visible`.
    pub visible: Visibility,
    /// `visible` was set explicitly, so warn if it cannot be met.
    pub is_visible_asked: bool,
    /// Whether a node's only rank, if it gets all of the granted GPUs, gets them in the inherited order. The program's
    /// arguments may name GPUs by index, so gpurun must not reorder them.
    pub keeps_gpu_order: bool,
    /// The GPUs that the program is to see, in order. It is set only for a program whose ranks pick their GPUs by index
    /// from one common list. `None` lets the planner derive the list from `visible`.
    pub shown: Option<Vec<GpuIndex>>,
    /// `--order`: whether consecutive local ranks follow the order of the CPUs or that of the GPUs.
    pub order: Order,
}

impl Request {
    /// Whether the rank is to have no GPU.
    pub(crate) fn is_cpu_rank(&self) -> bool {
        self.gpus == Some(GpusPerRank::Count(0))
    }

    /// How many of the granted GPUs the rank is to have.
    pub(crate) fn gpu_count(&self, grant: &GpuGrant, local_size: Option<usize>) -> usize {
        let granted = grant.visible.len();
        let count = match self.gpus {
            Some(GpusPerRank::Count(count)) => count,
            Some(GpusPerRank::All) if grant.sharing == GpuSharing::Common => {
                local_size.map_or(1, |ranks| granted / ranks)
            }
            Some(GpusPerRank::All) => granted,
            None => grant.per_task.unwrap_or(1),
        };
        count.min(granted).max(1)
    }
}

/// `--visible`: which GPUs the program sees. The variants' comments are also the text of `--help`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Visibility {
    /// Only this rank's GPUs, numbered from device 0
    #[default]
    Own,
    /// All allocated GPUs, in the same order on every rank; local rank i should use device i
    All,
    /// All allocated GPUs, reordered so that this rank's GPU is device 0
    First,
    /// The inherited list, unchanged; local rank i is bound near device i, or near its block of --gpus-per-rank devices
    Keep,
}

/// `--order`: how GPUs are dealt out to local ranks 0, 1, 2 and so on. `Cpu` takes the GPUs in the order of their NUMA
/// nodes' CPUs, and `Gpu` takes them in the order of the inherited list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    Cpu,
    Gpu,
}

/// `--cpu-bind`: under `Auto` gpurun chooses each rank's cores where it may, and under `Keep` the launcher's binding
/// stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[derive(strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum CpuBind {
    Auto,
    Keep,
}

/// `--amd-select`: the variable through which gpurun selects AMD GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[derive(strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum AmdSelect {
    /// ROCR_VISIBLE_DEVICES
    Rocr,
    /// HIP_VISIBLE_DEVICES alone, for programs that refuse ROCr's
    Hip,
}

/// `--meet`: when the ranks of a node meet, which means that they send each other their grants and requests before they
/// plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[derive(strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub(crate) enum Meet {
    /// If a rank cannot tell by itself what the others have
    #[default]
    Auto,
    /// For ranks whose options differ
    Always,
    /// Each rank plans alone
    Never,
}

/// `--gpus-per-rank`. `All` divides the GPUs equally among ranks that see the same list. A rank whose list is its own
/// gets the whole list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(strum::Display)]
pub(crate) enum GpusPerRank {
    #[strum(to_string = "{0}")]
    Count(usize),
    #[strum(to_string = "all")]
    All,
}

impl GpusPerRank {
    /// How many GPUs a rank takes, when deciding how many ranks to start. Under `all` there can be one for each GPU.
    pub(crate) fn at_least_one(self) -> usize {
        match self {
            Self::Count(count) => count.max(1),
            Self::All => 1,
        }
    }
}

impl FromStr for GpusPerRank {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse() {
            Ok(count @ ..=GpuIndex::LIMIT) => Ok(Self::Count(count)),
            _ if text == "all" => Ok(Self::All),
            _ => Err(format!("expected a count from 0 to {}, or `all`", GpuIndex::LIMIT)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(strum::Display)]
pub(crate) enum Cores {
    #[strum(to_string = "{0}")]
    Count(usize),
    /// An equal share of all granted cores, including those that are far from the rank's GPUs.
    #[strum(to_string = "all")]
    All,
}

impl FromStr for Cores {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<Size<Cpu>>() {
            Ok(count) => Ok(Self::Count(count.get())),
            Err(_) if text == "all" => Ok(Self::All),
            Err(why) => Err(why + ", or `all`"),
        }
    }
}

deserialize_by_parsing!(GpusPerRank, Cores);
serialize_by_display!(GpusPerRank, Cores);

/// What the stall guard does about a job that has stopped changing its file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, Deserialize)]
#[derive(strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnStall {
    /// Say so, and what each rank is doing
    #[default]
    Warn,
    /// Also send the rank's processes TERM, and later KILL
    Abort,
}
