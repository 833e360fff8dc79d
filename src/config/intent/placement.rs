//! Which GPUs, cores and memory a rank is to have. docs/reference/options.md describes each choice that is also an option.

use super::{Choice, Decided, Source, Sources};
use crate::config::maps::{CpuMap, GpuMap};
use crate::model::{AmdSelect, Cores, Cpu, CpuBind, GpusPerRank, MemBind, Order, RankList, Size, Vendor, Visibility};

#[derive(Clone, Debug, Default)]
pub(crate) struct PlacementChoices {
    pub visible: Choice<Visibility>,
    pub gpus_per_rank: Choice<GpusPerRank>,
    pub cores: Choice<Cores>,
    pub smt: Choice<bool>,
    pub order: Choice<Order>,
    pub cpu_bind: Choice<CpuBind>,
    pub mem_bind: Choice<MemBind>,
    pub gpu_map: Choice<GpuMap>,
    pub cpu_map: Choice<CpuMap>,
    pub cpu_ranks: Choice<RankList>,
    pub cpu_rank_cores: Choice<Size<Cpu>>,
    pub mps: Choice<bool>,
    pub vendor: Choice<Vendor>,
    pub amd_select: Choice<AmdSelect>,
    pub indexes_list: Choice<bool>,
    pub fit: Choice<Fit>,
}

/// How the numbers of GPUs and cores are fitted to the grant, once that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Fit {
    /// They stay as they were chosen.
    #[default]
    AsChosen,
    /// A rank gets the GPUs that the program drives or may drive, and CPUs for the threads that it may run.
    ToProgram,
    /// The ranks lose nothing that the launcher granted.
    WholeGrant,
}

impl PlacementChoices {
    pub(super) fn or(self, weaker: Self) -> Self {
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
            mps: self.mps.or(weaker.mps),
            vendor: self.vendor.or(weaker.vendor),
            amd_select: self.amd_select.or(weaker.amd_select),
            indexes_list: self.indexes_list.or(weaker.indexes_list),
            fit: self.fit.or(weaker.fit),
        }
    }

    /// Whether this source says how many GPUs a rank gets, or which.
    pub(super) fn chooses_gpus(&self) -> bool {
        !self.gpus_per_rank.is_open() || !self.gpu_map.is_open()
    }
}

/// The placement options after all sources have been combined. Most fields are named for their option, as `gpu_map` is
/// for `--gpu-map`. A `Decided` field also records which source set it.
#[derive(Debug)]
pub(crate) struct PlacementIntent {
    pub visible: Visibility,
    pub visible_source: Source,
    pub gpus_per_rank: Decided<GpusPerRank>,
    pub cores: Decided<Cores>,
    pub smt: Decided<bool>,
    pub order: Order,
    pub cpu_bind: CpuBind,
    pub mem_bind: Option<MemBind>,
    pub gpu_map: Decided<GpuMap>,
    pub cpu_map: Decided<CpuMap>,
    pub cpu_ranks: Option<RankList>,
    pub cpu_rank_cores: Option<Size<Cpu>>,
    pub mps: bool,
    /// `None` leaves it to the node and the program's libraries.
    pub vendor: Option<Vendor>,
    pub amd_select: AmdSelect,
    /// Whether the program's ranks pick their GPUs by index from one list, whose order gpurun then chooses.
    pub indexes_list: bool,
    pub fit: Fit,
}

impl PlacementIntent {
    pub(super) fn of(sources: &Sources) -> Self {
        let visible = sources.decide(|it| &it.visible);
        Self {
            visible: visible.value.unwrap_or_default(),
            visible_source: visible.source,
            gpus_per_rank: sources.decide(|it| &it.gpus_per_rank),
            cores: sources.decide(|it| &it.cores),
            smt: sources.decide(|it| &it.smt),
            order: sources.decide(|it| &it.order).value.unwrap_or_default(),
            cpu_bind: sources.decide(|it| &it.cpu_bind).value.unwrap_or(CpuBind::Auto),
            mem_bind: sources.decide(|it| &it.mem_bind).value,
            gpu_map: sources.decide(|it| &it.gpu_map),
            cpu_map: sources.decide(|it| &it.cpu_map),
            cpu_ranks: sources.decide(|it| &it.cpu_ranks).value,
            cpu_rank_cores: sources.decide(|it| &it.cpu_rank_cores).value,
            mps: sources.decide(|it| &it.mps).value.unwrap_or(false),
            vendor: sources.decide(|it| &it.vendor).value,
            amd_select: sources.decide(|it| &it.amd_select).value.unwrap_or(AmdSelect::Rocr),
            indexes_list: sources.decide(|it| &it.indexes_list).value.unwrap_or(false),
            fit: sources.decide(|it| &it.fit).value.unwrap_or_default(),
        }
    }

    /// Whether the user or the profile set `visible`. Only then does gpurun warn if it cannot be met.
    pub(crate) fn is_visible_asked(&self) -> bool {
        matches!(self.visible_source, Source::User | Source::Profile)
    }

    /// Whether some ranks are to get no GPU.
    pub(crate) fn has_cpu_ranks(&self) -> bool {
        self.cpu_ranks.is_some()
            || self.gpus_per_rank.value == Some(GpusPerRank::Count(0))
            || self.gpu_map.value.as_ref().is_some_and(|GpuMap(entries)| entries.iter().any(Vec::is_empty))
    }

    /// How many GPUs each rank takes, when deciding how many ranks to start.
    pub(super) fn gpus_each(&self) -> usize {
        self.gpus_per_rank.value.map_or(1, GpusPerRank::at_least_one)
    }
}
