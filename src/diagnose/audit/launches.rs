//! Sorting a log's lines into launches and nodes. One log often holds several launches.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use indexmap::IndexMap;

use crate::model::{LocalRank, variables};
use crate::report::whereabouts::Whereabouts;

#[derive(Debug, Default)]
pub(crate) struct Launch {
    pub job: String,
    /// Each host's ranks, by local rank, without their variables.
    pub nodes: IndexMap<String, Vec<Whereabouts>>,
    /// Each setting of the variables that must be equal, how many ranks have it, and the host of the first.
    settings: IndexMap<Rc<Variables>, (usize, String)>,
}

type Variables = BTreeMap<String, String>;

impl Launch {
    pub(crate) fn ranks(&self) -> usize {
        self.nodes.values().map(Vec::len).sum()
    }

    /// The variables that must be equal: each value, how many ranks have it, and the host of the first.
    pub(crate) fn variables(&self) -> BTreeMap<&str, IndexMap<&str, (usize, &str)>> {
        let mut variables = BTreeMap::<_, IndexMap<_, _>>::new();
        for (setting, (ranks, host)) in &self.settings {
            for (name, value) in setting.iter() {
                let values = variables.entry(name.as_str()).or_default();
                let (ranks_with_value, _) = values.entry(value.as_str()).or_insert((0, host.as_str()));
                *ranks_with_value += ranks;
            }
        }
        variables
    }
}

/// What distinguishes launches. Those that agree in this, as all may outside a scheduler, are told apart by their order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Name {
    job: String,
    launcher: String,
    size: Option<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Launches {
    /// By name, and by how often that has been used before.
    launches: IndexMap<(Name, usize), Launch>,
    /// Each host's rank's last line.
    filed: HashMap<(Name, String, LocalRank), Filed>,
    /// One copy of each, since a sweep's thousands of launches have the same.
    settings: HashSet<Rc<Variables>>,
}

#[derive(Debug)]
struct Filed {
    /// The use of the launch's name, and the place on its node.
    turn: usize,
    place: usize,
    is_paired: bool,
}

impl Launches {
    pub(crate) fn add(&mut self, mut whereabouts: Whereabouts) {
        let mut variables = std::mem::take(&mut whereabouts.env);
        let Whereabouts { job, launcher, size, local_size, .. } = &whereabouts;
        let name = Name { job: job.clone(), launcher: launcher.clone(), size: size.or(*local_size) };
        let key = (name.clone(), whereabouts.host.clone(), whereabouts.local_rank);
        let mut turn = 0;
        if let Some(last) = self.filed.get_mut(&key) {
            // `--report`, and `where` as the program, describe one process. Either may come first in the log.
            let last_line = &mut self.launches[&(name.clone(), last.turn)].nodes[&whereabouts.host][last.place];
            let runtime = last_line.runtime.clone();
            let counterpart = Whereabouts { report: !whereabouts.report, runtime, ..whereabouts.clone() };
            if !last.is_paired && *last_line == counterpart {
                last.is_paired = true;
                last_line.runtime = counterpart.runtime.or(whereabouts.runtime);
                return;
            }
            turn = last.turn + 1;
        }
        let new_launch = || Launch { job: whereabouts.job.clone(), ..Launch::default() };
        let launch = self.launches.entry((name, turn)).or_insert_with(new_launch);
        variables.retain(|name, _| variables::must_be_equal(name));
        let setting = self.settings.get(&variables).cloned().unwrap_or_else(|| Rc::new(variables));
        self.settings.insert(setting.clone());
        let (ranks, _) = launch.settings.entry(setting).or_insert_with(|| (0, whereabouts.host.clone()));
        *ranks += 1;
        // A line is large, and a list would make room for four where a sweep's launches have one.
        let node = launch.nodes.entry(whereabouts.host.clone()).or_insert_with(|| Vec::with_capacity(1));
        self.filed.insert(key, Filed { turn, place: node.len(), is_paired: false });
        node.push(whereabouts);
    }

    pub(crate) fn finish(self) -> Vec<Launch> {
        let mut launches: Vec<_> = self.launches.into_values().collect();
        for launch in &mut launches {
            launch.nodes.sort_unstable_keys();
            for node in launch.nodes.values_mut() {
                node.sort_by_key(|rank| rank.local_rank);
                node.iter_mut().for_each(Whereabouts::believe_runtime);
            }
        }
        launches
    }
}
