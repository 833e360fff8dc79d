//! Profiles: a site's description of its nodes and its settings, merged from one or more TOML files.

pub(crate) mod advice;
pub(crate) mod batch;
pub(crate) mod built_in;
pub(crate) mod compare;
pub(crate) mod detect;
pub(crate) mod document;
pub(crate) mod kind;
pub(crate) mod launch;
pub(crate) mod launcher;
pub(crate) mod layer;
pub(crate) mod merge;
pub(crate) mod mistakes;
mod placement;
pub(crate) mod symptom;
pub(crate) mod trial;

use std::cell::OnceCell;

use indexmap::IndexMap;

use self::advice::Advice;
use self::document::Document;
use self::kind::NodeKind;
use self::launch::LaunchKeys;
use self::launcher::LauncherKeys;
use self::layer::Layer;
pub(crate) use self::merge::leaves;
pub(crate) use self::symptom::Symptom;
use self::trial::Trial;
use super::resolve::Set;
use crate::model::text::join;
use crate::model::{Environment, Error, LauncherKind, PortChoice, Result, variables};
use crate::program::entry::Entry;

/// Every profile builds on this one, which also serves where no other is named or detected.
pub(crate) const BASE: &str = "generic";
/// The built-in sets that any profile can use.
const LIBRARY: &str = "sets";
/// The built-in launchers that only set variables.
const LAUNCHERS: &str = "launchers";
/// The built-in candidates of `gpurun trials`.
const TRIALS: &str = "trials";

#[derive(Debug)]
pub(crate) struct Profile {
    /// The names that were asked for, joined by `+`.
    pub name: String,
    /// The files, weakest first, and what they come to.
    pub layers: Vec<Layer>,
    pub base: Set,
    /// Sets that must not turn themselves on.
    pub without: Vec<String>,
    pub sets: IndexMap<String, Set>,
    /// The default for previews comes first.
    pub kinds: IndexMap<String, NodeKind>,
    symptoms: IndexMap<String, Symptom>,
    pub advice: IndexMap<String, Advice>,
    pub trials: IndexMap<String, Trial>,
    /// What the site's Cray MPICH takes MPICH_OFI_NIC_POLICY to be when it is unset.
    pub default_nic_policy: Option<String>,
    pub ports: PortChoice,
    /// What turns a node's name into its name on the fabric.
    pub master_suffix: String,
    pub launch: LaunchKeys,
    launchers: IndexMap<String, LauncherKeys>,
    pub programs: IndexMap<String, Entry>,
    /// Parsed only by a launch that uses one of them.
    library: OnceCell<IndexMap<String, Set>>,
}

impl Profile {
    /// Merges `layers`, weakest first. `named` are the places among them of the profiles that were asked for.
    pub(crate) fn merge(layers: Vec<Layer>, named: &[usize]) -> Result<Self> {
        let mut merged = merge::Table::new();
        let mut done = 0;
        let mut default_kind = 0;
        for &place in named {
            let before = merge::entries_of(&merged, "node");
            layers[done..=place].iter().for_each(|layer| merge::overlay(&mut merged, &layer.table));
            done = place + 1;
            if merge::entries_of(&merged, "node") > before {
                default_kind = before;
            }
        }
        let name = join(named.iter().map(|&place| &layers[place].name), "+");
        let invalid = |problem: String| Error::Profile { origin: name.clone(), problem };
        let document = Document::of(merged).map_err(|why| invalid(why.message().into()))?;
        let mut profile = document.into_profile(name.clone(), layers).map_err(invalid)?;
        if default_kind > 0 {
            profile.kinds.move_index(default_kind, 0);
        }
        profile.validate().map_err(invalid)?;
        Ok(profile)
    }

    /// Checks what can only be wrong in the merged profile, such as a reference to an unknown set.
    fn validate(&self) -> std::result::Result<(), String> {
        self.set_names(&self.without).map_err(|why| why.to_string())?;
        if let Some(name) = self.launchers.keys().find(|name| !matches!(name.parse(), Ok(LauncherKind::Described(_)))) {
            return Err(format!("[launcher.{name}] has the name of one of gpurun's own. Choose another"));
        }
        let is_never_met = |it: &Entry| it.name.is_empty() && it.argument.is_empty() && it.links.is_empty();
        if let Some((key, _)) = self.programs.iter().find(|(_, entry)| is_never_met(entry)) {
            return Err(format!(
                "[program.{key}] does not say how to recognise it. Give `name`, `argument` or `links`"
            ));
        }
        for set in self.sets.values().chain([&self.base]) {
            let of_rules = set.env.values().flat_map(|rules| &rules.0).flat_map(|rule| [&rule.when, &rule.unless]);
            for &kind in of_rules.chain(&set.when).chain([&set.unless]).flat_map(|it| it.launcher.iter()) {
                self.require_launcher(kind).map_err(|why| why.to_string())?;
            }
            self.set_names(&set.with).map_err(|why| why.to_string())?;
            for (name, rules) in set.env.iter().filter(|(name, _)| variables::must_be_equal(name.as_str())) {
                if let Some(varying) = rules.0.iter().find_map(|rule| rule.action.template()?.varying()) {
                    let name = name.as_str();
                    return Err(format!(
                        "{name} must be equal on all ranks, but {{{varying}}} is not. Give it a fixed value"
                    ));
                }
            }
        }
        Ok(())
    }

