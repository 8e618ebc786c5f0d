//! Noting what fails because the task has fewer privileges than its user.
//!
//! The kernel refuses these calls by itself. The broker only works out that it will, and that it
//! would not have without the sandbox.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, getegid, geteuid, getgid, getgroups, getuid};
use rustix::process::getpriority_process;
use rustix::thread::CapabilitySet;
use syscalls::Sysno;

use super::caller::Caller;
use super::open::Opening;
use super::{Answer, Reply};
use crate::sandbox::{Act, Refusal, Remedy};
use crate::watch::{files, harmless};
use crate::{procfs, sys};

/// Without the capability, these cannot be opened, or show zeroes in place of addresses.
const PRIVILEGED_FILES: [(&str, CapabilitySet); 8] = [
    ("/dev/kmsg", CapabilitySet::SYSLOG),
    ("/dev/mem", CapabilitySet::SYS_RAWIO),
    ("/dev/port", CapabilitySet::SYS_RAWIO),
    ("/proc/iomem", CapabilitySet::SYS_ADMIN),
    ("/proc/ioports", CapabilitySet::SYS_ADMIN),
    ("/proc/kallsyms", CapabilitySet::SYSLOG),
    ("/proc/kcore", CapabilitySet::SYS_RAWIO),
    ("/proc/kmsg", CapabilitySet::SYSLOG),
];

pub fn note_if_needed(caller: &Caller, call: Sysno) -> Answer {
    let held = caller.session.filter.held;
    if needed_capability(caller, call).is_some_and(|needed| held.contains(needed)) {
        caller.session.refuse(Refusal::new(Act::Call, call, Remedy::NoSandbox));
    }
    Ok(Reply::Resume)
}

/// The capability without which this call fails, given its arguments.
fn needed_capability(caller: &Caller, call: Sysno) -> Option<CapabilitySet> {
    const IOPRIO_CLASS_REAL_TIME: i32 = 1;
    // An id of -1 stays as it is. A task cannot change its ids, so they are the broker's.
    let names_other_id = |count: usize, own: [u32; 2]| {
        (0..count)
            .map(|index| caller.word(index) as u32)
            .any(|id| id != u32::MAX && !own.contains(&id))
    };
    let other_user = |count| names_other_id(count, [getuid().as_raw(), geteuid().as_raw()]);
    let other_group = |count| names_other_id(count, [getgid().as_raw(), getegid().as_raw()]);
    let is_real_time = |policy: i32| {
        matches!(
            policy & !libc::SCHED_RESET_ON_FORK,
            libc::SCHED_FIFO | libc::SCHED_RR | libc::SCHED_DEADLINE
        )
    };
    let first_int = |address| caller.value(address).ok().map(i32::from_ne_bytes);
    let sets_clock = |address| {
        first_int(address)
            .is_some_and(|modes| ![0, libc::ADJ_OFFSET_SS_READ].contains(&(modes as u32)))
    };
    let (capability, is_needed) = match call {
        Sysno::setuid | Sysno::setfsuid => (CapabilitySet::SETUID, other_user(1)),
        Sysno::setreuid => (CapabilitySet::SETUID, other_user(2)),
        Sysno::setresuid => (CapabilitySet::SETUID, other_user(3)),
        Sysno::setgid | Sysno::setfsgid => (CapabilitySet::SETGID, other_group(1)),
        Sysno::setregid => (CapabilitySet::SETGID, other_group(2)),
        Sysno::setresgid => (CapabilitySet::SETGID, other_group(3)),
        Sysno::setgroups => (CapabilitySet::SETGID, true),
        Sysno::prctl => (CapabilitySet::SETPCAP, true),
        Sysno::quotactl | Sysno::quotactl_fd => (CapabilitySet::SYS_ADMIN, true),
        Sysno::syslog => (CapabilitySet::SYSLOG, !may_ask_kernel_log(caller.int(0))),
        Sysno::adjtimex => (CapabilitySet::SYS_TIME, sets_clock(caller.word(0))),
        Sysno::clock_adjtime => (CapabilitySet::SYS_TIME, sets_clock(caller.word(1))),
        Sysno::setrlimit => (CapabilitySet::SYS_RESOURCE, raises_hard_limit(caller, 0, 0)),
        Sysno::prlimit64 => {
            (CapabilitySet::SYS_RESOURCE, raises_hard_limit(caller, caller.int(0), 1))
        }
        Sysno::setpriority => {
            let target =
                rustix::process::Pid::from_raw(caller.target_or_self(caller.int(1)).as_raw());
            (
                CapabilitySet::SYS_NICE,
                getpriority_process(target).is_ok_and(|now| caller.int(2) < now),
            )
        }
        Sysno::ioprio_set => {
            (CapabilitySet::SYS_NICE, caller.int(2) >> 13 == IOPRIO_CLASS_REAL_TIME)
        }
        Sysno::sched_setscheduler => (CapabilitySet::SYS_NICE, is_real_time(caller.int(1))),
        // The policy is the second field of `struct sched_attr`.
        Sysno::sched_setattr => (
            CapabilitySet::SYS_NICE,
            first_int(caller.word(1).wrapping_add(4)).is_some_and(is_real_time),
        ),
        _ => return None,
    };
    is_needed.then_some(capability)
}

