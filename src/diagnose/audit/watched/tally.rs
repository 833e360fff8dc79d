//! Summing up each rank's lines as they come, so that memory grows with the ranks and not with the length of the job.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::jobs::{self, Job};
use crate::model::stack::Stack;
use crate::model::watch_log::{Found, Placed, Run, StackSeen, Start, Usage, Who};
use crate::model::{Code, GlobalRank, GpuIndex, LocalRank, RankName};
use crate::report::watch_log::Record;

#[derive(Default)]
pub(crate) struct Tally {
    ranks: Vec<RankTally>,
    /// The place in `ranks` of the latest with each job, host and pid.
    places: HashMap<(Rc<str>, Rc<str>, i32), usize>,
    /// One copy of each, since thousands of ranks have the same.
    names: HashSet<Rc<str>>,
    runs: HashSet<Rc<Run>>,
    stacks: HashSet<Rc<Stack>>,
}

#[derive(Default)]
pub(super) struct RankTally {
    pub job: Rc<str>,
    pub host: Rc<str>,
    pub pid: i32,
    pub global: Option<GlobalRank>,
    pub local: LocalRank,
    /// Logs of 0.2.0 have none.
    pub heading: Option<Box<Heading>>,
    /// The times of its first line and of its last.
    pub first: f64,
    pub last: f64,
    /// The seconds between its samples. `None` if it has neither a sample nor a final line.
    pub interval: Option<f64>,
    pub ended: Option<f64>,
    /// How many samples it has, and how many of them show its use of GPUs.
    pub samples: u32,
    pub samples_with_gpus: u32,
    pub why_gpus_unknown: Option<Rc<str>>,
    pub gpus: Vec<GpuTally>,
    pub cpu_use: Mean,
    pub memory: Option<u64>,
    /// At its peak, and all that those GPUs have.
    pub gpu_memory: Option<(u64, Option<u64>)>,
    /// The least and the greatest reading of its node's counter.
    pub energy: Option<(u64, u64)>,
    /// The findings that have lines of their own.
    pub found: Vec<Found>,
    /// The codes that its last sample lists, each with the time of the first sample that did.
    pub listed: Vec<(Code, f64)>,
    /// Where it was when it stalled.
    pub stack: Option<Rc<Stack>>,
}

pub(super) struct Heading {
    pub time: f64,
    pub run: Rc<Run>,
    pub placement: Option<Placed>,
    pub started_by: Option<i32>,
}

/// A GPU on which a rank held anything.
pub(super) struct GpuTally {
    pub index: GpuIndex,
    pub first: f64,
    pub load: Mean,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Mean {
    sum: f64,
    pub count: u32,
}

impl Mean {
    fn add(&mut self, value: f64) {
        self.sum += value;
        self.count = self.count.saturating_add(1);
    }

    pub(super) fn get(self) -> Option<f64> {
        if self.count == 0 { None } else { Some(self.sum / f64::from(self.count)) }
    }
}

impl Tally {
    pub(crate) fn add(&mut self, record: Record) {
        match record {
            Record::Start(start) => self.add_start(start),
            Record::Usage(mut line) => {
                let why = line.gpu_use_unknown.take().map(|why| self.name(&why));
                self.rank(&line.who(), line.time).add_usage(line, why);
            }
            Record::Finding(found) => self.rank(&found.who, found.time).found.push(found),
            Record::Stack(seen) => self.add_stack(seen),
        }
    }

    pub(crate) fn finish(self) -> Vec<Job> {
        drop(self.places);
        jobs::of(self.ranks)
    }

    fn name(&mut self, text: &str) -> Rc<str> {
        let name = self.names.get(text).cloned().unwrap_or_else(|| text.into());
        self.names.insert(name.clone());
        name
    }

    fn key(&mut self, who: &Who) -> (Rc<str>, Rc<str>, i32) {
        (self.name(&who.job), self.name(&who.host), who.pid)
    }

    fn rank(&mut self, who: &Who, time: f64) -> &mut RankTally {
        let key = self.key(who);
        let place = *self.places.entry(key).or_insert_with_key(|(job, host, pid)| {
            self.ranks.push(RankTally {
                job: job.clone(),
                host: host.clone(),
                pid: *pid,
                global: who.rank,
                local: who.local_rank,
                first: time,
                ..RankTally::default()
            });
            self.ranks.len() - 1
        });
        let rank = &mut self.ranks[place];
        rank.first = rank.first.min(time);
        rank.last = rank.last.max(time);
        rank
    }

