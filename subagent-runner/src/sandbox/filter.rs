//! The seccomp filter: what Landlock leaves open, and what goes to the broker.
//!
//! A trapped call can fail with EINTR, which programs do not expect of `open`, `mmap` or `clone`.
//! So as little as possible is trapped, and never those.

use std::collections::BTreeMap;

use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_PACKET, AF_UNIX};
use libc::{SOCK_DGRAM, SOCK_RAW, SOCK_SEQPACKET, SOCK_STREAM};
use nix::errno::Errno::{self, EACCES, EAFNOSUPPORT, EBUSY, ENOSYS, EPERM, EPROTONOSUPPORT};
use serde::{Deserialize, Serialize};

use super::bpf::Action::{self, Allow, Fail, Notify};
use super::bpf::{self, Rule, is, is_null, masked};
use super::{Brokering, Network, syscall_table as table};
use crate::protocol::Confinement;
use crate::sys::socket::UDP_CORK;

/// What sets one task's filter apart from another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Variant {
    /// The filter covers what this ABI lacks.
    pub landlock_abi: u8,
    /// Whether the task has the whole network.
    pub open_network: bool,
}

impl Variant {
    pub(crate) fn landlock_confines_signals(self) -> bool {
        self.landlock_abi >= 6
    }

    pub(crate) fn of(confinement: &Confinement) -> Self {
        let open_network = confinement.network == Network::Open;
        Self { landlock_abi: confinement.landlock_abi, open_network }
    }
}

pub struct Architecture {
    audit_id: u32,
    number_of: fn(&str) -> Option<u32>,
}

const AUDIT_X86_64: u32 = 0xC000_003E;
const AUDIT_AARCH64: u32 = 0xC000_00B7;

pub const NATIVE: Architecture = Architecture {
    audit_id: if cfg!(target_arch = "x86_64") { AUDIT_X86_64 } else { AUDIT_AARCH64 },
    number_of: |name| name.parse::<syscalls::Sysno>().ok().map(|call| call.id() as u32),
};

pub fn program(
    variant: Variant,
    brokering: Brokering,
    target: &Architecture,
) -> Vec<libc::sock_filter> {
    let mut numbered = BTreeMap::new();
    for (names, rule) in Rules::for_variant(variant, brokering).list {
        let numbers = names.split_whitespace().filter_map(target.number_of);
        numbered.extend(numbers.map(|number| (number, rule.clone())));
    }
    bpf::compile(target.audit_id, &numbered)
}

/// Rules by name. A later one replaces an earlier one.
struct Rules {
    list: Vec<(&'static str, Rule)>,
    brokering: Brokering,
}

impl Rules {
    fn for_variant(variant: Variant, brokering: Brokering) -> Self {
        let mut rules = Self { list: Vec::new(), brokering };
        rules.set(table::ALLOWED, Rule::new(Allow));
        rules.set(table::FORBIDDEN, Rule::new(Fail(EPERM)));
        rules.files(variant.landlock_abi);
        rules.processes();
        rules.signals(variant);
        rules.sockets(variant.open_network);
        if !variant.open_network {
            rules.close_network();
        }
        rules
    }

    fn set(&mut self, names: &'static str, rule: Rule) {
        self.list.push((names, rule));
    }

    fn broker_or(&self, fallback: Action) -> Action {
        if self.brokering == Brokering::None { fallback } else { Notify }
    }

    fn files(&mut self, abi: u8) {
        self.set(table::XATTR_CHANGES, Rule::new(Fail(Errno::EOPNOTSUPP)));
        self.set(table::METADATA_CHANGES, Rule::new(self.broker_or(Fail(EPERM))));
        self.set("readlink readlinkat", Rule::new(self.broker_or(Allow)));
        self.set("ioctl", ioctl());
        if abi < 5 {
            // Access mode 3 asks Landlock for no right, and gives a descriptor for device ioctls.
            // Below ABI 3, opening to read also truncates.
            let open = |flags| {
                let truncates = masked(flags, libc::O_ACCMODE | libc::O_TRUNC, libc::O_TRUNC);
                Rule::new(Allow)
                    .case([masked(flags, libc::O_ACCMODE, libc::O_ACCMODE)], Fail(EACCES))
                    .case([truncates], Fail(EACCES))
            };
            self.set("open", open(1));
            self.set("openat", open(2));
            self.set("openat2", Rule::new(Fail(ENOSYS)));
        }
        if abi < 3 {
            self.set("truncate", Rule::new(self.broker_or(Fail(EACCES))));
        }
    }

