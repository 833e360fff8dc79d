//! `gpurun ranks`: what the ranks that run on this node are doing.

use std::time::{Duration, Instant};

use indexmap::IndexMap;
use nix::sys::signal::Signal;
use serde::Serialize;

use super::finding::{self, Finding};
use super::running::findings::{self, Processes};
use super::running::sample::Sample;
use super::running::sampler::Sampler;
use super::stacks::{self, Grouping, Member, Problem};
use super::watcher::examiner::Question;
use crate::discover::gpu_use::GpuUse;
use crate::discover::program::Program;
use crate::launcher::{self, RunningRank};
use crate::model::stack::Stack;
use crate::model::text::{bytes, count, join, or_dash, printable};
use crate::model::watch_log::GpuFigures;
use crate::model::{CpuSet, Error, GlobalRank, GpuSet, LocalRank, Result};
use crate::os::process::{self, Ancestor};
use crate::os::sysroot::Sysroot;
use crate::os::wait::Watchdog;
use crate::pipeline::watcher;
use crate::program::Table;
use crate::report::output::{self, cell};

/// The time between the two looks.
const INTERVAL: Duration = Duration::from_secs(1);
/// Reading the files of a process that is stuck inside a driver can block until that ends.
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// How many characters of a command the table shows.
const COMMAND_WIDTH: usize = 32;

/// The options of `gpurun ranks`, which docs/reference/options.md describes.
pub(crate) struct Ranks {
    pub pids: Vec<i32>,
    pub job: Option<String>,
    pub stacks: bool,
}

#[derive(Serialize)]
struct Report {
    host: String,
    ranks: Vec<Row>,
    findings: Vec<Finding<Processes>>,
    /// Why, if that is so for any rank.
    gpu_use_unknown: Option<String>,
    /// With `--stacks`, one for each launch.
    #[serde(skip_serializing_if = "Option::is_none")]
    stacks: Option<Vec<JobStacks>>,
}

#[derive(Serialize)]
struct JobStacks {
    job: String,
    groups: Grouping,
}

/// docs/reference/json.md describes each key.
#[derive(Serialize)]
struct Row {
    job: String,
    launcher: String,
    rank: Option<GlobalRank>,
    local_rank: LocalRank,
    pid: i32,
    command: String,
    placed: bool,
    cpus: CpuSet,
    cpu_use: Option<f64>,
    busy_threads: Option<usize>,
    given_gpus: GpuSet,
    gpus: Option<Vec<GpuFigures>>,
    memory: u64,
}

impl Ranks {
    /// Returns whether there are no findings.
    pub(crate) fn run(&self, root: Sysroot, json: bool) -> Result<bool> {
        let watchdog = Watchdog::new(Signal::SIGKILL).map_err(Error::io("set", "a time limit"))?.armed(TIME_LIMIT);
        let mut sampler = Sampler::new(root, None)?;
        sampler.counts_earlier_kills = true;
        let mut samples = self.look(&mut sampler)?;
        if !samples.is_empty() {
            std::thread::sleep(INTERVAL);
            samples = self.look(&mut sampler).unwrap_or_default();
        }
        samples.sort_by_cached_key(|it| (it.of.rank.job_and_step(), it.of.daemon, it.of.rank.local, it.of.pid()));
        let has_gpus = !sampler.node.gpus.is_empty();
        let ranks = samples.iter().map(|sample| Row::of(sample, has_gpus)).collect();
        let gpu_use_unknown = samples.iter().find_map(|sample| sample.unseen.as_ref()).map(ToString::to_string);
        let findings = findings::of(&sampler.node, &samples);
        let watchdog = watchdog.armed(TIME_LIMIT);
        let host = process::host();
        let stacks = self.stacks.then(|| stacks_by_job(&samples, &host));
        let report = Report { host, ranks, findings, gpu_use_unknown, stacks };
        drop(watchdog);
        output::print(&if json { output::json(&report)? } else { report.render() })?;
        Ok(report.findings.is_empty())
    }

