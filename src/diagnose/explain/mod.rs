//! `gpurun explain`.

mod first;
mod pattern;
mod scan;
mod search;

use std::borrow::Cow;
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::Serialize;

use self::first::FirstFailure;
use self::scan::{Found, Meaning, Scan};
use crate::config::profile::layer::Layer;
use crate::config::profile::symptom::{Case, Role};
use crate::config::profile::{Profile, Symptom};
use crate::model::Result;
use crate::model::text::{count, join, printable};
use crate::report::output;

#[derive(Serialize)]
struct Report<'a> {
    first_failure: Option<FirstFailure>,
    /// The likely first cause comes first.
    findings: Vec<KnownFailure<'a>>,
    known: usize,
    empty: bool,
}

/// One of the catalogue's failures that the log shows, with the advice for it.
#[derive(Serialize)]
struct KnownFailure<'a> {
    name: &'a str,
    role: Role,
    lines: usize,
    file: Cow<'a, str>,
    line: usize,
    quotation: &'a str,
    cause: &'a str,
    remedy: &'a str,
    /// The causes that the log leaves open, where it points to no single one.
    cases: Vec<&'a Case>,
    source: Option<&'a str>,
}

/// Prints the first failure that `files` show, and the known ones. `profile` may add to the built-in ones.
pub(crate) fn run(files: &[PathBuf], profile: &Profile, json: bool) -> Result<()> {
    let catalogue = catalogue(profile)?;
    let scan = scan::scan(files, &catalogue)?;
    let mut findings: Vec<_> =
        scan.found.iter().map(|(&kind, found)| KnownFailure::new(kind, &catalogue[kind], found, &scan)).collect();
    findings.sort_by_key(|finding| finding.role);
    let report =
        Report { first_failure: scan.failures.first(), findings, known: catalogue.len(), empty: !scan.has_text };
    output::print(&if json { output::json(&report)? } else { report.render() })
}

impl<'a> KnownFailure<'a> {
    fn new(kind: usize, (name, symptom): &'a (String, Symptom), found: &'a Found<'a>, scan: &Scan<'_>) -> Self {
        let has_sign = |&(place, _): &(usize, &Case)| scan.seen.contains(&Meaning::Sign(kind, place));
        let signed: Vec<_> = symptom.cases.iter().enumerate().filter(has_sign).map(|(_, case)| case).collect();
        let (cause, remedy, cases) = match signed[..] {
            [] => (&symptom.cause, &symptom.remedy, symptom.cases.iter().collect()),
            [only] => (&only.cause, &only.remedy, Vec::new()),
            _ => (&symptom.cause, &symptom.remedy, signed),
        };
        Self {
            name,
            role: symptom.role,
            lines: found.lines,
            file: found.first.file.to_string_lossy(),
            line: found.first.line,
            quotation: &found.quotation,
            cause,
            remedy,
            cases,
            source: symptom.source.as_deref(),
        }
    }

    /// The finding as text. One that merely follows from a cause above it gets no cause and remedy of its own.
    fn render(&self, is_after_a_cause: bool) -> String {
        let Self { name, file, line, quotation, cause, remedy, .. } = self;
        let mark = match self.role {
            Role::Follows => " (follows from another failure)",
            Role::General if is_after_a_cause => " (probably follows from the above)",
            Role::General | Role::Cause => "",
        };
        let mut lines = vec![
            format!("{name}: {}, first at {file}:{line}{mark}", count(self.lines, "line")),
            format!("  > {quotation}"),
        ];
        if self.role == Role::Cause || !is_after_a_cause {
            lines.extend([format!("  Cause:  {cause}"), format!("  Remedy: {remedy}")]);
            for (number, Case { cause, remedy, check, .. }) in (1..).zip(&self.cases) {
                lines.extend([
                    format!("  Case {number}: {cause}"),
                    format!("          It is this one if {check}."),
                    format!("          {remedy}"),
                ]);
            }
            if let Some(source) = self.source {
                lines.push(format!("  Source: {source}"));
            }
        }
        lines.iter().map(|line| printable(&line.replace(['\n', '\t'], " ")) + "\n").collect()
    }
}

impl Report<'_> {
    fn render(&self) -> String {
        if self.empty {
            return "The log is empty. The job may not have started, or may have written its errors to another file.\n"
                .into();
        }
        let opening = self.first_failure.as_ref().map(|first| first.render() + "\n").unwrap_or_default();
        let Some(first) = self.findings.first() else {
            return format!(
                "{opening}No known failure found: the log shows none of the {} that gpurun knows. That does not mean \
                 that the job was sound.\nTry `gpurun doctor -- PROGRAM`, and `gpurun audit` on a run with --report.\n",
                self.known
            );
        };
        opening + &join(self.findings.iter().map(|finding| finding.render(first.role == Role::Cause)), "\n")
    }
}

/// Every built-in symptom, whichever site it belongs to, and those of the profile in force.
fn catalogue(profile: &Profile) -> Result<Vec<(String, Symptom)>> {
    let mut catalogue = IndexMap::new();
    for layer in Layer::catalogue().chain(Layer::all_built_in()) {
        catalogue.extend(layer?.symptoms()?);
    }
    catalogue.extend(profile.symptoms());
    Ok(catalogue.into_iter().collect())
}
