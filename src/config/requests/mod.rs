//! From the intent and the grant to the request of each rank. All of this is pure.
//!
//! [`requests`] makes them. Two needs of a program depend on what is learnt later, and give new requests from those:
//! [`indexed`] once the ranks have met, and [`threads`] once they have been planned.

pub(crate) mod indexed;
mod sizing;
#[cfg(test)]
mod tests;
pub(crate) mod threads;

pub(crate) use self::sizing::Sizing;
use super::cray_mpich::NumaPolicy;
use super::intent::{Intent, PlacementIntent};
use super::maps::{CpuMap, GpuMap};
use crate::model::{
    ByRank, Cores, CpuBind, Error, GlobalRank, GpuGrant, GpusPerRank, Grant, LocalRank, Node, Rank, Request, Result,
    Visibility, Warnings,
};
use crate::program::KnownProgram;

/// What the requests depend on, besides the intent.
pub(crate) struct Situation<'a> {
    pub program: &'a KnownProgram,
    pub node: &'a Node,
    pub rank: &'a Rank,
    pub grant: &'a Grant,
    /// As the variables and the site have it.
    pub numa_policy: NumaPolicy,
    pub company: Company<'a>,
    /// Whether this rank is alone on its node, while other nodes of the job have several.
    pub is_odd_one_out: bool,
}

/// Whom a rank is planned with.
#[derive(Clone, Copy)]
pub(crate) enum Company<'a> {
    /// The node's other ranks. `globals` are their numbers in the job, where those are known.
    NodesRanks { globals: Option<&'a ByRank<GlobalRank>> },
    /// Nobody. It will be alone on the GPUs that it claims.
    Nobody,
}

pub(crate) struct Requests {
    pub sizing: Sizing,
    pub by_rank: ByRank<Request>,
}

/// What a program's needs changed in the placement, for `plan` and `--report`.
#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
pub(crate) enum Adjustment {
    #[display("keeps all allocated CPUs and GPUs")]
    WholeGrant,
    #[display("gets all GPUs and cores")]
    AllGpus,
    #[display("keeps all {_0} GPUs")]
    KeptGpus(usize),
    #[display("gets {_0} GPUs")]
    Gpus(usize),
    #[display("sees all GPUs, ordered so that the index which each rank picks is its own GPU")]
    CommonList,
    #[display("gets more CPUs for its {_0} threads")]
    MoreCpus(usize),
}

/// The request of each rank that is to be planned.
pub(crate) fn requests(intent: &Intent, situation: &Situation<'_>, warnings: &mut Warnings) -> Result<Requests> {
    let sizing = Sizing::of(intent, situation, warnings);
    let (rank, globals) = match situation.company {
        Company::NodesRanks { globals } => (situation.rank.clone(), globals),
        Company::Nobody => (Rank { local: LocalRank(0), local_size: Some(1), ..situation.rank.clone() }, None),
    };
    let common = common_request(intent, &sizing, &rank);
    let ranks = count_ranks(&sizing, &common, &rank, &situation.grant.gpus)?;

    let request_of = |local: LocalRank| {
        let request = Request {
            listed_cpus: sizing.cpu_map.as_ref().map(|CpuMap(entries)| entries[local.0].clone()),
            listed_gpus: sizing.gpu_map.as_ref().map(|GpuMap(entries)| entries[local.0].clone()),
            ..common.clone()
        };
        let is_named = match &intent.placement.cpu_ranks {
            None => false,
            Some(list) if local.0 == rank.local.0 % ranks => {
                list.contains(rank.local, rank.global, rank.size).ok_or(Error::RankUnknown("--cpu-ranks"))?
            }
            // A neighbour whose number in the job is unknown counts as a GPU rank until the ranks have met.
            Some(list) => list.contains(local, globals.map(|globals| globals[local]), rank.size).unwrap_or(false),
        };
        let is_mapped_to_none = request.listed_gpus.as_ref().is_some_and(Vec::is_empty);
        if is_named || is_mapped_to_none || request.is_cpu_rank() {
            return Ok(without_gpu(&intent.placement, request));
        }
        Ok(request)
    };
    let by_rank = (0..ranks).map(LocalRank).map(request_of).collect::<Result<_>>()?;
    Ok(Requests { sizing, by_rank })
}

/// What every rank asks for, before the tables and `--cpu-ranks` tell them apart.
fn common_request(intent: &Intent, sizing: &Sizing, rank: &Rank) -> Request {
    let placement = &intent.placement;
    let one_numa = sizing.numa_policy.requires_one_numa();
    // A node's only rank that was told to take every GPU gets every core too.
    let takes_node = rank.local_size == Some(1) && sizing.gpus == Some(GpusPerRank::All) && !sizing.keeps_gpus;
    let shares_all_cores = (takes_node || sizing.keeps_cores) && !one_numa;
    Request {
        gpus: sizing.gpus,
        cores: sizing.cores.or(shares_all_cores.then_some(Cores::All)),
        keeps_cpus: placement.cpu_bind == CpuBind::Keep,
        smt: sizing.smt,
        one_numa,
        memory: placement.mem_bind.clone(),
        visible: if sizing.keeps_list { Visibility::Keep } else { placement.visible },
        is_visible_asked: placement.is_visible_asked(),
        keeps_gpu_order: intent.workers.is_some() || sizing.keeps_gpus,
        order: placement.order,
        ..Request::default()
    }
}

/// How many ranks to plan. Where the launcher does not say, there is one for each entry of a table or, without a table, as
/// many as the GPUs suffice for.
fn count_ranks(sizing: &Sizing, common: &Request, rank: &Rank, gpus: &GpuGrant) -> Result<usize> {
    let cpu_entries = sizing.cpu_map.as_ref().map(|map| map.0.len());
    let gpu_entries = sizing.gpu_map.as_ref().map(|map| map.0.len());
    let by_gpus = (gpus.visible.len() / common.gpu_count(gpus, None)).max(1);
    let ranks = rank.local_size.or(cpu_entries).or(gpu_entries).unwrap_or(by_gpus);

    let needed = ranks.max(rank.local.0 + 1);
    for (option, entries) in [("--cpu-map", cpu_entries), ("--gpu-map", gpu_entries)] {
        if let Some(entries) = entries
            && entries < needed
        {
            return Err(Error::ShortMap { option, entries, ranks: needed });
        }
    }
    Ok(ranks)
}

fn without_gpu(placement: &PlacementIntent, request: Request) -> Request {
    let cores = match (placement.cpu_rank_cores, request.cores) {
        (Some(count), _) => Cores::Count(count.get()),
        // Under `--gpus-per-rank 0` no rank of the program has a GPU, so `--cores` can only be meant for its CPU ranks.
        (None, Some(cores)) if request.is_cpu_rank() => cores,
        (None, _) => Cores::Count(1),
    };
    Request { gpus: Some(GpusPerRank::Count(0)), listed_gpus: None, cores: Some(cores), ..request }
}
