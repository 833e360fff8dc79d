//! One look at the board: who holds what, who is to be served first, and what that leaves.
//!
//! One user's tasks go in the order in which they came. Among users, an overdue task goes first, then the user who holds fewest
//! GPUs, and then the one whose turn has lasted longest.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use super::board::{Entry, Kind, Turn};
use super::ledger::Ledger;
use super::{Claim, Holder, Obstacle};
use crate::model::{ClaimKey, GpuShare, IdSet};
use crate::os::process::ProcessId;

/// A task's place in the order.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    pub ticket: u64,
    pub turn: Turn,
}

struct Waiter<'a> {
    entry: &'a Entry,
    user: u32,
    ticket: u64,
    /// `None` for a gpurun from before users took turns. That waits for every earlier ticket, so nobody yields to a later one.
    turn: Option<Turn>,
    wanted: usize,
    among: &'a IdSet<ClaimKey>,
    share: GpuShare,
}

pub(super) struct Look {
    pub holders: Vec<Holder>,
    /// What is taken once those ahead have had theirs, and the GPUs that none of them is still waiting for.
    pub ledger: Ledger,
    pub open: IdSet<ClaimKey>,
    /// Why the claim cannot be served now.
    pub obstacle: Option<Obstacle>,
    /// The waiters that took something from it, and those of them that could start now.
    pub ahead: Vec<Entry>,
    pub able: Vec<ProcessId>,
    /// The waiters that came earlier.
    pub earlier: Vec<ProcessId>,
    /// The last of this user's earlier tasks that waits for all of the same GPUs, and how many such there are.
    pub predecessor: Option<(Entry, usize)>,
}

