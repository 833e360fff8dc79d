//! The meeting, at which each rank of a node leaves a message and reads everyone's. Either all ranks get all messages, or
//! none gets any.
//!
//! The first rank to bind the step's socket is the host. All that it does for the others is to hand them the register.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::unistd;
use serde::{Deserialize, Serialize};

use super::marker::Marker;
use super::register::{self, Outcome, Register};
use crate::config::limit::Limit;
use crate::launcher::{self, Process};
use crate::model::{ByRank, IdSet, LocalRank, Rank};
use crate::os::process::{Ancestor, ticks_since_boot};
use crate::os::socket::{self, Server};
use crate::os::wait;

/// Part of the socket's name, so that ranks which would not understand each other do not meet. The planner is part of
/// what they must agree on.
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The pause before trying again a name that is being bound, or is about to be freed.
const RETRY: Duration = Duration::from_millis(2);
/// How long a rank waits that missed a meeting, and for how many of /proc's clock ticks after that meeting: a minute.
const LATE_WAIT: Duration = Duration::from_secs(1);
const LATE_TICKS: u64 = 6000;

/// Why the ranks did not meet.
#[derive(Debug, thiserror::Error)]
pub(crate) enum MeetingError {
    #[error("gpurun cannot identify the launcher's process or the number of ranks on this node")]
    StepUnknown,
    #[error("local ranks {0} did not respond in time")]
    Missing(IdSet<LocalRank>),
    #[error("the coordinating rank did not respond in time")]
    NoAnswer,
    #[error("an earlier exchange in this job step already failed")]
    FailedBefore,
    #[error("the socket name that the ranks use is taken by another user")]
    NameTaken,
    #[error("the file size limit (ulimit -f) is too low for the file that the ranks share")]
    FileSizeLimit,
    #[error("a rank's message could not be read")]
    Unreadable,
    #[error("{0}")]
    System(#[from] io::Error),
}

/// Keeps the meeting of the plugin's gpurun apart from that of a gpurun which the user's script runs later.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) enum MeetingKind {
    Launch,
    SiteDefault,
}

/// Every rank's message, by local rank. `message` must be one line. No descriptor stays open.
pub(crate) fn meet(
    meeting_kind: MeetingKind,
    rank: &Rank,
    process: &Process,
    message: &str,
    limit: Duration,
) -> Result<ByRank<String>, MeetingError> {
    let (Some(ranks), Some(daemon)) = (rank.local_size, launcher::daemon(rank, process)) else {
        return Err(MeetingError::StepUnknown);
    };
    // Do not meet under a low `ulimit -f`: writing past it, even to a file in memory, would kill this process.
    if !Limit::FileSize.resolve(None).is_ok_and(|(soft, _)| soft > 2 * register::SIZE_LIMIT) {
        return Err(MeetingError::FileSizeLimit);
    }
    let mut step = DefaultHasher::new();
    let task = rank.global.filter(|_| rank.is_slot).map(|global| global.0 / ranks);
    (&rank.job, &rank.step, task, ranks, meeting_kind).hash(&mut step);
    let step = format!("{:016x}", step.finish());

    let marker = Marker::new(process, daemon, &format!("{step}-unmet"));
    let failure = marker.read().and_then(|text| serde_json::from_str::<Failure>(&text).ok());
    // A rank that was already running belongs to the launch that failed. Its next meeting could be with a late rank's first.
    if failure.as_ref().is_some_and(|failure| task_start(rank, process, daemon).is_some_and(|start| start < failure.at))
    {
        return Err(MeetingError::FailedBefore);
    }
    // One that was missed and has started since is either late, and will find nobody, or part of a new launch.
    let may_be_late =
        failure.as_ref().is_some_and(|it| it.missing.contains(rank.local) && ticks_since_boot() < it.at + LATE_TICKS);
    let deadline = Instant::now() + if may_be_late { limit.min(LATE_WAIT) } else { limit };
    let name = format!("gpurun/{VERSION}/{}/{}.{}/{step}", unistd::geteuid(), daemon.pid, daemon.started);
    let outcome = Participant { name, rank: rank.local, ranks, pid: process.pid, message, deadline }.attend();
    if failure.is_some() && (outcome.is_ok() || !may_be_late) {
        marker.remove();
    }
    if let Err(error) = &outcome {
        let missing =
            if let MeetingError::Missing(ranks) = error { ranks.clone() } else { (0..ranks).map(LocalRank).collect() };
        marker.set(&serde_json::to_string(&Failure { at: ticks_since_boot(), missing }).unwrap_or_default());
    }
    outcome
}

/// What a failed meeting leaves in its marker.
#[derive(Serialize, Deserialize)]
struct Failure {
    at: u64,
    missing: IdSet<LocalRank>,
}

/// When the launcher started this rank, if it started a script that runs gpurun. Ranks that a script numbers by hand have none.
fn task_start(rank: &Rank, process: &Process, daemon: &Ancestor) -> Option<u64> {
    let task = process.ancestors().iter().find(|ancestor| ancestor.parent_pid == daemon.pid);
    task.filter(|_| !rank.is_slot).map(|task| task.started)
}

struct Participant<'a> {
    name: String,
    rank: LocalRank,
    ranks: usize,
    pid: i32,
    message: &'a str,
    deadline: Instant,
}

impl Participant<'_> {
    fn attend(&self) -> Result<ByRank<String>, MeetingError> {
        while Instant::now() < self.deadline {
            if let Some((register, server)) = self.arrive()? {
                register.append_entry(self.rank, self.pid, self.message)?;
                match self.await_outcome(&register, server)? {
                    Outcome::Complete(entries) if entries[self.rank].pid == self.pid => {
                        return Ok(entries.into_iter().map(|entry| entry.message).collect());
                    }
                    Outcome::GivenUp(missing) => return Err(MeetingError::Missing(missing)),
                    // That meeting was for another process of this rank. This one belongs to the next.
                    Outcome::Complete(_) | Outcome::Open => {}
                }
            }
            std::thread::sleep(RETRY);
        }
        Err(MeetingError::NoAnswer)
    }

    /// The register, and the socket if this rank is the host. `None` if it is worth trying again.
    fn arrive(&self) -> Result<Option<(Register, Option<Server>)>, MeetingError> {
        match Server::bind(&self.name) {
            Ok(server) => return Ok(Some((Register::new()?, Some(server)))),
            Err(cause) if cause.kind() == ErrorKind::AddrInUse => {}
            Err(cause) => return Err(cause.into()),
        }
        match socket::fetch_descriptors(&self.name, self.deadline).and_then(Register::from_descriptors) {
            Ok(register) => Ok(Some((register, None))),
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => Err(MeetingError::NameTaken),
            Err(_) => Ok(None),
        }
    }

    /// Waits until the meeting has an outcome, and at the deadline ends it for all. The host serves new ranks meanwhile.
    fn await_outcome(&self, register: &Register, server: Option<Server>) -> io::Result<Outcome> {
        let mut outcome = register.outcome(self.ranks)?;
        if outcome == Outcome::Open {
            let watched: Vec<_> = [register.wakeup()].into_iter().chain(server.as_ref().map(AsFd::as_fd)).collect();
            while let (Ok(1), Some(server)) = (wait::for_input(&watched, self.deadline), &server) {
                // A rank that is not served tries again.
                let _ = server.serve_one(&register.descriptors());
            }
            // This changes nothing if there is an outcome already.
            register.give_up()?;
            outcome = register.outcome(self.ranks)?;
        }
        drop(server);
        register.wake_all();
        Ok(outcome)
    }
}
