//! Options of a launch as values that can be compared and combined.

use std::ffi::OsString;

use crate::config::options::Options;
use crate::model::text::join;
use crate::report::launch_line::quoted;
use crate::site::Site;

/// Reads the options of a line, among which `-n` gives the ranks on each node. An error is one line that says what is wrong.
pub(crate) type Parser<'a> = &'a dyn Fn(&[OsString]) -> Result<LineOptions, String>;

pub(crate) struct LineOptions {
    pub site: Site,
    pub options: Options,
    pub is_strict: bool,
    /// What was typed. The rest comes from variables, which the runs inherit.
    pub typed: Variation,
}

/// What sets a line apart from another.
#[derive(Clone, Debug, Default)]
pub(crate) struct Variation {
    pub ranks: Option<usize>,
    pub settings: Vec<Setting>,
}

/// One use of an option.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Setting {
    /// What it decides: the option's name or, for an option that may be repeated, the variable or the set that it names.
    pub subject: String,
    pub words: Vec<OsString>,
}

impl Variation {
    pub(super) fn is_empty(&self) -> bool {
        self.ranks.is_none() && self.settings.is_empty()
    }

    /// The options for the launch, which takes no `-n`.
    pub(super) fn launch_options(&self) -> Vec<OsString> {
        self.settings.iter().flat_map(|setting| setting.words.clone()).collect()
    }

    pub(super) fn words(&self) -> Vec<OsString> {
        let ranks = self.ranks.iter().flat_map(|ranks| ["-n".into(), ranks.to_string().into()]);
        ranks.chain(self.launch_options()).collect()
    }

    /// Whether the two decide one thing in different ways.
    pub(super) fn contradicts(&self, other: &Self) -> bool {
        let differs = |mine: &Setting| other.settings.iter().any(|it| it.subject == mine.subject && it != mine);
        self.ranks.zip(other.ranks).is_some_and(|(mine, theirs)| mine != theirs) || self.settings.iter().any(differs)
    }

    /// Whether both can be had together, and each adds something to the other.
    pub(super) fn is_independent_of(&self, other: &Self) -> bool {
        !self.contradicts(other) && !self.includes(other) && !other.includes(self)
    }

    fn includes(&self, other: &Self) -> bool {
        (other.ranks.is_none() || other.ranks == self.ranks)
            && other.settings.iter().all(|it| self.settings.contains(it))
    }

    /// Both. Where they contradict each other, `other` comes later and so wins.
    pub(super) fn and(&self, other: &Self) -> Self {
        let added = other.settings.iter().filter(|it| !self.settings.contains(it));
        Self { ranks: other.ranks.or(self.ranks), settings: self.settings.iter().chain(added).cloned().collect() }
    }
}

/// As `--try` takes it.
impl std::fmt::Display for Variation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&join(self.words().iter().map(|word| quoted(word)), " "))
    }
}
