//! What a rank's watcher is to do.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::template::Template;
use crate::model::OnStall;
use crate::model::parse::Seconds;

const INTERVAL: Duration = Duration::from_secs(5);
const STALL_TIMEOUT: Duration = Duration::from_secs(600);

/// docs/reference/options.md describes each.
#[derive(Clone, Debug, Default)]
pub(crate) struct WatchChoices {
    pub watch: Option<bool>,
    pub interval: Option<Seconds>,
    pub log: Option<Template>,
    pub stall_file: Option<Template>,
    pub stall_timeout: Option<Seconds>,
    pub on_stall: Option<OnStall>,
}

impl WatchChoices {
    pub(super) fn or(self, weaker: Self) -> Self {
        Self {
            watch: self.switch().or(weaker.switch()),
            interval: self.interval.or(weaker.interval),
            log: self.log.or(weaker.log),
            stall_file: self.stall_file.or(weaker.stall_file),
            stall_timeout: self.stall_timeout.or(weaker.stall_timeout),
            on_stall: self.on_stall.or(weaker.on_stall),
        }
    }

    /// Whether this source turns the watcher on or off. A log or a stall file needs one, and so turns it on.
    pub(crate) fn switch(&self) -> Option<bool> {
        let needs_watcher = self.log.is_some() || self.stall_file.is_some();
        self.watch.or(needs_watcher.then_some(true))
    }
}

/// The watcher's settings: how often it samples, where it logs, and which file it checks for a stall. `Path` is a
/// `Template` in the intent, and an `OsString` once the placeholders have been filled in for a rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WatchSpec<Path = OsString> {
    pub interval: Duration,
    pub log: Option<Path>,
    pub stall: Option<StallSpec<Path>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StallSpec<Path = OsString> {
    pub path: Path,
    pub timeout: Duration,
    pub action: OnStall,
}

impl WatchSpec<Template> {
    pub(super) fn of(choices: WatchChoices) -> Option<Self> {
        if choices.switch() != Some(true) {
            return None;
        }
        let stall = choices.stall_file.map(|path| StallSpec {
            path,
            timeout: choices.stall_timeout.map_or(STALL_TIMEOUT, |seconds| seconds.0),
            action: choices.on_stall.unwrap_or_default(),
        });
        Some(Self { interval: choices.interval.map_or(INTERVAL, |seconds| seconds.0), log: choices.log, stall })
    }
}

impl<Path> WatchSpec<Path> {
    /// The same with each path put through `convert`, which is told the option that the path is for.
    pub(crate) fn with_paths<E>(&self, convert: impl Fn(&Path, &str) -> Result<OsString, E>) -> Result<WatchSpec, E> {
        let stall = match &self.stall {
            Some(StallSpec { path, timeout, action }) => {
                Some(StallSpec { path: convert(path, "--stall-file")?, timeout: *timeout, action: *action })
            }
            None => None,
        };
        let log = self.log.as_ref().map(|path| convert(path, "--watch-log")).transpose()?;
        Ok(WatchSpec { interval: self.interval, log, stall })
    }
}
