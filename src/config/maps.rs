//! `--gpu-map` and `--cpu-map`: tables with an entry for each local rank.

use std::fmt;
use std::str::FromStr;

use crate::model::parse::deserialize_by_parsing;
use crate::model::{CpuSet, GpuIndex, GpuSet, Id, LocalRank};

fn table<T, E: fmt::Display>(
    text: &str,
    separator: char,
    entry: impl Fn(&str) -> Result<T, E>,
) -> Result<Vec<T>, String> {
    if text.split(separator).count() > LocalRank::LIMIT {
        return Err(format!("a table has at most {} entries", LocalRank::LIMIT));
    }
    let read = |(rank, text)| entry(text).map_err(|why| format!("the entry for local rank {rank}: {why}"));
    text.split(separator).enumerate().map(read).collect()
}

/// A CPU rank's entry is empty.
#[derive(Clone, Debug)]
pub(crate) struct GpuMap(pub Vec<Vec<GpuIndex>>);

impl FromStr for GpuMap {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let entry = |entry: &str| {
            if entry.trim() == "none" {
                return Ok(Vec::new());
            }
            let gpus = entry.split('+').map(str::parse).collect::<Result<Vec<GpuIndex>, _>>()?;
            let distinct = gpus.iter().copied().collect::<GpuSet>().len() == gpus.len();
            if distinct { Ok(gpus) } else { Err("it names a GPU twice".to_owned()) }
        };
        table(text, ',', entry).map(Self)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct CpuMap(pub Vec<CpuSet>);

impl FromStr for CpuMap {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let entry =
            |entry: &str| Some(entry.parse::<CpuSet>()?).filter(|it| !it.is_empty()).ok_or("it is empty".to_owned());
        table(text, ':', entry).map(Self)
    }
}

deserialize_by_parsing!(GpuMap, CpuMap);
