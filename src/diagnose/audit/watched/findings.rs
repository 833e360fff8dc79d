//! What the watchers found while a job ran, less what they saw refuted.

use std::collections::{BTreeMap, BTreeSet};

use super::super::job_part::{JobPart, Occasion, shortened};
use super::jobs::Job;
use super::tally::RankTally;
use crate::diagnose::finding::Finding;
use crate::diagnose::running::findings::is_refuted_by_later_use;
use crate::diagnose::running::remedy;
use crate::model::text::printable;
use crate::model::watch_log::{self, Found};
use crate::model::{Code, hosts, ranges};

/// A finding about one rank.
struct Case<'a> {
    rank: &'a RankTally,
    time: f64,
    /// Logs of 0.2.0 give only the code.
    line: Option<&'a Found>,
}

impl RankTally {
    /// Its findings that have lines of their own, and that no later line refutes.
    fn standing(&self) -> impl Iterator<Item = (Code, &Found)> {
        let is_refuted =
            |found: &Found| self.found.iter().any(|it| it.refuted && it.code == found.code && it.time >= found.time);
        self.found
            .iter()
            .filter(move |found| !is_refuted(found))
            .filter_map(|found| Some((found.code.parse().ok()?, found)))
    }
}

/// One finding for each code, which tells of its earliest case.
pub(crate) fn of(job: &Job) -> Vec<Finding<JobPart>> {
    let mut by_code = BTreeMap::<Code, Vec<Case<'_>>>::new();
    for node in job.nodes() {
        for rank in node {
            for (code, found) in rank.standing() {
                by_code.entry(code).or_default().push(Case { rank, time: found.time, line: Some(found) });
            }
            let listed = rank.listed.iter().filter(|_| rank.heading.is_none());
            for &(code, time) in listed.filter(|&&(code, time)| !is_refuted_by_samples(code, time, rank, node)) {
                by_code.entry(code).or_default().push(Case { rank, time, line: None });
            }
        }
    }
    by_code.into_iter().filter_map(|(code, cases)| finding(job, code, &cases)).collect()
}

/// The watchers of 0.2.0 took nothing back, but their samples show if another GPU came into use after the finding's `time`.
fn is_refuted_by_samples(code: Code, time: f64, rank: &RankTally, node: &[RankTally]) -> bool {
    let concerned = if code == Code::GpuUnused { std::slice::from_ref(rank) } else { node };
    is_refuted_by_later_use(code) && concerned.iter().flat_map(|rank| &rank.gpus).any(|gpu| gpu.first > time)
}

fn finding(job: &Job, code: Code, cases: &[Case<'_>]) -> Option<Finding<JobPart>> {
    let first = cases.iter().min_by(|a, b| a.line.is_none().cmp(&b.line.is_none()).then(a.time.total_cmp(&b.time)))?;
    let nodes: BTreeSet<&str> = cases.iter().map(|case| &*case.rank.host).collect();
    let numbers: BTreeSet<_> = cases.iter().map(|case| case.rank.number()).collect();
    let hosts = hosts::fold(nodes.iter().copied());
    let (rank, date) = (first.rank.number(), watch_log::date(first.time));
    let mut message = match first.line {
        Some(line) => format!("at {date}, for rank {rank} on {}: {}", first.rank.host, line.message),
        None => format!("the watcher found this on {}, for rank {rank} at {date}", first.rank.host),
    };
    if numbers.len() > 1 || nodes.len() > 1 {
        message += &format!(". In all, ranks {} on {}", shortened(&ranges(numbers.into_iter(), 0)), shortened(&hosts));
    }
    // A log's own remedy may be narrower than the usual one. There is one for each code, and `audit` ends soon.
    let remedy = first.line.map_or(remedy::of(code), |line| printable(&line.remedy).leak());
    let subject =
        JobPart { job: job.name().into(), count: nodes.len(), hosts, first: Some(Occasion { rank, time: first.time }) };
    Some(Finding { code, subject, message, remedy })
}
