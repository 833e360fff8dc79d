//! One node's facts as a line of JSON. `doctor --report` prints it, and `audit` compares it with the other nodes'.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::{Health, NumaId, hosts};

pub(crate) const MARK: &str = "gpurun-node";

/// It is kept short, as srun passes a line on in pieces of 1,024 bytes, between which other nodes' lines can come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "record", rename = "gpurun-node")]
pub(crate) struct NodeLine {
    /// The scheduler's name for it.
    pub host: String,
    /// How many nodes the job has, and a host list of all or some of them. All the lines together name every node.
    pub nodes: Option<usize>,
    #[serde(rename = "fellows")]
    pub job_hosts: String,
    pub cores: usize,
    /// The NUMA nodes that have any.
    pub memory: Vec<NumaMemory>,
    pub health: Health,
    /// Its other properties, such as `SMT`. `None` where they are unknown, as in the lines of release 0.2.0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traits: Option<BTreeSet<String>>,
}

/// A NUMA node's id, all of its memory, and what is free or only holds caches, in MiB.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NumaMemory(pub NumaId, pub u32, pub u32);

impl NodeLine {
    /// Reads the record in `line`. `None` if it holds none, `Some(None)` if that is damaged.
    pub(crate) fn parse(line: &[u8]) -> Option<Option<Self>> {
        let record: Option<Self> = super::json::record_in(line, MARK)?;
        Some(record.filter(|it| hosts::is_name(&it.host) && it.job_hosts.len() <= JOB_HOSTS_LIMIT))
    }
}

/// The most bytes that `job_hosts` takes.
pub(crate) const JOB_HOSTS_LIMIT: usize = 120;
