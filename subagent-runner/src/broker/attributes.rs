//! Changes of extended attributes and ACLs, which are writes: allowed only under writable paths.

use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::unistd::AccessFlags;
use rustix::fs::{XattrFlags, removexattr, setxattr};
use rustix::thread::CapabilitySet;
use syscalls::Sysno;

use super::caller::Caller;
use super::{Answer, Reply, errno, metadata};
use crate::sandbox::{Act, Refusal, Remedy};
use crate::watch::files;

/// The kernel's limit on a value; see xattr(7).
const MAX_VALUE_BYTES: u64 = 64 << 10;

pub fn change(caller: &Caller, call: Sysno) -> Answer {
    let file = match call {
        Sysno::fsetxattr | Sysno::fremovexattr => caller.pin_descriptor(caller.int(0))?,
        Sysno::lsetxattr | Sysno::lremovexattr => {
            caller.pin(libc::AT_FDCWD, &caller.path(0)?, false)?
        }
        _ => caller.pin(libc::AT_FDCWD, &caller.path(0)?, true)?,
    };
    let name = caller.path(1)?.into_os_string();
    let needed = match name.as_bytes() {
        b"security.capability" => Some(CapabilitySet::SETFCAP),
        other if other.starts_with(b"trusted.") || other.starts_with(b"security.") => {
            Some(CapabilitySet::SYS_ADMIN)
        }
        _ => None,
    };
    let would_hold_it = needed.is_some_and(|needed| caller.session.filter.held.contains(needed));
    let refuse_privileged = || {
        let location = file.location().unwrap_or_default();
        caller.session.refuse(Refusal::new(Act::Write, location.display(), Remedy::NoSandbox));
    };

    let user_could = || match name.as_bytes() {
        user if user.starts_with(b"user.") => files::user_can(&file.handle(), AccessFlags::W_OK),
        _ if needed.is_some() => would_hold_it,
        _ => file.metadata().is_ok_and(|metadata| files::user_owns(&metadata)),
    };
    let changed = metadata::check_writable(caller, &file, user_could).and_then(|()| match call {
        Sysno::setxattr | Sysno::lsetxattr | Sysno::fsetxattr => {
            if caller.word(3) > MAX_VALUE_BYTES {
                return Err(Errno::E2BIG);
            }
            let value = caller.bytes(2, caller.word(3) as usize)?;
            let flags = XattrFlags::from_bits_retain(caller.word(4) as u32);
            setxattr(file.handle(), &name, &value, flags).map_err(errno)
        }
        _ => removexattr(file.handle(), &name).map_err(errno),
    });
    if changed == Err(Errno::EPERM) && would_hold_it {
        refuse_privileged();
    }
    changed.map(|()| Reply::Return(0))
}
