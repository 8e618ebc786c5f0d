//! Calls that name another process: true answers to questions, and no power over it.

use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::readlink;
use nix::sys::signal;
use nix::unistd::{Pid, getpid};

use super::caller::Caller;
use super::{Answer, Reply};
use crate::sandbox::Remedy;
use crate::tree;

pub fn kill(caller: &Caller) -> Answer {
    match (caller.int(0), caller.int(1)) {
        // Signal 0 is never delivered. For the caller's group or for everybody, its own view is true.
        (-1..=0, 0) => Ok(Reply::Resume),
        (target, 0) => signal::kill(Pid::from_raw(target), None).map(|()| Reply::Return(0)),
        (target, _) => only_own(caller, target),
    }
}

/// Lets the call go on if `target`, a thread or a negated process group, is part of the task.
/// The target is in a register, where the script cannot change it.
pub fn only_own(caller: &Caller, target: i32) -> Answer {
    let is_own = match target {
        0 => true,
        -1 => false,
        1.. => tree::is_of_task(Pid::from_raw(target)).ok_or(Errno::ESRCH)?,
        // The task has a session to itself, so a group with one member in it has no others.
        _ => {
            signal::kill(Pid::from_raw(target), None)?;
            tree::task_processes(drop).iter().any(|process| -process.group.as_raw() == target)
        }
    };
    if is_own {
        Ok(Reply::Resume)
    } else {
        Err(caller.session.refuse_minor(format!("to act on process {target}"), Remedy::NoSandbox))
    }
}

/// Landlock hides where the links of other processes in `/proc` lead, and `ss -p` and `pidof`
/// would silently leave those processes out. These are names, which the sandbox does not hide.
pub fn read_link(caller: &Caller, directory: RawFd, path_index: usize) -> Answer {
    let Ok(mut path) = caller.path(path_index) else { return Ok(Reply::Resume) };
    if path.is_relative() && may_end_in_process_link(&path) {
        path = Path::new(&readlink(&caller.link_to(directory)).unwrap_or_default()).join(path);
    }
    let Some(process) = owner_of_link(&path) else { return Ok(Reply::Resume) };
    // The broker can read its own process's links even where the caller's user could not.
    if process == getpid() {
        return Ok(Reply::Resume);
    }
    let capacity = usize::try_from(caller.int(path_index + 2)).ok().filter(|&bytes| bytes > 0);
    let target = readlink(&path)?;
    // lsof goes on to `stat` each link, which Landlock refuses and which is too common to trap.
    if tree::read_proc(&format!("/proc/{}/comm", caller.thread())).is_some_and(|n| n == b"lsof\n")
        && tree::is_of_task(process) == Some(false)
    {
        caller.session.refuse("lsof a look at other processes' files", Remedy::NoSandbox);
    }
    let length = target.len().min(capacity.ok_or(Errno::EINVAL)?);
    let written = caller.write(path_index + 1, &target.as_bytes()[..length])?;
    Ok(Reply::Return(written as i64))
}

fn may_end_in_process_link(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str());
    name.is_some_and(|name| matches!(name, "exe" | "cwd" | "root") || name.parse::<u32>().is_ok())
}

/// The PID of `/proc/PID/exe`, `cwd`, `root` or `fd/N`.
fn owner_of_link(path: &Path) -> Option<Pid> {
    let parts: Option<Vec<&str>> =
        path.strip_prefix("/proc").ok()?.iter().map(|p| p.to_str()).collect();
    match *parts? {
        [pid, "exe" | "cwd" | "root"] => pid.parse().ok(),
        [pid, "fd", fd] if fd.parse::<u32>().is_ok() => pid.parse().ok(),
        _ => None,
    }
    .map(Pid::from_raw)
}
