//! Debian's GROMACS and LAMMPS, which compute on CPUs, on a node whose GPUs are generated files.

use crate::support::needs::{self, require};
use crate::support::{Sandbox, assert_has};

/// A box of water, ready for ten steps.
pub(crate) fn with_gromacs_input() -> Sandbox {
    let sandbox = Sandbox::with_gpus();
    sandbox.write("md.mdp", "nsteps = 10\ndt = 0.001\nrlist = 0.8\nrcoulomb = 0.8\nrvdw = 0.8");
    sandbox.write(
        "topol.top",
        "#include \"oplsaa.ff/forcefield.itp\"\n#include \"oplsaa.ff/spc.itp\"\n[ system ]\nWater\n[ molecules ]\n",
    );
    sandbox.run("gmx solvate -cs spc216 -box 2.5 -o conf.gro -p topol.top; gmx grompp -f md.mdp -maxwarn 5").ok();
    sandbox
}

pub(crate) const MELT: &str = "lattice fcc 0.8442\nregion box block 0 6 0 6 0 6\ncreate_box 1 box\ncreate_atoms 1 box\nmass 1 1.0\n\
                    velocity all create 3.0 1\npair_style lj/cut 2.5\npair_coeff 1 1 1.0 1.0\nfix 1 all nve\nrun ${steps}\n";

#[test]
fn gromacs_runs_with_each_way_of_naming_threads() {
    require!(needs::two_cpus(), needs::programs("gmx"));
    let sandbox = with_gromacs_input();
    let run = |before: &str, arguments: &str| {
        let two_cpus = crate::support::our_cpus()[..2].iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        sandbox.run(&format!(
            "{before} taskset -c {two_cpus} gpurun --sysroot t --cores all -- gmx -nobackup mdrun {arguments}"
        ))
    };
    for (before, arguments, teams, each) in [
        ("", "-ntmpi 1 -ntomp 1", "1 MPI thread", "1 OpenMP thread"),
        ("", "-ntomp 1", "MPI thread", "1 OpenMP thread"),
        ("", "-nt 1", "1 MPI thread", "1 OpenMP thread"),
        ("", "-ntmpi 2", "2 MPI threads", "1 OpenMP thread"),
        ("", "-ntmpi 1", "1 MPI thread", "2 OpenMP threads"),
        ("", "-nt 2 -ntmpi 2", "2 MPI threads", "1 OpenMP thread"),
        ("OMP_NUM_THREADS=1", "-ntmpi 1", "1 MPI thread", "1 OpenMP thread"),
    ] {
        let ran = run(before, arguments);
        ran.ok();
        assert_has(&ran.err, &[teams, &format!("Using {each}"), "Performance:"]);
    }
    let stopped = run("OMP_NUM_THREADS=2", "-ntomp 1");
    assert_has(&stopped.err, &["[program-stops]", "have different values"]);
}

/// Debian builds it without the packages that take a number of threads as an argument.
#[test]
fn lammps_runs_with_each_way_of_naming_threads() {
    require!(needs::two_cpus(), needs::programs("lmp mpirun.openmpi"));
    let sandbox = Sandbox::with_gpus();
    sandbox.write("in.melt", MELT);
    let mpirun = "mpirun.openmpi --allow-run-as-root --oversubscribe -n";
    for (before, options, used) in [
        (format!("{mpirun} 2"), "--cores 1", "2 MPI tasks x 1 OpenMP threads"),
        (format!("{mpirun} 1"), "--cores 2", "1 MPI tasks x 2 OpenMP threads"),
        (format!("OMP_NUM_THREADS=1 {mpirun} 1"), "--cores 2", "1 MPI tasks x 1 OpenMP threads"),
        (format!("{mpirun} 1"), "--cores 1 -e OMP_NUM_THREADS=2", "1 MPI tasks x 2 OpenMP threads"),
    ] {
        let ran =
            sandbox.run(&format!("{before} gpurun --report --sysroot t {options} -- lmp -var steps 5 -in in.melt"));
        assert_has(ran.ok(), &[used]);
        assert_has(&ran.err, &["known-as=lammps"]);
    }
}
