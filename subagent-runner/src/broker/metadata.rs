//! Changes of mode, owner, times and length, which are writes: allowed only under writable paths.

use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, utimensat};
use nix::sys::statvfs::{FsFlags, fstatvfs};
use nix::sys::time::TimeSpec;
use nix::unistd::{AccessFlags, Gid, Uid, fchownat, getegid, getgroups, truncate};
use rustix::thread::CapabilitySet;
use syscalls::Sysno;

use super::caller::{Caller, Pinned};
use super::{Answer, Reply};
use crate::sandbox::{Refusal, Remedy, Right, is_standard_device};
use crate::watch::files;

enum Change {
    Mode(Mode),
    Owner(Uid, Gid),
    Times([TimeSpec; 2]),
    Length(i64),
}

pub fn change(caller: &Caller, call: Sysno) -> Answer {
    let (file, change) = decode(caller, call)?;
    // Scripts run `touch "$LOG"` even when they have turned the log off with `LOG=/dev/null`.
    if matches!(change, Change::Times(_)) && file.location()? == Path::new("/dev/null") {
        return Ok(Reply::Return(0));
    }
    check_writable(caller, &file, || user_could(caller, &file, &change))?;
    let max_file = caller.session.limits.max_file.unwrap_or(u64::MAX);
    let handle = file.handle();
    match change {
        Change::Mode(mode) => fchmodat(AT_FDCWD, &handle, mode, FchmodatFlags::FollowSymlink),
        Change::Owner(user, group) => {
            fchownat(file.fd(), "", Some(user), Some(group), AtFlags::AT_EMPTY_PATH)
        }
        Change::Times([accessed, modified]) => {
            utimensat(AT_FDCWD, &handle, &accessed, &modified, UtimensatFlags::FollowSymlink)
        }
        Change::Length(bytes) if bytes > 0 && bytes as u64 > max_file => Err(Errno::EFBIG),
        Change::Length(bytes) => truncate(&handle, bytes),
    }
    .map(|()| Reply::Return(0))
}

/// Fails unless the task may change the file. That is a refusal only if the user could have.
pub fn check_writable(
    caller: &Caller,
    file: &Pinned,
    user_could: impl FnOnce() -> bool,
) -> nix::Result<()> {
    let session = &caller.session;
    let location = file.location()?;
    // A pipe, a socket or a `memfd` is in no directory, and ends with its holders.
    let is_memfd = location.as_os_str().as_encoded_bytes().starts_with(b"/memfd:")
        && file.metadata()?.nlink() == 0;
    let is_anonymous = location.is_relative() || is_memfd;
    // The standard devices have a rule to write them, but belong to the machine.
    let is_granted =
        session.rules.grants(&location, Right::Write) && !is_standard_device(&location);
    if is_granted || is_anonymous || session.terminals.contains(&location) {
        session.note_touched(&location);
        return Ok(());
    }
    if fstatvfs(file.fd()).is_ok_and(|mount| mount.flags().contains(FsFlags::ST_RDONLY)) {
        return Err(Errno::EROFS);
    }
    if user_could() {
        let refusal = files::refusal_of(&session.rules, &location, Right::Write);
        let remedy = if is_standard_device(&location) { Remedy::NoSandbox } else { refusal.remedy };
        session.refuse(Refusal { remedy, ..refusal });
    }
    Err(Errno::EPERM)
}

/// Whether the change would be allowed without the sandbox; see chown(2) and utimensat(2).
fn user_could(caller: &Caller, file: &Pinned, change: &Change) -> bool {
    let Ok(metadata) = file.metadata() else { return false };
    let may_write = || files::user_can(&file.handle(), AccessFlags::W_OK);
    match change {
        Change::Times(times) if *times == [TimeSpec::UTIME_NOW; 2] => {
            files::user_owns(&metadata) || may_write()
        }
        Change::Mode(_) | Change::Times(_) => files::user_owns(&metadata),
        Change::Length(_) => metadata.is_file() && may_write(),
        Change::Owner(..) if caller.session.filter.held.contains(CapabilitySet::CHOWN) => true,
        Change::Owner(user, group) => {
            // An id of -1 stays as it is.
            let keeps_user = [u32::MAX, metadata.uid()].contains(&user.as_raw());
            let is_own_group = [u32::MAX, metadata.gid(), getegid().as_raw()]
                .contains(&group.as_raw())
                || getgroups().is_ok_and(|groups| groups.contains(group));
            files::user_owns(&metadata) && keeps_user && is_own_group
        }
    }
}

