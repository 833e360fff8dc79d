//! `[program.NAME]`: what gpurun knows of one program. docs/reference/programs.md describes each key.

use serde::Deserialize;

use crate::model::Lookup;
use crate::model::one_or_many::OneOrMany;

/// The spellings of one option. `-k g` stands for the word `g` among those that follow `-k`.
pub(crate) type Spellings = OneOrMany<String>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Entry {
    /// Where the facts come from. For readers.
    #[serde(rename = "source")]
    _source: String,

    /// Patterns for the name of its file, Python module or script. Without any, every name matches.
    pub name: OneOrMany<String>,
    /// One of these must be among its arguments.
    pub argument: Spellings,
    /// A program of any other name is this one if it links a library whose name begins so.
    pub links: OneOrMany<String>,
    /// The entry does not apply if this variable is set or, written as `NAME=VALUE`, if it has that value.
    pub unless_env: Option<String>,

    pub wraps: Option<Wrapping>,
    /// Whether it loads code as it runs, so that its ELF headers do not tell all that it uses.
    pub interpreter: bool,
    /// Whether it is Python, or is written in it. Only such a built-in entry matches what `python` runs.
    pub python: bool,

    pub starts: Option<Starts>,
    /// Its options that take no value. If there are any, its own arguments end where a script's name comes.
    pub switches: Spellings,
    pub picks: Picks,
    /// Whether several of its processes on a node are ranks of one job, and not separate runs.
    pub mpi: bool,
    /// The options whose product is the number of GPUs that it uses.
    pub gpus: Vec<Spellings>,
    /// With one of these, that number is in a file. Otherwise, a program that has this key uses one GPU by default.
    pub gpus_in_file: Spellings,
    /// The option that has an entry for each GPU, such as its share of a model.
    pub gpu_shares: Spellings,
    /// The option that lists the GPUs to use, by their index among the visible ones.
    pub devices: Spellings,
    /// The option that gives such an index for each of the node's ranks.
    pub rank_devices: Spellings,
    /// The variables that stand in for those two options.
    pub devices_env: Option<String>,
    pub rank_devices_env: Option<String>,
    /// Whether, in a list without commas, each digit is an index.
    pub digits: bool,
    /// With one of these, it replaces CUDA_VISIBLE_DEVICES, and counts among all GPUs of the node.
    pub replaces_list: Spellings,
    /// Whether it refuses ROCR_VISIBLE_DEVICES.
    pub hip_only: bool,
    /// The argument with which it goes into the background, and the option that keeps it in the foreground all the same.
    pub detaches: Option<String>,
    pub foreground: Option<String>,

    /// The options for the threads of each team, for the number of teams, and for all threads together.
    pub threads: Spellings,
    pub teams: Spellings,
    pub total_threads: Spellings,
    /// Whether it stops if OMP_NUM_THREADS contradicts those options.
    pub checks_omp: bool,
    /// The options with which it binds its own threads.
    pub pins: Spellings,
}

impl Entry {
    pub(super) fn applies(&self, variable: Lookup<'_, '_>) -> bool {
        let Some(unless) = &self.unless_env else { return true };
        match unless.split_once('=') {
            Some((name, value)) => variable(name) != Some(value.as_ref()),
            None => variable(unless).is_none(),
        }
    }
}

/// Where a wrapper's command begins.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Wrapping {
    /// It runs a command only after one of these words, such as `run`.
    pub after: OneOrMany<String>,
    /// Its options that take the next word as their value.
    pub values: OneOrMany<String>,
    /// Whether it has more of those than are listed. The command is then the first word that names a program.
    pub more_values: bool,
    /// How many other words come before the command, such as an image.
    pub operands: usize,
    /// Whether `NAME=VALUE` words before the command set variables.
    pub assignments: bool,
    /// Its options whose value is a `NAME=VALUE` to set, a variable to remove, or a directory to change to.
    pub sets: OneOrMany<String>,
    pub unsets: OneOrMany<String>,
    pub directory: OneOrMany<String>,
    /// What it runs is a script in this language, and not an executable.
    pub script: Option<Language>,
    /// The option after which comes a command as one word, for a shell.
    pub shell: Option<char>,
    /// The option after which comes a module's name, and the one after which comes code.
    pub module: Option<char>,
    pub code: Option<char>,
    /// Whether the command runs in a container, and the prefixes under which variables reach it there.
    pub container: bool,
    pub env_prefix: OneOrMany<String>,
}

/// The languages whose scripts gpurun reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Language {
    Shell,
    Python,
    Julia,
}

impl Language {
    /// The language that a file's name tells.
    pub(crate) fn of_file(name: &str) -> Option<Self> {
        match name.rsplit_once('.')?.1 {
            "sh" | "bash" | "slurm" | "sbatch" => Some(Self::Shell),
            "py" => Some(Self::Python),
            "jl" => Some(Self::Julia),
            _ => None,
        }
    }
}

/// What a program starts. Any such program keeps all of its rank's GPUs and cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Starts {
    /// The ranks of a job, as `mpiexec` does. gpurun belongs after it.
    Ranks,
    /// Workers through `PYTHON_EXEC`, as torchrun does. It reads the job's shape from `PET_*` variables.
    Torchrun,
    /// The same, but it has options of its own for the job's shape, and would pass the variables on beside them.
    TorchrunWorkers,
    /// Workers that gpurun cannot place.
    Workers,
}

/// Which of the visible GPUs a process takes. N is the number of GPUs that its arguments name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Picks {
    /// The first, or any if it sees only one.
    #[default]
    First,
    /// All that it sees.
    All,
    /// All that it sees, also where several of its processes share a node.
    Every,
    /// Local rank r takes N, from index r times N on.
    Rank,
    /// Local rank r takes index r modulo N.
    Wrap,
    /// The first ranks take index 0, and so on, in blocks of the number of ranks over N, rounded up.
    Blocks,
    /// The same, but in blocks that differ by at most one rank.
    EvenBlocks,
    /// The ranks divide the N among them. A lone one takes all that it sees.
    Divide,
    /// Rank 0 of the job takes none. The others divide all that they see, or take the lists of `rank-devices` in turn.
    Followers,
}
