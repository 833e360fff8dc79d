//! The queue of claims: who is to be served first, and what that leaves for one task. This is pure. `Board` reads its input.
//!
//! One user's tasks go in the order in which they came. Among users, an overdue task goes first, then the user who holds fewest
//! GPUs, and then the one whose turn has lasted longest.

mod overtakes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

pub(super) use self::overtakes::Overtakes;
use super::entry::{Entry, Turn};
use super::ledger::Ledger;
use super::need::Need;
use super::{Holder, Obstacle};
use crate::model::{ClaimKey, GpuShare, IdSet, Room};
use crate::os::process::ProcessId;

/// A task's place in the order.
#[derive(Clone, Copy, Debug)]
pub(super) struct Standing {
    pub process: ProcessId,
    pub user: u32,
    /// When it came.
    pub ticket: u64,
    pub turn: Turn,
}

/// Another task that waits.
#[derive(Clone, Debug)]
pub(super) struct Waiter {
    /// By which the board can be asked about it again.
    pub entry: Entry,
    pub standing: Standing,
    pub wanted: usize,
    /// The GPUs that it could take. Empty means any.
    pub among: IdSet<ClaimKey>,
    pub share: GpuShare,
    /// Whether it has met [`Obstacle::UnclaimedUse`].
    pub is_aside: bool,
}

/// The other tasks on the board at one moment.
pub(super) struct Queue {
    pub holders: Vec<Holder>,
    pub waiters: Vec<Waiter>,
    /// The memory that is neither in use nor promised to a holder. Only a claim by memory knows it.
    pub rooms: BTreeMap<ClaimKey, Room>,
}

/// What the queue means for one task.
pub(super) struct Look {
    pub holders: Vec<Holder>,
    /// What is taken once the waiters ahead have had their share.
    pub ledger: Ledger,
    /// The task's GPUs for which none of those is still waiting.
    pub open: IdSet<ClaimKey>,
    /// Why the task cannot be served now.
    pub obstacle: Option<Obstacle>,
    /// The waiters that were let go first.
    pub ahead: Vec<Entry>,
    /// Those of them that could start now.
    pub able: Vec<ProcessId>,
    /// The waiters that came earlier.
    pub earlier: Vec<ProcessId>,
    pub predecessor: Option<Predecessor>,
}

impl Look {
    pub(super) fn is_aside(&self) -> bool {
        matches!(self.obstacle, Some(Obstacle::UnclaimedUse))
    }
}

/// The last of a user's earlier tasks that waits for all of the same GPUs. The task cannot be served before that one is.
pub(super) struct Predecessor {
    pub entry: Entry,
    /// How many such tasks there are.
    pub count: usize,
}

impl Queue {
    /// Finds what is left for a task once those ahead of it have been served. A waiter that is not awake is passed over.
    /// `is_awake` is asked about as few as possible, since each answer costs a reading of /proc.
    pub(super) fn look(self, need: &Need<'_>, mut mine: Standing, is_awake: impl Fn(&Entry) -> bool) -> Look {
        let Self { holders, mut waiters, rooms } = self;
        let granted = need.among();
        for waiter in waiters.iter_mut().filter(|waiter| waiter.among.is_empty()) {
            waiter.among = granted.clone();
        }
        waiters.retain(|waiter| waiter.among.overlaps(&granted));
        let idle = Ledger::without_claims(&rooms);
        let is_aside = need.shortfall(&idle, &granted).is_some();
        // Tasks that stand aside for the same need keep a line of their own, so that only its first keeps asking the driver.
        let has_same_need = |waiter: &Waiter| waiter.share == need.share && waiter.wanted == need.wanted();
        waiters.retain(|waiter| waiter.is_aside == is_aside && (!is_aside || has_same_need(waiter)));
        waiters.sort_unstable_by_key(|waiter| waiter.standing.arrival());
        let earlier = &waiters[..waiters.partition_point(|waiter| waiter.standing.arrival() < mine.arrival())];

        let predecessor = predecessor(earlier, mine.user, &granted, &is_awake);
        if predecessor.is_some() {
            mine.turn = Turn { since: Turn::NOT_YET, is_overdue: false, ..mine.turn };
        }

        let mut ledger = Ledger::new(holders.iter().map(|holder| (holder.gpu, holder.part, holder.share)), rooms);
        let mut open = granted.clone();
        let mut obstacle = if is_aside { Some(Obstacle::UnclaimedUse) } else { need.shortfall(&ledger, &open) };
        let mut ahead = Vec::new();
        let mut able = Vec::new();
        for waiter in served_before(&mine, &waiters, &holders) {
            // Stop checking waiters once this claim cannot fit, so that a long queue costs no more than a short one.
            if obstacle.is_some() {
                break;
            }
            if !is_awake(&waiter.entry) {
                continue;
            }
            match waiter.served_from(&ledger, &open, &granted) {
                Some(rest) => {
                    ledger = rest;
                    able.push(waiter.standing.process);
                }
                // No end of a claim would let it start, so nothing is kept for it.
                None if waiter.served_from(&idle, &granted, &granted).is_none() => continue,
                // Its GPUs are kept for it until enough of them are free.
                None => open = &open - &waiter.among,
            }
            ahead.push(waiter.entry.clone());
            if need.shortfall(&ledger, &open).is_some() {
                obstacle = Some(Obstacle::Behind(waiter.standing.process.pid));
            }
        }
        let earlier = earlier.iter().map(|waiter| waiter.standing.process).collect();
        Look { holders, ledger, open, obstacle, ahead, able, earlier, predecessor }
    }
}

