//! The lines that take part, and those that were left out.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use serde::Serialize;

use super::planner::{Effect, Planned, Planner};
use super::proposals::{self, Proposal};
use super::race::{Field, LineId};
use super::variation::Variation;
use crate::model::{Error, Result, Warning, Warnings};

/// gpurun adds its own proposals until there are so many candidates. Each costs runs.
const HANDFUL: usize = 5;

pub(super) struct Line {
    /// For a shell.
    pub text: String,
    pub why: String,
    /// `None` for the user's old line, of which gpurun knows only the text.
    pub planned: Option<OwnLine>,
}

/// A line that gpurun wrote.
pub(super) struct OwnLine {
    pub variation: Variation,
    /// On each node.
    pub ranks: usize,
    pub warnings: Vec<Warning>,
    effect: Effect,
}

#[derive(Serialize)]
pub(super) struct LeftOut {
    pub options: String,
    pub reason: String,
}

pub(super) struct Lines<'a> {
    planner: &'a Planner<'a>,
    pub all: Vec<Line>,
    /// The lines that were there at the start. Its plain line has only the common options.
    pub field: Field,
    pub left_out: Vec<LeftOut>,
    /// The program's argument that fixes the number of ranks.
    pub layout_argument: Option<&'static str>,
}

/// Why a candidate takes no part.
#[derive(derive_more::Display)]
enum Unfit {
    #[display("Here it gives the same plan as line {}.", _0.0)]
    SamePlanAs(LineId),
    #[display("It cannot run here: {_0}")]
    CannotRun(Error),
}

impl Line {
    /// A short name, for a table.
    pub(super) fn name(&self) -> String {
        match &self.planned {
            None => "the old line".into(),
            Some(own) if own.variation.is_empty() => "plain gpurun".into(),
            Some(own) => own.variation.to_string(),
        }
    }

    fn of(variation: Variation, planned: &Planned, why: String) -> Self {
        let warnings = planned.warnings.iter().cloned().collect();
        let own = OwnLine { variation, ranks: planned.ranks(), warnings, effect: planned.effect() };
        Self { text: planned.text.clone(), why, planned: Some(own) }
    }
}

impl<'a> Lines<'a> {
    /// The `old_line` if there is one, the `plain` one, and the user's `tries` or else gpurun's proposals.
    pub(super) fn choose(
        planner: &'a Planner<'a>,
        plain: &Planned,
        old_line: Option<String>,
        tries: &[OsString],
    ) -> Result<Self> {
        let mut all = Vec::from_iter(old_line.map(|text| Line { text, why: "Your old line.".into(), planned: None }));
        all.push(Line::of(Variation::default(), plain, "What gpurun does unless it is told otherwise.".into()));
        let layout_argument = proposals::layout_argument(plain);
        let field = Field { lines: all.len(), plain: LineId(all.len() - 1), has_independent_lines: false };
        let mut lines = Self { planner, field, all, left_out: Vec::new(), layout_argument };
        if tries.is_empty() {
            lines.add_proposals(plain)?;
        }
        for text in tries {
            lines.add_try(text)?;
        }
        let ids = || (0..lines.all.len()).map(LineId);
        let has_independent_lines = ids().any(|one| ids().any(|other| lines.are_independent(one, other)));
        lines.field = Field { lines: lines.all.len(), has_independent_lines, ..field };
        Ok(lines)
    }

    pub(super) fn require_a_rival(&self) -> Result<()> {
        let why = match &self.left_out[..] {
            _ if self.all.len() > 1 => return Ok(()),
            [] => "gpurun knows no other line that would change the plan here".into(),
            [LeftOut { options, reason }, ..] => format!("{options} is left out. {}", reason.trim_end_matches('.')),
        };
        Err(Error::Usage(format!("there is nothing to compare: {why}. Give --baseline or another --try")))
    }

    pub(super) fn nodes(&self) -> usize {
        self.planner.allocation.nodes
    }

    pub(super) fn are_independent(&self, one: LineId, other: LineId) -> bool {
        self.variation(one).zip(self.variation(other)).is_some_and(|(one, other)| one.is_independent_of(other))
    }

    pub(super) fn combine(&mut self, one: LineId, other: LineId) -> Option<LineId> {
        let both = self.variation(one)?.and(self.variation(other)?);
        let why = format!("Lines {} and {} together, as each was faster by itself.", one.0, other.0);
        self.add_or_leave_out(both, why)
    }

