//! Which line runs next, and which has won. Nothing here does I/O. docs/reference/trials.md describes the method.
//!
//! All lines are first screened. That only picks a challenger, which must then beat the best line so far in a match on fresh
//! runs. However many lines were screened, a fluke therefore has one match to survive.

mod results;
#[cfg(test)]
mod tests;

use fastrand::Rng;

pub(super) use self::results::Results;
use self::results::{Match, Round, differences};
use super::statistics::{self, Gain, STRICT, Score, USUAL};

const SCREENING_ROUNDS: usize = 4;
/// A match has from so many rounds to so many, of two runs each.
const FEWEST_MATCH_ROUNDS: usize = 3;
const MOST_MATCH_ROUNDS: usize = 7;

/// A line's place in the list of all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LineId(pub usize);

impl LineId {
    pub(super) const BASELINE: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Stage {
    /// The first run pays for cold caches, and does not count.
    WarmUp,
    Screening,
    Confirming,
}

/// Why a run has no score.
#[derive(Clone, Copy, Debug)]
pub(super) enum NoScore {
    LineFailed,
    /// Something else spoilt the run, which is to be made again.
    Spoilt,
    /// No further run can be made.
    Stopped,
}

/// What the race needs of the lines and the machine. The tests simulate both.
pub(super) trait Bench {
    fn run(&mut self, line: LineId, stage: Stage) -> Result<Score, NoScore>;

    /// About how many more runs there is time for.
    fn runs_that_fit(&self) -> usize;

    /// Whether the two change different things.
    fn are_independent(&self, one: LineId, other: LineId) -> bool;

    /// Adds the line that has the changes of both, unless that cannot run here or is no new one.
    fn combine(&mut self, one: LineId, other: LineId) -> Option<LineId>;
}

/// The lines at the start. The first is the baseline.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub lines: usize,
    /// The line that the candidates vary. It is the baseline, unless the user gave an old line.
    pub plain: LineId,
    /// Whether any two candidates are independent.
    pub has_independent_lines: bool,
}

impl Field {
    pub(super) fn most_runs(self) -> usize {
        let has_match_for_plain = self.plain != LineId::BASELINE && self.lines > 2;
        let matches = 1 + usize::from(has_match_for_plain) + usize::from(self.has_independent_lines);
        1 + SCREENING_ROUNDS * self.lines + matches * 2 * MOST_MATCH_ROUNDS
    }
}

/// The race cannot go on: the baseline has failed, or the bench has stopped.
struct Over;

pub(super) fn run(field: Field, bench: &mut dyn Bench, rng: Rng) -> Results {
    let mut race = Race { field, bench, rng, runs: 0, results: Results::default() };
    // The bench knows why a race was cut short, and the results hold what was known by then.
    let _: Result<(), Over> = race.run();
    race.results
}

struct Race<'a> {
    field: Field,
    bench: &'a mut dyn Bench,
    rng: Rng,
    runs: usize,
    results: Results,
}

