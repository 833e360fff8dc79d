//! `gpurun explain`.

mod first;
mod pattern;
mod relevance;
mod scan;
mod search;
mod survival;

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Serialize;

use self::first::FirstFailure;
use self::scan::{Found, Meaning, Scan};
use super::logs::Position;
use crate::config::profile::layer::Layer;
use crate::config::profile::symptom::{Case, Role};
use crate::config::profile::{Profile, Symptom};
use crate::model::Result;
use crate::model::text::{count, printable};
use crate::report::output;

#[derive(Serialize)]
struct Report<'a> {
    first_failure: Option<FirstFailure>,
    /// The likely first cause comes first.
    findings: Vec<KnownFailure<'a>>,
    /// If nothing failed, the known messages that the job went on after.
    survived: Vec<Survived<'a>>,
    known: usize,
    empty: bool,
    /// Whether the first failure says what went wrong, so that there is no need to look for a rank's own message.
    #[serde(skip)]
    is_explained: bool,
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
    /// Whether its advice is written for a message that follows from another failure.
    #[serde(skip)]
    follows_by_nature: bool,
}

#[derive(Serialize)]
struct Survived<'a> {
    name: &'a str,
    lines: usize,
    file: Cow<'a, str>,
    line: usize,
}

/// Prints the first failure that `files` show, and the known ones. `profile` may add to the built-in ones.
pub(crate) fn run(files: &[PathBuf], profile: &Profile, json: bool) -> Result<()> {
    with_report(files, profile, |report| output::print(&if json { output::json(report)? } else { report.render() }))
}

/// What `explain` prints for the log of a run that has failed. `None` if it finds no failure there.
pub(crate) fn of_failed_run(log: &Path, profile: &Profile) -> Result<Option<String>> {
    with_report(&[log.into()], profile, |report| {
        let paragraphs = report.failures();
        Ok((!paragraphs.is_empty()).then(|| paragraphs.join("\n")))
    })
}

fn with_report<T>(files: &[PathBuf], profile: &Profile, then: impl FnOnce(&Report<'_>) -> Result<T>) -> Result<T> {
    let catalogue = catalogue(profile)?;
    let scan = scan::scan(files, &catalogue)?;
    let outcome = scan.failures.outcome();
    let mut findings = Vec::new();
    let mut survived = Vec::new();
    for (&kind, found) in &scan.found {
        if let Some(role) = relevance::role(catalogue[kind].1.role, found, outcome.as_ref()) {
            findings.push(KnownFailure::new(kind, &catalogue[kind], role, found, &scan));
        } else if outcome.is_none() {
            let Position { file, line } = found.first;
            survived.push(Survived {
                name: &catalogue[kind].0,
                lines: found.lines,
                file: file.to_string_lossy(),
                line,
            });
        }
    }
    findings.sort_by_key(|finding| finding.role);
    let report = Report {
        first_failure: scan.failures.first(),
        findings,
        survived,
        known: catalogue.len(),
        empty: !scan.has_text,
        is_explained: outcome.is_some_and(|outcome| outcome.is_explained),
    };
    then(&report)
}

impl<'a> KnownFailure<'a> {
    fn new(
        kind: usize,
        (name, symptom): &'a (String, Symptom),
        role: Role,
        found: &'a Found<'a>,
        scan: &Scan<'_>,
    ) -> Self {
        let has_sign = |&(place, _): &(usize, &Case)| scan.seen.contains(&Meaning::Sign(kind, place));
        let signed: Vec<_> = symptom.cases.iter().enumerate().filter(has_sign).map(|(_, case)| case).collect();
        let (cause, remedy, cases) = match signed[..] {
            [] => (&symptom.cause, &symptom.remedy, symptom.cases.iter().collect()),
            [only] => (&only.cause, &only.remedy, Vec::new()),
            _ => (&symptom.cause, &symptom.remedy, signed),
        };
        Self {
            name,
            role,
            lines: found.lines,
            file: found.first.file.to_string_lossy(),
            line: found.first.line,
            quotation: &found.quotation,
            cause,
            remedy,
            cases,
            source: symptom.source.as_deref(),
            follows_by_nature: symptom.role == Role::Follows,
        }
    }

    /// The finding as text. One that merely follows from a failure above it gets no cause and remedy of its own.
    fn render(&self, is_after_a_cause: bool, is_explained: bool) -> String {
        let Self { name, file, line, quotation, cause, remedy, .. } = self;
        let mark = match self.role {
            Role::Follows => " (follows from another failure)",
            Role::General if is_after_a_cause => " (probably follows from the above)",
            _ => "",
        };
        let mut lines = vec![
            format!("{name}: {}, first at {file}:{line}{mark}", count(self.lines, "line")),
            format!("  > {quotation}"),
        ];
        let has_advice = match self.role {
            Role::Cause => true,
            Role::Follows => !is_after_a_cause && !is_explained && self.follows_by_nature,
            _ => !is_after_a_cause,
        };
        if has_advice {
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
    /// A paragraph for the first failure, and one for each known one.
    fn failures(&self) -> Vec<String> {
        let mut paragraphs = Vec::from_iter(self.first_failure.as_ref().map(FirstFailure::render));
        let has_cause = self.findings.first().is_some_and(|first| first.role == Role::Cause);
        paragraphs.extend(self.findings.iter().map(|finding| finding.render(has_cause, self.is_explained)));
        paragraphs
    }

    fn render(&self) -> String {
        if self.empty {
            return "The log is empty. The job may not have started, or may have written its errors to another file.\n"
                .into();
        }
        let mut paragraphs = self.failures();
        if !self.survived.is_empty() {
            let line = |Survived { name, lines, file, line }: &Survived<'_>| {
                let place = format!("{name}: {}, first at {file}:{line}", count(*lines, "line"));
                printable(&format!("{place} (the job went on, or had already succeeded)")) + "\n"
            };
            paragraphs.push(self.survived.iter().map(line).collect());
        }
        if self.findings.is_empty() && self.first_failure.is_some() {
            paragraphs
                .push(format!("This error matches none of the {} failures that gpurun has advice for.\n", self.known));
        } else if self.findings.is_empty() {
            paragraphs.push(format!(
                "No known failure found: the log matches none of the {} that gpurun knows. The job may still have failed \
                 for another reason.\nNext, run `gpurun doctor -- PROGRAM`, or rerun the job with `gpurun --report` and \
                 pass its output to `gpurun audit`.\n",
                self.known
            ));
        }
        paragraphs.join("\n")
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
