//! The findings about made-up samples.
//!
//! The node has four NUMA nodes of eight CPUs, two to a core. GPU 0 is beside CPUs 24-31, and GPU 3 beside CPUs 0-7.

use std::time::Duration;

use super::findings;
use super::sample::{Neighbour, Rival, Sample, Shortage};
use crate::launcher::RunningRank;
use crate::model::text::join;
use crate::model::watch_log::GpuFigures;
use crate::model::{GlobalRank, GpuIndex, LauncherKind, LocalRank, NumaId, Rank};
use crate::os::process::Ancestor;
use crate::render::exported::OuterPlacement;
use crate::testing::{environment, node_of, set, small_node};

const MIB: u64 = 1 << 20;

/// A rank that Slurm started five minutes ago, without gpurun. It sleeps, and holds nothing on any GPU.
fn rank(number: usize, local_size: usize) -> Sample {
    let pid = 100 + number as i32;
    let rank = Rank {
        launcher: LauncherKind::Slurm,
        local: LocalRank(number),
        local_size: Some(local_size),
        global: Some(GlobalRank(number)),
        size: Some(local_size),
        job: "7".into(),
        step: Some("0".into()),
        is_slot: false,
        is_numbered_by_hand: false,
        is_independent: false,
        device_variable: None,
    };
    let processes = vec![Ancestor { pid, ..Ancestor::default() }];
    Sample {
        of: RunningRank { rank, daemon: Some(50), given: None, env: environment(""), processes },
        age: Duration::from_secs(300),
        cpu_use: Some(0.0),
        busy: Vec::new(),
        cpu_share: None,
        rivals: Vec::new(),
        busiest: pid,
        quota: None,
        memory: 0,
        shortage: None,
        known_gpus: set("0-3"),
        gpus: Vec::new(),
        used_before: set(""),
        unseen: None,
        neighbours: Vec::new(),
    }
}

/// The only rank of its node, to which gpurun gave CPUs 0-3 and GPU 3.
fn placed() -> Sample {
    rank(0, 1).given("0-3", "3")
}

impl Sample {
    fn given(mut self, cpus: &str, gpus: &str) -> Self {
        self.of.given = Some(OuterPlacement {
            cpus: set(cpus),
            gpus: set(gpus),
            gpus_of_step: None,
            nics: Vec::new(),
            is_cpu_rank: false,
            has_extra_far_cores: false,
            has_kept_gpus: false,
            is_claim: false,
        });
        self
    }

    fn threads(mut self, threads: usize, mask: &str) -> Self {
        self.busy.extend(vec![set(mask); threads]);
        self
    }

    fn holding(mut self, gpu: usize, mebibytes: u64) -> Self {
        self.gpus.push(GpuFigures {
            index: GpuIndex(gpu),
            load: None,
            memory: Some(mebibytes * MIB),
            memory_total: None,
            has_work: false,
        });
        self
    }

    fn on(self, gpu: usize) -> Self {
        self.holding(gpu, 2048)
    }

    fn beside(mut self, gpu: usize, stranger: Option<&str>) -> Self {
        self.neighbours.push(Neighbour { pid: 999, gpu: GpuIndex(gpu), stranger: stranger.map(String::from) });
        self
    }

