//! The number by which a run is judged.

use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use regex_lite::Regex;

use super::statistics::Score;
use crate::diagnose::logs;
use crate::model::text::abridged;

pub(crate) enum Measure {
    WallTime,
    Figure { pattern: FigurePattern, higher_is_better: bool },
}

/// A regular expression whose first group, or else whose whole match, is a number.
#[derive(Clone, Debug)]
pub(crate) struct FigurePattern(Regex);

impl FromStr for FigurePattern {
    type Err = regex_lite::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Regex::new(text).map(Self)
    }
}

impl Measure {
    /// The figure of a run that took `time` and wrote `log`, or else a phrase that says why it has none.
    pub(super) fn of_run(&self, time: Duration, log: &Path) -> Result<f64, String> {
        let Self::Figure { pattern, .. } = self else { return Ok(time.as_secs_f64()) };
        let mut last = None;
        logs::read(log, |line| {
            let line = String::from_utf8_lossy(line.text);
            if let Some(number) = pattern.last_in(line.trim_end_matches(['\r', '\n'])) {
                last = Some(number.to_owned());
            }
        })
        .map_err(|error| format!("has no figure: {error}"))?;
        number(&last.ok_or("printed no line that matches --figure")?)
    }

    pub(super) fn is_higher_better(&self) -> bool {
        matches!(self, Self::Figure { higher_is_better: true, .. })
    }

    pub(super) fn score(&self, figure: f64) -> Score {
        Score(if self.is_higher_better() { figure.ln() } else { -figure.ln() })
    }

    /// By how many per cent a `gain` in score changes the figure.
    pub(super) fn change(&self, gain: f64) -> f64 {
        100.0 * if self.is_higher_better() { gain } else { -gain }.exp_m1()
    }
}

impl FigurePattern {
    /// The text of the last figure on a `line`.
    fn last_in<'l>(&self, line: &'l str) -> Option<&'l str> {
        let groups = self.0.captures_iter(line).last()?;
        let found = groups.iter().skip(1).flatten().next().or(groups.get(0))?;
        // The usual `[0-9.]+` would take 1.2e+03 for 1.2, and 1,234 or 1:05 for 1. A pattern that goes on knows better.
        let rest = &line[found.end()..];
        let is_open_ended = groups.get(0).is_some_and(|whole| whole.end() == found.end());
        let more = match rest.as_bytes() {
            [b',' | b':', b'0'..=b'9', ..] if is_open_ended => rest.find(char::is_whitespace).unwrap_or(rest.len()),
            _ => exponent_length(rest),
        };
        Some(&line[found.start()..found.end() + more])
    }
}

/// How much of the start of `text` is an exponent. Fortran writes it with a D.
fn exponent_length(text: &str) -> usize {
    let Some(signed) = text.strip_prefix(['e', 'E', 'd', 'D']) else { return 0 };
    let digits = signed.strip_prefix(['+', '-']).unwrap_or(signed);
    let rest = digits.trim_start_matches(|c: char| c.is_ascii_digit());
    if rest.len() == digits.len() { 0 } else { text.len() - rest.len() }
}

fn number(text: &str) -> Result<f64, String> {
    // A pattern for digits and dots also takes the full stop after a number.
    let number = text.trim().trim_end_matches('.').replace(['d', 'D'], "e").parse().ok();
    number
        .filter(|number: &f64| number.is_finite() && *number > 0.0)
        .ok_or_else(|| format!("printed `{}` as its figure, which is no plain number above 0", abridged(text, 60)))
}

/// To four digits, which is more than noise leaves.
pub(super) fn rounded(figure: f64) -> String {
    match figure.log10().floor() as i32 {
        magnitude @ -3..=8 => format!("{figure:.*}", usize::try_from(3 - magnitude).unwrap_or(0)),
        _ => format!("{figure:.3e}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figure(pattern: &str, output: &str) -> Option<f64> {
        let log = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&log, output).unwrap();
        let measure = Measure::Figure { pattern: pattern.parse().unwrap(), higher_is_better: false };
        measure.of_run(Duration::ZERO, log.path()).ok()
    }

    #[test]
    fn the_last_figure_counts_and_is_read_whole() {
        for (pattern, output, expected) in [
            ("Total Time *: ([0-9.]+)", "Total Time : 1.5\nTotal Time   : 2.5\nbye\n", Some(2.5)),
            ("Performance: +([0-9.]+)", "Performance:       12.345        1.944\n", Some(12.345)),
            ("t=([0-9.]+)", "t=1 t=2\rt=3", Some(3.0)),
            ("t=([0-9.]+)", "t=1.2e+03 s", Some(1200.0)),
            ("t=([0-9.]+)", "t=0.25D-1", Some(0.025)),
            ("t=([0-9.]+)", "t=3days", Some(3.0)),
            ("took ([0-9.]+)", "It took 1.5.", Some(1.5)),
            ("^([0-9.]+)$", "\x1b[1m7\x1b[0m\r\nx 8\r\n", Some(7.0)),
            ("a=([0-9]+)|b=([0-9]+)", "b=4", Some(4.0)),
            ("[0-9]+", "in 12 s", Some(12.0)),
            ("t=([0-9.]+),", "t=1,234", Some(1.0)),
            ("t=([0-9.]+)", "t=1, n=234", Some(1.0)),
            ("t=([0-9.]+)", "t=1,234.5", None),
            ("t=([0-9.]+)", "t=2:05.3 elapsed", None),
            ("t=[0-9]+", "t=12", None),
            (r"t=(\S+)", "t=1\nt=nan", None),
            (r"t=(\S+)", "t=inf", None),
            (r"t=(\S+)", "t=0", None),
            (r"t=(\S+)", "t=-1", None),
            ("t=([0-9]+)", "", None),
        ] {
            assert_eq!(figure(pattern, output), expected, "{pattern} in {output:?}");
        }
    }

    #[test]
    fn figures_are_shown_to_four_digits() {
        let shown = [0.012_345_6, 1.0, 12.3456, 123_456.7, 1.5e-7, 2e12].map(rounded);
        assert_eq!(shown, ["0.01235", "1.000", "12.35", "123457", "1.500e-7", "2.000e12"]);
    }
}
