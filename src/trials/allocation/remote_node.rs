//! A node of the allocation, as seen from a login node: a step of one task describes it.

use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::discover;
use crate::launcher::Process;
use crate::model::{CpuSet, Error, Hardware, Result, Warnings};
use crate::os::sysroot::Sysroot;
use crate::os::{child, process};

/// The first argument of the helper that describes the node. The second is the root.
pub(crate) const ROLE: &str = "--describe-node";

/// A job's first step waits for the site's prolog.
const TIME_LIMIT: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
pub(in crate::trials) struct RemoteNode {
    pub hardware: Hardware,
    /// The CPUs that the job may use there.
    pub cpus: CpuSet,
    pub has_mps: bool,
}

impl RemoteNode {
    /// `launcher` is the text, for a shell, that starts the task.
    pub(super) fn ask(launcher: &str, root: &Sysroot) -> Result<Self> {
        let unanswered = |why: String| {
            Error::Usage(format!(
                "this shell runs outside the job, and `{launcher}` could not look at its nodes ({why:.200}). Run gpurun \
                 trials in a batch script"
            ))
        };
        let gpurun = process::own_file()?;
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec {launcher} \"$@\""), "sh"]).arg(gpurun).arg(ROLE).arg(root.path(""));
        let answer = child::ask(&mut shell, TIME_LIMIT).map_err(|cause| unanswered(cause.to_string()))?;
        // A site's task prolog may print too, and srun may put the task's number before each line.
        let described = |line: &str| serde_json::from_str(&line[line.find('{')?..]).ok();
        String::from_utf8_lossy(&answer.stdout)
            .lines()
            .find_map(described)
            .ok_or_else(|| unanswered(answer.complaint()))
    }
}

/// The work of the helper.
pub(crate) fn print(root: &Path) -> io::Result<()> {
    let root = Sysroot::new(Some(root));
    let Process { env, cpuset, .. } = Process::this(&root).map_err(io::Error::other)?;
    let hardware = discover::hardware(&root, &env, &mut Warnings::default()).map_err(io::Error::other)?;
    let cpus = if root.is_real() { cpuset } else { hardware.cpus() };
    let node = RemoteNode { hardware, cpus, has_mps: super::has_mps(&env) };
    writeln!(io::stdout(), "{}", serde_json::to_string(&node)?)
}
