//! Reaping, signal dispositions and other per-process state.

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::resource::{Resource, UsageWho, getrusage};
use nix::sys::signal::Signal;
use nix::unistd::{Pid, pipe2};
use serde::{Deserialize, Serialize};

use super::trace::Stop;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// It exited with this code.
    Code(i32),
    /// It was killed by the signal with this number.
    Signal(i32),
}

/// A resource, its soft limit and its hard limit.
pub type Rlimit = (Resource, u64, u64);

/// A process that has ended. Its figures include those of the children that it reaped itself.
pub struct Reaped {
    pub pid: Pid,
    pub exit: Exit,
    pub cpu_time: Duration,
    pub peak_bytes: u64,
}

/// The result of one `wait4` call.
pub enum Wait {
    Reaped(Reaped),
    /// A traced thread has stopped.
    Stopped(Pid, Stop),
    /// A traced thread has ended, and is left for its own parent to reap.
    TraceeEnded(Pid),
    StillRunning,
    NoChildren,
}

pub fn exit_of(status: libc::c_int) -> Exit {
    if libc::WIFSIGNALED(status) {
        Exit::Signal(libc::WTERMSIG(status))
    } else {
        Exit::Code(libc::WEXITSTATUS(status))
    }
}

pub fn set_limit_of(process: Pid, (resource, soft, hard): Rlimit) -> nix::Result<()> {
    let limit = libc::rlimit { rlim_cur: soft, rlim_max: hard };
    // SAFETY: the new limit is only read, and the old one is not asked for.
    let result =
        unsafe { libc::prlimit(process.as_raw(), resource as _, &limit, std::ptr::null_mut()) };
    Errno::result(result).map(drop)
}

/// The hard limit on a resource, which is given by its number.
pub fn hard_limit_of(process: Pid, resource: u32) -> nix::Result<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: there is no new limit, and the old one is written to a live value.
    let result =
        unsafe { libc::prlimit(process.as_raw(), resource as _, std::ptr::null(), &mut limit) };
    Errno::result(result).map(|_| limit.rlim_max)
}

/// `kill` for one process, with any signal. `nix` lacks the real-time ones.
pub fn send_signal(process: Pid, number: i32) -> nix::Result<()> {
    if process.as_raw() <= 0 {
        return Err(Errno::EINVAL);
    }
    // SAFETY: the call takes integers only.
    Errno::result(unsafe { libc::kill(process.as_raw(), number) }).map(drop)
}

/// Reaps one child that has ended, or reports one event of a traced thread. It does not block.
pub fn reap_any() -> Wait {
    // `wait4` reports a tracee's end just as it does a child's. Only a child adds to these totals.
    let totals = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN).ok()?;
        Some((usage.user_time(), usage.system_time(), usage.voluntary_context_switches()))
    };
    let totals_before = totals();
    let mut status = 0;
    let mut usage = libc::rusage::default();
    // SAFETY: both pointers are to live values of the types that the call fills in.
    let pid = unsafe { libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WALL, &mut usage) };
    let duration = |time: libc::timeval| {
        Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
    };
    match pid {
        -1 => Wait::NoChildren,
        0 => Wait::StillRunning,
        _ if libc::WIFSTOPPED(status) => Wait::Stopped(Pid::from_raw(pid), Stop::of(status)),
        _ if totals() == totals_before => Wait::TraceeEnded(Pid::from_raw(pid)),
        _ => Wait::Reaped(Reaped {
            pid: Pid::from_raw(pid),
            exit: exit_of(status),
            cpu_time: duration(usage.ru_utime) + duration(usage.ru_stime),
            peak_bytes: usage.ru_maxrss as u64 * 1024,
        }),
    }
}

/// Whether two processes have one address space, as a `vfork` child and its parent do.
pub fn share_memory(one: Pid, other: Pid) -> bool {
    const KCMP_VM: libc::c_int = 1;
    // SAFETY: the call takes integers only.
    unsafe { libc::syscall(libc::SYS_kcmp, one.as_raw(), other.as_raw(), KCMP_VM, 0, 0) == 0 }
}

/// Whether this process ignores `signal`, as it does SIGHUP under `nohup`.
pub fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: a null new action changes nothing, and the old one is written to valid memory.
    unsafe { libc::sigaction(signal as libc::c_int, std::ptr::null(), action.as_mut_ptr()) };
    // SAFETY: all zeroes is a valid `sigaction`, and so is whatever the call wrote.
    unsafe { action.assume_init() }.sa_sigaction == libc::SIG_IGN
}

/// Forgets every handler and every inherited `SIG_IGN`, so that scripts start with neither.
pub fn reset_signal_dispositions() {
    for number in 1..=libc::SIGRTMAX() {
        // SAFETY: SIG_DFL runs no code of ours. Numbers that cannot be changed just fail.
        unsafe { libc::signal(number, libc::SIG_DFL) };
    }
}

/// The descriptors beyond stderr that the caller leaked to this process. Ours all close on exec.
pub(super) fn inherited_descriptors() -> std::io::Result<Vec<RawFd>> {
    let entries = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // SAFETY: the command only reads a flag, whoever owns the descriptor.
    Ok(open.filter(|&fd| fd > 2 && unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0).collect())
}

/// Keeps inherited descriptors from reaching a script.
pub fn hide_inherited_descriptors() -> std::io::Result<()> {
    for fd in inherited_descriptors()? {
        // SAFETY: the flag changes nothing until `execve`, whoever owns the descriptor.
        unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Ok(())
}

/// A pipe that has the kernel SIGKILL a process group when this process dies, even by SIGKILL.
///
/// Closing one end signals the owner of the other. Either may close first, so both are armed.
pub struct DeadMansSwitch([OwnedFd; 2]);

impl DeadMansSwitch {
    pub fn new() -> nix::Result<Self> {
        const F_SETSIG: libc::c_int = 10;
        let ends: [OwnedFd; 2] = pipe2(OFlag::O_CLOEXEC)?.into();
        for end in &ends {
            // SAFETY: the command takes an integer, and `end` is open.
            Errno::result(unsafe { libc::fcntl(end.as_raw_fd(), F_SETSIG, libc::SIGKILL) })?;
            fcntl(end, FcntlArg::F_SETFL(OFlag::O_ASYNC))?;
        }
        Ok(Self(ends))
    }

    /// Chooses the process group to kill. Its leader must be an unreaped child, so that the id
    /// cannot have been reused.
    pub fn set_group(&self, group: Pid) {
        for end in &self.0 {
            // SAFETY: the command takes an integer, and `end` is open.
            unsafe { libc::fcntl(end.as_raw_fd(), libc::F_SETOWN, -group.as_raw()) };
        }
    }
}
