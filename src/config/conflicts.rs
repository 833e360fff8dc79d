//! Options that contradict each other. Only the command line's count, as they may override a profile's.

use super::intent::{PlacementChoices, Sources};
use super::maps::{CpuMap, GpuMap};
use super::options::Options;
use super::profile::mistakes;
use super::resolve::Config;
use crate::model::{Code, Cores, CpuBind, Error, GpusPerRank, Hardware, JobExtent, Rank, Result, Scope, Warnings};

/// Refuses options that cannot both be followed.
pub(super) fn refuse(options: &Options, sources: &Sources) -> Result<()> {
    if let Some(name) = options.unset.iter().find(|&name| options.env.iter().any(|set| set.0 == *name)) {
        return Err(Error::Usage(format!("both --env and --unset name {}. Drop one", name.as_str())));
    }
    let sharing = &sources.user.sharing;
    if sharing.switch() == Some(true) && sharing.claim_memory.is_some() && sharing.claims_per_gpu.is_some() {
        return Err(Error::Usage("--claim-memory and --claims-per-gpu are two ways to share a GPU. Drop one".into()));
    }
    Ok(())
}

/// Warns of options that another one overrules, or that do nothing.
pub(crate) fn check(
    options: &Options,
    config: &Config,
    node: &Hardware,
    rank: &Rank,
    extent: JobExtent,
    warnings: &mut Warnings,
) {
    let placement = &options.choices.placement;
    for message in overruled(placement, node).into_iter().chain(without_effect(options, config)) {
        warnings.add(Code::OptionsConflict, Scope::Job, message);
    }
    // The lists of a program that starts workers name those, and not this job's ranks.
    if config.intent().workers.is_none() {
        let lists = [("--tool-ranks", options.tool.ranks.as_ref()), ("--cpu-ranks", placement.cpu_ranks.value())];
        for (option, list) in lists {
            if list.is_some_and(|list| list.goes_beyond(rank, extent)) {
                let size = rank.size.unwrap_or(0);
                let message = format!("{option} names ranks that the job, of size {size}, does not have. Correct it");
                warnings.add(Code::OptionsConflict, Scope::Job, message);
            }
        }
    }
    for mistake in options.mkdir.iter().filter_map(mistakes::of_directory) {
        warnings.add(Code::SuspectSetting, Scope::Job, mistake);
    }
}

/// The options that a table overrules.
fn overruled(typed: &PlacementChoices, node: &Hardware) -> Vec<&'static str> {
    let mut messages = Vec::new();
    if let (Some(CpuMap(map)), Some(&cores)) = (typed.cpu_map.value(), typed.cores.value())
        && map.iter().any(|cpus| cores != Cores::Count(node.core_count(cpus)))
    {
        messages.push("--cpu-map overrules --cores, which gives another count. Drop one");
    }
    if let (Some(GpuMap(map)), Some(&GpusPerRank::Count(each))) = (typed.gpu_map.value(), typed.gpus_per_rank.value())
        && map.iter().any(|gpus| !gpus.is_empty() && gpus.len() != each)
    {
        messages.push("--gpu-map and --gpus-per-rank give different counts. Drop one");
    }
    if typed.cpu_map.value().is_some() && typed.cpu_bind.value() == Some(&CpuBind::Keep) {
        messages.push("--cpu-map overrules --cpu-bind keep. Drop one");
    }
    messages
}

/// The options that adjust something which is not on. Whoever turned it off on purpose is not told.
fn without_effect(options: &Options, config: &Config) -> Vec<&'static str> {
    let typed = &options.choices;
    let all = config.sources.combined();
    let intent = config.intent();
    let mut messages = Vec::new();
    if intent.workers.is_none() {
        if options.tool.ranks.is_some() && config.settings.tool.command.is_none() {
            messages.push("--tool-ranks does nothing without a tool. Give --tool");
        }
        if !typed.placement.cpu_rank_cores.is_open() && !intent.placement.has_cpu_ranks() {
            messages.push("--cpu-rank-cores does nothing without CPU ranks. Give --cpu-ranks");
        }
    }
    let adjusts_claim = typed.sharing.claims_per_gpu.is_some() || typed.sharing.claim_timeout.is_some();
    if adjusts_claim && all.sharing.switch().is_none() {
        messages.push("--claims-per-gpu and --claim-timeout do nothing without --claim. Give it too");
    }
    if typed.watch.interval.is_some() && all.watch.switch().is_none() {
        messages.push("--watch-interval does nothing without --watch. Give it too");
    }
    let adjusts_stall_guard = typed.watch.stall_timeout.is_some() || typed.watch.on_stall.is_some();
    if adjusts_stall_guard && all.watch.stall_file.is_none() {
        messages.push("--stall-timeout and --on-stall do nothing without --stall-file. Give it too");
    }
    messages
}
