//! The Slurm job of `sbatch`, `salloc` or `srun --pty`.

use super::remote_node::RemoteNode;
use super::{Allocation, CpuCount, TimeLeft, ask, clock_time, uneven};
use crate::config::profile::Profile;
use crate::config::profile::batch::ResourceRequest;
use crate::launcher;
use crate::model::text::join;
use crate::model::{Environment, Error, GpuSet, LauncherKind, Result};
use crate::os::sysroot::Sysroot;

/// Requests that a job or a step hands down to `srun`. A line asks for GPUs by the node and leaves binding to gpurun, and
/// beside these it would be refused or be granted something else.
const CONTRADICTING: [&str; 8] = [
    "SLURM_GPUS", "SLURM_GPUS_PER_SOCKET", "SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU", "SLURM_TRES_BIND",
    "SLURM_GPU_BIND", "SLURM_CPU_BIND", "SLURM_NTASKS_PER_TRES",
];
/// This one does so only if it names GPUs.
const PER_TASK: &str = "SLURM_TRES_PER_TASK";
/// The steps from this number on are Slurm's own, such as the shell of `salloc`. They hold no resources.
const FIRST_SPECIAL_STEP: usize = 0xffff_fff0;

pub(super) fn allocation(env: &Environment, root: &Sysroot, profile: &Profile, old_line: &str) -> Result<Allocation> {
    if env.has("SLURM_HET_SIZE") {
        return Err(Error::Usage(
            "the job is heterogeneous, and a trial runs one program on like nodes. Ask for one component".into(),
        ));
    }
    let nodes = env.number("SLURM_JOB_NUM_NODES").or(env.number("SLURM_NNODES")).unwrap_or(1).max(1);
    let prefix = prefix(env, old_line);
    let record = JobRecord::ask(env.text("SLURM_JOB_ID").unwrap_or_default());
    let cpus = cpus_on_each_node(env)?.map(CpuCount::OfSlurm);
    let gpus = record.gpus_on_each_node()?.or_else(|| gpus_on_this_node(env));
    let remote_node = if is_outside_the_job(env) {
        Some(RemoteNode::ask(&format!("{prefix}{}", one_task_with_all(gpus.unwrap_or(0), env, profile)), root)?)
    } else {
        None
    };
    // At some sites a job asks for a task on every core, whatever it then starts.
    let counts_ranks = profile.base.batch.request != Some(ResourceRequest::Cores);
    Ok(Allocation {
        launcher: LauncherKind::Slurm,
        nodes,
        cpus,
        gpus,
        ranks: if counts_ranks { ranks_on_each_node(env, &record, nodes)? } else { None },
        time_left: record.time_left(),
        prefix,
        remote_node,
    })
}

/// The `env` command that lets a line run in this job as it would in any other.
fn prefix(env: &Environment, old_line: &str) -> String {
    let per_task = env.text(PER_TASK).filter(|request| request.contains("gpu")).map(|_| PER_TASK);
    let inherited = CONTRADICTING.into_iter().filter(|name| env.has(name)).chain(per_task);
    let mut words: Vec<_> = inherited.map(|name| format!("-u {name}")).collect();
    // The step of `srun --pty bash` holds the job's resources, and a further one would wait for those.
    if is_in_a_step(env) {
        words.push("SLURM_OVERLAP=1".into());
    }
    // With another plugin than the old line's, each rank may start as a job of its own.
    words.extend(mpi_plugin(old_line).map(|plugin| format!("SLURM_MPI_TYPE={plugin}")));
    if words.is_empty() { String::new() } else { format!("env {} ", join(words, " ")) }
}

fn is_in_a_step(env: &Environment) -> bool {
    env.number("SLURM_STEP_ID").is_some_and(|step| step < FIRST_SPECIAL_STEP)
}

/// The value of srun's `--mpi` on a `line`. Programs have options of that name too, with other values.
fn mpi_plugin(line: &str) -> Option<&str> {
    let words: Vec<_> = line.split([' ', '\t', '\n', '=', '\'', '"']).filter(|word| !word.is_empty()).collect();
    let is_plugin = |name: &str| {
        let version = name.strip_prefix("pmix_v").and_then(|version| version.parse::<u8>().ok());
        ["pmi2", "pmix", "cray_shasta", "none"].contains(&name) || version.is_some()
    };
    words.windows(2).find(|pair| pair[0] == "--mpi" && is_plugin(pair[1])).map(|pair| pair[1])
}

/// The shell of `salloc` may stay on a login node.
fn is_outside_the_job(env: &Environment) -> bool {
    env.has("SLURM_JOB_NODELIST") && !env.has("SLURMD_NODENAME")
}

/// The start of a line whose one task sees all that the job has on a node.
fn one_task_with_all(gpus: usize, env: &Environment, profile: &Profile) -> String {
    let flag = launcher::gpu_flag(env, profile);
    let gpus = if gpus > 0 { format!(" {}", flag.asking_for(gpus)) } else { String::new() };
    format!("srun -N 1 -n 1 --ntasks-per-node=1 --whole{gpus}")
}

