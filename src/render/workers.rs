//! Telling torchrun about the job, and having it start each worker through gpurun.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::Context;
use super::placeholders::PlacedRank;
use crate::config::changes::Changes;
use crate::config::template::Placeholder;
use crate::config::workers::Workers;
use crate::model::LauncherKind;

/// torchrun starts each worker as `$PYTHON_EXEC -u SCRIPT`.
pub(crate) const PYTHON_EXEC: &str = "PYTHON_EXEC";
/// The options for each worker's gpurun, quoted as for a shell, and the PYTHON_EXEC that the user had.
pub(crate) const OPTIONS: &str = "GPURUN_MY_WORKER_OPTIONS";
pub(crate) const PYTHON: &str = "GPURUN_MY_WORKER_PYTHON";

pub(super) fn prepare(placed: &PlacedRank<'_>, changes: &mut Changes) {
    let Context { env, config, on_demand, .. } = placed.context;
    let (options, gpus_each) = match &config.workers {
        Some(Workers::ThroughGpurun { options, gpus_each }) => (options, gpus_each),
        Some(Workers::Unseen) => return describe_job(placed, 1, changes),
        Some(Workers::AsTyped) | None => return,
    };
    describe_job(placed, *gpus_each, changes);
    let Some(gpurun) = on_demand.own_executable().filter(|_| !changes.is_set_by_user(PYTHON_EXEC)) else { return };
    if let Some(python) = changes.get(PYTHON_EXEC, env).filter(|_| !env.has(OPTIONS)) {
        changes.set_for_placement(PYTHON, Some(python.into()));
    }
    // Only a NUL cannot be quoted, and no argument holds one.
    let quoted = shlex::bytes::try_join(options.iter().map(|word| word.as_bytes())).unwrap_or_default();
    changes.set_for_placement(OPTIONS, Some(OsString::from_vec(quoted)));
    changes.set_for_placement(PYTHON_EXEC, Some(gpurun.into()));
}

/// torchrun reads each option that its command line lacks from a `PET_*` variable. To it, each rank is a node.
fn describe_job(placed: &PlacedRank<'_>, gpus_each: usize, changes: &mut Changes) {
    let Context { env, rank, command, program_names, .. } = placed.context;
    // accelerate has options of its own for all of this, and would hand these to torchrun beside them.
    if program_names.contains(&"accelerate") {
        return;
    }
    let words: Vec<_> = command.iter().filter_map(|word| word.to_str()).flat_map(|word| word.splitn(2, '=')).collect();
    let given_nodes = words.iter().position(|&word| word == "--nnodes").and_then(|place| words.get(place + 1).copied());
    let size = placed.value(Placeholder::Size);
    let is_alone = rank.launcher == LauncherKind::None
        || rank.is_independent
        || env.has("PET_STANDALONE")
        || words.contains(&"--standalone");
    let spans_job = !is_alone && given_nodes.or(env.text("PET_NNODES")).is_none_or(|nodes| Some(nodes.into()) == size);
    let mut offer = |name: &str, value: Option<OsString>| {
        if value.is_some() && changes.get(name, env).is_none() {
            changes.set_for_placement(name, value);
        }
    };
    let workers = placed.placement.gpus.len() / gpus_each;
    offer("PET_NPROC_PER_NODE", (workers > 0).then(|| workers.to_string().into()));
    if spans_job {
        offer("PET_NNODES", size);
        offer("PET_NODE_RANK", placed.value(Placeholder::Rank));
        let inherited_or = |name, ours| env.get(name).map(OsString::from).or_else(|| placed.value(ours));
        offer("PET_MASTER_ADDR", inherited_or("MASTER_ADDR", Placeholder::MasterAddr));
        offer("PET_MASTER_PORT", inherited_or("MASTER_PORT", Placeholder::MasterPort));
    }
}
