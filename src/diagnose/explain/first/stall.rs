//! The stacks under gpurun's own warnings of a stall. Each node prints those of its ranks, and the odd rank may be on any.

use indexmap::{IndexMap, IndexSet};

use crate::diagnose::stacks::none_stands_out;
use crate::model::text::count;
use crate::model::{GlobalRank, IdSet};

/// How many different places are kept, and how many are shown.
const PLACES_KEPT: usize = 1000;
const PLACES_SHOWN: usize = 8;

#[derive(Default)]
pub(super) struct StallStacks {
    /// By the end of the chain, since nodes may leave out different parts of a long one.
    places: IndexMap<String, Place>,
    /// What the nodes say of missing stacks.
    remarks: Vec<String>,
    /// Each node that has warned, with the file that it warned of.
    warnings: IndexSet<String>,
}

struct Place {
    /// The first line that shows it, and how many ranks that names.
    line: String,
    ranks_of_line: usize,
    ranks: usize,
}

impl StallStacks {
    pub(super) fn add_warning(&mut self, host: &str, message: &str) {
        self.warnings.insert(subject(host, message));
    }

    pub(super) fn has_warning(&self, host: &str, message: &str) -> bool {
        self.warnings.contains(&subject(host, message))
    }

    /// `text` is what a node printed after `stacks: `.
    pub(super) fn add(&mut self, host: &str, text: &str) {
        let Some((label, chain)) = text.split_once(":  ") else {
            // One node's ranks being in one place says nothing of the job.
            if !text.contains("same place")
                && self.remarks.len() < PLACES_SHOWN
                && !self.remarks.iter().any(|it| it == text)
            {
                self.remarks.push(text.into());
            }
            return;
        };
        let chain = chain.trim();
        let end = chain.rmatch_indices(" > ").nth(3).map_or(chain, |(start, _)| &chain[start..]);
        let ranks = ranks_in(label);
        if let Some(place) = self.places.get_mut(end) {
            place.ranks += ranks;
        } else if self.places.len() < PLACES_KEPT {
            let line = format!("{label} on {host}: {chain}");
            self.places.insert(end.into(), Place { line, ranks_of_line: ranks, ranks });
        }
    }

    /// The places with the fewest ranks first.
    pub(super) fn lines(&self) -> Vec<String> {
        let mut places: Vec<_> = self.places.values().collect();
        places.sort_by_key(|place| place.ranks);
        let line = |place: &&Place| match place.ranks - place.ranks_of_line {
            0 => place.line.clone(),
            others => format!("{} (and {} elsewhere)", place.line, count(others, "rank")),
        };
        let mut lines: Vec<_> = places.iter().take(PLACES_SHOWN).map(line).collect();
        if let [only] = places[..]
            && only.ranks > 1
            && self.remarks.is_empty()
        {
            lines.push(none_stands_out(only.ranks));
        }
        lines.extend(self.remarks.iter().cloned());
        lines
    }
}

fn subject(host: &str, message: &str) -> String {
    format!("{host} {:.400}", message.split(" has not changed").next().unwrap_or_default())
}

/// How many ranks a label names: `rank 2`, `ranks 0-1,3`, or `ranks 0,2,... (30 in all)`.
fn ranks_in(label: &str) -> usize {
    let stated = || label.strip_suffix(" in all)")?.rsplit_once('(')?.1.parse::<u16>().ok().map(usize::from);
    let listed = || Some(label.rsplit_once("ranks ")?.1.parse::<IdSet<GlobalRank>>().ok()?.len());
    stated().or_else(listed).unwrap_or(1)
}
