//! The options of a placement, as a profile's `[placement]` or the command line gives them.

use serde::Deserialize;

use super::maps::{CpuMap, GpuMap};
use super::template::Template;
use crate::model::parse::Seconds;
use crate::model::{
    AmdSelect, ClaimTimeout, Cores, Cpu, CpuBind, GpuShare, GpusPerRank, LocalRank, Meet, MemBind, MemorySize, OnStall,
    Order, RankList, Size, Vendor, Visibility,
};

macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)+) => {
        /// docs/options.md describes each. `None` leaves the choice to a weaker source, and in the end to the default.
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(deny_unknown_fields, rename_all = "kebab-case")]
        pub(crate) struct PlacementOptions {
            $($(#[$doc])* pub $name: Option<$type>,)+
        }

        impl PlacementOptions {
            /// These choices, and `weaker`'s where these are silent.
            pub(crate) fn or(self, weaker: Self) -> Self {
                Self { $($name: self.$name.or(weaker.$name),)+ }
            }
        }
    };
}

options! {
    visible: Visibility,
    gpus_per_rank: GpusPerRank,
    cores: Cores,
    smt: bool,
    order: Order,
    cpu_bind: CpuBind,
    mem_bind: MemBind,
    gpu_map: GpuMap,
    cpu_map: CpuMap,
    cpu_ranks: RankList,
    cpu_rank_cores: Size<Cpu>,
    meet: Meet,
    meet_timeout: Seconds,
    claim: bool,
    claims_per_gpu: Size<LocalRank>,
    claim_memory: MemorySize,
    claim_timeout: ClaimTimeout,
    mps: bool,
    watch: bool,
    watch_interval: Seconds,
    watch_log: Template,
    stall_file: Template,
    stall_timeout: Seconds,
    on_stall: OnStall,
    vendor: Vendor,
    amd_select: AmdSelect,
    /// Whether the program starts workers of its own. The set `workers` says so.
    workers: bool,
    /// Whether the program's ranks index into one list of GPUs. Only the table of programs says so.
    #[serde(skip)]
    indexes_list: bool,
}

impl PlacementOptions {
    /// `picks_by_rank` says that the launcher's programs choose their GPU by their local rank.
    pub(crate) fn visibility(&self, picks_by_rank: bool) -> Visibility {
        self.visible.unwrap_or(if picks_by_rank || self.indexes_list == Some(true) {
            Visibility::All
        } else {
            Visibility::Own
        })
    }

    pub(crate) fn has_cpu_ranks(&self) -> bool {
        self.cpu_ranks.is_some()
            || self.gpus_per_rank == Some(GpusPerRank::Count(0))
            || self.gpu_map.as_ref().is_some_and(|map| map.0.iter().any(Vec::is_empty))
    }

    pub(crate) fn claims(&self) -> bool {
        self.claim.unwrap_or(self.claim_memory.is_some())
    }

    /// How many tasks may share a GPU. It is 1 without `--claim`, and for a claim by memory.
    pub(crate) fn parts_per_gpu(&self) -> usize {
        self.claims_per_gpu.filter(|_| self.claims() && self.claim_memory.is_none()).map_or(1, Size::get)
    }

    pub(crate) fn gpu_share(&self) -> GpuShare {
        self.claim_memory.map_or(GpuShare::OneOf(self.parts_per_gpu()), |size| GpuShare::Mebibytes(size.mebibytes))
    }

    /// How many GPUs each rank takes, when deciding how many ranks to start.
    pub(crate) fn gpus_each(&self) -> usize {
        if let Some(GpusPerRank::Count(each @ 1..)) = self.gpus_per_rank { each } else { 1 }
    }
}
