//! `tree DIR [SCALE]` writes a kernel tree to time: Frontier's node, or one of SCALE times its cores and GPUs.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/e2e/support/tree.rs"]
mod tree;

fn main() {
    let mut arguments = std::env::args().skip(1);
    let mut tree = tree::Tree::at(arguments.next().expect("a directory").into());
    let Some(scale) = arguments.next().map(|scale| scale.parse::<usize>().expect("a number")) else {
        tree.frontier();
        return;
    };
    tree.cpus(&vec![16; 4 * scale], 8, 2);
    for numa in 0..4 * scale {
        let bus = |place| format!("{:02x}", 3 * numa + place);
        tree.amd(&bus(1), numa as i32, 1).amd(&bus(2), numa as i32, 1).slingshot(numa, &bus(3), numa as i32);
    }
}
