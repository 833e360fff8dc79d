//! Asking `gpurun-probe`, which holds the libraries that `gpurun` must not link.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::de::DeserializeOwned;

use crate::model::pci::PciAddress;
use crate::model::{
    Attachment, CardHealth, CardUse, Environment, Error, Gpu, GpuKind, Hardware, Result, RuntimeAnswer, Vendor,
};
use crate::os::child::{self, Answer, Dialogue};
use crate::os::sysroot::{Sysroot, capture};

/// Without persistence mode, NVML takes seconds to start.
const DRIVER_TIME_LIMIT: Duration = Duration::from_secs(5);
/// A runtime sets up every GPU that it shows, and its libraries may come from a busy file system.
const RUNTIME_TIME_LIMIT: Duration = Duration::from_secs(60);
const HWLOC_TIME_LIMIT: Duration = Duration::from_secs(60);

/// The GPUs that NVML shows this process.
pub(crate) fn nvml(root: &Sysroot) -> Result<Hardware> {
    if root.is_capture() {
        return captured_nvml(root).ok_or_else(|| Error::Probe("NVML gave no answer on the captured node".into()));
    }
    ask(&["nvml"], Stdio::null(), None, DRIVER_TIME_LIMIT)
}

fn captured_nvml(root: &Sysroot) -> Option<Hardware> {
    let gpu = |line: &str| {
        let (address, uuid) = line.split_once(' ')?;
        let kind = if uuid.starts_with("MIG-") { GpuKind::Mig } else { GpuKind::Plain };
        let attachment = Attachment { pci: Some(address.parse().ok()?), ..Attachment::default() };
        Some(Gpu { kind, uuid: Some(uuid.into()), ..Gpu::new(Vendor::Nvidia, attachment) })
    };
    let gpus = root.read(capture::NVML).ok()?.lines().map(gpu).collect::<Option<_>>()?;
    Some(Hardware { gpus, ..Hardware::default() })
}

/// The cards on which NVML shows a process computing.
pub(super) fn cards_in_use() -> Result<Vec<PciAddress>> {
    ask(&["in-use"], Stdio::null(), None, DRIVER_TIME_LIMIT)
}

/// What NVML has counted on each card. Some of that comes from the cards' firmware, which takes longer.
pub(super) fn card_health(root: &Sysroot) -> Result<Vec<CardHealth>> {
    if root.is_capture() {
        return Err(Error::Probe("this is a capture of another node".into()));
    }
    ask(&["health"], Stdio::null(), None, DRIVER_TIME_LIMIT * 3 / 2)
}

/// Starts a probe that keeps NVML open, as opening it takes long and wakes every card.
pub(super) fn start_watching() -> Result<Dialogue> {
    let (mut command, file) = command(&["watch"])?;
    Dialogue::start(&mut command).map_err(Error::io("run", file))
}

/// Who uses each card that such a probe can see. `None` if it has not answered in time, which it may yet do.
pub(super) fn card_uses(probe: &mut Dialogue) -> Result<Option<Vec<CardUse>>> {
    let answer = match probe.ask(DRIVER_TIME_LIMIT) {
        Ok(answer) => answer,
        Err(cause) if cause.kind() == ErrorKind::TimedOut => return Ok(None),
        Err(_) => return Err(Error::Probe("gpurun-probe has ended".into())),
    };
    let uses: std::result::Result<_, String> =
        serde_json::from_slice(&answer).map_err(|_| Error::Probe("gpurun-probe is of another release".into()))?;
    uses.map(Some).map_err(Error::Probe)
}

