//! A claim's time in the queue.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use super::Claim;
use super::board::Posted;
use super::entry::{Entry, Kind, Turn};
use super::queue::{Look, Overtakes, Predecessor, Standing};
use crate::os::process::ProcessId;
use crate::os::wait;

/// How often the first waiter looks at the board unprompted. A task that leaves its turn unused from one such look to the next
/// is ignored, so that no entry can block the queue.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);
/// Longer than it takes to post an entry, or to withdraw one.
pub(super) const POSTING_TIME: Duration = Duration::from_millis(10);

pub(super) struct Waiting<'a> {
    claim: &'a Claim<'a>,
    pub standing: Standing,
    /// Its entries, once it has joined the queue. Dropping the first wakes those behind it.
    place: Option<Posted<'a>>,
    turn: Option<Posted<'a>>,
    aside: Option<Posted<'a>>,
    overtakes: Overtakes,
    /// The waiters that have let their turn go unused.
    pub ignored: Vec<ProcessId>,
    last_check: Check,
    last_holders: Vec<ProcessId>,
}

/// What an unprompted look found.
struct Check {
    time: Instant,
    /// The waiters that could have started.
    able: Vec<ProcessId>,
    holders: Vec<ProcessId>,
}

fn now() -> io::Result<u64> {
    Ok(Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?).as_nanos() as u64)
}

impl<'a> Waiting<'a> {
    pub(super) fn new(claim: &'a Claim<'a>) -> io::Result<Self> {
        let ticket = now()?;
        let user = nix::unistd::geteuid().as_raw();
        let turn = Turn::from_arrival(ticket, claim.need.members.len());
        Ok(Self {
            claim,
            standing: Standing { process: claim.me(), user, ticket, turn },
            turn: None,
            place: None,
            aside: None,
            overtakes: Overtakes::default(),
            ignored: Vec::new(),
            last_check: Check { time: Instant::now(), able: Vec::new(), holders: Vec::new() },
            last_holders: Vec::new(),
        })
    }

    /// Leaves the queue. Returns the pid of every process that it has seen holding a GPU, or waiting before it.
    pub(super) fn leave(self) -> HashSet<i32> {
        self.overtakes.seen().map(|process| process.pid).collect()
    }

    /// After a look that found an obstacle. Returns when another look is worth while, and at the latest after `limit`.
    pub(super) fn wait(&mut self, look: &Look, limit: Duration) -> io::Result<()> {
        let mut holders: Vec<_> = look.holders.iter().map(|holder| holder.process).collect();
        holders.sort_unstable();
        self.overtakes.observe(look, self.standing.turn.since != Turn::NOT_YET);
        if self.update_entries(look)? || self.ignore_slow_starters(look, &holders) {
            return Ok(());
        }
        // A new holder may still withdraw, which wakes no waiter.
        let are_settled = holders.iter().all(|holder| self.last_holders.contains(holder));
        match &look.predecessor {
            Some(Predecessor { entry, count }) => self.wait_behind(entry, *count, limit),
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

    /// Joins the queue, or says that its standing has changed. Returns whether that calls for a new look.
    fn update_entries(&mut self, look: &Look) -> io::Result<bool> {
        let (claim, before) = (self.claim, self.standing.turn);
        let since = match (&look.predecessor, before.since) {
            (Some(_), _) => Turn::NOT_YET,
            (None, Turn::NOT_YET) => now()?,
            (None, since) => since,
        };
        let is_overdue = look.predecessor.is_none() && self.overtakes.is_overdue();
        self.standing.turn = Turn { since, is_overdue, ..before };
        if look.is_aside() != self.aside.is_some() {
            self.aside = look.is_aside().then(|| claim.board.post(claim.entry(Kind::Aside))).transpose()?;
            // Its place is posted afresh, to wake those behind it.
            self.place = None;
        }
        if self.place.is_some() && self.standing.turn == before {
            return Ok(false);
        }
        if self.turn.is_none() || self.standing.turn != before {
            self.turn = Some(claim.board.post(claim.entry(Kind::Turn(self.standing.turn)))?);
        }
        if self.place.is_none() {
            let (ticket, wanted) = (self.standing.ticket, claim.need.wanted());
            self.place =
                Some(claim.board.post(claim.entry(Kind::Waiting { ticket, wanted, among: claim.need.among() }))?);
        }
        Ok(true)
    }

    /// Returns whether it found any.
    fn ignore_slow_starters(&mut self, look: &Look, holders: &[ProcessId]) -> bool {
        if self.last_check.time.elapsed() < RECHECK_INTERVAL {
            return false;
        }
        let check = Check { time: Instant::now(), able: look.able.clone(), holders: holders.into() };
        let last = std::mem::replace(&mut self.last_check, check);
        if last.holders != holders {
            return false;
        }
        let slow: Vec<_> = look.able.iter().filter(|waiter| last.able.contains(waiter)).collect();
        self.ignored.extend(slow.iter().copied());
        !slow.is_empty()
    }

    /// A task that is served during a look can show in it as neither a waiter nor a holder. Nothing would then wake this one
    /// while that task runs, and it would not be counted among the overtakers.
    fn has_missed_a_holder(&self, look: &Look) -> io::Result<bool> {
        Ok(self.claim.board.holders_now()?.iter().any(|holder| !look.holders.contains(holder)))
    }

    /// Until the task before it leaves the queue or is stopped. Reading the board takes as long as the queue is, so the further
    /// back a task's `place`, the more rarely it does that unprompted. All waiters together then cost no more than their number.
    fn wait_behind(&self, predecessor: &Entry, place: usize, limit: Duration) {
        let start = Instant::now();
        let limit = limit.min(RECHECK_INTERVAL * (place * place / 16).clamp(1, 1 << 20) as u32);
        while let Some(left) = limit.checked_sub(start.elapsed())
            && self.claim.board.is_awake(predecessor)
        {
            self.wait_for(&[], std::slice::from_ref(predecessor), left.min(RECHECK_INTERVAL));
        }
    }

    /// Until a holder ends, or a task ahead leaves the queue.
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
