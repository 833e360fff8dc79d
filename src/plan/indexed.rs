//! The one GPU list for ranks whose program decides which entries each takes.

use super::cpus_first;
use super::gpus_first::GpuChoice;
use super::group::GpuGroup;
use crate::model::{ByRank, CpuControl, CpuSet, GpuIndex, Grant, Node, Ordinal, Request, Vendor, Visibility};

/// Every granted GPU once, in an order that lets each rank be near those at the indices that it has `taken`.
pub(crate) fn list(node: &Node, grant: &Grant, request: &Request, taken: &ByRank<Vec<Ordinal>>) -> Vec<GpuIndex> {
    let granted = grant.gpus.list();
    let users =
        |index: usize| taken.entries().filter(move |(_, own)| own.contains(&Ordinal(index))).map(|(rank, _)| rank);
    let used: Vec<_> = (0..granted.len()).filter(|&index| users(index).next().is_some()).collect();
    // Where all ranks name the same GPUs, the user means those very ones, and no order would bring any rank nearer.
    let is_fixed = taken.len() > 1 && taken.windows(2).all(|pair| pair[0] == pair[1]);
    if is_fixed
        || used.is_empty()
        || request.visible == Visibility::Keep
        || !node.vendor().is_none_or(Vendor::keeps_order)
    {
        return granted;
    }
    let stays = request.keeps_cpus || grant.cpus.control != CpuControl::Pool;
    let chosen: Vec<GpuIndex> = match grant.cpus.masks.as_ref().filter(|_| stays) {
        Some(masks) => {
            let masks: Vec<_> =
                used.iter().map(|&index| CpuSet::union(users(index).map(|rank| &masks[rank]))).collect();
            let groups: Vec<_> = granted.iter().map(|&gpu| GpuGroup::new(node, &[gpu])).collect();
            cpus_first::assign(node, &masks, &groups, &vec![0; groups.len()]).iter().map(|it| it.gpus[0]).collect()
        }
        None => {
            let gpus = granted.clone();
            let order = request.order;
            let visibility = Visibility::Own;
            let choice = GpuChoice { gpus, each: 1, order, visibility, least_cores: 1 };
            choice.spread(node, &grant.cpus.step, used.len()).iter().map(|it| it.gpus[0]).collect()
        }
    };
    let mut unused = granted.iter().copied().filter(|gpu| !chosen.contains(gpu));
    let entry = |index| used.iter().position(|&it| it == index).map(|place| chosen[place]).or_else(|| unused.next());
    (0..granted.len()).filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::text::join;
    use crate::model::{CpuGrant, GpuGrant, VisibleGpu};
    use crate::testing::{four_numa_nodes, node_of};

    #[test]
    fn the_list_is_reordered_unless_several_ranks_all_name_the_same_gpus() {
        let node = node_of(&four_numa_nodes());
        let list_for = |indices: &[usize]| {
            let visible = node.gpu_indices().map(|gpu| VisibleGpu { gpu, name: gpu.to_string() }).collect();
            let cpus = CpuGrant::pool(node.cpus(), Some(indices.len()));
            let grant = Grant::new(cpus, GpuGrant { visible, ..GpuGrant::default() }, None);
            let taken = indices.iter().map(|&index| vec![Ordinal(index)]).collect();
            join(list(&node, &grant, &Request::default(), &taken), ",")
        };
        assert_eq!(list_for(&[0, 1]), "3,1,0,2");
        assert_eq!(list_for(&[1]), "0,3,1,2");
        assert_eq!(list_for(&[1, 1]), "0,1,2,3");
    }
}
