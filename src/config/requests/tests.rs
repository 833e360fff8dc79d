//! Intents and grants, and what the ranks then ask for. The node has four NUMA nodes of 16 cores with two threads, and four GPUs.

use super::indexed::NodesRanks;
use super::*;
use crate::config::intent::tests::{APP, Case, LAMMPS, MPIEXEC, PLUGIN, TORCHRUN};
use crate::model::text::join;
use crate::model::{CpuGrant, DeviceVariable, GpuIndex, GpuSharing, LauncherKind, Order, Visibility, VisibleGpu};
use crate::testing::{four_numa_nodes, node_of, set};

/// What the launcher has given.
#[derive(Clone, Copy, Debug)]
struct Given {
    local: usize,
    sharing: GpuSharing,
    ranks: Option<usize>,
    gpus: usize,
    cpus: &'static str,
    numa_policy: NumaPolicy,
    picks_by_rank: bool,
    is_claiming: bool,
}

const ALONE: Given = Given {
    local: 0,
    sharing: GpuSharing::Common,
    ranks: Some(1),
    gpus: 4,
    cpus: "0-63",
    numa_policy: NumaPolicy::Off,
    picks_by_rank: false,
    is_claiming: false,
};
const TWO: Given = Given { ranks: Some(2), ..ALONE };
const UNCOUNTED: Given = Given { ranks: None, ..ALONE };

/// The requests, once they have followed the program's indices, and what the program changed.
fn decide(case: Case, given: Given) -> Result<(ByRank<Request>, Vec<Adjustment>)> {
    let rank = &Rank {
        launcher: LauncherKind::Slurm,
        local: LocalRank(given.local),
        local_size: given.ranks,
        global: Some(GlobalRank(given.local)),
        size: given.ranks,
        job: "1".into(),
        step: None,
        is_slot: false,
        is_numbered_by_hand: false,
        is_independent: false,
        device_variable: given.picks_by_rank.then_some(("LOCAL_RANK", DeviceVariable::Keep)),
    };
    let visible = (0..given.gpus).map(|gpu| VisibleGpu { gpu: GpuIndex(gpu), name: gpu.to_string() }).collect();
    let gpus = GpuGrant { visible, sharing: given.sharing, ..GpuGrant::default() };
    let grant = &Grant::new(CpuGrant::pool(set(given.cpus), given.ranks), gpus, None);
    let globals: ByRank<_> = (0..given.ranks.unwrap_or(given.gpus)).map(GlobalRank).collect();
    let globals = Some(&globals);
    let company = if given.is_claiming { Company::Nobody } else { Company::NodesRanks { globals } };
    let program = &case.program();
    let node = &node_of(&four_numa_nodes());
    let situation =
        Situation { program, node, rank, grant, numa_policy: given.numa_policy, company, is_odd_one_out: false };
    let intent = Case { is_alone: rank.is_alone(), picks_by_rank: given.picks_by_rank, ..case }.intent();

    let Requests { sizing, by_rank } = requests(&intent, &situation, &mut Warnings::default())?;
    let (by_rank, for_indexing) =
        indexed::follow_program(&intent.placement, program, &NodesRanks { node, rank, grant, globals }, by_rank);
    Ok((by_rank, sizing.adjustment.into_iter().chain(for_indexing).collect()))
}

/// Each rank's `GPUS/CORES`, with a dash for what is left to the planner, and then what the program changed.
fn asked(case: Case, given: Given) -> String {
    let (by_rank, adjustments) = match decide(case, given) {
        Ok(decided) => decided,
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
    join(by_rank.iter().map(in_short).chain(adjustments.iter().map(|it| format!("({it})"))), " ")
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
        (all, ALONE, "all/all"),
        (all, TWO, "all/- all/-"),
        (all, Given { numa_policy: NumaPolicy::Chosen, ..ALONE }, "all/-+numa"),
        // The policy that nobody chose is replaced instead.
        (all, Given { numa_policy: NumaPolicy::Default, ..ALONE }, "all/all"),
        (Case { user: "gpus-per-rank = 'all', cores = 2", ..APP }, ALONE, "all/2"),
    ]);
}

