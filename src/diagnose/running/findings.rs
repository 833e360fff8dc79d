//! What is wrong with running ranks. A false finding is worse than a missed one, so each needs the evidence in full.

use std::time::Duration;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::sample::Sample;
use super::{between, within};
use crate::diagnose::finding::Finding;
use crate::model::{Code, Node};

/// How long a program may take to start before it is expected on its GPU.
pub(super) const GRACE: Duration = Duration::from_secs(120);

/// Whether a finding only says that a GPU has not been used so far. It is wrong once that GPU is.
pub(crate) fn is_refuted_by_later_use(code: Code) -> bool {
    matches!(code, Code::GpuUnused | Code::GpuIdle | Code::GpuShared)
}

/// The running ranks that a finding is about.
#[derive(Clone, Debug)]
pub(crate) struct Processes {
    pub job: String,
    /// The first process of each rank.
    pub pids: Vec<i32>,
}

impl Processes {
    pub(super) fn of(ranks: &[&Sample]) -> Self {
        let job = ranks.first().map(|it| it.of.rank.job_and_step()).unwrap_or_default();
        Self { job, pids: ranks.iter().map(|it| it.of.pid()).collect() }
    }
}

/// As `gpurun ranks --json` prints it.
impl Serialize for Finding<Processes> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("code", &self.code)?;
        object.serialize_entry("job", &self.subject.job)?;
        object.serialize_entry("pids", &self.subject.pids)?;
        object.serialize_entry("message", &self.message)?;
        object.serialize_entry("remedy", self.remedy)?;
        object.end()
    }
}

/// The findings about each rank, and then those about each launch.
pub(crate) fn of(node: &Node, samples: &[Sample]) -> Vec<Finding<Processes>> {
    let of_ranks: Vec<_> = samples.iter().flat_map(|sample| within::findings(node, sample)).collect();
    let mut of_launches = Vec::new();
    for launch in launches(samples) {
        // What follows from a fault of one rank is not reported again as a fault of the launch.
        let is_of_launch =
            |it: &&Finding<Processes>| launch.iter().any(|rank| it.subject.pids.contains(&rank.of.pid()));
        let codes: Vec<_> = of_ranks.iter().filter(is_of_launch).map(|it| it.code).collect();
        if !codes.contains(&Code::CoresLeft) && !codes.contains(&Code::ThreadsCrowded) {
            of_launches.extend(between::shared_cores(&launch));
        }
        if !codes.contains(&Code::GpuOther) && !codes.contains(&Code::GpuUnused) {
            of_launches.extend(between::uneven_gpus(node, &launch));
        }
    }
    [of_ranks, of_launches].concat()
}

/// The samples, grouped by launch. No group is empty.
fn launches(samples: &[Sample]) -> Vec<Vec<&Sample>> {
    let mut launches: Vec<Vec<&Sample>> = Vec::new();
    for sample in samples {
        match launches.iter_mut().find(|launch| launch[0].of.is_beside(&sample.of)) {
            Some(launch) => launch.push(sample),
            None => launches.push(vec![sample]),
        }
    }
    launches
}
