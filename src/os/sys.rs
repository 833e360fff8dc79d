//! Every `unsafe` block in the library: CPU masks, memory policies, descriptors, signals and `exec`.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::ptr;

use nix::errno::Errno;
use nix::libc::{self, c_int, c_long};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::unistd::Pid;

use crate::model::{Cpu, CpuSet, Environment, Id, KernelMode, Memory, MemoryPolicy, NumaId, NumaSet};

// The kernel's masks are arrays of longs, which `IdSet`'s words match on these targets only.
#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("gpurun runs on 64-bit Linux");

/// The CPUs that a process may run on. `cpu_set_t` holds only 1,024, hence the raw call.
pub(crate) fn affinity(pid: Pid) -> io::Result<CpuSet> {
    let mut words = [0u64; Cpu::LIMIT / 64];
    // SAFETY: the kernel writes at most the given number of bytes to `words`.
    let status = unsafe {
        libc::syscall(libc::SYS_sched_getaffinity, pid.as_raw(), size_of_val(&words[..]), words.as_mut_ptr())
    };
    Errno::result(status)?;
    Ok(CpuSet::from_words(&words))
}

/// Binds this process, and returns the mask that the kernel really gave it: a cpuset trims silently.
pub(crate) fn set_affinity(cpus: &CpuSet) -> io::Result<CpuSet> {
    let words = cpus.words();
    // SAFETY: the kernel reads at most the given number of bytes from `words`.
    Errno::result(unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, size_of_val(words), words.as_ptr()) })?;
    affinity(Pid::from_raw(0))
}

/// The CPUs of this process's cpuset, found by asking for every CPU and then restoring the `current` mask.
/// Unlike the cgroup's files, this works in any container and with either cgroup version.
pub(crate) fn cpuset(current: &CpuSet) -> io::Result<CpuSet> {
    let widest = set_affinity(&CpuSet::from_words(&[u64::MAX; Cpu::LIMIT / 64]))?;
    if widest != *current {
        set_affinity(current)?;
    }
    Ok(widest)
}

const MPOL_PREFERRED_MANY: c_int = 5;
const MPOL_WEIGHTED_INTERLEAVE: c_int = 6;
const MPOL_F_MEMS_ALLOWED: c_long = 1 << 2;
/// The bits of a mode above these are flags.
const MPOL_MODE_MASK: c_int = 0xff;

fn get_mempolicy(flags: c_long) -> io::Result<(c_int, NumaSet)> {
    let (mut mode, mut words): (c_int, _) = (0, [0u64; NumaId::LIMIT / 64]);
    // SAFETY: the kernel writes one int to `mode` and at most `NumaId::LIMIT` bits to `words`.
    let status = unsafe {
        let no_address = ptr::null::<u8>();
        libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, words.as_mut_ptr(), NumaId::LIMIT, no_address, flags)
    };
    Errno::result(status)?;
    Ok((mode, NumaSet::from_words(&words)))
}

/// This process's memory policy, and the kernel's own number for it. First touch has no nodes.
pub(crate) fn memory_policy() -> io::Result<(Memory, KernelMode)> {
    let (mode, nodes) = get_mempolicy(0)?;
    let policy = match mode & MPOL_MODE_MASK {
        libc::MPOL_PREFERRED | MPOL_PREFERRED_MANY if !nodes.is_empty() => MemoryPolicy::Preferred,
        libc::MPOL_BIND => MemoryPolicy::Bind,
        libc::MPOL_INTERLEAVE | MPOL_WEIGHTED_INTERLEAVE => MemoryPolicy::Interleave,
        _ => MemoryPolicy::Local,
    };
    Ok((Memory { policy, nodes }, KernelMode(mode)))
}

/// The NUMA nodes whose memory this process's cpuset allows.
pub(crate) fn allowed_memory() -> io::Result<NumaSet> {
    Ok(get_mempolicy(MPOL_F_MEMS_ALLOWED)?.1)
}

