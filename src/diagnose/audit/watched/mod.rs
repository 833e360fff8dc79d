//! From the lines of `--watch-log` to one screen for each job.

mod figures;
mod findings;
mod jobs;
mod summary;
mod tally;

pub(super) use self::findings::of as findings;
pub(super) use self::jobs::Job;
pub(super) use self::summary::{Summary, unknown_gpu_use};
pub(super) use self::tally::Tally;
