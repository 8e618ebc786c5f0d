//! The rules for calls that make processes, act on them, or share state with them.

use nix::errno::Errno::{EBUSY, ENOSYS, EPERM};
use rustix::thread::CapabilitySet;

use super::Filter;
use crate::sandbox::bpf::Action::{Allow, Fail};
use crate::sandbox::bpf::{Rule, is, is_null, masked};

const NAMESPACES: i32 = libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWUTS;

/// A fault is raised by the thread's own instruction, so it cannot interrupt a call.
const FAULTS: [i32; 6] =
    [libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGSYS, libc::SIGTRAP];

const F_SETOWN_EX: i32 = 15;
const IOPRIO_WHO_PROCESS: i32 = 1;

impl Filter {
    pub(super) fn confine_processes(&mut self) {
        self.confine_creation();
        self.confine_control();
        self.confine_signals();
        self.confine_system_v_ipc();
    }

    fn confine_creation(&mut self) {
        let counted = self.broker_or(Allow);
        self.set("fork vfork", Rule::new(counted));
        for (name, open_to_all, privileged, otherwise) in [
            ("clone", libc::CLONE_NEWUSER | libc::CLONE_PARENT, NAMESPACES, counted),
            ("unshare", libc::CLONE_NEWUSER, NAMESPACES | libc::CLONE_NEWTIME, Allow),
        ] {
            let rule = Rule::new(self.refuse(EPERM))
                .case([masked(0, open_to_all | privileged, 0)], otherwise)
                .case(
                    [masked(0, open_to_all, 0)],
                    self.refuse_privileged(CapabilitySet::SYS_ADMIN),
                );
            self.set(name, rule);
        }
        // With a listener of its own, a script that outlived the broker could answer itself.
        let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32;
        self.set("seccomp", Rule::new(Allow).case([masked(1, listener, listener)], Fail(EBUSY)));
        // Node's libuv asks for rings of these sizes as it starts, and works as well without.
        let rings = Rule::new(self.refuse(ENOSYS))
            .case([is(0, 64)], Fail(ENOSYS))
            .case([is(0, 256)], Fail(ENOSYS));
        self.set("io_uring_setup", rings);
    }

    fn confine_control(&mut self) {
        let if_in_task = self.broker_or(Fail(EPERM));
        let on_itself = is(0, 0);
        let may_raise_limit = self.watch_privileged(CapabilitySet::SYS_RESOURCE);
        let may_raise_priority = self.watch_privileged(CapabilitySet::SYS_NICE);
        self.set("setrlimit", Rule::new(may_raise_limit));
        self.set(
            "prlimit64",
            Rule::new(if_in_task).case(is_null(2), Allow).case([on_itself], may_raise_limit),
        );
        self.set(
            "sched_setaffinity sched_setparam",
            Rule::new(if_in_task).case([on_itself], Allow),
        );
        self.set(
            "sched_setattr sched_setscheduler",
            Rule::new(if_in_task).case([on_itself], may_raise_priority),
        );
        for (name, one_process) in
            [("setpriority", libc::PRIO_PROCESS as i32), ("ioprio_set", IOPRIO_WHO_PROCESS)]
        {
            let rule = Rule::new(self.refuse(EPERM))
                .case([is(0, one_process), is(1, 0)], may_raise_priority)
                .case([is(0, one_process)], if_in_task);
            self.set(name, rule);
        }

        // Landlock keeps these within the task. The broker only has to see them.
        let seen = self.broker_or(Allow);
        self.set("kcmp pidfd_getfd process_vm_readv process_vm_writev", Rule::new(seen));
        let mut ptrace = Rule::new(Allow);
        for request in [libc::PTRACE_TRACEME, libc::PTRACE_ATTACH, libc::PTRACE_SEIZE] {
            ptrace = ptrace.case([is(0, request as i32)], seen);
        }
        self.set("ptrace", ptrace);
    }

    fn confine_signals(&mut self) {
        let by_landlock = self.variant.landlock_confines_signals();
        let if_in_task = self.broker_or(if by_landlock { Allow } else { Fail(EPERM) });
        let to_own_group = [is(0, 0)];
        let only_a_probe = [is(1, 0)];
        self.set(
            "kill",
            Rule::new(if_in_task)
                .case(to_own_group, Allow)
                .case(only_a_probe, self.broker_or(Allow)),
        );
        self.set("tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo", Rule::new(if_in_task));
        let by_pidfd = self.broker_or(if by_landlock { Allow } else { Fail(ENOSYS) });
        self.set("pidfd_send_signal", Rule::new(by_pidfd));
        if !by_landlock {
            let fcntl = Rule::new(Allow)
                .case([is(1, libc::F_SETOWN)], if_in_task)
                .case([is(1, F_SETOWN_EX)], self.refuse(EPERM));
            self.set("fcntl", fcntl);
        }

        // A new handler may be one that makes trapped calls fail; see `broker::tracer`.
        let mut sigaction = Rule::new(self.broker_or(Allow)).case(is_null(1), Allow);
        for fault in FAULTS {
            sigaction = sigaction.case([is(0, fault)], Allow);
        }
        self.set("rt_sigaction", sigaction);
    }

    /// A task may look an object up and ask about it, as `ipcs` does. It may not make or use one.
    fn confine_system_v_ipc(&mut self) {
        let refuse = self.refuse(EPERM);
        for (name, flags) in [("msgget", 1), ("semget", 2), ("shmget", 2)] {
            let rule = Rule::new(refuse)
                .case([is(0, libc::IPC_PRIVATE)], refuse)
                .case([masked(flags, libc::IPC_CREAT, 0)], Allow);
            self.set(name, rule);
        }
        // Besides IPC_STAT and IPC_INFO, each kind has its own STAT, INFO and STAT_ANY.
        for (name, command, own_queries) in
            [("msgctl", 1, [11, 12, 13]), ("semctl", 2, [18, 19, 20]), ("shmctl", 1, [13, 14, 15])]
        {
            let mut rule = Rule::new(refuse);
            for query in [libc::IPC_STAT, libc::IPC_INFO].into_iter().chain(own_queries) {
                rule = rule.case([is(command, query)], Allow);
            }
            self.set(name, rule);
        }
    }
}
