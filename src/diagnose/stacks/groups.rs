//! Sorting ranks by where they are. The few that are elsewhere than the rest are mostly the ones that the rest wait for.

use std::collections::{BTreeSet, HashMap};

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use crate::model::stack::{Frames, Halt, Stack};
use crate::model::text::{abridged, count, join, printable};
use crate::model::{RankName, hosts, ranges};

/// How many groups are printed, and how many frames of each. JSON has them all.
const GROUPS_SHOWN: usize = 8;
const FRAMES_SHOWN: usize = 8;
/// How many characters a printed list of ranks or hosts may have.
const LIST_LIMIT: usize = 40;
/// How the calls begin in which a main thread waits for other threads.
const WAITS_FOR_THREADS: [&str; 8] = [
    "pthread_join",
    "pthread_clockjoin",
    "std::thread::join",
    "GOMP_",
    "libgomp",
    "kmp",
    "Thread._wait_for_tstate",
    "Thread.join",
];

pub(crate) struct Member<'a> {
    pub name: RankName,
    pub host: &'a str,
    pub stack: &'a Stack,
}

/// The ranks of one job, the smallest group first.
#[derive(Serialize)]
#[serde(transparent)]
pub(crate) struct Grouping {
    groups: Vec<Group>,
    /// How many ranks the node was started with, if that is known.
    #[serde(skip)]
    started: Option<usize>,
}

/// docs/reference/json.md describes each key.
#[derive(Serialize)]
struct Group {
    ranks: String,
    count: usize,
    hosts: String,
    /// Those that all of the group's samples begin with.
    frames: Frames,
    /// Whether the samples differ after those.
    moving: bool,
    state: Option<Halt>,
    problem: Option<String>,
    #[serde(skip)]
    first: RankName,
}

impl Grouping {
    pub(crate) fn of<'a>(members: impl IntoIterator<Item = Member<'a>>) -> Self {
        let mut by_stack = IndexMap::<&Stack, Vec<Member<'_>>>::new();
        for member in members {
            by_stack.entry(member.stack).or_default().push(member);
        }
        let leaders = leaders(&Vec::from_iter(by_stack.keys().copied()));
        let mut by_leader = IndexMap::<usize, Vec<Member<'_>>>::new();
        for (leader, members) in leaders.into_iter().zip(by_stack.into_values()) {
            by_leader.entry(leader).or_default().extend(members);
        }
        let mut groups: Vec<_> = by_leader.values().map(|members| Group::of(members)).collect();
        groups.sort_unstable_by_key(|group| (group.count, group.first));
        Self { groups, started: None }
    }

    /// For the ranks of one node, of which so many were `started`.
    pub(crate) fn out_of(self, started: Option<usize>) -> Self {
        Self { started, ..self }
    }

    /// Lines that are safe for a terminal.
    pub(crate) fn lines(&self, with_hosts: bool) -> Vec<String> {
        let caveats = self.caveats();
        let mut lines = match &self.groups[..] {
            [only] if !only.is_seen() && only.state.is_none() => {
                return vec![printable(&format!("No stacks. {}.", join(caveats, ". ")))];
            }
            _ => self.table(with_hosts),
        };
        if let [only] = &self.groups[..]
            && only.count > 1
            && caveats.is_empty()
        {
            lines.push(none_stands_out(only.count));
        }
        lines.extend(caveats.iter().map(|caveat| format!("{caveat}.")));
        lines.iter().map(|line| printable(line)).collect()
    }

    /// Why the groups may not show the rank that matters.
    fn caveats(&self) -> Vec<String> {
        let problems: IndexSet<_> = self.groups.iter().filter_map(|group| group.problem.as_ref()).collect();
        let mut caveats: Vec<_> = problems.into_iter().take(GROUPS_SHOWN).cloned().collect();
        let seen: usize = self.groups.iter().map(|group| group.count).sum();
        // A task that has a stall file to itself is seen alone.
        if let Some(started) = self.started.filter(|&started| seen > 1 && seen < started) {
            caveats.push(format!("Only {seen} of the node's {started} ranks were seen. The others may have ended"));
        }
        let waits_for_threads = |call: &String| WAITS_FOR_THREADS.iter().any(|start| call.starts_with(start));
        if self.groups.iter().filter_map(|group| group.frames.last()).any(waits_for_threads) {
            caveats.push(
                "A main thread is waiting for other threads, which are not shown. eu-stack -p PID shows all".into(),
            );
        }
        caveats
    }

    fn table(&self, with_hosts: bool) -> Vec<String> {
        let Some((largest, smaller)) = self.groups.split_last() else { return Vec::new() };
        let (smallest, left_out) = smaller.split_at(smaller.len().min(GROUPS_SHOWN - 1));
        let shown = || smallest.iter().chain([largest]);
        let shared = common_start(shown().filter(|group| group.is_seen()).map(|group| &group.frames)).len();
        let width = shown().map(|group| group.label(with_hosts).chars().count()).max().unwrap_or(0);
        let row = |group: &Group| format!("{:width$}  {}", group.label(with_hosts), group.place(shared));
        let mut rows: Vec<_> = shown().map(row).collect();
        if !left_out.is_empty() {
            let ranks = count(left_out.iter().map(|group| group.count).sum(), "rank");
            rows.insert(smallest.len(), format!("... and {ranks} in {}", count(left_out.len(), "other place")));
        }
        rows
    }
}

