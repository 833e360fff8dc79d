//! `gpurun doctor --report` on generated nodes, and `gpurun audit` on their lines.

use crate::launchers::{SLURM, has_slurm, run_lines};
use crate::runtimes::bed::{Bed, CUDA_535};
use crate::runtimes::nodes;
use crate::support::needs::{self, require};
use crate::support::tree::Tree;
use crate::support::{Ran, Sandbox, assert_has, items, spaced, text};

const PCI: &str = "sys/bus/pci/devices";

/// Two AMD GPUs, each behind a root port, and two InfiniBand ports.
fn sound_node(sandbox: &Sandbox) {
    let mut tree = Tree::at(sandbox.path("sound"));
    tree.cpus(&[2, 2], 0, 1).file("sys/module/amdgpu/version", "6.3.6");
    for (numa, (bridge, bus)) in [(0, ("10", "11")), (1, ("20", "21"))] {
        tree.pci(bridge, numa, 0x1022, 0x0604);
        let card = tree.pci(&format!("{bridge}/{bus}"), numa, 0x1002, 0x0380);
        let minor = tree.kfd(usize::from_str_radix(bus, 16).unwrap() << 8);
        tree.file(&format!("dev/dri/renderD{minor}"), "");
        tree.file(&format!("sys/class/kfd/kfd/topology/nodes/{}/gpu_id", numa + 1), numa + 100);
        for end in [&card, &format!("0000:{bridge}:00.0")] {
            tree.file(&format!("{PCI}/{end}/max_link_width"), 16).file(&format!("{PCI}/{end}/current_link_width"), 16);
        }
        for (name, contents) in [
            ("device", "0x7408"),
            ("mem_info_vram_total", "68702699520"),
            ("mem_info_vram_used", "10960896"),
            ("ras/umc_err_count", "ue: 0\nce: 0"),
            ("hwmon/hwmon3/temp2_input", "45000"),
            ("hwmon/hwmon3/temp2_crit", "100000"),
        ] {
            tree.file(&format!("{PCI}/{card}/{name}"), contents);
        }
        let nic = tree.pci(&format!("3{numa}"), numa, 0x15b3, 0x0207);
        tree.verbs(&format!("mlx5_{numa}"), &nic, "InfiniBand", 200);
    }
    std::fs::create_dir_all(sandbox.path("sound/sys/class/kfd/kfd/proc")).unwrap();
}

/// Commands that damage the tree, the code that `audit` then gives, and the check of `doctor` that warns.
const FAULTS: [(&str, &str, &str); 20] = [
    ("rm -r $kfd/topology/nodes/2 $gpu", "gpu-count", ""),
    ("rm -r $kfd/topology/nodes/2", "gpu-no-driver gpu-count", "gpus"),
    ("echo 0x740f >$gpu/device; echo 0x740f >$pci/0000:11:00.0/device", "gpu-model", ""),
    ("echo 6.7.0 >sys/module/amdgpu/version", "driver-version", ""),
    ("echo 8 >$gpu/current_link_width", "pcie-width", "pcie"),
    ("echo 8 | tee $gpu/current_link_width $pci/0000:20:00.0/max_link_width", "pcie-width", ""),
    ("mkdir $kfd/proc/1; echo 30000000000 | tee $gpu/mem_info_vram_used $kfd/proc/1/vram_101", "gpu-memory-in-use", ""),
    ("printf 'ue: 2\\nce: 0\\n' >$gpu/ras/umc_err_count", "gpu-ecc", "gpus"),
    ("printf 'ue: 0\\nce: 50000\\n' >$gpu/ras/umc_err_count", "gpu-ecc", ""),
    ("echo '0x00000002 : 0x00001000 : P' >$gpu/ras/gpu_vram_bad_pages", "gpu-pages", "gpus"),
    ("yes '0x00000002 : 0x00001000 : R' | head -600 >$gpu/ras/gpu_vram_bad_pages", "gpu-pages", "gpus"),
    ("echo 101000 >$gpu/hwmon/hwmon3/temp2_input", "gpu-throttled", "gpus"),
    ("echo '1: DOWN' >$port/state", "port-down", "fabric"),
    ("echo '100 Gb/sec (2X HDR)' >$port/rate", "port-slow", "fabric"),
    ("echo '10 Gb/sec (4X SDR)' >$port/rate", "port-slow", ""),
    ("rm -r sys/class/infiniband/mlx5_1", "port-count", ""),
    ("echo 0-2 >sys/devices/system/cpu/online", "core-count", ""),
    ("sed -i 's/8388608/7340032/; s/4194304/3145728/' $memory", "memory-total", ""),
    ("sed -i s/4194304/419430/ $memory", "memory-in-use", ""),
    // Small differences, a link that is slow because it is idle, and memory that only holds a cache.
    (
        "sed -i 's/8388608/8300000/; s/4194304/100/' $memory; echo 'Node 1 Inactive(file): 4000000 kB' >>$memory
        echo '2.5 GT/s PCIe' >$gpu/current_link_speed; echo 300000000 >$gpu/mem_info_vram_used
        printf 'ue: 0\\nce: 3\\n' >$gpu/ras/umc_err_count; yes '0x2 : 0x1000 : R' | head -16 >$gpu/ras/gpu_vram_bad_pages",
        "",
        "",
    ),
];

