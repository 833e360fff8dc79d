use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use proptest::prelude::*;

use super::slurm::{GpuBinding, nth_count};
use super::*;
use crate::model::text::join;
use crate::model::{Attachment, Gpu, Grant, Hardware, Id, Node, Vendor, Warnings};
use crate::os::process::Ancestor;
use crate::site::search::Search;
use crate::testing::{environment, node_of, seeded, set, site_hardware};

/// The processes in one file of tests/data/launchers. The machine had two CPUs, and its daemons were free to use both
/// unless the file says otherwise.
fn recorded(path: &Path) -> Vec<Process> {
    let mut processes: Vec<Process> = Vec::new();
    for line in std::fs::read_to_string(path).unwrap().lines() {
        if line.starts_with("== ") {
            processes.push(Process::default());
        }
        let process = processes.last_mut().unwrap();
        if let Some(pid) = line.strip_prefix("# pid: ") {
            process.pid = pid.parse().unwrap();
        } else if let Some(names) = line.strip_prefix("# ancestors: ") {
            process.ancestors = names
                .split(' ')
                .map(|name| Ancestor { name: name.into(), cpus: set("0-1"), ..Ancestor::default() })
                .collect::<Vec<_>>()
                .into();
        } else if let Some(mask) = line.strip_prefix("# cpus_allowed: ") {
            process.cpus = set(mask);
            process.cpuset = set("0-1");
        } else if let Some(mask) = line.strip_prefix("# parent cpus_allowed: ") {
            process.ancestors.get_mut().unwrap().iter_mut().for_each(|ancestor| ancestor.cpus = set(mask));
        } else if let Some((name, value)) = line.split_once('=').filter(|_| !line.starts_with(['#', '='])) {
            process.env.set(name, value);
        }
    }
    let profile = Search::new(&Environment::default()).load(&[]).unwrap();
    processes.iter_mut().for_each(|process| process.add_described_launchers(&profile, None).unwrap());
    processes
}

/// A socket on which Flux's shell gives its recorded answer, once.
fn flux_shell(mapping: &'static str) -> UnixStream {
    let (client, server) = UnixStream::pair().unwrap();
    std::thread::spawn(move || {
        if BufReader::new(&server).read_line(&mut String::new()).unwrap() > 0 {
            writeln!(&server, "cmd=get_result rc=0 value={mapping}").unwrap();
        }
    });
    client
}

/// A recording's launcher, and the node of each of its ranks in order.
fn truth(case: &str, ranks: usize) -> (&'static str, Vec<u8>) {
    let launcher = match case.split('-').next().unwrap() {
        "srun" | "sbatch" => "slurm",
        "ompi4" | "ompi5" => "openmpi",
        "mpich" | "impi" => "hydra",
        name @ ("flux" | "torchrun" | "deepspeed" | "parallel") => name.to_owned().leak(),
        _ => "none",
    };
    let nodes = match case {
        "flux-N2-n3" | "srun-hetstep" => "aab",
        "srun-N2-n4" => "aaab",
        "srun-N2-n5" | "srun-in-sbatch" => "aaaab",
        "impi-in-salloc" | "mpich-in-salloc" | "mpich-in-sbatch" | "ompi4-in-salloc" | "ompi4-in-sbatch" => "aaaab",
        "ompi4-in-sbatch-head" | "mpich-in-sbatch-head" | "torchrun-in-srun" => "aabb",
        "srun-cyclic" => "ababab",
        "srun-het" => "aabbb",
        "srun-in-ompi4" => "aba",
        _ => return (launcher, vec![b'a'; ranks]),
    };
    (launcher, nodes.into())
}

fn recordings() -> Vec<PathBuf> {
    let files = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/launchers")).unwrap();
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    paths.sort();
    assert_eq!(paths.len(), 65);
    paths
}

