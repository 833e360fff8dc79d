//! Claims, by which independent tasks share a node's GPUs.

use super::GpuIndex;

/// One of the equal parts of a GPU, and of its cores, that `--claims-per-gpu` makes.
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