/// Sets a policy. With the `exact` mode that the kernel reported for it, its variant and flags are set too.
pub(crate) fn set_memory_policy(memory: &Memory, exact: Option<KernelMode>) -> io::Result<()> {
    let (mode, words) = match memory.policy {
        MemoryPolicy::Local => (libc::MPOL_DEFAULT, &[][..]),
        MemoryPolicy::Preferred => (libc::MPOL_PREFERRED, memory.nodes.words()),
        MemoryPolicy::Bind => (libc::MPOL_BIND, memory.nodes.words()),
        MemoryPolicy::Interleave => (libc::MPOL_INTERLEAVE, memory.nodes.words()),
    };
    let (mode, bits) = (exact.map_or(mode, |exact| exact.0), words.len() * 64);
    // SAFETY: the kernel reads one bit fewer than it is told, so exactly `words`.
    Errno::result(unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, words.as_ptr(), bits + 1) })?;
    Ok(())
}

/// This process's CPU mask and memory policy, as far as the kernel tells them.
#[derive(Clone)]
pub(crate) struct Binding(Option<CpuSet>, Option<(Memory, KernelMode)>);

impl Binding {
    pub(crate) fn current() -> Self {
        Self(affinity(Pid::from_raw(0)).ok(), memory_policy().ok())
    }

    /// Ignores errors: a binding that cannot be restored was never changed.
    pub(crate) fn restore(&self) {
        let _ = self.0.as_ref().map(set_affinity);
        let _ = self.1.as_ref().map(|(memory, mode)| set_memory_policy(memory, Some(*mode)));
    }
}

/// A descriptor that the launcher left open, if it is open.
pub(crate) fn inherited_descriptor(fd: RawFd) -> Option<BorrowedFd<'static>> {
    // SAFETY: F_GETFD only looks the number up, and gpurun closes no descriptor that it inherited.
    unsafe { (libc::fcntl(fd, libc::F_GETFD) != -1).then(|| BorrowedFd::borrow_raw(fd)) }
}

/// Receives a byte, with the descriptors that came beside it.
pub(crate) fn receive_descriptors(socket: BorrowedFd<'_>) -> io::Result<Vec<OwnedFd>> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; SCM_MAX_FD]));
    let mut buffers = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let numbers =
        message.cmsgs()?.flat_map(|it| if let ControlMessageOwned::ScmRights(fds) = it { fds } else { Vec::new() });
    // SAFETY: the kernel has just opened these for this process, and nothing else knows of them.
    Ok(numbers.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).collect())
}

/// The most descriptors that Linux lets one message carry.
const SCM_MAX_FD: usize = 253;

/// A descriptor that has input once the process has ended. Linux has had these since 5.3.
pub(crate) fn process_descriptor(pid: i32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes two integers, and returns a new descriptor that nothing else knows of.
    unsafe { Ok(OwnedFd::from_raw_fd(Errno::result(libc::syscall(libc::SYS_pidfd_open, pid, 0))? as RawFd)) }
}

/// Has the command's process start with no signal ignored or blocked, and get SIGTERM when this process ends.
pub(crate) fn tie_to_this_process(command: &mut Command) -> &mut Command {
    let prepare = || {
        // The C library's own call refuses the two signals that it reserves, though its `posix_spawn` ignores those.
        for number in 1..=libc::SIGRTMAX() {
            // SAFETY: the kernel reads at most four words, whose zeros ask for the default disposition.
            unsafe { libc::syscall(libc::SYS_rt_sigaction, number, &[0u64; 4], ptr::null::<u8>(), size_of::<u64>()) };
        }
        SigSet::empty().thread_set_mask()?;
        Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)
    };
    // SAFETY: between fork and exec, `prepare` makes only system calls and allocates nothing.
    unsafe { command.pre_exec(prepare) }
}

/// Lets process `pid` and its descendants attach to this one under Yama. That lasts through `exec`, but children do not inherit it.
pub(crate) fn allow_tracer(pid: i32) -> io::Result<()> {
    // SAFETY: the call takes only integers.
    Errno::result(unsafe { libc::prctl(libc::PR_SET_PTRACER, c_long::from(pid), 0, 0, 0) })?;
    Ok(())
}

