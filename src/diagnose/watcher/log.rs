//! Writing `--watch-log`.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use nix::libc;
use serde::Serialize;

use crate::diagnose::finding::Finding;
use crate::diagnose::running::sample::Sample;
use crate::launcher::RunningRank;
use crate::model::stack::Stack;
use crate::model::watch_log::{self, Found, Placed, StackSeen, Start, Usage, Who};
use crate::model::{Code, Error, Result};
use crate::os::process;
use crate::pipeline::watcher::{HEADING, Orders};
use crate::report::output;

pub(super) struct Log {
    path: PathBuf,
    interval: f64,
    /// That of the watched process. It is written once, before anything else.
    heading: Start,
    has_begun: Once,
    /// It is never locked while the file is written, which may hang.
    written: Mutex<Written>,
}

struct Written {
    /// The last line of each rank, which its final line repeats.
    last: Vec<Usage>,
    /// The findings that stand, each of which is repeated if it is refuted.
    findings: HashMap<Code, Vec<Found>>,
}

impl Log {
    /// `None` unless a log was asked for.
    pub(super) fn new(orders: &Orders) -> Option<Self> {
        let path = orders.spec.log.as_ref()?.into();
        let heading: Start = serde_json::from_str(process::environment().text(HEADING)?).ok()?;
        let interval = orders.spec.interval.as_secs_f64();
        // A rank that ends before the first sample still gets its final line.
        let last = vec![Usage { interval, ..Usage::of(heading.who.clone()) }];
        let written = Mutex::new(Written { last, findings: HashMap::new() });
        Some(Self { path, interval, heading, has_begun: Once::new(), written })
    }

    fn written(&self) -> MutexGuard<'_, Written> {
        self.written.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn who(&self, of: &RunningRank) -> Who {
        let watched = &self.heading.who;
        if of.pid() == watched.pid {
            return watched.clone();
        }
        let RunningRank { rank, .. } = of;
        Who {
            host: watched.host.clone(),
            job: rank.job_and_step(),
            rank: rank.global,
            local_rank: rank.local,
            pid: of.pid(),
        }
    }

    /// Writes the heading. If that fails, the first sample will too.
    pub(super) fn begin(&self) {
        self.has_begun.call_once(|| _ = self.append_now(&[&self.heading]));
    }

    pub(super) fn write_samples(&self, samples: &[&Sample], findings: &[Code], energy: Option<u64>) -> Result<()> {
        if samples.is_empty() {
            return Ok(());
        }
        let time = process::time_of_day();
        let line = |sample: &&Sample| Usage {
            time,
            interval: self.interval,
            cpus: sample.of.given.as_ref().map_or_else(|| sample.cpus().len(), |given| given.cpus.len()),
            cpu_use: sample.cpu_use.map(|cpus| (cpus * 100.0).round() / 100.0),
            memory: Some(sample.memory),
            gpus: sample.are_gpus_known().then(|| sample.gpus.clone()),
            gpu_use_unknown: sample.unseen.as_ref().map(ToString::to_string),
            energy,
            findings: findings.iter().map(Code::to_string).collect(),
            ..Usage::of(self.who(&sample.of))
        };
        let lines: Vec<_> = samples.iter().map(line).collect();
        let before = std::mem::replace(&mut self.written().last, lines.clone());
        let is_new = |pid| pid != self.heading.who.pid && before.iter().all(|line| line.pid != pid);
        let workers = samples.iter().filter(|sample| is_new(sample.of.pid()));
        self.append(&Vec::from_iter(workers.map(|sample| self.heading_of_worker(&sample.of, time))))?;
        self.append(&lines)
    }

    /// For a rank that the watched process has started.
    fn heading_of_worker(&self, worker: &RunningRank, time: f64) -> Start {
        let given = worker.given.as_ref();
        Start {
            date: watch_log::date(time),
            time,
            run: self.heading.run.clone(),
            who: self.who(worker),
            placement: given.map(|it| Placed { cpus: it.cpus.clone(), gpus: it.gpus.clone(), nics: it.nics.clone() }),
            started_by: Some(self.heading.who.pid),
        }
    }

    /// Writes a finding about one `rank`, or else about all that the last sample showed. A failure to write is reported for
    /// the samples.
    pub(super) fn write_finding<S>(&self, finding: &Finding<S>, rank: Option<&RunningRank>) {
        let about = match rank {
            Some(rank) => vec![self.who(rank)],
            None => self.written().last.iter().map(Usage::who).collect(),
        };
        let record = |who| Found {
            who,
            time: process::time_of_day(),
            code: finding.code.to_string(),
            message: finding.message.clone(),
            remedy: finding.remedy.into(),
            refuted: false,
        };
        let records: Vec<_> = about.into_iter().map(record).collect();
        self.written().findings.entry(finding.code).or_default().extend(records.iter().cloned());
        let _ = self.append(&records);
    }

    pub(super) fn write_refutation(&self, code: Code) {
        let standing = self.written().findings.remove(&code).unwrap_or_default();
        let refuted = |found| Found { time: process::time_of_day(), refuted: true, ..found };
        let _ = self.append(&Vec::from_iter(standing.into_iter().map(refuted)));
    }

    pub(super) fn write_stacks(&self, ranks: Vec<(Who, Stack)>, refuted: bool) {
        let record = |(who, stack)| StackSeen { who, time: process::time_of_day(), stack, refuted };
        let _ = self.append(&Vec::from_iter(ranks.into_iter().map(record)));
    }

    /// Says when the rank ended. The launcher may kill the watcher first, so nothing depends on this line.
    pub(super) fn write_end(&self) {
        let time = process::time_of_day();
        let ended = |line: &Usage| Usage { time, cpu_use: None, gpus: None, ended: true, ..line.clone() };
        let lines: Vec<_> = self.written().last.iter().map(ended).collect();
        let _ = self.append(&lines);
    }

    fn append(&self, records: &[impl Serialize]) -> Result<()> {
        self.begin();
        if records.is_empty() { Ok(()) } else { self.append_now(records) }
    }

    /// Appends in one write, so that ranks can share a file. Closing it sends the lines to a network file system's server.
    fn append_now(&self, records: &[impl Serialize]) -> Result<()> {
        let text = records.iter().map(output::json).collect::<Result<String>>()?;
        // In a directory such as /tmp, another user could have planted a link or a pipe under the log's name.
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().create(true).append(true).custom_flags(flags).open(&self.path);
        file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(Error::io("write", &self.path))
    }
}
