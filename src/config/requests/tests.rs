//! Intents and grants, and what the ranks then ask for. The node has four NUMA nodes of 16 cores with two threads, and four GPUs.

use super::*;
use crate::config::intent::tests::{APP, Case, MPIEXEC, PLUGIN, TORCHRUN};
use crate::model::text::join;
use crate::model::{CpuGrant, DeviceVariable, GpuIndex, LauncherKind, VisibleGpu};
use crate::testing::{four_numa_nodes, node_of, set};

/// What the launcher has given.
#[derive(Clone, Copy, Debug)]
struct Given {
    ranks: Option<usize>,
    gpus: usize,
    cpus: &'static str,
    numa_policy: NumaPolicy,
    picks_by_rank: bool,
    is_claiming: bool,
}

const ALONE: Given = Given {
    ranks: Some(1),
    gpus: 4,
    cpus: "0-63",
    numa_policy: NumaPolicy::Off,
    picks_by_rank: false,
    is_claiming: false,
};
const TWO: Given = Given { ranks: Some(2), ..ALONE };
const UNCOUNTED: Given = Given { ranks: None, ..ALONE };

/// Each rank's `GPUS/CORES`, with a dash for what is left to the planner, and then what the program changed.
fn asked(case: Case, given: Given) -> String {
    let rank = Rank {
        launcher: LauncherKind::Slurm,
        local: LocalRank(0),
        local_size: given.ranks,
        global: Some(GlobalRank(0)),
        size: given.ranks,
        job: "1".into(),
        step: None,
        is_slot: false,
        is_independent: false,
        device_variable: given.picks_by_rank.then_some(("LOCAL_RANK", DeviceVariable::Keep)),
    };
    let visible = (0..given.gpus).map(|gpu| VisibleGpu { gpu: GpuIndex(gpu), name: gpu.to_string() }).collect();
    let grant =
        Grant::new(CpuGrant::pool(set(given.cpus), given.ranks), GpuGrant { visible, ..GpuGrant::default() }, None);
    let globals: ByRank<_> = (0..given.ranks.unwrap_or(given.gpus)).map(GlobalRank).collect();
    let situation = Situation {
        program: &case.program(),
        node: &node_of(&four_numa_nodes()),
        rank: &rank,
        grant: &grant,
        numa_policy: given.numa_policy,
        company: if given.is_claiming { Company::Nobody } else { Company::NodesRanks { globals: Some(&globals) } },
    };
    let intent = Case { is_alone: rank.is_alone(), picks_by_rank: given.picks_by_rank, ..case }.intent();
    let Requests { sizing, by_rank } = match requests(&intent, &situation, &mut Warnings::default()) {
        Ok(requests) => requests,
        Err(error) => return error.to_string(),
    };

    let in_short = |request: &Request| {
        let gpus = match &request.listed_gpus {
            Some(listed) => format!("[{}]", join(listed, "+")),
            None => request.gpus.map_or("-".into(), |gpus| gpus.to_string()),
        };
        let cores = match &request.listed_cpus {
            Some(listed) => format!("[{listed}]"),
            None => request.cores.map_or("-".into(), |cores| cores.to_string()),
        };
        format!(
            "{gpus}/{cores}{}{}",
            if request.smt { "+smt" } else { "" },
            if request.one_numa { "+numa" } else { "" }
        )
    };
    join(by_rank.iter().map(in_short).chain(sizing.adjustment.map(|it| format!("({it})"))), " ")
}

#[track_caller]
fn assert_asked(table: &[(Case, Given, &str)]) {
    for &(case, given, expected) in table {
        assert_eq!(asked(case, given), expected, "{case:?} {given:?}");
    }
}

#[test]
fn a_nodes_only_rank_that_takes_all_gpus_takes_all_cores_too() {
    let all = Case { user: "gpus-per-rank = 'all'", ..APP };
    assert_asked(&[
        (APP, ALONE, "-/-"),
        (all, ALONE, "all/all"),
        (all, TWO, "all/- all/-"),
        (all, Given { numa_policy: NumaPolicy::Chosen, ..ALONE }, "all/-+numa"),
        // The policy that nobody chose is replaced instead.
        (all, Given { numa_policy: NumaPolicy::Default, ..ALONE }, "all/all"),
        (Case { user: "gpus-per-rank = 'all', cores = 2", ..APP }, ALONE, "all/2"),
    ]);
}

