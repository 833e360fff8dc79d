//! Building small real programs. Rust links with `cc`, so it is always there.

use super::Sandbox;

impl Sandbox {
    /// Builds `name` from tests/programs with `compiler`, which may carry flags.
    pub(crate) fn build(&self, compiler: &str, source: &str, name: &str) -> &Self {
        self.run(&format!("{compiler} -O1 \"$REPOSITORY/tests/programs/{source}.c\" -o {name}")).ok();
        self
    }

    /// Copies in the static build that GPURUN_TEST_STATIC names, or else the one under test.
    pub(crate) fn copy_gpurun(&self) -> &Self {
        let executable = std::env::var("GPURUN_TEST_STATIC").unwrap_or_else(|_| super::GPURUN.into());
        self.run(&format!("strip '{executable}' -o gpurun")).ok();
        self
    }

    /// Copies in `wait-until` and `helpers`, for a twin, which has a PATH of its own.
    pub(crate) fn copy_tools(&self) -> &Self {
        self.run(&format!("cp '{}'/* .", super::TOOLS)).ok();
        self
    }

    /// An empty `lib/libNAME.so` that links `libraries`.
    pub(crate) fn library(&self, name: &str, libraries: &[&str]) -> &Self {
        self.link(&format!("-shared -fPIC -o lib/lib{name}.so"), "int unused;", libraries)
    }

    /// A program that links `libraries` and leaves the file `ran` behind if it ever runs.
    pub(crate) fn program(&self, name: &str, libraries: &[&str]) -> &Self {
        let source = "#include <stdio.h>\nint main(void) { return !fopen(\"ran\", \"w\"); }";
        self.link(&format!("-o {name}"), source, libraries)
    }

    fn link(&self, output: &str, source: &str, libraries: &[&str]) -> &Self {
        self.write("source.c", source);
        self.run(&format!("mkdir -p lib; cc source.c {output} {}", linking(libraries))).ok();
        self
    }
}

/// The flags that link `libraries` from `lib`, used or not.
pub(crate) fn linking(libraries: &[&str]) -> String {
    let names = super::spaced(libraries.iter().map(|name| format!("-l{name}")));
    format!("-Llib -Wl,--no-as-needed,-rpath,$PWD/lib {names}")
}
