//! `[launcher.NAME]`: a launcher that does no more than set variables.

use serde::Deserialize;

use crate::config::rule::Name;
use crate::model::DeviceVariable;
use crate::model::one_or_many::OneOrMany;

/// docs/reference/profiles.md describes each key.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct LauncherKeys {
    pub local_rank: Name,
    pub local_size: Option<Name>,
    pub rank: Option<Name>,
    pub size: Option<Name>,
    pub node_rank: Option<Name>,
    pub nodes: Option<Name>,
    pub first_host: Option<Name>,
    /// Further variables that must be set for it to count as present.
    #[serde(default)]
    pub detect: OneOrMany<Name>,
    #[serde(default)]
    pub daemon: OneOrMany<String>,
    #[serde(default)]
    pub counts_from_one: bool,
    #[serde(default)]
    pub independent: bool,
    pub device: Option<DeviceVariable>,
    /// For readers.
    #[serde(default, rename = "tested")]
    _tested: bool,
}
