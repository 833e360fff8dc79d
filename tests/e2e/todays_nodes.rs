//! B200, GH200, GB200, MI300A and DGX Spark: a healthy one is never blamed, a fault still names its node, and ranks are placed
//! well on each.

use crate::support::needs::{self, require};
use crate::support::tree::Tree;
use crate::support::{Ran, Sandbox, assert_has, items, spaced, text};

type Build = fn(&mut Tree) -> &mut Tree;

const PRELUDE: &str = "export LD_LIBRARY_PATH=$PWD/lib GPURUN_SYSROOT=$PWD/t
    pci=t/sys/bus/pci/devices ib=t/sys/class/infiniband numa=t/sys/devices/system/node kfd=t/sys/class/kfd/kfd
    port() { echo \"$3\" >$ib/$1/ports/1/$2; }
    retire() { yes '0x00000002 : 0x00001000 : R' | head -$2 >$pci/$1/ras/gpu_vram_bad_pages; }";

/// A healthy node in `sound`, with an NVML that answers for it and no runtime.
struct Node(Sandbox);

impl Node {
    fn new(build: Build) -> Self {
        let sandbox = Sandbox::new();
        build(&mut Tree::at(sandbox.path("sound")));
        sandbox
            .build("mkdir lib; cc -shared -fPIC", "nvml_state", "lib/libnvidia-ml.so.1")
            .write("lib/libcuda.so.1", "");
        Self(sandbox)
    }

    /// Runs `lines` on a fresh copy of the node.
    fn run(&self, lines: &str) -> Ran {
        self.0.run(&format!("rm -rf t; cp -a sound t; {PRELUDE}; {lines}"))
    }

    /// What `audit` makes of four nodes, of which n3 has had the `change`.
    fn audit(&self, change: &str) -> String {
        let ran = self.run(&format!(
            "SLURMD_NODENAME=HOST gpurun doctor --report >line; for n in 0 1 2; do sed s/HOST/n$n/ line; done >log
            {change}
            SLURMD_NODENAME=n3 gpurun doctor --report >>log; gpurun audit --json log"
        ));
        assert!(self.0.read("log").lines().all(|line| line.len() < 1000));
        let report = ran.json();
        assert_eq!(report["common"], serde_json::json!([]), "{change}");
        let named = |key: &str, label: &'static str| {
            items(&report[key]).map(move |it| format!("{label}{} {}", text(&it["code"]), text(&it["hosts"])))
        };
        let excluded = items(&report["exclude"]).map(|host| format!("exclude {}", text(host)));
        named("findings", "").chain(named("notes", "note ")).chain(excluded).collect::<Vec<_>>().join(", ")
    }

    #[track_caller]
    fn assert_audits(&self, cases: &[(&str, &str)]) {
        assert_eq!(self.audit(""), "");
        assert_eq!(self.run("gpurun doctor --report | gpurun audit").ok(), "1 node: no findings.");
        let doctor = self.run("gpurun doctor --json");
        for check in ["gpus", "pcie", "fabric"] {
            assert_eq!(doctor.check(check)["status"], "ok", "{}", doctor.check(check));
        }
        for (change, expected) in cases {
            assert_eq!(self.audit(change), *expected, "{change}");
        }
    }

    /// The ports that `--with nic` gives each rank after `change`.
    fn ports(&self, change: &str) -> String {
        self.run(&format!("{change}\ngpurun plan --json --with nic --order gpu")).plan().var("UCX_NET_DEVICES")
    }
}

const B200_RAILS: &str = "mlx5_4:1 mlx5_5:1 mlx5_6:1 mlx5_7:1 mlx5_8:1 mlx5_9:1 mlx5_10:1 mlx5_11:1";