fn decode(caller: &Caller, call: Sysno) -> nix::Result<(Pinned, Change)> {
    let mode = |index| Change::Mode(Mode::from_bits_truncate(caller.word(index) as u32));
    let id = |index| caller.word(index) as u32;
    let owner = |index| Change::Owner(Uid::from_raw(id(index)), Gid::from_raw(id(index + 1)));
    let by_descriptor = || caller.pin_descriptor(caller.int(0));
    let by_path = |flags| locate(caller, libc::AT_FDCWD, 0, flags);
    let relative = |flags| locate(caller, caller.int(0), 1, flags);
    let relative_or_itself =
        |flags| if caller.word(1) == 0 { by_descriptor() } else { relative(flags) };
    Ok(match call {
        Sysno::fchmod => (by_descriptor()?, mode(1)),
        Sysno::fchmodat => (relative(0)?, mode(2)),
        Sysno::fchmodat2 => (relative(caller.int(3))?, mode(2)),
        Sysno::fchown => (by_descriptor()?, owner(1)),
        Sysno::fchownat => (relative(caller.int(4))?, owner(2)),
        Sysno::utimensat => (relative_or_itself(caller.int(3))?, times(caller, 2, Some(1))?),
        Sysno::truncate => (by_path(0)?, Change::Length(caller.word(1) as i64)),
        #[cfg(target_arch = "x86_64")]
        Sysno::chmod => (by_path(0)?, mode(1)),
        #[cfg(target_arch = "x86_64")]
        Sysno::chown => (by_path(0)?, owner(1)),
        #[cfg(target_arch = "x86_64")]
        Sysno::lchown => (by_path(libc::AT_SYMLINK_NOFOLLOW)?, owner(1)),
        #[cfg(target_arch = "x86_64")]
        Sysno::utime => (by_path(0)?, times(caller, 1, None)?),
        #[cfg(target_arch = "x86_64")]
        Sysno::utimes => (by_path(0)?, times(caller, 1, Some(1000))?),
        #[cfg(target_arch = "x86_64")]
        Sysno::futimesat => (relative_or_itself(0)?, times(caller, 2, Some(1000))?),
        _ => return Err(Errno::ENOSYS),
    })
}

fn locate(caller: &Caller, directory: RawFd, path: usize, flags: i32) -> nix::Result<Pinned> {
    let path = caller.path(path)?;
    if path.as_os_str().is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
        caller.pin_descriptor(directory)
    } else {
        caller.pin(directory, &path, flags & libc::AT_SYMLINK_NOFOLLOW == 0)
    }
}

/// Reads two times: each is seconds and, if it has one, a fraction in units of so many nanoseconds.
fn times(caller: &Caller, index: usize, fraction_unit: Option<i64>) -> nix::Result<Change> {
    if caller.word(index) == 0 {
        return Ok(Change::Times([TimeSpec::UTIME_NOW; 2]));
    }
    let words_each = 1 + usize::from(fraction_unit.is_some());
    let bytes = caller.bytes(index, 2 * words_each * size_of::<i64>())?;
    let words: Vec<i64> =
        bytes.as_chunks().0.iter().map(|word| i64::from_ne_bytes(*word)).collect();
    Ok(Change::Times([0, words_each].map(|at| {
        TimeSpec::new(words[at], fraction_unit.map_or(0, |unit| words[at + 1].saturating_mul(unit)))
    })))
}
