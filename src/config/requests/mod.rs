//! From the options of a placement to the request of each rank.

use super::placement::PlacementOptions;
use crate::model::{
    ByRank, Cores, CpuBind, Error, GlobalRank, GpuGrant, GpusPerRank, LocalRank, Rank, Request, Result,
};

impl PlacementOptions {
    /// The request of each rank on the node. Where their number is unknown, there is one for each entry of a table or,
    /// without a table, for each rank that the GPUs suffice for. `globals` are the ranks' numbers in the job.
    pub(crate) fn requests(
        &self,
        rank: &Rank,
        gpus: &GpuGrant,
        one_numa: bool,
        globals: Option<&ByRank<GlobalRank>>,
    ) -> Result<ByRank<Request>> {
        let takes_node = rank.local_size == Some(1) && self.gpus_per_rank == Some(GpusPerRank::All) && !one_numa;
        let common = Request {
            gpus: self.gpus_per_rank,
            cores: self.cores.or(takes_node.then_some(Cores::All)),
            keeps_cpus: self.cpu_bind == Some(CpuBind::Keep),
            smt: self.smt.unwrap_or(false),
            one_numa,
            memory: self.mem_bind.clone(),
            visible: self.visibility(rank.device_variable.is_some()),
            is_visible_asked: self.visible.is_some(),
            keeps_gpu_order: self.workers == Some(true),
            order: self.order.unwrap_or_default(),
            ..Request::default()
        };
        let (cpu_map, gpu_map) = (self.cpu_map.as_ref().map(|map| &map.0), self.gpu_map.as_ref().map(|map| &map.0));
        let ranks = rank.local_size.or(cpu_map.map(Vec::len)).or(gpu_map.map(Vec::len));
        let ranks = ranks.unwrap_or_else(|| (gpus.visible.len() / common.gpu_count(gpus, None)).max(1));
        let needed = ranks.max(rank.local.0 + 1);
        for (option, entries) in [("--cpu-map", cpu_map.map(Vec::len)), ("--gpu-map", gpu_map.map(Vec::len))] {
            if let Some(entries) = entries.filter(|&entries| entries < needed) {
                return Err(Error::ShortMap { option, entries, ranks: needed });
            }
        }
        let request = |local: LocalRank| {
            let is_me = local.0 == rank.local.0 % ranks;
            let is_named = match &self.cpu_ranks {
                Some(list) if is_me => {
                    list.contains(rank.local, rank.global, rank.size).ok_or(Error::RankUnknown("--cpu-ranks"))?
                }
                Some(list) => list.contains(local, globals.map(|globals| globals[local]), rank.size).unwrap_or(false),
                None => false,
            };
            let request = Request {
                listed_cpus: cpu_map.map(|map| map[local.0].clone()),
                listed_gpus: gpu_map.map(|map| map[local.0].clone()),
                ..common.clone()
            };
            let is_cpu_rank =
                is_named || request.is_cpu_rank() || request.listed_gpus.as_ref().is_some_and(Vec::is_empty);
            Ok(if is_cpu_rank { self.without_gpu(request) } else { request })
        };
        (0..ranks).map(LocalRank).map(request).collect()
    }

    /// Under `--gpus-per-rank 0` no rank of the program has a GPU, so `--cores` can only be meant for its CPU ranks.
    fn without_gpu(&self, request: Request) -> Request {
        let cores = match (self.cpu_rank_cores, request.cores) {
            (Some(count), _) => Cores::Count(count.get()),
            (None, Some(cores)) if request.is_cpu_rank() => cores,
            (None, _) => Cores::Count(1),
        };
        Request { gpus: Some(GpusPerRank::Count(0)), listed_gpus: None, cores: Some(cores), ..request }
    }
}
