//! What can be wrong with a launch, and the remedy for each.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::launches::Launch;
use crate::model::text::{count, join};
use crate::model::{Code, CpuSet, GlobalRank, GpuIndex, GpuSet, Id, IdSet, hosts, ranges};
use crate::report::whereabouts::Whereabouts;

/// How many cases a message spells out, and how long a list in it may be.
const EXAMPLES: usize = 3;
const LIST_LIMIT: usize = 200;

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub job: String,
    pub code: Code,
    /// How many ranks, GPUs, values or lines it concerns.
    pub count: usize,
    pub hosts: String,
    pub message: String,
    pub remedy: &'static str,
}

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
        fault: "shared while others have fewer ranks",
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
        remedy: "Let gpurun choose: --with nic, or \
                 with Cray MPICH, MPICH_OFI_NIC_POLICY=GPU.",
        remedy_if_placed: "Give --with nic, or with Cray MPICH, MPICH_OFI_NIC_POLICY=GPU.",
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

pub(crate) fn of(launch: &Launch) -> impl Iterator<Item = Finding> {
    let within_nodes = CHECKS.iter().filter_map(|check| check.over(launch));
    within_nodes.chain(missing_ranks(launch)).chain(differing_variables(launch))
}

pub(crate) fn of_damage(lines: usize) -> Option<Finding> {
    (lines > 0).then(|| Finding {
        job: String::new(),
        code: Code::LinesDamaged,
        count: lines,
        hosts: String::new(),
        message: format!("{} cut short or mixed with other output, and left out", count(lines, "line")),
        remedy: "Have the launcher keep lines whole (srun --label, flux run --label-io), or give each rank a file.",
    })
}

impl Check {
    fn over(&self, launch: &Launch) -> Option<Finding> {
        let (mut total, mut cases) = (0, BTreeMap::<String, Vec<&str>>::new());
        for (host, node) in &launch.nodes {
            if let (number @ 1.., which) = (self.find)(node) {
                total += number;
                cases.entry(which).or_default().push(host);
            }
        }
        let are_placed = cases.values().flatten().all(|&host| launch.nodes[host].iter().all(|rank| rank.placed));
        let examples =
            cases.iter().map(|(which, hosts)| format!("{which} on {}", short(hosts::fold(hosts.iter().copied()))));
        (total > 0).then(|| Finding {
            job: launch.job.clone(),
            code: self.code,
            count: total,
            hosts: hosts::fold(cases.values().flatten().copied()),
            message: format!("{} {}: {}", count(total, self.noun), self.fault, some(examples)),
            remedy: if are_placed { self.remedy_if_placed } else { self.remedy },
        })
    }
}

pub(super) fn some(examples: impl ExactSizeIterator<Item = String>) -> String {
    let more = examples.len().checked_sub(EXAMPLES).filter(|&more| more > 0).map(|more| format!("and {more} more"));
    join(examples.take(EXAMPLES).chain(more), "; ")
}

pub(super) fn short(list: String) -> String {
    list.char_indices().nth(LIST_LIMIT).map(|(end, _)| format!("{}...", &list[..end])).unwrap_or(list)
}

fn local_ranks(node: &[Whereabouts], is_at_fault: impl Fn(&Whereabouts) -> bool) -> (usize, String) {
    let ranks: IdSet<_> = node.iter().filter(|it| is_at_fault(it)).map(|it| it.local_rank).collect();
    (ranks.len(), format!("local ranks {ranks}"))
}

/// How many ranks use each GPU that any does.
fn loads(node: &[Whereabouts]) -> BTreeMap<GpuIndex, usize> {
    let tally = |gpus: &mut dyn Iterator<Item = &GpuIndex>| {
        let mut loads = BTreeMap::new();
        gpus.for_each(|&gpu| *loads.entry(gpu).or_insert(0) += 1);
        loads
    };
    let seen_by = tally(&mut node.iter().flat_map(|it| &it.gpus));
    let used = |it: &Whereabouts| {
        if it.gpus_chosen || it.gpus.iter().all(|gpu| seen_by[gpu] == 1) { it.gpus.len() } else { 1 }
    };
    tally(&mut node.iter().flat_map(|it| &it.gpus[..used(it)]))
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
    (idle, if known.len() == granted { format!("GPUs {}", &known - &used) } else { format!("{idle} of {granted}") })
}

