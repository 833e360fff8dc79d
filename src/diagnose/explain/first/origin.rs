//! Which rank and which host a line of a job's output is from, by its labels and by what it says.

use crate::model::{GlobalRank, IdSet, hosts};

/// A line, without the labels that launchers have put before it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Labelled<'t> {
    pub labels: Labels,
    pub host: Option<&'t str>,
    pub message: &'t str,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Labels {
    /// By srun, Flux, PALS or mpirun. Under torchrun, that task is the node's torchrun.
    pub task: Option<GlobalRank>,
    /// By `torchrun --tee`, which numbers the workers of each node from 0.
    pub local_worker: Option<GlobalRank>,
    /// By PyTorch itself.
    pub worker: Option<GlobalRank>,
}

impl<'t> Labelled<'t> {
    pub(super) fn of(line: &'t str) -> Self {
        let mut it = Self { message: line.trim_end(), ..Self::default() };
        if let Some((task, host, rest)) = launchers_label(it.message) {
            it.labels.task = task;
            it.host = host;
            it.message = rest.strip_prefix(' ').unwrap_or(rest);
        }
        for (start, label) in [("[default", &mut it.labels.local_worker), ("[rank", &mut it.labels.worker)] {
            if let Some((rank, rest)) = it.message.strip_prefix(start).and_then(|rest| rest.split_once("]:")) {
                *label = rank.parse().ok();
                it.message = rest.strip_prefix(' ').unwrap_or(rest);
            }
        }
        it
    }

    /// The rank that a library's message gives as its own.
    pub(super) fn stated_rank(&self) -> Option<GlobalRank> {
        const BEFORE_A_RANK: [&str; 11] = [
            "[Rank ", "(rank ", "invoked on rank ", "amrex::Abort::", "amrex::Error::", "ERROR on proc ", "MPI rank: ",
            "[RANK ", ") - process ", "See Backtrace.", "PE RANK ",
        ];
        let after = |start: &&str| leading_rank(self.message.split_once(start)?.1);
        let of_petsc = || self.message.strip_prefix('[')?.split_once("]PETSC ERROR")?.0.parse().ok();
        let opening = || leading_rank(["rank ", "Rank "].iter().find_map(|it| self.message.strip_prefix(it))?);
        let of_gpurun = || leading_rank(self.gpuruns_origin()?.split_once(" rank ")?.1);
        BEFORE_A_RANK.iter().find_map(after).or_else(of_petsc).or_else(opening).or_else(of_gpurun)
    }

    /// The host of a label, or of the `[host:pid]` of Open MPI and UCX, or the `host:pid:thread` of NCCL.
    pub(super) fn stated_host(&self) -> Option<&'t str> {
        let of_word = |word: &'t str| {
            let (host, rest) = word.trim_start_matches('[').split_once(':')?;
            let is_bracketed = word.starts_with('[') && rest.starts_with(|c: char| c.is_ascii_digit());
            let is_nccls = rest.split_once(':').is_some_and(|(pid, thread)| is_number(pid) && is_number(thread));
            if (is_bracketed || is_nccls) && is_host(host) { Some(host) } else { None }
        };
        let of_cray = || {
            let (brackets, _) = self.message.strip_prefix("MPICH ERROR [")?.split_once("] - ")?;
            Some(brackets.rsplit_once('[')?.1).filter(|host| is_host(host))
        };
        let of_gpurun = || self.gpuruns_origin()?.split(' ').next().filter(|host| is_host(host));
        self.host.or_else(|| self.message.split(' ').take(3).find_map(of_word)).or_else(of_cray).or_else(of_gpurun)
    }

    /// The node that Slurm reports as failed, or that Cray's PMI has lost its connection to.
    pub(super) fn lost_host(&self) -> Option<&'t str> {
        let of_slurm = || Some(self.message.split_once("Node failure on ")?.1);
        let of_cray = || Some(self.message.split_once("unexpected socket EOF on ")?.1.split_once(" from ")?.1);
        of_slurm().or_else(of_cray)?.split([' ', ':']).next().filter(|host| is_host(host))
    }

    /// The `HOST rank 3` with which gpurun's own error begins.
    fn gpuruns_origin(&self) -> Option<&'t str> {
        Some(self.message.strip_prefix("gpurun: ")?.split_once(": error: ")?.0)
    }
}

/// `3: ` of srun and Flux, `[3] ` of Hydra, `[1,3]<stderr>:` of Open MPI, `host 3: ` of PALS, or `host: ` of pdsh.
fn launchers_label(line: &str) -> Option<(Option<GlobalRank>, Option<&str>, &str)> {
    let rank = |text: &str| if is_number(text) { text.parse().ok() } else { None };
    let ends_label = |rest: &str| rest.is_empty() || rest.starts_with(' ');
    if let Some((inside, rest)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
        let of_open_mpi = ["<stderr>:", "<stdout>:"].iter().find_map(|stream| rest.strip_prefix(stream));
        return match of_open_mpi {
            Some(rest) => Some((Some(rank(inside.rsplit_once(',')?.1)?), None, rest)),
            None if ends_label(rest) => Some((Some(rank(inside)?), None, rest)),
            None => None,
        };
    }
    let (label, rest) = line.split_once(':').filter(|&(_, rest)| ends_label(rest))?;
    let is_numbered_host = |word: &str| is_host(word) && word.split('.').next().is_some_and(is_a_nodes_name);
    match label.trim_start().split_once(' ') {
        Some((host, task)) if is_numbered_host(host) => Some((Some(rank(task)?), Some(host), rest)),
        None if is_numbered_host(label) => Some((None, Some(label), rest)),
        _ => Some((Some(rank(label.trim_start())?), None, rest)),
    }
}

