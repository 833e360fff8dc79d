//! Where the ranks of a hung job are: their stacks, as a debugger shows them, in groups.

mod groups;
mod native;
mod problem;
mod subject;
mod symbol;
mod tool;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use indexmap::IndexSet;
use nix::sys::signal::Signal;

pub(super) use self::groups::{Grouping, Member, none_stands_out};
pub(super) use self::problem::Problem;
use self::subject::Subject;
use self::tool::{Installed, Tool};
use crate::launcher::RunningRank;
use crate::model::stack::{Frames, Stack};
use crate::os::process::Ancestor;
use crate::os::sys::{Disposition, SignalGuard};

/// For all of a node's ranks.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(20);
/// How many times each rank is looked at, if there is time. One look cannot tell a rank that waits from one that passes by.
const LOOKS: usize = 3;
/// The same for one that runs its own code. It would often be caught in one function three times.
const LOOKS_IF_COMPUTING: usize = 8;
/// How many debuggers run at once. Each may need a gigabyte for a large program's symbols.
const AT_ONCE: usize = 8;
/// The part of the time that the debuggers get. The rest is for ending them, and for saying that they were too slow.
const TOOLS_SHARE: f64 = 0.8;

/// The stack of each of `ranks`. It returns within `limit`, even if the files of some process cannot be read.
pub(super) fn take(ranks: &[&RunningRank], limit: Duration) -> Vec<Stack> {
    let start = Instant::now();
    // Each thread sets this too, and one of them would otherwise restore it while the others still need it.
    let _restore = SignalGuard::new(Signal::SIGCHLD, Disposition::Default);
    let queue: VecDeque<_> = ranks.iter().map(|rank| rank.processes.clone()).enumerate().collect();
    let queue = Arc::new(Mutex::new(queue));
    let (sender, receiver) = mpsc::channel();
    for _ in 0..ranks.len().min(AT_ONCE) {
        let (queue, sender) = (queue.clone(), sender.clone());
        let work = move || {
            let tools = Tool::installed();
            let next = || queue.lock().ok()?.pop_front();
            let are_others_waiting = || queue.lock().is_ok_and(|queue| !queue.is_empty());
            let deadline = start + limit.mul_f64(TOOLS_SHARE);
            while let Some((place, processes)) = next() {
                let stack = take_one(&processes, &tools, deadline, are_others_waiting);
                let _ = sender.send((place, stack));
            }
        };
        // Without a thread, its ranks are left to the others.
        let _ = std::thread::Builder::new().spawn(work);
    }
    drop(sender);

    let mut stacks = vec![Stack::unknown(&Problem::NoAnswer); ranks.len()];
    while let Ok((place, stack)) = receiver.recv_timeout(limit.saturating_sub(start.elapsed())) {
        stacks[place] = stack;
    }
    stacks
}

/// The stack of the rank that has these `processes`.
fn take_one(
    processes: &[Ancestor],
    tools: &[Installed],
    deadline: Instant,
    are_others_waiting: impl Fn() -> bool,
) -> Stack {
    /// While other ranks still wait for their first look, only a look that is quicker than this is repeated.
    const QUICK: Duration = Duration::from_millis(300);

    let subject = Subject::among(processes);
    let halt_before = subject.halt();
    let was_running = subject.is_running();
    let started = Instant::now();
    let (samples, problem) = match first_look(&subject, tools, deadline) {
        Ok((tool, frames, problem)) => {
            let cost = started.elapsed();
            let is_in_mpi = frames.last().is_some_and(|call| call.starts_with("MPI_"));
            let looks = if was_running && !is_in_mpi { LOOKS_IF_COMPUTING } else { LOOKS };
            let mut samples = IndexSet::from([frames]);
            for _ in 1..looks {
                if Instant::now() + 2 * cost < deadline && (cost < QUICK || !are_others_waiting()) {
                    samples.extend(tool.look(&subject, deadline));
                }
            }
            (samples.into_iter().collect(), problem)
        }
        // A script that waits in a loop has a new child at every moment.
        Err(Problem::Ended) if subject.process != processes[0].id() => {
            let others: Vec<_> = processes.iter().filter(|it| it.id() != subject.process).cloned().collect();
            return take_one(&others, tools, deadline, are_others_waiting);
        }
        Err(problem) => (Vec::new(), Some(problem)),
    };
    Stack {
        samples,
        // Any process is in the kernel now and then.
        state: halt_before.filter(|&halt| subject.halt() == Some(halt)),
        problem: problem.as_ref().map(ToString::to_string),
    }
}

/// Tries the tools that fit the subject, until one shows its frames. Python's frames may still be missing from those.
fn first_look<'t>(
    subject: &Subject,
    tools: &'t [Installed],
    deadline: Instant,
) -> Result<(&'t Installed, Frames, Option<Problem>), Problem> {
    let mut first_problem = None;
    for installed in tools.iter().filter(|it| it.tool != Tool::PySpy || subject.is_python) {
        match installed.look(subject, deadline) {
            Ok(frames) if subject.is_python && installed.tool != Tool::PySpy => {
                return Ok((installed, frames, first_problem.or(Some(Problem::NoPySpy))));
            }
            Ok(frames) => return Ok((installed, frames, None)),
            Err(problem @ Problem::Failed { .. }) => _ = first_problem.get_or_insert(problem),
            // Another tool would do no better.
            Err(problem) => return Err(problem),
        }
    }
    Err(first_problem.unwrap_or(if subject.is_python { Problem::NoPySpy } else { Problem::NoTool }))
}
