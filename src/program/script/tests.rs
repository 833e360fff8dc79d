//! Commands and their files, and what reading them shows.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::{Component, Path};

use indexmap::IndexMap;
use proptest::prelude::*;

use super::signs::{LIBRARIES, code, hints};
use super::*;
use crate::model::text::join;
use crate::model::{AmdSelect, Vendor};
use crate::testing::{environment, seeded};

const BY_RANK: &str = "torch.cuda.set_device(local_rank)";
const HOW: Question = Question::HowItPicks { local_rank: LocalRankVariable::Unset };

/// Files in memory, of which relative ones are in `/job`. A compiled program's text lists its libraries.
#[derive(Default)]
struct Memory {
    files: BTreeMap<PathBuf, Vec<u8>>,
    bytes_read: Cell<usize>,
}

fn absolute(path: &Path) -> PathBuf {
    let mut whole = PathBuf::from("/job");
    for part in path.components() {
        if part == Component::ParentDir { _ = whole.pop() } else { whole.push(part) }
    }
    whole.components().collect()
}

impl Memory {
    fn of(files: &[(impl AsRef<Path>, impl AsRef<[u8]>)]) -> Self {
        let files = files.iter().map(|(path, text)| (absolute(path.as_ref()), text.as_ref().into())).collect();
        Self { files, ..Self::default() }
    }

    /// `line` may begin with inherited variables, each with `export` before it.
    fn read_on(&self, vendor: Vendor, line: &str, question: Question) -> Script {
        let (variables, line) = line.strip_prefix("export ").and_then(|it| it.split_once("; ")).unwrap_or(("", line));
        let env = &environment(&format!("PWD=/job HOME=/home PATH=/venv/bin:/bin {variables}"));
        let words: Vec<OsString> = shlex::split(line).unwrap().into_iter().map(Into::into).collect();
        let of_profile = IndexMap::new();
        Reader {
            table: Table(&of_profile),
            files: self,
            env,
            gpu_variables: vendor.filters(AmdSelect::Rocr),
            compiled: None,
        }
        .read(&words, question)
    }

    /// The sign and its place, or a dash.
    fn sign(&self, line: &str) -> String {
        let sign = self.read_on(Vendor::Nvidia, line, HOW).sign;
        sign.map_or("-".into(), |Sign { choice, place }| format!("{choice:?} {place}"))
    }
}

impl Files for Memory {
    fn kind(&self, path: &Path) -> Option<FileKind> {
        let path = absolute(path);
        let (first, text) = self.files.range(path.clone()..).next().filter(|(first, _)| first.starts_with(&path))?;
        Some(if *first == path { FileKind::Regular { size: text.len() } } else { FileKind::Directory })
    }

    fn read(&self, path: &Path, length: usize) -> Option<Vec<u8>> {
        let bytes = self.files.get(&absolute(path))?.get(..length)?.to_vec();
        self.bytes_read.set(self.bytes_read.get() + bytes.len());
        Some(bytes)
    }

    fn list(&self, directory: &Path) -> Vec<OsString> {
        let below = self.files.keys().filter_map(|path| path.strip_prefix(absolute(directory)).ok()?.iter().next());
        below.map(OsString::from).collect()
    }

    fn libraries(&self, path: &Path) -> Vec<String> {
        String::from_utf8_lossy(&self.files[&absolute(path)]).split(' ').map(String::from).collect()
    }
}

#[track_caller]
fn assert_code(file: &str, interpreter: &str, table: &[(&str, &str)]) {
    for &(code, expected) in table {
        let sign = Memory::of(&[(file, code)]).sign(&format!("{interpreter} {file}"));
        assert_eq!(sign.replace(&format!(" {file}:"), " "), expected, "{code}");
    }
}

#[test]
fn every_pattern_of_code_holds_a_hint_and_is_in_the_form_that_is_matched() {
    let common = [hints::RANK, hints::DEVICE].concat();
    let patterns =
        [code::SELECTS, code::NAMES, code::SETS_LOCAL_RANK, code::OTHER_ORIGINS, code::LAUNCHERS_LOCAL_RANKS];
    let of_libraries = LIBRARIES.iter().map(|library| ([library.calls, library.unless].concat(), library.hints));
    for (patterns, hints) in of_libraries.chain([(patterns.concat(), &common[..])]) {
        for pattern in patterns {
            assert!(hints.iter().any(|hint| pattern.contains(&hint.to_lowercase())), "{pattern}");
            assert!(!pattern.contains(|it: char| it.is_ascii_uppercase() || it == '\''), "{pattern}");
        }
    }
}

