//! Checks on the devices for what is wrong by itself, without another node to compare with.

use super::{Status, Verdict};
use crate::model::text::join;
use crate::model::{Defect, Health, Result};

pub(super) fn gpus(health: &Result<Health>) -> Verdict {
    let defects = [Defect::NoDriver, Defect::UncorrectedErrors, Defect::BadPages, Defect::Throttled];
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
        Status::Ok.because("the kernel shows no link to a GPU or a NIC that is narrower than both its ends allow")
    })
}

/// The verdict on the ports that are up or down, made worse if one is short of lanes.
pub(super) fn with_lanes(ports: Verdict, health: &Result<Health>) -> Verdict {
    match health.as_ref().ok().and_then(|health| complaint(health, Defect::PortDegraded)) {
        Some(lanes) => ports.status.max(Status::Warning).because(format!("{lanes} {}", ports.detail)),
        None => ports,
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