/// The resource is in argument `index`, and a pointer to its soft and hard limits is in the next.
fn raises_hard_limit(caller: &Caller, target: i32, index: usize) -> bool {
    let wanted = caller.value(caller.word(index + 1).wrapping_add(8)).map(u64::from_ne_bytes);
    let now = sys::process::hard_limit_of(caller.target_or_self(target), caller.word(index) as u32);
    matches!((wanted, now), (Ok(wanted), Ok(now)) if wanted > now)
}

/// Whether anybody may give this command to syslog(2).
fn may_ask_kernel_log(command: i32) -> bool {
    const READ_ALL: i32 = 3;
    const SIZE_OF_BUFFER: i32 = 10;
    matches!(command, READ_ALL | SIZE_OF_BUFFER)
        && procfs::proc_value("/proc/sys/kernel/dmesg_restrict", "") == Some(0)
}

/// `None` if the file needs no capability that the sandbox has taken.
pub fn open(opening: &Opening<'_>) -> Option<Answer> {
    let Opening { caller, file, .. } = opening;
    let (_, needed) = PRIVILEGED_FILES.iter().find(|(path, _)| file.as_os_str() == *path)?;
    if !caller.session.filter.held.contains(*needed) {
        return None;
    }
    let refusal = files::refusal_of(&caller.session.rules, file, opening.right());
    caller.session.refuse(Refusal { remedy: Remedy::NoSandbox, ..refusal });
    Some(Ok(Reply::Resume))
}

/// A setuid or setgid program such as `sudo` or `crontab` runs, but with the task's own ids.
pub fn note_if_setuid(caller: &Caller, program: &Path, metadata: &Metadata) {
    let gains_user = metadata.mode() & libc::S_ISUID != 0 && metadata.uid() != geteuid().as_raw();
    let gains_group = || {
        metadata.mode() & libc::S_ISGID != 0
            && !caller.session.filter.held.contains(CapabilitySet::DAC_OVERRIDE)
            && metadata.gid() != getegid().as_raw()
            && !getgroups().is_ok_and(|groups| groups.contains(&metadata.gid().into()))
    };
    if (gains_user || gains_group())
        && would_gain_privileges(program)
        && !harmless::works_without_its_privileges(program)
    {
        let subject = format!("the privileges of {}", program.display());
        caller.session.refuse(Refusal::new(Act::Use, subject, Remedy::NoSandbox));
    }
}

/// Whether the caller would hold a capability without the sandbox: as root does, or from its
/// program's file, as `ping` does.
pub fn would_hold(caller: &Caller, capability: CapabilitySet) -> bool {
    let is_given_by = |program: &Path| {
        // A `struct vfs_cap_data`: a version, and then the first 32 permitted capabilities.
        let mut data = [0u8; 24];
        let found = rustix::fs::getxattr(program, "security.capability", &mut data);
        let permitted = u32::from_le_bytes([data[4], data[5], data[6], data[7]]);
        found.is_ok()
            && u64::from(permitted) & capability.bits() != 0
            && would_gain_privileges(program)
    };
    caller.session.filter.held.contains(capability)
        || procfs::executable(caller.thread()).is_some_and(|program| is_given_by(&program))
}

/// Whether the kernel would honour a program's setuid bit or capabilities without the sandbox.
fn would_gain_privileges(program: &Path) -> bool {
    nix::sys::prctl::get_no_new_privs() == Ok(false)
        && statvfs(program).is_ok_and(|mount| !mount.flags().contains(FsFlags::ST_NOSUID))
        && files::user_can(program, AccessFlags::X_OK)
}
