//! Where the command begins among a wrapper's arguments.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::arguments::is_option;
use super::entry::Wrapping;
use super::shell;
use crate::model::Environment;

pub(super) enum Inside {
    Command(Vec<OsString>),
    /// A shell's list or pipeline. Which of its commands is the program cannot be told.
    Several(Vec<Vec<OsString>>),
    Nothing,
}

impl Wrapping {
    /// What the wrapper runs. The variables that it sets are added to `assigned`.
    pub(super) fn inside(
        &self,
        arguments: &[OsString],
        is_program: &dyn Fn(&OsStr) -> bool,
        assigned: &mut Environment,
    ) -> Inside {
        let is_in = |list: &[String], word: &OsStr| list.iter().any(|it| word == it.as_str());
        let start = match arguments.iter().position(|word| is_in(&self.after, word)) {
            Some(subcommand) => subcommand + 1,
            None if self.after.is_empty() => 0,
            None => return Inside::Nothing,
        };
        let mut operands = self.operands;
        let mut has_text = false;
        let mut words = arguments.iter().enumerate().skip(start);
        while let Some((place, word)) = words.next() {
            let rest = &arguments[place + 1..];
            if word == "--" && operands == 0 && !has_text {
                return Inside::Command(rest.into());
            } else if is_in(&self.values, word) {
                words.next();
            } else if is_option(word) {
                if let Some(joined) = after_letter(word, self.module) {
                    let module = Some(OsStr::from_bytes(joined).into()).filter(|_| !joined.is_empty());
                    return Inside::Command(module.into_iter().chain(rest.iter().cloned()).collect());
                } else if after_letter(word, self.code).is_some() {
                    return Inside::Nothing;
                }
                has_text |= after_letter(word, self.shell).is_some();
            } else if has_text {
                return match &mut shell::commands(word)[..] {
                    [only] => Inside::Command(only.iter().skip_while(|word| assign(word, assigned)).cloned().collect()),
                    several => Inside::Several(several.into()),
                };
            } else if self.assignments && (word == "-" || assign(word, assigned)) {
                continue;
            } else if operands > 0 {
                operands -= 1;
            } else if !self.more_values || is_program(word) && word != "true" && word != "false" {
                return Inside::Command(arguments[place..].into());
            }
        }
        Inside::Nothing
    }
}

/// What follows `letter` in a word of short options, such as `-lc` or `-mray`. After Python's `-W` and `-X` comes a value.
fn after_letter(word: &OsStr, letter: Option<char>) -> Option<&[u8]> {
    let (letters, letter) = (&word.as_bytes()[1..], letter?);
    let place =
        letters.iter().position(|&it| char::from(it) == letter || !it.is_ascii_alphabetic() || b"WX".contains(&it))?;
    (char::from(letters[place]) == letter).then(|| &letters[place + 1..])
}

/// Records `word` if it is a `NAME=VALUE`, and returns whether it is.
fn assign(word: &OsStr, assigned: &mut Environment) -> bool {
    let word = word.to_string_lossy();
    let is_name = |name: &str| !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    word.split_once('=').filter(|(name, _)| is_name(name)).map(|(name, value)| assigned.set(name, value)).is_some()
}
