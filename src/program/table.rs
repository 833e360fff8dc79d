//! The table of programs: a profile's entries, and then those of `site-configs/programs/`.

use indexmap::IndexMap;

use super::arguments::Arguments;
use super::entry::Entry;
use crate::model::text::matches;

/// A built-in entry, with the keys by which it is recognised taken out by build.rs. A launch parses only one that matches.
pub(super) struct BuiltIn {
    pub key: &'static str,
    name: &'static [&'static str],
    argument: &'static [&'static str],
    links: &'static [&'static str],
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
    pub(super) fn find(self, name: &str, arguments: Arguments<'_>, applies: impl Fn(&Entry) -> bool) -> Option<Found> {
        self.search(
            |it| fits(&it.name, &it.argument, name, arguments),
            |it| fits(it.name, it.argument, name, arguments),
            applies,
        )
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

fn fits(patterns: &[impl AsRef<str>], telling: &[impl AsRef<str>], name: &str, arguments: Arguments<'_>) -> bool {
    let has_name = patterns.iter().any(|pattern| matches(pattern.as_ref(), name));
    if telling.is_empty() { has_name } else { (has_name || patterns.is_empty()) && arguments.has(telling) }
}
