//! What can be wrong with a launch, and the remedy for each.

use std::collections::{BTreeMap, BTreeSet};

use super::job_part::{JobPart, LIST_LIMIT, cases_on_hosts, first_few, shortened};
use super::launches::Launch;
use crate::diagnose::finding::Finding;
use crate::model::text::count;
use crate::model::{Code, CpuSet, GlobalRank, GpuIndex, GpuSet, Id, IdSet, hosts, ranges};
use crate::report::whereabouts::Whereabouts;

/// Something that can be wrong within a node.
struct Check {
    code: Code,
    noun: &'static str,
    fault: &'static str,
    remedy: &'static str,
    /// Where gpurun placed the ranks.
    remedy_if_placed: &'static str,
    /// How many are at fault on a node, and which.
    find: fn(&[Whereabouts]) -> (usize, String),
}

const CHECKS: [Check; 6] = [
    Check {
        code: Code::NoGpu,
        noun: "rank",
        fault: "left with no GPU",
        remedy: "Drop the script that sets the GPU variables and launch through gpurun; ask \
                 the launcher for GPUs (Slurm: --gpus-per-node).",
        remedy_if_placed: "Ask the launcher for GPUs (Slurm: --gpus-per-node), or name these ranks in --cpu-ranks.",
        find: |node| local_ranks(node, |it| it.gpus.is_empty() && it.node_gpus > 0 && !it.cpu_rank),
    },
    Check {
        code: Code::GpuShared,
        noun: "GPU",
        fault: "shared, while another GPU has at least two ranks fewer",
        remedy: "Ask for GPUs by the node, without --gpu-bind, and launch through gpurun. A rank that \
                 sees the same several GPUs as another is taken to use the first; if the program \
                 chooses by local rank, give gpurun --visible all.",
        remedy_if_placed: "Ask for GPUs by the node, without --gpu-bind, and check any --gpu-map.",
        find: shared_gpus,
    },
    Check {
        code: Code::GpuIdle,
        noun: "GPU",
        fault: "idle",
        remedy: "Launch a rank for each GPU through gpurun, or give it --gpus-per-rank all, or ask for fewer GPUs.",
        remedy_if_placed: "Run a rank for each GPU, give --gpus-per-rank all, or ask for fewer GPUs.",
        find: idle_gpus,
    },
    Check {
        code: Code::GpuFar,
        noun: "rank",
        fault: "far from their GPU",
        remedy: "Launch through gpurun, with whole nodes and without a CPU list of your own.",
        remedy_if_placed: "Ask for whole nodes, and drop any list of CPUs or GPUs and any script after gpurun.",
        find: |node| local_ranks(node, |it| it.gpu_far),
    },
    Check {
        code: Code::NicFar,
        noun: "rank",
        fault: "tied to a NIC that is far or down",
        remedy: "Launch through `gpurun --with nic`. With Cray MPICH, set MPICH_OFI_NIC_POLICY=GPU instead.",
        remedy_if_placed: "Give gpurun `--with nic`. With Cray MPICH, set MPICH_OFI_NIC_POLICY=GPU instead.",
        find: |node| local_ranks(node, |it| it.nic_far),
    },
    Check {
        code: Code::CoresShared,
        noun: "rank",
        fault: "sharing cores",
        remedy: "Launch through gpurun, and ask the launcher for at least a core a rank (Slurm: -c).",
        remedy_if_placed: "Ask the launcher for at least a core a rank (Slurm: -c), and check any --cpu-map or --cpu-bind keep.",
        find: shared_cores,
    },
];

pub(super) fn of(launch: &Launch) -> impl Iterator<Item = Finding<JobPart>> {
    let within_nodes = CHECKS.iter().filter_map(|check| check.over(launch));
    within_nodes.chain(missing_ranks(launch)).chain(differing_variables(launch))
}

pub(super) fn of_damage(lines: usize) -> Option<Finding<JobPart>> {
    if lines == 0 {
        return None;
    }
    Some(Finding {
        code: Code::LinesDamaged,
        subject: JobPart { count: lines, ..JobPart::default() },
        message: format!("{} cut short or mixed with other output, and left out", count(lines, "line")),
        remedy: "Have the launcher keep lines whole (srun --label, flux run --label-io), or give each rank a file.",
    })
}

impl Check {
    fn over(&self, launch: &Launch) -> Option<Finding<JobPart>> {
        let mut total = 0;
        let mut hosts_by_case = BTreeMap::<String, Vec<&str>>::new();
        for (host, node) in &launch.nodes {
            let (number, which) = (self.find)(node);
            if number > 0 {
                total += number;
                hosts_by_case.entry(which).or_default().push(host);
            }
        }
        if total == 0 {
            return None;
        }
        let all_hosts: Vec<_> = hosts_by_case.values().flatten().copied().collect();
        let are_placed = all_hosts.iter().flat_map(|&host| &launch.nodes[host]).all(|rank| rank.placed);
        Some(Finding {
            code: self.code,
            subject: JobPart { job: launch.job.clone(), count: total, hosts: hosts::fold(all_hosts), first: None },
            message: format!("{} {}: {}", count(total, self.noun), self.fault, cases_on_hosts(hosts_by_case)),
            remedy: if are_placed { self.remedy_if_placed } else { self.remedy },
        })
    }
}

fn local_ranks(node: &[Whereabouts], is_at_fault: impl Fn(&Whereabouts) -> bool) -> (usize, String) {
    let ranks: IdSet<_> = node.iter().filter(|it| is_at_fault(it)).map(|it| it.local_rank).collect();
    (ranks.len(), format!("local ranks {ranks}"))
}

