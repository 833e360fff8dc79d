//! What the kernel tells of this process and of those above it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::num::ParseIntError;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::str::FromStr;
use std::sync::Mutex;
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, io};

use nix::sys::signal::Signal;
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{self, Pid};

use super::sysroot::{field, read_text};
use super::{child, sys, wait};
use crate::model::{Cpu, CpuSet, Environment, Error};

pub(crate) fn environment() -> Environment {
    std::env::vars_os().collect()
}

pub(crate) fn own_file() -> crate::model::Result<PathBuf> {
    std::env::current_exe().map_err(Error::io("find", "gpurun's own file"))
}

pub(crate) fn host() -> String {
    unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// Whether this process was started with `signal` ignored.
pub(crate) fn ignores(signal: Signal) -> bool {
    let status = read_text("/proc/self/status".as_ref()).unwrap_or_default();
    let ignored = field(&status, "SigIgn:").and_then(|mask| u64::from_str_radix(mask, 16).ok());
    ignored.is_some_and(|mask| mask & 1 << (signal as i32 - 1) != 0)
}

/// In seconds since 1970, to the millisecond.
pub(crate) fn time_of_day() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as f64 / 1000.0
}

/// The clock by which /proc gives a process's start. It ticks 100 times a second on every 64-bit Linux.
pub(crate) fn ticks_since_boot() -> u64 {
    clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(0, |time| Duration::from(time).as_millis() as u64 / 10)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Ancestor {
    pub pid: i32,
    pub parent_pid: i32,
    pub name: String,
    /// In clock ticks since boot. With `pid`, it identifies the process.
    pub started: u64,
    pub cpus: CpuSet,
}

impl Ancestor {
    pub(crate) fn read(pid: i32) -> Option<Self> {
        let stat = Stat::read(pid)?;
        let cpus = sys::affinity(Pid::from_raw(pid)).ok()?;
        Some(Self { pid, parent_pid: stat.field(4)?, name: stat.name()?.into(), started: stat.field(22)?, cpus })
    }

    pub(crate) fn id(&self) -> ProcessId {
        ProcessId { pid: self.pid, started: self.started }
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        Self::read(self.parent_pid)
    }

    /// The environment that it started with. Another user's process does not show it.
    pub(crate) fn environment(&self) -> Option<Environment> {
        let bytes = fs::read(format!("/proc/{}/environ", self.pid)).ok()?;
        Some(String::from_utf8_lossy(&bytes).split('\0').filter_map(|entry| entry.split_once('=')).collect())
    }

    /// The same for a process that may hang in a driver, where reading its environment can hang too.
    pub(crate) fn environment_unless_stuck(&self) -> Option<Environment> {
        let this = self.clone();
        wait::at_most(Duration::from_secs(1), move || this.environment()).flatten()
    }

    /// The first word of its command line.
    pub(crate) fn command_name(&self) -> Option<OsString> {
        let line = fs::read(format!("/proc/{}/cmdline", self.pid)).ok()?;
        line.split(|&byte| byte == 0).next().map(|word| OsStr::from_bytes(word).into())
    }

    pub(crate) fn arguments(&self) -> Vec<String> {
        let line = fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&line).split('\0').skip(1).map(String::from).collect()
    }
}

/// A process and those above it, the nearest first.
pub(crate) fn lineage(pid: i32) -> impl Iterator<Item = Ancestor> {
    std::iter::successors(Ancestor::read(pid), Ancestor::parent)
}

/// The user that a process runs as.
pub(crate) fn owner(pid: i32) -> Option<u32> {
    Some(fs::metadata(format!("/proc/{pid}")).ok()?.uid())
}

/// A user's name. A static program cannot ask a site's directory service, so `getent` does.
pub(crate) fn user_name(uid: u32) -> Option<String> {
    static NAMES: Mutex<BTreeMap<u32, Option<String>>> = Mutex::new(BTreeMap::new());
    let ask = || {
        let answer =
            child::ask(Command::new("getent").args(["passwd", &uid.to_string()]), Duration::from_secs(2)).ok()?;
        Some(String::from_utf8_lossy(&answer.stdout).split_once(':')?.0.into())
    };
    NAMES.lock().ok()?.entry(uid).or_insert_with(ask).clone()
}

