//! Sites that have several kinds of node, nodes that jobs share, or memory without CPUs.

use crate::support::tree::Tree;
use crate::support::{Sandbox, assert_has, run};

#[test]
fn a_gpu_node_whose_driver_did_not_load_does_not_pass_for_a_cpu_node() {
    let sandbox = Sandbox::new();
    let kinds = "[node.cpu]\ncores = '0-3'\n[node.gpu]\nlike = 'cpu'\nvendor = 'nvidia'\ngpus = [{ numa = 0 }]";
    let mut tree = Tree::at(sandbox.write("p.toml", kinds).path("t"));
    let check = || sandbox.run("gpurun profile check --hardware --sysroot t p.toml");
    // A server's console is no GPU.
    tree.cpus(&[4], 0, 1).pci("02", 0, 0x1002, 0x0300);
    assert_has(check().ok(), &["this node is `cpu`"]);
    let card = tree.pci("41", 0, 0x10de, 0x0302);
    assert_has(check().exits(1), &["no driver has loaded (0000:41:00.0)"]);
    tree.link(&format!("sys/bus/pci/devices/{card}/driver"), "../../../bus/pci/drivers/vfio-pci");
    check().ok();
}
