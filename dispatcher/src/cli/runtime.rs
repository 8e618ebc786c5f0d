//! The threads that supervise tasks.

use std::path::Path;
use std::thread;

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::{Pid, gettid};
use tokio::runtime::{Builder, Runtime};

/// Tasks are supervised on worker threads, so that a slow reader of stdout cannot stall them.
pub fn with_workers() -> Result<Runtime> {
    let cores = sched_getaffinity(Pid::from_raw(0))?;
    let cores = (0..CpuSet::count()).filter(|&cpu| cores.is_set(cpu) == Ok(true)).count();
    check_room_for_a_thread().context("cannot start a thread")?;
    let workers = (cores / 4).clamp(1, 8);
    Ok(Builder::new_multi_thread().worker_threads(workers).enable_all().build()?)
}

/// A runtime for work that is all done on the calling thread.
pub fn without_workers() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

/// tokio panics if it cannot start its first worker, as under a tight `ulimit -u`.
fn check_room_for_a_thread() -> std::io::Result<()> {
    let probe = thread::Builder::new().spawn(gettid)?;
    if let Ok(id) = probe.join() {
        // A thread counts toward the limit for a moment after it can be joined.
        while Path::new(&format!("/proc/self/task/{id}")).exists() {
            thread::yield_now();
        }
    }
    Ok(())
}
