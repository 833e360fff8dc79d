//! Memory policies, and the choice of one for a rank.

use serde::{Deserialize, Serialize};

use super::Hardware;
use crate::model::{CpuSet, NumaSet};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[derive(strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "kebab-case")]
pub enum MemoryPolicy {
    /// The kernel's first touch
    #[default]
    Local,
    /// The rank's NUMA node, then any other
    Preferred,
    /// The rank's NUMA nodes and no other
    Bind,
    /// Round the rank's NUMA nodes, page by page
    Interleave,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Display)]
#[display("{policy}:{nodes}")]
pub(crate) struct Memory {
    pub policy: MemoryPolicy,
    pub nodes: NumaSet,
}

impl Memory {
    /// Compares policies, ignoring `nodes` for `Local`.
    pub(crate) fn is_same_policy(&self, other: &Self) -> bool {
        self.policy == other.policy && (self.policy == MemoryPolicy::Local || self.nodes == other.nodes)
    }
}

/// A policy as `get_mempolicy` reports it. It tells apart what [`MemoryPolicy`] does not, such as weighted interleave.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct KernelMode(pub i32);

/// The memory policy and the NUMA nodes that this process inherited.
#[derive(Clone, Debug, Default)]
pub(crate) struct MemoryGrant {
    pub inherited: Memory,
    pub inherited_mode: Option<KernelMode>,
    /// The nodes of the cpuset; `None` where nothing is known to be forbidden.
    pub allowed: Option<NumaSet>,
}

impl MemoryGrant {
    /// The memory policy for a rank that the launcher started on the CPUs `from`, and that will run on `to`.
    pub(crate) fn place(&self, node: &Hardware, from: &CpuSet, to: &CpuSet, asked: Option<MemoryPolicy>) -> Memory {
        let Memory { policy, nodes } = &self.inherited;
        // An inherited binding moves with the rank, unless it is an interleave or names nodes without CPUs, such as HBM.
        let follows = matches!(policy, MemoryPolicy::Bind | MemoryPolicy::Preferred)
            && nodes.iter().all(|id| node.numa(id).is_some_and(|numa| !numa.cpus.is_empty()))
            && node.numa_of(from) != node.numa_of(to);
        if asked.is_none() && *policy != MemoryPolicy::Local && !follows {
            return self.inherited.clone();
        }
        let policy = asked.unwrap_or(*policy);
        let nearest = self.nearest(node, to);
        // Kernels before 5.15 can prefer only one node.
        let nodes = if policy == MemoryPolicy::Preferred { nearest.first().into_iter().collect() } else { nearest };
        Memory { policy, nodes }
    }

    /// For each NUMA node of `cpus`, the nearest one that has memory and is allowed.
    fn nearest(&self, node: &Hardware, cpus: &CpuSet) -> NumaSet {
        let allowed = |id| self.allowed.as_ref().is_none_or(|allowed| allowed.contains(id));
        let usable = node.numa.iter().filter(|numa| numa.has_memory && allowed(numa.id)).map(|numa| numa.id);
        let homes = node.numa_of(cpus);
        if homes.is_empty() {
            return usable.collect();
        }
        homes.iter().filter_map(|home| usable.clone().min_by_key(|&id| node.distance(home, id))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{four_numa_nodes, set};

    #[test]
    fn a_binding_follows_a_rank_that_moves_and_other_policies_stay() {
        let node = four_numa_nodes();
        for (policy, inherited, to, asked, expected) in [
            (MemoryPolicy::Local, "", "48-63", None, "local:3"),
            (MemoryPolicy::Bind, "0", "48-63", None, "bind:3"),
            (MemoryPolicy::Bind, "2", "0-7", None, "bind:2"),
            (MemoryPolicy::Preferred, "0", "16-47", None, "preferred:1"),
            (MemoryPolicy::Interleave, "0-3", "48-63", None, "interleave:0-3"),
            (MemoryPolicy::Bind, "0", "16-47", Some(MemoryPolicy::Interleave), "interleave:1-2"),
        ] {
            let grant = MemoryGrant { inherited: Memory { policy, nodes: set(inherited) }, ..MemoryGrant::default() };
            assert_eq!(grant.place(&node, &set("0-15"), &set(to), asked).to_string(), expected);
        }
    }

    #[test]
    fn a_node_that_is_forbidden_or_empty_gives_way_to_the_nearest() {
        let mut node = four_numa_nodes();
        node.numa[2].has_memory = false;
        let grant = MemoryGrant { allowed: Some(set("0-2")), ..MemoryGrant::default() };
        assert_eq!(grant.place(&node, &set("0"), &set("32-63"), Some(MemoryPolicy::Bind)).to_string(), "bind:1");
    }
}
