//! Taking free GPUs, and waiting in line for them.
//!
//! There is no lock that anyone could keep. A task posts what it takes and then looks at the board again. Of two that take
//! the same part at once, at least one sees the other and withdraws.

pub(crate) mod board;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use self::board::{Board, Entry, Kind, stable_hash};
use crate::model::{ClaimKey, GpuIndex, GpuKind, Id, IdSet, Node, Part, Vacancy};
use crate::os::process::ProcessId;
use crate::os::wait;

/// How often a waiter looks at the board unprompted. A task that leaves its turn unused from one such look to the next is
/// passed over, so that no entry can block the line.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);
/// Longer than it takes to post an entry, or to withdraw one.
const POSTING_TIME: Duration = Duration::from_millis(10);
/// How long a task waits before it says so. Tasks that start together queue briefly even where GPUs are free.
const MESSAGE_DELAY: Duration = Duration::from_millis(500);

/// A MIG instance's index depends on which others a process can see, so its key comes from its name.
pub(crate) fn key(node: &Node, gpu: GpuIndex) -> ClaimKey {
    let of_vendor = GpuIndex::LIMIT * (node.gpu(gpu).vendor as usize) + gpu.0;
    let first_free = 4 * GpuIndex::LIMIT;
    let of_name =
        |uuid: &String| first_free + uuid.bytes().fold(0, stable_hash) as usize % (ClaimKey::LIMIT - first_free);
    ClaimKey(node.gpu(gpu).uuid.as_ref().filter(|_| node.gpu(gpu).kind == GpuKind::Mig).map_or(of_vendor, of_name))
}

pub(crate) struct Claim<'a> {
    pub board: Board,
    pub me: ProcessId,
    pub granted: Vec<(GpuIndex, ClaimKey)>,
    pub wanted: usize,
    /// Into how many parts a GPU is divided.
    pub parts: usize,
    /// Picks `wanted` of at least as many vacancies.
    pub choose: &'a dyn Fn(Vec<Vacancy>) -> Vec<Part>,
}

/// The verified entries of the board that matter to this task, at one moment.
struct Look {
    holders: Vec<Entry>,
    /// Enough of the tasks that came earlier to cover all GPUs that those wait for.
    ahead: Vec<Entry>,
    vacancies: Vec<Vacancy>,
}

/// This task's place in the line, which it leaves when this is dropped.
struct Place<'a>(&'a Board, Entry, #[expect(dead_code, reason = "closing it wakes the next")] File);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.remove(&self.1);
    }
}

