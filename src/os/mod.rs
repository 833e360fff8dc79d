//! The system calls: every `unsafe` block, the kernel's files under a replaceable root, and child processes with time
//! limits.

pub(crate) mod child;
pub(crate) mod detach;
pub(crate) mod directory;
pub(crate) mod file;
pub(crate) mod limit;
pub(crate) mod process;
pub(crate) mod socket;
pub(crate) mod sys;
pub(crate) mod sysroot;
pub(crate) mod text;
pub(crate) mod trace;
pub(crate) mod wait;
