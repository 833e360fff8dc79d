//! Finding, layering and checking profiles.

use crate::support::tree::Tree;
use crate::support::{Sandbox, assert_has, items, run, text};

const SITE: &str =
    "format = 1\n[detect]\nenv.SITE = \"mi*\"\n[env.A]\nvalue = \"site\"\nwhy = \"\"\n[env.B]\nvalue = \"site\"\n";

fn in_force(sandbox: &Sandbox, variables: &str, options: &str) -> String {
    text(&sandbox.run(&format!("{variables} gpurun plan --json {options}")).plan().0["profile"])
}

#[test]
fn the_option_outranks_the_variable_which_outranks_detection() {
    let sandbox = Sandbox::new();
    sandbox.write("profiles/mine.toml", SITE).write("root/etc/FZJ/systemname", "juwelsbooster\n");
    Tree::at(sandbox.path("root")).cpus(&[2], 0, 1);
    for (variables, options, profile) in [
        ("", "", "generic"),
        ("NERSC_HOST=perlmutter", "", "perlmutter"),
        ("SLURM_CLUSTER_NAME=frontier", "", "frontier"),
        ("SLURM_CLUSTER_NAME=lumi LMOD_SYSTEM_NAME=frontier", "", "lumi"),
        ("LCSCHEDCLUSTER=tuolumne", "", "tuolumne"),
        ("LCSCHEDCLUSTER=rzadams", "", "rzadams"),
        ("PBS_JOBID=7.aurora-pbs-0001.hostmgmt", "", "aurora"),
        ("", "--sysroot root", "juwels-booster"),
        ("GPURUN_PROFILE_PATH=nosuch:profiles SITE=mine SLURM_CLUSTER_NAME=lumi", "", "mine"),
        ("SLURM_CLUSTER_NAME=lumi GPURUN_PROFILE=Tursa", "", "tursa"),
        ("SLURM_CLUSTER_NAME=lumi GPURUN_PROFILE=", "", "lumi"),
        ("GPURUN_PROFILE=tursa", "-p FRONTIER", "frontier"),
        ("GPURUN_PROFILE_PATH=profiles", "-p lumi -p MINE", "lumi+mine"),
    ] {
        assert_eq!(in_force(&sandbox, variables, options), profile, "{variables} {options}");
    }
}

#[test]
fn later_profiles_override_earlier_ones_and_show_says_which() {
    let sandbox = Sandbox::new();
    sandbox.write("d/site.toml", SITE).write("d/user.toml", "extends = \"site\"\nenv.B = \"user\"");
    sandbox.write("last.toml", "env.A = \"last\"");
    assert_eq!(sandbox.run("gpurun -p d/user.toml -- printenv A B").quiet(), "site\nuser");
    assert_eq!(sandbox.run("gpurun -p d/user.toml -p last.toml -- printenv A B").quiet(), "last\nuser");
    assert_eq!(sandbox.run("gpurun -p last.toml -p d/user.toml -- printenv A B").quiet(), "site\nuser");
    assert_has(
        sandbox.run("gpurun profile show d/user.toml").quiet(),
        &["# From d/user.toml\nenv.B = \"user\"", "# From d/site.toml"],
    );
}

#[test]
fn a_sites_own_file_hides_the_built_in_one_and_can_extend_it() {
    let sandbox = Sandbox::new();
    sandbox.write("d/frontier.toml", "extends = [\"frontier\"]\n[node.ex235a]\nreserved-cpus = \"0\"");
    assert!(sandbox.run("GPURUN_PROFILE_PATH=d gpurun plan -p frontier --json").plan().cpus().contains(" 16-23 "));
}

#[test]
fn a_file_as_people_save_it_reads_as_the_clean_one() {
    let sandbox = Sandbox::new();
    let clean = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/site-configs/lumi.toml")).unwrap();
    let plan = |text: &str| sandbox.write("lumi.toml", text).run("gpurun plan -p ./lumi.toml --json").plan();
    let expected = plan(&clean);
    for saved in [clean.replace('\n', "\r\n"), format!("\u{feff}{clean}"), clean.trim_end().into()] {
        assert_eq!(plan(&saved), expected);
    }
}

