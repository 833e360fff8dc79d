//! Which of the known messages in a log have to do with its failure. Advice about any other would mislead.

use super::first::{Level, Outcome, is_time_limit};
use super::scan::Found;
use super::survival::PATIENCE_IF_KNOWN;
use crate::config::profile::symptom::Role;

/// Within how many lines the failure must come after a warning, to be its result.
const AFTER_WARNING: usize = 50;
/// If nothing failed, a warning draws advice only if the log ends this soon after it. It is then what the user is asking about.
const ENDS_AFTER_WARNING: usize = 10;

/// The role in which a message is reported, in view of the first failure. `None` if it is left out.
pub(super) fn role(stated: Role, found: &Found<'_>, outcome: Option<&Outcome<'_>>) -> Option<Role> {
    let is_warning = found.level == Level::Warning || stated == Role::Warning;
    let Some(outcome) = outcome else {
        let patience = if is_warning || found.level != Level::Error { ENDS_AFTER_WARNING } else { PATIENCE_IF_KNOWN };
        let has_gone_on = found.alarms.were_survived(found.end_of_file, patience);
        return if has_gone_on || found.is_after_success || found.is_before_success {
            None
        } else {
            Some(plain(stated))
        };
    };

    let is_in_its_file = found.last.file == outcome.at.file;
    let failed_at = if is_in_its_file { outcome.at.line } else { found.end_of_file };
    // A message that recurs until the failure may belong to it, unless it is a warning.
    let is_part_of_failure =
        is_in_its_file && failed_at <= if is_warning { found.alarms.first } else { found.alarms.last };
    let patience = if is_warning { AFTER_WARNING } else { PATIENCE_IF_KNOWN };
    let is_past_stall = found.level == Level::Stall && !outcome.is_stall;
    let was_survived = !is_part_of_failure
        && (is_past_stall || found.alarms.were_survived(failed_at.max(found.alarms.last), patience));
    // Whatever the ranks print while gpurun ends them is its doing.
    let is_from_abort = outcome.aborted_at.is_some_and(|at| at.file == found.first.file && at.line < found.first.line);
    match stated {
        _ if was_survived || is_from_abort => None,
        Role::Warning => None,
        Role::General if is_warning => None,
        Role::LostPeer | Role::General if outcome.explains_lost_peers => Some(Role::Follows),
        _ if outcome.explains_time_limit && is_time_limit(&found.quotation) => Some(Role::Follows),
        // Their advice is about a network that has never worked.
        Role::LostPeer if found.is_after_success => Some(Role::Follows),
        _ => Some(plain(stated)),
    }
}

/// One of the three roles that a finding can have.
fn plain(stated: Role) -> Role {
    match stated {
        Role::Cause | Role::LostPeer => Role::Cause,
        Role::General | Role::Warning => Role::General,
        Role::Follows => Role::Follows,
    }
}
