//! The stall guard: a live job keeps changing a file, or something in a directory.
//!
//! It compares what it saw last time with what it sees now. A file's time comes from a server's clock, so it is never compared
//! with the node's.

mod abort;
mod fingerprint;
mod verdict;

use std::path::Path;
use std::time::{Duration, Instant};

use indexmap::IndexSet;

pub(super) use self::abort::Abort;
use self::fingerprint::ENTRY_LIMIT;
use self::verdict::{Activity, Look, Verdict};
use super::Watcher;
use crate::config::intent::StallSpec;
use crate::diagnose::running::sample::Sample;
use crate::discover::gpu_use::GpuUse;
use crate::discover::processes;
use crate::model::{Code, OnStall};
use crate::os::process::{Ancestor, ProcessId};

/// How many times the file is looked at within the timeout. Thousands of ranks may be asking one server.
const LOOKS: u32 = 10;
/// For how long the ranks are watched to tell what they are doing.
const SAMPLE_TIME: Duration = Duration::from_millis(300);

pub(super) struct StallGuard<'a> {
    pub watcher: &'a Watcher,
    pub spec: &'a StallSpec,
}

impl StallGuard<'_> {
    pub(super) fn run(&self) {
        let path = Path::new(&self.spec.path);
        let pause = self.spec.timeout / LOOKS;
        let start = Instant::now();
        let mut last_change = None;
        loop {
            let began = start.elapsed();
            let state = fingerprint::state_of(path);
            let look = Look { began, ended: start.elapsed(), state };
            match verdict::judge(last_change, look, self.spec.timeout) {
                Verdict::Alive(change) => {
                    last_change = Some(change);
                    std::thread::sleep(pause);
                }
                Verdict::Stalled => {
                    // The file may be the job's output, which the warning changes. By the end of this pause, every node
                    // has judged.
                    std::thread::sleep(2 * pause);
                    return self.act_on_stall();
                }
                Verdict::TooManyFiles => {
                    let message = format!(
                        "{} holds over {ENTRY_LIMIT} files, so no stall will be noticed. Name one file in --stall-file",
                        path.display()
                    );
                    return self.watcher.printer.warn(Code::NotWatched, &message);
                }
            }
        }
    }

    fn act_on_stall(&self) {
        let Watcher { printer, abort, .. } = self.watcher;
        let Some(samples) = self.sample_ranks() else { return };
        let activities: Vec<_> = samples.iter().map(|sample| (sample.name(), activity(sample))).collect();
        let warning = verdict::warning(self.spec, &activities);
        match self.spec.action {
            OnStall::Warn => printer.warn(Code::Stalled, &warning),
            OnStall::Abort => {
                // The abort begins first, so that the watcher stays for it even if its own rank ends during the warning.
                abort.begin(self.to_terminate(&samples));
                printer.warn(Code::Stalled, &warning);
                if printer.is_first_on_node("abort") {
                    abort.terminate();
                }
                abort.finish();
            }
        }
    }

    /// Samples of all of the node's ranks.
    fn sample_ranks(&self) -> Option<Vec<Sample>> {
        let mut sampler = self.watcher.sampler()?;
        let mut look = || {
            let (ranks, _) = self.watcher.ranks(&mut sampler, true);
            sampler.look(ranks, &GpuUse::default())
        };
        look();
        std::thread::sleep(SAMPLE_TIME);
        Some(look())
    }

    fn to_terminate(&self, samples: &[Sample]) -> Vec<ProcessId> {
        let mut all: IndexSet<_> = samples.iter().flat_map(|sample| &sample.of.processes).map(Ancestor::id).collect();
        // The launched process is no rank if it has started ranks itself, as torchrun does.
        all.insert(self.watcher.orders.rank);
        all.into_iter().collect()
    }
}

fn activity(sample: &Sample) -> Activity {
    let states: Vec<_> = sample.of.processes.iter().flat_map(|process| processes::thread_states(process.pid)).collect();
    Activity::of(&states, sample.busy_threads())
}
