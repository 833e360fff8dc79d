//! Which launcher started a rank.

use std::convert::Infallible;
use std::str::FromStr;

use serde::Deserialize;
use strum::IntoEnumIterator;

use super::parse::{deserialize_by_parsing, serialize_by_display};

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display, strum::EnumIter, strum::IntoStaticStr)]
#[display("{}", self.name())]
#[strum(serialize_all = "lowercase")]
pub(crate) enum LauncherKind {
    Torchrun,
    OpenMpi,
    Mvapich,
    Hydra,
    Jsrun,
    Flux,
    Pals,
    Slurm,
    /// One that a profile describes, by its name in lower case.
    Described(&'static str),
    None,
}

impl FromStr for LauncherKind {
    type Err = Infallible;

    /// Accepts any name. An unknown one is refused later, once the profile's launchers are known.
    fn from_str(name: &str) -> Result<Self, Infallible> {
        let coded = Self::coded().find(|kind| kind.name().eq_ignore_ascii_case(name));
        Ok(coded.unwrap_or_else(|| Self::Described(name.to_ascii_lowercase().leak())))
    }
}

deserialize_by_parsing!(LauncherKind);
serialize_by_display!(LauncherKind);

/// Whether gpurun may change a launcher's local-rank variable, where programs choose their GPU by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DeviceVariable {
    /// It becomes the index of the rank's GPU.
    Rewrite,
    /// The launcher's library needs it as it is.
    Keep,
}

impl LauncherKind {
    /// The launchers that have a file in `launcher/`, and `None`.
    pub(crate) fn coded() -> impl Iterator<Item = Self> {
        Self::iter().filter(|kind| !matches!(kind, Self::Described(_)))
    }

    pub(crate) fn name(self) -> &'static str {
        if let Self::Described(name) = self { name } else { self.into() }
    }
}
