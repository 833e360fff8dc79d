//! What the watcher's own ranks are doing and where they are, for whoever asks.
//!
//! Under Yama, a rank's own watcher may be the only process that is allowed to attach to it. So the stall guards of the node's other
//! ranks, and `gpurun ranks --stacks`, ask for that over a socket.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Watcher;
use super::activity::Activity;
use crate::diagnose::running::sample::Sample;
use crate::diagnose::running::sampler::Sampler;
use crate::diagnose::stacks::{self, Problem};
use crate::discover::gpu_use::GpuUse;
use crate::model::RankName;
use crate::model::stack::Stack;
use crate::model::watch_log::Who;
use crate::os::process::ProcessId;
use crate::os::socket::{self, Server};
use crate::os::wait;

/// For how long the ranks are watched to tell what they are doing, unless time is short.
const SAMPLE_TIME: Duration = Duration::from_millis(300);
/// All guards of a node ask at about the same moment, and get the same answer.
const FRESH_FOR: Duration = Duration::from_secs(2);
/// For sending an answer, and for its size.
const SEND_LIMIT: Duration = Duration::from_secs(1);
const ANSWER_LIMIT: u64 = 64 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Examined {
    pub name: RankName,
    /// That of the rank's first process.
    pub pid: i32,
    /// How many ranks its launcher started on the node.
    pub local_size: Option<usize>,
    /// `None` if it could not be seen in time.
    pub activity: Option<Activity>,
    pub stack: Stack,
    /// How the watcher's own log names the rank.
    #[serde(skip)]
    pub who: Option<Who>,
}

#[derive(Default)]
pub(super) struct Examiner {
    /// The last answer, and when it was ready. It is locked while the next is being found.
    latest: Mutex<Option<(Instant, Vec<Examined>)>>,
    is_attached: AtomicBool,
}

impl Examiner {
    /// Whether a rank that looks stopped may merely be held by this watcher's debugger.
    pub(super) fn is_attached(&self) -> bool {
        self.is_attached.load(Ordering::SeqCst)
    }
}

impl Watcher {
    /// How long it may take to examine a node's ranks. A job whose guard is impatient is not kept waiting for longer either.
    pub(super) fn examination_limit(&self) -> Duration {
        self.orders.spec.stall.as_ref().map_or(stacks::TIME_LIMIT, |stall| stall.timeout.min(stacks::TIME_LIMIT))
    }

    /// The watched rank, or the ranks that it has started. It returns well within [`Self::examination_limit`].
    pub(super) fn examine(&'static self) -> Vec<Examined> {
        let mut latest = self.examiner.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((ready_at, ranks)) = &*latest
            && ready_at.elapsed() < FRESH_FOR.min(self.examination_limit() / 2)
        {
            return ranks.clone();
        }
        let ranks = self.examine_now();
        *latest = Some((Instant::now(), ranks.clone()));
        ranks
    }

    fn examine_now(&'static self) -> Vec<Examined> {
        // The rest of the time is for the answer to reach those who wait for it.
        let limit = self.examination_limit().mul_f64(0.9);
        let deadline = Instant::now() + limit;
        // A debugger stops a rank, so this comes first. Reading the files of a process can hang if that does.
        let Some(seen) = wait::at_most(limit, move || self.activities(SAMPLE_TIME.min(limit / 10))).flatten() else {
            return vec![Examined::silent(self.orders.name, self.orders.rank)];
        };
        let ranks: Vec<_> = seen.iter().map(|(sample, _)| &sample.of).collect();
        self.examiner.is_attached.store(true, Ordering::SeqCst);
        let stacks = stacks::take(&ranks, deadline.saturating_duration_since(Instant::now()));
        self.examiner.is_attached.store(false, Ordering::SeqCst);
        let examined = |((Sample { of, .. }, activity), stack): (&(Sample, Activity), Stack)| Examined {
            name: of.name(),
            pid: of.pid(),
            local_size: of.rank.local_size,
            activity: Some(*activity),
            stack,
            who: self.log.as_ref().map(|log| log.who(of)),
        };
        seen.iter().zip(stacks).map(examined).collect()
    }

    fn activities(&self, sample_time: Duration) -> Option<Vec<(Sample, Activity)>> {
        let mut sampler = Sampler::without_gpus(self.root()).ok()?;
        let mut look = || {
            let ranks = self.innermost_ranks(&mut sampler.table);
            sampler.look(ranks, &GpuUse::default())
        };
        look();
        std::thread::sleep(sample_time);
        let with_activity = |sample| {
            let activity = Activity::of_rank(&sample);
            (sample, activity)
        };
        Some(look().into_iter().map(with_activity).collect())
    }

    /// Answers this user's other processes until the watcher ends. It reads nothing from them.
    pub(super) fn answer_questions(&'static self) {
        let Ok(server) = ProcessId::this().and_then(|me| Server::bind(&socket_name(me))) else { return };
        let answer_one = || -> io::Result<()> {
            wait::for_input(&[server.as_fd()], Instant::now() + Duration::from_secs(3600))?;
            let mut client = server.accept()?;
            client.set_write_timeout(Some(SEND_LIMIT))?;
            client.write_all(&serde_json::to_vec(&self.examine())?)
        };
        loop {
            // Another user may call as often as they like, and must not get the rank's core for that.
            if answer_one().is_err() {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

impl Examined {
    /// A rank of which nothing was learnt in time.
    pub(super) fn silent(name: RankName, process: ProcessId) -> Self {
        Self {
            name,
            pid: process.pid,
            local_size: None,
            activity: None,
            stack: Stack::unknown(&Problem::NoAnswer),
            who: None,
        }
    }
}

fn socket_name(watcher: ProcessId) -> String {
    format!("gpurun-watcher-{watcher}")
}

/// A question to another of this user's watchers. It begins to examine its ranks at once.
pub(crate) struct Question(io::Result<UnixStream>);

impl Question {
    pub(crate) fn to(watcher: ProcessId) -> Self {
        Self(socket::connect(&socket_name(watcher)))
    }

    /// `None` if there is none by the deadline.
    pub(crate) fn answer(self, deadline: Instant) -> Option<Vec<Examined>> {
        let mut stream = self.0.ok()?.take(ANSWER_LIMIT);
        let mut json = Vec::new();
        // What has come is read even after the deadline, which another watcher's silence may have used up.
        while let Err(cause) = stream.read_to_end(&mut json) {
            if cause.kind() != io::ErrorKind::WouldBlock {
                return None;
            }
            wait::for_input(&[stream.get_ref().as_fd()], deadline).ok()?;
        }
        serde_json::from_slice(&json).ok()
    }
}
