//! The signs of `site-configs/programs/signs.toml`, whose comments describe each key, and those in a command's arguments.

use std::ffi::OsString;

use super::GpuChoice;
use crate::program::shell::is_name_byte;

include!(concat!(env!("OUT_DIR"), "/signs.rs"));

pub(super) struct Library {
    pub modules: &'static [&'static str],
    pub calls: &'static [&'static str],
    pub unless: &'static [&'static str],
    pub hints: &'static [&'static str],
}

/// What one option among a script's arguments says.
pub(super) enum Argument {
    Chooses(GpuChoice),
    PassesRank,
}

/// The names in `text`, each with the text that follows it.
pub(super) fn names_in(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let start = &rest[rest.bytes().position(is_name_byte)?..];
        let (name, after) = start.split_at(start.bytes().take_while(|&byte| is_name_byte(byte)).count());
        rest = after;
        Some((name, after))
    })
}

/// `name` is in lower case.
pub(super) fn is_rank(name: &str) -> bool {
    let ends_of_parts = name.match_indices('_').map(|(end, _)| end).chain([name.len()]);
    ends_of_parts.into_iter().any(|end| names::RANKS.iter().any(|rank| name[..end].ends_with(rank)))
}

/// Whether a shell's word expands a variable that holds a rank.
pub(super) fn expands_rank(word: &str) -> bool {
    let Some((_, expansion)) = word.split_once(['$', '`']) else { return false };
    names_in(&expansion.to_ascii_lowercase()).any(|(name, _)| is_rank(name))
}

/// What the options say, in any of the forms `--gpu 0`, `--gpu=0` and `gpu=0`.
pub(super) fn in_arguments(words: &[OsString]) -> impl Iterator<Item = Argument> {
    let word = |place: usize| words.get(place).and_then(|word| word.to_str()).unwrap_or_default();
    (0..words.len()).filter_map(move |place| {
        let (option, value) = match word(place).split_once('=') {
            Some(joined) => joined,
            None if word(place).starts_with('-') => (word(place), word(place + 1)),
            None => return None,
        };
        of_option(&option.trim_start_matches(['-', '+']).rsplit('.').next()?.replace('_', "-"), value)
    })
}

fn of_option(option: &str, value: &str) -> Option<Argument> {
    let is_zero = matches!(value, "0" | "0," | "[0]" | "cuda:0");
    let takes_device = arguments::DEVICE.contains(&option);
    if arguments::DEVICE_ZERO.contains(&option)
        || (takes_device || option == "local-rank") && is_zero
        || arguments::COUNT.contains(&option) && (is_zero || value == "1")
    {
        Some(Argument::Chooses(GpuChoice::DeviceZero))
    } else if takes_device && expands_rank(value) {
        Some(Argument::Chooses(GpuChoice::ByRank))
    } else {
        (arguments::RANK.contains(&option) && !is_zero).then_some(Argument::PassesRank)
    }
}