    fn look(&self, sampler: &mut Sampler) -> Result<Vec<Sample>> {
        sampler.table.refresh();
        let processes = if self.pids.is_empty() { sampler.table.visible() } else { self.named(sampler)? };
        let gpus = sampler.gpu_use(processes.iter());
        let mut ranks = launcher::ranks_among(&sampler.table, &processes);
        self.add_unlaunched(sampler, &processes, &gpus, &mut ranks);
        let is_asked_for = |RunningRank { rank, .. }: &RunningRank| {
            self.job.as_ref().is_none_or(|job| *job == rank.job || *job == rank.job_and_step())
        };
        ranks.retain(|rank| is_asked_for(rank) && (!self.pids.is_empty() || does_work(rank)));
        Ok(sampler.look(ranks, &gpus))
    }

    /// The processes of `--pid` and their descendants, each once.
    fn named(&self, sampler: &Sampler) -> Result<Vec<Ancestor>> {
        let mut trees: Vec<_> = self.pids.iter().map(|&pid| (pid, sampler.table.tree(pid))).collect();
        if let Some((pid, _)) = trees.iter().find(|(_, tree)| tree.is_empty()) {
            return Err(Error::Usage(format!(
                "there is no process {pid}. Without --pid, gpurun finds the ranks itself"
            )));
        }
        trees.sort_by_key(|(_, tree)| std::cmp::Reverse(tree.len()));
        let distinct: IndexMap<_, _> = trees.into_iter().flat_map(|(_, tree)| tree).map(|it| (it.pid, it)).collect();
        Ok(distinct.into_values().collect())
    }

    /// Adds the processes that no launcher started, if they use a GPU or `--pid` names them.
    fn add_unlaunched(&self, sampler: &Sampler, processes: &[Ancestor], gpus: &GpuUse, ranks: &mut Vec<RunningRank>) {
        let is_wanted =
            |it: &&Ancestor| self.pids.contains(&it.pid) || gpus.holdings.iter().any(|held| held.pid == it.pid);
        for process in processes.iter().filter(is_wanted) {
            let tree = sampler.table.tree(process.pid);
            let overlaps_a_rank = tree.iter().any(|it| ranks.iter().any(|rank| rank.has(it.pid)));
            if !tree.is_empty() && !overlaps_a_rank {
                let env = process.environment().unwrap_or_default();
                ranks.push(RunningRank { processes: tree, ..RunningRank::new(&sampler.table, process, env) });
            }
        }
    }
}

/// `samples` are sorted by launch.
fn stacks_by_job(samples: &[Sample], host: &str) -> Vec<JobStacks> {
    let ranks: Vec<_> = samples.iter().map(|sample| &sample.of).collect();
    let deadline = Instant::now() + stacks::TIME_LIMIT;
    let mut stacks = stacks::take(&ranks, stacks::TIME_LIMIT);
    ask_watchers(&ranks, &mut stacks, deadline);

    let seen: Vec<_> = ranks.into_iter().zip(&stacks).collect();
    let of_launch = |launch: &[(&RunningRank, &Stack)]| JobStacks {
        job: launch[0].0.rank.job_and_step(),
        groups: Grouping::of(launch.iter().map(|&(rank, stack)| Member { name: rank.name(), host, stack }))
            .out_of(launch[0].0.rank.local_size),
    };
    seen.chunk_by(|(one, _), (next, _)| one.is_beside(next)).map(of_launch).collect()
}

/// Fills in the `stacks` of those `ranks` to which Yama lets only their own watchers attach.
fn ask_watchers(ranks: &[&RunningRank], stacks: &mut [Stack], deadline: Instant) {
    let refusal = Problem::Unrelated.to_string();
    let mut refused: Vec<_> =
        ranks.iter().zip(stacks).filter(|(_, stack)| stack.problem.as_ref() == Some(&refusal)).collect();
    let mut watchers = watcher::running();
    watchers.retain(|(_, orders)| refused.iter().any(|(rank, _)| rank.has(orders.rank.pid)));
    let questions: Vec<_> = watchers.iter().map(|&(watcher, _)| Question::to(watcher)).collect();
    for examined in questions.into_iter().filter_map(|question| question.answer(deadline)).flatten() {
        if let Some((_, stack)) =
            refused.iter_mut().find(|(rank, stack)| rank.has(examined.pid) && stack.samples.is_empty())
        {
            **stack = examined.stack;
        }
    }
}

