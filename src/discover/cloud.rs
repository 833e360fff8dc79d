//! A virtual machine hides the PCI switches, and sometimes the devices' NUMA nodes. Its vendor describes them in a file for
//! NCCL.

use std::path::PathBuf;

use super::dump::{self, nccl};
use crate::model::pci::PciAddress;
use crate::model::{Attachment, Code, Environment, Fabric, Hardware, Scope, Warnings};
use crate::os::sysroot::{Sysroot, field};

const VARIABLE: &str = "NCCL_TOPO_FILE";
pub(crate) const DEFAULT_FILE: &str = "var/run/nvidia-topologyd/virtualTopology.xml";
/// The files that AWS's plugin for NCCL chooses by the instance's type, and where its packages and builds put them.
const AWS_FILES: [(&str, &str); 3] = [
    ("p4d.24xlarge", "p4d-24xl-topo.xml"),
    ("p4de.24xlarge", "p4de-24xl-topo.xml"),
    ("g5.48xlarge", "g5.48xl-topo.xml"),
];
const AWS_PREFIXES: [&str; 4] = ["opt/amazon/ofi-nccl", "opt/amazon/efa", "opt/aws-ofi-nccl", "usr/local"];

/// Adds what that file knows and the kernel does not. The file's CPU masks are ignored, as vendors have shipped wrong ones.
pub(super) fn complete(root: &Sysroot, env: &Environment, node: &mut Hardware, warnings: &mut Warnings) {
    let is_behind_a_bridge = |it: &Attachment| it.bridges.iter().any(|bridge| bridge.parse::<PciAddress>().is_ok());
    let gpus = || node.gpus.iter().map(|gpu| &gpu.attachment);
    let could_help = node.nics.len() > 1 || node.numa.len() > 1 && gpus().any(|it| it.near.is_empty());
    let is_cray = node.nics.iter().any(|nic| nic.fabric == Fabric::Slingshot);
    if node.gpus.is_empty() || is_cray || !could_help || gpus().any(is_behind_a_bridge) {
        return;
    }
    let Some(path) = nccls_file(root, env) else { return };
    let devices = match dump::read_text(&path).and_then(|text| nccl::parse(&text)) {
        Ok(system) => system.devices,
        Err(why) => {
            let message = format!(
                "cannot read NCCL's topology file {}: {why}. GPUs may be paired with far NICs. Correct it or {VARIABLE}",
                path.display()
            );
            return warnings.add(Code::TopologyUnread, Scope::Node, message);
        }
    };
    let cpus = Hardware { numa: node.numa.clone(), ..Hardware::default() };
    let gpus = node.gpus.iter_mut().map(|gpu| &mut gpu.attachment);
    for attachment in gpus.chain(node.nics.iter_mut().map(|nic| &mut nic.attachment)) {
        let Some(device) = devices.iter().find(|device| Some(device.pci) == attachment.pci) else { continue };
        if let Some(numa) = device.numa.filter(|_| attachment.near.is_empty()) {
            attachment.near = cpus.cpus_near(numa);
        }
        if !device.bridges.is_empty() {
            // Devices that the kernel puts on different NUMA nodes share no switch, whatever the file says.
            let numa = format!("numa{}", cpus.numa_of(&attachment.near));
            attachment.bridges = [numa].into_iter().chain(device.bridges.iter().cloned()).collect();
        }
    }
}

/// That file, rewritten with nothing but what [`complete`] takes from it. One that cannot be read stays so.
pub(crate) fn placements_only(root: &Sysroot, env: &Environment) -> Option<String> {
    let Ok(system) = dump::read_text(&nccls_file(root, env)?).and_then(|text| nccl::parse(&text)) else {
        return Some("<system>".into());
    };
    let mut xml = String::from("<system>\n");
    for device in system.devices {
        let mut element = format!("<pci busid=\"{}\"/>", device.pci);
        for bridge in device.bridges.iter().rev() {
            element = format!("<pci busid=\"{bridge}\">{element}</pci>");
        }
        if let Some(numa) = device.numa {
            element = format!("<cpu numaid=\"{numa}\">{element}</cpu>");
        }
        xml += &format!("{element}\n");
    }
    Some(xml + "</system>")
}

/// The file that NCCL would read. It would also look in the home directory, which no launch does.
fn nccls_file(root: &Sysroot, env: &Environment) -> Option<PathBuf> {
    let configured = || Some(field(&root.read("etc/nccl.conf").ok()?, &format!("{VARIABLE}="))?.to_owned());
    if let Some(named) = env.filled(VARIABLE).map(String::from).or_else(configured) {
        // NCCL passes over a file that does not exist.
        return [root.path(named.trim_start_matches('/')), named.into()].into_iter().find(|path| path.is_file());
    }
    let instance = root.value::<String>("sys/devices/virtual/dmi/id/product_name").unwrap_or_default();
    let of_aws = AWS_FILES.iter().filter(|(name, _)| *name == instance);
    let of_aws =
        of_aws.flat_map(|(_, file)| AWS_PREFIXES.map(|prefix| format!("{prefix}/share/aws-ofi-nccl/xml/{file}")));
    of_aws.chain([DEFAULT_FILE.into()]).map(|path| root.path(&path)).find(|path| path.is_file())
}
