//! What few launches need to know of the whole job. Where the launcher is silent, the scheduler is asked.

use std::collections::HashSet;

use super::rank::running_rank;
use super::{Process, of_kind};
use crate::model::{Environment, JobShape, LauncherKind, Rank, hosts};
use crate::os::sysroot::read_text;

/// The name by which other nodes reach rank 0. `suffix` is added to a name that no user has chosen.
pub(crate) fn first_host(rank: &Rank, process: &Process, suffix: &str) -> Option<String> {
    let env = &process.env;
    let chosen = env.filled("MASTER_ADDR");
    let by_launcher = of_kind(process, rank.launcher).first_host(env);
    let host = by_launcher.or_else(|| rank.is_one_node_job().then(|| process.host.clone()));
    let host = host.or(chosen.map(String::from)).or_else(|| first_of_allocation(env))?;
    let (name, domain) = host.split_at(host.find('.').unwrap_or(host.len()));
    Some(if chosen == Some(&host) { host } else { format!("{name}{suffix}{domain}") })
}

/// The allocation's first host, where launchers put rank 0 unless they are given a list of hosts.
fn first_of_allocation(env: &Environment) -> Option<String> {
    let first_word = |list: &str| list.split_whitespace().next().map(String::from);
    let of_slurm = env.filled("SLURM_JOB_NODELIST").and_then(hosts::first);
    of_slurm.or_else(|| first_word(&node_file(env)?)).or_else(|| first_word(env.filled("LSB_MCPU_HOSTS")?))
}

fn node_file(env: &Environment) -> Option<String> {
    read_text(env.filled("PBS_NODEFILE")?.as_ref()).ok()
}

pub(crate) fn job_shape(rank: &Rank, process: &Process) -> JobShape {
    if rank.is_one_node_job() || rank.is_independent {
        return JobShape { size: rank.size, nodes: Some(1), node_rank: Some(0) };
    }
    let (env, traits) = (&process.env, of_kind(process, rank.launcher).traits());
    let stated = |names: &[&str]| names.iter().find_map(|name| env.number(name));
    // Where each node has a block of equally many ranks, the numbers follow from each other.
    let block = rank.global.zip(rank.local_size).and_then(|(global, each)| {
        let first = global.0.checked_sub(rank.local.0)?;
        (first.is_multiple_of(each) && rank.size.is_none_or(|size| size.is_multiple_of(each)))
            .then_some((first / each, each))
    });
    let in_node_file = || Some(node_file(env)?.split_whitespace().collect::<HashSet<_>>().len());
    let nodes = stated(traits.nodes).or_else(|| Some(rank.size? / block?.1));
    let nodes = nodes.or_else(|| if rank.launcher == LauncherKind::Pals { in_node_file() } else { None });
    let size = rank.size.or_else(|| Some(nodes? * block.filter(|&(node, _)| Some(node) < nodes)?.1));
    JobShape { size, nodes, node_rank: stated(traits.node_rank).or(block.map(|(node, _)| node)) }
}

/// This node among those of its job, by the names that the scheduler has for them.
pub(crate) struct JobNodes {
    pub this: String,
    /// A host list, where the launcher gives one.
    pub all: Option<String>,
    pub count: Option<usize>,
}

impl JobNodes {
    pub(crate) fn of(process: &Process) -> Self {
        let (rank, env) = (running_rank(process), &process.env);
        // mpirun copies the first node's Slurm variables to the others, and may use only some of the job's nodes.
        let launcher = if rank.launcher == LauncherKind::None { LauncherKind::Slurm } else { rank.launcher };
        let by_slurm = env.filled("SLURMD_NODENAME").filter(|_| launcher == LauncherKind::Slurm);
        let short = process.host.split_once('.').map(|(name, _domain)| name);
        let listed = short.filter(|name| env.text("SLURM_JOB_NODELIST").is_some_and(|it| hosts::contains(it, name)));
        let all = of_kind(process, launcher).hosts(env);
        // Flux lists a host once for each broker on it.
        let distinct = all.as_deref().map(|list| hosts::expand(list).take(hosts::LIMIT).collect::<HashSet<_>>().len());
        Self {
            this: by_slurm.or(listed).unwrap_or(&process.host).into(),
            count: distinct.or_else(|| job_shape(&rank, process).nodes),
            all,
        }
    }
}