/// A signal that the kernel sends once this is dropped, or its process ends, even by SIGKILL.
///
/// It is a pipe whose ends are both set to signal their "owner". Whichever is closed first makes the other do that.
pub(crate) struct SignalOnClose([OwnedFd; 2]);

impl SignalOnClose {
    /// It is aimed at nobody yet.
    pub(crate) fn new(signal: Signal) -> io::Result<Self> {
        const F_SETSIG: c_int = 10;
        let (reader, writer) = io::pipe()?;
        let this = Self([reader.into(), writer.into()]);
        set_on_each(this.numbers(), F_SETSIG, signal as c_int)?;
        set_on_each(this.numbers(), libc::F_SETFL, libc::O_ASYNC)?;
        Ok(this)
    }

    /// The kernel keeps the process and not its pid, so one that reuses the pid is safe.
    pub(crate) fn aim_at(&self, pid: Option<i32>) -> io::Result<()> {
        set_on_each(self.numbers(), libc::F_SETOWN, pid.unwrap_or(0))
    }

    /// Aims it at the process group that `command` will lead.
    pub(crate) fn aim_at_group_of(&self, command: &mut Command) {
        let ends = self.numbers();
        // SAFETY: between fork and exec, this makes only system calls and allocates nothing.
        unsafe { command.pre_exec(move || set_on_each(ends, libc::F_SETOWN, -Pid::this().as_raw())) };
    }

    /// Holds the signal back until `command` and its descendants have ended too.
    pub(crate) fn wait_also_for(&self, command: &mut Command) {
        let ends = self.numbers();
        // SAFETY: between fork and exec, this makes only system calls and allocates nothing.
        unsafe { command.pre_exec(move || set_on_each(ends, libc::F_SETFD, 0)) };
    }

    fn numbers(&self) -> [RawFd; 2] {
        self.0.each_ref().map(AsRawFd::as_raw_fd)
    }
}

/// `operation` is one of `fcntl`'s that take an integer.
fn set_on_each(descriptors: [RawFd; 2], operation: c_int, value: c_int) -> io::Result<()> {
    for descriptor in descriptors {
        // SAFETY: the call takes only integers, and opens or closes nothing.
        Errno::result(unsafe { libc::fcntl(descriptor, operation, value) })?;
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub(crate) enum Disposition {
    Default,
    Ignore,
}

/// Changes what a signal does until it is dropped, so that the program inherits what gpurun did.
pub(crate) struct SignalGuard(Signal, Option<SigAction>);

impl SignalGuard {
    pub(crate) fn new(signal: Signal, disposition: Disposition) -> Self {
        let handler = match disposition {
            Disposition::Default => SigHandler::SigDfl,
            Disposition::Ignore => SigHandler::SigIgn,
        };
        // SAFETY: neither disposition runs any code.
        Self(signal, unsafe { sigaction(signal, &SigAction::new(handler, SaFlags::empty(), SigSet::empty())) }.ok())
    }
}

impl Drop for SignalGuard {
    fn drop(&mut self) {
        if let Some(before) = &self.1 {
            // SAFETY: this is the action that the kernel reported for the signal.
            let _ = unsafe { sigaction(self.0, before) };
        }
    }
}

/// Becomes the program, or returns why not. `Command::exec` would reset SIGPIPE and the signal mask.
pub(crate) fn exec(path: &Path, arguments: &[OsString], env: &Environment) -> io::Error {
    let run = || -> io::Result<std::convert::Infallible> {
        let c_string = |text: &OsStr| CString::new(text.as_bytes());
        let arguments = arguments.iter().map(|argument| c_string(argument)).collect::<Result<Vec<_>, _>>()?;
        let entries = env.iter().map(|(name, value)| {
            CString::from_vec_with_nul([name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat())
                .map_err(io::Error::other)
        });
        // The `p` form also runs a script that lacks a #! line, as `env` does.
        Ok(nix::unistd::execvpe(&c_string(path.as_os_str())?, &arguments, &entries.collect::<Result<Vec<_>, _>>()?)?)
    };
    let Err(cause) = run();
    cause
}
