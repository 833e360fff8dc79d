//! The promises about placement, on random nodes under random grants.

use proptest::collection::vec;
use proptest::prelude::*;

use super::job::{Job, Outcome, strided};
use super::worlds::{World, nodes, worlds};
use crate::model::text::join;
use crate::model::{CpuSet, GpuIndex, GpuSet, Hardware, NumaSet, Placement};
use crate::testing::seeded;

/// A program that is known to use one GPU, even as the only rank on its node.
const ONE_GPU: &str = "pw.x";

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn a_pool_is_shared_without_collision_and_near_wherever_it_can_be(
        world in worlds(),
        ranks in 1..=20usize,
        options in prop::sample::select(&["", "--smt", "--order gpu", "--visible all", "--visible first"][..]),
    ) {
        let outcome = world.mpirun(ranks).command(ONE_GPU).run(options);
        world.assert_inside_the_grant(&outcome);
        world.assert_even_loads(&outcome, 1);
        world.assert_each_has_a_nearest_nic_that_is_up(&outcome);
        if ranks <= world.cores().len() {
            world.assert_no_core_is_shared(&outcome);
        } else if options != "--smt" {
            prop_assert!(outcome.codes().contains("cores-oversubscribed"));
        }
        let all_near = outcome.placements.iter().all(|placement| world.is_near(placement));
        prop_assert!(all_near || !world.allows_nearness(ranks, 1), "{} {}", outcome.cpus(), outcome.gpus());
        let is_elsewhere = |placement: &Placement| !placement.cpus.overlaps(world.near(placement.gpus[0]));
        prop_assert!(!outcome.placements.iter().any(is_elsewhere) || outcome.codes().contains("gpu-far"));
    }

    #[test]
    fn shares_are_fair_and_all_cores_means_all(world in worlds(), ranks in 1..=12usize) {
        let job = world.mpirun(ranks.min(world.cores().len()));
        let cores = world.cores().len();
        let counts = |outcome: &Outcome| {
            world.assert_inside_the_grant(outcome);
            world.assert_no_core_is_shared(outcome);
            let counts = || outcome.placements.iter().map(|placement| placement.cpus.len());
            (counts().min().unwrap(), counts().max().unwrap(), counts().sum::<usize>())
        };
        let (least, most, _) = counts(&job.run(""));
        prop_assert!(4 * least >= most || least == cores / ranks.min(cores), "{}", job.run("").cpus());
        let (least, most, all) = counts(&job.run("--cores all"));
        prop_assert_eq!((most - least <= 1, all), (true, cores));
    }

    #[test]
    fn a_job_loses_no_core_of_a_part_of_a_node_and_a_lone_rank_no_gpu(world in worlds(), ranks in 1..=4usize) {
        let outcome = world.mpirun(ranks.min(world.cores().len())).run("");
        if world.cores().len() < world.node.cores.len() {
            let used = CpuSet::union(outcome.placements.iter().map(|placement| &placement.cpus));
            prop_assert_eq!(world.node.core_count(&used), world.cores().len());
        }
        if let [only] = &outcome.placements[..] {
            prop_assert_eq!(Vec::from_iter(only.gpus.iter().map(|gpu| gpu.0)), world.gpus);
            prop_assert!(!outcome.codes().contains("gpu-idle"));
        }
    }

    #[test]
    fn counts_that_were_asked_for_are_met(
        world in worlds(),
        ranks in 1..=8usize,
        gpus in 1..=4usize,
        cores in 1..=6usize,
    ) {
        let ranks = ranks.min(world.cores().len());
        let gpus = gpus.min(world.gpus.len());
        let cores = cores.min(world.cores().len() / ranks);
        let outcome = world.mpirun(ranks).run(&format!("--gpus-per-rank {gpus} --cores {cores}"));
        world.assert_inside_the_grant(&outcome);
        world.assert_no_core_is_shared(&outcome);
        world.assert_even_loads(&outcome, gpus);
        prop_assert!(outcome.placements.iter().all(|placement| placement.cpus.len() == cores));
        let all_near = outcome.placements.iter().all(|placement| world.is_near(placement));
        prop_assert!(all_near || gpus > 1 || !world.allows_nearness(ranks, cores));
    }

    #[test]
    fn slurms_ranks_get_no_fewer_cores_than_slurm_gave(world in worlds(), ranks in 1..=12usize, cyclic: bool) {
        let masks = world.masks(ranks.min(world.cores().len()), cyclic);
        let outcome = Job::on(world.node.clone()).srun(&masks).gres(&world.gpus).command(ONE_GPU).run("");
        world.assert_inside_the_grant(&outcome);
        world.assert_no_core_is_shared(&outcome);
        world.assert_even_loads(&outcome, 1);
        let least = world.cores().len() / masks.len();
        prop_assert!(outcome.placements.iter().all(|placement| placement.cpus.len() >= least));
        let all_near = outcome.placements.iter().all(|placement| world.is_near(placement));
        prop_assert!(all_near || !world.allows_nearness(masks.len(), least));
    }

    #[test]
    fn reserved_cores_are_used_only_where_the_others_are_too_few(world in worlds(), ranks in 1..=12usize, picks: u128) {
        let cores = world.node.cores.iter().enumerate().filter(|(core, _)| picks >> core & 3 == 0);
        let reserved = CpuSet::union(cores.map(|(_, core)| core));
        let world = World { node: Hardware { reserved: reserved.clone(), ..world.node }, ..world };
        let ranks = ranks.min(world.cores().len());
        let outcome = world.mpirun(ranks).run("");
        world.assert_inside_the_grant(&outcome);
        world.assert_no_core_is_shared(&outcome);
        let uses_reserved = outcome.placements.iter().any(|placement| placement.cpus.overlaps(&reserved));
        prop_assert_eq!(uses_reserved, world.node.core_count(&(&world.cpus - &reserved)) < ranks);
    }

    #[test]
    fn memory_stays_on_the_allowed_nodes(world in worlds(), ranks in 1..=4usize, forbidden in 1..6usize) {
        let allowed: NumaSet = world.node.numa.iter().map(|numa| numa.id).filter(|id| id.0 != 3 * forbidden).collect();
        let job = world.mpirun(ranks).each(|_, task| task.process.memory.allowed = Some(allowed.clone()));
        for placement in job.run("--mem-bind bind").placements {
            prop_assert!(!placement.memory.nodes.is_empty() && placement.memory.nodes.is_subset(&allowed));
        }
    }

    #[test]
    fn a_users_list_is_kept_and_the_gpus_are_loaded_evenly(world in worlds(), picks in vec(0..72usize, 1..=12)) {
        let cores = world.cores();
        let list = join(picks.iter().map(|pick| cores[pick % cores.len()].first().unwrap()), ",");
        let outcome = Job::on(world.node.clone()).srun_map(&list).gres(&world.gpus).command(ONE_GPU).run("");
        prop_assert_eq!(outcome.cpus(), list.replace(',', ":"));
        world.assert_even_loads(&outcome, 1);
    }

    #[test]
    fn owners_move_without_collision(world in worlds(), turn in 0..10usize) {
        let ranks = world.node.gpus.len();
        prop_assume!(ranks <= world.cores().len());
        let world = World { gpus: (0..ranks).collect(), ..world };
        let job = Job::on(world.node.clone()).srun(&world.masks(ranks, false));
        let outcome = job.gpu_bind("per_task:1", ranks, |rank, _| vec![(rank + turn) % ranks]).run("");
        world.assert_inside_the_grant(&outcome);
        world.assert_no_core_is_shared(&outcome);
        prop_assert_eq!(outcome.gpus(), join((0..ranks).map(|rank| (rank + turn) % ranks), ","));
        let all_near = outcome.placements.iter().all(|placement| world.is_near(placement));
        prop_assert!(all_near || !world.allows_nearness(ranks, world.cores().len() / ranks));
    }

    #[test]
    fn without_a_meeting_what_cannot_be_known_is_kept(world in worlds(), ranks in 2..=8usize, cyclic: bool) {
        let masks = world.masks(ranks.min(world.cores().len()), cyclic);
        prop_assume!(masks.len() > 1);
        let own = |rank: usize| world.gpus[rank % world.gpus.len()];
        let job = Job::on(world.node.clone())
            .srun(&masks)
            .gpu_bind("mask_gpu:1", world.gpus.len(), |rank, _| vec![own(rank)]);
        let outcome = job.run("--meet never");
        prop_assert_eq!((outcome.cpus(), outcome.gpus()), (join(&masks, ":"), join((0..masks.len()).map(own), ",")));
    }

    #[test]
    fn ranks_that_the_launcher_bound_in_private_load_the_gpus_evenly(world in worlds(), ranks in 2..=12usize, cyclic: bool) {
        let job = Job::on(world.node.clone()).pals(&world.masks(ranks.min(world.cores().len()), cyclic));
        let outcome = job.env(&format!("CUDA_VISIBLE_DEVICES={}", join(&world.gpus, ","))).command(ONE_GPU).run("");
        world.assert_inside_the_grant(&outcome);
        world.assert_no_core_is_shared(&outcome);
        world.assert_even_loads(&outcome, 1);
    }

    #[test]
    fn masks_that_tile_the_gpus_numa_nodes_in_any_order_need_no_warning(
        order in Just(vec![0, 1, 2, 3]).prop_shuffle(),
    ) {
        let masks: Vec<_> = order.iter().map(|&numa| strided(0, 16, 16, 4).swap_remove(numa)).collect();
        let beside = join(order.iter().map(|numa| 3 - numa), ",");
        Job::at("perlmutter", "gpu").pals(&masks).run("").is(&join(&masks, ":"), &beside, "");
        Job::at("perlmutter", "gpu").pals(&masks).run("--meet never").is(&join(&masks, ":"), &beside, "");
    }

    #[test]
    fn masks_that_are_packed_from_the_first_core_need_no_warning(width in 1..=15usize, ranks in 2..=4usize) {
        let outcome = Job::at("perlmutter", "gpu").pals(&strided(0, width, width, ranks)).run("--meet never");
        prop_assert!(!outcome.codes().contains("gpu-unproven"), "{}", outcome.messages());
        prop_assert_eq!(outcome.placements.iter().map(|placement| placement.gpus[0]).collect::<GpuSet>().len(), ranks);
    }

    #[test]
    fn ranks_that_see_the_same_closest_gpus_load_them_evenly(node in nodes(), picks in vec(0..72usize, 2..=12)) {
        let homes: Vec<_> = node.gpus.iter().flat_map(|gpu| gpu.attachment.near.iter()).collect();
        let masks: Vec<CpuSet> = picks.iter().map(|pick| [homes[pick % homes.len()]].into_iter().collect()).collect();
        let job = Job::on(node.clone()).srun(&masks).gpu_bind("closest", node.gpus.len(), |_, task| task.gpus_beside());
        let outcome = job.run("--meet never");
        prop_assert_eq!(outcome.cpus(), join(&masks, ":"));
        for numa in &node.numa {
            let load = |gpu| outcome.placements.iter().filter(|placement| placement.gpus == [gpu]).count();
            let loads: Vec<_> =
                (0..node.gpus.len()).map(GpuIndex).filter(|&gpu| node.gpus[gpu.0].attachment.near == numa.cpus).map(load).collect();
            prop_assert!(loads.iter().max().zip(loads.iter().min()).is_none_or(|(most, least)| most - least <= 1));
        }
    }
}
