//! `gpurun doctor --capture`: the same plan from the unpacked archive, no secret in it, and the captures that users have sent.

use std::collections::BTreeSet;
use std::path::Path;

use crate::runtimes::nodes;
use crate::support::needs::{self, require};
use crate::support::tree::Tree;
use crate::support::{REPOSITORY, Sandbox, assert_has, run};

/// Captures the tree in `t`, and unpacks it in `c`. What `doctor` thinks of the node does not matter.
const CAPTURE: &str =
    "gpurun doctor --sysroot t --capture c.tar.gz >said 2>&1 || [ $? = 1 ]; mkdir c; tar -xf c.tar.gz -C c";

type Build = fn(&mut Tree) -> &mut Tree;

const GENERATED: [(&str, Build); 12] = [
    ("frontier", Tree::frontier),
    ("gh200", |tree| tree.grace(4)),
    ("gb200", |tree| tree.grace(2)),
    ("b200", |tree| tree.b200("InfiniBand")),
    ("b200 on RoCE", |tree| tree.b200("Ethernet")),
    ("mi300a", Tree::mi300a),
    ("spark", Tree::spark),
    ("two sockets", |tree| tree.around(&[0, 1, 2, 3])),
    ("partitions", |tree| tree.cpus(&[8, 8], 4, 2).amd("05", 0, 4).amd("85", 1, 4)),
    ("tiles", |tree| tree.cpus(&[8, 8], 0, 2).intel("18", 0, 2).intel("98", 1, 2).intel("0000:00:02.0", 0, 1)),
    ("two vendors", |tree| tree.cpus(&[4], 0, 1).nvidia("03", -1, 0).amd("05", 0, 1)),
    ("a quota and no GPU", |tree| tree.cpus(&[8, 0], 0, 2).file("sys/fs/cgroup/cpu.max", "350000 100000")),
];

/// Each of those trees, and each that the real runtimes are tried on, in the `t` of a sandbox.
fn generated() -> impl Iterator<Item = (&'static str, Sandbox)> {
    let with = |name, build: &dyn Fn(std::path::PathBuf)| {
        let sandbox = Sandbox::new();
        build(sandbox.path("t"));
        (name, sandbox)
    };
    let of_runtimes = crate::runtimes::NVIDIA.into_iter().chain(crate::runtimes::AMD).chain(crate::runtimes::INTEL);
    let plain = GENERATED.into_iter().map(move |(name, build)| with(name, &|root| _ = build(&mut Tree::at(root))));
    plain.chain(of_runtimes.map(move |name| {
        let build = match name.split('-').next() {
            Some("nvidia") => nodes::nvidia,
            Some("amd") => nodes::amd,
            _ => nodes::intel,
        };
        with(name, &|root| _ = build(name, root))
    }))
}

/// Several plans for the tree in `root`, with their warnings and notes.
#[track_caller]
fn plans(sandbox: &Sandbox, before: &str, root: &str) -> String {
    let plan = format!("gpurun plan --json --sysroot {root}");
    sandbox.run(&format!("{before}\n{plan} --with nic; {plan} --ranks 3 --smt --mem-bind bind")).ok().to_owned()
}

#[test]
fn every_generated_tree_gives_the_same_plans_after_a_capture() {
    for (name, sandbox) in generated() {
        sandbox.run(CAPTURE).ok();
        assert_eq!(plans(&sandbox, "", "c"), plans(&sandbox, "", "t"), "{name}");
    }
}

#[test]
fn hwlocs_captures_of_real_machines_give_the_same_plans_after_one_of_gpuruns() {
    require!(needs::programs("bzip2"));
    let Some(data) = needs::data() else { return };
    for archive in data.join("sysfs").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("mkdir t; tar -xf '{}' -C t --strip-components=1; {CAPTURE}", archive.display())).ok();
        assert_eq!(plans(&sandbox, "", "c"), plans(&sandbox, "", "t"), "{}", archive.display());
    }
}

#[test]
fn a_capture_has_every_file_that_gpurun_reads() {
    require!(needs::programs("strace"), needs::time());
    // A capture leaves out which processes use the GPUs, and these ids serve only for that.
    let is_of_processes = |file: &str| file.ends_with("/gpu_id") || file.contains("/kfd/proc");
    for (name, sandbox) in generated() {
        let traced = "strace -z -A -o trace -e trace=openat,readlink,readlinkat,access";
        let commands = format!("{traced} gpurun plan --sysroot t; {traced} gpurun --read-health t");
        sandbox.run(&format!("{CAPTURE}; {{ {commands}; }} >said")).ok();
        let trace = sandbox.read("trace");
        let read: BTreeSet<_> = trace.lines().filter_map(|line| line.split('"').nth(1)?.strip_prefix("t/")).collect();
        assert!(read.contains("sys/devices/system/cpu/online"), "{trace}");
        let is_missing =
            |file: &&str| sandbox.path("c").join(file).symlink_metadata().is_err() && !is_of_processes(file);
        assert_eq!(read.into_iter().filter(is_missing).collect::<Vec<_>>(), [""; 0], "{name}");
    }
}

