//! Whose `mpiexec` is on PATH. Each takes flags of its own, and starts another's programs as jobs of one rank.

use super::ask;
use crate::model::{Error, LauncherKind, Result};

/// What each prints for `--version`.
const SIGNS: [(&str, LauncherKind); 5] = [
    ("OpenRTE", LauncherKind::OpenMpi),
    ("Open MPI", LauncherKind::OpenMpi),
    ("HYDRA", LauncherKind::Hydra),
    ("Intel(R) MPI", LauncherKind::Hydra),
    ("mpiexec version", LauncherKind::Pals),
];

pub(super) fn identify(command: &str) -> Option<LauncherKind> {
    let version = ask(command, &["--version"]).ok()?;
    SIGNS.into_iter().find(|(sign, _)| version.contains(sign)).map(|(_, launcher)| launcher)
}

/// Refuses a `launcher` whose lines would run another's command.
pub(super) fn require(launcher: LauncherKind) -> Result<()> {
    let command = match launcher {
        LauncherKind::OpenMpi => "mpirun",
        LauncherKind::Hydra | LauncherKind::Pals => "mpiexec",
        _ => return Ok(()),
    };
    match identify(command) {
        Some(found) if found != launcher => Err(Error::Usage(format!(
            "--launcher is {launcher}, but the {command} on PATH is {found}'s. Put the program's own MPI first on PATH"
        ))),
        _ => Ok(()),
    }
}