    /// The ranks on each node, on the plain line.
    pub(super) fn plain_ranks(&self) -> usize {
        self.all[self.field.plain.0].planned.as_ref().map_or(1, |own| own.ranks)
    }

    fn variation(&self, line: LineId) -> Option<&Variation> {
        self.all[line.0].planned.as_ref().map(|own| &own.variation)
    }

    /// A slip of the keyboard is refused. A candidate that cannot run here is only left out, so that the others still run.
    fn add_try(&mut self, text: &OsString) -> Result<()> {
        let refused = |why: &dyn std::fmt::Display| Error::Usage(format!("--try='{:.200}': {why}", text.display()));
        let words = shlex::bytes::split(text.as_bytes()).ok_or_else(|| refused(&"a quotation is not closed"))?;
        let words: Vec<_> = words.into_iter().map(OsString::from_vec).collect();
        let variation = (self.planner.parser)(&words).map_err(|why| refused(&why))?.typed;
        if variation.is_empty() {
            return Ok(());
        }
        match self.plan_if_new(&variation) {
            Ok(planned) => self.all.push(Line::of(variation, &planned, "You asked for it.".into())),
            Err(Unfit::CannotRun(error @ (Error::Unknown { .. } | Error::Profile { .. }))) => {
                return Err(refused(&error));
            }
            Err(unfit) => self.leave_out(variation, unfit.to_string()),
        }
        Ok(())
    }

    fn add_proposals(&mut self, plain: &Planned) -> Result<()> {
        for Proposal { words, why } in proposals::of_profile(plain) {
            match (self.planner.parser)(&words) {
                Ok(parsed) if self.may_propose(&parsed.typed) => _ = self.add_or_leave_out(parsed.typed, why),
                Ok(_) => {}
                Err(why) => {
                    self.leave_out(words.join(" ".as_ref()).display(), format!("The profile has a mistake: {why}"))
                }
            }
        }
        for Proposal { words, why } in proposals::built_in(plain, self.planner.allocation)? {
            let variation = (self.planner.parser)(&words).map_err(Error::Panic)?.typed;
            if !self.may_propose(&variation) {
                continue;
            }
            let Ok(planned) = self.plan_if_new(&variation) else { continue };
            if has_further_warnings(&planned.warnings, &plain.warnings) {
                continue;
            }
            if self.all.len() - (self.field.plain.0 + 1) < HANDFUL {
                self.all.push(Line::of(variation, &planned, why));
            } else {
                self.leave_out(
                    variation,
                    format!("There are {HANDFUL} candidates already. --try runs it all the same."),
                );
            }
        }
        Ok(())
    }

    /// A proposal keeps to what the user and the program's arguments have decided.
    fn may_propose(&self, variation: &Variation) -> bool {
        let breaks_layout =
            self.layout_argument.is_some() && variation.ranks.is_some_and(|it| it != self.plain_ranks());
        !variation.is_empty() && !breaks_layout && !variation.contradicts(self.planner.common)
    }

    fn add_or_leave_out(&mut self, variation: Variation, why: String) -> Option<LineId> {
        match self.plan_if_new(&variation) {
            Ok(planned) => {
                self.all.push(Line::of(variation, &planned, why));
                Some(LineId(self.all.len() - 1))
            }
            Err(unfit) => {
                self.leave_out(variation, unfit.to_string());
                None
            }
        }
    }

    fn leave_out(&mut self, options: impl ToString, reason: String) {
        self.left_out.push(LeftOut { options: options.to_string(), reason });
    }

    fn plan_if_new(&self, variation: &Variation) -> std::result::Result<Planned, Unfit> {
        let planned = self.planner.plan(variation).map_err(Unfit::CannotRun)?;
        let effect = planned.effect();
        match self.all.iter().position(|line| line.planned.as_ref().is_some_and(|own| own.effect == effect)) {
            Some(place) => Err(Unfit::SamePlanAs(LineId(place))),
            None => Ok(planned),
        }
    }
}

/// A warning is a fault, so gpurun proposes no line that brings one.
fn has_further_warnings(candidate: &Warnings, plain: &Warnings) -> bool {
    candidate.iter().any(|warning| plain.iter().all(|known| known.code != warning.code))
}
