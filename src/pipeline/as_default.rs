//! `--as-default`: a launch that the user did not ask for, and that must therefore never stop a job.

use std::ffi::OsString;
use std::panic;

use indexmap::IndexMap;
use nix::unistd::getpid;

use super::apply::Exec;
use super::launch::{self, Gathered, LaunchRequest, Reporter};
use crate::discover::program::{self, Program};
use crate::launcher;
use crate::model::{Error, Result};
use crate::os::{process, sys};
use crate::peers::MeetingKind;
use crate::program::{Command, Table};

/// Returns only from a dry run, or if the program itself cannot be run.
pub(crate) fn run(request: LaunchRequest, reporter: impl Reporter) -> Result<()> {
    let request = LaunchRequest { strict: false, command: with_slurms_search(request.command), ..request };
    if request.dry_run || request.command.is_empty() {
        return launch::run(&request, reporter);
    }
    run_bare_if_it_fails(&request.command, reporter, || {
        if places_its_own_ranks(&request.command) {
            return Ok(());
        }
        let gathered = Gathered::new(&request)?;
        // The profile may know more launchers.
        if gathered.facts.program.known.is_launcher() {
            return Ok(());
        }
        gathered.launch(MeetingKind::SiteDefault, reporter)
    })
}

/// Runs the program as the launcher left it, with a warning if there is a `cause`.
pub(crate) fn run_unplaced(command: Vec<OsString>, cause: Option<Error>, reporter: impl Reporter) -> Result<()> {
    run_bare_if_it_fails(&with_slurms_search(command), reporter, || cause.map_or(Ok(()), Err))
}

/// Calls `place`, which is to become the program. If it returns or panics instead, restores the inherited binding and runs
/// the program bare.
fn run_bare_if_it_fails(
    command: &[OsString],
    reporter: impl Reporter,
    place: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (command, binding) = (command.to_vec(), sys::Binding::current());
    let run_bare = move |cause: Option<Error>| {
        binding.restore();
        let exec = Exec::bare(&command)?;
        cause.inspect(|cause| reporter.not_placed(cause));
        Err(exec.run())
    };
    // A release build aborts on a panic, so there is nothing to catch. Only the hook runs before that.
    let in_hook = run_bare.clone();
    panic::set_hook(Box::new(move |info| {
        let failure: Result<()> = in_hook(Some(Error::Panic(info.to_string().replace('\n', " "))));
        std::process::exit(failure.map_or_else(|error| error.exit_status().into(), |()| 0))
    }));
    run_bare(place().err())
}

/// Whether the program is a launcher, or a gpurun of the user's. `gpurun where` is placed like any other program.
fn places_its_own_ranks(command: &[OsString]) -> bool {
    // The profile is not read for this, so that a broken one does not concern a launcher's daemon.
    let Program { known, .. } = Program::new(command, Table(&IndexMap::new()), &process::environment());
    let is_gpurun = |it: &Command| it.name == "gpurun" && it.words.get(1).is_none_or(|word| word != "where");
    known.is_launcher() || known.commands().any(is_gpurun)
}

/// Looks the program up as Slurm would have, which also finds one in the working directory without `./`.
fn with_slurms_search(mut command: Vec<OsString>) -> Vec<OsString> {
    let env = process::environment();
    if launcher::is_slurm_task(&env, getpid().as_raw())
        && let Some(name) = command.first_mut()
        && let Some(path) = program::find_as_slurm_does(name, env.get("PATH"))
    {
        *name = path.into();
    }
    command
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::model::Cpu;
    use crate::report::console::Console;

    /// The test runs itself again, as the process that panics and then becomes `grep`.
    #[test]
    fn after_a_panic_the_program_runs_on_the_inherited_cpus() {
        const GREP: [&str; 3] = ["grep", "Cpus_allowed_list", "/proc/self/status"];
        if std::env::var_os("PANIC").is_some() {
            let _ = run_bare_if_it_fails(&GREP.map(OsString::from), Console::default(), || {
                let first: Option<Cpu> = sys::affinity(getpid()).unwrap().first();
                sys::set_affinity(&first.into_iter().collect()).unwrap();
                panic!("half way")
            });
        }
        let mut again = Command::new(std::env::current_exe().unwrap());
        let ran = again.args(["--exact", std::thread::current().name().unwrap()]).env("PANIC", "1").output().unwrap();
        let bare = Command::new(GREP[0]).args(&GREP[1..]).output().unwrap();
        let said = String::from_utf8(ran.stderr);
        assert!(ran.status.success() && ran.stdout.ends_with(&bare.stdout));
        let warning = "[not-placed]: gpurun hit an error, so the program runs with the launcher's CPU affinity, GPUs and \
                       environment unchanged: gpurun has a bug";
        assert!(said.unwrap().contains(warning));
    }
}
