//! `--as-default`: a launch that the user did not ask for, and that must therefore never stop a job.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use nix::unistd::getpid;

use super::launch::{self, LaunchArgs};
use crate::discover::program::{self, Program};
use crate::launcher::{self, Process};
use crate::model::{Code, Error, Result, Scope, Warning};
use crate::os::sysroot::Sysroot;
use crate::os::{process, sys};
use crate::pipeline::apply::Exec;
use crate::report::messages;

pub(super) const OPTION: &str = "--as-default";

/// These were exported for a gpurun of the user's own, further in. Obeyed here too, they would act twice or stop the job.
pub(super) const IGNORED_VARIABLES: [&str; 10] = [
    "GPURUN_CLAIM",
    "GPURUN_CLAIMS_PER_GPU",
    "GPURUN_CLAIM_TIMEOUT",
    "GPURUN_DRY_RUN",
    "GPURUN_LAUNCHER",
    "GPURUN_LOCAL_RANK",
    "GPURUN_LOCAL_SIZE",
    "GPURUN_MPS",
    "GPURUN_TOOL",
    "GPURUN_TOOL_RANKS",
];

/// Launchers and their daemons, less any suffix after a dot. Their ranks are to share out the whole grant.
const LAUNCHERS: [&str; 13] = [
    "flux",
    "hydra_bstrap_proxy",
    "hydra_pmi_proxy",
    "mpiexec",
    "mpirun",
    "mpirun_rsh",
    "mpispawn",
    "orted",
    "orterun",
    "pmi_proxy",
    "prte",
    "prted",
    "srun",
];

/// Returns only from a dry run, or if the program itself cannot be run.
pub(super) fn run(mut args: LaunchArgs) -> Result<()> {
    args.common.strict = false;
    args.command = as_the_launcher_finds(args.command);
    if places_its_own_ranks(&args.command) && !args.dry_run {
        return launch::run_bare(&args.command);
    }
    let before = sys::Binding::current();
    launch::run(&args).or_else(|why| {
        before.restore();
        let is_heard = !args.common.quiet && !args.common.options.silence.contains(&Code::NotPlaced);
        if args.dry_run { Err(why) } else { run_unplaced(&args.command, is_heard.then_some(why)) }
    })
}

/// For a command line that could not be read. Its program follows the first `--`.
pub(super) fn run_despite(why: Error, words: &[OsString]) -> Result<()> {
    let command: Vec<_> = words.iter().skip_while(|&word| word != "--").skip(1).cloned().collect();
    if command.is_empty() { Err(why) } else { run_unplaced(&as_the_launcher_finds(command), Some(why)) }
}

fn run_unplaced(command: &[OsString], why: Option<Error>) -> Result<()> {
    let exec = Exec::bare(command)?;
    if let (Some(why), Ok(process)) = (why, Process::this(&Sysroot::new(None))) {
        let message = format!("the program runs as the launcher left it, after an error: {why}");
        messages::warn_without_rank(&Warning { code: Code::NotPlaced, message, scope: Scope::Rank }, &process);
    }
    Err(exec.run())
}

/// `gpurun where` is the one command of ours that wants to be placed.
fn places_its_own_ranks(command: &[OsString]) -> bool {
    let program = Program::new(command.into());
    let names = program.names();
    let is_gpurun =
        names.iter().position(|&name| name == "gpurun").is_some_and(|place| names.get(place + 1) != Some(&"where"));
    is_gpurun || names.iter().any(|name| LAUNCHERS.contains(&name.split('.').next().unwrap_or(name)))
}

/// Slurm would have run a program in the working directory without `./`.
pub(super) fn as_the_launcher_finds(mut command: Vec<OsString>) -> Vec<OsString> {
    let env = process::environment();
    if let Some(name) = command.first_mut().filter(|_| launcher::is_slurm_task(&env, getpid().as_raw())) {
        *name = program::find_as_slurm_does(name, env.get("PATH")).map_or_else(|| name.clone(), Into::into);
    }
    command
}

/// The command line with each `--options=TEXT` split into its words, or `None` if a quotation is not closed. The program
/// begins at `program`.
pub(super) fn with_options_split(words: &[OsString], program: usize) -> Option<Vec<OsString>> {
    let mut all = Vec::new();
    for word in words[..program].iter().filter(|&word| word != "--") {
        match word.as_bytes().strip_prefix(b"--options=") {
            Some(text) => all.extend(shlex::bytes::split(text)?.into_iter().map(OsString::from_vec)),
            None => all.push(word.clone()),
        }
    }
    Some([&all, &["--".into()][..], &words[program..]].concat())
}
