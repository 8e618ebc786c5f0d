use libc::{AF_UNIX, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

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

pub fn assert_is_a_system_call(name: &str) {
    assert!(ARCHITECTURES.iter().any(|arch| (arch.number_of)(name).is_some()), "{name}");
}

fn every_filter() -> Vec<Filter> {
    let mut all = Vec::new();
    for architecture in ARCHITECTURES {
        for landlock_abi in [1, 3, 5, 6] {
            for choices in 0..8 {
                let [open_network, watches_files, is_root] =
                    [1, 2, 4].map(|bit| choices & bit != 0);
                let variant = Variant { landlock_abi, open_network, watches_files };
                let held = if is_root { CapabilitySet::all() } else { CapabilitySet::empty() };
                for brokering in [Brokering::Full, Brokering::WithoutSockets, Brokering::None] {
                    all.push(Filter::for_architecture(architecture, variant, brokering, held));
                }
            }
        }
    }
    all
}

const NEW_USER: [u64; 6] = [libc::CLONE_NEWUSER as u64, 0, 0, 0, 0, 0];

#[test]
fn no_variant_on_any_architecture_leaves_a_way_out() {
    for filter in every_filter() {
        let Filter { architecture: arch, variant, brokering, .. } = filter;
        let program = filter.program();
        let call = |name, args: &[u64]| {
            bpf::evaluate(&program, arch.audit_id, (arch.number_of)(name).unwrap(), args)
        };
        for name in ["read", "write", "fstat", "mmap", "sendto", "rt_sigreturn"] {
            assert_eq!(call(name, &[]), Allow, "{name}");
        }
        // The broker lets a fork go on, so one that makes a namespace must not be taken for a fork.
        let counted = if brokering == Brokering::None { Allow } else { Notify };
        assert_eq!(call("clone", &[]), counted);
        assert_ne!(filter.action((arch.number_of)("clone").unwrap() as i32, &NEW_USER), counted);
        let unix = AF_UNIX as u64;
        for (name, args) in [
            ("io_uring_setup", &[][..]),
            ("clone3", &[]),
            ("fchmodat", &[]),
            ("setxattr", &[]),
            ("mount", &[]),
            ("shmget", &[]),
            ("shmctl", &[]),
            ("clone", &[libc::CLONE_NEWUSER as u64]),
            ("clone", &[libc::CLONE_NEWNS as u64]),
            ("ioctl", &[0, 1 << 32 | 0x5412]),
            ("ioctl", &[0, 0x800C_6613]),
            ("prlimit64", &[1, 0, 1 << 32]),
            ("socket", &[unix, SOCK_RAW as u64]),
            ("socketpair", &[unix, SOCK_DGRAM as u64]),
        ] {
            assert_ne!(call(name, args), Allow, "{name} {variant:?} {brokering:?}");
        }
        let reaches_unix_sockets =
            call("connect", &[]) == Allow && call("socket", &[unix, SOCK_STREAM as u64]) == Allow;
        assert!(!reaches_unix_sockets);
        for level in [17, 136] {
            assert_eq!(call("setsockopt", &[3, level, 1]) == Allow, variant.open_network);
        }
        let has_broker = brokering != Brokering::None;
        assert_eq!(call("kill", &[1, 9]) == Allow, variant.landlock_abi >= 6 && !has_broker);
        for name in ["openat", "execve", "unlinkat", "statx"] {
            assert_eq!(call(name, &[]) == Notify, variant.watches_files && has_broker, "{name}");
        }

        let x32_read = 0x4000_0000;
        let i386 = 0x4000_0003;
        let unlisted = if has_broker { Notify } else { Fail(ENOSYS) };
        assert_eq!(bpf::evaluate(&program, arch.audit_id, x32_read, &[]), unlisted);
        assert_eq!(bpf::evaluate(&program, i386, 3, &[]), unlisted);
    }
}

#[test]
fn without_a_broker_no_call_waits_for_one() {
    for filter in every_filter().iter().filter(|filter| filter.brokering == Brokering::None) {
        let notifies = |step: &libc::sock_filter| step.k == libc::SECCOMP_RET_USER_NOTIF;
        assert!(!filter.program().iter().any(notifies), "{:?}", filter.variant);
    }
}

const CLOSED: Variant = Variant { landlock_abi: 6, open_network: false, watches_files: true };
const OPEN: Variant = Variant { open_network: true, ..CLOSED };

fn refused(errno: Errno) -> Action {
    Refuse(errno, NeededGrant::NoSandbox)
}

/// The filter of an ordinary user on a machine with a full broker.
fn users_filter(variant: Variant) -> Filter {
    Filter::new(variant, Brokering::Full, CapabilitySet::empty())
}

fn action_of(filter: &Filter, name: &str, first_args: &[i32]) -> Action {
    let args = std::array::from_fn(|index| first_args.get(index).map_or(0, |&arg| arg as u64));
    filter.action((NATIVE.number_of)(name).unwrap() as i32, &args)
}

#[test]
fn the_network_grant_decides_which_calls_can_send_unchecked() {
    let needs_network = |errno| Refuse(errno, NeededGrant::Network);
    for (name, args, when_closed, when_open) in [
        ("socket", &[libc::AF_INET, SOCK_STREAM][..], Allow, Allow),
        ("socket", &[libc::AF_INET6, SOCK_DGRAM | libc::SOCK_CLOEXEC], Notify, Allow),
        ("socket", &[AF_UNIX, SOCK_DGRAM], Notify, Notify),
        ("connect", &[], Notify, Notify),
        ("listen", &[], Notify, Allow),
        ("sendto", &[3, 0, 0, libc::MSG_FASTOPEN], needs_network(Errno::EOPNOTSUPP), Allow),
        ("setsockopt", &[3, libc::IPPROTO_UDP, 1], needs_network(EPERM), Allow),
    ] {
        assert_eq!(action_of(&users_filter(CLOSED), name, args), when_closed, "{name} {args:?}");
        assert_eq!(action_of(&users_filter(OPEN), name, args), when_open, "{name} {args:?}");
    }
}

#[test]
fn a_privileged_call_is_a_refusal_only_for_a_user_who_could_have_made_it() {
    let roots_filter = Filter::new(CLOSED, Brokering::Full, CapabilitySet::all());
    for (name, args, for_user, for_root) in [
        ("mount", &[][..], Fail(EPERM), refused(EPERM)),
        ("unshare", &[libc::CLONE_NEWNET], Fail(EPERM), refused(EPERM)),
        ("unshare", &[libc::CLONE_NEWUSER], refused(EPERM), refused(EPERM)),
        ("setuid", &[1], Allow, Notify),
    ] {
        assert_eq!(action_of(&users_filter(CLOSED), name, args), for_user, "{name} {args:?}");
        assert_eq!(action_of(&roots_filter, name, args), for_root, "{name} {args:?}");
    }
}

#[test]
fn the_filter_enforces_what_an_older_landlock_cannot() {
    for (name, args, enforced_from, before) in [
        ("truncate", &[][..], 3, Notify),
        ("openat", &[0, 0, libc::O_RDONLY | libc::O_TRUNC], 3, refused(Errno::EACCES)),
        ("openat", &[0, 0, libc::O_ACCMODE], 5, refused(Errno::EACCES)),
        ("openat2", &[], 5, Fail(ENOSYS)),
        ("fcntl", &[3, libc::F_SETOWN], 6, Notify),
    ] {
        for (landlock_abi, expected) in [(enforced_from - 1, before), (enforced_from, Allow)] {
            let filter = users_filter(Variant { landlock_abi, watches_files: false, ..CLOSED });
            assert_eq!(action_of(&filter, name, args), expected, "{name} on ABI {landlock_abi}");
        }
    }
}

#[test]
fn a_call_on_another_process_goes_to_the_broker() {
    for (name, args, expected) in [
        ("kill", &[0, libc::SIGTERM][..], Allow),
        ("kill", &[7, libc::SIGTERM], Notify),
        ("prlimit64", &[7, 0, 0], Allow),
        ("prlimit64", &[7, 0, 8], Notify),
        ("sched_setaffinity", &[0], Allow),
        ("sched_setaffinity", &[7], Notify),
        ("setpriority", &[libc::PRIO_USER as i32, 0], refused(EPERM)),
    ] {
        assert_eq!(action_of(&users_filter(CLOSED), name, args), expected, "{name} {args:?}");
    }
}

#[test]
fn system_v_objects_can_be_inspected_but_not_made_or_used() {
    for (name, args, expected) in [
        ("shmget", &[7, 0, 0][..], Allow),
        ("shmget", &[7, 0, libc::IPC_CREAT], refused(EPERM)),
        ("shmget", &[libc::IPC_PRIVATE, 0, 0], refused(EPERM)),
        ("shmctl", &[7, libc::IPC_STAT], Allow),
        ("shmctl", &[7, libc::IPC_RMID], refused(EPERM)),
        ("shmat", &[7], refused(EPERM)),
    ] {
        assert_eq!(action_of(&users_filter(CLOSED), name, args), expected, "{name} {args:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_broker_reads_the_filter_as_the_kernel_does(
        args in prop::array::uniform6(prop_oneof![0..20u64, any::<u64>()]),
    ) {
        let variant = Variant { landlock_abi: 1, open_network: false, watches_files: true };
        let filter = Filter::new(variant, Brokering::Full, CapabilitySet::all());
        let program = filter.program();
        for number in 0..500 {
            let ours = filter.action(number, &args);
            let kernels = bpf::evaluate(&program, NATIVE.audit_id, number as u32, &args);
            prop_assert_eq!(if ours.is_trapped() { Notify } else { ours }, kernels);
        }
    }
}