#[test]
fn python_picks_by_rank_where_a_rank_selects_the_device() {
    assert_code(
        "a.py",
        "python",
        &[
            ("import torch\ntorch.cuda.set_device(local_rank)", "ByRank 2"),
            ("torch.cuda.set_device (\n    int(os.environ['SLURM_LOCALID'])\n)", "ByRank 1"),
            ("\u{feff}x = 1\r\nd = f'cuda:{args.local_rank}'\r\n", "ByRank 2"),
            ("d = 'cuda:%d' % rank", "ByRank 1"),
            ("d = torch.device('cuda', index=myRank)", "ByRank 1"),
            ("cp.cuda.Device(comm.Get_rank() % 4).use()", "ByRank 1"),
            ("tf.config.set_visible_devices(gpus[hvd.local_rank()], 'GPU')", "ByRank 1"),
            ("model = DDP(model, device_ids=[self.local_rank])", "ByRank 1"),
            ("model.to(local_rank if has_gpu else 'cpu')", "ByRank 1"),
            ("g = int(os.getenv('SLURM_LOCALID'))\nargs.gpu = g\nmodel.cuda(args.gpu)", "ByRank 3"),
            ("r = 1\nrank = 0\nif many:\n    rank = int(os.environ['RANK'])\nset_device(rank)", "ByRank 5"),
            ("if many:\n    rank = get_rank()\nelse:\n    rank = 0\nset_device(rank)", "ByRank 5"),
            ("rank = 0\ndef run(rank):\n    set_device(rank)", "ByRank 3"),
            ("set_device(rank)\nload(f, map_location='cuda:0')", "ByRank 1"),
            ("import lightning as L\nL.Trainer(devices=4)", "ByRank 2"),
            ("from pytorch_lightning import Trainer\nif cpu:\n    devices = 1\nTrainer(devices=16)", "ByRank 4"),
            ("import deepspeed\ndeepspeed.initialize(model=m)", "ByRank 2"),
            ("os.environ['CUDA_VISIBLE_DEVICES'] = os.environ['SLURM_LOCALID']\nm.to('cuda:0')", "ListByRank 1"),
            ("set_device(int(os.environ['SLURM_PROCID']) % args.gpus_per_node)", "ByRank 1"),
            ("me = comm.Get_rank()\nset_device(me % 4)", "ByRank 2"),
            ("gpu: int = local_rank\nset_device(gpu)", "ByRank 2"),
            ("device = rank % 4\nmodel.to(device)", "ByRank 1"),
            ("load(name, device_map={'': rank})", "ByRank 1"),
        ],
    );
}

#[test]
fn device_0_wins_over_any_other_sign_in_the_file() {
    assert_code(
        "a.py",
        "python",
        &[
            ("d = torch.device('cuda:0')", "DeviceZero 1"),
            ("set_device(rank)\ntorch.cuda.set_device( 0 )", "DeviceZero 2"),
            ("d = torch.device('cuda', 0)\nset_device(rank)", "DeviceZero 1"),
            ("d = 'cuda:0' if gpu else 'cpu'\nset_device(rank)", "DeviceZero 1"),
            ("p.add_argument('--device', default='cuda:0', type=str)\nset_device(rank)", "DeviceZero 1"),
            ("os.environ['LOCAL_RANK'] = '0'\nset_device(local_rank)", "DeviceZero 1"),
            ("local_rank = int(os.environ['SLURM_LOCALID'])\nlocal_rank = 0\nset_device(local_rank)", "DeviceZero 3"),
            ("if under_slurm:\n    local_rank = 0\nset_device(local_rank)", "DeviceZero 3"),
            ("run(settings={\n    'devices': 1,\n})", "DeviceZero 2"),
            ("import lightning\nTrainer(\n    max_epochs=2,\n    devices=1\n)", "DeviceZero 2"),
        ],
    );
}

