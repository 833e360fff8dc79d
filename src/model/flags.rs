//! How a user asks a launcher for cores and GPUs.

use serde::Deserialize;

use super::{Hardware, LauncherKind};

/// What Slurm counts as one CPU, as in `srun -c`. The site chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum CpuUnit {
    Core,
    #[default]
    Thread,
}

impl CpuUnit {
    pub(crate) fn per_core(self, node: &Hardware) -> usize {
        match self {
            Self::Core => 1,
            Self::Thread => node.cores.iter().map(|core| core.len()).min().unwrap_or(1),
        }
    }
}

/// How Slurm is asked for GPUs by the node. Some sites accept only one of the two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum GpuFlag {
    #[default]
    GpusPerNode,
    Gres,
}

impl GpuFlag {
    pub(crate) fn asking_for(self, gpus: usize) -> String {
        match self {
            Self::GpusPerNode => format!("--gpus-per-node={gpus}"),
            Self::Gres => format!("--gres=gpu:{gpus}"),
        }
    }
}

/// The flags for a warning's remedy. Each finishes the sentence "Ask with".
#[derive(Clone, Copy, Debug)]
pub(crate) struct Flags {
    pub launcher: LauncherKind,
    /// How many of Slurm's CPUs a core is.
    pub cpus_per_core: usize,
    pub gpu_flag: GpuFlag,
}

impl Flags {
    pub(crate) fn for_gpus(self, on_node: usize, ranks: usize) -> String {
        let each = (on_node / ranks).max(1);
        let slurm = self.gpu_flag.asking_for(on_node);
        match self.launcher {
            LauncherKind::Slurm => format!("srun {slurm}"),
            LauncherKind::Flux if ranks > on_node => "flux run --exclusive".into(),
            LauncherKind::Flux => format!("flux run -g {each}"),
            LauncherKind::Jsrun => format!("jsrun -g {each}"),
            _ => format!("the job's request (Slurm: {slurm}; Flux: -g {each})"),
        }
    }

    pub(crate) fn for_cores(self, each: usize) -> String {
        let cpus = each * self.cpus_per_core;
        match self.launcher {
            LauncherKind::Slurm => format!("srun -c {cpus}"),
            LauncherKind::Flux => format!("flux run -c {each}"),
            LauncherKind::Jsrun => format!("jsrun -c {each}"),
            LauncherKind::Pals => format!("mpiexec --depth {each} --cpu-bind depth"),
            _ => format!("the job's request (Slurm: -c {cpus}; Flux: -c {each})"),
        }
    }

    /// The flags that ask for a whole node of `cores` cores and `gpus` GPUs. They give no count of cores for each rank,
    /// because gpurun would meet that count even with cores that are far from the rank's GPUs.
    pub(crate) fn for_whole_node(self, cores: usize, gpus: usize) -> String {
        let cpus = (cores / gpus).max(1) * self.cpus_per_core;
        let slurm = format!("{} --cpus-per-gpu={cpus} and no -c", self.gpu_flag.asking_for(gpus));
        match self.launcher {
            LauncherKind::Slurm => format!("srun {slurm}"),
            LauncherKind::Flux => "flux run --exclusive".into(),
            LauncherKind::Pals => "mpiexec --cpu-bind none".into(),
            _ => format!("the job's request (Slurm: {slurm}; Flux: --exclusive)"),
        }
    }
}