#[test]
fn a_b200_on_infiniband() {
    let node = Node::new(|tree| tree.b200("InfiniBand"));
    let (gpu, nic) = ("$pci/0000:13:00.0", "$pci/0000:15:00.0");
    node.assert_audits(&[
        ("port mlx5_5 state '1: DOWN'", "port-down n3, exclude n3"),
        ("port mlx5_5 rate '200 Gb/sec (2X NDR)'", "port-slow n3, exclude n3"),
        ("rm -r t/proc/driver/nvidia/gpus/0000:13:00.0 $pci/0000:13:00.0", "gpu-count n3, exclude n3"),
        (&format!("echo 8 >{nic}/current_link_width"), "pcie-width n3, exclude n3"),
        (&format!("echo 8 >{gpu}/current_link_width"), "note pcie-width n3"),
        (
            &format!("echo 8 >{gpu}/current_link_width; cp {gpu}/{{max,current}}_link_speed"),
            "pcie-width n3, exclude n3",
        ),
        (&format!("echo '2.5 GT/s PCIe' >{nic}/current_link_speed"), "note pcie-width n3"),
        ("port mlx5_12 state '1: DOWN'", "port-down n3, exclude n3"),
        ("for n in {4..11}; do port mlx5_$n rate '200 Gb/sec (2X NDR)'; done", "port-slow n3, exclude n3"),
        ("rm t/dev/nvidia3", "note nodes-differ n3"),
        ("mkdir -p t/sys/module/nvidia_peermem", "note nodes-differ n3"),
        ("export NVML_USED=30", "gpu-memory-in-use n3, exclude n3"),
        // HW_SLOWDOWN for a moment, for good, and with HW_THERMAL_SLOWDOWN.
        ("export NVML_REASONS=8 NVML_LASTING=3", ""),
        ("export NVML_REASONS=8", "note gpu-throttled n3"),
        ("export NVML_REASONS=48", "gpu-throttled n3, exclude n3"),
    ]);
    let idle = node.run(&format!("echo 8 >{gpu}/current_link_width; gpurun doctor --json"));
    assert_eq!(idle.check("pcie")["status"], "unchecked");
    assert_has(&spaced(items(&idle.json()["notes"])), &["0000:13:00.0 at x8 of x16", "save power"]);
    assert_eq!(node.ports(""), B200_RAILS);
}

#[test]
fn a_b200_on_roce_has_no_infiniband_fabric() {
    let node = Node::new(|tree| tree.b200("Ethernet"));
    node.assert_audits(&[("port mlx5_5 state '1: DOWN'", "port-down n3, exclude n3")]);
    assert_eq!(node.ports(""), B200_RAILS);
    assert_eq!(node.ports("rm -r $ib/mlx5_{4..13}"), spaced(["-"; 8]));
    // In a virtual machine only the board's id tells.
    let by_board = "rm -r $ib/mlx5_{1..13}; echo NVD0000000079 >$ib/mlx5_0/board_id";
    assert_eq!(node.ports(by_board), spaced(["-"; 8]));
    assert_eq!(node.ports("rm -r $ib/mlx5_{1..13}"), spaced(["mlx5_0:1"; 8]));
}

#[test]
fn a_device_for_subnet_management_is_no_port() {
    let node = Node::new(|tree| tree.b200("InfiniBand"));
    let smi = "cp -a $ib/mlx5_4 $ib/smi0; port smi0 rate '100 Gb/sec (1X NDR)'";
    assert_eq!(node.audit(smi), "");
    assert_eq!(node.ports(&format!("{smi}; port smi0 rate '800 Gb/sec (4X XDR)'")), B200_RAILS);
}

#[test]
fn in_a_pod_ranks_get_only_the_ports_that_can_be_opened() {
    let node = Node::new(|tree| tree.b200("InfiniBand"));
    let (some, none) = ("rm t/dev/infiniband/uverbs{5,6,7,9,10,11}", "rm -r t/dev/infiniband");
    assert_eq!(node.ports(some), spaced([["mlx5_4:1"; 4], ["mlx5_8:1"; 4]].concat()));
    assert_eq!(node.ports(none), spaced(["-"; 8]));
    let fabric = |change| node.run(&format!("{change}; gpurun doctor --json")).check("fabric");
    assert_eq!([&fabric(some)["status"], &fabric(none)["status"]], ["ok", "warning"]);
    assert_has(&text(&fabric(some)["detail"]), &["2 infiniband ports up", "/dev/infiniband device of mlx5_5:1, "]);
    assert_eq!(node.audit(some), "note nodes-differ n3");
}

