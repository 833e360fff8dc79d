//! The signs of `site-configs/programs/signs.toml`, whose comments describe each key, and those in a command's arguments.

use std::ffi::OsString;
use std::sync::LazyLock;

use serde::Deserialize;

use super::GpuChoice;
use crate::model::text::matches;

pub(super) static SIGNS: LazyLock<Signs> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../site-configs/programs/signs.toml")).expect("a test parses the signs")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Signs {
    ranks: Vec<String>,
    arguments: ArgumentSigns,
    pub shell: ShellSigns,
    pub code: CodeSigns,
    pub modules: ModuleSigns,
    pub library: Vec<Library>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct ArgumentSigns {
    device: Vec<String>,
    count: Vec<String>,
    rank: Vec<String>,
    device_zero: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ShellSigns {
    pub device: Vec<String>,
    pub rank: Vec<String>,
    pub utilities: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct CodeSigns {
    pub hints: Vec<String>,
    pub selects: Vec<String>,
    pub names: Vec<String>,
    pub conversions: Vec<String>,
    pub zero: Vec<String>,
    pub remarks: Vec<String>,
    pub sets_local_rank: Vec<String>,
    pub other_origins: Vec<String>,
    pub launcher_ranks: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct ModuleSigns {
    pub mpi: Vec<String>,
    pub launcher_ranks: Vec<String>,
    pub libraries: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Library {
    pub modules: Vec<String>,
    pub calls: Vec<String>,
    #[serde(default)]
    pub unless: Vec<String>,
}

/// What one option among a script's arguments says.
pub(super) enum Argument {
    Chooses(GpuChoice),
    PassesRank,
}

pub(super) fn has(list: &[String], word: &str) -> bool {
    list.iter().any(|it| it == word)
}

/// The names in `text`, each with the text that follows it.
pub(super) fn names(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let start = &rest[rest.find(is_in_name)?..];
        let (name, after) = start.split_at(start.find(|it| !is_in_name(it)).unwrap_or(start.len()));
        rest = after;
        Some((name, after))
    })
}

pub(super) fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

impl Signs {
    /// `name` is in lower case.
    pub(super) fn is_rank(&self, name: &str) -> bool {
        let fits = |pattern: &String| match pattern.strip_prefix('*').and_then(|it| it.strip_suffix('*')) {
            Some(part) => name.contains(part),
            None => matches(pattern, name),
        };
        self.ranks.iter().any(fits)
    }

    /// Whether a shell's word expands a variable that holds a rank.
    pub(super) fn expands_rank(&self, word: &str) -> bool {
        let Some((_, expansion)) = word.split_once(['$', '`']) else { return false };
        names(&expansion.to_ascii_lowercase()).any(|(name, _)| self.is_rank(name))
    }

    /// What the options say, in any of the forms `--gpu 0`, `--gpu=0` and `gpu=0`.
    pub(super) fn in_arguments(&self, arguments: &[OsString]) -> Vec<Argument> {
        let word = |place: usize| arguments.get(place).and_then(|word| word.to_str()).unwrap_or_default();
        let at = |place: usize| {
            let (option, value) = match word(place).split_once('=') {
                Some(joined) => joined,
                None if word(place).starts_with('-') => (word(place), word(place + 1)),
                None => return None,
            };
            let option = option.trim_start_matches(['-', '+']).rsplit('.').next()?.replace('_', "-");
            self.of_option(&option, value)
        };
        (0..arguments.len()).filter_map(at).collect()
    }

    fn of_option(&self, option: &str, value: &str) -> Option<Argument> {
        let ArgumentSigns { device, count, rank, device_zero } = &self.arguments;
        let is_zero = matches!(value, "0" | "0," | "[0]" | "cuda:0");
        if has(device_zero, option)
            || (has(device, option) || option == "local-rank") && is_zero
            || has(count, option) && (is_zero || value == "1")
        {
            Some(Argument::Chooses(GpuChoice::DeviceZero))
        } else if has(device, option) && self.expands_rank(value) {
            Some(Argument::Chooses(GpuChoice::ByRank))
        } else {
            has(rank, option).then_some(Argument::PassesRank)
        }
    }
}
