//! Values with `{placeholders}` in them. Any other use of braces, such as JSON's or `${HOME}`, is plain text.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;

use strum::VariantNames;

use crate::model::parse::deserialize_by_parsing;
use crate::model::{Error, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(strum::Display, strum::IntoStaticStr, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", parse_err_ty = String, parse_err_fn = Self::unknown)]
pub enum Placeholder {
    Rank,
    Size,
    LocalRank,
    LocalSize,
    Host,
    Job,
    Step,
    User,
    Tmp,
    Gpu,
    Device,
    Devices,
    Cpus,
    Cores,
    Threads,
    Numa,
    Nic,
    NicPort,
    NicUnit,
    Nics,
    NicPorts,
    NodeRank,
    Nodes,
    MasterAddr,
    MasterPort,
}

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(OsString),
    Placeholder(Placeholder),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Template(Vec<Piece>);

impl Template {
    pub(crate) fn parse(text: &OsStr) -> Result<Self, String> {
        let bytes = text.as_bytes();
        if bytes.contains(&0) {
            return Err("a value cannot hold a NUL character".into());
        }
        let literal = |bytes: &[u8]| Piece::Text(OsStr::from_bytes(bytes).into());
        let mut pieces = Vec::new();
        let mut done = 0;
        for open in (0..bytes.len()).filter(|&at| bytes[at] == b'{') {
            let Some(name) = name_in_braces(&bytes[open..]) else { continue };
            let (before, end) = (&bytes[done..open], open + name.len() + 2);
            if before.ends_with(b"{") && bytes[end..].starts_with(b"}") {
                pieces.push(literal(&[before, name.as_bytes(), b"}"].concat()));
                done = end + 1;
            } else if !before.ends_with(b"$") {
                let escape = |why| format!("{why} For the text itself, write {{{{{name}}}}}");
                pieces.extend([literal(before), Piece::Placeholder(name.parse().map_err(escape)?)]);
                done = end;
            }
        }
        pieces.push(literal(&bytes[done..]));
        Ok(Self(pieces))
    }

    /// The text with each placeholder filled in, or the first placeholder that has no value.
    pub(crate) fn expand(&self, value_of: &dyn Fn(Placeholder) -> Option<OsString>) -> Result<OsString, Placeholder> {
        let expand = |piece: &Piece| match piece {
            Piece::Text(text) => Ok(text.clone()),
            Piece::Placeholder(placeholder) => value_of(*placeholder).ok_or(*placeholder),
        };
        self.0.iter().map(expand).collect()
    }

    /// A placeholder in it whose value can differ between the ranks of a job.
    pub(crate) fn varying(&self) -> Option<Placeholder> {
        use Placeholder::{Job, MasterAddr, MasterPort, Nodes, Size, Step, User};
        let is_common = |it| matches!(it, Size | Nodes | Job | Step | User | MasterAddr | MasterPort);
        self.expand(&|it| is_common(it).then(OsString::new)).err()
    }
}

/// The placeholder's name that `text` begins with. Names in capitals are left alone, as in Nsight's `%q{SLURM_PROCID}`.
fn name_in_braces(text: &[u8]) -> Option<&str> {
    let length = text[1..].iter().position(|&byte| !byte.is_ascii_alphanumeric() && !b"_-".contains(&byte))?;
    let name = &text[1..=length];
    let is_name = text[length + 1] == b'}' && name.iter().any(u8::is_ascii_lowercase) && name[0].is_ascii_alphabetic();
    if is_name { str::from_utf8(name).ok() } else { None }
}

impl Placeholder {
    fn unknown(name: &str) -> String {
        text::unknown("placeholder", name, Self::VARIANTS)
    }

    /// Stands in for a value until the ranks are placed.
    pub fn unexpanded(self) -> Option<OsString> {
        Some(format!("{{{self}}}").into())
    }

    /// The error for a `subject` that needs this placeholder where it has no value.
    pub fn unavailable(self, subject: String) -> Error {
        Error::Unavailable { subject, placeholder: self.into(), why: self.why_unavailable() }
    }

    fn why_unavailable(self) -> &'static str {
        match self {
            Self::Gpu | Self::Device | Self::Devices => "this rank has no GPU. Ask the launcher for one",
            Self::Nic | Self::NicPort | Self::NicUnit | Self::Nics | Self::NicPorts => {
                "this node has no active fabric port. `gpurun doctor` shows the ports"
            }
            Self::LocalSize => "the launcher does not say how many ranks this node has. Give --local-size",
            Self::MasterAddr => "the launcher does not say where rank 0 runs. Export that host as MASTER_ADDR",
            _ => "the launcher does not give it. Write the value itself with --env",
        }
    }
}

impl FromStr for Template {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text.as_ref())
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.expand(&Placeholder::unexpanded).unwrap_or_default().display().fmt(f)
    }
}

deserialize_by_parsing!(Template);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn expand(text: &str) -> Result<OsString, String> {
        Ok(text.parse::<Template>()?.expand(&|it| Some(it.to_string().to_uppercase().into())).unwrap())
    }

    #[test]
    fn only_lower_case_names_are_placeholders() {
        for (text, expanded) in [
            ("out.{rank}-{local_rank}", "out.RANK-LOCAL_RANK"),
            (r#"{"a":{"rank":{rank}}}"#, r#"{"a":{"rank":RANK}}"#),
            ("{{rank}}{{nosuch}}", "{rank}{nosuch}"),
            ("${home} %q{SLURM_PROCID} {0},{1:4} {} {rank", "${home} %q{SLURM_PROCID} {0},{1:4} {} {rank"),
        ] {
            assert_eq!(expand(text).unwrap(), expanded);
        }
        for misspelt in ["{local-rank}", "{Local_rank}", "{localrank}"] {
            assert!(expand(misspelt).unwrap_err().contains("did you mean `local_rank`?"), "{misspelt}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn text_without_a_name_in_braces_passes_unharmed(text in "[{}$\"A-C0-9é:]{0,16}") {
            prop_assert_eq!(expand(&text).unwrap(), OsString::from(text));
        }

        #[test]
        fn each_piece_expands_as_it_would_alone(
            pieces in prop::collection::vec(
                prop::sample::select(&[
                    ("{rank}", "RANK"),
                    ("{nic_port}", "NIC_PORT"),
                    ("{{rank}}", "{rank}"),
                    ("${rank}", "${rank}"),
                    ("{RANK}", "{RANK}"),
                    ("{ ", "{ "),
                    (" }", " }"),
                    ("{}", "{}"),
                    ("rank", "rank"),
                    ("é", "é"),
                ][..]),
                0..8,
            ),
        ) {
            let (text, expanded): (String, String) = pieces.into_iter().unzip();
            prop_assert_eq!(expand(&text).unwrap(), OsString::from(expanded));
        }

        #[test]
        fn only_an_unknown_name_in_single_braces_is_refused(text in "(\\{|\\}|\\{x\\}|\\$){0,8}") {
            let is_bare = |(at, _): (usize, &str)| {
                let (before, after) = (&text[..at], &text[at + 3..]);
                !(before.ends_with('$') || before.ends_with('{') && after.starts_with('}'))
            };
            prop_assert_eq!(expand(&text).is_err(), text.match_indices("{x}").any(is_bare));
        }
    }
}