/// The line of a node named `HOST`, after `damage`. Its tree stays in `t`.
fn line(sandbox: &Sandbox, damage: &str) -> String {
    let ran = sandbox.run(&format!(
        "rm -rf t; cp -a sound t; pci={PCI} kfd=sys/class/kfd/kfd port=sys/class/infiniband/mlx5_1/ports/1
        gpu=$pci/0000:21:00.0 memory=sys/devices/system/node/node1/meminfo
        (cd t; {damage}) >/dev/null; SLURMD_NODENAME=HOST gpurun doctor --report --sysroot t"
    ));
    assert!(ran.quiet().lines().count() == 1 && ran.out.len() < 700, "{}", ran.out);
    ran.out
}

/// `audit` on nodes `n0`, `n1`, … that have these lines.
fn audit<'a>(sandbox: &Sandbox, lines: impl Iterator<Item = &'a String>, options: &str) -> Ran {
    let log: String =
        lines.enumerate().map(|(n, line)| format!("{n}: {}", line.replace("HOST", &format!("n{n}")))).collect();
    sandbox.write("log", log).run(&format!("gpurun audit {options} log"))
}

fn excluded(ran: &Ran) -> String {
    spaced(items(&ran.json()["exclude"]).map(text))
}

#[test]
fn each_fault_names_exactly_its_node_among_eight_and_among_ten_thousand() {
    let sandbox = Sandbox::new();
    sound_node(&sandbox);
    let (sound, mut faulty) = (line(&sandbox, ":"), Vec::new());
    for (damage, codes, check) in FAULTS {
        let odd = line(&sandbox, damage);
        let ran = audit(&sandbox, (0..8).map(|n| if n == 5 { &odd } else { &sound }), "--json");
        ran.exits(i32::from(!codes.is_empty()));
        assert_eq!(ran.findings().replace(":1", ""), codes, "{damage}");
        assert_eq!(excluded(&ran), if codes.is_empty() { "" } else { "n5" }, "{damage}");

        let alone = sandbox.run("gpurun doctor --json --sysroot t");
        let warning = ["gpus", "pcie", "fabric"].into_iter().filter(|name| alone.check(name)["status"] == "warning");
        assert_eq!(spaced(warning), check, "{damage}");
        faulty.push(odd);
    }
    let lines = (0..10_000usize).map(|n| faulty.get(n.wrapping_sub(7000)).unwrap_or(&sound));
    let ran = audit(&sandbox, lines, "");
    assert!(ran.exits(1).ends_with("--requires=-host:n[7000-7018]\n  Slurm:  --exclude=n[7000-7018]"), "{}", ran.out);
    assert_has(
        &ran.out,
        &["n7004: a PCIe link", "0000:21:00.0 at x8 of x16", "27.9 GiB on GPU 1 by ", "(pid 1, user "],
    );
}

