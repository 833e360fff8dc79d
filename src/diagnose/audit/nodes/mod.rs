//! Comparing the lines of `doctor --report`, to find the nodes that are worse than the others of their kind.

mod aspects;
mod kinds;

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;

use self::kinds::Kind;
use super::job_part::{JobPart, first_few, shortened};
use crate::diagnose::defects::Judged;
use crate::diagnose::finding::Finding;
use crate::model::text::{bytes, count};
use crate::model::{Code, Defect, NumaId, hosts};
use crate::report::node_line::{NodeLine, NumaMemory};

/// By how many percent of a NUMA node more may be in use than on the usual node.
const FULLER_MEMORY: u64 = 15;

/// The last line of each node.
#[derive(Default)]
pub(super) struct Nodes(BTreeMap<String, NodeLine>);

#[derive(Default)]
pub(super) struct Comparison {
    pub findings: Vec<Finding<JobPart>>,
    /// Differences that are no firm evidence against a node.
    pub notes: Vec<Finding<JobPart>>,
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
        let kinds = kinds::sort(answering.clone());
        let defects: BTreeSet<_> = answering.iter().flat_map(|node| node.health.defects.keys().copied()).collect();

        let mut of_nodes = having(hanging, Defect::Hang);
        let mut notes = kinds::differences(&kinds);
        for &defect in &defects {
            match defect.meaning().judged {
                Judged::ByItself if self.len() == 1 => of_nodes.extend(having(answering.clone(), defect)),
                Judged::ByItself => of_nodes.extend(above_others(&answering, defect, 0)),
                Judged::AboveOthers(margin) => {
                    of_nodes.extend(kinds.iter().flat_map(|kind| above_others(&kind.0, defect, margin)))
                }
                Judged::Suspect(margin) => {
                    notes.extend(kinds.iter().flat_map(|kind| above_the_best(&kind.0, defect, margin)))
                }
            }
        }
        for kind in &kinds {
            of_nodes.extend(kind.lesser_hardware());
            let (rarer, as_common) = other_drivers(kind);
            of_nodes.extend(rarer);
            notes.extend(as_common);
            of_nodes.extend(fuller_memory(kind));
            notes.extend(kind.other_traits());
        }

        let exclude: BTreeSet<_> = of_nodes.iter().map(|finding| finding.subject.host.clone()).collect();
        for kind in &kinds {
            // A faulty node is no standard: a port that is down lacks no lanes.
            let sound: Vec<_> = kind.0.iter().copied().filter(|node| !exclude.contains(&node.host)).collect();
            notes.extend(defects.iter().flat_map(|&defect| shared_by_most(&sound, defect)));
        }

        let mut comparison = Comparison {
            exclude,
            findings: folded(of_nodes),
            notes: folded(notes),
            common: defects.iter().filter_map(|&defect| common(&answering, defect)).collect(),
        };
        self.add_silent_nodes(&mut comparison);
        comparison
    }

    fn add_silent_nodes(&self, comparison: &mut Comparison) {
        let lists: BTreeSet<_> = self.0.values().map(|node| node.job_hosts.as_str()).collect();
        let job_hosts = lists.into_iter().flat_map(hosts::expand).take(hosts::LIMIT);
        let named: BTreeSet<_> = job_hosts.filter(|host| !self.0.contains_key(host) && hosts::is_name(host)).collect();
        let expected = self.0.values().filter_map(|node| node.nodes).max().unwrap_or(0);
        let silent = expected.saturating_sub(self.len()).max(named.len());
        if silent == 0 {
            return;
        }
        let hosts = hosts::fold(named.iter().map(String::as_str));
        let which = match silent - named.len() {
            0 => format!(": {}", shortened(&hosts)),
            _ if named.is_empty() => String::new(),
            unnamed => format!(": {} and {unnamed} more", shortened(&hosts)),
        };
        comparison.findings.push(Finding {
            code: Code::NodesMissing,
            subject: JobPart { job: String::new(), count: silent, hosts, first: None },
            message: format!("the input has no `doctor --report` line from {}{which}", count(silent, "node")),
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

/// A finding for each of `nodes` that has the defect.
fn having<'a>(nodes: impl IntoIterator<Item = &'a NodeLine>, defect: Defect) -> Vec<Finding<&'a NodeLine>> {
    let finding = |node: &'a NodeLine| Some(defect.finding(defect.describe(&node.health)?).about(node));
    nodes.into_iter().filter_map(finding).collect()
}

fn above_others<'a>(nodes: &[&'a NodeLine], defect: Defect, margin: u64) -> Vec<Finding<&'a NodeLine>> {
    let limit = usual(nodes.iter().map(|node| node.health.amount(defect))).saturating_add(margin);
    having(nodes.iter().copied().filter(|node| node.health.amount(defect) > limit), defect)
}

/// Those that have more of the defect than the best of `nodes`. A lone node is compared with a perfect one.
fn above_the_best<'a>(nodes: &[&'a NodeLine], defect: Defect, margin: u64) -> Vec<Finding<&'a NodeLine>> {
    let amounts = nodes.iter().map(|node| node.health.amount(defect));
    let best = if nodes.len() == 1 { 0 } else { amounts.min().unwrap_or(0) };
    having(nodes.iter().copied().filter(|node| node.health.amount(defect) > best.saturating_add(margin)), defect)
}

