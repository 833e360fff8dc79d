//! Messages on standard error: each names the host and the rank, is one write, and comes once a job or a node.

use std::fmt::Display;

use crate::launcher::{self, Overrides, Process};
use crate::model::text::printable;
use crate::model::{Code, Error, GlobalRank, Rank, Scope, Warning, Warnings};
use crate::os::sysroot::Sysroot;
use crate::peers;
use crate::report::output::print_to_stderr;

/// Begins each line under the warning of a stall.
const STACKS: &str = "stacks: ";

fn prefix(host: &str, rank: Option<GlobalRank>) -> String {
    format!("gpurun: {host}{}", rank.map_or_else(String::new, |rank| format!(" rank {rank}")))
}

pub(super) fn say(prefix: &str, message: &str) {
    print_to_stderr(&(printable(&format!("{prefix}: {message}")) + "\n"));
}

/// Prints an error of a command such as `plan`, which has no rank.
pub(crate) fn fail(error: &Error) {
    say("gpurun", &format!("error: {error}"));
}

/// Prints an error with the host and the rank, as thousands of ranks may share the log.
pub(crate) fn fail_as_rank(error: &Error, overrides: &Overrides) {
    match Process::this(&Sysroot::new(None)) {
        Ok(process) => {
            say(&prefix(&process.host, launcher::rank_for_message(&process, overrides)), &format!("error: {error}"))
        }
        Err(_) => fail(error),
    }
}

pub(crate) fn warn_all(warnings: &Warnings) {
    for warning in warnings.iter() {
        say("gpurun", &warning.to_string());
    }
}

/// Prints the notes that are announced even where no report was asked for.
pub(crate) fn announce_all(warnings: &Warnings) {
    for note in warnings.notes().iter().filter(|note| note.is_announced) {
        say("gpurun", &note.to_string());
    }
}

/// Prints those warnings that are this rank's to print.
pub(crate) fn warn(warnings: &Warnings, process: &Process, rank: &Rank, may_write_files: bool) {
    for (place, warning) in warnings.iter().enumerate().filter(|(_, warning)| rank.reports(warning.scope)) {
        let nth_of_code = warnings.iter().take(place).filter(|earlier| earlier.code == warning.code).count();
        let is_first = || peers::is_first_to_warn(&format!("{}-{nth_of_code}", warning.code), process, rank);
        if warning.scope != Scope::Rank || !may_write_files || is_first() {
            say(&prefix(&process.host, rank.global), &warning.to_string());
        }
    }
}

/// Prints a warning once for the node, even if the launcher's variables cannot be read.
pub(crate) fn warn_without_rank(warning: &Warning) {
    let Ok(process) = &Process::this(&Sysroot::new(None)) else { return };
    let some_rank = Rank { local_size: None, ..launcher::previewed_rank(process, None, 1) };
    if peers::is_first_to_warn(warning.code.into(), process, &some_rank) {
        say(&prefix(&process.host, launcher::rank_for_message(process, &Overrides::default())), &warning.to_string());
    }
}

/// Prints a warning or a note about the ranks of this node, which names them itself.
pub(crate) fn tell_of_node(message: &impl Display) {
    say(&prefix(&crate::os::process::host(), None), &message.to_string());
}

/// Prints the warning of a stall, and under it the lines that say where the ranks are.
pub(crate) fn tell_of_stall(message: &str, stacks: &[String]) {
    let prefix = prefix(&crate::os::process::host(), None);
    let warning = Warning { code: Code::Stalled, message: message.into(), scope: Scope::Node };
    let lines = std::iter::once(warning.to_string()).chain(stacks.iter().map(|line| format!("{STACKS}{line}")));
    print_to_stderr(&lines.map(|line| printable(&format!("{prefix}: {line}")) + "\n").collect::<String>());
}

/// The warning on a `line` of a job's output, if gpurun printed one there.
pub(crate) fn warning_in(line: &str) -> Option<Warning> {
    let (_label, own) = line.split_once("gpurun: ")?;
    let (code, message) = own.split_once("warning [")?.1.split_once("]: ")?;
    Some(Warning { code: code.parse().ok()?, message: message.trim_end().into(), scope: Scope::Node })
}

/// A line of [`tell_of_stall`], with its message.
#[derive(Debug, PartialEq)]
pub(crate) enum StallLine<'t> {
    Warning(&'t str),
    Stacks(&'t str),
}

impl<'t> StallLine<'t> {
    /// The host and the line, if a `line` of a job's output is one. A launcher's label may stand before it.
    pub(crate) fn parse(line: &'t str) -> Option<(&'t str, Self)> {
        let (_label, own) = line.split_once("gpurun: ")?;
        let (host, message) = own.trim_end().split_once(": ")?;
        let start = Warning { code: Code::Stalled, message: String::new(), scope: Scope::Node }.to_string();
        let line =
            message.strip_prefix(&start).map(Self::Warning).or(message.strip_prefix(STACKS).map(Self::Stacks))?;
        Some((host, line))
    }
}

pub(crate) fn tell(process: &Process, rank: &Rank, message: &str) {
    say(&prefix(&process.host, rank.global), message);
}

/// Prints the notes that tell of a guess, once for the job.
pub(crate) fn announce(warnings: &Warnings, process: &Process, rank: &Rank) {
    if rank.reports(Scope::Job) {
        let announced = warnings.notes().iter().filter(|note| note.is_announced);
        announced.for_each(|note| tell(process, rank, &note.to_string()));
    }
}

/// Prints the other notes, once for the node.
pub(crate) fn note(warnings: &Warnings, process: &Process, rank: &Rank) {
    if rank.reports(Scope::Node) {
        let others = warnings.notes().iter().filter(|note| !note.is_announced);
        others.for_each(|note| tell(process, rank, &note.to_string()));
    }
}
