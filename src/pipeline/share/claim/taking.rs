//! Getting a claim served: alone, or together with the node's other ranks of a job.
//!
//! Ranks that need each other would deadlock if each held a GPU while it waited for the rest. So they meet, and local rank 0
//! claims for all of them at once, each part in its rank's name.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use super::{Served, Task, memory};
use crate::config::intent::ClaimSpec;
use crate::discover;
use crate::discover::gpu_use::Holding;
use crate::model::text::count;
use crate::model::{
    ClaimKey, Code, Error, GpuShare, LocalRank, Meet, Part, Rank, Result, Room, Scope, Vacancy, Warnings,
};
use crate::os::process::ProcessId;
use crate::os::wait;
use crate::peers::claims::board::{Board, DIRECTORY};
use crate::peers::claims::entry::{Entry, Kind};
use crate::peers::claims::{self, Claim, Holder, Member, Need, Taken};
use crate::pipeline::{Live, Setup};
use crate::plan::claim;

/// How long a rank sleeps at a time while local rank 0 queues for it.
const NAP: Duration = Duration::from_secs(60);

/// Has `task` served from the node's board.
pub(crate) fn take(setup: &Setup, task: &Task<'_>, live: &Live<'_>, warnings: &mut Warnings) -> Result<Served> {
    // A task that could not start must not wait for GPUs first.
    if let Some(name) = setup.program.command.first() {
        discover::program::find(name, setup.config.outline.get("PATH", &setup.process.env))?;
    }
    let &Task { process, rank, grant, spec, wanted, within, .. } = task;
    let mut granted: Vec<_> = grant.gpus.list().into_iter().map(|gpu| (gpu, claims::key(&setup.node, gpu))).collect();
    let mut capacity = BTreeMap::new();
    if let GpuShare::Mebibytes(size) = spec.share {
        capacity = memory::capacity(setup, grant, size, wanted)?;
        granted.retain(|(_, key)| capacity.contains_key(key));
    }
    let board = Board::new(&setup.root);
    let me = Member { process, granted, wanted };
    let parts = Taking { setup, rank, board, within, me, spec, capacity: &capacity, live }.run(warnings)?;
    Ok(Served { tasks: vec![(rank.clone(), parts)], capacity })
}

struct Taking<'a> {
    setup: &'a Setup,
    rank: &'a Rank,
    /// The node's.
    board: Board,
    within: &'a [ProcessId],
    me: Member,
    spec: &'a ClaimSpec,
    /// All of each GPU's memory, for a claim by memory.
    capacity: &'a BTreeMap<ClaimKey, Room>,
    live: &'a Live<'a>,
}

fn failed() -> impl FnOnce(io::Error) -> Error {
    Error::io("post a claim in", DIRECTORY)
}