impl Race<'_> {
    fn run(&mut self) -> Result<(), Over> {
        self.measure(LineId::BASELINE, Stage::WarmUp)?;
        let ranking = self.screen()?;

        // If an old line is poor, all of gpurun's beat it. An option must then beat the plain line to be worth having.
        let plain = self.field.plain;
        if ranking.first() != Some(&plain) && self.clearly_beats(LineId::BASELINE, plain) {
            self.challenge(plain)?;
        }
        self.let_leader_challenge(&ranking)?;
        self.try_two_winners_together(&ranking)
    }

    /// The next in the `ranking` gets its turn only if the leader fails.
    fn let_leader_challenge(&mut self, ranking: &[LineId]) -> Result<(), Over> {
        while let Some(leader) = ranking.iter().copied().find(|&line| !self.results.has_failed(line)) {
            let champion = self.results.champion();
            if !self.results.lead_over(champion, leader).is_some_and(statistics::is_worth_having) {
                break;
            }
            self.challenge(leader)?;
            if !self.results.has_failed(leader) && !self.results.has_failed(champion) {
                break;
            }
        }
        Ok(())
    }

    fn try_two_winners_together(&mut self, ranking: &[LineId]) -> Result<(), Over> {
        let Some(winner) = self.results.winner() else { return Ok(()) };
        let is_second_winner =
            |&line: &LineId| self.bench.are_independent(winner, line) && self.clearly_beats(self.field.plain, line);
        if let Some(second) = ranking.iter().copied().find(is_second_winner)
            && self.match_rounds_left() >= FEWEST_MATCH_ROUNDS
            && let Some(both) = self.bench.combine(winner, second)
        {
            self.challenge(both)?;
            // Options that have failed by themselves are not to be trusted together either.
            if self.results.has_failed(winner) {
                self.challenge(second)?;
            }
        }
        Ok(())
    }

    /// Returns the baseline's rivals, the best first. Those that stopped early come last, in case the others fail.
    fn screen(&mut self) -> Result<Vec<LineId>, Over> {
        let mut rivals: Vec<_> = (1..self.field.lines).map(LineId).collect();
        for round in 0..SCREENING_ROUNDS {
            let lines = [&[LineId::BASELINE], &rivals[..]].concat();
            // Without a match nothing can win, so screening gives way if time is short.
            let is_time_short = self.runs_left() < lines.len() + 2 * (FEWEST_MATCH_ROUNDS + 1);
            if rivals.is_empty() || round > 0 && is_time_short {
                break;
            }
            self.round(lines, Stage::Screening)?;
            rivals.retain(|&line| !self.results.has_failed(line));
            rivals = rivals.iter().copied().filter(|&line| !self.is_clear_loser(line, &rivals)).collect();
        }
        let lead = |line: &LineId| self.results.lead_over(LineId::BASELINE, *line).unwrap_or_default();
        let mut ranking: Vec<_> = (1..self.field.lines).map(LineId).collect();
        ranking.sort_unstable_by(|one, other| {
            rivals.contains(other).cmp(&rivals.contains(one)).then(lead(other).total_cmp(&lead(one)))
        });
        Ok(ranking)
    }

    /// A line that trails an independent one stays, as the two may do better together. The plain line stays to be compared with.
    fn is_clear_loser(&self, line: LineId, rivals: &[LineId]) -> bool {
        let trails = |&other: &LineId| !self.bench.are_independent(line, other) && self.clearly_beats(line, other);
        self.clearly_beats(line, LineId::BASELINE) || line != self.field.plain && rivals.iter().any(trails)
    }

    fn clearly_beats(&self, loser: LineId, winner: LineId) -> bool {
        !self.results.has_failed(winner) && self.results.gain_over(loser, winner).is_some_and(Gain::is_clear_gain)
    }

    /// Has `challenger` meet the best line so far, on fresh runs. If either fails, there is no result.
    fn challenge(&mut self, challenger: LineId) -> Result<(), Over> {
        let champion = self.results.champion();
        let champions_gain = self.results.gain(champion).unwrap_or_default();
        let first_round = self.results.rounds.len();
        let last = self.match_rounds_left().max(FEWEST_MATCH_ROUNDS);
        for round in 1..=last {
            self.round(vec![champion, challenger], Stage::Confirming)?;
            if self.results.has_failed(challenger) || self.results.has_failed(champion) {
                break;
            }
            if round < FEWEST_MATCH_ROUNDS {
                continue;
            }
            let fresh = differences(&self.results.rounds[first_round..], challenger, champion);
            let confidence = if round == last { USUAL } else { STRICT };
            let is_won = Gain::of(&fresh, confidence).is_some_and(Gain::is_clear_gain);
            let is_ahead = statistics::median(&fresh).is_some_and(statistics::is_worth_having);
            if is_won || !is_ahead || round == last {
                let gain = Gain::of(&fresh, USUAL).map(|gain| champions_gain.then(gain));
                self.results.matches.extend(gain.map(|gain| Match { challenger, gain, is_won }));
                break;
            }
        }
        Ok(())
    }

    fn runs_left(&self) -> usize {
        (self.field.most_runs() - self.runs).min(self.bench.runs_that_fit())
    }

    fn match_rounds_left(&self) -> usize {
        (self.runs_left() / 2).min(MOST_MATCH_ROUNDS)
    }

    /// Runs each of `lines` once. The order is shuffled, so that drift favours none of them.
    fn round(&mut self, mut lines: Vec<LineId>, stage: Stage) -> Result<(), Over> {
        self.rng.shuffle(&mut lines);
        let mut round = Round::new();
        let outcome = lines.into_iter().try_for_each(|line| {
            round.extend(self.measure(line, stage)?.map(|score| (line, score)));
            Ok(())
        });
        self.results.rounds.push(round);
        outcome
    }

    /// `None` if a line other than the baseline has failed.
    fn measure(&mut self, line: LineId, stage: Stage) -> Result<Option<Score>, Over> {
        if self.runs == self.field.most_runs() {
            return Err(Over);
        }
        self.runs += 1;
        match self.bench.run(line, stage) {
            Ok(score) => Ok(Some(score)),
            Err(NoScore::Spoilt) => self.measure(line, stage),
            Err(NoScore::Stopped) => Err(Over),
            Err(NoScore::LineFailed) => {
                self.results.failed.push(line);
                if line == LineId::BASELINE { Err(Over) } else { Ok(None) }
            }
        }
    }
}
