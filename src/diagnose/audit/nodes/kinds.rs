//! Sorting a job's nodes into kinds by their hardware, and finding those that have less of it than their kind.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::aspects::{ASPECTS, Aspect, are_alike, differing, gpu_count, has_lost_gpus, mebibytes};
use crate::diagnose::finding::Finding;
use crate::model::text::join;
use crate::model::{Code, Defect};
use crate::report::node_line::NodeLine;

const IF_ALIKE: &str = "If the nodes are meant to be alike, have them compared. To get one kind, use --constraint.";

/// Nodes that are compared with each other. The first has the kind's hardware, and the odd ones that resemble it come last.
pub(super) struct Kind<'a>(pub Vec<&'a NodeLine>);

impl<'a> Kind<'a> {
    /// A finding for each way in which a node has less than the kind's hardware.
    pub(super) fn lesser_hardware(&self) -> Vec<Finding<&'a NodeLine>> {
        let mut findings = Vec::new();
        for &node in &self.0 {
            let faults = ASPECTS.iter().filter_map(|aspect| (aspect.fault)(node, self.0[0]));
            findings.extend(faults.map(|finding| finding.about(node)));
        }
        findings
    }

    /// A note for each node whose traits are not the commonest among those of the kind's hardware.
    pub(super) fn other_traits(&self) -> Vec<Finding<&'a NodeLine>> {
        let mut by_traits = BTreeMap::<_, Vec<&NodeLine>>::new();
        for &node in self.0.iter().filter(|node| are_alike(node, self.0[0])) {
            if let Some(traits) = &node.traits {
                by_traits.entry(traits).or_default().push(node);
            }
        }
        let Some((&usual, most)) = by_traits.iter().max_by_key(|(_, nodes)| nodes.len()) else { return Vec::new() };
        let mut notes = Vec::new();
        for (&own, nodes) in by_traits.iter().filter(|&(&own, _)| own != usual) {
            let with = own.difference(usual).map(|it| format!("with {it}"));
            let without = usual.difference(own).map(|it| format!("without {it}"));
            let message = format!("unlike {}, {}", most[0].host, join(with.chain(without), ", "));
            notes.extend(
                nodes.iter().map(|&node| Finding::new(Code::NodesDiffer, message.clone(), IF_ALIKE).about(node)),
            );
        }
        notes
    }
}

/// A kind is hardware that a quarter of the nodes share. If there is none such, no node is odd. The largest comes first.
pub(super) fn sort<'a>(mut nodes: Vec<&'a NodeLine>) -> Vec<Kind<'a>> {
    let all = nodes.len();
    let mut alike = Vec::<Kind<'a>>::new();
    // A group takes its hardware from its first node, which should have all of its ports up and whole.
    nodes.sort_by_key(|node| (node.health.amount(Defect::PortDown), node.health.amount(Defect::PortDegraded)));
    for node in nodes {
        match alike.iter_mut().find(|group| are_alike(node, group.0[0])) {
            Some(group) => group.0.push(node),
            None => alike.push(Kind(vec![node])),
        }
    }
    // Of two groups of one size, the one with more hardware is the standard.
    alike.sort_by_key(|Kind(group)| {
        let first = group[0];
        Reverse((group.len(), gpu_count(first), first.cores, first.health.ports, mebibytes(first)))
    });
    let mut groups = Vec::<Kind<'a>>::new();
    for group in alike {
        match groups.iter_mut().find(|larger| has_lost_gpus(group.0[0], larger.0[0])) {
            Some(larger) => larger.0.extend(group.0),
            None => groups.push(group),
        }
    }
    let (mut kinds, odd): (Vec<_>, _) = groups.into_iter().partition(|it| it.0.len() >= 2 && 4 * it.0.len() >= all);
    if kinds.is_empty() {
        return odd;
    }
    for group in odd {
        let differences = |kind: &&mut Kind<'_>| differing(group.0[0], kind.0[0]).count();
        if let Some(nearest) = kinds.iter_mut().min_by_key(differences) {
            nearest.0.extend(&group.0);
        }
    }
    kinds
}

/// A note for each node that differs in a way that is no finding: from its own kind, or with that kind from the largest.
pub(super) fn differences<'a>(kinds: &[Kind<'a>]) -> Vec<Finding<&'a NodeLine>> {
    let mut notes = Vec::new();
    for Kind(nodes) in kinds {
        for &node in nodes {
            let is_odd = !are_alike(node, nodes[0]);
            let standard = if is_odd { nodes[0] } else { kinds[0].0[0] };
            let is_no_finding = |aspect: &&Aspect| !is_odd || (aspect.fault)(node, standard).is_none();
            let aspects: Vec<_> = differing(node, standard).filter(is_no_finding).collect();
            if aspects.is_empty() {
                continue;
            }
            // A kind's nodes get the same words, so that they fold into one host list.
            let [own, theirs] = [if is_odd { node } else { nodes[0] }, standard]
                .map(|node| join(aspects.iter().map(|aspect| (aspect.describe)(node)), ", "));
            let message = format!("{own}, where {} has {theirs}", standard.host);
            notes.push(Finding::new(Code::NodesDiffer, message, IF_ALIKE).about(node));
        }
    }
    notes
}
