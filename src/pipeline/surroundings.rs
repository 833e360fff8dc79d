//! All that the stages ask of the world around a rank. A launch asks the real node, and a preview makes the answers up. The
//! stages cannot tell which they serve.

use std::path::Path;
use std::time::Duration;

use super::Setup;
use super::share::{Message, OuterClaim, Served, Task};
use crate::model::{ByRank, GlobalRank, GpuSet, Grant, LocalRank, Placement, Plan, Rank, Result, Warnings};
use crate::peers::MeetingError;

pub(crate) trait Surroundings {
    /// This rank, and what the launcher granted it.
    fn grant(&self, setup: &Setup, warnings: &mut Warnings) -> Result<(Rank, Grant)>;

    /// The job's numbers for the node's ranks, if the launcher tells them.
    fn global_ranks(&self, setup: &Setup, rank: &Rank) -> Option<ByRank<GlobalRank>>;

    /// What each of the node's ranks says at a meeting. `messages` gives what this rank would say in each one's place.
    fn meet(
        &self,
        setup: &Setup,
        rank: &Rank,
        messages: &Messages<'_>,
        limit: Duration,
    ) -> std::result::Result<ByRank<Message>, MeetingError>;

    /// The GPUs that any task has claimed.
    fn claimed_gpus(&self, setup: &Setup) -> GpuSet;

    /// The claim that this process is inside.
    fn outer_claim(&self, setup: &Setup) -> Option<OuterClaim>;

    /// As [`OuterClaim::inherit`].
    fn inherit_claim(&self, setup: &Setup, outer: &OuterClaim) -> Result<bool>;

    fn claim(&self, setup: &Setup, task: &Task<'_>, warnings: &mut Warnings) -> Result<Served>;

    /// The directory of an MPS daemon that CUDA finds without any variable.
    fn default_mps_daemon(&self) -> Option<&Path>;

    /// Whether it is certain that no MPS daemon uses `directory`.
    fn lacks_mps_daemon(&self, directory: &Path) -> bool;

    /// Has `grant` name `gpus` by their UUIDs. Returns false if the program would get some by number.
    fn name_by_uuid(&self, setup: &Setup, gpus: &GpuSet, grant: &mut Grant) -> bool;

    /// The placements that are wanted from `plan`, each with its rank's number in the job.
    fn wanted<'a>(&self, plan: &'a Plan, rank: &Rank) -> Vec<(&'a Placement, Option<GlobalRank>)>;
}

pub(crate) struct Messages<'a> {
    pub me: LocalRank,
    pub ranks: usize,
    pub of: &'a dyn Fn(LocalRank) -> Message,
}
