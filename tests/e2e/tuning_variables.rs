//! `doctor`'s check `variables`, and the same findings as notes in `plan`.

use std::fs;

use crate::support::needs::{self, require};
use crate::support::{GPURUN, REPOSITORY, Ran, Sandbox, assert_has, items, run, text};

/// `CODE: MESSAGE` of each note about a tuning variable that `plan --json` printed.
#[track_caller]
fn slips(ran: &Ran) -> Vec<String> {
    let plan = ran.plan();
    let notes = items(&plan.0["notes"]).map(|note| format!("{}: {}", text(&note["code"]), text(&note["message"])));
    notes.filter(|note| note.starts_with("variable-")).collect()
}

/// Runs a line in which `plan` stands for `gpurun plan --json`. Each slip must begin as expected.
#[track_caller]
fn assert_slips(sandbox: &Sandbox, line: &str, starts: &[&str]) {
    let slips = slips(&sandbox.run(&line.replacen("plan", "gpurun plan --json", 1)));
    let are_expected = slips.len() == starts.len() && slips.iter().zip(starts).all(|(it, start)| it.starts_with(start));
    assert!(are_expected, "{line}: {slips:#?}");
}

/// The slips in `variables`, with `path` as PATH.
fn slips_among(sandbox: &Sandbox, variables: &[(&str, &str)], path: &str) -> Vec<String> {
    let mut command = sandbox.command(GPURUN);
    command.args(["plan", "--json", "--profile", "generic"]).envs(variables.iter().copied()).env("PATH", path);
    slips(&sandbox.finish(&mut command))
}

/// The lines of the form `NAME=VALUE`.
fn assignments(lines: &str) -> Vec<(&str, &str)> {
    lines.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('=')).collect()
}

#[test]
fn slips_from_real_job_scripts_are_found() {
    let sandbox = Sandbox::new();
    sandbox.program("app", &[]);
    for (line, start) in [
        // Lumi-supercomputer/LUMI-AI-Guide
        (
            "MIOPEN_USER_DB=/tmp/db plan --profile lumi",
            "variable-misspelt: MIOpen has no variable MIOPEN_USER_DB. Did you mean MIOPEN_USER_DB_PATH?",
        ),
        // Grid, systems/Perlmutter/dwf4.slurm
        (
            "MPICH_GPU_NO_ASYNC_MEMCPY=0 plan --profile perlmutter",
            "variable-misspelt: Cray MPICH has no variable MPICH_GPU_NO_ASYNC_MEMCPY. Did you mean MPICH_GPU_NO_ASYNC_COPY?",
        ),
        // aportelli/grid-benchmark, on LUMI and on Tursa
        (
            "MPICH_SMP_SINGLE_COPY_MODE=XPMEM plan --profile lumi -- ./app",
            "variable-ineffective: MPICH_SMP_SINGLE_COPY_MODE=XPMEM is set. The program does not link libxpmem",
        ),
        (
            "OMPI_MCA_BTL_SM_USE_KNEM=1 plan --profile tursa",
            "variable-misspelt: Open MPI has no variable OMPI_MCA_BTL_SM_USE_KNEM. Did you mean OMPI_MCA_btl_sm_use_knem?",
        ),
        // WarpX, Tools/machines/frontier-olcf/submit.sh
        (
            "FI_MR_CACHE_MONITOR=memhooks plan --profile frontier",
            "variable-discouraged: FI_MR_CACHE_MONITOR=memhooks is set. OLCF asks",
        ),
    ] {
        assert_slips(&sandbox, line, &[start]);
    }
    assert_slips(
        &sandbox,
        "export OMPI_MCA_btl=^uct,openib OMPI_MCA_btl_openib_allow_ib=true OMPI_MCA_btl_openib_device_type=infiniband
        OMPI_MCA_btl_openib_if_exclude=mlx5_1,mlx5_2,mlx5_3 plan --profile tursa",
        &[
            "variable-ineffective: OMPI_MCA_btl_openib_allow_ib=true is set, but OMPI_MCA_btl=^uct,openib leaves out openib",
            "variable-ineffective: OMPI_MCA_btl_openib_device_type=",
            "variable-ineffective: OMPI_MCA_btl_openib_if_exclude=",
        ],
    );
}

