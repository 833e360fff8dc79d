//! A whole batch script around the line that `plan` prints.

use super::launch_line::{LaunchLine, Wanted};
use crate::model::text::join;
use crate::model::{Error, LauncherKind, OnDemand, Result};
use crate::pipeline::{Launch, Preview};

/// Only the user knows the job's account, its queue and how long it needs.
pub(crate) fn write(launch: &Launch, preview: &Preview) -> Result<String> {
    let nodes = preview.nodes.unwrap_or(1);
    let line = LaunchLine::of(launch, preview).ok_or_else(|| {
        Error::Usage("gpurun knows no line for this launch. Give --launcher slurm, flux, pals, openmpi or hydra".into())
    })?;
    // mpirun and its kin run inside a job of the site's scheduler.
    let scheduler = match line.launcher {
        LauncherKind::Slurm | LauncherKind::Flux | LauncherKind::Pals => line.launcher,
        _ => launch.setup.profile.launch.launcher.map_or(LauncherKind::Slurm, Into::into),
    };
    let (submit, header) = match scheduler {
        LauncherKind::Flux => ("flux batch", for_flux(&line.wanted, nodes)),
        LauncherKind::Pals => ("qsub", for_pbs(nodes)),
        _ => ("sbatch", for_slurm(launch, &line.wanted, nodes)),
    };
    Ok(format!(
        "#!/bin/bash\n\
         # Set the time, add your account and queue below it, and submit this file with `{submit}`.\n\
         {header}\n\
         \n\
         # Load the program's modules here, and then gpurun's.\n\
         \n\
         {}\n",
        line.text
    ))
}

fn for_slurm(Launch { setup, rank, .. }: &Launch, wanted: &Wanted, nodes: usize) -> String {
    let flags = setup.on_demand(rank).flags(&setup.node);
    let gpus = (wanted.gpus > 0).then_some(wanted.gpus);
    let each_node = if wanted.is_whole_node {
        let ranks = format!("--ntasks-per-node={}", wanted.ranks);
        let has_too_few_cores = wanted.ranks > wanted.cores * flags.cpus_per_core;
        let others =
            [gpus.map(|gpus| flags.gpu_flag.asking_for(gpus)), has_too_few_cores.then(|| "--overcommit".into())];
        ["--exclusive".into(), ranks].into_iter().chain(others.into_iter().flatten()).collect()
    } else {
        [wanted.slurm_flags(flags), Vec::from_iter(gpus.map(|_| "--gres-flags=enforce-binding".into()))].concat()
    };
    let all = [format!("--nodes={nodes}")].into_iter().chain(each_node).chain(["--time=00:30:00".into()]);
    join(all.map(|flag| format!("#SBATCH {flag}")), "\n")
}

fn for_flux(wanted: &Wanted, nodes: usize) -> String {
    let each_node = match (wanted.is_whole_node, wanted.gpus) {
        (true, _) => "--exclusive".into(),
        (false, 0) => format!("--nslots={nodes} --cores-per-slot={}", wanted.cores),
        (false, gpus) => format!("--nslots={nodes} --cores-per-slot={} --gpus-per-slot={gpus}", wanted.cores),
    };
    format!("# flux: --nodes={nodes} {each_node}\n# flux: --time-limit=30m")
}

fn for_pbs(nodes: usize) -> String {
    format!("#PBS -l select={nodes}\n#PBS -l place=scatter\n#PBS -l walltime=00:30:00\n\ncd \"$PBS_O_WORKDIR\"")
}
