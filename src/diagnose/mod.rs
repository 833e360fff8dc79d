//! The commands that find out what is wrong with a node, a profile or a job.

pub(crate) mod audit;
pub(crate) mod claims;
mod defects;
pub(crate) mod doctor;
pub(crate) mod explain;
mod finding;
pub(crate) mod logs;
pub(crate) mod profile_check;
pub(crate) mod ranks;
mod running;
mod stacks;
pub(crate) mod watch;
pub(crate) mod watcher;
pub(crate) mod whereabouts;