/// Whether a word before a colon is likelier a node's name, such as `gpu07`, than a program's, such as `python3`.
fn is_a_nodes_name(word: &str) -> bool {
    let digits = word.bytes().filter(u8::is_ascii_digit).count();
    digits >= 2 && word.ends_with(|c: char| c.is_ascii_digit()) && !word.contains('_') && !word.starts_with("slurm")
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A source file's name and a line number look like a host and a pid, and so does a time.
fn is_host(word: &str) -> bool {
    let is_source =
        [".py", ".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".f90", ".sh"].iter().any(|it| word.ends_with(it));
    hosts::is_name(word) && word.starts_with(|c: char| c.is_ascii_alphabetic()) && !is_source
}

fn leading_rank(text: &str) -> Option<GlobalRank> {
    text.trim_start().split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// What a launcher says of ranks that have ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Ending {
    pub ranks: IdSet<GlobalRank>,
    pub host: Option<String>,
    pub by: EndedBy,
    /// Whether they are torchrun's workers, whose numbers are not those of the launcher's tasks.
    pub are_workers: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum EndedBy {
    #[default]
    Themselves,
    /// It cleaned up after another rank.
    Launcher,
    /// SIGKILL, which comes from the kernel when memory runs out, and from a launcher too.
    Kill,
}

impl Ending {
    pub(super) fn only_rank(&self) -> Option<GlobalRank> {
        if self.ranks.len() == 1 { self.ranks.first() } else { None }
    }

    /// `earlier` are the messages before this one, the nearest first.
    pub(super) fn of(line: &Labelled<'_>, earlier: impl Iterator<Item = String>) -> Option<Self> {
        let message = line.message;
        let after = |start: &str| Some(message.split_once(start)?.1);
        let host_in =
            |text: &str| text.split([' ', ':']).find(|it| !it.is_empty()).filter(|it| is_host(it)).map(String::from);
        let by = |is_own| if is_own { EndedBy::Themselves } else { EndedBy::Launcher };
        let one = |rank: GlobalRank, host, is_own| Self {
            ranks: [rank].into_iter().collect(),
            host,
            by: by(is_own),
            are_workers: false,
        };

        if let Some((host, rest)) = after("srun: error: ").and_then(|rest| rest.split_once(": task")) {
            let (ranks, how) = rest.trim_start_matches('s').trim_start().split_once(": ")?;
            let by = if how == "Killed" { EndedBy::Kill } else { by(!["Terminated", "Interrupt"].contains(&how)) };
            Some(Self { ranks: ranks.parse().ok()?, host: host_in(host), by, are_workers: false })
        } else if let Some(rest) = after("noticed that process rank ").or_else(|| after("due to process rank ")) {
            Some(one(leading_rank(rest)?, after(" on node ").and_then(host_in), true))
        } else if let Some(name) = after("  Process name: [") {
            Some(one(leading_rank(name.rsplit_once(',')?.1)?, None, true))
        } else if let Some(host) = after(" RUNNING AT ") {
            // Only Intel's Hydra gives the rank, and it lists the ones that it killed too.
            Some(Self { host: host_in(host), by: by(!message.contains("RANK ")), ..Self::default() })
        } else if message.contains("exit-timeout")
            && let Some((start, rest)) = message.split_once(" on host ")
        {
            // Flux.
            Some(one(start.rsplit_once("rank ")?.1.parse().ok()?, host_in(rest), true))
        } else if let Some(rest) =
            after("rank ").filter(|it| it.contains("died from signal") || it.contains("exited with code"))
        {
            // PALS.
            let host = line.host.map(String::from).or_else(|| host_in(message.split_once(": rank ")?.0));
            Some(one(leading_rank(rest)?, host, !rest.contains("signal 15")))
        } else {
            let rank = leading_rank(after("rank      : ")?)?;
            let earlier: Vec<_> = earlier.take(4).collect();
            let host = earlier.first()?.split_once("host      : ").and_then(|(_, host)| host_in(host));
            Some(Self { are_workers: true, ..one(rank, host, earlier.iter().any(|it| it.contains("Root Cause"))) })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::text::{join, or_dash};

    #[test]
    fn labels_and_messages_name_the_rank_and_the_host() {
        for (line, expected) in [
            ("  12: boom", "12 - boom"),
            ("[3] boom", "3 - boom"),
            ("[1,3]<stderr>:boom", "3 - boom"),
            ("[prterun-a-7@1,3]<stdout>: boom", "3 - boom"),
            ("x3006c0s13b0n0.hsn.anl.gov 5: boom", "5 x3006c0s13b0n0.hsn.anl.gov boom"),
            ("gpu07: [rank9]: boom", "9 gpu07 boom"),
            ("1: [default2]:[rank6]: boom", "6 - boom"),
            ("python3: boom", "- - python3: boom"),
            ("12:30:01 boom", "- - 12:30:01 boom"),
            ("[n1:4711] boom", "- n1 [n1:4711] boom"),
            ("n1:7:8 [0] NCCL WARN", "- n1 n1:7:8 [0] NCCL WARN"),
            ("[train.py:12] boom", "- - [train.py:12] boom"),
            ("[2]PETSC ERROR: x", "2 - [2]PETSC ERROR: x"),
            ("MPICH ERROR [Rank 7] [job id 1.0] [nid01] - x", "7 nid01 MPICH ERROR [Rank 7] [job id 1.0] [nid01] - x"),
        ] {
            let it = Labelled::of(line);
            let rank = it.labels.worker.or(it.labels.task).or(it.stated_rank());
            let found = format!("{} {} {}", or_dash(join(rank, "")), it.stated_host().unwrap_or("-"), it.message);
            assert_eq!(found, expected);
        }
    }
}
