//! Ctrl-Z: the tasks and their clocks are paused for as long as this process is stopped.

use std::os::fd::AsFd;

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use subagent_dispatcher::with_tasks_paused;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

/// The size of `struct signalfd_siginfo`.
const SIGNAL_BYTES: usize = 128;

/// Holds SIGTSTP back for [`listen`]. Call it before any thread exists, so that all inherit that.
///
/// The signal gets no handler. So when it is let through, it stops the process as it would any
/// other, and does nothing if it is ignored or no shell is left to continue the process.
pub fn hold_back() -> Result<()> {
    Ok(SigSet::from(Signal::SIGTSTP).thread_block()?)
}

/// Starts listening on the current runtime.
pub fn listen() -> Result<()> {
    let only_stop = SigSet::from(Signal::SIGTSTP);
    let signals = SignalFd::with_flags(&only_stop, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let signals = signals.as_fd().try_clone_to_owned()?;
    let mut signals = pipe::Receiver::from_owned_fd_unchecked(signals)?;
    tokio::spawn(async move {
        while signals.read_exact(&mut [0; SIGNAL_BYTES]).await.is_ok() {
            with_tasks_paused(|| {
                // None of these calls can fail with a valid signal.
                let _ = raise(Signal::SIGTSTP);
                let _ = only_stop.thread_unblock();
                let _ = only_stop.thread_block();
            });
        }
    });
    Ok(())
}
