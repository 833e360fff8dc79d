//! Variables by which programs learn their rank or choose among the GPUs that they see.

use super::Context;
use super::placeholders::PlacedRank;
use crate::config::changes::Changes;
use crate::model::{Code, DeviceVariable, Environment, LauncherKind, Scope, Warnings};

const LOCAL_RANK: &str = "LOCAL_RANK";
/// What `--with pytorch` writes.
const TORCH_RANK: [&str; 6] = ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"];

pub(super) fn follow(placed: &PlacedRank<'_>, changes: &mut Changes, warnings: &mut Warnings) {
    keep_foreign_rank(placed.context, changes, warnings);
    let Context { env, rank, .. } = placed.context;
    let devices = placed.devices();
    if placed.placement.shown.is_some() {
        correct_default_devices(env, &devices, changes, warnings);
    }
    let variable = rank
        .device_variable
        .or_else(|| is_from_pyxis(placed, changes).then_some((LOCAL_RANK, DeviceVariable::Rewrite)));
    let (Some((name, treatment)), Some(device)) = (variable, devices.first()) else { return };
    let device = device.to_string();
    if let Some(given) = placed.context.program.command.arguments().value(&["--local-rank"]).filter(|&it| it != device)
    {
        let message = format!(
            "the program was started with --local-rank={given}, but it will see this rank's GPU as device {device}, \
             and gpurun does not rewrite arguments. Make the program read the {name} variable instead \
             (torch.distributed.launch: --use-env), or remove --visible"
        );
        warnings.add(Code::DeviceStale, Scope::Rank, message);
    }
    if treatment == DeviceVariable::Rewrite {
        if env.text(name) != Some(&device) {
            changes.set_for_placement(name, Some(device.into()));
        }
    } else if placed.placement.local_rank.to_string() != device {
        let message = format!(
            "programs usually choose their GPU from {name}, but gpurun cannot change that variable because {} depends \
             on it. Local rank {} should use device {device}, so it may select the wrong GPU. Remove --visible, and \
             run at most one rank per GPU",
            rank.launcher, placed.placement.local_rank
        );
        warnings.add(Code::DeviceStale, Scope::Rank, message);
    }
}

/// Pyxis exports Slurm's local rank as LOCAL_RANK in an image that sets PYTORCH_VERSION, and programs take it for a device.
fn is_from_pyxis(PlacedRank { context, placement, .. }: &PlacedRank<'_>, changes: &Changes) -> bool {
    let is_local_rank = |text: &str| text.parse() == Ok(placement.local_rank);
    placement.shown.is_some()
        && context.env.has("PYTORCH_VERSION")
        && context.env.text(LOCAL_RANK).is_some_and(is_local_rank)
        && !changes.has(LOCAL_RANK)
}

/// Corrects an inherited default device, which counts within the inherited GPU list and not within the new one.
fn correct_default_devices(env: &Environment, devices: &[usize], changes: &mut Changes, warnings: &mut Warnings) {
    for name in ["OMP_DEFAULT_DEVICE", "ACC_DEVICE_NUM"] {
        let (Some(Ok(index)), Some(own)) = (env.text(name).map(str::parse), devices.first()) else { continue };
        if !devices.contains(&index) && !changes.has(name) {
            changes.set_for_placement(name, Some(own.to_string().into()));
            let message = format!("{name}={index} is not this rank's GPU, so it was changed to {own}. Unset it");
            warnings.add(Code::DeviceStale, Scope::Rank, message);
        }
    }
}

/// A process that seems to be alone on its node, yet has a rank in a job of another size, was started by a launcher that
/// gpurun does not know.
fn keep_foreign_rank(Context { env, rank, .. }: &Context<'_>, changes: &mut Changes, warnings: &mut Warnings) {
    if !changes.has("RANK") || changes.is_set_by_user("RANK") || rank.local_size != Some(1) {
        return;
    }
    let differs = |name, ours: Option<usize>| env.filled(name).is_some_and(|theirs| theirs.parse().ok() != ours);
    let has_other_rank = rank.launcher == LauncherKind::None && differs("RANK", Some(0));
    if has_other_rank || env.has("RANK") && differs("WORLD_SIZE", rank.size) {
        for name in TORCH_RANK {
            changes.keep_inherited(name);
        }
        let message = "RANK comes from a launcher that gpurun does not know, so it was kept, and each process is placed as \
                       if it were alone. Give --local-rank and --local-size, or describe the launcher in a profile";
        warnings.add(Code::RankForeign, Scope::Rank, message);
    }
}
