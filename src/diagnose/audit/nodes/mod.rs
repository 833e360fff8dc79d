//! Comparing the lines of `doctor --report`, to find the nodes that are worse than the others of their kind.

mod kinds;

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;

use self::kinds::Kind;
use super::findings::{Finding, short, some};
use crate::diagnose::defects::Judged;
use crate::model::text::{bytes, count};
use crate::model::{Code, Defect, NumaId, hosts};
use crate::report::node_line::{NodeLine, NumaMemory};

/// By how many percent of a NUMA node more may be in use than on the usual node.
const FULLER_MEMORY: u64 = 15;

/// One thing that is wrong with one node.
struct Fault {
    code: Code,
    message: String,
    remedy: &'static str,
}

impl Fault {
    fn of(defect: Defect, message: String) -> Self {
        Self { code: defect.meaning().code, message, remedy: defect.meaning().remedy }
    }
}

/// The last line of each node.
#[derive(Default)]
pub(super) struct Nodes(BTreeMap<String, NodeLine>);

#[derive(Default)]
pub(super) struct Comparison {
    pub findings: Vec<Finding>,
    /// The nodes to leave out of the next job.
    pub exclude: BTreeSet<String>,
    /// Faults that most nodes have, so that leaving those out would not help.
    pub common: Vec<String>,
}

impl Nodes {
    pub(super) fn add(&mut self, line: NodeLine) {
        self.0.insert(line.host.clone(), line);
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn compare(&self) -> Comparison {
        let (hanging, answering): (Vec<_>, Vec<_>) = self.0.values().partition(|it| it.health.amount(Defect::Hang) > 0);
        let mut faults: Vec<(&NodeLine, Fault)> = Vec::new();
        faults.extend(hanging.iter().flat_map(|&node| Some((node, defect(node, Defect::Hang)?))));
        let (mut comparison, kinds) = (Comparison::default(), kinds::sort(answering.clone()));
        for found in answering.iter().flat_map(|node| node.health.defects.keys().copied()).collect::<BTreeSet<_>>() {
            match found.meaning().judged {
                Judged::ByItself if self.len() == 1 => {
                    faults.extend(defect(answering[0], found).map(|it| (answering[0], it)))
                }
                Judged::ByItself => faults.extend(above_others(&answering, found, 0)),
                Judged::AboveOthers(margin) => {
                    faults.extend(kinds.iter().flat_map(|it| above_others(&it.0, found, margin)))
                }
                Judged::AsHardware => {}
            }
            comparison.common.extend(common(&answering, found));
        }
        for kind in &kinds {
            faults.extend(kind.0.iter().flat_map(|&node| kind.faults(node).map(move |fault| (node, fault))));
            faults.extend(other_drivers(kind).chain(fuller_memory(kind)));
        }
        comparison.exclude = faults.iter().map(|(node, _)| node.host.clone()).collect();
        comparison.findings = findings(faults);
        self.add_silent_nodes(&mut comparison);
        comparison
    }

    fn add_silent_nodes(&self, comparison: &mut Comparison) {
        let lists: BTreeSet<_> = self.0.values().map(|node| node.fellows.as_str()).collect();
        let listed = lists.into_iter().flat_map(hosts::expand).take(hosts::LIMIT);
        let named: BTreeSet<_> = listed.filter(|host| !self.0.contains_key(host) && hosts::is_name(host)).collect();
        let expected = self.0.values().filter_map(|node| node.nodes).max().unwrap_or(0);
        let silent = expected.saturating_sub(self.len()).max(named.len());
        if silent == 0 {
            return;
        }
        let hosts = hosts::fold(named.iter().map(String::as_str));
        let which = match silent - named.len() {
            0 => format!(": {}", short(hosts.clone())),
            _ if named.is_empty() => String::new(),
            unnamed => format!(": {} and {unnamed} more", short(hosts.clone())),
        };
        comparison.findings.push(Finding {
            job: String::new(),
            code: Code::NodesMissing,
            count: silent,
            message: format!("{} gave no line{which}", count(silent, "node")),
            hosts,
            remedy: "Run `doctor --report` on every node, and give audit all of its output. If that was done, those \
                     nodes could not start it.",
        });
        // Where most are silent, it is the output that is incomplete.
        if silent <= self.len() {
            comparison.exclude.extend(named);
        }
    }
}

/// The median, and of two middle values the lower.
fn usual(values: impl Iterator<Item = u64>) -> u64 {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(0)
}

fn defect(node: &NodeLine, defect: Defect) -> Option<Fault> {
    Some(Fault::of(defect, defect.describe(&node.health)?))
}

fn above_others<'a>(nodes: &[&'a NodeLine], found: Defect, margin: u64) -> Vec<(&'a NodeLine, Fault)> {
    let limit = usual(nodes.iter().map(|node| node.health.amount(found))).saturating_add(margin);
    let above = nodes.iter().filter(|node| node.health.amount(found) > limit);
    above.filter_map(|&node| Some((node, defect(node, found)?))).collect()
}

