//! gpurun gives each rank of a parallel job its GPU, the cores, memory and NIC beside it, and the site's MPI
//! settings, then becomes the program. docs/contributors/architecture.md tells how the modules fit together.
//!
//! The supported interface is the command line. This library exists for the package's own executables.

mod cli;
mod config;
mod diagnose;
mod discover;
mod launcher;
mod model;
mod os;
mod peers;
mod pipeline;
mod plan;
mod program;
mod render;
mod report;
#[cfg(test)]
mod scenarios;
mod site;
#[cfg(test)]
mod testing;
mod trials;

use std::ffi::OsString;

/// The values that `gpurun-probe` hands to `gpurun`.
#[doc(hidden)]
pub mod hardware {
    pub use crate::model::pci::{PciAddress, is_apu, is_connectx_7, is_gpu_class, is_intel_integrated};
    pub use crate::model::{
        Attachment, CardHealth, CardUse, Cpu, CpuSet, Fabric, Gpu, GpuKind, GpuMemory, Hardware, Nic, Numa, NumaId,
        RuntimeAnswer, RuntimeDevice, Vendor,
    };
}

/// The definition of the command line, for generating man pages and completions.
pub fn command() -> clap::Command {
    cli::definition()
}

/// Runs gpurun with the given command line and returns its exit status. A launch that succeeds does not return.
pub fn main(words: Vec<OsString>) -> u8 {
    cli::run(words)
}