#[test]
fn a_nodes_only_rank_keeps_its_gpus_unless_someone_knows_better() {
    let kept = "all/all+smt (keeps all 4 GPUs)";
    assert_asked(&[
        (APP, ALONE, kept),
        (Case { command: "python train.py", ..APP }, ALONE, kept),
        (Case { command: "nice bash job.sh", ..APP }, ALONE, kept),
        (Case { user: "visible = 'all'", ..APP }, ALONE, kept),
        (Case { profile: "visible = 'own', gpus-per-rank = 'all'", ..APP }, ALONE, kept),
        (Case { user: "cores = 3", ..APP }, ALONE, "all/3 (keeps all 4 GPUs)"),
        (Case { user: "smt = false", ..APP }, ALONE, "all/all (keeps all 4 GPUs)"),
        // With only some of the node's GPUs, it gets the cores beside those.
        (APP, Given { gpus: 2, ..ALONE }, "all/- (keeps all 2 GPUs)"),
        (APP, Given { gpus: 2, cpus: "0-31", ..ALONE }, "all/all+smt (keeps all 2 GPUs)"),
        (APP, Given { gpus: 1, ..ALONE }, "-/-"),
        (Case { command: "pw.x", ..APP }, ALONE, "-/-"),
        (Case { user: "gpus-per-rank = 1", ..APP }, ALONE, "1/-"),
        (Case { profile: "gpus-per-rank = 1", ..APP }, ALONE, "1/-"),
        (Case { user: "visible = 'own'", ..APP }, ALONE, "-/-"),
        (Case { user: "gpu-map = '2'", ..APP }, ALONE, "[2]/-"),
        (Case { user: "claim = true", ..APP }, Given { is_claiming: true, ..ALONE }, "-/-"),
    ]);
}

#[test]
fn ranks_on_a_part_of_a_node_share_out_all_of_its_cores() {
    let part = Given { cpus: "20-51", ..TWO };
    assert_asked(&[
        (APP, TWO, "-/- -/-"),
        (APP, part, "-/all -/all"),
        (APP, Given { gpus: 1, ranks: Some(1), ..part }, "-/all"),
        (Case { user: "cores = 3", ..APP }, part, "-/3 -/3"),
        (Case { profile: "cores = 7", ..APP }, part, "-/7 -/7"),
        (Case { user: "cpu-ranks = 'local:1'", ..APP }, part, "-/all 0/1"),
        (Case { user: "gpus-per-rank = 0", ..APP }, part, "0/1 0/1"),
        (APP, Given { numa_policy: NumaPolicy::Default, ..part }, "-/-+numa -/-+numa"),
        (Case { user: "claim = true", ..APP }, Given { is_claiming: true, ..part }, "-/-"),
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
        (
            Case { profile: "gpus-per-rank = 'all'", ..drives_two },
            TWO,
            "all/- all/- (keeps all allocated CPUs and GPUs)",
        ),
        (Case { profile: "gpus-per-rank = 'all'", ..APP }, TWO, "all/- all/-"),
        (Case { profile: "workers = false", ..TORCHRUN }, TWO, "-/- -/-"),
        (Case { profile: of_site, ..drives_two }, TWO, "2/7 2/7 (gets 2 GPUs)"),
        (drives_two, Given { gpus: 1, ..TWO }, "1/- 1/-"),
        (drives_two, Given { picks_by_rank: true, ..TWO }, "-/- -/-"),
    ]);
}

