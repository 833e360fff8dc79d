//! What to do about each finding of a running rank.

use crate::model::Code;

/// The usual remedy. A finding that knows its cause may have a narrower one.
pub(crate) fn of(code: Code) -> &'static str {
    match code {
        Code::CoresBusy => {
            "If that process was left behind, end it or tell the administrator. On a machine without a scheduler, start \
             every task with --claim."
        }
        Code::CoresLeft => {
            "Turn the program's own pinning off (GROMACS: -pin off), and drop any taskset or numactl after gpurun."
        }
        Code::CoresShared => {
            "Ask for at least a core for each thread (Slurm: -c), turn the program's own pinning off, and launch \
             through gpurun if you do not yet."
        }
        Code::GpuBusy => {
            "If that process was left behind, end it or tell the administrator. On a machine without a scheduler, give \
             --claim."
        }
        Code::GpuFar => "Launch through gpurun, with whole nodes and without a list of CPUs or GPUs of your own.",
        Code::GpuIdle => "Run a rank for each GPU through gpurun, or ask for fewer GPUs.",
        Code::GpuOther => {
            "Drop whatever sets the GPU variables after gpurun. If the program chooses its GPU by local rank give \
             --visible all, and if it takes device 0 give --visible own."
        }
        Code::GpuShared => "Launch through gpurun, and ask for GPUs by the node, without --gpu-bind.",
        Code::GpuUnused => {
            "Unless it is still starting, check that the program was built for GPUs and is told to use them. Name ranks \
             that need none in --cpu-ranks."
        }
        Code::MemoryLow => "Use more nodes or fewer ranks on each, or ask for more memory (Slurm: --mem).",
        Code::Stalled => {
            "Look first at the ranks whose stacks differ from most, and at any that is stopped or stuck in the kernel. If the \
             job was only quiet, raise --stall-timeout."
        }
        Code::ThreadsCrowded => {
            "Lower its number of threads or workers (OMP_NUM_THREADS, OPENBLAS_NUM_THREADS, MKL_NUM_THREADS), or ask for \
             more cores."
        }
        _ => "See this code in the manual's page on codes.",
    }
}
