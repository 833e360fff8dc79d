//! The keys of a profile file.

use std::cell::OnceCell;

use indexmap::IndexMap;
use serde::Deserialize;

use super::Profile;
use super::advice::Advice;
use super::batch::BatchKeys;
use super::detect::Detect;
use super::kind::{self, KindKeys};
use super::launch::LaunchKeys;
use super::launcher::LauncherKeys;
use super::layer::Layer;
use super::merge::Table;
use super::symptom::Symptom;
use super::trial::Trial;
use crate::config::intent::Choices;
use crate::config::limit::{Amount, Limit};
use crate::config::resolve::Set;
use crate::config::rule::{Name, Rules};
use crate::config::template::Template;
use crate::config::tool::Tool;
use crate::model::one_or_many::OneOrMany;
use crate::model::{Code, PortChoice};
use crate::program::entry::Entry;

/// The newest format that this release reads. A file that names none is of format 1.
pub(crate) const FORMAT: i64 = 1;

/// The keys of a [`Set`] are repeated here because `serde(flatten)` would lose the lines of errors.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Document {
    format: Option<i64>,
    description: String,
    extends: OneOrMany<String>,
    pub detect: Detect,
    node: IndexMap<String, KindKeys>,
    pub set: IndexMap<String, Set>,
    pub symptom: IndexMap<String, Symptom>,
    advice: IndexMap<String, Advice>,
    pub trial: IndexMap<String, Trial>,
    default_nic_policy: Option<String>,
    nics: OneOrMany<String>,
    exclude_nics: OneOrMany<String>,
    master_suffix: String,
    launch: LaunchKeys,
    pub launcher: IndexMap<String, LauncherKeys>,
    program: IndexMap<String, Entry>,
    without: OneOrMany<String>,

    with: OneOrMany<String>,
    silence: OneOrMany<Code>,
    placement: Choices,
    env: IndexMap<Name, Rules>,
    mkdir: OneOrMany<Template>,
    limit: IndexMap<Limit, Amount>,
    tool: Tool,
    batch: BatchKeys,
}

impl Document {
    pub(crate) fn of(table: Table) -> Result<Self, toml::de::Error> {
        Self::deserialize(toml::Deserializer::from(toml::Spanned::new(0..0, table)))
    }

    pub(crate) fn into_profile(self, name: String, layers: Vec<Layer>) -> Result<Profile, String> {
        let Self { with, silence, placement, env, mkdir, limit, tool, batch, .. } = self;
        Ok(Profile {
            name,
            layers,
            base: Set { with, silence, placement, env, mkdir, limit, tool, batch, ..Set::default() },
            without: self.without.0,
            sets: self.set,
            kinds: kind::resolve(&self.node)?,
            symptoms: self.symptom,
            advice: self.advice,
            trials: self.trial,
            default_nic_policy: self.default_nic_policy,
            ports: PortChoice { named: self.nics.0, excluded: self.exclude_nics.0 },
            master_suffix: self.master_suffix,
            launch: self.launch,
            launchers: self.launcher,
            programs: self.program,
            library: OnceCell::new(),
        })
    }
}
