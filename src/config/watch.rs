//! What a rank's watcher is to do.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::placement::PlacementOptions;
use super::template::Template;
use crate::model::{OnStall, Result};

const INTERVAL: Duration = Duration::from_secs(5);
const STALL_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WatchSpec {
    pub interval: Duration,
    pub log: Option<OsString>,
    pub stall: Option<StallSpec>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StallSpec {
    pub path: OsString,
    pub timeout: Duration,
    pub action: OnStall,
}

impl PlacementOptions {
    /// A log or a stall file needs a watcher, and so turns it on. Only `--watch=false` overrules that.
    pub(crate) fn watches(&self) -> bool {
        self.watch.unwrap_or(self.watch_log.is_some() || self.stall_file.is_some())
    }

    /// `expand` fills in a path's placeholders, and is told which option it is for.
    pub(crate) fn watch_spec(&self, expand: impl Fn(&Template, &str) -> Result<OsString>) -> Result<Option<WatchSpec>> {
        if !self.watches() {
            return Ok(None);
        }
        let stall =
            self.stall_file.as_ref().map(|path| expand(path, "--stall-file")).transpose()?.map(|path| StallSpec {
                path,
                timeout: self.stall_timeout.map_or(STALL_TIMEOUT, |seconds| seconds.0),
                action: self.on_stall.unwrap_or_default(),
            });
        let log = self.watch_log.as_ref().map(|path| expand(path, "--watch-log")).transpose()?;
        Ok(Some(WatchSpec { interval: self.watch_interval.map_or(INTERVAL, |seconds| seconds.0), log, stall }))
    }
}
