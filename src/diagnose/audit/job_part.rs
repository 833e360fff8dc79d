//! The part of a job that a finding of `audit` is about, and how its lists are kept short in a message.

use std::collections::BTreeMap;

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::diagnose::finding::Finding;
use crate::model::hosts;
use crate::model::text::{abridged, join};

/// How many cases a message spells out.
const EXAMPLES: usize = 3;
/// How many characters a list in a message may have.
pub(super) const LIST_LIMIT: usize = 200;

#[derive(Default)]
pub(crate) struct JobPart {
    /// Empty if the lines do not name the job.
    pub job: String,
    /// How many ranks, GPUs, nodes, values or lines it has.
    pub count: usize,
    /// A host list.
    pub hosts: String,
    /// For what a watcher found.
    pub first: Option<Occasion>,
}

/// The rank of which something was found, and when, in seconds since 1970.
pub(crate) struct Occasion {
    pub rank: usize,
    pub time: f64,
}

/// As `gpurun audit --json` prints it.
impl Serialize for Finding<JobPart> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("job", &self.subject.job)?;
        object.serialize_entry("code", &self.code)?;
        object.serialize_entry("count", &self.subject.count)?;
        object.serialize_entry("hosts", &self.subject.hosts)?;
        if let Some(Occasion { rank, time }) = &self.subject.first {
            object.serialize_entry("rank", rank)?;
            object.serialize_entry("time", time)?;
        }
        object.serialize_entry("message", &self.message)?;
        object.serialize_entry("remedy", self.remedy)?;
        object.end()
    }
}

/// The first few of `cases`, and how many more there are.
pub(super) fn first_few(cases: impl ExactSizeIterator<Item = String>) -> String {
    let left_out = cases.len().saturating_sub(EXAMPLES);
    let examples = join(cases.take(EXAMPLES), "; ");
    if left_out == 0 { examples } else { format!("{examples}; and {left_out} more") }
}

/// The first few cases, each with the hosts that have it.
pub(super) fn cases_on_hosts(hosts_by_case: BTreeMap<String, Vec<&str>>) -> String {
    first_few(hosts_by_case.into_iter().map(|(case, on)| format!("{case} on {}", shortened(&hosts::fold(on)))))
}

pub(super) fn shortened(list: &str) -> String {
    abridged(list, LIST_LIMIT)
}
