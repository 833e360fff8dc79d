//! `tree DIR [NODE]` writes a kernel tree: of `frontier`, `gh200` or `gb200`, or of that many times Frontier's cores and GPUs.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/e2e/support/tree.rs"]
mod tree;

fn main() {
    let mut arguments = std::env::args().skip(1);
    let mut tree = tree::Tree::at(arguments.next().expect("a directory").into());
    match arguments.next().as_deref().unwrap_or("frontier") {
        "frontier" => _ = tree.frontier(),
        "gh200" => _ = tree.grace(4),
        "gb200" => _ = tree.grace(2),
        scale => scaled(&mut tree, scale.parse().expect("a node's name, or a number")),
    }
}

fn scaled(tree: &mut tree::Tree, scale: usize) {
    tree.cpus(&vec![16; 4 * scale], 8, 2);
    for numa in 0..4 * scale {
        let bus = |place| format!("{:02x}", 3 * numa + place);
        tree.amd(&bus(1), numa as i32, 1).amd(&bus(2), numa as i32, 1).slingshot(numa, &bus(3), numa as i32);
    }
}
