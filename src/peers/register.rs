//! The register of a meeting: a file in memory to which every rank appends a line, and an eventfd that ends the wait.
//!
//! The kernel puts appended lines in one order, and the outcome follows from that order alone. The meeting took place if
//! every rank's entry comes before the first line that is anything else, such as a rank's notice that it gives up. So all
//! ranks read the same outcome, whoever is killed or stopped, and at whatever moment.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use nix::fcntl::{FcntlArg, OFlag, SealFlag, fcntl};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::model::{ByRank, IdSet, LocalRank};

/// Enough for 4,096 ranks that each see 64 GPUs.
pub(super) const SIZE_LIMIT: u64 = 64 << 20;
const SEALS: SealFlag = SealFlag::F_SEAL_SHRINK.union(SealFlag::F_SEAL_SEAL);

pub(super) struct Register {
    lines: File,
    wakeup: File,
}

#[derive(Debug, PartialEq)]
pub(super) struct Entry {
    /// Tells apart two processes of one rank.
    pub pid: i32,
    pub message: String,
}

#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    Open,
    Complete(ByRank<Entry>),
    /// With the ranks that had not come.
    GivenUp(IdSet<LocalRank>),
}

impl Register {
    pub(super) fn new() -> io::Result<Self> {
        let lines = memfd_create("gpurun-meeting", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?;
        fcntl(&lines, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        fcntl(&lines, FcntlArg::F_ADD_SEALS(SEALS))?;
        let wakeup = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self { lines: lines.into(), wakeup: OwnedFd::from(wakeup).into() })
    }

    /// The register that another rank's [`Self::descriptors`] stand for. The seals prove that it is no ordinary file.
    pub(super) fn from_descriptors(descriptors: Vec<OwnedFd>) -> io::Result<Self> {
        let [lines, wakeup] = <[OwnedFd; 2]>::try_from(descriptors).map_err(|_| ErrorKind::InvalidData)?;
        if !SealFlag::from_bits_truncate(fcntl(&lines, FcntlArg::F_GET_SEALS)?).contains(SEALS) {
            return Err(ErrorKind::InvalidData.into());
        }
        Ok(Self { lines: lines.into(), wakeup: wakeup.into() })
    }

    pub(super) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.lines.as_fd(), self.wakeup.as_fd()]
    }

    /// Becomes readable, and stays so, once any rank has seen an outcome.
    pub(super) fn wakeup(&self) -> BorrowedFd<'_> {
        self.wakeup.as_fd()
    }

    pub(super) fn wake_all(&self) {
        // If this fails, the others learn the same outcome at their deadlines.
        let _ = (&self.wakeup).write(&1u64.to_ne_bytes());
    }

    /// `message` must be one line.
    pub(super) fn append_entry(&self, rank: LocalRank, pid: i32, message: &str) -> io::Result<()> {
        (&self.lines).write_all(format!("{rank} {pid} {message} {END}\n").as_bytes())
    }

    pub(super) fn give_up(&self) -> io::Result<()> {
        (&self.lines).write_all(b"given up\n")
    }

    pub(super) fn outcome(&self, ranks: usize) -> io::Result<Outcome> {
        let length = self.lines.metadata()?.len();
        let mut bytes = vec![0; length.min(SIZE_LIMIT) as usize];
        self.lines.read_exact_at(&mut bytes, 0)?;
        if length > SIZE_LIMIT {
            bytes.push(b'\n');
        }
        Ok(outcome(&String::from_utf8_lossy(&bytes), ranks))
    }
}

/// Ends an entry. One that was cut short runs into the next line. That then lacks this, or holds a message which no rank
/// can read, so all still agree.
const END: char = '.';

fn outcome(text: &str, ranks: usize) -> Outcome {
    let mut entries: ByRank<Option<(i32, &str)>> = ByRank::repeat(None, ranks);
    let mut missing = ranks;
    // A last line without its newline is still being written.
    for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        let Some((rank, pid, message)) = parse_entry(line).filter(|(rank, ..)| rank.0 < ranks) else {
            return Outcome::GivenUp(entries.ids().filter(|&rank| entries[rank].is_none()).collect());
        };
        if entries[rank].is_none() {
            entries[rank] = Some((pid, message));
            missing -= 1;
        }
        if missing == 0 {
            return Outcome::Complete(
                entries.iter().flatten().map(|&(pid, message)| Entry { pid, message: message.into() }).collect(),
            );
        }
    }
    Outcome::Open
}

fn parse_entry(line: &str) -> Option<(LocalRank, i32, &str)> {
    let (rank, rest) = line.strip_suffix(END)?.split_once(' ')?;
    let (pid, message) = rest.split_once(' ')?;
    Some((rank.parse().ok()?, pid.parse().ok()?, message.trim_end()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{seeded, set};

    #[test]
    fn the_first_entry_of_each_rank_counts_until_someone_gives_up() {
        let complete = || {
            Outcome::Complete(
                [(7, "a"), (8, "b")].map(|(pid, it)| Entry { pid, message: it.into() }).into_iter().collect(),
            )
        };
        for (text, expected) in [
            ("1 8 b .\n0 7 a .", Outcome::Open),
            ("1 8 b .\n1 9 c .\n", Outcome::Open),
            ("1 8 b .\n1 9 c .\n0 7 a .\ngiven up\n", complete()),
            ("1 8 b .\ngiven up\n0 7 a .\n", Outcome::GivenUp(set("0"))),
            ("1 8 b .\n0 7 given up\n", Outcome::GivenUp(set("0"))),
            ("2 8 b .\n", Outcome::GivenUp(set("0-1"))),
        ] {
            assert_eq!(outcome(text, 2), expected, "{text:?}");
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn nothing_that_is_appended_changes_an_outcome(text in "([0-2] [0-9] [a-c] \\.\n|given up\n|[0-2] 5 x|\n){0,8}") {
            let outcomes: Vec<_> = (0..=text.len()).map(|end| outcome(&text[..end], 2)).collect();
            let decided: Vec<_> = outcomes.iter().skip_while(|it| **it == Outcome::Open).collect();
            prop_assert!(decided.iter().all(|it| *it == decided[0]));
        }
    }
}
