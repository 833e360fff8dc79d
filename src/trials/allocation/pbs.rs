//! A PBS job, whose ranks the site's `mpiexec` starts.

use std::path::Path;
use std::time::Duration;

use indexmap::IndexMap;

use super::{Allocation, TimeLeft, ask, clock_time, mpiexec, uneven};
use crate::config::profile::Profile;
use crate::config::profile::launch::SiteLauncher;
use crate::model::{Environment, Error, LauncherKind, Result};
use crate::os::sysroot::read_text;

/// PBS brings a job's used time up to date at least this often: MAX_CHECK_POLL_TIME in OpenPBS.
const POLL_INTERVAL: Duration = Duration::from_secs(120);

pub(super) fn allocation(
    node_file: &Path,
    env: &Environment,
    profile: &Profile,
    named: Option<LauncherKind>,
) -> Result<Allocation> {
    let text = read_text(node_file).map_err(Error::io("read PBS_NODEFILE,", node_file))?;
    // The file has a line for each rank that the job asked for, and one for a node on which it named no number.
    let mut lines_of_host = IndexMap::<&str, usize>::new();
    text.split_whitespace().for_each(|host| *lines_of_host.entry(host).or_default() += 1);
    let ranks = lines_of_host.values().next().copied().unwrap_or(1);
    if lines_of_host.values().any(|&lines| lines != ranks) {
        return Err(uneven("ranks"));
    }
    let status = env.filled("PBS_JOBID").and_then(|job| ask("qstat", &["-f", job]).ok());
    Ok(Allocation {
        launcher: named.map_or_else(|| sites_launcher(profile), Ok)?,
        nodes: lines_of_host.len().max(1),
        ranks: (ranks > 1).then_some(ranks),
        time_left: status.as_deref().map_or(TimeLeft::Unknown, time_left),
        ..Allocation::NONE
    })
}

fn sites_launcher(profile: &Profile) -> Result<LauncherKind> {
    if profile.launch.launcher == Some(SiteLauncher::Pals) {
        return Ok(LauncherKind::Pals);
    }
    mpiexec::identify("mpiexec").ok_or_else(|| {
        Error::Usage(
            "this is a PBS job, but `mpiexec --version` names no MPI that gpurun knows. Load the program's MPI module, or \
             give --launcher pals, openmpi, hydra or none"
                .into(),
        )
    })
}

/// From the output of `qstat -f`.
fn time_left(status: &str) -> TimeLeft {
    let time = |key| status.lines().find_map(|line| clock_time(line.trim_start().strip_prefix(key)?));
    let used = time("resources_used.walltime =").unwrap_or_default() + POLL_INTERVAL;
    time("Resource_List.walltime =").map_or(TimeLeft::Unknown, |limit| TimeLeft::Limited(limit.saturating_sub(used)))
}