#[test]
fn a_variable_of_intel_mpi_is_a_slip_only_under_open_mpi() {
    require!(needs::programs("mpicc.openmpi mpicc.mpich"));
    let sandbox = Sandbox::new();
    sandbox.build("mpicc.openmpi", "read_all", "open-mpi").build("mpicc.mpich", "read_all", "mpich");
    // OP-DSL/OP-PIC, on Tursa
    let line = "I_MPI_PMI_LIBRARY=/usr/lib64/libpmi.so I_MPI_ROOT=/opt/intel plan --profile tursa --";
    assert_slips(&sandbox, &format!("{line} ./open-mpi"), &["variable-ineffective: I_MPI_PMI_LIBRARY="]);
    assert_slips(&sandbox, &format!("{line} ./mpich"), &[]);
}

#[test]
fn a_wrong_value_is_found_with_the_right_one() {
    for (setting, remedy) in [("FI_CXI_RX_MATCH_MODE=hybird", "`hybrid`"), ("MPICH_OFI_NIC_POLICY=GPUU", "`GPU`")] {
        for line in [format!("{setting} gpurun plan"), format!("gpurun plan --env {setting}")] {
            let slips = slips(&run(&format!("{line} --json --profile lumi")));
            assert_eq!(slips.len(), 1, "{line}: {slips:?}");
            assert_has(&slips[0], &["variable-invalid", setting, remedy]);
        }
    }
}

#[test]
fn a_value_from_a_file_with_dos_line_ends_is_found() {
    let line = r"printf 'export NCCL_SOCKET_IFNAME=hsn\r\n' >tuning.sh; . ./tuning.sh; plan";
    assert_slips(
        &Sandbox::new(),
        line,
        &["variable-invalid: The value of NCCL_SOCKET_IFNAME ends in a carriage return"],
    );
}

#[test]
fn what_is_sound_or_merely_unknown_is_no_slip() {
    let sandbox = Sandbox::new();
    sandbox.library("xpmem", &[]).program("app", &["xpmem"]).script("script", "exec \"$APP\"");
    for line in [
        "MPICH_DIR=/opt/cray NCCL_HOME=/opt/nccl UCX_VERSION=1 FI_CXI_OF_A_LATER_RELEASE=1 plan",
        "OMPI_MCA_plm_ssh_agent=false OMPI_MCA_prte_tmpdir_base=/tmp plan",
        "MIOPEN_USER_DB=/tmp/db MIOPEN_USER_DB_PATH=/tmp/db plan",
        "MIOPEN_USER_DB=/tmp/db plan --unset MIOPEN_USER_DB",
        "FI_CXI_RX_MATCH_MODE=hybird plan --env FI_CXI_RX_MATCH_MODE=hybrid",
        "FI_MR_CACHE_MONITOR=memhooks plan --profile lumi",
        "MPICH_SMP_SINGLE_COPY_MODE=XPMEM plan -- ./app",
        "MPICH_SMP_SINGLE_COPY_MODE=XPMEM plan -- ./script",
        "MPICH_SMP_SINGLE_COPY_MODE=XPMEM plan -- ./not-on-this-machine",
    ] {
        assert_slips(&sandbox, line, &[]);
    }
}

#[test]
fn no_variable_that_the_installed_libraries_list_is_a_slip() {
    require!(needs::programs("fi_info ucx_info ompi_info"));
    let sandbox = Sandbox::new();
    let path = std::env::var("PATH").unwrap();
    // fi_info gives no values. ompi_info puts quotes around one that has a colon.
    for listing in [
        r"fi_info -e | sed -n 's/^# \(FI_[A-Z0-9_]*\):.*/\1=/p'",
        r"ucx_info -c",
        r"ucx_info -c -f | grep '^# inherits:' | grep -o 'UCX_[A-Z0-9_]*' | sed 's/$/=/'",
        r#"ompi_info --all --parsable | sed -n 's/^.*:param:\([^:]*\):value:"\?\([^"]*\)"\?$/OMPI_MCA_\1=\2/p'"#,
    ] {
        let listed = sandbox.run(listing);
        let mut variables = assignments(listed.ok());
        assert!(variables.len() > 100, "{listing}: {listed:?}");
        assert_eq!(slips_among(&sandbox, &variables, &path), [""; 0], "{listing}");
        // Without the tools too. Only ompi_info can say that the parameters of an excluded component are at their defaults.
        variables.retain(|(_, value)| !value.starts_with('^'));
        assert_eq!(slips_among(&sandbox, &variables, ""), [""; 0], "{listing}");
    }
}

