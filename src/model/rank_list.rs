//! A choice among a job's ranks: `0-7,64`, `last:8`, `local:0,4` or `local:4-`.

use std::str::FromStr;

use super::parse::deserialize_by_parsing;
use super::text::join;
use super::{GlobalRank, Id, IdSet, LocalRank, Rank, Size};

#[derive(Clone, Debug)]
pub(crate) enum RankList {
    Global(IdSet<GlobalRank>),
    /// So many at the end of the job.
    Last(usize),
    /// These on every node.
    Local(IdSet<LocalRank>),
}

/// Whether the job size that gpurun has is that of the whole job. In a preview it may be that of only a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JobExtent {
    Whole,
    /// The job that will be run may have more nodes.
    Part,
}

impl RankList {
    /// Whether the list names a rank that the job lacks. Under `JobExtent::Part` the real job may be larger, so this is
    /// true only if none of the listed ranks exists.
    pub(crate) fn goes_beyond(&self, rank: &Rank, extent: JobExtent) -> bool {
        let Some(size) = rank.size else { return false };
        match (self, extent) {
            (Self::Global(ranks), JobExtent::Whole) => ranks.last().is_some_and(|last| last.0 >= size),
            (Self::Global(ranks), JobExtent::Part) => ranks.first().is_some_and(|first| first.0 >= size),
            (Self::Last(count), JobExtent::Whole) => *count > size,
            (Self::Last(_), JobExtent::Part) => false,
            (Self::Local(ranks), _) => rank.is_one_node_job() && ranks.first().is_some_and(|first| first.0 >= size),
        }
    }

    /// `None` if that depends on a number which is not known.
    pub(crate) fn contains(&self, local: LocalRank, global: Option<GlobalRank>, size: Option<usize>) -> Option<bool> {
        Some(match self {
            Self::Global(ranks) => ranks.contains(global?),
            Self::Last(count) => global?.0 + count >= size?,
            Self::Local(ranks) => ranks.contains(local),
        })
    }
}

impl FromStr for RankList {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().split_once(':') {
            None => text.parse().map(Self::Global),
            Some(("last", count)) => count.parse().map(Size::<GlobalRank>::get).map(Self::Last),
            Some(("local", list)) => {
                let closed = |range: &str| {
                    if range.ends_with('-') { format!("{range}{}", LocalRank::LIMIT - 1) } else { range.into() }
                };
                join(list.split(',').map(closed), ",").parse().map(Self::Local)
            }
            Some(_) => Err("write ranks as 0-7,64, as last:8, or for each node as local:0,4 or local:4-".into()),
        }
    }
}

deserialize_by_parsing!(RankList);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{GlobalRank, LocalRank};

    #[test]
    fn each_form_chooses_its_ranks_of_two_nodes() {
        for (text, chosen) in [
            ("0-1,7", "0,1,7"),
            ("last:2", "8,9"),
            ("last:11", "0,1,2,3,4,5,6,7,8,9"),
            ("local:0,4", "0,4,5,9"),
            ("local:0,3-", "0,3,4,5,8,9"),
        ] {
            let list: RankList = text.parse().unwrap();
            let ranks =
                (0..10).filter(|&rank| list.contains(LocalRank(rank % 5), Some(GlobalRank(rank)), Some(10)).unwrap());
            assert_eq!(join(ranks, ","), chosen, "{text}");
        }
        for (text, cause) in
            [("last:0", "from 1"), ("first:2", "last:8"), ("local:-", "not a local rank"), ("4-", "not a rank")]
        {
            assert!(text.parse::<RankList>().unwrap_err().contains(cause), "{text}");
        }
    }
}
