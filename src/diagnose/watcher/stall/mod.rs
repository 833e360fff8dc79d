//! The stall guard: a live job keeps changing a file, or something in a directory.
//!
//! It compares what it saw last time with what it sees now. A file's time comes from a server's clock, so it is never compared
//! with the node's.

mod abort;
mod fingerprint;

use std::path::Path;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use nix::sys::signal::Signal;

pub(super) use self::abort::Abort;
use self::abort::send;
use self::fingerprint::{ENTRY_LIMIT, fingerprint};
use super::Watcher;
use crate::config::intent::StallSpec;
use crate::diagnose::running::sample::Sample;
use crate::discover::gpu_use::GpuUse;
use crate::discover::processes;
use crate::model::text::join;
use crate::model::{Code, OnStall};

/// How many times the file is looked at within the timeout. Thousands of ranks may be asking one server.
const LOOKS: u32 = 10;
/// For how long the ranks are watched to tell what they are doing.
const SAMPLE_TIME: Duration = Duration::from_millis(300);

pub(super) struct StallGuard<'a> {
    watcher: &'a Watcher,
    spec: &'a StallSpec,
    path: &'a Path,
}

impl<'a> StallGuard<'a> {
    pub(super) fn new(watcher: &'a Watcher, spec: &'a StallSpec) -> Self {
        Self { watcher, spec, path: spec.path.as_ref() }
    }

    pub(super) fn run(&self) {
        let (pause, mut seen, mut changed) = (self.spec.timeout / LOOKS, None, Instant::now());
        loop {
            let asked = Instant::now();
            let Some(now) = fingerprint(self.path) else {
                let message = format!(
                    "{} holds over {ENTRY_LIMIT} files, so no stall will be noticed. Name one file in --stall-file",
                    self.path.display()
                );
                return self.watcher.printer.warn(Code::NotWatched, &message);
            };
            if seen.replace(now) != Some(now) {
                changed = Instant::now();
            }
            let has_stalled = asked.saturating_duration_since(changed) >= self.spec.timeout;
            // The file may be the job's output, which the warning changes. By the end of this pause, every node has judged.
            std::thread::sleep(if has_stalled { 2 * pause } else { pause });
            if has_stalled {
                return self.act();
            }
        }
    }

    fn act(&self) {
        let Watcher { printer, abort, .. } = self.watcher;
        let Some(mut sampler) = self.watcher.sampler() else { return };
        let mut look = || {
            let (ranks, _) = self.watcher.ranks(&mut sampler, true);
            sampler.look(ranks, &GpuUse::default())
        };
        look();
        std::thread::sleep(SAMPLE_TIME);
        let samples = look();
        let mut by_activity = IndexMap::<_, Vec<_>>::new();
        samples.iter().for_each(|sample| by_activity.entry(activity(sample)).or_default().push(sample.name()));
        let doing = join(by_activity.iter().map(|(activity, ranks)| format!("{}: {activity}", ranks.join(", "))), "; ");
        let aborts = self.spec.action == OnStall::Abort;
        let outcome =
            if aborts { "Ending this node's ranks" } else { "Cancel the job, or next time give --on-stall abort" };
        let (path, seconds) = (self.path.display(), self.spec.timeout.as_secs_f64());
        let all = samples.iter().flat_map(|sample| &sample.of.processes).map(|process| process.id());
        // The launched process is no rank if it has started ranks itself, as torchrun does.
        let to_terminate: indexmap::IndexSet<_> = all.chain([self.watcher.orders.rank]).collect();
        if aborts {
            abort.begin(to_terminate.iter().copied().collect());
        }
        printer.warn(Code::Stalled, &format!("{path} has not changed for {seconds} s. {doing}. {outcome}"));
        if aborts && printer.is_first_on_node("abort") {
            // A stopped process takes no signal but KILL until it is continued.
            [Signal::SIGTERM, Signal::SIGCONT].into_iter().for_each(|signal| send(signal, &to_terminate));
        }
        abort.finish();
    }
}

fn activity(sample: &Sample) -> &'static str {
    let states: Vec<_> = sample.of.processes.iter().flat_map(|it| processes::thread_states(it.pid)).collect();
    if states.iter().any(|state| matches!(state, 'T' | 't')) {
        "stopped"
    } else if states.contains(&'D') {
        "stuck in the kernel"
    } else if !sample.busy.is_empty() || sample.cpu_use.is_none() && states.contains(&'R') {
        "spinning"
    } else {
        "asleep"
    }
}
