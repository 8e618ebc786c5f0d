//! The parts of ptrace(2) that the tracer uses. `nix` has neither `LISTEN`, nor signal masks, nor
//! real-time signals.
//!
//! Every request must come from the thread that seized the tracee.

use std::ffi::{c_int, c_long};
use std::mem::MaybeUninit;

use nix::errno::Errno;
use nix::unistd::Pid;

/// The kernel's own code for "restart this call unless a handler forbids it".
const ERESTARTSYS: i64 = 512;

/// Why a traced thread has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It is about to be given this signal.
    Signal(c_int),
    /// It is entering or leaving a system call.
    Call,
    /// Its process was stopped, as by SIGSTOP.
    Group,
    /// It has executed a new program.
    Exec,
    /// It has made a thread or a process.
    Fork,
    /// It is new, or was interrupted by the tracer.
    Other,
}

impl Stop {
    /// Decodes a status from `wait4`.
    pub fn of(status: c_int) -> Self {
        const CALL: c_int = libc::SIGTRAP | 0x80;
        match (status >> 16, libc::WSTOPSIG(status)) {
            (0, CALL) => Self::Call,
            (0, signal) => Self::Signal(signal),
            (libc::PTRACE_EVENT_EXEC, _) => Self::Exec,
            (libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE, _) => {
                Self::Fork
            }
            (libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => Self::Group,
            _ => Self::Other,
        }
    }
}

/// Makes a ptrace request whose last argument is a number.
fn request(request: c_long, thread: Pid, value: c_long) -> nix::Result<()> {
    // SAFETY: every caller passes a request that takes integers only.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request, thread.as_raw(), 0, value) };
    Errno::result(result).map(drop)
}

/// Makes a ptrace request that takes the size of a `T` and fills one in.
///
/// # Safety
///
/// All zeroes must be a valid `T`, and so must whatever the request writes.
unsafe fn fetch<T>(request: c_long, thread: Pid) -> nix::Result<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    let size = size_of::<T>();
    let into = value.as_mut_ptr();
    // SAFETY: the kernel writes at most `size` bytes, and `into` has room for them.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_ptrace, request, thread.as_raw(), size, into)
    })?;
    // SAFETY: the caller has promised that this is a valid `T`.
    Ok(unsafe { value.assume_init() })
}

/// Traces a thread without stopping it, and all the threads and processes that it makes.
pub fn seize(thread: Pid) -> nix::Result<()> {
    let options = libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACEEXEC;
    request(libc::PTRACE_SEIZE.into(), thread, options.into())
}

/// Makes a running tracee stop. It fails for a thread that is not our tracee.
pub fn interrupt(thread: Pid) -> nix::Result<()> {
    request(libc::PTRACE_INTERRUPT.into(), thread, 0)
}

/// Lets a stopped tracee go on, and gives it `signal` unless that is 0.
pub fn resume(thread: Pid, signal: c_int) -> nix::Result<()> {
    request(libc::PTRACE_CONT.into(), thread, signal.into())
}

/// As [`resume`], but it stops again when it enters or leaves a system call.
pub fn resume_until_call(thread: Pid, signal: c_int) -> nix::Result<()> {
    request(libc::PTRACE_SYSCALL.into(), thread, signal.into())
}

/// Leaves a tracee in its group stop, which SIGCONT will end.
pub fn listen(thread: Pid) -> nix::Result<()> {
    request(libc::PTRACE_LISTEN.into(), thread, 0)
}

/// Like [`resume`], but also stops tracing the thread.
pub fn detach(thread: Pid, signal: c_int) -> nix::Result<()> {
    request(libc::PTRACE_DETACH.into(), thread, signal.into())
}

/// At a [`Stop::Exec`], the id that the thread had before, since only a first thread keeps its id.
/// At a [`Stop::Fork`], the id of the new thread or process.
pub fn id_in_event(thread: Pid) -> nix::Result<Pid> {
    // SAFETY: the request writes one `long`, and ignores the size.
    unsafe { fetch::<c_long>(libc::PTRACE_GETEVENTMSG.into(), thread) }
        .map(|id| Pid::from_raw(id as i32))
}

