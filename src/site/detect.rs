//! Telling which site this is.

use wildmatch::WildMatch;

use crate::config::profile::built_in;
use crate::config::profile::detect::{Detect, Signature};
use crate::config::profile::layer::Layer;
use crate::launcher::Process;
use crate::model::{Environment, hosts};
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
            Signature::Host(list) if list.contains('[') => {
                let (list, name) = (list.to_ascii_lowercase(), self.name.to_ascii_lowercase());
                // Slurm's lists name hosts without their domain.
                hosts::contains(&list, &name)
                    || name.split_once('.').is_some_and(|(name, _)| hosts::contains(&list, name))
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_named_by_a_pattern_or_a_range() {
        let (env, root) = (&Environment::default(), &Sysroot::empty());
        for (pattern, name, expected) in [
            ("gpu[01-08]", "gpu07", true),
            ("gpu[01-08]", "GPU08.example.org", true),
            ("gpu[01-08]", "gpu09", false),
            ("gpu[01-08]", "gpu7", false),
            ("gpu[01-08]", "gpu011", false),
            ("login1,r[1-2]n[1-12,20]", "r2n20", true),
            ("*-gpu[1-4].hall?.*", "a-gpu3.hall2.org", true),
            ("gpu??", "gpu07", true),
        ] {
            assert_eq!(Host { name, env, root }.has(Signature::Host(pattern)), expected, "{pattern} {name}");
        }
    }
}
