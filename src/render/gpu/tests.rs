use proptest::prelude::*;

use super::*;
use crate::model::variables::{CUDA, HIP, LEVEL_ZERO, ROCR};
use crate::model::{Hardware, Vendor};
use crate::testing::{environment, node_of, seeded, site_hardware};

fn seen(node: &Hardware, variables: &str, reading: Reading) -> String {
    crate::model::text::join(
        listing(&node_of(node), &environment(variables), reading).visible.iter().map(|it| it.gpu),
        ",",
    )
}

#[test]
fn amds_two_filters_apply_in_sequence() {
    let node = site_hardware("frontier", "ex235a");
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
    let mut node = site_hardware("perlmutter", "gpu");
    node.gpus[0].accessible = false;
    assert_eq!(seen(&node, "CUDA_VISIBLE_DEVICES=2,0", Reading::Literal), "3,1");
}

#[test]
fn a_uuid_that_partitions_share_ends_the_list() {
    let mut node = site_hardware("tuolumne", "cpx");
    node.gpus.iter_mut().for_each(|gpu| gpu.uuid = Some("GPU-00ab".into()));
    assert_eq!(seen(&node, "ROCR_VISIBLE_DEVICES=7,GPU-00AB,8", Reading::Literal), "7");
}

/// The GPUs that each vendor's documented rules make of variables that hold plain numbers. It shares no code with
/// `listing`.
fn shown_by_the_runtime(node: &Node, env: &Environment) -> Vec<usize> {
    let reachable: Vec<usize> = (0..node.gpus.len()).filter(|&gpu| node.gpus[gpu].accessible).collect();
    let filter = |gpus: Vec<usize>, list: Option<&str>| match list {
        Some(list) => list.split(',').map(|entry| gpus[entry.parse::<usize>().unwrap()]).collect(),
        None => gpus,
    };
    match (node.gpus[0].vendor, env.text(HIERARCHY)) {
        (Vendor::Nvidia, _) => filter(reachable, env.text(CUDA)),
        (Vendor::Amd, _) => filter(filter(reachable, env.text(ROCR)), env.text(HIP).or(env.text(CUDA))),
        (Vendor::Intel, Some("COMPOSITE")) => {
            let cards: Vec<_> = reachable.chunks(2).collect();
            let tiles = |entry: &str| match entry.split_once('.') {
                Some((card, tile)) => vec![cards[card.parse::<usize>().unwrap()][tile.parse::<usize>().unwrap()]],
                None => cards[entry.parse::<usize>().unwrap()].to_vec(),
            };
            env.text(LEVEL_ZERO).unwrap().split(',').flat_map(tiles).collect()
        }
        (Vendor::Intel, _) => filter(reachable, env.text(LEVEL_ZERO)),
    }
}

fn sites() -> impl Strategy<Value = Node> {
    let sites = prop::sample::select(&[("perlmutter", "gpu"), ("frontier", "ex235a"), ("aurora", "gpu")][..]);
    (sites, 0..12usize).prop_map(|((profile, kind), denied)| {
        let mut node = site_hardware(profile, kind);
        let card = node.gpus.get(denied).map(|gpu| gpu.attachment.pci);
        node.gpus.iter_mut().for_each(|gpu| gpu.accessible = Some(gpu.attachment.pci) != card);
        node_of(&node)
    })
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn the_runtime_shows_exactly_the_gpus_that_were_chosen_from_slurms_list(
        node in sites(),
        granted in prop::sample::subsequence(vec![0, 1, 2], 1..=3).prop_shuffle(),
        chosen in 1..=3usize,
        hierarchy in prop::sample::select(&["FLAT", "COMPOSITE"][..]),
        hip_only: bool,
    ) {
        let list = crate::model::text::join(&granted, ",");
        let mut env = environment(&format!("{CUDA}={list} {ROCR}={list} {LEVEL_ZERO}={list} {HIERARCHY}={hierarchy}"));
        let visible = listing(&node, &env, Reading::Intended).visible;
        prop_assert!(visible.len() >= granted.len());
        let chosen: Vec<_> = visible.iter().rev().take(chosen).collect();
        for (name, value) in select(&node, &chosen, SelectOptions { hip_only, hierarchy: Some(hierarchy) }) {
            env.unset(name);
            if let Some(value) = value {
                env.set(name, value);
            }
        }
        let mut expected: Vec<_> = chosen.iter().map(|it| it.gpu.0).collect();
        if node.gpus[0].vendor == Vendor::Intel {
            expected.sort_unstable();
        }
        prop_assert_eq!(shown_by_the_runtime(&node, &env), expected);
    }

    #[test]
    fn nonsense_after_a_good_entry_neither_loses_it_nor_adds_a_gpu_twice_or_out_of_reach(
        node in sites(),
        nonsense in "([0-9]{1,2}|[0-5]\\.[0-2]|GPU-|MIG-é|-1|0x| ),?[0-7,]{0,6}|\\PC{0,6}",
    ) {
        let env: Environment = [CUDA, ROCR, LEVEL_ZERO].map(|name| (name, format!("0,{nonsense}"))).into_iter().collect();
        let gpus: Vec<_> = listing(&node, &env, Reading::Intended).visible.iter().map(|it| it.gpu).collect();
        prop_assert_eq!(Some(gpus[0].0), node.gpus.iter().position(|gpu| gpu.accessible));
        prop_assert!(gpus.iter().all(|&gpu| node.gpu(gpu).accessible));
        prop_assert_eq!(gpus.iter().copied().collect::<crate::model::GpuSet>().len(), gpus.len());
    }
}

#[test]
fn cuda_stops_where_a_list_turns_and_gpurun_never_writes_such_a_list() {
    let mut node = site_hardware("perlmutter", "gpu");
    node.gpus.iter_mut().enumerate().for_each(|(gpu, it)| it.uuid = Some(format!("GPU-{gpu}")));
    assert_eq!(seen(&node, "CUDA_VISIBLE_DEVICES=1,GPU-2", Reading::Intended), "1");
    assert_eq!(seen(&node, "CUDA_VISIBLE_DEVICES=GPU-2,1", Reading::Intended), "2");
    node.gpus[1].kind = crate::model::GpuKind::Mig;
    node.gpus[1].uuid = Some("MIG-1".into());
    let all = listing(&node_of(&node), &Environment::default(), Reading::Intended).visible;
    assert_eq!(names(&all.iter().collect::<Vec<_>>()).unwrap(), "GPU-0,MIG-1,GPU-2,GPU-3");
}
