//! gpurun chooses each rank's NICs, but only a library's variable makes the rank use them.

use super::cray_mpich::{self, NumaPolicy};
use crate::config::resolve::Config;
use crate::model::{Environment, NoteCode, Plan, Warnings};

pub(crate) fn note_unapplied_nics(
    config: &Config,
    env: &Environment,
    plan: &Plan,
    policy: NumaPolicy,
    warnings: &mut Warnings,
) {
    let names_nic = |text: &str| text.contains("{nic");
    let is_applied = || {
        policy.requires_one_numa()
            || config.outline.get(cray_mpich::VARIABLE, env).is_some_and(|policy| policy == "GPU")
            || config.outline.iter().filter_map(|(_, change)| change.value.as_ref()?.to_str()).any(names_nic)
            || config.tool.command.iter().flat_map(|words| &words.0).any(|word| names_nic(&word.to_string()))
    };
    if !plan.mine().nics.is_empty() && !is_applied() {
        let message = "no variable ties ranks to the NICs shown, so their library chooses. NCCL chooses well; for UCX \
                       and libfabric, give --with nic";
        warnings.note(NoteCode::NicUnapplied, message.into());
    }
}
