//! Taking free GPUs, and queuing for them.
//!
//! There is no lock that anyone could keep. A task posts what it takes and then looks at the board again. Of two that take
//! the same part at once, at least one sees the other and withdraws.

pub(crate) mod board;
pub(crate) mod entry;
mod ledger;
mod need;
mod queue;
mod waiting;

use std::collections::{BTreeMap, HashSet};
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use self::board::{Board, stable_hash};
use self::entry::{Entry, Kind};
use self::ledger::Ledger;
pub(crate) use self::need::Need;
use self::need::{Allotment, Choose, emptiest};
use self::queue::{Look, Queue, Standing};
use self::waiting::{POSTING_TIME, Waiting};
use crate::model::{ClaimKey, GpuIndex, GpuKind, GpuShare, Id, Node, Part, Room};
use crate::os::process::ProcessId;

/// How long a task waits before it says so. Tasks that start together queue briefly even where GPUs are free.
const MESSAGE_DELAY: Duration = Duration::from_millis(500);

/// A MIG instance's index depends on which others a process can see, so its key comes from its name.
pub(crate) fn key(node: &Node, gpu: GpuIndex) -> ClaimKey {
    let of_vendor = GpuIndex::LIMIT * (node.gpu(gpu).vendor as usize) + gpu.0;
    let first_free = 4 * GpuIndex::LIMIT;
    let of_name =
        |uuid: &String| first_free + uuid.bytes().fold(0, stable_hash) as usize % (ClaimKey::LIMIT - first_free);
    match &node.gpu(gpu).uuid {
        Some(uuid) if node.gpu(gpu).kind == GpuKind::Mig => ClaimKey(of_name(uuid)),
        _ => ClaimKey(of_vendor),
    }
}

/// A part of a GPU that a living process holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Holder {
    pub process: ProcessId,
    pub user: u32,
    pub gpu: ClaimKey,
    pub part: usize,
    pub share: GpuShare,
}

/// A process that is to hold `wanted` of the GPUs that it is granted.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Member {
    pub process: ProcessId,
    pub granted: Vec<(GpuIndex, ClaimKey)>,
    pub wanted: usize,
}

/// Why a claim must wait.
#[derive(Clone, Copy, derive_more::Display)]
pub(crate) enum Obstacle {
    #[display("needs {needed}, {free} free")]
    TooFew { needed: usize, free: usize },
    #[display("behind pid {_0}")]
    Behind(i32),
    #[display("programs without a claim leave too little memory")]
    UnclaimedUse,
}

/// What a claim was served with.
pub(crate) struct Taken {
    pub allotment: Allotment,
    /// The pids of those whose memory the driver may not have freed yet.
    pub earlier_holders: HashSet<i32>,
}

pub(crate) struct Claim<'a> {
    pub board: &'a Board,
    pub need: Need<'a>,
    pub choose: Choose<'a>,
    /// The memory of each GPU that is neither in use nor promised to these holders. Only a claim by memory asks.
    pub rooms: &'a dyn Fn(&[Holder]) -> BTreeMap<ClaimKey, Room>,
}

