//! From the lines of `--watch-log` to one screen for each job.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde::Serialize;

use super::job_part::{JobPart, shortened};
use crate::diagnose::finding::Finding;
use crate::model::text::{bytes, count, join, printable};
use crate::model::{Code, Id, hosts, ranges};
use crate::report::watch_log::Usage;

/// Sums the lines up as they come, so that memory grows with the ranks and not with the length of the job.
#[derive(Default)]
pub(super) struct Tally(IndexMap<String, BTreeMap<String, NodeTally>>);

#[derive(Default)]
struct NodeTally {
    ranks: BTreeMap<i32, RankTally>,
    /// The least and the greatest reading of its counter.
    energy: Option<(u64, u64)>,
    findings: BTreeSet<String>,
}

#[derive(Default)]
struct RankTally {
    number: usize,
    first: f64,
    last: f64,
    /// When it ended, or when its next line was due.
    end: f64,
    has_ended: bool,
    cpu_use: Mean,
    gpu_load: Mean,
    memory: Option<u64>,
    gpu_memory: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Mean {
    sum: f64,
    count: u32,
}

impl Mean {
    fn add(&mut self, value: f64) {
        self.sum += value;
        self.count = self.count.saturating_add(1);
    }

    fn get(self) -> Option<f64> {
        if self.count == 0 { None } else { Some(self.sum / f64::from(self.count)) }
    }
}

/// docs/watching.md describes it.
#[derive(Serialize)]
pub(super) struct Summary {
    job: String,
    pub ranks: usize,
    nodes: usize,
    seconds: f64,
    figures: Vec<Figure>,
    joules: Option<u64>,
    ended_first: Option<FirstEnd>,
}

/// One of the things that are measured of each rank.
#[derive(Serialize)]
struct Figure {
    name: &'static str,
    median: f64,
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
    rank: usize,
    host: String,
}

#[derive(Serialize)]
struct FirstEnd {
    rank: usize,
    host: String,
    /// How long the next rank was still seen alive.
    seconds_before_next: f64,
}

struct Measure {
    name: &'static str,
    of: fn(&RankTally) -> Option<f64>,
    print: fn(f64) -> String,
    /// A rank stands out at half or twice the median, if that is also this far from it.
    margin: f64,
}

const PERCENT: fn(f64) -> String = |value| format!("{value:.0} %");
const BYTES: fn(f64) -> String = |value| bytes(value as u64);
const MEASURES: [Measure; 4] = [
    Measure { name: "GPU load", of: |it| it.gpu_load.get(), print: PERCENT, margin: 20.0 },
    Measure { name: "use of cores", of: |it| it.cpu_use.get(), print: PERCENT, margin: 20.0 },
    Measure { name: "peak GPU memory", of: |it| Some(it.gpu_memory? as f64), print: BYTES, margin: 1e9 },
    Measure { name: "peak memory", of: |it| Some(it.memory? as f64), print: BYTES, margin: 1e8 },
];

impl Tally {
    pub(super) fn add(&mut self, line: Usage) {
        let node = self.0.entry(line.job).or_default().entry(line.host).or_default();
        node.findings.extend(line.findings);
        if let Some(now) = line.energy {
            let (least, most) = node.energy.unwrap_or((now, now));
            node.energy = Some((least.min(now), most.max(now)));
        }
        let number = line.rank.map_or(line.local_rank.get(), Id::get);
        let rank = node.ranks.entry(line.pid).or_insert(RankTally { number, first: line.time, ..RankTally::default() });
        rank.first = rank.first.min(line.time);
        rank.last = rank.last.max(line.time);
        if line.ended {
            rank.end = line.time;
            rank.has_ended = true;
        } else if !rank.has_ended {
            rank.end = rank.last + line.interval;
        }
        if let Some(cpu_use) = line.cpu_use {
            rank.cpu_use.add(100.0 * cpu_use / line.cpus.max(1) as f64);
        }
        rank.memory = rank.memory.max(line.memory);
        let gpus = line.gpus.unwrap_or_default();
        for load in gpus.iter().filter_map(|gpu| gpu.load) {
            rank.gpu_load.add(load.into());
        }
        let gpu_memory = gpus.iter().filter_map(|gpu| gpu.memory).reduce(u64::saturating_add);
        rank.gpu_memory = rank.gpu_memory.max(gpu_memory);
    }

    pub(super) fn summaries(&self) -> Vec<Summary> {
        self.0.iter().map(|(job, nodes)| Summary::of(job, nodes)).collect()
    }

