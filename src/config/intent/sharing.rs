//! How a rank shares its node: with the other ranks of its job, or by claiming free GPUs.

use std::time::Duration;

use crate::model::parse::Seconds;
use crate::model::{ClaimTimeout, GpuShare, LocalRank, Meet, MemorySize, Size};

const MEET_TIMEOUT: Duration = Duration::from_secs(5);

/// docs/reference/options.md describes each.
#[derive(Clone, Debug, Default)]
pub(crate) struct SharingChoices {
    pub meet: Option<Meet>,
    pub meet_timeout: Option<Seconds>,
    pub claim: Option<bool>,
    pub claims_per_gpu: Option<Size<LocalRank>>,
    pub claim_memory: Option<MemorySize>,
    pub claim_timeout: Option<ClaimTimeout>,
}

impl SharingChoices {
    pub(super) fn or(self, weaker: Self) -> Self {
        // These are two ways to divide a GPU, so a source that names either one overrules both of the weaker source's.
        let dividing = if self.claims_per_gpu.is_some() || self.claim_memory.is_some() { &self } else { &weaker };
        Self {
            meet: self.meet.or(weaker.meet),
            meet_timeout: self.meet_timeout.or(weaker.meet_timeout),
            claim: self.switch().or(weaker.switch()),
            claims_per_gpu: dividing.claims_per_gpu,
            claim_memory: dividing.claim_memory,
            claim_timeout: self.claim_timeout.or(weaker.claim_timeout),
        }
    }

    /// Whether this source turns claims on or off. Asking for memory turns them on.
    pub(crate) fn switch(&self) -> Option<bool> {
        self.claim.or(self.claim_memory.map(|_| true))
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Sharing {
    /// The ranks of one job share out their grant.
    WithinJob { meet: MeetSpec },
    /// Each task takes free GPUs from its grant, and waits if there are none.
    Claim(ClaimSpec),
}

#[derive(Debug, PartialEq)]
pub(crate) struct MeetSpec {
    pub when: Meet,
    pub timeout: Duration,
}

#[derive(Debug, PartialEq)]
pub(crate) struct ClaimSpec {
    pub share: GpuShare,
    /// `None` waits for as long as it takes.
    pub timeout: Option<Duration>,
    /// For the ranks of an MPI job, which claim together.
    pub meet: MeetSpec,
}

impl Sharing {
    pub(super) fn of(choices: &SharingChoices) -> Self {
        let meet = MeetSpec {
            when: choices.meet.unwrap_or_default(),
            timeout: choices.meet_timeout.map_or(MEET_TIMEOUT, |seconds| seconds.0),
        };
        if choices.switch() != Some(true) {
            return Self::WithinJob { meet };
        }
        let share = match choices.claim_memory {
            Some(size) => GpuShare::Mebibytes(size.mebibytes),
            None => GpuShare::OneOf(choices.claims_per_gpu.map_or(1, Size::get)),
        };
        Self::Claim(ClaimSpec { share, timeout: choices.claim_timeout.map(|seconds| seconds.0), meet })
    }
}

impl ClaimSpec {
    /// Into how many equal parts a GPU's cores are divided. A claim by memory is given its cores by its size instead.
    pub(crate) fn parts_per_gpu(&self) -> usize {
        match self.share {
            GpuShare::OneOf(parts) => parts,
            GpuShare::Mebibytes(_) => 1,
        }
    }
}
