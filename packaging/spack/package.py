"""A Spack recipe. Copy it to packages/gpurun in a repository of your own, and build with `spack dev-build gpurun@main`
in a checkout."""

import os

from spack_repo.builtin.build_systems import cargo
from spack_repo.builtin.build_systems.cargo import CargoPackage

from spack.package import *


class Gpurun(CargoPackage):
    """Gives each rank of a parallel job its GPU, the cores, memory and NIC beside it, and the site's MPI settings."""

    has_code = False

    license("MIT OR Apache-2.0")

    version("main")

    variant("hwloc", default=True, description="Read lstopo dumps, and let doctor ask hwloc")

    requires("platform=linux")

    depends_on("c", type="build")
    depends_on("rust@1.88:", type="build")
    depends_on("pkgconfig", type="build", when="+hwloc")
    depends_on("hwloc@2:", when="+hwloc")

    def setup_run_environment(self, env):
        # The site's profiles lie beside the installation, so that every version finds them.
        env.prepend_path("GPURUN_PROFILE_PATH", join_path(os.path.dirname(self.prefix), "gpurun-profiles"))
        env.prepend_path("GPURUN_PROFILE_PATH", join_path(self.prefix.etc, "gpurun", "profiles"))


class CargoBuilder(cargo.CargoBuilder):
    @property
    def build_args(self):
        return ["--locked"] + (["--features", "hwloc"] if self.spec.satisfies("+hwloc") else [])

    # Where a recipe has a builder of its own, Spack runs the builder's callbacks and not the package's.
    @run_after("install")
    def install_plugin_sources(self):
        with working_dir(self.build_directory):
            install_tree(join_path("packaging", "plugins"), join_path(self.prefix.share, "gpurun", "plugins"))

    @run_after("install")
    def install_man_pages_and_completions(self):
        with working_dir(self.build_directory):
            self.pkg.module.cargo("run", "--locked", *self.std_build_args, "--example", "generate", "--", self.prefix)

    @run_after("install")
    def install_manual(self):
        manual = join_path(self.prefix.share, "doc", "gpurun")
        with working_dir(self.build_directory):
            install_tree("docs", join_path(manual, "docs"))
            # The files that the manual links to keep their places beside it.
            for path in ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE-*", "packaging/plugins/README.md"]:
                directory = join_path(manual, os.path.dirname(path))
                mkdirp(directory)
                install(path, directory)