#[test]
fn this_machine_gives_the_same_plan_after_a_capture() {
    let sandbox = Sandbox::new();
    sandbox.run(&CAPTURE.replace("--sysroot t", "")).ok();
    let ranks = |node: &str| {
        let plan = sandbox.run(&format!("gpurun plan --json --ranks 2 {node}")).plan();
        ["/cpus", "/gpus", "/nics", "/memory", "/env"].map(|pointer| plan.column(pointer))
    };
    assert_eq!(ranks("--sysroot c --allowed-cpus $(cat c/capture/allowed-cpus)"), ranks("--node this"));
}

#[test]
fn what_only_the_captured_machine_knows_comes_along() {
    // Its site, which only its variables tell.
    let sandbox = Sandbox::new();
    Tree::at(sandbox.path("t")).frontier();
    sandbox.run(&format!("export SLURM_CLUSTER_NAME=frontier; {CAPTURE}")).ok();
    assert_eq!(
        plans(&sandbox, "export NERSC_HOST=perlmutter", "c"),
        plans(&sandbox, "export SLURM_CLUSTER_NAME=frontier", "t")
    );

    // Its MIG instances, which only its NVML tells.
    let sandbox = crate::hardware::with_mig();
    sandbox.run(&format!("export LD_LIBRARY_PATH=lib CUDA_VISIBLE_DEVICES=MIG-0010; {CAPTURE}")).ok();
    let gpus = |before| sandbox.run(&format!("{before}; gpurun plan --json --sysroot c")).plan().gpus();
    assert_eq!([gpus(":"), gpus(". c/capture/environment")], ["1 2 0", "2"]);

    // The pairs of GPUs and NICs, which only a file of its cloud's tells.
    let sandbox = Sandbox::new();
    let mut tree = Tree::at(sandbox.path("t"));
    tree.cpus(&[4], 0, 1)
        .nvidia("01", 0, 0)
        .nvidia("02", 0, 1)
        .infiniband("mlx5_0", "03", 0)
        .infiniband("mlx5_1", "04", 0);
    let switch = |at, gpu, nic| {
        format!("<pci busid='ffff:ff:0{at}.0'><pci busid='0000:{gpu}:00.0'/><pci busid='0000:{nic}:00.0'/></pci>")
    };
    sandbox.write(
        "pairs.xml",
        format!("<system><cpu numaid='0'>{}{}</cpu></system>", switch(1, "01", "04"), switch(2, "02", "03")),
    );
    sandbox.run(&format!("export NCCL_TOPO_FILE=$PWD/pairs.xml; {CAPTURE}")).ok();
    assert_eq!(sandbox.run("gpurun plan --json --sysroot c").plan().column("/nic"), "mlx5_1 mlx5_0");
}

#[test]
fn a_device_that_could_not_be_opened_stays_denied() {
    let sandbox = Sandbox::with_gpus();
    // Root may open any file, so a link stands in for the mode, as it does in a capture.
    sandbox.run(&format!("for n in 0 1 2 3; do ln -sf denied t/dev/nvidia$n; done; {CAPTURE}")).ok();
    assert_eq!(sandbox.run("gpurun plan --json --sysroot c").plan().gpus(), "-");
    let sandbox = Sandbox::new();
    Tree::at(sandbox.path("t")).frontier().link("dev/kfd", "denied-by-its-mode");
    sandbox.run(CAPTURE).ok();
    assert_has(&plans(&sandbox, "", "c"), &["/dev/kfd cannot be opened"]);
}

