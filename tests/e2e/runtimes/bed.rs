//! A vendor's real runtime over a mock kernel driver, on a generated node.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::nodes::Node;
use crate::support::{GPURUN, REPOSITORY, Ran, Sandbox, TOOLS, needs};

#[derive(Clone, Copy)]
pub(crate) struct Runtime {
    /// As tests/testbed/runtimes/install knows it.
    pub name: &'static str,
    /// The witness's word for the library that programs call.
    pub api: &'static str,
    driver: &'static str,
    is_from_conda: bool,
}

pub(crate) const ROCM_5: Runtime = Runtime { name: "rocm-5", api: "hip", driver: "kfd", is_from_conda: false };
pub(crate) const ROCM_6: Runtime = Runtime { name: "rocm-6", is_from_conda: true, ..ROCM_5 };
pub(crate) const CUDA_535: Runtime = Runtime { name: "cuda-535", api: "cuda", driver: "nvidia", is_from_conda: false };
pub(crate) const CUDA_595: Runtime = Runtime { name: "cuda-595", is_from_conda: true, ..CUDA_535 };
pub(crate) const ZE_22: Runtime = Runtime { name: "ze-22", api: "ze", driver: "i915", is_from_conda: false };

fn folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("runtimes")
}

impl Runtime {
    /// Installs it if that has not been done. For [`needs::require`].
    pub(crate) fn is_ready(self) -> bool {
        if !needs::downloads() {
            return false;
        }
        if self.is_from_conda && !needs::is_installed("micromamba") {
            needs::skip("micromamba");
            return false;
        }
        // With the test's own environment, which tells apt and micromamba where their packages are.
        let ran =
            Ran::of(Command::new(format!("{REPOSITORY}/tests/testbed/runtimes/install")).arg(folder()).arg(self.name));
        needs::that(ran.status == Some(0), &format!("{}, which could not be installed: {}", self.name, ran.err))
            && needs::that(crate::support::our_cpus().starts_with(&[0, 1]), "CPUs 0 and 1")
    }

    /// The version of NVIDIA's driver that its libraries insist on.
    fn driver_version(self) -> Option<String> {
        let files = folder().join(self.name).join("lib").read_dir().ok()?.flatten();
        let mut versions =
            files.filter_map(|it| Some(it.file_name().to_str()?.strip_prefix("libcuda.so.")?.to_owned()));
        versions.find(|version| version.contains('.'))
    }
}

pub(crate) struct Bed {
    pub sandbox: Sandbox,
    pub runtime: Runtime,
    pub node: Node,
    variables: Vec<(&'static str, String)>,
}

impl Bed {
    /// `build` writes the node's tree at the path that it is given.
    pub(crate) fn new(runtime: Runtime, build: impl FnOnce(PathBuf) -> Node) -> Self {
        let sandbox = Sandbox::new();
        let node = build(sandbox.path("t"));
        let text = |path: PathBuf| path.display().to_string();
        let mock = text(folder().join(format!("mock-{}.so", runtime.driver)));
        // gpurun starts the probe beside it without LD_PRELOAD, so this one gets a probe that puts the mock back.
        sandbox.script("bin/gpurun-probe", &format!(r#"LD_PRELOAD='{mock}' exec '{GPURUN}-probe' "$@""#));
        // Thousands of launches go faster with the build that is shipped.
        sandbox.copy_gpurun().run("mv gpurun bin/").ok();
        let path =
            [text(sandbox.path("bin")), text(folder().join("bin")), TOOLS.into(), std::env::var("PATH").unwrap()];
        let variables = vec![
            ("PATH", path.join(":")),
            ("LD_PRELOAD", mock),
            ("LD_LIBRARY_PATH", text(folder().join(runtime.name).join("lib"))),
            ("GPURUN_SYSROOT", text(sandbox.path("t"))),
            ("MOCK_ROOT", text(sandbox.path("t"))),
            ("MOCK_VERSION", runtime.driver_version().unwrap_or_default()),
            // Textures would need a real card's tiling tables.
            ("HSA_DISABLE_IMAGE", "1".into()),
        ];
        Self { sandbox, runtime, node, variables }
    }

    /// Runs `words` with the runtime in reach, and with `env`.
    pub(crate) fn call(&self, env: &[(&str, String)], words: &[&str]) -> Ran {
        let mut command = self.sandbox.command("timeout");
        command
            .args(["-k", "5", "100"])
            .args(words)
            .envs(self.variables.iter().chain(env).map(|(name, value)| (name, value)));
        self.sandbox.finish(&mut command)
    }

    /// Runs lines of bash likewise.
    pub(crate) fn run(&self, lines: &str) -> Ran {
        self.call(&[], &["bash", "-ec", lines])
    }
}