#[test]
fn a_program_gets_the_gpus_that_it_drives_unless_the_user_or_the_launcher_decides() {
    let drives_all = Case { command: "gmx mdrun", ..APP };
    let drives_two = Case { command: "vllm serve model -tp 2", ..APP };
    let of_site = "gpus-per-rank = 1, cores = 7, gpu-map = '3,2,1,0'";
    assert_asked(&[
        (drives_all, ALONE, "all/all (gets all GPUs and cores)"),
        (Case { profile: of_site, ..drives_all }, ALONE, "all/all (gets all GPUs and cores)"),
        (Case { user: "cores = 3", ..drives_all }, ALONE, "all/3 (gets all GPUs and cores)"),
        (Case { user: "gpus-per-rank = 1", ..drives_all }, ALONE, "1/-"),
        (Case { user: "gpu-map = '2'", ..drives_all }, ALONE, "[2]/-"),
        (drives_all, Given { gpus: 1, ..ALONE }, "-/-"),
        (drives_two, TWO, "2/- 2/- (gets 2 GPUs)"),
        (Case { profile: of_site, ..drives_two }, TWO, "2/7 2/7 (gets 2 GPUs)"),
        (drives_two, Given { gpus: 1, ..TWO }, "1/- 1/-"),
        (drives_two, Given { picks_by_rank: true, ..TWO }, "-/- -/-"),
    ]);
}

#[test]
fn a_program_that_starts_others_keeps_its_equal_share_unless_that_is_too_small() {
    let starts_two = Case { command: "torchrun --nproc-per-node 2 train.py", ..TORCHRUN };
    assert_asked(&[
        (MPIEXEC, ALONE, "all/all+smt (keeps the whole grant)"),
        (TORCHRUN, ALONE, "all/all+smt (keeps the whole grant)"),
        (starts_two, TWO, "all/all+smt all/all+smt (keeps the whole grant)"),
        (starts_two, Given { gpus: 3, ..TWO }, "2/all+smt 2/all+smt (gets 2 GPUs)"),
        (Case { user: "gpus-per-rank = 2", ..starts_two }, Given { gpus: 3, ..TWO }, "all/all+smt all/all+smt"),
        (starts_two, Given { gpus: 2, ..UNCOUNTED }, "all/all+smt all/all+smt"),
    ]);
}

#[test]
fn a_task_claims_the_gpus_that_its_arguments_name_unless_they_are_its_whole_jobs() {
    let claiming = |command| Case { user: "claim = true", command, ..APP };
    let alone = Given { is_claiming: true, ..ALONE };
    let one_of_two = Given { is_claiming: true, ..TWO };
    assert_asked(&[
        (claiming("gmx mdrun"), alone, "-/-"),
        (claiming("vllm serve model -tp 2"), one_of_two, "2/- (gets 2 GPUs)"),
        (claiming("lmp -k on g 2"), alone, "2/- (gets 2 GPUs)"),
        (claiming("lmp -k on g 2"), one_of_two, "-/-"),
    ]);
}

#[test]
fn under_the_plugin_the_ranks_keep_their_whole_grant_unless_the_user_says_otherwise() {
    let both_threads = Given { cpus: "0-127", ..ALONE };
    let narrow = "gpus-per-rank = 1, cores = 7, smt = false";
    assert_asked(&[
        (PLUGIN, ALONE, "all/all"),
        (PLUGIN, TWO, "-/all -/all"),
        (PLUGIN, both_threads, "all/all+smt"),
        (Case { profile: narrow, ..PLUGIN }, both_threads, "all/all+smt"),
        (Case { profile: "smt = true", ..PLUGIN }, ALONE, "all/all+smt"),
        (Case { user: narrow, ..PLUGIN }, both_threads, "1/7"),
        (PLUGIN, Given { numa_policy: NumaPolicy::Default, ..both_threads }, "-/-+smt+numa"),
        (Case { command: "vllm serve model -tp 2", ..PLUGIN }, TWO, "-/all -/all"),
    ]);
}

#[test]
fn cpu_ranks_get_one_core_unless_a_count_is_meant_for_them() {
    let with = |user| Case { user, ..APP };
    assert_asked(&[
        (with("cpu-ranks = 'last:1', cores = 5"), TWO, "-/5 0/1"),
        (with("cpu-ranks = '0', cpu-rank-cores = 3"), TWO, "0/3 -/-"),
        (with("gpu-map = 'none,1+2'"), TWO, "0/1 [1+2]/-"),
        (with("gpus-per-rank = 0, cores = 5"), TWO, "0/5 0/5"),
        (
            with("cpu-ranks = 'last:1'"),
            UNCOUNTED,
            "--cpu-ranks needs this rank's number in the job, which the launcher does not give. Name the ranks as local:LIST",
        ),
    ]);
}

#[test]
fn ranks_of_unknown_number_are_counted_by_a_table_or_by_the_gpus() {
    let with = |user| Case { user, ..APP };
    assert_asked(&[
        (APP, UNCOUNTED, "-/- -/- -/- -/-"),
        (APP, Given { gpus: 0, ..UNCOUNTED }, "-/-"),
        (with("gpus-per-rank = 2"), UNCOUNTED, "2/- 2/-"),
        (with("gpu-map = '3,1,0'"), UNCOUNTED, "[3]/- [1]/- [0]/-"),
        (with("gpu-map = '3,1,0', cpu-map = '0-1:5'"), UNCOUNTED, "[3]/[0-1] [1]/[5]"),
        (
            with("cpu-map = '0'"),
            TWO,
            "--cpu-map has 1 entries, but this node has 2 ranks. Give one entry for each local rank",
        ),
    ]);
}
