//! What gpurun assumed of a program that it does not know, and what to give if that is wrong.

use crate::config::intent::Fit;
use crate::model::text::count;
use crate::model::{GpuSharing, Visibility};
use crate::pipeline::Launch;
use crate::program::script::{GpuChoice, Sign};

/// `None` where nothing rests on an assumption. A script that was taken to pick by rank draws a note instead.
pub(super) fn of(launch: &Launch) -> Option<String> {
    let Launch { setup, rank, grant, sizing, plan, .. } = launch;
    let (program, intent) = (&setup.program.known, setup.config.intent());
    let (name, script) = (&program.commands().last()?.name, &program.script);
    let granted = grant.gpus.visible.len();
    if sizing.keeps_gpus && script.lists.is_empty() {
        return Some(format!(
            "{name} is assumed to use all {granted} GPUs, or to start workers. If it needs only one GPU and \
             the cores beside that, give --gpus-per-rank 1"
        ));
    }

    let placement = &intent.placement;
    let is_open = program.is_unknown() && placement.fit == Fit::ToProgram && intent.workers.is_none();
    let sees_own_by_default = placement.visible == Visibility::Own && !placement.is_visible_asked();
    let is_narrowed = grant.gpus.sharing == GpuSharing::Common && (1..granted).contains(&plan.mine().gpus.len());
    if !is_open || !sees_own_by_default || !is_narrowed || rank.is_alone() {
        return None;
    }
    if let Some(place) = &script.starts_workers {
        return Some(format!(
            "{name} starts workers ({place}), so each task has an equal share of the GPUs. If each is to have \
             only one, give --gpus-per-rank 1"
        ));
    }
    let evidence = match &script.sign {
        Some(Sign { choice: GpuChoice::DeviceZero, place }) => format!(" (as {place} suggests)"),
        _ if script.files_read > 0 => {
            format!(" (gpurun read {}, and saw no GPU chosen there)", count(script.files_read, "file"))
        }
        _ if script.is_script => " (no file of it was read)".into(),
        _ => String::new(),
    };
    Some(format!(
        "{name} is assumed to take device 0{evidence}, so each rank sees only its own GPU. If it picks its GPU by local \
         rank, give --visible all"
    ))
}
