//! What the runs so far have shown.

use super::LineId;
use crate::trials::statistics::{self, Gain, Score, USUAL};

/// One run of each of some lines, close together in time.
pub(super) type Round = Vec<(LineId, Score)>;

#[derive(Default)]
pub(in crate::trials) struct Results {
    pub(super) rounds: Vec<Round>,
    pub(super) failed: Vec<LineId>,
    /// Each match on fresh runs that got far enough to have an interval, in order.
    pub(super) matches: Vec<Match>,
}

pub(super) struct Match {
    pub challenger: LineId,
    /// Over the baseline: the challenger's gain in this match, on top of the gain of the line that it met.
    pub gain: Gain,
    pub is_won: bool,
}

impl Results {
    /// The best line that fresh runs have confirmed. A line that has ever failed is not one.
    pub(in crate::trials) fn winner(&self) -> Option<LineId> {
        let is_winner = |line: &LineId| self.is_confirmed(*line) && !self.has_failed(*line);
        self.matches.iter().map(|it| it.challenger).rfind(is_winner)
    }

    pub(in crate::trials) fn is_confirmed(&self, line: LineId) -> bool {
        self.match_of(line).is_some_and(|it| it.is_won)
    }

    pub(super) fn has_failed(&self, line: LineId) -> bool {
        self.failed.contains(&line)
    }

    /// A line's gain over the baseline. That of a confirmed one comes from fresh runs alone, since the runs for which it was
    /// picked flatter it. The baseline itself has none.
    pub(in crate::trials) fn gain(&self, line: LineId) -> Option<Gain> {
        if line == LineId::BASELINE {
            return None;
        }
        let fresh = self.match_of(line).map(|it| it.gain);
        if self.is_confirmed(line) { fresh } else { self.gain_over(LineId::BASELINE, line).or(fresh) }
    }

    /// The largest gain over the winner, or else over the baseline, that any of so many `lines` may yet have. `None` if one has
    /// too few runs to tell, or if there is no other.
    pub(in crate::trials) fn missed_gain(&self, lines: usize) -> Option<f64> {
        let champion = self.champion();
        let others = (0..lines).map(LineId).filter(|&line| line != champion && !self.has_failed(line));
        let limits: Vec<_> =
            others.map(|line| self.gain_over(champion, line).map(Gain::at_most)).collect::<Option<_>>()?;
        Some(limits.into_iter().reduce(f64::max)?.max(0.0))
    }

    pub(super) fn champion(&self) -> LineId {
        self.winner().unwrap_or(LineId::BASELINE)
    }

    pub(super) fn gain_over(&self, other: LineId, line: LineId) -> Option<Gain> {
        Gain::of(&differences(&self.rounds, line, other), USUAL)
    }

    /// What a `line` typically gains over `other`. One disturbed run does not change that.
    pub(super) fn lead_over(&self, other: LineId, line: LineId) -> Option<f64> {
        statistics::median(&differences(&self.rounds, line, other))
    }

    fn match_of(&self, line: LineId) -> Option<&Match> {
        self.matches.iter().find(|it| it.challenger == line)
    }
}

/// By how much `line` beat `other`, in each of the `rounds` that has both.
pub(super) fn differences(rounds: &[Round], line: LineId, other: LineId) -> Vec<f64> {
    let score = |round: &Round, wanted| round.iter().find(|(line, _)| *line == wanted).map(|(_, score)| score.0);
    rounds.iter().filter_map(|round| Some(score(round, line)? - score(round, other)?)).collect()
}
