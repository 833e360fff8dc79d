//! What the user is to hear of a command that sets a GPU list, or whose script was taken to pick its GPU by rank.

use super::Context;
use super::placeholders::PlacedRank;
use crate::config::changes::Changes;
use crate::model::{Code, GpuSet, Scope, Visibility, Warnings};
use crate::program::script::{GpuList, Sign};

pub(super) fn follow(placed: &PlacedRank<'_>, changes: &mut Changes, warnings: &mut Warnings) {
    let Context { program, grant, .. } = placed.context;
    let script = &program.script;
    if let Some(lists) = script.plain_lists().filter(|_| grant.claim.is_some()) {
        // The list may stand before only one of several commands, and the others must keep to the claim too.
        lists.iter().for_each(|list| changes.set_for_placement(list.variable, list.value.clone()));
    }
    let firm = script.firm_list();
    if let Some(list) = firm.or(script.lists.first())
        && may_leave_own_gpus(placed)
    {
        warnings.add(Code::GpuOverridden, Scope::Rank, overridden(placed.context, list));
    }
    if let Some(sign) = script.sign.as_ref().filter(|_| firm.is_none())
        && let Some(visibility) = script.visibility()
        && placed.placement.seen(&grant.gpus).len() > placed.placement.gpus.len()
    {
        warnings.announce(Code::PicksByRank, guessed(sign, visibility));
    }
}

/// Whether a list of the command's own could name a GPU that is not the rank's.
fn may_leave_own_gpus(PlacedRank { context, placement, .. }: &PlacedRank<'_>) -> bool {
    let Context { program, node, rank, grant, mps_directories, .. } = context;
    let own: GpuSet = placement.gpus.iter().copied().collect();
    if own.is_empty() || node.accessible_gpus().len() < 2 {
        return false;
    }
    if grant.claim.is_none() {
        return !rank.is_alone() || own != grant.gpus.set();
    }
    // Under a daemon of gpurun's, an index counts among the daemon's GPUs.
    let named = program.script.plain_lists().filter(|_| mps_directories.is_empty());
    named.is_none_or(|lists| super::gpu::under(lists, node, context.env) != own)
}

fn overridden(Context { grant, config, .. }: &Context<'_>, list: &GpuList) -> String {
    let GpuList { variable, place, .. } = list;
    let verb = match (list.is_firm, &list.value) {
        (true, Some(_)) => "sets",
        (true, None) => "removes",
        (false, Some(_)) => "may set",
        (false, None) => "may remove",
    };
    let outcome = match (&grant.claim, config.intent().placement.visible) {
        (Some(_), _) => "so the task may take a GPU that it has not claimed",
        (None, Visibility::Keep) => {
            "so gpurun does not set the visible GPUs itself, and ranks may share a GPU or run far from their GPU"
        }
        (None, _) => "so ranks may share a GPU or be far from theirs",
    };
    let is_kept_for_it = grant.claim.is_none() && config.intent().placement.visible == Visibility::Keep;
    let otherwise = if is_kept_for_it { ". If that line never runs, give --visible own" } else { "" };
    format!(
        "{place} {verb} {variable} after gpurun has run, {outcome}. Remove that setting, and let gpurun choose the \
         GPU{otherwise}"
    )
}

fn guessed(Sign { place, .. }: &Sign, visibility: Visibility) -> String {
    let visibility: &str = visibility.into();
    format!(
        "{place} appears to choose its GPU from the rank number, so gpurun made all GPUs visible to every rank (as \
         with --visible {visibility}). If the program in fact always uses device 0, all ranks will share one GPU; in \
         that case use --visible own"
    )
}
