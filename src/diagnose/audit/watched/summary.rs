//! What `audit` says of a watched job besides its findings.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::super::job_part::{first_few, shortened};
use super::figures::{self, Figure};
use super::jobs::Job;
use super::tally::{GpuTally, RankTally};
use crate::diagnose::stacks::{Grouping, Member, Problem};
use crate::model::stack::Stack;
use crate::model::text::{count, join, or_dash, printable};
use crate::model::watch_log::{self, Placed};
use crate::model::{GpuIndex, hosts};

/// A GPU is called idle only on the evidence of so many samples of its load.
const ENOUGH_LOADS: u32 = 3;

/// docs/reference/watching.md describes it.
#[derive(Serialize)]
pub(crate) struct Summary {
    job: String,
    pub ranks: usize,
    nodes: usize,
    seconds: f64,
    /// Logs of 0.2.0 do not tell.
    started: Option<Started>,
    figures: Vec<Figure>,
    idle_gpus: Vec<IdleGpu>,
    gpu_use_unknown: Vec<Unknown>,
    joules: Option<u64>,
    ended_first: Option<FirstEnd>,
    /// If the job stalled.
    stacks: Option<Grouping>,
}

/// As the job's lowest rank has it.
#[derive(Serialize)]
struct Started {
    date: String,
    version: String,
    command: Vec<String>,
    options: Vec<String>,
    /// Of the ranks on that rank's node.
    host: String,
    placements: Vec<RankPlaced>,
}

#[derive(Serialize)]
struct RankPlaced {
    rank: usize,
    #[serde(flatten)]
    placed: Placed,
}

/// A GPU on which a rank held memory, and which no sample found working.
#[derive(Serialize)]
struct IdleGpu {
    gpu: GpuIndex,
    rank: usize,
    host: String,
}

#[derive(Serialize)]
struct Unknown {
    hosts: String,
    why: String,
}

#[derive(Serialize)]
struct FirstEnd {
    rank: usize,
    host: String,
    /// How long the next rank was still seen alive.
    seconds_before_next: f64,
}

impl Summary {
    pub(crate) fn of(job: &Job) -> Self {
        let start = job.ranks.iter().map(|rank| rank.first).fold(f64::MAX, f64::min);
        let end = job.ranks.iter().map(|rank| rank.last).fold(0.0, f64::max);
        Self {
            job: job.name().into(),
            ranks: job.ranks.len(),
            nodes: job.nodes().count(),
            seconds: end - start,
            started: started(job),
            figures: figures::of(job),
            idle_gpus: job.ranks.iter().flat_map(idle_gpus).collect(),
            gpu_use_unknown: unknown_by_reason(job.ranks.iter()),
            joules: job.nodes().try_fold(0, |sum: u64, node| sum.checked_add(joules(node)?)),
            ended_first: first_end(job),
            stacks: stacks(job),
        }
    }

    pub(crate) fn render(&self) -> String {
        let mut lines = self.started.as_ref().map(Started::lines).unwrap_or_default();
        lines.extend(self.figures.iter().flat_map(Figure::lines));
        if !self.idle_gpus.is_empty() {
            let each = self.idle_gpus.iter().map(|it| format!("GPU {} of rank {} on {}", it.gpu, it.rank, it.host));
            lines.push(format!("held, but idle in every sample: {}", first_few(each)));
        }
        if let Some(joules) = self.joules {
            lines.push(format!("energy: {:.3} kWh", joules as f64 / 3.6e6));
        }
        if let Some(FirstEnd { rank, host, seconds_before_next: seconds }) = &self.ended_first {
            lines.push(format!("ended first: rank {rank} on {host}, at least {seconds:.1} s before any other"));
        }
        if let Some(stacks) = &self.stacks {
            lines.push("where the ranks were when the job stalled:".into());
            lines.extend(stacks.lines(true).iter().map(|line| format!("  {line}")));
        }
        let (ranks, nodes) = (count(self.ranks, "rank"), count(self.nodes, "node"));
        let title = printable(&format!("job {}: {ranks} on {nodes}, watched for {:.0} s", self.job, self.seconds));
        format!("{title}\n{}\n", join(lines.iter().map(|line| format!("  {}\n", printable(line))), ""))
    }
}

impl Started {
    fn lines(&self) -> Vec<String> {
        // Quoting is for a shell to read them back. `NAME=VALUE` needs none.
        let needs_quotes =
            |word: &str| word.is_empty() || word.contains(|c: char| !c.is_alphanumeric() && !"%+,-./:=@_".contains(c));
        let quoted = |word: &String| match shlex::try_quote(word) {
            Ok(quoted) if needs_quotes(word) => quoted.into_owned(),
            _ => word.clone(),
        };
        let mut lines = vec![
            format!("started: {}, with gpurun {}", self.date, self.version),
            format!("command: {}", join(self.command.iter().map(quoted), " ")),
            format!("options: {}", or_dash(join(self.options.iter().map(quoted), " "))),
        ];
        if !self.placements.is_empty() {
            lines.push(format!(
                "placement on {}: {}",
                self.host,
                first_few(self.placements.iter().map(RankPlaced::text))
            ));
        }
        lines
    }
}