/// The signals that a stopped tracee blocks, a bit for each.
pub fn signal_mask(thread: Pid) -> nix::Result<u64> {
    // SAFETY: any bits are a valid mask.
    unsafe { fetch(libc::PTRACE_GETSIGMASK.into(), thread) }
}

pub fn set_signal_mask(thread: Pid, mask: u64) -> nix::Result<()> {
    let request = c_long::from(libc::PTRACE_SETSIGMASK);
    let size = size_of_val(&mask);
    // SAFETY: the request reads `size` bytes from the pointer.
    let result =
        unsafe { libc::syscall(libc::SYS_ptrace, request, thread.as_raw(), size, &raw const mask) };
    Errno::result(result).map(drop)
}

/// How far the system call of a tracee at a [`Stop::Call`] has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Entering,
    Finished,
    Interrupted,
}

pub fn progress(thread: Pid) -> nix::Result<Progress> {
    /// The start of `struct ptrace_syscall_info`, as it is when a call is left.
    #[repr(C)]
    struct Info {
        operation: u8,
        architecture: u32,
        pointers: [u64; 2],
        result: i64,
    }
    const GET_SYSCALL_INFO: c_long = 0x420e;
    const LEAVING: u8 = 2;
    // SAFETY: the struct holds only integers.
    let info: Info = unsafe { fetch(GET_SYSCALL_INFO, thread) }?;
    Ok(match info {
        Info { operation: LEAVING, result, .. } if result == -ERESTARTSYS => Progress::Interrupted,
        Info { operation: LEAVING, .. } => Progress::Finished,
        _ => Progress::Entering,
    })
}

fn registers(thread: Pid) -> nix::Result<libc::user_regs_struct> {
    let mut registers = MaybeUninit::<libc::user_regs_struct>::zeroed();
    let mut into =
        libc::iovec { iov_base: registers.as_mut_ptr().cast(), iov_len: size_of_val(&registers) };
    let request = c_long::from(libc::PTRACE_GETREGSET);
    let set = c_long::from(libc::NT_PRSTATUS);
    // SAFETY: the kernel writes at most `iov_len` bytes to `iov_base`, which has room for them.
    let result =
        unsafe { libc::syscall(libc::SYS_ptrace, request, thread.as_raw(), set, &raw mut into) };
    // SAFETY: the struct holds only integers.
    Errno::result(result).map(|_| unsafe { registers.assume_init() })
}

/// At a [`Stop::Signal`], the number and arguments of the call that the tracee makes next if it
/// runs no handler.
#[cfg(target_arch = "x86_64")]
pub fn call_to_restart(thread: Pid) -> Option<(i32, [u64; 6])> {
    let now = registers(thread).ok()?;
    let is_interrupted = now.orig_rax as i64 >= 0 && now.rax as i64 == -ERESTARTSYS;
    is_interrupted
        .then_some((now.orig_rax as i32, [now.rdi, now.rsi, now.rdx, now.r10, now.r8, now.r9]))
}

/// At a [`Stop::Signal`], the number and arguments of the call that the tracee makes next if it
/// runs no handler. On this architecture the kernel has already moved it back to the instruction.
#[cfg(target_arch = "aarch64")]
pub fn call_to_restart(thread: Pid) -> Option<(i32, [u64; 6])> {
    use nix::sys::uio::{RemoteIoVec, process_vm_readv};
    const SUPERVISOR_CALL: u32 = 0xD400_0001;
    let now = registers(thread).ok()?;
    let mut instruction = [0; 4];
    let from = [RemoteIoVec { base: now.pc as usize, len: instruction.len() }];
    process_vm_readv(thread, &mut [std::io::IoSliceMut::new(&mut instruction)], &from).ok()?;
    let arguments = std::array::from_fn(|index| now.regs[index]);
    (u32::from_le_bytes(instruction) == SUPERVISOR_CALL).then_some((now.regs[8] as i32, arguments))
}
