//! What a wrapper runs, and what it changes for that.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::arguments::is_option;
use super::entry::{Language, Wrapping};
use super::shell;

/// Values of options that are also the names of programs.
const ANSWERS: [&str; 3] = ["true", "false", "yes"];

#[derive(Default)]
pub(super) struct Unwrapped {
    pub inside: Inside,
    /// The variables that it sets, and without a value those that it removes.
    pub assigned: Vec<(String, Option<OsString>)>,
    /// The directory that it changes to.
    pub directory: Option<OsString>,
}

#[derive(Default)]
pub(super) enum Inside {
    /// A name and its arguments.
    Command(Role, Vec<OsString>),
    /// A shell's commands, with their `$0`, `$1` and so on.
    Text { text: OsString, parameters: Vec<OsString> },
    /// A program in another language, as after `python -c`.
    Code(OsString),
    #[default]
    Nothing,
}

/// What the first word of a command names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Executable,
    /// A file that an interpreter reads.
    Script(Language),
    PythonModule,
}

impl Wrapping {
    pub(super) fn unwrap(&self, arguments: &[OsString], is_program: &dyn Fn(&OsStr) -> bool) -> Unwrapped {
        let mut unwrapped = Unwrapped::default();
        unwrapped.inside = self.inside(arguments, is_program, &mut unwrapped);
        match &unwrapped.inside {
            Inside::Command(_, words) if words.is_empty() => Unwrapped::default(),
            _ => unwrapped,
        }
    }

    fn inside(&self, arguments: &[OsString], is_program: &dyn Fn(&OsStr) -> bool, changes: &mut Unwrapped) -> Inside {
        let start = match arguments.iter().position(|word| is_in(&self.after, word)) {
            Some(subcommand) => subcommand + 1,
            None if self.after.is_empty() => 0,
            None => return Inside::Nothing,
        };
        let mut operands = self.operands;
        let mut has_text = false;
        let mut has_options = true;
        let mut words = arguments.iter().enumerate().skip(start);
        while let Some((place, word)) = words.next() {
            let rest = &arguments[place + 1..];
            // A shell also takes `+x` and `+o`.
            let is_shells = self.shell.is_some() && word.as_bytes().starts_with(b"+");
            if has_options && word == "--" {
                has_options = false;
            } else if has_options && (is_option(word) || is_shells || is_in(&self.values, word)) {
                if let Some(joined) = self.after_letter(word, self.module) {
                    let module = Some(joined.into()).filter(|_| !joined.is_empty());
                    return Inside::Command(Role::PythonModule, module.into_iter().chain(rest.to_vec()).collect());
                }
                if let Some(joined) = self.after_letter(word, self.code) {
                    let code = if joined.is_empty() { rest.first().cloned() } else { Some(joined.into()) };
                    return code.map_or(Inside::Nothing, Inside::Code);
                }
                has_text |= self.after_letter(word, self.shell).is_some();
                if let Some((option, joined)) = self.option_with_value(word)
                    && let Some(value) = joined.or_else(|| Some(words.next()?.1))
                {
                    self.record(&option, value, changes);
                }
            } else if has_text {
                return Inside::Text { text: word.clone(), parameters: rest.into() };
            } else if self.assignments && word == "-" {
                continue;
            } else if let Some((name, value)) = shell::assignment(word).filter(|_| self.assignments) {
                changes.assigned.push((name.into(), Some(value.into())));
            } else if operands > 0 {
                operands -= 1;
            } else if !self.more_values || !has_options || is_program(word) && !is_in(&ANSWERS, word) {
                return Inside::Command(self.script.map_or(Role::Executable, Role::Script), arguments[place..].into());
            }
        }
        Inside::Nothing
    }

    fn takes_value(&self, option: &OsStr) -> bool {
        [&self.values, &self.sets, &self.unsets, &self.directory].iter().any(|options| is_in(options, option))
    }

    /// The option in `word` that takes a value, and that value if it is in the same word. The option may end a run of single
    /// letters, as in `-euo pipefail`.
    fn option_with_value<'w>(&self, word: &'w OsStr) -> Option<(OsString, Option<&'w OsStr>)> {
        let bytes = word.as_bytes();
        if self.takes_value(word) {
            return Some((word.into(), None));
        }
        let (option, value) = if bytes.starts_with(b"--") {
            let equals = bytes.iter().position(|&byte| byte == b'=')?;
            (OsStr::from_bytes(&bytes[..equals]).into(), Some(&bytes[equals + 1..]))
        } else if self.more_values {
            // Such a program may have long options with one dash.
            return None;
        } else {
            let place = (1..bytes.len()).find(|&place| self.takes_value(&short_option(bytes[place])))?;
            (short_option(bytes[place]), Some(&bytes[place + 1..]).filter(|value| !value.is_empty()))
        };
        Some((option, value.map(OsStr::from_bytes)))
    }

    /// What follows `letter` in a word of short options, such as `-lc` or `-mray`, unless that is part of another's value.
    fn after_letter<'w>(&self, word: &'w OsStr, letter: Option<char>) -> Option<&'w OsStr> {
        let (letters, letter) = (&word.as_bytes()[1..], letter?);
        let is_last = |&it: &u8| !it.is_ascii_alphabetic() || self.takes_value(&short_option(it));
        let place = letters.iter().position(|it| char::from(*it) == letter || is_last(it))?;
        (char::from(letters[place]) == letter).then(|| OsStr::from_bytes(&letters[place + 1..]))
    }

    fn record(&self, option: &OsStr, value: &OsStr, changes: &mut Unwrapped) {
        if is_in(&self.directory, option) {
            changes.directory = Some(value.into());
        } else if is_in(&self.unsets, option) {
            changes.assigned.push((value.to_string_lossy().into(), None));
        } else if let Some((name, value)) = shell::assignment(value).filter(|_| is_in(&self.sets, option)) {
            changes.assigned.push((name.into(), Some(value.into())));
        }
    }
}

fn short_option(letter: u8) -> OsString {
    OsStr::from_bytes(&[b'-', letter]).into()
}

fn is_in(list: &[impl AsRef<str>], word: &OsStr) -> bool {
    list.iter().any(|it| word == it.as_ref())
}
