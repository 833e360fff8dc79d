//! Which parts of which GPUs are taken: by the holders on the board, and by the waiters who would be served first.

use std::collections::BTreeMap;

use crate::model::{ClaimKey, GpuShare, Room};

#[derive(Clone, Default)]
pub(super) struct Ledger {
    /// For each GPU, the number of each part that is taken, with its size.
    taken: BTreeMap<ClaimKey, Vec<(usize, GpuShare)>>,
    /// Known only to a claim by memory. Others assume that such a claim fits.
    rooms: BTreeMap<ClaimKey, Room>,
}

impl Ledger {
    /// The rooms already allow for the holders' promises.
    pub(super) fn new(
        held: impl Iterator<Item = (ClaimKey, usize, GpuShare)>,
        rooms: BTreeMap<ClaimKey, Room>,
    ) -> Self {
        let mut ledger = Self::default();
        held.for_each(|(gpu, number, share)| ledger.take(gpu, number, share));
        Self { rooms, ..ledger }
    }

    /// As it would be if every claim ended.
    pub(super) fn without_claims(rooms: &BTreeMap<ClaimKey, Room>) -> Self {
        let rooms = rooms.iter().map(|(&gpu, &room)| (gpu, Room { free: room.without_claims, ..room })).collect();
        Self { rooms, ..Self::default() }
    }

    pub(super) fn take(&mut self, gpu: ClaimKey, number: usize, share: GpuShare) {
        self.taken.entry(gpu).or_default().push((number, share));
        self.rooms.entry(gpu).and_modify(|room| room.free = room.free.saturating_sub(share.mebibytes()));
    }

    /// The number of the part that a task could take, and how many tasks are there already. Tasks that divide a GPU in
    /// different ways would share cores, so they never share it.
    pub(super) fn vacancy(&self, gpu: ClaimKey, share: GpuShare) -> Option<(usize, usize)> {
        let taken = self.taken.get(&gpu).map_or(&[][..], Vec::as_slice);
        if taken.iter().any(|(_, theirs)| theirs.parts() != share.parts()) {
            return None;
        }
        let number = match share {
            GpuShare::OneOf(parts) => (0..parts).find(|&part| taken.iter().all(|&(number, _)| number != part))?,
            GpuShare::Mebibytes(size) if self.rooms.get(&gpu).is_some_and(|room| room.free < size) => return None,
            GpuShare::Mebibytes(size) => first_gap(taken, size),
        };
        Some((number, taken.len()))
    }
}

/// A claim by memory is numbered by where it would begin if the promises lay side by side. That decides its cores.
fn first_gap(taken: &[(usize, GpuShare)], size: usize) -> usize {
    let mut ranges: Vec<_> =
        taken.iter().map(|&(start, share)| start..start.saturating_add(share.mebibytes())).collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges
        .iter()
        .fold(0, |start, next| if start.saturating_add(size) <= next.start { start } else { start.max(next.end) })
}
