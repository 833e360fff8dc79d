//! Sorting a log's lines into launches and nodes. One log often holds several launches.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;

use crate::model::{LocalRank, variables};
use crate::report::whereabouts::Whereabouts;

#[derive(Debug, Default)]
pub(crate) struct Launch {
    pub job: String,
    /// Each host's ranks, by local rank, without their variables.
    pub nodes: BTreeMap<String, Vec<Whereabouts>>,
    /// The variables that must be equal: each value, how many ranks have it, and the first of them.
    pub variables: BTreeMap<String, IndexMap<String, (usize, String)>>,
}

impl Launch {
    pub(crate) fn ranks(&self) -> usize {
        self.nodes.values().map(Vec::len).sum()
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
        let variables = std::mem::take(&mut whereabouts.env);
        let Whereabouts { job, launcher, size, local_size, .. } = &whereabouts;
        let name = Name { job: job.clone(), launcher: launcher.clone(), size: size.or(*local_size) };
        let key = (name.clone(), whereabouts.host.clone(), whereabouts.local_rank);
        let mut turn = 0;
        if let Some(last) = self.filed.get_mut(&key) {
            // `--report`, and `where` as the program, describe one process. Either may come first in the log.
            let counterpart = Whereabouts { report: !whereabouts.report, ..whereabouts.clone() };
            if !last.is_paired && self.launches[&(name.clone(), last.turn)].nodes[&key.1][last.place] == counterpart {
                last.is_paired = true;
                return;
            }
            turn = last.turn + 1;
        }
        let new_launch = || Launch { job: whereabouts.job.clone(), ..Launch::default() };
        let launch = self.launches.entry((name, turn)).or_insert_with(new_launch);
        for (name, value) in variables.into_iter().filter(|(name, _)| variables::must_be_equal(name)) {
            let values = launch.variables.entry(name).or_default();
            values.entry(value).or_insert_with(|| (0, whereabouts.host.clone())).0 += 1;
        }
        let node = launch.nodes.entry(key.1.clone()).or_default();
        self.filed.insert(key, Filed { turn, place: node.len(), is_paired: false });
        node.push(whereabouts);
    }

    pub(crate) fn finish(self) -> Vec<Launch> {
        let mut launches: Vec<_> = self.launches.into_values().collect();
        let nodes = launches.iter_mut().flat_map(|launch| launch.nodes.values_mut());
        nodes.for_each(|node| node.sort_by_key(|it| it.local_rank));
        launches
    }
}
