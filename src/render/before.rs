//! What a rank had before the site's plugin placed it. With this, a gpurun of the user's, further in, plans afresh.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use serde::{Deserialize, Serialize};

use super::Context;
use crate::config::changes::Changes;
use crate::model::variables::OWN_PREFIX;
use crate::model::{CpuSet, Environment, KernelMode, Memory, MemoryGrant, Placement, Rank};

/// The launcher's binding, as JSON.
const BINDING: &str = "GPURUN_MY_BINDING_BEFORE";
/// Three words for each variable, quoted as for a shell: its name, the value before, and the value given.
const VARIABLES: &str = "GPURUN_MY_VARIABLES_BEFORE";
/// The word for a variable that is not set. A value has `=` before it.
const UNSET: &[u8] = b"-";

#[derive(Serialize, Deserialize)]
pub(crate) struct Before {
    /// The rank that the binding belongs to. A launcher that this rank starts passes the record on to other ranks.
    rank: String,
    had: (CpuSet, Memory),
    had_mode: Option<KernelMode>,
    was_given: (CpuSet, Memory),
}

pub(super) fn record(context: &Context<'_>, placement: &Placement, changes: &mut Changes) {
    let Context { env, rank, grant, memory, .. } = context;
    let word = |value: Option<&OsStr>| value.map_or(UNSET.into(), |value| [b"=", value.as_bytes()].concat());
    let changed =
        changes.iter().filter(|(name, it)| !name.starts_with(OWN_PREFIX) && it.value.as_deref() != env.get(name));
    let words: Vec<_> =
        changed.flat_map(|(name, it)| [name.into(), word(env.get(name)), word(it.value.as_deref())]).collect();
    let before = Before {
        rank: identity(rank),
        had: (grant.cpus.own.clone(), memory.inherited.clone()),
        had_mode: memory.inherited_mode,
        was_given: (placement.cpus.clone(), placement.memory.clone()),
    };
    changes.set_for_placement(
        VARIABLES,
        shlex::bytes::try_join(words.iter().map(Vec::as_slice)).ok().map(OsString::from_vec),
    );
    changes.set_for_placement(BINDING, serde_json::to_string(&before).ok().map(OsString::from));
}

fn identity(rank: &Rank) -> String {
    format!("{} {} {} {}", rank.launcher, rank.job, rank.step.as_deref().unwrap_or("-"), rank.local)
}

impl Before {
    /// Puts back each variable that no script has changed since, and drops the `GPURUN_MY_*` ones.
    pub(crate) fn take_from(env: &mut Environment) -> Option<Self> {
        let words = shlex::bytes::split(env.get(VARIABLES)?.as_bytes())?;
        let before = env.text(BINDING).and_then(|text| serde_json::from_str(text).ok());
        let value = |word: &[u8]| word.strip_prefix(b"=").map(|value| OsStr::from_bytes(value).to_owned());
        for variable in words.chunks_exact(3) {
            let name = String::from_utf8_lossy(&variable[0]);
            if env.get(&name) == value(&variable[2]).as_deref() {
                env.unset(&name);
                if let Some(value) = value(&variable[1]) {
                    env.set(&name, value);
                }
            }
        }
        env.retain(|name| !name.as_bytes().starts_with(OWN_PREFIX.as_bytes()));
        before
    }

    /// The binding to go back to. What a script has bound since stays, as it would have without the plugin.
    pub(crate) fn binding(self, rank: &Rank, cpus: &CpuSet, memory: &MemoryGrant) -> Option<(CpuSet, MemoryGrant)> {
        let cpus = if *cpus == self.was_given.0 { self.had.0 } else { cpus.clone() };
        let mut memory = memory.clone();
        if memory.inherited.is_same_policy(&self.was_given.1) && !self.had.1.is_same_policy(&self.was_given.1) {
            memory.inherited = self.had.1;
            memory.inherited_mode = self.had_mode;
        }
        (self.rank == identity(rank)).then_some((cpus, memory))
    }
}
