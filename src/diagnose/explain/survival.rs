//! Whether a job went on after a message. That is told by how much else it printed afterwards.

/// An error was survived if this many lines without a sign of failure follow it. A known one gets more. So does an exception, after
/// which Python still prints all that it had buffered.
pub(super) const PATIENCE: usize = 20;
pub(super) const PATIENCE_IF_KNOWN: usize = 200;
pub(super) const PATIENCE_AFTER_EXCEPTION: usize = 500;
/// A message is routine if the lines between its repeats average more than this part of the patience.
const ROUTINE: usize = 5;

/// The lines of one file on which something alarming was printed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Alarms {
    pub first: usize,
    pub last: usize,
    count: usize,
}

impl Alarms {
    pub(super) fn at(line: usize) -> Self {
        Self { first: line, last: line, count: 1 }
    }

    pub(super) fn add(&mut self, line: usize) {
        self.last = self.last.max(line);
        self.count += 1;
    }

    /// Whether, by this `line`, more than `patience` lines have followed the last alarm.
    pub(super) fn are_left_behind(&self, line: usize, patience: usize) -> bool {
        line.saturating_sub(self.last) > patience
    }

    /// Whether, by this `line`, they have kept coming while the job did its work. Ranks that fail together print theirs close
    /// to each other.
    pub(super) fn are_routine(&self, line: usize, patience: usize) -> bool {
        let other_lines = line.saturating_sub(self.first + self.count - 1);
        other_lines > patience.max(self.count * patience / ROUTINE)
    }

    pub(super) fn were_survived(&self, line: usize, patience: usize) -> bool {
        self.are_left_behind(line, patience) || self.are_routine(line, patience)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_survives_what_it_leaves_behind_and_what_it_prints_all_along() {
        for (case, lines, end, expected) in [
            ("once, near the end", vec![100], 120, false),
            ("once, long before", vec![100], 121, true),
            ("from a hundred ranks at once", Vec::from_iter((100..400).step_by(3)), 410, false),
            ("at every step", Vec::from_iter((100..400).step_by(11)), 400, true),
        ] {
            let mut alarms = Alarms::at(lines[0]);
            lines[1..].iter().for_each(|&line| alarms.add(line));
            assert_eq!(alarms.were_survived(end, 20), expected, "{case}");
        }
    }
}
