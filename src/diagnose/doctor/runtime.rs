//! The plan against an independent witness: the vendor's own runtime, started in each rank's environment.

use std::collections::BTreeSet;

use strum::VariantArray;

use super::{Status, Verdict};
use crate::discover::{nvidia, probe};
use crate::model::pci::is_intel_integrated;
use crate::model::text::{count, join, or_dash};
use crate::model::{AmdSelect, Environment, GpuIndex, GpuKind, Identified, Node, RuntimeAnswer, RuntimeDevice, Vendor};
use crate::pipeline::Launch;
use crate::render::gpu::{self, Reading};

/// Stops at the first rank that is wrong, so that a runtime which hangs is waited for only once.
pub(super) fn check(launch: &Launch) -> Verdict {
    if launch.setup.root.is_capture() {
        return Status::Unchecked.because("this is a capture of another node, whose own verdict is in capture/doctor");
    }
    let (node, inherited) = (&launch.setup.node, &launch.setup.process.env);
    let Some(vendor) = node.vendor() else { return on_a_node_without_gpus(inherited) };
    let runtime = vendor.runtime();
    // The runtime is asked even so, in case gpurun has overlooked a GPU.
    let is_granted_none = launch.grant.gpus.visible.is_empty();
    let nothing_to_prove =
        || Status::Unchecked.because("this job has none of the node's GPUs. Ask for them (Slurm: --gpus-per-node)");
    let mut has_assumed_parts = false;
    for (placement, spec) in &launch.ranks {
        let rank = placement.local_rank;
        let mut env = inherited.clone();
        spec.changes.apply(&mut env);
        let devices = match probe::runtime(vendor, &env) {
            RuntimeAnswer::Devices(devices) => devices,
            RuntimeAnswer::Absent(_) | RuntimeAnswer::Failed(_) if is_granted_none => return nothing_to_prove(),
            RuntimeAnswer::Absent(why) => {
                return Status::Unchecked.because(format!(
                    "{runtime} cannot be asked: {why}. Load the modules that the job will have, or run this in its container"
                ));
            }
            RuntimeAnswer::Failed(why) => {
                return Status::Failed.because(format!(
                    "{runtime} does not start for local rank {rank} ({}): {why}. If it starts on other nodes, have this \
                     node's driver checked",
                    filters(vendor, &env)
                ));
            }
        };
        let mut planned = placement.seen(&launch.grant.gpus);
        if !vendor.keeps_order() {
            planned.sort_unstable();
        }
        let shown = Identified::of(&devices, node, &planned);
        // Where gpurun leaves cards of several models in CUDA's own order, it has planned only how many are shown.
        let is_any_order = node.quirks().is_order_unknown && !nvidia::counts_in_pci_order(&env);
        let is_as_many = shown.unknown.is_empty() && shown.gpus.len() == planned.len();
        if !(shown.is(&planned, node) || is_any_order && is_as_many) {
            return Status::Failed.because(format!(
                "local rank {rank} is to see {}, but {runtime} shows it {} ({}). Unless you set that variable or the \
                 runtime does not support these GPUs, please report this with `gpurun doctor --capture FILE.tar.gz`",
                describe(&planned, node),
                addresses(&devices),
                filters(vendor, &env)
            ));
        }
        has_assumed_parts |= shown.has_assumed_parts;
    }
    if is_granted_none {
        return nothing_to_prove();
    }
    if launch.ranks.iter().any(|(placement, _)| placement.gpus.is_empty() && !placement.is_cpu_rank) {
        return Status::Unchecked.because(format!(
            "{runtime} starts, but gpurun cannot tell which GPU is whose. `gpurun plan --node this` says why"
        ));
    }
    let by_rank = join(launch.ranks.iter().map(|(placement, _)| or_dash(join(&placement.gpus, ","))), " ");
    let limit = if has_assumed_parts { ". It names the cards, but not their tiles or partitions" } else { "" };
    Status::Ok.because(format!(
        "{runtime} shows the planned GPUs to {}. Their GPUs, by rank: {by_rank}{limit}",
        count(launch.ranks.len(), "rank")
    ))
}

/// For `doctor --report`: how the runtime fails in this process's environment, if the node is to blame.
pub(super) fn fault_of_node(node: &Node, env: &Environment) -> Option<String> {
    let vendor = node.vendor()?;
    let mut gpus: Vec<_> = gpu::listing(node, env, Reading::Literal).visible.iter().map(|it| it.gpu).collect();
    // HIP need not support integrated graphics.
    gpus.retain(|&gpu| !node.quirks().amd_integrated.contains(gpu));
    // A job that has no GPU here, or a misspelt list, learns nothing of the node from its runtime.
    if gpus.is_empty() || gpu::listing(node, env, Reading::Intended).unreachable.is_some() {
        return None;
    }
    let devices = match probe::runtime(vendor, env) {
        RuntimeAnswer::Devices(devices) => devices,
        RuntimeAnswer::Absent(_) => return None,
        RuntimeAnswer::Failed(why) => return Some(format!("{}: {why}", vendor.runtime())),
    };
    let cards = gpus.iter().map(|&gpu| node.pci(gpu)).collect::<BTreeSet<_>>().len();
    // CUDA shows a process only some of the MIG instances, and then no whole card.
    let has_mig = node.gpus.iter().any(|gpu| gpu.kind == GpuKind::Mig);
    let least = if has_mig { 1 } else { cards };
    (devices.len() < least)
        .then(|| format!("{}: it finds {} of {}", vendor.runtime(), devices.len(), count(cards, "GPU")))
}

/// Finds GPUs that gpurun has missed altogether.
fn on_a_node_without_gpus(env: &Environment) -> Verdict {
    for &vendor in Vendor::VARIANTS {
        let RuntimeAnswer::Devices(mut devices) = probe::runtime(vendor, env) else { continue };
        devices.retain(|device| vendor != Vendor::Intel || !is_intel_integrated(device.pci));
        if !devices.is_empty() {
            return Status::Failed.because(format!(
                "the kernel's files show no GPU, but {} shows {}. Please report this with `gpurun doctor --capture \
                 FILE.tar.gz`",
                vendor.runtime(),
                addresses(&devices)
            ));
        }
    }
    Status::Irrelevant.because("no GPU")
}

fn describe(gpus: &[GpuIndex], node: &Node) -> String {
    let described = |&gpu: &GpuIndex| node.pci(gpu).map_or(format!("GPU {gpu}"), |pci| format!("GPU {gpu} at {pci}"));
    if gpus.is_empty() { "no GPU".into() } else { join(gpus.iter().map(described), ", ") }
}

fn addresses(devices: &[RuntimeDevice]) -> String {
    if devices.is_empty() { "no GPU".into() } else { join(devices.iter().map(|device| device.pci), ", ") }
}

/// The variables by which the runtime chose.
fn filters(vendor: Vendor, env: &Environment) -> String {
    let setting = |name: &&str| Some(format!("{name}={}", env.get(name)?.display()));
    let settings: Vec<_> = vendor.filters(AmdSelect::Rocr).iter().filter_map(setting).collect();
    if settings.is_empty() { format!("{} is unset", vendor.variables()[0]) } else { join(settings, " ") }
}
