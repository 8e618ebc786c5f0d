//! Calls that name another process. A task may ask whether any process exists, but may act only on
//! its own.

use nix::errno::Errno;
use nix::sys::signal;
use nix::unistd::Pid;

use super::caller::Caller;
use super::{Answer, Reply};
use crate::sandbox::{Act, Refusal, Remedy};
use crate::{procfs, sys};

/// `kill`. The target is a process, a negated process group, or -1 for everybody.
pub fn signal(caller: &Caller, target: i32, number: i32) -> Answer {
    match (target, number) {
        // Signal 0 only tests whether the target exists. For the caller's group and for "every
        // process", the kernel's answer is right.
        (-1..=0, 0) => Ok(Reply::Resume),
        // Landlock would make every other process look dead.
        (_, 0) => probe(target).map(|()| Reply::Return(0)),
        _ => only_own(caller, Act::Signal, target),
    }
}

/// The calls that signal one thread or process, and take no group.
pub fn signal_one(caller: &Caller, target: i32, number: i32) -> Answer {
    match target {
        ..=0 => Err(Errno::EINVAL),
        _ if is_own(caller, target)? => Ok(Reply::Resume),
        _ => signal(caller, target, number),
    }
}

pub fn signal_by_pidfd(caller: &Caller) -> Answer {
    let Some(target) = process_behind_pidfd(caller) else {
        return Err(if is_of_a_process(caller) { Errno::ESRCH } else { Errno::EBADF });
    };
    let number = caller.int(1);
    match signal(caller, target, number)? {
        // Another thread could swap the descriptor now, and only Landlock would stop that.
        Reply::Resume if !caller.session.filter.variant.landlock_confines_signals() => {
            sys::process::send_signal(Pid::from_raw(target), number).map(|()| Reply::Return(0))
        }
        reply => Ok(reply),
    }
}

/// A change of another process's limits or priority, or of who gets a descriptor's signals.
pub fn control(caller: &Caller, target: i32) -> Answer {
    only_own(caller, Act::Control, target)
}

/// `ptrace`, to begin tracing.
pub fn trace(caller: &Caller) -> Answer {
    let tracer = &caller.session.tracer;
    if caller.int(0) == libc::PTRACE_TRACEME as i32 {
        return tracer.yield_to_debugger(caller, caller.thread());
    }
    match caller.int(1) {
        target @ 1.. if is_own(caller, target)? => {
            tracer.yield_to_debugger(caller, Pid::from_raw(target))
        }
        target => inspect(caller, &[target]),
    }
}

/// A look into other processes, which Landlock refuses by itself.
pub fn inspect(caller: &Caller, targets: &[i32]) -> Answer {
    for &target in targets.iter().filter(|&&target| target > 0) {
        // The kernel shows this link to those who may trace the process.
        let user_could = || procfs::executable(Pid::from_raw(target)).is_some();
        if is_own(caller, target) == Ok(false) && user_could() {
            refuse(caller, Act::Control, target);
        }
    }
    Ok(Reply::Resume)
}

pub fn inspect_by_pidfd(caller: &Caller) -> Answer {
    inspect(caller, process_behind_pidfd(caller).as_slice())
}

/// Whether the first argument is a pidfd, or a directory in `/proc`, even if its process has gone.
fn is_of_a_process(caller: &Caller) -> bool {
    let target = std::fs::read_link(caller.link_to(caller.int(0)));
    target.is_ok_and(|target| {
        target.starts_with("/proc") || target.to_string_lossy().contains("pidfd")
    })
}

/// The process of the pidfd in the first argument, if it is alive.
fn process_behind_pidfd(caller: &Caller) -> Option<i32> {
    let information = format!("/proc/{}/fdinfo/{}", caller.thread(), caller.int(0));
    let by_directory = || {
        // A descriptor for `/proc/PID` serves as a pidfd too.
        let path = caller.pin_descriptor(caller.int(0)).ok()?.location().ok()?;
        Some(procfs::split_proc_path(&path)?.0.as_raw())
    };
    let target =
        procfs::proc_value(&information, "Pid:").map(|pid| pid as i32).or_else(by_directory);
    target.filter(|&pid| pid > 0)
}

/// Whether the target exists, and the user could signal it.
fn probe(target: i32) -> nix::Result<()> {
    signal::kill(Pid::from_raw(target), None)
}

/// Whether `target`, a thread or a negated process group, is part of the task.
fn is_own(caller: &Caller, target: i32) -> nix::Result<bool> {
    match target {
        0 => Ok(true),
        -1 => Ok(false),
        // Go's runtime signals its own threads all the time.
        1.. if procfs::are_threads_of_one_process(caller.thread(), Pid::from_raw(target)) => {
            Ok(true)
        }
        1.. => caller.session.tree.contains(Pid::from_raw(target)).ok_or(Errno::ESRCH),
        // The target is a process group. On kernels where only this check protects other processes,
        // the task has its own session. So if one member of the group is in the task, all of them
        // are.
        _ => {
            probe(target)?;
            Ok(caller
                .session
                .tree
                .processes()
                .iter()
                .any(|process| -process.group.as_raw() == target))
        }
    }
}

/// Lets the call go on if its target is part of the task. The target is in a register, where the
/// script cannot change it.
fn only_own(caller: &Caller, act: Act, target: i32) -> Answer {
    if is_own(caller, target)? {
        return Ok(Reply::Resume);
    }
    if target != -1 {
        probe(target)?;
    }
    refuse(caller, act, target);
    Err(Errno::EPERM)
}

fn refuse(caller: &Caller, act: Act, target: i32) {
    let subject = match target {
        -1 => "all processes".to_owned(),
        ..0 => format!("process group {}", target.unsigned_abs()),
        _ => format!("process {target}"),
    };
    caller.session.refuse(Refusal::new(act, subject, Remedy::NoSandbox));
}
