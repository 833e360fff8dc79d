//! What the command line adds to a profile.

use std::ffi::OsString;

use super::intent::Choices;
use super::limit::{Amount, Limit};
use super::rule::{Assignment, Name};
use super::template::Template;
use super::tool::Tool;
use crate::model::Code;

/// docs/reference/options.md describes each.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub with: Vec<String>,
    pub without: Vec<String>,
    pub env: Vec<Assignment>,
    pub env_default: Vec<Assignment>,
    pub prepend: Vec<Assignment>,
    pub unset: Vec<Name>,
    pub mkdir: Vec<Template>,
    pub limit: Vec<(Limit, Amount)>,
    pub tool: Tool,
    pub silence: Vec<Code>,
    pub choices: Choices,
    /// The words that these came from.
    pub as_typed: Vec<OsString>,
    /// Whether a site's plugin put gpurun before the program, which may not expect it.
    pub as_default: bool,
}
