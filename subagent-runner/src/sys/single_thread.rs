//! Operations that are safe only while the process has a single thread.

use std::io;

use nix::unistd::{ForkResult, Pid, fork, setsid};

use crate::procfs::stat_field;

/// Reads `/proc/self/stat`, and fails if it shows another thread. The answer stays true, because
/// only the calling thread could start one.
fn stat_if_single_threaded() -> io::Result<Vec<u8>> {
    const THREADS: usize = 20;
    let stat = std::fs::read("/proc/self/stat")?;
    if stat_field(&stat, THREADS) == Some(1) {
        Ok(stat)
    } else {
        Err(io::Error::other("other threads are running"))
    }
}

/// Overwrites the command line with `title`, cut to fit, so that other processes cannot read a
/// task's arguments there. Call it after the last use of `std::env::args`.
pub fn replace_command_line(title: &str) -> io::Result<()> {
    const ARG_START: usize = 48;
    const ARG_END: usize = 49;
    let stat = stat_if_single_threaded()?;
    let (Some(start @ 1usize..), Some(end)) =
        (stat_field(&stat, ARG_START), stat_field::<usize>(&stat, ARG_END))
    else {
        return Err(io::Error::other("the kernel does not say where the command line is"));
    };
    let start_of_line = std::ptr::with_exposed_provenance_mut::<u8>(start);
    // SAFETY: the kernel put the arguments in this range of the initial stack, which stays mapped
    // and writable. Rust holds no reference into it, and there is no other thread to read it.
    let line = unsafe { std::slice::from_raw_parts_mut(start_of_line, end - start) };
    let kept = title.len().min(line.len().saturating_sub(1));
    line.fill(0);
    line[..kept].copy_from_slice(&title.as_bytes()[..kept]);
    Ok(())
}

/// Forks into the background. The parent gets the child's pid, and the child gets `None`. The child
/// leads a new session and closes the inherited descriptors above stderr, so that it keeps none of
/// the caller's pipes or locks open.
pub fn detach() -> io::Result<Option<Pid>> {
    stat_if_single_threaded()?;
    // SAFETY: with no other thread, no lock is held and no data is half written.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        return Ok(Some(child));
    }
    setsid()?;
    drop_inherited_descriptors().map(|()| None)
}

pub(crate) fn drop_inherited_descriptors() -> io::Result<()> {
    let null = std::fs::File::open("/dev/null")?;
    for fd in super::process::inherited_descriptors()? {
        // SAFETY: the number stays open, so anything that owns it still closes its own descriptor.
        unsafe { libc::dup3(std::os::fd::AsRawFd::as_raw_fd(&null), fd, libc::O_CLOEXEC) };
    }
    Ok(())
}
