//! AMD: the two filters that ROCr and then HIP apply.

use indexmap::IndexSet;

use super::{Listing, Reading, SelectOptions, Selection, by_ordinal, by_uuid, names};
use crate::model::text::join;
use crate::model::variables::{CUDA, HIP, ROCR};
use crate::model::{Environment, GpuIndex, Node, Vendor, VisibleGpu};

pub(crate) fn listing(node: &Node, env: &Environment, reading: Reading) -> Listing {
    let all = node.accessible_gpus();
    let rocr = match env.get(ROCR) {
        Some(list) => Listing::filter(ROCR, &list.to_string_lossy(), |entry| {
            let gpu =
                if is_uuid(entry) { by_uuid(node, all.iter().copied(), entry)? } else { *all.get(c_number(entry)?)? };
            Some(VisibleGpu { gpu, name: entry.into() })
        }),
        None => {
            let visible = all.iter().enumerate().map(|(ordinal, &gpu)| VisibleGpu { gpu, name: ordinal.to_string() });
            Listing { visible: visible.collect(), unreachable: None }
        }
    };
    if reading == Reading::Literal && env.text(ROCR).is_some_and(|list| has_gap_after(list, rocr.visible.len())) {
        return Listing::default();
    }
    let second = [HIP, CUDA].into_iter().find_map(|variable| Some((variable, env.get(variable)?)));
    match (reading, second) {
        (Reading::Literal, Some((_, list))) => as_hip_reads(node, &rocr.visible, &list.to_string_lossy()),
        (Reading::Intended, Some((variable, list))) if env.get(ROCR) != Some(list) => {
            as_meant(node, rocr, variable, &list.to_string_lossy())
        }
        (Reading::Intended, None) if !env.has(ROCR) => without_integrated(node, rocr),
        _ => rocr,
    }
}

/// Whether an empty entry follows the first `read`, other than at the end. ROCr then fails to start.
fn has_gap_after(list: &str, read: usize) -> bool {
    list.split_terminator(',').nth(read) == Some("")
}

/// A processor's graphics are far slower than the cards beside them, so ranks get them only if a list names them.
fn without_integrated(node: &Node, mut listing: Listing) -> Listing {
    let is_card = |visible: &VisibleGpu| !node.quirks().amd_integrated.contains(visible.gpu);
    if listing.visible.iter().any(is_card) {
        listing.visible.retain(is_card);
    }
    listing
}

/// HIP 6 takes a number only in its plainest spelling, and for a UUID the first GPU whose own begins exactly so. Unlike ROCr,
/// it skips a repeated entry and goes on (ROCm/clr, `rocclr/device/rocm/rocdevice.cpp`).
fn as_hip_reads(node: &Node, among: &[VisibleGpu], list: &str) -> Listing {
    let named = |entry: &str| {
        let has_uuid = |it: &VisibleGpu| node.gpu(it.gpu).uuid.as_deref().is_some_and(|uuid| uuid.starts_with(entry));
        (0..among.len())
            .find(|&at| if entry.starts_with("GPU-") { has_uuid(&among[at]) } else { at.to_string() == entry })
    };
    let places: IndexSet<_> = list.split(',').map_while(named).collect();
    Listing { visible: places.into_iter().map(|place| among[place].clone()).collect(), unreachable: None }
}

/// The GPUs that `list`, the value of HIP's or CUDA's `variable`, is meant to name among those that ROCr shows.
fn as_meant(node: &Node, rocr: Listing, variable: &'static str, list: &str) -> Listing {
    let list = join(list.split(',').map(str::trim).collect::<IndexSet<_>>(), ",");
    let hip = Listing::filter(variable, &list, |entry| {
        if !is_uuid(entry) {
            return by_ordinal(&rocr.visible, entry).cloned();
        }
        let gpu = by_uuid(node, rocr.visible.iter().map(|visible| visible.gpu), entry)?;
        Some(VisibleGpu { gpu, name: entry.into() })
    });
    Listing { unreachable: rocr.unreachable.or(hip.unreachable), ..hip }
}

fn is_uuid(entry: &str) -> bool {
    entry.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("GPU-"))
}

/// ROCr reads numbers as C does, so `010` is eight.
fn c_number(entry: &str) -> Option<usize> {
    match entry.strip_prefix("0x").or(entry.strip_prefix("0X")) {
        Some(hex) => usize::from_str_radix(hex, 16).ok(),
        None => usize::from_str_radix(entry, if entry.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

pub(crate) fn select(node: &Node, chosen: &[&VisibleGpu], options: SelectOptions<'_>) -> Selection {
    // HIP leaves out integrated graphics that it cannot drive, and ROCr counts them. So past those, only ROCr's numbers are sure.
    let follows_integrated = |it: &&VisibleGpu| node.quirks().amd_integrated.iter().any(|gpu| gpu < it.gpu);
    if options.hip_only && !chosen.iter().any(follows_integrated) {
        let ordinal = |gpu: GpuIndex| node.gpus[..gpu.0].iter().filter(|earlier| earlier.accessible).count();
        return vec![(HIP, Some(hip_list(chosen.iter().map(|visible| ordinal(visible.gpu)))))];
    }
    let mut selection = vec![(ROCR, names(chosen))];
    if node.other_vendors().contains(&Vendor::Nvidia) {
        // CUDA's variable has to stay, and HIP would read it if it had none of its own.
        selection.push((HIP, Some(hip_list(0..chosen.len()))));
    }
    selection
}

/// HIP 5 takes an empty list for all GPUs. Every version takes `-1` for none.
fn hip_list(ordinals: impl ExactSizeIterator<Item = usize>) -> String {
    if ordinals.len() == 0 { "-1".into() } else { join(ordinals, ",") }
}
