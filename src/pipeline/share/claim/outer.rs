//! A launch that is made inside a claim.

use crate::launcher;
use crate::model::{GpuSet, LauncherKind, Rank};
use crate::os::process::{ProcessId, lineage};
use crate::peers::claims;
use crate::peers::claims::board::Board;
use crate::pipeline::Setup;
use crate::render::exported;

/// The claim that this process is inside.
pub(crate) struct OuterClaim {
    pub holder: ProcessId,
    pub gpus: GpuSet,
}

impl OuterClaim {
    /// That of this process or of the nearest above it, or else the one that the environment names.
    pub(crate) fn find(setup: &Setup) -> Option<Self> {
        let Setup { root, process, node, .. } = setup;
        let everyone = Board::new(root).holders_at_any_depth();
        let named = process.env.text(exported::CLAIM).and_then(|holder| holder.parse::<ProcessId>().ok());
        let holds = |process: &ProcessId| everyone.iter().any(|it| it.process == *process);
        let nearest = if everyone.is_empty() { None } else { lineage(process.pid).map(|it| it.id()).find(holds) };
        // In a container with a /dev/shm of its own, the environment is all that there is.
        let holder = nearest.or(named.filter(|it| it.living().is_some()))?;
        let is_held = |&gpu: &_| everyone.iter().any(|it| it.process == holder && it.gpu == claims::key(node, gpu));
        Some(Self { holder, gpus: node.gpu_indices().filter(is_held).collect() })
    }

    /// Whether this launch is a task that must queue for the claim's GPUs. The ranks of a launcher that was started inside the
    /// claim are placed in it instead, and the holder would wait for itself.
    pub(crate) fn has_queue_for(&self, Setup { process, .. }: &Setup, rank: &Rank) -> bool {
        let is_launcher_inside = || match launcher::daemon(rank, process) {
            Some(daemon) => daemon.started >= self.holder.started(),
            None => process.env.text("GPURUN_MY_LAUNCHER") != Some(rank.launcher.name()),
        };
        let is_launchers_rank = rank.launcher != LauncherKind::None && !rank.is_independent && is_launcher_inside();
        self.gpus.len() > 1 && self.holder.pid != process.pid && !is_launchers_rank
    }
}
