//! What one line says of the job, by the catalogue, by its wording and by the lines before it.

use super::origin::Labelled;
use super::sign::{self, Sign};
use super::{context, harmless};
use crate::config::profile::symptom::Role;
use crate::diagnose::explain::survival::{PATIENCE, PATIENCE_AFTER_EXCEPTION, PATIENCE_IF_KNOWN};
use crate::diagnose::logs::Line;

/// What the catalogue says of a line. The least counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::diagnose::explain) enum Known {
    /// With its place in the line.
    As(Role, usize),
    Harmless,
}

#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub sign: Sign,
    /// Where in the line the sign is.
    pub place: usize,
    /// Whether the catalogue has it as something that may be the first cause.
    pub is_known: bool,
    /// Whether a rank prints it too when it is another rank that has failed.
    pub may_follow: bool,
    pub is_exception: bool,
    /// Whether it is the launcher, the scheduler or the shell that speaks.
    pub is_launchers: bool,
    /// Whether it calls itself a warning. It is then a failure only if something else shows that the job failed.
    pub is_warning: bool,
    /// Whether the program said just before that it had succeeded.
    pub is_in_shutdown: bool,
}

/// The sign of a line, and where in it that is, by the catalogue and by its wording. This runs for millions of lines.
pub(super) fn combined(known: Option<Known>, worded: Option<(Sign, usize)>) -> Option<(Sign, usize)> {
    match (known, worded) {
        (Some(Known::Harmless | Known::As(Role::Warning, _)), _) => None,
        (Some(Known::As(Role::Follows, place)), Some((Sign::Fatal, _))) => Some((Sign::Echo, place)),
        (Some(Known::As(Role::Follows, place)), _) => Some((Sign::Ended, place)),
        (Some(Known::As(_, place)), None | Some((Sign::Ended | Sign::Opening, _))) => Some((Sign::Error, place)),
        (_, worded) => worded,
    }
}

impl Reading {
    /// A line that has this sign, and of which nothing else is known.
    pub(super) fn of_sign(sign: Sign, place: usize) -> Self {
        Self {
            sign,
            place,
            is_known: false,
            may_follow: false,
            is_exception: false,
            is_launchers: false,
            is_warning: false,
            is_in_shutdown: false,
        }
    }

    /// `None` if the rest of the line, or those before it, show that its sign means no failure.
    pub(super) fn of(
        line: &Line<'_, '_>,
        &Labelled { labels, message, .. }: &Labelled<'_>,
        (sign, place): (Sign, usize),
        known: Option<Known>,
    ) -> Option<Self> {
        let role = match known {
            Some(Known::As(role, _)) => Some(role),
            Some(Known::Harmless) | None => None,
        };
        let is_comment = message.trim_start().starts_with('#') && role.is_none();
        // A logger may have put a time or a rank before it.
        let is_exception = message.split(' ').any(|word| word.ends_with(':') && sign::is_exception(word));
        if is_comment
            || context::is_source_code(line, labels, message)
            || sign == Sign::Fatal && context::is_ignored_exception(line, labels)
        {
            return None;
        }
        let is_known = matches!(role, Some(Role::Cause | Role::LostPeer | Role::General));
        let worded = sign::in_view_of(message, sign)?;
        let is_known_echo = is_known && worded == Sign::Echo;
        let mut sign = if is_known_echo { sign } else { worded };
        // No job survives what the scheduler does to it, however much its ranks still print.
        let is_launchers = sign::is_launchers(message);
        if sign == Sign::Error && role == Some(Role::Cause) && is_launchers && !message.contains(": line ") {
            sign = Sign::Fatal;
        }
        // AMReX names its backtrace after any signal, also after the one by which a launcher ends it.
        let is_terminated = |earlier: String| ["SIGTERM", "SIGINT"].contains(&earlier.trim());
        if message.starts_with("See Backtrace.") && context::earlier(line, labels).take(10).any(is_terminated) {
            sign = Sign::Echo;
        }
        Some(Self {
            sign,
            place,
            is_known,
            // MPICH gives the reason only some lines further on.
            may_follow: is_known_echo
                || matches!(role, Some(Role::LostPeer | Role::General))
                || role != Some(Role::Cause) && message.contains("Other MPI error"),
            is_exception,
            is_launchers,
            is_warning: harmless::is_error_called_warning(message),
            is_in_shutdown: false,
        })
    }

    /// After how many ordinary lines the job has survived it. `None` if no job does.
    pub(super) fn patience(&self) -> Option<usize> {
        match self.sign {
            Sign::Opening | Sign::Ended => None,
            Sign::Fatal if self.is_exception => Some(PATIENCE_AFTER_EXCEPTION),
            Sign::Fatal => None,
            Sign::Echo => Some(PATIENCE_IF_KNOWN),
            Sign::Error if self.is_known => Some(PATIENCE_IF_KNOWN),
            Sign::Error => Some(PATIENCE),
        }
    }
}