    fn add_stack(&mut self, StackSeen { who, time, stack, refuted }: StackSeen) {
        let stack = self.stacks.get(&stack).cloned().unwrap_or_else(|| Rc::new(stack));
        self.stacks.insert(stack.clone());
        self.rank(&who, time).stack = if refuted { None } else { Some(stack) };
    }

    fn add_start(&mut self, Start { time, run, who, placement, started_by, .. }: Start) {
        // Pids come round again, in containers at every launch.
        let key = self.key(&who);
        let is_of_another_launch = |known: &RankTally| match &known.heading {
            Some(heading) => *heading.run != run,
            None => known.ended.is_some_and(|end| end < time),
        };
        if self.places.get(&key).is_some_and(|&place| is_of_another_launch(&self.ranks[place])) {
            self.places.remove(&key);
        }
        let run = self.runs.get(&run).cloned().unwrap_or_else(|| Rc::new(run));
        self.runs.insert(run.clone());
        self.rank(&who, time).heading.get_or_insert_with(|| Box::new(Heading { time, run, placement, started_by }));
    }
}

impl RankTally {
    pub(super) fn name(&self) -> RankName {
        RankName::of(self.global, self.local)
    }

    /// Its number in the job, or else on its node.
    pub(super) fn number(&self) -> usize {
        self.name().number()
    }

    /// Over all samples of all of its GPUs.
    pub(super) fn gpu_load(&self) -> Option<f64> {
        let loads = || self.gpus.iter().map(|gpu| gpu.load);
        let count = loads().map(|load| load.count).fold(0, u32::saturating_add);
        Mean { sum: loads().map(|load| load.sum).sum(), count }.get()
    }

    /// When it ended, or when its next line was due.
    pub(super) fn end(&self) -> Option<f64> {
        self.ended.or(Some(self.last + self.interval?))
    }

    fn add_usage(&mut self, line: Usage, why_gpus_unknown: Option<Rc<str>>) {
        self.interval = Some(line.interval);
        if let Some(now) = line.energy {
            let (least, most) = self.energy.unwrap_or((now, now));
            self.energy = Some((least.min(now), most.max(now)));
        }
        self.memory = self.memory.max(line.memory);
        // A later release may have written codes that this one does not know.
        let codes: Vec<Code> = line.findings.iter().filter_map(|code| code.parse().ok()).collect();
        if line.time >= self.last {
            self.listed.retain(|(code, _)| codes.contains(code));
        }
        for code in codes {
            match self.listed.iter_mut().find(|(listed, _)| *listed == code) {
                Some((_, first)) => *first = first.min(line.time),
                None if line.time >= self.last => self.listed.push((code, line.time)),
                None => {}
            }
        }
        if line.ended {
            self.ended = Some(line.time);
            return;
        }

        self.samples = self.samples.saturating_add(1);
        self.why_gpus_unknown = why_gpus_unknown.or(self.why_gpus_unknown.take());
        if let Some(cpu_use) = line.cpu_use {
            self.cpu_use.add(100.0 * cpu_use / line.cpus.max(1) as f64);
        }
        let Some(gpus) = line.gpus else { return };
        self.samples_with_gpus = self.samples_with_gpus.saturating_add(1);
        for gpu in &gpus {
            let place = self.gpus.iter().position(|known| known.index == gpu.index).unwrap_or_else(|| {
                self.gpus.reserve_exact(1);
                self.gpus.push(GpuTally { index: gpu.index, first: line.time, load: Mean::default() });
                self.gpus.len() - 1
            });
            let tally = &mut self.gpus[place];
            tally.first = tally.first.min(line.time);
            if let Some(load) = gpu.load {
                tally.load.add(load.into());
            }
        }
        let held = gpus.iter().filter_map(|gpu| gpu.memory).reduce(u64::saturating_add);
        let total = gpus.iter().try_fold(0, |sum: u64, gpu| sum.checked_add(gpu.memory_total?));
        self.gpu_memory = self.gpu_memory.max(held.map(|held| (held, total)));
    }
}
