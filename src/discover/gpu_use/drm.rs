//! The use of Intel's cards, from the `fdinfo` of each process's DRM files (Linux, `Documentation/gpu/drm-usage-stats.rst`).
//!
//! It names the card and not the tile, so a card of several tiles stays unknown.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Instant;

use super::{GpuUse, Holding, Unseen, is_whole_card};
use crate::discover::pci;
use crate::model::Node;
use crate::model::pci::PciAddress;
use crate::os::sysroot::{Sysroot, field};

/// How long each open file's busiest engine had worked at the last reading.
#[derive(Default)]
pub(super) struct Engines {
    before: HashMap<(PciAddress, u64), Client>,
    taken: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Client {
    pid: i32,
    bytes: Option<u64>,
    /// In nanoseconds under i915. Under xe it is in cycles, and `all_cycles` says how many have passed.
    worked: u64,
    all_cycles: Option<u64>,
}

impl Engines {
    pub(super) fn read(&mut self, root: &Sysroot, node: &Node, pids: &[i32]) -> GpuUse {
        let nanoseconds = self.taken.replace(Instant::now()).map(|taken| taken.elapsed().as_nanos() as u64);
        let Some(mut now) = clients(root, pids) else { return GpuUse::default() };
        // The files of a card that is asleep were not read. Nothing has changed there.
        for (&key @ (card, _), client) in &self.before {
            if pids.contains(&client.pid) && would_wake(root, &card.directory()) {
                now.insert(key, *client);
            }
        }
        let known = node.gpu_indices().filter(|&gpu| is_whole_card(node, gpu)).collect();
        let mut seen = GpuUse { known, ..GpuUse::unknown(Unseen::Tiles) };
        for (key @ (card, _), client) in &now {
            let Some(gpu) = seen.known.iter().find(|&gpu| node.pci(gpu) == Some(*card)) else { continue };
            // Level Zero opens every card, so an open file alone proves nothing.
            if client.worked > 0 || client.bytes > Some(0) {
                seen.holdings.push(Holding { pid: client.pid, gpu, bytes: client.bytes, has_work: client.worked > 0 });
            }
            if let Some(load) = self.before.get(key).and_then(|before| client.load_since(before, nanoseconds?)) {
                let total = seen.loads.entry(gpu).or_default();
                *total = (*total + load).min(100);
            }
        }
        self.before = now;
        seen
    }
}

impl Client {
    fn load_since(&self, before: &Self, nanoseconds: u64) -> Option<u32> {
        let passed = self.all_cycles.zip(before.all_cycles).map_or(nanoseconds, |(now, then)| now.saturating_sub(then));
        Some(self.worked.saturating_sub(before.worked).saturating_mul(100).checked_div(passed)?.min(100) as u32)
    }
}

/// The open DRM files of `pids`, each once. `None` if the driver gives no figures for one, or if none could be looked for.
fn clients(root: &Sysroot, pids: &[i32]) -> Option<HashMap<(PciAddress, u64), Client>> {
    let mut clients = HashMap::new();
    let mut has_looked = false;
    for &pid in pids {
        for fd in root.list(&format!("proc/{pid}/fdinfo")) {
            has_looked = true;
            let target = root.link(&format!("proc/{pid}/fd/{fd}"));
            let is_to_be_read = |file: &PathBuf| {
                let Ok(name) = file.strip_prefix("/dev/dri") else { return false };
                !would_wake(root, &format!("sys/class/drm/{}/device", name.display()))
            };
            if !target.as_ref().is_none_or(is_to_be_read) {
                continue;
            }
            let Ok(info) = root.read(&format!("proc/{pid}/fdinfo/{fd}")) else { continue };
            match parse(pid, &info) {
                Some((key, client)) => _ = clients.entry(key).or_insert(client),
                None if target.is_some() => return None,
                None => {}
            }
        }
    }
    has_looked.then_some(clients)
}

/// The xe driver wakes a card to fill in `fdinfo` (`xe_drm_client.c`). `card` is its directory in sysfs.
fn would_wake(root: &Sysroot, card: &str) -> bool {
    pci::is_suspended(root, card) && root.link(&format!("{card}/driver")).is_some_and(|driver| driver.ends_with("xe"))
}

fn parse(pid: i32, info: &str) -> Option<((PciAddress, u64), Client)> {
    let figures = |starts: &'static [&str]| {
        let lines = info.lines().filter_map(|line| line.split_once(':'));
        let wanted =
            lines.filter(move |(key, _)| starts.iter().any(|it| key.starts_with(it)) && !key.contains("capacity"));
        wanted.filter_map(|(_, value)| amount(value))
    };
    let client = Client {
        pid,
        bytes: figures(&["drm-total-vram", "drm-total-local"]).reduce(u64::saturating_add),
        worked: figures(&["drm-engine-", "drm-cycles-"]).max()?,
        all_cycles: figures(&["drm-total-cycles-"]).max(),
    };
    Some(((field(info, "drm-pdev:")?.parse().ok()?, field(info, "drm-client-id:")?.parse().ok()?), client))
}

/// A number, with a unit such as `KiB` or `ns` or with none.
fn amount(text: &str) -> Option<u64> {
    let mut words = text.split_whitespace();
    let number: u64 = words.next()?.parse().ok()?;
    number.checked_mul(match words.next() {
        Some("KiB") => 1 << 10,
        Some("MiB") => 1 << 20,
        _ => 1,
    })
}
