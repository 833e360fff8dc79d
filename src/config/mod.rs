//! Resolves the site's profile, its sets and the command line into one `Config` for all ranks, and makes each rank's
//! `Request` from that. A set is a named group of settings in a profile, which `--with` or a condition turns on.
//! Nothing here does I/O.

pub(crate) mod changes;
pub(crate) mod condition;
pub(crate) mod conflicts;
pub(crate) mod cray_mpich;
pub(crate) mod intent;
pub(crate) mod limit;
pub(crate) mod maps;
pub(crate) mod options;
pub(crate) mod profile;
pub(crate) mod requests;
pub(crate) mod resolve;
pub(crate) mod rule;
mod settings;
pub(crate) mod template;
pub(crate) mod tool;
pub(crate) mod vendor;
