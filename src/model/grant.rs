//! What the launcher gave this step on this node, and how much of it this rank can know.

use serde::{Deserialize, Serialize};

use super::gpu::VisibleGpu;
use super::{ByRank, GpuIndex, GpuShare, LocalRank};
use crate::model::{CpuSet, GpuSet};

/// The CPUs and GPUs that the launcher gave the job step on this node, as one rank sees them. The planner chooses the
/// rank's placement from these. A claim or an outer gpurun may have narrowed them.
#[derive(Clone, Debug)]
pub(crate) struct Grant {
    pub cpus: CpuGrant,
    pub gpus: GpuGrant,
    /// How many GPUs the step has on this node: `gpus.on_node` where the launcher says, and otherwise gpurun's
    /// estimate. `None` if the GPUs within reach may be other jobs'. A grant that is narrowed to some GPUs counts only
    /// those, except that a nested gpurun keeps the outer one's count.
    pub gpus_of_step: Option<usize>,
    /// Whether an outer gpurun has already placed this rank, so that the grant is that placement.
    pub is_nested: bool,
    /// Set if this task has reserved its GPUs with `--claim` or `--claim-memory`. `gpus` then lists only those.
    pub claim: Option<Claimed>,
}

#[derive(Clone, Debug)]
pub(crate) struct Claimed {
    /// The process that holds the claim, as `PID-STARTTIME`.
    pub holder: String,
    /// How much of each of its GPUs the claim takes.
    pub share: GpuShare,
}

impl Grant {
    pub(crate) fn new(cpus: CpuGrant, gpus: GpuGrant, gpus_of_step: Option<usize>) -> Self {
        Self { cpus, gpus, gpus_of_step, is_nested: false, claim: None }
    }

    /// The grant of a task that is alone on the `gpus` which it has claimed.
    pub(crate) fn narrowed_to_claim(mut self, gpus: GpuSet, claim: Claimed) -> Self {
        let count = Some(gpus.len());
        self.gpus.visible.retain(|visible| gpus.contains(visible.gpu));
        self.gpus.sharing = GpuSharing::Common;
        self.gpus.per_task = count;
        self.gpus.on_node = count;
        self.cpus.masks = None;
        Self { gpus_of_step: count, claim: Some(claim), ..self }
    }

    /// The grant with only these of its GPUs.
    pub(crate) fn narrowed_to_gpus(mut self, gpus: &GpuSet) -> Self {
        self.gpus.visible.retain(|visible| gpus.contains(visible.gpu));
        Self { gpus_of_step: Some(self.gpus.visible.len()), ..self }
    }

    /// The grant of a rank that an outer gpurun has placed on `gpus`. Its CPUs and GPUs are not shared out again.
    pub(crate) fn narrowed_to_outer_placement(mut self, gpus: &GpuSet, gpus_of_step: Option<usize>) -> Self {
        self.cpus.control = CpuControl::Listed;
        self.cpus.masks = None;
        self.gpus.visible.retain(|visible| gpus.contains(visible.gpu));
        self.gpus.mark_private(gpus.len());
        Self { gpus_of_step, is_nested: true, ..self }
    }
}

/// This rank's grant alone, or those of all ranks on the node.
#[derive(Clone, Debug)]
pub(crate) enum Grants {
    /// This rank knows only its own grant.
    Own(Box<Grant>),
    /// Every local rank's grant. The ranks have met: they have sent each other their grants and requests (see
    /// `--meet`).
    All(ByRank<Grant>),
}

