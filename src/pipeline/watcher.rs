//! Leaving a watcher beside the program. diagnose/watcher/ is what it then does.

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
use crate::model::{Code, LocalRank};
use crate::os::process::{self, Ancestor, ProcessId};
use crate::os::sysroot::Sysroot;
use crate::os::{child, detach};
use crate::render::exported;

/// The watcher's first argument. Its second is its [`Orders`], as JSON.
pub(crate) const ROLE: &str = "--watch-rank";
const START_LIMIT: Duration = Duration::from_secs(5);

/// The watcher also gets the program's environment, which says how the rank was placed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    pub rank: ProcessId,
    /// The process from which the node's other ranks descend too, if there are any.
    pub daemon: Option<ProcessId>,
    /// Whether it also compares the node's ranks with each other.
    pub compares_ranks: bool,
    pub spec: WatchSpec,
    pub silenced: Vec<Code>,
    pub is_quiet: bool,
    pub sysroot: OsString,
    /// Whether it gives way to the watcher of a gpurun further in, as the launch that started it does.
    pub is_provisional: bool,
}

/// Starts the watcher, if one was asked for and the rank does not have it already.
pub(super) fn start(launch: &Launch, is_quiet: bool) -> io::Result<()> {
    let Launch { setup, rank, .. } = launch;
    let Some(spec) = &launch.mine().1.watch else { return Ok(()) };
    if detach::adopts_orphans() {
        return Err(io::Error::other(
            "the watcher would become the program's child, as under a container's first process",
        ));
    }
    // The watcher leaves the working directory, so as not to keep it busy.
    let spec = spec.with_paths(|path, _| std::path::absolute(path).map(OsString::from))?;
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
    let orders =
        Orders { rank: ProcessId::this()?, daemon, compares_ranks, spec, silenced, is_quiet, sysroot, is_provisional };
    let mut command = detach::command_in(ROLE, &launch.environment())?;
    child::run(command.arg(serde_json::to_string(&orders)?).stdin(Stdio::null()).stdout(Stdio::null()), START_LIMIT)
}

/// The watchers that an earlier gpurun left beside this process, or beside one above it.
fn outer_watchers() -> Vec<(ProcessId, Orders)> {
    // Only a launch inside another pays for reading the node's processes.
    if !exported::has_outer_gpurun(&process::environment()) {
        return Vec::new();
    }
    let lineage: Vec<_> = process::lineage(getpid().as_raw()).map(|process| process.id()).collect();
    let outer_watcher = |pid: i32| {
        // Any user can start a process with such arguments.
        if process::owner(pid) != Some(geteuid().as_raw()) {
            return None;
        }
        // The name comes first, as reading the arguments of a process that hangs in a driver can hang too.
        let process = Ancestor::read(pid).filter(|process| process.name.contains("gpurun"))?;
        let orders: Orders = match &process.arguments()[..] {
            [role, orders, ..] if role == ROLE => serde_json::from_str(orders).ok()?,
            _ => return None,
        };
        lineage.contains(&orders.rank).then(|| (process.id(), orders))
    };
    Sysroot::new(None).numbered("proc", "").into_iter().filter_map(outer_watcher).collect()
}
