//! Which free GPUs a claim takes, and the cores that go with them.

use super::cores::{Demand, Growth, Pool};
use super::group::{GpuGroup, in_cpu_order};
use crate::model::text::count;
use crate::model::{
    ByRank, Code, Cores, CpuSet, Error, GpuIndex, GpuShare, LocalRank, Node, Order, Part, Request, Result, Scope,
    Vacancy, Warnings,
};

/// How little a GPU suits a claim that starts from another. Each field outweighs all later ones.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, derive_more::Add, derive_more::Sum)]
struct Drawback {
    in_other_use: usize,
    holders: usize,
    numa_distance: u64,
    /// How many of the bridges above the first GPU are not above this one.
    bridges_apart: usize,
}

/// `wanted` of the vacancies, or all if they are fewer: on the emptiest GPUs, and then near each other.
pub(crate) fn choose(node: &Node, vacancies: &[Vacancy], wanted: usize) -> Vec<Part> {
    let numa = |vacancy: &Vacancy| node.numa_of(node.numa_cpus(vacancy.part.gpu));
    let bridges = |vacancy: &Vacancy| &node.gpu(vacancy.part.gpu).attachment.bridges;
    let around = |first: &Vacancy| {
        let drawback = |other: &Vacancy| Drawback {
            in_other_use: other.is_in_other_use.into(),
            holders: other.holders,
            numa_distance: if wanted > 1 { node.separation(&numa(first), &numa(other)).into() } else { 0 },
            bridges_apart: bridges(first).len()
                - bridges(first).iter().zip(bridges(other)).take_while(|(a, b)| a == b).count(),
        };
        let mut group: Vec<_> = vacancies.iter().map(|other| (drawback(other), other.part)).collect();
        group.sort_by_key(|&(drawback, _)| drawback);
        group.truncate(wanted);
        group
    };
    let total = |group: &Vec<(Drawback, Part)>| group.iter().map(|&(drawback, _)| drawback).sum::<Drawback>();
    vacancies.iter().map(around).min_by_key(total).into_iter().flatten().map(|(_, part)| part).collect()
}

/// What each of so many `tasks` takes if they all start on an idle node. Those that must wait take what the first ones leave
/// when they end. The list is in the order of `request`, as a plan's ranks are.
pub(crate) fn on_an_empty_node(
    node: &Node,
    granted: &[GpuIndex],
    parts_each: usize,
    (request, wanted): (&Request, usize),
    tasks: usize,
) -> Vec<Vec<Part>> {
    let mut running: Vec<Vec<Part>> = Vec::new();
    while running.len() < tasks {
        let vacancy = |&gpu: &GpuIndex| {
            let holders = running.iter().flatten().filter(|part| part.gpu == gpu).count();
            (holders < parts_each).then_some(Vacancy {
                part: Part { gpu, number: holders },
                holders,
                is_in_other_use: false,
            })
        };
        let vacancies: Vec<_> = granted.iter().filter_map(vacancy).collect();
        if vacancies.len() < wanted {
            break;
        }
        running.push(choose(node, &vacancies, wanted));
    }
    let order = if request.order == Order::Cpu { in_cpu_order(node, granted) } else { granted.into() };
    running.sort_by_key(|parts| order.iter().position(|&gpu| gpu == parts[0].gpu));
    running.into_iter().cycle().take(tasks).collect()
}

/// A pool, shared out among all parts of the granted GPUs. Every task with the same grant finds the same shares.
pub(crate) struct Shares {
    gpus: Vec<GpuIndex>,
    parts_each: usize,
    cpus: ByRank<CpuSet>,
}

impl Shares {
    /// `request` is that of a task which claims `wanted` GPUs.
    pub(crate) fn new(
        node: &Node,
        pool: &CpuSet,
        granted: &[GpuIndex],
        parts_each: usize,
        (request, wanted): (&Request, usize),
        warnings: &mut Warnings,
    ) -> Result<Self> {
        let mut gpus = granted.to_vec();
        gpus.sort_unstable();
        let (gpus, demand) = (in_cpu_order(node, &gpus), Demand::of(request, 1));
        let (parts, least) = (gpus.len() * parts_each, demand.least.div_ceil(wanted));
        let cores = Pool::new(node, pool, parts * least);
        if let Some(Cores::Count(each)) = request.cores.filter(|_| least > 1 && parts * least > cores.cores()) {
            return Err(Error::TooFewCores { each, ranks: parts / wanted, cores: cores.cores(), grant: pool.clone() });
        }
        if parts > cores.cores() * wanted {
            let message = format!(
                "up to {} may share {} (CPUs {pool}). Lower --claims-per-gpu, or ask for more cores",
                count(parts / wanted, "task"),
                count(cores.cores(), "core")
            );
            warnings.add(Code::CoresOversubscribed, Scope::Rank, message);
        }
        let groups =
            gpus.iter().flat_map(|&gpu| std::iter::repeat_n(GpuGroup::new(node, &[gpu]), parts_each)).collect();
        let shares = cores.share(&groups, &ByRank::repeat(Demand { least, ..demand }, parts));
        Ok(Self { gpus, parts_each, cpus: shares.map(|share| share.cpus.clone()) })
    }

    /// The cores of `parts` that are each a `share` of a GPU. `total` gives a GPU's memory in MiB, where that is known.
    pub(crate) fn of(
        &self,
        node: &Node,
        parts: &[Part],
        request: &Request,
        (share, total): (GpuShare, &dyn Fn(GpuIndex) -> Option<usize>),
    ) -> CpuSet {
        let of_part = |part: &Part| {
            let first = self.gpus.iter().position(|&gpu| gpu == part.gpu)? * self.parts_each;
            Some(match (share, total(part.gpu)) {
                (GpuShare::OneOf(_), _) => self.cpus[LocalRank(first + part.number)].clone(),
                (GpuShare::Mebibytes(size), Some(total)) if request.cores.is_none() => {
                    in_proportion(node, &self.cpus[LocalRank(first)], part.number..part.number + size, total)
                }
                (GpuShare::Mebibytes(_), _) => self.cpus[LocalRank(first)].clone(),
            })
        };
        let cpus = CpuSet::union(&Vec::from_iter(parts.iter().filter_map(of_part)));
        match Demand::of(request, 1) {
            Demand { growth: Growth::None, least, smt, .. } => {
                GpuGroup::default().nearest_cores(node, &cpus, least, smt)
            }
            _ => cpus,
        }
    }
}

/// That stretch of the cores of `cpus` which `range` is of `total`, and at least one core.
fn in_proportion(node: &Node, cpus: &CpuSet, range: std::ops::Range<usize>, total: usize) -> CpuSet {
    let cores: Vec<_> = node.cores.iter().map(|core| core & cpus).filter(|core| !core.is_empty()).collect();
    let place = |amount: usize| amount * cores.len() / total.max(1);
    let count = (place(range.end) - place(range.start)).max(1);
    CpuSet::union(cores.iter().cycle().skip(place(range.start) % cores.len().max(1)).take(count))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{four_numa_nodes, node_of, set};

    #[test]
    fn a_claim_by_memory_gets_the_same_stretch_of_its_gpus_cores() {
        let node = node_of(&four_numa_nodes());
        for (mebibytes, cpus) in [(0..1000, "16-31"), (250..500, "20-23"), (500..510, "24"), (1000..1250, "16-19")] {
            assert_eq!(in_proportion(&node, &set("16-31"), mebibytes, 1000), set(cpus));
        }
    }
}
