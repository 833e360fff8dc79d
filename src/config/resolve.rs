//! The profile, its sets and the command line, resolved into one configuration. It is the same for all ranks.

use indexmap::IndexMap;
use serde::Deserialize;

use super::changes::{Changes, Source};
use super::condition::{Condition, ConditionFacts, Evaluator, PlacementFacts};
use super::conflicts;
use super::intent::{Choice, Choices, Intent, Sources, Subject, Workers};
use super::limit::{Amount, Limit};
use super::options::Options;
use super::profile::Profile;
use super::profile::batch::BatchKeys;
use super::rule::{Name, Rules};
use super::settings::Settings;
use super::template::{Placeholder, Template};
use super::tool::Tool;
use crate::model::one_or_many::OneOrMany;
use crate::model::{Code, Error, LauncherKind, Result};
use crate::program::entry::Starts;

/// How long a chain of variables may be in which each is conditional on the one before.
const MAX_PASSES: usize = 16;
/// The set that the table of programs turns on for a program that starts workers.
const WORKERS: &str = "workers";

/// A `[set.NAME]` table. A profile's top level is a set too, which is always on.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Set {
    pub why: Option<String>,
    /// It stands in place of the built-in set of its name, which it would otherwise amend.
    pub replace: bool,
    /// Messages in a log that this set is the remedy for.
    pub symptom: OneOrMany<String>,
    /// With this, the set turns itself on.
    pub when: Option<Condition>,
    pub unless: Condition,
    pub with: OneOrMany<String>,
    pub silence: OneOrMany<Code>,
    pub placement: Choices,
    pub env: IndexMap<Name, Rules>,
    pub mkdir: OneOrMany<Template>,
    pub limit: IndexMap<Limit, Amount>,
    pub tool: Tool,
    pub batch: BatchKeys,
}

/// The result of combining the profile and the command line: the `Intent`, which says how to place and watch ranks, and
/// the `Settings`, which hold variables, directories, limits and a tool. It is the same for all ranks.
#[derive(Debug)]
pub(crate) struct Config {
    /// The names of the profile's sets that are on: first the automatic ones, then those that the user asked for.
    pub sets: Vec<String>,
    /// Private, so that no later stage can change it.
    intent: Intent,
    /// What the intent was made from, for the warnings about options that conflict.
    pub(super) sources: Sources,
    pub settings: Settings,
    /// The changes that `settings` make to the environment, with placeholders such as `{rank}` not yet filled in. It
    /// tells what value a variable will have before any rank is placed.
    pub outline: Changes,
}

impl Config {
    /// A condition sees the values that variables will end with, so the rules are run until nothing changes.
    pub(crate) fn resolve(profile: &Profile, options: &Options, facts: ConditionFacts<'_>) -> Result<Self> {
        let mut seen = Changes::default();
        let mut placed = PlacementFacts::default();
        for _ in 0..MAX_PASSES {
            let config = Self::pass(profile, options, &Evaluator { facts, changes: &seen, placed })?;
            let now = config.placement_facts();
            if config.outline == seen && now == placed {
                return Ok(config);
            }
            placed = now;
            seen = config.outline;
        }
        let problem = "its `when` and `unless` conditions depend on each other in a cycle, so variables keep switching each \
             other on and off. Remove one of those conditions";
        Err(Error::Profile { origin: profile.name.clone(), problem: problem.into() })
    }

    pub(crate) fn intent(&self) -> &Intent {
        &self.intent
    }

    /// Whether a `when` and an `unless` hold for the finished configuration.
    pub(crate) fn allows(&self, when: &Condition, unless: &Condition, facts: ConditionFacts<'_>) -> bool {
        Evaluator { facts, changes: &self.outline, placed: self.placement_facts() }.allows(when, unless, None)
    }

    fn placement_facts(&self) -> PlacementFacts {
        let placement = &self.intent.placement;
        PlacementFacts { visible: placement.visible, has_cpu_ranks: placement.has_cpu_ranks() }
    }

