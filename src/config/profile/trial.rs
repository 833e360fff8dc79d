//! `[trial.NAME]`: a candidate that `gpurun trials` proposes. No launch looks at these.

use serde::Deserialize;

use crate::config::condition::Condition;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Trial {
    pub options: OptionWords,
    pub why: String,
    #[serde(default)]
    pub when: Condition,
    #[serde(default)]
    pub unless: Condition,
}

/// Options as `--try` takes them, split as a shell would.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct OptionWords(pub Vec<String>);

impl TryFrom<String> for OptionWords {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        shlex::split(&text).map(Self).ok_or("a quotation is not closed")
    }
}
