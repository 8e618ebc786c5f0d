//! Calls that make, remove, link and rename the entries of directories.

use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::unistd::linkat;
use rustix::fs::{CWD, RenameFlags, StatxFlags, renameat_with, statx};
use rustix::thread::CapabilitySet;

use super::caller::{Caller, PathArgument, Pinned};
use super::{Answer, Reply, errno};
use crate::sandbox::{Act, Refusal, Remedy, Right};
use crate::watch::resolve::{LastLink, Resolved};
use crate::watch::{files, harmless};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    File,
    Directory,
}

impl Removal {
    /// For `unlinkat`.
    pub fn by_flags(flags: i32) -> Self {
        if flags & libc::AT_REMOVEDIR == 0 { Self::File } else { Self::Directory }
    }
}

/// Notes that the task is about to make or remove the canonical name `entry`.
fn note_change(caller: &Caller, entry: &Path) {
    match files::refusal_to_change_entry(&caller.session.rules, entry) {
        Some(_) if harmless::changes_entry_harmlessly(caller.thread(), entry) => {}
        Some(refusal) => drop(caller.session.refuse(refusal)),
        None => caller.session.note_touched(entry),
    }
}

pub fn note_creation(caller: &Caller, entry: &Path) {
    if harmless::is_bytecode_cache(entry) {
        caller.session.note_touched(entry);
    } else {
        note_change(caller, entry);
    }
}

pub fn create(caller: &Caller, argument: PathArgument) -> Answer {
    if let Resolved::Missing(entry) = caller.locate(argument, LastLink::Keep) {
        note_creation(caller, &entry);
    }
    Ok(Reply::Resume)
}

pub fn create_node(caller: &Caller, argument: PathArgument, mode: i32) -> Answer {
    if !matches!(mode as u32 & libc::S_IFMT, libc::S_IFCHR | libc::S_IFBLK) {
        return create(caller, argument);
    }
    // No grant allows a device to be made.
    if let Resolved::Missing(entry) = caller.locate(argument, LastLink::Keep)
        && caller.session.filter.held.contains(CapabilitySet::MKNOD)
    {
        caller.session.refuse(Refusal::new(Act::Write, entry.display(), Remedy::NoSandbox));
    }
    Ok(Reply::Resume)
}

pub fn remove(caller: &Caller, argument: PathArgument, removal: Removal) -> Answer {
    let Resolved::File(entry, metadata) = caller.locate(argument, LastLink::Keep) else {
        return Ok(Reply::Resume);
    };
    // The kernel asks Landlock before it notices a wrong file type or a directory that is not
    // empty. The script would get EACCES and not the true error, so the broker returns that error
    // itself.
    let is_allowed =
        || entry.parent().is_some_and(|at| caller.session.rules.allows(at, Right::Write));
    let has_entries = || entry.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    let failure = match (removal, metadata.is_dir()) {
        (Removal::File, true) => Some(Errno::EISDIR),
        (Removal::Directory, false) => Some(Errno::ENOTDIR),
        (Removal::Directory, true) if has_entries() => Some(Errno::ENOTEMPTY),
        _ => None,
    };
    match failure {
        Some(errno) if !is_allowed() && files::user_can_change_entry(&entry) => return Err(errno),
        Some(_) => {}
        None => {
            caller.session.note_for_max_file(|files| files.add_removed(&entry, metadata.len()));
            note_change(caller, &entry);
        }
    }
    Ok(Reply::Resume)
}

pub fn link(caller: &Caller, from: PathArgument, to: PathArgument, flags: i32) -> Answer {
    let last_link =
        if flags & libc::AT_SYMLINK_FOLLOW == 0 { LastLink::Keep } else { LastLink::Follow };
    let Resolved::Missing(entry) = caller.locate(to, LastLink::Keep) else {
        return Ok(Reply::Resume);
    };
    let source = match caller.locate(from, last_link) {
        Resolved::File(source, metadata) if !metadata.is_dir() => source,
        // A file that was opened with O_TMPFILE has no name until now.
        _ => {
            caller.session.note_touched(&entry);
            return Ok(Reply::Resume);
        }
    };
    if !are_on_one_mount(&source, &entry) {
        return Ok(Reply::Resume);
    }
    note_change(caller, &entry);
    // A link in another directory could give the file new rights, so Landlock checks the old one.
    let rules = &caller.session.rules;
    if let Some(directory) = source.parent().filter(|&directory| entry.parent() != Some(directory))
        && !rules.allows(directory, Right::Write)
        && files::user_can_change_entry(&entry)
    {
        let remedy = rules.remedy(directory, Right::Write);
        caller.session.refuse(Refusal::new(Act::Write, source.display(), remedy));
    }
    move_on_abi_1(caller, &source, &entry, |from, old, to, new| {
        linkat(from.fd(), old, to.fd(), new, AtFlags::empty())
    })
}

pub fn rename(caller: &Caller, from: PathArgument, to: PathArgument, flags: u32) -> Answer {
    let flags = RenameFlags::from_bits_retain(flags);
    let Resolved::File(source, _) = caller.locate(from, LastLink::Keep) else {
        return Ok(Reply::Resume);
    };
    let entry = match caller.locate(to, LastLink::Keep) {
        Resolved::Missing(entry) if !flags.contains(RenameFlags::EXCHANGE) => entry,
        Resolved::File(entry, _) if !flags.contains(RenameFlags::NOREPLACE) => entry,
        _ => return Ok(Reply::Resume),
    };
    let could_work = are_on_one_mount(&source, &entry)
        && files::user_can_change_entry(&source)
        && files::user_can_change_entry(&entry);
    if !could_work || flags.contains(RenameFlags::WHITEOUT) {
        return Ok(Reply::Resume);
    }
    note_change(caller, &source);
    note_change(caller, &entry);
    move_on_abi_1(caller, &source, &entry, |from, old, to, new| {
        // nix has `renameat2` only with glibc.
        renameat_with(from.fd(), old, to.fd(), new, flags).map_err(errno)
    })
}

/// Between two mounts a link or a rename fails for everybody, and `mv` then copies.
fn are_on_one_mount(source: &Path, entry: &Path) -> bool {
    let mount_of = |name: &Path| {
        let flags = rustix::fs::AtFlags::empty();
        let status = statx(CWD, name.parent()?, flags, StatxFlags::MNT_ID).ok()?;
        Some(status.stx_mnt_id)
    };
    mount_of(source) == mount_of(entry)
}

/// Landlock's first ABI refuses every link or rename between two directories. Where the task may
/// write both, the broker makes the call for it.
fn move_on_abi_1(
    caller: &Caller,
    source: &Path,
    entry: &Path,
    call: impl FnOnce(&Pinned, &Path, &Pinned, &Path) -> nix::Result<()>,
) -> Answer {
    let session = &caller.session;
    let (Some(from), Some(old), Some(to), Some(new)) =
        (source.parent(), source.file_name(), entry.parent(), entry.file_name())
    else {
        return Ok(Reply::Resume);
    };
    let is_needed = session.filter.variant.landlock_abi == 1
        && from != to
        && session.rules.grants(from, Right::Write)
        && session.rules.grants(to, Right::Write)
        && caller.has_no_inner_sandbox();
    if !is_needed {
        return Ok(Reply::Resume);
    }
    call(&Pinned::at(from)?, old.as_ref(), &Pinned::at(to)?, new.as_ref())?;
    Ok(Reply::Return(0))
}
