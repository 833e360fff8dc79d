//! A tool put before the program on chosen ranks.

use std::str::FromStr;

use serde::Deserialize;

use super::template::Template;
use crate::model::parse::deserialize_by_parsing;
use crate::model::{Error, GlobalRank, LocalRank, RankList};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tool {
    pub command: Option<Words>,
    /// `None` means all.
    pub ranks: Option<RankList>,
}

impl Tool {
    /// The words to put before the program on one rank of a job of `size`.
    pub(crate) fn words_for(
        &self,
        local: LocalRank,
        global: Option<GlobalRank>,
        size: Option<usize>,
    ) -> crate::model::Result<&[Template]> {
        let is_chosen = match &self.ranks {
            Some(ranks) => ranks.contains(local, global, size).ok_or(Error::RankUnknown("--tool-ranks"))?,
            None => true,
        };
        Ok(match &self.command {
            Some(words) if is_chosen => &words.0,
            _ => &[],
        })
    }

    pub(crate) fn or(self, weaker: Self) -> Self {
        Self { command: self.command.or(weaker.command), ranks: self.ranks.or(weaker.ranks) }
    }
}

/// A command as words. It is split before the placeholders are filled in, so that no value can add a word.
#[derive(Clone, Debug)]
pub(crate) struct Words(pub Vec<Template>);

impl FromStr for Words {
    type Err = String;
    fn from_str(line: &str) -> Result<Self, String> {
        let words = shlex::split(line).ok_or("a quotation is not closed")?;
        words.iter().map(|word| word.parse()).collect::<Result<_, _>>().map(Self)
    }
}

deserialize_by_parsing!(Words);
