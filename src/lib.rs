//! gpurun gives each rank of a parallel job its GPU, the cores, memory and NIC beside it, and the site's MPI
//! settings, then becomes the program. docs/architecture.md tells how the modules fit together.
//!
//! The supported interface is the command line. This library exists for the package's own executables.

mod cli;
mod commands;
mod decision;
mod directory;
mod environment;
mod error;
mod gpu;
mod grant;
mod helper;
mod hosts;
mod ids;
mod launch;
mod launcher;
mod machine;
mod memory;
mod node;
mod options;
mod output;
mod plan;
mod process;
mod profile;
mod program;
mod reading;
mod recipe;
mod report;
mod sighting;
mod sys;
mod text;
mod variables;
mod voice;
mod warning;

#[cfg(test)]
#[path = "../tests/unit/scenarios/mod.rs"]
mod scenarios;
#[cfg(test)]
#[path = "../tests/unit/testing/mod.rs"]
mod testing;

use std::ffi::OsString;

use crate::cli::Invocation;
use crate::error::Error;
use crate::launcher::Overrides;

/// The values that `gpurun-probe` hands to `gpurun`. They change with the release.
#[doc(hidden)]
pub mod hardware {
    pub use crate::gpu::{Gpu, GpuKind, Vendor};
    pub use crate::ids::{Cpu, CpuSet, NumaId};
    pub use crate::node::pci::{PciAddress, is_apu, is_gpu_class};
    pub use crate::node::{Attachment, Fabric, Nic, Node, Numa};
}

/// The definition of the command line, for generating man pages and completions.
pub fn command() -> clap::Command {
    <cli::Cli as clap::CommandFactory>::command()
}

/// Runs gpurun with the given command line and returns its exit status. A launch that succeeds does not return.
pub fn main(words: Vec<OsString>) -> u8 {
    let as_rank = |result: error::Result<()>, overrides: &Overrides| {
        result.inspect_err(|it| voice::fail_as_rank(it, overrides)).map(|()| 0)
    };
    let result = match cli::parse(words) {
        Ok(Invocation::Launch(launch)) => as_rank(launch::run(&launch), &launch.overrides),
        Ok(Invocation::Bare(command)) => as_rank(launch::run_bare(&command), &Overrides::default()),
        Ok(Invocation::Command(command)) => command.run().inspect_err(voice::fail),
        Err(help) if !help.use_stderr() => return help.print().map_or(error::OWN_ERROR, |()| 0),
        Err(usage) => as_rank(Err(Error::from(usage)), &Overrides::default()),
    };
    result.unwrap_or_else(|error| error.exit_status())
}
