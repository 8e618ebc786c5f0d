//! Starting a script without copying the runner's address space.
//!
//! `std::process::Command` makes a full `fork` as soon as it has work to do before `exec`, and
//! entering a Landlock domain is such work.

use std::convert::Infallible;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use nix::errno::Errno;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::setrlimit;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setpgid, setsid};

use super::process::Rlimit;

const STACK_BYTES: usize = 64 << 10;

/// Everything the child needs, resolved in advance: it may not allocate.
pub struct Exec<'a> {
    pub program: &'a CStr,
    pub args: &'a [CString],
    pub env: &'a [CString],
    pub cwd: &'a CStr,
    /// None of them may be 0, 1 or 2.
    pub stdio: [BorrowedFd<'a>; 3],
    /// One more descriptor, and the number that it is to have.
    pub also: Option<(BorrowedFd<'a>, RawFd)>,
    pub rlimits: &'a [Rlimit],
    pub ruleset: Option<BorrowedFd<'a>>,
    pub own_session: bool,
}

/// The step at which a start failed.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Clone,
    Prepare,
    EnterDirectory,
    EnterSandbox,
    Execute,
}

struct Shared<'a> {
    exec: &'a Exec<'a>,
    argv: Vec<*const c_char>,
    envp: Vec<*const c_char>,
    parent: Pid,
    failure: Option<(Step, Errno)>,
}

/// Starts the process as the leader of a new group.
///
/// The process must have no signal handlers, since one would run on the memory that the child
/// shares with it: see `reset_signal_dispositions`.
pub fn spawn(exec: &Exec<'_>) -> Result<Pid, (Step, Errno)> {
    let pointers = |strings: &[CString]| {
        strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
    };
    let argv = pointers(exec.args);
    let envp = pointers(exec.env);
    let mut shared = Shared { exec, argv, envp, parent: Pid::this(), failure: None };
    let mut stack = [MaybeUninit::<u128>::uninit(); STACK_BYTES / size_of::<u128>()];
    let top = stack.as_mut_ptr_range().end.cast();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: CLONE_VFORK suspends this thread until the child has executed or exited, so `stack`
    // and `shared` outlive its use of them and have no other user. The child takes no lock and
    // does not allocate, so it cannot disturb the threads that keep running.
    let pid = unsafe { libc::clone(child, top, flags, (&raw mut shared).cast()) };
    let pid = Pid::from_raw(Errno::result(pid).map_err(|errno| (Step::Clone, errno))?);
    let Some(failure) = shared.failure else { return Ok(pid) };
    let _ = nix::sys::wait::waitpid(pid, None);
    Err(failure)
}

extern "C" fn child(shared: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its own `Shared`, and is suspended while this runs.
    let shared = unsafe { &mut *shared.cast::<Shared<'_>>() };
    shared.failure = become_script(shared).err();
    127
}

fn become_script(shared: &Shared<'_>) -> Result<Infallible, (Step, Errno)> {
    let exec = shared.exec;
    prepare(exec, shared.parent).map_err(|errno| (Step::Prepare, errno))?;
    // SAFETY: `cwd` is a C string.
    Errno::result(unsafe { libc::chdir(exec.cwd.as_ptr()) })
        .map_err(|errno| (Step::EnterDirectory, errno))?;
    if let Some(ruleset) = exec.ruleset {
        super::enter_domain(ruleset).map_err(|errno| (Step::EnterSandbox, errno))?;
    }
    // This comes last, because it may replace any of the runner's descriptors, the ruleset too.
    if let Some((fd, number)) = exec.also {
        // SAFETY: the child has a descriptor table of its own, and uses none of it after this.
        Errno::result(unsafe { libc::dup2(fd.as_raw_fd(), number) })
            .map_err(|errno| (Step::Prepare, errno))?;
        // SAFETY: the command takes an integer. `dup2` leaves the flag set if both numbers are equal.
        unsafe { libc::fcntl(number, libc::F_SETFD, 0) };
    }
    // SAFETY: the path is a C string, and both arrays hold C strings and end with a null pointer.
    unsafe { libc::execve(exec.program.as_ptr(), shared.argv.as_ptr(), shared.envp.as_ptr()) };
    Err((Step::Execute, Errno::last()))
}

fn prepare(exec: &Exec<'_>, parent: Pid) -> nix::Result<()> {
    if exec.own_session {
        setsid()?;
    } else {
        setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    }
    set_pdeathsig(Signal::SIGKILL)?;
    // No signal comes for a parent that has died already.
    if Pid::parent() != parent {
        return Err(Errno::ESRCH);
    }
    dup2_stdin(exec.stdio[0])?;
    dup2_stdout(exec.stdio[1])?;
    dup2_stderr(exec.stdio[2])?;
    for &(resource, soft, hard) in exec.rlimits {
        setrlimit(resource, soft, hard)?;
    }
    SigSet::empty().thread_set_mask()
}
