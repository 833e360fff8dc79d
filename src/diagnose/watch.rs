//! `gpurun watch`: a log of memory and fabric traffic, kept beside a job.

use std::fs::File;
use std::io::Write;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use super::running::sampler::{Sampler, Traffic};
use crate::discover::cgroup::{self, Cgroup, Usage};
use crate::model::parse::Seconds;
use crate::model::text::bytes;
use crate::model::{Error, Result};
use crate::os::process::{self, Ancestor, ProcessId};
use crate::os::sysroot::Sysroot;
use crate::report::output;
use crate::report::whereabouts::pair;

/// The options of `gpurun watch`, which docs/reference/options.md describes.
pub(crate) struct Watch {
    pub interval: Seconds,
    pub count: Option<NonZeroU64>,
    pub output: Option<PathBuf>,
    pub pid: Option<u32>,
    pub cgroup: Option<PathBuf>,
}

/// Where the lines go.
enum Destination<'a> {
    File(File, &'a Path),
    StandardOutput,
}

impl Watch {
    pub(crate) fn run(&self, root: Sysroot) -> Result<()> {
        let process = self.pid.map(living_process).transpose()?;
        let mut cgroup = self.cgroup(&root)?.map(Cgroup::without_earlier_kills);
        let mut destination = Destination::open(self.output.as_deref())?;
        let mut sampler = Sampler::without_gpus(root)?;
        let mut reported_kills = 0;
        for written in 1.. {
            // This is asked before the figures are read, so that the last line shows how the job ended.
            let has_ended = process.is_some_and(|process| process.living().is_none())
                || cgroup.as_ref().is_some_and(|cgroup| !cgroup.directory.exists());
            let usage = cgroup.as_mut().and_then(Cgroup::usage);
            // The figures come after any warning, so that the last line of a log is always the last figures.
            let mut lines = Vec::new();
            if let Some(usage) = &usage {
                lines.extend(warnings(usage, reported_kills));
                reported_kills = usage.kills;
            }
            lines.push(figures(&mut sampler, usage.as_ref()));
            let has_reader = destination.write(&stamped(&lines))?;
            if has_ended || !has_reader || self.count.is_some_and(|count| written == count.get()) {
                break;
            }
            std::thread::sleep(self.interval.0);
        }
        Ok(())
    }

    fn cgroup(&self, root: &Sysroot) -> Result<Option<Cgroup>> {
        let Some(path) = &self.cgroup else {
            let process = self.pid.map_or("self".into(), |pid| pid.to_string());
            return Ok(Cgroup::of_job(root, &process));
        };
        match Cgroup::at(path) {
            Some(cgroup) => Ok(Some(cgroup)),
            None => Err(nothing_to_watch(&format!("{} is not a memory cgroup", path.display()))),
        }
    }
}

fn living_process(pid: u32) -> Result<ProcessId> {
    match pid.try_into().ok().and_then(Ancestor::read) {
        Some(process) if process.id().living().is_some() => Ok(process.id()),
        _ => Err(nothing_to_watch(&format!("there is no process {pid}"))),
    }
}

fn nothing_to_watch(why: &str) -> Error {
    Error::Usage(format!("{why}. Without --pid and --cgroup, gpurun watches its own job"))
}

fn warnings(usage: &Usage, reported_kills: u64) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(limit) = usage.limit
        && cgroup::is_near_limit(usage.needed, limit)
    {
        warnings.push(format!(
            "warning: the job is close to its memory limit: {} in use, of {}. Use more nodes, or request more memory",
            bytes(usage.needed),
            bytes(limit)
        ));
    }
    if usage.kills > reported_kills {
        warnings.push("warning: the kernel has killed a process of the job: out of memory".into());
    }
    warnings
}

/// `key=value` words, with a dash for what is not known.
fn figures(sampler: &mut Sampler, usage: Option<&Usage>) -> String {
    let mebibytes = |bytes: Option<u64>| bytes.map_or("-".into(), |bytes| format!("{}MiB", bytes >> 20));
    let per_second = |rate: Option<f64>| rate.map_or("-".into(), |rate| format!("{rate:.0}/s"));
    let mut words = Vec::new();
    for (id, free) in sampler.free_memory() {
        words.push(format!("numa{id}.free={}", mebibytes(free)));
    }
    words.push(format!("used={}", mebibytes(usage.map(|usage| usage.used))));
    words.push(format!("peak={}", mebibytes(usage.and_then(|usage| usage.peak))));
    words.push(format!("limit={}", mebibytes(usage.and_then(|usage| usage.limit))));
    for Traffic { port, received, sent } in sampler.traffic() {
        let name = format!("{}:{}", port.name, port.port);
        words.push(pair(&format!("{name}.rx"), &per_second(received)));
        words.push(pair(&format!("{name}.tx"), &per_second(sent)));
    }
    words.join(" ")
}

/// The lines as text, each with the host and the time before it.
fn stamped(lines: &[String]) -> String {
    let host = pair("host", &process::host());
    let time = process::time_of_day();
    lines.iter().map(|line| format!("gpurun-watch {host} time={time:.2} {line}\n")).collect()
}

impl<'a> Destination<'a> {
    fn open(path: Option<&'a Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::StandardOutput) };
        let file = File::options().create(true).append(true).open(path).map_err(Error::io("open", path))?;
        Ok(Self::File(file, path))
    }

    /// Writes and syncs at once, as this process may be the next to be killed. Returns whether anybody still reads.
    fn write(&mut self, text: &str) -> Result<bool> {
        let Self::File(file, path) = self else { return output::print_to_reader(text) };
        file.write_all(text.as_bytes()).map_err(Error::io("write", *path))?;
        // A pipe or a terminal cannot be synced, and need not be.
        let _ = file.sync_data();
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_warns_near_the_limit_and_once_for_a_kill() {
        let near = "warning: the job is close to its memory limit: 90 MiB in use, of 100 MiB. Use more nodes, or request more memory";
        let killed = "warning: the kernel has killed a process of the job: out of memory";
        for (needed, limit, kills, reported_kills, expected) in [
            (89 << 20, Some(100 << 20), 0, 0, vec![]),
            (90 << 20, Some(100 << 20), 0, 0, vec![near]),
            (90 << 20, None, 0, 0, vec![]),
            (90 << 20, Some(100 << 20), 1, 0, vec![near, killed]),
            (0, None, 1, 1, vec![]),
            (0, None, 2, 1, vec![killed]),
        ] {
            let usage = Usage { used: 100 << 20, needed, besides_cache: 0, peak: None, limit, kills };
            assert_eq!(warnings(&usage, reported_kills), expected);
        }
    }
}