impl RankPlaced {
    fn text(&self) -> String {
        let Placed { cpus, gpus, nics } = &self.placed;
        let mut text = format!("rank {} has CPUs {cpus}", self.rank);
        if !gpus.is_empty() {
            text += &format!(", GPU {gpus}");
        }
        if !nics.is_empty() {
            text += &format!(", NIC {}", nics.join(","));
        }
        text
    }
}

fn started(job: &Job) -> Option<Started> {
    let with_headings = || job.ranks.iter().filter_map(|rank| Some((rank, rank.heading.as_ref()?)));
    let (lowest, heading) = with_headings().min_by_key(|(rank, _)| rank.number())?;
    let on_its_node = with_headings().filter(|(rank, _)| rank.host == lowest.host);
    Some(Started {
        date: watch_log::date(heading.time),
        version: heading.run.version.clone(),
        command: heading.run.command.clone(),
        options: heading.run.options.clone(),
        host: lowest.host.to_string(),
        placements: on_its_node
            .filter_map(|(rank, heading)| Some(RankPlaced { rank: rank.number(), placed: heading.placement.clone()? }))
            .collect(),
    })
}

fn stacks(job: &Job) -> Option<Grouping> {
    if job.ranks.iter().all(|rank| rank.stack.is_none()) {
        return None;
    }
    let not_logged = Stack::unknown(&Problem::NotLogged);
    Some(Grouping::of(job.ranks.iter().map(|rank| Member {
        name: rank.name(),
        host: &rank.host,
        stack: rank.stack.as_deref().unwrap_or(&not_logged),
    })))
}

fn idle_gpus(rank: &RankTally) -> impl Iterator<Item = IdleGpu> {
    let is_idle = |gpu: &&GpuTally| gpu.load.count >= ENOUGH_LOADS && gpu.load.get() == Some(0.0);
    rank.gpus.iter().filter(is_idle).map(|gpu| IdleGpu {
        gpu: gpu.index,
        rank: rank.number(),
        host: rank.host.to_string(),
    })
}

/// Why a rank's use of GPUs is not known, unless most of its samples show it, or it had no GPU.
fn why_unknown(rank: &RankTally) -> Option<&str> {
    if rank.samples_with_gpus > rank.samples / 2 {
        return None;
    }
    let was_given_gpus = |placed: &Placed| !placed.gpus.is_empty();
    match (&rank.why_gpus_unknown, &rank.heading) {
        (Some(why), _) => Some(why),
        (None, Some(heading)) if rank.samples == 0 && heading.placement.as_ref().is_some_and(was_given_gpus) => {
            Some("no sample was taken before the end")
        }
        (None, Some(_)) => None,
        (None, None) => rank.interval.map(|_| "the log does not say why"),
    }
}

fn unknown_by_reason<'a>(ranks: impl Iterator<Item = &'a RankTally>) -> Vec<Unknown> {
    let mut hosts_by_reason = BTreeMap::<&str, BTreeSet<&str>>::new();
    for rank in ranks {
        if let Some(why) = why_unknown(rank) {
            hosts_by_reason.entry(why).or_default().insert(&rank.host);
        }
    }
    hosts_by_reason.into_iter().map(|(why, nodes)| Unknown { hosts: hosts::fold(nodes), why: why.into() }).collect()
}

/// Where and why the use of GPUs was unknown in any of the jobs.
pub(crate) fn unknown_gpu_use(jobs: &[Job]) -> Option<String> {
    let merged = unknown_by_reason(jobs.iter().flat_map(|job| &job.ranks));
    let cases = merged.iter().map(|it| format!("on {}: {}", shortened(&it.hosts), it.why));
    if merged.is_empty() { None } else { Some(first_few(cases)) }
}

fn joules(node: &[RankTally]) -> Option<u64> {
    let readings = || node.iter().filter_map(|rank| rank.energy);
    Some(readings().map(|(_, most)| most).max()? - readings().map(|(least, _)| least).min()?)
}

/// The rank that every other outlived by a sample's interval, if there is one. Ranks never end at quite the same moment.
fn first_end(job: &Job) -> Option<FirstEnd> {
    let (first, end) =
        job.ranks.iter().filter_map(|rank| Some((rank, rank.end()?))).min_by(|a, b| a.1.total_cmp(&b.1))?;
    let others = job.ranks.iter().filter(|&rank| !std::ptr::eq(rank, first));
    let seconds_before_next = others.map(|rank| rank.last).reduce(f64::min)? - end;
    if seconds_before_next < first.interval? {
        return None;
    }
    Some(FirstEnd { rank: first.number(), host: first.host.to_string(), seconds_before_next })
}
