use indexmap::IndexMap;
use proptest::prelude::*;

use super::*;
use crate::model::GlobalRank;
use crate::model::text::join;
use crate::testing::{environment, seeded};

/// `line` may begin with inherited variables, each with `export` before it. Words that begin with `./` are executable.
fn recognise(line: &str) -> KnownProgram {
    let (variables, line) = line.strip_prefix("export ").and_then(|it| it.split_once("; ")).unwrap_or(("", line));
    let words: Vec<OsString> = shlex::split(line).unwrap().into_iter().map(Into::into).collect();
    let is_executable = &|word: &OsStr| {
        word.as_encoded_bytes().starts_with(b"./") || ["true", "stat", "file", "yes"].iter().any(|it| word == *it)
    };
    KnownProgram::recognise(&words, Table(&IndexMap::new()), &Probes { env: &environment(variables), is_executable })
}

#[test]
fn every_built_in_entry_parses_and_has_a_row_in_the_manual() {
    let page = include_str!("../../docs/reference/programs.md");
    let rows =
        page.lines().filter_map(|line| line.strip_prefix("| ")?.split_once(" | ")).filter(|it| it.0.starts_with("**"));
    let rows: IndexMap<_, _> = rows.map(|(key, rest)| (key.trim_matches('*'), rest)).collect();
    assert_eq!(Vec::from_iter(rows.keys().copied()), Vec::from_iter(table::BUILT_IN.iter().map(|it| it.key)));
    for built_in in table::BUILT_IN {
        let (entry, row) = (built_in.entry(), rows[built_in.key]);
        let first = entry.name.first().or(entry.argument.first()).unwrap();
        assert!(row.contains(&format!("`{}", first.trim_end_matches('*'))), "{row}");
    }
}

#[test]
fn the_program_is_found_behind_its_wrappers() {
    for (line, names) in [
        ("/opt/bin/app ray", "app"),
        ("env printenv ray", "env printenv"),
        ("env -i -u ray A=1 torchrun x.py", "env torchrun"),
        ("env -S 'A=1 torchrun x.py'", "env torchrun"),
        ("env", "env"),
        ("timeout -s KILL 10 nice -n 5 taskset -c 0-3 vllm serve", "timeout nice taskset vllm"),
        ("nsys profile -t cuda --stats true -o ray ./app ray", "nsys app"),
        ("nsys profile --trace=cuda python -u train.py", "nsys python train.py"),
        ("nsys stats ray", "nsys"),
        ("perf stat -e cycles ./app", "perf app"),
        ("valgrind -q ./app ray", "valgrind app"),
        ("hwloc-bind core:0 -- app", "hwloc-bind app"),
        ("gpurun --launcher torchrun -- app", "gpurun app"),
        ("python3.12 -W ignore -X dev -um torch.distributed.run x.py", "python3.12 torch.distributed.run"),
        ("python -mray.scripts.scripts start", "python ray.scripts.scripts"),
        ("python -Ximporttime train.py -m ray", "python train.py"),
        ("python -c 'import ray' ray", "python"),
        ("uv run --frozen --with ray -p 3.12 torchrun x.py", "uv torchrun"),
        ("uv run -m vllm.entrypoints.openai.api_server", "uv vllm.entrypoints.openai.api_server"),
        ("uv pip install ray", "uv"),
        ("conda run -n ray --no-capture-output python x.py", "conda python x.py"),
        ("apptainer -s exec --nv -B /a:/b ray torchrun x.py", "apptainer torchrun"),
        ("podman run --rm --device nvidia.com/gpu=all image torchrun x.py", "podman torchrun"),
        ("bash -lc 'A=1 torchrun --rdzv_endpoint=$(hostname -s | head -1):1 \\\n x.py >log 2>&1\n'", "bash torchrun"),
        ("bash -e -o pipefail -c 'exec uv run torchrun \"a;b\"' name", "bash uv torchrun"),
        ("bash -c 'torchrun x.py; ray start'", "bash"),
        ("bash -c 'torchrun x.py | tee log'", "bash"),
        ("sh -c 'cd a && time apptainer exec a.sif torchrun'", "sh apptainer"),
        ("bash job.sh torchrun", "bash job.sh"),
        ("bash -euo pipefail -c 'torchrun x.py'", "bash torchrun"),
        ("bash +o history -xO extglob +e job.sh", "bash job.sh"),
        ("bash -c 'exec \"$@\"' _ torchrun x.py", "bash torchrun"),
        ("sh -c '\"$0\" \"$@\"' torchrun x.py", "sh torchrun"),
        ("env -- A=1 torchrun x.py", "env torchrun"),
        ("env -iu ray --chdir ray torchrun", "env torchrun"),
        ("strace -e file ./app", "strace app"),
        ("strace -fe file -ttT -o ray torchrun", "strace torchrun"),
        ("ncu --import-source yes -k stat ./app", "ncu app"),
        ("gdb -nx --args ./app", "gdb app"),
        ("python -uW ignore train.py", "python train.py"),
        ("julia --project -t 4 -O3 run.jl", "julia run.jl"),
        ("julia -e 'f()' run.jl", "julia"),
    ] {
        assert_eq!(join(recognise(line).names(), " "), names, "{line}");
    }
}

