//! What a log tells of where its ranks ran and how they ended.

use std::collections::BTreeMap;

use indexmap::IndexSet;

use super::failure::Source;
use super::origin::{EndedBy, Ending, Labels};
use crate::model::GlobalRank;

#[derive(Default)]
pub(super) struct Nodes {
    /// Every host that the log names, without its domain.
    hosts: IndexSet<String>,
    /// Those that the launcher or gpurun named. A library may know the same nodes by other names.
    launchers_hosts: IndexSet<usize>,
    /// Places in `hosts`, by the launcher's task and by torchrun's worker.
    of_task: BTreeMap<GlobalRank, usize>,
    of_worker: BTreeMap<GlobalRank, usize>,
    /// The launcher's first report of ranks that ended by themselves, and the hosts of all such reports.
    first_ending: Option<Ending>,
    hosts_of_endings: IndexSet<Option<usize>>,
    first_to_abort: Option<GlobalRank>,
    first_lost: Option<usize>,
    /// The worker that each torchrun blames, by the label of that torchrun.
    blamed_workers: BTreeMap<Option<GlobalRank>, GlobalRank>,
}

impl Nodes {
    pub(super) fn count(&self) -> usize {
        let named = (0..self.hosts.len()).filter(|&host| self.name(host) != "localhost");
        let (by_launcher, by_others): (Vec<_>, Vec<_>) = named.partition(|host| self.launchers_hosts.contains(host));
        by_launcher.len().max(by_others.len())
    }

    pub(super) fn add_host(&mut self, host: &str) -> usize {
        let name = host.split('.').next().unwrap_or(host);
        self.hosts.get_index_of(name).unwrap_or_else(|| self.hosts.insert_full(name.into()).0)
    }

    pub(super) fn name(&self, host: usize) -> &str {
        &self.hosts[host]
    }

    pub(super) fn add_task(&mut self, task: GlobalRank, host: &str) {
        let host = self.add_host(host);
        self.launchers_hosts.insert(host);
        if self.first_ending.is_none() {
            self.of_task.insert(task, host);
        }
    }

    pub(super) fn add_lost(&mut self, host: &str) {
        let host = self.add_host(host);
        self.first_lost.get_or_insert(host);
    }

    /// The first node that the log reports as lost.
    pub(super) fn first_lost(&self) -> Option<usize> {
        self.first_lost
    }

    pub(super) fn add_abort(&mut self, rank: GlobalRank) {
        self.first_to_abort.get_or_insert(rank);
    }

    /// Returns whether the ranks may have failed by themselves.
    pub(super) fn add_ending(&mut self, ending: Ending, labels: Labels) -> bool {
        let host = ending.host.as_deref().map(|host| self.add_host(host));
        let by_rank = if ending.are_workers { &mut self.of_worker } else { &mut self.of_task };
        // A later step of the job numbers its ranks afresh, and the first failure is of the first that ends badly.
        if let Some(host) = host {
            for rank in ending.ranks.iter() {
                if self.first_ending.is_none() || !by_rank.contains_key(&rank) {
                    by_rank.insert(rank, host);
                }
            }
            self.launchers_hosts.insert(host);
        }
        let is_after_a_failure = self.first_ending.as_ref().is_some_and(|first| first.by == EndedBy::Themselves);
        if ending.by == EndedBy::Launcher || ending.by == EndedBy::Kill && is_after_a_failure {
            return false;
        }
        self.hosts_of_endings.insert(host);
        if ending.are_workers
            && let Some(worker) = ending.ranks.first()
        {
            self.blamed_workers.entry(labels.task).or_insert(worker);
        } else if self.first_ending.is_none() {
            self.first_ending = Some(ending);
        }
        true
    }

    /// The rank of a line, by its labels and its own words.
    pub(super) fn rank(&self, &Source { labels, stated_rank, .. }: &Source) -> Option<GlobalRank> {
        let is_under_torchrun = labels.local_worker.is_some() || !self.blamed_workers.is_empty();
        let blamed = || self.blamed_workers.get(&labels.task).copied();
        let of_launcher = if is_under_torchrun { stated_rank.or_else(blamed) } else { labels.task.or(stated_rank) };
        // A worker's number on its node is its rank only in a job of one node.
        let of_only_node = if self.hosts.len() <= 1 { labels.local_worker } else { None };
        labels.worker.or(of_launcher).or(of_only_node)
    }

    /// The rank and the host of a line. Where it does not show them, they are those of the first rank to fail.
    pub(super) fn locate(&self, source: &Source) -> (Option<GlobalRank>, Option<usize>) {
        let by_rank = if self.of_worker.is_empty() { &self.of_task } else { &self.of_worker };
        let host_of = |rank: Option<GlobalRank>| by_rank.get(&rank?).copied();
        let certain_host = source.host.filter(|host| self.launchers_hosts.contains(host));
        let fits = |&rank: &GlobalRank| match (certain_host, host_of(Some(rank))) {
            (Some(of_line), Some(of_rank)) => of_line == of_rank,
            _ => true,
        };
        let rank = self.rank(source).or(self.first_to_fail().filter(fits));
        let of_task = source.labels.task.and_then(|task| self.of_task.get(&task).copied());
        let from_most_certain = [certain_host, of_task, host_of(rank), source.host, self.only_host_of_endings()];
        (rank, from_most_certain.into_iter().flatten().next())
    }

    /// Whether the log shows that the line is from `host`, and does not merely suggest it.
    pub(super) fn is_surely_on(&self, source: &Source, host: usize) -> bool {
        let shows_it = self.rank(source).is_some() || source.host.is_some_and(|it| it == host);
        self.locate(source).1 == Some(host) && (shows_it || self.only_host_of_endings() == Some(host))
    }

    /// The first rank to call MPI_Abort, or else the one that the launcher first reports as having ended by itself.
    fn first_to_fail(&self) -> Option<GlobalRank> {
        // Under torchrun, the launcher's tasks are not the ranks.
        if !self.blamed_workers.is_empty() {
            return None;
        }
        self.first_to_abort.or_else(|| self.first_ending.as_ref()?.only_rank())
    }

    fn only_host_of_endings(&self) -> Option<usize> {
        if self.hosts_of_endings.len() == 1 { self.hosts_of_endings[0] } else { None }
    }
}
