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
    let second = [HIP, CUDA].into_iter().find_map(|variable| Some((variable, env.get(variable)?)));
    let Some((variable, list)) = second.filter(|(_, list)| reading == Reading::Literal || env.get(ROCR) != Some(list))
    else {
        return rocr;
    };
    // Unlike ROCr, HIP skips a repeated entry and goes on.
    let list = list.to_string_lossy();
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
    if options.hip_only {
        let ordinal = |gpu: GpuIndex| node.gpus[..gpu.0].iter().filter(|earlier| earlier.accessible).count();
        return vec![(HIP, Some(join(chosen.iter().map(|visible| ordinal(visible.gpu)), ",")))];
    }
    let mut selection = vec![(ROCR, names(chosen))];
    if node.other_vendors().contains(&Vendor::Nvidia) {
        // CUDA's variable has to stay, and HIP would read it in the error of its own.
        selection.push((HIP, Some(join(0..chosen.len(), ","))));
    }
    selection
}
