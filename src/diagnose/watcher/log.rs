//! Writing `--watch-log`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::SystemTime;

use indexmap::IndexSet;
use nix::libc;

use crate::diagnose::running::findings::GRACE;
use crate::diagnose::running::sample::Sample;
use crate::discover::processes::ProcessTable;
use crate::launcher::RunningRank;
use crate::model::{Code, Error, Result};
use crate::os::process::{self, Ancestor};
use crate::pipeline::watcher::Orders;
use crate::render::workers;
use crate::report::output;
use crate::report::watch_log::Usage;

pub(super) struct Log {
    path: Option<PathBuf>,
    interval: f64,
    /// The last line of each rank, which its final line repeats.
    last: Mutex<Vec<Usage>>,
}

impl Log {
    pub(super) fn new(orders: &Orders) -> Self {
        let mut log = Self {
            path: orders.spec.log.as_ref().map(PathBuf::from),
            interval: orders.spec.interval.as_secs_f64(),
            last: Mutex::default(),
        };
        if log.path.is_some() {
            // A rank that ends before the first sample still gets its final line.
            let pid = orders.rank.pid;
            let process = Ancestor::read(pid).unwrap_or(Ancestor { pid, ..Ancestor::default() });
            let rank = RunningRank::new(&ProcessTable::of_lineage(pid), &process, process::environment());
            log.last = Mutex::new(vec![log.line_for(&rank)]);
        }
        log
    }

    fn line_for(&self, of: &RunningRank) -> Usage {
        Usage {
            host: process::host(),
            job: of.rank.job_and_step(),
            rank: of.rank.global,
            local_rank: of.rank.local,
            pid: of.pid(),
            time: now(),
            interval: self.interval,
            ..Usage::default()
        }
    }

    pub(super) fn write(&self, samples: &[&Sample], findings: &IndexSet<Code>, energy: Option<u64>) -> Result<()> {
        // Until torchrun has started its workers, it would pass for a rank itself.
        let awaits_workers = |it: &&Sample| it.of.env.has(workers::OPTIONS) && it.age < GRACE;
        if self.path.is_none() || samples.iter().all(awaits_workers) {
            return Ok(());
        }
        let line = |sample: &&Sample| Usage {
            cpus: sample.of.given.as_ref().map_or_else(|| sample.cpus().len(), |given| given.cpus.len()),
            cpu_use: sample.cpu_use.map(|cpus| (cpus * 100.0).round() / 100.0),
            memory: Some(sample.memory),
            gpus: sample.are_gpus_known().then(|| sample.gpus.clone()),
            energy,
            findings: findings.iter().map(Code::to_string).collect(),
            ..self.line_for(&sample.of)
        };
        let lines: Vec<_> = samples.iter().map(line).collect();
        if let Ok(mut last) = self.last.lock() {
            last.clone_from(&lines);
        }
        self.append(&lines)
    }

    /// Says when the rank ended. The launcher may kill the watcher first, so nothing depends on this line.
    pub(super) fn write_end(&self) {
        let ended = |line: &Usage| Usage { time: now(), cpu_use: None, gpus: None, ended: true, ..line.clone() };
        if let Ok(last) = self.last.lock() {
            let lines: Vec<_> = last.iter().map(ended).collect();
            let _ = self.append(&lines);
        }
    }

    /// Appends in one write, so that ranks can share a file. Closing it sends the lines to a network file system's server.
    fn append(&self, lines: &[Usage]) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let text = lines.iter().map(output::json).collect::<Result<String>>()?;
        // In a directory such as /tmp, another user could have planted a link or a pipe under the log's name.
        let file =
            File::options().create(true).append(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path);
        file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(Error::io("write", path))
    }
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as f64 / 1000.0
}
