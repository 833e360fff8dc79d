//! The launcher's command that grants what a preview shows.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::config::profile::launch::SiteLauncher;
use crate::launcher;
use crate::model::text::join;
use crate::model::{CpuBind, Flags, LauncherKind, OnDemand};
use crate::pipeline::{Job, Launch};

pub(crate) struct LaunchLine {
    /// For a shell.
    pub text: String,
    /// Whether it is Slurm's only because nothing names the launcher.
    pub is_guessed: bool,
    /// Whether the launcher may grant other cores or GPUs than those shown, or a few cores less.
    pub is_partial: bool,
}

/// What the launcher is to give on each node.
struct Wanted {
    ranks: usize,
    cores: usize,
    gpus: usize,
    /// Whether the ranks share out all of those cores equally.
    is_even: bool,
    is_whole_node: bool,
}

impl LaunchLine {
    /// `None` for a real launch, and for a launcher whose flags gpurun does not know.
    pub(crate) fn of(launch: &Launch) -> Option<Self> {
        let Launch { setup, rank, .. } = launch;
        let Job::Previewed(preview) = &setup.job else { return None };
        let (site, wanted) = (&setup.profile.launch, Wanted::of(launch));
        let of_site = site.launcher.or_else(|| launcher::site_launcher(&setup.process.env)).map(LauncherKind::from);
        let known = preview.launcher.or(of_site);
        let kind = known.unwrap_or(SiteLauncher::Slurm.into());
        let ranks = wanted.ranks;
        let mut words = vec![match kind {
            _ if setup.config.placement.claims() => String::new(),
            LauncherKind::Slurm => {
                let keeps_cpus = setup.config.placement.cpu_bind == Some(CpuBind::Keep);
                wanted.srun(setup.on_demand(rank).flags(&setup.node), keeps_cpus)
            }
            LauncherKind::Flux => wanted.flux_run(),
            LauncherKind::Pals => format!("mpiexec -n {ranks} --ppn {ranks} --cpu-bind none"),
            LauncherKind::OpenMpi => format!("mpirun -np {ranks} --bind-to none"),
            LauncherKind::Hydra => format!("mpiexec -n {ranks}"),
            LauncherKind::Torchrun => format!("torchrun --nproc-per-node {ranks} --no-python"),
            LauncherKind::None if ranks == 1 => String::new(),
            _ => return None,
        }];
        words.retain(|launcher| !launcher.is_empty());
        let has_launcher = !words.is_empty();
        if has_launcher && site.launcher.map(LauncherKind::from) == Some(kind) {
            words.extend(site.flags.iter().map(|flag| quoted(flag.as_ref())));
        }
        let program = if setup.program.command.is_empty() { &["PROGRAM".into()] } else { &setup.program.command[..] };
        let quoted_all = |words: &[OsString]| words.iter().map(|word| quoted(word)).collect::<Vec<_>>();
        words.extend(
            [vec!["gpurun".into()], quoted_all(&preview.options), vec!["--".into()], quoted_all(program)].concat(),
        );
        let asks_for_all = kind != LauncherKind::Slurm || wanted.is_even || wanted.is_by_the_gpu();
        Some(Self {
            text: words.join(" "),
            is_guessed: has_launcher && known.is_none(),
            is_partial: has_launcher && !(wanted.is_whole_node && asks_for_all),
        })
    }
}

impl Wanted {
    fn of(Launch { setup, grant, plan, .. }: &Launch) -> Self {
        let (node, placements) = (&setup.node, plan.known());
        let (ranks, cores) = (placements.len(), node.core_count(&grant.cpus.step));
        let is_even = placements.iter().all(|placement| node.core_count(&placement.cpus) * ranks == cores);
        let has_all_cores = cores >= node.core_count(&node.unreserved_cpus());
        Self {
            ranks,
            cores,
            gpus: grant.gpus.visible.len().div_ceil(node.tiles_per_card()),
            is_even,
            is_whole_node: has_all_cores && grant.gpus.visible.len() == node.gpus.len(),
        }
    }

    /// With `-c`, gpurun gives each rank that many cores, near or not. So where cores stay idle or shares differ, the line
    /// asks by the GPU. (`--exclusive` would not do: inside a job it means one CPU for each task.)
    fn srun(&self, Flags { cpus_per_core, gpu_flag, .. }: Flags, keeps_cpus: bool) -> String {
        let flags = [
            Some(format!("--ntasks-per-node={}", self.ranks)),
            (self.gpus > 0).then(|| gpu_flag.asking_for(self.gpus)),
            Some(if self.is_by_the_gpu() {
                format!("--cpus-per-gpu={}", self.cores / self.gpus * cpus_per_core)
            } else {
                format!("-c {}", (self.cores / self.ranks * cpus_per_core).max(1))
            }),
            (self.ranks > self.cores * cpus_per_core).then(|| "--overcommit".into()),
            keeps_cpus.then(|| "--cpu-bind=none".into()),
        ];
        format!("srun {}", join(flags.iter().flatten(), " "))
    }

    fn is_by_the_gpu(&self) -> bool {
        !self.is_even && self.ranks <= self.cores && self.gpus > 0 && self.cores.is_multiple_of(self.gpus)
    }

    fn flux_run(&self) -> String {
        let resources = match (self.is_whole_node, self.gpus) {
            (true, _) => "--exclusive".into(),
            (false, 0) => format!("--cores={}", self.cores),
            (false, gpus) => format!("--cores={} --gpus-per-node={gpus}", self.cores),
        };
        format!("flux run -N 1 --tasks-per-node={} {resources}", self.ranks)
    }
}

/// Quotes on each side of `=`, so that `--name=value` stays as people write it.
fn quoted(word: &OsStr) -> String {
    // Only a NUL cannot be quoted, and no argument holds one.
    let part = |part| String::from_utf8_lossy(&shlex::bytes::try_quote(part).unwrap_or_default()).into_owned();
    join(word.as_bytes().split(|&byte| byte == b'=').map(part), "=")
}
