//! `gpurun doctor --capture`: an archive for a bug report, which unpacks into a tree for `--sysroot`.
//!
//! Users post it in public. So it holds only what [`listed`] and [`variables`] name, after [`aliases`] has replaced the ids.

mod aliases;
mod listed;
mod tree;
mod variables;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{EntryType, Header};

use self::aliases::Aliases;
use self::tree::{Entries, Entry};
use super::Report;
use crate::config::profile::{BASE, Profile};
use crate::discover::{self, probe, quota};
use crate::model::text::join;
use crate::model::{Environment, Error, Result};
use crate::os::sysroot::{Sysroot, capture};
use crate::os::{file, process, wait};
use crate::pipeline::Setup;

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// The checks whose details tell only of the hardware. The others may name the user's files.
const OF_HARDWARE: [&str; 8] = ["hwloc", "nvml", "runtime", "fabric", "memlock", "gpu-rdma", "gpus", "pcie"];

pub(super) fn write(path: &Path, setup: &Setup, report: &Report<'_>) -> Result<()> {
    let Setup { root, process, profile, .. } = setup;
    let (mut entries, mut aliases) = copy_in_time(root)?;
    let mut add = |path: &str, text: String| entries.insert(path.into(), Entry::File(text));

    if let Some(xml) = discover::nccls_file_in_brief(root, &process.env) {
        add(discover::NCCLS_DEFAULT_FILE, xml);
    }
    // The cgroups' own paths name the user and the job.
    if let Some(cpus) = quota::cpus(root) {
        add("sys/fs/cgroup/cpu.max", format!("{cpus}00000 100000"));
    }
    if let Some(list) = nvmls_list(root, &mut aliases) {
        add(capture::NVML, list);
    }
    let kept = variables::listed(&process.env, &mut aliases);
    add(capture::PROFILE, built_in_part(profile).into());
    add("capture/environment", variables::as_script(&kept));
    add("capture/allowed-cpus", if root.is_real() { process.cpus.clone() } else { setup.node.cpus() }.to_string());
    add("capture/version", format!("gpurun {} for {}", env!("GPURUN_VERSION"), std::env::consts::ARCH));
    add("capture/doctor", verdicts(report, profile, &private_texts(setup, &kept), &mut aliases));

    let archive = archive(&entries).map_err(Error::io("pack", path))?;
    match file::create_new(path, &archive) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Err(exists(path)),
        outcome => outcome.map_err(Error::io("create", path)),
    }
}

pub(super) fn exists(path: &Path) -> Error {
    Error::Usage(format!(
        "cannot create {}, as it exists. Give another name, and capture one node at a time",
        path.display()
    ))
}

/// A read from a driver that hangs cannot be interrupted, so another thread does the reading.
fn copy_in_time(root: &Sysroot) -> Result<(Entries, Aliases)> {
    let root = root.clone();
    let copy = move || {
        let mut aliases = Aliases::default();
        (tree::copy(&root, &mut aliases), aliases)
    };
    wait::at_most(TIME_LIMIT, copy).ok_or_else(|| {
        let seconds = TIME_LIMIT.as_secs();
        Error::Probe(format!(
            "the kernel's files could not be read in {seconds} s, so a driver hangs. Capture another node"
        ))
    })
}

/// Only NVML knows the MIG instances.
fn nvmls_list(root: &Sysroot, aliases: &mut Aliases) -> Option<String> {
    if !root.exists(discover::nvidia::DRIVER) && !root.exists("dev/nvidiactl") {
        return None;
    }
    let gpus = probe::nvml(root).ok()?.gpus.into_iter();
    let lines = gpus.filter_map(|gpu| Some(aliases.in_line(&format!("{} {}", gpu.attachment.pci?, gpu.uuid?))));
    Some(join(lines.collect::<Vec<_>>(), "\n"))
}

/// The built-in profile that the one in force is, or builds on. A site's own files may hold anything.
fn built_in_part(profile: &Profile) -> &str {
    let built_in = profile.layers.iter().rfind(|layer| layer.path.is_none() && !layer.is_shared);
    built_in.map_or(BASE, |layer| &layer.name)
}

/// What a library's complaint might repeat: the names of the host and the user, and any variable's value that was not `kept`.
fn private_texts(Setup { process, .. }: &Setup, kept: &Environment) -> Vec<String> {
    let is_kept = |value| kept.iter().any(|(_, kept)| kept == value);
    let values = process.env.iter().filter(|&(_, value)| !is_kept(value)).map(|(_, value)| value.to_string_lossy());
    let entries = |value: &str| value.split(',').map(|entry| entry.trim().to_owned()).collect::<Vec<_>>();
    let mut texts: Vec<_> = values.flat_map(|value| entries(&value)).collect();
    // Shorter values, and numbers, are parts of too many sentences.
    texts.retain(|text| text.len() > 3 && text.contains(char::is_alphabetic));
    texts.extend([process.host.clone(), process.host.split('.').next().unwrap_or_default().into()]);
    texts.extend(process::user_name(nix::unistd::getuid().as_raw()));
    texts.retain(|text| !text.is_empty());
    texts.sort_by_key(|text| std::cmp::Reverse(text.len()));
    texts
}

fn verdicts(report: &Report<'_>, profile: &Profile, private: &[String], aliases: &mut Aliases) -> String {
    let is_built_in = profile.layers.iter().all(|layer| layer.path.is_none());
    let mut lines = Vec::new();
    for check in &report.checks {
        let mut line = format!("{}: {}", check.check, check.verdict.status);
        if OF_HARDWARE.contains(&check.check) || check.check == "profile" && is_built_in {
            line += &format!(": {}", aliases.in_message(&check.verdict.detail, private));
        }
        lines.push(line);
    }
    lines.extend(report.notes.iter().map(|note| format!("note: {}", note.code)));
    join(lines, "\n")
}

/// Its entries have no owner.
fn archive(entries: &Entries) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    let now = process::time_of_day() as u64;
    let header = |kind, mode, size: usize| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size as u64);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(now);
        header
    };
    for (path, entry) in entries {
        match entry {
            Entry::Directory => archive.append_data(&mut header(EntryType::Directory, 0o755, 0), path, io::empty())?,
            Entry::Link(target) => archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?,
            Entry::File(text) => {
                let text = if text.is_empty() { String::new() } else { format!("{text}\n") };
                archive.append_data(&mut header(EntryType::Regular, 0o644, text.len()), path, text.as_bytes())?
            }
        }
    }
    archive.into_inner()?.finish()
}
