//! Finding profile files and reading them.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::built_in::{self, BuiltIn};
use super::document::{self, Document, FORMAT, Symptom};
use crate::environment::Environment;
use crate::error::{Error, Result};
use crate::text::{join, suggest};

const SYSTEM_DIRECTORY: &str = "/etc/gpurun/profiles";
const SIZE_LIMIT: u64 = 1 << 20;
/// How many files one profile may be made of, and how many sets and node kinds one file may define.
const LAYER_LIMIT: usize = 64;
const TABLE_LIMIT: usize = 256;

/// One file of a profile.
#[derive(Debug)]
pub struct Layer {
    pub name: String,
    /// Its path; a built-in one has none.
    pub path: Option<PathBuf>,
    pub is_shared: bool,
    pub table: Table,
    text: Cow<'static, str>,
}

impl Layer {
    pub fn built_in(name: &str) -> Result<Self> {
        let known = built_in::ALL.iter().map(|profile| profile.name);
        let BuiltIn { name, shared, text, .. } =
            built_in::named(name).ok_or_else(|| Error::unknown("profile", name, known))?;
        Self { name: (*name).into(), path: None, is_shared: *shared, table: Table::new(), text: Cow::Borrowed(text) }
            .parsed()
    }

    pub fn all_built_in() -> impl Iterator<Item = Result<Self>> {
        built_in::ALL.iter().map(|profile| Self::built_in(profile.name))
    }

    /// Reads a file and checks all of it, while errors can still name a line.
    pub fn read(path: &Path) -> Result<Self> {
        let invalid = |problem: String| Error::Profile { origin: path.display().to_string(), problem };
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes));
        if read.map_err(|cause| invalid(format!("{cause}. Check the path, or name one from `gpurun profile list`")))?
            as u64
            > SIZE_LIMIT
        {
            return Err(invalid("it is over the limit of 1 MiB. Is it the right file?".into()));
        }
        let text = String::from_utf8(bytes).map_err(|_| invalid("it is not UTF-8 text. Save it as UTF-8".into()))?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let layer = Self { name, path: Some(path.into()), is_shared: false, table: Table::new(), text: text.into() }
            .parsed()?;
        if let Some(format) =
            layer.table.get("format").and_then(Value::as_integer).filter(|format| !(1..=FORMAT).contains(format))
        {
            return Err(invalid(format!(
                "it has format {format}, and this gpurun reads format {FORMAT}. Upgrade gpurun"
            )));
        }
        let is_huge =
            |key: &&str| layer.table.get(*key).and_then(Value::as_table).is_some_and(|it| it.len() > TABLE_LIMIT);
        if let Some(key) = ["set", "node"].into_iter().find(is_huge) {
            return Err(invalid(format!("it has more than {TABLE_LIMIT} [{key}.NAME] tables. Split it")));
        }
        layer.document()?;
        Ok(layer)
    }

    fn parsed(self) -> Result<Self> {
        Ok(Self { table: self.text.parse().map_err(|why| self.error(&why))?, ..self })
    }

    pub(super) fn document(&self) -> Result<Document> {
        toml::from_str(&self.text).map_err(|why| self.error(&why))
    }

    pub fn symptoms(&self) -> Result<Vec<(String, Symptom)>> {
        self.document().map(|it| document::symptoms(&it.symptom, &it.set))
    }

    pub fn origin(&self) -> String {
        self.path.as_ref().map_or_else(|| format!("{} (built in)", self.name), |path| path.display().to_string())
    }

    pub fn description(&self) -> &str {
        self.table.get("description").and_then(Value::as_str).unwrap_or_default()
    }

    fn error(&self, error: &toml::de::Error) -> Error {
        let before = error.span().and_then(|span| self.text.get(..span.start)).unwrap_or_default();
        let number = before.matches('\n').count();
        let line: String = self
            .text
            .lines()
            .nth(number)
            .unwrap_or_default()
            .trim_matches(['\u{feff}', ' ', '\t'])
            .chars()
            .take(100)
            .collect();
        // serde says "unknown field `x`, expected one of `a`, `b`".
        let mut quoted = error.message().split('`').skip(1).step_by(2);
        let problem = match (error.message().split(" `").next(), quoted.next()) {
            (Some("unknown field"), Some(key)) => format!("unknown key `{key}`; {}", suggest(key, quoted)),
            (Some("unknown variant"), Some(value)) => format!("unknown value `{value}`; {}", suggest(value, quoted)),
            _ => error.message().into(),
        };
        Error::Profile {
            origin: format!("{}:{}", self.origin(), number + 1),
            problem: format!("{problem} (line {}: {line})", number + 1),
        }
    }

    fn extends(&self) -> Vec<String> {
        let names = self.table.get("extends").map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
        names.into_iter().flatten().filter_map(Value::as_str).map(String::from).collect()
    }

    fn is_same(&self, other: &Self) -> bool {
        self.name == other.name && self.text == other.text
    }
}

