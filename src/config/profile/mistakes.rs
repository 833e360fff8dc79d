//! Settings of a profile that are valid but almost surely mistakes. Such a profile still loads, with a warning.

use super::Profile;
use crate::config::template::Template;
use crate::model::{CpuSet, Hardware};

const NIC_POLICIES: [&str; 5] = ["BLOCK", "ROUND-ROBIN", "NUMA", "GPU", "USER"];

/// Each is a sentence with its remedy.
pub(crate) fn of(profile: &Profile) -> Vec<String> {
    // Skip built-in profiles, which a test checks.
    if profile.layers.iter().all(|layer| layer.path.is_none()) {
        return Vec::new();
    }
    all(profile)
}

fn all(profile: &Profile) -> Vec<String> {
    let policy = profile.default_nic_policy.iter().filter(|policy| !NIC_POLICIES.contains(&policy.as_str()));
    let policy =
        policy.map(|policy| format!("`default-nic-policy` is {policy:?}. Write one of {}", NIC_POLICIES.join(", ")));
    let kinds = profile.kinds.iter().filter_map(|(name, kind)| {
        let mistake = if kind.has_negative_memory() {
            Some("a `memory-gib` is negative. Correct it".into())
        } else {
            of_numa(&kind.hardware())
        };
        mistake.map(|mistake| format!("in [node.{name}], {mistake}"))
    });
    let directories =
        profile.sets.values().chain([&profile.base]).flat_map(|set| set.mkdir.iter()).filter_map(of_directory);
    policy.chain(kinds).chain(directories).collect()
}

fn of_numa(node: &Hardware) -> Option<String> {
    let mut placed = CpuSet::default();
    let mut twice = CpuSet::default();
    for numa in &node.numa {
        twice = &twice | &(&placed & &numa.cpus);
        placed = &placed | &numa.cpus;
    }
    let homeless = &node.cpus() - &placed;
    if !twice.is_empty() {
        return Some(format!(
            "CPUs {twice} are in two NUMA nodes once each core's other hardware threads (`siblings`) are included. \
             List each core in only one NUMA node"
        ));
    }
    if !homeless.is_empty() {
        return Some(format!("CPUs {homeless} lie in no NUMA node. Add them to `numa`"));
    }
    node.numa.iter().enumerate().filter(|(_, numa)| !numa.distances.is_empty()).find_map(|(place, numa)| {
        if numa.distances.len() != node.numa.len() {
            return Some(format!(
                "NUMA node {} has {} `distances` for {} nodes. Give one for each",
                numa.id,
                numa.distances.len(),
                node.numa.len()
            ));
        }
        let is_nearest = numa.distances.iter().all(|&distance| distance >= numa.distances[place]);
        (!is_nearest)
            .then(|| format!("NUMA node {} is nearer to another than to itself. Correct its `distances`", numa.id))
    })
}

/// A complaint if the path holds `~` or `$`, which nothing will expand.
pub(crate) fn of_directory(path: &Template) -> Option<String> {
    let path = path.to_string();
    (path.starts_with('~') || path.contains('$')).then(|| {
        format!(
            "the directory {path:?} contains `~` or `$`, which gpurun does not expand. Write the full path; {{user}} \
             and {{tmp}} are available"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::profile::built_in;
    use crate::model::Environment;
    use crate::site::search::Search;

    #[test]
    fn no_built_in_profile_has_a_likely_mistake() {
        for name in built_in::ALL.iter().map(|profile| profile.name) {
            assert_eq!(all(&Search::new(&Environment::default()).load(&[name.into()]).unwrap()), [""; 0], "{name}");
        }
    }
}
