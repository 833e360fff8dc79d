//! The launcher's command that grants what a preview shows.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::config::intent::Sharing;
use crate::config::profile::launch::SiteLauncher;
use crate::launcher;
use crate::model::text::join;
use crate::model::{CpuBind, CpuSet, Flags, GpuFlag, GpuSet, LauncherKind, OnDemand};
use crate::pipeline::{Launch, Preview};

/// A job passes its `--gpus-per-node` on in this variable, and Slurm 26.05 refuses `--gres` beside it.
const SRUN_WITH_GRES: &str = "env -u SLURM_GPUS_PER_NODE srun";

pub(crate) struct LaunchLine {
    /// For a shell.
    pub text: String,
    /// Whether it is Slurm's only because nothing names the launcher.
    pub is_guessed: bool,
    /// Whether the launcher may grant other cores or GPUs than those shown, or a few cores less.
    pub is_partial: bool,
    pub launcher: LauncherKind,
    pub wanted: Wanted,
}

/// What the launcher is to give on each node.
pub(crate) struct Wanted {
    pub ranks: usize,
    pub cores: usize,
    pub gpus: usize,
    /// Whether that is fewer GPUs than the preview's grant, in which some would stay idle.
    pub omits_idle_gpus: bool,
    /// Whether the ranks share out all of those cores equally.
    is_even: bool,
    pub is_whole_node: bool,
}

/// The job in which the line will run.
#[derive(Clone, Copy)]
pub(crate) enum Allocation<'a> {
    /// One that the user asks for, or none.
    Unknown,
    /// That of gpurun's batch script, in which Slurm takes these flags.
    OfScript {
        flags: Flags,
        /// The job asks for more tasks than the line starts. Slurm 22.05 hands that number down to a step that names none.
        has_more_tasks: bool,
    },
    /// The one that this process is in. It too may hand a number of tasks down.
    Running {
        /// The word by which a shell there finds this gpurun.
        gpurun: &'a OsStr,
    },
}

impl LaunchLine {
    /// `None` for a launcher whose flags gpurun does not know.
    pub(crate) fn of(launch: &Launch, preview: &Preview) -> Option<Self> {
        Self::within(Allocation::Unknown, launch, preview)
    }

    pub(crate) fn within(allocation: Allocation<'_>, launch: &Launch, preview: &Preview) -> Option<Self> {
        let Launch { setup, rank, .. } = launch;
        let site = &setup.profile.launch;
        let of_site = site.launcher.or_else(|| launcher::site_launcher(&setup.process.env)).map(LauncherKind::from);
        let known = preview.launcher.or(of_site);
        let kind = known.unwrap_or(SiteLauncher::Slurm.into());
        // Tasks that claim are started by a shell, and ask no launcher for anything.
        let are_tasks = matches!(setup.config.intent().sharing, Sharing::Claim(_));
        let may_ask_for_less = !are_tasks && matches!(kind, LauncherKind::Slurm | LauncherKind::Flux);
        let wanted = Wanted::of(launch, preview, may_ask_for_less);
        let (ranks, nodes) = (wanted.ranks, preview.nodes.unwrap_or(1));
        let all = ranks * nodes;
        let if_several = |flag: String| if nodes > 1 { flag } else { String::new() };
        let mut words = vec![match kind {
            _ if are_tasks => (nodes == 1).then(String::new)?,
            LauncherKind::Slurm => {
                let keeps_cpus = setup.config.intent().placement.cpu_bind == CpuBind::Keep;
                let (srun, flags) = match allocation {
                    Allocation::OfScript { flags, .. } => ("srun", flags),
                    Allocation::Unknown | Allocation::Running { .. } => {
                        let flags = setup.on_demand(rank).flags(&setup.node);
                        let has_gres = flags.gpu_flag == GpuFlag::Gres && wanted.gpus > 0;
                        (if has_gres { SRUN_WITH_GRES } else { "srun" }, flags)
                    }
                };
                let flags = wanted.slurm_flags(flags);
                let nodes = preview.nodes.map(|nodes| format!("-N {nodes}"));
                let must_count_tasks = matches!(
                    allocation,
                    Allocation::OfScript { has_more_tasks: true, .. } | Allocation::Running { .. }
                );
                let tasks = must_count_tasks.then(|| format!("-n {all}"));
                let binding = keeps_cpus.then(|| "--cpu-bind=none".into());
                format!("{srun} {}", join(nodes.into_iter().chain(tasks).chain(flags).chain(binding), " "))
            }
            LauncherKind::Flux => wanted.flux_run(nodes),
            LauncherKind::Pals => format!("mpiexec -n {all} --ppn {ranks} --cpu-bind none"),
            LauncherKind::OpenMpi => {
                format!("mpirun -np {all}{} --bind-to none", if_several(format!(" --map-by ppr:{ranks}:node")))
            }
            LauncherKind::Hydra => format!("mpiexec -n {all}{}", if_several(format!(" -ppn {ranks}"))),
            LauncherKind::Torchrun if nodes == 1 => format!("torchrun --nproc-per-node {ranks} --no-python"),
            LauncherKind::None if all == 1 => String::new(),
            _ => return None,
        }];
        words.retain(|launcher| !launcher.is_empty());
        let has_launcher = !words.is_empty();
        if has_launcher && site.launcher.map(LauncherKind::from) == Some(kind) {
            words.extend(site.flags.iter().map(|flag| quoted(flag.as_ref())));
        }
        let program = if setup.program.command.is_empty() { &["PROGRAM".into()] } else { &setup.program.command[..] };
        let quoted_all = |words: &[OsString]| words.iter().map(|word| quoted(word)).collect::<Vec<_>>();
        let gpurun = if let Allocation::Running { gpurun } = allocation { quoted(gpurun) } else { "gpurun".into() };
        words.extend([vec![gpurun], quoted_all(&preview.options), vec!["--".into()], quoted_all(program)].concat());
        let asks_for_all = kind != LauncherKind::Slurm || wanted.is_even || wanted.is_by_the_gpu();
        Some(Self {
            text: words.join(" "),
            is_guessed: has_launcher && known.is_none(),
            is_partial: has_launcher && !(wanted.is_whole_node && asks_for_all),
            launcher: if has_launcher { kind } else { LauncherKind::None },
            wanted,
        })
    }
}

