//! Taking samples of running ranks and of their node. A sample compares one look with the one before.

mod company;
mod cpu_time;
mod memory;
mod node;

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use self::cpu_time::CpuTimeMeter;
use self::memory::MemoryMeter;
use self::node::PacketCounts;
pub(crate) use self::node::Traffic;
use super::sample::{self, Sample, Shortage};
use crate::config::vendor;
use crate::discover::cgroup::Cgroup;
use crate::discover::gpu_use::{GpuUse, GpuUseReader};
use crate::discover::processes::{self, ProcessTable, ThreadTimes};
use crate::discover::{self, nvidia, quota};
use crate::launcher::RunningRank;
use crate::model::watch_log::GpuFigures;
use crate::model::{CpuSet, Environment, GpuSet, Node, Result, Vendor, Warnings};
use crate::os::process::{self, Ancestor, ProcessId};
use crate::os::sys;
use crate::os::sysroot::Sysroot;
use crate::render::exported;

pub(crate) struct Sampler {
    root: Sysroot,
    pub node: Node,
    pub table: ProcessTable,
    gpus: GpuUseReader,
    /// Each thread's times at the last look, and when that was.
    threads: HashMap<i32, ThreadTimes>,
    taken: Option<Instant>,
    packets: Option<PacketCounts>,
    /// Each rank's memory cgroups.
    cgroups: HashMap<ProcessId, Vec<Cgroup>>,
    cpu_times: HashMap<ProcessId, CpuTimeMeter>,
    memory: HashMap<ProcessId, MemoryMeter>,
    /// Whether a kill from before the first look is reported.
    pub counts_earlier_kills: bool,
}

/// Each thread's times at the last look, and how long ago that was. Before the first look there is neither.
struct EarlierLook {
    threads: HashMap<i32, ThreadTimes>,
    age: Option<Duration>,
}

/// What a rank's threads have done since the last look.
#[derive(Default)]
struct ThreadUse {
    /// The mask of each busy thread.
    busy: Vec<CpuSet>,
    /// Summed over those threads.
    busy_times: ThreadTimes,
    ran_by_process: BTreeMap<i32, Duration>,
}

impl Sampler {
    /// For the GPUs of `vendor`, or else of the one that has most.
    pub(crate) fn new(root: Sysroot, vendor: Option<Vendor>) -> Result<Self> {
        let ignored = &mut Warnings::default();
        let hardware = discover::hardware(&root, &Environment::default(), ignored)?;
        let vendor = vendor::choose(&hardware, vendor, |_| false, ignored);
        Ok(Self::of_node(root, Node::new(hardware, vendor)))
    }

    /// It asks nothing of the GPUs' drivers, which may hang.
    pub(crate) fn without_gpus(root: Sysroot) -> Result<Self> {
        let hardware = discover::without_gpus(&root)?;
        Ok(Self::of_node(root, Node::new(hardware, None)))
    }

    fn of_node(root: Sysroot, node: Node) -> Self {
        Self {
            root,
            node,
            table: ProcessTable::default(),
            gpus: GpuUseReader::default(),
            threads: HashMap::new(),
            taken: None,
            packets: None,
            cgroups: HashMap::new(),
            cpu_times: HashMap::new(),
            memory: HashMap::new(),
            counts_earlier_kills: false,
        }
    }

