//! `gpurun audit`: from every rank's or node's line to what is wrong with the job.

mod findings;
mod job_part;
mod launches;
mod nodes;
mod runtime;
mod watched;

use std::collections::BTreeSet;
use std::path::PathBuf;

use comfy_table::Color;
use indexmap::IndexMap;
use memchr::memmem::Finder;
use serde::Serialize;

use self::job_part::JobPart;
use self::launches::{Launch, Launches};
use self::nodes::{Comparison, Nodes};
use self::watched::{Job, Summary, Tally};
use super::finding::{self, Finding};
use super::logs;
use crate::model::text::{count, join, or_dash, printable};
use crate::model::{CpuSet, Error, GpuIndex, LocalRank, Memory, Result, hosts};
use crate::report::exclude;
use crate::report::node_line::{self, NodeLine};
use crate::report::output::{self, cell};
use crate::report::watch_log::{self, Record};
use crate::report::whereabouts::{MARK, Whereabouts};

/// At most this many layouts, and as many watched jobs, are printed, so that the findings stay in view. JSON has them all.
const TABLE_LIMIT: usize = 16;

#[derive(Serialize)]
struct Report<'a> {
    ranks: usize,
    layouts: Vec<Layout<'a>>,
    /// One for each job that has lines of `--watch-log`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    usage: Vec<Summary>,
    findings: Vec<Finding<JobPart>>,
    /// What is worth a look, but is no sure fault.
    notes: Vec<Finding<JobPart>>,
    /// How many nodes gave a line of `doctor --report`, the faults that most of them have, and the ones to avoid.
    nodes: usize,
    common: Vec<String>,
    exclude: BTreeSet<String>,
}

/// All that the logs hold.
#[derive(Default)]
struct Records {
    launches: Launches,
    watched: Tally,
    nodes: Nodes,
    damaged: usize,
}

/// Nodes whose ranks sit alike.
#[derive(Serialize)]
struct Layout<'a> {
    job: &'a str,
    hosts: String,
    nodes: usize,
    ranks: Vec<Row<'a>>,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
struct Row<'a> {
    local_rank: LocalRank,
    cpus: &'a CpuSet,
    memory: &'a Memory,
    gpus: &'a [GpuIndex],
    gpu_far: bool,
    nics: &'a [String],
    nic_far: bool,
}

/// Prints the layouts and findings of the jobs in `files`. Returns whether there are no findings.
pub(crate) fn run(files: &[PathBuf], json: bool) -> Result<bool> {
    let Records { launches, watched, nodes, damaged } = read(files)?;
    let launches = launches.finish();
    let watched: Vec<Job> = watched.finish();
    let usage: Vec<_> = watched.iter().map(Summary::of).collect();
    if launches.is_empty() && usage.is_empty() && nodes.len() == 0 {
        let damaged = if damaged > 0 { format!(" that are whole ({damaged} damaged)") } else { String::new() };
        return Err(Error::Usage(format!(
            "the input has no `{MARK}` lines{damaged}. gpurun audit reads any one of: the output of `srun gpurun \
             where`; the standard error of a job run with `gpurun --report`; the output of `gpurun doctor --report`; \
             the files written by --watch-log"
        )));
    }
    let Comparison { findings: of_nodes, notes, exclude, common } = nodes.compare();
    let mut findings: Vec<_> = launches.iter().flat_map(findings::of).collect();
    findings.extend(launches.iter().filter_map(runtime::finding));
    findings.extend(watched.iter().flat_map(watched::findings));
    findings.extend(of_nodes);
    findings.extend(findings::of_damage(damaged));

    let reported_ranks: usize = launches.iter().map(Launch::ranks).sum();
    let watched_ranks: usize = usage.iter().map(|job| job.ranks).sum();
    let has_several_jobs = launches.len() > 1 || usage.len() > 1;
    let report = Report {
        // A rank may have lines of both sorts.
        ranks: reported_ranks.max(watched_ranks),
        usage,
        layouts: launches.iter().flat_map(layouts).collect(),
        findings,
        notes: launches.iter().flat_map(runtime::notes).chain(notes).collect(),
        nodes: nodes.len(),
        common,
        exclude,
    };
    output::print(&if json { output::json(&report)? } else { report.render(&watched, has_several_jobs) })?;
    Ok(report.findings.is_empty())
}

