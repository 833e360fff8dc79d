//! `gpurun watch`: a log of memory and fabric traffic, kept beside a job.

use std::fs::File;
use std::io::Write;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use crate::discover;
use crate::discover::cgroup::{Cgroup, Usage};
use crate::model::parse::Seconds;
use crate::model::text::{bytes, join};
use crate::model::{Error, Hardware, Result};
use crate::os::process;
use crate::os::sysroot::Sysroot;
use crate::report::output;
use crate::report::whereabouts::pair;

/// The part of the limit, in percent, from which lines carry a warning.
const NEAR_LIMIT: u64 = 90;

/// The options of `gpurun watch`, which docs/options.md describes.
pub(crate) struct Watch {
    pub interval: Seconds,
    pub count: Option<NonZeroU64>,
    pub output: Option<PathBuf>,
    pub pid: Option<u32>,
    pub cgroup: Option<PathBuf>,
}

struct Watcher {
    root: Sysroot,
    node: Hardware,
    cgroup: Option<Cgroup>,
    /// As they were at the start, and at the last line.
    kills: Option<u64>,
    packets: Vec<Option<(u64, u64)>>,
    taken: Option<Instant>,
}

impl Watch {
    pub(crate) fn run(&self, root: Sysroot) -> Result<()> {
        let mut cgroup = self.cgroup(&root)?;
        let open = |path| File::options().create(true).append(true).open(path).map_err(Error::io("open", path));
        let mut file = self.output.as_ref().map(open).transpose()?.zip(self.output.as_ref());
        let kills = cgroup.as_mut().and_then(|it| it.usage()?.kills);
        let mut watcher =
            Watcher { node: discover::without_gpus(&root)?, root, cgroup, kills, packets: Vec::new(), taken: None };

        for written in 1.. {
            let is_over =
                !self.is_alive(&watcher.root) || watcher.cgroup.as_ref().is_some_and(|it| !it.directory.exists());
            // Write and sync each line at once: the watcher may be the next to be killed.
            let text = watcher.sample();
            match &mut file {
                Some((file, path)) => {
                    file.write_all(text.as_bytes()).map_err(Error::io("write", &*path))?;
                    // A pipe or a terminal cannot be synced, and needs not be.
                    let _ = file.sync_data();
                }
                None if output::print_to_reader(&text)? => {}
                None => break,
            }
            if is_over || self.count.is_some_and(|count| written == count.get()) {
                break;
            }
            std::thread::sleep(self.interval.0);
        }
        Ok(())
    }

    fn is_alive(&self, root: &Sysroot) -> bool {
        self.pid.is_none_or(|pid| root.read(&format!("proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z ")))
    }

    fn cgroup(&self, root: &Sysroot) -> Result<Option<Cgroup>> {
        let unknown =
            |what: String| Error::Usage(format!("{what}. Without --pid and --cgroup, gpurun watches its own job"));
        match (&self.cgroup, self.pid) {
            (Some(path), _) => {
                Cgroup::at(path).map(Some).ok_or_else(|| unknown(format!("{} is not a memory cgroup", path.display())))
            }
            (None, Some(pid)) if !self.is_alive(root) => Err(unknown(format!("there is no process {pid}"))),
            (None, pid) => Ok(Cgroup::of_job(root, &pid.map_or("self".into(), |pid| pid.to_string()))),
        }
    }
}

impl Watcher {
    /// One line of figures, after any warning: the last line of a log is always the last figures.
    fn sample(&mut self) -> String {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let start = format!("gpurun-watch {} time={time:.2}", pair("host", &process::host()));
        let usage = self.cgroup.as_mut().and_then(Cgroup::usage);
        let mebibytes = |amount: Option<u64>| amount.map_or("-".into(), |amount| format!("{}MiB", amount >> 20));

        let with_memory = self.node.numa.iter().filter(|numa| numa.has_memory);
        let mut words: Vec<_> = with_memory
            .map(|it| format!("numa{}.free={}", it.id, mebibytes(discover::free_memory(&self.root, it.id))))
            .collect();
        let figure =
            |key, read: fn(&Usage) -> Option<u64>| format!("{key}={}", mebibytes(usage.as_ref().and_then(read)));
        words.extend([
            figure("used", |it| Some(it.used)),
            figure("peak", |it| it.peak),
            figure("limit", |it| it.limit),
        ]);
        words.extend(self.rates());
        let warnings =
            usage.iter().flat_map(|usage| self.warnings(usage)).map(|warning| format!("{start} warning: {warning}\n"));
        format!("{}{start} {}\n", join(warnings, ""), words.join(" "))
    }

    fn warnings(&mut self, usage: &Usage) -> Vec<String> {
        let near = usage.limit.filter(|&limit| usage.needed >= limit / 100 * NEAR_LIMIT).map(|limit| {
            format!(
                "the job needs {} of its limit of {}. Use more nodes, or ask for more memory",
                bytes(usage.needed),
                bytes(limit)
            )
        });
        let killed =
            (usage.kills > self.kills).then(|| "the kernel has killed a process of the job: out of memory".into());
        self.kills = usage.kills;
        near.into_iter().chain(killed).collect()
    }

    /// Packets a second since the last line.
    fn rates(&mut self) -> Vec<String> {
        let now: Vec<_> = self.node.active_nics().map(|nic| nic.packets(&self.root)).collect();
        let seconds = self.taken.replace(Instant::now()).map(|taken| taken.elapsed().as_secs_f64());
        let before = std::mem::replace(&mut self.packets, now);
        let rates = self.node.active_nics().enumerate().map(|(place, nic)| {
            let rate = |way: fn((u64, u64)) -> u64| {
                let packets = || way(self.packets[place]?).checked_sub(way((*before.get(place)?)?));
                packets()
                    .zip(seconds)
                    .map_or("-".into(), |(packets, seconds)| format!("{:.0}/s", packets as f64 / seconds))
            };
            let name = format!("{}:{}", nic.name, nic.port);
            format!(
                "{} {}",
                pair(&format!("{name}.rx"), &rate(|it| it.0)),
                pair(&format!("{name}.tx"), &rate(|it| it.1))
            )
        });
        rates.collect()
    }
}
