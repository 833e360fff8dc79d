//! Flux's job shell.

use std::io::ErrorKind;
use std::process::Command;
use std::time::Duration;

use serde::Deserialize;

use super::{Launcher, Traits, View, pmi};
use crate::model::variables::CUDA;
use crate::model::{
    CpuGrant, Environment, GlobalRank, GpuGrant, GpuSet, Id, IdSet, LauncherKind, LocalRank, Result, Size, VisibleGpu,
};
use crate::os::child;

const BROKER_TIME_LIMIT: Duration = Duration::from_secs(5);

const JOB_WITHOUT_GPUS: &str = "-1";

pub(crate) struct Flux;

impl Launcher for Flux {
    fn traits(&self) -> &'static Traits {
        &Traits {
            kind: LauncherKind::Flux,
            daemons: &["flux-shell", "lt-flux-shell"],
            local_rank: &["FLUX_TASK_LOCAL_ID"],
            rank: &["FLUX_TASK_RANK"],
            size: &["FLUX_JOB_SIZE"],
            nodes: &["FLUX_JOB_NNODES"],
            shares_devices: true,
            ..Traits::PLAIN
        }
    }

    /// Flux has no variable for this and spreads tasks unevenly, so a job of several nodes asks the shell's PMI server.
    fn local_size(&self, env: &Environment, global: Option<GlobalRank>) -> Result<Option<usize>> {
        if env.text("FLUX_JOB_NNODES") == Some("1") {
            return Ok(env.parse::<Size<LocalRank>>("FLUX_JOB_SIZE")?.map(Size::get));
        }
        let socket = env.text("PMI_FD").and_then(|fd| fd.parse().ok());
        let (Some(socket), Some(global), Some(size)) = (socket, global, self.size(env, None)?) else { return Ok(None) };
        let mapping = pmi::get(socket, "PMI_process_mapping")?;
        Ok(mapping.and_then(|it| pmi::ranks_beside(&it, global.0, size)).filter(|&count| count <= LocalRank::LIMIT))
    }

    fn hosts(&self, env: &Environment) -> Option<String> {
        let answer = flux(&["hostlist", env.text("FLUX_JOB_ID")?]).ok()?;
        Some(str::from_utf8(&answer).ok()?.trim().into())
    }

    /// Flux gives a job on a shared node exactly the cores that its tasks asked for.
    fn cpus(&self, view: &View<'_>) -> CpuGrant {
        let grant = view.pool_if_unbound();
        let is_whole_node = view.node.unreserved_cpus().is_subset(&grant.step);
        let ranks = if is_whole_node { None } else { view.rank.local_size };
        CpuGrant { per_task: ranks.map(|ranks| view.node.core_count(&grant.step) / ranks), ..grant }
    }

    /// Marks a list shorter than the node's as possibly the task's own, since no variable tells that from the job's.
    fn gpus(&self, view: &View<'_>, visible: Vec<VisibleGpu>) -> GpuGrant {
        let is_short = visible.len() < view.node.gpus.len();
        let may_be_own = is_short && view.rank.local_size != Some(1) && view.env().text(CUDA) != Some(JOB_WITHOUT_GPUS);
        // Only --gpus-per-task makes a job's list shorter than the node's.
        let per_task = if is_short { view.rank.local_size.map(|ranks| visible.len() / ranks) } else { None };
        GpuGrant { visible, may_be_own, per_task, ..GpuGrant::default() }
    }

    fn find_out_if_list_is_own(&self, env: &Environment, gpus: &mut GpuGrant) {
        let listed = env.text(CUDA).and_then(|list| list.parse::<GpuSet>().ok());
        // A list of one GPU leaves nothing to choose, and Flux itself writes only CUDA's variable.
        let is_the_jobs = match listed {
            Some(listed) if gpus.visible.len() > 1 => gpus_of_job(env).map(|granted| granted == listed),
            _ => Ok(false),
        };
        match is_the_jobs {
            Ok(true) => {}
            Ok(false) => gpus.mark_private(gpus.visible.len()),
            Err(remedy) => gpus.mark_unknown(&remedy),
        }
    }
}

/// The job's GPUs on this node, from its resource set (Flux RFC 20). An error says what the user can do.
fn gpus_of_job(env: &Environment) -> std::result::Result<GpuSet, String> {
    #[derive(Deserialize)]
    struct Resources {
        execution: Execution,
    }
    #[derive(Deserialize)]
    struct Execution {
        #[serde(rename = "R_lite")]
        nodes: Vec<Nodes>,
    }
    #[derive(Deserialize)]
    struct Nodes {
        rank: IdSet<GlobalRank>,
        children: Children,
    }
    #[derive(Deserialize)]
    struct Children {
        gpu: Option<GpuSet>,
    }

    let job = env.text("FLUX_JOB_ID").unwrap_or_default();
    let resources = flux(&["job", "info", job, "R"])?;
    let broker = flux(&["getattr", "rank"])?;
    let gpus = || {
        let (resources, broker): (Resources, _) =
            (serde_json::from_slice(&resources).ok()?, serde_json::from_slice(&broker).ok()?);
        resources.execution.nodes.into_iter().find(|nodes| nodes.rank.contains(broker))?.children.gpu
    };
    gpus().ok_or_else(|| format!("Check that `flux job info {job} R` lists this node's GPUs"))
}

/// What `flux` prints. An error says what the user can do.
fn flux(arguments: &[&str]) -> std::result::Result<Vec<u8>, String> {
    match child::ask(Command::new("flux").args(arguments), BROKER_TIME_LIMIT) {
        Ok(answer) if answer.status.success() => Ok(answer.stdout),
        Ok(answer) => Err(format!("Find out why `flux {}` fails ({:.200})", arguments.join(" "), answer.complaint())),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Err("Put flux on PATH".into()),
        Err(cause) => Err(format!("Find out why `flux {}` gave no answer ({cause})", arguments.join(" "))),
    }
}