/// The variable reads `64(x2)` or, where the nodes differ, `64(x2),32`.
fn cpus_on_each_node(env: &Environment) -> Result<Option<usize>> {
    match env.text("SLURM_JOB_CPUS_PER_NODE") {
        Some(counts) if counts.contains(',') => Err(uneven(&format!("CPUs ({counts:.80})"))),
        counts => Ok(counts.and_then(|counts| counts.split('(').next()?.parse().ok())),
    }
}

/// `None` if the job has some, but Slurm is too old to count them.
fn gpus_on_this_node(env: &Environment) -> Option<usize> {
    let has_some = env.has("SLURM_JOB_GPUS") || env.has("SLURM_STEP_GPUS");
    env.number("SLURM_GPUS_ON_NODE").or((!has_some).then_some(0))
}

fn ranks_on_each_node(env: &Environment, record: &JobRecord, nodes: usize) -> Result<Option<usize>> {
    let tasks = if is_in_a_step(env) {
        // The variables count the step's tasks. The record has one for each node where the job named no number.
        record.values("NumTasks").next().and_then(|tasks| tasks.parse().ok()).filter(|&tasks| tasks > nodes)
    } else {
        env.number("SLURM_NTASKS").or_else(|| env.number("SLURM_NTASKS_PER_NODE")?.checked_mul(nodes))
    };
    match tasks.filter(|&tasks| tasks > 0) {
        Some(tasks) if !tasks.is_multiple_of(nodes) => Err(uneven("tasks")),
        tasks => Ok(tasks.map(|tasks| tasks / nodes)),
    }
}

/// What `scontrol --details show job` prints. It is empty if there was no answer.
struct JobRecord(String);

impl JobRecord {
    fn ask(job: &str) -> Self {
        Self::among(&ask("scontrol", &["--details", "show", "job", job]).unwrap_or_default(), job)
    }

    /// The number of an array's last task also stands for the whole array, so there may be several records.
    fn among(records: &str, job: &str) -> Self {
        let start = format!("JobId={job} ");
        Self(records.split("\n\n").find(|record| record.trim_start().starts_with(&start)).unwrap_or_default().into())
    }

    fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0.split_whitespace().filter_map(move |word| word.strip_prefix(key)?.strip_prefix('='))
    }

    /// Each group of like nodes has a `GRES` such as `gpu:a100:2(IDX:0,2),nic:1(IDX:0)`.
    fn gpus_on_each_node(&self) -> Result<Option<usize>> {
        let count = |entry: &str| {
            let (name, indices) = entry.trim_start_matches(',').split_once("(IDX:")?;
            let is_gpu = name.rsplit(',').next()?.split(':').next() == Some("gpu");
            indices.parse::<GpuSet>().ok().filter(|_| is_gpu).map(|gpus| gpus.len())
        };
        let mut counts = self.values("GRES").map(|gres| gres.split(')').filter_map(count).sum());
        let first = counts.next();
        if counts.all(|count| Some(count) == first) { Ok(first) } else { Err(uneven("GPUs")) }
    }

    /// SLURM_JOB_END_TIME would not do: it came with 23.02, and does not follow a change of the limit.
    fn time_left(&self) -> TimeLeft {
        let time = |key| self.values(key).next().and_then(clock_time);
        match time("TimeLimit").zip(time("RunTime")) {
            Some((limit, used)) => TimeLeft::Limited(limit.saturating_sub(used)),
            None if self.values("TimeLimit").eq(["UNLIMITED"]) => TimeLeft::Unlimited,
            None => TimeLeft::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_jobs_gpus_are_counted_on_each_node() {
        for (groups, expected) in [
            (&["gpu:4(IDX:0-3)"][..], Ok(Some(4))),
            (&["gpu:a100:2(IDX:0,2)", "gpu:a100:1(IDX:1),gpu:v100:1(IDX:3)"], Ok(Some(2))),
            (&["nic:2(IDX:0-1),scratch:10,gpu(IDX:5)"], Ok(Some(1))),
            (&[""], Ok(Some(0))),
            (&[], Ok(None)),
            (&["gpu:4(IDX:0-3)", "gpu:2(IDX:0,2)"], Err(())),
        ] {
            let lines = join(groups.iter().map(|gres| format!("Nodes=n1 CPU_IDs=0-1 Mem=0 GRES={gres}")), "\n");
            let record = JobRecord(format!("JOB_GRES=gpu:6\n{lines}"));
            assert_eq!(record.gpus_on_each_node().map_err(drop), expected, "{groups:?}");
        }
    }

    #[test]
    fn the_time_left_is_that_of_this_task_of_an_array() {
        let records = "JobId=71 ArrayJobId=7\n   RunTime=00:00:01 TimeLimit=UNLIMITED\n\n\
                       JobId=7 ArrayJobId=7\n   RunTime=00:01:00 TimeLimit=00:05:00 TimeMin=N/A\n";
        let left = ["7", "71", "8"].map(|job| JobRecord::among(records, job).time_left());
        assert_eq!(left, [TimeLeft::Limited(Duration::from_secs(240)), TimeLeft::Unlimited, TimeLeft::Unknown]);
    }
}