#[test]
fn a_program_that_starts_others_keeps_its_equal_share_unless_that_is_too_small() {
    let starts_two = Case { command: "torchrun --nproc-per-node 2 train.py", ..TORCHRUN };
    assert_asked(&[
        (MPIEXEC, ALONE, "all/all+smt (keeps all allocated CPUs and GPUs)"),
        (TORCHRUN, ALONE, "all/all+smt (keeps all allocated CPUs and GPUs)"),
        (starts_two, TWO, "all/all+smt all/all+smt (keeps all allocated CPUs and GPUs)"),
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

#[test]
fn a_table_must_reach_this_rank_unless_it_claims_alone() {
    let third = Given { local: 2, ..UNCOUNTED };
    let mapped = Case { user: "gpu-map = '3,1'", ..APP };
    assert!(asked(mapped, third).starts_with("--gpu-map has 2 entries, but this node has 3 ranks"));
    assert_eq!(asked(mapped, Given { is_claiming: true, ..third }), "[3]/-");
}

#[test]
fn the_choices_that_no_grant_changes_reach_every_request() {
    let user = "visible = 'first', cpu-bind = 'keep', order = 'gpu', mem-bind = 'bind'";
    let expected = Request {
        visible: Visibility::First,
        is_visible_asked: true,
        keeps_cpus: true,
        order: Order::Gpu,
        memory: Some("bind".parse().unwrap()),
        ..Request::default()
    };
    assert_eq!(decide(Case { user, ..APP }, TWO).unwrap().0, ByRank::repeat(expected, 2));
    assert_eq!(decide(APP, TWO).unwrap().0, ByRank::repeat(Request::default(), 2));
}

#[test]
fn a_process_that_drives_or_deals_out_all_gpus_gets_them_in_the_granted_order() {
    let keeps_order = |case, given| decide(case, given).unwrap().0[LocalRank(0)].keeps_gpu_order;
    let gromacs = Case { command: "gmx mdrun", ..APP };
    assert!(keeps_order(TORCHRUN, TWO) && keeps_order(gromacs, ALONE));
    assert!(!keeps_order(gromacs, TWO));
}

#[test]
fn ranks_that_index_into_a_common_list_are_given_the_gpus_at_their_indices() {
    let followed = "(sees all GPUs, ordered so that the index which each rank picks is its own GPU)";
    let with = |user| Case { user, ..LAMMPS };
    let relion = |command| Case { command, ..APP };
    let three = Given { ranks: Some(3), gpus: 2, ..ALONE };
    assert_asked(&[
        (LAMMPS, Given { ranks: Some(4), ..ALONE }, &format!("[3]/- [2]/- [1]/- [0]/- {followed}")),
        // An index past the list wraps round.
        (LAMMPS, three, &format!("[1]/- [0]/- [1]/- {followed}")),
        (with("gpus-per-rank = 1"), three, &format!("[1]/- [0]/- [1]/- {followed}")),
        (with("visible = 'keep'"), three, &format!("[0]/- [1]/- [0]/- {followed}")),
        (Case { profile: "gpus-per-rank = 2", ..LAMMPS }, three, &format!("[1]/- [0]/- [1]/- {followed}")),
        // The user's own choice stands.
        (with("gpus-per-rank = 2"), TWO, &format!("2/- 2/- {followed}")),
        (with("gpu-map = '1,2'"), TWO, &format!("[1]/- [2]/- {followed}")),
        (with("cpu-ranks = '1'"), TWO, &format!("-/- 0/1 {followed}")),
        // There is no common list to index into.
        (with("visible = 'own'"), TWO, "-/- -/-"),
        (LAMMPS, Given { sharing: GpuSharing::Private, ..TWO }, "-/- -/-"),
        (LAMMPS, Given { gpus: 1, ..TWO }, "-/- -/-"),
        (Case { user: "visible = 'all'", ..APP }, TWO, "-/- -/-"),
        // The leader takes no GPU. It gets a core for each thread, but no more than an equal share.
        (relion("relion_refine_mpi --gpu --j 5"), three, &format!("0/5 [1]/- [0]/- {followed}")),
        (relion("relion_refine_mpi --gpu --j 30"), three, &format!("0/21 [1]/- [0]/- {followed}")),
    ]);
}

#[test]
fn a_list_that_is_kept_is_not_written_again() {
    let shown = |user| decide(Case { user, ..LAMMPS }, Given { gpus: 2, ..TWO }).unwrap().0[LocalRank(1)].shown.clone();
    assert_eq!(shown(""), Some(vec![GpuIndex(1), GpuIndex(0)]));
    assert_eq!(shown("visible = 'keep'"), None);
}
