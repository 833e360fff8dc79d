//! A line of `--watch-log`: one rank's figures at one moment, as JSON. The watcher writes it, and `audit` reads it.

use serde::{Deserialize, Serialize};

use crate::model::{GlobalRank, GpuIndex, LocalRank};

/// Every line holds this.
pub(crate) const MARK: &str = "gpurun-usage";

/// docs/diagnosis.md describes each key. A figure that could not be seen is `None`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(tag = "record", rename = "gpurun-usage")]
pub(crate) struct Usage {
    pub host: String,
    pub job: String,
    pub rank: Option<GlobalRank>,
    pub local_rank: LocalRank,
    pub pid: i32,
    /// In seconds: since 1970, and until the next line is due.
    pub time: f64,
    pub interval: f64,
    pub cpus: usize,
    pub cpu_use: Option<f64>,
    pub memory: Option<u64>,
    pub gpus: Option<Vec<GpuFigures>>,
    /// The whole node's counter, in joules.
    pub energy: Option<u64>,
    /// The codes of the findings that have stood so far.
    pub findings: Vec<String>,
    /// Whether the rank had ended by `time`.
    pub ended: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct GpuFigures {
    pub index: GpuIndex,
    /// The whole GPU's, in percent.
    pub load: Option<u32>,
    /// The rank's own, in bytes.
    pub memory: Option<u64>,
    /// Whether the driver shows the rank submitting work.
    #[serde(skip)]
    pub has_work: bool,
}

/// Whether a watcher wrote `line`.
pub(crate) fn is_of_a_watcher(line: &[u8]) -> bool {
    line.strip_prefix(br#"{"record":""#).is_some_and(|rest| rest.starts_with(MARK.as_bytes()))
}

impl Usage {
    /// Reads the record in `line`. `None` if it holds none, `Some(None)` if that is damaged.
    pub(crate) fn parse(line: &[u8]) -> Option<Option<Self>> {
        super::json::record_in(line, MARK)
    }
}
