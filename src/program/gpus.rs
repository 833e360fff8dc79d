//! The GPUs that a program's arguments name, and which of the visible ones each of its ranks takes.

use super::arguments::Arguments;
use super::entry::{Entry, Picks};
use crate::model::{ByRank, GlobalRank, GpuIndex, Id, Lookup, Ordinal};

#[derive(Debug, Default)]
pub(crate) struct GpuNeeds {
    picks: Picks,
    is_mpi: bool,
    /// How many GPUs the arguments ask for by number.
    count: Option<usize>,
    /// The indices that they name, and those that they name for each rank in turn.
    devices: Vec<Ordinal>,
    by_rank: Vec<Vec<Ordinal>>,
}

/// What gpurun must arrange for a program's GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    /// Nothing: one GPU for each rank will do.
    Usual,
    /// The node's only process drives all of the granted GPUs.
    Whole,
    /// Each process drives so many GPUs of its own.
    Count(usize),
    /// All ranks must see one list, into which they index.
    Indexed,
}

impl GpuNeeds {
    pub(super) fn of(entry: &Entry, arguments: Arguments<'_>, variable: Lookup<'_, '_>) -> Self {
        let list = |option: &[String], name: &Option<String>| {
            arguments.value(option).or_else(|| variable(name.as_ref()?)?.to_str())
        };
        let product = entry.gpus.iter().filter_map(|factor| arguments.count(factor)).reduce(usize::saturating_mul);
        let shares = arguments.value(&entry.gpu_shares).map(|list| list.split([',', '/']).count());
        // A single team of threads can drive only one GPU.
        let is_one_team = arguments.count(&entry.teams) == Some(1);
        let has_one_by_default = !entry.gpus_in_file.is_empty() && !arguments.has(&entry.gpus_in_file);
        let by_rank = match list(&entry.rank_devices, &entry.rank_devices_env) {
            Some(list) if entry.digits => indices(list, true).into_iter().map(|index| vec![index]).collect(),
            Some(list) => list.split(':').map(|part| indices(part, false)).filter(|it| !it.is_empty()).collect(),
            None => Vec::new(),
        };
        let mut devices = indices(list(&entry.devices, &entry.devices_env).unwrap_or_default(), entry.digits);
        devices.extend(by_rank.iter().flatten());
        devices.sort_unstable();
        devices.dedup();
        let count = product.or(shares).or((is_one_team || has_one_by_default).then_some(1));
        let picks = match entry.picks {
            _ if is_one_team && devices.is_empty() => Picks::First,
            // An index in the arguments takes the place of the rank.
            Picks::Rank if !devices.is_empty() => Picks::First,
            picks => picks,
        };
        Self { picks, is_mpi: entry.mpi, count: count.map(|it| it.min(GpuIndex::LIMIT)), devices, by_rank }
    }

    /// How many GPUs a process must see for all that its arguments name to exist.
    pub(crate) fn named(&self) -> Option<usize> {
        self.devices.last().map(|last| last.0 + 1).max(self.count)
    }

    /// The indices that the arguments name, one by one or by their number.
    pub(crate) fn named_indices(&self) -> Vec<Ordinal> {
        if self.devices.is_empty() { (0..self.count.unwrap_or(0)).map(Ordinal).collect() } else { self.devices.clone() }
    }

    /// How many GPUs the rank with this `local` number must see, or else stop.
    pub(crate) fn needed_by(&self, local: usize, is_alone: bool) -> usize {
        match self.picks {
            Picks::Rank => (local + 1) * self.count.unwrap_or(1),
            // The number is that of the whole job's GPUs.
            Picks::All if self.is_mpi && !is_alone => 1,
            _ => self.named().unwrap_or(1),
        }
    }

    /// `is_alone` says that it is the only rank on its node.
    pub(crate) fn layout(&self, is_alone: bool) -> Layout {
        let named = self.named().unwrap_or(1);
        let has_devices = !self.devices.is_empty();
        match self.picks {
            _ if has_devices && named == 1 => Layout::Usual,
            Picks::All | Picks::Every | Picks::Divide if is_alone => Layout::Whole,
            Picks::Every => Layout::Indexed,
            Picks::Rank | Picks::Followers if !is_alone => Layout::Indexed,
            Picks::All if self.is_mpi => Layout::Usual,
            _ if named == 1 => Layout::Usual,
            Picks::First | Picks::All if self.named_indices().len() == named => Layout::Count(named),
            _ => Layout::Indexed,
        }
    }

    /// Whether its ranks' numbers in the job decide their GPUs.
    pub(crate) fn goes_by_global_rank(&self) -> bool {
        self.picks == Picks::Followers
    }

    /// Under [`Layout::Indexed`], the indices that each of the node's `ranks` takes in a list of `visible` GPUs. `None` if that
    /// depends on the ranks' `globals`, which are unknown.
    pub(crate) fn indices_taken(
        &self,
        ranks: usize,
        globals: Option<&ByRank<GlobalRank>>,
        visible: usize,
    ) -> Option<ByRank<Vec<Ordinal>>> {
        let named = self.named_indices();
        let all = Vec::from_iter((0..visible).map(Ordinal));
        let count = named.len().max(1);
        let nth = |place: usize| vec![named.get(place).copied().unwrap_or_default()];
        let of_rank = |rank: usize| {
            Some(match self.picks {
                Picks::Followers => self.of_follower(globals?, rank, &all),
                _ if self.is_mpi && !self.by_rank.is_empty() => part(&self.by_rank, rank, ranks).concat(),
                Picks::First | Picks::All => named.clone(),
                Picks::Every => all.clone(),
                Picks::Rank => (rank * count..(rank + 1) * count).map(Ordinal).collect(),
                Picks::Wrap => nth(rank % count),
                Picks::Blocks => nth(rank / ranks.div_ceil(count)),
                Picks::EvenBlocks => {
                    let end_of_block = |block: usize| (block + 1) * (ranks / count) + (block + 1).min(ranks % count);
                    nth((0..count).position(|block| rank < end_of_block(block))?)
                }
                Picks::Divide => part(&named, rank, ranks).into(),
            })
        };
        (0..ranks).map(of_rank).collect()
    }

    fn of_follower(&self, globals: &[GlobalRank], rank: usize, all: &[Ordinal]) -> Vec<Ordinal> {
        let Some(follower) = globals[rank].0.checked_sub(1) else { return Vec::new() };
        let on_node = globals.iter().filter(|global| global.0 > 0).count();
        match &self.by_rank[..] {
            [] => part(all, follower % on_node, on_node).into(),
            lists => lists[follower % lists.len()].clone(),
        }
    }
}

/// Part `place` of `items` divided into `parts`. Where the items are fewer, neighbouring parts have the same one.
fn part<T>(items: &[T], place: usize, parts: usize) -> &[T] {
    let start = place * items.len() / parts;
    items.get(start..((place + 1) * items.len() / parts).max(start + 1)).unwrap_or_default()
}

/// The indices in `0,1`, `cuda:0,1`, `ROCm0,ROCm1` or `host1:0,1@host2:0,1` and, with `digits`, in `01`. `cuda:all` has none.
fn indices(list: &str, digits: bool) -> Vec<Ordinal> {
    if digits && !list.contains(',') {
        return list.chars().filter_map(|digit| Some(Ordinal(digit.to_digit(10)? as usize))).collect();
    }
    let entries = list.split('@').flat_map(|part| part.rsplit(':').next()).flat_map(|part| part.split([',', '/']));
    entries.filter_map(|entry| entry.trim_start_matches(|c: char| c.is_ascii_alphabetic()).parse().ok()).collect()
}
