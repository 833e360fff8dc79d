//! Prints a node as a vendor's library sees it. `gpurun` runs this, so that it need link no library itself.

#[cfg(feature = "hwloc")]
mod hwloc;
mod nvml;
mod runtime;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use gpurun::hardware::Vendor;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Prints a node as JSON, for gpurun of the same release.
#[derive(Parser)]
#[command(name = "gpurun-probe", version = env!("GPURUN_VERSION"))]
enum Source {
    /// The GPUs that NVIDIA's management library shows
    Nvml,
    /// The addresses of the cards on which that library shows a process computing
    InUse,
    /// Each card's memory errors, retired pages and throttling
    Health,
    /// For each line on standard input, the processes on each card and its load
    Watch,
    /// The devices that CUDA, HIP or Level Zero shows to a program in this environment
    Runtime {
        /// nvidia, amd or intel
        vendor: Vendor,
    },
    /// The whole node as hwloc has it
    Hwloc {
        /// A dump made by `lstopo FILE.xml`, or - for standard input [default: this node]
        dump: Option<PathBuf>,
    },
}

impl Source {
    fn answer(self) -> Result<()> {
        let failed = |why| format!("NVML failed: {why}");
        match self {
            Self::Nvml => print(&nvml::read().map_err(failed)?),
            Self::InUse => print(&nvml::cards_in_use().map_err(failed)?),
            Self::Health => print(&nvml::health().map_err(failed)?),
            Self::Watch => nvml::watch(std::io::stdin().lines().map_while(std::io::Result::ok), print),
            Self::Runtime { vendor } => runtime::answer(vendor),
            #[cfg(feature = "hwloc")]
            Self::Hwloc { dump } => print(&hwloc::read(dump.as_deref())?),
            #[cfg(not(feature = "hwloc"))]
            Self::Hwloc { .. } => Err("gpurun-probe was built without hwloc. Install a gpurun package, or \
                                       install hwloc's headers (Debian: libhwloc-dev, libudev-dev) and run \
                                       `cargo install --features hwloc`"
                .into()),
        }
    }
}

fn print(value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(value)?)?)
}

fn main() -> ExitCode {
    match Source::parse().answer() {
        Ok(()) => ExitCode::SUCCESS,
        Err(why) => {
            eprintln!("{why}");
            ExitCode::FAILURE
        }
    }
}
