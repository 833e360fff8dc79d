//! `[symptom.NAME]`: a known failure, for `gpurun explain`.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::config::resolve::Set;
use crate::config::rule::Name;
use crate::model::one_or_many::OneOrMany;
use crate::model::text::join;

/// Patterns are text from a line of the log, in which `*` stands for anything.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Symptom {
    pub message: OneOrMany<String>,
    /// It does not count on a line that holds one of these, or in a log that holds one of those.
    #[serde(default)]
    pub unless_line: OneOrMany<String>,
    #[serde(default)]
    pub unless_log: OneOrMany<String>,
    #[serde(default)]
    pub role: Role,
    pub cause: String,
    pub remedy: String,
    pub source: Option<String>,
    /// Where the message has several causes.
    #[serde(default, rename = "case")]
    pub cases: Vec<Case>,
}

/// In the order in which they are reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Role {
    /// It may be the first cause.
    #[default]
    Cause,
    /// A rank cannot reach another. That is the first cause, unless the log shows that the other had failed.
    LostPeer,
    /// It says little more than that something failed.
    General,
    /// The job goes on after it.
    Warning,
    /// It follows from another rank's death.
    Follows,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    /// Lines anywhere in the log that point to it.
    #[serde(default, skip_serializing)]
    pub sign: OneOrMany<String>,
    pub cause: String,
    pub remedy: String,
    /// What tells it from the other cases. It finishes the sentence "It is this one if".
    pub check: String,
}

/// The `[symptom.NAME]` tables, and the sets that name a symptom.
pub(super) fn all(tables: &IndexMap<String, Symptom>, sets: &IndexMap<String, Set>) -> Vec<(String, Symptom)> {
    let of_set = |(name, set): (&String, &Set)| {
        let cause = set.why.clone().unwrap_or_default();
        let variables = join(set.env.keys().map(Name::as_str), ", ");
        let remedy = format!("Add --with {name} to gpurun; it sets {variables}.");
        (name.clone(), Symptom { message: set.symptom.clone(), cause, remedy, ..Symptom::default() })
    };
    sets.iter().filter(|(_, set)| !set.symptom.is_empty()).map(of_set).chain(tables.clone()).collect()
}
