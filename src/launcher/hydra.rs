//! Hydra, the `mpirun` of MPICH and Intel MPI.

use super::{Launcher, Traits, View};
use crate::model::{ByRank, CpuGrant, CpuSet, LauncherKind};
use crate::os::process::Ancestor;

const USER_BINDINGS: [&str; 3] = ["HYDRA_USER_PROVIDED_BINDING", "I_MPI_PIN_PROCESSOR_LIST", "I_MPI_PIN_DOMAIN"];

pub(crate) struct Hydra;

impl Launcher for Hydra {
    fn traits(&self) -> &'static Traits {
        &Traits {
            kind: LauncherKind::Hydra,
            daemons: &["hydra_pmi_proxy"],
            local_rank: &["MPI_LOCALRANKID"],
            local_size: &["MPI_LOCALNRANKS"],
            rank: &["PMI_RANK", "PMI_ID"],
            size: &["PMI_SIZE"],
            ..Traits::PLAIN
        }
    }

    /// The address at which all of its proxies reach `mpiexec`. Intel's proxies have none in common.
    fn launch_name(&self, proxy: &Ancestor) -> Option<String> {
        proxy.arguments().into_iter().skip_while(|word| word != "--control-port").nth(1)
    }

    fn cpus(&self, view: &View<'_>) -> CpuGrant {
        if USER_BINDINGS.iter().any(|name| view.env().has(name)) {
            return view.kept(intel_masks(view).or_else(|| user_masks(view)));
        }
        view.daemons_pool()
    }
}

/// I_MPI_PIN_MAPPING names the first CPU of each local rank: `2:0 0,1 8`.
fn intel_masks(view: &View<'_>) -> Option<ByRank<CpuSet>> {
    let (_, pairs) = view.env().text("I_MPI_PIN_MAPPING")?.split_once(':')?;
    pairs.split(',').map(|pair| pair.split_once(' ')?.1.parse().ok()).collect()
}

/// `-bind-to user:0+1,8-11`.
fn user_masks(view: &View<'_>) -> Option<ByRank<CpuSet>> {
    let arguments = view.mpirun_arguments();
    let mut bindings = arguments.iter().map(String::as_str).chain(view.env().text("HYDRA_BINDING"));
    let list = bindings.find_map(|binding| binding.strip_prefix("user:"))?;
    let masks = list.split(',').map(|mask| mask.replace('+', ",").parse().ok());
    view.by_local_rank(&masks.collect::<Option<Vec<_>>>()?)
}