/// The devices that `vendor`'s runtime shows to a program whose environment is `env`. No launch calls this.
pub(crate) fn runtime(vendor: Vendor, env: &Environment) -> RuntimeAnswer {
    let (mut command, probe) = match command(&["runtime", vendor.into()]) {
        Ok(found) => found,
        Err(why) => return RuntimeAnswer::Absent(why.to_string()),
    };
    command.env_clear().envs(env.iter().filter(|&(name, _)| name != "LD_PRELOAD"));
    let answer = match child::ask(&mut command, RUNTIME_TIME_LIMIT) {
        Ok(answer) => answer,
        Err(cause) if cause.kind() == ErrorKind::TimedOut => {
            return RuntimeAnswer::Failed(format!("it gave no answer in {} s", RUNTIME_TIME_LIMIT.as_secs()));
        }
        Err(cause) => return RuntimeAnswer::Absent(cannot_run(&probe, &cause)),
    };
    // A runtime may print to standard output too.
    if let Some(said) = answer.stdout.rsplit(|&byte| byte == b'\n').find_map(|line| serde_json::from_slice(line).ok()) {
        return said;
    }
    match answer.status.signal() {
        Some(_) => RuntimeAnswer::Failed(format!("it {}", crash(&answer))),
        // The probe itself did not start, as where it is of another release or lacks a library of its own.
        None if matches!(answer.status.code(), Some(2 | 126 | 127)) => {
            RuntimeAnswer::Absent(format!("{} does not run: {}", probe.display(), answer.complaint()))
        }
        None => RuntimeAnswer::Failed(format!("it ended the process: {}", answer.complaint())),
    }
}

/// The node of an `lstopo` dump.
pub(super) fn dump(xml: &str) -> Result<Hardware> {
    let in_memory = || -> io::Result<File> {
        let mut file = File::from(memfd_create("gpurun-dump", MFdFlags::MFD_CLOEXEC)?);
        file.write_all(xml.as_bytes()).and_then(|()| file.rewind())?;
        Ok(file)
    };
    let file = in_memory().map_err(Error::io("copy", "the dump"))?;
    ask(&["hwloc", "-"], file.into(), None, HWLOC_TIME_LIMIT)
}

/// hwloc's reading of the same kernel files that gpurun reads.
pub(crate) fn hwloc(root: &Sysroot) -> Result<Hardware> {
    ask(&["hwloc"], Stdio::null(), (!root.is_real()).then(|| root.path("")), HWLOC_TIME_LIMIT)
}

/// The probe's command, and its file.
fn command(arguments: &[&str]) -> Result<(Command, PathBuf)> {
    let probe =
        std::env::current_exe().map_err(Error::io("find", "gpurun's own folder"))?.with_file_name("gpurun-probe");
    // Drop LD_PRELOAD: a GTL library or a profiler there is meant for the program.
    let mut command = Command::new(&probe);
    command.args(arguments).env_remove("LD_PRELOAD");
    Ok((command, probe))
}

fn ask<T: DeserializeOwned>(arguments: &[&str], input: Stdio, root: Option<PathBuf>, limit: Duration) -> Result<T> {
    let (mut command, probe) = command(arguments)?;
    if let Some(root) = root {
        command.env("HWLOC_FSROOT", root).env("HWLOC_COMPONENTS", "linux,stop");
    }
    let answer = child::ask_about(&mut command, input, limit).map_err(|cause| {
        Error::Probe(match cause.kind() {
            ErrorKind::TimedOut => format!("gpurun-probe gave no answer in {} s", limit.as_secs()),
            _ => cannot_run(&probe, &cause),
        })
    })?;
    if answer.status.signal().is_some() {
        return Err(Error::Probe(format!("gpurun-probe {}", crash(&answer))));
    }
    serde_json::from_slice(&answer.stdout).map_err(|_| Error::Probe(answer.complaint()))
}

fn cannot_run(probe: &Path, cause: &io::Error) -> String {
    format!(
        "cannot run {}: {cause}. It comes with gpurun's packages, and with `cargo install --features hwloc`",
        probe.display()
    )
}

fn crash(answer: &Answer) -> String {
    let last_words = if answer.stderr.is_empty() { String::new() } else { format!(": {}", answer.complaint()) };
    format!("crashed with {}{last_words}", answer.status)
}
