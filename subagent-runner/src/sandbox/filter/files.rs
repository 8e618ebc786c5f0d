//! The rules for calls that act on files.

use libc::{AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW, O_ACCMODE, O_TRUNC};
use nix::errno::Errno::{EACCES, ENOSYS, ENOTTY, EOPNOTSUPP, EPERM};
use rustix::thread::CapabilitySet;

use super::{Filter, table};
use crate::sandbox::bpf::Action::{Allow, Fail};
use crate::sandbox::bpf::{Rule, is, masked};

/// These requests only read, or write through a descriptor that Landlock has let be opened to
/// write. The direction in a request's number is no guide: setting an encryption policy is "read".
const HARMLESS_REQUESTS: [u32; 11] = [
    0x4004_9409, // FICLONE
    0x4020_940D, // FICLONERANGE
    0xC020_660B, // FS_IOC_FIEMAP
    0x801C_581F, // FS_IOC_FSGETXATTR
    0x8008_6601, // FS_IOC_GETFLAGS
    0x8100_9431, // FS_IOC_GETFSLABEL
    0x8008_7601, // FS_IOC_GETVERSION
    0xD000_941E, // BTRFS_IOC_DEV_INFO
    0x8400_941F, // BTRFS_IOC_FS_INFO
    0xC408_9434, // BTRFS_IOC_GET_DEV_STATS
    0xC010_9414, // BTRFS_IOC_SPACE_INFO
];

/// The ioctl groups of file systems: generic and ext4, XFS, btrfs, FAT, inode versions, and f2fs.
/// Their requests can set flags and make snapshots through a read-only descriptor.
const FILE_SYSTEM_GROUPS: [u8; 6] = [b'f', b'X', 0x94, b'r', b'v', 0xf5];

/// These act on other processes: TIOCSTI, TIOCLINUX, FIOSETOWN and SIOCSPGRP.
const FORBIDDEN_REQUESTS: [i32; 4] = [0x5412, 0x541C, 0x8901, 0x8902];

/// These change the network: SIOCADDRT, SIOCDELRT, SIOCSIFFLAGS, SIOCSIFADDR, SIOCSIFNETMASK,
/// SIOCSIFMTU, SIOCSIFHWADDR, SIOCDARP and SIOCSARP.
const NETWORK_REQUESTS: [i32; 9] =
    [0x890B, 0x890C, 0x8914, 0x8916, 0x891C, 0x8922, 0x8924, 0x8953, 0x8955];

/// Programs ask these of any descriptor, to see whether it is a terminal or to set its flags:
/// TCGETS, TCGETS2, TIOCGPGRP, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX and FIOCLEX.
const COMMON_REQUESTS: [u32; 8] =
    [0x5401, 0x802C_542A, 0x540F, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451];
const SOCKET_GROUP: u8 = 0x89;
const TIOCGPTPEER: i32 = 0x5441;

impl Filter {
    pub(super) fn confine_files(&mut self) {
        let abi = self.variant.landlock_abi;
        let watched = if self.variant.watches_files { self.broker_or(Allow) } else { Allow };
        self.set(table::PATH_CHANGES, Rule::new(watched));
        self.set(table::XATTR_CHANGES, Rule::new(self.broker_or(Fail(EOPNOTSUPP))));
        if self.variant.watches_files {
            let if_root = self.watch_privileged(CapabilitySet::SYS_ADMIN);
            self.set("getxattr lgetxattr listxattr llistxattr flistxattr", Rule::new(if_root));
        }
        self.set(table::METADATA_CHANGES, Rule::new(self.broker_or(Fail(EPERM))));
        if abi < 3 {
            self.set("truncate", Rule::new(self.broker_or(Fail(EACCES))));
        }

        for (name, flags) in [("open", 1), ("openat", 2)] {
            let mut open = Rule::new(watched);
            if abi < 5 {
                // Access mode 3 asks Landlock for no right, and gives a descriptor for ioctls.
                open = open.case([masked(flags, O_ACCMODE, O_ACCMODE)], self.refuse(EACCES));
            }
            if abi < 3 {
                // Opening to read can truncate too, and Landlock does not see that.
                open =
                    open.case([masked(flags, O_ACCMODE | O_TRUNC, O_TRUNC)], self.refuse(EACCES));
            }
            self.set(name, open);
        }
        // `openat2` takes its flags in memory, where the filter cannot check the two cases above.
        self.set("openat2", Rule::new(if abi < 5 { Fail(ENOSYS) } else { watched }));

        // Landlock refuses these only where they follow a link of another process in `/proc`.
        self.set("readlink readlinkat", Rule::new(self.broker_or(Allow)));
        self.set("access chdir faccessat faccessat2 stat statfs", Rule::new(watched));
        for (name, flags) in [("fstatat newfstatat", 3), ("statx", 2)] {
            let follows_a_path = masked(flags, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH, 0);
            self.set(name, Rule::new(Allow).case([follows_a_path], watched));
        }

        let in_group = |group: u8| [masked(1, 0xff00, i32::from(group) << 8)];
        let mut ioctl = Rule::new(watched);
        for request in COMMON_REQUESTS.into_iter().chain(HARMLESS_REQUESTS) {
            ioctl = ioctl.case([is(1, request as i32)], Allow);
        }
        for request in FORBIDDEN_REQUESTS {
            ioctl = ioctl.case([is(1, request)], self.refuse(EPERM));
        }
        for request in NETWORK_REQUESTS {
            ioctl = ioctl.case([is(1, request)], self.refuse_privileged(CapabilitySet::NET_ADMIN));
        }
        for group in FILE_SYSTEM_GROUPS {
            ioctl = ioctl.case(in_group(group), self.refuse(ENOTTY));
        }
        // When TIOCGPTPEER fails, libc opens the other end of a pseudo-terminal by name, which the
        // broker can check.
        ioctl = ioctl.case([is(1, TIOCGPTPEER)], Fail(ENOSYS));
        self.set("ioctl", ioctl.case(in_group(SOCKET_GROUP), Allow));
    }
}
