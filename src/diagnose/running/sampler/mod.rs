//! Taking samples of running ranks and of their node. A sample compares one look with the one before.

mod node;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use self::node::PacketCounts;
pub(crate) use self::node::Traffic;
use super::sample::{Neighbour, Sample, Shortage};
use crate::config::vendor;
use crate::discover::cgroup::{self, Cgroup};
use crate::discover::gpu_use::{GpuUse, GpuUseReader, Holding};
use crate::discover::processes::{self, ProcessTable, ThreadTimes};
use crate::discover::{self, nvidia, quota};
use crate::launcher::RunningRank;
use crate::model::{CpuSet, Environment, Node, Result, Vendor, Warnings};
use crate::os::process::{self, Ancestor, ProcessId};
use crate::os::sys;
use crate::os::sysroot::Sysroot;
use crate::render::exported;
use crate::report::usage::GpuFigures;

/// A thread is busy if it runs, or waits to run, for this part of the time.
const BUSY: f64 = 0.5;
/// The percentage of a NUMA node that is close to full.
const FULL_NUMA_NODE: u64 = 95;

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
    /// Whether a kill from before the first look is reported.
    pub counts_earlier_kills: bool,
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
            counts_earlier_kills: false,
        }
    }

    /// The use of the GPUs. Intel's driver is asked about `processes` alone.
    pub(crate) fn gpu_use<'a>(&mut self, processes: impl Iterator<Item = &'a Ancestor>) -> GpuUse {
        self.gpus.read(&self.root, &self.node, &processes.map(|it| it.pid).collect::<Vec<_>>())
    }

    pub(crate) fn look(&mut self, ranks: Vec<RunningRank>, gpus: &GpuUse) -> Vec<Sample> {
        let passed = self.taken.replace(Instant::now()).map(|taken| taken.elapsed());
        let before = std::mem::take(&mut self.threads);
        self.cgroups.retain(|id, _| ranks.iter().any(|rank| rank.pid() == id.pid));
        let mut samples: Vec<_> = ranks.into_iter().map(|rank| self.sample(rank, passed, &before, gpus)).collect();
        for at in 0..samples.len() {
            samples[at].neighbours = neighbours(&samples[at], &samples, gpus);
        }
        samples
    }

    fn sample(
        &mut self,
        mut of: RunningRank,
        passed: Option<Duration>,
        before: &HashMap<i32, ThreadTimes>,
        gpus: &GpuUse,
    ) -> Sample {
        let (mut busy, mut ran_by_process) = (Vec::new(), BTreeMap::<i32, Duration>::new());
        for pid in of.processes.iter().map(|it| it.pid) {
            for (thread, now) in processes::threads(pid) {
                self.threads.insert(thread, now);
                let Some((then, passed)) = before.get(&thread).zip(passed) else { continue };
                let ran = now.ran.saturating_sub(then.ran);
                *ran_by_process.entry(pid).or_default() += ran;
                if ran + now.waited.saturating_sub(then.waited) >= passed.mul_f64(BUSY) {
                    busy.extend(sys::affinity(Pid::from_raw(thread)));
                }
            }
        }
        let busiest = ran_by_process.iter().max_by_key(|&(pid, ran)| (*ran, *pid)).map_or(of.pid(), |(&pid, _)| pid);
        let ran = ran_by_process.into_values().reduce(Duration::saturating_add);
        let numbers_gpus_alike = self.numbers_gpus_alike(&of);
        if let Some(given) = of.given.as_mut().filter(|_| !numbers_gpus_alike) {
            given.gpus = Default::default();
        }
        Sample {
            age: Duration::from_millis(process::ticks_since_boot().saturating_sub(of.processes[0].started) * 10),
            cpu_use: ran.zip(passed).map(|(ran, passed)| ran.div_duration_f64(passed)),
            quota: (busy.len() > 1).then(|| quota::of_process(busiest)).flatten(),
            memory: of.processes.iter().filter_map(|it| processes::resident_bytes(it.pid)).sum(),
            shortage: self.cgroup_shortage(&of.processes[0]).or_else(|| self.numa_shortage(&of.processes[0].cpus)),
            known_gpus: gpus.known.clone(),
            gpus: figures(&of, gpus),
            neighbours: Vec::new(),
            busy,
            busiest,
            of,
        }
    }

    /// Whether the numbers that gpurun gave the rank's GPUs mean the same here. A container may show it only some of the cards.
    fn numbers_gpus_alike(&self, rank: &RunningRank) -> bool {
        let cards = || Sysroot::new(None).list(&format!("proc/{}/root/{}/gpus", rank.pid(), nvidia::DRIVER)).len();
        let sees_fewer = || self.root.is_real() && (1..self.node.gpus.len()).contains(&cards());
        exported::outer_vendor(&rank.env) == self.node.vendor()
            && !(self.node.vendor() == Some(Vendor::Nvidia) && sees_fewer())
    }

    fn cgroup_shortage(&mut self, process: &Ancestor) -> Option<Shortage> {
        let cgroups = self.cgroups.entry(process.id()).or_insert_with(|| {
            let cgroups = Cgroup::limiting(process.pid);
            if self.counts_earlier_kills {
                return cgroups;
            }
            cgroups.into_iter().map(Cgroup::without_earlier_kills).collect()
        });
        cgroups.iter_mut().find_map(|cgroup| {
            let usage = cgroup.usage()?;
            let (needed, limit) = (usage.besides_cache, usage.limit?);
            let full = cgroup::is_near_limit(needed, limit).then_some(Shortage::Cgroup { needed, limit });
            if usage.kills > 0 { Some(Shortage::Killed) } else { full }
        })
    }

    /// A rank that spans NUMA nodes is short only if all of them are.
    fn numa_shortage(&self, cpus: &CpuSet) -> Option<Shortage> {
        let shortage = |id| {
            let (available, total) = discover::available_memory(&self.root, id)?;
            (available < total / 100 * (100 - FULL_NUMA_NODE)).then_some(Shortage::Numa { id, available, total })
        };
        self.node.numa_of(cpus).iter().map(shortage).collect::<Option<Vec<_>>>()?.pop()
    }
}

