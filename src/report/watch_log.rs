//! Recognising the lines of `--watch-log`.

use super::json::record_in;
use crate::model::watch_log::{Found, StackSeen, Start, Usage};

/// Every line holds one of these.
pub(crate) const MARKS: [&str; 4] = [USAGE, START, FINDING, STACK];
const USAGE: &str = "gpurun-usage";
const START: &str = "gpurun-start";
const FINDING: &str = "gpurun-finding";
const STACK: &str = "gpurun-stack";

pub(crate) enum Record {
    Start(Start),
    Usage(Usage),
    Finding(Found),
    Stack(StackSeen),
}

impl Record {
    /// Reads the record in `line`. `None` if it holds none, `Some(None)` if that is damaged.
    pub(crate) fn parse(line: &[u8]) -> Option<Option<Self>> {
        let usage = record_in(line, USAGE).map(|record| record.map(Self::Usage));
        let start = || record_in(line, START).map(|record| record.map(Self::Start));
        let finding = || record_in(line, FINDING).map(|record| record.map(Self::Finding));
        let stack = || record_in(line, STACK).map(|record| record.map(Self::Stack));
        usage.or_else(start).or_else(finding).or_else(stack)
    }
}

/// Whether a watcher wrote `line`.
pub(crate) fn is_of_a_watcher(line: &[u8]) -> bool {
    line.strip_prefix(br#"{"record":""#).is_some_and(|rest| MARKS.iter().any(|mark| rest.starts_with(mark.as_bytes())))
}
