//! Leaving a watcher beside the program. diagnose/watcher/ is what it then does.

mod heading;
mod yama;

use std::ffi::OsString;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid, getpid};
use serde::{Deserialize, Serialize};

use super::Launch;
use crate::config::intent::WatchSpec;
use crate::launcher;
use crate::model::{Code, Environment, LocalRank, OnStall, Rank, RankName};
use crate::os::process::{self, Ancestor, ProcessId};
use crate::os::sysroot::Sysroot;
use crate::os::trace::PtraceScope;
use crate::os::{child, detach};
use crate::render::exported;

/// The watcher's first argument. Its second is its [`Orders`], as JSON.
pub(crate) const ROLE: &str = "--watch-rank";
/// Lists the guarded ranks that a process descends from. The guard can so tell a process that has lost its parent.
pub(crate) const GUARDED: &str = "GPURUN_MY_GUARDED_RANKS";
/// Holds the first line of the watcher's log. As an argument, the command in it would make `pgrep -f` find the watcher too.
pub(crate) const HEADING: &str = "GPURUN_MY_LOG_HEADING";
const START_LIMIT: Duration = Duration::from_secs(5);

/// The watcher also gets the program's environment, which says how the rank was placed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    pub rank: ProcessId,
    pub name: RankName,
    /// The process from which the node's other ranks descend too, if there are any.
    pub daemon: Option<ProcessId>,
    pub ties: Ties,
    /// Whether it also compares the node's ranks with each other.
    pub compares_ranks: bool,
    pub spec: WatchSpec,
    pub silenced: Vec<Code>,
    pub is_quiet: bool,
    pub sysroot: OsString,
    /// Whether it gives way to the watcher of a gpurun further in, as the launch that started it does.
    pub is_provisional: bool,
}

impl Orders {
    /// The watchers beside the job's other living ranks on this node, with their orders.
    pub(crate) fn of_other_ranks(&self) -> Vec<(ProcessId, Self)> {
        if self.ties == Ties::None || self.daemon.is_none() {
            return Vec::new();
        }
        let is_of_job = |other: &Self| other.daemon == self.daemon && other.ties != Ties::None;
        let mut watchers = running();
        watchers.retain(|(_, other)| is_of_job(other) && other.rank != self.rank && other.rank.living().is_some());
        watchers
    }
}

/// What a rank has to do with the others that its launcher starts.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Ties {
    /// It is a job of its own.
    None,
    /// It is one of a job's ranks, which are all on this node.
    WithinNode,
    /// It is one of a job's ranks, of which some may be on other nodes.
    AcrossNodes,
}

impl Ties {
    fn of(rank: &Rank) -> Self {
        if rank.is_independent || rank.size == Some(1) {
            Self::None
        } else if rank.is_one_node_job() {
            Self::WithinNode
        } else {
            Self::AcrossNodes
        }
    }
}

/// The program's environment. If the stall guard may end the rank, that names this process in [`GUARDED`].
pub(super) fn programs_environment(launch: &Launch) -> Environment {
    let mut env = launch.environment();
    let stall = launch.mine().1.watch.as_ref().and_then(|spec| spec.stall.as_ref());
    if stall.is_some_and(|stall| stall.action == OnStall::Abort)
        && let Ok(rank) = ProcessId::this()
    {
        let ranks = env.text(GUARDED).map_or(rank.to_string(), |outer| format!("{outer},{rank}"));
        env.set(GUARDED, ranks);
    }
    env
}

/// Starts the watcher, if one was asked for and the rank does not have it already. `typed` are the options.
pub(super) fn start(launch: &Launch, typed: &[OsString], is_quiet: bool) -> io::Result<()> {
    let Launch { setup, rank, .. } = launch;
    let Some(spec) = &launch.mine().1.watch else { return Ok(()) };
    if detach::adopts_orphans() {
        return Err(io::Error::other(
            "gpurun is PID 1 or a subreaper, as in a container, so the watcher would become a child of the program. \
             Start gpurun from a shell that stays running, or under an init process (docker run --init)",
        ));
    }
    // The watcher leaves the working directory, so as not to keep it busy.
    let spec = spec.with_paths(|path, option| match std::path::absolute(path) {
        Ok(path) => Ok(path.into()),
        Err(cause) => Err(io::Error::other(format!("the path of {option}: {cause}"))),
    })?;
    let (provisional, lasting): (Vec<_>, Vec<_>) =
        outer_watchers().into_iter().partition(|(_, orders)| orders.is_provisional);
    for (watcher, _) in provisional {
        // It ignores the gentler signals, which launchers send to every process. It may have ended by now.
        let _ = kill(Pid::from_raw(watcher.pid), Signal::SIGKILL);
    }
    // A watcher follows its rank's descendants, so a second with the same orders would only repeat it.
    if lasting.iter().any(|(_, orders)| orders.spec == spec) {
        return Ok(());
    }
    let sysroot = std::path::absolute(setup.root.path(""))?.into();
    let silenced = setup.config.settings.silenced.clone();
    let daemon = match rank.local_size {
        Some(1) => None,
        _ => launcher::daemon(rank, &setup.process).map(|daemon| daemon.id()),
    };
    let compares_ranks = rank.local == LocalRank(0);
    let is_provisional = setup.config.intent().is_provisional;
    let ties = Ties::of(rank);
    let orders = Orders {
        rank: ProcessId::this()?,
        name: RankName::of(rank.global, rank.local),
        daemon,
        ties,
        compares_ranks,
        spec,
        silenced,
        is_quiet,
        sysroot,
        is_provisional,
    };
    let mut command = detach::command_in(ROLE, &launch.environment())?;
    if orders.spec.log.is_some() {
        command.env(HEADING, serde_json::to_string(&heading::of(launch, typed, orders.rank, ties))?);
    }
    command.arg(serde_json::to_string(&orders)?).stdin(Stdio::null());
    match PtraceScope::of_this_node() {
        PtraceScope::Related => yama::start_as_tracer(command),
        PtraceScope::Any | PtraceScope::Nothing => child::run(command.stdout(Stdio::null()), START_LIMIT),
    }
}

/// The watchers that an earlier gpurun left beside this process, or beside one above it.
fn outer_watchers() -> Vec<(ProcessId, Orders)> {
    // Only a launch inside another pays for reading the node's processes.
    if !exported::has_outer_gpurun(&process::environment()) {
        return Vec::new();
    }
    let lineage: Vec<_> = process::lineage(getpid().as_raw()).map(|process| process.id()).collect();
    running().into_iter().filter(|(_, orders)| lineage.contains(&orders.rank)).collect()
}

/// This user's watchers on the node.
pub(crate) fn running() -> Vec<(ProcessId, Orders)> {
    let watcher = |pid: i32| {
        // Any user can start a process with such arguments.
        if process::owner(pid) != Some(geteuid().as_raw()) {
            return None;
        }
        // The name comes first, as reading the arguments of a process that hangs in a driver can hang too.
        let process = Ancestor::read(pid).filter(|process| process.name.contains("gpurun"))?;
        match &process.arguments()[..] {
            [role, orders, ..] if role == ROLE => Some((process.id(), serde_json::from_str(orders).ok()?)),
            _ => None,
        }
    };
    Sysroot::new(None).numbered("proc", "").into_iter().filter_map(watcher).collect()
}
