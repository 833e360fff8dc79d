//! The watcher's warnings and notes, each of which comes once on a node.

use std::collections::HashSet;
use std::fs::File;
use std::sync::Mutex;

use crate::model::{Code, Note, Scope, Warning};
use crate::os::process::{self, ProcessId};
use crate::peers::Marker;
use crate::pipeline::watcher::Orders;
use crate::report::messages;

pub(super) struct WarningPrinter {
    daemon: Option<ProcessId>,
    /// When the rank started, in clock ticks since boot.
    started: u64,
    printed: Mutex<HashSet<Code>>,
    silenced: Vec<Code>,
    is_quiet: bool,
}

impl WarningPrinter {
    pub(super) fn new(orders: &Orders) -> Self {
        Self {
            daemon: orders.daemon,
            started: orders.rank.started(),
            printed: Mutex::default(),
            silenced: orders.silenced.clone(),
            is_quiet: orders.is_quiet,
        }
    }

    /// Whether no other watcher of the node's ranks has come to this `event` before.
    pub(super) fn is_first_on_node(&self, event: &str) -> bool {
        let Some(daemon) = self.daemon else { return true };
        // A script may launch several times under one daemon. So a marker says when it was set, and those of earlier
        // launches are passed over.
        let mut launch = 0;
        loop {
            let name = format!("watch-{event}-{launch}");
            let marker = Marker::at(&process::environment(), &process::host(), daemon, &name);
            let set_at = marker.read().and_then(|ticks| ticks.parse::<u64>().ok());
            if set_at.is_none_or(|ticks| ticks >= self.started) {
                let was_set = marker.set(&process::ticks_since_boot().to_string());
                return !was_set;
            }
            launch += 1;
        }
    }

    pub(super) fn warn(&self, code: Code, message: &str) {
        if self.is_due(code) {
            messages::tell_of_node(&Warning { code, message: message.into(), scope: Scope::Node });
        }
    }

    pub(super) fn note(&self, code: Code, message: String) {
        if self.is_due(code) {
            messages::tell_of_node(&Note { code, message, is_announced: true });
        }
    }

    /// Whether the code is wanted, and no watcher of the node has come to it before.
    fn is_due(&self, code: Code) -> bool {
        let is_new = self.printed.lock().is_ok_and(|mut printed| printed.insert(code));
        is_new && self.is_wanted(code) && self.is_first_on_node(code.into())
    }

    /// Whether neither `--quiet` nor `--silence` hides the code.
    pub(super) fn is_wanted(&self, code: Code) -> bool {
        !self.is_quiet && !self.silenced.contains(&code)
    }

    /// Lets go of the rank's standard error.
    pub(super) fn close() {
        if let Ok(null) = File::open("/dev/null") {
            let _ = nix::unistd::dup2_stderr(null);
        }
    }
}