    fn processes(&mut self) {
        let namespaces = libc::CLONE_NEWCGROUP
            | libc::CLONE_NEWIPC
            | libc::CLONE_NEWNET
            | libc::CLONE_NEWNS
            | libc::CLONE_NEWPID
            | libc::CLONE_NEWUSER
            | libc::CLONE_NEWUTS;
        let without = |flags| Rule::new(Fail(EPERM)).case([masked(0, flags, 0)], Allow);
        // `clone3` keeps its flags in memory, so it gets ENOSYS and libc falls back to this.
        self.set("clone", without(namespaces | libc::CLONE_PARENT));
        self.set("unshare", without(namespaces | libc::CLONE_NEWTIME));
        // With a listener of its own, a script that outlived the broker could answer itself.
        let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32;
        self.set("seccomp", Rule::new(Allow).case([masked(1, listener, listener)], Fail(EBUSY)));

        let if_own = self.broker_or(Fail(EPERM));
        let by_pid = Rule::new(if_own).case([is(0, 0)], Allow);
        self.set("prlimit64", by_pid.clone().case(is_null(2), Allow));
        self.set("sched_setaffinity sched_setattr sched_setparam sched_setscheduler", by_pid);
        let by_kind = |process| {
            Rule::new(Fail(EPERM))
                .case([is(0, process), is(1, 0)], Allow)
                .case([is(0, process)], if_own)
        };
        const IOPRIO_WHO_PROCESS: i32 = 1;
        self.set("setpriority", by_kind(libc::PRIO_PROCESS as i32));
        self.set("ioprio_set", by_kind(IOPRIO_WHO_PROCESS));
    }

    fn signals(&mut self, variant: Variant) {
        let probe = [is(1, 0)];
        if variant.landlock_confines_signals() {
            // Landlock confines signals, but would make every other process look dead to signal 0.
            return self.set("kill", Rule::new(Allow).case(probe, self.broker_or(Allow)));
        }
        const F_SETOWN_EX: i32 = 15;
        let if_own = self.broker_or(Fail(EPERM));
        self.set(
            "kill",
            Rule::new(if_own).case([is(0, 0)], Allow).case(probe, self.broker_or(Allow)),
        );
        self.set("tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo", Rule::new(if_own));
        self.set("pidfd_send_signal", Rule::new(Fail(ENOSYS)));
        let fcntl = Rule::new(Allow)
            .case([is(1, libc::F_SETOWN)], if_own)
            .case([is(1, F_SETOWN_EX)], Fail(EPERM));
        self.set("fcntl", fcntl);
    }

    fn sockets(&mut self, open_network: bool) {
        let kind = |kind| masked(1, 0xf, kind);
        let if_brokered = self.broker_or(Fail(EACCES));
        // Where the kernel must be left to connect, no Unix socket may exist for it to connect.
        let kernel_connects = open_network && self.brokering != Brokering::Full;
        let unix_stream = if kernel_connects { if_brokered } else { Allow };
        let mut socket = Rule::new(Fail(EAFNOSUPPORT))
            .case([is(0, AF_UNIX), kind(SOCK_STREAM)], unix_stream)
            .case([is(0, AF_UNIX), kind(SOCK_SEQPACKET)], unix_stream)
            .case([is(0, AF_UNIX)], if_brokered)
            .case([is(0, AF_PACKET)], if_brokered);
        for family in [is(0, AF_INET), is(0, AF_INET6)] {
            socket = socket
                .case([family, kind(SOCK_STREAM), is(2, 0)], Allow)
                .case([family, kind(SOCK_STREAM), is(2, libc::IPPROTO_TCP)], Allow)
                .case([family, kind(SOCK_DGRAM)], if open_network { Allow } else { if_brokered })
                .case([family, kind(SOCK_RAW)], if_brokered)
                .case([family], Fail(EPROTONOSUPPORT));
        }
        for protocol in [libc::NETLINK_ROUTE, libc::NETLINK_SOCK_DIAG, libc::NETLINK_GENERIC] {
            socket = socket.case([is(0, AF_NETLINK), is(2, protocol)], Allow);
        }
        self.set("socket", socket.case([is(0, AF_NETLINK)], Fail(EPROTONOSUPPORT)));

        // One end of a datagram pair can still send to any path.
        let pair = Rule::new(Fail(EACCES))
            .case([is(0, AF_UNIX), kind(SOCK_STREAM)], Allow)
            .case([is(0, AF_UNIX), kind(SOCK_SEQPACKET)], Allow);
        self.set("socketpair", pair);
        let unbrokered = if open_network { Allow } else { Fail(EACCES) };
        self.set("connect", Rule::new(self.broker_or(unbrokered)));
    }

