//! Fabric ports from sysfs: Slingshot's, and those of every device with RDMA verbs.

use super::pci;
use crate::model::pci::{AMAZON, PciAddress, is_connectx_7};
use crate::model::{Attachment, Fabric, Hardware, Nic, PortSpeeds};
use crate::os::sysroot::Sysroot;

const SLINGSHOT: &str = "sys/class/cxi";
const INFINIBAND: &str = "sys/class/infiniband";
const VERBS: &str = "sys/class/infiniband_verbs";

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
        nics.push(Nic { active, ..Nic::new(name, Fabric::Slingshot, 1, attachment(&dir)) });
    }

    let denied = denied_devices(root);
    for name in root.list(INFINIBAND).into_iter().filter(|name| !Nic::is_for_subnet_management(name)) {
        let dir = format!("{INFINIBAND}/{name}");
        for port in root.numbered(&format!("{dir}/ports"), "") {
            let says = |file| root.value::<String>(&format!("{dir}/ports/{port}/{file}")).unwrap_or_default();
            let attachment = attachment(&dir);
            if let Some(fabric) = fabric(root, &name, &says("link_layer"), attachment.pci) {
                let active = says("state").starts_with("4:");
                // Omni-Path's libraries have a device file of their own.
                let accessible = fabric == Fabric::OmniPath || !denied.contains(&name);
                nics.push(Nic { name: name.clone(), fabric, port, active, accessible, attachment });
            }
        }
    }
    nics.iter().filter(|nic| !manages_nvswitches(root, nic, &nics)).cloned().collect()
}

/// The devices whose file for verbs this process cannot open.
fn denied_devices(root: &Sysroot) -> Vec<String> {
    // A tree that was copied from /sys alone tells nothing of that.
    if !root.is_real() && !root.exists("dev") {
        return Vec::new();
    }
    let files = root.numbered::<u32>(VERBS, "uverbs").into_iter();
    let denied = files.filter(|number| !root.can_use(&format!("dev/infiniband/uverbs{number}")));
    denied.filter_map(|number| root.value(&format!("{VERBS}/uverbs{number}/ibdev"))).collect()
}

/// Whether a port belongs to the ConnectX-7 through which an HGX B200 or B300 manages its NVSwitches. Those ports are up, but
/// lead to no other node. A virtual machine may scatter the card's four functions, and only the board's id then tells it.
fn manages_nvswitches(root: &Sysroot, nic: &Nic, all: &[Nic]) -> bool {
    /// From scitix/sichek, `components/hca/config`.
    const BOARDS: [&str; 2] = ["MT_0000001121", "NVD0000000079"];
    if nic.fabric != Fabric::InfiniBand {
        return false;
    }
    if nic.board(root).is_some_and(|board| BOARDS.contains(&board.as_str())) {
        return true;
    }
    let on_card = all.iter().filter(|other| other.fabric == Fabric::InfiniBand && other.shares_card_with(nic));
    let functions: Vec<_> = on_card.filter_map(|it| it.attachment.pci).collect();
    functions.len() == 4 && functions.iter().all(|&it| pci::is_model(root, it, is_connectx_7))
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

    /// The id of the card's model, which is finer than its PCI device id.
    pub(super) fn board(&self, root: &Sysroot) -> Option<String> {
        root.value(&format!("{INFINIBAND}/{}/board_id", self.name))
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
