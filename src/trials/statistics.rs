//! How much better one line is than another, from runs that were made in pairs. Nothing here does I/O.

use distrs::StudentsT;

/// The confidence of every interval that is shown.
pub(super) const USUAL: f64 = 0.95;
/// The confidence that it takes to stop before the last round. Each look at the results is another chance of a fluke.
pub(super) const STRICT: f64 = 0.98;
/// One pair in so many is set aside at each end, as a run that something else disturbed.
const TRIMMED_ONE_IN: usize = 5;
/// A smaller gain is not worth changing a line for, however sure it is.
const LEAST_GAIN: f64 = 0.01;

/// The logarithm of a run's figure, with the sign that makes higher better. Noise and gains are factors, and so add up here.
#[derive(Clone, Copy, Debug)]
pub(super) struct Score(pub f64);

/// A difference of scores, with its interval. It is positive for the better line.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Gain {
    pub estimate: f64,
    margin: f64,
}

impl Gain {
    /// The trimmed mean of the pairs' `differences`, with Tukey and McLaughlin's interval. Under five pairs that is
    /// Student's. One pair gives none.
    pub(super) fn of(differences: &[f64], confidence: f64) -> Option<Self> {
        let sorted = sorted(differences);
        let trimmed = sorted.len() / TRIMMED_ONE_IN;
        let kept = &sorted[trimmed..sorted.len() - trimmed];
        let &[least, .., most] = kept else { return None };

        let winsorized: Vec<_> = sorted.iter().map(|difference| difference.clamp(least, most)).collect();
        let centre = mean(&winsorized);
        let squares: f64 = winsorized.iter().map(|difference| (difference - centre).powi(2)).sum();
        let count = kept.len() as f64;
        let standard_error = (squares / (count * (count - 1.0))).sqrt();
        let margin = StudentsT::ppf((1.0 + confidence) / 2.0, count - 1.0) * standard_error;
        Some(Self { estimate: mean(kept), margin })
    }

    /// The gain of both steps, which were measured on different runs.
    pub(super) fn then(self, next: Self) -> Self {
        Self { estimate: self.estimate + next.estimate, margin: self.margin.hypot(next.margin) }
    }

    pub(super) fn at_least(self) -> f64 {
        self.estimate - self.margin
    }

    pub(super) fn at_most(self) -> f64 {
        self.estimate + self.margin
    }

    pub(super) fn is_clear_gain(self) -> bool {
        self.at_least() > 0.0 && is_worth_having(self.estimate)
    }

    pub(super) fn is_clear_loss(self) -> bool {
        self.at_most() < 0.0 && is_worth_having(-self.estimate)
    }
}

pub(super) fn is_worth_having(gain: f64) -> bool {
    gain >= LEAST_GAIN
}

pub(super) fn median(values: &[f64]) -> Option<f64> {
    let sorted = sorted(values);
    let last = sorted.len().checked_sub(1)?;
    Some(sorted[last / 2].midpoint(sorted[last.div_ceil(2)]))
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are worked out from a table of Student's t: 12.706, 4.303 and 3.182 for 1 to 3 degrees of freedom.
    #[test]
    fn the_interval_is_students_for_few_pairs_and_sets_outliers_aside_from_five_on() {
        for (differences, expected) in [
            (&[1.0, 3.0][..], "-10.706 14.706"),
            (&[1.0, 2.0, 3.0, 6.0], "-0.437 6.437"),
            (&[1.0, 2.0, 3.0, 4.0, 5.0], "-0.513 6.513"),
            (&[-900.0, 2.0, 3.0, 4.0, 700.0], "-0.513 6.513"),
        ] {
            let gain = Gain::of(differences, USUAL).unwrap();
            assert_eq!(format!("{:.3} {:.3}", gain.at_least(), gain.at_most()), expected, "{differences:?}");
        }
        assert!(Gain::of(&[1.0], USUAL).is_none() && Gain::of(&[], USUAL).is_none());
    }

    #[test]
    fn a_sure_difference_counts_from_one_per_cent_on() {
        let judged = |difference| {
            let gain = Gain::of(&[difference; 3], USUAL).unwrap();
            (gain.is_clear_gain(), gain.is_clear_loss())
        };
        assert_eq!([0.0, 0.005, -0.005].map(judged), [(false, false); 3]);
        assert_eq!([0.02, -0.02].map(judged), [(true, false), (false, true)]);
    }

    #[test]
    fn the_median_is_the_middle_value_or_between_the_two() {
        assert_eq!([&[][..], &[3.0, 1.0, 9.0], &[4.0, 1.0, 9.0, 2.0]].map(median), [None, Some(3.0), Some(3.0)]);
    }
}
