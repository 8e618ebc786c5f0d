//! Extended attributes and ACLs. A change is a write, and is allowed only under writable paths.

use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::unistd::AccessFlags;
use rustix::fs::{XattrFlags, listxattr_query, removexattr, setxattr};
use rustix::thread::CapabilitySet;
use syscalls::Sysno;

use super::caller::Caller;
use super::{Answer, Reply, errno, metadata};
use crate::sandbox::{Act, Refusal, Remedy, capabilities};
use crate::watch::files;

/// The kernel's limit on a value; see xattr(7).
const MAX_VALUE_BYTES: u64 = 64 << 10;

/// Notes a look at the `trusted.*` attributes of a file that has some. Without `CAP_SYS_ADMIN`,
/// the kernel answers as if there were none.
pub fn note_if_hidden(caller: &Caller, call: Sysno) -> Answer {
    let is_trusted = |name: &[u8]| name.starts_with(b"trusted.");
    let asks_for_one = matches!(call, Sysno::getxattr | Sysno::lgetxattr);
    if asks_for_one && !caller.path(1).is_ok_and(|name| is_trusted(name.as_os_str().as_bytes())) {
        return Ok(Reply::Resume);
    }
    let follows_link = matches!(call, Sysno::getxattr | Sysno::listxattr);
    let file = match call {
        Sysno::flistxattr => caller.pin_descriptor(caller.int(0)),
        _ => caller.path(0).and_then(|path| caller.pin(libc::AT_FDCWD, &path, follows_link)),
    };
    let Ok(file) = file else { return Ok(Reply::Resume) };
    let size_of_names = || listxattr_query(file.handle()).unwrap_or(0);
    if capabilities::with_admin(size_of_names).is_ok_and(|all| all > size_of_names()) {
        let location = file.location().unwrap_or_default();
        let subject = format!("the trusted attributes of {}", location.display());
        caller.session.refuse(Refusal::new(Act::Use, subject, Remedy::NoSandbox));
    }
    Ok(Reply::Resume)
}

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
