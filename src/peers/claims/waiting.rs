//! A claim's time in the line.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use super::Claim;
use super::board::{Entry, Kind, Posted, Turn};
use super::queue::{Look, Standing};
use crate::os::process::ProcessId;
use crate::os::wait;

/// How often the first waiter looks at the board unprompted. A task that leaves its turn unused from one such look to the next
/// is ignored, so that no entry can block the line.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);
/// Longer than it takes to post an entry, or to withdraw one.
pub(super) const POSTING_TIME: Duration = Duration::from_millis(10);
/// A task that so many later ones have passed is overdue.
const PASSES: usize = 10;

pub(super) struct Waiting<'a> {
    claim: &'a Claim<'a>,
    pub standing: Standing,
    /// Its entries, once it has joined the line. Dropping the first wakes those behind it.
    place: Option<Posted<'a>>,
    turn: Option<Posted<'a>>,
    /// The processes that held a GPU or waited before it came, and the others that have held one since.
    before: HashSet<ProcessId>,
    passers: HashSet<ProcessId>,
    pub ignored: Vec<ProcessId>,
    /// At the last unprompted look: its time, the waiters that could start, and the holders.
    checked: (Instant, Vec<ProcessId>, Vec<ProcessId>),
    last_holders: Vec<ProcessId>,
}

fn now() -> io::Result<u64> {
    Ok(Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?).as_nanos() as u64)
}

impl<'a> Waiting<'a> {
    pub(super) fn new(claim: &'a Claim<'a>) -> io::Result<Self> {
        let ticket = now()?;
        Ok(Self {
            claim,
            standing: Standing { ticket, turn: Turn { since: ticket, is_overdue: false, ranks: claim.members.len() } },
            turn: None,
            place: None,
            before: HashSet::new(),
            passers: HashSet::new(),
            ignored: Vec::new(),
            checked: (Instant::now(), Vec::new(), Vec::new()),
            last_holders: Vec::new(),
        })
    }

    /// Leaves the line. Returns the pid of every process that it has seen holding a GPU, or waiting before it.
    pub(super) fn leave(self) -> HashSet<i32> {
        self.before.iter().chain(&self.passers).map(|process| process.pid).collect()
    }

    /// After a look that found an obstacle. Returns when another look is worth while, and at the latest after `limit`.
    pub(super) fn wait(&mut self, look: &Look, limit: Duration) -> io::Result<()> {
        let mut holders: Vec<_> = look.holders.iter().map(|holder| holder.process).collect();
        holders.sort_unstable();
        self.before.extend(look.earlier.iter().chain(self.place.is_none().then_some(&holders).into_iter().flatten()));
        // While it is behind one of its user's own, it is that one who is passed.
        let since: Vec<_> = holders.iter().filter(|holder| !self.before.contains(holder)).collect();
        if self.standing.turn.since == Turn::NOT_YET {
            self.before.extend(since)
        } else {
            self.passers.extend(since)
        }
        if self.update_entries(look)? || self.ignore_slow_starters(look, &holders) {
            return Ok(());
        }
        // A new holder may still withdraw, which wakes no waiter.
        let are_settled = holders.iter().all(|holder| self.last_holders.contains(holder));
        match &look.predecessor {
            Some((predecessor, place)) => self.wait_behind(predecessor, *place, limit),
            None if self.has_missed_a_holder(look)? => {}
            None => self.wait_for(
                &holders,
                &look.ahead,
                limit.min(if are_settled { RECHECK_INTERVAL } else { POSTING_TIME }),
            ),
        }
        self.last_holders = holders;
        Ok(())
    }

    /// Joins the line, or says that its turn has changed. Returns whether that calls for a new look.
    fn update_entries(&mut self, look: &Look) -> io::Result<bool> {
        let (claim, before) = (self.claim, self.standing.turn);
        let since = match (&look.predecessor, before.since) {
            (Some(_), _) => Turn::NOT_YET,
            (None, Turn::NOT_YET) => now()?,
            (None, since) => since,
        };
        let is_overdue = look.predecessor.is_none() && self.passers.len() >= PASSES;
        self.standing.turn = Turn { since, is_overdue, ..before };
        if self.place.is_some() && self.standing.turn == before {
            return Ok(false);
        }
        self.turn = Some(claim.board.post_for_now(claim.entry(Kind::Turn(self.standing.turn)))?);
        if self.place.is_none() {
            let (ticket, wanted) = (self.standing.ticket, claim.members.iter().map(|member| member.wanted).sum());
            self.place =
                Some(claim.board.post_pipe(claim.entry(Kind::Waiting { ticket, wanted, among: claim.among() }))?);
        }
        Ok(true)
    }

    /// Returns whether it found any.
    fn ignore_slow_starters(&mut self, look: &Look, holders: &[ProcessId]) -> bool {
        let ((when, were_able, held_then), ignored) = (&self.checked, self.ignored.len());
        if when.elapsed() >= RECHECK_INTERVAL {
            self.ignored.extend(look.able.iter().filter(|it| were_able.contains(it) && held_then == holders));
            self.checked = (Instant::now(), look.able.clone(), holders.into());
        }
        self.ignored.len() > ignored
    }

    /// A task that is served during a look can show in it as neither a waiter nor a holder. Nothing would then wake this one
    /// while that task runs, and it would not be counted among those that have passed.
    fn has_missed_a_holder(&self, look: &Look) -> io::Result<bool> {
        Ok(self.claim.board.holders_now()?.iter().any(|holder| !look.holders.contains(holder)))
    }

    /// Until the task before it leaves the line or is stopped. Reading the board takes as long as the line is, so the further
    /// back a task's `place`, the more rarely it does that unprompted. All waiters together then cost no more than their number.
    fn wait_behind(&self, predecessor: &Entry, place: usize, limit: Duration) {
        let start = Instant::now();
        let limit = limit.min(RECHECK_INTERVAL * (place * place / 16).clamp(1, 1 << 20) as u32);
        while let Some(left) = limit.checked_sub(start.elapsed()).filter(|_| self.claim.is_awake(predecessor)) {
            self.wait_for(&[], std::slice::from_ref(predecessor), left.min(RECHECK_INTERVAL));
        }
    }

    /// Until a holder ends, or a task ahead leaves the line.
    fn wait_for(&self, holders: &[ProcessId], ahead: &[Entry], limit: Duration) {
        let Some(pipes) = ahead.iter().map(|entry| self.claim.board.open_pipe(entry)).collect::<Option<Vec<_>>>()
        else {
            return;
        };
        let processes: Vec<_> = holders.iter().copied().chain(ahead.iter().map(|entry| entry.process)).collect();
        // A pipe that cannot be opened yet is still being posted.
        let limit = if pipes.iter().any(Result::is_err) { limit.min(POSTING_TIME) } else { limit };
        wait::for_an_end(&processes, &pipes.into_iter().flatten().collect::<Vec<_>>(), limit);
    }
}
