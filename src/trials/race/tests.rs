//! The race on simulated machines. `cargo test --lib trials::race -- --nocapture` prints the figures of docs/reference/trials.md.

use std::collections::BTreeSet;

use distrs::Normal;

use super::*;

const TRIALS: u64 = 2000;

#[derive(Clone, Copy, Debug, Default)]
struct Noise {
    /// The standard deviation of a run's logarithm.
    each_run: f64,
    /// The machine slows by 0.5 % with each run, and also wanders by 1 %.
    drifts: bool,
    /// One run in twenty takes 1.2 to 3 times as long.
    has_outliers: bool,
    /// The program prints its time in steps of 5 %, rounded down.
    is_rounded: bool,
}

const QUIET: Noise = Noise { each_run: 0.0, drifts: false, has_outliers: false, is_rounded: false };
const USUAL_NOISE: Noise = Noise { each_run: 0.03, ..QUIET };

fn every_kind_of_noise(each_run: f64) -> [Noise; 5] {
    let plain = Noise { each_run, ..QUIET };
    [
        plain,
        Noise { drifts: true, ..plain },
        Noise { has_outliers: true, ..plain },
        Noise { drifts: true, has_outliers: true, ..plain },
        Noise { is_rounded: true, ..plain },
    ]
}

struct Machine {
    /// Each line's true time.
    times: Vec<f64>,
    plain: LineId,
    are_independent: bool,
    noise: Noise,
    /// A line, and the run of its own from which on it fails.
    failure: Option<(LineId, usize)>,
    time_for_runs: usize,
    rng: Rng,
    drift: f64,
    log: Vec<(LineId, Stage)>,
}

impl Machine {
    fn new(times: &[f64], noise: Noise) -> Self {
        Self {
            times: times.into(),
            plain: LineId::BASELINE,
            are_independent: true,
            noise,
            failure: None,
            time_for_runs: usize::MAX,
            rng: Rng::with_seed(0),
            drift: 0.0,
            log: Vec::new(),
        }
    }

    fn race(&mut self, seed: u64) -> Results {
        let field = Field { lines: self.times.len(), plain: self.plain, has_independent_lines: self.are_independent };
        self.rng = Rng::with_seed(seed);
        let order = self.rng.fork();
        let results = run(field, self, order);
        assert!(self.log.len() <= field.most_runs());
        results
    }

    fn runs_of(&self, line: usize) -> usize {
        self.log.iter().filter(|(other, _)| other.0 == line).count()
    }

    fn normal(&mut self, deviation: f64) -> f64 {
        deviation * Normal::ppf(self.rng.f64(), 0.0, 1.0)
    }
}

impl Bench for Machine {
    fn run(&mut self, line: LineId, stage: Stage) -> Result<Score, NoScore> {
        if self.runs_that_fit() == 0 {
            return Err(NoScore::Stopped);
        }
        self.log.push((line, stage));
        if self.failure.is_some_and(|(failing, from)| failing == line && self.runs_of(line.0) >= from) {
            return Err(NoScore::LineFailed);
        }
        if self.noise.drifts {
            self.drift += 0.005 + self.normal(0.01);
        }
        let mut time = self.times[line.0] * (self.drift + self.normal(self.noise.each_run)).exp();
        if self.log.len() == 1 {
            time *= 5.0;
        }
        if self.noise.has_outliers && self.rng.u8(..20) == 0 {
            time *= 1.2 + 1.8 * self.rng.f64();
        }
        if self.noise.is_rounded {
            time = (time * 20.0).floor() / 20.0;
        }
        Ok(Score(-time.ln()))
    }

    fn runs_that_fit(&self) -> usize {
        self.time_for_runs - self.log.len()
    }

    fn are_independent(&self, one: LineId, other: LineId) -> bool {
        self.are_independent && one != other && one.0.min(other.0) > self.plain.0
    }

    fn combine(&mut self, one: LineId, other: LineId) -> Option<LineId> {
        self.times.push(self.times[one.0] * self.times[other.0] / self.times[self.plain.0]);
        Some(LineId(self.times.len() - 1))
    }
}

/// In what share of many races something holds, in per cent.
fn share(title: &str, machine: impl Fn() -> Machine, holds: impl Fn(&Machine, &Results) -> bool) -> f64 {
    let mut runs = 0;
    let count = (0..TRIALS).filter(|&seed| {
        let mut machine = machine();
        let results = machine.race(seed);
        runs += machine.log.len();
        holds(&machine, &results)
    });
    let share = 100.0 * count.count() as f64 / TRIALS as f64;
    println!("{title}: {share:.1} % in {:.0} runs, {:?}", runs as f64 / TRIALS as f64, machine().noise);
    share
}

/// Whether the winner has the true time `time`.
fn is_won_with(time: f64, machine: &Machine, results: &Results) -> bool {
    results.winner().is_some_and(|winner| (machine.times[winner.0] - time).abs() < 1e-9)
}

/// The baseline is the plain line, or an old line that stands before it.
const PLAIN_LINES: [LineId; 2] = [LineId::BASELINE, LineId(1)];

#[test]
fn five_equal_rivals_give_a_false_winner_in_at_most_one_race_in_twenty() {
    for noise in [0.03, 0.1].into_iter().flat_map(every_kind_of_noise) {
        for plain in PLAIN_LINES {
            let machine = || Machine { plain, ..Machine::new(&[1.0; 6], noise) };
            assert!(share("a false winner", machine, |_, results| results.winner().is_some()) <= 5.0, "{noise:?}");
        }
    }
}

