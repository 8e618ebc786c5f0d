//! `clone`, `fork` and `vfork`, which the broker counts so that `processes` is a hard limit.
//!
//! Counting a task's processes takes a walk through `/proc`, which is too slow for each fork. So the
//! broker keeps an upper bound: the last count, and every fork that it has allowed since. It counts
//! again only when that bound reaches the limit.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::Pid;

use super::caller::Caller;
use super::{Answer, Reply};
use crate::lock;
use crate::protocol::Limit;
use crate::tree::{self, Headcount};

/// A fork that was allowed this long ago is taken to have happened, even if its thread still runs.
const MAX_FORK_TIME: Duration = Duration::from_millis(500);
const RECOUNT_DELAY: Duration = Duration::from_millis(1);

pub struct Forks {
    at_most: Headcount,
    /// For each thread, its last fork and when that was allowed. A walk may not show it yet.
    recent: HashMap<Pid, (Headcount, Instant)>,
}

impl Default for Forks {
    /// A warm task's first process was forked before the task began.
    fn default() -> Self {
        Self { at_most: Headcount::PROCESS, recent: HashMap::new() }
    }
}

pub fn create(caller: &Caller, flags: i32) -> Answer {
    let session = &caller.session;
    let new = if flags & libc::CLONE_THREAD == 0 { Headcount::PROCESS } else { Headcount::THREAD };
    let max = session.limits.max_headcount();
    let mut forks = lock(&session.forks);
    forks.recent.remove(&caller.thread());

    while (forks.at_most + new).exceeds(max) {
        // The runner's own thread starts the task, and a warm interpreter prepares the next one.
        if session.tree.contains(caller.thread()) != Some(true) {
            return Ok(Reply::Resume);
        }
        if session.exceeded_limit().is_some() {
            return Err(Errno::EAGAIN);
        }
        // These are found before the walk, so a fork that ends in between is counted at least once.
        forks.recent.retain(|&thread, (_, allowed_at)| {
            allowed_at.elapsed() < MAX_FORK_TIME && tree::is_busy(thread)
        });
        let seen = Headcount::of(&session.tree.processes());
        if (seen + new).exceeds(max) {
            session.stop_at(Limit::Processes);
            return Err(Errno::EAGAIN);
        }
        forks.at_most = forks.recent.values().fold(seen, |sum, &(unseen, _)| sum + unseen);
        if (forks.at_most + new).exceeds(max) {
            thread::sleep(RECOUNT_DELAY);
        }
    }
    forks.at_most = forks.at_most + new;
    forks.recent.insert(caller.thread(), (new, Instant::now()));
    Ok(Reply::Resume)
}