#[test]
fn what_only_mentions_a_rank_or_a_device_is_no_sign() {
    let none = |code| (code, "-");
    assert_code(
        "a.py",
        "python",
        &[
            none("# set_device(rank)\nx = 1  # it's set_device(rank)"),
            none("'''\nset_device(rank)\n'''\n\"\"\"it's set_device(rank)\"\"\""),
            none("usage = 'call set_device(rank) first'"),
            none("rank = int(os.environ['SLURM_LOCALID'])\nmodel = DDP(model.cuda())"),
            none("print(f'cuda:{rank}')"),
            none("model.to(device); log(rank)"),
            none("x = zeros(device=d, rank=8)"),
            none("device = 'cuda' if rank == 0 else 'cpu'"),
            none("device = setup(rank, size)\nset_device(device)"),
            none("def set_device(rank):\n    pass"),
            none("from transformers import Trainer\nTrainer(model)"),
            none("import lightning\nfrom transformers import Trainer\nTrainer(model)"),
            none("device_id = comm.Get_rank() % args.stride\nset_device(device_id)"),
            none("rank, device = int(os.environ['SLURM_PROCID']), 'cuda'\nm.to(device)"),
            none("self.spare_device = devices[self.local_rank]"),
            none("device = options.get('device', local_rank)"),
            none("set_device(rank % args.gpus_per_task)"),
            none("for rank in range(count):\n    m.to(f'cuda:{rank}')"),
            none("os.environ['HIP_VISIBLE_DEVICES'] = os.environ['SLURM_LOCALID']"),
            none("if unset:\n    os.environ['CUDA_VISIBLE_DEVICES'] = os.environ['SLURM_LOCALID']"),
        ],
    );
}

/// Under plain srun nothing sets LOCAL_RANK, so each task of such a script takes device 0.
#[test]
fn a_rank_that_has_a_default_counts_only_if_the_launchers_reaches_it() {
    let files = Memory::of(&[
        ("a.py", "r = int(os.environ.get('LOCAL_RANK', 0))\nset_device(r)"),
        ("b.py", "import ranks\nset_device(int(os.getenv('LOCAL_RANK', 0)))"),
        ("ranks.py", "os.environ['LOCAL_RANK'] = os.environ['SLURM_LOCALID']"),
        ("seeds.py", "seed(os.environ['SLURM_PROCID'])\nset_device(int(os.environ.get('LOCAL_RANK') or 0))"),
        (
            "both.py",
            "if 'RANK' in os.environ:\n    rank = get()\nelse:\n    rank = int(os.environ['SLURM_PROCID'])\nset_device(rank % 4)",
        ),
        ("spawns.py", "def run(rank):\n    set_device(rank)\nmp.spawn(run)"),
    ]);
    for (line, expected) in [
        ("python a.py", "-"),
        ("python spawns.py", "-"),
        ("python seeds.py", "-"),
        ("python both.py", "ByRank both.py:5"),
        ("python b.py", "ByRank b.py:2"),
        ("bash -c 'LOCAL_RANK=$SLURM_LOCALID python a.py'", "ByRank a.py:2"),
        ("bash -c 'python a.py --local_rank $SLURM_LOCALID'", "ByRank a.py:2"),
    ] {
        assert_eq!(files.sign(line), expected, "{line}");
    }
    let choice = |line, local_rank| {
        files.read_on(Vendor::Nvidia, line, Question::HowItPicks { local_rank }).sign.map(|sign| sign.choice)
    };
    assert_eq!(choice("python a.py", LocalRankVariable::OfRank), Some(GpuChoice::ByRank));
    assert_eq!(choice("python b.py", LocalRankVariable::Zero), Some(GpuChoice::DeviceZero));
}

#[test]
fn julia_is_read_with_what_it_includes() {
    assert_code(
        "a.jl",
        "julia --project",
        &[
            ("y = x'\nme = MPI.Comm_rank(comm_l)\nCUDA.device!(me)", "ByRank 3"),
            ("me = MPI.Comm_rank(comm) + 1\nCUDA.device!(me - 1)", "-"),
            ("AMDGPU.device_id!(rank_l + 1)", "ByRank 1"),
            ("using ImplicitGlobalGrid\ninit_global_grid(nx, ny, nz)", "ByRank 2"),
            ("using ImplicitGlobalGrid\ninit_global_grid(nx, ny, nz; select_device=false)", "DeviceZero 2"),
            ("device!(0)", "DeviceZero 1"),
            ("#=\ndevice!(rank)\n=#", "-"),
        ],
    );
    let files = Memory::of(&[
        ("a.jl", "using MPI, Solver: run"),
        ("src/Solver.jl", "include(joinpath(@__DIR__, \"gpu\", \"pick.jl\"))"),
        ("src/gpu/pick.jl", "device!(rank)"),
    ]);
    assert_eq!(files.sign("julia -t 4 a.jl"), "ByRank src/gpu/pick.jl:1");
}

