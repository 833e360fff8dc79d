//! What the lines of `where --runtime` add: ranks whose runtime fails, is missing, or reads the variables otherwise.

use std::collections::BTreeMap;

use super::job_part::{JobPart, cases_on_hosts, shortened};
use super::launches::Launch;
use crate::diagnose::finding::Finding;
use crate::model::text::{count, join};
use crate::model::{Code, hosts};
use crate::report::whereabouts::{RuntimeStatus, RuntimeView};

pub(super) fn finding(launch: &Launch) -> Option<Finding<JobPart>> {
    let (subject, cases) = having(launch, RuntimeStatus::Failed)?;
    Some(Finding {
        code: Code::RuntimeFails,
        message: format!("the GPU runtime does not start for {}: {cases}", count(subject.count, "rank")),
        subject,
        remedy: "If it fails on every node, check the job's modules and GPU variables. Otherwise have those nodes' driver \
                 checked.",
    })
}

pub(super) fn notes(launch: &Launch) -> impl Iterator<Item = Finding<JobPart>> {
    let differs = having(launch, RuntimeStatus::Differs).map(|(subject, cases)| Finding {
        code: Code::RuntimeDiffers,
        message: format!(
            "for {}, the GPU runtime reports different GPUs than variables such as CUDA_VISIBLE_DEVICES suggest. This \
             audit uses the runtime's list: {cases}",
            count(subject.count, "rank")
        ),
        subject,
        remedy: "Launch through gpurun. If you did, please report this with `gpurun doctor --capture FILE.tar.gz`.",
    });
    let absent = having(launch, RuntimeStatus::Absent).map(|(subject, cases)| Finding {
        code: Code::RuntimeAbsent,
        message: format!(
            "the GPU runtime could not be queried for {}, so this audit infers the GPUs from variables such as \
             CUDA_VISIBLE_DEVICES: {cases}",
            count(subject.count, "rank")
        ),
        subject,
        remedy: "Load the modules that the job will have, or run `gpurun where --runtime` inside its container.",
    });
    differs.into_iter().chain(absent)
}

/// The ranks whose runtime has this `status`, and a few of the cases. `None` if there are none.
fn having(launch: &Launch, status: RuntimeStatus) -> Option<(JobPart, String)> {
    let mut hosts_by_case = BTreeMap::<String, Vec<&str>>::new();
    for rank in launch.nodes.values().flatten() {
        let Some(runtime) = rank.runtime.as_deref().filter(|runtime| runtime.status == status) else { continue };
        let case = match runtime {
            RuntimeView { name, error: Some(error), .. } => format!("{name}: {error}"),
            RuntimeView { name, pci, .. } => {
                format!("{name} on local rank {} reports GPUs [{}]", rank.local_rank, join(pci, " "))
            }
        };
        hosts_by_case.entry(shortened(&case)).or_default().push(&rank.host);
    }
    let of_ranks: Vec<_> = hosts_by_case.values().flatten().copied().collect();
    if of_ranks.is_empty() {
        return None;
    }
    let subject = JobPart { job: launch.job.clone(), count: of_ranks.len(), hosts: hosts::fold(of_ranks), first: None };
    Some((subject, cases_on_hosts(hosts_by_case)))
}