#[test]
fn a_users_script_is_not_taken_for_the_program_that_it_is_named_after() {
    for (line, key) in [
        ("python vasp_analysis.py", "python-script"),
        ("./llama-finetune.py", "python-script"),
        ("uv run vllm.py", "python-script"),
        ("./python_setup.py ray", "python-script"),
        ("python -m flux", "-"),
        ("python -m llama-cli", "-"),
        ("python -m python_tools ray", "-"),
        ("python lmp_plot", "-"),
        ("bash lmp_run", "-"),
        ("./namd3_job.sh", "-"),
        ("julia vasp_bands.jl", "-"),
        ("python -m vllm.entrypoints.openai.api_server", "vllm"),
        ("python /venv/bin/torchrun x.py", "torchrun"),
        ("python -m dask cuda worker", "dask-cuda-command"),
        ("python run_alphafold.py", "alphafold3"),
        ("uv run lmp", "lammps"),
        ("bash -c vasp_std", "one-gpu-a-rank"),
        ("./wrapper.sh --kokkos-num-devices=2", "kokkos-wrap"),
    ] {
        assert_eq!(recognise(line).command.key.as_deref().unwrap_or("-"), key, "{line}");
    }
}

/// The indices that each of the ranks of a one-node job takes among four GPUs.
#[test]
fn each_rank_takes_the_indices_that_the_programs_source_says() {
    for (line, ranks, taken) in [
        ("lmp -k on g 2 t 4 -sf kk", 5, "0 1 0 1 0"),
        ("lmp -kokkos on t 4 gpus 4", 2, "0 1"),
        ("lmp -sf gpu -pk gpu 4 neigh no", 6, "0 0 1 1 2 2"),
        ("gmx_mpi mdrun -gpu_id 0123", 6, "0 0 1 1 2 3"),
        ("gmx_mpi mdrun --gpu_id 1,3", 2, "1 3"),
        ("gmx_mpi mdrun -gputasks 0001", 4, "0 0 0 1"),
        ("gmx_mpi mdrun -gputasks 01", 1, "0+1"),
        ("gmx mdrun -gpu_id 13", 2, "1+3 1+3"),
        ("namd3 +p8 +devices 0,1,2,3", 2, "0+1 2+3"),
        ("export NCCL_TESTS_DEVICE=0; env -u NCCL_TESTS_DEVICE all_reduce_perf", 2, "0 1"),
        ("all_reduce_perf -g2", 2, "0+1 2+3"),
        ("all_reduce_perf --ngpus=2 -t 2", 1, "0+1+2+3"),
        ("chroma", 3, "0 1 2"),
        ("export QUDA_ENABLE_MPS=0; chroma", 3, "0 1 2"),
        ("export GMX_GPU_ID=13; gmx_mpi mdrun", 2, "1 3"),
        ("env GMX_GPUTASKS=0001 gmx_mpi mdrun", 4, "0 0 0 1"),
        ("nekrs --setup case", 3, "0 1 2"),
        ("nekrs-fp32 --device-id LOCAL-RANK", 2, "0 1"),
        ("app --kokkos-num-devices=2", 3, "0 1 0"),
        ("app --kokkos-device-id=2", 1, "2"),
        ("relion_refine_mpi --gpu 0,1:2,3", 4, " 0+1 2+3 0+1"),
        ("relion_refine_mpi --gpu --j 2", 3, " 0+1 2+3"),
        ("dask cuda worker", 2, "0+1+2+3 0+1+2+3"),
    ] {
        let gpus = recognise(line).gpus;
        let globals = (0..ranks).map(GlobalRank).collect();
        assert_eq!(gpus.layout(ranks == 1), Layout::Indexed, "{line}");
        assert_eq!(
            join(gpus.indices_taken(ranks, Some(&globals), 4).unwrap().iter().map(|it| join(it, "+")), " "),
            taken,
            "{line}"
        );
    }
}

