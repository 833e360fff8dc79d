//! Launches that find claims already there: one that is made inside a claim, and a lone one that makes none.

use crate::launcher;
use crate::model::{GpuSet, GpusPerRank, Grant, LauncherKind, Rank, Visibility};
use crate::os::process::{Ancestor, ProcessId};
use crate::peers::claims;
use crate::peers::claims::board::Board;
use crate::pipeline::{Job, Setup};
use crate::render::exported;

/// The claim that this process is inside.
pub(crate) struct OuterClaim {
    pub holder: ProcessId,
    pub gpus: GpuSet,
}

impl OuterClaim {
    /// That of this process or of the nearest above it, or else the one that the environment names.
    pub(crate) fn find(setup: &Setup) -> Option<Self> {
        let Setup { root, process, node, job: Job::Launched(_), .. } = setup else { return None };
        let everyone = Board::new(root).holders_at_any_depth();
        let lineage =
            std::iter::successors(everyone.first().and_then(|_| Ancestor::read(process.pid)), Ancestor::parent);
        let named = process.env.text(exported::CLAIM).and_then(|holder| holder.parse::<ProcessId>().ok());
        let holds = |process: &ProcessId| everyone.iter().any(|it| it.process == *process);
        // In a container with a /dev/shm of its own, the environment is all that there is.
        let holder = lineage.map(|it| it.id()).find(holds).or(named.filter(|it| it.living().is_some()))?;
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

/// A lone rank's grant without the GPUs that others have claimed, if enough are left.
pub(crate) fn without_claimed_gpus(setup: &Setup, rank: &Rank, grant: Grant) -> Grant {
    let options = &setup.config.placement;
    let has_choice = rank.is_alone()
        && matches!(setup.job, Job::Launched(_))
        && options.gpus_per_rank != Some(GpusPerRank::All)
        && options.gpu_map.is_none()
        && options.visibility(rank.device_variable.is_some()) == Visibility::Own
        && grant.gpus.per_task.is_none()
        && grant.gpus.visible.len() > options.gpus_each();
    if !has_choice {
        return grant;
    }
    let holders = Board::new(&setup.root).holders_at_any_depth();
    let is_free = |&gpu: &_| holders.iter().all(|it| it.gpu != claims::key(&setup.node, gpu));
    let free: GpuSet = grant.gpus.list().into_iter().filter(is_free).collect();
    if holders.is_empty() || free.len() < options.gpus_each() || OuterClaim::find(setup).is_some() {
        return grant;
    }
    grant.narrowed_to_gpus(&free)
}
