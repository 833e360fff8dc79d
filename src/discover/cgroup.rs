//! The memory cgroup whose limit the job would hit, in either cgroup version.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::os::sysroot::{Sysroot, field, read_text};

/// The names that one version gives its files and figures.
struct Files {
    usage: &'static str,
    peak: &'static str,
    limit: &'static str,
    events: &'static str,
    idle_cache: &'static str,
    active_cache: &'static str,
    /// Whether a kill is counted in the victim's cgroup alone, and not in those above it.
    counts_kills_below: bool,
}

const V1: Files = Files {
    usage: "memory.usage_in_bytes",
    peak: "memory.max_usage_in_bytes",
    limit: "memory.limit_in_bytes",
    events: "memory.oom_control",
    idle_cache: "total_inactive_file ",
    active_cache: "total_active_file ",
    counts_kills_below: true,
};
const V2: Files = Files {
    usage: "memory.current",
    peak: "memory.peak",
    limit: "memory.max",
    events: "memory.events",
    idle_cache: "inactive_file ",
    active_cache: "active_file ",
    counts_kills_below: false,
};

/// Version 1 writes "no limit" as a number beyond this.
const NO_LIMIT: u64 = 1 << 62;
/// The percentage of its limit from which a cgroup is close to full.
const NEAR_LIMIT: u64 = 90;

pub(crate) struct Cgroup {
    pub directory: PathBuf,
    files: &'static Files,
    /// The kills that each cgroup had counted when it was last seen.
    kills: BTreeMap<PathBuf, u64>,
    /// How many of those are left out of its [`Usage`].
    earlier_kills: u64,
}

pub(crate) struct Usage {
    pub used: u64,
    /// Less the file cache that the kernel would drop before it killed anything.
    pub needed: u64,
    /// Less all file cache, even that which is in use.
    pub besides_cache: u64,
    pub peak: Option<u64>,
    pub limit: Option<u64>,
    /// How many processes the kernel has killed in it for lack of memory. 0 if it does not tell.
    pub kills: u64,
}

pub(crate) fn is_near_limit(bytes: u64, limit: u64) -> bool {
    bytes >= limit / 100 * NEAR_LIMIT
}

impl Cgroup {
    pub(crate) fn at(directory: &Path) -> Option<Self> {
        let files = [&V1, &V2].into_iter().find(|files| directory.join(files.usage).exists())?;
        Some(Self { directory: directory.into(), files, kills: BTreeMap::new(), earlier_kills: 0 })
    }

    /// The cgroup whose [`Usage`] counts only the kills from now on.
    pub(crate) fn without_earlier_kills(mut self) -> Self {
        self.earlier_kills = self.count_kills();
        self
    }

    /// Of the cgroups that hold a process, the job's: a watcher in a step of its own must see the other steps too.
    pub(crate) fn of_job(root: &Sysroot, process: &str) -> Option<Self> {
        let own = own_directory(root, process)?;
        let lineage: Vec<_> = own.ancestors().filter_map(Self::at).collect();
        // Slurm 26.05 no longer names the job's cgroup `job_N`, but the step's below it is still `step_N`.
        let is_step = |path: &&Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"step_"));
        let slurms_job = own.ancestors().find(is_step).and_then(Path::parent);
        let is_slurms_job = |it: &Self| Some(it.directory.as_path()) == slurms_job;
        let limited = lineage.iter().enumerate().rev().filter_map(|(place, it)| Some((it.limit()?, place)));
        let tightest = limited.min_by_key(|&(limit, _)| limit).map(|(_, place)| place);
        let place = lineage.iter().position(|it| is_slurms_job(it) && it.limit().is_some()).or(tightest);
        let place = place.or_else(|| lineage.iter().position(is_slurms_job));
        lineage.into_iter().nth(place.unwrap_or(0))
    }

    /// The cgroups that hold a running process and have a limit, innermost first.
    pub(crate) fn limiting(pid: i32) -> Vec<Self> {
        let own = own_directory(&Sysroot::new(None), &pid.to_string()).unwrap_or_default();
        own.ancestors().filter(|it| it.is_absolute()).filter_map(Self::at).filter(|it| it.limit().is_some()).collect()
    }

    fn number(&self, file: &str, key: &str) -> Option<u64> {
        field(&read_text(&self.directory.join(file)).ok()?, key)?.parse().ok()
    }

    fn limit(&self) -> Option<u64> {
        self.number(self.files.limit, "").filter(|&limit| limit < NO_LIMIT)
    }

    /// `None` once the cgroup has gone.
    pub(crate) fn usage(&mut self) -> Option<Usage> {
        let used = self.number(self.files.usage, "")?;
        let statistics = read_text(&self.directory.join("memory.stat")).unwrap_or_default();
        let cache = |key| field(&statistics, key).and_then(|bytes| bytes.parse().ok()).unwrap_or(0);
        let needed = used.saturating_sub(cache(self.files.idle_cache));
        Some(Usage {
            used,
            needed,
            besides_cache: needed.saturating_sub(cache(self.files.active_cache)),
            peak: self.number(self.files.peak, ""),
            limit: self.limit(),
            kills: self.count_kills().saturating_sub(self.earlier_kills),
        })
    }

    /// The kills in this cgroup and below it. Those of a step that has ended stay counted.
    fn count_kills(&mut self) -> u64 {
        let mut unread = vec![self.directory.clone()];
        while let Some(directory) = unread.pop() {
            if self.files.counts_kills_below {
                let entries = directory.read_dir().into_iter().flatten().flatten();
                unread.extend(entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()));
            }
            let events = read_text(&directory.join(self.files.events)).unwrap_or_default();
            if let Some(Ok(kills @ 1..)) = field(&events, "oom_kill ").map(str::parse) {
                self.kills.insert(directory, kills);
            }
        }
        self.kills.values().sum()
    }
}

fn own_directory(root: &Sysroot, process: &str) -> Option<PathBuf> {
    let memberships = root.read(&format!("proc/{process}/cgroup")).ok()?;
    let path_for = |controller: &str| {
        let mut entries = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        entries.find(|(controllers, _)| controllers.split(',').any(|it| it == controller)).map(|(_, path)| path)
    };
    let (path, kind) = path_for("memory").zip(Some("cgroup")).or(path_for("").zip(Some("cgroup2")))?;
    // A line of mountinfo: id, parent, device, the mount's root, its place, ..., `-`, type, source, options.
    root.read("proc/self/mountinfo").ok()?.lines().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let has_memory = kind == "cgroup2" || filesystem.split([' ', ',']).any(|option| option == "memory");
        let mut fields = mount.split(' ').skip(3).filter(|_| has_memory && filesystem.split(' ').next() == Some(kind));
        let inside = Path::new(path).strip_prefix(fields.next()?).ok()?;
        Some(root.path(fields.next()?.trim_start_matches('/')).join(inside))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kills_are_counted_from_the_start_or_from_now_on() {
        let directory = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| std::fs::write(directory.path().join(file), text).unwrap();
        write(V2.usage, "0");
        write(V2.events, "oom 5\noom_kill 2\n");
        let cgroup = || Cgroup::at(directory.path()).unwrap();
        let mut both = [cgroup(), cgroup().without_earlier_kills()];
        let mut kills = || both.each_mut().map(|cgroup| cgroup.usage().unwrap().kills);
        assert_eq!(kills(), [2, 0]);
        write(V2.events, "oom 6\noom_kill 3\n");
        assert_eq!(kills(), [3, 1]);
    }
}
