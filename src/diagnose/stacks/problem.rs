//! Why a rank's stack is missing, and what would help.
//!
//! No message names a process, so that all ranks with the same problem share one line.

use super::tool::Tool;

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub(crate) enum Problem {
    #[display("Neither eu-stack nor gdb is on PATH. Install elfutils or gdb, or load a module that has one")]
    NoTool,
    #[display("Python's frames need py-spy on PATH: pip install py-spy")]
    NoPySpy,
    #[display(
        "With kernel.yama.ptrace_scope=1, only its own watcher may attach to a rank. Launch with gpurun --watch, and have \
         any wrapper script exec the program. Workers of torchrun need ptrace_scope=0, which an administrator can set"
    )]
    Unrelated,
    #[display("kernel.yama.ptrace_scope forbids users to attach to processes. An administrator can set it to 1 or 0")]
    ForbiddenToUsers,
    #[display(
        "The kernel does not allow attaching to the process, as for a set-user-ID program or from inside a container. \
         Run gpurun ranks --stacks as root"
    )]
    Forbidden,
    #[display("Another debugger is attached. Detach it, or ask it for the stack")]
    Traced,
    #[display("The process ended meanwhile")]
    Ended,
    #[display("{_0} did not answer in time. If the rank is not stuck in the kernel, run {_0} on it by hand")]
    TooSlow(Tool),
    #[display("No answer came in time. The process may be stuck in a driver or in a file system")]
    NoAnswer,
    #[display("{tool} failed: {complaint}")]
    Failed { tool: Tool, complaint: String },
    #[display("The log has no stack for them. They may have ended before, or their watchers may have been killed")]
    NotLogged,
}