#[test]
fn the_script_is_found_however_it_is_run() {
    let files = Memory::of(&[
        ("run/a.py", BY_RANK),
        ("pkg/__main__.py", BY_RANK),
        ("pkg/train.py", BY_RANK),
        ("run/tool", &format!("#!/usr/bin/env -S python3 -u\n{BY_RANK}")),
        (
            "run/job.sh",
            "#!/bin/bash\nmodule load x\nDIR=$(cd \"$(dirname \"$0\")\" && pwd)\ncd /tmp\n$PROFILER python $DIR/a.py",
        ),
        ("pass", "#!/bin/sh\nshift\nexec \"$@\""),
        ("lib.sh", "SCRIPT=run/a.py"),
    ]);
    for (line, place) in [
        ("run/a.py", "run/a.py:1"),
        ("run/tool", "run/tool:2"),
        ("uv run --directory run a.py", "run/a.py:1"),
        ("env -C run nice python -u a.py", "run/a.py:1"),
        ("apptainer exec --nv a.sif python run/a.py", "run/a.py:1"),
        ("python -m pkg", "pkg/__main__.py:1"),
        ("python -m pkg.train", "pkg/train.py:1"),
        ("python -m mpi4py run/a.py", "run/a.py:1"),
        ("python -c 'set_device(rank)'", "the command"),
        ("bash -c 'source venv/bin/activate; cd run && python a.py | tee log'", "run/a.py:1"),
        ("bash -c '(cd build; make); python run/a.py'", "run/a.py:1"),
        ("bash -c '. ./lib.sh; python $SCRIPT'", "run/a.py:1"),
        ("export HERE=run; bash -c 'CMD=\"python $HERE/${NAME:-a}.py\"; eval $CMD'", "run/a.py:1"),
        ("bash -l run/job.sh", "/job/run/a.py:1"),
        ("./pass first python run/a.py", "run/a.py:1"),
    ] {
        assert_eq!(files.sign(line), format!("ByRank {place}"), "{line}");
    }
}

#[test]
fn an_installed_package_is_read_only_if_it_is_what_is_run() {
    let stub = |package| format!("#!/venv/bin/python\nimport sys\nfrom {package}.cli import main\nsys.exit(main())");
    let long_stub =
        stub("ours").replace("#!/venv/bin/python", "#!/bin/sh\n'''exec' /venv/bin/python \"$0\" \"$@\"\n' '''");
    let installed = "/venv/lib/python3.12/site-packages";
    let files = Memory::of(&[
        ("/venv/bin/python".into(), "\x7fELF".into()),
        ("/venv/bin/ours".into(), stub("ours")),
        ("/venv/bin/long".into(), long_stub),
        ("/venv/bin/listed".into(), stub("listed")),
        ("/venv/bin/mapped".into(), stub("mapped")),
        (format!("{installed}/ours/cli.py"), "from . import gpu".into()),
        (format!("{installed}/ours/gpu.py"), BY_RANK.into()),
        (format!("{installed}/listed.pth"), "/code/src\n".into()),
        (format!("{installed}/__editable___mapped_finder.py"), "MAPPING = {'mapped': '/other/mapped'}".into()),
        ("/code/src/listed/cli.py".into(), BY_RANK.into()),
        ("/other/mapped/cli.py".into(), BY_RANK.into()),
        ("a.py".into(), "import ours.gpu, torch".into()),
        ("/deps/torch/__init__.py".into(), BY_RANK.into()),
    ]);
    let ours = format!("ByRank {installed}/ours/gpu.py:1");
    for (line, expected) in [
        ("ours --epochs 2", &*ours),
        ("long", &ours),
        ("python -m ours.cli", &ours),
        ("listed", "ByRank /code/src/listed/cli.py:1"),
        ("mapped", "ByRank /other/mapped/cli.py:1"),
        ("apptainer exec a.sif ours", "-"),
        (&format!("export PYTHONPATH={installed}:/deps; python a.py"), "-"),
    ] {
        assert_eq!(files.sign(line), expected, "{line}");
    }
}