impl Claim<'_> {
    /// `ignored` are waiters that have let their turn go unused.
    pub(super) fn look(&self, mut mine: Standing, ignored: &[ProcessId]) -> io::Result<Look> {
        let entries = self.board.entries()?;
        let holders = self.board.holders(&entries);
        let (user, mut open) = (nix::unistd::geteuid().as_raw(), self.among());
        let mut waiters = self.waiters(&entries, &holders);
        waiters.retain(|it| !ignored.contains(&it.entry.process) && (it.among.is_empty() || it.among.overlaps(&open)));
        let is_earlier = |it: &Waiter<'_>| (it.ticket, it.entry.process) < (mine.ticket, self.me());
        let earlier = waiters.iter().filter(|it| is_earlier(it)).map(|it| it.entry.process).collect();
        let covers =
            |it: &&Waiter<'_>| it.user == user && is_earlier(it) && (it.among.is_empty() || open.is_subset(it.among));
        let own: Vec<_> = waiters.iter().filter(covers).collect();
        let predecessor = own.iter().rev().find(|it| self.is_awake(it.entry)).map(|it| (it.entry.clone(), own.len()));
        if predecessor.is_some() {
            mine.turn = Turn { since: Turn::NOT_YET, is_overdue: false, ..mine.turn };
        }

        let held = gpus_held(&holders);
        let order =
            |user, ticket, turn: Turn| (!turn.is_overdue, held.get(&user).map_or(0, IdSet::len), turn.since, ticket);
        let order_of = |it: &Waiter<'_>| {
            order(it.user, it.ticket, it.turn.unwrap_or(Turn { since: it.ticket, ..Turn::default() }))
        };
        let comes_first = |it: &Waiter<'_>| order_of(it) < order(user, mine.ticket, mine.turn);
        let mut first: Vec<_> = waiters
            .iter()
            .filter(|it| {
                if it.user == user { is_earlier(it) } else { comes_first(it) && (it.turn.is_some() || is_earlier(it)) }
            })
            .collect();
        first.sort_by_key(|it| order_of(it));

        let rooms = if self.share.mebibytes() > 0 { (self.rooms)(&holders) } else { BTreeMap::new() };
        let mut ledger = Ledger::new(holders.iter().map(|it| (it.gpu, it.part, it.share)), rooms);
        let (mut obstacle, mut ahead, mut able) = (self.shortfall(&ledger, &open), Vec::new(), Vec::new());
        // Only as many are verified as it takes to leave too little, so a long line costs no more of that than a short one.
        for waiter in first {
            if obstacle.is_some() {
                break;
            }
            if !self.is_awake(waiter.entry) {
                continue;
            }
            match waiter.served_from(&ledger, &open, &self.among()) {
                Some(rest) => {
                    ledger = rest;
                    able.push(waiter.entry.process);
                }
                None if waiter.among.is_empty() => open = IdSet::default(),
                None => open = &open - waiter.among,
            }
            ahead.push(waiter.entry.clone());
            obstacle = self.shortfall(&ledger, &open).map(|_| Obstacle::Behind(waiter.entry.process.pid));
        }
        Ok(Look { holders, ledger, open, obstacle, ahead, able, earlier, predecessor })
    }

    /// Whether a waiter's entry counts, and its process is not stopped.
    pub(super) fn is_awake(&self, waiter: &Entry) -> bool {
        self.board.verify(waiter).is_some_and(|(_, living)| !living.is_stopped)
    }

    /// The other waiters, in the order in which they came. Entries that were left by processes which have ended are removed.
    fn waiters<'e>(&self, entries: &'e [Entry], holders: &[Holder]) -> Vec<Waiter<'e>> {
        let is_main = |entry: &&Entry| matches!(entry.kind, Kind::Waiting { .. } | Kind::Holding { .. });
        let present: HashSet<_> = entries.iter().filter(is_main).map(|entry| entry.process).collect();
        let (mut turns, mut promises) = (HashMap::new(), HashMap::new());
        for entry in entries {
            match entry.kind {
                _ if !present.contains(&entry.process) => _ = self.board.verify(entry),
                Kind::Turn(turn) => _ = turns.insert((entry.process, self.board.owner(entry)), turn),
                Kind::Promise { mebibytes } => _ = promises.insert((entry.process, self.board.owner(entry)), mebibytes),
                _ => {}
            }
        }
        // One that has just been served still has its place in the line.
        let is_waiting =
            |entry: &&Entry| entry.process != self.me() && holders.iter().all(|it| it.process != entry.process);
        let waiter = |entry: &'e Entry| {
            let Kind::Waiting { ticket, wanted, ref among } = entry.kind else { return None };
            let user = self.board.owner(entry)?;
            let share = GpuShare::new(entry.parts, promises.get(&(entry.process, Some(user))).copied().unwrap_or(0));
            Some(Waiter {
                entry,
                user,
                ticket,
                turn: turns.get(&(entry.process, Some(user))).copied(),
                wanted,
                among,
                share,
            })
        };
        let mut waiters: Vec<_> = entries.iter().filter(is_waiting).filter_map(waiter).collect();
        waiters.sort_unstable_by_key(|it| (it.ticket, it.entry.process));
        waiters
    }
}

impl Waiter<'_> {
    /// The ledger after it has been served, if it can be. Of the claim's `own` GPUs it may take only those that are `open`.
    fn served_from(&self, ledger: &Ledger, open: &IdSet<ClaimKey>, own: &IdSet<ClaimKey>) -> Option<Ledger> {
        let (mut ledger, ranks) = (ledger.clone(), self.turn.map_or(1, |turn| turn.ranks.clamp(1, self.wanted.max(1))));
        let (among, each) = (&(self.among - own) | &(self.among & open), self.wanted.div_ceil(ranks).max(1));
        for _ in 0..ranks {
            let mut free: Vec<_> =
                among.iter().filter_map(|gpu| Some((gpu, ledger.vacancy(gpu, self.share)?))).collect();
            free.sort_by_key(|&(_, (_, holders))| holders);
            free.get(..each)?.iter().for_each(|&(gpu, (number, _))| ledger.take(gpu, number, self.share));
        }
        Some(ledger)
    }
}

fn gpus_held(holders: &[Holder]) -> HashMap<u32, IdSet<ClaimKey>> {
    let mut held = HashMap::<_, IdSet<_>>::new();
    holders.iter().for_each(|holder| held.entry(holder.user).or_default().insert(holder.gpu));
    held
}
