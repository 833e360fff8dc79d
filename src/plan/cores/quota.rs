//! How many cores each rank gets, and in which NUMA nodes.

use std::collections::BTreeMap;

use super::allotment::Allotment;
use super::{Demand, Growth, Pool};
use crate::model::{ByRank, Domain, LocalRank};
use crate::plan::group::GpuGroup;

/// A rank with less than this fraction of a like rank's cores is given far ones too.
const FAIR_FRACTION: usize = 4;

pub(super) struct Quota {
    /// The domains where its cores should lie.
    pub home: Vec<Domain>,
    /// How many cores it gets there, and how many in the nearest other domains.
    pub at_home: usize,
    pub away: usize,
    /// Whether those away are more than it needs.
    pub is_extra: bool,
}

impl Quota {
    fn cores(&self) -> usize {
        self.at_home + self.away
    }
}

pub(super) fn settle(pool: &Pool<'_>, gpus: &ByRank<GpuGroup>, demands: &ByRank<Demand>) -> ByRank<Quota> {
    let demands = with_equal_shares(pool, demands);
    let first = Allotment::settle(pool, gpus, &demands);
    let Some(fairer) = with_fair_floor(pool, &demands, &first) else { return first };
    let mut quotas = Allotment::settle(pool, gpus, &fairer);
    for rank in quotas.ids() {
        quotas[rank].is_extra |= first[rank].away == 0 && quotas[rank].away > 0;
    }
    quotas
}

/// Has the ranks that share all cores demand an equal share of what the others leave.
fn with_equal_shares(pool: &Pool<'_>, demands: &ByRank<Demand>) -> ByRank<Demand> {
    let equal = equal_share(pool, demands, |demand| demand.growth != Growth::None);
    let room = equal_share(pool, demands, |demand| demand.growth == Growth::Anywhere);
    demands.map(|&demand| match demand.growth {
        Growth::Anywhere => Demand { least: equal.min(room).max(demand.least.min(room)), ..demand },
        Growth::None | Growth::Near => demand,
    })
}

/// Higher demands, if `quotas` leave a rank with under a quarter of a like rank's cores.
fn with_fair_floor(pool: &Pool<'_>, demands: &ByRank<Demand>, quotas: &ByRank<Quota>) -> Option<ByRank<Demand>> {
    // A rank that must stay in one NUMA node cannot use far cores.
    let may_spread = |demand: &Demand| demand.growth == Growth::Near && !demand.one_numa;
    let poorest = quotas.ids().filter(|&rank| may_spread(&demands[rank])).min_by_key(|&rank| quotas[rank].cores())?;
    let is_alike = |demand: &Demand| may_spread(demand) && demand.least == demands[poorest].least;
    let most = quotas.entries().filter(|&(rank, _)| is_alike(&demands[rank])).map(|(_, quota)| quota.cores()).max()?;
    let floor = most.div_ceil(FAIR_FRACTION).min(equal_share(pool, demands, is_alike));
    let raised = |demand: &Demand| if is_alike(demand) { Demand { least: floor, ..*demand } } else { *demand };
    (quotas[poorest].cores() < floor).then(|| demands.map(raised))
}

/// The cores for each of the ranks that `shares`, once the others have their least.
fn equal_share(pool: &Pool<'_>, demands: &[Demand], shares: impl Fn(&Demand) -> bool) -> usize {
    let (sharing, others): (Vec<&Demand>, Vec<_>) = demands.iter().partition(|demand| shares(demand));
    pool.cores().saturating_sub(others.iter().map(|demand| demand.least).sum()) / sharing.len().max(1)
}

/// The `ranks` that have each home. Those with the least choice come first.
pub(super) fn by_home(
    quotas: &ByRank<Quota>,
    ranks: impl Iterator<Item = LocalRank>,
) -> Vec<(Vec<Domain>, Vec<LocalRank>)> {
    let mut ranks_by_home: BTreeMap<(usize, &[Domain]), Vec<LocalRank>> = BTreeMap::new();
    for rank in ranks {
        ranks_by_home.entry((quotas[rank].home.len(), &quotas[rank].home)).or_default().push(rank);
    }
    ranks_by_home.into_iter().map(|((_, home), ranks)| (home.to_vec(), ranks)).collect()
}
