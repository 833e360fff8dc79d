//! Runs tests/real-gpu wherever there is an NVIDIA GPU.

use crate::support::needs::{self, require};
use crate::support::{GPURUN, run};

#[test]
fn on_a_real_nvidia_gpu() {
    if !std::path::Path::new("/dev/nvidiactl").exists() {
        return needs::skip("an NVIDIA GPU");
    }
    require!(needs::time());
    run(&format!("\"$REPOSITORY/tests/real-gpu\" \"$(dirname '{GPURUN}')\"")).ok();
}