#[test]
fn every_recorded_environment_yields_its_launcher_local_rank_and_local_size() {
    let mut wrong = Vec::new();
    for path in recordings() {
        let case = path.file_stem().unwrap().to_str().unwrap();
        let processes = recorded(&path);
        let (launcher, nodes) = truth(case, processes.len());
        for (place, mut process) in processes.into_iter().enumerate() {
            let shell = flux_shell("(vector,(0,1,2),(1,1,1))");
            process.env.set("PMI_FD", shell.as_raw_fd().to_string());
            let beside = |ranks: &[u8]| ranks.iter().filter(|&&node| node == nodes[place]).count();
            // Open MPI 5 need not number a node's ranks in the job's order.
            let local = if case == "ompi5-alone" { [0, 2, 1, 3][place] } else { beside(&nodes[..place]) };
            let expected = (launcher, local, (launcher != "parallel").then(|| beside(&nodes)));
            let rank = detect_rank(&process, &Overrides::default()).unwrap();
            let found = (rank.launcher.name(), rank.local.0, rank.local_size);
            wrong.extend((found != expected).then(|| format!("{case} rank {place}: {found:?}, not {expected:?}")));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// The recording machine: two cores and four GPUs, of which a device cgroup left `rank` of `case` only some.
fn recorded_node(case: &str, rank: usize) -> Node {
    let reachable = match case {
        "srun-cgroup-gpus-per-task1" => vec![rank],
        "srun-cgroup-map-gpu" => vec![[3, 1][rank]],
        "srun-cgroup-gres2" | "srun-cgroup-bind-none" => vec![2, 3],
        "srun-cgroup-nogres" => vec![],
        _ => vec![0, 1, 2, 3],
    };
    let gpu = |index| Gpu { accessible: reachable.contains(&index), ..Gpu::new(Vendor::Nvidia, Attachment::default()) };
    node_of(&Hardware { cores: vec![set("0"), set("1")], gpus: (0..4).map(gpu).collect(), ..Hardware::default() })
}

#[test]
fn every_recorded_environment_yields_its_grant() {
    let mut table = String::new();
    for path in recordings() {
        let case = path.file_stem().unwrap().to_str().unwrap();
        for (place, mut process) in recorded(&path).into_iter().enumerate() {
            let shell = flux_shell("(vector,(0,1,2),(1,1,1))");
            process.env.set("PMI_FD", shell.as_raw_fd().to_string());
            // There is no broker to ask.
            process.env.unset("FLUX_JOB_ID");
            let node = recorded_node(case, place);
            let rank = detect_rank(&process, &Overrides::default()).unwrap();
            let mut grant = read_grant(&rank, &process, &node, &mut Warnings::default());
            complete_without_meeting(&rank, &process, &mut grant);
            let Grant { cpus, gpus, .. } = grant;
            assert_eq!(cpus.own, process.cpus, "{case}");
            assert!(cpus.own.is_subset(&cpus.step), "{case}");
            let masks = cpus.masks.map_or("unknown".into(), |masks| join(masks, ":"));
            table += &format!(
                "{case} {place}: CPUs {} of {}, {:?}, masks {masks}; GPUs [{}], {:?}, {:?} a task, {:?} on the node\n",
                cpus.own,
                cpus.step,
                cpus.control,
                gpus.set(),
                gpus.sharing,
                gpus.per_task,
                gpus.on_node,
            );
        }
    }
    insta::with_settings!({ snapshot_path => concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data"), prepend_module_to_snapshot => false }, {
        insta::assert_snapshot!("recorded-grants", table);
    });
}

#[test]
fn launchers_that_were_not_recorded() {
    for (variables, expected) in [
        ("PALS_RANKID=9 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=4", ("pals", 1, Some(4))),
        ("PMI_RANK=9 PMI_LOCAL_RANK=1 PMI_LOCAL_SIZE=4", ("pals", 1, Some(4))),
        ("PALS_LOCAL_RANKID=1 PMI_LOCAL_RANK=1 SLURM_LOCALID=1 SLURM_GTIDS=4,5", ("slurm", 1, Some(2))),
        ("MV2_COMM_WORLD_LOCAL_RANK=2 MV2_COMM_WORLD_LOCAL_SIZE=3 SLURM_LOCALID=0", ("mvapich", 2, Some(3))),
        ("TORCHELASTIC_RUN_ID=x LOCAL_RANK=3 LOCAL_WORLD_SIZE=8 SLURM_LOCALID=0", ("torchrun", 3, Some(8))),
        ("JSM_NAMESPACE_LOCAL_RANK=5 JSM_NAMESPACE_LOCAL_SIZE=6", ("jsrun", 5, Some(6))),
        ("SLURM_LOCALID=0 SLURM_NODEID=9999 SLURM_STEP_TASKS_PER_NODE=8(x9999),3", ("slurm", 0, Some(3))),
        ("FLUX_TASK_LOCAL_ID=1 FLUX_TASK_RANK=1 FLUX_JOB_NNODES=2 FLUX_JOB_SIZE=4", ("flux", 1, None)),
        ("LOCAL_RANK=3 PMI_RANK=3 PALS_RANKID=3", ("none", 0, Some(1))),
    ] {
        let rank = detect_rank(&Process { env: environment(variables), ..Process::default() }, &Overrides::default());
        let rank = rank.unwrap();
        assert_eq!((rank.launcher.name(), rank.local.0, rank.local_size), expected, "{variables}");
    }
}

#[test]
fn slurms_gpu_bindings_read_in_both_notations() {
    for (text, binding) in [
        ("gpu:per_task:2", GpuBinding::PerTask(2)),
        ("gres/nic:closest+gres/gpu:verbose,per_task:1", GpuBinding::PerTask(1)),
        ("gres/gpu:map:3,0x2", GpuBinding::DistinctMap),
        ("gpu:map_gpu:1,1", GpuBinding::Other),
        ("gpu:map_gpu:0*2,1", GpuBinding::Other),
        ("gpu:single:1", GpuBinding::Other),
        ("gres/nic:closest", GpuBinding::None),
    ] {
        assert_eq!(GpuBinding::parse(text, 2), binding, "{text}");
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn slurms_counts_match_their_expansion(
        runs in prop::collection::vec((1..9usize, 1..5usize), 1..5),
        node in 0..20usize,
    ) {
        let written = runs
            .iter()
            .map(|&(count, times)| if times == 1 { count.to_string() } else { format!("{count}(x{times})") });
        let mut expanded = runs.iter().flat_map(|&(count, times)| std::iter::repeat_n(count, times));
        prop_assert_eq!(nth_count(&join(written, ","), node), expanded.nth(node));
    }

    #[test]
    fn a_task_map_matches_its_expansion(
        blocks in prop::collection::vec((0..4usize, 1..4usize, 1..4usize), 1..4),
        size in 1..60usize,
    ) {
        let text = format!(
            "(vector,{})",
            join(blocks.iter().map(|(first, nodes, each)| format!("({first},{nodes},{each})")), ",")
        );
        let once = blocks.iter().flat_map(|&(first, nodes, each)| {
            (first..first + nodes).flat_map(move |node| std::iter::repeat_n(node, each))
        });
        let nodes: Vec<_> = once.cycle().take(size).collect();
        for rank in 0..size {
            prop_assert_eq!(
                pmi::ranks_beside(&text, rank, size),
                Some(nodes.iter().filter(|&&node| node == nodes[rank]).count())
            );
        }
    }

    #[test]
    fn no_task_map_counts_more_ranks_than_the_job_has(
        text in "\\(vector(,\\((0|1|7|4294967295|-1|)(,(0|1|7|4294967295)){1,3}\\)){0,4}\\)",
        size in 0..1usize << 24,
    ) {
        prop_assert!(pmi::ranks_beside(&text, size / 2, size).is_none_or(|count| (1..=size).contains(&count)));
    }

    #[test]
    fn nonsense_in_a_launchers_variables_is_refused_or_stays_in_the_cpuset(
        values in prop::collection::vec(
            "[0-3]|(0x)?[0-9A-F]{1,3}(,(0x)?[0-9a-f]{0,3}){0,3}|[1-9]\\(x[0-9]{0,20}\\)|[0-9]{19,21}|[-:+, x0-9]{0,6}",
            8,
        ),
        variables in prop::sample::select(&[
            "SLURM_LOCALID=0 SLURM_GTIDS=0,1 SLURM_CPU_BIND_TYPE=mask_cpu: SLURM_CPU_BIND_LIST=? \
             SLURM_CPUS_PER_TASK=? SLURM_CPUS_ON_NODE=?",
            "SLURM_LOCALID=0 SLURM_GTIDS=0,1 SLURM_CPU_BIND_TYPE=map_cpu: SLURM_CPU_BIND_LIST=? \
             SLURMD_TRES_BIND=gpu:per_task:? SLURM_GPUS_ON_NODE=?",
            "SLURM_LOCALID=? SLURM_NODEID=? SLURM_STEP_TASKS_PER_NODE=? SLURMD_TRES_BIND=gpu:map:? \
             SLURM_TRES_PER_TASK=gpu:?",
            "OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=2 OMPI_MCA_hwloc_base_cpu_set=? MV2_CPU_MAPPING=?",
            "MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 HYDRA_USER_PROVIDED_BINDING=1 HYDRA_BINDING=user:? \
             I_MPI_PIN_MAPPING=?",
        ][..]),
    ) {
        let env = variables.split(' ').zip(&values).map(|(word, value)| word.replace('?', value));
        let env =
            env.map(|word| word.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).unwrap());
        let node = site_hardware("perlmutter", "gpu");
        let process = Process {
            env: env.collect(),
            cpus: "0".parse().unwrap(),
            cpuset: "0-7".parse().unwrap(),
            ..Process::default()
        };
        if let Ok(rank) = detect_rank(&process, &Overrides::default()) {
            prop_assert!(rank.local_size.is_none_or(|size| rank.local.0 < size && size <= LocalRank::LIMIT));
            prop_assert!(read_grant(&rank, &process, &node_of(&node), &mut Warnings::default()).cpus.permitted().is_subset(&process.cpuset));
        }
    }
}
