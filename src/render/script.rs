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
    if let Some(list) = script.lists.first() {
        if may_leave_own_gpus(placed) {
            warnings.add(Code::GpuOverridden, Scope::Rank, overridden(placed.context, list));
        }
    } else if let Some(sign) = &script.sign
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

fn overridden(Context { grant, config, .. }: &Context<'_>, GpuList { variable, value, place }: &GpuList) -> String {
    let verb = if value.is_some() { "sets" } else { "removes" };
    let outcome = match (&grant.claim, config.intent().placement.visible) {
        (Some(_), _) => "so the task may take a GPU that it has not claimed",
        (None, Visibility::Keep) => "so gpurun leaves the list alone, and ranks may share a GPU or be far from theirs",
        (None, _) => "so the rank may not take the GPU that its cores and NIC were chosen for",
    };
    format!("{place} {verb} {variable} after gpurun, {outcome}. Drop that, and let gpurun choose the GPU")
}

fn guessed(Sign { place, .. }: &Sign, visibility: Visibility) -> String {
    let visibility: &str = visibility.into();
    format!(
        "{place} seems to pick its GPU by rank, so each rank sees all GPUs, as under --visible {visibility}. If the \
         program takes device 0 instead, give --visible own"
    )
}
