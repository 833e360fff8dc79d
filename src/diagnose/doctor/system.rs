//! Checks on the fabric, the kernel and the shell's surroundings.

use std::fs::File;
use std::io::Read;

use super::{Status, Verdict};
use crate::config::limit::Limit;
use crate::discover::program;
use crate::model::text::{bytes, count, join};
use crate::model::{Environment, Fabric, Nic, Node, Vendor};
use crate::os::sysroot::Sysroot;
use crate::pipeline::Setup;

/// A lower memlock limit draws a warning, since a large job registers its whole halo for RDMA.
const AMPLE_MEMLOCK: u64 = 1 << 30;

pub(crate) fn fabric(Setup { node, profile, .. }: &Setup) -> Verdict {
    // Ethernet ports without a cable are common, and matter only where ranks use their like.
    let in_use = node.ports().first().map(|nic| nic.fabric);
    let matters = |nic: &Nic| profile.ports.admits(nic) && (nic.fabric != Fabric::Roce || in_use == Some(Fabric::Roce));
    let names =
        |suits: &dyn Fn(&Nic) -> bool| join(node.nics.iter().filter(|nic| suits(nic)).map(Nic::port_name), ", ");
    // A card of two ports often has one cable. Only a comparison with other nodes can tell whether it should have two.
    let is_spare = |nic: &Nic| node.active_nics().any(|other| other.shares_card_with(nic));
    let down = names(&|nic| !nic.active && matters(nic) && !is_spare(nic));
    let denied = names(&|nic| nic.active && !nic.accessible && profile.ports.admits(nic));

    let mut others = String::new();
    for (remark, ports) in [
        ("ranks do not use", names(&|nic| nic.is_usable() && !node.ports().contains(nic))),
        ("down, on a card that has another port up:", names(&|nic| !nic.active && matters(nic) && is_spare(nic))),
        ("this process cannot open the /dev/infiniband device of", denied.clone()),
    ] {
        if !ports.is_empty() {
            others += &format!("; {remark} {ports}");
        }
    }
    match in_use.map(|fabric| count(node.ports().len(), &format!("{fabric} port"))) {
        None if !denied.is_empty() => Status::Warning.because(format!(
            "no RDMA port is usable{others}. If this is a container and the job spans several nodes, pass \
             /dev/infiniband into it"
        )),
        None if down.is_empty() => Status::Irrelevant.because(format!("no RDMA port for ranks is up{others}")),
        None => {
            Status::Failed.because(format!("every port is down: {down}. Exclude this node, and have the links checked"))
        }
        Some(up) if down.is_empty() => Status::Ok.because(format!("{up} up{others}")),
        Some(up) => Status::Warning.because(format!(
            "{up} up. These ports are down, and gpurun will not use them: {down}. If they are cabled, have the links \
             checked{others}"
        )),
    }
}

pub(crate) fn memlock(setup: &Setup) -> Verdict {
    match Limit::Memlock.resolve(setup.config.settings.limits.get(&Limit::Memlock).copied()) {
        Err(why) => Status::Failed.because(why.to_string()),
        Ok(_) if setup.node.nics.iter().all(|nic| nic.fabric == Fabric::Roce && !nic.active) => {
            Status::Irrelevant.because("no RDMA fabric")
        }
        Ok((u64::MAX, _)) => Status::Ok.because("unlimited"),
        Ok((soft @ AMPLE_MEMLOCK.., _)) => Status::Ok.because(bytes(soft)),
        Ok((soft, _)) => Status::Warning.because(format!(
            "the program may lock only {}. Ask the administrator for LimitMEMLOCK=infinity on the launcher's daemon",
            bytes(soft)
        )),
    }
}

/// InfiniBand registers GPU memory through a peer-memory module, or through DMA-BUF where the kernel has P2P DMA.
pub(crate) fn gpu_rdma(root: &Sysroot, node: &Node) -> Verdict {
    let (Some(vendor), [_, ..]) = (node.vendor(), &node.nics[..]) else {
        return Status::Irrelevant.because("no GPU, or no RDMA fabric");
    };
    if node.nics.iter().all(|nic| nic.fabric == Fabric::Slingshot) {
        return Status::Unchecked.because("Slingshot's driver does not show whether it can register GPU memory");
    }
    if let Some(module) = peer_memory_module(root, vendor) {
        return Status::Ok.because(format!("peer memory is loaded (/{module})"));
    }
    let is_closed = |version: String| !version.contains("Open Kernel Module");
    if vendor == Vendor::Nvidia && root.value("proc/driver/nvidia/version").is_some_and(is_closed) {
        return Status::Warning.because(
            "no peer-memory module, and DMA-BUF needs NVIDIA's open kernel module, so ibv_reg_mr may fail on GPU \
             buffers. Ask the administrator to load nvidia-peermem",
        );
    }
    let release = root.value::<String>("proc/sys/kernel/osrelease").unwrap_or_default();
    let configuration = [format!("boot/config-{release}"), format!("lib/modules/{release}/config")]
        .into_iter()
        .find_map(|it| root.read(&it).ok());
    let has = |text: &str, option: &str| text.lines().any(|line| line == option);
    match configuration.map(|it| has(&it, "CONFIG_PCI_P2PDMA=y") && has(&it, "CONFIG_DMABUF_MOVE_NOTIFY=y")) {
        Some(true) => Status::Ok.because("no peer-memory module, but the kernel has DMA-BUF with P2P DMA"),
        Some(false) => Status::Warning.because(
            "no peer-memory module, and the kernel lacks CONFIG_PCI_P2PDMA or CONFIG_DMABUF_MOVE_NOTIFY, so \
             ibv_reg_mr may fail on GPU buffers. Ask the administrator for one of them, or turn GPU-aware MPI off",
        ),
        None => Status::Unchecked
            .because("no peer-memory module, and the kernel's configuration cannot be read to look for DMA-BUF"),
    }
}

/// The file that shows such a module to be loaded.
pub(super) fn peer_memory_module(root: &Sysroot, vendor: Vendor) -> Option<&'static str> {
    let files: &[&str] = match vendor {
        Vendor::Nvidia => &[
            "sys/module/nvidia_peermem",
            "sys/module/nv_peer_mem",
            "sys/kernel/mm/memory_peers/nv_mem",
            "sys/kernel/mm/memory_peers/nv_mem_nc",
        ],
        Vendor::Amd => {
            &["sys/kernel/mm/memory_peers/amdkfd", "sys/kernel/memory_peers/amdkfd", "sys/memory_peers/amdkfd"]
        }
        Vendor::Intel => &[],
    };
    files.iter().copied().find(|file| root.exists(file))
}

/// Checks which `gpurun` comes first on PATH, since ROCm ships a shell script of the same name.
pub(crate) fn path(env: &Environment) -> Verdict {
    let Ok(first) = program::find("gpurun".as_ref(), env.get("PATH")) else {
        return Status::Irrelevant.because("no gpurun is on PATH, so job scripts must give this one's path");
    };
    if first.canonicalize().ok() == std::env::current_exe().ok() {
        return Status::Ok.because("this gpurun comes first on PATH");
    }
    let mut start = [0; 2];
    let is_script = File::open(&first).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!";
    let (status, what) = if is_script {
        (Status::Failed, "a script, probably ROCm's unrelated gpurun")
    } else {
        (Status::Warning, "another gpurun")
    };
    status.because(format!(
        "{} comes first on PATH and is {what}. Load this one's module after ROCm's, or give its path",
        first.display()
    ))
}