/// How many ranks use each GPU that any does.
fn loads(node: &[Whereabouts]) -> BTreeMap<GpuIndex, usize> {
    let seen_by = tally(node.iter().flat_map(|rank| &rank.gpus));
    tally(node.iter().flat_map(|rank| {
        // A rank that sees the same several GPUs as another is taken to use the first.
        let uses_all = rank.gpus_chosen || rank.gpus.iter().all(|gpu| seen_by[gpu] == 1);
        if uses_all { &rank.gpus[..] } else { &rank.gpus[..1] }
    }))
}

fn tally<'a>(gpus: impl Iterator<Item = &'a GpuIndex>) -> BTreeMap<GpuIndex, usize> {
    let mut counts = BTreeMap::new();
    for &gpu in gpus {
        *counts.entry(gpu).or_insert(0) += 1;
    }
    counts
}

fn idle_gpus(node: &[Whereabouts]) -> (usize, String) {
    // Report nothing if a rank's line is missing, as that rank may use the GPU.
    if node.iter().any(|it| it.local_size.is_some_and(|size| size > node.len())) {
        return (0, String::new());
    }
    let used: GpuSet = loads(node).into_keys().collect();
    let seen: GpuSet = node.iter().flat_map(|it| &it.visible).copied().collect();
    let all = node[0].node_gpus.min(GpuIndex::LIMIT);
    let granted = node.iter().filter_map(|it| it.granted_gpus).max().unwrap_or(0).min(all).max(seen.len());
    let known = if granted == all { (0..all).map(GpuIndex).collect() } else { seen };
    let idle = granted.saturating_sub(used.len());
    let which =
        if known.len() == granted { format!("GPUs {}", &known - &used) } else { format!("{idle} of {granted}") };
    (idle, which)
}

/// The GPUs that have at least two ranks more than another. Even sharing is not reported.
fn shared_gpus(node: &[Whereabouts]) -> (usize, String) {
    let loads = loads(node);
    let least = if idle_gpus(node).0 > 0 { 0 } else { loads.values().copied().min().unwrap_or(0) };
    let crowded: GpuSet = loads.iter().filter(|&(_, &load)| load > least + 1).map(|(&gpu, _)| gpu).collect();
    (crowded.len(), format!("GPUs {crowded}"))
}

fn shared_cores(node: &[Whereabouts]) -> (usize, String) {
    let mut taken = CpuSet::default();
    let mut shared = CpuSet::default();
    for rank in node {
        shared = &shared | &(&taken & &rank.cores);
        taken = &taken | &rank.cores;
    }
    let (number, ranks) = local_ranks(node, |it| it.cores.overlaps(&shared));
    (number, format!("{ranks} (cores {shared})"))
}

fn missing_ranks(launch: &Launch) -> Option<Finding<JobPart>> {
    let mut incomplete_hosts = Vec::new();
    let mut missing_on_those = 0;
    for (host, node) in &launch.nodes {
        let local_size = node.iter().filter_map(|it| it.local_size).max().unwrap_or(0).min(GlobalRank::LIMIT);
        if local_size > node.len() {
            incomplete_hosts.push(host.as_str());
            missing_on_those += local_size - node.len();
        }
    }
    let hosts = hosts::fold(incomplete_hosts);
    let (number, which) =
        missing_by_number(launch).unwrap_or_else(|| (missing_on_those, format!("on {}", shortened(&hosts))));
    if number == 0 {
        return None;
    }
    Some(Finding {
        code: Code::RanksMissing,
        subject: JobPart { job: launch.job.clone(), count: number, hosts, first: None },
        message: format!("{} missing from the output: {which}", count(number, "rank")),
        remedy: "Give audit every output file of the job, standard error too. If they are \
                 whole, those ranks never started: try gpurun explain.",
    })
}

/// How many ranks are missing, and which. `None` unless the lines give the job's size and each rank's number.
fn missing_by_number(launch: &Launch) -> Option<(usize, String)> {
    let ranks = || launch.nodes.values().flatten();
    let seen: BTreeSet<usize> = ranks().map(|it| it.rank.map(Id::get)).collect::<Option<_>>()?;
    let size = ranks().filter_map(|it| it.size).max()?.min(GlobalRank::LIMIT);
    let missing = (0..size).filter(|rank| !seen.contains(rank)).take(100 * LIST_LIMIT);
    let which = format!("ranks {} of {size}", shortened(&ranges(missing, 0)));
    Some((size - seen.range(..size).count(), which))
}

fn differing_variables(launch: &Launch) -> Vec<Finding<JobPart>> {
    let all_ranks = launch.ranks();
    let mut findings = Vec::new();
    for (name, values) in launch.variables() {
        let mut cases = Vec::new();
        let mut unset = all_ranks;
        for (value, &(ranks, host)) in &values {
            cases.push((ranks, format!("{:?} on {} (first on {host})", shortened(value), count(ranks, "rank"))));
            unset -= ranks;
        }
        if unset > 0 {
            cases.push((unset, format!("unset on {}", count(unset, "rank"))));
        }
        if cases.len() < 2 {
            continue;
        }
        // The rarest value is the likeliest mistake.
        cases.sort_unstable();
        let hosts = hosts::fold(values.values().map(|&(_, host)| host));
        findings.push(Finding {
            code: Code::VariableDiffers,
            subject: JobPart { job: launch.job.clone(), count: cases.len(), hosts, first: None },
            message: format!("{name} differs between ranks: {}", first_few(cases.into_iter().map(|(_, case)| case))),
            remedy: "Give it one value for the whole job with gpurun -e, and look for a \
                     start-up file that sets it on some nodes.",
        });
    }
    findings
}
