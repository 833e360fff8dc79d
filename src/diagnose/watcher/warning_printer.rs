//! The watcher's warnings, each of which comes once on a node.

use std::fs::File;
use std::sync::Mutex;

use crate::model::{Code, Scope, Warning};
use crate::os::process::{self, ProcessId};
use crate::peers::Marker;
use crate::pipeline::watcher::Orders;
use crate::report::messages;

pub(super) struct Voice {
    daemon: Option<ProcessId>,
    /// When the rank started, in clock ticks since boot.
    started: u64,
    /// The codes that are not to be printed, or not again.
    spent: Mutex<Vec<Code>>,
    is_quiet: bool,
}

impl Voice {
    pub(super) fn new(Orders { rank, daemon, silenced, is_quiet, .. }: &Orders) -> Self {
        Self { daemon: *daemon, started: rank.started(), spent: silenced.clone().into(), is_quiet: *is_quiet }
    }

    /// Whether no other watcher of the node's ranks has come to this `event` before.
    pub(super) fn is_first(&self, event: &str) -> bool {
        let Some(daemon) = self.daemon else { return true };
        // A script may launch several times under one daemon. So a marker says when it was set, and older ones are passed over.
        let marker =
            |launch| Marker::at(&process::environment(), &process::host(), daemon, &format!("watch-{event}-{launch}"));
        let is_older =
            |marker: &Marker| marker.read().is_some_and(|ticks| ticks.parse().is_ok_and(|it: u64| it < self.started));
        let current = (0_u32..).map(marker).find(|marker| !is_older(marker));
        current.is_none_or(|marker| !marker.set(&process::ticks_since_boot().to_string()))
    }

    pub(super) fn say(&self, code: Code, message: &str) {
        let is_new = self.spent.lock().is_ok_and(|mut spent| {
            let is_new = !spent.contains(&code);
            spent.extend(is_new.then_some(code));
            is_new
        });
        if is_new && !self.is_quiet && self.is_first(code.into()) {
            messages::warn_of_node(&Warning { code, message: message.into(), scope: Scope::Node });
        }
    }

    /// Lets go of the rank's standard error.
    pub(super) fn fall_silent() {
        let _ = File::open("/dev/null").map(nix::unistd::dup2_stderr);
    }
}
