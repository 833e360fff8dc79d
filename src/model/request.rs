//! What a rank asks for.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::parse::serialize_by_display;
use super::{CpuSet, GpuGrant, GpuSharing, MemBind, Size};
use crate::model::parse::deserialize_by_parsing;
use crate::model::{Cpu, GpuIndex, Id};

/// The placement options as they apply to one rank.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Request {
    pub gpus: Option<GpusPerRank>,
    /// Its entry in `--gpu-map`.
    pub listed_gpus: Option<Vec<GpuIndex>>,
    pub cores: Option<Cores>,
    /// Its entry in `--cpu-map`.
    pub listed_cpus: Option<CpuSet>,
    /// `--cpu-bind keep`.
    pub keeps_cpus: bool,
    pub smt: bool,
    /// Whether it should stay inside one NUMA node, wherever the counts allow.
    pub one_numa: bool,
    pub memory: Option<MemBind>,
    pub visible: Visibility,
    /// `visible` was set explicitly, so warn if it cannot be met.
    pub is_visible_asked: bool,
    /// Whether a lone rank that gets all GPUs gets them in the granted order, as its arguments may name them by index.
    pub keeps_gpu_order: bool,
    /// The list that the rank is to see, where the program's way of indexing has decided it.
    pub shown: Option<Vec<GpuIndex>>,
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
    /// Leave the inherited list unchanged, and bind local rank i near device i (or near its block of --gpus-per-rank
    /// devices)
    Keep,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    Cpu,
    Gpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[derive(strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum CpuBind {
    Auto,
    Keep,
}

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
    /// An equal share of all, near or not.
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
