//! The Flux instance of `flux batch`, `flux alloc` or `flux start`.

use std::time::Duration;

use nix::unistd;

use super::{Allocation, CpuCount, TimeLeft, ask, uneven};
use crate::model::{Environment, Error, LauncherKind, Result};

/// The variable may also name the instance that runs the whole machine, whose nodes are not this user's to fill.
pub(super) fn is_in_own_instance(env: &Environment) -> bool {
    // In a task, it names the instance around the task's job.
    let is_task = env.has("FLUX_JOB_ID");
    let is_anothers = || ask("flux", &["getattr", "security.owner"]).is_ok_and(|it| it != unistd::getuid().to_string());
    env.filled("FLUX_URI").is_some() && !is_task && !is_anothers()
}

pub(super) fn allocation() -> Result<Allocation> {
    let unanswered = |why: String| {
        Error::Usage(format!(
            "`flux resource list` does not tell the instance's nodes ({why:.200}). Check FLUX_URI and PATH"
        ))
    };
    let listing = ask("flux", &["resource", "list", "-s", "up", "-n", "-o", "{nnodes} {ncores} {ngpus}"]);
    let listing = listing.map_err(unanswered)?;
    let numbers: Vec<usize> = listing.split_whitespace().map_while(|word| word.parse().ok()).collect();
    let &[nodes @ (1..), cores, gpus] = &numbers[..] else { return Err(unanswered(listing)) };
    if !cores.is_multiple_of(nodes) || !gpus.is_multiple_of(nodes) {
        return Err(uneven("cores or GPUs"));
    }
    let time_left = match ask("flux", &["job", "timeleft"]).map(|seconds| seconds.parse()) {
        Ok(Ok(u32::MAX)) => TimeLeft::Unlimited,
        Ok(Ok(seconds)) => TimeLeft::Limited(Duration::from_secs(seconds.into())),
        _ => TimeLeft::Unknown,
    };
    Ok(Allocation {
        launcher: LauncherKind::Flux,
        nodes,
        cpus: Some(CpuCount::Cores(cores / nodes)),
        gpus: Some(gpus / nodes),
        time_left,
        ..Allocation::NONE
    })
}
