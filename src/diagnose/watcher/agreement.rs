//! Which findings the watcher believes. One sample can catch a rank in a passing state, so several in a row must agree.

use std::collections::HashMap;

use indexmap::IndexSet;

use crate::diagnose::finding::Finding;
use crate::discover::gpu_use::Unseen;
use crate::model::Code;

/// How many samples in a row must show a finding.
const AGREEING: usize = 3;

#[derive(Default)]
pub(super) struct Agreement {
    /// For each code of the last sample, how many samples in a row have shown it.
    streaks: HashMap<Code, usize>,
    /// For how many samples in a row the use of the GPUs has been unknown.
    unseen_streak: usize,
    /// The codes that have been believed so far, earliest first.
    pub confirmed: IndexSet<Code>,
}

impl Agreement {
    /// Takes the findings of the next sample, and returns those that are believed. `shows_kill` is whether the kernel has
    /// killed a process of the rank's cgroup. That is a fact, and the job may not last for two more samples.
    pub(super) fn add_sample<S>(&mut self, mut findings: Vec<Finding<S>>, shows_kill: bool) -> Vec<Finding<S>> {
        let streak = |code| self.streaks.get(&code).unwrap_or(&0) + 1;
        self.streaks = findings.iter().map(|finding| (finding.code, streak(finding.code))).collect();
        findings.retain(|finding| {
            let is_certain = shows_kill && finding.code == Code::MemoryLow;
            is_certain || self.streaks[&finding.code] >= AGREEING
        });
        self.confirmed.extend(findings.iter().map(|finding| finding.code));
        findings
    }

    /// Takes the reason why the next sample shows no use of GPUs, if there is one, and returns it once it is believed.
    pub(super) fn add_unseen<'a>(&mut self, why: Option<&'a Unseen>) -> Option<&'a Unseen> {
        self.unseen_streak = if why.is_some() { self.unseen_streak + 1 } else { 0 };
        // NVML can be slow to start.
        why.filter(|&why| *why != Unseen::NoAnswer || self.unseen_streak >= AGREEING)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Code::{GpuFar, GpuOther, MemoryLow};
    use crate::model::text::{join, or_dash};

    #[test]
    fn only_the_silence_of_nvml_must_last_before_it_is_reported() {
        let mut agreement = Agreement::default();
        let silent = Some(&Unseen::NoAnswer);
        let reported = [silent, silent, None, silent, silent, silent].map(|why| agreement.add_unseen(why).is_some());
        assert_eq!(reported, [false, false, false, false, false, true]);
        assert!(Agreement::default().add_unseen(Some(&Unseen::Mig)).is_some());
    }

    #[test]
    fn a_finding_is_believed_once_three_samples_in_a_row_show_it_and_a_kill_at_once() {
        // The codes of each sample, whether they show a kill, what each makes believed, and all that has been at the end.
        let cases: [(&[&[Code]], bool, &str, &str); 7] = [
            (&[&[GpuFar], &[GpuFar], &[GpuFar], &[GpuFar]], false, "- - gpu-far gpu-far", "gpu-far"),
            (&[&[GpuFar], &[GpuFar], &[], &[GpuFar], &[GpuFar]], false, "- - - - -", ""),
            (&[&[GpuFar], &[GpuOther], &[GpuFar]], false, "- - -", ""),
            (&[&[GpuFar, GpuFar, GpuFar]], false, "-", ""),
            (
                &[&[GpuOther], &[GpuFar, GpuOther], &[GpuFar, GpuOther], &[GpuFar], &[]],
                false,
                "- - gpu-other gpu-far -",
                "gpu-other gpu-far",
            ),
            (&[&[GpuFar, MemoryLow]], false, "-", ""),
            (&[&[GpuFar, MemoryLow]], true, "memory-low", "memory-low"),
        ];
        for (samples, shows_kill, believed, confirmed) in cases {
            let mut agreement = Agreement::default();
            let after_each = samples.iter().map(|codes| {
                let findings = codes.iter().map(|&code| Finding::new(code, String::new(), "")).collect();
                or_dash(join(agreement.add_sample(findings, shows_kill).iter().map(|finding| finding.code), ","))
            });
            assert_eq!(join(after_each, " "), believed, "{samples:?}");
            assert_eq!(join(&agreement.confirmed, " "), confirmed, "{samples:?}");
        }
    }
}