    fn close_network(&mut self) {
        self.set("bind", Rule::new(self.broker_or(Allow)));
        self.set("listen", Rule::new(self.broker_or(Fail(EACCES))));
        // TCP Fast Open connects without `connect`.
        let no_fast_open = |flags| {
            Rule::new(Fail(Errno::EOPNOTSUPP)).case([masked(flags, libc::MSG_FASTOPEN, 0)], Allow)
        };
        self.set("sendmsg", no_fast_open(2));
        self.set("sendto sendmmsg", no_fast_open(3));
        // A UDP socket also takes its options at UDP-Lite's level.
        let uncork = |level| [is(1, level), is(2, UDP_CORK)];
        let options = Rule::new(Allow)
            .case(uncork(libc::IPPROTO_UDP), Fail(EPERM))
            .case(uncork(libc::IPPROTO_UDPLITE), Fail(EPERM));
        self.set("setsockopt", options);
    }
}

fn ioctl() -> Rule {
    const TIOCSTI: i32 = 0x5412;
    const TIOCLINUX: i32 = 0x541C;
    const FIOSETOWN: i32 = 0x8901;
    const SIOCSPGRP: i32 = 0x8902;
    /// They only read, or write through a descriptor that Landlock has let be opened to write. The
    /// direction in a request's number is no guide: setting an encryption policy is "read".
    const HARMLESS: [u32; 11] = [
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
    /// Generic and ext4, XFS, btrfs, FAT, inode versions, f2fs. Their requests set flags and make
    /// snapshots through a descriptor that is open only to read.
    const FILE_SYSTEM_GROUPS: [u8; 6] = [b'f', b'X', 0x94, b'r', b'v', 0xf5];

    let mut rule = Rule::new(Allow);
    for request in [TIOCSTI, TIOCLINUX, FIOSETOWN, SIOCSPGRP] {
        rule = rule.case([is(1, request)], Fail(EPERM));
    }
    for request in HARMLESS {
        rule = rule.case([is(1, request as i32)], Allow);
    }
    for group in FILE_SYSTEM_GROUPS {
        rule = rule.case([masked(1, 0xff00, i32::from(group) << 8)], Fail(Errno::ENOTTY));
    }
    rule
}

#[cfg(test)]
mod tests {
    use super::*;

    const ARCHITECTURES: [Architecture; 2] = [
        Architecture {
            audit_id: AUDIT_X86_64,
            number_of: |name| name.parse::<syscalls::x86_64::Sysno>().ok().map(|c| c.id() as u32),
        },
        Architecture {
            audit_id: AUDIT_AARCH64,
            number_of: |name| name.parse::<syscalls::aarch64::Sysno>().ok().map(|c| c.id() as u32),
        },
    ];

    fn every_variant() -> Vec<(Variant, Brokering)> {
        let mut all = Vec::new();
        for landlock_abi in 1..=7 {
            for open_network in [false, true] {
                let modes = [Brokering::Full, Brokering::WithoutSockets, Brokering::None];
                all.extend(modes.map(|mode| (Variant { landlock_abi, open_network }, mode)));
            }
        }
        all
    }

    #[test]
    fn every_name_is_a_system_call_somewhere() {
        for (variant, brokering) in every_variant() {
            let rules = Rules::for_variant(variant, brokering).list;
            for name in rules.iter().flat_map(|(names, _)| names.split_whitespace()) {
                assert!(
                    ARCHITECTURES.iter().any(|arch| (arch.number_of)(name).is_some()),
                    "{name}"
                );
            }
        }
    }

    #[test]
    fn no_variant_on_any_architecture_leaves_a_way_out() {
        for arch in &ARCHITECTURES {
            for (variant, brokering) in every_variant() {
                let program = program(variant, brokering, arch);
                let call = |name, args: &[u64]| {
                    bpf::evaluate(&program, arch.audit_id, (arch.number_of)(name).unwrap(), args)
                };
                for name in ["read", "openat", "fstat", "execve", "clone", "ioctl", "sendmsg"] {
                    assert_eq!(call(name, &[]), Allow, "{name}");
                }
                let unix = AF_UNIX as u64;
                for (name, args) in [
                    ("io_uring_setup", &[][..]),
                    ("clone3", &[]),
                    ("fchmodat", &[]),
                    ("clone", &[libc::CLONE_NEWUSER as u64]),
                    ("ioctl", &[0, 1 << 32 | 0x5412]),
                    ("ioctl", &[0, 0x800C_6613]),
                    ("prlimit64", &[1, 0, 1 << 32]),
                    ("socket", &[unix, SOCK_RAW as u64]),
                    ("socketpair", &[unix, SOCK_DGRAM as u64]),
                ] {
                    assert_ne!(call(name, args), Allow, "{name} {variant:?} {brokering:?}");
                }
                let reaches_unix_sockets = call("connect", &[]) == Allow
                    && call("socket", &[unix, SOCK_STREAM as u64]) == Allow;
                assert!(!reaches_unix_sockets);
                for level in [17, 136] {
                    assert_eq!(call("setsockopt", &[3, level, 1]) == Allow, variant.open_network);
                }
                assert_eq!(call("kill", &[1, 9]) == Allow, variant.landlock_abi >= 6);

                let (x32_read, i386) = (0x4000_0000, 0x4000_0003);
                assert_eq!(bpf::evaluate(&program, arch.audit_id, x32_read, &[]), Fail(ENOSYS));
                assert_eq!(bpf::evaluate(&program, i386, 3, &[]), Fail(ENOSYS));
            }
        }
    }
}
