//! Finding an option and its value among a program's arguments.
//!
//! One spelling stands for its variants: one dash or two, `_` for `-`, and the value after a space, after `=` or, for a
//! single letter, joined to it as in `+p8`.

use std::ffi::{OsStr, OsString};

#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a>(pub &'a [OsString]);

impl<'a> Arguments<'a> {
    /// The arguments before the first that is neither an option nor its value. Only `switches` take no value.
    pub(super) fn before_script(self, switches: &[String]) -> Self {
        let mut end = 0;
        while let Some(word) = self.0.get(end).filter(|word| is_option(word)) {
            let is_complete = word.as_encoded_bytes().contains(&b'=') || Arguments(&self.0[end..=end]).has(switches);
            end += if is_complete { 1 } else { 2 };
        }
        Self(&self.0[..end.min(self.0.len())])
    }

    pub(crate) fn has(self, spellings: &[impl AsRef<str>]) -> bool {
        self.value(spellings).is_some()
    }

    /// The value of the option's last use. It is empty for an option that ends the line.
    pub(crate) fn value(self, spellings: &[impl AsRef<str>]) -> Option<&'a str> {
        let at = |place| spellings.iter().find_map(|spelling| self.value_at(place, spelling.as_ref()));
        (0..self.0.len()).rev().find_map(at)
    }

    /// The value, if it is a number above 0. Programs take 0 to mean that they are to choose.
    pub(super) fn count(self, spellings: &[String]) -> Option<usize> {
        self.value(spellings)?.parse::<u16>().ok().filter(|&count| count > 0).map(usize::from)
    }

    fn value_at(self, place: usize, spelling: &str) -> Option<&'a str> {
        let word = |place: usize| self.0.get(place).and_then(|word| word.to_str()).unwrap_or_default();
        let (option, keyword) = spelling.split_once(' ').unwrap_or((spelling, ""));
        let rest = strip_option(word(place), option)?;
        if !keyword.is_empty() {
            let mut following = (place + 1..self.0.len()).take_while(|&later| !is_option(&self.0[later]));
            return following.find(|&later| rest.is_empty() && word(later) == keyword).map(|found| word(found + 1));
        }
        match rest.as_bytes() {
            [] => Some(word(place + 1)),
            [b'=', ..] => Some(&rest[1..]),
            [b'0'..=b'9', ..] if option.len() == 2 => Some(rest),
            _ => None,
        }
    }
}

pub(super) fn is_option(word: &OsStr) -> bool {
    matches!(word.as_encoded_bytes(), [b'-', _, ..])
}

/// What follows `option` at the start of `word`.
fn strip_option<'w>(word: &'w str, option: &str) -> Option<&'w str> {
    if word.starts_with('-') != option.starts_with('-') {
        return None;
    }
    let word = word.trim_start_matches('-');
    let name = option.trim_start_matches('-');
    let (start, rest) = word.split_at_checked(name.len())?;
    let dashed = |byte| if byte == b'_' { b'-' } else { byte };
    start.bytes().map(dashed).eq(name.bytes().map(dashed)).then_some(rest)
}
