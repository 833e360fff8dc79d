//! The profile, its sets and the command line, resolved into one configuration. It is the same for all ranks.

use indexmap::IndexMap;
use serde::Deserialize;

use super::changes::{Changes, Source, Step};
use super::condition::{Condition, ConditionFacts, Evaluator, PlacementFacts};
use super::limit::{Amount, Limit};
use super::options::Options;
use super::placement::PlacementOptions;
use super::profile::Profile;
use super::rule::{Action, Assignment, Name, Rules};
use super::template::{Placeholder, Template};
use super::tool::Tool;
use super::workers::Workers;
use crate::model::one_or_many::OneOrMany;
use crate::model::{Code, Error, Result};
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
    /// Messages in a log that this set is the remedy for.
    pub symptom: OneOrMany<String>,
    /// With this, the set turns itself on.
    pub when: Option<Condition>,
    pub unless: Condition,
    pub with: OneOrMany<String>,
    pub silence: OneOrMany<Code>,
    pub placement: PlacementOptions,
    pub env: IndexMap<Name, Rules>,
    pub mkdir: OneOrMany<Template>,
    pub limit: IndexMap<Limit, Amount>,
    pub tool: Tool,
}

#[derive(Debug, Default)]
pub(crate) struct Config {
    /// The sets that are on.
    pub sets: Vec<String>,
    pub placement: PlacementOptions,
    /// The part of `placement` that the user chose, by options and by sets. A program's needs yield to it.
    pub chosen: PlacementOptions,
    /// Weakest first.
    pub steps: Vec<Step>,
    /// What the steps come to, with placeholders left as they are.
    pub outline: Changes,
    pub directories: Vec<Template>,
    pub limits: IndexMap<Limit, Amount>,
    pub tool: Tool,
    pub silenced: Vec<Code>,
    /// Set if the program starts workers of its own.
    pub workers: Option<Workers>,
    /// `--as-default`.
    pub is_site_default: bool,
}

impl Config {
    /// Drops the profile's tables of CPUs and GPUs, which were written for other hardware, but not the user's.
    pub(crate) fn drop_profiles_maps(&mut self, options: &Options) {
        self.placement.cpu_map.clone_from(&options.placement.cpu_map);
        self.placement.gpu_map.clone_from(&options.placement.gpu_map);
    }

    /// A condition sees the values that variables will end with, so the rules are run until nothing changes.
    pub(crate) fn resolve(profile: &Profile, options: &Options, facts: ConditionFacts<'_>) -> Result<Self> {
        if let Some(name) = options.unset.iter().find(|&name| options.env.iter().any(|set| set.0 == *name)) {
            return Err(Error::Usage(format!("both --env and --unset name {}. Drop one", name.as_str())));
        }
        let (mut seen, mut placed) = (Changes::default(), PlacementFacts::default());
        for _ in 0..MAX_PASSES {
            let config = Self::pass(profile, options, &Evaluator { facts, changes: &seen, placed })?;
            let now = PlacementFacts {
                visible: config.placement.visibility(facts.picks_by_rank),
                has_cpu_ranks: config.placement.has_cpu_ranks(),
            };
            if config.outline == seen && now == placed {
                return Ok(config);
            }
            (placed, seen) = (now, config.outline);
        }
        let problem = "its `when` and `unless` never settle: variables switch each other on and off. Break the circle";
        Err(Error::Profile { origin: profile.name.clone(), problem: problem.into() })
    }

    fn pass(profile: &Profile, options: &Options, evaluator: &Evaluator<'_>) -> Result<Self> {
        let refused = profile.set_names(&options.without)?;
        let asked = profile.with_included(profile.set_names(&options.with)?, &refused)?;
        let turns_itself_on =
            |set: &Set| set.when.as_ref().is_some_and(|when| evaluator.allows(when, &set.unless, None));
        let mut automatic = profile.set_names(&profile.base.with)?;
        automatic.extend(profile.sets.iter().filter(|(_, set)| turns_itself_on(set)).map(|(name, _)| name.as_str()));
        if evaluator.facts.program.command.entry.starts.is_some_and(|it| it != Starts::Ranks) {
            automatic.push(WORKERS);
        }
        let automatic = profile.with_included(automatic, &[refused, profile.set_names(&profile.without)?].concat())?;

        let mut config = Self::default();
        config.add(&profile.base, &Source::Profile, evaluator);
        for &name in automatic.iter().filter(|name| !asked.contains(name)) {
            config.add_named(profile, name, &Source::AutomaticSet(name.into()), evaluator)?;
        }
        if options.as_default {
            config.apply_plugin_defaults(options.placement.clone().or(config.placement.clone()).claims());
        }
        let of_site = std::mem::take(&mut config.placement);
        config.add_assignments(&options.env_default, Action::Value);
        for &name in &asked {
            config.add_named(profile, name, &Source::AskedSet(name.into()), evaluator)?;
        }
        config.steps.extend(options.unset.iter().map(|name| Step::from_command_line(name, Action::Unset)));
        config.add_assignments(&options.env, Action::Force);
        config.add_assignments(&options.prepend, Action::Prepend);
        config.chosen = options.placement.clone().or(config.placement);
        config.placement = config.chosen.clone().or(of_site);
        config.apply_programs_needs(&evaluator.facts);
        config.add_others(&options.mkdir, options.limit.iter().copied(), &options.tool, &options.silence);

        config.workers = Workers::of(&config.placement, options, &evaluator.facts);
        config.placement.workers = Some(config.workers.is_some());
        if config.workers.is_some() {
            config.apply_worker_defaults();
        }
        config.outline = Changes::of(&config.steps, evaluator.facts.inherited, &Placeholder::unexpanded)?;
        Ok(config)
    }

    fn add_named(&mut self, profile: &Profile, name: &str, source: &Source, evaluator: &Evaluator<'_>) -> Result<()> {
        self.sets.push(name.into());
        profile.definitions(name)?.for_each(|set| self.add(set, source, evaluator));
        Ok(())
    }

    fn add(&mut self, set: &Set, source: &Source, evaluator: &Evaluator<'_>) {
        for (name, rules) in &set.env {
            let allowed = rules.0.iter().filter(|rule| evaluator.allows(&rule.when, &rule.unless, Some(name)));
            let alternatives = allowed.map(|rule| rule.action.clone()).collect();
            self.steps.push(Step { name: name.clone(), alternatives, source: source.clone() });
        }
        self.placement = set.placement.clone().or(std::mem::take(&mut self.placement));
        self.add_others(&set.mkdir, set.limit.iter().map(|(&limit, &amount)| (limit, amount)), &set.tool, &set.silence);
    }

    fn add_assignments(&mut self, assignments: &[Assignment], action: fn(Template) -> Action) {
        let step = |Assignment(name, value): &Assignment| Step::from_command_line(name, action(value.clone()));
        self.steps.extend(assignments.iter().map(step));
    }

    fn add_others(
        &mut self,
        mkdir: &[Template],
        limits: impl Iterator<Item = (Limit, Amount)>,
        tool: &Tool,
        silence: &[Code],
    ) {
        self.directories.extend_from_slice(mkdir);
        self.limits.extend(limits);
        self.tool = tool.clone().or(std::mem::take(&mut self.tool));
        self.silenced.extend(silence);
    }
}