#[test]
fn a_gain_of_ten_per_cent_is_found_nine_times_in_ten_within_forty_runs() {
    let times = [1.0, 1.0, 1.0, 0.9, 1.0, 1.0];
    let is_found = |machine: &Machine, results: &Results| is_won_with(0.9, machine, results) && machine.log.len() <= 40;
    for noise in every_kind_of_noise(0.03) {
        for plain in PLAIN_LINES {
            let found = share("10 % found", || Machine { plain, ..Machine::new(&times, noise) }, is_found);
            assert!(found >= if noise.has_outliers { 80.0 } else { 90.0 }, "{noise:?}");
        }
    }
}

#[test]
fn a_gain_that_is_missed_is_seldom_larger_than_the_intervals_allow() {
    let noise = Noise { each_run: 0.1, ..QUIET };
    let machine = || Machine::new(&[1.0, 1.0, 1.0, 0.9, 1.0, 1.0], noise);
    let is_ruled_out = |machine: &Machine, results: &Results| {
        let stated = results.missed_gain(machine.times.len());
        results.winner().is_none() && stated.is_some_and(|gain| gain < -0.9_f64.ln())
    };
    assert!(share("10 % wrongly ruled out", machine, is_ruled_out) <= 5.0);
    assert!(share("10 % found", machine, |machine, results| is_won_with(0.9, machine, results)) >= 20.0);
}

#[test]
fn an_idle_option_is_not_crowned_for_what_the_plain_line_gains_over_an_old_one() {
    let machine = || Machine { plain: LineId(1), ..Machine::new(&[2.0, 1.0, 1.0, 1.0, 1.0, 1.0], USUAL_NOISE) };
    assert!(share("plain wins", machine, |_, results| results.winner() == Some(LineId(1))) >= 95.0);
}

#[test]
fn two_independent_gains_are_tried_together() {
    let machine = || Machine::new(&[1.0, 0.8, 1.0, 0.85], USUAL_NOISE);
    assert!(share("both found", machine, |machine, results| is_won_with(0.68, machine, results)) >= 90.0);

    let mut exclusive = Machine { are_independent: false, ..Machine::new(&[1.0, 0.8, 1.0, 0.85], QUIET) };
    assert_eq!((exclusive.race(0).winner(), exclusive.times.len()), (Some(LineId(1)), 4));
}

#[test]
fn the_first_run_does_not_count_and_a_clear_loser_gets_two() {
    let mut machine = Machine::new(&[1.0, 2.0, 1.0], QUIET);
    let results = machine.race(0);
    assert_eq!(machine.log[0], (LineId::BASELINE, Stage::WarmUp));
    assert_eq!([0, 1, 2].map(|line| machine.runs_of(line)), [5, 2, 4]);
    assert_eq!((results.winner(), results.gain(LineId(2)).map(Gain::at_most)), (None, Some(0.0)));
}

#[test]
fn each_line_goes_first_in_some_rounds() {
    let first_of_race = |seed| {
        let mut machine = Machine::new(&[1.0; 4], QUIET);
        machine.race(seed);
        machine.log[1].0.0
    };
    assert_eq!((0..40).map(first_of_race).collect::<BTreeSet<_>>().len(), 4);
}

#[test]
fn a_line_that_fails_at_any_time_never_wins_and_is_not_run_again() {
    // Line 1 meets the baseline, and then the combination, so it has runs in every stage.
    for failing_run in 1..=10 {
        let mut machine = Machine { failure: Some((LineId(1), failing_run)), ..Machine::new(&[1.0, 0.5, 0.8], QUIET) };
        assert_eq!((machine.race(1).winner(), machine.runs_of(1)), (Some(LineId(2)), failing_run));
    }
    // Here it has pushed the runner-up out of the screening.
    for failing_run in 1..=7 {
        let failure = Some((LineId(1), failing_run));
        let mut machine = Machine { failure, are_independent: false, ..Machine::new(&[1.0, 0.5, 0.8], QUIET) };
        assert_eq!(machine.race(1).winner(), Some(LineId(2)), "{failing_run}");
    }
    // Here it is the plain line, which meets an old one and then the leader.
    for failing_run in 1..=10 {
        let failure = Some((LineId(1), failing_run));
        let mut machine = Machine { failure, plain: LineId(1), ..Machine::new(&[2.0, 1.0, 0.8], QUIET) };
        assert_eq!((machine.race(1).winner(), machine.runs_of(1)), (Some(LineId(2)), failing_run));
    }
}

#[test]
fn a_baseline_that_fails_stops_everything() {
    for failing_run in 1..=8 {
        let failure = Some((LineId::BASELINE, failing_run));
        let mut machine = Machine { failure, ..Machine::new(&[1.0, 0.5], QUIET) };
        assert_eq!(machine.race(1).winner(), None);
        assert_eq!((machine.runs_of(0), machine.log.last().unwrap().0), (failing_run, LineId::BASELINE));
    }
}

#[test]
fn when_time_is_short_screening_leaves_room_for_a_match() {
    for time_for_runs in 0..40 {
        let mut machine = Machine { time_for_runs, ..Machine::new(&[1.0, 1.0, 0.5, 1.0, 1.0, 1.0], QUIET) };
        let expected = (time_for_runs >= 1 + 6 + 2 * 3).then_some(LineId(2));
        assert_eq!(machine.race(1).winner(), expected, "{time_for_runs}");
    }
}
