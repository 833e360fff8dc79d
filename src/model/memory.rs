//! Memory policies, and the choice of one for a rank.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::VariantNames;

use super::parse::{deserialize_by_parsing, serialize_by_display};
use super::{Error, Hardware, Result, text};
use crate::model::{CpuSet, NumaSet};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[derive(strum::VariantNames, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "kebab-case")]
pub(crate) enum MemoryPolicy {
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

/// `--mem-bind`: a policy, as in `preferred` or `preferred:2-3`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MemBind {
    pub policy: MemoryPolicy,
    /// The NUMA nodes named after the colon. Each rank uses those of them that are nearest to its CPUs. With `None`, a
    /// rank uses the NUMA nodes of its own CPUs.
    pub among: Option<NumaSet>,
}

impl FromStr for MemBind {
    type Err = String;
    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let (name, nodes) = text.split_once(':').map_or((text, None), |(name, nodes)| (name, Some(nodes)));
        let policy = name.parse().map_err(|_| text::unknown("policy", name, MemoryPolicy::VARIANTS))?;
        match nodes.map(str::parse::<NumaSet>).transpose()? {
            Some(_) if policy == MemoryPolicy::Local => Err("`local` takes no NUMA nodes. Give `preferred`".into()),
            Some(nodes) if nodes.is_empty() => Err(format!("name NUMA nodes after the colon, as in {policy}:2-3")),
            among => Ok(Self { policy, among }),
        }
    }
}

impl fmt::Display for MemBind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.policy)?;
        self.among.iter().try_for_each(|nodes| write!(f, ":{nodes}"))
    }
}

serialize_by_display!(MemBind);
deserialize_by_parsing!(MemBind);

/// A NUMA memory policy, and the NUMA nodes that it applies to.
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
    pub(crate) fn place(&self, node: &Hardware, from: &CpuSet, to: &CpuSet, asked: Option<&MemBind>) -> Memory {
        let Memory { policy, nodes } = &self.inherited;
        // An inherited binding moves with the rank, unless it is an interleave or names nodes without CPUs, such as HBM.
        let follows = matches!(policy, MemoryPolicy::Bind | MemoryPolicy::Preferred)
            && nodes.iter().all(|id| node.numa(id).is_some_and(|numa| !numa.cpus.is_empty()))
            && node.numa_of(from) != node.numa_of(to);
        if asked.is_none() && *policy != MemoryPolicy::Local && !follows {
            return self.inherited.clone();
        }
        let policy = asked.map_or(*policy, |asked| asked.policy);
        let nearest = match asked.and_then(|asked| asked.among.as_ref()) {
            Some(named) => nearest_among(node, to, &(named & &self.usable(node))),
            None => self.nearest(node, to),
        };
        // Kernels before 5.15 can prefer only one node.
        let nodes = if policy == MemoryPolicy::Preferred { nearest.first().into_iter().collect() } else { nearest };
        Memory { policy, nodes }
    }

    /// Fails if `--mem-bind` names a NUMA node that does not exist, or only ones that have no memory for this job.
    pub(crate) fn require(&self, node: &Hardware, asked: &MemBind) -> Result<()> {
        let Some(named) = &asked.among else { return Ok(()) };
        let usable = self.usable(node);
        if named.overlaps(&usable) && named.iter().all(|id| node.numa(id).is_some()) {
            return Ok(());
        }
        Err(Error::Usage(format!(
            "--mem-bind names NUMA nodes {named}, but those with memory for this job are [{usable}]. Choose among those"
        )))
    }

    /// The NUMA nodes that have memory and are allowed.
    fn usable(&self, node: &Hardware) -> NumaSet {
        let allowed = |id| self.allowed.as_ref().is_none_or(|allowed| allowed.contains(id));
        node.numa.iter().filter(|numa| numa.has_memory && allowed(numa.id)).map(|numa| numa.id).collect()
    }

    /// For each NUMA node of `cpus`, the nearest usable one.
    fn nearest(&self, node: &Hardware, cpus: &CpuSet) -> NumaSet {
        let (usable, homes) = (self.usable(node), node.numa_of(cpus));
        if homes.is_empty() {
            return usable;
        }
        homes.iter().filter_map(|home| usable.iter().min_by_key(|&id| node.distance(home, id))).collect()
    }
}

/// For each NUMA node of `cpus`, those of `named` that the firmware puts nearest. The ids tell nothing here, as nodes without
/// CPUs are numbered after all others.
fn nearest_among(node: &Hardware, cpus: &CpuSet, named: &NumaSet) -> NumaSet {
    let nearest_to = |home| {
        let least = named.iter().map(|id| node.distance(home, id).0).min();
        named.iter().filter(move |&id| Some(node.distance(home, id).0) == least)
    };
    let nearest: NumaSet = node.numa_of(cpus).iter().flat_map(nearest_to).collect();
    if nearest.is_empty() { named.clone() } else { nearest }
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
            (MemoryPolicy::Bind, "0", "16-47", Some("interleave"), "interleave:1-2"),
        ] {
            let grant = MemoryGrant { inherited: Memory { policy, nodes: set(inherited) }, ..MemoryGrant::default() };
            let asked = asked.map(|text: &str| text.parse().unwrap());
            assert_eq!(grant.place(&node, &set("0-15"), &set(to), asked.as_ref()).to_string(), expected);
        }
    }

    #[test]
    fn a_node_that_is_forbidden_or_empty_gives_way_to_the_nearest() {
        let mut node = four_numa_nodes();
        node.numa[2].has_memory = false;
        let grant = MemoryGrant { allowed: Some(set("0-2")), ..MemoryGrant::default() };
        assert_eq!(grant.place(&node, &set("0"), &set("32-63"), Some(&"bind".parse().unwrap())).to_string(), "bind:1");
    }
}
