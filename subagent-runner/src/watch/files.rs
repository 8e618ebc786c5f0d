//! Whether the sandbox is the reason why a call on a file fails.
//!
//! It is the reason only if the rules refuse the call, and the user could otherwise have made it.
//! The calling thread must have the task's own rights over files. All paths are canonical.

use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat, geteuid, gettid};
use rustix::thread::CapabilitySet;

use super::resolve::{LastLink, Resolved, Viewpoint};
use super::wider_remedy;
use crate::sandbox::{Act, PathRules, Refusal, Remedy, Right, capabilities};

/// Whether modes, ACLs and mount options let the user do this. Landlock has no say in the answer.
pub fn user_can(path: &Path, wanted: AccessFlags) -> bool {
    faccessat(AT_FDCWD, path, wanted, AtFlags::AT_EACCESS).is_ok()
}

/// Whether the user may do what only a file's owner may.
pub fn user_owns(metadata: &Metadata) -> bool {
    metadata.uid() == geteuid().as_raw()
        || capabilities::held().is_ok_and(|held| held.contains(CapabilitySet::FOWNER))
}

/// A refusal of this right on `file`, whose remedy is to grant that file.
pub fn refusal_of(rules: &PathRules, file: &Path, right: Right) -> Refusal {
    let act = if right == Right::Write { Act::Write } else { Act::Read };
    Refusal::new(act, file.display(), rules.remedy(file, right))
}

/// The refusal, if there is one, to open an existing file. `wanted` has `R_OK`, `W_OK` or both.
pub fn refusal_to_open(
    rules: &PathRules,
    file: &Path,
    metadata: &Metadata,
    wanted: AccessFlags,
) -> Option<Refusal> {
    let kind = metadata.file_type();
    // Any directory may be listed. A link or a socket cannot be opened even without the sandbox.
    if kind.is_dir() || kind.is_symlink() || kind.is_socket() {
        return None;
    }
    let right = if wanted.contains(AccessFlags::W_OK) { Right::Write } else { Right::Read };
    // Reading a named pipe takes the data from whoever it was meant for, so it needs a grant.
    let is_allowed = rules.allows(file, right) && (!kind.is_fifo() || rules.names(file));
    if is_allowed || !user_can(file, wanted) {
        return None;
    }
    let mut refusal = refusal_of(rules, file, right);
    if kind.is_file() {
        refusal.remedy = wider_remedy::remedy(rules, file, right);
    }
    Some(refusal)
}

pub(super) fn is_kernel_file(path: &Path) -> bool {
    path.starts_with("/proc") || path.starts_with("/sys")
}

/// The refusal, if there is one, to make or remove the name `entry`, which changes its directory.
pub fn refusal_to_change_entry(rules: &PathRules, entry: &Path) -> Option<Refusal> {
    let directory = entry.parent()?;
    let is_refused = !rules.allows(directory, Right::Write) && user_can_change_entry(entry);
    is_refused
        .then(|| Refusal::new(Act::Write, entry.display(), rules.remedy(directory, Right::Write)))
}

/// Whether the user may make or remove the name `entry`.
pub fn user_can_change_entry(entry: &Path) -> bool {
    let Some(directory) = entry.parent() else { return false };
    // In a sticky directory such as `/tmp`, only an owner may remove a file.
    let is_protected = || match (directory.metadata(), entry.symlink_metadata()) {
        (Ok(directory), Ok(entry)) => {
            directory.mode() & libc::S_ISVTX != 0 && !user_owns(&directory) && !user_owns(&entry)
        }
        _ => false,
    };
    // In `/proc` and `/sys`, `access` says that root may write a directory, but creating an entry
    // fails anyway.
    let is_kernel_directory = is_kernel_file(directory) && !directory.starts_with("/sys/fs");
    user_can(directory, AccessFlags::W_OK | AccessFlags::X_OK)
        && !is_kernel_directory
        && !is_protected()
}

/// For a process that is itself under `rules`, and has just been denied permission to read or
/// write `path`: the refusal, if the sandbox was the reason. To write a file that is missing is to
/// make it, with any missing directories.
pub fn refusal_to_this_process(rules: &PathRules, path: &Path, right: Right) -> Option<Refusal> {
    let viewpoint = Viewpoint { thread: gettid(), task: None };
    let wanted = if right == Right::Write { AccessFlags::W_OK } else { AccessFlags::R_OK };
    let mut candidates =
        path.ancestors().map(|path| viewpoint.resolve(libc::AT_FDCWD, path, LastLink::Follow));
    let of_other_process =
        |file: &Path| Refusal { remedy: Remedy::NoSandbox, ..refusal_of(rules, file, right) };
    match candidates.find(|resolved| !matches!(resolved, Resolved::Nowhere))? {
        Resolved::File(file, _) if viewpoint.in_other_process(&file).is_some() => {
            user_can(&file, wanted).then(|| of_other_process(&file))
        }
        Resolved::File(file, metadata) => refusal_to_open(rules, &file, &metadata, wanted),
        Resolved::Missing(entry) if right == Right::Write => refusal_to_change_entry(rules, &entry),
        Resolved::BehindOtherProcess(file) => Some(of_other_process(&file)),
        Resolved::Missing(_) | Resolved::Nowhere | Resolved::Unknown => None,
    }
}
