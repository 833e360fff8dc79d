//! NVIDIA: CUDA_VISIBLE_DEVICES.

use super::{Listing, Reading, Selection, by_ordinal, by_uuid, cards, names};
use crate::model::variables::CUDA;
use crate::model::{Environment, GpuIndex, GpuKind, Node, VisibleGpu};

pub(crate) fn listing(node: &Node, env: &Environment, reading: Reading) -> Listing {
    let cards = cards(node);
    let Some(list) = env.get(CUDA) else {
        return Listing { visible: unfiltered(node, &cards), unreachable: None };
    };
    let list = list.to_string_lossy();
    Listing::filter(CUDA, &list, |entry| {
        let gpu = match (is_uuid(entry), reading) {
            // CUDA stops reading where a list turns from numbers to UUIDs, or back.
            (kind, _) if kind != is_uuid(list.trim_start()) => None,
            (true, Reading::Intended) => with_uuid(node, entry),
            (true, Reading::Literal) => with_uuid(node, entry).or_else(|| with_undashed_uuid(node, entry)),
            (false, Reading::Intended) => by_ordinal(&cards, entry).map(|card| card[0]),
            (false, Reading::Literal) => by_ordinal(&cards, leading_number(entry)).map(|card| card[0]),
        };
        Some(VisibleGpu { gpu: gpu?, name: entry.into() })
    })
}

/// All GPUs, by number. A MIG instance has none, and a list cannot mix, so beside one the whole cards go by UUID too.
fn unfiltered(node: &Node, cards: &[Vec<GpuIndex>]) -> Vec<VisibleGpu> {
    let has_mig = cards.iter().flatten().any(|&gpu| node.gpu(gpu).kind == GpuKind::Mig);
    let name =
        |ordinal: usize, gpu| node.gpu(gpu).uuid.clone().filter(|_| has_mig).unwrap_or_else(|| ordinal.to_string());
    let numbered = cards.iter().enumerate().flat_map(|(ordinal, card)| card.iter().map(move |&gpu| (ordinal, gpu)));
    numbered.map(|(ordinal, gpu)| VisibleGpu { gpu, name: name(ordinal, gpu) }).collect()
}

fn is_uuid(entry: &str) -> bool {
    entry.starts_with("GPU-") || entry.starts_with("MIG-")
}

fn with_uuid(node: &Node, entry: &str) -> Option<GpuIndex> {
    let accessible = node.accessible_gpus();
    let exact = accessible.iter().copied().find(|&gpu| node.gpu(gpu).uuid.as_deref() == Some(entry));
    exact.or_else(|| by_uuid(node, accessible.into_iter(), entry))
}

/// CUDA ignores the dashes of a UUID.
fn with_undashed_uuid(node: &Node, entry: &str) -> Option<GpuIndex> {
    let is_same = |uuid: &str| uuid.replace('-', "").eq_ignore_ascii_case(&entry.replace('-', ""));
    node.accessible_gpus().into_iter().find(|&gpu| node.gpu(gpu).uuid.as_deref().is_some_and(is_same))
}

/// CUDA ignores whatever follows a number, so that `5x` is 5 and `0x5` is 0.
fn leading_number(entry: &str) -> &str {
    entry.trim_start_matches('+').split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default()
}

pub(crate) fn select(chosen: &[&VisibleGpu]) -> Selection {
    vec![(CUDA, names(chosen)), ("CUDA_DEVICE_ORDER", Some("PCI_BUS_ID".into()))]
}