#[test]
fn a_second_kind_of_node_draws_a_note_and_its_faults_a_finding() {
    let sandbox = Sandbox::new();
    sound_node(&sandbox);
    let sound = line(&sandbox, ":");
    for (damage, ..) in [0, 2, 14, 15, 16, 17].map(|fault| FAULTS[fault]) {
        let other = line(&sandbox, damage);
        let ran = audit(&sandbox, (0..8).map(|n| if n < 2 { &other } else { &sound }), "");
        assert_has(
            ran.ok(),
            &["Note: [nodes-differ] n[0-1]: ", ", where n2 has ", "8 nodes: no firm finding, 1 note."],
        );
        assert!(!ran.out.contains("--exclude"), "{}", ran.out);
        assert_eq!(excluded(&audit(&sandbox, (0..9).map(|n| if n < 2 { &other } else { &sound }), "--json")), "n0 n1");
    }
    for (damage, ..) in [4, 5, 7, 12, 13].map(|fault| FAULTS[fault]) {
        let broken = line(&sandbox, damage);
        assert_eq!(excluded(&audit(&sandbox, (0..8).map(|n| if n < 2 { &broken } else { &sound }), "--json")), "n0 n1");
    }
    let narrow = line(&sandbox, FAULTS[4].0);
    assert_has(
        audit(&sandbox, [&narrow; 8].into_iter(), "").ok(),
        &["Note: 8 of 8 nodes have the same problem, for example n0: a PCIe link"],
    );
}

#[test]
fn nodes_that_differ_never_pass_in_silence_however_many_there_are_of_each() {
    let sandbox = Sandbox::new();
    sound_node(&sandbox);
    let sound = line(&sandbox, ":");
    // Memory that most nodes have in use is taken for the system's.
    for (damage, ..) in FAULTS.into_iter().filter(|(_, codes, _)| !["", "memory-in-use"].contains(codes)) {
        let odd = line(&sandbox, damage);
        for (odd_ones, all) in [(1, 2), (2, 3), (4, 8), (7, 8)] {
            let report = audit(&sandbox, (0..all).map(|n| if n < odd_ones { &odd } else { &sound }), "--json").json();
            let said: usize = ["findings", "notes", "common"].iter().map(|key| items(&report[key]).count()).sum();
            assert!(said > 0, "{odd_ones} of {all}: {damage}");
        }
    }
}

#[test]
fn of_two_nodes_the_one_that_has_lost_a_gpu_is_excluded_but_not_one_with_half_as_many() {
    let sandbox = Sandbox::with_gpus();
    let with = |gpus: usize| {
        let lost = &["03", "41"][..4 - gpus];
        let remove =
            spaced(lost.iter().map(|bus| format!("c/proc/driver/nvidia/gpus/0000:{bus}:00.0 c/{PCI}/0000:{bus}:00.0")));
        sandbox
            .run(&format!(
                "rm -rf c; cp -a t c; rm -rf {remove}; SLURMD_NODENAME=HOST gpurun doctor --report --sysroot c"
            ))
            .out
    };
    let (four, three, two) = (with(4), with(3), with(2));
    let verdict = |lines: &[&String]| {
        let ran = audit(&sandbox, lines.iter().copied(), "--json");
        [ran.findings(), ran.notes(), excluded(&ran)]
    };
    assert_eq!(verdict(&[&three, &four]), ["gpu-count:1", "", "n0"]);
    assert_eq!(verdict(&[&two, &four]), ["", "nodes-differ:1", ""]);
    assert_eq!(verdict(&[&three, &three, &three, &four]), ["", "nodes-differ:1", ""]);
}

