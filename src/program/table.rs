//! The table of programs: a profile's entries, and then those of `site-configs/programs/`.

use indexmap::IndexMap;

use super::arguments::Arguments;
use super::entry::{Entry, Language};
use super::wrapper::Role;
use crate::model::text::matches;

/// A built-in entry, with the keys by which it is recognised taken out by build.rs. A launch parses only one that matches.
pub(super) struct BuiltIn {
    pub key: &'static str,
    name: &'static [&'static str],
    argument: &'static [&'static str],
    links: &'static [&'static str],
    /// Whether it is written in Python, and is not Python itself.
    is_python_program: bool,
    text: &'static str,
}

pub(super) const BUILT_IN: &[BuiltIn] = include!(concat!(env!("OUT_DIR"), "/programs.rs"));

impl BuiltIn {
    pub(super) fn entry(&self) -> Entry {
        toml::from_str(self.text).expect("a test parses every built-in entry")
    }
}

/// An entry, with its key.
pub(super) type Found = (String, Entry);

/// It holds the profile's entries, which hide built-in ones of the same key.
#[derive(Clone, Copy)]
pub(crate) struct Table<'a>(pub &'a IndexMap<String, Entry>);

impl Table<'_> {
    /// The first entry that fits a program's name and arguments, and that `applies`.
    ///
    /// Users name their scripts after the programs that those work with, as in `vasp_analysis.py`. So a built-in entry takes
    /// a script only by a pattern with the script's suffix, and takes what an interpreter runs only if it is for that one.
    pub(super) fn find(
        self,
        (role, name): (Role, &str),
        arguments: Arguments<'_>,
        applies: impl Fn(&Entry) -> bool,
    ) -> Option<Found> {
        let is_script = role != Role::PythonModule && Language::of_file(name).is_some();
        let is_built_in = |it: &BuiltIn| {
            let suits_role = match role {
                Role::Executable => true,
                Role::PythonModule | Role::Script(Language::Python) => it.is_python_program,
                Role::Script(_) => false,
            };
            let suits = |pattern: &str| suits_role && (!is_script || Language::of_file(pattern).is_some());
            fits(it.name, it.argument, |pattern| suits(pattern) && matches(pattern, name), arguments)
        };
        self.search(
            |it| fits(&it.name, &it.argument, |pattern| matches(pattern, name), arguments),
            is_built_in,
            applies,
        )
    }

    pub(super) fn has_executable(self, name: &str) -> bool {
        self.find((Role::Executable, name), Arguments(&[]), |_| true).is_some()
    }

    /// The first entry for a library that the program `links`, and that `applies`.
    pub(super) fn find_by_library(
        self,
        links: &dyn Fn(&str) -> bool,
        applies: impl Fn(&Entry) -> bool,
    ) -> Option<Found> {
        self.search(|it| it.links.iter().any(|it| links(it)), |it| it.links.iter().any(|it| links(it)), applies)
    }

    fn search(
        self,
        is_own: impl Fn(&Entry) -> bool,
        is_built_in: impl Fn(&BuiltIn) -> bool,
        applies: impl Fn(&Entry) -> bool,
    ) -> Option<Found> {
        let own = self.0.iter().filter(|(_, entry)| is_own(entry)).map(|(key, entry)| (key.clone(), entry.clone()));
        let built_in = BUILT_IN.iter().filter(|it| is_built_in(it) && !self.0.contains_key(it.key));
        own.chain(built_in.map(|it| (it.key.into(), it.entry()))).find(|(_, entry)| applies(entry))
    }
}

fn fits(
    patterns: &[impl AsRef<str>],
    telling: &[impl AsRef<str>],
    is_name: impl Fn(&str) -> bool,
    arguments: Arguments<'_>,
) -> bool {
    let has_name = patterns.iter().any(|pattern| is_name(pattern.as_ref()));
    if telling.is_empty() { has_name } else { (has_name || patterns.is_empty()) && arguments.has(telling) }
}