fn read(files: &[PathBuf]) -> Result<Records> {
    let mut records = Records::default();
    let marks: Vec<_> = [MARK, node_line::MARK].into_iter().chain(watch_log::MARKS).map(Finder::new).collect();
    for file in logs::inputs(files) {
        logs::read(file, |line| {
            if marks.iter().any(|mark| mark.find(line.text).is_some()) {
                records.add(line.text);
            }
        })?;
    }
    Ok(records)
}

impl Records {
    /// Adds the record that `line` holds, if any.
    fn add(&mut self, line: &[u8]) {
        if let Some(record) = Record::parse(line) {
            match record {
                Some(record) => self.watched.add(record),
                None => self.damaged += 1,
            }
        } else if let Some(record) = NodeLine::parse(line) {
            match record {
                Some(node) => self.nodes.add(node),
                None => self.damaged += 1,
            }
        } else if let Some(record) = Whereabouts::parse(&String::from_utf8_lossy(line)) {
            match record {
                Some(whereabouts) => self.launches.add(whereabouts),
                None => self.damaged += 1,
            }
        }
    }
}

fn layouts(launch: &Launch) -> impl Iterator<Item = Layout<'_>> {
    let mut alike: IndexMap<Vec<Row<'_>>, Vec<&str>> = IndexMap::new();
    for (host, ranks) in &launch.nodes {
        let rows = ranks.iter().map(|it| {
            let Whereabouts { local_rank, ref cpus, ref memory, ref gpus, gpu_far, ref nics, nic_far, .. } = *it;
            Row { local_rank, cpus, memory, gpus, gpu_far, nics, nic_far }
        });
        alike.entry(rows.collect()).or_default().push(host);
    }
    let job = &launch.job;
    alike.into_iter().map(move |(ranks, hosts)| Layout { job, nodes: hosts.len(), hosts: hosts::fold(hosts), ranks })
}

impl Report<'_> {
    fn render(&self, watched: &[Job], name_jobs: bool) -> String {
        let job = |job: &str| if name_jobs && !job.is_empty() { format!("job {job}: ") } else { String::new() };
        let marked = |text: String, is_far| {
            if is_far { cell(format!("{text} (far)")).fg(Color::Red) } else { cell(or_dash(text)) }
        };
        let mut text = String::new();
        for layout in self.layouts.iter().take(TABLE_LIMIT) {
            let rows = layout.ranks.iter().map(|row| {
                let gpus = marked(join(row.gpus, ","), row.gpu_far);
                let nics = marked(join(row.nics, ","), row.nic_far);
                vec![cell(row.local_rank), cell(row.cpus), cell(row.memory), gpus, nics]
            });
            text += &printable(&format!("{}{} ({})", job(layout.job), layout.hosts, count(layout.nodes, "node")));
            text += &format!("\n{}\n", output::table(&["local rank", "CPUs", "memory", "GPU", "NIC"], rows));
        }
        if self.layouts.len() > TABLE_LIMIT {
            text += &format!("{} more layouts are left out; --json has them.\n\n", self.layouts.len() - TABLE_LIMIT);
        }
        text.extend(self.usage.iter().take(TABLE_LIMIT).map(Summary::render));
        if self.usage.len() > TABLE_LIMIT {
            text += &format!("{} more jobs are left out; --json has them.\n\n", self.usage.len() - TABLE_LIMIT);
        }
        for (label, findings) in [("", &self.findings), ("Note: ", &self.notes)] {
            for Finding { code, subject, message, remedy } in findings {
                text += &printable(&format!("{label}{}[{code}] {message}", job(&subject.job)));
                text += &format!("\n  Remedy: {remedy}\n");
            }
        }
        let mut verdict = match (self.findings.len(), self.notes.len() + self.common.len()) {
            (_, 0) => finding::verdict(&self.findings),
            (0, notes) => format!("no firm finding, {}", count(notes, "note")),
            (_, notes) => format!("{}, {}", finding::verdict(&self.findings), count(notes, "note")),
        };
        if let Some(where_and_why) = watched::unknown_gpu_use(watched) {
            verdict += &printable(&format!(", but GPU use was unknown {where_and_why}"));
        }
        text.extend(self.common.iter().map(|fault| printable(&format!("Note: {fault}")) + "\n"));
        let seen = [(self.ranks, "rank"), (self.nodes, "node")].into_iter().filter(|&(number, _)| number > 0);
        text += &format!("{}: {verdict}.\n", join(seen.map(|(number, noun)| count(number, noun)), " and "));
        if !self.exclude.is_empty() {
            text += &format!("To resubmit without {}:\n", count(self.exclude.len(), "node"));
            text += &exclude::options(self.exclude.iter().map(String::as_str));
        }
        text
    }
}
