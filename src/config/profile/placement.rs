//! The keys of a profile's `[placement]` table, and the choices that they make.

use serde::{Deserialize, Deserializer};

use crate::config::intent::{Choices, PlacementChoices, SharingChoices, WatchChoices};
use crate::config::maps::{CpuMap, GpuMap};
use crate::config::template::Template;
use crate::model::parse::Seconds;
use crate::model::{
    AmdSelect, ClaimTimeout, Cores, Cpu, CpuBind, GpusPerRank, LocalRank, Meet, MemBind, MemorySize, OnStall, Order,
    RankList, Size, Vendor, Visibility,
};

/// Each is named for its option. They are listed flat because `serde(flatten)` would lose the lines of errors.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table of options")]
struct PlacementKeys {
    visible: Option<Visibility>,
    gpus_per_rank: Option<GpusPerRank>,
    cores: Option<Cores>,
    smt: Option<bool>,
    order: Option<Order>,
    cpu_bind: Option<CpuBind>,
    mem_bind: Option<MemBind>,
    gpu_map: Option<GpuMap>,
    cpu_map: Option<CpuMap>,
    cpu_ranks: Option<RankList>,
    cpu_rank_cores: Option<Size<Cpu>>,
    meet: Option<Meet>,
    meet_timeout: Option<Seconds>,
    claim: Option<bool>,
    claims_per_gpu: Option<Size<LocalRank>>,
    claim_memory: Option<MemorySize>,
    claim_timeout: Option<ClaimTimeout>,
    mps: Option<bool>,
    watch: Option<bool>,
    watch_interval: Option<Seconds>,
    watch_log: Option<Template>,
    stall_file: Option<Template>,
    stall_timeout: Option<Seconds>,
    on_stall: Option<OnStall>,
    vendor: Option<Vendor>,
    amd_select: Option<AmdSelect>,
    workers: Option<bool>,
}

impl<'de> Deserialize<'de> for Choices {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let keys = PlacementKeys::deserialize(deserializer)?;
        let placement = PlacementChoices {
            visible: keys.visible.into(),
            gpus_per_rank: keys.gpus_per_rank.into(),
            cores: keys.cores.into(),
            smt: keys.smt.into(),
            order: keys.order.into(),
            cpu_bind: keys.cpu_bind.into(),
            mem_bind: keys.mem_bind.into(),
            gpu_map: keys.gpu_map.into(),
            cpu_map: keys.cpu_map.into(),
            cpu_ranks: keys.cpu_ranks.into(),
            cpu_rank_cores: keys.cpu_rank_cores.into(),
            mps: keys.mps.into(),
            vendor: keys.vendor.into(),
            amd_select: keys.amd_select.into(),
            ..PlacementChoices::default()
        };
        let sharing = SharingChoices {
            meet: keys.meet,
            meet_timeout: keys.meet_timeout,
            claim: keys.claim,
            claims_per_gpu: keys.claims_per_gpu,
            claim_memory: keys.claim_memory,
            claim_timeout: keys.claim_timeout,
        };
        let watch = WatchChoices {
            watch: keys.watch,
            interval: keys.watch_interval,
            log: keys.watch_log,
            stall_file: keys.stall_file,
            stall_timeout: keys.stall_timeout,
            on_stall: keys.on_stall,
        };
        Ok(Self { placement, sharing, watch, starts_workers: keys.workers, ..Self::default() })
    }
}