impl Taking<'_> {
    /// The parts that this process now holds. In a dry run, those that it would take.
    fn run(&self, warnings: &mut Warnings) -> Result<Vec<Part>> {
        if !self.needs_other_ranks() || self.rank.local_size == Some(1) || self.live.on_waiting.is_none() {
            return self.take_for(std::slice::from_ref(&self.me), warnings);
        }
        // The others wait for this pipe to close.
        let is_leader = self.rank.local == LocalRank(0);
        let gathering = Entry::new(self.me.process, self.spec.share, Kind::Gathering);
        let _pipe = is_leader.then(|| self.board.post(gathering)).transpose().map_err(failed())?;
        let members = match self.meet() {
            Ok(members) => members,
            Err(why) => {
                let message = format!(
                    "the ranks could not claim together, so each queues by itself and they may deadlock: {why}"
                );
                warnings.add(Code::PeersAbsent, Scope::Rank, message);
                return self.take_for(std::slice::from_ref(&self.me), warnings);
            }
        };
        if is_leader {
            return self.take_for(&members, warnings);
        }
        self.with_claim(&self.board, &members, |claim| self.refuse_if_never_served(claim))?;
        let leader = members[0].process;
        while let Some(gathering) = self.board.gathering(leader).map_err(failed())?
            && let Some(pipe) = self.board.open_pipe(&gathering)
        {
            wait::for_an_end(&[leader], &[pipe.map_err(failed())?], NAP);
        }
        let parts = self.me.parts_on(&self.board);
        if parts.is_empty() {
            return Err(Error::Usage(
                "local rank 0 claims for all of this node's ranks, and got no GPUs. See its message".into(),
            ));
        }
        Ok(parts)
    }

    /// Whether this rank cannot run without the job's others.
    fn needs_other_ranks(&self) -> bool {
        let Setup { config, program, process, .. } = self.setup;
        if self.rank.size == Some(1) || self.rank.is_independent {
            return false;
        }
        match self.spec.meet.when {
            Meet::Always => true,
            Meet::Never => false,
            Meet::Auto => {
                program.known.is_mpi() || program.links("libmpi", &|name| config.outline.get(name, &process.env))
            }
        }
    }

    fn meet(&self) -> std::result::Result<Vec<Member>, String> {
        let message = serde_json::to_string(&self.me).map_err(|why| why.to_string())?;
        let messages = (self.live.exchange)(self.rank, &self.setup.process, &message, self.spec.meet.timeout)
            .map_err(|why| why.to_string())?;
        let read = |text: &String| {
            serde_json::from_str(text).map_err(|_| "some of the ranks were not given --claim".to_owned())
        };
        messages.iter().map(read).collect()
    }

    fn with_claim<T>(&self, board: &Board, members: &[Member], action: impl FnOnce(&Claim<'_>) -> T) -> T {
        let Setup { node, root, .. } = self.setup;
        let in_use = OnceCell::new();
        let choose = |mut vacancies: Vec<Vacancy>, wanted| {
            // Another rank may see MIG instances that this one does not.
            if vacancies.iter().any(|it| it.part.gpu.0 >= node.gpus.len()) {
                return vacancies.iter().take(wanted).map(|it| it.part).collect();
            }
            if vacancies.len() > wanted {
                let in_use = in_use.get_or_init(|| discover::gpus_in_use(root, node));
                for vacancy in &mut vacancies {
                    vacancy.is_in_other_use = vacancy.holders == 0 && in_use.contains(vacancy.part.gpu);
                }
            }
            claim::choose(node, &vacancies, wanted)
        };
        let rooms = |holders: &[Holder]| {
            // A GPU of which the driver says nothing just now has no room.
            let mut rooms: BTreeMap<_, _> =
                self.capacity.iter().map(|(&gpu, &room)| (gpu, Room { free: 0, ..room })).collect();
            rooms.extend(memory::rooms(self.setup, &memory::read(self.setup), holders));
            rooms
        };
        action(&Claim { board, need: Need { members, share: self.spec.share }, choose: &choose, rooms: &rooms })
    }

    /// Returns what this process would take on an idle node.
    fn refuse_if_never_served(&self, claim: &Claim<'_>) -> Result<Vec<Part>> {
        claim.on_an_idle_node(self.capacity.clone()).and_then(|all| all.into_iter().next()).ok_or_else(|| {
            Error::Usage(format!(
                "--claim can never be met: the {} on this node must run at the same time, but do not fit on {}. Run \
                 fewer ranks, or let them share GPUs with --claims-per-gpu",
                count(claim.need.members.len(), "rank"),
                count(self.me.granted.len(), "GPU"),
            ))
        })
    }

    /// Such a job must not wait: its other nodes would hold their GPUs meanwhile, and two jobs could each wait for the other's.
    fn spans_nodes(&self) -> bool {
        self.rank.size > self.rank.local_size && self.rank.local_size.is_some() && self.needs_other_ranks()
    }

    fn time_limit(&self) -> Option<Duration> {
        if self.spans_nodes() { Some(Duration::ZERO) } else { self.spec.timeout }
    }

    fn refusal(&self, cause: io::Error) -> Error {
        if cause.kind() != ErrorKind::TimedOut {
            return failed()(cause);
        }
        match self.time_limit() {
            Some(_) if self.spans_nodes() => Error::Usage(
                "this node's GPUs are claimed, and a job on several nodes cannot wait for them without risking a \
                 deadlock. Start it when `gpurun claims` shows them free, or have a scheduler grant them"
                    .into(),
            ),
            Some(limit) => Error::ClaimTimeout(limit.as_secs_f64()),
            None => failed()(cause),
        }
    }

    fn take_for(&self, members: &[Member], warnings: &mut Warnings) -> Result<Vec<Part>> {
        let start = Instant::now();
        // When a claim that it is inside ends, its place in that queue means nothing. It then queues further out.
        loop {
            let board = self.board.within(self.within.iter().copied().find(|holder| holder.living().is_some()));
            let time_left = self.time_limit().map(|limit| limit.saturating_sub(start.elapsed()));
            if let Some(parts) = self.with_claim(&board, members, |claim| self.take(claim, time_left, warnings))? {
                return Ok(parts);
            }
        }
    }

    /// `None` if the claim's board has closed.
    fn take(&self, claim: &Claim<'_>, limit: Option<Duration>, warnings: &mut Warnings) -> Result<Option<Vec<Part>>> {
        let on_an_idle_node = self.refuse_if_never_served(claim)?;
        let Some(say) = self.live.on_waiting else {
            let now = claim.preview().map_err(failed())?.and_then(|all| all.into_iter().next());
            return Ok(Some(now.unwrap_or(on_an_idle_node)));
        };
        let taken = claim.take(limit, |why| say(self.setup, self.rank, why)).map_err(|it| self.refusal(it))?;
        let Some(Taken { mut allotment, earlier_holders }) = taken else { return Ok(None) };
        if self.spec.share.mebibytes() == 0 && discover::may_have_gpu_users(&self.setup.root, &self.setup.node) {
            let holders = self.board.holders_at_any_depth();
            let is_claimant = |it: &Holding| {
                earlier_holders.contains(&it.pid) || holders.iter().any(|holder| it.is_under(holder.process))
            };
            memory::warn_of_other_use(self.setup, &allotment.concat(), is_claimant, warnings);
        }
        Ok(Some(allotment.swap_remove(0)))
    }
}