/// Alone on its node, and as one of several.
#[test]
fn other_programs_get_no_common_list() {
    use Layout::{Count, Usual, Whole};
    for (line, layouts) in [
        ("gmx mdrun", [Whole, Usual]),
        ("gmx mdrun -ntmpi 1", [Usual, Usual]),
        ("gmx mdrun -gpu_id 0", [Usual, Usual]),
        ("gmx mdrun -gpu_id 01", [Whole, Count(2)]),
        ("gmx grompp", [Usual, Usual]),
        ("gmx_mpi mdrun", [Usual, Usual]),
        ("lmp -k on g 1 -var g 4", [Usual, Usual]),
        ("lmp -sf gpu -pk gpu 0", [Usual, Usual]),
        ("namd3 +p8", [Whole, Usual]),
        ("llama-server -ts 3,1", [Whole, Count(2)]),
        ("llama-cli -dev CUDA0", [Usual, Usual]),
        ("llama-server -dev ROCm0,ROCm1", [Whole, Count(2)]),
        ("nekrs --device-id 0", [Usual, Usual]),
        ("export GMX_GPU_ID=; gmx_mpi mdrun", [Usual, Usual]),
        ("dorado basecaller -x cuda:all", [Whole, Usual]),
        ("dorado basecaller --device=cuda:0,1", [Whole, Count(2)]),
        ("trtllm-serve --tp_size 4", [Whole, Usual]),
        ("export QUDA_ENABLE_MPS=1; chroma", [Usual, Usual]),
        ("env NCCL_TESTS_DEVICE=0 all_reduce_perf", [Usual, Usual]),
    ] {
        assert_eq!([true, false].map(|is_alone| recognise(line).gpus.layout(is_alone)), layouts, "{line}");
    }
}

#[test]
fn a_scripts_arguments_are_not_its_launchers() {
    for (line, named) in [
        ("torchrun --standalone --nproc_per_node 2 t.py --nproc-per-node 8", Some(2)),
        ("torchrun -m pkg --nproc-per-node=8", None),
        ("deepspeed --no_local_rank t.py --num_gpus 2", None),
        ("deepspeed --include worker-7:1,2 t.py", Some(3)),
        ("vllm serve m -tp 2 --pipeline_parallel_size=3", Some(6)),
        ("vllm serve m -tp 2 -pcp 2 -dcp 2", Some(4)),
        ("vllm serve m -tp 2 --device-ids 2,3", Some(4)),
        ("sglang serve --num-gpus 2", Some(2)),
        ("sglang serve --num-gpus 4 --tp 2", Some(4)),
        ("python -m sglang.launch_server --tp 2 --dp 2", Some(4)),
        ("python -m sglang.launch_server --tp 2 --dp 2 --enable-dp-attention", Some(2)),
        ("vllm serve m", Some(1)),
        ("vllm serve --config c.yaml", None),
    ] {
        assert_eq!(recognise(line).gpus.named(), named, "{line}");
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn whatever_the_arguments_each_rank_takes_indices_that_it_is_known_to_need(
        name in prop::sample::select(&["gmx mdrun", "gmx_mpi", "lmp", "namd3", "all_reduce_perf", "env", "python", "app"][..]),
        arguments in prop::collection::vec("-gpu_id|-gputasks|-k|-pk|g|gpu|\\+devices|-g|-t|-|--|-m|é|[0-9,:]{1,4}|99999999999", 0..7),
        ranks in 1..9usize,
    ) {
        let gpus = recognise(&format!("{name} {}", arguments.join(" "))).gpus;
        if gpus.layout(ranks == 1) == Layout::Indexed {
            for (rank, own) in gpus.indices_taken(ranks, None, 4).unwrap().entries() {
                prop_assert!(!own.is_empty() && own.iter().all(|index| index.0 < gpus.needed_by(rank.0, ranks == 1)));
            }
        }
    }
}
