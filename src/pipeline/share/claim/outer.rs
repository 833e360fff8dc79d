//! A launch that is made inside a claim.

use crate::launcher;
use crate::model::{Error, GpuSet, LauncherKind, Rank, Result};
use crate::os::process::{ProcessId, lineage};
use crate::peers::claims::board::{Board, DIRECTORY};
use crate::peers::claims::{self, Holder};
use crate::pipeline::Setup;
use crate::render::exported;

/// The claim that this process is inside.
pub(crate) struct OuterClaim {
    /// Its holder, and then those of the claims around it.
    pub holders: Vec<ProcessId>,
    pub gpus: GpuSet,
    parts: Vec<Holder>,
}

impl OuterClaim {
    /// That of this process or of the nearest above it, or else the one that the environment names.
    pub(crate) fn find(setup: &Setup) -> Option<Self> {
        let Setup { root, process, node, .. } = setup;
        let mut parts = Board::new(root).holders_at_any_depth();
        let mut holders = Vec::new();
        if !parts.is_empty() {
            holders
                .extend(lineage(process.pid).map(|it| it.id()).filter(|id| parts.iter().any(|it| it.process == *id)));
        }
        // In a container with a /dev/shm of its own, the environment is all that there is.
        if holders.is_empty() {
            let named = process.env.text(exported::CLAIM)?.parse::<ProcessId>().ok();
            holders.push(named.filter(|it| it.living().is_some())?);
        }
        parts.retain(|part| part.process == holders[0]);
        let gpus = node.gpu_indices().filter(|&gpu| parts.iter().any(|it| it.gpu == claims::key(node, gpu))).collect();
        Some(Self { holders, gpus, parts })
    }

    /// Has this process hold the claim's GPUs if it outlives the holder. Returns false if the claim has ended already.
    pub(crate) fn inherit(&self, setup: &Setup) -> Result<bool> {
        let me = ProcessId::this().map_err(Error::io("read", "/proc/self/stat"))?;
        if me == self.holders[0] {
            return Ok(true);
        }
        claims::inherit(&Board::new(&setup.root), me, &self.parts).map_err(Error::io("post a claim in", DIRECTORY))
    }

    /// Whether this launch is a task that must queue for the claim's GPUs. The ranks of a launcher that was started inside the
    /// claim are placed in it instead, and the holder would wait for itself.
    pub(crate) fn has_queue_for(&self, Setup { process, .. }: &Setup, rank: &Rank) -> bool {
        let is_launcher_inside = || match launcher::daemon(rank, process) {
            Some(daemon) => daemon.started >= self.holders[0].started(),
            None => process.env.text("GPURUN_MY_LAUNCHER") != Some(rank.launcher.name()),
        };
        let is_launchers_rank = rank.launcher != LauncherKind::None && !rank.is_independent && is_launcher_inside();
        self.gpus.len() > 1 && self.holders[0].pid != process.pid && !is_launchers_rank
    }
}