    /// What the watchers found while the job ran.
    pub(super) fn findings(&self) -> Vec<Finding<JobPart>> {
        let mut hosts_by_finding = BTreeMap::<(&str, Code), Vec<&str>>::new();
        for (job, nodes) in &self.0 {
            for (host, node) in nodes {
                // A later release may have written codes that this one does not know.
                for code in node.findings.iter().filter_map(|code| code.parse().ok()) {
                    hosts_by_finding.entry((job, code)).or_default().push(host);
                }
            }
        }
        let mut findings = Vec::new();
        for ((job, code), nodes) in hosts_by_finding {
            let subject = JobPart { job: job.into(), count: nodes.len(), hosts: hosts::fold(nodes) };
            let message = format!("the watcher found this on {}", shortened(&subject.hosts));
            let remedy = "Its warning in the job's standard error says more, as does the manual's page on warnings.";
            findings.push(Finding { code, subject, message, remedy });
        }
        findings
    }
}

type Nodes = BTreeMap<String, NodeTally>;

fn ranks(nodes: &Nodes) -> impl Iterator<Item = (&str, &RankTally)> {
    nodes.iter().flat_map(|(host, node)| node.ranks.values().map(move |rank| (host.as_str(), rank)))
}

impl Summary {
    fn of(job: &str, nodes: &Nodes) -> Self {
        let start = ranks(nodes).map(|(_, rank)| rank.first).fold(f64::MAX, f64::min);
        let end = ranks(nodes).map(|(_, rank)| rank.last).fold(0.0, f64::max);
        let used = |node: &NodeTally| node.energy.map(|(least, most)| most - least);
        Self {
            job: job.into(),
            ranks: ranks(nodes).count(),
            nodes: nodes.len(),
            seconds: end - start,
            figures: MEASURES.iter().filter_map(|measure| measure.over(nodes)).collect(),
            joules: nodes.values().map(used).try_fold(0, |sum: u64, joules| sum.checked_add(joules?)),
            ended_first: first_end(nodes),
        }
    }

    pub(super) fn render(&self) -> String {
        let (ranks, nodes) = (count(self.ranks, "rank"), count(self.nodes, "node"));
        let mut lines = vec![format!("job {}: {ranks} on {nodes}, watched for {:.0} s", self.job, self.seconds)];
        for Figure { name, median, least, greatest, low, high, print } in &self.figures {
            let at = |it: &Extreme| format!("{} (rank {} on {})", print(it.value), it.rank, it.host);
            lines.push(format!("  {name}: median {}, from {} to {}", print(*median), at(least), at(greatest)));
            if let Some(which) = low {
                lines.push(format!("    far below the rest: {which}"));
            }
            if let Some(which) = high {
                lines.push(format!("    far above the rest: {which}"));
            }
        }
        if let Some(joules) = self.joules {
            lines.push(format!("  energy: {:.3} kWh", joules as f64 / 3.6e6));
        }
        if let Some(FirstEnd { rank, host, seconds_before_next: seconds }) = &self.ended_first {
            lines.push(format!("  ended first: rank {rank} on {host}, at least {seconds:.1} s before any other"));
        }
        join(lines.iter().map(|line| printable(line) + "\n"), "") + "\n"
    }
}

/// The rank that had ended while every other was still seen alive, if there is one.
fn first_end(nodes: &Nodes) -> Option<FirstEnd> {
    let (host, first) = ranks(nodes).min_by(|(_, a), (_, b)| a.end.total_cmp(&b.end))?;
    let others = ranks(nodes).map(|(_, rank)| rank).filter(|&rank| !std::ptr::eq(rank, first));
    let next = others.map(|rank| rank.last).reduce(f64::min)?;
    if next <= first.end {
        return None;
    }
    Some(FirstEnd { rank: first.number, host: host.into(), seconds_before_next: next - first.end })
}

impl Measure {
    fn over(&self, nodes: &Nodes) -> Option<Figure> {
        let mut values: Vec<_> =
            ranks(nodes).filter_map(|(host, it)| Some(((self.of)(it)?, it.number, host))).collect();
        values.sort_by(|a, b| a.0.total_cmp(&b.0));
        let extreme = |&(value, rank, host): &(f64, usize, &str)| Extreme { value, rank, host: host.into() };
        let median = values.get(values.len() / 2)?.0;
        // Of two ranks, neither is the rest.
        let standing_out = |is_far: &dyn Fn(f64) -> bool| {
            let is_far = |value: f64| values.len() > 2 && is_far(value) && (value - median).abs() >= self.margin;
            self.describe(nodes, &is_far)
        };
        Some(Figure {
            name: self.name,
            median,
            least: extreme(values.first()?),
            greatest: extreme(values.last()?),
            low: standing_out(&|value| value <= median / 2.0),
            high: standing_out(&|value| value >= median * 2.0),
            print: self.print,
        })
    }

    /// The nodes all of whose several ranks are far, and the other ranks that are.
    fn describe(&self, nodes: &Nodes, is_far: &dyn Fn(f64) -> bool) -> Option<String> {
        let mut whole_nodes = Vec::new();
        let mut single_ranks = BTreeSet::new();
        let mut their_hosts = Vec::new();
        for (host, node) in nodes {
            let far: Vec<_> =
                node.ranks.values().filter(|it| (self.of)(it).is_some_and(is_far)).map(|it| it.number).collect();
            match far.len() {
                0 => {}
                all @ 2.. if all == node.ranks.len() => whole_nodes.push(host.as_str()),
                _ => {
                    single_ranks.extend(far);
                    their_hosts.push(host.as_str());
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
}