#[test]
fn a_broken_profile_is_refused_with_its_place_and_a_remedy() {
    let sandbox = Sandbox::new();
    sandbox.write("other.toml", "extends = \"p\"");
    for (profile, phrases) in [
        ("format = 1\n[placement]\nodrer = \"gpu\"", &["p.toml:3", "did you mean `order`?"][..]),
        ("[env.A]\nvalue = \"1\"\nwhen.link = \"x\"", &["p.toml:3", "did you mean `links`?"]),
        ("[placement]\norder = \"gpus\"", &["p.toml:2", "did you mean `gpu`?"]),
        ("", &["is empty"]),
        ("\n[env", &["p.toml:2"]),
        ("format = 2\nnovel = 1", &["format 2", "Upgrade"]),
        ("extends = \"other\"", &["cycle: p -> other -> p"]),
        ("extends = \"p\"", &["cycle"]),
        ("extends = \"cray-mpih\"", &["did you mean `cray-mpich`?"]),
        ("[node.a]\ncores = \"0-4000000000\"", &["p.toml:2", "limit"]),
        ("[node.a]\ncores = \"0-3\"\nreserved-cpus = \"9\"", &["[node.a]", "CPUs 9"]),
        ("[node.a]\nlike = \"a\"", &["cycle"]),
        ("env.A = \"{rnak}\"", &["p.toml:1", "did you mean `rank`?"]),
        ("env.A = \"\\u0000\"", &["NUL"]),
        ("env.\"A=B\" = \"1\"", &["not a variable's name"]),
        ("env.A = { value = \"1\", unset = true }", &["exactly one"]),
        ("env.OMPI_MCA_io = \"{rank}\"", &["equal on all ranks"]),
        (
            "env.A = { value = \"1\", unless.env.B = \"*\" }\nenv.B = { value = \"1\", when.env.A = \"*\" }",
            &["in a cycle"],
        ),
        (&"# filler\n".repeat(120_000), &["1 MiB"]),
        (&format!("a = {}", "[".repeat(100_000)), &["p.toml:1"]),
    ] {
        sandbox.write("p.toml", profile).run("gpurun -p p.toml -- echo started").refused(125, phrases);
    }
    sandbox.write("p.toml", b"\xff\xfef\0").run("gpurun -p p.toml -- echo started").refused(125, &["UTF-8"]);
    sandbox.run("gpurun -p /dev/zero -- echo started").refused(125, &["1 MiB"]);
}

fn built_in_profiles() -> impl Iterator<Item = std::path::PathBuf> {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/site-configs")).unwrap();
    files.map(|file| file.unwrap().path()).filter(|path| path.is_file())
}

#[test]
fn the_list_says_which_profiles_only_follow_another() {
    let listed = run("gpurun profile list");
    let mut followers = 0;
    for path in built_in_profiles() {
        let profile: toml::Table = std::fs::read_to_string(&path).unwrap().parse().unwrap();
        if profile.keys().all(|key| ["format", "description", "extends", "detect"].contains(&key.as_str())) {
            let name = path.file_stem().unwrap().to_str().unwrap();
            let row = listed.quiet().lines().find(|line| line.starts_with(&format!("{name} "))).unwrap();
            assert_has(row, &[&format!("only follows the profile {}", profile["extends"][0].as_str().unwrap())]);
            followers += 1;
        }
    }
    assert!(followers > 0);
}

#[test]
fn every_built_in_profile_is_listed_plans_without_a_warning_and_shows_as_itself() {
    let sandbox = Sandbox::new();
    let listed = run("gpurun profile list");
    for path in built_in_profiles() {
        let name = path.file_stem().unwrap().to_str().unwrap();
        assert_has(listed.quiet(), &[&format!("\n{name} ")]);
        sandbox.run(&format!("gpurun profile check {name}; gpurun profile show {name} >{name}.toml")).quiet();
        let plan = |profile: &str| sandbox.run(&format!("GPURUN_PROFILE={profile} gpurun plan --strict --json")).plan();
        assert_eq!(plan(&format!("./{name}.toml")), plan(name));
    }
}

