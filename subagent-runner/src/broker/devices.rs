//! `ioctl`, on devices and on file systems.

use std::os::unix::fs::FileTypeExt;

use nix::sys::statfs::{self, fstatfs};
use nix::unistd::AccessFlags;
use rustix::thread::CapabilitySet;

use super::caller::Caller;
use super::{Answer, Reply};
use crate::sandbox::{Act, Refusal, Remedy, Right};
use crate::watch::files;

/// Requests for IDE, SCSI, NVMe and the device mapper, which only root may make.
const PRIVILEGED_GROUPS: [u8; 4] = [0x03, 0x22, b'N', 0xfd];

fn group_of_request(caller: &Caller) -> u8 {
    (caller.word(1) >> 8) as u8
}

/// From ABI 5, Landlock refuses requests to a device unless the task may write that device.
pub fn control(caller: &Caller) -> Answer {
    let session = &caller.session;
    let Ok(device) = caller.pin_descriptor(caller.int(0)) else { return Ok(Reply::Resume) };
    let kind = device.metadata()?.file_type();
    if !kind.is_char_device() && !kind.is_block_device() {
        return Ok(Reply::Resume);
    }
    let path = device.location()?;
    let needs_root = PRIVILEGED_GROUPS.contains(&group_of_request(caller))
        && session.filter.held.contains(CapabilitySet::SYS_ADMIN);
    let is_own_terminal = path.ends_with("ptmx") || session.terminals.contains(&path);
    let needs_rule = session.filter.variant.landlock_abi >= 5
        && !is_own_terminal
        && files::user_can(&path, AccessFlags::F_OK)
        && !session.rules.allows(&path, Right::Write);
    if needs_root {
        session.refuse(Refusal::new(Act::Control, path.display(), Remedy::NoSandbox));
    } else if needs_rule {
        let remedy = session.rules.remedy(&path, Right::Write);
        session.refuse(Refusal::new(Act::Control, path.display(), remedy));
    }
    Ok(Reply::Resume)
}

/// Whether a request that the filter refuses means anything to its file. Programs try those of
/// btrfs and f2fs on any file, and get the filter's error from other file systems too.
pub fn would_be_understood(caller: &Caller) -> bool {
    let Ok(file) = caller.pin_descriptor(caller.int(0)) else { return false };
    let is_on = |kind| fstatfs(file.fd()).is_ok_and(|system| system.filesystem_type() == kind);
    match group_of_request(caller) {
        0x94 => is_on(statfs::BTRFS_SUPER_MAGIC),
        0xf5 => is_on(statfs::F2FS_SUPER_MAGIC),
        b'r' => is_on(statfs::MSDOS_SUPER_MAGIC),
        _ => true,
    }
}
