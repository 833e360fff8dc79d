//! The surroundings of a real rank: its launcher, the node's other processes, and the driver.

use std::path::Path;
use std::time::Duration;

use super::share::{self, Message, OuterClaim, Served, Task};
use super::surroundings::{Messages, Surroundings};
use super::{Setup, mps};
use crate::discover::probe;
use crate::launcher::{self, Process};
use crate::model::{ByRank, GlobalRank, Gpu, GpuSet, Grant, Placement, Plan, Rank, Result, Warnings};
use crate::peers::claims::board::Board;
use crate::peers::claims::{self, Obstacle};
use crate::peers::{self, MeetingError};

/// Where clients look for an MPS daemon if no variable names one.
const DEFAULT_MPS_DIRECTORY: &str = "/tmp/nvidia-mps";

/// [`peers::meet`], or what stands in for it in a simulated job.
pub(crate) type Exchange<'a> =
    &'a dyn Fn(&Rank, &Process, &str, Duration) -> std::result::Result<ByRank<String>, MeetingError>;

pub(crate) type OnWaiting<'a> = &'a dyn Fn(&Setup, &Rank, Obstacle);

pub(crate) struct Live<'a> {
    pub rank: Rank,
    pub exchange: Exchange<'a>,
    /// Called if a claim must wait. With `None`, as in a dry run, a claim neither waits nor holds anything.
    pub on_waiting: Option<OnWaiting<'a>>,
}

impl Surroundings for Live<'_> {
    fn grant(&self, setup: &Setup, warnings: &mut Warnings) -> Result<(Rank, Grant)> {
        Ok((self.rank.clone(), launcher::read_grant(&self.rank, &setup.process, &setup.node, warnings)))
    }

    fn global_ranks(&self, setup: &Setup, rank: &Rank) -> Option<ByRank<GlobalRank>> {
        launcher::global_ranks(rank, &setup.process)
    }

    fn meet(
        &self,
        setup: &Setup,
        rank: &Rank,
        messages: &Messages<'_>,
        limit: Duration,
    ) -> std::result::Result<ByRank<Message>, MeetingError> {
        let mine = serde_json::to_string(&(messages.of)(messages.me)).map_err(|_| MeetingError::Unreadable)?;
        let everyones = (self.exchange)(rank, &setup.process, &mine, limit)?;
        everyones.iter().map(|text| serde_json::from_str(text).map_err(|_| MeetingError::Unreadable)).collect()
    }

    fn claimed_gpus(&self, Setup { root, node, .. }: &Setup) -> GpuSet {
        let holders = Board::new(root).holders_at_any_depth();
        node.gpu_indices().filter(|&gpu| holders.iter().any(|holder| holder.gpu == claims::key(node, gpu))).collect()
    }

    fn outer_claim(&self, setup: &Setup) -> Option<OuterClaim> {
        OuterClaim::find(setup)
    }

    fn inherit_claim(&self, setup: &Setup, outer: &OuterClaim) -> Result<bool> {
        if self.on_waiting.is_some() { outer.inherit(setup) } else { Ok(true) }
    }

    fn claim(&self, setup: &Setup, task: &Task<'_>, warnings: &mut Warnings) -> Result<Served> {
        share::take(setup, task, self, warnings)
    }

    fn default_mps_daemon(&self) -> Option<&Path> {
        let directory = Path::new(DEFAULT_MPS_DIRECTORY);
        peers::mps::has_trusted_daemon(directory).then_some(directory)
    }

    fn lacks_mps_daemon(&self, directory: &Path) -> bool {
        !directory.join("control").exists()
    }

    fn name_by_uuid(&self, setup: &Setup, gpus: &GpuSet, grant: &mut Grant) -> bool {
        let unnamed = mps::name_by_drivers_files(setup, gpus, grant);
        if unnamed.is_empty() {
            return true;
        }
        let seen_by_nvml = probe::nvml(&setup.root).unwrap_or_default().gpus;
        let mut has_all = true;
        for index in unnamed.iter() {
            let is_same_card = |seen: &&Gpu| seen.attachment.pci == setup.node.gpu(index).attachment.pci;
            match seen_by_nvml.iter().find(is_same_card).and_then(|seen| seen.uuid.as_ref()) {
                Some(uuid) => grant.gpus.name_by_uuid(index, uuid),
                None => has_all = false,
            }
        }
        has_all
    }

    fn wanted<'a>(&self, plan: &'a Plan, rank: &Rank) -> Vec<(&'a Placement, Option<GlobalRank>)> {
        vec![(plan.mine(), rank.global)]
    }
}
