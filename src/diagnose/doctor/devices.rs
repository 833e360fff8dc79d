//! Checks on the devices for what is wrong by itself, without another node to compare with.

use super::{Status, Verdict};
use crate::diagnose::defects::Judged;
use crate::model::text::join;
use crate::model::{Defect, Health, Result, Warnings};

pub(super) fn gpus(health: &Result<Health>) -> Verdict {
    let defects =
        [Defect::NoDriver, Defect::UncorrectedErrors, Defect::BadPages, Defect::WornMemory, Defect::Throttled];
    judge(health, &defects, |health| match Defect::NoNvml.describe(health) {
        Some(why) => Status::Unchecked.because(why),
        None if health.gpus.is_empty() => Status::Irrelevant.because("no GPU"),
        None => Status::Ok.because("the driver shows no uncorrected ECC error, bad page or throttling"),
    })
}

pub(super) fn pcie(health: &Result<Health>) -> Verdict {
    judge(health, &[Defect::LinkDegraded], |health| {
        if health.gpus.is_empty() && health.ports == 0 {
            return Status::Irrelevant.because("no GPU and no fabric port");
        }
        if health.amount(Defect::LinkIdle) > 0 {
            return Status::Unchecked.because("a GPU's link cannot be judged while it saves power; see the note");
        }
        Status::Ok.because("the kernel shows no link to a GPU or a NIC that is narrower than both its ends allow")
    })
}

/// The verdict on the ports that are up or down, made worse if one is short of lanes. Several such are more likely to be
/// cabled so, and only a comparison with other nodes can tell.
pub(super) fn with_lanes(ports: Verdict, health: &Result<Health>) -> Verdict {
    let Ok(health) = health else { return ports };
    let Some(extent) = health.defects.get(&Defect::PortDegraded) else { return ports };
    match complaint(health, Defect::PortDegraded).filter(|_| extent.amount == 1) {
        Some(lanes) => ports.status.max(Status::Warning).because(format!("{lanes} {}", ports.detail)),
        None => ports.status.because(format!("{}; with fewer lanes than others: {}", ports.detail, extent.places())),
    }
}

/// Notes what is suspicious, though a sound node can have it too.
pub(super) fn note_suspicions(health: &Health, warnings: &mut Warnings) {
    for (&defect, extent) in &health.defects {
        let is_suspicious = matches!(defect.meaning().judged, Judged::Suspect(margin) if extent.amount > margin);
        if let Some(message) = complaint(health, defect).filter(|_| is_suspicious) {
            warnings.note(defect.meaning().code, message);
        }
    }
}

fn judge(health: &Result<Health>, defects: &[Defect], if_none: impl FnOnce(&Health) -> Verdict) -> Verdict {
    let health = match health {
        Ok(health) => health,
        Err(why) => return Status::Unchecked.because(why.to_string()),
    };
    let found = join([Defect::Hang].iter().chain(defects).filter_map(|&defect| complaint(health, defect)), " ");
    if found.is_empty() { if_none(health) } else { Status::Warning.because(found) }
}

fn complaint(health: &Health, defect: Defect) -> Option<String> {
    Some(format!("{}. {}", defect.describe(health)?, defect.meaning().remedy))
}
