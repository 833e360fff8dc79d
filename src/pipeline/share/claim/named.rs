//! A claim for the GPUs that the command line names itself, as in `gpurun --claim -- env CUDA_VISIBLE_DEVICES=0 ./app`.

use super::super::gpu_order;
use crate::model::{Error, Grant, Ordinal, Result};
use crate::pipeline::Setup;
use crate::program::script::GpuList;
use crate::render::gpu;

/// The `grant` with only the GPUs that `lists` will show the program.
pub(super) fn narrowed(Setup { node, process, .. }: &Setup, grant: &Grant, lists: &[GpuList]) -> Result<Grant> {
    let named = gpu::under(lists, node, &process.env);
    let value_of = |list: &GpuList| list.value.clone().unwrap_or_default().to_string_lossy().into_owned();
    let has_numbers = lists.iter().any(|list| value_of(list).split(',').any(|entry| entry.parse::<Ordinal>().is_ok()));
    if named.is_empty() || !named.is_subset(&grant.gpus.set()) {
        return Err(Error::Usage(format!(
            "--claim can never be met: the command sets {}={}, which is not among the granted GPUs [{}]. Drop that, and \
             let gpurun choose the GPU",
            lists[0].variable,
            value_of(&lists[0]),
            grant.gpus.set()
        )));
    }
    let mut grant = grant.clone().narrowed_to_gpus(&named);
    if has_numbers && node.quirks().is_order_unknown {
        grant.gpus.mark_unknown(gpu_order::REMEDY);
    }
    Ok(grant)
}