#[test]
fn no_secret_gets_into_a_capture() {
    let sandbox = Sandbox::new();
    let (uuid, amd_id) = ("GPU-5ec4e700-1111-4222-8333-5ec4e75ec4e7", 0x5ec4_e75e_c4e7_0001_u64);
    let (card, nic) = ("proc/driver/nvidia/gpus/0000:03:00.0", "sys/class/infiniband/ibx5ec4e75ec4e70002");
    let mut tree = Tree::at(sandbox.path("t"));
    tree.cpus(&[4], 0, 1).nvidia("03", 0, 0).nvidia("04", 0, 1).amd("05", 0, 1).slingshot(0, "07", 0);
    tree.infiniband("ibx5ec4e75ec4e70002", "06", 0).verbs_file("ibx5ec4e75ec4e70002");
    tree.port("ibx5ec4e75ec4e70002", "state", "1: DOWN");
    for (file, text) in [
        (&*format!("{card}/information"), &*format!("GPU UUID: \t {uuid}\nSerial: \t secret\nDevice Minor: \t 0")),
        (
            "proc/driver/nvidia/version",
            "NVRM version: NVIDIA Open Kernel Module  550.54.15  Build  (me@secret)\nGCC: secret",
        ),
        ("proc/driver/nvidia/params", "RegistryDwords: \"secret\"\nExcludedGpus: \"GPU-5ec4e701,GPU-5ec4e702\""),
        ("proc/sys/kernel/osrelease", "5.14.0-427.secret"),
        ("proc/sys/kernel/hostname", "secret"),
        ("proc/self/cgroup", "0::/secret"),
        ("sys/fs/cgroup/secret/cpu.max", "200000 100000"),
        ("sys/devices/virtual/dmi/id/product_name", "secret"),
        ("sys/bus/pci/devices/0000:05:00.0/serial_number", "secret"),
        ("sys/bus/pci/devices/0000:05:00.0/numa_node", "0\nsecret"),
        ("sys/bus/pci/devices/0000:07:00.0/net/enx5ec4e75ec4e7/operstate", "up"),
        ("sys/bus/pci/devices/0000:07:00.0/net/hsn0/address", "5e:c4:e7:5e:c4:e7"),
        (
            "sys/class/kfd/kfd/topology/nodes/1/properties",
            &format!("simd_count 4\nunique_id {amd_id}\nhive_id {amd_id}"),
        ),
        (&format!("{nic}/node_desc"), "secret HCA-1"),
        (&format!("{nic}/node_guid"), "5ec4:e75e:c4e7:0002"),
        ("etc/nccl.conf", "# secret\nNCCL_TOPO_FILE=/secret.xml"),
        (
            "secret.xml",
            "<system><cpu numaid='0' host_hash='secret'><pci busid='0000:03:00.0'><net guid='0x5ec4e7'/></pci></cpu></system>",
        ),
        ("dev/nvidia-secret", ""),
    ] {
        tree.file(file, text);
    }
    sandbox.write("outside", "secret").write("secret.toml", "format = 1\nextends = ['lumi']\nenv.KEY = 'secret'");
    tree.link("sys/bus/pci/devices/0000:05:00.0/local_cpulist", sandbox.path("outside").to_str().unwrap());
    sandbox.copy_gpurun().script(
        "gpurun-probe",
        "echo \"$USER: $TOKEN, /home/secret/x.so, $CUDA_VISIBLE_DEVICES 5e:c4:e7:5e:c4:e7 192.0.2.99 on $(uname -n).\" >&2; exit 1",
    );
    let capture = CAPTURE.replace("gpurun doctor", "./gpurun doctor -p secret.toml --vendor nvidia");
    let capture = capture.replace(" >said", " -- ./secret-program >said");
    let ran = sandbox.run(&format!(
        "export USER=secret-user TOKEN='a secret' SECRET=1 SLURM_JOB_NAME=secret SLURM_JOB_ID=5404747 SLURMD_NODENAME=secret1
        export SLURM_CPU_BIND_TYPE=mask_cpu:secret SLURM_HINT=\"'; secret\" OMPI_MCA_io=secret NCCL_SOCKET_IFNAME=secret
        export CUDA_VISIBLE_DEVICES=GPU-5ec4e700 ROCR_VISIBLE_DEVICES=GPU-{amd_id:016x},secret
        {capture}; gzip -dc c.tar.gz"
    ));
    let everything = ran.ok().to_lowercase();
    for secret in [
        "secret",
        "5ec4e7",
        "5e:c4",
        "5ec4:",
        "5404747",
        "192.0.2",
        &amd_id.to_string(),
        sandbox.path("").to_str().unwrap(),
    ] {
        assert!(!everything.contains(&secret.to_lowercase()), "{secret}:\n{}", everything.replace('\0', ""));
    }
    assert_has(&sandbox.read("said"), &["secret-user: a secret", "wrote c.tar.gz"]);
    assert_has(&sandbox.read("c/capture/doctor"), &["nvml: unchecked: NAME: NAME, PATH, ", "ADDRESS ADDRESS on NAME."]);
    assert_has(&sandbox.read("c/capture/environment"), &["SLURM_CPU_BIND_TYPE='mask_cpu:x'"]);
    assert_eq!(sandbox.read("c/capture/profile"), "lumi\n");
    let replayed = sandbox.run(". c/capture/environment; gpurun plan --json -p generic --vendor nvidia --sysroot c");
    assert_eq!(replayed.plan().column("/gpus/0/pci"), "0000:03:00.0");
}

#[test]
fn a_capture_replaces_no_file() {
    let sandbox = Sandbox::new();
    sandbox.write("old", "kept").run("gpurun doctor --capture old").refused(125, &["old, as it exists"]);
    assert_eq!(sandbox.read("old"), "kept");
    let ran = sandbox.run("gpurun doctor --capture nowhere/new >said");
    ran.refused(125, &["cannot create nowhere/new"]);
}

/// CONTRIBUTING.md says how to add one.
#[test]
fn the_captures_of_real_nodes_are_planned_as_they_were() {
    let folder = Path::new(REPOSITORY).join("tests/data/captures");
    let archives: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!archives.is_empty());
    for archive in archives {
        let name = archive.file_name().unwrap().to_str().unwrap().strip_suffix(".tar.gz").unwrap();
        let ran = run(&format!(
            "tar -xf '{}'; . capture/environment; gpurun plan --sysroot . --allowed-cpus $(cat capture/allowed-cpus) 2>&1",
            archive.display()
        ));
        crate::snapshots::assert_unchanged(&format!("capture-{name}"), ran.ok().into());
    }
}