/// What all of a rank's processes have on each GPU.
fn figures(rank: &RunningRank, gpus: &GpuUse) -> Vec<GpuFigures> {
    let mut by_gpu = BTreeMap::new();
    for holding in gpus.holdings.iter().filter(|it| rank.has(it.pid)) {
        let (index, load) = (holding.gpu, gpus.loads.get(&holding.gpu).copied());
        let it = by_gpu.entry(index).or_insert(GpuFigures { index, load, memory: None, has_work: false });
        it.memory = it.memory.into_iter().chain(holding.bytes).reduce(u64::saturating_add);
        it.has_work |= holding.has_work;
    }
    by_gpu.into_values().collect()
}

/// The other processes on the GPUs that `sample`'s rank uses or was given.
fn neighbours(sample: &Sample, all: &[Sample], gpus: &GpuUse) -> Vec<Neighbour> {
    let (rank, concerned) = (&sample.of, &sample.working_gpus() | &sample.given_gpus());
    let is_of_launch = |pid| all.iter().any(|other| other.of.has(pid) && other.of.is_beside(rank));
    let others = gpus.holdings.iter().filter(|it| concerned.contains(it.gpu) && !rank.has(it.pid));
    let neighbour = |it: &Holding| {
        // A little memory without work is what a runtime keeps on every GPU that it can see.
        let is_working = it.has_work || it.bytes.is_none_or(|bytes| bytes >= 64 << 20);
        let process = (is_working && !is_of_launch(it.pid)).then(|| Ancestor::read(it.pid)).flatten();
        Neighbour {
            pid: it.pid,
            gpu: it.gpu,
            stranger: process.filter(|it| is_of_another_job(it, rank)).map(|it| it.name),
        }
    };
    others.map(neighbour).collect()
}

fn is_of_another_job(process: &Ancestor, rank: &RunningRank) -> bool {
    let is_foreign = |env| {
        let other = RunningRank::new(&ProcessTable::of_lineage(process.pid), process, env);
        if rank.rank.is_in_a_job() {
            other.rank.job != rank.rank.job
        } else {
            !other.is_beside(rank) && !other.is_orphan_of(rank)
        }
    };
    // An MPS server works for its clients. Another user's process shows no environment.
    !process.name.starts_with("nvidia-cuda-mps") && process.environment().is_none_or(is_foreign)
}