/// The verdict on so many `ranks` that form a single group.
pub(crate) fn none_stands_out(ranks: usize) -> String {
    format!("These {ranks} ranks are all in the same place, so none stands out.")
}

/// For each of `stacks`, the place of the one that stands for its group.
///
/// Ranks in one loop are caught in different parts of it. So two ranks belong together if they were ever seen in the same
/// place, or if each moved about in the same function.
fn leaders(stacks: &[&Stack]) -> Vec<usize> {
    fn leader(follows: &mut [usize], mut place: usize) -> usize {
        while follows[place] != place {
            follows[place] = follows[follows[place]];
            place = follows[place];
        }
        place
    }

    let mut follows: Vec<_> = (0..stacks.len()).collect();
    let mut first_seen_at = HashMap::new();
    for (place, Stack { samples, state, problem }) in stacks.iter().enumerate() {
        for frames in samples.iter().map(Vec::as_slice).chain([common_start(samples.iter())]) {
            let other = *first_seen_at.entry((frames, state, problem)).or_insert(place);
            let own_leader = leader(&mut follows, place);
            follows[own_leader] = leader(&mut follows, other);
        }
    }
    (0..stacks.len()).map(|place| leader(&mut follows, place)).collect()
}

/// The frames that all `chains` begin with.
fn common_start<'f>(chains: impl Iterator<Item = &'f Frames>) -> &'f [String] {
    let common =
        |one: &'f [String], other: &'f [String]| &one[..one.iter().zip(other).take_while(|(a, b)| a == b).count()];
    chains.map(Vec::as_slice).reduce(common).unwrap_or_default()
}