#[test]
fn no_variable_of_a_built_in_profile_is_a_slip() {
    let sandbox = Sandbox::new();
    let files = sandbox.run("ls \"$REPOSITORY\"/site-configs/*.toml \"$REPOSITORY\"/site-configs/shared/*.toml");
    let mut settings = Vec::new();
    for file in files.ok().lines() {
        let profile: toml::Table = fs::read_to_string(file).unwrap().parse().unwrap();
        let sets = profile.get("set").into_iter().flat_map(|sets| sets.as_table().unwrap().values());
        let tables = sets.filter_map(|set| set.get("env")).chain(profile.get("env"));
        for (name, rule) in tables.flat_map(|table| table.as_table().unwrap()) {
            let value = rule.get("value").unwrap_or(rule);
            let value =
                if value.is_table() { String::new() } else { value.as_str().map_or(value.to_string(), String::from) };
            settings.push(format!("{name}={value}"));
        }
    }
    settings.sort();
    settings.dedup();
    assert!(settings.len() > 50, "{settings:?}");
    for setting in settings {
        // As if the user had set it. A placeholder has no value yet, so only its variable's name can be judged.
        let (name, value) = setting.split_once('=').unwrap();
        let value = if value.contains('{') { "" } else { value };
        assert_eq!(slips_among(&sandbox, &[(name, value)], ""), [""; 0]);
    }
}

#[test]
fn no_variable_that_a_launcher_sets_is_a_slip() {
    let sandbox = Sandbox::new();
    let mut seen = 0;
    for recording in fs::read_dir(format!("{REPOSITORY}/tests/data/launchers")).unwrap() {
        let recording = fs::read_to_string(recording.unwrap().path()).unwrap();
        let mut variables = assignments(&recording);
        variables
            .retain(|(name, _)| ["OMPI_MCA_", "OMP_", "NCCL_", "FI_", "UCX_"].iter().any(|it| name.starts_with(it)));
        seen += variables.len();
        assert_eq!(slips_among(&sandbox, &variables, ""), [""; 0]);
    }
    assert!(seen > 100, "{seen}");
}

#[test]
fn the_installed_tools_word_comes_first() {
    let sandbox = Sandbox::new();
    sandbox.script(
        "bin/fi_info",
        r#"[ -z "$FI_CXI_RX_MATCH_MODE" ] || exit 1
        printf '# FI_CXI_RDV_PROTO: String\n# cxi: Help\n\n# FI_NEW_WINDOW: Integer\n# new: Help\n\n'
        printf '# FI_CXI_RX_MATCH_MODE: String\n# cxi: Either hybrid or adaptive.\n'"#,
    );
    let line = "FI_CXI_RDV_PROTO=1 FI_CXI_RX_MATCH_MODE=adaptive FI_NEW_WINDWO=1 plan";
    let without = ["variable-misspelt: libfabric has no variable FI_CXI_RDV_PROTO.", "variable-invalid"];
    assert_slips(&sandbox, line, &without);
    let with = ["variable-misspelt: libfabric has no variable FI_NEW_WINDWO. Did you mean FI_NEW_WINDOW?"];
    assert_slips(&sandbox, &format!("PATH=$PWD/bin:$PATH {line}"), &with);

    sandbox.script("bin/fi_info", "kill -SEGV $$");
    assert_slips(&sandbox, &format!("PATH=$PWD/bin:$PATH {line}"), &without);
}