/// Those of `nodes` that are worse than the best, where they are so many that [`above_others`] takes them for the usual.
fn shared_by_most<'a>(nodes: &[&'a NodeLine], defect: Defect) -> Vec<Finding<&'a NodeLine>> {
    let Judged::AboveOthers(margin) = defect.meaning().judged else { return Vec::new() };
    let amounts = || nodes.iter().map(|node| node.health.amount(defect));
    let best = amounts().min().unwrap_or(0);
    // `common` tells of NVML.
    if usual(amounts()) <= best.saturating_add(margin) || defect == Defect::NoNvml {
        return Vec::new();
    }
    above_the_best(nodes, defect, margin)
}

/// A fault, or a gap in what could be compared, that the usual node has too.
fn common(nodes: &[&NodeLine], defect: Defect) -> Option<String> {
    let is_fault = defect.meaning().judged == Judged::ByItself && nodes.len() > 1;
    let is_gap = defect == Defect::NoNvml;
    let affected: Vec<_> = nodes.iter().filter(|node| node.health.amount(defect) > 0).collect();
    let is_on_most = 2 * affected.len() > nodes.len();
    if !is_on_most || !(is_fault || is_gap) {
        return None;
    }
    let example = affected.first()?;
    let description = defect.describe(&example.health)?;
    Some(format!(
        "{} of {} have the same problem, for example {}: {description}",
        affected.len(),
        count(nodes.len(), "node"),
        example.host
    ))
}

/// The nodes whose driver is not the commonest: those with a rarer one, and those with one that is just as common.
fn other_drivers<'a>(kind: &Kind<'a>) -> (Vec<Finding<&'a NodeLine>>, Vec<Finding<&'a NodeLine>>) {
    let with_driver: Vec<_> = kind.0.iter().copied().filter(|node| !node.health.driver.is_empty()).collect();
    let mut nodes_by_version = BTreeMap::<&str, usize>::new();
    for node in &with_driver {
        *nodes_by_version.entry(&node.health.driver).or_default() += 1;
    }
    let Some((&commonest, &most)) = nodes_by_version.iter().max_by_key(|&(_, nodes)| nodes) else {
        return Default::default();
    };
    let finding = |node: &'a NodeLine| Finding {
        code: Code::DriverVersion,
        subject: node,
        message: format!("GPU driver {}, where the others have {commonest}", node.health.driver),
        remedy: "Have the same driver installed on all of the nodes.",
    };
    let others = with_driver.into_iter().filter(|node| node.health.driver != commonest);
    others.map(finding).partition(|it| nodes_by_version[it.subject.health.driver.as_str()] < most)
}

fn fuller_memory<'a>(kind: &Kind<'a>) -> Vec<Finding<&'a NodeLine>> {
    let used = |&NumaMemory(_, total, free): &NumaMemory| u64::from(total.saturating_sub(free));
    let mut uses = BTreeMap::<NumaId, Vec<u64>>::new();
    for memory @ NumaMemory(id, ..) in kind.0.iter().flat_map(|node| &node.memory) {
        uses.entry(*id).or_default().push(used(memory));
    }
    let usual_use: BTreeMap<_, _> = uses.into_iter().map(|(id, uses)| (id, usual(uses.into_iter()))).collect();
    let is_fuller = |memory: &&NumaMemory| {
        let NumaMemory(id, total, _) = **memory;
        used(memory) > usual_use[&id] + u64::from(total) * FULLER_MEMORY / 100
    };
    let mut findings = Vec::new();
    for &node in &kind.0 {
        if let Some(memory @ NumaMemory(id, ..)) = node.memory.iter().find(is_fuller) {
            let [own, usual] = [used(memory), usual_use[id]].map(|mebibytes| bytes(mebibytes << 20));
            let message = format!("NUMA node {id} has {own} in use, where the others have {usual}");
            let remedy = "Have the node checked for leftover processes, files in /dev/shm or /tmp, and huge pages.";
            findings.push(Finding { code: Code::MemoryInUse, subject: node, message, remedy });
        }
    }
    findings
}

/// One finding for each code, in which nodes with the same message are folded into a host list.
fn folded(of_nodes: Vec<Finding<&NodeLine>>) -> Vec<Finding<JobPart>> {
    let mut by_code = IndexMap::<_, BTreeMap<String, Vec<&str>>>::new();
    for Finding { code, subject: node, message, remedy } in of_nodes {
        by_code.entry((code, remedy)).or_default().entry(message).or_default().push(&node.host);
    }
    let mut findings = Vec::new();
    for ((code, remedy), hosts_by_message) in by_code {
        let all: BTreeSet<_> = hosts_by_message.values().flatten().copied().collect();
        let subject = JobPart { job: String::new(), count: all.len(), hosts: hosts::fold(all), first: None };
        let cases =
            hosts_by_message.into_iter().map(|(message, on)| format!("{}: {message}", shortened(&hosts::fold(on))));
        findings.push(Finding { code, subject, message: first_few(cases), remedy });
    }
    findings
}
