//! Which part of the broker answers which call.

use libc::AT_FDCWD;
use nix::errno::Errno;
use syscalls::Sysno;

use super::caller::{Caller, PathArgument};
use super::entries::{self, Removal};
use super::proc_files::{self, Query};
use super::{
    Answer, attributes, devices, exec, forks, metadata, netlink, open, privileges, processes,
    sockets,
};
use crate::sandbox::{Act, Action, Filter, NeededGrant, Refusal, Remedy};
use crate::watch::resolve::LastLink;

pub fn answer(caller: &Caller) -> Answer {
    let filter = &caller.session.filter;
    if !filter.is_native(caller.data()) {
        caller.session.refuse(Refusal::new(Act::Use, "32-bit system calls", Remedy::NoSandbox));
        return Err(Errno::ENOSYS);
    }
    // A call that is newer than this build fails as it would on an older kernel.
    let call = Sysno::new(caller.data().nr as usize).ok_or(Errno::ENOSYS)?;
    match filter.action(caller.data().nr, &caller.data().args) {
        Action::Refuse(errno, _)
            if call == Sysno::ioctl && !devices::would_be_understood(caller) =>
        {
            Err(errno)
        }
        Action::Refuse(errno, grant) => {
            let remedy =
                if grant == NeededGrant::Network { Remedy::Network } else { Remedy::NoSandbox };
            caller.session.refuse(Refusal::new(Act::Call, call, remedy));
            Err(errno)
        }
        _ => answer_about_files(caller, call).unwrap_or_else(|| answer_other(caller, call)),
    }
}

/// `None` if the call is of another kind.
fn answer_about_files(caller: &Caller, call: Sysno) -> Option<Answer> {
    // A path in argument `index`, which starts at the descriptor in the argument before it.
    let at = |index: usize| PathArgument { directory: caller.int(index - 1), index };
    let path = |index: usize| PathArgument { directory: AT_FDCWD, index };
    Some(match call {
        Sysno::openat => open::open(caller, at(1), caller.int(2)),
        Sysno::openat2 => open::open_with_struct(caller, at(1)),
        Sysno::execve => exec::execute(caller, path(0)),
        Sysno::execveat => exec::execute(caller, at(1)),

        Sysno::mkdirat => entries::create(caller, at(1)),
        Sysno::symlinkat => entries::create(caller, at(2)),
        Sysno::mknodat => entries::create_node(caller, at(1), caller.int(2)),
        Sysno::unlinkat => entries::remove(caller, at(1), Removal::by_flags(caller.int(2))),
        Sysno::linkat => entries::link(caller, at(1), at(3), caller.int(4)),
        Sysno::renameat => entries::rename(caller, at(1), at(3), 0),
        Sysno::renameat2 => entries::rename(caller, at(1), at(3), caller.word(4) as u32),

        Sysno::readlinkat => proc_files::ask(caller, at(1), Query::Target),
        #[cfg(target_arch = "aarch64")]
        Sysno::fstatat => proc_files::ask(caller, at(1), Query::Stat),
        Sysno::statx => proc_files::ask(caller, at(1), Query::Statx),
        Sysno::faccessat | Sysno::faccessat2 => proc_files::ask(caller, at(1), Query::Access),
        Sysno::chdir | Sysno::statfs => proc_files::enter(caller, path(0), LastLink::Follow),
        Sysno::ioctl => devices::control(caller),

        #[cfg(target_arch = "x86_64")]
        older => match older {
            Sysno::open => open::open(caller, path(0), caller.int(1)),
            Sysno::creat => open::open(caller, path(0), libc::O_CREAT | libc::O_WRONLY),
            Sysno::mkdir => entries::create(caller, path(0)),
            Sysno::symlink => entries::create(caller, path(1)),
            Sysno::mknod => entries::create_node(caller, path(0), caller.int(1)),
            Sysno::unlink => entries::remove(caller, path(0), Removal::File),
            Sysno::rmdir => entries::remove(caller, path(0), Removal::Directory),
            Sysno::link => entries::link(caller, path(0), path(1), 0),
            Sysno::rename => entries::rename(caller, path(0), path(1), 0),
            Sysno::readlink => proc_files::ask(caller, path(0), Query::Target),
            Sysno::stat => proc_files::ask(caller, path(0), Query::Stat),
            Sysno::newfstatat => proc_files::ask(caller, at(1), Query::Stat),
            Sysno::access => proc_files::ask(caller, path(0), Query::Access),
            _ => return None,
        },
        #[cfg(target_arch = "aarch64")]
        _ => return None,
    })
}

