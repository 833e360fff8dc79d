//! The devices that a vendor's runtime shows to this process. The library is loaded at run time, so the build needs no toolkit.
//!
//! The runtime is started, but no context is made, and nothing is allocated or run on a GPU.

#![expect(unsafe_code, reason = "it calls C libraries")]

mod cuda_like;
mod level_zero;

use gpurun::hardware::{RuntimeAnswer, Vendor};
use libloading::Library;
use nix::sys::resource::{Resource, setrlimit};

use crate::Result;

/// Prints the answer on a line of its own, after whatever the runtime has printed, and ends this process.
pub(crate) fn answer(vendor: Vendor) -> ! {
    // A runtime that crashes must not leave a core file for each rank and node.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    let answer = ask(vendor);
    println!();
    let status = i32::from(crate::print(&answer).is_err());
    // SAFETY: `_exit` has no conditions. Unlike `exit`, it skips the runtime's teardown, which can wait for the GPU.
    unsafe { nix::libc::_exit(status) }
}

fn ask(vendor: Vendor) -> RuntimeAnswer {
    let names: &[&str] = match vendor {
        Vendor::Nvidia => &["libcuda.so.1"],
        // The name without a version comes first, so that a loaded module's ROCm wins over a newer one of the system's.
        Vendor::Amd => &["libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"],
        Vendor::Intel => &["libze_loader.so.1"],
    };
    let runtime = match Runtime::load(names) {
        Ok(runtime) => runtime,
        Err(why) => return RuntimeAnswer::Absent(why),
    };
    let devices = match vendor {
        Vendor::Nvidia => cuda_like::cuda(&runtime),
        Vendor::Amd => cuda_like::hip(&runtime),
        Vendor::Intel => level_zero::devices(&runtime),
    };
    match devices {
        Ok(devices) => RuntimeAnswer::Devices(devices),
        Err(why) => RuntimeAnswer::Failed(why.to_string()),
    }
}

/// A library that stays loaded for as long as this process lives.
struct Runtime(&'static Library);

impl Runtime {
    /// The first of `names` that loads, or the loader's most telling complaint.
    fn load(names: &[&str]) -> std::result::Result<Self, String> {
        let mut complaint = None;
        for name in names {
            // SAFETY: this runs the library's initialisers, as any program that links it does.
            match unsafe { Library::new(name) } {
                Ok(library) => return Ok(Self(Box::leak(Box::new(library)))),
                Err(why) if why.to_string().starts_with(&format!("{name}: cannot open")) => {}
                Err(why) => complaint = complaint.or(Some(why.to_string())),
            }
        }
        Err(complaint.unwrap_or_else(|| format!("{} is not on the library path", names[0])))
    }

    /// # Safety
    ///
    /// `F` must be the type that the vendor's header gives the function.
    unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        Ok(*unsafe { self.0.get::<F>(name.as_bytes()) }?)
    }
}
