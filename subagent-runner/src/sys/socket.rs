//! Socket calls that the broker makes with a script's own bytes, and the muting of UDP.

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;

/// `connect` to an address of any family, exactly as the script wrote it.
pub fn connect(socket: BorrowedFd<'_>, address: &[u8]) -> nix::Result<()> {
    let length = address.len() as libc::socklen_t;
    // SAFETY: the kernel copies `length` bytes from the pointer, at any alignment.
    Errno::result(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), length) })
        .map(drop)
}

/// `bind` to an address of any family, exactly as the script wrote it.
pub fn bind(socket: BorrowedFd<'_>, address: &[u8]) -> nix::Result<()> {
    let length = address.len() as libc::socklen_t;
    // SAFETY: the kernel copies `length` bytes from the pointer, at any alignment.
    Errno::result(unsafe { libc::bind(socket.as_raw_fd(), address.as_ptr().cast(), length) })
        .map(drop)
}

/// The option that holds back what a UDP socket sends until it is cleared; see udp(7).
pub const UDP_CORK: libc::c_int = 1;

/// Makes a UDP socket send and receive nothing, for as long as its holder cannot clear
/// [`UDP_CORK`].
pub fn mute(socket: BorrowedFd<'_>) -> nix::Result<()> {
    let mut drop_all = [libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: 0 }];
    let filter = libc::sock_fprog { len: 1, filter: drop_all.as_mut_ptr() };
    set_option(socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &filter)?;
    set_option(socket, libc::SOL_SOCKET, libc::SO_LOCK_FILTER, &1)?;
    set_option(socket, libc::IPPROTO_UDP, UDP_CORK, &1)
}

fn set_option<T>(socket: BorrowedFd<'_>, level: i32, name: i32, value: &T) -> nix::Result<()> {
    let value = std::ptr::from_ref(value).cast();
    let length = size_of::<T>() as libc::socklen_t;
    // SAFETY: the kernel only reads, and `value` is valid for `length` bytes.
    Errno::result(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, length) })
        .map(drop)
}

/// Whether something was written to the socket and has not left it.
pub fn has_unsent(socket: BorrowedFd<'_>) -> bool {
    let mut bytes: libc::c_int = 0;
    // SAFETY: SIOCOUTQ, which shares its number with TIOCOUTQ, writes one `int`.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
    bytes > 0
}