#[test]
fn check_suits_a_health_check() {
    let sandbox = Sandbox::new();
    let mut tree = Tree::at(sandbox.path("t"));
    tree.frontier();
    let check = || sandbox.run("SLURM_CLUSTER_NAME=frontier gpurun profile check --sysroot t");
    assert_has(check().quiet(), &["this node is `ex235a`"]);
    tree.file("sys/bus/pci/devices/0000:c5:00.0/net/hsn0/operstate", "down");
    assert_has(check().exits(1), &["4 active fabric ports where this node has 3"]);
    sandbox.run("rm -r t/sys/class/kfd/kfd/topology/nodes/8").ok();
    assert_has(check().exits(1), &["8 amd GPUs where this node has 7"]);
    sandbox.write("bad.toml", "x = 1").run("gpurun profile check bad.toml").refused(125, &["bad.toml:1"]);
}

#[test]
fn init_describes_this_node_and_overwrites_nothing() {
    let sandbox = Sandbox::new();
    sandbox
        .run("SLURM_CLUSTER_NAME='a\"b' gpurun profile init -o here.toml; gpurun profile check --hardware here.toml")
        .quiet();
    assert_eq!(in_force(&sandbox, "GPURUN_PROFILE_PATH=. SLURM_CLUSTER_NAME='a\"b'", ""), "here");
    sandbox.run("gpurun profile init -o here.toml").refused(125, &["exists"]);
}

/// Profiles that were written for a release must load whole in every later one.
#[test]
fn a_profile_with_every_key_of_format_1_loads() {
    let line = "gpurun plan --json -p \"$REPOSITORY/tests/data/format-1.toml\" --node split --with all-keys --ranks 2";
    let plan = run(line).plan();
    assert_eq!((&*plan.cpus(), &*plan.gpus(), &*plan.column("/nic")), ("1,9 2,10", "0 1", "mlx5_0 mlx5_0"));
    assert_eq!(["PLAIN", "FORCED", "CHOSEN"].map(|name| plan.var(name)), ["7 7", "0 1", "b b"]);
    assert_eq!((&*plan.column("/tool/0"), &*plan.column("/directories/1")), ("env -", "b.0 b.1"));
}

#[test]
fn auto_is_the_profile_that_would_be_in_force() {
    let sandbox = Sandbox::new();
    sandbox.write("mine.toml", "env.A = '1'").write("child.toml", "extends = ['auto']\nenv.A = '1'");
    sandbox.write("own/own.toml", "extends = ['auto']\ndetect.env.HERE = '1'");
    sandbox.write("old/auto.toml", "extends = ['alps']");
    for (line, name, kind) in [
        ("gpurun plan -p auto -p mine.toml", "frontier+mine", "ex235a"),
        ("gpurun plan -p child.toml", "child", "ex235a"),
        ("SLURM_CLUSTER_NAME=perlmutter gpurun plan -p child.toml", "child", "gpu"),
        ("GPURUN_PROFILE=alps gpurun plan -p auto -p mine.toml", "alps+mine", "gh200"),
        ("GPURUN_PROFILE=auto,mine.toml gpurun plan", "frontier+mine", "ex235a"),
        ("GPURUN_PROFILE=child.toml gpurun plan", "child", "ex235a"),
        ("GPURUN_PROFILE=alps,child.toml gpurun plan", "alps+child", "gh200"),
        ("GPURUN_PROFILE_PATH=own HERE=1 gpurun plan", "own", "ex235a"),
        ("GPURUN_PROFILE_PATH=old SLURM_CLUSTER_NAME= gpurun plan -p auto", "auto", "gh200"),
        ("SLURM_CLUSTER_NAME= gpurun plan -p auto", "generic", "-"),
    ] {
        let plan = sandbox.run(&format!("export SLURM_CLUSTER_NAME=frontier; {line} --json")).json();
        assert_eq!((&*text(&plan["profile"]), &*text(&plan["node"])), (name, kind), "{line}");
        assert!(items(&plan["notes"]).all(|note| note["code"] != "profile-left-out"), "{line}");
    }
}

