//! gpurun chooses each rank's NICs, but only a library's variable makes the rank use them.

use super::Context;
use crate::config::cray_mpich;
use crate::model::{Code, Node, Plan, Warnings};

const VERBS_DEVICE: &str = "FI_VERBS_DEVICE_NAME";

pub(crate) fn note_unapplied_nics(context: &Context<'_>, warnings: &mut Warnings) {
    let &Context { node, config, env, plan, .. } = context;
    let names_nic = |text: &str| text.contains("{nic");
    let is_applied = || {
        context.numa_policy.requires_one_numa()
            || context.near_nics.is_some()
            || config.outline.get(cray_mpich::VARIABLE, env).is_some_and(|policy| policy == "GPU")
            || config.outline.iter().filter_map(|(_, change)| change.value.as_ref()?.to_str()).any(names_nic)
            || config.settings.tool.command.iter().flat_map(|words| &words.0).any(|word| names_nic(&word.to_string()))
    };
    if node.active_nics().count() > 1 && !plan.mine().nics.is_empty() && !is_applied() {
        let message = "gpurun sets no variable that selects the NICs shown, so the communication library will choose its own. \
             NCCL picks a nearby NIC by itself. For UCX or libfabric, add --with nic";
        warnings.note(Code::NicUnapplied, message.into());
    } else if config.outline.has(VERBS_DEVICE) {
        note_verbs_prefix(node, plan, warnings);
    }
}

/// libfabric takes the variable for the start of a name, and has no way to ask for a whole one (`prov/verbs/src/verbs_info.c`).
fn note_verbs_prefix(node: &Node, plan: &Plan, warnings: &mut Warnings) {
    let longer = |name: &str| node.active_nics().find(|other| other.name != name && other.name.starts_with(name));
    let mut chosen = plan.known().iter().filter_map(|placement| placement.nics.first());
    if let Some((nic, other)) = chosen.find_map(|nic| Some((&nic.name, &longer(&nic.name)?.name))) {
        let message = format!(
            "libfabric's verbs provider matches {VERBS_DEVICE}={nic} as a prefix, so a rank may use {other} instead. \
             UCX is not affected. For libfabric, ask the administrator to rename the devices so that no name is a \
             prefix of another (rdma-core's udev rules do this)"
        );
        warnings.note(Code::NicUnapplied, message);
    }
}
