//! Telling which site this is.

use wildmatch::WildMatch;

use crate::config::profile::built_in;
use crate::config::profile::detect::{Detect, Signature};
use crate::config::profile::layer::Layer;
use crate::launcher::Process;
use crate::model::Environment;
use crate::os::sysroot::Sysroot;

/// What a profile's `[detect]` table is compared with.
#[derive(Clone, Copy)]
pub(crate) struct Host<'a> {
    pub name: &'a str,
    pub env: &'a Environment,
    pub root: &'a Sysroot,
}

impl<'a> Host<'a> {
    pub(crate) fn of(process: &'a Process, root: &'a Sysroot) -> Self {
        Self { name: &process.host, env: &process.env, root }
    }

    fn has(&self, signature: Signature<'_>) -> bool {
        let matches = |text: &str, pattern: &str| {
            // Most patterns are other sites', and fail at their first letter.
            let may_match = pattern.starts_with(['*', '?'])
                || text.trim().get(..1).zip(pattern.get(..1)).is_none_or(|(a, b)| a.eq_ignore_ascii_case(b));
            may_match && WildMatch::new(&pattern.to_ascii_lowercase()).matches(&text.trim().to_ascii_lowercase())
        };
        match signature {
            Signature::Host(pattern) => matches(self.name, pattern),
            Signature::Variable(name, pattern) => self.env.text(name).is_some_and(|value| matches(value, pattern)),
            Signature::File(path, pattern) => {
                self.root.read(path.trim_start_matches('/')).is_ok_and(|it| matches(&it, pattern))
            }
        }
    }

    pub(crate) fn shows(&self, signs: &Detect) -> bool {
        signs.signatures().any(|signature| self.has(signature))
    }

    pub(crate) fn is_named_by(&self, layer: &Layer) -> bool {
        let built_in = built_in::named(&layer.name).filter(|_| layer.path.is_none());
        self.shows(&layer.detect) || built_in.is_some_and(|it| it.signatures.iter().any(|&sign| self.has(sign)))
    }

    /// The name of the first built-in profile whose signs show.
    pub(crate) fn built_in_site(&self) -> Option<&'static str> {
        // Variables and host names cost nothing to look at; files come last.
        let by = |is_file: bool| {
            let shows =
                |signature: &Signature<'_>| matches!(signature, Signature::File(..)) == is_file && self.has(*signature);
            built_in::ALL.iter().find(|profile| profile.signatures.iter().any(shows))
        };
        by(false).or_else(|| by(true)).map(|profile| profile.name)
    }
}
