//! Typed wrappers for the system calls that no dependency offers safely. All unsafe code is here.

pub(crate) mod notify;
pub(crate) mod process;
mod single_thread;
pub(crate) mod socket;
pub(crate) mod status;
pub(crate) mod trace;
pub(crate) mod vfork;

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
pub use process::is_ignored;
pub(crate) use single_thread::drop_inherited_descriptors;
pub use single_thread::{detach, replace_command_line};

/// The kernel's Landlock ABI version. The `landlock` crate keeps this to itself, and the seccomp
/// filter depends on it.
pub(crate) fn landlock_abi() -> nix::Result<u8> {
    const CREATE_RULESET_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call takes a null attribute and touches no memory.
    let abi = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, CREATE_RULESET_VERSION)
    };
    Errno::result(abi).map(|abi| u8::try_from(abi).unwrap_or(u8::MAX))
}

/// Puts the calling thread under a Landlock ruleset. It does not allocate.
pub(crate) fn enter_domain(ruleset: BorrowedFd<'_>) -> nix::Result<()> {
    // SAFETY: the call takes integers only.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0)
    })
    .map(drop)
}

/// Puts the calling thread, and all that it starts, under a seccomp filter. With `listen`, the
/// result is the descriptor on which the filter's notifications arrive.
pub(crate) fn install_filter(
    program: &[libc::sock_filter],
    listen: bool,
) -> nix::Result<Option<OwnedFd>> {
    let program = libc::sock_fprog {
        len: u16::try_from(program.len()).map_err(|_| Errno::E2BIG)?,
        filter: program.as_ptr().cast_mut(),
    };
    let flags = if listen { libc::SECCOMP_FILTER_FLAG_NEW_LISTENER } else { 0 };
    // SAFETY: `program` points to `len` instructions, which the kernel only reads.
    let fd = Errno::result(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    })?;
    // SAFETY: with NEW_LISTENER the call returns a new descriptor that nothing else owns.
    Ok(listen.then(|| unsafe { OwnedFd::from_raw_fd(fd as RawFd) }))
}
