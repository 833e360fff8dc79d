//! Combines the options into the `Intent`. Five sources each make `Choices`: the user, the program's needs, a site's
//! plugin, the profile and gpurun's defaults. `Intent::of` takes each choice from the first of those that makes it, and
//! nothing changes the result afterwards.
//!
//! The intent holds all that can be decided before the grant is known. `config::requests` fits it to a grant.

mod choice;
mod placement;
mod sharing;
mod sources;
#[cfg(test)]
pub(super) mod tests;
mod watch;
mod workers;

pub(crate) use self::choice::{Choice, Decided, Source};
pub(crate) use self::placement::{Fit, PlacementChoices, PlacementIntent};
pub(crate) use self::sharing::{ClaimSpec, MeetSpec, Sharing, SharingChoices};
pub(super) use self::sources::{Sources, Subject};
pub(crate) use self::watch::{StallSpec, WatchChoices, WatchSpec};
pub(crate) use self::workers::Workers;
use super::template::Template;

/// What one source says. Any choice may be left open, and a weaker source then makes it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Choices {
    pub placement: PlacementChoices,
    pub sharing: SharingChoices,
    pub watch: WatchChoices,
    /// Whether the program starts workers of its own. The set `workers` says so.
    pub starts_workers: Option<bool>,
    /// What gpurun does about those workers.
    pub workers: Option<Workers>,
    pub is_provisional: Option<bool>,
}

impl Choices {
    /// These choices, and `weaker`'s where these are open.
    pub(crate) fn or(self, weaker: Self) -> Self {
        Self {
            placement: self.placement.or(weaker.placement),
            sharing: self.sharing.or(weaker.sharing),
            watch: self.watch.or(weaker.watch),
            starts_workers: self.starts_workers.or(weaker.starts_workers),
            workers: self.workers.or(weaker.workers),
            is_provisional: self.is_provisional.or(weaker.is_provisional),
        }
    }
}

/// What a launch is to do, once the user's options, the profile and the defaults have been combined. It does not depend
/// on which CPUs and GPUs were granted, and is the same for all ranks that run one command line on one node.
#[derive(Debug)]
pub(crate) struct Intent {
    pub placement: PlacementIntent,
    /// Whether the ranks divide the job's grant among them, or each task claims free GPUs.
    pub sharing: Sharing,
    /// The settings of the watcher, a process that stays beside the program and samples it (`--watch`). `None` if the
    /// rank gets no watcher.
    pub watch: Option<WatchSpec<Template>>,
    /// What gpurun does about the worker processes of a program such as torchrun. `None` if the program starts none.
    pub workers: Option<Workers>,
    /// Whether a gpurun that the program runs later is to undo this launch, and place the rank afresh. That is so under
    /// `--as-default`, unless the rank claims its GPUs.
    pub is_provisional: bool,
}

impl Intent {
    /// Takes each choice from the strongest source that makes it.
    pub(super) fn of(sources: &Sources) -> Self {
        let choices = sources.combined();
        Self {
            placement: PlacementIntent::of(sources),
            sharing: Sharing::of(&choices.sharing),
            watch: WatchSpec::of(choices.watch),
            workers: choices.workers,
            is_provisional: choices.is_provisional.unwrap_or(false),
        }
    }

    /// Whether the user or the profile wants every hardware thread. A program that merely keeps its whole grant does not.
    pub(crate) fn asks_for_smt(&self) -> bool {
        let smt = &self.placement.smt;
        smt.value == Some(true) && matches!(smt.source, Source::User | Source::Profile)
    }

    /// How many ranks to assume on a node with `gpus` GPUs, in a preview that was not told the number. `runs_alone`
    /// says that the program is usually the only process that a launcher starts on a node.
    pub(crate) fn usual_ranks(&self, gpus: usize, runs_alone: bool) -> usize {
        let groups = gpus / self.placement.gpus_each();
        match &self.sharing {
            _ if self.workers.is_some() => 1,
            Sharing::WithinJob { .. } if runs_alone => 1,
            Sharing::WithinJob { .. } => groups,
            Sharing::Claim(claim) => groups * claim.parts_per_gpu(),
        }
    }
}
