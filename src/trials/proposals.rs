//! The candidates that gpurun proposes: the profile's, other numbers of ranks, MPS, and those of `site-configs/shared/trials.toml`.

use std::ffi::OsString;

use super::allocation::Allocation;
use super::planner::Planned;
use crate::config::profile::trial::Trial;
use crate::model::{GpuSet, LauncherKind, Result, Vendor};
use crate::pipeline::Launch;
use crate::program::arguments::Arguments;

/// Arguments that lay out a program's ranks, and so fix their number.
const LAYOUT_ARGUMENTS: [&str; 21] = [
    // GROMACS, LAMMPS, Grid, QMP and QUDA.
    "-gputasks", "-dd", "-npme", "-multidir", "-partition", "--mpi", "-geom", "-qmp-geom", "--gridsize",
    // DLA-Future, PETSc and WarpX.
    "--grid-rows", "--grid-cols", "-da_processors_x", "-da_processors_y", "warpx.numprocs",
    // The usual names in other programs.
    "--np", "--nprocs", "--procs", "--ranks", "--nranks", "--px", "--npx",
];

pub(super) struct Proposal {
    pub words: Vec<OsString>,
    pub why: String,
}

impl Proposal {
    fn new(options: &str, why: &str) -> Self {
        Self { words: options.split(' ').map(OsString::from).collect(), why: why.into() }
    }
}

/// The argument that fixes the number of ranks, if one does.
pub(super) fn layout_argument(plain: &Planned) -> Option<&'static str> {
    let arguments = Arguments(&plain.launch.setup.program.command);
    LAYOUT_ARGUMENTS.into_iter().find(|name| arguments.has(&[name]))
}

pub(super) fn of_profile(plain: &Planned) -> Vec<Proposal> {
    those_that_apply(plain.launch.setup.profile.trials.values(), plain)
}

/// The largest published gain comes first.
pub(super) fn built_in(plain: &Planned, allocation: &Allocation) -> Result<Vec<Proposal>> {
    let mut proposals = for_sharing(&plain.launch, allocation);
    proposals.extend(those_that_apply(&plain.launch.setup.profile.built_in_trials()?, plain));
    Ok(proposals)
}

fn those_that_apply<'a>(trials: impl IntoIterator<Item = &'a Trial>, plain: &Planned) -> Vec<Proposal> {
    let applying = trials.into_iter().filter(|trial| plain.launch.setup.allows(&trial.when, &trial.unless));
    let proposal = |trial: &Trial| Proposal {
        words: trial.options.0.iter().map(OsString::from).collect(),
        why: trial.why.clone(),
    };
    applying.map(proposal).collect()
}

/// How many ranks share a GPU, and how.
fn for_sharing(launch: &Launch, allocation: &Allocation) -> Vec<Proposal> {
    let Launch { setup, grant, ranks, .. } = launch;
    let gpus = ranks.iter().flat_map(|(placement, _)| placement.gpus.clone()).collect::<GpuSet>().len();
    let has_one_gpu_each = ranks.iter().all(|(placement, _)| placement.gpus.len() == 1);
    let has_mps = setup.node.vendor() == Some(Vendor::Nvidia) && allocation.has_mps(&setup.process.env);
    let may_recount = is_mpi_program(launch);
    let doubled = 2 * ranks.len();
    // Each further rank would start as many threads as the arguments name.
    let may_double = may_recount && doubled * setup.program.known.threads.total.unwrap_or(1) <= grant.cpus.step.len();

    let mut proposals = Vec::new();
    if has_mps {
        proposals
            .push(Proposal::new("--mps", "Under MPS, ranks that share a GPU run side by side, and do not take turns."));
    }
    if may_double && has_one_gpu_each && ranks.len() == gpus {
        if has_mps {
            let why = "Two ranks on each GPU, side by side under MPS, help a program that does not fill the GPU.";
            proposals.push(Proposal::new(&format!("-n {doubled} --mps"), why));
        }
        let why = "With two ranks on each GPU, one can compute there while the other works on the host.";
        proposals.push(Proposal::new(&format!("-n {doubled}"), why));
    } else if may_recount && has_one_gpu_each && ranks.len() > gpus {
        let why = "With one rank on each GPU, ranks neither compete for it nor exchange as much.";
        proposals.push(Proposal::new(&format!("-n {gpus}"), why));
    } else if may_double && gpus == 0 {
        let why = "More ranks with fewer threads each suit a program whose threads scale poorly.";
        proposals.push(Proposal::new(&format!("-n {doubled}"), why));
    }
    proposals
}

/// Whether more ranks would share out the work. Copies of any other program would each do all of it, and a framework's ranks
/// need a GPU each.
fn is_mpi_program(Launch { setup, rank, .. }: &Launch) -> bool {
    let (known, env) = (&setup.program.known, &setup.process.env);
    let is_started_as_several = rank.size > Some(1) && !known.is_python();
    let is_mpi = known.is_mpi() || setup.program.links("libmpi", &|name| env.get(name)) || is_started_as_several;
    is_mpi && !known.runs_alone() && setup.job.launcher != Some(LauncherKind::None)
}
