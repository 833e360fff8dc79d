//! How a job's ranks compare in each thing that is measured.

use std::collections::BTreeSet;

use serde::Serialize;

use super::super::job_part::shortened;
use super::jobs::Job;
use super::tally::RankTally;
use crate::model::text::bytes;
use crate::model::{hosts, ranges};

/// One of the things that are measured of each rank.
#[derive(Serialize)]
pub(super) struct Figure {
    name: &'static str,
    median: f64,
    /// All that there is for the median's rank, where the log tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    total: Option<f64>,
    least: Extreme,
    greatest: Extreme,
    /// The ranks or whole nodes that stand out from the median, as text.
    low: Option<String>,
    high: Option<String>,
    #[serde(skip)]
    print: fn(f64) -> String,
}

#[derive(Serialize)]
struct Extreme {
    value: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    total: Option<f64>,
    rank: usize,
    host: String,
}

struct Measure {
    name: &'static str,
    of: fn(&RankTally) -> Option<f64>,
    total: fn(&RankTally) -> Option<f64>,
    print: fn(f64) -> String,
    /// A rank stands out at half or twice the median, if that is also this far from it.
    margin: f64,
}

const PERCENT: fn(f64) -> String = |value| format!("{value:.0} %");
const BYTES: fn(f64) -> String = |value| bytes(value as u64);
const MEASURES: [Measure; 4] = [
    Measure { name: "GPU load", of: RankTally::gpu_load, total: |_| None, print: PERCENT, margin: 20.0 },
    Measure { name: "use of cores", of: |it| it.cpu_use.get(), total: |_| None, print: PERCENT, margin: 20.0 },
    Measure {
        name: "peak GPU memory",
        of: |it| Some(it.gpu_memory?.0 as f64),
        total: |it| Some(it.gpu_memory?.1? as f64),
        print: BYTES,
        margin: 1e9,
    },
    Measure { name: "peak memory", of: |it| Some(it.memory? as f64), total: |_| None, print: BYTES, margin: 1e8 },
];

pub(super) fn of(job: &Job) -> Vec<Figure> {
    MEASURES.iter().filter_map(|measure| measure.over(job)).collect()
}

impl Figure {
    pub(super) fn lines(&self) -> Vec<String> {
        let Self { name, median, total, least, greatest, low, high, print } = self;
        let of = |total: Option<f64>| total.map(|total| format!(" of {}", print(total))).unwrap_or_default();
        let at = |it: &Extreme| {
            let other_total = it.total.filter(|_| it.total != *total);
            format!("{}{} (rank {} on {})", print(it.value), of(other_total), it.rank, it.host)
        };
        let mut lines =
            vec![format!("{name}: median {}{}, from {} to {}", print(*median), of(*total), at(least), at(greatest))];
        lines.extend(low.iter().map(|which| format!("  far below the rest: {which}")));
        lines.extend(high.iter().map(|which| format!("  far above the rest: {which}")));
        lines
    }
}

impl Measure {
    fn over(&self, job: &Job) -> Option<Figure> {
        let mut values: Vec<_> = job.ranks.iter().filter_map(|rank| Some(((self.of)(rank)?, rank))).collect();
        values.sort_by(|a, b| a.0.total_cmp(&b.0));
        let extreme = |&(value, rank): &(f64, &RankTally)| Extreme {
            value,
            total: (self.total)(rank),
            rank: rank.number(),
            host: rank.host.to_string(),
        };
        let Extreme { value: median, total, .. } = extreme(values.get(values.len() / 2)?);
        // Of two ranks, neither is the rest.
        let standing_out = |is_far: &dyn Fn(f64) -> bool| {
            let is_far = |value: f64| values.len() > 2 && is_far(value) && (value - median).abs() >= self.margin;
            describe(job, |rank| (self.of)(rank).is_some_and(is_far))
        };
        Some(Figure {
            name: self.name,
            median,
            total,
            least: extreme(values.first()?),
            greatest: extreme(values.last()?),
            low: standing_out(&|value| value <= median / 2.0),
            high: standing_out(&|value| value >= median * 2.0),
            print: self.print,
        })
    }
}

/// The nodes all of whose several ranks are meant, and the other ranks that are.
fn describe(job: &Job, is_meant: impl Fn(&RankTally) -> bool) -> Option<String> {
    let mut whole_nodes = Vec::new();
    let mut single_ranks = BTreeSet::new();
    let mut their_hosts = Vec::new();
    for node in job.nodes() {
        let meant: Vec<_> = node.iter().filter(|rank| is_meant(rank)).map(RankTally::number).collect();
        match meant.len() {
            0 => {}
            all @ 2.. if all == node.len() => whole_nodes.push(&*node[0].host),
            _ => {
                single_ranks.extend(meant);
                their_hosts.push(&*node[0].host);
            }
        }
    }
    let mut parts = Vec::new();
    if !whole_nodes.is_empty() {
        parts.push(format!("all ranks on {}", shortened(&hosts::fold(whole_nodes))));
    }
    if !single_ranks.is_empty() {
        let ranks = shortened(&ranges(single_ranks.into_iter(), 0));
        parts.push(format!("rank {ranks} on {}", shortened(&hosts::fold(their_hosts))));
    }
    if parts.is_empty() { None } else { Some(parts.join("; ")) }
}