/// The directories in which names are looked up before the built-in profiles.
#[derive(Debug)]
pub struct Search {
    /// Each profile's name and path, in the order of search.
    files: Vec<(String, PathBuf)>,
}

impl Search {
    pub fn new(env: &Environment) -> Self {
        let listed = std::env::split_paths(env.get("GPURUN_PROFILE_PATH").unwrap_or_default());
        let mut files = Vec::new();
        for directory in listed.chain([SYSTEM_DIRECTORY.into()]) {
            let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
            let named = paths
                .filter(|path| is_toml(path))
                .filter_map(|path| Some((path.file_stem()?.to_str()?.to_owned(), path)));
            // Editors and macOS leave hidden files beside the real ones.
            let mut found: Vec<_> = named.filter(|(name, _)| !name.starts_with('.')).collect();
            found.sort();
            files.extend(found);
        }
        Self { files }
    }

    pub fn files(&self) -> impl Iterator<Item = (String, PathBuf)> {
        self.files.iter().cloned()
    }

    /// Adds a profile's file to `layers`, after all that it extends, and returns its name.
    pub(super) fn gather(&self, name: &str, layers: &mut Vec<Layer>) -> Result<String> {
        let layer = self.find(name, None)?;
        let name = layer.name.clone();
        // One that the user names again must override again.
        if !layers.last().is_some_and(|last| last.is_same(&layer)) {
            self.descend(layer, &mut Vec::new(), layers)?;
        }
        Ok(name)
    }

    fn descend(&self, layer: Layer, heirs: &mut Vec<Layer>, layers: &mut Vec<Layer>) -> Result<()> {
        let invalid = |problem| Err(Error::Profile { origin: layer.origin(), problem });
        if heirs.iter().any(|heir| heir.is_same(&layer)) {
            let chain = join(heirs.iter().chain([&layer]).map(|it| &it.name), " -> ");
            return invalid(format!("`extends` goes in a cycle: {chain}. Remove one of them"));
        }
        if heirs.len() + layers.len() >= LAYER_LIMIT {
            return invalid(format!("the profile is made of more than {LAYER_LIMIT} files. Merge some"));
        }
        let (parents, origin) = (layer.extends(), layer.origin());
        heirs.push(layer);
        for parent in parents {
            let parent = self.find(&parent, heirs.last()).map_err(|why| match why {
                Error::Unknown { .. } => {
                    Error::Profile { origin: origin.clone(), problem: format!("in `extends`: {why}") }
                }
                other => other,
            })?;
            if !layers.iter().any(|layer| layer.is_same(&parent)) {
                self.descend(parent, heirs, layers)?;
            }
        }
        layers.extend(heirs.pop());
        Ok(())
    }

    /// `heir` is the profile that extends it. Files and names are sought beside that one first.
    pub fn find(&self, name: &str, heir: Option<&Layer>) -> Result<Layer> {
        let heirs_path = heir.and_then(|heir| heir.path.as_deref());
        let beside = heirs_path.and_then(Path::parent).unwrap_or(Path::new(""));
        if name.contains('/') || is_toml(name.as_ref()) {
            return Layer::read(&beside.join(name));
        }
        let sibling = heirs_path.map(|_| beside.join(format!("{name}.toml"))).filter(|path| path.is_file());
        let listed: Vec<_> =
            self.files.iter().filter(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, path)| path).collect();
        // A site's own frontier.toml may extend the `frontier` that it hides.
        let hidden = listed.iter().position(|path| Some(path.as_path()) == heirs_path).map_or(0, |own| own + 1);
        let mut paths = sibling.iter().chain(listed[hidden..].iter().copied());
        match (paths.find(|path| Some(path.as_path()) != heirs_path), heirs_path) {
            (Some(path), _) => Layer::read(path),
            _ if built_in::named(name).is_some() => Layer::built_in(name),
            // It extends itself, which `descend` reports.
            (None, Some(own)) if heir.is_some_and(|heir| heir.name.eq_ignore_ascii_case(name)) => Layer::read(own),
            _ => {
                let known = self.files.iter().map(|(name, _)| name.as_str());
                Err(Error::unknown("profile", name, known.chain(built_in::ALL.iter().map(|profile| profile.name))))
            }
        }
    }
}

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}
