//! Sharing a pool of cores among ranks whose GPUs are known: `quota` settles how many cores each rank gets and in which
//! NUMA nodes, and `pick` then chooses them.

mod allotment;
mod pick;
mod quota;

use super::group::GpuGroup;
use crate::model::{ByRank, Cores, Cpu, CpuIndex, CpuSet, Domain, IdVec, Node, NumaId, Request, Slot};

/// What one rank needs of a pool.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    /// The cores that it must have, near or not.
    pub least: usize,
    pub growth: Growth,
    pub one_numa: bool,
    pub smt: bool,
    /// Whether it chooses after the ranks with GPUs, and takes the cores that cost them least. CPU ranks do.
    pub yields: bool,
}

/// Which cores a rank gets beyond the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Growth {
    None,
    /// A share of those beside its GPUs.
    Near,
    /// A share of all.
    Anywhere,
}

impl Demand {
    /// `from_launcher` is the number of cores that the launcher was asked to give the rank.
    pub(crate) fn of(request: &Request, from_launcher: usize) -> Self {
        let &Request { cores, one_numa, smt, .. } = request;
        let (least, growth) = match cores {
            Some(Cores::Count(count)) => (count, Growth::None),
            Some(Cores::All) => (from_launcher, Growth::Anywhere),
            None => (from_launcher, Growth::Near),
        };
        let yields = request.is_cpu_rank() && growth == Growth::None;
        Self { least, growth, one_numa: one_numa && growth != Growth::Anywhere, smt, yields }
    }
}

/// One rank's part of a pool.
#[derive(Clone, Debug, Default)]
pub(crate) struct Share {
    pub cpus: CpuSet,
    /// Whether it has far cores from `--cores all` or to even out shares, rather than for lack of near ones.
    pub has_extra_far_cores: bool,
}

#[derive(Clone)]
struct Core {
    /// Its granted threads.
    threads: CpuSet,
    /// Where ranks take turns on it, the thread for this turn.
    turn: Option<Cpu>,
    domain: Domain,
    /// Its L3 group's place in the node's list.
    l3: Option<usize>,
}

pub(crate) struct Pool<'a> {
    node: &'a Node,
    /// In the node's order, so a domain's cores are adjacent.
    slots: IdVec<Slot, Core>,
    domains: IdVec<Domain, Option<NumaId>>,
}

/// `cpus` less the site's reserved ones, if `wanted` cores remain without those.
pub(crate) fn usable(node: &Node, cpus: &CpuSet, wanted: usize) -> CpuSet {
    let unreserved = cpus - &node.reserved;
    if node.core_count(&unreserved) >= wanted { unreserved } else { cpus.clone() }
}

impl<'a> Pool<'a> {
    /// The [`usable`] cores of `cpus`.
    pub(crate) fn new(node: &'a Node, cpus: &CpuSet, wanted: usize) -> Self {
        let cpus = usable(node, cpus, wanted);
        let mut slots = Vec::new();
        let mut domains = Vec::new();
        let l3_index = CpuIndex::new(&node.l3);
        for threads in node.cores.iter().map(|core| core & &cpus) {
            let Some(first) = threads.first() else { continue };
            let numa = node.numa_of_cpu(first);
            if domains.last() != Some(&numa) {
                domains.push(numa);
            }
            let l3 = l3_index.of(first);
            slots.push(Core { threads, turn: None, domain: Domain(domains.len() - 1), l3 });
        }
        Self { node, slots: slots.into(), domains: domains.into() }
    }

    pub(crate) fn cores(&self) -> usize {
        self.slots.len()
    }

    /// The CPUs of each rank. Unless ranks outnumber the cores, the pool must have the least that they demand.
    pub(crate) fn share(self, gpus: &ByRank<GpuGroup>, demands: &ByRank<Demand>) -> ByRank<Share> {
        if self.slots.is_empty() {
            return ByRank::repeat(Share::default(), gpus.len());
        }
        if gpus.len() > self.cores() {
            let turns = gpus.len().div_ceil(self.cores());
            let gpus = gpus.map(|group| GpuGroup { l3_cpus: CpuSet::default(), ..group.clone() });
            let demands = demands.map(|&demand| Demand { least: 1, growth: Growth::None, ..demand });
            return self.in_turns(turns).share(&gpus, &demands);
        }
        let quotas = quota::settle(&self, gpus, demands);
        let mut shares = quotas.map(|quota| Share { has_extra_far_cores: quota.is_extra, ..Share::default() });
        for (core, owner) in self.slots.iter().zip(pick::owners(&self, gpus, &quotas)) {
            let Some(rank) = owner else { continue };
            let threads = if demands[rank].smt { usize::MAX } else { 1 };
            let cpus = &mut shares[rank].cpus;
            match core.turn {
                Some(thread) => cpus.insert(thread),
                None => core.threads.iter().take(threads).for_each(|cpu| cpus.insert(cpu)),
            }
        }
        shares
    }

    /// Each core `turns` times over, on a different hardware thread while it has one.
    fn in_turns(self, turns: usize) -> Self {
        let turn = |core: &Core, turn: usize| Core {
            turn: core.threads.iter().nth(turn % core.threads.len()),
            l3: None,
            ..core.clone()
        };
        let slots = self
            .by_domain()
            .flat_map(|cores| (0..turns).flat_map(move |n| cores.iter().map(move |core| turn(core, n))));
        Self { slots: slots.collect(), ..self }
    }

    fn by_domain(&self) -> impl Iterator<Item = &[Core]> {
        self.slots.chunk_by(|a, b| a.domain == b.domain)
    }

    fn are_in_one_socket(&self, a: Domain, b: Domain) -> bool {
        self.domains[a].zip(self.domains[b]).is_none_or(|(a, b)| self.node.are_in_one_socket(a, b))
    }

    /// Every domain, those of `home` first and then by distance from it.
    fn nearest_first(&self, home: &[Domain]) -> Vec<Domain> {
        let distance = |from, to| self.domains[from].zip(self.domains[to]).map(|(a, b)| self.node.distance(a, b));
        let mut domains: Vec<_> = self.domains.ids().collect();
        domains
            .sort_by_cached_key(|to| (!home.contains(to), home.iter().filter_map(|&from| distance(from, *to)).min()));
        domains
    }
}
