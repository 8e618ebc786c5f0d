//! The files of other processes in `/proc`.
//!
//! Landlock keeps a task from tracing other processes, and the kernel applies the same check to
//! much of `/proc/PID`. Left at that, `lsof`, `fuser` and `ss -p` would silently leave those
//! processes out. So the broker answers for names, addresses and counters, which the sandbox does
//! not hide. What can hold another process's data stays refused, and is reported.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, readlink};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{AccessFlags, Pid, faccessat};
use rustix::thread::CapabilitySet;

use super::caller::{Caller, PathArgument, Pinned};
use super::open::Opening;
use super::{Answer, Reply};
use crate::sandbox::{Act, Refusal, Remedy, Right};
use crate::watch::harmless;
use crate::watch::resolve::{LastLink, Resolved};
use crate::{procfs, sys};

/// The `fdinfo` of an epoll descriptor has a line for each descriptor that it watches.
const MAX_COPY_BYTES: u64 = 16 << 20;

/// A call that only asks about a file. Its buffer or mode follows the path in its arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Query {
    Access,
    Stat,
    Statx,
    /// `readlink`, which asks where a link leads.
    Target,
}

/// Where a path leads, if it may go through some process's link. These calls are so common that no
/// other path is looked up.
fn locate_if_near_process(
    caller: &Caller,
    argument: PathArgument,
    last_link: LastLink,
) -> Resolved {
    let Ok(path) = caller.path(argument.index) else { return Resolved::Nowhere };
    let is_of_process = |name: &[u8]| {
        matches!(name, b"cwd" | b"exe" | b"fdinfo" | b"map_files" | b"ns" | b"root")
            || name.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-')
    };
    let starts_in_proc = || {
        let start = fs::read_link(procfs::descriptor_link(caller.thread(), argument.directory));
        start.is_ok_and(|start| start.starts_with("/proc"))
    };
    let is_near = if path.is_absolute() {
        path.starts_with("/proc")
    } else {
        path.iter().any(|name| name == "proc")
            || path.iter().any(|name| is_of_process(name.as_bytes())) && starts_in_proc()
    };
    if is_near { caller.resolve(argument.directory, &path, last_link) } else { Resolved::Nowhere }
}

pub fn ask(caller: &Caller, argument: PathArgument, query: Query) -> Answer {
    let last_link = if query == Query::Target { LastLink::Keep } else { LastLink::Follow };
    let path = match locate_if_near_process(caller, argument, last_link) {
        Resolved::BehindOtherProcess(path) => path,
        Resolved::File(path, _) if caller.viewpoint().in_other_process(&path).is_some() => path,
        _ => return Ok(Reply::Resume),
    };
    let next = argument.index + 1;
    match query {
        Query::Access => {
            let wanted = AccessFlags::from_bits_truncate(caller.int(next));
            faccessat(AT_FDCWD, &path, wanted, AtFlags::AT_EACCESS)?;
        }
        Query::Stat => caller.write(next, &sys::status::stat(&path)?)?,
        Query::Statx => {
            let status = sys::status::statx(&path, caller.int(next), caller.word(next + 1) as u32)?;
            caller.write(next + 2, &status)?;
        }
        Query::Target => {
            let capacity = usize::try_from(caller.int(next + 1)).ok().filter(|&bytes| bytes > 0);
            let target = readlink(&path)?;
            let length = target.len().min(capacity.ok_or(Errno::EINVAL)?);
            caller.write(next, &target.as_bytes()[..length])?;
            return Ok(Reply::Return(length as i64));
        }
    }
    Ok(Reply::Return(0))
}

/// Notes an attempt to reach a file through another process's link, if its user could have.
pub fn note_following(caller: &Caller, path: &Path) {
    if path.exists() {
        caller.session.refuse(Refusal::new(Act::Read, path.display(), Remedy::NoSandbox));
    }
}

/// `chdir`, `statfs`, or an open with `O_PATH`. Landlock's rules for files let these pass.
pub fn enter(caller: &Caller, argument: PathArgument, last_link: LastLink) -> Answer {
    if let Resolved::BehindOtherProcess(path) = locate_if_near_process(caller, argument, last_link)
    {
        note_following(caller, &path);
    }
    Ok(Reply::Resume)
}

/// `None` leaves the file to the ordinary rules.
pub fn open(opening: &Opening<'_>) -> Option<Answer> {
    let Opening { caller, file, .. } = opening;
    let (process, name) = procfs::split_proc_path(file)?;
    let name = name.to_str()?;
    let hand_over = || Pinned::at(file).and_then(|file| opening.hand_over(&file));
    let other_process = caller.viewpoint().in_other_process(file);
    let needed = match name {
        "stack" => Some(CapabilitySet::SYS_ADMIN),
        "timerslack_ns" if other_process.is_some() => Some(CapabilitySet::SYS_NICE),
        _ => None,
    };
    if needed.is_some_and(|needed| caller.session.filter.held.contains(needed)) {
        caller.session.refuse(Refusal::new(Act::Read, file.display(), Remedy::NoSandbox));
    }
    let Some((owner, _)) = other_process else {
        return match opening.right() {
            Right::Write => write_own(opening, process, name),
            Right::Read => None,
        };
    };
    if opening.right() == Right::Write {
        return None;
    }
    Some(match name {
        // The kernel checks these when they are opened.
        "fdinfo" | "maps" | "numa_maps" | "smaps" | "smaps_rollup" => hand_over(),
        // It checks these when they are read.
        "io" | "wchan" => hand_over_copy(opening),
        "stat" if harmless::is_ps(caller.thread()) => hand_over_copy(opening),
        _ if name.starts_with("fdinfo/") => hand_over_copy(opening),
        "environ" if harmless::opens_environment_harmlessly(caller.thread(), owner) => {
            Ok(Reply::Resume)
        }
        "auxv" | "environ" | "map_files" | "mem" | "pagemap" | "personality" | "syscall"
        | "timers" => {
            if File::open(file).is_ok() {
                caller.session.refuse(Refusal::new(Act::Read, file.display(), Remedy::NoSandbox));
            }
            Ok(Reply::Resume)
        }
        _ => return None,
    })
}

/// Lets a task write those files of its own `process` that affect nobody else.
fn write_own(opening: &Opening<'_>, process: Pid, name: &str) -> Option<Answer> {
    // A runtime names its threads, a JVM chooses what a core dump would hold, and a debugger sets
    // breakpoints.
    if !matches!(name, "comm" | "coredump_filter" | "mem") {
        return None;
    }
    // The file is pinned first, since a process outside the task could get the id of one that ends.
    let file = Pinned::at(opening.file).ok()?;
    let is_own = opening.caller.session.tree.contains(process) == Some(true)
        && opening.caller.has_no_inner_sandbox();
    is_own.then(|| opening.hand_over(&file))
}

fn hand_over_copy(opening: &Opening<'_>) -> Answer {
    let mut copy = File::from(memfd_create("proc", MFdFlags::MFD_CLOEXEC)?);
    let copying = File::open(opening.file)
        .and_then(|original| io::copy(&mut original.take(MAX_COPY_BYTES), &mut copy))
        .and_then(|_| copy.rewind());
    match copying {
        Ok(()) => {
            opening.caller.return_descriptor(copy.as_fd(), opening.flags & libc::O_CLOEXEC != 0)
        }
        // Let the script make the call itself. It gets the same error, at the same step as without
        // the sandbox.
        Err(_) => Ok(Reply::Resume),
    }
}
