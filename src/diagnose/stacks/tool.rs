//! The debuggers that can show a stack, and how each is asked.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::native;
use super::problem::Problem;
use super::subject::Subject;
use crate::model::stack::Frames;
use crate::model::text::abridged;
use crate::os::child::Answer;
use crate::os::detach;
use crate::os::trace::{self, PtraceScope};

/// How many frames are read, from the innermost outwards, and how many of those that tell something are kept.
const FRAMES_READ: usize = 256;
const FRAMES_KEPT: usize = 100;
/// For a Python frame, and for a tool's complaint.
const TEXT_LIMIT: usize = 160;
/// How long another debugger is given to detach. It may be another gpurun's.
const PATIENCE: Duration = Duration::from_secs(3);
const POLLING: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
pub(crate) enum Tool {
    #[display("py-spy")]
    PySpy,
    #[display("eu-stack")]
    EuStack,
    #[display("gdb")]
    Gdb,
}

pub(super) struct Installed {
    pub tool: Tool,
    file: PathBuf,
}

impl Tool {
    /// Those on PATH, in the order in which they are tried. eu-stack is several times quicker than gdb.
    pub(super) fn installed() -> Vec<Installed> {
        let find = |tool: Self| Some(Installed { tool, file: which::which(tool.to_string()).ok()? });
        [Self::PySpy, Self::EuStack, Self::Gdb].into_iter().filter_map(find).collect()
    }
}

impl Installed {
    /// The frames of the subject's main thread. There is at least one.
    pub(super) fn look(&self, subject: &Subject, deadline: Instant) -> Result<Frames, Problem> {
        let pid = subject.process.pid;
        let patience_ends = deadline.min(Instant::now() + PATIENCE);
        loop {
            if subject.process.living().is_none() {
                return Err(Problem::Ended);
            }
            let outcome = if trace::is_traced(pid) { Err(Problem::Traced) } else { self.run(subject, deadline) };
            let may_pass = match &outcome {
                Err(Problem::Traced) => true,
                // The other debugger may have come and gone while this one started.
                Err(Problem::Failed { complaint, .. }) => complaint.contains("not permitted"),
                _ => false,
            };
            if !may_pass || Instant::now() >= patience_ends {
                return outcome;
            }
            std::thread::sleep(POLLING);
        }
    }

    fn run(&self, subject: &Subject, deadline: Instant) -> Result<Frames, Problem> {
        let Self { tool, .. } = *self;
        let pid = subject.process.pid;
        let limit = deadline.checked_duration_since(Instant::now()).ok_or(Problem::TooSlow(tool))?;
        let answer = trace::ask(self.command(pid), pid, limit).map_err(|cause| match cause.kind() {
            ErrorKind::TimedOut => Problem::TooSlow(tool),
            _ => Problem::Failed { tool, complaint: cause.to_string() },
        })?;
        // eu-stack and gdb may fail at the outermost frame, after they have shown all that matters.
        let output = String::from_utf8_lossy(&answer.stdout);
        let mut frames = match tool {
            Tool::PySpy => python_frames(&output, pid).unwrap_or_default(),
            Tool::EuStack | Tool::Gdb => native::frames(&output, &subject.mappings),
        };
        // Ranks that are equally stuck may be at different depths of a recursion.
        frames.dedup();
        frames.drain(..frames.len().saturating_sub(FRAMES_KEPT));
        if frames.is_empty() { Err(self.why_none(subject, &answer)) } else { Ok(frames) }
    }

    fn command(&self, pid: i32) -> Command {
        let (pid, depth) = (pid.to_string(), FRAMES_READ.to_string());
        let mut command = Command::new(&self.file);
        match self.tool {
            Tool::PySpy => command.args(["dump", "--json", "--pid", &pid]),
            Tool::EuStack => command.args(["-1", "--inlines", "-n", &depth, "--pid", &pid]),
            // It must run no script of the user's, nor one that comes with the program: root may be looking at a user's rank.
            Tool::Gdb => command
                .args(["-nx", "-batch", "-iex", "set auto-load off", "-iex", "set print frame-arguments none"])
                .args(["-iex", "set backtrace past-main on", "-p", &pid, "-ex", &format!("backtrace {depth}")]),
        };
        // The first would have it ask a server for symbols. The others are the program's, and can keep gdb from starting.
        for variable in ["DEBUGINFOD_URLS", "LD_PRELOAD", "PYTHONHOME", "PYTHONPATH"] {
            command.env_remove(variable);
        }
        command.env("LC_ALL", "C").env(detach::MARK, "1");
        command
    }

    /// The kernel is asked first, since each tool words a refusal differently.
    fn why_none(&self, subject: &Subject, answer: &Answer) -> Problem {
        let pid = subject.process.pid;
        if subject.process.living().is_none() {
            Problem::Ended
        } else if trace::is_forbidden(pid) {
            match PtraceScope::of_this_node() {
                PtraceScope::Any => Problem::Forbidden,
                PtraceScope::Related => Problem::Unrelated,
                PtraceScope::Nothing => Problem::ForbiddenToUsers,
            }
        } else if trace::is_traced(pid) {
            Problem::Traced
        } else {
            let said = String::from_utf8_lossy(&answer.stderr);
            let first_line = said.lines().find(|line| !line.trim().is_empty());
            let complaint = first_line.map_or_else(|| format!("it showed no frame ({})", answer.status), String::from);
            Problem::Failed {
                tool: self.tool,
                complaint: abridged(&complaint.replace(&pid.to_string(), "N"), TEXT_LIMIT),
            }
        }
    }
}

/// The main thread's frames in py-spy's `json`. Each has its line, since a call into compiled code, such as mpi4py's, has no
/// frame of its own.
fn python_frames(json: &str, pid: i32) -> Option<Frames> {
    #[derive(Deserialize)]
    struct Thread {
        os_thread_id: Option<i32>,
        frames: Vec<Frame>,
    }
    #[derive(Deserialize)]
    struct Frame {
        name: String,
        filename: String,
        line: i64,
    }

    let threads: Vec<Thread> = serde_json::from_str(json).ok()?;
    // The ids are a container's own if it has a pid namespace. The oldest thread is listed last.
    let main = threads.iter().find(|thread| thread.os_thread_id == Some(pid)).or(threads.last())?;
    let text = |Frame { name, filename, line }: &Frame| {
        let file = filename.rsplit('/').next().unwrap_or_default();
        abridged(&format!("{name} ({file}:{line})"), TEXT_LIMIT)
    };
    Some(main.frames.iter().rev().map(text).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_main_threads_python_frames_are_taken_with_their_lines() {
        let frame =
            |name, line| format!(r#"{{"name":"{name}","filename":"/work/train.py","line":{line},"locals":null}}"#);
        let main = format!(r#"{{"os_thread_id":7,"frames":[{},{}]}}"#, frame("save", 3), frame("<module>", 9));
        let other = format!(r#"{{"os_thread_id":8,"frames":[{}]}}"#, frame("load", 5));
        let expected = ["<module> (train.py:9)", "save (train.py:3)"];
        assert_eq!(python_frames(&format!("[{main},{other}]"), 7).unwrap(), expected);
        assert_eq!(python_frames(&format!("[{other},{main}]"), 4711).unwrap(), expected);
        assert_eq!(python_frames("[]", 7), None);
        assert_eq!(python_frames("Error", 7), None);
    }
}
