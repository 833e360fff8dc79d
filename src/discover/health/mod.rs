//! Reading the state of the node's GPUs and fabric ports. It needs no privileges, and puts no work on a GPU.

mod gpus;
mod pcie;
mod ports;

use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use self::pcie::Device;
use crate::model::{Defect, Environment, Error, Health, Result, Warnings};
use crate::os::sysroot::Sysroot;
use crate::os::{child, process};

/// The first argument of the helper that does the reading. The second is the root.
pub(crate) const ROLE: &str = "--read-health";

/// It is longer than NVML may take, so that the helper can still tell what the kernel's files show.
const TIME_LIMIT: Duration = Duration::from_secs(15);

/// Asks a helper process, since a read from a driver that hangs cannot be interrupted.
pub(crate) fn read(root: &Sysroot) -> Result<Health> {
    let mut helper = Command::new(process::own_file()?);
    match child::ask(helper.arg(ROLE).arg(root.path("")).env_remove("LD_PRELOAD"), TIME_LIMIT) {
        Ok(answer) => serde_json::from_slice(&answer.stdout).map_err(|_| Error::Probe(answer.complaint())),
        Err(cause) if cause.kind() == ErrorKind::TimedOut => {
            let mut health = Health::default();
            health.add(Defect::Hang, 1, format!("no answer in {} s", TIME_LIMIT.as_secs()));
            Ok(health)
        }
        Err(cause) => Err(Error::io("run", helper.get_program())(cause)),
    }
}

/// The work of the helper.
pub(crate) fn print(root: &Path) -> io::Result<()> {
    let health = read_here(&Sysroot::new(Some(root)), &process::environment()).map_err(io::Error::other)?;
    io::stdout().write_all(&serde_json::to_vec(&health)?)?;
    io::stdout().flush()
}

fn read_here(root: &Sysroot, env: &Environment) -> Result<Health> {
    let hardware = super::hardware(root, env, &mut Warnings::default())?;
    let mut health = Health::default();
    let cards = hardware.cards().map(|card| (Device::Gpu, &card[0].attachment));
    let mut devices: Vec<_> =
        cards.chain(ports::of_fabric(&hardware).map(|nic| (Device::Nic(&nic.name), &nic.attachment))).collect();
    devices.dedup_by_key(|(_, attachment)| attachment.pci);
    for (device, attachment) in devices {
        pcie::read(root, device, attachment, &mut health);
    }
    ports::read(root, &hardware, &mut health);
    gpus::read(root, env, &hardware, &mut health);
    Ok(health)
}
