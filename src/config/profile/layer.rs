//! One file of a profile: parsing it, and saying where it is wrong.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml::de::{DeTable, DeValue};

use super::built_in::{self, BuiltIn};
use super::detect::Detect;
use super::document::{Document, FORMAT};
use super::merge::{self, Table};
use super::symptom::{self, Symptom};
use crate::model::text::suggest;
use crate::model::{Error, Result};

pub(crate) const SIZE_LIMIT: usize = 1 << 20;
/// How many sets and node kinds one file may define.
const TABLE_LIMIT: usize = 256;

#[derive(Debug)]
pub(crate) struct Layer {
    pub name: String,
    /// A built-in one has none.
    pub path: Option<PathBuf>,
    pub is_shared: bool,
    /// A built-in one's signs are compiled in instead.
    pub detect: Detect,
    /// Borrows from `text`, and knows where in it each key stands.
    pub table: Table,
    text: &'static str,
}

impl Layer {
    pub(crate) fn built_in(name: &str) -> Result<Self> {
        let known = built_in::ALL.iter().map(|profile| profile.name);
        let &BuiltIn { name, shared, text, .. } =
            built_in::named(name).ok_or_else(|| Error::unknown("profile", name, known))?;
        Self::parse(name.into(), None, text).map(|layer| Self { is_shared: shared, ..layer })
    }

    pub(crate) fn all_built_in() -> impl Iterator<Item = Result<Self>> {
        built_in::ALL.iter().map(|profile| Self::built_in(profile.name))
    }

    /// The files of `site-configs/symptoms/`, which are no profiles to name.
    pub(crate) fn catalogue() -> impl Iterator<Item = Result<Self>> {
        built_in::CATALOGUE.iter().map(|&text| Self::parse("symptoms".into(), None, text))
    }

    /// Checks all of a file's contents, while errors can still name a line.
    pub(crate) fn of_file(path: &Path, bytes: Vec<u8>) -> Result<Self> {
        let invalid = |problem: String| Error::Profile { origin: path.display().to_string(), problem };
        if bytes.len() > SIZE_LIMIT {
            return Err(invalid("it is over the limit of 1 MiB. Is it the right file?".into()));
        }
        let text = String::from_utf8(bytes).map_err(|_| invalid("it is not UTF-8 text. Save it as UTF-8".into()))?;
        if text.trim().is_empty() {
            return Err(invalid("it is empty. Write it again, or remove it".into()));
        }
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        // Leak the text, so that it has the lifetime of a built-in profile's. The process is about to exec or exit.
        let text = text.leak();
        let layer = Self::parse(name, Some(path.into()), text)?;

        // Check the format before the keys, as a later format may have other keys.
        let format = layer.get("format").and_then(DeValue::as_integer);
        if let Some(format) = format.filter(|it| !it.as_str().parse().is_ok_and(|it| (1..=FORMAT).contains(&it))) {
            return Err(invalid(format!(
                "it has format {format}, and this gpurun reads format {FORMAT}. Upgrade gpurun"
            )));
        }
        if let Some(key) = ["set", "node"].into_iter().find(|key| merge::entries_of(&layer.table, key) > TABLE_LIMIT) {
            return Err(invalid(format!("it has more than {TABLE_LIMIT} [{key}.NAME] tables. Split it")));
        }
        Ok(Self { detect: layer.document()?.detect, ..layer })
    }

    fn parse(name: String, path: Option<PathBuf>, text: &'static str) -> Result<Self> {
        let layer = Self { name, path, is_shared: false, detect: Detect::default(), table: Table::new(), text };
        Ok(Self { table: DeTable::parse(text).map_err(|why| layer.error(&why))?.into_inner(), ..layer })
    }

    pub(crate) fn document(&self) -> Result<Document> {
        Document::of(self.table.clone()).map_err(|why| self.error(&why))
    }

    pub(crate) fn symptoms(&self) -> Result<Vec<(String, Symptom)>> {
        self.document().map(|it| symptom::all(&it.symptom, &it.set))
    }

    pub(crate) fn origin(&self) -> String {
        self.path.as_ref().map_or_else(|| format!("{} (built in)", self.name), |path| path.display().to_string())
    }

    fn get(&self, key: &str) -> Option<&DeValue<'static>> {
        self.table.get(key).map(toml::Spanned::get_ref)
    }

    pub(crate) fn description(&self) -> &str {
        self.get("description").and_then(DeValue::as_str).unwrap_or_default()
    }

    pub(crate) fn extends(&self) -> Vec<String> {
        let names = self.table.get("extends").into_iter().flat_map(merge::items);
        names.filter_map(|name| name.get_ref().as_str()).map(String::from).collect()
    }

    pub(crate) fn has_kind(&self, name: &str) -> bool {
        self.get("node").and_then(DeValue::as_table).is_some_and(|kinds| kinds.contains_key(name))
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.name == other.name && self.text == other.text
    }

    fn error(&self, error: &toml::de::Error) -> Error {
        let before = error.span().and_then(|span| self.text.get(..span.start)).unwrap_or_default();
        let number = before.matches('\n').count() + 1;
        let line = self.text.lines().nth(number - 1).unwrap_or_default().trim_matches(['\u{feff}', ' ', '\t']);
        // serde says "unknown field `x`, expected one of `a`, `b`".
        let mut quoted = error.message().split('`').skip(1).step_by(2);
        let problem = match (error.message().split(" `").next(), quoted.next()) {
            (Some("unknown field"), Some(key)) => format!("unknown key `{key}`; {}", suggest(key, quoted)),
            (Some("unknown variant"), Some(value)) => format!("unknown value `{value}`; {}", suggest(value, quoted)),
            _ => error.message().into(),
        };
        let origin = format!("{}:{number}", self.origin());
        let problem = format!("{problem} (line {number}: {line:.100})");
        Error::Profile { origin, problem }
    }
}

/// What can still be read of the `[detect]` table of a file that does not load.
pub(crate) fn signs_in_damaged(bytes: &[u8]) -> Detect {
    let text = String::from_utf8_lossy(bytes);
    let signs = DeTable::parse_recoverable(&text).0.into_inner().remove("detect");
    signs.and_then(|signs| Detect::deserialize(signs.into_deserializer()).ok()).unwrap_or_default()
}