#[test]
fn a_name_or_a_value_among_the_librarys_strings_is_no_slip() {
    let sandbox = Sandbox::new();
    sandbox.write("nccl.c", r#"const char *words[] = {"NCCL_SOCKET_IFNAMES", "Mesh"};"#);
    sandbox.run("mkdir lib; cc -shared -fPIC nccl.c -o lib/libnccl.so").ok();
    sandbox.program("linked", &["nccl"]).program("plain", &[]);
    let line = "NCCL_ALGO=Mesh NCCL_SOCKET_IFNAMES=hsn plan";
    assert_slips(&sandbox, &format!("{line} -- ./plain"), &["variable-invalid", "variable-misspelt"]);
    assert_slips(&sandbox, &format!("{line} -- ./linked"), &[]);
    assert_slips(&sandbox, &format!("LD_LIBRARY_PATH=lib {line} -- ./plain"), &[]);
}

#[test]
fn a_site_adds_advice_of_its_own() {
    let sandbox = Sandbox::new();
    sandbox.library("deep", &[]).library("middle", &["deep"]).program("app", &["middle"]).program("plain", &[]);
    sandbox.write(
        "site.toml",
        r#"
        set.ours.env.SITE_EAGER = 0
        [advice.eager]
        variable = "SITE_*"
        value = [0, "off"]
        loads = "libdeep"
        text = "Drop\r\n  it."
        source = "Our guide"
        "#,
    );
    let advice = "variable-discouraged: SITE_EAGER=OFF is set. Drop it. Source: Our guide.";
    assert_slips(&sandbox, "SITE_EAGER=OFF plan --profile site.toml -- ./app", &[advice]);
    assert_slips(&sandbox, "plan --profile site.toml --env SITE_EAGER=OFF -- ./app", &[advice]);
    assert_slips(&sandbox, "SITE_EAGER=1 plan --profile site.toml -- ./app", &[]);
    assert_slips(&sandbox, "SITE_EAGER=0 plan --profile site.toml -- ./plain", &[]);
    assert_slips(&sandbox, "plan --profile site.toml --with ours -- ./app", &[]);

    sandbox.write("bad.toml", "[advice.eager]\nvariable = \"SITE_EAGER\"\n");
    assert_has(&sandbox.run("gpurun plan --profile bad.toml").err, &["bad.toml", "text"]);
    sandbox.write("bad.toml", "advice.eager = { variable = 'A', loads = 'libmpi*', text = 'Drop it.' }");
    sandbox.run("gpurun plan --profile bad.toml").refused(125, &["bad.toml", "the start of a library's name"]);
}

#[test]
fn doctor_warns_of_a_slip_and_says_what_it_cannot_judge() {
    let verdict = |line: &str| run(&line.replace("doctor", "gpurun doctor --json")).verdict("variables");
    assert_has(&verdict("NCCL_DEBUG=INFO UCX_TLS=rc doctor"), &["ok: found no mistake"]);
    assert_has(&verdict("NCCL_DEUBG=INFO doctor"), &["warning: [variable-misspelt]", "NCCL_DEBUG"]);
    assert_has(&verdict("NCCL_DEUBG=INFO doctor --silence variable-misspelt"), &["ok: "]);
    assert_has(&verdict("MPICH_SMP_SINGLE_COPY_MODE=XPMEM doctor"), &["unchecked: ", "MPICH_SMP_SINGLE_COPY_MODE"]);
}

#[test]
fn a_slip_fails_no_plan_and_keeps_out_of_its_script() {
    let ran = run("NCCL_DEUBG=INFO gpurun plan --strict --script --profile perlmutter");
    assert!(!ran.ok().contains("NCCL"), "{ran:?}");
    assert_has(&ran.err, &["note [variable-misspelt]"]);
}

#[test]
fn a_launch_looks_for_no_slip() {
    let sandbox = Sandbox::new();
    sandbox.script("bin/fi_info", "touch asked");
    sandbox.run("export PATH=$PWD/bin:$PATH FI_CXI_RDV_PROTO=1; gpurun --strict -- true; test ! -e asked").quiet();
    sandbox.run("export PATH=$PWD/bin:$PATH FI_CXI_RDV_PROTO=1; gpurun plan; test -e asked").ok();
}

#[test]
fn a_variables_text_cannot_drive_the_terminal() {
    for command in ["plan", "doctor"] {
        let ran =
            run(&format!("NCCL_DEBUG=$'\\e[2J\\xff' OMPI_MCA_btl=$'\\e[2J' OMPI_MCA_btl_tcp_links=9 gpurun {command}"));
        assert_has(&ran.out, &["variable-invalid", "variable-ineffective"]);
        assert!(!ran.out.contains('\x1b'), "{ran:?}");
    }
}