impl Claim<'_> {
    fn me(&self) -> ProcessId {
        self.need.members[0].process
    }

    fn entry(&self, kind: Kind) -> Entry {
        Entry::new(self.me(), self.need.share, kind)
    }

    /// What it would take on a node where nobody else is, whose GPUs have these `rooms`. `None` if it can never be served.
    pub(crate) fn on_an_idle_node(&self, rooms: BTreeMap<ClaimKey, Room>) -> Option<Allotment> {
        self.need.allot(&Ledger::new(std::iter::empty(), rooms), &self.need.among(), &emptiest)
    }

    /// What it would take now, if it need not wait.
    pub(crate) fn preview(&self) -> io::Result<Option<Allotment>> {
        Ok(self.best_allotment(&self.look(Waiting::new(self)?.standing, &[])?))
    }

    /// Has the members hold their parts until they end. Fails with `TimedOut` after `limit`. Returns `None` if the board has
    /// closed.
    pub(crate) fn take(&self, limit: Option<Duration>, on_waiting: impl FnOnce(Obstacle)) -> io::Result<Option<Taken>> {
        let start = Instant::now();
        let mut on_waiting = Some(on_waiting);
        let mut has_looked_twice = false;
        let mut waiting = Waiting::new(self)?;
        let promises = self.promise()?;
        while !self.board.is_closed() {
            let look = self.look(waiting.standing, &waiting.ignored)?;
            if let Some(allotment) = self.best_allotment(&look) {
                if self.try_to_hold(&allotment, &look.holders)? {
                    promises.into_iter().for_each(board::Posted::keep);
                    return Ok(Some(Taken { allotment, earlier_holders: waiting.leave() }));
                }
                // Pause for a time that differs between tasks, so that two which both withdrew do not collide again.
                let jitter = (self.me().pid as u32 ^ start.elapsed().subsec_micros()) % 16;
                std::thread::sleep(Duration::from_micros(50) * (1 + jitter));
                continue;
            }
            let Some(left) = limit.map_or(Some(Duration::MAX), |limit| limit.checked_sub(start.elapsed())) else {
                if has_looked_twice {
                    return Err(ErrorKind::TimedOut.into());
                }
                // What looked taken may be the entry of a task that is about to withdraw.
                std::thread::sleep(POSTING_TIME);
                has_looked_twice = true;
                continue;
            };
            let predecessor = look.predecessor.as_ref().filter(|_| !look.is_aside());
            let behind = predecessor.map(|it| Obstacle::Behind(it.entry.process.pid));
            if start.elapsed() >= MESSAGE_DELAY
                && let Some(why) = behind.or(look.obstacle)
                && let Some(say) = on_waiting.take()
            {
                say(why);
            }
            waiting.wait(&look, if on_waiting.is_some() { left.min(MESSAGE_DELAY) } else { left })?;
        }
        Ok(None)
    }

    /// Posts how much memory each member is to have. That comes first, so that nobody sees a holder without its promise.
    fn promise(&self) -> io::Result<Vec<board::Posted<'_>>> {
        let GpuShare::Mebibytes(mebibytes) = self.need.share else { return Ok(Vec::new()) };
        let promise = |member: &Member| Entry::new(member.process, self.need.share, Kind::Promise { mebibytes });
        self.need.members.iter().map(|member| self.board.post(promise(member))).collect()
    }

    /// Reads the board. `ignored` are waiters that have let their turn go unused.
    fn look(&self, mine: Standing, ignored: &[ProcessId]) -> io::Result<Look> {
        let entries = self.board.entries()?;
        let holders = self.board.holders(&entries);
        let mut waiters = self.board.waiters(&entries);
        waiters.retain(|waiter| {
            let process = waiter.standing.process;
            // One that has just been served has not yet withdrawn its place in the queue.
            let is_served = holders.iter().any(|holder| holder.process == process);
            process != mine.process && !is_served && !ignored.contains(&process)
        });
        let rooms = match self.need.share {
            GpuShare::Mebibytes(_) => (self.rooms)(&holders),
            GpuShare::OneOf(_) => BTreeMap::new(),
        };
        Ok(Queue { holders, waiters, rooms }.look(&self.need, mine, |waiter| self.board.is_awake(waiter)))
    }

    fn best_allotment(&self, Look { ledger, open, obstacle, .. }: &Look) -> Option<Allotment> {
        if obstacle.is_some() {
            return None;
        }
        // The best choice for each member may leave too little for the last.
        self.need.allot(ledger, open, self.choose).or_else(|| self.need.allot(ledger, open, &emptiest))
    }

    /// `known` are the holders that the allotment allows for.
    fn try_to_hold(&self, allotment: &Allotment, known: &[Holder]) -> io::Result<bool> {
        let mut posted = Vec::new();
        let mut taken = Vec::new();
        for (member, parts) in self.need.members.iter().zip(allotment) {
            for (gpu, part) in member.keys_of(parts) {
                posted.push(self.board.post(Entry::new(
                    member.process,
                    self.need.share,
                    Kind::Holding { gpu, part },
                ))?);
                taken.push((gpu, part));
            }
        }
        let is_new =
            |other: &&Holder| !known.contains(other) && self.need.members.iter().all(|it| it.process != other.process);
        // Any newcomer may have been promised the same memory.
        let can_share = |other: &Holder, part| {
            matches!(self.need.share, GpuShare::OneOf(_)) && other.share == self.need.share && other.part != part
        };
        let conflicts = |other: &Holder| taken.iter().any(|&(gpu, part)| other.gpu == gpu && !can_share(other, part));
        // If the board is still open now, whoever outside it finds it closed also finds these entries.
        let is_held = !self.board.holders_now()?.iter().filter(is_new).any(conflicts) && !self.board.is_closed();
        if is_held {
            posted.into_iter().for_each(board::Posted::keep);
        }
        Ok(is_held)
    }
}

/// Has `heir` hold `parts` of their holder's claim once that has ended. Returns false if it has ended already.
pub(crate) fn inherit(board: &Board, heir: ProcessId, parts: &[Holder]) -> io::Result<bool> {
    let Some(&Holder { process, share, .. }) = parts.first() else { return Ok(true) };
    let board = board.within(Some(process));
    let mut kinds = Vec::new();
    if let GpuShare::Mebibytes(mebibytes) = share {
        kinds.push(Kind::Promise { mebibytes });
    }
    kinds.extend(parts.iter().map(|&Holder { gpu, part, .. }| Kind::Inheriting { gpu, part }));
    let posted =
        kinds.into_iter().map(|kind| board.post(Entry::new(heir, share, kind))).collect::<io::Result<Vec<_>>>()?;
    if board.is_closed() {
        return Ok(false);
    }
    posted.into_iter().for_each(board::Posted::keep);
    Ok(true)
}

impl Member {
    fn keys_of<'a>(&'a self, parts: &'a [Part]) -> impl Iterator<Item = (ClaimKey, usize)> {
        parts.iter().filter_map(|part| Some((self.granted.iter().find(|&&(gpu, _)| gpu == part.gpu)?.1, part.number)))
    }

    /// The parts that it holds on any of the node's boards.
    pub(crate) fn parts_on(&self, board: &Board) -> Vec<Part> {
        let held = board.holders_at_any_depth().into_iter().filter(|holder| holder.process == self.process);
        let part = |holder: Holder| {
            Some(Part { gpu: self.granted.iter().find(|it| it.1 == holder.gpu)?.0, number: holder.part })
        };
        let mut parts: Vec<_> = held.filter_map(part).collect();
        parts.sort_by_key(|part| part.gpu);
        parts
    }
}
