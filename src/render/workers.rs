//! Telling torchrun about the job, and having it start each worker through gpurun.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::placeholders::PlacedRank;
use super::{Context, gpu};
use crate::config::changes::Changes;
use crate::config::intent::Workers;
use crate::config::template::Placeholder;
use crate::model::LauncherKind;
use crate::program::entry::Starts;

/// torchrun starts each worker as `$PYTHON_EXEC -u SCRIPT`.
pub(crate) const PYTHON_EXEC: &str = "PYTHON_EXEC";
/// The options for each worker's gpurun, quoted as for a shell, and the PYTHON_EXEC that the user had.
pub(crate) const OPTIONS: &str = "GPURUN_MY_WORKER_OPTIONS";
pub(crate) const PYTHON: &str = "GPURUN_MY_WORKER_PYTHON";

pub(super) fn prepare(placed: &PlacedRank<'_>, changes: &mut Changes) {
    let Context { env, config, on_demand, .. } = placed.context;
    let (options, gpus_each) = match &config.intent().workers {
        Some(Workers::ThroughGpurun { options, gpus_each }) => (options, gpus_each),
        Some(Workers::Unseen) => return describe_job(placed, 1, changes),
        Some(Workers::AsTyped) | None => return,
    };
    describe_job(placed, *gpus_each, changes);
    if changes.is_set_by_user(PYTHON_EXEC) {
        return;
    }
    let Some(gpurun) = on_demand.own_executable() else { return };
    if !env.has(OPTIONS)
        && let Some(python) = changes.get(PYTHON_EXEC, env)
    {
        changes.set_for_placement(PYTHON, Some(python.into()));
    }
    // Only a NUL cannot be quoted, and no argument holds one.
    let quoted = shlex::bytes::try_join(options.iter().map(|word| word.as_bytes())).unwrap_or_default();
    changes.set_for_placement(OPTIONS, Some(OsString::from_vec(quoted)));
    changes.set_for_placement(PYTHON_EXEC, Some(gpurun.into()));
}

/// torchrun reads each option that its command line lacks from a `PET_*` variable. To it, each rank is a node.
fn describe_job(placed: &PlacedRank<'_>, gpus_each: usize, changes: &mut Changes) {
    let Context { env, node, rank, program, .. } = placed.context;
    if program.command.entry.starts == Some(Starts::TorchrunWorkers) {
        return;
    }
    let arguments = program.command.arguments();
    let size = placed.value(Placeholder::Size);
    let is_standalone =
        arguments.has(&["--standalone"]) || env.text("PET_STANDALONE").is_some_and(|it| it.trim() != "0");
    let is_alone = rank.launcher == LauncherKind::None || rank.is_independent || is_standalone;
    // Behind `bash -c` it may be a variable's name. An elastic job gives `LEAST:MOST`.
    let expanded = |text| Some(text).and_then(|it: &str| env.text(it.strip_prefix('$')?.trim_matches(['{', '}'])));
    let nodes =
        arguments.value(&["--nnodes", "--nnode"]).map(|it| expanded(it).unwrap_or(it)).or(env.text("PET_NNODES"));
    let spans_job = !is_alone && nodes.is_none_or(|nodes| nodes.rsplit(':').next().map(OsString::from) == size);
    let mut offer = |name: &str, value: Option<OsString>| {
        if value.is_some() && changes.get(name, env).is_none() {
            changes.set_for_placement(name, value);
        }
    };
    // A command that sets a GPU list of its own may leave torchrun fewer GPUs than the rank has.
    let seen = match program.script.plain_lists() {
        Some(lists) => gpu::under(lists, node, env).len(),
        None => placed.placement.gpus.len(),
    };
    let workers = seen / gpus_each;
    offer("PET_NPROC_PER_NODE", (workers > 0).then(|| workers.to_string().into()));
    if spans_job {
        offer("PET_NNODES", size);
        offer("PET_NODE_RANK", placed.value(Placeholder::Rank));
        let inherited_or = |name, ours| env.get(name).map(OsString::from).or_else(|| placed.value(ours));
        offer("PET_MASTER_ADDR", inherited_or("MASTER_ADDR", Placeholder::MasterAddr));
        offer("PET_MASTER_PORT", inherited_or("MASTER_PORT", Placeholder::MasterPort));
    }
}