/// A fault, or a gap in what could be compared, that the usual node has too.
fn common(nodes: &[&NodeLine], found: Defect) -> Option<String> {
    let is_fault = found.meaning().judged == Judged::ByItself && nodes.len() > 1;
    let having: Vec<_> = nodes.iter().filter(|node| node.health.amount(found) > 0).collect();
    let first = having.first().filter(|_| (is_fault || found == Defect::NoNvml) && 2 * having.len() > nodes.len())?;
    Some(format!(
        "{} of {}, as {}: {}",
        having.len(),
        count(nodes.len(), "node"),
        first.host,
        found.describe(&first.health)?
    ))
}

fn other_drivers<'a>(kind: &Kind<'a>) -> impl Iterator<Item = (&'a NodeLine, Fault)> {
    let mut versions = BTreeMap::<&str, usize>::new();
    let known = || kind.0.iter().filter(|node| !node.health.driver.is_empty());
    known().for_each(|node| *versions.entry(&node.health.driver).or_default() += 1);
    let (commonest, most) = versions.iter().map(|(&it, &nodes)| (it, nodes)).max_by_key(|it| it.1).unwrap_or_default();
    known().filter(move |node| versions[&*node.health.driver] < most).map(move |&node| {
        let message = format!("GPU driver {}, where the others have {commonest}", node.health.driver);
        (
            node,
            Fault { code: Code::DriverVersion, message, remedy: "Have the same driver installed on all of the nodes." },
        )
    })
}

fn fuller_memory<'a>(kind: &Kind<'a>) -> impl Iterator<Item = (&'a NodeLine, Fault)> {
    let used = |&NumaMemory(_, total, free): &NumaMemory| u64::from(total.saturating_sub(free));
    let mut by_id = BTreeMap::<NumaId, Vec<u64>>::new();
    kind.0.iter().flat_map(|node| &node.memory).for_each(|it| by_id.entry(it.0).or_default().push(used(it)));
    let usual_use: BTreeMap<_, _> = by_id.into_iter().map(|(id, used)| (id, usual(used.into_iter()))).collect();
    kind.0.iter().filter_map(move |&node| {
        let is_fuller = |it: &&NumaMemory| used(it) > usual_use[&it.0] + u64::from(it.1) * FULLER_MEMORY / 100;
        let fuller = node.memory.iter().find(is_fuller)?;
        let [own, usual] = [used(fuller), usual_use[&fuller.0]].map(|mebibytes| bytes(mebibytes << 20));
        let message = format!("NUMA node {} has {own} in use, where the others have {usual}", fuller.0);
        let remedy = "Have the node checked for leftover processes, files in /dev/shm or /tmp, and huge pages.";
        Some((node, Fault { code: Code::MemoryInUse, message, remedy }))
    })
}

/// One finding for each code, in which nodes with the same message are folded into a host list.
fn findings(faults: Vec<(&NodeLine, Fault)>) -> Vec<Finding> {
    let mut by_code = IndexMap::<_, BTreeMap<String, Vec<&str>>>::new();
    for (node, Fault { code, message, remedy }) in faults {
        by_code.entry((code, remedy)).or_default().entry(message).or_default().push(&node.host);
    }
    let finding = |((code, remedy), cases): (_, BTreeMap<String, Vec<&str>>)| {
        let all: BTreeSet<_> = cases.values().flatten().copied().collect();
        let case = |(message, on): (&String, &Vec<_>)| format!("{}: {message}", short(hosts::fold(on.iter().copied())));
        let message = some(cases.iter().map(case));
        Finding { job: String::new(), code, count: all.len(), hosts: hosts::fold(all), message, remedy }
    };
    by_code.into_iter().map(finding).collect()
}
