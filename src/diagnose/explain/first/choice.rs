//! Choosing the first failure among the first lines of each sort.

use super::Failures;
use super::failure::Failure;
use super::sign::{self, Sign};
use crate::diagnose::logs::Position;

/// A rank's own error and its loss of a peer are taken for two events, if they are this many lines apart.
const APART: usize = 60;

/// What the advice must know of the first failure.
pub(in crate::diagnose::explain) struct Outcome<'a> {
    pub at: Position<'a>,
    /// Whether its line says what went wrong, and not only that a rank has ended.
    pub is_explained: bool,
    pub is_stall: bool,
    /// Whether it surely stopped the job's work, and is not the time limit itself.
    pub explains_time_limit: bool,
    /// Whether it is why other ranks could no longer reach their peers.
    pub explains_lost_peers: bool,
    /// Where gpurun first says that it is ending the job, because that has stalled.
    pub aborted_at: Option<Position<'a>>,
}

impl<'a> Failures<'a> {
    pub(in crate::diagnose::explain) fn outcome(&self) -> Option<Outcome<'a>> {
        let first = self.choose()?;
        let is_unexplained = matches!(first.reading.sign, Sign::Ended | Sign::Echo) && !first.is_of_whole_job();
        // Otherwise the first failure may be merely the start of the message in which the rank says that it lost a peer.
        let is_another_event = |lost: &Failure<'_>| {
            first.reading.is_known
                || first.is_of_whole_job()
                || is_unexplained
                || sign::is_sudden_death(&first.quotation)
                || self.are_of_different_ranks(first, lost) == Some(true)
                || lost.at.line.abs_diff(first.at.line) > APART
        };
        let explains_lost_peers = !first.reading.may_follow && self.lost_peer.as_ref().is_some_and(is_another_event);
        let is_firm = first.reading.sign != Sign::Error || first.is_weighty() || first.is_stall();
        Some(Outcome {
            explains_time_limit: is_firm && !first.is_of_whole_job() && !sign::is_time_limit(&first.quotation),
            at: first.at,
            is_explained: !is_unexplained,
            is_stall: first.is_stall(),
            explains_lost_peers,
            aborted_at: self.aborted_at,
        })
    }

    pub(super) fn choose(&self) -> Option<&Failure<'a>> {
        // A job that has lost a rank may hang until its time is up.
        let has_hung = |error: &Failure<'_>| {
            let is_earlier =
                |ending: &Failure<'_>| ending.number < error.number && sign::is_sudden_death(&ending.quotation);
            sign::is_time_limit(&error.quotation) && self.ending.as_ref().is_some_and(is_earlier)
        };
        let error = self.error.as_ref().filter(|error| !has_hung(error));
        let lost_peer = self.lost_peer.as_ref().filter(|lost| {
            !error.is_some_and(|error| self.error_explains(error, lost))
                && !self.ending.as_ref().is_some_and(|ending| self.ending_explains(ending, lost))
        });
        // Other ranks can go on printing for long after one has failed. So such an error is still a lead, unless the job was
        // ended from outside or by a crash.
        let has_failed = self.ending.is_some() || self.echo.is_some();
        let has_other_reason =
            |ending: &Failure<'_>| ending.is_of_whole_job() || sign::is_sudden_death(&ending.quotation);
        let survived =
            self.survived.as_ref().filter(|_| has_failed && !self.ending.as_ref().is_some_and(has_other_reason));
        // What a rank prints after it has lost a peer is a part of that.
        let error = error.filter(|error| self.lost_peer.as_ref().is_none_or(|lost| self.error_explains(error, lost)));
        let from_most_telling = [
            error,
            lost_peer,
            self.last_words.as_ref().filter(|_| survived.is_none_or(|it| !it.is_weighty())),
            survived.filter(|it| it.is_weighty()),
            self.ending.as_ref(),
            survived,
            self.echo.as_ref(),
        ];
        from_most_telling.into_iter().flatten().next()
    }

    /// Whether an `error` is why a rank has `lost` a peer. The output of ranks is not in the order of events, so it may stand later.
    fn error_explains(&self, error: &Failure<'_>, lost: &Failure<'_>) -> bool {
        let is_fatal = error.reading.sign == Sign::Fatal;
        let is_verdict = error.reading.is_known && (is_fatal || error.reading.is_launchers);
        let is_another_ranks = self.are_of_different_ranks(error, lost);
        error.number < lost.number
            || is_verdict && !sign::is_time_limit(&error.quotation)
            || is_fatal && is_another_ranks.unwrap_or(sign::is_sudden_death(&error.quotation))
    }

    /// The same for the launcher's first report that a rank has ended.
    fn ending_explains(&self, ending: &Failure<'_>, lost: &Failure<'_>) -> bool {
        let is_earlier = ending.number < lost.number;
        match self.are_of_different_ranks(ending, lost) {
            Some(false) => false,
            _ if sign::is_crash(&ending.quotation) => true,
            Some(true) => is_earlier,
            None => is_earlier && (ending.is_of_whole_job() || sign::is_sudden_death(&ending.quotation)),
        }
    }

    /// Whether no rank that is like `lost` is the one of `failure`. `None` if the log does not tell.
    fn are_of_different_ranks(&self, failure: &Failure<'_>, lost: &Failure<'_>) -> Option<bool> {
        let rank = self.nodes.rank(&failure.source)?;
        self.nodes.rank(&lost.source)?;
        Some(lost.sources.iter().all(|source| self.nodes.rank(source) != Some(rank)))
    }
}

impl Failure<'_> {
    /// The scheduler ends a job as a whole, and says so on whichever node runs its script.
    pub(super) fn is_of_whole_job(&self) -> bool {
        sign::is_cancellation(&self.quotation)
    }

    /// Whether it is more than an error of unknown kind.
    pub(super) fn is_weighty(&self) -> bool {
        self.reading.is_known || self.reading.is_exception
    }

    pub(super) fn is_stall(&self) -> bool {
        self.quotation.contains(super::STALLED)
    }
}
