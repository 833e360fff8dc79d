//! Which of a node's fabric ports its ranks are to use.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use wildmatch::WildMatch;

use super::pci::PciAddress;
use super::{Fabric, Hardware, Nic};

/// Each port's speed in Gb/s, where it is known.
#[derive(Clone, Debug, Default)]
pub(crate) struct PortSpeeds(BTreeMap<String, u32>);

impl PortSpeeds {
    pub(crate) fn insert(&mut self, nic: &Nic, gbps: u32) {
        self.0.insert(nic.port_name(), gbps);
    }

    pub(crate) fn get(&self, nic: &Nic) -> Option<u32> {
        self.0.get(&nic.port_name()).copied()
    }
}

/// The ports that a profile tells ranks to use (`named`) or to avoid (`excluded`), as patterns for `NAME` or
/// `NAME:PORT`.
#[derive(Clone, Debug, Default)]
pub(crate) struct PortChoice {
    pub named: Vec<String>,
    pub excluded: Vec<String>,
}

impl PortChoice {
    /// Whether ranks could use the port if it were up and fast enough.
    pub(crate) fn admits(&self, nic: &Nic) -> bool {
        let matches = |pattern: &String| {
            let pattern = WildMatch::new(pattern);
            pattern.matches(&nic.name) || pattern.matches(&nic.port_name())
        };
        (self.named.is_empty() || self.named.iter().any(matches)) && !self.excluded.iter().any(matches)
    }

    /// The usable ports that the profile names or, where it names none, the fastest class of those that it admits.
    pub(crate) fn choose(&self, node: &Hardware, speeds: &PortSpeeds) -> Vec<Nic> {
        #[derive(PartialEq, Eq, PartialOrd, Ord)]
        struct Class {
            /// Slingshot comes first: its driver gives no speed, and any other port of such a node is for storage.
            is_slingshot: bool,
            gbps: Option<u32>,
            /// Of equally fast ports, the Ethernet ones are the likeliest to be for management.
            fabric: Reverse<Fabric>,
        }
        let candidates = || node.usable_nics().filter(|nic| self.admits(nic));
        let are_comparable = candidates().all(|nic| speeds.get(nic).is_some());
        let class = |nic: &Nic| Class {
            is_slingshot: nic.fabric == Fabric::Slingshot,
            gbps: if are_comparable { speeds.get(nic) } else { None },
            fabric: Reverse(nic.fabric),
        };
        let best = candidates().map(class).max();
        candidates().filter(|nic| !self.named.is_empty() || Some(class(nic)) == best).cloned().collect()
    }
}

impl Nic {
    /// ConnectX-8 has a device `smiN` beside each real one. It shows a port for each plane, and has no verbs (Linux,
    /// `uverbs_main.c`).
    pub fn is_for_subnet_management(name: &str) -> bool {
        name.strip_prefix("smi").is_some_and(|number| number.parse::<u32>().is_ok())
    }

    /// Whether both are functions or ports of one PCI device.
    pub(crate) fn shares_card_with(&self, other: &Self) -> bool {
        let card = |nic: &Self| nic.attachment.pci.map(PciAddress::card);
        card(self).is_some() && card(self) == card(other)
    }

    /// As UCX and NCCL write it: `mlx5_0:1`.
    pub(crate) fn port_name(&self) -> String {
        format!("{}:{}", self.name, self.port)
    }
}

impl Fabric {
    /// The fabric that a device's name implies, in the kernel's scheme or in rdma-core's.
    pub(crate) fn of_device_name(name: &str) -> Option<Self> {
        let starts = [
            ("cxi", Self::Slingshot),
            ("hfi", Self::OmniPath),
            ("opa", Self::OmniPath),
            ("efa", Self::Efa),
            ("rdmap", Self::Efa),
            ("roce", Self::Roce),
            ("bnxt_re", Self::Roce),
            ("mlx5_bond", Self::Roce),
        ];
        starts.into_iter().find(|(start, _)| name.starts_with(start)).map(|(_, fabric)| fabric)
    }
}