impl Claim<'_> {
    /// The parts that it would take now or, if too few are free, on an empty node.
    pub(crate) fn preview(&self) -> io::Result<Vec<Part>> {
        let now = self.look(&self.board.entries()?, u64::MAX, &[]).vacancies;
        Ok((self.choose)(if now.len() >= self.wanted { now } else { self.look(&[], 0, &[]).vacancies }))
    }

    /// Holds the parts until this process ends. Fails with `TimedOut` after `limit`.
    pub(crate) fn take(&self, limit: Option<Duration>, on_waiting: impl FnOnce()) -> io::Result<Vec<Part>> {
        let (start, mut on_waiting) = (Instant::now(), Some(on_waiting));
        let ticket = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?).as_nanos() as u64;
        let (mut place, mut passed_over, mut slow_starters, mut last_check) = (None, Vec::new(), Vec::new(), start);
        let mut seen = Vec::new();
        loop {
            let entries = self.board.entries()?;
            let look = self.look(&entries, ticket, &passed_over);
            if look.vacancies.len() >= self.wanted {
                let parts = (self.choose)(look.vacancies);
                if self.try_to_hold(&parts)? {
                    return Ok(parts);
                }
                // Pause for a time that depends on the pid, so that two tasks which both withdrew do not collide again.
                std::thread::sleep(Duration::from_micros(50 + self.me.pid as u64 % 16 * 50));
            } else {
                let left = limit
                    .map_or(Some(RECHECK_INTERVAL), |limit| limit.checked_sub(start.elapsed()))
                    .ok_or(ErrorKind::TimedOut)?;
                if place.is_some() {
                    if let Some(say) = on_waiting.take_if(|_| start.elapsed() >= MESSAGE_DELAY) {
                        say();
                    }
                    let left = if on_waiting.is_some() { left.min(MESSAGE_DELAY) } else { left };
                    // Look again soon after a new holder appears: it may still withdraw, which wakes no waiter.
                    let holders: Vec<_> = look.holders.iter().map(|holder| holder.process).collect();
                    let are_settled = holders.iter().all(|holder| seen.contains(holder));
                    self.wait(&look, left.min(if are_settled { RECHECK_INTERVAL } else { POSTING_TIME }));
                    seen = holders;
                }
                if last_check.elapsed() >= RECHECK_INTERVAL {
                    let now = self.able_to_start(ticket)?;
                    passed_over.extend(now.iter().filter(|&it| slow_starters.contains(it)).map(|it| it.0));
                    (slow_starters, last_check) = (now, Instant::now());
                }
            }
            if place.is_none() {
                let among = self.granted.iter().map(|&(_, key)| key).collect();
                let entry = self.entry(Kind::Waiting { ticket, wanted: self.wanted, among });
                let pipe = self.board.post_pipe(&entry)?;
                place = Some(Place(&self.board, entry, pipe));
            }
        }
    }

    fn entry(&self, kind: Kind) -> Entry {
        Entry { process: self.me, parts: self.parts, kind }
    }

    fn holders(&self, entries: &[Entry]) -> Vec<Entry> {
        let is_holder = |entry: &&Entry| matches!(entry.kind, Kind::Holding { .. }) && entry.process != self.me;
        entries.iter().filter(is_holder).filter(|entry| self.board.verify(entry).is_some()).cloned().collect()
    }

    fn look(&self, entries: &[Entry], ticket: u64, passed_over: &[ProcessId]) -> Look {
        let (mut open, mut ahead): (IdSet<_>, _) = (self.granted.iter().map(|&(_, key)| key).collect(), Vec::new());
        // Only the nearest ones are verified and watched, so a long line costs each task no more than a short one.
        for (entry, _, among) in self.earlier(entries, ticket).into_iter().rev() {
            let competes = !open.is_empty() && (among.is_empty() || among.overlaps(&open));
            if competes
                && !passed_over.contains(&entry.process)
                && self.board.verify(entry).is_some_and(|(_, it)| !it.is_stopped)
            {
                open = if among.is_empty() { IdSet::default() } else { &open - among };
                ahead.push(entry.clone());
            }
        }
        let holders = if open.is_empty() { Vec::new() } else { self.holders(entries) };
        let vacancy = |&(gpu, key): &(GpuIndex, ClaimKey)| {
            let (number, holders) = free_part(&holders, key, self.parts).filter(|_| open.contains(key))?;
            Some(Vacancy { part: Part { gpu, number }, holders, is_in_other_use: false })
        };
        Look { vacancies: self.granted.iter().filter_map(vacancy).collect(), holders, ahead }
    }

    /// The waiters before `ticket` in their order, each with how many GPUs it wants and among which.
    fn earlier<'e>(&self, entries: &'e [Entry], ticket: u64) -> Vec<(&'e Entry, usize, &'e IdSet<ClaimKey>)> {
        let mut waiters = Vec::new();
        for entry in entries.iter().filter(|entry| entry.process != self.me) {
            match &entry.kind {
                Kind::Waiting { ticket: theirs, wanted, among } if (*theirs, entry.process) < (ticket, self.me) => {
                    waiters.push(((*theirs, entry.process), (entry, *wanted, among)));
                }
                _ => {}
            }
        }
        waiters.sort_unstable_by_key(|&(order, _)| order);
        waiters.into_iter().map(|(_, waiter)| waiter).collect()
    }

    /// The earlier waiters that could start now, each with the current holders.
    fn able_to_start(&self, ticket: u64) -> io::Result<Vec<(ProcessId, Vec<ProcessId>)>> {
        let entries = self.board.entries()?;
        let holders = self.holders(&entries);
        let mut pids: Vec<_> = holders.iter().map(|holder| holder.process).collect();
        pids.sort_unstable();
        let (mut able, mut awaited) = (Vec::new(), IdSet::default());
        for (entry, wanted, among) in self.earlier(&entries, ticket) {
            let full = among.iter().filter(|&key| free_part(&holders, key, entry.parts.max(1)).is_none()).count();
            let fits = if among.is_empty() { holders.is_empty() } else { full == 0 || among.len() - full >= wanted };
            if fits && !among.overlaps(&awaited) {
                able.push((entry.process, pids.clone()));
            } else if self.board.verify(entry).is_some() {
                awaited = &awaited | among;
            }
        }
        Ok(able)
    }

    fn try_to_hold(&self, parts: &[Part]) -> io::Result<bool> {
        let key_of =
            |part: &Part| self.granted.iter().find(|&&(gpu, _)| gpu == part.gpu).map(|&(_, key)| (key, part.number));
        let taken: Vec<_> = parts.iter().filter_map(key_of).collect();
        let entries: Vec<_> = taken.iter().map(|&(gpu, part)| self.entry(Kind::Holding { gpu, part })).collect();
        entries.iter().try_for_each(|entry| self.board.post(entry))?;
        let conflicts = |other: &Entry| {
            let Kind::Holding { gpu, part } = other.kind else { return false };
            let overlaps =
                |&(key, number): &(ClaimKey, usize)| key == gpu && (number == part || other.parts != self.parts);
            other.process != self.me && taken.iter().any(overlaps) && self.board.verify(other).is_some()
        };
        let is_held = !self.board.entries()?.iter().any(conflicts);
        if !is_held {
            entries.iter().for_each(|entry| self.board.remove(entry));
        }
        Ok(is_held)
    }

    /// Until a holder ends, or a task ahead leaves the line.
    fn wait(&self, look: &Look, limit: Duration) {
        let Some(pipes) = look.ahead.iter().map(|entry| self.board.open_pipe(entry)).collect::<Option<Vec<_>>>() else {
            return;
        };
        let processes: Vec<_> = look.holders.iter().chain(&look.ahead).map(|entry| entry.process).collect();
        // A pipe that cannot be opened yet is still being posted.
        let limit = if pipes.iter().any(Result::is_err) { limit.min(POSTING_TIME) } else { limit };
        wait::for_an_end(&processes, &pipes.into_iter().flatten().collect::<Vec<_>>(), limit);
    }
}

/// The first free part of a GPU that is divided into `parts`, and how many are held. Tasks that divide it differently
/// would share cores, so they never share it.
fn free_part(holders: &[Entry], gpu: ClaimKey, parts: usize) -> Option<(usize, usize)> {
    let mut held = Vec::new();
    for holder in holders {
        match holder.kind {
            Kind::Holding { gpu: theirs, .. } if theirs == gpu && holder.parts != parts => return None,
            Kind::Holding { gpu: theirs, part } if theirs == gpu => held.push(part),
            _ => {}
        }
    }
    Some(((0..parts).find(|part| !held.contains(part))?, held.len()))
}
