//! Fabric ports from sysfs: Slingshot's, and those of every device with RDMA verbs.

use super::pci;
use crate::model::pci::{AMAZON, PciAddress};
use crate::model::{Attachment, Fabric, Hardware, Nic, PortSpeeds};
use crate::os::sysroot::Sysroot;

const SLINGSHOT: &str = "sys/class/cxi";
const INFINIBAND: &str = "sys/class/infiniband";

pub(crate) fn read(root: &Sysroot, node: &Hardware) -> Vec<Nic> {
    let attachment = |dir: &str| Attachment::read(root, node, &format!("{dir}/device"), pci::behind(root, dir));
    let mut nics = Vec::new();
    for number in root.numbered::<u32>(SLINGSHOT, "cxi") {
        let (name, dir) = (format!("cxi{number}"), format!("{SLINGSHOT}/cxi{number}"));
        let is_down = |it: &String| {
            let state = root.value::<String>(&format!("{dir}/device/net/{it}/operstate"));
            matches!(state.as_deref(), Some("down" | "dormant" | "lowerlayerdown"))
        };
        let active = !root.list(&format!("{dir}/device/net")).iter().any(is_down);
        nics.push(Nic { name, fabric: Fabric::Slingshot, port: 1, active, attachment: attachment(&dir) });
    }

    for name in root.list(INFINIBAND) {
        let dir = format!("{INFINIBAND}/{name}");
        for port in root.numbered(&format!("{dir}/ports"), "") {
            let says = |file| root.value::<String>(&format!("{dir}/ports/{port}/{file}")).unwrap_or_default();
            let attachment = attachment(&dir);
            if let Some(fabric) = fabric(root, &name, &says("link_layer"), attachment.pci) {
                let active = says("state").starts_with("4:");
                nics.push(Nic { name: name.clone(), fabric, port, active, attachment });
            }
        }
    }
    nics
}

fn fabric(root: &Sysroot, name: &str, link_layer: &str, pci: Option<PciAddress>) -> Option<Fabric> {
    match (link_layer, Fabric::of_device_name(name)) {
        ("InfiniBand", Some(Fabric::OmniPath)) => Some(Fabric::OmniPath),
        ("InfiniBand", _) => Some(Fabric::InfiniBand),
        // Without a card it is RoCE in software.
        ("Ethernet", _) => pci.map(|_| Fabric::Roce),
        _ => (pci::attribute(root, pci?, "vendor") == Some(AMAZON.into())).then_some(Fabric::Efa),
    }
}

/// The speeds of the active ports with RDMA verbs.
pub(crate) fn speeds(root: &Sysroot, node: &Hardware) -> PortSpeeds {
    let mut speeds = PortSpeeds::default();
    for nic in node.active_nics().filter(|nic| nic.fabric != Fabric::Slingshot) {
        if let Some(gbps) = nic.gbps(root) {
            speeds.insert(nic, gbps);
        }
    }
    speeds
}

impl Nic {
    /// The lanes of an InfiniBand or RoCE port, whose `rate` reads `400 Gb/sec (4X NDR)`.
    pub(super) fn lanes(&self, root: &Sysroot) -> Option<u32> {
        self.rate(root)?.split_once('(')?.1.split_once('X')?.0.parse().ok()
    }

    /// Its speed in Gb/s. A Slingshot port shows that only on its network interface.
    pub(super) fn gbps(&self, root: &Sysroot) -> Option<u32> {
        if self.fabric == Fabric::Slingshot {
            let interfaces = format!("{SLINGSHOT}/{}/device/net", self.name);
            return Some(root.value::<u32>(&format!("{interfaces}/{}/speed", root.list(&interfaces).first()?))? / 1000);
        }
        self.rate(root)?.split([' ', '.']).next()?.parse().ok()
    }

    fn rate(&self, root: &Sysroot) -> Option<String> {
        root.value(&format!("{INFINIBAND}/{}/ports/{}/rate", self.name, self.port))
    }

    /// The packets received and sent since the counters were reset.
    pub(crate) fn packets(&self, root: &Sysroot) -> Option<(u64, u64)> {
        let Self { name, port, .. } = self;
        let counter = |file: String| root.read(&file).ok()?.trim().split('@').next()?.parse::<u64>().ok();
        match self.fabric {
            Fabric::Efa => {
                let total = |way| counter(format!("{INFINIBAND}/{name}/ports/{port}/hw_counters/{way}_pkts"));
                total("rx").zip(total("tx"))
            }
            Fabric::InfiniBand | Fabric::OmniPath | Fabric::Roce => {
                let total = |way| counter(format!("{INFINIBAND}/{name}/ports/{port}/counters/port_{way}_packets"));
                total("rcv").zip(total("xmit"))
            }
            // The network interface's statistics miss RDMA traffic. The card counts by traffic class, as `COUNT@TIME`.
            Fabric::Slingshot => {
                let of_class =
                    |way, class| counter(format!("{SLINGSHOT}/{name}/device/telemetry/hni_pkts_{way}_by_tc_{class}"));
                let total = |way| (0..8).filter_map(|class| of_class(way, class)).reduce(u64::wrapping_add);
                total("recv").zip(total("sent"))
            }
        }
    }
}
