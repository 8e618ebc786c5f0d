//! What this machine can enforce.

use anyhow::{Result, anyhow};
use nix::errno::Errno;
use nix::unistd::geteuid;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

use super::Variant;
use crate::sys;

/// The kernel's Landlock ABI version, or why it has none.
pub fn landlock_abi() -> Result<u8> {
    sys::landlock_abi().map_err(|errno| match errno {
        Errno::ENOSYS => anyhow!("Landlock is missing: it needs Linux 5.13 or later"),
        Errno::EOPNOTSUPP => anyhow!("Landlock is disabled: it is not in the kernel's lsm= list"),
        other => anyhow!("Landlock is blocked: {}", other.desc()),
    })
}

/// How much the broker can do for a script. What it cannot do is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Brokering {
    /// Everything.
    Full,
    /// It cannot borrow the script's sockets: `pidfd_getfd` is blocked, as in default Docker.
    WithoutSockets,
    /// There is no broker: an outer sandbox has the only listener, or Yama hides scripts from it.
    None,
}

impl Brokering {
    pub(super) fn allowed_by_ptrace_rules() -> Self {
        let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
        match yama.as_deref().map(str::trim) {
            Ok("3") => return Self::None,
            Ok("2") if !geteuid().is_root() => return Self::None,
            _ => {}
        }
        let borrowed = pidfd_open(getpid(), PidfdFlags::empty())
            .and_then(|own| pidfd_getfd(own, 0, PidfdGetfdFlags::empty()));
        if borrowed.is_ok() { Self::Full } else { Self::WithoutSockets }
    }
}

/// Installs the real filter on a throwaway thread, to see what a runner would get.
pub fn probe_brokering(landlock_abi: u8) -> Result<Brokering> {
    let variant = Variant { landlock_abi, open_network: false, watches_files: false };
    let probe = std::thread::Builder::new().spawn(move || super::confine_thread(variant))?;
    let (filter, _) = probe.join().map_err(|_| anyhow!("the probe panicked"))??;
    Ok(filter.brokering)
}

/// Whether a runner may trace its task, which it does to keep signals from failing trapped calls.
pub fn can_trace() -> bool {
    // No process has this id. A machine that forbids tracing fails with another error before it
    // looks for the process.
    sys::trace::seize(nix::unistd::Pid::from_raw(i32::MAX)) == Err(Errno::ESRCH)
}