    /// The use of the GPUs. Intel's driver is asked about `processes` alone.
    pub(crate) fn gpu_use<'a>(&mut self, processes: impl Iterator<Item = &'a Ancestor>) -> GpuUse {
        self.gpus.read(&self.root, &self.node, &processes.map(|it| it.pid).collect::<Vec<_>>())
    }

    pub(crate) fn look(&mut self, ranks: Vec<RunningRank>, gpus: &GpuUse) -> Vec<Sample> {
        let before = EarlierLook { threads: std::mem::take(&mut self.threads), age: self.taken.map(|it| it.elapsed()) };
        self.taken = Some(Instant::now());
        let is_there = |id: &ProcessId| ranks.iter().any(|rank| rank.pid() == id.pid);
        self.cgroups.retain(|id, _| is_there(id));
        self.cpu_times.retain(|id, _| is_there(id));
        self.memory.retain(|id, _| is_there(id));
        let mut samples: Vec<_> = ranks.into_iter().map(|rank| self.sample(rank, &before, gpus)).collect();
        let runnable = LazyCell::new(|| company::runnable(&self.table));
        for at in 0..samples.len() {
            samples[at].neighbours = company::neighbours(&samples[at], &samples, gpus);
            if samples[at].lacks_cpu_time() {
                samples[at].rivals = company::rivals(&samples[at], &runnable);
            }
        }
        samples
    }

    fn sample(&mut self, mut rank: RunningRank, before: &EarlierLook, gpus: &GpuUse) -> Sample {
        let ThreadUse { busy, busy_times, ran_by_process } = self.thread_use(&rank, before);
        let busiest = ran_by_process.iter().max_by_key(|&(pid, ran)| (*ran, *pid)).map_or(rank.pid(), |(&pid, _)| pid);
        let threads_ran = ran_by_process.into_values().reduce(Duration::saturating_add);
        let ran = self.cpu_times.entry(rank.processes[0].id()).or_default().read(&rank.processes, threads_ran);
        let was_given_gpus = exported::outer_vendor(&rank.env).is_some();
        let may_use_gpus =
            was_given_gpus || !self.node.gpus.is_empty() && !rank.given.as_ref().is_some_and(|it| it.is_cpu_rank);
        if !self.numbers_gpus_alike(&rank)
            && let Some(given) = &mut rank.given
        {
            given.gpus = GpuSet::default();
        }
        let quota = if busy.len() > 1 { quota::of_process(busiest) } else { None };
        let cpus = CpuSet::union(&busy).len().min(quota.unwrap_or(usize::MAX));
        let cpu_use = ran.zip(before.age).map(|(ran, passed)| ran.div_duration_f64(passed));
        let first = &rank.processes[0];
        let mut sample = Sample {
            age: Duration::from_millis(process::ticks_since_boot().saturating_sub(first.started) * 10),
            cpu_use,
            cpu_share: cpu_use.and_then(|used| sample::cpu_share(busy_times, used, cpus)),
            rivals: Vec::new(),
            quota,
            memory: self.memory.entry(first.id()).or_default().read(&rank.processes),
            shortage: self.cgroup_shortage(first).or_else(|| self.numa_shortage(&first.cpus)),
            known_gpus: gpus.known.clone(),
            gpus: figures(&rank, gpus),
            neighbours: Vec::new(),
            busy,
            busiest,
            used_before: GpuSet::default(),
            unseen: None,
            of: rank,
        };
        if may_use_gpus && !sample.are_gpus_known() {
            sample.unseen = Some(gpus.unseen.clone());
        }
        sample
    }

    /// Also keeps the threads' times for the next look.
    fn thread_use(&mut self, rank: &RunningRank, before: &EarlierLook) -> ThreadUse {
        let mut found = ThreadUse::default();
        for process in &rank.processes {
            for (thread, now) in processes::threads(process.pid) {
                self.threads.insert(thread, now);
                let (Some(&then), Some(passed)) = (before.threads.get(&thread), before.age) else { continue };
                *found.ran_by_process.entry(process.pid).or_default() += now.ran.saturating_sub(then.ran);
                if sample::was_busy(then, now, passed)
                    && let Ok(mask) = sys::affinity(Pid::from_raw(thread))
                {
                    found.busy.push(mask);
                    found.busy_times.ran += now.ran.saturating_sub(then.ran);
                    found.busy_times.waited += now.waited.saturating_sub(then.waited);
                }
            }
        }
        found
    }

    /// Whether the numbers that gpurun gave the rank's GPUs mean the same here. A container may show it only some of the cards.
    fn numbers_gpus_alike(&self, rank: &RunningRank) -> bool {
        if exported::outer_vendor(&rank.env) != self.node.vendor() {
            return false;
        }
        if self.node.vendor() != Some(Vendor::Nvidia) || !self.root.is_real() {
            return true;
        }
        let cards = self.root.list(&format!("proc/{}/root/{}/gpus", rank.pid(), nvidia::DRIVER)).len();
        cards == 0 || cards >= self.node.gpus.len()
    }

    fn cgroup_shortage(&mut self, process: &Ancestor) -> Option<Shortage> {
        let cgroups = self.cgroups.entry(process.id()).or_insert_with(|| {
            let cgroups = Cgroup::limiting(process.pid);
            if self.counts_earlier_kills {
                return cgroups;
            }
            cgroups.into_iter().map(Cgroup::without_earlier_kills).collect()
        });
        cgroups.iter_mut().find_map(|cgroup| Shortage::of_cgroup(&cgroup.usage()?))
    }

    /// A rank that spans NUMA nodes is short only if all of them are.
    fn numa_shortage(&self, cpus: &CpuSet) -> Option<Shortage> {
        let mut last = None;
        for id in self.node.numa_of(cpus).iter() {
            let (available, total) = discover::available_memory(&self.root, id)?;
            last = Some(Shortage::of_numa_node(id, available, total)?);
        }
        last
    }
}

/// What all of a rank's processes have on each GPU.
fn figures(rank: &RunningRank, gpus: &GpuUse) -> Vec<GpuFigures> {
    let mut by_gpu = BTreeMap::new();
    for holding in gpus.holdings.iter().filter(|it| rank.has(it.pid)) {
        let index = holding.gpu;
        let load = gpus.loads.get(&index).copied();
        // An APU has no memory of its own.
        let memory_total = gpus.memory.get(&index).map(|memory| memory.total).filter(|&total| total > 0);
        let figures =
            by_gpu.entry(index).or_insert(GpuFigures { index, load, memory: None, memory_total, has_work: false });
        if let Some(bytes) = holding.bytes {
            figures.memory = Some(figures.memory.unwrap_or(0).saturating_add(bytes));
        }
        figures.has_work |= holding.has_work;
    }
    by_gpu.into_values().collect()
}
