//! Whether a placement depends on how CUDA numbers cards of several models, which gpurun cannot see.

use crate::config::requests::Sizing;
use crate::discover::nvidia;
use crate::model::variables::CUDA;
use crate::model::{GpuGrant, GpusPerRank, Ordinal, Rank, Visibility};
use crate::pipeline::Setup;

pub(super) const REMEDY: &str = "The node has GPUs of different models, which CUDA numbers fastest first and not in \
     PCI order. Export CUDA_DEVICE_ORDER=PCI_BUS_ID, or list the GPUs by UUID in CUDA_VISIBLE_DEVICES";

/// Whether the inherited list names its GPUs by such numbers.
pub(super) fn obscures_grant(setup: &Setup, gpus: &GpuGrant) -> bool {
    setup.process.env.has(CUDA) && setup.node.quirks().is_order_unknown && is_numbered(gpus)
}

pub(super) fn matters_within_job(setup: &Setup, rank: &Rank, gpus: &GpuGrant, sizing: &Sizing) -> bool {
    let Setup { root, config, process, node, .. } = setup;
    let env = &process.env;
    if sizing.gpu_map.is_some() {
        false
    } else if config.intent().placement.visible == Visibility::Keep {
        // gpurun writes no order beside a list that it keeps, so CUDA goes by speed even where Slurm meant PCI order.
        let takes_all = sizing.gpus == Some(GpusPerRank::All) && rank.local_size == Some(1) && !env.has(CUDA);
        !takes_all && is_numbered(gpus) && !nvidia::counts_in_pci_order(env) && nvidia::has_several_models(root, node)
    } else if env.has(CUDA) {
        obscures_grant(setup, gpus)
    } else {
        // Ranks that take only some of the cards might get the display's.
        let takes_some = rank.local_size.is_some_and(|ranks| ranks < gpus.visible.len());
        node.quirks().is_order_unknown && takes_some && sizing.gpus.is_none()
    }
}

fn is_numbered(gpus: &GpuGrant) -> bool {
    gpus.visible.iter().any(|gpu| gpu.name.parse::<Ordinal>().is_ok())
}
