//! Claims, by which independent tasks share a node's GPUs. Under `--claim`, a task reserves free GPUs, or a part of
//! each, and waits if none is free.

use std::str::FromStr;

use super::GpuIndex;
use super::parse::deserialize_by_parsing;

/// The part of a GPU that one claim holds. `--claims-per-gpu N` divides each GPU and its cores into N equal parts, and
/// `number` says which this is. Under `--claim-memory`, `number` is the offset in MiB at which the part begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    pub gpu: GpuIndex,
    pub number: usize,
}

/// A GPU with a part that nobody holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vacancy {
    pub part: Part,
    /// How many of its other parts are held.
    pub holders: usize,
    /// Whether a process uses it without a claim.
    pub is_in_other_use: bool,
}

/// How much of each of its GPUs a claim takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GpuShare {
    /// One of so many equal parts.
    OneOf(usize),
    Mebibytes(usize),
}

impl GpuShare {
    /// Makes a share from the two numbers that a claim records in /dev/shm. `parts` is 0 for a claim by memory.
    pub(crate) fn new(parts: usize, mebibytes: usize) -> Self {
        if parts == 0 { Self::Mebibytes(mebibytes) } else { Self::OneOf(parts) }
    }

    pub(crate) fn parts(self) -> usize {
        if let Self::OneOf(parts) = self { parts } else { 0 }
    }

    pub(crate) fn mebibytes(self) -> usize {
        if let Self::Mebibytes(size) = self { size } else { 0 }
    }
}

/// A GPU's memory, in MiB.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    /// All that the driver lets programs have.
    pub total: usize,
    /// What would be free if every claim ended.
    pub without_claims: usize,
    /// What is neither in use nor promised.
    pub free: usize,
}

impl Room {
    pub(crate) fn all_free(total: usize) -> Self {
        Self { total, without_claims: total, free: total }
    }
}

/// The value of `--claim-memory`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemorySize {
    pub mebibytes: usize,
}

impl FromStr for MemorySize {
    type Err = String;

    /// The units are binary however they are spelt, as they are for `nvidia-smi` and Slurm.
    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
        let scale = match unit.to_ascii_uppercase().as_str() {
            "M" | "MB" | "MIB" => 1.0,
            "G" | "GB" | "GIB" => 1024.0,
            "T" | "TB" | "TIB" => 1024.0 * 1024.0,
            _ => f64::NAN,
        };
        let size = number
            .trim()
            .parse()
            .map(|number: f64| (number * scale).ceil())
            .ok()
            .filter(|size| (1.0..1e9).contains(size));
        size.map(|size| Self { mebibytes: size as usize })
            .ok_or_else(|| "expected a size with its unit, such as 512M or 20G".into())
    }
}

deserialize_by_parsing!(MemorySize);
