-- For Lmod. It finds the installation from its own place, PREFIX/share/modulefiles/lua/gpurun, also through a link.
whatis("Gives each rank its GPU, the cores, memory and NIC beside it, and the site's MPI settings")
help("srun gpurun -- ./program inputs\nSee `man gpurun`, and `gpurun plan` for a preview.")

local prefix = require("posix").realpath(myFileName()):match("^(.*)/share/modulefiles/")
local profiles = pathJoin(prefix, "etc/gpurun/profiles")

prepend_path("PATH", pathJoin(prefix, "bin"))
prepend_path("MANPATH", pathJoin(prefix, "share/man"))
prepend_path("GPURUN_PROFILE_PATH", profiles)
-- The site's default. Without one, gpurun detects the site.
if isFile(pathJoin(profiles, "site.toml")) then
    setenv("GPURUN_PROFILE", "site")
end