/// The GPUs that have at least two ranks more than another. Even sharing is not reported.
fn shared_gpus(node: &[Whereabouts]) -> (usize, String) {
    let loads = loads(node);
    let least = if idle_gpus(node).0 > 0 { 0 } else { loads.values().copied().min().unwrap_or(0) };
    let crowded: GpuSet = loads.iter().filter(|&(_, &load)| load > least + 1).map(|(&gpu, _)| gpu).collect();
    (crowded.len(), format!("GPUs {crowded}"))
}

fn shared_cores(node: &[Whereabouts]) -> (usize, String) {
    let (mut taken, mut shared) = (CpuSet::default(), CpuSet::default());
    for rank in node {
        shared = &shared | &(&taken & &rank.cores);
        taken = &taken | &rank.cores;
    }
    let (number, ranks) = local_ranks(node, |it| it.cores.overlaps(&shared));
    (number, format!("{ranks} (cores {shared})"))
}

fn missing_ranks(launch: &Launch) -> Option<Finding> {
    let all = || launch.nodes.values().flatten();
    let local_size =
        |node: &[Whereabouts]| node.iter().filter_map(|it| it.local_size).max().unwrap_or(0).min(GlobalRank::LIMIT);
    let short_nodes = launch.nodes.iter().filter(|(_, node)| local_size(node) > node.len());
    let hosts = hosts::fold(short_nodes.clone().map(|(host, _)| host.as_str()));

    let seen: Option<BTreeSet<usize>> = all().map(|it| it.rank.map(Id::get)).collect();
    let (number, which) = match seen.zip(all().filter_map(|it| it.size).max()) {
        Some((seen, size)) => {
            let size = size.min(GlobalRank::LIMIT);
            let missing = (0..size).filter(|rank| !seen.contains(rank)).take(100 * LIST_LIMIT);
            (size - seen.range(..size).count(), format!("ranks {} of {size}", short(ranges(missing, 0))))
        }
        None => {
            (short_nodes.map(|(_, node)| local_size(node) - node.len()).sum(), format!("on {}", short(hosts.clone())))
        }
    };
    (number > 0).then(|| Finding {
        job: launch.job.clone(),
        code: Code::RanksMissing,
        count: number,
        message: format!("{} missing from the output: {which}", count(number, "rank")),
        hosts,
        remedy: "Give audit every output file of the job, standard error too. If they are \
                 whole, those ranks never started: try gpurun explain.",
    })
}

fn differing_variables(launch: &Launch) -> impl Iterator<Item = Finding> {
    let ranks = launch.ranks();
    launch.variables().into_iter().filter_map(move |(name, values)| {
        let unset = ranks - values.values().map(|(number, _)| number).sum::<usize>();
        let mut cases: Vec<_> = values
            .iter()
            .map(|(value, (number, host))| {
                (*number, format!("{:?} on {} (first on {host})", short(value.to_string()), count(*number, "rank")))
            })
            .collect();
        cases.extend((unset > 0).then(|| (unset, format!("unset on {}", count(unset, "rank")))));
        cases.sort_unstable();
        (cases.len() > 1).then(|| Finding {
            job: launch.job.clone(),
            code: Code::VariableDiffers,
            count: cases.len(),
            hosts: hosts::fold(values.values().map(|&(_, host)| host)),
            message: format!("{name} differs between ranks: {}", some(cases.into_iter().map(|(_, case)| case))),
            remedy: "Give it one value for the whole job with gpurun -e, and look for a \
                     start-up file that sets it on some nodes.",
        })
    })
}