#[test]
fn the_lines_of_release_0_2_0_are_still_compared() {
    let ran = Sandbox::new().run(r#"gpurun audit --json "$REPOSITORY/tests/data/nodes-0.2.0.log""#);
    assert_eq!([ran.findings(), ran.notes(), excluded(&ran)], ["pcie-width:1", "gpu-pages:1", "n2"]);
    assert_eq!(ran.json()["nodes"], 4);
}

#[test]
fn nodes_without_a_line_are_named_even_where_the_jobs_list_is_long() {
    let sandbox = Sandbox::new();
    sound_node(&sandbox);
    let ran = sandbox.run(
        "export SLURM_STEP_NODELIST=nid[$(seq -s, 100000 2 100046)] SLURM_LOCALID=0 SLURM_PROCID=0 SLURM_STEP_NUM_NODES=24
        for n in $(seq 100004 2 100044); do SLURMD_NODENAME=nid$n gpurun doctor --report --sysroot sound; done >log
        gpurun audit --json log",
    );
    assert_eq!((&*ran.findings(), &*excluded(&ran)), ("nodes-missing:3", "nid100000 nid100002 nid100046"));
    assert_eq!(excluded(&sandbox.run("head -1 log | gpurun audit --json")), "");
    let hostile = sandbox.run("(sed '1s/nid100004/a;reboot/' log) | gpurun audit --json");
    assert_eq!(hostile.findings(), "nodes-missing:4 lines-damaged:1");
}

#[test]
fn a_node_whose_driver_hangs_still_gives_its_line() {
    require!(needs::time());
    let sandbox = Sandbox::with_gpus();
    // The probe stops the process that reads the devices, as a driver would.
    sandbox.copy_gpurun().script("gpurun-probe", "kill -STOP $PPID");
    let ran = sandbox.run("SLURMD_NODENAME=n1 ./gpurun doctor --report --sysroot t | gpurun audit --json");
    assert_eq!((&*ran.findings(), &*excluded(&ran)), ("driver-hangs:1", "n1"));
}

#[test]
fn under_slurm_the_nodes_have_its_names_and_only_processes_of_no_job_count_as_busy() {
    require!(has_slurm());
    let report = "srun -N2 --ntasks-per-node=1 env -u GPURUN_SYSROOT gpurun doctor --report";
    let lines = [
        &*format!(
            "cp /bin/yes ofjob; srun -n1 sh -c './ofjob >/dev/null' & wait-until 'pgrep -x ofjob >/dev/null'; {report} | tee sound"
        ),
        &format!("cp /bin/yes stray; ./stray >/dev/null & {report} | tee busy; kill $!"),
        "! { grep 'host.:.n1' sound; grep 'host.:.n2' busy; } | gpurun audit",
        "! grep 'host.:.n1' sound | gpurun audit",
    ];
    let logs = run_lines(&Sandbox::with_gpus(), SLURM, &lines);
    assert!(logs[0].lines().count() == 2 && !logs[..2].concat().contains("ofjob"), "{logs:?}");
    assert_has(&logs[2], &["[busy-processes] n2: ", "stray (pid", "--exclude=n2"]);
    assert_has(&logs[3], &["line from 1 node: n2"]);
}

#[test]
fn the_real_nvml_tells_of_errors_throttling_and_memory_in_use() {
    require!(CUDA_535.is_ready());
    let bed = Bed::new(CUDA_535, |root| nodes::nvidia("nvidia-eight", root));
    let card = format!("t/proc/driver/nvidia/gpus/{}", bed.node.addresses[5]);
    let ran = bed.run(&format!(
        "for node in n1 n2; do SLURMD_NODENAME=$node gpurun doctor --report; done >log
        touch {card}/ailing
        echo $$ 3000000000 >{card}/processes
        SLURMD_NODENAME=n3 gpurun doctor --report | cat log - | gpurun audit"
    ));
    let on_card = format!("GPU {}", bed.node.addresses[5]);
    assert_has(ran.exits(1), &["2.8 GiB on GPU 5 by bash (pid ", "3 nodes: 3 findings", "--exclude=n3"]);
    assert_has(&ran.out, &[&format!("uncorrected ECC errors: 3 on {on_card}"), &format!("power supply: {on_card}")]);
}
