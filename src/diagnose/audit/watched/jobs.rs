//! Sorting the ranks of some logs into jobs. Launches outside a scheduler, and all of Hydra's, have no names of their own.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::tally::RankTally;
use crate::diagnose::running::findings::is_refuted_by_later_use;

/// One launch.
pub(crate) struct Job {
    /// By host and number. There is at least one.
    pub(super) ranks: Vec<RankTally>,
}

impl Job {
    pub(super) fn name(&self) -> &str {
        &self.ranks[0].job
    }

    /// The ranks of each node.
    pub(super) fn nodes(&self) -> impl Iterator<Item = &[RankTally]> {
        self.ranks.chunk_by(|one, next| one.host == next.host)
    }
}

/// In the order in which they began.
pub(super) fn of(mut ranks: Vec<RankTally>) -> Vec<Job> {
    drop_launchers(&mut ranks);
    ranks.sort_by(|a, b| a.first.total_cmp(&b.first));
    let mut jobs: Vec<Job> = Vec::new();
    // For each name, the place of its latest job, and the ranks which that has.
    let mut latest = HashMap::new();
    for rank in ranks {
        let launch = rank.heading.as_ref().map(|it| (it.run.launch.clone(), it.started_by.is_some()));
        let (place, numbers) = latest.entry((rank.job.clone(), launch)).or_insert_with(|| (jobs.len(), HashSet::new()));
        let number: (usize, Option<Rc<str>>) = (rank.number(), rank.global.is_none().then(|| rank.host.clone()));
        // A rank's number comes once in a launch. In a step that is named, such as `4711.0`, it may run several programs.
        if !numbers.insert(number.clone()) && !rank.job.contains('.') {
            *place = jobs.len();
            *numbers = HashSet::from([number]);
        }
        match jobs.get_mut(*place) {
            Some(job) => job.ranks.push(rank),
            None => jobs.push(Job { ranks: vec![rank] }),
        }
    }
    for job in &mut jobs {
        job.ranks.sort_by(|a, b| (&a.host, a.number()).cmp(&(&b.host, b.number())));
    }
    jobs
}

/// Leaves out the watched processes that did nothing but start ranks, as torchrun does. What was found of such a process, other
/// than that it used no GPU, goes to the first of those ranks.
fn drop_launchers(ranks: &mut Vec<RankTally>) {
    let mut first_workers = HashMap::new();
    for (place, rank) in ranks.iter().enumerate() {
        if let Some(heading) = &rank.heading
            && let Some(launcher) = heading.started_by
        {
            first_workers.entry((rank.host.clone(), launcher, heading.run.clone())).or_insert(place);
        }
    }
    let first_worker = |rank: &RankTally| {
        let key = (rank.host.clone(), rank.pid, rank.heading.as_ref()?.run.clone());
        first_workers.get(&key).copied().filter(|_| rank.gpus.is_empty())
    };
    for place in 0..ranks.len() {
        let Some(worker) = first_worker(&ranks[place]) else { continue };
        let mut found = std::mem::take(&mut ranks[place].found);
        found.retain(|it| !it.code.parse().is_ok_and(is_refuted_by_later_use));
        ranks[worker].found.extend(found);
    }
    ranks.retain(|rank| first_worker(rank).is_none());
}
