//! The first failure as `explain` prints it.

use serde::Serialize;

use super::failure::{Failure, Source};
use super::nodes::Nodes;
use super::stall::StallStacks;
use crate::model::text::{count, printable};
use crate::model::{GlobalRank, IdSet};
use crate::report::exclude;

#[derive(Serialize)]
pub(in crate::diagnose::explain) struct FirstFailure {
    file: String,
    line: usize,
    quotation: String,
    rank: Option<GlobalRank>,
    host: Option<String>,
    /// The same rank's lines before it and after it. Of a traceback, `before` is the last frame. Of a stall,
    /// `after` has the stacks.
    before: Vec<String>,
    after: Vec<String>,
    /// How many ranks print it. Where the log does not tell its ranks apart, how many lines do.
    ranks: usize,
    /// The host, if all of the ranks' own failures are there and the log names others too.
    exclude: Vec<String>,
    #[serde(skip)]
    repeaters: IdSet<GlobalRank>,
    #[serde(skip)]
    nodes: usize,
    #[serde(skip)]
    is_node_failure: bool,
    #[serde(skip)]
    is_launchers: bool,
}

impl FirstFailure {
    pub(super) fn new(failure: &Failure<'_>, nodes: &Nodes, stacks: &StallStacks) -> Self {
        let is_node_failure = ["NODE FAILURE", "Node failure on"].iter().any(|it| failure.quotation.contains(it));
        let (rank, host) = if is_node_failure {
            (None, nodes.first_lost())
        } else if failure.is_of_whole_job() || failure.is_stall() {
            (None, None)
        } else {
            nodes.locate(&failure.source)
        };
        let repeaters: IdSet<_> = failure.repeaters.iter().filter_map(|it| nodes.rank(it)).collect();
        let shows_rank =
            |it: &Source| it.labels.worker.is_some() || nodes.rank(it) == it.labels.task.or(it.stated_rank);
        let are_told_apart = !repeaters.is_empty() && failure.repeaters.iter().all(shows_rank);
        // No node is excluded if only rank 0 reports the error, because many programs print errors from rank 0 alone.
        let is_rank_0_alone = failure.sources.iter().all(|it| nodes.locate(it).0 == Some(GlobalRank(0)));
        let has_all = |host| {
            nodes.name(host) != "localhost" && failure.sources.iter().all(|source| nodes.is_surely_on(source, host))
        };
        // Nor is one whose ranks have only lost their peers.
        let is_one_of_many =
            host.is_some_and(has_all) && nodes.count() > 1 && !is_rank_0_alone && !failure.reading.may_follow;
        let host = host.map(|host| nodes.name(host).to_owned());
        let [before, mut after] = failure.context.clone();
        if failure.is_stall() {
            after = stacks.lines();
        }
        Self {
            file: failure.at.file.to_string_lossy().into(),
            line: failure.at.line,
            quotation: failure.quotation.clone(),
            ranks: if are_told_apart { repeaters.len() } else { failure.lines },
            repeaters: if are_told_apart { repeaters } else { IdSet::default() },
            exclude: if is_one_of_many || is_node_failure { Vec::from_iter(host.clone()) } else { Vec::new() },
            nodes: nodes.count(),
            is_node_failure,
            is_launchers: failure.reading.is_launchers,
            rank,
            host,
            before,
            after,
        }
    }

    pub(in crate::diagnose::explain) fn render(&self) -> String {
        let Self { file, line, quotation, repeaters, .. } = self;
        let who = match (self.rank, &self.host) {
            (Some(rank), Some(host)) => format!(", from rank {rank} on {host}"),
            (Some(rank), None) => format!(", from rank {rank}"),
            (None, Some(host)) => format!(", on {host}"),
            (None, None) => String::new(),
        };
        let indented = |line: &String| format!("    {line}");
        let mut lines = vec![format!("First failure: {file}:{line}{who}")];
        lines.extend(self.before.iter().map(indented));
        lines.push(format!("  > {quotation}"));
        lines.extend(self.after.iter().map(indented));
        lines.extend(match (self.ranks, repeaters.len()) {
            (0 | 1, 0) => None,
            _ if quotation.contains(super::STALLED) => None,
            (times, 0) => Some(format!("  It is printed {times} times; the log does not say by which ranks.")),
            (_, 1) if self.is_launchers => None,
            (_, 1) => Some("  No other rank prints it.".into()),
            (ranks, _) => Some(format!("  {} print it: {:.200}.", count(ranks, "rank"), repeaters.to_string())),
        });
        let mut text: String = lines.iter().map(|line| printable(&line.replace('\t', " ")) + "\n").collect();
        if let [host] = &self.exclude[..]
            && self.is_node_failure
        {
            text += &format!(
                "{host} is the first node that the log reports as lost. To resubmit without it:\n{}",
                exclude::options([host.as_str()])
            );
        } else if let [host] = &self.exclude[..] {
            text += &format!(
                "Of the {} that the log names, only {host} failed first. If the message above is not about your \
                 program or its input, that node may be faulty. To resubmit without it:\n{}",
                count(self.nodes, "node"),
                exclude::options([host.as_str()])
            );
        }
        text
    }
}
