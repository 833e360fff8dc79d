# Wraps the tree that packaging/build has laid out. That script defines the gpurun_* macros.
Name:    gpurun
Version: %{gpurun_version}
Release: 1
Summary: Launcher that places the ranks of GPU jobs
# The others are those of what the executables link, and THIRD-PARTY-LICENSES has their texts.
License: (MIT OR Apache-2.0) AND MIT AND ISC AND Zlib AND LGPL-2.1-or-later

# The executables are stripped already, and the man pages compressed.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none

%description
%{gpurun_summary}.

%install
cp -a %{gpurun_tree}/. %{buildroot}

%files
%dir /etc/gpurun
%dir /etc/gpurun/profiles
/usr/bin/gpurun
/usr/bin/gpurun-probe
/usr/share/gpurun
/usr/share/bash-completion/completions/gpurun
/usr/share/zsh/site-functions/_gpurun
/usr/share/fish/vendor_completions.d/gpurun.fish
%doc /usr/share/doc/gpurun
%doc /usr/share/man/man1/gpurun*.1.gz
