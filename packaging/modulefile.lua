-- For Lmod. It finds the installation from its own place, PREFIX/share/modulefiles/lua/gpurun, also through a link.
whatis("Gives each rank its GPU, the cores, memory and NIC beside it, and the site's MPI settings")
help("srun gpurun -- ./program inputs\nSee `man gpurun`, and `gpurun plan` for a preview.")

local prefix = require("posix").realpath(myFileName()):match("^(.*)/share/modulefiles/")
-- The site's profiles lie beside the installation, so that every version finds them. One version may have its own too.
local sites = pathJoin(prefix:match("^(.*)/") .. "/", "gpurun-profiles")
local own = pathJoin(prefix, "etc/gpurun/profiles")

prepend_path("PATH", pathJoin(prefix, "bin"))
-- Without MANPATH, man finds these pages through PATH. Setting it then would hide the system's own.
if (os.getenv("MANPATH") or "") ~= "" then
    prepend_path("MANPATH", pathJoin(prefix, "share/man"))
end
for _, profiles in ipairs({ sites, own }) do
    prepend_path("GPURUN_PROFILE_PATH", profiles)
    -- The site's default. Without one, gpurun detects the site.
    if isFile(pathJoin(profiles, "site.toml")) then
        setenv("GPURUN_PROFILE", "site")
    end
end