    fn aged(self, seconds: u64) -> Self {
        Self { age: Duration::from_secs(seconds), ..self }
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn placement(&mut self) -> &mut OuterPlacement {
        self.of.given.as_mut().unwrap()
    }
}

/// Each finding as `[code] message`.
fn found(samples: &[Sample]) -> String {
    let findings = findings::of(&node_of(&small_node()), samples);
    join(findings.iter().map(|it| format!("[{}] {}", it.code, it.message)), "; ")
}

#[track_caller]
fn assert_alone<const N: usize>(cases: [(&str, Sample, &str); N]) {
    assert_together(cases.map(|(case, sample, expected)| (case, vec![sample], expected)));
}

#[track_caller]
fn assert_together<const N: usize>(cases: [(&str, Vec<Sample>, &str); N]) {
    for (case, samples, expected) in cases {
        assert_eq!(found(&samples), expected, "{case}");
    }
}

#[test]
fn busy_threads_must_stay_on_the_cores_that_were_given() {
    assert_alone([
        ("on its CPUs", placed().on(3).threads(4, "0-3"), ""),
        ("on the other thread of its core", rank(0, 1).given("0", "3").on(3).threads(1, "1"), ""),
        ("without gpurun", rank(0, 1).threads(1, "0-31"), ""),
        (
            "partly outside",
            placed().on(3).threads(1, "2-5"),
            "[cores-left] rank 0 was given CPUs 0-3, but has busy threads that may run on 4-5",
        ),
        (
            "far from its GPU as well",
            placed().on(3).threads(1, "8"),
            "[cores-left] rank 0 was given CPUs 0-3, but has busy threads that may run on 8",
        ),
    ]);
}

#[test]
fn cores_are_busy_if_the_rank_loses_a_third_of_its_time_mostly_to_other_jobs() {
    let getting = |share, rivals: &[Option<&str>]| {
        let rivals = rivals.iter().map(|name| Rival { pid: 999, stranger: name.map(String::from) }).collect();
        Sample { cpu_share: Some(share), rivals, ..placed().on(3).threads(1, "0") }
    };
    let busy = "[cores-busy] rank 0 gets only 19 % of the CPU time that it needs on CPUs 0, because another job runs there: process 999 (yes)";
    assert_alone([
        ("a stranger", getting(0.19, &[Some("yes")]), busy),
        ("a stranger that takes little", getting(0.67, &[Some("yes")]), ""),
        ("nobody to be seen", getting(0.19, &[]), ""),
        ("its own job", getting(0.19, &[None]), ""),
        ("both", getting(0.19, &[None, Some("yes")]), busy),
        ("mostly its own job", getting(0.19, &[None, None, Some("yes")]), ""),
    ]);
}

#[test]
fn threads_are_crowded_at_twice_their_cpus_and_two_more_or_sooner_beside_idle_cpus() {
    let under_quota = |threads| rank(0, 1).threads(threads, "0-31").with(|it| it.quota = Some(2));
    assert_alone([
        ("a helper thread more", placed().on(3).threads(9, "0-3"), ""),
        ("two more", placed().on(3).threads(10, "0-3"), "[threads-crowded] rank 0 has 10 busy threads on CPUs 0-3"),
        (
            "narrower masks count within a wider one",
            placed().on(3).threads(7, "0-3").threads(3, "0-1"),
            "[threads-crowded] rank 0 has 10 busy threads on CPUs 0-3",
        ),
        ("two on one CPU", placed().on(3).threads(2, "0"), ""),
        (
            "three on one CPU",
            placed().on(3).threads(3, "0"),
            "[threads-crowded] rank 0 has 3 busy threads on CPUs 0, and none on its CPUs 1-3",
        ),
        ("three on one CPU, and the others in use", placed().on(3).threads(3, "0").threads(1, "1-3"), ""),
        ("three on one CPU without gpurun", rank(0, 1).threads(3, "0"), ""),
        ("within a quota", under_quota(5), ""),
        ("over a quota", under_quota(6), "[threads-crowded] rank 0 has 6 busy threads under a cgroup quota of 2 CPUs"),
    ]);
}

#[test]
fn a_rank_must_work_on_the_gpu_that_it_was_given() {
    let other = "[gpu-other] rank 0 works on GPU 0, but its cores and NIC were chosen for GPU 3";
    assert_alone([
        ("on its GPU", placed().on(3), ""),
        ("on another, which also leaves its own unused and is far", placed().on(0).threads(1, "0"), other),
        ("on both", placed().on(3).on(0), other),
        ("a small context beside a large one", placed().on(3).holding(0, 1023), ""),
        ("a context of 1 GiB", placed().holding(3, 9000).holding(0, 1024), other),
        ("two small contexts alike", placed().holding(3, 600).holding(0, 300), other),
        (
            "the same, with work on its own",
            placed().holding(3, 600).holding(0, 300).with(|it| it.gpus[0].has_work = true),
            "",
        ),
        ("a small context with work", placed().on(3).holding(0, 1).with(|it| it.gpus[1].has_work = true), other),
        ("a context of unknown size", placed().on(3).on(0).with(|it| it.gpus[1].memory = None), other),
        ("no GPU was given", rank(0, 1).given("0-3", "").on(0), ""),
    ]);
}

#[test]
fn a_gpu_is_unused_only_after_the_grace_period_and_if_nobody_can_be_using_it() {
    let kept = || rank(0, 1).given("0-3", "2-3").with(|it| it.placement().has_kept_gpus = true);
    assert_alone([
        ("still starting", placed().aged(119), ""),
        ("after it", placed().aged(120), "[gpu-unused] rank 0 was assigned GPU 3, but has not used it after 120 s"),
        (
            "one of two",
            rank(0, 1).given("0-3", "2-3").on(3),
            "[gpu-unused] rank 0 was assigned GPU 2, but has not used it after 300 s",
        ),
        ("one of those that it kept", kept().on(3), ""),
        ("none of those", kept(), "[gpu-unused] rank 0 was assigned GPU 2-3, but has not used it after 300 s"),
        ("its users cannot be seen", placed().with(|it| it.known_gpus = set("0-2")), ""),
        ("an MPS server is there", placed().beside(3, None), ""),
        ("it has done with it", placed().with(|it| it.used_before = set("3")), ""),
        ("it holds a little", placed().holding(3, 1), ""),
    ]);
}

#[test]
fn a_gpu_is_busy_if_another_job_is_where_the_rank_works() {
    let busy = "[gpu-busy] rank 0 shares GPU 3 with process 999 (python), which is not of its job";
    assert_alone([
        ("a stranger", placed().on(3).beside(3, Some("python")), busy),
        ("a process of its job", placed().on(3).beside(3, None), ""),
        ("both", placed().on(3).beside(3, None).beside(3, Some("python")), busy),
        ("it does not work there yet", placed().beside(3, Some("python")), ""),
        ("under a claim", placed().on(3).beside(3, Some("python")).with(|it| it.placement().is_claim = true), ""),
    ]);
}

#[test]
fn a_rank_is_far_if_its_busy_threads_are_on_another_numa_node_than_its_gpu() {
    let far = "[gpu-far] rank 0 works on GPU 0 from CPUs 0-1, which are on another NUMA node";
    let placed_far = || rank(0, 1).given("0-1", "0").on(0).threads(1, "0-1");
    assert_alone([
        ("near", rank(0, 1).on(3).threads(1, "0-1"), ""),
        ("far", rank(0, 1).on(0).threads(1, "0-1"), far),
        ("asleep", rank(0, 1).on(0), ""),
        ("unbound", rank(0, 1).on(0).threads(1, "0-31"), ""),
        ("placed there", placed_far(), far),
        ("given far cores on purpose", placed_far().with(|it| it.placement().has_extra_far_cores = true), ""),
    ]);
}

#[test]
fn each_shortage_of_memory_is_described() {
    let short = |shortage| rank(0, 1).with(|it| it.shortage = Some(shortage));
    assert_alone([
        (
            "a kill",
            short(Shortage::Killed),
            "[memory-low] rank 0 is in a cgroup where the kernel has killed a process for lack of memory",
        ),
        (
            "a cgroup",
            short(Shortage::Cgroup { needed: 95 * MIB, limit: 100 * MIB }),
            "[memory-low] rank 0 is close to its cgroup's memory limit: 95 MiB in use, of 100 MiB",
        ),
        (
            "a NUMA node",
            short(Shortage::Numa { id: NumaId(2), available: 4 * MIB, total: 100 * MIB }),
            "[memory-low] rank 0 runs on NUMA node 2, which is low on memory: 4 MiB available, of 100 MiB",
        ),
    ]);
}

#[test]
fn ranks_of_one_launch_share_cores_at_three_threads_for_two_cpus() {
    let two = |first, second| vec![rank(0, 2).threads(first, "0-3"), rank(1, 2).threads(second, "0-3")];
    assert_together([
        ("five threads on four CPUs", two(3, 2), ""),
        ("six", two(3, 3), "[cores-shared] rank 0, rank 1 have 6 busy threads between them on CPUs 0-3"),
        ("six of one rank", two(6, 0), ""),
        ("on CPUs of their own", vec![rank(0, 2).threads(3, "0-1"), rank(1, 2).threads(3, "2-3")], ""),
        (
            "of two steps",
            vec![rank(0, 2).threads(1, "0"), rank(1, 2).threads(1, "0").with(|it| it.of.rank.step = Some("1".into()))],
            "",
        ),
        ("one rank is crowded by itself", two(10, 1), "[threads-crowded] rank 0 has 10 busy threads on CPUs 0-3"),
        (
            "one rank has left its cores",
            vec![rank(0, 2).given("0", "").threads(1, "0"), rank(1, 2).given("2", "").threads(1, "0")],
            "[cores-left] rank 1 was given CPUs 2, but has busy threads that may run on 0",
        ),
    ]);
}

/// A rank on each of `gpus`, all `seconds` old and with these variables.
fn launch(gpus: &[usize], seconds: u64, variables: &str) -> Vec<Sample> {
    let sample = |(number, &gpu)| rank(number, gpus.len()).on(gpu).aged(seconds);
    gpus.iter().enumerate().map(sample).map(|it| it.with(|it| it.of.env = environment(variables))).collect()
}

fn changed(mut samples: Vec<Sample>, change: impl Fn(&mut Sample)) -> Vec<Sample> {
    samples.iter_mut().for_each(change);
    samples
}

#[test]
fn a_gpu_is_shared_if_it_has_two_ranks_more_than_another() {
    let (two, four) = ("SLURM_GPUS_ON_NODE=2", "SLURM_GPUS_ON_NODE=4");
    let shared = "[gpu-shared] ranks 0 and 1 both use GPU 0, and another granted GPU is idle";
    let named = "[gpu-shared] ranks 0 and 1 both use GPU 0, and GPU 1 is idle";
    assert_together([
        ("a GPU each", launch(&[0, 1], 5, two), ""),
        ("two on each", launch(&[0, 0, 1, 1], 5, two), ""),
        ("one more", launch(&[0, 0, 1], 5, two), ""),
        ("the only GPU", launch(&[0, 0], 5, "SLURM_GPUS_ON_NODE=1"), ""),
        (
            "two more",
            launch(&[1, 0, 1, 1], 5, two),
            "[gpu-shared] ranks 0, 2 and 3 all use GPU 1, and GPU 0 has only 1 rank",
        ),
        ("beside an idle GPU", launch(&[0, 0], 5, two), shared),
        ("beside the node's last GPU", launch(&[0, 0, 2, 3], 5, four), named),
        ("beside all other GPUs", launch(&[0, 0], 5, four), named),
        (
            "without numbers in the job",
            changed(launch(&[0, 0], 5, four), |it| it.of.rank.global = None),
            "[gpu-shared] local rank 0 and local rank 1 both use GPU 0, and GPU 1 is idle",
        ),
        ("without a scheduler", launch(&[0, 0], 5, ""), shared),
        ("with only that GPU listed", launch(&[0, 0], 5, "CUDA_VISIBLE_DEVICES=0"), ""),
        ("the other GPU cannot be seen", changed(launch(&[0, 0], 5, two), |it| it.known_gpus = set("0")), ""),
        ("a third rank is out of view", changed(launch(&[0, 0], 5, two), |it| it.of.rank.local_size = Some(3)), ""),
        (
            "a third rank is starting",
            vec![rank(0, 3).on(0).aged(5), rank(1, 3).on(0).aged(5), rank(2, 3).aged(119)],
            "",
        ),
        (
            "a third rank takes no GPU",
            vec![rank(0, 3).on(0).aged(5), rank(1, 3).on(0).aged(5), rank(2, 3).aged(120)],
            shared,
        ),
    ]);
}

#[test]
fn a_granted_gpu_is_idle_if_no_rank_works_on_it_after_the_grace_period() {
    let four = "SLURM_GPUS_ON_NODE=4";
    let of_two = |sample: Sample| vec![sample.with(|it| it.placement().gpus_of_step = Some(2))];
    assert_together([
        ("still starting", launch(&[0, 1], 119, four), ""),
        ("after it", launch(&[0, 1], 120, four), "[gpu-idle] the ranks work on GPU 0-1, and leave 2 granted GPUs idle"),
        ("without a scheduler", launch(&[0, 1], 120, ""), ""),
        ("they have done with the others", changed(launch(&[0, 1], 120, four), |it| it.used_before = set("0-3")), ""),
        ("no rank uses any GPU", changed(launch(&[0, 1], 120, four), |it| it.gpus.clear()), ""),
        ("without a launcher", changed(launch(&[0], 120, four), |it| it.of.rank.launcher = LauncherKind::None), ""),
        (
            "placed by gpurun",
            of_two(placed().on(3)),
            "[gpu-idle] the ranks work on GPU 3, and leave 1 granted GPU idle",
        ),
        (
            "placed alone, without a launcher",
            of_two(placed().on(3).with(|it| it.of.rank.launcher = LauncherKind::None)),
            "",
        ),
        (
            "because the rank took another",
            of_two(placed().on(0)),
            "[gpu-other] rank 0 works on GPU 0, but its cores and NIC were chosen for GPU 3",
        ),
        (
            "because the rank uses one of its two",
            of_two(rank(0, 1).given("0-3", "2-3").on(3)),
            "[gpu-unused] rank 0 was assigned GPU 2, but has not used it after 300 s",
        ),
        (
            "the rank kept both by default",
            of_two(rank(0, 1).given("0-3", "2-3").on(3).with(|it| it.placement().has_kept_gpus = true)),
            "",
        ),
    ]);
}

#[test]
fn a_finding_names_its_job_and_the_processes_of_the_ranks_at_fault() {
    let mut samples = launch(&[1, 0, 1, 1], 5, "SLURM_GPUS_ON_NODE=2");
    samples[1].shortage = Some(Shortage::Killed);
    let findings = findings::of(&node_of(&small_node()), &samples);
    let subjects: Vec<_> = findings.iter().map(|it| (it.subject.job.as_str(), &it.subject.pids[..])).collect();
    assert_eq!(subjects, [("7.0", &[101][..]), ("7.0", &[100, 102, 103])]);
}

#[test]
fn a_rank_is_named_by_the_best_number_that_it_has() {
    let samples = [
        rank(3, 4),
        rank(3, 4).with(|it| it.of.rank.global = None),
        rank(3, 4).with(|it| it.of.rank.launcher = LauncherKind::None),
    ];
    assert_eq!(samples.map(|it| it.name()), ["rank 3", "local rank 3", "process 103"]);
}
