//! Slurm's `srun`, and a batch script as its own rank 0 of 1.

use super::process::Process;
use super::slurm_conf::NodeLine;
use super::{Launcher, Traits, View, daemon};
use crate::config::profile::Profile;
use crate::model::variables::GPU_FILTERS;
use crate::model::{
    ByRank, Code, Cpu, CpuControl, CpuGrant, CpuSet, CpuUnit, Environment, GlobalRank, GpuFlag, GpuGrant, GpuSharing,
    Hardware, Id, LauncherKind, LocalRank, Result, Scope, Size, VisibleGpu, Warnings,
};
use crate::os::process::Ancestor;

pub(crate) struct Slurm;

impl Launcher for Slurm {
    fn traits(&self) -> &'static Traits {
        &Traits {
            kind: LauncherKind::Slurm,
            daemons: &["slurmstepd"],
            local_rank: &["SLURM_LOCALID"],
            rank: &["SLURM_PROCID"],
            node_rank: &["SLURM_NODEID"],
            nodes: &["SLURM_STEP_NUM_NODES", "SLURM_NNODES"],
            job: &["SLURM_JOB_ID"],
            step: &["SLURM_STEP_ID"],
            ..Traits::PLAIN
        }
    }

    fn forked(&self, process: &Process) -> bool {
        is_task(&process.env, process.pid)
    }

    /// SLURM_GTIDS comes first: a batch script inherits the step variables of whatever submitted it.
    fn local_size(&self, env: &Environment, _global: Option<GlobalRank>) -> Result<Option<usize>> {
        let Some(tasks) = env.get("SLURM_GTIDS") else { return tasks_in_step(env) };
        let tasks = tasks.to_string_lossy();
        let count = tasks.split(',').try_fold(0, |count, task| task.parse::<GlobalRank>().map(|_| count + 1));
        match count {
            Ok(count) if count <= LocalRank::LIMIT => Ok(Some(count)),
            Ok(_) => Err(env.nonsense("SLURM_GTIDS", format!("a node has at most {} ranks", LocalRank::LIMIT))),
            Err(why) => Err(env.nonsense("SLURM_GTIDS", why)),
        }
    }

    fn size(&self, env: &Environment, local_size: Option<usize>) -> Result<Option<usize>> {
        let is_script = env.text("SLURM_GTIDS") == Some("0") && tasks_in_step(env)? != local_size;
        if is_script {
            return Ok(Some(1));
        }
        Ok(super::first::<Size<GlobalRank>>(env, &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"])?.map(Size::get))
    }

    fn hosts(&self, env: &Environment) -> Option<String> {
        env.text("SLURM_STEP_NODELIST").or(env.text("SLURM_JOB_NODELIST")).map(String::from)
    }

    fn global_ranks(&self, env: &Environment) -> Option<ByRank<GlobalRank>> {
        env.text("SLURM_GTIDS")?.split(',').map(|rank| rank.parse().ok()).collect()
    }

    fn cpus(&self, view: &View<'_>) -> CpuGrant {
        let Process { cpus: own, cpuset, .. } = view.process;
        let binding = Binding::read(view);
        let masks = binding.as_ref().map(|binding| binding.masks.clone());
        // Without cgroups, and for overlapping steps, the cpuset holds other people's CPUs too.
        let confined = view
            .env()
            .number("SLURM_CPUS_ON_NODE")
            .is_some_and(|count| cpuset.len() <= count || view.node.core_count(cpuset) == count && counts_cores(view));
        let step =
            if confined { Some(cpuset.clone()) } else { masks.as_ref().map(|it| &CpuSet::union(it.iter()) & cpuset) };

        let control = match &binding {
            Some(binding) if binding.is_slurms_own => CpuControl::Pool,
            None if confined && own == cpuset => CpuControl::Pool,
            _ if step.is_none() => CpuControl::Unknown,
            None if !view.env().text("SLURM_CPU_BIND_TYPE").is_some_and(|kind| kind.ends_with("_ldom:")) => {
                CpuControl::Bound
            }
            _ => CpuControl::Listed,
        };
        let masks = masks.or_else(|| if own == cpuset { view.by_local_rank(std::slice::from_ref(own)) } else { None });

        // `-c` counts hardware threads or cores, as the site chose. Slurm's masks show how many cores that came to.
        let asked = view.env().number("SLURM_CPUS_PER_TASK").unwrap_or(1).max(1);
        let given = masks.iter().flat_map(|masks| masks.iter()).map(|mask| view.node.core_count(mask)).min();
        let per_task = Some(given.map_or(asked, |given| given.clamp(1, asked)));
        CpuGrant { own: own.clone(), masks, step: step.unwrap_or_else(|| cpuset.clone()), control, per_task }
    }

    fn gpus(&self, view: &View<'_>, visible: Vec<VisibleGpu>) -> GpuGrant {
        let env = view.env();
        // Slurm counts an Intel card as one GPU; gpurun counts its tiles.
        let tiles = view.node.tiles_per_card();
        let on_node = env.number("SLURM_GPUS_ON_NODE").map(|count| count.saturating_mul(tiles));
        let ranks = view.rank.local_size.unwrap_or(0);
        let binding = GpuBinding::parse(env.text("SLURMD_TRES_BIND").unwrap_or_default(), ranks);
        let owned = |each: usize| {
            let each = each.saturating_mul(tiles);
            if visible.len() == each && each * ranks == view.node.gpus.len() {
                GpuSharing::Owned
            } else {
                GpuSharing::Private
            }
        };
        let sharing = match binding {
            _ if view.node.gpus.is_empty() => GpuSharing::Common,
            // `--gpu-bind=none` unsets the list; without a device cgroup nothing says which GPUs are the step's.
            _ if on_node.is_some_and(|count| visible.len() > count) => GpuSharing::Unknown,
            // A script between srun and gpurun has already chosen.
            GpuBinding::None if visible.len() <= 1 && on_node.is_some_and(|count| count > 1) => GpuSharing::Private,
            GpuBinding::None => GpuSharing::Common,
            GpuBinding::Closest => GpuSharing::Closest,
            GpuBinding::PerTask(each) => owned(each),
            GpuBinding::DistinctMap => owned(1),
            GpuBinding::Other => GpuSharing::Private,
        };
        let per_task = match binding {
            GpuBinding::PerTask(each) => Some(each.saturating_mul(tiles)),
            GpuBinding::DistinctMap | GpuBinding::Other => Some(visible.len()),
            GpuBinding::None | GpuBinding::Closest => gpus_per_task(env).map(|each| each.saturating_mul(tiles)),
        };
        let is_all_of_step =
            on_node.is_some_and(|count| visible.len() == count) && visible.is_sorted_by_key(|it| it.gpu);
        let may_be_own = binding == GpuBinding::None && !is_all_of_step && view.has_filtered_list(&visible);
        GpuGrant {
            visible,
            sharing,
            may_be_own,
            per_task,
            on_node,
            remedy: (sharing == GpuSharing::Unknown).then(|| "Drop --gpu-bind=none".into()),
            ..GpuGrant::default()
        }
    }
}

/// Whether Slurm itself started the process `pid`.
pub(crate) fn is_task(env: &Environment, pid: i32) -> bool {
    env.number("SLURM_TASK_PID") == usize::try_from(pid).ok()
}

/// Whether SLURM_CPUS_ON_NODE counts cores. As a count of threads, the same number would mean a part of the cpuset.
fn counts_cores(view: &View<'_>) -> bool {
    let env = view.env();
    uses_one_thread(env) && !env.has("SLURM_STEP_ID")
        || NodeLine::read(env).is_some_and(|line| line.cpus() == Some(view.node.cores.len()))
}

fn uses_one_thread(env: &Environment) -> bool {
    env.text("SLURM_THREADS_PER_CORE") == Some("1")
        || env.text("SLURM_HINT").or(env.text("SBATCH_HINT")) == Some("nomultithread")
}

/// What `srun -c` counts here, if the variables or slurm.conf tell.
pub(crate) fn cpu_unit(process: &Process, node: &Hardware) -> Option<CpuUnit> {
    if uses_one_thread(&process.env) {
        return Some(CpuUnit::Core);
    }
    let line = NodeLine::read(&process.env)?;
    Some(if line.cpus() == Some(node.cores.len()) { CpuUnit::Core } else { CpuUnit::Thread })
}

/// How to ask for GPUs here. In a job that asked with --gpus-per-node, Slurm 26.05 refuses a step's --gres.
pub(crate) fn gpu_flag(env: &Environment, profile: &Profile) -> GpuFlag {
    if env.has("SLURM_GPUS_PER_NODE") { GpuFlag::GpusPerNode } else { profile.launch.gpu_flag.unwrap_or_default() }
}

/// Whether Slurm hands out this node's GPUs and gave none to the step that this process runs in, under whatever launcher.
/// Without a device cgroup, other jobs' GPUs are then within reach.
pub(super) fn gave_no_gpu(env: &Environment) -> bool {
    let signs_of_gpus = ["SLURM_GPUS_ON_NODE", "SLURM_STEP_GPUS"].iter().chain(&GPU_FILTERS);
    env.has("SLURM_JOB_ID")
        && !signs_of_gpus.into_iter().any(|name| env.has(name))
        && NodeLine::read(env).is_some_and(|line| line.has_gpus())
}

/// Warns where `mpirun` has started its daemon as one Slurm task, which got one task's GPUs for all of the node's ranks.
pub(super) fn check_daemons_gpus(view: &View<'_>, gpus: &GpuGrant, warnings: &mut Warnings) {
    let (Some(each), Some(ranks @ 2..)) = (gpus_per_task(view.env()), view.rank.local_size) else { return };
    let is_a_task = |daemon: &Ancestor| {
        ["orted", "prted", "hydra_pmi_proxy"].iter().any(|name| daemon.name.starts_with(name))
            && is_task(view.env(), daemon.pid)
    };
    if gpus.visible.len() == each * view.node.tiles_per_card() && daemon(view.rank, view.process).is_some_and(is_a_task)
    {
        let message = format!(
            "mpirun's daemon is one Slurm task, so under --gpus-per-task={each} this node's {ranks} ranks have only \
             GPUs [{}] between them. Ask sbatch for --gpus-per-node={} instead, or launch with srun",
            gpus.set(),
            each * ranks
        );
        warnings.add(Code::GpusPerDaemon, Scope::Node, message);
    }
}

fn tasks_in_step(env: &Environment) -> Result<Option<usize>> {
    const NAME: &str = "SLURM_STEP_TASKS_PER_NODE";
    let (Some(counts), Some(node)) = (env.text(NAME), env.parse("SLURM_NODEID")?) else { return Ok(None) };
    let count =
        nth_count(counts, node).ok_or_else(|| env.nonsense(NAME, format!("it has no count for node {node}")))?;
    Ok(Some(count))
}

/// Entry `index` of a run-length coded list such as `4(x2),1`.
pub(super) fn nth_count(list: &str, mut index: usize) -> Option<usize> {
    for run in list.split(',') {
        let (count, repeat) = run.strip_suffix(')').map_or(Some((run, "1")), |run| run.split_once("(x"))?;
        match index.checked_sub(repeat.parse().ok()?) {
            Some(rest) => index = rest,
            None => return count.parse::<Size<LocalRank>>().ok().map(Size::get),
        }
    }
    None
}

/// `--gpus-per-task`, which sbatch passes on as `[TYPE:]N` and newer sruns as `gres/gpu[:TYPE]=N`.
pub(super) fn gpus_per_task(env: &Environment) -> Option<usize> {
    let tres = || env.text("SLURM_TRES_PER_TASK")?.split(',').find(|entry| entry.contains("gpu"));
    tres().or(env.text("SLURM_GPUS_PER_TASK"))?.rsplit([':', '=']).next()?.parse().ok()
}

/// The local tasks' masks, from task/affinity's variables.
struct Binding {
    masks: ByRank<CpuSet>,
    is_slurms_own: bool,
}

impl Binding {
    /// `None` unless this rank's entry is still its mask.
    fn read(view: &View<'_>) -> Option<Self> {
        let kind = view.env().text("SLURM_CPU_BIND_TYPE")?;
        let list = view.env().text("SLURM_CPU_BIND_LIST")?;
        let entries = list.split(',').take(LocalRank::LIMIT);
        let parsed: Vec<CpuSet> = match kind.rsplit(',').next()? {
            "mask_cpu:" => entries.clone().map(CpuSet::from_mask).collect::<Option<_>>()?,
            "map_cpu:" => {
                entries.clone().map(|cpu| Some([c_number(cpu)?].into_iter().collect())).collect::<Option<_>>()?
            }
            _ => return None,
        };
        let masks = view.by_local_rank(&parsed)?;
        // Slurm writes its own masks in capitals, after 0x, and as wide as the node. It passes a user's on as typed.
        let width = entries.clone().next()?.len();
        let is_in_slurms_form = |mask: &str| {
            mask.len() == width && mask.strip_prefix("0x").is_some_and(|hex| !hex.contains(|c: char| c.is_lowercase()))
        };
        let is_slurms_own = kind == "mask_cpu:"
            && (parsed.len() == masks.len() || parsed.len() == 1)
            && entries.clone().all(is_in_slurms_form)
            && view.process.cpuset.iter().all(|cpu| cpu.0 < (width - 2) * 4);
        (&masks[view.rank.local] & &view.process.cpuset == view.process.cpus).then_some(Self { masks, is_slurms_own })
    }
}

/// A CPU in `map_cpu`: decimal, or hexadecimal after `0x`.
fn c_number(text: &str) -> Option<Cpu> {
    let number = text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| usize::from_str_radix(hex, 16));
    number.ok()?.try_into().ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum GpuBinding {
    None,
    Closest,
    PerTask(usize),
    /// A map that gives each local task a different GPU.
    DistinctMap,
    Other,
}

impl GpuBinding {
    /// Reads SLURMD_TRES_BIND: `gpu:per_task:1` in Slurm 22, `gres/gpu:verbose,map:3,2+gres/nic:closest` since 23.
    pub(super) fn parse(text: &str, ranks: usize) -> Self {
        let for_gpus = text.split(['+', ';']).find_map(|entry| entry.trim_start_matches("gres/").strip_prefix("gpu:"));
        let Some(binding) = for_gpus.map(|binding| binding.trim_start_matches("verbose,")) else { return Self::None };
        match binding.split_once(':').unwrap_or((binding, "")) {
            ("none" | "verbose", _) => Self::None,
            ("closest", _) => Self::Closest,
            ("per_task", count) => count.parse().map_or(Self::Other, Self::PerTask),
            ("map" | "map_gpu", list) => {
                let gpus: Option<CpuSet> = list.split(',').take(ranks).map(c_number).collect();
                if gpus.is_some_and(|gpus| gpus.len() == ranks) { Self::DistinctMap } else { Self::Other }
            }
            _ => Self::Other,
        }
    }
}
