//! Leaving a watcher beside the program. diagnose/watcher/ is what it then does.

use std::ffi::OsString;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Launch;
use crate::config::intent::WatchSpec;
use crate::launcher;
use crate::model::{Code, LocalRank};
use crate::os::process::ProcessId;
use crate::os::{child, detach};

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
}

/// Starts the watcher, if one was asked for.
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
    let sysroot = std::path::absolute(setup.root.path(""))?.into();
    let silenced = setup.config.settings.silenced.clone();
    let daemon =
        (rank.local_size != Some(1)).then(|| launcher::daemon(rank, &setup.process)).flatten().map(|it| it.id());
    let compares_ranks = rank.local == LocalRank(0);
    let orders = Orders { rank: ProcessId::this()?, daemon, compares_ranks, spec, silenced, is_quiet, sysroot };
    let mut command = detach::command_in(ROLE, &launch.environment())?;
    child::run(command.arg(serde_json::to_string(&orders)?).stdin(Stdio::null()).stdout(Stdio::null()), START_LIMIT)
}
