//! Finding ranks among running processes, by the variables that their launchers and gpurun gave them.

use std::cell::OnceCell;
use std::collections::HashMap;

use super::rank::running_rank;
use super::{Process, of_kind};
use crate::discover::processes::ProcessTable;
use crate::model::{CpuSet, Environment, LauncherKind, Rank, RankName};
use crate::os::detach;
use crate::os::process::Ancestor;
use crate::os::sysroot::Sysroot;
use crate::render::exported::OuterPlacement;

/// A rank, with its descendants.
pub(crate) struct RunningRank {
    pub rank: Rank,
    /// The launcher's process on this node, where it can be seen.
    pub daemon: Option<i32>,
    /// What gpurun chose, if it started the rank.
    pub given: Option<OuterPlacement>,
    /// As the rank started with it.
    pub env: Environment,
    /// The first is the one that was started, and the others descend from it.
    pub processes: Vec<Ancestor>,
}

impl RunningRank {
    /// Takes `process` for a rank, even if no launcher started it. `env` is its environment.
    pub(crate) fn new(table: &ProcessTable, process: &Ancestor, env: Environment) -> Self {
        let ancestors = OnceCell::from(table.ancestors(process).cloned().collect::<Vec<_>>());
        let seen = Process { pid: process.pid, env, ancestors, ..Process::default() };
        let rank = running_rank(&seen);
        let daemon =
            super::daemon(&rank, &seen).map(|it| it.pid).filter(|&pid| pid != 1 || rank.launcher != LauncherKind::None);
        let given = OuterPlacement::read(&seen.env, &rank, &CpuSet::default());
        Self { rank, daemon, given, env: seen.env, processes: vec![process.clone()] }
    }

    pub(crate) fn pid(&self) -> i32 {
        self.processes[0].pid
    }

    pub(crate) fn name(&self) -> RankName {
        if self.is_launched() { RankName::of(self.rank.global, self.rank.local) } else { RankName::Process(self.pid()) }
    }

    pub(crate) fn has(&self, pid: i32) -> bool {
        self.processes.iter().any(|process| process.pid == pid)
    }

    /// Whether a launcher or gpurun started it.
    pub(crate) fn is_launched(&self) -> bool {
        self.rank.launcher != LauncherKind::None || self.given.is_some()
    }

    /// Whether the two are ranks of one launch.
    pub(crate) fn is_beside(&self, other: &Self) -> bool {
        let (mine, theirs) = (&self.rank, &other.rank);
        self.pid() == other.pid()
            || (mine.launcher, &mine.job, &mine.step, self.daemon)
                == (theirs.launcher, &theirs.job, &theirs.step, other.daemon)
                && !(mine.is_alone() || theirs.is_alone())
    }

    fn has_numbers_of(&self, other: &Self) -> bool {
        let numbers =
            |Self { rank, .. }: &Self| (rank.launcher, rank.job.clone(), rank.step.clone(), rank.local, rank.global);
        numbers(self) == numbers(other)
    }

    /// Whether a process that descends from `outer` is merely a part of it.
    fn is_part_of(&self, outer: &Self) -> bool {
        if self.given.is_some() && self.given != outer.given {
            return false;
        }
        // A child that has cleared the inner launcher's variables still has those of the launcher outside that.
        let kind = self.rank.launcher;
        let is_further_out =
            || kind != outer.rank.launcher && of_kind(&Process::default(), kind).is_present(&outer.env);
        !self.is_launched() || self.has_numbers_of(outer) || is_further_out()
    }

    /// Whether it is a process that `rank` left in the background, and that has since lost its parent.
    pub(crate) fn is_orphan_of(&self, rank: &Self) -> bool {
        self.daemon.is_none() && rank.daemon.is_some() && self.has_numbers_of(rank) && self.given == rank.given
    }
}

/// The ranks among `processes`, each of which comes after its parent. One that has started ranks itself, as a wrapper script,
/// a batch script or torchrun may have, is left out in favour of those.
pub(crate) fn ranks_among(table: &ProcessTable, processes: &[Ancestor]) -> Vec<RunningRank> {
    let mut ranks = Vec::<RunningRank>::new();
    let mut rank_of = HashMap::new();
    let mut are_outer = Vec::new();
    for process in processes {
        let env = process.environment().unwrap_or_default();
        if env.has(detach::MARK) {
            continue;
        }
        let candidate = RunningRank::new(table, process, env);
        let outer: Option<usize> = table.ancestors(process).find_map(|it| rank_of.get(&it.pid).copied());
        if let Some(outer) = outer.filter(|&outer| candidate.is_part_of(&ranks[outer])) {
            rank_of.insert(process.pid, outer);
            ranks[outer].processes.push(process.clone());
        } else if candidate.is_launched() {
            are_outer.extend(outer);
            rank_of.insert(process.pid, ranks.len());
            ranks.push(candidate);
        }
    }
    let mut inner: Vec<_> =
        ranks.into_iter().enumerate().filter(|(at, _)| !are_outer.contains(at)).map(|it| it.1).collect();
    inner.sort_by_key(|it| it.daemon.is_none());
    let mut merged: Vec<RunningRank> = Vec::new();
    for rank in inner {
        match merged.iter_mut().find(|other| rank.is_orphan_of(other)) {
            Some(other) => other.processes.extend(rank.processes),
            None => merged.push(rank),
        }
    }
    merged
}

/// Whether a scheduler or a launcher started `process`, or started one that left it in the background. Any user can tell.
pub(crate) fn is_of_a_job(table: &ProcessTable, process: &Ancestor) -> bool {
    const DAEMONS: [&str; 8] =
        ["slurmstepd", "flux-shell", "lt-flux-shell", "palsd", "pbs_mom", "sbatchd", "jsmd", "sge_shepherd"];
    let is_in_a_jobs_cgroup = || {
        let cgroups = Sysroot::new(None).read(&format!("proc/{}/cgroup", process.pid)).unwrap_or_default();
        ["/job_", "slurmstepd.scope/", "/pbs_jobs"].iter().any(|part| cgroups.contains(part))
    };
    std::iter::once(process).chain(table.ancestors(process)).any(|it| DAEMONS.contains(&it.name.as_str()))
        || is_in_a_jobs_cgroup()
}