impl Wanted {
    /// `may_ask_for_less` says that the launcher can grant a part of a node.
    fn of(Launch { setup, grant, sizing, plan, .. }: &Launch, preview: &Preview, may_ask_for_less: bool) -> Self {
        let (node, placements) = (&setup.node, plan.known());
        // A table of GPUs or CPUs holds only if the launcher grants just those.
        let may_ask_for_less = may_ask_for_less && sizing.gpu_map.is_none() && sizing.cpu_map.is_none();
        let seen: GpuSet = placements.iter().flat_map(|placement| placement.seen(&grant.gpus)).collect();
        let omits_idle_gpus = may_ask_for_less && (1..grant.gpus.visible.len()).contains(&seen.len());
        let gpus = if omits_idle_gpus { seen.len() } else { grant.gpus.visible.len() };

        let ranks = placements.len();
        let all_cores = node.core_count(&node.unreserved_cpus());
        let mut cores = node.core_count(&grant.cpus.step);
        let mut is_even = placements.iter().all(|placement| node.core_count(&placement.cpus) * ranks == cores);
        // A job that has some of a node's GPUs asks for their share of its cores, unless the user has named a number.
        if may_ask_for_less && (1..node.gpus.len()).contains(&gpus) && preview.allowed_cpus.is_none() {
            let used = node.core_count(&CpuSet::union(placements.iter().map(|placement| &placement.cpus)));
            cores =
                if sizing.cores.is_some() { used } else { (all_cores / node.gpus.len() * gpus).max(ranks).min(used) };
            is_even = cores.is_multiple_of(ranks);
        }
        let is_whole_node = cores >= all_cores && gpus == node.gpus.len();
        Self { ranks, cores, gpus: gpus.div_ceil(node.tiles_per_card()), omits_idle_gpus, is_even, is_whole_node }
    }

    /// With `-c`, gpurun gives each rank that many cores, near or not. So where cores stay idle or shares differ, the line
    /// asks by the GPU. (`--exclusive` would not do: inside a job it means one CPU for each task.)
    pub(super) fn slurm_flags(&self, Flags { cpus_per_core, gpu_flag, .. }: Flags) -> Vec<String> {
        let flags = [
            Some(format!("--ntasks-per-node={}", self.ranks)),
            (self.gpus > 0).then(|| gpu_flag.asking_for(self.gpus)),
            Some(if self.is_by_the_gpu() {
                format!("--cpus-per-gpu={}", self.cores / self.gpus * cpus_per_core)
            } else {
                format!("-c {}", (self.cores / self.ranks * cpus_per_core).max(1))
            }),
            (self.ranks > self.cores * cpus_per_core).then(|| "--overcommit".into()),
        ];
        flags.into_iter().flatten().collect()
    }

    fn is_by_the_gpu(&self) -> bool {
        !self.is_even && self.ranks <= self.cores && self.gpus > 0 && self.cores.is_multiple_of(self.gpus)
    }

    fn flux_run(&self, nodes: usize) -> String {
        let resources = match (self.is_whole_node, self.gpus) {
            (true, _) => "--exclusive".into(),
            (false, 0) => format!("--cores={}", self.cores * nodes),
            (false, gpus) => format!("--cores={} --gpus-per-node={gpus}", self.cores * nodes),
        };
        format!("flux run -N {nodes} --tasks-per-node={} {resources}", self.ranks)
    }
}

/// Quotes on each side of `=`, so that `--name=value` stays as people write it.
pub(crate) fn quoted(word: &OsStr) -> String {
    // Bash's escapes keep the line one line of text. Flux would read a further line that looks like a directive.
    if word.to_str().is_none_or(|text| text.contains(char::is_control)) {
        return format!("$'{}'", word.as_bytes().escape_ascii());
    }
    // Only a NUL cannot be quoted, and it is a control character.
    let part = |part| String::from_utf8_lossy(&shlex::bytes::try_quote(part).unwrap_or_default()).into_owned();
    join(word.as_bytes().split(|&byte| byte == b'=').map(part), "=")
}
