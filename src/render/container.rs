//! Getting the variables into a container whose runtime clears the environment.

use std::ffi::OsStr;

use crate::config::changes::Changes;
use crate::model::Environment;
use crate::model::variables::{GPU_FILTERS, OMP_THREADS};

/// The host's search paths would hide the image's own programs and libraries.
const HOSTS_OWN: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "LD_PRELOAD"];

/// Repeats under `prefixes` every change, and the inherited variables that the placement relies on.
pub(crate) fn forward(changes: &mut Changes, inherited: &Environment, prefixes: &[String]) {
    if prefixes.is_empty() {
        return;
    }
    let relied_on = GPU_FILTERS.into_iter().chain([OMP_THREADS]);
    let names = changes.iter().map(|(name, _)| name).chain(relied_on).filter(|name| !HOSTS_OWN.contains(name));
    let mut forwarded = Vec::new();
    for name in names {
        let value = changes.get(name, inherited);
        for prefixed in prefixes.iter().map(|prefix| format!("{prefix}{name}")) {
            // Keep a prefixed variable that the user set, unless gpurun's value is forced or is a GPU list.
            let is_forced = GPU_FILTERS.contains(&name) || changes.is_forced(name);
            let is_needed = if changes.get(&prefixed, inherited).is_some() { is_forced } else { value.is_some() };
            if is_needed {
                forwarded.push((prefixed, value.map(OsStr::to_owned)));
            }
        }
    }
    for (name, value) in forwarded {
        changes.set_for_placement(&name, value);
    }
}
