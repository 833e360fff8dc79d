//! The values of the placeholders for one rank.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt::Display;

use super::Context;
use crate::config::template::Placeholder;
use crate::model::text::join;
use crate::model::{GlobalRank, Nic, Node, Placement, Rank, Vendor};

/// Below the kernel's ephemeral ports, which begin at 32768.
const MASTER_PORTS: std::ops::Range<u64> = 20_000..30_000;

pub(crate) struct PlacedRank<'a> {
    pub context: &'a Context<'a>,
    pub placement: &'a Placement,
    pub global: Option<GlobalRank>,
}

impl PlacedRank<'_> {
    pub(crate) fn value(&self, placeholder: Placeholder) -> Option<OsString> {
        let Context { env, host, node, rank, on_demand, .. } = self.context;
        let placement = self.placement;
        let text = match placeholder {
            Placeholder::Rank => self.global?.to_string(),
            Placeholder::Size => rank.size.or_else(|| on_demand.job_shape().size)?.to_string(),
            Placeholder::LocalRank => placement.local_rank.to_string(),
            Placeholder::LocalSize => rank.local_size?.to_string(),
            Placeholder::Host => (*host).into(),
            Placeholder::Job => rank.job.clone(),
            Placeholder::Step => rank.step.as_deref().unwrap_or("0").into(),
            // A static program cannot ask a site's directory service for the name.
            Placeholder::User => env
                .filled("USER")
                .or(env.filled("LOGNAME"))
                .map_or_else(|| on_demand.user_id().to_string(), String::from),
            Placeholder::Tmp => return Some(env.temporary_directory().into()),
            Placeholder::Gpu => list(&placement.gpus)?,
            Placeholder::Device => self.devices().first()?.to_string(),
            Placeholder::Devices => list(self.devices())?,
            Placeholder::Cpus => placement.cpus.to_string(),
            Placeholder::Cores => node.core_count(&placement.cpus).to_string(),
            Placeholder::Threads => placement.threads.to_string(),
            Placeholder::Numa => node.numa_of(&placement.cpus).to_string(),
            Placeholder::Nic => placement.nics.first()?.name.clone(),
            Placeholder::NicPort => placement.nics.first()?.port.to_string(),
            Placeholder::NicUnit => unit(node, placement.nics.first()?)?,
            Placeholder::Nics => list(placement.nics.iter().map(|nic| &nic.name))?,
            Placeholder::NicPorts => list(placement.nics.iter().map(Nic::port_name))?,
            Placeholder::NodeRank => on_demand.job_shape().node_rank?.to_string(),
            Placeholder::Nodes => on_demand.job_shape().nodes?.to_string(),
            Placeholder::MasterAddr => on_demand.first_host()?,
            Placeholder::MasterPort => master_port(rank).to_string(),
        };
        Some(text.into())
    }

    /// The places of the rank's GPUs in the list that the program sees.
    pub(super) fn devices(&self) -> Vec<usize> {
        let mut shown = self.placement.seen(&self.context.grant.gpus);
        if !self.context.node.vendor().is_none_or(Vendor::keeps_order) {
            shown.sort_unstable();
        }
        self.placement.gpus.iter().filter_map(|own| shown.iter().position(|gpu| gpu == own)).collect()
    }
}

/// The number that the driver gave a card. It ends a name such as `hfi1_0` or `cxi2`. A name that udev made of the card's
/// address, such as `opap59s0`, has lost it, but drivers number their cards in PCI order.
fn unit(node: &Node, nic: &Nic) -> Option<String> {
    let numbers: Vec<_> = nic.name.split(|c: char| !c.is_ascii_digit()).filter(|it| !it.is_empty()).collect();
    if numbers.len() < 2 || nic.name.contains('_') {
        return numbers.last().filter(|&last| nic.name.ends_with(last)).map(|&last| last.into());
    }
    let cards: BTreeSet<_> =
        node.nics.iter().filter(|it| it.fabric == nic.fabric).map(|it| it.attachment.pci).collect();
    Some(cards.range(..Some(nic.attachment.pci?)).count().to_string())
}

/// `None` if there are no items.
fn list(items: impl IntoIterator<Item = impl Display>) -> Option<String> {
    Some(join(items, ",")).filter(|list| !list.is_empty())
}

/// Steps of one job get neighbouring ports, so that none collide.
fn master_port(rank: &Rank) -> u64 {
    let count = MASTER_PORTS.end - MASTER_PORTS.start;
    let number = |text: &str| {
        text.parse().unwrap_or_else(|_| text.bytes().fold(0, |sum, it| (sum * 131 + u64::from(it)) % count)) % count
    };
    MASTER_PORTS.start + (number(&rank.job) * 101 + rank.step.as_deref().map_or(0, number)) % count
}