/// `earlier` are in the order in which they came.
fn predecessor(
    earlier: &[Waiter],
    user: u32,
    granted: &IdSet<ClaimKey>,
    is_awake: impl Fn(&Entry) -> bool,
) -> Option<Predecessor> {
    let waits_for_all = |waiter: &&Waiter| granted.is_subset(&waiter.among);
    let own: Vec<_> = earlier.iter().filter(|waiter| waiter.standing.user == user).filter(waits_for_all).collect();
    let last = own.iter().rev().find(|waiter| is_awake(&waiter.entry))?;
    Some(Predecessor { entry: last.entry.clone(), count: own.len() })
}

/// The waiters that go before the task whose standing is `mine`, the first of them first.
fn served_before<'a>(mine: &Standing, waiters: &'a [Waiter], holders: &[Holder]) -> Vec<&'a Waiter> {
    let mut held = HashMap::<u32, IdSet<ClaimKey>>::new();
    for holder in holders {
        held.entry(holder.user).or_default().insert(holder.gpu);
    }
    let priority = |task: &Standing| {
        let gpus_held = held.get(&task.user).map_or(0, IdSet::len);
        (!task.turn.is_overdue, gpus_held, task.turn.since, task.ticket)
    };
    let goes_first = |other: &Standing| {
        if other.user == mine.user { other.arrival() < mine.arrival() } else { priority(other) < priority(mine) }
    };
    let mut first: Vec<_> = waiters.iter().filter(|waiter| goes_first(&waiter.standing)).collect();
    first.sort_by_key(|waiter| priority(&waiter.standing));
    first
}

impl Standing {
    /// Orders tasks by when they came, even if two came at once.
    fn arrival(&self) -> (u64, ProcessId) {
        (self.ticket, self.process)
    }
}

impl Waiter {
    /// The ledger after it has been served, if it can be. Of the other task's `granted` GPUs it may take only the `open` ones.
    fn served_from(&self, ledger: &Ledger, open: &IdSet<ClaimKey>, granted: &IdSet<ClaimKey>) -> Option<Ledger> {
        let mut ledger = ledger.clone();
        let among = &self.among - &(granted - open);
        let ranks = self.standing.turn.ranks.clamp(1, self.wanted.max(1));
        let gpus_each = self.wanted.div_ceil(ranks).max(1);
        for _ in 0..ranks {
            let mut free: Vec<_> =
                among.iter().filter_map(|gpu| Some((gpu, ledger.vacancy(gpu, self.share)?))).collect();
            free.sort_by_key(|&(_, (_, holders))| holders);
            for &(gpu, (number, _)) in free.get(..gpus_each)? {
                ledger.take(gpu, number, self.share);
            }
        }
        Some(ledger)
    }
}