    /// The described launchers that may be in use, the profile's own first. The built-in ones are parsed only if one of them
    /// is `asked` for or has its variable set.
    pub(crate) fn launchers(
        &self,
        env: &Environment,
        asked: Option<LauncherKind>,
    ) -> Result<IndexMap<String, LauncherKeys>> {
        asked.map(|kind| self.require_launcher(kind)).transpose()?;
        let mut launchers = self.launchers.clone();
        let may_be_in_use =
            |&(name, variable): &(_, _)| env.has(variable) || asked == Some(LauncherKind::Described(name));
        if built_in::library_launchers().iter().any(may_be_in_use) {
            for (name, keys) in Layer::built_in(LAUNCHERS)?.document()?.launcher {
                launchers.entry(name).or_insert(keys);
            }
        }
        Ok(launchers)
    }

    fn require_launcher(&self, kind: LauncherKind) -> Result<()> {
        let LauncherKind::Described(name) = kind else { return Ok(()) };
        let described =
            self.launchers.keys().map(String::as_str).chain(built_in::library_launchers().iter().map(|it| it.0));
        if described.clone().any(|known| known.eq_ignore_ascii_case(name)) {
            return Ok(());
        }
        Err(Error::unknown("launcher", name, LauncherKind::coded().map(|it| it.name()).chain(described)))
    }

    /// Every set's name, the profile's own first.
    pub(crate) fn known_sets(&self) -> impl Iterator<Item = &str> {
        let shared = built_in::library_sets().iter().copied().filter(|name| !self.sets.contains_key(*name));
        self.sets.keys().map(String::as_str).chain(shared.map(|name| name as &str))
    }

    /// The sets that `names` mean, whatever their letter case.
    pub(crate) fn set_names(&self, names: &[String]) -> Result<Vec<&str>> {
        let find = |name: &String| {
            let known = self.known_sets().find(|known| known.eq_ignore_ascii_case(name));
            known.ok_or_else(|| Error::unknown("set", name, self.known_sets()))
        };
        names.iter().filter(|name| !name.is_empty()).map(find).collect()
    }

    /// A set as the library has it, then as the profile amends it, unless the profile replaces it.
    pub(crate) fn definitions(&self, name: &str) -> Result<impl Iterator<Item = &Set>> {
        if self.library.get().is_none() && built_in::library_sets().contains(&name) {
            let sets = Layer::built_in(LIBRARY)?.document()?.set;
            self.library.get_or_init(|| sets);
        }
        let own = self.sets.get(name);
        let is_replaced = own.is_some_and(|set| set.replace);
        let built_in = self.library.get().and_then(|sets| sets.get(name)).filter(|_| !is_replaced);
        Ok(built_in.into_iter().chain(own))
    }

    /// `names`, each after the sets that it includes, less the `refused` ones.
    pub(crate) fn with_included<'a>(&'a self, names: Vec<&'a str>, refused: &[&str]) -> Result<Vec<&'a str>> {
        let mut pending: Vec<_> = names.into_iter().rev().map(|name| (name, false)).collect();
        let mut entered = Vec::new();
        let mut order = Vec::new();
        while let Some((name, is_expanded)) = pending.pop() {
            if is_expanded {
                order.push(name);
            } else if !entered.contains(&name) && !refused.contains(&name) {
                entered.push(name);
                pending.push((name, true));
                for set in self.definitions(name)? {
                    pending.extend(self.set_names(&set.with)?.into_iter().rev().map(|included| (included, false)));
                }
            }
        }
        Ok(order)
    }

    /// The built-in candidates for `gpurun trials`, less those that the profile replaces.
    pub(crate) fn built_in_trials(&self) -> Result<Vec<Trial>> {
        let all = Layer::built_in(TRIALS)?.document()?.trial;
        Ok(all.into_iter().filter(|(name, _)| !self.trials.contains_key(name)).map(|(_, trial)| trial).collect())
    }

    pub(crate) fn symptoms(&self) -> Vec<(String, Symptom)> {
        symptom::all(&self.symptoms, &self.sets)
    }

    pub(crate) fn kind(&self, name: &str) -> Result<(&String, &NodeKind)> {
        let found = self.kinds.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.ok_or_else(|| Error::unknown("node kind", name, self.kinds.keys().map(String::as_str).chain(["this"])))
    }
}