/// Whether it is more than this very command in a step of its own, or a batch script that waits for its launcher.
fn does_work(rank: &RunningRank) -> bool {
    let ours: Vec<_> = process::lineage(std::process::id() as i32).map(|it| it.pid).collect();
    let is_ours = |it: &Ancestor| ours.contains(&it.pid) || Some(&it.parent_pid) == ours.first();
    let is_launcher =
        |it: &Ancestor| Program::new(&[it.name.clone().into()], Table(&IndexMap::new()), &rank.env).known.is_launcher();
    !rank.processes.iter().all(is_ours) && !rank.processes.iter().any(is_launcher)
}

impl Row {
    fn of(sample: &Sample, has_gpus: bool) -> Self {
        let RunningRank { rank, processes, given, .. } = &sample.of;
        let busiest = processes.iter().find(|it| it.pid == sample.busiest).unwrap_or(&processes[0]);
        let mut command = vec![busiest.name.clone()];
        command.extend(busiest.arguments());
        let are_gpus_known = !has_gpus || sample.are_gpus_known();
        Self {
            job: rank.job_and_step(),
            launcher: rank.launcher.to_string(),
            rank: rank.global,
            local_rank: rank.local,
            pid: sample.of.pid(),
            command: command.join(" ").trim_end().into(),
            placed: given.is_some(),
            cpus: sample.cpus(),
            cpu_use: sample.cpu_use.map(|cpus| (cpus * 100.0).round() / 100.0),
            busy_threads: sample.busy_threads(),
            given_gpus: sample.given_gpus(),
            gpus: are_gpus_known.then(|| sample.gpus.clone()),
            memory: sample.memory,
        }
    }

    fn cells(&self) -> Vec<String> {
        let unknown = || "unknown".to_owned();
        let gpu = |it: &GpuFigures| {
            let figures = [it.load.map(|load| format!("{load} %")), it.memory.map(bytes)];
            format!("{} ({})", it.index, or_dash(join(figures.into_iter().flatten(), ", ")))
        };
        vec![
            self.job.clone(),
            or_dash(join(self.rank, "")),
            self.pid.to_string(),
            self.command.chars().take(COMMAND_WIDTH).collect(),
            self.cpus.to_string(),
            self.cpu_use.map_or_else(unknown, |cpus| format!("{:.0} %", 100.0 * cpus / self.cpus.len().max(1) as f64)),
            self.busy_threads.map_or_else(unknown, |threads| threads.to_string()),
            self.gpus.as_ref().map_or_else(unknown, |gpus| or_dash(join(gpus.iter().map(gpu), " "))),
            bytes(self.memory),
        ]
    }
}

impl Report {
    fn render(&self) -> String {
        if self.ranks.is_empty() {
            return printable(&format!(
                "No ranks of yours run on {}. Try: srun --jobid=JOB --overlap gpurun ranks",
                self.host
            )) + "\n";
        }
        let header =
            ["job", "rank", "pid", "command", "CPUs", "in use", "busy threads", "GPU (load, memory)", "memory"];
        let mut text = output::table(&header, self.ranks.iter().map(|row| row.cells().iter().map(cell).collect()));
        for JobStacks { job, groups } in self.stacks.iter().flatten() {
            let title = if job.is_empty() { "Stacks:".into() } else { printable(&format!("Stacks of job {job}:")) };
            text += &format!("\n{title}\n");
            text.extend(groups.lines(false).iter().map(|line| format!("  {line}\n")));
        }
        for Finding { code, message, remedy, .. } in &self.findings {
            text += &format!("\n{}\n  Remedy: {remedy}", printable(&format!("[{code}] {message}")));
        }
        let mut verdict = finding::verdict(&self.findings);
        if let Some(why) = &self.gpu_use_unknown {
            verdict += &format!(", but GPU use is unknown: {why}");
        }
        let summary = format!("{} on {}: {verdict}.", count(self.ranks.len(), "rank"), self.host);
        format!("{text}\n{}\n", printable(&summary))
    }
}
