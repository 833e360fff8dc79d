//! Something that `ranks`, the watcher or `audit` has found to be wrong.

use crate::model::Code;
use crate::model::text::count;

/// `Subject` is what it was found of, such as some running ranks or some hosts. A check that is given only one rank or node
/// leaves that to its caller.
#[derive(Clone, Debug)]
pub(crate) struct Finding<Subject = ()> {
    pub code: Code,
    pub subject: Subject,
    pub message: String,
    pub remedy: &'static str,
}

impl Finding {
    pub(super) fn new(code: Code, message: String, remedy: &'static str) -> Self {
        Self { code, subject: (), message, remedy }
    }

    pub(super) fn about<Subject>(self, subject: Subject) -> Finding<Subject> {
        Finding { code: self.code, subject, message: self.message, remedy: self.remedy }
    }
}

/// The last words of a report: `no findings`, or `2 findings`.
pub(super) fn verdict<Subject>(findings: &[Finding<Subject>]) -> String {
    if findings.is_empty() { "no findings".into() } else { count(findings.len(), "finding") }
}
