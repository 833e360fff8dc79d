//! `gpurun doctor --report`: this node's facts, for `audit` to compare with the other nodes'.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::{runtime, system};
use crate::discover::processes::{self, ProcessTable};
use crate::discover::{self, health};
use crate::launcher::{self, JobNodes, Process};
use crate::model::text::count;
use crate::model::{Defect, Gpu, Hardware, Health, Node, Numa, Result, Warnings, hosts};
use crate::os::process;
use crate::os::sysroot::Sysroot;
use crate::report::node_line::{JOB_HOSTS_LIMIT, NodeLine, NumaMemory};
use crate::report::output;
use crate::site::Site;

/// A process is busy if it wants half a core or more throughout this time. Most daemons' bursts are shorter.
const WATCHED: Duration = Duration::from_millis(500);
const LOOKS: usize = 2;
const BUSY_PERCENT: u64 = 50;
/// How many of the following nodes a line names where the job's whole list is too long.
const FOLLOWING: usize = 64;

pub(crate) fn run(site: &Site) -> Result<()> {
    let root = &site.root();
    let process = Process::this(root)?;
    // The facts depend on no profile, so a broken one at the site does not stop this. A name that the user gives must be right.
    if !site.profiles.is_empty() {
        site.profile(&process, &mut Warnings::default())?;
    }
    let cpus = discover::cpus_and_memory(root)?;
    let job = JobNodes::of(&process);
    let mebibytes = |bytes: u64| u32::try_from(bytes >> 20).unwrap_or(u32::MAX);
    let memory = |&Numa { id, .. }: &Numa| {
        let (available, total) = discover::available_memory(root, id).filter(|&(_, total)| total > 0)?;
        Some(NumaMemory(id, mebibytes(total), mebibytes(available)))
    };
    // The kernel keeps pages in a GPU's NUMA node after their process has ended, so those nodes are not compared.
    let is_compared = |numa: &&Numa| !is_of_gpus(numa, &cpus);
    let mut line = NodeLine {
        job_hosts: job.all.as_deref().map(|all| job_hosts(all, &job.this)).unwrap_or_default(),
        host: job.this,
        nodes: job.count,
        cores: cpus.cores.len(),
        memory: cpus.numa.iter().filter(is_compared).filter_map(memory).collect(),
        health: health::read(root)?,
        traits: None,
    };
    if root.is_real() {
        add_busy_processes(&mut line.health);
    }
    if line.health.amount(Defect::Hang) == 0 {
        let (hardware, quirks) = discover::hardware_and_quirks(root, &process.env, &mut Warnings::default())?;
        let vendor = hardware.vendors().first().copied();
        let node = Node::new(hardware, vendor).with_quirks(quirks);
        line.traits = Some(traits(root, &node));
        // This comes last, as starting a runtime takes CPU time and memory.
        if !root.is_capture()
            && let Some(why) = runtime::fault_of_node(&node, &process.env)
        {
            line.health.add(Defect::RuntimeFails, 1, why);
        }
    }
    line.health.abridge();
    output::print(&output::json(&line)?)
}

/// What else can tell this node from one with the same hardware. None of it is a fault by itself.
fn traits(root: &Sysroot, node: &Node) -> BTreeSet<String> {
    let mut traits: BTreeSet<_> = node.nics.iter().map(|nic| nic.fabric.to_string()).collect();
    if node.cpus().len() > node.cores.len() {
        traits.insert("SMT".into());
    }
    if node.vendor().is_some_and(|vendor| system::peer_memory_module(root, vendor).is_some()) {
        traits.insert("peer memory".into());
    }
    let gpus = |has: fn(&Gpu) -> bool| node.gpus.iter().filter(|gpu| has(gpu)).count();
    let of_gpu_memory = node.numa.iter().filter(|numa| numa.has_memory && is_of_gpus(numa, node));
    for (number, noun, remark) in [
        (gpus(|gpu| !gpu.accessible), "GPU", "out of reach"),
        (gpus(|gpu| gpu.attachment.near.is_empty()), "GPU", "of unknown NUMA node"),
        (node.nics.iter().filter(|nic| !nic.accessible).count(), "port", "out of reach"),
        (of_gpu_memory.count(), "NUMA node", "of GPU memory"),
    ] {
        if number > 0 {
            traits.insert(format!("{} {remark}", count(number, noun)));
        }
    }
    traits
}

fn is_of_gpus(numa: &Numa, node: &Hardware) -> bool {
    numa.cpus.is_empty() && node.has_gpu_memory_nodes()
}

/// The job's whole list if it is short, and otherwise as many as fit of the nodes that follow `this` in it.
fn job_hosts(all: &str, this: &str) -> String {
    if all.len() <= JOB_HOSTS_LIMIT {
        return all.into();
    }
    let listed = || hosts::expand(all).take(hosts::LIMIT);
    let after = listed().skip_while(|host| host != this).skip(1);
    let mut following: Vec<_> = after.chain(listed()).take(FOLLOWING).collect();
    while !following.is_empty() {
        let list = hosts::fold(following.iter().map(String::as_str));
        if list.len() <= JOB_HOSTS_LIMIT {
            return list;
        }
        following.pop();
    }
    String::new()
}

fn add_busy_processes(health: &mut Health) {
    let table = ProcessTable::read();
    let mut busy: Vec<_> = table.of_all_users().map(|process| (process, u64::MAX)).collect();
    for _ in 0..LOOKS {
        // Time spent waiting for a CPU counts, so that a busy process is found on a crowded node too.
        let wanted = |pid| processes::threads(pid).iter().map(|(_, it)| it.ran + it.waited).sum::<Duration>();
        let before: HashMap<_, _> = busy.iter().map(|(it, _)| (it.pid, (wanted(it.pid), Instant::now()))).collect();
        std::thread::sleep(WATCHED);
        busy.retain_mut(|(process, percent)| {
            let (then, when) = before[&process.pid];
            let share = wanted(process.pid).saturating_sub(then).div_duration_f64(when.elapsed());
            *percent = (*percent).min((100.0 * share) as u64);
            *percent >= BUSY_PERCENT && !launcher::is_of_a_job(&table, process)
        });
        if busy.is_empty() {
            return;
        }
    }
    busy.sort_by_key(|&(_, percent)| std::cmp::Reverse(percent));
    for (process, percent) in busy {
        health.add(Defect::BusyProcesses, percent, process::describe(process.pid));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_is_given_from_the_next_node_on_and_wraps_round() {
        assert_eq!(job_hosts("n[1-9999]", "n7"), "n[1-9999]");
        let all =
            hosts::fold((1000..3000).step_by(2).map(|it| format!("n{it}")).collect::<Vec<_>>().iter().map(|it| &**it));
        let some = job_hosts(&all, "n2996");
        assert!(
            some.starts_with("n[1000,1002,") && some.ends_with(",2998]") && some.len() <= JOB_HOSTS_LIMIT,
            "{some}"
        );
    }
}
