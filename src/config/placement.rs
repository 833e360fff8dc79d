//! The options of a placement, as a profile's `[placement]` or the command line gives them.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use crate::model::parse::{Seconds, deserialize_by_parsing};
use crate::model::{
    AmdSelect, ClaimTimeout, Cores, Cpu, CpuBind, CpuSet, GpuIndex, GpuSet, GpusPerRank, Id, LocalRank, Meet,
    MemoryPolicy, Order, RankList, Size, Vendor, Visibility,
};

/// docs/options.md describes each. `None` leaves the choice to a weaker source, and in the end to the default.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct PlacementOptions {
    pub visible: Option<Visibility>,
    pub gpus_per_rank: Option<GpusPerRank>,
    pub cores: Option<Cores>,
    pub smt: Option<bool>,
    pub order: Option<Order>,
    pub cpu_bind: Option<CpuBind>,
    pub mem_bind: Option<MemoryPolicy>,
    pub gpu_map: Option<GpuMap>,
    pub cpu_map: Option<CpuMap>,
    pub cpu_ranks: Option<RankList>,
    pub cpu_rank_cores: Option<Size<Cpu>>,
    pub meet: Option<Meet>,
    pub meet_timeout: Option<Seconds>,
    pub claim: Option<bool>,
    pub claims_per_gpu: Option<Size<LocalRank>>,
    pub claim_timeout: Option<ClaimTimeout>,
    pub mps: Option<bool>,
    pub vendor: Option<Vendor>,
    pub amd_select: Option<AmdSelect>,
    /// Whether the program starts workers of its own. The set `workers` says so.
    pub workers: Option<bool>,
}

impl PlacementOptions {
    /// `picks_by_rank` says that the launcher's programs choose their GPU by their local rank.
    pub(crate) fn visibility(&self, picks_by_rank: bool) -> Visibility {
        self.visible.unwrap_or(if picks_by_rank { Visibility::All } else { Visibility::Own })
    }

    pub(crate) fn claims(&self) -> bool {
        self.claim == Some(true)
    }

    /// How many tasks may share a GPU. It is 1 without `--claim`.
    pub(crate) fn parts_per_gpu(&self) -> usize {
        self.claims_per_gpu.filter(|_| self.claims()).map_or(1, Size::get)
    }

    /// How many GPUs to reckon for each rank, when deciding how many ranks to start.
    pub(crate) fn gpus_each(&self) -> usize {
        if let Some(GpusPerRank::Count(each @ 1..)) = self.gpus_per_rank { each } else { 1 }
    }

    /// These choices, and `weaker`'s where these are silent.
    pub(crate) fn or(self, weaker: Self) -> Self {
        Self {
            visible: self.visible.or(weaker.visible),
            gpus_per_rank: self.gpus_per_rank.or(weaker.gpus_per_rank),
            cores: self.cores.or(weaker.cores),
            smt: self.smt.or(weaker.smt),
            order: self.order.or(weaker.order),
            cpu_bind: self.cpu_bind.or(weaker.cpu_bind),
            mem_bind: self.mem_bind.or(weaker.mem_bind),
            gpu_map: self.gpu_map.or(weaker.gpu_map),
            cpu_map: self.cpu_map.or(weaker.cpu_map),
            cpu_ranks: self.cpu_ranks.or(weaker.cpu_ranks),
            cpu_rank_cores: self.cpu_rank_cores.or(weaker.cpu_rank_cores),
            meet: self.meet.or(weaker.meet),
            meet_timeout: self.meet_timeout.or(weaker.meet_timeout),
            claim: self.claim.or(weaker.claim),
            claims_per_gpu: self.claims_per_gpu.or(weaker.claims_per_gpu),
            claim_timeout: self.claim_timeout.or(weaker.claim_timeout),
            mps: self.mps.or(weaker.mps),
            vendor: self.vendor.or(weaker.vendor),
            amd_select: self.amd_select.or(weaker.amd_select),
            workers: self.workers.or(weaker.workers),
        }
    }
}

fn table<T, E: fmt::Display>(
    text: &str,
    separator: char,
    entry: impl Fn(&str) -> Result<T, E>,
) -> Result<Vec<T>, String> {
    if text.split(separator).count() > LocalRank::LIMIT {
        return Err(format!("a table has at most {} entries", LocalRank::LIMIT));
    }
    let read = |(rank, text)| entry(text).map_err(|why| format!("the entry for local rank {rank}: {why}"));
    text.split(separator).enumerate().map(read).collect()
}

/// A CPU rank's entry is empty.
#[derive(Clone, Debug)]
pub(crate) struct GpuMap(pub Vec<Vec<GpuIndex>>);

impl FromStr for GpuMap {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let entry = |entry: &str| {
            if entry.trim() == "none" {
                return Ok(Vec::new());
            }
            let gpus = entry.split('+').map(str::parse).collect::<Result<Vec<GpuIndex>, _>>()?;
            let distinct = gpus.iter().copied().collect::<GpuSet>().len() == gpus.len();
            if distinct { Ok(gpus) } else { Err("it names a GPU twice".to_owned()) }
        };
        table(text, ',', entry).map(Self)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct CpuMap(pub Vec<CpuSet>);

impl FromStr for CpuMap {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let entry =
            |entry: &str| Some(entry.parse::<CpuSet>()?).filter(|it| !it.is_empty()).ok_or("it is empty".to_owned());
        table(text, ':', entry).map(Self)
    }
}

deserialize_by_parsing!(GpuMap, CpuMap);