    fn pass(profile: &Profile, options: &Options, evaluator: &Evaluator<'_>) -> Result<Self> {
        let facts = &evaluator.facts;
        let SetsInForce { automatic, asked } = SetsInForce::of(profile, options, evaluator)?;

        let mut settings = Settings::default();
        settings.add_set(&profile.base, &Source::Profile, evaluator);
        let mut of_profile = profile.base.choices(facts);
        for &name in &automatic {
            for set in profile.definitions(name)? {
                settings.add_set(set, &Source::AutomaticSet(name.into()), evaluator);
                of_profile = set.choices(facts).or(of_profile);
            }
        }
        settings.add_users_defaults(options);
        let mut of_asked_sets = Choices::default();
        for &name in &asked {
            for set in profile.definitions(name)? {
                settings.add_set(set, &Source::AskedSet(name.into()), evaluator);
                of_asked_sets = set.choices(facts).or(of_asked_sets);
            }
        }
        settings.add_options(options);

        let subject = Subject {
            program: facts.program,
            is_alone: facts.is_alone,
            picks_by_rank: facts.picks_by_rank,
            is_worker: facts.launcher == Some(LauncherKind::Torchrun),
            as_default: options.as_default,
            as_typed: &options.as_typed,
        };
        let sources = Sources::new(options.choices.clone().or(of_asked_sets), of_profile, &subject);
        conflicts::refuse(options, &sources)?;
        let intent = Intent::of(&sources);

        if options.as_default {
            settings.spare_unsuspecting_program();
        } else if facts.program.is_launcher() {
            settings.drop_per_rank_defaults();
        }
        match intent.workers {
            Some(Workers::ThroughGpurun { .. }) => {
                settings.drop_per_rank_defaults();
                // The tool is for each worker.
                settings.tool = Tool::default();
            }
            Some(Workers::Unseen | Workers::AsTyped) => settings.drop_default_thread_count(),
            None => {}
        }
        let outline = Changes::of(&settings.steps, facts.inherited, &Placeholder::unexpanded)?;
        let sets = automatic.into_iter().chain(asked).map(String::from).collect();
        Ok(Self { sets, intent, sources, settings, outline })
    }
}

impl Set {
    /// Its choices on this node. Its tables of CPUs and GPUs do not apply to hardware that the profile does not describe.
    fn choices(&self, facts: &ConditionFacts<'_>) -> Choices {
        let mut choices = self.placement.clone();
        if !facts.fits_profile {
            choices.placement.cpu_map = Choice::Open;
            choices.placement.gpu_map = Choice::Open;
        }
        choices
    }
}

/// The names of the sets that are on, each list in the order in which they apply.
struct SetsInForce<'a> {
    /// Those that the profile, their own conditions or the table of programs turn on.
    automatic: Vec<&'a str>,
    /// Those that the user asked for.
    asked: Vec<&'a str>,
}

impl<'a> SetsInForce<'a> {
    fn of(profile: &'a Profile, options: &Options, evaluator: &Evaluator<'_>) -> Result<Self> {
        let refused = profile.set_names(&options.without)?;
        let asked = profile.with_included(profile.set_names(&options.with)?, &refused)?;

        let mut automatic = profile.set_names(&profile.base.with)?;
        for (name, set) in &profile.sets {
            if set.when.as_ref().is_some_and(|when| evaluator.allows(when, &set.unless, None)) {
                automatic.push(name);
            }
        }
        if evaluator.facts.program.command.entry.starts.is_some_and(|starts| starts != Starts::Ranks) {
            automatic.push(WORKERS);
        }
        let never_automatic = [refused, profile.set_names(&profile.without)?].concat();
        let mut automatic = profile.with_included(automatic, &never_automatic)?;
        automatic.retain(|name| !asked.contains(name));
        Ok(Self { automatic, asked })
    }
}
