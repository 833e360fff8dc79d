#%Module1.0
# For Environment Modules. It finds the installation from its own place, PREFIX/share/modulefiles/tcl/gpurun, also
# through a link.
module-whatis "Gives each rank its GPU, the cores, memory and NIC beside it, and the site's MPI settings"
proc ModulesHelp {} {
    puts stderr "srun gpurun -- ./program inputs\nSee `man gpurun`, and `gpurun plan` for a preview."
}

# `file normalize` follows every link but a path's last.
set prefix [file normalize [file dirname [file normalize $ModulesCurrentModulefile/x]]/../../../../..]
# The site's profiles lie beside the installation, so that every version finds them. One version may have its own too.
set sites [file join [file dirname $prefix] gpurun-profiles]
set own $prefix/etc/gpurun/profiles

prepend-path PATH $prefix/bin
# Without MANPATH, man finds these pages through PATH. Setting it then would hide the system's own.
if {[info exists env(MANPATH)] && $env(MANPATH) ne ""} {
    prepend-path MANPATH $prefix/share/man
}
foreach profiles [list $sites $own] {
    prepend-path GPURUN_PROFILE_PATH $profiles
    # The site's default. Without one, gpurun detects the site.
    if {[file exists $profiles/site.toml]} {
        setenv GPURUN_PROFILE site
    }
}