#[test]
fn imports_are_followed_three_deep_and_the_first_depth_with_a_sign_decides() {
    let files = Memory::of(&[
        ("zero.py", "import one, two\nimport first"),
        ("first.py", "def f():\n    from lib.second import (\n        g,\n    )"),
        ("/path/lib/second.py", "from ..lib import third as t"),
        ("/path/lib/third.py", BY_RANK),
        ("too_deep.py", "import zero"),
        ("near.py", "import fallback\nset_device(rank)"),
        ("equal.py", "import fallback, near"),
        ("fallback.py", "d = 'cuda:0'"),
    ]);
    let sign = |script| files.sign(&format!("export PYTHONPATH=/path; python {script}"));
    assert_eq!(sign("zero.py"), "ByRank /path/lib/../lib/third.py:1");
    assert_eq!(sign("too_deep.py"), "-");
    assert_eq!(sign("near.py"), "ByRank near.py:2");
    assert_eq!(sign("equal.py"), "DeviceZero fallback.py:1");
}

#[test]
fn a_helper_that_nothing_uses_is_no_sign() {
    let files = Memory::of(&[
        ("tools.py", "def seed():\n    pass\n\ndef pin():\n    if gpus:\n        set_device(hvd.local_rank())"),
        ("seeds.py", "from tools import *\nseed()"),
        ("pins.py", "from tools import *\npin()"),
        ("indirectly.py", "import tools, pins"),
    ]);
    let signs = ["seeds", "pins", "indirectly"].map(|script| files.sign(&format!("python {script}.py")));
    assert_eq!(signs, ["-", "ByRank tools.py:6", "ByRank tools.py:6"]);
}

#[test]
fn what_the_commands_say_outranks_the_files() {
    let files = Memory::of(&[("a.py", BY_RANK), ("app", "\x7fELF"), ("solver", "\x7fELF libquda.so")]);
    let (zero, by_rank) = ("DeviceZero the command", "ByRank the command");
    for (line, expected) in [
        ("python a.py --no-set-device-rank", zero),
        ("python a.py --devices 1", zero),
        ("python a.py --gpus=1", zero),
        ("python a.py trainer.devices=1", zero),
        ("python a.py --device cuda:0", zero),
        ("env LOCAL_RANK=0 python a.py", zero),
        ("python a.py --devices 4 --seed 0", "ByRank a.py:1"),
        ("bash -c 'g=$SLURM_LOCALID; ./app --gpu $g'", by_rank),
        ("bash -c 'ACC_DEVICE_NUM=$OMPI_COMM_WORLD_LOCAL_RANK ./app'", by_rank),
        ("bash -c 'cd run && lmp -k on g 4'", by_rank),
        ("bash -c 'date; ./solver'", by_rank),
        ("bash -c 'date; ./app --seed $SLURM_PROCID; lmp -k on g 1'", "-"),
        ("bash -c 'python a.py; torchrun --nproc-per-node 1 a.py'", "-"),
    ] {
        assert_eq!(files.sign(line), expected, "{line}");
    }
}

