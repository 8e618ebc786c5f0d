//! A file's status as the bytes that the kernel would have written to a script's buffer.

use std::ffi::c_long;
use std::path::Path;

use nix::NixPath;
use nix::errno::Errno;

/// The `struct stat` of the file at an absolute path.
pub fn stat(path: &Path) -> nix::Result<Vec<u8>> {
    let mut status = vec![0u8; size_of::<libc::stat>()];
    let start = c_long::from(libc::AT_FDCWD);
    let into = status.as_mut_ptr();
    let result = path.with_nix_path(|path| {
        // SAFETY: `path` is a C string, and on both architectures the kernel's struct is libc's.
        unsafe { libc::syscall(libc::SYS_newfstatat, start, path.as_ptr(), into, 0) }
    })?;
    Errno::result(result).map(|_| status)
}

/// The `struct statx` of the file at an absolute path.
pub fn statx(path: &Path, flags: i32, mask: u32) -> nix::Result<Vec<u8>> {
    let mut status = vec![0u8; 256];
    let start = c_long::from(libc::AT_FDCWD);
    let into = status.as_mut_ptr();
    let result = path.with_nix_path(|path| {
        // SAFETY: `path` is a C string, and the struct has 256 bytes on every kernel.
        unsafe { libc::syscall(libc::SYS_statx, start, path.as_ptr(), flags, mask, into) }
    })?;
    Errno::result(result).map(|_| status)
}
