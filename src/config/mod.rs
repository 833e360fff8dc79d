//! Profiles, sets and the command line, resolved into one configuration for all ranks. Nothing here does I/O.

mod as_default;
pub(crate) mod changes;
pub(crate) mod condition;
pub(crate) mod conflicts;
pub(crate) mod cray_mpich;
pub(crate) mod limit;
pub(crate) mod maps;
pub(crate) mod options;
pub(crate) mod placement;
pub(crate) mod profile;
mod program;
mod requests;
pub(crate) mod resolve;
pub(crate) mod rule;
pub(crate) mod template;
pub(crate) mod tool;
pub(crate) mod vendor;
pub(crate) mod watch;
pub(crate) mod workers;
