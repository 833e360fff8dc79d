//! The readings that are of the node as a whole, and of no rank.

use std::time::{Duration, Instant};

use super::Sampler;
use crate::discover;
use crate::model::{Nic, NumaId};

/// The packets that each active port had received and sent at one moment. `None` for a port that does not tell.
pub(super) struct PacketCounts {
    taken: Instant,
    by_port: Vec<Option<(u64, u64)>>,
}

/// A port's packets a second. `None` at the first look, for a port that does not tell, and for a counter that was reset.
pub(crate) struct Traffic<'a> {
    pub port: &'a Nic,
    pub received: Option<f64>,
    pub sent: Option<f64>,
}

impl Sampler {
    /// The node's energy counter, in joules. Only HPE's Cray machines let users read one.
    pub(crate) fn energy(&self) -> Option<u64> {
        self.root.value::<String>("sys/cray/pm_counters/energy")?.split(' ').next()?.parse().ok()
    }

    /// The free bytes of each NUMA node that has memory.
    pub(crate) fn free_memory(&self) -> Vec<(NumaId, Option<u64>)> {
        let with_memory = self.node.numa.iter().filter(|numa| numa.has_memory);
        with_memory.map(|numa| (numa.id, discover::free_memory(&self.root, numa.id))).collect()
    }

    /// The traffic of each active port since the last call.
    pub(crate) fn traffic(&mut self) -> Vec<Traffic<'_>> {
        let by_port = self.node.active_nics().map(|port| port.packets(&self.root)).collect();
        let now = PacketCounts { taken: Instant::now(), by_port };
        let mut all = Vec::new();
        for (place, port) in self.node.active_nics().enumerate() {
            let mut traffic = Traffic { port, received: None, sent: None };
            if let Some(before) = &self.packets
                && let Some((received_before, sent_before)) = before.by_port[place]
                && let Some((received, sent)) = now.by_port[place]
            {
                let passed = now.taken - before.taken;
                traffic.received = rate(received_before, received, passed);
                traffic.sent = rate(sent_before, sent, passed);
            }
            all.push(traffic);
        }
        self.packets = Some(now);
        all
    }
}

fn rate(before: u64, now: u64, passed: Duration) -> Option<f64> {
    Some(now.checked_sub(before)? as f64 / passed.as_secs_f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_that_was_reset_gives_no_rate() {
        let rates = [100, 150, 7].map(|now| rate(100, now, Duration::from_millis(500)));
        assert_eq!(rates, [Some(0.0), Some(100.0), None]);
    }
}
