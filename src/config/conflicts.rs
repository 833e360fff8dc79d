//! Warnings about options that contradict each other. Only the command line's count, as they may override a profile's.

use std::path::{Component, Path};

use super::maps::{CpuMap, GpuMap};
use super::options::Options;
use super::placement::PlacementOptions;
use super::profile::mistakes;
use super::resolve::Config;
use super::template::Template;
use crate::model::{Code, Cores, CpuBind, GpusPerRank, Hardware, Rank, Scope, Warnings};

/// `is_preview` says that `rank`'s job is only one node of the real one.
pub(crate) fn check(
    options: &Options,
    config: &Config,
    node: &Hardware,
    (rank, is_preview): (&Rank, bool),
    warnings: &mut Warnings,
) {
    let (PlacementOptions { cores, gpus_per_rank, cpu_bind, cpu_map, gpu_map, cpu_ranks, .. }, all) =
        (&options.placement, &config.placement);
    let other_cores =
        |(CpuMap(map), cores): (&CpuMap, Cores)| map.iter().any(|cpus| cores != Cores::Count(node.core_count(cpus)));
    let other_gpus = |(GpuMap(map), each): (&GpuMap, GpusPerRank)| {
        each != GpusPerRank::All && map.iter().any(|gpus| !gpus.is_empty() && each != GpusPerRank::Count(gpus.len()))
    };
    let is_for_claims = options.placement.claims_per_gpu.is_some() || options.placement.claim_timeout.is_some();
    let conflicts = [
        (
            cpu_map.as_ref().zip(*cores).is_some_and(other_cores),
            "--cpu-map overrules --cores, which gives another count. Drop one",
        ),
        (
            gpu_map.as_ref().zip(*gpus_per_rank).is_some_and(other_gpus),
            "--gpu-map and --gpus-per-rank give different counts. Drop one",
        ),
        (cpu_map.is_some() && *cpu_bind == Some(CpuBind::Keep), "--cpu-map overrules --cpu-bind keep. Drop one"),
        (
            options.tool.ranks.is_some() && config.tool.command.is_none() && config.workers.is_none(),
            "--tool-ranks does nothing without a tool. Give --tool",
        ),
        (
            options.placement.cpu_rank_cores.is_some() && !all.has_cpu_ranks() && config.workers.is_none(),
            "--cpu-rank-cores does nothing without CPU ranks. Give --cpu-ranks",
        ),
        (
            is_for_claims && all.claim.is_none() && !all.claims(),
            "--claims-per-gpu and --claim-timeout do nothing without --claim. Give it too",
        ),
        (
            options.placement.watch_interval.is_some() && all.watch.is_none() && !all.watches(),
            "--watch-interval does nothing without --watch. Give it too",
        ),
        (
            (options.placement.stall_timeout.is_some() || options.placement.on_stall.is_some())
                && all.stall_file.is_none(),
            "--stall-timeout and --on-stall do nothing without --stall-file. Give it too",
        ),
        (
            all.watch_log.as_ref().zip(all.stall_file.as_ref()).is_some_and(|(log, stall)| lies_in(log, stall)),
            "--watch-log writes into --stall-file, so no stall would be noticed. Put the log elsewhere",
        ),
    ];
    for (_, message) in conflicts.into_iter().filter(|&(holds, _)| holds) {
        warnings.add(Code::OptionsConflict, Scope::Job, message);
    }
    for (option, list) in [("--tool-ranks", &options.tool.ranks), ("--cpu-ranks", cpu_ranks)] {
        if config.workers.is_none() && list.as_ref().is_some_and(|list| list.goes_beyond(rank, is_preview)) {
            let message = format!(
                "{option} names ranks that the job, of size {}, does not have. Correct it",
                rank.size.unwrap_or(0)
            );
            warnings.add(Code::OptionsConflict, Scope::Job, message);
        }
    }
    for mistake in options.mkdir.iter().filter_map(mistakes::of_directory) {
        warnings.add(Code::SuspectSetting, Scope::Job, mistake);
    }
}

/// Whether a path is, by its spelling, `outer` or something inside that.
fn lies_in(path: &Template, outer: &Template) -> bool {
    let (path, outer) = (path.to_string(), outer.to_string());
    let is_named = |part: &Component<'_>| *part != Component::CurDir;
    let [path, outer] = [&path, &outer].map(|it| Path::new(it).components().filter(is_named).collect::<Vec<_>>());
    path.starts_with(&outer) && matches!(path.get(outer.len()), None | Some(Component::Normal(_)))
}
