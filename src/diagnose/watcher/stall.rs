//! The stall guard: a live job keeps changing a file, or something in a directory.
//!
//! It compares what it saw last time with what it sees now. A file's time comes from a server's clock, so it is never compared
//! with the node's.

use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Watcher;
use crate::config::intent::StallSpec;
use crate::diagnose::running::sample::Sample;
use crate::discover::gpu_use::GpuUse;
use crate::discover::processes;
use crate::model::text::join;
use crate::model::{Code, OnStall};
use crate::os::process::ProcessId;
use crate::os::wait;

/// How many times the file is looked at within the timeout. Thousands of ranks may be asking one server.
const LOOKS: u32 = 10;
/// A directory that holds more than this is too costly to go through.
const ENTRY_LIMIT: usize = 10_000;
/// For how long the ranks are watched to tell what they are doing.
const GLANCE: Duration = Duration::from_millis(300);
/// From TERM to KILL.
const GRACE: Duration = Duration::from_secs(10);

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
                return self.watcher.voice.say(Code::NotWatched, &message);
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
        let Watcher { voice, abort, .. } = self.watcher;
        let Some(mut sampler) = self.watcher.sampler() else { return };
        let mut look = || {
            let (ranks, _) = self.watcher.ranks(&mut sampler, true);
            sampler.look(ranks, &GpuUse::default())
        };
        look();
        std::thread::sleep(GLANCE);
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
        let doomed: indexmap::IndexSet<_> = all.chain([self.watcher.orders.rank]).collect();
        if aborts {
            abort.begin(doomed.iter().copied().collect());
        }
        voice.say(Code::Stalled, &format!("{path} has not changed for {seconds} s. {doing}. {outcome}"));
        if aborts && voice.is_first("abort") {
            // A stopped process takes no signal but KILL until it is continued.
            [Signal::SIGTERM, Signal::SIGCONT].into_iter().for_each(|signal| send(signal, &doomed));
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

/// A number that changes when the file does, or anything below the directory. `None` if there is too much below it.
fn fingerprint(path: &Path) -> Option<u64> {
    let of_entry = |it: &Metadata| {
        let mut hasher = DefaultHasher::new();
        (it.ino(), it.len(), it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()).hash(&mut hasher);
        hasher.finish()
    };
    // Opening the file makes an NFS client ask the server. A file that is missing so far has a fingerprint too.
    let Ok(top) = crate::os::file::open(path).and_then(|file| file.metadata()).or_else(|_| path.metadata()) else {
        return Some(0);
    };
    let (mut sum, mut entries) = (of_entry(&top), 0);
    let mut unread: Vec<PathBuf> = top.is_dir().then(|| path.into()).into_iter().collect();
    while let Some(directory) = unread.pop() {
        for entry in directory.read_dir().into_iter().flatten().flatten() {
            entries += 1;
            let Ok(metadata) = entry.metadata() else { continue };
            sum = sum.wrapping_add(of_entry(&metadata));
            unread.extend(metadata.is_dir().then(|| entry.path()));
            if entries > ENTRY_LIMIT {
                return None;
            }
        }
    }
    Some(sum)
}

/// The processes that are to be killed if they outlast TERM, and when. The watcher stays for that, even past its own rank.
#[derive(Default)]
pub(super) struct Abort(OnceLock<(Vec<ProcessId>, Instant)>);

impl Abort {
    fn begin(&self, processes: Vec<ProcessId>) {
        let _ = self.0.set((processes, Instant::now() + GRACE));
    }

    /// Returns at once unless an abort has begun.
    pub(super) fn finish(&self) {
        let Some((processes, deadline)) = self.0.get() else { return };
        while let Some((&living, left)) =
            processes.iter().find(|it| it.living().is_some()).zip(deadline.checked_duration_since(Instant::now()))
        {
            wait::for_an_end(&[living], &[], left);
        }
        send(Signal::SIGKILL, processes);
    }
}

fn send<'a>(signal: Signal, processes: impl IntoIterator<Item = &'a ProcessId>) {
    for process in processes.into_iter().filter(|it| it.living().is_some()) {
        // It may have ended since.
        let _ = kill(Pid::from_raw(process.pid), signal);
    }
}
