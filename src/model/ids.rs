//! The numbers that name things on a node, each a type of its own.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The number of a CPU, a GPU, a rank or the like.
pub trait Id: Copy + Ord + fmt::Display {
    /// What the number names, for messages.
    const NOUN: &'static str;
    /// Numbers from here on are refused, which bounds the memory that any input can claim.
    const LIMIT: usize;
    fn new(number: usize) -> Self;
    fn get(self) -> usize;
}

macro_rules! id {
    ($($(#[$doc:meta])* $name:ident, $noun:literal, $limit:expr;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(derive_more::Display)]
        #[serde(try_from = "usize")]
        #[allow(unreachable_pub, reason = "`hardware` exports some of the ids")]
        pub struct $name(pub usize);

        impl Id for $name {
            const NOUN: &'static str = $noun;
            const LIMIT: usize = $limit;
            fn new(number: usize) -> Self {
                Self(number)
            }
            fn get(self) -> usize {
                self.0
            }
        }

        impl TryFrom<usize> for $name {
            type Error = String;
            fn try_from(number: usize) -> Result<Self, String> {
                checked(number)
            }
        }

        impl FromStr for $name {
            type Err = String;
            fn from_str(text: &str) -> Result<Self, String> {
                parse_id(text)
            }
        }
    )+};
}

id! {
    /// A hardware thread, as the kernel numbers it.
    Cpu, "CPU", 1 << 14;
    /// A NUMA node, as the kernel numbers it.
    NumaId, "NUMA node", 1 << 10;
    /// A NUMA node, numbered among those that have cores in the planner's pool. The pool is the set of cores that is
    /// divided among a node's ranks.
    Domain, "NUMA domain", 1 << 10;
    /// A core of a pool. Where ranks outnumber the cores, each core has a slot for each rank that shares it.
    Slot, "core", 1 << 15;
    /// A GPU's place among all of the node's GPUs of its vendor, in their runtime's order, whatever this process can see.
    GpuIndex, "GPU", 1 << 10;
    /// The number by which all claims on a node name a GPU.
    ClaimKey, "GPU", 1 << 16;
    /// A GPU's place in a list that a runtime shows to a program.
    Ordinal, "device", 1 << 10;
    /// The minor number in the name of a GPU's device file.
    Minor, "device minor", 1 << 20;
    /// A rank's number on its node.
    LocalRank, "local rank", 1 << 12;
    /// A rank's number in the job.
    GlobalRank, "rank", 1 << 24;
}

pub(super) fn checked<T: Id>(number: usize) -> Result<T, String> {
    if number < T::LIMIT {
        return Ok(T::new(number));
    }
    Err(format!("{} {number} is past the limit; the highest is {}", T::NOUN, T::LIMIT - 1))
}

pub(super) fn parse_id<T: Id>(text: &str) -> Result<T, String> {
    let text = text.trim();
    checked(text.parse().map_err(|_| format!("{text:?} is not a {} number from 0 to {}", T::NOUN, T::LIMIT - 1))?)
}
