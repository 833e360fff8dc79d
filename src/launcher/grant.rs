//! The grant that this process's launcher made.

use super::{Process, View, mpibind, mvapich, of_kind, slurm};
use crate::model::{ByRank, CpuControl, CpuGrant, GpuGrant, GpuSharing, Grant, Node, Rank, Warnings};
use crate::render::exported::OuterPlacement;
use crate::render::gpu;

pub(crate) fn read_grant(rank: &Rank, process: &Process, node: &Node, warnings: &mut Warnings) -> Grant {
    let launcher = of_kind(process, rank.launcher);
    let view = View { process, node, rank };
    let visible = gpu::inherited(node, &process.env, warnings);
    let mut gpus = if !visible.is_empty() && slurm::gave_no_gpu(&process.env) {
        GpuGrant { must_be_hidden: true, on_node: Some(0), ..GpuGrant::default() }
    } else if rank.is_slot {
        GpuGrant { on_node: Some(visible.len()), visible, ..GpuGrant::default() }
    } else {
        launcher.gpus(&view, visible)
    };
    slurm::check_daemons_gpus(&view, &gpus, warnings);
    let mut cpus = launcher.cpus(&view);
    if rank.is_slot && cpus.control != CpuControl::Unknown {
        cpus = CpuGrant::pool(cpus.own, rank.local_size);
    }
    // MVAPICH's mapping applies under any launcher, and later than ours.
    if let Some(mapped) = mvapich::user_mapping(&view) {
        cpus = mapped;
    }
    if mpibind::has_placed(&view, &gpus) {
        cpus.control = CpuControl::Listed;
        gpus.mark_private(gpus.visible.len());
    }
    if rank.local_size == Some(1) {
        cpus.masks.get_or_insert_with(|| ByRank::repeat(cpus.own.clone(), 1));
        if gpus.sharing != GpuSharing::Unknown {
            gpus.sharing = GpuSharing::Common;
        }
    }
    let owns_devices = !launcher.traits().shares_devices || node.unreserved_cpus().is_subset(&cpus.step);
    let gpus_of_step = gpus.on_node.or_else(|| owns_devices.then(|| view.gpus_of_launch(&gpus)));
    let grant = Grant::new(cpus, gpus, gpus_of_step);
    match OuterPlacement::read(&process.env, rank, &process.cpus) {
        Some(outer) if rank.local_size != Some(1) => grant.narrowed_to_outer_placement(&outer.gpus, outer.gpus_of_step),
        _ => grant,
    }
}

/// Completes the grant of a rank that has not met the others.
pub(crate) fn complete_without_meeting(rank: &Rank, process: &Process, grant: &mut Grant) {
    if grant.gpus.may_be_own {
        of_kind(process, rank.launcher).find_out_if_list_is_own(&process.env, &mut grant.gpus);
    }
}
