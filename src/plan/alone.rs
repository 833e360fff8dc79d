//! Planning for a rank that knows only its own GPU list, or only its own mask.

use std::collections::BTreeMap;

use super::Planner;
use super::cores::{Demand, Growth, Pool, Share};
use super::cpus_first::{self, Cost};
use super::gpus_first::GpuChoice;
use super::group::{self, GpuGroup};
use crate::model::{
    ByRank, Code, CpuSet, GpuIndex, GpuKind, GpuSet, GpuSharing, GpusPerRank, IdVec, LocalRank, Node, Order, Request,
    Result, Scope, Visibility, Warnings,
};

/// The CPUs that a site may have declared beside a GPU in Slurm's gres.conf.
const AFFINITIES: [fn(&Node, GpuIndex) -> &CpuSet; 2] = [Node::numa_cpus, Node::l3_cpus];

impl Planner<'_> {
    /// GPUs from this rank's list. Neighbours that turn out to have the same list take different members of it.
    pub(super) fn by_local_rank(&self) -> Vec<GpuIndex> {
        if self.choice.each == self.choice.gpus.len() {
            return self.choice.gpus.clone();
        }
        let turn = if self.grant.gpus.sharing == GpuSharing::Owned { 0 } else { self.me.0 };
        self.choice.gpus.iter().copied().cycle().skip(turn * self.choice.each).take(self.choice.each).collect()
    }

    /// The cores for the owner of `gpus`. Every GPU has one owner, so the pool can be shared among the GPUs without
    /// knowing who owns which. `None` where that would not give each rank what it needs.
    pub(super) fn cores_of_owner(&self, gpus: &[GpuIndex]) -> Result<Option<Share>> {
        let node = self.node;
        if node.gpu_indices().any(|gpu| node.numa_cpus(gpu).is_empty() || node.gpu(gpu).kind == GpuKind::Mig) {
            return Ok(None);
        }
        // A rank cannot always tell the index of a GPU that it is denied, but all ranks know its address.
        let all = by_address(node, node.gpu_indices());
        let demand = self.demand();
        let least = demand.least.div_ceil(gpus.len());
        let pool = self.pool(all.len() * least)?;
        // Two GPUs' shares would span NUMA nodes where the launcher's mask did not.
        if pool.cores() < all.len() * least || demand.one_numa && gpus.len() > 1 {
            return Ok(None);
        }
        let groups = all.iter().map(|&gpu| GpuGroup::new(node, &[gpu])).collect();
        let shares = pool.share(&groups, &ByRank::repeat(Demand { least, ..demand }, all.len()));
        let mine = || all.iter().zip(shares.iter()).filter(|(gpu, _)| gpus.contains(gpu)).map(|(_, share)| share);
        let mut cpus = CpuSet::union(mine().map(|share| &share.cpus));
        if demand.growth == Growth::None {
            cpus = GpuGroup::default().nearest_cores(node, &cpus, demand.least, demand.smt);
        }
        Ok(Some(Share { cpus, has_extra_far_cores: mine().any(|share| share.has_extra_far_cores) }))
    }

    /// Under `--gpu-bind=closest`: works out from the masks which GPUs each rank sees, and matches them as all ranks do.
    pub(super) fn among_closest(&self, masks: &ByRank<CpuSet>) -> Vec<GpuIndex> {
        let (node, lists) = (self.node, self.closest_lists(masks));
        // The ranks that see each list. Those with the least choice come first.
        let mut ranks_by_list: BTreeMap<_, (&GpuSet, Vec<LocalRank>)> = BTreeMap::new();
        for (rank, list) in lists.entries().filter(|(_, list)| !list.is_empty()) {
            let first_rank = lists.iter().position(|other| other == list);
            ranks_by_list.entry((list.len(), first_rank)).or_insert((list, Vec::new())).1.push(rank);
        }
        let mut loads = IdVec::<GpuIndex, _>::repeat(0, node.gpus.len());
        for (list, ranks) in ranks_by_list.into_values() {
            let each = match self.request.gpus {
                Some(GpusPerRank::All) => (list.len() / ranks.len()).max(1),
                _ => self.choice.each.min(list.len()),
            };
            let groups = group::candidates(node, &by_address(node, list.iter()), each, ranks.len());
            let earlier: Vec<_> = groups.iter().map(|group| loads[group.gpus[0]]).collect();
            let their_masks: Vec<_> = ranks.iter().map(|&rank| masks[rank].clone()).collect();
            for (&rank, group) in ranks.iter().zip(cpus_first::assign(node, &their_masks, &groups, &earlier)) {
                if rank == self.me {
                    return group.gpus.clone();
                }
                for &gpu in &group.gpus {
                    loads[gpu] += 1;
                }
            }
        }
        self.by_local_rank()
    }

    /// The GPUs that Slurm shows each rank, by whichever kind of gres.conf explains this rank's own list.
    fn closest_lists(&self, masks: &ByRank<CpuSet>) -> ByRank<GpuSet> {
        let (node, mine) = (self.node, self.grant.gpus.set());
        let has_all = self.grant.gpus.on_node == Some(node.gpus.len());
        let step: GpuSet = if has_all { node.gpu_indices().collect() } else { mine.clone() };
        let predict = |affinity: fn(&Node, GpuIndex) -> &CpuSet| -> ByRank<GpuSet> {
            masks.map(|mask| step.iter().filter(|&gpu| affinity(node, gpu).overlaps(mask)).collect())
        };
        AFFINITIES.into_iter().map(predict).find(|lists| lists[self.me] == mine).unwrap_or_else(|| {
            // The site's table is coarser than either, so the ranks beside any of these GPUs see them all.
            let region = GpuGroup::new(node, &self.choice.gpus).numa_cpus;
            masks.map(|mask| if mask.overlaps(&region) { mine.clone() } else { GpuSet::default() })
        })
    }

    /// This rank's GPUs, when the other ranks' masks cannot be known.
    ///
    /// The GPU that the default plan gives this local rank collides with nobody, wherever the ranks sit. A rank
    /// forgoes it only if its mask begins another GPU's share of the cores, as in a list written to match the GPUs.
    pub(super) fn gpus_for_own_mask(&self, warnings: &mut Warnings) -> GpuGroup {
        let (node, grant) = (self.node, &self.grant.cpus);
        if self.choice.visibility == Visibility::All {
            return self.choice.spread(node, &grant.step, self.ranks)[self.me].clone();
        }
        // Launchers lay ranks along the CPUs, whatever order the site prefers.
        let by_rank = GpuChoice { order: Order::Cpu, ..self.choice.clone() }.spread(node, &grant.step, self.ranks)
            [self.me]
            .clone();
        let groups = self.choice.spread(node, &grant.step, self.ranks.max(self.choice.gpus.len() / self.choice.each));
        let demands = ByRank::repeat(Demand::of(&Request::default(), 1), groups.len());
        let shares =
            Pool::new(node, &grant.step, groups.len()).share(&groups, &demands).map(|share| share.cpus.clone());
        let own = node.whole_cores(&grant.own);
        let cost = |group| Cost::of(node, &own, group);
        // Its first or second core, as many sites leave the first to the system.
        let begins = |share: &CpuSet| share.iter().take(2).any(|cpu| own.contains(cpu));
        let begun = groups.iter().zip(shares.iter()).filter(|(_, share)| begins(share) && !self.is_packed(share.len()));
        let Some((group, share)) = begun.min_by_key(|(group, _)| (cost(group), **group != by_rank)) else {
            return by_rank;
        };
        let usable = &grant.step - &node.reserved;
        // Where equal shares tile the step and each rank fills one, no two ranks take the same.
        let is_sure = shares.len() == self.ranks
            && shares.iter().all(|other| other.len() == share.len() && is_one_run(node, &usable, other))
            && share.len() * self.ranks == node.core_count(&usable)
            && own == node.whole_cores(share);
        if !is_sure {
            if cost(group) >= cost(&by_rank) {
                return by_rank;
            }
            let message = format!(
                "gpurun cannot see which CPUs the launcher gave the other ranks, so local rank {} took the GPU nearest \
                 to its CPUs ({}), and another rank may have taken the same GPU. Pass the CPU list to gpurun with \
                 --cpu-map instead of to the launcher",
                self.problem.rank.local, grant.own
            );
            warnings.add(Code::GpuUnproven, Scope::Rank, message);
        }
        group.clone()
    }

    /// Whether this rank sits where it would if ranks were laid in order, closer together than `spacing` cores.
    /// They then crowd the first GPUs, and nearness would put several on each.
    fn is_packed(&self, spacing: usize) -> bool {
        let grant = &self.grant.cpus;
        let step = self.node.cores.iter().filter(|core| core.overlaps(&grant.step));
        let before = step.take_while(|core| !core.overlaps(&grant.own)).count();
        let width = self.node.core_count(&grant.own);
        // With or without a core for the system before each rank.
        let places = |stride: usize| self.me.0 * stride..=self.me.0 * stride + 1;
        self.me.0 > 0 && (width..spacing.min(width + 2)).any(|stride| places(stride).contains(&before))
    }
}

fn by_address(node: &Node, gpus: impl Iterator<Item = GpuIndex>) -> Vec<GpuIndex> {
    let mut gpus: Vec<_> = gpus.collect();
    gpus.sort_by_key(|&gpu| node.pci(gpu));
    gpus
}

/// Whether no other `usable` core lies between those of `share`.
fn is_one_run(node: &Node, usable: &CpuSet, share: &CpuSet) -> bool {
    let cores = node.cores.iter().filter(|core| core.overlaps(usable));
    cores.skip_while(|core| !core.overlaps(share)).take_while(|core| core.overlaps(share)).count() == share.len()
}
