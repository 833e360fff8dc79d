//! Exchanging grants and requests with the node's other ranks, where this rank's own do not suffice.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Exchange;
use crate::config::placement::PlacementOptions;
use crate::model::{
    ByRank, Code, CpuControl, CpuGrant, CpuSet, GlobalRank, GpuGrant, GpuIndex, GpuReport, GpuSharing, GpusPerRank,
    Grant, Grants, LocalRank, Meet, Node, Rank, RankList, Request, Result, Scope, VisibleGpu, Warnings,
};
use crate::peers::MeetingError;
use crate::pipeline::{Job, Setup};
use crate::{launcher, plan};

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(5);

pub(super) fn time_limit(options: &PlacementOptions) -> Duration {
    options.meet_timeout.map_or(DEFAULT_TIME_LIMIT, |seconds| seconds.0)
}

/// What a rank tells the others: all that the planner would otherwise take from its own view.
#[derive(Serialize, Deserialize)]
struct Message {
    request: Request,
    global: Option<GlobalRank>,
    mask: CpuSet,
    step: CpuSet,
    reserved: CpuSet,
    control: CpuControl,
    cores_per_task: Option<usize>,
    gpus: Vec<GpuReport>,
    sharing: GpuSharing,
    may_be_own: bool,
    gpus_per_task: Option<usize>,
    gpus_on_node: Option<usize>,
}

type Outcome = (Grants, ByRank<Request>, Option<ByRank<GlobalRank>>);

/// The grants and requests to plan from, and the ranks' numbers in the job. After a meeting, `setup`'s node also has what the others know of their GPUs.
pub(super) fn meet(
    setup: &mut Setup,
    rank: &Rank,
    mut grant: Grant,
    one_numa: bool,
    exchange: Exchange<'_>,
    warnings: &mut Warnings,
) -> Result<Outcome> {
    let (options, process) = (&setup.config.placement, &setup.process);
    let needs_globals = options.indexes_list.is_some() && setup.program.known.gpus.goes_by_global_rank();
    let globals = match &setup.job {
        _ if options.cpu_ranks.is_none() && !needs_globals => None,
        Job::Launched(_) => launcher::global_ranks(rank, process),
        Job::Previewed(_) => Some((0..rank.local_size.unwrap_or(0)).map(GlobalRank).collect()),
    };
    let mut requests = options.requests(rank, &grant.gpus, one_numa, globals.as_ref())?;
    let me = LocalRank(rank.local.0 % requests.len());
    if rank.local_size == Some(1) || rank.is_independent || grant.is_nested {
        return Ok((Grants::Own(Box::new(grant)), requests, globals));
    }

    // Only a meeting can tell this rank which of its neighbours are CPU ranks.
    let has_unknown_cpu_ranks = requests[me].is_cpu_rank() && options.gpus_per_rank == Some(GpusPerRank::Count(0))
        || globals.is_none() && matches!(options.cpu_ranks, Some(RankList::Global(_) | RankList::Last(_)));
    let mode = options.meet.unwrap_or_default();
    let is_asked = mode == Meet::Always || mode == Meet::Auto && has_unknown_cpu_ranks;
    let is_needed = || {
        launcher::has_several_programs(rank, process)
            || needs_globals && globals.is_none()
            || plan::needs_other_grants(&setup.node, &grant, &requests[me])
    };
    if is_asked || mode == Meet::Auto && is_needed() {
        let limit = time_limit(options);
        let message_of = |local| Message::new(&setup.node, (local, rank.global), &grant, &requests[local]);
        let messages = match setup.job {
            Job::Launched(_) => message_of(me).exchange(|text| exchange(rank, process, text, limit)),
            Job::Previewed(_) => Ok(requests.ids().map(message_of).collect()),
        };
        match messages {
            Ok(messages) => {
                let (node, grants, requests) = join(&setup.node, me, grant, &messages);
                setup.node = node;
                let globals = globals.or_else(|| messages.iter().map(|message| message.global).collect());
                return Ok((plan::reconciled(&setup.node, grants, &requests, me), requests, globals));
            }
            Err(error) if is_asked => {
                let message = format!(
                    "this node's ranks could not meet, as {error}. Each plans alone, and they may collide. Start every \
                     rank through gpurun with --meet always, or raise --meet-timeout"
                );
                warnings.add(Code::PeersAbsent, Scope::Rank, message);
            }
            Err(_) => {}
        }
    }

    launcher::complete_without_meeting(rank, process, &mut grant);
    if has_unknown_cpu_ranks && requests[me].is_cpu_rank() {
        // Keep the inherited mask: the others share out the pool as if this rank had a GPU, so no core is known to be free.
        requests = requests.map(|request| Request { keeps_cpus: true, ..request.clone() });
    }
    Ok((Grants::Own(Box::new(grant)), requests, globals))
}