fn answer_other(caller: &Caller, call: Sysno) -> Answer {
    match call {
        Sysno::rt_sigaction => caller.session.tracer.on_new_handler(caller),
        Sysno::clone => forks::create(caller, caller.int(0)),
        #[cfg(target_arch = "x86_64")]
        Sysno::fork | Sysno::vfork => forks::create(caller, 0),

        Sysno::socket => sockets::create(caller),
        Sysno::connect => sockets::connect(caller),
        Sysno::bind => sockets::bind(caller),
        Sysno::listen => sockets::listen(caller),
        Sysno::sendmsg => netlink::send_message(caller),
        Sysno::sendto => netlink::send(caller, caller.word(1), caller.word(2)),

        Sysno::kill => processes::signal(caller, caller.int(0), caller.int(1)),
        Sysno::tkill | Sysno::rt_sigqueueinfo => {
            processes::signal_one(caller, caller.int(0), caller.int(1))
        }
        Sysno::tgkill | Sysno::rt_tgsigqueueinfo => {
            processes::signal_one(caller, caller.int(0), caller.int(2))
        }
        Sysno::pidfd_send_signal => processes::signal_by_pidfd(caller),
        Sysno::fcntl => processes::control(caller, caller.int(2)),
        Sysno::ptrace => processes::trace(caller),
        Sysno::pidfd_getfd => processes::inspect_by_pidfd(caller),
        Sysno::process_vm_readv | Sysno::process_vm_writev => {
            processes::inspect(caller, &[caller.int(0)])
        }
        Sysno::kcmp => processes::inspect(caller, &[caller.int(0), caller.int(1)]),
        Sysno::setpriority | Sysno::ioprio_set => {
            processes::control(caller, caller.int(1))?;
            privileges::note_if_needed(caller, call)
        }
        Sysno::prlimit64
        | Sysno::sched_setaffinity
        | Sysno::sched_setattr
        | Sysno::sched_setparam
        | Sysno::sched_setscheduler => {
            processes::control(caller, caller.int(0))?;
            privileges::note_if_needed(caller, call)
        }
        Sysno::adjtimex
        | Sysno::clock_adjtime
        | Sysno::prctl
        | Sysno::quotactl
        | Sysno::quotactl_fd
        | Sysno::setfsgid
        | Sysno::setfsuid
        | Sysno::setgid
        | Sysno::setgroups
        | Sysno::setregid
        | Sysno::setresgid
        | Sysno::setresuid
        | Sysno::setreuid
        | Sysno::setrlimit
        | Sysno::setuid
        | Sysno::syslog => privileges::note_if_needed(caller, call),

        Sysno::setxattr
        | Sysno::lsetxattr
        | Sysno::fsetxattr
        | Sysno::removexattr
        | Sysno::lremovexattr
        | Sysno::fremovexattr => attributes::change(caller, call),
        Sysno::getxattr
        | Sysno::lgetxattr
        | Sysno::listxattr
        | Sysno::llistxattr
        | Sysno::flistxattr => attributes::note_if_hidden(caller, call),
        _ => metadata::change(caller, call),
    }
}

/// Between tasks, a warm interpreter imports modules and forks. It has no grants then, so it may
/// make only the calls that those need, and that Landlock confines by itself.
pub fn is_safe_between_tasks(filter: &Filter, call: &libc::seccomp_data) -> bool {
    const NEEDED: &str = "access clone faccessat faccessat2 fork fstatat ioctl mkdir mkdirat \
        newfstatat open openat readlink readlinkat rename renameat rt_sigaction stat statfs statx";
    let is_needed = |call: Sysno| NEEDED.split_whitespace().any(|name| name == call.name());
    filter.is_native(call)
        && filter.action(call.nr, &call.args) == Action::Notify
        && Sysno::new(call.nr as usize).is_some_and(is_needed)
}