#[test]
fn a_list_counts_if_it_replaces_the_one_that_the_runtime_would_get() {
    let lists = |vendor, text: &str| {
        let script = Memory::of(&[("s.sh", text)]).read_on(vendor, "sh s.sh", Question::WhatItRuns);
        join(
            script
                .lists
                .iter()
                .map(|list| format!("{} {}{}", &list.variable[..3], list.place, if list.is_firm { "" } else { "?" })),
            ", ",
        )
    };
    for (text, on_nvidia, on_amd) in [
        ("#!/bin/sh\nexport CUDA_VISIBLE_DEVICES=$((3 - SLURM_LOCALID))", "CUD s.sh:2", "CUD s.sh:2"),
        ("case $SLURM_LOCALID in\n0) ROCR_VISIBLE_DEVICES=4 \"$@\";;\nesac", "", "ROC s.sh:2"),
        ("for g in 0 1; do env HIP_VISIBLE_DEVICES=$g ./app & done", "", "HIP s.sh:1"),
        ("CUDA_VISIBLE_DEVICES=$(echo $CUDA_VISIBLE_DEVICES | cut -d, -f$RANK)", "CUD s.sh:1", "CUD s.sh:1"),
        ("apptainer exec --env CUDA_VISIBLE_DEVICES=1 a.sif app", "CUD s.sh:1", "CUD s.sh:1"),
        ("unset CUDA_VISIBLE_DEVICES\nenv -u ROCR_VISIBLE_DEVICES app", "CUD s.sh:1", "ROC s.sh:2"),
        ("echo CUDA_VISIBLE_DEVICES=0\n# CUDA_VISIBLE_DEVICES=0\ncat <<E\nCUDA_VISIBLE_DEVICES=0\nE", "", ""),
        ("CUDA_VISIBLE_DEVICES= python prepare.py; CUDA_VISIBLE_DEVICES=-1 ./check", "", ""),
        ("export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:-0}", "", ""),
        ("g=$GPURUN_MY_GPU; CUDA_VISIBLE_DEVICES=$g app", "", ""),
        ("if [ -z \"$CUDA_VISIBLE_DEVICES\" ]; then export CUDA_VISIBLE_DEVICES=1; fi", "", "CUD s.sh:1?"),
        ("if [ -n \"$CUDA_VISIBLE_DEVICES\" ]; then :; else CUDA_VISIBLE_DEVICES=$RANK; fi", "", "CUD s.sh:1"),
        ("[[ -v ROCR_VISIBLE_DEVICES ]] || export ROCR_VISIBLE_DEVICES=0", "", ""),
        ("if [ -z \"$ROCR_VISIBLE_DEVICES\" ]; then exit 1; fi\nROCR_VISIBLE_DEVICES=0", "", "ROC s.sh:2"),
        (
            "[ $DEBUG = 1 ] && export CUDA_VISIBLE_DEVICES=1\ncd a && CUDA_VISIBLE_DEVICES=1 app",
            "CUD s.sh:1?, CUD s.sh:2",
            "CUD s.sh:1?, CUD s.sh:2",
        ),
        ("case $option in g) ROCR_VISIBLE_DEVICES=$OPTARG;; esac", "", "ROC s.sh:1?"),
        ("export CUDA_VISIBLE_DEVICES=0 HIP_VISIBLE_DEVICES=0", "CUD s.sh:1", ""),
        ("gpu() { export ROCR_VISIBLE_DEVICES=$1; }\nfunction one {\n{ a; }\nROCR_VISIBLE_DEVICES=1\n}\napp", "", ""),
        ("pin()\n{\nROCR_VISIBLE_DEVICES=$RANK\n}\nmain() { pin; app; }\nmain", "", "ROC s.sh:3"),
        ("usage() { exit 1; }\nROCR_VISIBLE_DEVICES=1", "", "ROC s.sh:2"),
        ("time ROCR_VISIBLE_DEVICES=0 app", "", "ROC s.sh:1"),
        ("export APPTAINERENV_ROCR_VISIBLE_DEVICES=0", "", "ROC s.sh:1"),
        ("CUDA_VISIBLE_DEVICES=0,1 nvidia-smi dmon &", "", ""),
        ("old=$CUDA_VISIBLE_DEVICES; unset CUDA_VISIBLE_DEVICES; export CUDA_VISIBLE_DEVICES=$old", "", ""),
        ("export HIP_VISIBLE_DEVICES=$ROCR_VISIBLE_DEVICES; unset ROCR_VISIBLE_DEVICES", "", ""),
    ] {
        assert_eq!([lists(Vendor::Nvidia, text), lists(Vendor::Amd, text)], [on_nvidia, on_amd], "{text}");
    }
}

#[test]
fn a_list_is_plain_if_the_command_line_spells_it_out_once() {
    let files = Memory::of(&[("s.sh", "export CUDA_VISIBLE_DEVICES=1")]);
    for (line, is_plain) in [
        ("env CUDA_VISIBLE_DEVICES=0,1 app", true),
        ("bash -c 'cd run; export CUDA_VISIBLE_DEVICES=1; app'", true),
        ("bash -c 'CUDA_VISIBLE_DEVICES=$SLURM_LOCALID app'", false),
        ("bash -c 'CUDA_VISIBLE_DEVICES=0 a & CUDA_VISIBLE_DEVICES=1 b'", false),
        ("env -u CUDA_VISIBLE_DEVICES app", false),
        ("env CUDA_VISIBLE_DEVICES=1 sh s.sh", false),
        ("app", false),
    ] {
        let script = files.read_on(Vendor::Nvidia, line, Question::WhatItRuns);
        assert_eq!(script.plain_lists().is_some(), is_plain, "{line}");
    }
}

