//! What a task can post on the board.

use crate::model::{ClaimKey, GpuShare, IdSet};
use crate::os::process::ProcessId;

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub process: ProcessId,
    /// Into how many parts its task divides a GPU, or 0 if it shares by memory.
    pub parts: usize,
    pub kind: Kind,
    /// The holder of the claim on whose board it is. `None` on the node's board.
    pub within: Option<ProcessId>,
    /// Ends its name, if the plain name was taken. Names can be predicted, so another user may have made that file first.
    pub(super) suffix: Option<u64>,
}

impl Entry {
    pub(crate) fn new(process: ProcessId, share: GpuShare, kind: Kind) -> Self {
        Self { process, parts: share.parts(), kind, within: None, suffix: None }
    }

    /// Whether it is posted as a pipe, whose closing wakes those who wait for its task.
    pub(super) fn is_pipe(&self) -> bool {
        matches!(self.kind, Kind::Waiting { .. } | Kind::Gathering)
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Holding {
        gpu: ClaimKey,
        part: usize,
    },
    /// A part of the outer claim, which a task that did not queue holds once that claim has ended.
    Inheriting {
        gpu: ClaimKey,
        part: usize,
    },
    /// Tasks are served in the order of their tickets. `among` is empty where the list is too long, and then means any.
    Waiting {
        ticket: u64,
        wanted: usize,
        among: IdSet<ClaimKey>,
    },
    /// The memory that a holder or a waiter is to have on each of its GPUs.
    Promise {
        mebibytes: usize,
    },
    Turn(Turn),
    /// Says of a waiter that it stands aside: programs without a claim leave too little memory for it. Others go ahead.
    Aside,
    /// A rank that is claiming for its job's others.
    Gathering,
}

/// Where a waiter stands among those of other users.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Turn {
    /// When it became the first of its user's tasks, on the clock of the tickets.
    pub since: u64,
    pub is_overdue: bool,
    /// For how many processes it waits.
    pub ranks: usize,
}

impl Turn {
    /// The value of `since` while an earlier task of the same user waits.
    pub(super) const NOT_YET: u64 = u64::MAX;

    /// The turn of a task that was its user's first when it came.
    pub(super) fn from_arrival(ticket: u64, ranks: usize) -> Self {
        Self { since: ticket, is_overdue: false, ranks }
    }
}
