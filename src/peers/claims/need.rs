//! What a claim needs, and whether a ledger has room for it. This is pure.

use super::ledger::Ledger;
use super::{Member, Obstacle};
use crate::model::{ClaimKey, GpuIndex, GpuShare, IdSet, Part, Vacancy};

/// What each member is to hold.
pub(super) type Allotment = Vec<Vec<Part>>;

/// Picks so many of at least as many vacancies.
pub(crate) type Choose<'a> = &'a dyn Fn(Vec<Vacancy>, usize) -> Vec<Part>;

pub(crate) struct Need<'a> {
    /// This process, and after it the other ranks for which it claims. All are served, or none.
    pub members: &'a [Member],
    pub share: GpuShare,
}

impl Need<'_> {
    /// The GPUs that any member could take.
    pub(super) fn among(&self) -> IdSet<ClaimKey> {
        self.members.iter().flat_map(|member| &member.granted).map(|&(_, key)| key).collect()
    }

    /// How many GPUs, or parts of GPUs, the members want together.
    pub(super) fn wanted(&self) -> usize {
        self.members.iter().map(|member| member.wanted).sum()
    }

    /// Serves each member in turn from the `open` GPUs.
    pub(super) fn allot(&self, ledger: &Ledger, open: &IdSet<ClaimKey>, choose: Choose<'_>) -> Option<Allotment> {
        let mut ledger = ledger.clone();
        let mut allotment = Allotment::new();
        for member in self.members {
            let vacancy = |&(gpu, key): &(GpuIndex, ClaimKey)| {
                let (number, holders) = ledger.vacancy(key, self.share)?;
                Some(Vacancy { part: Part { gpu, number }, holders, is_in_other_use: false })
            };
            let open_gpus = member.granted.iter().filter(|&&(_, key)| open.contains(key));
            let vacancies: Vec<_> = open_gpus.filter_map(vacancy).collect();
            if vacancies.len() < member.wanted {
                return None;
            }
            let parts = choose(vacancies, member.wanted);
            for (key, number) in member.keys_of(&parts) {
                ledger.take(key, number, self.share);
            }
            allotment.push(parts);
        }
        Some(allotment)
    }

    /// `None` if the `open` GPUs have room for all members.
    pub(super) fn shortfall(&self, ledger: &Ledger, open: &IdSet<ClaimKey>) -> Option<Obstacle> {
        if self.allot(ledger, open, &emptiest).is_some() {
            return None;
        }
        let free = open.iter().filter(|&gpu| ledger.vacancy(gpu, self.share).is_some()).count();
        Some(Obstacle::TooFew { needed: self.wanted(), free })
    }
}

pub(super) fn emptiest(mut vacancies: Vec<Vacancy>, wanted: usize) -> Vec<Part> {
    vacancies.sort_by_key(|vacancy| vacancy.holders);
    vacancies.into_iter().take(wanted).map(|vacancy| vacancy.part).collect()
}