impl Message {
    fn new(
        node: &Node,
        (me, global): (LocalRank, Option<GlobalRank>),
        Grant { cpus, gpus, .. }: &Grant,
        request: &Request,
    ) -> Self {
        Self {
            request: request.clone(),
            global,
            mask: cpus.expected(me).clone(),
            step: cpus.step.clone(),
            reserved: node.reserved.clone(),
            control: cpus.control,
            cores_per_task: cpus.per_task,
            gpus: gpus.visible.iter().map(|visible| node.report(visible.gpu)).collect(),
            sharing: gpus.sharing,
            may_be_own: gpus.may_be_own,
            gpus_per_task: gpus.per_task,
            gpus_on_node: gpus.on_node,
        }
    }

    fn exchange(
        &self,
        send: impl Fn(&str) -> std::result::Result<ByRank<String>, MeetingError>,
    ) -> std::result::Result<ByRank<Self>, MeetingError> {
        let texts = send(&serde_json::to_string(self).map_err(|_| MeetingError::Unreadable)?)?;
        texts.iter().map(|text| serde_json::from_str(text).map_err(|_| MeetingError::Unreadable)).collect()
    }
}

/// The node, the grants and the requests that `messages` describe, with the GPUs numbered as this rank numbers them.
fn join(node: &Node, me: LocalRank, own: Grant, messages: &ByRank<Message>) -> (Node, ByRank<Grant>, ByRank<Request>) {
    let reserved = CpuSet::union(messages.iter().map(|message| &message.reserved));
    let (node, indices) = node.joined(reserved, &messages.iter().flat_map(|message| &message.gpus).collect::<Vec<_>>());
    let mut indices = indices.into_iter();
    let grant_and_request = |message: &Message| {
        let here: Vec<_> = indices.by_ref().take(message.gpus.len()).collect();
        let renumbered = |&listed: &GpuIndex| {
            message.gpus.iter().position(|it| it.index == listed).map_or(listed, |place| here[place])
        };
        let listed_gpus = message.request.listed_gpus.as_ref().map(|listed| listed.iter().map(renumbered).collect());
        let cpus = CpuGrant {
            own: message.mask.clone(),
            masks: None,
            step: message.step.clone(),
            control: message.control,
            per_task: message.cores_per_task,
        };
        let gpus = GpuGrant {
            visible: here.iter().map(|&gpu| VisibleGpu { gpu, name: String::new() }).collect(),
            sharing: message.sharing,
            may_be_own: message.may_be_own,
            per_task: message.gpus_per_task,
            on_node: message.gpus_on_node,
            ..GpuGrant::default()
        };
        (Grant::new(cpus, gpus, None), Request { listed_gpus, ..message.request.clone() })
    };
    let (mut grants, requests): (Vec<_>, Vec<_>) = messages.iter().map(grant_and_request).unzip();
    grants[me.0] = own;
    (node, grants.into(), requests.into())
}
