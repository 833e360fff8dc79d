//! Which findings the watcher believes. One sample can catch a rank in a passing state, so several in a row must agree.

use std::collections::HashMap;

use indexmap::IndexMap;

use crate::diagnose::finding::Finding;
use crate::diagnose::running::findings::is_refuted_by_later_use;
use crate::discover::gpu_use::Unseen;
use crate::model::{Code, GpuSet};

/// How many samples in a row must show a finding.
const AGREEING: usize = 3;

#[derive(Default)]
pub(super) struct Agreement {
    /// For each code of the last sample, how many samples in a row have shown it.
    streaks: HashMap<Code, usize>,
    /// For how many samples in a row the use of the GPUs has been unknown.
    unseen_streak: usize,
    /// The codes that have been believed and not refuted, earliest first, each with how many GPUs had been used when a sample
    /// last showed it.
    standing: IndexMap<Code, usize>,
    /// The GPUs that any sample has shown in use.
    pub used_gpus: GpuSet,
}

/// What a sample shows.
pub(super) struct Evidence<S> {
    pub findings: Vec<Finding<S>>,
    pub gpus_in_use: GpuSet,
    /// Whether the kernel has killed a process of the rank's cgroup. That is a fact, and the job may not last for two more
    /// samples.
    pub shows_kill: bool,
}

/// What a sample has changed.
pub(super) struct News<S> {
    pub believed: Vec<Finding<S>>,
    pub refuted: Vec<Code>,
}

impl Agreement {
    pub(super) fn standing(&self) -> impl Iterator<Item = Code> {
        self.standing.keys().copied()
    }

    pub(super) fn add_sample<S>(&mut self, Evidence { findings, gpus_in_use, shows_kill }: Evidence<S>) -> News<S> {
        let streak = |code| self.streaks.get(&code).unwrap_or(&0) + 1;
        self.streaks = findings.iter().map(|finding| (finding.code, streak(finding.code))).collect();
        self.used_gpus = &self.used_gpus | &gpus_in_use;
        let used = self.used_gpus.len();

        let mut believed = findings;
        believed.retain(|finding| {
            let is_certain = shows_kill && finding.code == Code::MemoryLow;
            (is_certain || self.streaks[&finding.code] >= AGREEING) && !self.standing.contains_key(&finding.code)
        });
        self.standing.extend(believed.iter().map(|finding| (finding.code, used)));

        let mut refuted = Vec::new();
        for (&code, used_then) in &mut self.standing {
            if self.streaks.contains_key(&code) {
                *used_then = used;
            } else if is_refuted_by_later_use(code) && used > *used_then {
                refuted.push(code);
            }
        }
        self.standing.retain(|code, _| !refuted.contains(code));
        News { believed, refuted }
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
    use crate::model::Code::{GpuFar, GpuOther, GpuUnused, MemoryLow};
    use crate::model::text::{join, or_dash};
    use crate::testing::set;

    #[test]
    fn only_the_silence_of_nvml_must_last_before_it_is_reported() {
        let mut agreement = Agreement::default();
        let silent = Some(&Unseen::NoAnswer);
        let reported = [silent, silent, None, silent, silent, silent].map(|why| agreement.add_unseen(why).is_some());
        assert_eq!(reported, [false, false, false, false, false, true]);
        assert!(Agreement::default().add_unseen(Some(&Unseen::Mig)).is_some());
    }

    /// What each sample makes believed or, after a minus, refuted, and then all that stands at the end. A sample is its codes and
    /// the GPUs in use.
    fn history(samples: &[(&[Code], &str)], shows_kill: bool) -> String {
        let mut agreement = Agreement::default();
        let after_each = samples.iter().map(|&(codes, gpus)| {
            let findings = codes.iter().map(|&code| Finding::new(code, String::new(), "")).collect();
            let News { believed, refuted } =
                agreement.add_sample(Evidence { findings, gpus_in_use: set(gpus), shows_kill });
            let words =
                believed.iter().map(|it| it.code.to_string()).chain(refuted.iter().map(|code| format!("-{code}")));
            or_dash(join(words, ","))
        });
        let after_each = join(after_each, " ");
        format!("{after_each}; {}", or_dash(join(agreement.standing(), " ")))
    }

    #[test]
    fn a_finding_is_believed_once_three_samples_in_a_row_show_it_and_a_kill_at_once() {
        let cases: [(&[&[Code]], bool, &str); 7] = [
            (&[&[GpuFar], &[GpuFar], &[GpuFar], &[GpuFar]], false, "- - gpu-far -; gpu-far"),
            (&[&[GpuFar], &[GpuFar], &[], &[GpuFar], &[GpuFar]], false, "- - - - -; -"),
            (&[&[GpuFar], &[GpuOther], &[GpuFar]], false, "- - -; -"),
            (&[&[GpuFar, GpuFar, GpuFar]], false, "-; -"),
            (
                &[&[GpuOther], &[GpuFar, GpuOther], &[GpuFar, GpuOther], &[GpuFar], &[]],
                false,
                "- - gpu-other gpu-far -; gpu-other gpu-far",
            ),
            (&[&[GpuFar, MemoryLow]], false, "-; -"),
            (&[&[GpuFar, MemoryLow]], true, "memory-low; memory-low"),
        ];
        for (samples, shows_kill, expected) in cases {
            assert_eq!(history(&Vec::from_iter(samples.iter().map(|&codes| (codes, ""))), shows_kill), expected);
        }
    }

    #[test]
    fn an_unused_gpu_is_refuted_by_its_use_and_not_by_the_finding_going_away() {
        let after = |code: Code, later: &[(&[Code], &str)]| {
            let codes = [code];
            history(&[&[(&codes[..], "0"); 3], later].concat(), false)
        };
        assert_eq!(after(GpuUnused, &[(&[], "0-1")]), "- - gpu-unused -gpu-unused; -");
        assert_eq!(after(GpuUnused, &[(&[], "0"), (&[], "")]), "- - gpu-unused - -; gpu-unused");
        assert_eq!(after(GpuUnused, &[(&[GpuUnused], "0-1"), (&[], "")]), "- - gpu-unused - -; gpu-unused");
        assert_eq!(after(GpuFar, &[(&[], "0-1")]), "- - gpu-far -; gpu-far");
    }
}
