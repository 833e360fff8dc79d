use proptest::prelude::*;

use super::*;
use crate::testing::{environment, seeded, site_node};

fn seen(node: &Node, variables: &str, reading: Reading) -> String {
    crate::text::join(listing(node, &environment(variables), reading).visible.iter().map(|it| it.gpu), ",")
}

#[test]
fn amds_two_filters_apply_in_sequence() {
    let node = site_node("frontier", "ex235a");
    for (variables, literal, intended) in [
        ("ROCR_VISIBLE_DEVICES=2 CUDA_VISIBLE_DEVICES=2", "", "2"),
        ("ROCR_VISIBLE_DEVICES=2,3,0,1 CUDA_VISIBLE_DEVICES=2,3,0,1", "0,1,2,3", "2,3,0,1"),
        ("ROCR_VISIBLE_DEVICES=5,6 HIP_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=0", "6", "6"),
        ("ROCR_VISIBLE_DEVICES=0x3,07,010,1", "3,7", "3,7"),
        ("ROCR_VISIBLE_DEVICES=2 CUDA_VISIBLE_DEVICES=-1", "", ""),
    ] {
        assert_eq!(seen(&node, variables, Reading::Literal), literal, "{variables}");
        assert_eq!(seen(&node, variables, Reading::Intended), intended, "{variables}");
    }
}

#[test]
fn runtimes_number_only_the_gpus_that_they_can_open() {
    let mut node = site_node("perlmutter", "gpu");
    node.gpus[0].accessible = false;
    assert_eq!(seen(&node, "CUDA_VISIBLE_DEVICES=2,0", Reading::Literal), "3,1");
}

#[test]
fn a_uuid_that_partitions_share_ends_the_list() {
    let mut node = site_node("tuolumne", "cpx");
    node.gpus.iter_mut().for_each(|gpu| gpu.uuid = Some("GPU-00ab".into()));
    assert_eq!(seen(&node, "ROCR_VISIBLE_DEVICES=7,GPU-00AB,8", Reading::Literal), "7");
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn whatever_the_lists_say_a_choice_from_them_reads_back_as_that_gpu(
        site in prop::sample::select(&[("perlmutter", "gpu"), ("frontier", "ex235a"), ("aurora", "gpu")][..]),
        lists in prop::collection::vec(
            prop::option::of("([0-9]{1,2}|[0-5]\\.[0-2]|GPU-|MIG-é|-1|0x| ),?[0-7,]{0,6}|\\PC{0,6}"),
            5,
        ),
        hierarchy in prop::sample::select(&["FLAT", "COMPOSITE"][..]),
        denied in 0..16usize,
        hip_only: bool,
    ) {
        let mut node = site_node(site.0, site.1);
        node.gpus.get_mut(denied).into_iter().for_each(|gpu| gpu.accessible = false);
        let given = VARIABLES.into_iter().zip(lists).filter_map(|(name, list)| Some((name, list?)));
        let env: Environment = given.chain([(HIERARCHY, hierarchy.into())]).collect();
        for chosen in listing(&node, &env, Reading::Intended).visible {
            prop_assert!(node.gpu(chosen.gpu).accessible);
            let mut env = env.clone();
            for (name, value) in
                select(&node, &[&chosen], Dialect { hip_only, hierarchy: Some(hierarchy), neighbours: &[] })
            {
                env.unset(name);
                value.into_iter().for_each(|value| env.set(name, value));
            }
            let shown: Vec<_> = listing(&node, &env, Reading::Literal).visible.iter().map(|it| it.gpu).collect();
            prop_assert_eq!(shown, [chosen.gpu]);
        }
    }
}
