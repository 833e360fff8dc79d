//! The five sources of a launch's choices. The user's and the profile's choices are passed in. This file works out the
//! other three: what the program needs, what a site's plugin asks for, and what gpurun does if nobody has chosen.

use std::ffi::OsString;

use super::{Choice, Choices, Decided, Fit, PlacementChoices, Sharing, Source, Workers};
use crate::model::{AmdSelect, Cores, CpuBind, GpusPerRank, Visibility};
use crate::program::{KnownProgram, Layout};

/// The facts about a launch that the program's, the plugin's and the default choices depend on.
pub(crate) struct Subject<'a> {
    pub program: &'a KnownProgram,
    /// Whether the rank is the only one on its node.
    pub is_alone: bool,
    /// Whether programs under this launcher use their local rank as their GPU index, as they do under torchrun.
    pub picks_by_rank: bool,
    /// Whether torchrun started this process.
    pub is_worker: bool,
    /// Whether a site's plugin put gpurun before the program.
    pub as_default: bool,
    /// The user's options as words, to pass on to workers.
    pub as_typed: &'a [OsString],
}

#[derive(Debug, Default)]
pub(crate) struct Sources {
    pub user: Choices,
    pub program: Choices,
    pub plugin: Choices,
    pub profile: Choices,
    pub defaults: Choices,
}

impl Sources {
    pub(crate) fn new(mut user: Choices, mut profile: Choices, subject: &Subject<'_>) -> Self {
        // Only these two can ask for a claim, or say that the program starts workers.
        let asked = user.clone().or(profile.clone());
        let is_claim = matches!(Sharing::of(&asked.sharing), Sharing::Claim(_));
        // A worker gets the options of its launch, and must not take itself for another such program.
        let starts_workers = asked.starts_workers == Some(true) && !subject.is_worker;

        // Under the plugin the program runs as it would without gpurun, so nothing is arranged for its needs.
        let (program, plugin) = if subject.as_default {
            (Choices::default(), plugins_defaults(is_claim, starts_workers))
        } else {
            let needs = Choices {
                placement: programs_needs(subject, &user.placement, is_claim),
                workers: starts_workers
                    .then(|| Workers::of(subject.program, &asked.placement, subject.as_typed, is_claim)),
                ..Choices::default()
            };
            (needs, Choices::default())
        };
        if matches!(program.workers, Some(Workers::ThroughGpurun { .. })) {
            user.placement = user.placement.for_parent_of_workers(is_claim);
            profile.placement = profile.placement.for_parent_of_workers(is_claim);
        }
        Self { user, program, plugin, profile, defaults: own_defaults(subject, starts_workers) }
    }

    fn strongest_first(&self) -> [(Source, &Choices); 5] {
        [
            (Source::User, &self.user),
            (Source::Program, &self.program),
            (Source::Plugin, &self.plugin),
            (Source::Profile, &self.profile),
            (Source::Default, &self.defaults),
        ]
    }

    /// Every choice, from the strongest source that makes it.
    pub(crate) fn combined(&self) -> Choices {
        let all = self.strongest_first().into_iter();
        all.fold(Choices::default(), |stronger, (_, weaker)| stronger.or(weaker.clone()))
    }

    /// One choice of the placement, and who made it.
    pub(super) fn decide<T: Clone>(&self, choice_of: fn(&PlacementChoices) -> &Choice<T>) -> Decided<T> {
        for (source, choices) in self.strongest_first() {
            let choice = choice_of(&choices.placement);
            if !choice.is_open() {
                return Decided { value: choice.value().cloned(), source };
            }
        }
        Decided { value: None, source: Source::Default }
    }
}

/// What the table of programs asks for, as far as that does not depend on the grant.
fn programs_needs(subject: &Subject<'_>, user: &PlacementChoices, is_claim: bool) -> PlacementChoices {
    let program = subject.program;
    let mut needs = PlacementChoices { fit: Choice::Is(Fit::ToProgram), ..PlacementChoices::default() };
    if program.command.entry.hip_only {
        needs.amd_select = Choice::Is(AmdSelect::Hip);
    }
    if is_claim {
        // A task sees only the GPUs that it has claimed, whatever program it runs.
        return needs;
    }
    if program.is_launcher() {
        if !user.chooses_gpus() {
            return needs.or(launchers_needs(subject.is_alone));
        }
    } else if program.gpus.layout(subject.is_alone) == Layout::Indexed && !subject.picks_by_rank {
        needs.indexes_list = Choice::Is(true);
        needs.visible = Choice::Is(program.script.visibility().unwrap_or(Visibility::All));
        needs.gpu_map = Choice::Cleared;
    }
    needs
}

/// `gpurun -- mpiexec` is the wrong way round, and must not confine the whole job to one rank's share.
fn launchers_needs(is_alone: bool) -> PlacementChoices {
    let mut needs = PlacementChoices {
        gpu_map: Choice::Cleared,
        cpu_map: Choice::Cleared,
        mem_bind: Choice::Cleared,
        ..whole_share()
    };
    if is_alone {
        needs.visible = Choice::Is(Visibility::Keep);
        needs.cpu_bind = Choice::Is(CpuBind::Keep);
    }
    needs
}

/// Under `--as-default` the program did not ask for gpurun, so it must lose nothing that the launcher gave it.
fn plugins_defaults(is_claim: bool, starts_workers: bool) -> Choices {
    let mut defaults = Choices { workers: starts_workers.then_some(Workers::AsTyped), ..Choices::default() };
    // A claim narrows the grant on purpose. A later gpurun that undid it would wait for this rank's own claim.
    if !is_claim {
        defaults.placement.visible = Choice::Is(Visibility::Keep);
        defaults.placement.fit = Choice::Is(Fit::WholeGrant);
        defaults.is_provisional = Some(true);
    }
    defaults
}

/// The defaults that depend on the launcher or the program. The others are filled in where the intent is built.
fn own_defaults(subject: &Subject<'_>, starts_workers: bool) -> Choices {
    let mut placement = if starts_workers { whole_share() } else { PlacementChoices::default() };
    let script = &subject.program.script;
    placement.visible = script.visibility().or(subject.picks_by_rank.then_some(Visibility::All)).into();
    if script.starts_workers.is_some() && subject.program.is_unknown() && !subject.is_alone {
        placement.gpus_per_rank = Choice::Is(GpusPerRank::All);
    }
    Choices { placement, ..Choices::default() }
}

/// Every GPU, core and hardware thread, shared equally among the node's ranks.
fn whole_share() -> PlacementChoices {
    PlacementChoices {
        gpus_per_rank: Choice::Is(GpusPerRank::All),
        cores: Choice::Is(Cores::All),
        smt: Choice::Is(true),
        ..PlacementChoices::default()
    }
}
