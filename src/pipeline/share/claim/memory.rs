//! What the GPUs' memory means for a claim: how much is left to promise, and who uses a GPU without having claimed it.

use std::collections::BTreeMap;

use crate::discover::gpu_use::{GpuUse, GpuUseReader, Holding};
use crate::model::text::bytes;
use crate::model::{ClaimKey, Code, Error, GpuIndex, GpuMemory, Grant, Part, Result, Room, Scope, Warnings};
use crate::peers::claims::{self, Holder};
use crate::pipeline::Setup;

/// Another's use of a GPU draws a warning from this much memory on.
const NOTICEABLE: u64 = 1 << 30;

pub(super) fn read(Setup { root, node, .. }: &Setup) -> GpuUse {
    GpuUseReader::default().read(root, node, &[])
}

/// The memory of each GPU whose driver tells it. A promise counts as far as its holder has not yet taken it up.
pub(super) fn rooms(setup: &Setup, seen: &GpuUse, holders: &[Holder]) -> BTreeMap<ClaimKey, Room> {
    let room = |(&gpu, memory): (&GpuIndex, &GpuMemory)| {
        let key = claims::key(&setup.node, gpu);
        let total = mebibytes(memory.total.saturating_sub(memory.reserved));
        let unused = mebibytes(memory.total.saturating_sub(memory.used)).min(total);
        let mut room = Room { total, without_claims: unused, free: unused };
        for holder in holders.iter().filter(|holder| holder.gpu == key) {
            let own = seen.holdings.iter().filter(|it| it.gpu == gpu && it.is_under(holder.process));
            let own_bytes: Option<u64> = own.map(|it| it.bytes).sum();
            let in_use = own_bytes.filter(|_| seen.known.contains(gpu)).map(mebibytes);
            room.free = room.free.saturating_sub(holder.share.mebibytes().saturating_sub(in_use.unwrap_or(0)));
            // Where the driver does not tell whose the memory is, it may all be this holder's.
            room.without_claims = room.without_claims.saturating_add(in_use.unwrap_or(total)).min(total);
        }
        (key, room)
    };
    seen.memory.iter().map(room).collect()
}

/// All the memory of those granted GPUs that have `mebibytes` at all. Fails unless there are `wanted` of them.
pub(super) fn capacity(
    setup: &Setup,
    grant: &Grant,
    mebibytes: usize,
    wanted: usize,
) -> Result<BTreeMap<ClaimKey, Room>> {
    let mut rooms = rooms(setup, &read(setup), &[]);
    rooms.retain(|&key, _| grant.gpus.visible.iter().any(|it| claims::key(&setup.node, it.gpu) == key));
    let Some(largest) = rooms.values().map(|room| room.total).max() else {
        return Err(Error::Usage(
            "--claim-memory cannot be used here, because gpurun cannot read how much memory the GPUs have. It can do \
             so only for whole NVIDIA GPUs (through gpurun-probe and NVML) and whole AMD GPUs. Use --claims-per-gpu \
             instead"
                .into(),
        ));
    };
    rooms.retain(|_, room| room.total >= mebibytes);
    if rooms.len() < wanted {
        let [asked, largest] = [mebibytes, largest].map(|size| bytes((size as u64) << 20));
        return Err(Error::Usage(format!(
            "--claim can never be met: too few GPUs have {asked}, and the largest has {largest} for programs. Lower \
             --claim-memory"
        )));
    }
    Ok(rooms.into_iter().map(|(key, room)| (key, Room::all_free(room.total))).collect())
}

fn mebibytes(bytes: u64) -> usize {
    (bytes >> 20) as usize
}

/// Warns if a process that is under no claim has much memory on one of the `taken` GPUs.
pub(super) fn warn_of_other_use(
    setup: &Setup,
    taken: &[Part],
    is_claimant: impl Fn(&Holding) -> bool,
    warnings: &mut Warnings,
) {
    let holdings = read(setup).holdings;
    let is_noticeable = |it: &&Holding| it.bytes >= Some(NOTICEABLE) && taken.iter().any(|part| part.gpu == it.gpu);
    if let Some(Holding { pid, gpu, bytes: Some(held), .. }) =
        holdings.iter().filter(is_noticeable).find(|it| !is_claimant(it))
    {
        let message = format!(
            "this task was given GPU {gpu}, the best unclaimed GPU, but process {pid}, which was not started with \
             --claim, is using {} of its memory. To wait until enough memory is free, use --claim-memory SIZE",
            bytes(*held)
        );
        warnings.add(Code::GpuBusy, Scope::Rank, message);
    }
}