impl Group {
    /// There is at least one of `members`.
    fn of(members: &[Member<'_>]) -> Self {
        let samples = || members.iter().flat_map(|member| &member.stack.samples);
        let frames = common_start(samples());
        let mut numbers: Vec<_> = members.iter().map(|member| member.name.number()).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let nodes: BTreeSet<_> = members.iter().map(|member| member.host).collect();
        Self {
            ranks: ranges(numbers.into_iter(), 0),
            count: members.len(),
            hosts: hosts::fold(nodes),
            frames: frames.to_vec(),
            moving: samples().any(|sample| sample.len() > frames.len()),
            state: members[0].stack.state,
            problem: members[0].stack.problem.clone(),
            first: members.iter().map(|member| member.name).fold(members[0].name, RankName::min),
        }
    }

    fn is_seen(&self) -> bool {
        self.moving || !self.frames.is_empty()
    }

    /// `rank 2:`, or `ranks 0-1,3 on n[1-2]:`.
    fn label(&self, with_hosts: bool) -> String {
        let mut label = match self.count {
            1 => self.first.to_string(),
            _ => format!("{} {}", self.first.plural(), abridged(&self.ranks, LIST_LIMIT)),
        };
        if self.ranks.len() > LIST_LIMIT {
            label += &format!(" ({} in all)", self.count);
        }
        if with_hosts {
            label += &format!(" on {}", abridged(&self.hosts, LIST_LIMIT));
        }
        label + ":"
    }

    /// `main > exchange_halo > MPI_Barrier`. A long chain first loses the frames that are `shared` by all groups, except for the
    /// one in which they part, and then its middle.
    fn place(&self, shared: usize) -> String {
        let mut frames: Vec<_> = self.frames.iter().map(String::as_str).collect();
        let skipped = frames.len().saturating_sub(FRAMES_SHOWN).min(shared.saturating_sub(1));
        if frames.len() - skipped > FRAMES_SHOWN {
            frames.splice(skipped + FRAMES_SHOWN / 2..frames.len() - FRAMES_SHOWN / 2, ["..."]);
        }
        if skipped > 0 {
            frames.splice(..skipped, ["..."]);
        }
        if self.moving {
            frames.push("(moving)");
        }
        let place = if self.is_seen() { frames.join(" > ") } else { "no stack".into() };
        match self.state {
            Some(state) => format!("{place} ({state})"),
            None => place,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::GlobalRank;

    /// `text` has the samples between bars, and each sample's frames between spaces.
    fn seen(text: &str) -> Stack {
        Stack {
            samples: text.split('|').map(|it| it.split(' ').map(String::from).collect()).collect(),
            ..Stack::default()
        }
    }

    fn lines(stacks: &[Stack]) -> Vec<String> {
        let member = |(rank, stack)| Member { name: RankName::Global(GlobalRank(rank)), host: "n1", stack };
        Grouping::of(stacks.iter().enumerate().map(member)).lines(false)
    }

    #[test]
    fn the_smallest_group_comes_first() {
        let stacks = ["main halo MPI_Barrier", "main halo MPI_Barrier", "main save MPI_Recv", "main halo MPI_Barrier"];
        let expected = ["rank 2:       main > save > MPI_Recv", "ranks 0-1,3:  main > halo > MPI_Barrier"];
        assert_eq!(lines(&stacks.map(seen)), expected);
    }

    #[test]
    fn ranks_in_one_loop_are_in_one_place_wherever_each_was_caught() {
        let stacks =
            ["main poll usleep", "main poll MPI_Test", "main poll a|main poll", "main poll usleep|main poll MPI_Test"];
        let expected =
            ["ranks 0-3:  main > poll > (moving)", "These 4 ranks are all in the same place, so none stands out."];
        assert_eq!(lines(&stacks.map(seen)), expected);
    }

    #[test]
    fn a_rank_that_loops_in_a_function_is_apart_from_those_that_wait_in_it() {
        let stacks = ["main step MPI_Wait", "main step a|main step b", "main step MPI_Wait"];
        assert_eq!(
            lines(&stacks.map(seen)),
            ["rank 1:     main > step > (moving)", "ranks 0,2:  main > step > MPI_Wait"]
        );
    }

    #[test]
    fn a_rank_that_cannot_run_or_cannot_be_seen_stands_out() {
        let stopped = Stack { state: Some(Halt::Stopped), ..seen("main") };
        let stuck = Stack { state: Some(Halt::StuckInKernel), ..Stack::unknown(&"Too slow") };
        assert_eq!(
            lines(&[seen("main"), seen("main"), stopped, stuck]),
            [
                "rank 2:     main (stopped)",
                "rank 3:     no stack (stuck in the kernel)",
                "ranks 0-1:  main",
                "Too slow."
            ]
        );
    }

    #[test]
    fn ranks_are_not_said_to_be_in_one_place_if_too_little_was_seen() {
        assert_eq!(lines(&vec![Stack::unknown(&"No tool"); 2]), ["No stacks. No tool."]);
        let native = Stack { problem: Some("No py-spy".into()), ..seen("python") };
        assert_eq!(lines(&vec![native; 2]), ["ranks 0-1:  python", "No py-spy."]);
    }

    #[test]
    fn nor_are_they_if_a_rank_has_ended_or_other_threads_do_the_work() {
        let stack = seen("main MPI_Init");
        let members = [0, 2].map(|rank| Member { name: RankName::Global(GlobalRank(rank)), host: "n1", stack: &stack });
        let two_of_three = Grouping::of(members).out_of(Some(3)).lines(false);
        assert_eq!(two_of_three[1..], ["Only 2 of the node's 3 ranks were seen. The others may have ended."]);
        let joining = lines(&vec![seen("main std::thread::join"); 2]);
        assert!(joining.len() == 2 && joining[1].starts_with("A main thread is waiting"), "{joining:?}");
    }

    #[test]
    fn long_chains_keep_their_end_and_the_frames_at_which_they_part() {
        let stacks = ["a b c d e f g h i j", "a b c d x 1 2 3 4 5 6 7 8 9"].map(seen);
        let expected =
            ["rank 0:  ... > c > d > e > f > g > h > i > j", "rank 1:  ... > d > x > 1 > 2 > ... > 6 > 7 > 8 > 9"];
        assert_eq!(lines(&stacks), expected);
    }

    #[test]
    fn of_many_groups_the_smallest_and_the_largest_are_shown() {
        let stacks: Vec<_> = (0..60).map(|rank| seen(&format!("f{}", rank % 2 * rank))).collect();
        let lines = lines(&stacks);
        assert_eq!(lines.len(), GROUPS_SHOWN + 1);
        assert!(lines[0].starts_with("rank 1: "), "{lines:?}");
        assert_eq!(lines[7], "... and 23 ranks in 23 other places");
        assert_eq!(lines[8], "ranks 0,2,4,6,8,10,12,14,16,18,20,22,24,26,28,... (30 in all):  f0");
    }

    #[test]
    fn names_cannot_drive_a_terminal() {
        assert_eq!(lines(&[seen("a\x1b[2J\nb")]), ["rank 0:  a\u{fffd}[2J\u{fffd}b"]);
    }
}
