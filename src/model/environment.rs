//! A process's environment as a plain value: bytes, in the order inherited.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use super::error::{Error, Result};

#[derive(Clone, Debug, Default)]
pub(crate) struct Environment(Vec<(OsString, OsString)>);

impl Environment {
    pub(crate) fn get(&self, name: &str) -> Option<&OsStr> {
        self.iter().find(|&(key, _)| key == name).map(|(_, value)| value)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// The value, if it is UTF-8.
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.to_str()
    }

    /// The value, if it is UTF-8 and not empty.
    pub(crate) fn filled(&self, name: &str) -> Option<&str> {
        self.text(name).filter(|value| !value.is_empty())
    }

    /// The value, if it is a whole number.
    pub(crate) fn number(&self, name: &str) -> Option<usize> {
        self.text(name)?.parse().ok()
    }

    pub(crate) fn temporary_directory(&self) -> &Path {
        self.get("TMPDIR").filter(|path| !path.is_empty()).map_or(Path::new("/tmp"), Path::new)
    }

    /// The parsed value of a variable that, if set, must make sense.
    pub(crate) fn parse<T: FromStr<Err: Display>>(&self, name: &'static str) -> Result<Option<T>> {
        let parse = |value: &OsStr| value.to_string_lossy().parse().map_err(|why| self.nonsense(name, why));
        self.get(name).map(parse).transpose()
    }

    /// The error for a launcher's variable that makes no sense.
    pub(crate) fn nonsense(&self, name: &'static str, why: impl Display) -> Error {
        let value = self.get(name).unwrap_or_default().to_string_lossy().chars().take(80).collect();
        Error::RankVariable { name, value, why: why.to_string() }
    }

    pub(crate) fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.unset(name);
        self.push(name, value);
    }

    /// Adds a variable that is not set.
    pub(crate) fn push(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.push((name.into(), value.into()));
    }

    pub(crate) fn retain(&mut self, keeps: impl Fn(&OsStr) -> bool) {
        self.0.retain(|(name, _)| keeps(name));
    }

    pub(crate) fn unset(&mut self, name: &str) {
        self.retain(|key| key != name);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }
}

impl<K: Into<OsString>, V: Into<OsString>> FromIterator<(K, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}
