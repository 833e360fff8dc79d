//! Why gpurun stops. Each message says what was found, where, and what to change.

use std::io;
use std::path::PathBuf;

use super::Warning;
use super::text::count;
use crate::model::{CpuSet, GpuSet};

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// The exit status for gpurun's own errors, as `env` has it.
pub(crate) const OWN_ERROR: u8 = 125;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("no program was given. Write `gpurun [OPTIONS] -- PROGRAM [ARGS...]`, or see `gpurun --help`")]
    NoProgram,
    #[error("gpurun has a bug: {0}. Please report it")]
    Panic(String),
    #[error("{name}={value:?} makes no sense: {why}. Unset it, or give --local-rank and --local-size")]
    RankVariable { name: &'static str, value: String, why: String },
    #[error("{0} needs this rank's number in the job, which the launcher does not give. Name the ranks as local:LIST")]
    RankUnknown(&'static str),
    #[error(
        "the Flux job shell did not report the number of ranks on this node within {0} s. gpurun stopped, because a \
         late reply would break MPI_Init. Pass --local-size N to skip this query"
    )]
    PmiSilent(u64),
    #[error("unknown {what} `{name}`; {remedy}")]
    Unknown { what: &'static str, name: String, remedy: String },
    #[error("profile {origin}: {problem}")]
    Profile { origin: String, problem: String },
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("cannot tell this node's CPUs from {}: {cause}. /sys must be mounted, \
             and --sysroot must name a folder that holds sys/", path.display())]
    NoTopology { path: PathBuf, cause: io::Error },
    #[error("{0}")]
    Probe(String),
    #[error("{option} has {entries} entries, but this node has {ranks} ranks. Give one entry for each local rank")]
    ShortMap { option: &'static str, entries: usize, ranks: usize },
    #[error(
        "--cpu-map names CPUs {named}, but the job may use only CPUs {grant} on this node. Choose among those, or \
         request more from the launcher"
    )]
    CpusNotGranted { named: CpuSet, grant: CpuSet },
    #[error(
        "--gpu-map names GPUs {named}, but the job may use only GPUs [{grant}] on this node. Choose among those, or \
         request more from the launcher"
    )]
    GpusNotGranted { named: GpuSet, grant: GpuSet },
    #[error(
        "--cores {each} for {} needs {} cores, but the job has only {cores} on this node (hardware threads {grant}). \
         Lower --cores, or request more cores from the launcher",
        count(*ranks, "rank"),
        each * ranks
    )]
    TooFewCores { each: usize, ranks: usize, cores: usize, grant: CpuSet },
    #[error(
        "the ranks on this node need {wanted} cores, but the job has only {cores} here (hardware threads {grant}). \
         Lower --cores or --cpu-rank-cores, or request more cores from the launcher"
    )]
    TooFewCoresForAll { wanted: usize, cores: usize, grant: CpuSet },
    #[error(
        "--gpus-per-rank {each} needs more GPUs than are available to this rank (GPUs [{grant}]). Lower it, or request \
         more GPUs from the launcher"
    )]
    TooFewGpus { each: usize, grant: GpuSet },
    #[error("no GPU was free after {0:.1} s. See `gpurun claims` for who holds them, or raise --claim-timeout")]
    ClaimTimeout(f64),
    #[error("--mps: {0}")]
    Mps(String),
    #[error("{subject} needs {{{placeholder}}}, but {why}")]
    Unavailable { subject: String, placeholder: &'static str, why: &'static str },
    #[error("{} is not this user's own directory, so it cannot be private. Choose another path", .0.display())]
    ForeignDirectory(PathBuf),
    #[error("the {name} limit asked for is above the hard limit, {hard}. Use {name}=hard, or ask the administrator")]
    Limit { name: &'static str, hard: u64 },
    #[error("[{}] {} (an error because of --strict)", .0.code, .0.message)]
    Strict(Warning),
    #[error("{}: program not found. Check the name and PATH on this node", .0.display())]
    NotFound(PathBuf),
    #[error("{}: program not found. Did you mean `gpurun {meant}`?", typed.display())]
    MistypedCommand { typed: PathBuf, meant: String },
    #[error("cannot execute {}: {cause}. Check its permissions, its #! line and that it was built \
             for this machine", program.display())]
    CannotExecute { program: PathBuf, cause: io::Error },
}

impl Error {
    pub fn io(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }

    pub fn unknown<'a>(what: &'static str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        Self::Unknown { what, name: name.into(), remedy: crate::model::text::suggest(name, known) }
    }

    pub fn exit_status(&self) -> u8 {
        match self {
            Self::NotFound(_) | Self::MistypedCommand { .. } => 127,
            // The program's interpreter is what is missing; `env` says 127 for that too.
            Self::CannotExecute { cause, .. } if cause.kind() == io::ErrorKind::NotFound => 127,
            Self::CannotExecute { .. } => 126,
            _ => OWN_ERROR,
        }
    }
}
