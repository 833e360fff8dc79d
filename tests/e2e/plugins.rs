//! The plugins of `packaging/plugins`, under a real two-node Slurm that is new enough for them, and a real Flux.

use crate::launchers::{SLURM, run_lines};
use crate::support::needs::{self, require};
use crate::support::{GPURUN, Sandbox, assert_has, records, spaced};

const COMPILE: &str = "cc -Wall -Wextra -Werror -shared -fPIC";

/// The variables that say which newer Debian the testbeds use, and where it is kept.
pub(crate) fn choice_of_debian() -> String {
    let chosen =
        ["TWIN_SUITE", "TWIN_TREE"].map(|name| format!("{name}='{}'", std::env::var(name).unwrap_or_default()));
    format!("{} TWIN_CACHE='{}/twin-kernel'", chosen.join(" "), env!("CARGO_TARGET_TMPDIR"))
}

/// Runs a command in that Debian, or prints where it is.
fn newer_debian() -> String {
    format!(r#"{} "$REPOSITORY/tests/testbed/newer-debian""#, choice_of_debian())
}

/// Builds `gpurun.so` against that Debian's Slurm.
pub(crate) fn build_for_slurm(sandbox: &Sandbox) {
    // Only Slurm's headers are to come from there, and they must come before any that this machine has.
    let headers = format!(r#"mkdir -p include; ln -sfn "$({})/usr/include/slurm" include/slurm"#, newer_debian());
    sandbox
        .run(&format!(r#"{headers}; {COMPILE} -Iinclude "$REPOSITORY/packaging/plugins/slurm.c" -o gpurun.so"#))
        .quiet();
}

/// Which launcher's ranks gpurun placed, and their GPU lists.
const W: &str = "./witness GPURUN_MY_LAUNCHER CUDA_VISIBLE_DEVICES";

fn seen(output: &str) -> String {
    let mut ranks: Vec<_> = records(output, "witness ")
        .iter()
        .map(|it| format!("{}:{}", it.get("GPURUN_MY_LAUNCHER").unwrap_or(&"-"), it["CUDA_VISIBLE_DEVICES"]))
        .collect();
    ranks.sort();
    spaced(ranks)
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with_gpus();
    sandbox.build("cc -static", "witness", "witness").write("broken.toml", "placment = 1");
    sandbox.script("own", &format!("gpurun -q -- {W}"));
    sandbox
}

#[test]
fn under_slurm() {
    require!(needs::downloads(), needs::root(), needs::two_cpus(), needs::programs("debootstrap unshare"));
    let sandbox = sandbox();
    build_for_slurm(&sandbox);
    // Where its ranks end at once, Open MPI 5.0.7's mpirun hangs in about one run of 35, with or without gpurun.
    sandbox.script("linger", r#""$@" && sleep 1"#);
    let srun = "srun -N1 -n2 --gres=gpu:4";
    let batch = |options: &str, line: &str| format!("sbatch -Q -W -o out {options} --wrap \"{line}\"; cat out");
    let placed = "slurm:0,1,2,3 slurm:0,1,2,3";
    let untouched = "-:0,1,2,3 -:0,1,2,3";
    let run = |settings: &str, cases: &[(String, &str)]| {
        sandbox.write("plugstack.conf", format!("optional {} {settings}", sandbox.path("gpurun.so").display()));
        let more = "MORE_SETTINGS=\"PlugStackConfig=$PWD/plugstack.conf\nLaunchParameters=use_interactive_step\"";
        let lines: Vec<_> = cases.iter().map(|(line, _)| line.as_str()).collect();
        let outputs = run_lines(&sandbox, &format!("{more} {} {SLURM}", newer_debian()), &lines);
        for ((line, expected), output) in cases.iter().zip(&outputs) {
            assert_eq!(seen(output), *expected, "{line}\n{output}");
        }
        outputs
    };

    let outputs = run(
        &format!("path={GPURUN} --silence=gpu-far"),
        &[
            (format!("GPURUN_PROFILE=broken.toml {srun} {W}"), untouched),
            (format!("! {srun} --gpurun=of {W}"), ""),
            (format!("{srun} {W}"), placed),
            (format!("{srun} {}", &W[2..]), placed),
            (format!("{srun} --gpurun=off {W}"), untouched),
            (format!("{srun} --gpurun=\"--visible own --gpu-map '3,1'\" {W}"), "slurm:1 slurm:3"),
            (format!("{srun} ./own"), "slurm:0 slurm:2"),
            (format!("{srun} --gpurun=off ./own"), "slurm:0 slurm:2"),
            (format!("{srun} --bcast=$PWD/t/ {W}"), untouched),
            (format!("{srun} --chdir=t --bcast $PWD/{W}"), untouched),
            (format!("{srun} --bcast=$PWD/copy {W}"), placed),
            (format!("echo '0-1 {W}' >programs; {srun} --multi-prog programs"), placed),
            (batch("-N1 -n2 --gres=gpu:4", &format!("{W}; srun {W}")), "-:0,1,2,3 slurm:0,1,2,3 slurm:0,1,2,3"),
            (batch("-N1 -n2 --gres=gpu:4 --gpurun=off", &format!("srun {W}")), untouched),
            // Open MPI 5 crashes in a job that has only the loopback interface.
            ("ip link add v0 type veth peer name v1 && ip addr add 10.9.9.1/24 dev v0 && ip link set v0 up".into(), ""),
            (
                batch("-N2 --ntasks-per-node=2 --gres=gpu:4", &format!("mpirun ./linger {W}")),
                &format!("{untouched} {untouched}"),
            ),
            (
                batch("-N2 --ntasks-per-node=2 --gres=gpu:4", "mpirun --bind-to none ./linger ./own"),
                "openmpi:0 openmpi:0 openmpi:2 openmpi:2",
            ),
            (
                format!(
                    "echo '{W}; exit' | SHELL=/bin/bash script -qec 'salloc -Q -N1 --gres=gpu:4' /dev/null | tr -d '\\r' | grep cpus="
                ),
                "-:0,1,2,3",
            ),
            (format!("script -qec 'srun -n1 --gres=gpu:4 --pty {W}' /dev/null | tr -d '\\r'"), "-:0,1,2,3"),
        ],
    );
    assert_eq!(outputs[0].matches("warning [not-placed]").count(), 1, "{}", outputs[0]);
    assert_has(&outputs[1], &["--gpurun takes on, off"]);

    run(
        &format!("default=off path={GPURUN}"),
        &[(format!("{srun} {W}"), untouched), (format!("{srun} --gpurun=on {W}"), placed)],
    );
    let outputs =
        run("path=/nosuch", &[(format!("{srun} {W}"), untouched), (format!("{srun} --gpurun=on {W}"), untouched)]);
    assert!(!outputs[0].contains("gpurun") && outputs[1].contains("cannot run /nosuch"), "{outputs:?}");
}

#[test]
fn under_flux() {
    require!(needs::time(), needs::flux(), needs::two_cpus());
    let sandbox = sandbox();
    let headers = "-I\"$(dirname \"$(type -P flux)\")/../include\"";
    sandbox.run(&format!(r#"{COMPILE} {headers} "$REPOSITORY/packaging/plugins/flux.c" -o gpurun.so"#)).quiet();
    for (name, conf) in [
        ("on", format!("path = {GPURUN:?}")),
        ("off", format!("path = {GPURUN:?}, default = 'off'")),
        ("lost", "path = '/nosuch'".into()),
    ] {
        sandbox.write(
            &format!("{name}.lua"),
            format!("plugin.load {{ file = {:?}, conf = {{ {conf} }} }}", sandbox.path("gpurun.so")),
        );
    }
    let placed = "flux:0,1,2,3 flux:0,1,2,3";
    let untouched = "-:0,1,2,3 -:0,1,2,3";
    let run = |rc: &str| format!("flux run -N1 -n2 --exclusive -o userrc=$PWD/{rc}.lua");
    let (on, off) = (run("on"), run("off"));
    let cases = [
        (format!("{on} {W}"), placed),
        (format!("{on} -o gpurun=off {W}"), untouched),
        (format!("{on} -o gpurun='--visible own' {W}"), "flux:0 flux:2"),
        (format!("{on} gpurun --visible all -- {W}"), "flux:2,0,1,3 flux:2,0,1,3"),
        (format!("{on} -o gpurun=off gpurun --visible all -- {W}"), "flux:2,0,1,3 flux:2,0,1,3"),
        (format!("{on} ./own"), "flux:0 flux:2"),
        (format!("{on} sh -c 'CUDA_VISIBLE_DEVICES=$((FLUX_TASK_LOCAL_ID % 4)) {W}'"), "flux:0 flux:1"),
        (format!("GPURUN_PROFILE=broken.toml {on} {W}"), untouched),
        (format!("{off} {W}"), untouched),
        (format!("{off} -o gpurun {W}"), placed),
        (format!("{on} -o gpurun=0 {W}"), untouched),
        (format!("{} {W}", run("lost")), untouched),
        (format!("flux alloc -N1 --exclusive -o userrc=$PWD/on.lua {W}"), "-:0,1,2,3"),
        (
            format!(
                "flux job attach $(flux batch -N1 --exclusive -o userrc=$PWD/on.lua --output=out --wrap {W}); cat out"
            ),
            "-:0,1,2,3",
        ),
        (format!("flux run -N1 --exclusive -o userrc=$PWD/on.lua $(type -P flux) start {W}"), "-:0,1,2,3"),
        (
            format!("eval $(gpurun plan -q --launcher flux -n 2 --gpus-per-rank 2 -- {W} | tail -1)"),
            "flux:0,1 flux:2,3",
        ),
        (format!("eval $(gpurun plan -q --launcher flux -n 1 --allowed-gpus 0 -- {W} | tail -1)"), "flux:0"),
    ];
    let lines: Vec<_> = cases.iter().map(|(line, _)| line.as_str()).collect();
    let outputs = run_lines(&sandbox, &crate::flux::instance(&sandbox), &lines);
    for ((line, expected), output) in cases.iter().zip(&outputs) {
        assert_eq!(seen(output), *expected, "{line}\n{output}");
        assert!(!output.contains("ERROR"), "{line}\n{output}");
    }
}
