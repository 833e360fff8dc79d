//! PyTorch's `torchrun`.

use super::{Launcher, Process, Traits, View, daemon};
use crate::model::variables::{CUDA, OMP_THREADS};
use crate::model::{
    CpuControl, CpuGrant, CpuSet, DeviceVariable, Environment, LauncherKind, LocalRank, Rank, Result, variables,
};
use crate::os::process::Ancestor;

pub(crate) struct Torchrun;

impl Launcher for Torchrun {
    fn traits(&self) -> &'static Traits {
        &Traits {
            kind: LauncherKind::Torchrun,
            daemons: &["pt_elastic", "torchrun", "python"],
            local_rank: &["LOCAL_RANK"],
            local_size: &["LOCAL_WORLD_SIZE"],
            rank: &["RANK"],
            size: &["WORLD_SIZE"],
            node_rank: &["GROUP_RANK"],
            nodes: &["GROUP_WORLD_SIZE"],
            device: Some(DeviceVariable::Rewrite),
            ..Traits::PLAIN
        }
    }

    /// Job scripts export a bare LOCAL_RANK too.
    fn is_present(&self, env: &Environment) -> bool {
        env.has("TORCHELASTIC_RUN_ID") && env.has("LOCAL_RANK")
    }

    /// `--virtual-local-rank` gives every worker one GPU and LOCAL_RANK=0.
    fn local_rank(&self, env: &Environment) -> Result<Option<LocalRank>> {
        let stated = env.parse("LOCAL_RANK")?;
        let number = |name| env.text(name)?.parse::<usize>().ok();
        let has_one_gpu = env.text(CUDA).is_some_and(|list| !list.contains(','));
        let real = || {
            let size = number("LOCAL_WORLD_SIZE")?;
            let local = number("RANK")?.checked_sub(number("GROUP_RANK")?.checked_mul(size)?)?;
            (local < size).then_some(local)?.try_into().ok()
        };
        Ok(if stated == Some(LocalRank(0)) && has_one_gpu { real().or(stated) } else { stated })
    }

    /// Under OMP_PROC_BIND, importing torch binds torchrun's own thread to one core, and every worker inherits that. The pool
    /// is then what the gpurun before torchrun gave it.
    fn cpus(&self, view: &View<'_>) -> CpuGrant {
        let (env, grant) = (view.env(), view.pool_if_unbound());
        let is_outer = env.text("GPURUN_MY_LAUNCHER") != Some(LauncherKind::Torchrun.name());
        let given = env.text("GPURUN_MY_CPUS").filter(|_| is_outer).and_then(|cpus| cpus.parse::<CpuSet>().ok());
        match given.filter(|given| grant.control == CpuControl::Pool && grant.own.is_subset(given)) {
            Some(given) if variables::openmp_binding(&|name| env.get(name)).is_some() => {
                CpuGrant::pool(&given & &view.process.cpuset, view.rank.local_size)
            }
            _ => grant,
        }
    }

    fn first_host(&self, env: &Environment) -> Option<String> {
        env.text("MASTER_ADDR").map(String::from)
    }
}

/// Removes the OMP_NUM_THREADS=1 that torchrun sets for several workers. One that the user exported is in the environment
/// that torchrun started with.
pub(crate) fn unset_torchruns_thread_count(rank: &Rank, process: &mut Process) {
    let may_be_torchruns = rank.launcher == LauncherKind::Torchrun
        && rank.local_size != Some(1)
        && process.env.text(OMP_THREADS) == Some("1");
    if may_be_torchruns
        && !daemon(rank, process).and_then(Ancestor::environment).is_some_and(|env| env.has(OMP_THREADS))
    {
        process.env.unset(OMP_THREADS);
    }
}
