//! gpurun as torchrun's PYTHON_EXEC.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use nix::unistd::getppid;

use crate::model::Environment;
use crate::os::process::Ancestor;
use crate::render::workers::{OPTIONS, PYTHON, PYTHON_EXEC};

/// If `words` are those of a worker, `gpurun -u SCRIPT...`, the launch that they stand for. gpurun has no option `-u`.
pub(super) fn launch_of(words: &[OsString], env: &Environment) -> Option<Vec<OsString>> {
    let (gpurun, arguments) = words.split_first().filter(|(_, rest)| rest.first().is_some_and(|word| word == "-u"))?;
    let options = shlex::bytes::split(env.get(OPTIONS)?.as_bytes())?.into_iter().map(OsString::from_vec);
    // The worker is to find PYTHON_EXEC as the user had it.
    let (python, restore) = match env.get(PYTHON) {
        Some(python) => (python.into(), OsString::from_iter([format!("--env={PYTHON_EXEC}=").as_ref(), python])),
        // By name, not by file: a virtual environment's Python is a link.
        None => (Ancestor::read(getppid().as_raw())?.command_name()?, format!("--unset={PYTHON_EXEC}").into()),
    };
    // torchrun's own watcher sees each worker as a rank.
    let ours = ["--watch=false".into(), restore, format!("--unset={OPTIONS}").into(), "--".into(), python];
    Some([gpurun.clone()].into_iter().chain(options).chain(ours).chain(arguments.iter().cloned()).collect())
}