/// `python (pid 4711, user ada)`, or as much of that as can be seen.
pub(crate) fn describe(pid: i32) -> String {
    let Some((process, uid)) = Ancestor::read(pid).zip(owner(pid)) else { return format!("pid {pid}") };
    format!("{} (pid {pid}, user {})", process.name, user_name(uid).unwrap_or(uid.to_string()))
}

/// The letter of proc(5) for a thread's state, and the CPU that it last ran on or is waiting for.
pub(crate) fn thread_state(pid: i32, thread: i32) -> Option<(char, Cpu)> {
    let stat = Stat(read_text(format!("/proc/{pid}/task/{thread}/stat").as_ref()).ok()?);
    stat.field(3).zip(stat.field(39))
}

/// The CPU time of a process and of the children that it has waited for. Each of the four parts is rounded down to 10 ms.
pub(crate) fn cpu_time_with_children(pid: i32) -> Option<Duration> {
    let stat = Stat::read(pid)?;
    let ticks: u64 = (14..=17).map(|number| stat.field::<u64>(number)).sum::<Option<_>>()?;
    Some(Duration::from_millis(ticks * 10))
}

/// `/proc/PID/stat`.
struct Stat(String);

impl Stat {
    fn read(pid: i32) -> Option<Self> {
        read_text(format!("/proc/{pid}/stat").as_ref()).ok().map(Self)
    }

    /// The command's name, which may itself hold spaces and parentheses.
    fn name(&self) -> Option<&str> {
        Some(self.0.split_once('(')?.1.rsplit_once(')')?.0)
    }

    /// A field, by its number in proc(5).
    fn field<T: FromStr>(&self, number: usize) -> Option<T> {
        self.0.rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse().ok()
    }
}

/// Identifies one process, also after an `exec`: a pid is reused, but not with the same start time.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display, serde::Serialize,
    serde::Deserialize
)]
#[display("{pid}-{started}")]
pub(crate) struct ProcessId {
    pub pid: i32,
    started: u64,
}

/// What the kernel says of a process that has not ended.
pub(crate) struct Living {
    pub is_stopped: bool,
}

impl ProcessId {
    pub(crate) fn this() -> io::Result<Self> {
        let pid = unistd::getpid().as_raw();
        let started = Stat::read(pid).and_then(|stat| stat.field(22));
        Ok(Self { pid, started: started.ok_or_else(|| io::Error::other("/proc does not show this process"))? })
    }

    /// In clock ticks since boot.
    pub(crate) fn started(self) -> u64 {
        self.started
    }

    /// Orders processes by when they started. Within one tick of the clock, their pids tell.
    pub(crate) fn birth_order(self) -> (u64, i32) {
        (self.started, self.pid)
    }

    pub(crate) fn is_stopped(self) -> bool {
        self.living().is_some_and(|living| living.is_stopped)
    }

    pub(crate) fn living(self) -> Option<Living> {
        let stat = Stat::read(self.pid).filter(|stat| stat.field(22) == Some(self.started))?;
        let state: char = stat.field(3)?;
        // A process whose first thread alone has ended shows as a zombie too.
        let has_ended = matches!(state, 'Z' | 'X') && stat.field(20) <= Some(1);
        (!has_ended).then_some(Living { is_stopped: matches!(state, 'T' | 't') })
    }

    /// Whether it is the user's, even if it has since run a set-user-ID program.
    pub(crate) fn belongs_to(self, user: u32) -> bool {
        let status = read_text(format!("/proc/{}/status", self.pid).as_ref()).unwrap_or_default();
        field(&status, "Uid:").is_some_and(|ids| ids.split_whitespace().any(|id| id.parse() == Ok(user)))
    }
}

impl FromStr for ProcessId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let (pid, started) = text.split_once('-').unwrap_or_default();
        Ok(Self { pid: pid.parse()?, started: started.parse()? })
    }
}
