//! `gpurun doctor --report`: this node's facts, for `audit` to compare with the other nodes'.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::discover::processes::{self, ProcessTable};
use crate::discover::{self, health, probe};
use crate::launcher::{self, JobNodes, Process};
use crate::model::{Defect, Environment, Health, Node, Numa, Result, RuntimeAnswer, Warnings, hosts};
use crate::os::process;
use crate::os::sysroot::Sysroot;
use crate::render::gpu::{self, Reading};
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
    let is_compared = |numa: &&Numa| !(numa.cpus.is_empty() && cpus.has_gpu_memory_nodes());
    let mut line = NodeLine {
        job_hosts: job.all.as_deref().map(|all| job_hosts(all, &job.this)).unwrap_or_default(),
        host: job.this,
        nodes: job.count,
        cores: cpus.cores.len(),
        memory: cpus.numa.iter().filter(is_compared).filter_map(memory).collect(),
        health: health::read(root)?,
    };
    if root.is_real() {
        add_busy_processes(&mut line.health);
    }
    // This comes last, as starting a runtime takes CPU time and memory.
    if line.health.amount(Defect::Hang) == 0 && !root.is_capture() {
        add_runtime_failure(root, &process.env, &mut line.health)?;
    }
    line.health.abridge();
    output::print(&output::json(&line)?)
}

fn add_runtime_failure(root: &Sysroot, env: &Environment, health: &mut Health) -> Result<()> {
    let hardware = discover::hardware(root, env, &mut Warnings::default())?;
    let Some(&vendor) = hardware.vendors().first() else { return Ok(()) };
    // A job that was given no GPU here learns nothing of the node from its runtime.
    if gpu::listing(&Node::new(hardware, Some(vendor)), env, Reading::Literal).visible.is_empty() {
        return Ok(());
    }
    let why = match probe::runtime(vendor, env) {
        RuntimeAnswer::Failed(why) => why,
        RuntimeAnswer::Devices(devices) if devices.is_empty() => "it finds no GPU".into(),
        RuntimeAnswer::Devices(_) | RuntimeAnswer::Absent(_) => return Ok(()),
    };
    health.add(Defect::RuntimeFails, 1, format!("{}: {why}", vendor.runtime()));
    Ok(())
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
    let mut table = ProcessTable::default();
    table.refresh();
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
