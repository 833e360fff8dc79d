//! How long the trials may take.

use std::fmt;
use std::time::Duration;

use humantime::format_duration;

use super::allocation::TimeLeft;

/// The last run stops so long before the allocation ends. That is enough to end any step, and to print the report.
const RESERVE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Budget {
    Asked(Duration),
    RestOfAllocation(Duration),
    Unlimited,
    /// The allocation may end at any time.
    Unknown,
}

impl Budget {
    pub(super) fn of(asked: Option<Duration>, time_left: TimeLeft) -> Self {
        match (asked, time_left) {
            (Some(asked), TimeLeft::Limited(left)) if asked + RESERVE <= left => Self::Asked(asked),
            (_, TimeLeft::Limited(left)) => Self::RestOfAllocation(left.saturating_sub(RESERVE)),
            (Some(asked), _) => Self::Asked(asked),
            (None, TimeLeft::Unlimited) => Self::Unlimited,
            (None, TimeLeft::Unknown) => Self::Unknown,
        }
    }

    pub(super) fn time(self) -> Option<Duration> {
        match self {
            Self::Asked(time) | Self::RestOfAllocation(time) => Some(time),
            Self::Unlimited | Self::Unknown => None,
        }
    }
}

/// A sentence that says when the trials stop.
impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("The trials stop once the answer is clear")?;
        match *self {
            Self::Asked(time) => write!(f, ", or after {}.", format_duration(time)),
            Self::RestOfAllocation(time) => {
                write!(f, ", or after {}, before the allocation ends.", format_duration(time))
            }
            Self::Unlimited => f.write_str("."),
            Self::Unknown => {
                f.write_str(". The scheduler did not say when the allocation ends, so give --time if it is short.")
            }
        }
    }
}
