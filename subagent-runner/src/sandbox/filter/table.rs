//! System calls that need no look at their arguments, by name. A name that an architecture lacks
//! is skipped there.

use rustix::thread::CapabilitySet;

/// Confined to the process itself, or guarded by Landlock or by a capability that scripts lack.
/// Some get a narrower rule elsewhere, so that the broker sees them fail.
pub const ALLOWED: &str = "
    access chdir close close_range copy_file_range creat dup dup2 dup3 faccessat faccessat2
    fadvise64 fallocate fchdir fcntl fdatasync flock fstat fstatat fstatfs fsync ftruncate getcwd
    getdents getdents64 link linkat lseek lstat mkdir mkdirat mknod mknodat newfstatat open openat
    openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readv rename
    renameat renameat2 rmdir sendfile splice stat statfs statx symlink symlinkat sync
    sync_file_range syncfs tee truncate umask unlink unlinkat vmsplice write writev cachestat
    fgetxattr flistxattr getxattr getxattrat lgetxattr listxattr listxattrat llistxattr
    file_getattr listmount statmount name_to_handle_at quotactl quotactl_fd ustat
    readlink readlinkat

    epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2
    inotify_add_watch inotify_init inotify_init1 inotify_rm_watch io_cancel io_destroy io_getevents
    io_pgetevents io_setup io_submit poll ppoll pselect6 select

    brk get_mempolicy madvise map_shadow_stack mbind membarrier memfd_create mincore mlock mlock2
    mlockall mmap mprotect mremap mseal msync munlock munlockall munmap pkey_alloc pkey_free
    pkey_mprotect remap_file_pages set_mempolicy set_mempolicy_home_node

    arch_prctl capget capset execve execveat exit exit_group fork futex futex_requeue futex_wait
    futex_waitv futex_wake get_robust_list getcpu getegid geteuid getgid getgroups getpgid getpgrp
    getpid getppid getpriority getrandom getresgid getresuid getrlimit getrusage getsid gettid
    getuid ioprio_get landlock_add_rule landlock_create_ruleset landlock_restrict_self personality
    prctl rseq sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr
    sched_getparam sched_getscheduler sched_rr_get_interval sched_yield set_robust_list
    set_tid_address setfsgid setfsuid setgid setgroups setpgid setregid setresgid setresuid
    setreuid setrlimit setsid setuid sysinfo syslog uname uretprobe vfork wait4 waitid

    kcmp pidfd_getfd pidfd_open process_vm_readv process_vm_writev ptrace

    pause pidfd_send_signal restart_syscall rt_sigaction rt_sigpending rt_sigprocmask
    rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sigaltstack
    signalfd signalfd4 tgkill tkill

    adjtimex alarm clock_adjtime clock_getres clock_gettime clock_nanosleep getitimer gettimeofday
    nanosleep setitimer time timer_create timer_delete timer_getoverrun timer_gettime timer_settime
    timerfd_create timerfd_gettime timerfd_settime times

    accept accept4 bind getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg
    sendmmsg sendmsg sendto setsockopt shutdown
";

/// Ways out of the sandbox that work only with a capability.
pub const PRIVILEGED: [(&str, CapabilitySet); 9] = [
    (
        "fanotify_init fsconfig fsmount fsopen fspick mount mount_setattr move_mount open_tree
         pivot_root setdomainname sethostname swapoff swapon umount2",
        CapabilitySet::SYS_ADMIN,
    ),
    ("acct", CapabilitySet::SYS_PACCT),
    ("chroot", CapabilitySet::SYS_CHROOT),
    ("clock_settime settimeofday", CapabilitySet::SYS_TIME),
    ("delete_module finit_module init_module", CapabilitySet::SYS_MODULE),
    ("ioperm iopl", CapabilitySet::SYS_RAWIO),
    ("kexec_file_load kexec_load reboot", CapabilitySet::SYS_BOOT),
    ("open_by_handle_at", CapabilitySet::DAC_READ_SEARCH),
    ("vhangup", CapabilitySet::SYS_TTY_CONFIG),
];

/// Ways out of the sandbox, or to state that outlives a task, that any user may have. They fail
/// with EPERM, which reads better in an error message than the ENOSYS of a call that is in no list.
pub const FORBIDDEN: &str = "
    bpf perf_event_open setns userfaultfd

    add_key keyctl request_key mq_open mq_unlink msgrcv msgsnd semop semtimedop shmat shmdt
";

/// Newer forms of calls that the filter can check only in their older form. They fail with ENOSYS,
/// as on an older kernel, and libc or the program then makes the older call.
pub const SUPERSEDED: &str = "clone3 file_setattr removexattrat setxattrat";

/// Changes of extended attributes, which include ACLs. Landlock does not see them.
pub const XATTR_CHANGES: &str =
    "fremovexattr fsetxattr lremovexattr lsetxattr removexattr setxattr";

/// Calls that Landlock may refuse, other than opens.
pub const PATH_CHANGES: &str = "
    creat execve execveat link linkat mkdir mkdirat mknod mknodat rename renameat renameat2 rmdir
    symlink symlinkat truncate unlink unlinkat
";

/// Changes of mode, owner and times, which Landlock does not see.
pub const METADATA_CHANGES: &str = "
    chmod chown fchmod fchmodat fchmodat2 fchown fchownat futimesat lchown utime utimensat utimes
";