#[test]
fn on_gh200_and_gb200_only_the_memory_of_processes_is_in_use() {
    let builds: [Build; 2] = [|tree| tree.grace(4), |tree| tree.grace(2)];
    for (build, first_of_gpus) in builds.into_iter().zip([4, 2]) {
        let node = Node::new(build);
        let kept = format!("export NVML_USED=90; sed -i s/4194304/1000/ $numa/node{first_of_gpus}/meminfo");
        node.assert_audits(&[
            (&kept, ""),
            ("for n in 0 1 2 3; do port mlx5_$n link_layer Ethernet; done", "note nodes-differ n3"),
            ("sed -i 's/,[0-9]*$//' $numa/has_memory", "note nodes-differ n3"),
            ("export NVML_USED=90 NVML_HELD=30", "gpu-memory-in-use n3, exclude n3"),
            ("sed -i s/4194304/1000/ $numa/node0/meminfo", "memory-in-use n3, exclude n3"),
            ("port mlx5_1 state '1: DOWN'", "port-down n3, exclude n3"),
        ]);
        let claim = "gpurun -q --claim-memory 80G --claim-timeout 0 -- true";
        node.run(&format!("NVML_USED=90 {claim}")).ok();
        node.run(&format!("NVML_USED=90 NVML_HELD=30 {claim}")).refused(125, &["no GPU was free"]);
    }
}

#[test]
fn an_mi300a_has_the_memory_of_its_numa_node() {
    let node = Node::new(Tree::mi300a);
    node.assert_audits(&[
        ("retire 0000:22:00.0 16", ""),
        ("retire 0000:22:00.0 160", "note gpu-pages n3"),
        ("echo 18446744073709547520 >$kfd/proc/1/vram_101", ""),
        ("echo 3000000000 >$kfd/proc/1/vram_101", "gpu-memory-in-use n3, exclude n3"),
        ("printf 'ue: 1\\nce: 0\\n' >$pci/0000:22:00.0/ras/umc_err_count", "gpu-ecc n3, exclude n3"),
        ("echo down >$pci/0000:21:00.0/net/hsn2/operstate", "port-down n3, exclude n3"),
    ]);
    // Later kernels have no files for the VRAM of an APU.
    for change in [":", "rm $pci/*/mem_info_vram_*"] {
        let claim = |size| node.run(&format!("{change}; gpurun -q --claim-memory {size} --claim-timeout 0 -- true"));
        claim("3G").ok();
        claim("5G").refused(125, &["no GPU was free"]);
        claim("9G").refused(125, &["can never be met", "8.0 GiB"]);
    }
}

#[test]
fn a_dgx_spark_has_two_kinds_of_core_and_two_devices_for_one_cable() {
    let node = Node::new(Tree::spark);
    node.assert_audits(&[
        ("port rocep1s0f1 state '1: DOWN'; port roceP2p1s0f1 state '1: DOWN'", "port-down n3, exclude n3"),
        ("echo 2 >$pci/0002:01:00.0/current_link_width", "pcie-width n3, exclude n3"),
    ]);
    assert_eq!(node.ports(""), "rocep1s0f1:1,roceP2p1s0f1:1");
    let cpus = |change: &str, options: &str| node.run(&format!("{change}\ngpurun plan --json {options}")).plan().cpus();
    assert_eq!(cpus("", ""), "0-19");
    assert_eq!(cpus("", "--cores 4"), "5-8");
    assert_eq!(cpus("", "--ranks 2"), "0-9 10-19");
    assert_eq!(cpus("", "--ranks 2 --cores 5"), "5-9 15-19");
    let fast = |cpus: &str| crate::support::numbers(cpus).iter().filter(|&cpu| cpu % 10 >= 5).count();
    assert_eq!(spaced(cpus("", "--ranks 4").split(' ').map(fast)), "3 3 2 2");
    let of_intel = "mkdir t/sys/devices/cpu_atom; echo 0-11 >t/sys/devices/cpu_atom/cpus";
    assert_eq!(cpus(of_intel, "--cores 4"), "12-15");
}

#[test]
fn a_card_that_sleeps_is_not_woken() {
    require!(needs::programs("strace"));
    let node = Node::new(Tree::mi300a);
    let reads = |status| {
        let ran = node.run(&format!(
            "card=$pci/0000:02:00.0; mkdir -p $card/power $card/hwmon/hwmon1; echo {status} >$card/power/runtime_status
            echo 100000 >$card/hwmon/hwmon1/temp1_crit
            strace -f -o trace -e openat gpurun doctor --report >line; grep temp1_input trace | wc -l"
        ));
        ran.ok().to_owned()
    };
    assert_eq!([reads("active"), reads("suspended")], ["1", "0"]);
}
