//! The records of `--watch-log`. The watcher writes each as a line of JSON, and `audit` reads them.
//!
//! docs/reference/json.md describes each key. Logs of 0.2.0 have only [`Usage`] lines, without the keys that have a default here.

use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::stack::Stack;
use super::{CpuSet, GlobalRank, GpuIndex, GpuSet, LocalRank};

/// Which rank a record is about.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Who {
    pub host: String,
    pub job: String,
    pub rank: Option<GlobalRank>,
    pub local_rank: LocalRank,
    pub pid: i32,
}

/// A rank's first line.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "record", rename = "gpurun-start")]
pub(crate) struct Start {
    pub date: String,
    pub time: f64,
    #[serde(flatten)]
    pub run: Run,
    #[serde(flatten)]
    pub who: Who,
    /// `None` for a worker that gpurun did not place.
    pub placement: Option<Placed>,
    /// The watched process, if that started this rank, as torchrun does.
    pub started_by: Option<i32>,
}

/// What was run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Run {
    pub version: String,
    pub command: Vec<String>,
    pub options: Vec<String>,
    /// Tells apart launches that have the same job name, as all of Hydra's have.
    pub launch: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Placed {
    pub cpus: CpuSet,
    pub gpus: GpuSet,
    pub nics: Vec<String>,
}

/// One sample of a rank. A figure that could not be seen is `None`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(tag = "record", rename = "gpurun-usage")]
pub(crate) struct Usage {
    // These are a `Who`'s. Flattening that would slow the reading of millions of lines.
    pub host: String,
    pub job: String,
    pub rank: Option<GlobalRank>,
    pub local_rank: LocalRank,
    pub pid: i32,
    /// In seconds since 1970.
    pub time: f64,
    /// The seconds until the next line is due.
    pub interval: f64,
    pub cpus: usize,
    pub cpu_use: Option<f64>,
    pub memory: Option<u64>,
    pub gpus: Option<Vec<GpuFigures>>,
    /// Why `gpus` is `None`, where the rank may have any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_use_unknown: Option<String>,
    /// The whole node's counter, in joules.
    pub energy: Option<u64>,
    /// The codes of the findings that stand.
    pub findings: Vec<String>,
    /// Whether the rank had ended by `time`.
    pub ended: bool,
}

impl Usage {
    /// A line without figures.
    pub(crate) fn of(Who { host, job, rank, local_rank, pid }: Who) -> Self {
        Self { host, job, rank, local_rank, pid, ..Self::default() }
    }

    pub(crate) fn who(&self) -> Who {
        let Self { rank, local_rank, pid, .. } = *self;
        Who { host: self.host.clone(), job: self.job.clone(), rank, local_rank, pid }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct GpuFigures {
    pub index: GpuIndex,
    /// The whole GPU's, in percent.
    pub load: Option<u32>,
    /// In bytes: the rank's own, and all that the GPU has.
    pub memory: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_total: Option<u64>,
    /// Whether the driver shows the rank submitting work.
    #[serde(skip)]
    pub has_work: bool,
}

/// A finding, when the watcher comes to believe it. It is written again, as `refuted`, if later samples show it to be wrong.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "record", rename = "gpurun-finding")]
pub(crate) struct Found {
    #[serde(flatten)]
    pub who: Who,
    pub time: f64,
    pub code: String,
    pub message: String,
    pub remedy: String,
    pub refuted: bool,
}

/// Where a rank was when its stall guard suspected a stall. It is written again, as `refuted`, if the job then goes on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "record", rename = "gpurun-stack")]
pub(crate) struct StackSeen {
    #[serde(flatten)]
    pub who: Who,
    pub time: f64,
    #[serde(flatten)]
    pub stack: Stack,
    pub refuted: bool,
}

/// A `time` in seconds since 1970, as `2026-12-30T09:00:00Z`.
pub(crate) fn date(time: f64) -> String {
    /// The last second that has a year of four digits.
    const LAST: u64 = 253_402_300_799;
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs((time as u64).min(LAST))).to_string()
}
