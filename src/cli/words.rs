//! Finding where gpurun's options end and the program begins. This works on a line with mistakes too, since under
//! `--as-default` the program must run all the same.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use clap::builder::{BoolishValueParser, TypedValueParser};

use crate::discover::program;

pub(super) const AS_DEFAULT: &str = "--as-default";

#[derive(Default)]
pub(super) struct Words {
    /// gpurun's options and their values, with each `--options=TEXT` split into its words.
    pub options: Vec<OsString>,
    /// The options that stand on the line itself, and not inside `--options`.
    typed: Vec<OsString>,
    /// The program and its arguments. Empty if there is none, or if a mistake leaves it in doubt.
    pub program: Vec<OsString>,
    /// Whether `--` stands before the program.
    pub has_separator: bool,
    /// The first mistake that clap will not find in `options`.
    pub mistake: Option<String>,
}

/// What an option means for the word after it.
#[derive(Clone, Copy, PartialEq)]
enum Arity {
    NeedsValue,
    Switch,
    /// Its value is in the same word, as in `--cores=4` or `-pfrontier`.
    Complete,
    Unknown,
}

impl Words {
    /// `words` are those after gpurun's own name.
    pub(super) fn split(words: &[OsString], parser: &clap::Command) -> Self {
        let mut line = Self::default();
        let mut previous = Arity::Complete;
        for (place, word) in words.iter().enumerate() {
            let rest = &words[place + 1..];
            let before = std::mem::replace(&mut previous, Arity::Complete);
            if word == "--" {
                return Self { program: rest.into(), has_separator: true, ..line };
            } else if let Some(text) = word.as_bytes().strip_prefix(b"--options=") {
                line.unpack(text, parser);
            } else if let [b'-', _, ..] = word.as_bytes() {
                previous = arity(word, parser);
                line.typed.push(word.clone());
                line.options.push(word.clone());
            } else if before == Arity::NeedsValue {
                line.options.push(word.clone());
            } else if let Some(mistake) = line.why_not_the_program(word, before, rest) {
                line.mistake.get_or_insert(mistake);
                if !rest.iter().any(|word| word == "--") {
                    break;
                }
            } else {
                return Self { program: words[place..].into(), ..line };
            }
        }
        line
    }

    pub(super) fn has(&self, option: &str) -> bool {
        self.options.iter().any(|word| word == option)
    }

    /// Whether any of `options` stands outside `--options`.
    pub(super) fn has_typed(&self, options: &[&str]) -> bool {
        self.typed.iter().any(|word| options.iter().any(|option| word == option))
    }

    /// Adds the options of `--options=TEXT`, which may hold nothing else.
    fn unpack(&mut self, text: &[u8], parser: &clap::Command) {
        let Some(words) = shlex::bytes::split(text) else {
            self.mistake.get_or_insert("a quotation in the options is not closed".into());
            return;
        };
        let inner = Self::split(&Vec::from_iter(words.into_iter().map(OsString::from_vec)), parser);
        self.options.extend(inner.options);
        self.mistake = self.mistake.take().or(inner.mistake).or(inner.program.first().map(|word| no_option(word)));
    }

    /// The first word that is no option is the program, except in these two cases.
    fn why_not_the_program(&self, word: &OsStr, before: Arity, rest: &[OsString]) -> Option<String> {
        let is_switchs_value = before == Arity::Switch
            && !rest.is_empty()
            && BoolishValueParser::new().parse_ref(&clap::Command::default(), None, word).is_ok();
        // A plugin writes `--as-default SETTINGS -- PROGRAM`, and a mistyped setting must not take the program's place.
        let is_no_program = || program::find(word, std::env::var_os("PATH").as_deref()).is_err();
        let may_be_a_plugins = self.has(AS_DEFAULT) && rest.iter().any(|word| word == "--");
        if may_be_a_plugins && (is_switchs_value || before == Arity::Unknown || is_no_program()) {
            return Some(no_option(word));
        }
        if !is_switchs_value {
            return None;
        }
        // `--smt true ./app` would run `true`, and succeed.
        let option = self.options.last()?.display();
        let value = word.display();
        Some(format!(
            "`{value}` would be run as the program, as {option} takes no separate value. Write {option} alone, or put -- \
             before the program"
        ))
    }
}

fn no_option(word: &OsStr) -> String {
    format!("expected an option, found `{}`", word.display())
}

fn arity(word: &OsStr, parser: &clap::Command) -> Arity {
    let of = |is_it: &dyn Fn(&clap::Arg) -> bool| match parser.get_arguments().find(|option| is_it(option)) {
        Some(option) if option.get_action().takes_values() && !option.is_require_equals_set() => Arity::NeedsValue,
        Some(_) => Arity::Switch,
        None => Arity::Unknown,
    };
    let word = word.to_string_lossy();
    if let Some(name) = word.strip_prefix("--") {
        return if name.contains('=') { Arity::Complete } else { of(&|option| option.get_long() == Some(name)) };
    }
    // Short switches may be joined, as in `-qp frontier`.
    let mut letters = word[1..].chars().map(|letter| of(&|option| option.get_short() == Some(letter)));
    match letters.find(|&arity| arity != Arity::Switch) {
        Some(Arity::NeedsValue) if letters.next().is_some() => Arity::Complete,
        arity => arity.unwrap_or(Arity::Switch),
    }
}
