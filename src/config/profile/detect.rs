//! A profile's `[detect]` table. build.rs compiles this file too, to read those of the built-in profiles.

use indexmap::IndexMap;
use serde::Deserialize;

use crate::model::one_or_many::OneOrMany;

/// A `[detect]` table. Any one of its signatures suffices.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Detect {
    host: OneOrMany<String>,
    env: IndexMap<String, OneOrMany<String>>,
    file: IndexMap<String, OneOrMany<String>>,
}

/// Something to look at, and a pattern with `*` and `?` for it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Signature<'a> {
    Host(&'a str),
    Variable(&'a str, &'a str),
    File(&'a str, &'a str),
}

impl Detect {
    pub(crate) fn signatures(&self) -> impl Iterator<Item = Signature<'_>> {
        let hosts = self.host.iter().map(|pattern| Signature::Host(pattern));
        let variables = entries(&self.env).map(|(name, pattern)| Signature::Variable(name, pattern));
        let files = entries(&self.file).map(|(path, pattern)| Signature::File(path, pattern));
        hosts.chain(variables).chain(files)
    }
}

fn entries(table: &IndexMap<String, OneOrMany<String>>) -> impl Iterator<Item = (&str, &str)> {
    table.iter().flat_map(|(key, patterns)| patterns.iter().map(move |pattern| (key.as_str(), pattern.as_str())))
}
