//! Generated `/sys`, `/proc/driver` and `/dev` trees for `--sysroot`. Like a real kernel's, they give a device's
//! locality only as a NUMA node.

use std::fs;
use std::path::PathBuf;

pub(crate) struct Tree {
    root: PathBuf,
    kfd_nodes: usize,
    render_minors: usize,
    verbs_files: usize,
}

/// The NUMA nodes of the GCDs on Frontier's and LUMI's node.
pub(crate) const GCD_HOMES: [i32; 8] = [3, 3, 1, 1, 0, 0, 2, 2];

fn spaced(numbers: impl Iterator<Item = usize>) -> String {
    numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(" ")
}

impl Tree {
    pub(crate) fn at(root: PathBuf) -> Self {
        Self { root, kfd_nodes: 0, render_minors: 0, verbs_files: 0 }
    }

    pub(crate) fn file(&mut self, path: &str, contents: impl ToString) -> &mut Self {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents.to_string() + "\n").unwrap();
        self
    }

    pub(crate) fn link(&mut self, path: &str, target: &str) -> &mut Self {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, path).unwrap();
        self
    }

    /// NUMA nodes of the given numbers of cores. An `l3` of 0 means no such cache.
    pub(crate) fn cpus(&mut self, numa: &[usize], l3: usize, threads: usize) -> &mut Self {
        let total: usize = numa.iter().sum();
        let list = |first: usize, cores: usize| {
            let range = |thread| format!("{}-{}", first + thread * total, first + thread * total + cores - 1);
            (0..threads).filter(|_| cores > 0).map(range).collect::<Vec<_>>().join(",")
        };
        self.file("sys/devices/system/cpu/online", list(0, total));
        for number in 0..total * threads {
            let cpu = format!("sys/devices/system/cpu/cpu{number}");
            let core = number % total;
            self.file(&format!("{cpu}/topology/thread_siblings_list"), list(core, 1));
            if let Some(group) = core.checked_div(l3) {
                self.file(&format!("{cpu}/cache/index3/level"), 3);
                self.file(&format!("{cpu}/cache/index3/shared_cpu_list"), list(group * l3, l3));
            }
        }
        self.file("sys/devices/system/node/has_memory", format!("0-{}", numa.len() - 1));
        for (id, &cores) in numa.iter().enumerate() {
            let node = format!("sys/devices/system/node/node{id}");
            let distances: Vec<_> = (0..numa.len()).map(|other| if other == id { "10" } else { "32" }).collect();
            self.file(&format!("{node}/cpulist"), list(numa[..id].iter().sum(), cores));
            self.file(&format!("{node}/distance"), distances.join(" "));
            self.file(
                &format!("{node}/meminfo"),
                format!("Node {id} MemTotal: 8388608 kB\nNode {id} MemFree: 4194304 kB"),
            );
        }
        self
    }

    /// A PCI device. `path` is its address, or its bus in hexadecimal, after those of the bridges above it: `c0/c1`.
    pub(crate) fn pci(&mut self, path: &str, numa: i32, vendor: u16, class: u16) -> String {
        let address = |part: &str| if part.contains(':') { part.into() } else { format!("0000:{part}:00.0") };
        let addresses: Vec<_> = path.split('/').map(address).collect();
        let address = addresses.last().unwrap();
        let inside = format!("devices/pci{}/{}", &addresses[0][..7], addresses.join("/"));
        self.link(&format!("sys/bus/pci/devices/{address}"), &format!("../../../{inside}"));
        self.file(&format!("sys/{inside}/numa_node"), numa)
            .file(&format!("sys/{inside}/vendor"), format!("{vendor:#06x}"));
        self.file(&format!("sys/{inside}/class"), format!("{class:#06x}00"));
        address.clone()
    }

    fn class_device(&mut self, directory: &str, address: &str) -> &mut Self {
        self.link(&format!("sys/class/{directory}/device"), &format!("../../../bus/pci/devices/{address}"))
    }

    /// Its UUID is `GPU-` and its minor, in four digits.
    pub(crate) fn nvidia(&mut self, path: &str, numa: i32, minor: usize) -> &mut Self {
        let address = self.pci(path, numa, 0x10de, 0x0302);
        let information = format!(
            "Model: \t\t A100\nGPU UUID: \t GPU-{minor:04}\nBus Location: \t {address}\nDevice Minor: \t {minor}"
        );
        self.file(&format!("proc/driver/nvidia/gpus/{address}/information"), information)
            .file(&format!("dev/nvidia{minor}"), "")
    }

    fn render_minor(&mut self) -> usize {
        self.render_minors += 1;
        127 + self.render_minors
    }

    /// The next KFD node, after one for the CPUs. Returns its render minor.
    pub(crate) fn kfd(&mut self, location: usize) -> usize {
        const NODES: &str = "sys/class/kfd/kfd/topology/nodes";
        let minor = self.render_minor();
        self.kfd_nodes += 1;
        self.file(&format!("{NODES}/0/properties"), "cpu_cores_count 16\nsimd_count 0");
        let properties = format!("simd_count 440\nlocation_id {location}\ndomain 0\ndrm_render_minor {minor}");
        self.file(&format!("{NODES}/{}/properties", self.kfd_nodes), properties);
        minor
    }

    pub(crate) fn amd(&mut self, bus: &str, numa: i32, partitions: usize) -> &mut Self {
        let address = self.pci(bus, numa, 0x1002, 0x0380);
        for partition in 0..partitions {
            let minor = self.kfd(usize::from_str_radix(bus, 16).unwrap() << 8 | partition);
            self.file(&format!("dev/dri/renderD{minor}"), "");
            self.file(&format!("sys/bus/pci/devices/{address}/drm/renderD{minor}/dev"), "");
        }
        self
    }

    pub(crate) fn intel(&mut self, bus: &str, numa: i32, tiles: usize) -> &mut Self {
        let (address, minor) = (self.pci(bus, numa, 0x8086, 0x0380), self.render_minor());
        for tile in 0..tiles {
            self.file(&format!("sys/bus/pci/devices/{address}/drm/card{}/gt/gt{tile}/id", minor - 128), tile);
        }
        self.class_device(&format!("drm/renderD{minor}"), &address).file(&format!("dev/dri/renderD{minor}"), "")
    }

    pub(crate) fn infiniband(&mut self, name: &str, path: &str, numa: i32) -> &mut Self {
        let address = self.pci(path, numa, 0x15b3, 0x0207);
        self.class_device(&format!("infiniband/{name}"), &address).port(name, "link_layer", "InfiniBand");
        self.port(name, "state", "4: ACTIVE")
    }

    /// An active port with RDMA verbs. `address` is its card's.
    pub(crate) fn verbs(&mut self, name: &str, address: &str, link_layer: &str, gbps: usize) -> &mut Self {
        self.class_device(&format!("infiniband/{name}"), address).port(name, "link_layer", link_layer);
        self.port(name, "state", "4: ACTIVE").port(name, "rate", &format!("{gbps} Gb/sec (4X)"))
    }

    /// The file through which programs open an RDMA device. They are numbered from 0.
    pub(crate) fn verbs_file(&mut self, name: &str) -> &mut Self {
        let file = format!("uverbs{}", self.verbs_files);
        self.verbs_files += 1;
        self.file(&format!("sys/class/infiniband_verbs/{file}/ibdev"), name).file(&format!("dev/infiniband/{file}"), "")
    }

    pub(crate) fn port(&mut self, name: &str, file: &str, contents: &str) -> &mut Self {
        self.file(&format!("sys/class/infiniband/{name}/ports/1/{file}"), contents)
    }

    pub(crate) fn slingshot(&mut self, number: usize, bus: &str, numa: i32) -> &mut Self {
        let address = self.pci(bus, numa, 0x17db, 0x0200);
        self.file(&format!("sys/bus/pci/devices/{address}/net/hsn{number}/operstate"), "up");
        self.class_device(&format!("cxi/cxi{number}"), &address)
    }

    pub(crate) fn frontier(&mut self) -> &mut Self {
        for (bus, numa) in ["c1", "c6", "c9", "ce", "d1", "d6", "d9", "de"].into_iter().zip(GCD_HOMES) {
            self.amd(bus, numa, 1);
        }
        for (number, bus) in ["c5", "cd", "d5", "dd"].into_iter().enumerate() {
            self.slingshot(number, bus, GCD_HOMES[2 * number]);
        }
        self.cpus(&[16; 4], 8, 2)
    }

    /// Grace sockets of 72 cores, with four GPUs between them: four sockets for GH200, and two for GB200. Each GPU adds
    /// eight NUMA nodes without CPUs, of which the first holds its memory and the others are empty.
    pub(crate) fn grace(&mut self, sockets: usize) -> &mut Self {
        const NODES: &str = "sys/devices/system/node";
        let home = |id: usize| id.checked_sub(sockets).map_or(id, |of_gpus| of_gpus / 8 * sockets / 4);
        let with_memory = |id: &usize| id.checked_sub(sockets).is_none_or(|of_gpus| of_gpus % 8 == 0);
        let ids = 0..sockets + 32;
        self.cpus(&[vec![72; sockets], vec![0; 32]].concat(), 72, 1);
        self.file(&format!("{NODES}/has_memory"), spaced(ids.clone().filter(with_memory)).replace(' ', ","));
        for id in ids.clone() {
            let distance = |other| match (id.max(other) < sockets, home(id) == home(other)) {
                _ if id == other => 10,
                (true, _) => 40,
                (false, is_near) => {
                    if is_near {
                        80
                    } else {
                        120
                    }
                }
            };
            self.file(&format!("{NODES}/node{id}/distance"), spaced(ids.clone().map(distance)));
            if !with_memory(&id) {
                self.file(
                    &format!("{NODES}/node{id}/meminfo"),
                    format!("Node {id} MemTotal: 0 kB\nNode {id} MemFree: 0 kB"),
                );
            }
        }
        for gpu in 0..4 {
            let numa = (gpu * sockets / 4) as i32;
            self.nvidia(&format!("00{gpu}9:00:00.0/00{gpu}9:01:00.0"), numa, gpu);
            self.infiniband(&format!("mlx5_{gpu}"), &format!("00{gpu}0:00:00.0/00{gpu}0:01:00.0"), numa);
        }
        self
    }

    /// A node that real launches can bind on: `cpus` are this machine's. The first half of them is NUMA node 0, with
    /// NVIDIA GPUs 2 and 3 and mlx5_1. The rest is NUMA node 1, with GPUs 0 and 1 and mlx5_0.
    pub(crate) fn around(&mut self, cpus: &[usize]) -> &mut Self {
        let middle = cpus[cpus.len() / 2];
        self.cpus(&[middle, cpus[cpus.len() - 1] + 1 - middle], 0, 1);
        self.nvidia("03", 1, 0).nvidia("41", 1, 1).nvidia("81", 0, 2).nvidia("c1", 0, 3);
        self.infiniband("mlx5_0", "04", 1).infiniband("mlx5_1", "82", 0)
    }
}