impl Grants {
    pub(crate) fn of(&self, me: LocalRank) -> &Grant {
        match self {
            Self::Own(grant) => grant,
            Self::All(grants) => &grants[me],
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct CpuGrant {
    /// The CPU affinity mask that this rank had before gpurun placed it.
    pub own: CpuSet,
    /// Every local rank's mask, by local rank, where the launcher reveals them.
    pub masks: Option<ByRank<CpuSet>>,
    /// The step's CPUs, the same for all ranks. Under [`CpuControl::Unknown`] it is only an upper bound.
    pub step: CpuSet,
    pub control: CpuControl,
    /// The cores that the user asked the launcher to give each task.
    pub per_task: Option<usize>,
}

/// Whether gpurun may bind a rank to other CPUs than the launcher did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum CpuControl {
    /// Every rank knows the same set of CPUs for the step, and gpurun may divide that pool among the ranks. The ranks
    /// are unbound, or have only a binding that the launcher made by itself, as Slurm does by default.
    Pool,
    /// The launcher or another tool bound each rank. Ranks that know all the masks may use them as a pool.
    Bound,
    /// This rank's CPUs were chosen on purpose, so gpurun keeps the mask. The user listed them, as with
    /// `--cpu-bind=map_cpu`, or mpibind or an outer gpurun placed the rank.
    Listed,
    /// The step's CPUs cannot be told from other jobs', so gpurun keeps the mask.
    Unknown,
}

impl CpuGrant {
    /// Ranks that all inherited `cpus`, to be shared out.
    pub(crate) fn pool(cpus: CpuSet, ranks: Option<usize>) -> Self {
        let masks = ranks.map(|ranks| ByRank::repeat(cpus.clone(), ranks));
        Self { own: cpus.clone(), masks, step: cpus, control: CpuControl::Pool, per_task: None }
    }

    /// The CPUs on which `rank` will run unless gpurun moves it. They are fewer than its mask if its MPI library binds later.
    pub(crate) fn expected(&self, rank: LocalRank) -> &CpuSet {
        self.masks.as_ref().map_or(&self.own, |masks| &masks[rank])
    }

    /// The CPUs that `--cpu-map` may name for this rank.
    pub(crate) fn permitted(&self) -> &CpuSet {
        if self.control == CpuControl::Unknown { &self.own } else { &self.step }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct GpuGrant {
    /// The GPUs that this rank's runtime would show it, in that order.
    pub visible: Vec<VisibleGpu>,
    pub sharing: GpuSharing,
    /// Whether `visible` may be this rank's own list, although `sharing` is `Common`. The ranks find out by comparing
    /// their lists when they meet. If they do not meet, some launchers can be asked.
    pub may_be_own: bool,
    /// Whether the GPUs within reach are other jobs', which must be hidden from the program.
    pub must_be_hidden: bool,
    /// What the user can do about [`GpuSharing::Unknown`], as the start of a sentence.
    pub remedy: Option<String>,
    /// How many GPUs each task is to have, as with `srun --gpus-per-task`, or as inferred from the length of `visible`.
    /// It is the default for `--gpus-per-rank`.
    pub per_task: Option<usize>,
    /// How many GPUs the step has on this node, where the launcher says.
    pub on_node: Option<usize>,
}

/// How this rank's list of visible GPUs relates to the lists of the other ranks on the node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum GpuSharing {
    /// Every rank sees the same GPUs.
    #[default]
    Common,
    /// Each rank sees only its own GPUs, and every GPU of the node belongs to exactly one rank, as when `srun
    /// --gpus-per-task` divides a whole node.
    Owned,
    /// Each rank sees the GPUs near its CPUs, as under `srun --gpu-bind=closest`, so several ranks may see the same
    /// ones.
    Closest,
    /// The list is this rank's, and nothing is known of the others'.
    Private,
    /// gpurun must not choose from the list: it may hold other ranks' or other jobs' GPUs, or it is unknown which GPUs
    /// its numbers name.
    Unknown,
}

impl GpuGrant {
    /// Records that the list is this rank's own, and that the rank is to have `count` GPUs.
    pub(crate) fn mark_private(&mut self, count: usize) {
        self.sharing = GpuSharing::Private;
        self.may_be_own = false;
        self.per_task = Some(count);
    }

    /// Records that gpurun must not choose from the list, and what the user can do about that.
    pub(crate) fn mark_unknown(&mut self, remedy: &str) {
        self.sharing = GpuSharing::Unknown;
        self.remedy = Some(remedy.into());
    }

    /// Leaves the GPU variables unset even where the GPUs within reach are other jobs'.
    pub(crate) fn leave_others_gpus_visible(&mut self) {
        self.must_be_hidden = false;
    }

    /// Has `gpu` written as `uuid` in the program's list.
    pub(crate) fn name_by_uuid(&mut self, gpu: GpuIndex, uuid: &str) {
        self.visible.iter_mut().filter(|visible| visible.gpu == gpu).for_each(|visible| visible.name = uuid.into());
    }

    pub(crate) fn list(&self) -> Vec<GpuIndex> {
        self.visible.iter().map(|visible| visible.gpu).collect()
    }

    pub(crate) fn set(&self) -> GpuSet {
        self.visible.iter().map(|visible| visible.gpu).collect()
    }
}
