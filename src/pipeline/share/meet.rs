//! Exchanging grants and requests with the node's other ranks, where this rank's own do not suffice.

use serde::{Deserialize, Serialize};

use super::{Settled, Share, Stage};
use crate::config::intent::MeetSpec;
use crate::config::requests::Requests;
use crate::model::{
    ByRank, Code, CpuControl, CpuGrant, CpuSet, GlobalRank, GpuGrant, GpuIndex, GpuReport, GpuSet, GpuSharing,
    GpusPerRank, Grant, Grants, LocalRank, Meet, Node, RankList, Request, Scope, VisibleGpu, Warnings,
};
use crate::pipeline::Setup;
use crate::pipeline::surroundings::Messages;
use crate::{launcher, plan};

/// What a rank tells the others: all that the planner would otherwise take from its own view.
#[derive(Serialize, Deserialize)]
pub(crate) struct Message {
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

impl Stage<'_> {
    /// This rank's share of what the launcher granted the node's ranks. `globals` are their numbers in the job.
    pub(super) fn meet(
        self,
        spec: &MeetSpec,
        mut grant: Grant,
        Requests { sizing, by_rank: mut requests }: Requests,
        globals: Option<ByRank<GlobalRank>>,
        warnings: &mut Warnings,
    ) -> Settled {
        let Self { setup, rank, surroundings } = self;
        let Setup { config, process, node, .. } = setup;
        let alone = |grant, requests, globals| Share {
            rank: rank.clone(),
            grants: Grants::Own(Box::new(grant)),
            requests,
            globals,
        };
        if rank.local_size == Some(1) || rank.is_independent || grant.is_nested {
            return Settled { shares: vec![alone(grant, requests, globals)], sizing, joined_node: None };
        }

        // Only a meeting can tell this rank which of its neighbours are CPU ranks.
        let me = LocalRank(rank.local.0 % requests.len());
        let is_program_without_gpus = sizing.gpus == Some(GpusPerRank::Count(0));
        let names_ranks_of_job =
            matches!(config.intent().placement.cpu_ranks, Some(RankList::Global(_) | RankList::Last(_)));
        let has_unknown_cpu_ranks = is_program_without_gpus || names_ranks_of_job && globals.is_none();

        let is_asked = spec.when == Meet::Always || spec.when == Meet::Auto && has_unknown_cpu_ranks;
        let is_needed = || {
            launcher::has_several_programs(rank, process)
                || self.picks_by_global_rank() && globals.is_none()
                || plan::needs_other_grants(node, &grant, &requests[me])
        };
        if is_asked || spec.when == Meet::Auto && is_needed() {
            let message_of = |local| Message::new(node, local, rank.global, &grant, &requests[local]);
            let messages = Messages { me, ranks: requests.len(), of: &message_of };
            match surroundings.meet(setup, rank, &messages, spec.timeout) {
                Ok(messages) => {
                    let (node, grants, requests) = join(node, me, grant, &messages);
                    let globals = globals.or_else(|| messages.iter().map(|message| message.global).collect());
                    let grants = plan::reconciled(&node, grants, &requests, me);
                    let share = Share { rank: rank.clone(), grants, requests, globals };
                    return Settled { shares: vec![share], sizing, joined_node: Some(node) };
                }
                Err(error) if is_asked => {
                    let message = format!(
                        "the ranks on this node could not exchange their CPU and GPU assignments: {error}. Each rank \
                         will choose on its own, so two may take the same cores or GPU. Check that every rank is \
                         started through gpurun with --meet always, or raise --meet-timeout"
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
        Settled { shares: vec![alone(grant, requests, globals)], sizing, joined_node: None }
    }
}

impl Message {
    fn new(
        node: &Node,
        me: LocalRank,
        global: Option<GlobalRank>,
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
}

/// The node, the grants and the requests that `messages` describe, with the GPUs numbered as this rank numbers them.
fn join(
    node: &Node,
    me: LocalRank,
    mut own: Grant,
    messages: &ByRank<Message>,
) -> (Node, ByRank<Grant>, ByRank<Request>) {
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
    // Unless a scheduler counts the step's GPUs, they are those that any rank sees.
    if own.gpus.on_node.is_none() && own.gpus_of_step.is_some() {
        own.gpus_of_step = Some(grants.iter().flat_map(|grant| grant.gpus.list()).collect::<GpuSet>().len());
    }
    grants[me.0] = own;
    (node, grants.into(), requests.into())
}
