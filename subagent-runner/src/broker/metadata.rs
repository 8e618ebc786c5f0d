//! Changes of mode, owner, times and length, which are writes: allowed only under writable paths.

use std::os::fd::RawFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Gid, Uid, fchownat, truncate};
use syscalls::Sysno;

use super::caller::{Caller, Pinned};
use super::{Answer, Reply};
use crate::sandbox::Remedy;

enum Change {
    Mode(Mode),
    Owner(Uid, Gid),
    Times([TimeSpec; 2]),
    Length(i64),
}

pub fn change(caller: &Caller, call: Sysno) -> Answer {
    let (file, change) = decode(caller, call)?;
    let (location, session) = (file.location()?, &caller.session);
    // `touch "$LOG"`, with the log turned off.
    if matches!(change, Change::Times(_)) && location == Path::new("/dev/null") {
        return Ok(Reply::Return(0));
    }
    if !session.can_write(&location) && !is_anonymous(&location) {
        let what = format!("to change {}", location.display());
        return Err(session.refuse_minor(what, Remedy::Write(location.into())));
    }
    let handle = file.handle();
    match change {
        Change::Mode(mode) => fchmodat(AT_FDCWD, &handle, mode, FchmodatFlags::FollowSymlink),
        Change::Owner(user, group) => {
            fchownat(file.fd(), "", Some(user), Some(group), AtFlags::AT_EMPTY_PATH)
        }
        Change::Times([accessed, modified]) => {
            utimensat(AT_FDCWD, &handle, &accessed, &modified, UtimensatFlags::FollowSymlink)
        }
        Change::Length(bytes) if bytes > 0 && bytes as u64 > session.max_file => Err(Errno::EFBIG),
        Change::Length(bytes) => truncate(&handle, bytes),
    }
    .map(|()| Reply::Return(0))
    .inspect_err(|&errno| {
        if errno == Errno::EPERM && Uid::effective().is_root() {
            let what = format!("root's power over the owner of {}", location.display());
            session.refuse_minor(what, Remedy::NoSandbox);
        }
    })
}

/// Whether this is a pipe or a socket, which is in no directory and ends with its holders.
fn is_anonymous(location: &Path) -> bool {
    let name = location.as_os_str().as_encoded_bytes();
    name.starts_with(b"pipe:[") || name.starts_with(b"socket:[")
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
