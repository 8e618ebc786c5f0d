//! The operating-system half of the dispatcher: processes, limits and the sandbox.
//!
//! ```text
//! dispatcher ── runner ── script ── its children
//! ```
//!
//! A *runner* is a long-lived process that runs one task at a time. It is a subreaper, so a process
//! of the task stays its descendant even after daemonising. The dispatcher sends it a
//! [`protocol::Launch`] with the script's pipes, reads those pipes itself, and gets a
//! [`protocol::Ending`] once every process of the task has ended.
//!
//! A runner has up to three kinds of thread:
//!
//! - The main thread supervises: it reaps, measures, traces and stops the task.
//! - A *spawner* carries a seccomp filter, installed once, which each script inherits from it.
//! - A *broker* answers the calls that the filter cannot decide from registers alone, and
//!   [watches](watch) those that Landlock decides.
//!
//! There is no async runtime here, and all unsafe code is in the [`sys`] module.
//!
//! A module imports only from the rows below its own:
//!
//! | modules | job |
//! |---|---|
//! | [`runner`] | starts, measures and stops tasks |
//! | `broker` | answers trapped system calls |
//! | [`protocol`] | the messages between a dispatcher and a runner |
//! | [`watch`] | works out what Landlock will refuse |
//! | [`sandbox`] | turns grants into Landlock rules and a seccomp filter |
//! | [`sys`], [`tree`] | wraps system calls; finds the processes of a task |
//! | `procfs`, [`tmpdir`], [`wire`] | reads `/proc`; empties a `TMPDIR`; frames messages |

#![deny(unsafe_code)]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("the sandbox supports Linux on x86-64 and aarch64");

mod broker;
#[cfg(test)]
mod layers;
mod procfs;
pub mod protocol;
pub mod runner;
pub mod sandbox;
#[allow(unsafe_code)]
pub mod sys;
pub mod tmpdir;
pub mod tree;
pub mod watch;
pub mod wire;

/// Locks a mutex whose data stays valid even if a holder has panicked.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
