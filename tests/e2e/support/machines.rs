//! Generated trees of the kinds of node that are sold today, with the oddities that a healthy one has.

use super::tree::Tree;

const PCI: &str = "sys/bus/pci/devices";

impl Tree {
    /// A link of `lanes` lanes and 32 GT/s, from a new bridge at the path `upper` to the device at the address `lower`.
    fn link_of(&mut self, upper: &str, lower: &str, numa: i32, lanes: usize) -> &mut Self {
        let upper = self.pci(upper, numa, 0x8086, 0x0604);
        for end in [&upper, lower] {
            for which in ["max", "current"] {
                self.file(&format!("{PCI}/{end}/{which}_link_width"), lanes);
                self.file(&format!("{PCI}/{end}/{which}_link_speed"), "32.0 GT/s PCIe");
            }
        }
        self
    }

    /// A ConnectX-7's port that is up, with its file for verbs. Returns its address.
    fn connectx(&mut self, name: &str, path: &str, numa: i32, link_layer: &str, rate: &str) -> String {
        let address = self.pci(path, numa, 0x15b3, 0x0207);
        self.verbs(name, &address, link_layer, 0).port(name, "rate", rate);
        self.file(&format!("{PCI}/{address}/device"), "0x1021").verbs_file(name);
        address
    }

    /// HGX B200: eight GPUs, each with a 400 Gb/s port of `link_layer` named mlx5_4 to mlx5_11. mlx5_0 to mlx5_3 manage the
    /// NVSwitches. mlx5_12 and mlx5_13 are for storage, with two lanes each. The GPUs are idle, with links of 2.5 GT/s.
    pub(crate) fn b200(&mut self, link_layer: &str) -> &mut Self {
        self.cpus(&[8, 8], 0, 1);
        for function in 0..4 {
            let path = format!("04/0000:05:00.{function}");
            self.connectx(&format!("mlx5_{function}"), &path, 0, "InfiniBand", "100 Gb/sec (2X HDR)");
        }
        for gpu in 0..8 {
            let (numa, bus) = (gpu as i32 / 4, gpu + 1);
            let (switch, card) = (format!("{bus}0/{bus}1"), format!("0000:{bus}3:00.0"));
            self.nvidia(&format!("{switch}/{bus}2/{bus}3"), numa, gpu).link_of(
                &format!("{switch}/{bus}2"),
                &card,
                numa,
                16,
            );
            self.file(&format!("{PCI}/{card}/current_link_speed"), "2.5 GT/s PCIe");
            let (name, path) = (format!("mlx5_{}", gpu + 4), format!("{switch}/{bus}4/{bus}5"));
            let nic = self.connectx(&name, &path, numa, link_layer, "400 Gb/sec (4X NDR)");
            self.link_of(&format!("{switch}/{bus}4"), &nic, numa, 16);
        }
        for (numa, name) in [(0, "mlx5_12"), (1, "mlx5_13")] {
            self.connectx(name, &format!("a{numa}"), numa, link_layer, "200 Gb/sec (2X NDR)");
        }
        self
    }

    /// Four MI300A, each a NUMA node of 8 GiB with a Slingshot port. The second has had one memory error.
    pub(crate) fn mi300a(&mut self) -> &mut Self {
        self.cpus(&[24; 4], 8, 2).file("sys/module/amdgpu/version", "6.10.5");
        for apu in 0..4 {
            let card = format!("{PCI}/0000:{apu}2:00.0");
            self.amd(&format!("{apu}2"), apu as i32, 1).slingshot(apu, &format!("{apu}1"), apu as i32);
            self.file(&format!("sys/class/kfd/kfd/topology/nodes/{}/gpu_id", apu + 1), 100 + apu);
            self.file(&format!("{card}/device"), "0x74a0").file(&format!("{card}/ras/umc_err_count"), "ue: 0\nce: 0");
            self.file(&format!("{card}/mem_info_vram_total"), 0).file(&format!("{card}/mem_info_vram_used"), 0);
        }
        self.file(
            &format!("{PCI}/0000:12:00.0/ras/gpu_vram_bad_pages"),
            ["0x00000002 : 0x00001000 : R"; 16].join("\n"),
        );
        self.file("sys/class/kfd/kfd/proc/1/pasid", 1)
    }

    /// DGX Spark: ten slow cores and ten fast, one GPU, and a NIC of two ports that is two PCIe devices. One port has a cable.
    pub(crate) fn spark(&mut self) -> &mut Self {
        self.cpus(&[20], 10, 1).nvidia("000f:00:00.0/000f:01:00.0", 0, 0);
        for cpu in 0..20 {
            let capacity = [718, 997, 731, 1024][cpu / 5];
            self.file(&format!("sys/devices/system/cpu/cpu{cpu}/cpu_capacity"), capacity);
        }
        for (domain, start) in [("0000", "rocep1s0f"), ("0002", "roceP2p1s0f")] {
            for function in 0..2 {
                let (name, path) =
                    (format!("{start}{function}"), format!("{domain}:00:00.0/{domain}:01:00.{function}"));
                self.connectx(&name, &path, 0, "Ethernet", "200 Gb/sec (2X NDR)");
            }
            self.port(&format!("{start}0"), "state", "1: DOWN");
            self.link_of(&format!("{domain}:00:00.0"), &format!("{domain}:01:00.0"), 0, 4);
        }
        self
    }
}
