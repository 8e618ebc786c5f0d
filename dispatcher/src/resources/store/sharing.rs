//! Whether other machines may be using the state directory too, as they do a home on NFS.
//!
//! SQLite's write-ahead log keeps its index in shared memory, which two machines cannot share. Its
//! rollback journal needs only file locks, so that is used there, if the locks reach the server.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail};
use nix::sys::stat::{major, minor};
use nix::sys::statfs::statfs;

/// The types that `statfs` gives for NFS, CIFS, SMB2, Ceph, AFS (two), 9P, Lustre, GPFS, BeeGFS,
/// GFS2, OCFS2, and FUSE, behind which may be sshfs or GlusterFS.
const NETWORK_TYPES: [u32; 13] = [
    0x6969,
    0xFF53_4D42,
    0xFE53_4D42,
    0x00C3_6400,
    0x5346_414F,
    0x6B41_4653,
    0x0102_1997,
    0x0BD0_0BD0,
    0x4750_4653,
    0x1983_0326,
    0x0116_1970,
    0x7461_636F,
    0x6573_5546,
];

/// Mount options and types with which each machine has locks of its own.
const LOCAL_LOCKS: [&str; 8] = [
    "nolock",
    "local_lock=all",
    "local_lock=flock",
    "local_lock=posix",
    "nobrl",
    "localflock",
    "localflocks",
    "fuse.sshfs",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    ThisMachine,
    Network,
}

impl Sharing {
    /// It fails for a directory in which no state would be safe.
    pub fn of(directory: &Path) -> Result<Self> {
        if !NETWORK_TYPES.contains(&(statfs(directory)?.filesystem_type().0 as u32)) {
            return Ok(Self::ThisMachine);
        }
        let device = directory.metadata()?.dev();
        let mounts = fs::read("/proc/self/mountinfo")?;
        let device = format!("{}:{}", major(device), minor(device));
        if let Some(cause) = cause_of_local_locks(&String::from_utf8_lossy(&mounts), &device) {
            bail!(
                "it is on a network file system whose locks other machines cannot see ({cause}); \
                 set DISPATCHER_STATE_DIR to a local directory, and move any state there"
            );
        }
        Ok(Self::Network)
    }
}

fn cause_of_local_locks<'a>(mountinfo: &'a str, device: &str) -> Option<&'a str> {
    let mount = mountinfo.lines().find(|line| line.split(' ').nth(2) == Some(device))?;
    let (_, type_and_options) = mount.split_once(" - ")?;
    type_and_options.split([' ', ',']).find(|word| LOCAL_LOCKS.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_refused_only_for_its_own_options() {
        let mounts = "\
            40 1 0:50 / /home rw shared:1 - nfs4 srv:/home rw,vers=4.2,local_lock=none\n\
            41 1 0:51 / /old rw - nfs srv:/old rw,vers=3,nolock,local_lock=all\n\
            42 1 0:52 / /nolock rw - lustre srv:/fs rw,flock\n\
            43 1 0:53 / /far rw - fuse.sshfs me@srv: rw,user_id=0\n";
        for (device, cause) in [
            ("0:50", None),
            ("0:51", Some("nolock")),
            ("0:52", None),
            ("0:53", Some("fuse.sshfs")),
            ("0:5", None),
        ] {
            assert_eq!(cause_of_local_locks(mounts, device), cause, "{device}");
        }
    }
}