#[test]
fn mpi_and_thread_counts_are_seen_behind_a_script() {
    let files = Memory::of(&[
        ("wrap", "#!/bin/sh\nexec \"$@\""),
        ("mpi", "\x7fELF libc.so.6 libmpi.so.40"),
        ("serial", "\x7fELF libc.so.6"),
        ("a.py", "from mpi4py import MPI"),
        ("b.py", "if parallel:\n    from mpi4py import MPI"),
        ("a.jl", "using CUDA, MPI"),
    ]);
    for (command, is_mpi, counts_own_threads) in [
        ("./mpi", true, false),
        ("./serial", false, false),
        ("pw.x", true, false),
        ("python a.py", true, false),
        ("python b.py", false, false),
        ("python -m mpi4py b.py", true, false),
        ("julia a.jl", true, false),
        ("gmx_mpi mdrun -ntomp 8", true, true),
        ("gmx mdrun -ntomp '$OMP_NUM_THREADS'", false, false),
        ("torchrun a.py", false, true),
        ("mpirun ./mpi", false, true),
    ] {
        let script = files.read_on(Vendor::Nvidia, &format!("./wrap {command}"), Question::WhatItNeeds);
        assert_eq!((script.is_mpi, script.counts_own_threads()), (is_mpi, counts_own_threads), "{command}");
    }
}

#[test]
fn no_more_than_128_files_and_2_mib_of_a_program_are_read() {
    let project = |modules: usize, size: usize| {
        let module =
            |number| (format!("m{number}.py"), if number == modules { BY_RANK.into() } else { "#".repeat(size) });
        let main = ("a.py".into(), join((1..=modules).map(|number| format!("import m{number}")), "\n"));
        Memory::of(&Vec::from_iter((1..=modules).map(module).chain([main])))
    };
    assert_eq!([project(127, 10).sign("python a.py"), project(128, 10).sign("python a.py")], ["ByRank m127.py:1", "-"]);
    let large = project(9, 1 << 20);
    assert_eq!(large.sign("python a.py"), "ByRank m9.py:1");
    assert!(large.bytes_read.get() <= 2 << 20);
    let unread = [format!("{BY_RANK}\0"), format!("{BY_RANK}{}", "\n".repeat(2 << 20))];
    assert_eq!(unread.map(|text| Memory::of(&[("a.py", text)]).sign("python a.py")), ["-", "-"]);
}

#[test]
fn a_file_that_would_take_long_to_search_gives_no_sign() {
    let unclosed = |lines| Memory::of(&[("a.py", "set_device(rank\n".repeat(lines))]).sign("python a.py");
    assert_eq!([unclosed(10), unclosed(100_000)], ["ByRank a.py:1", "-"]);
}

#[test]
fn scripts_that_run_or_expand_themselves_come_to_an_end() {
    for text in [
        "#!./s.sh\n./s.sh; ./s.sh; . ./s.sh".to_owned(),
        "A='eval $A; eval $A'; eval $A".to_owned(),
        format!("A=xx\n{}", "A=$A$A\n".repeat(1000)),
        "./s.sh \"$@\" \"$@\" \"$@\" x".to_owned(),
    ] {
        let files = Memory::of(&[("s.sh", &text), ("s", &text.replace(".sh", ""))]);
        assert_eq!([files.sign("./s.sh"), files.sign("./s")], ["-", "-"]);
        assert!(files.bytes_read.get() < 1 << 20);
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_sign_in_any_text_names_one_of_its_lines(
        pieces in prop::collection::vec(
            r#"set_device\(|"cuda:|rank|0|import |from |include\(|python a.py|cd |eval |'''|#=|[ \n\\"'#$=,.;(){}\[\]é]"#,
            0..30,
        ),
    ) {
        let text = pieces.concat();
        let files = Memory::of(&[("a.py", &text), ("a.jl", &text), ("a.sh", &text)]);
        for line in ["python a.py", "julia a.jl", "sh a.sh"] {
            if let Some(Sign { place: Place::File { line, .. }, .. }) = files.read_on(Vendor::Amd, line, HOW).sign {
                prop_assert!((1..=text.split('\n').count()).contains(&line));
            }
        }
    }
}