#[test]
fn a_named_profile_that_leaves_the_sites_out_draws_a_note() {
    let sandbox = Sandbox::new();
    sandbox.write("mine.toml", "env.A = '1'");
    for line in
        ["gpurun plan -p mine.toml", "GPURUN_PROFILE=mine.toml gpurun plan", "gpurun -p mine.toml --dry-run 2>&1"]
    {
        let ran = sandbox.run(&format!("SLURM_CLUSTER_NAME=frontier {line} --strict"));
        assert_has(ran.quiet(), &["note [profile-left-out]", "replaces frontier", "--profile auto"]);
    }
    sandbox.run("SLURM_CLUSTER_NAME=frontier gpurun --strict -p mine.toml -- true").quiet();
}

#[test]
fn a_malformed_draft_is_a_warning_unless_it_is_the_profile_in_force() {
    for draft in ["detect.env.DRAFT = '1'\nplacment.smt = true", "[detect]\nenv.DRAFT = '1'\n[env]\nA = 'open"] {
        let sandbox = Sandbox::new();
        sandbox.write("d/draft.toml", draft).write("d/site.toml", "detect.env.SITE = '1'\nenv.A = 'site'");
        let run = |line: &str| sandbox.run(&format!("export GPURUN_PROFILE_PATH=d SITE=1; {line}"));
        let ran = run("gpurun -- printenv A");
        assert_eq!(ran.ok(), "site");
        assert_has(&ran.err, &["warning [profile-unread]", "draft.toml:"]);
        assert_has(run("gpurun profile list").ok(), &["In force: site"]);
        run("gpurun -p site -- true").quiet();
        run("DRAFT=1 gpurun -- true").refused(125, &["draft.toml:"]);
        run("gpurun -p draft -- true").refused(125, &["draft.toml:"]);
    }
}

#[test]
fn a_health_check_from_cron_compares_the_node_or_fails() {
    let sandbox = Sandbox::new();
    Tree::at(sandbox.path("t")).frontier();
    let run = |line: &str| sandbox.run(&format!("export GPURUN_SYSROOT=t GPURUN_PROFILE_PATH=d; {line}"));
    assert_has(run("gpurun profile check").exits(1), &["was not compared with the hardware"]);
    run("mkdir d; SLURM_CLUSTER_NAME=mine gpurun profile init -o d/site.toml; gpurun profile check").quiet();
    assert_has(run("rm -r t/sys/class/kfd/kfd/topology/nodes/8; gpurun profile check").exits(1), &["this node has 7"]);
}

#[test]
fn init_works_out_the_launcher_and_what_it_counts_or_asks() {
    let sandbox = Sandbox::new();
    Tree::at(sandbox.path("t")).frontier();
    sandbox.write("slurm.conf", "NodeName=cores CPUs=64\nNodeName=threads CPUs=128");
    for (variables, launcher, unit) in [
        ("", "# launcher = ", "# cpu-unit = "),
        ("FLUX_URI=local://x SLURM_JOB_ID=1", "launcher = \"flux\"", "# cpu-unit = "),
        ("SLURM_JOB_ID=1 SLURMD_NODENAME=cores", "launcher = \"slurm\"", "cpu-unit = \"core\""),
        ("SLURM_JOB_ID=1 SLURMD_NODENAME=threads", "launcher = \"slurm\"", "cpu-unit = \"thread\""),
        (
            "SLURM_JOB_ID=1 SLURMD_NODENAME=threads SLURM_THREADS_PER_CORE=1",
            "launcher = \"slurm\"",
            "cpu-unit = \"core\"",
        ),
    ] {
        let ran = sandbox.run(&format!("SLURM_CONF=slurm.conf {variables} gpurun profile init --sysroot t"));
        assert_has(ran.quiet(), &[&format!("\n{launcher}"), &format!("\n{unit}")]);
    }
}
