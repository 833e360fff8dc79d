//! `when` and `unless`: tests on facts that all ranks of a node share. None looks at a rank's number or its place.

use std::ffi::OsStr;

use indexmap::IndexMap;
use serde::Deserialize;
use wildmatch::WildMatch;

use super::changes::Changes;
use super::rule::Name;
use crate::model::one_or_many::OneOrMany;
use crate::model::parse::Text;
use crate::model::text::matches;
use crate::model::{Environment, Fabric, Hardware, LauncherKind, OnDemand, Rank, Vendor, Visibility};
use crate::program::KnownProgram;

/// Each key that is given is one test, which passes if any of its values does.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Condition {
    /// How the name of a library that the program links or preloads begins.
    links: OneOrMany<String>,
    /// Patterns for the values that variables will have.
    env: IndexMap<Name, OneOrMany<Text>>,
    gpus: OneOrMany<Vendor>,
    fabric: OneOrMany<Fabric>,
    file: OneOrMany<String>,
    pub launcher: OneOrMany<LauncherKind>,
    /// Patterns for the program's name.
    program: OneOrMany<String>,
    visible: OneOrMany<Visibility>,
    /// How many nodes the job has.
    nodes: Option<usize>,
    /// Whether the options give some ranks no GPU.
    cpu_ranks: Option<bool>,
}

/// What conditions are tested against.
#[derive(Clone, Copy)]
pub(crate) struct ConditionFacts<'a> {
    pub inherited: &'a Environment,
    pub node: &'a Hardware,
    /// The vendors of its GPUs, also of those that are left out of `node`.
    pub vendors: &'a [Vendor],
    /// False if the profile describes nodes, and this is none of them.
    pub fits_profile: bool,
    pub on_demand: &'a dyn OnDemand,
    /// `None` stands for any launcher.
    pub launcher: Option<LauncherKind>,
    /// Whether the launcher's programs choose their GPU by their local rank.
    pub picks_by_rank: bool,
    /// Whether the rank is the only one on its node.
    pub is_alone: bool,
    /// `None` stands for a job of several nodes.
    pub rank: Option<&'a Rank>,
    pub program: &'a KnownProgram,
}

/// The facts, and the variables as the rules have left them so far.
pub(crate) struct Evaluator<'a> {
    pub facts: ConditionFacts<'a>,
    pub changes: &'a Changes,
    pub placed: PlacementFacts,
}

/// What the placement's options come to, as far as conditions test it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct PlacementFacts {
    pub visible: Visibility,
    pub has_cpu_ranks: bool,
}

impl Evaluator<'_> {
    /// Whether all of `when`'s tests pass and none of `unless`'s. A rule sees its `own` variable as inherited.
    pub(crate) fn allows(&self, when: &Condition, unless: &Condition, own: Option<&Name>) -> bool {
        self.tests(when, own).all(|passes| passes) && !self.tests(unless, own).any(|passes| passes)
    }

    /// Lazily and cheapest first, so that the program's file is read only if it matters.
    fn tests<'c>(&'c self, condition: &'c Condition, own: Option<&'c Name>) -> impl Iterator<Item = bool> + 'c {
        fn test<'t, T>(values: &'t [T], passes: impl Fn(&T) -> bool + 't) -> impl Iterator<Item = bool> + 't {
            (!values.is_empty()).then_some(passes).into_iter().map(move |passes| values.iter().any(passes))
        }
        let ConditionFacts { inherited, node, vendors, on_demand, launcher, program, rank, .. } = self.facts;
        let count_nodes = move |rank: &Rank| if rank.is_one_node_job() { Some(1) } else { on_demand.job_shape().nodes };
        let value = move |name: &str| -> Option<&OsStr> {
            if own.is_some_and(|own| own.as_str() == name) {
                inherited.get(name)
            } else {
                self.changes.get(name, inherited)
            }
        };
        let variables = condition.env.iter().map(move |(name, patterns)| {
            let matches =
                |value: &OsStr| patterns.iter().any(|it| WildMatch::new(&it.0).matches(&value.to_string_lossy()));
            value(name.as_str()).is_some_and(matches)
        });
        test(&condition.launcher, move |&kind| launcher == Some(kind))
            .chain(test(&condition.visible, move |&visible| visible == self.placed.visible))
            .chain(test(condition.cpu_ranks.as_slice(), move |&has| has == self.placed.has_cpu_ranks))
            .chain(test(condition.nodes.as_slice(), move |&nodes| rank.and_then(count_nodes) == Some(nodes)))
            .chain(test(&condition.program, move |pattern| program.names().any(|name| matches(pattern, name))))
            .chain(test(&condition.gpus, move |vendor| vendors.contains(vendor)))
            .chain(test(&condition.fabric, move |&fabric| node.usable_nics().any(|nic| nic.fabric == fabric)))
            .chain(variables)
            .chain(test(&condition.file, move |path| on_demand.file_exists(path)))
            .chain(test(&condition.links, move |library| on_demand.links(library, &value)))
    }
}
