//! The runners of one dispatcher. Each is started when it is needed, kept for the next task, and
//! retired when none comes. The scheduler decides how many may be busy.

mod channel;
mod daemon;
mod idle;
mod lease;
mod orphans;
mod scratch;
mod slot;

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
pub use channel::Channel;
pub use daemon::{CommandLine, Daemon, Death};
use idle::Idle;
pub use lease::Lease;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use orphans::Orphans;
pub use scratch::{Scratch, ScratchKeeper};
pub use slot::Slot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::resources::queue::Queue;

/// A socket, a ruleset, and both ends of three pipes while a task starts. `/dev/null` is one more
/// for a moment, which the reserve covers.
const DESCRIPTORS_PER_SLOT: u64 = 8;
const DESCRIPTORS_RESERVED: u64 = 32;
/// How many runners may keep warm interpreters.
const MAX_WARM_SLOTS: usize = 32;

pub struct Pool {
    runner: PathBuf,
    idle: Idle,
    capacity: u32,
    warm_permits: Queue,
    slots_started: AtomicU64,
    /// The soft limit on descriptors that scripts get, which is the one that this process began with.
    script_descriptors: u64,
    orphans: Option<Arc<Orphans>>,
    daemons: TaskTracker,
    closing: CancellationToken,
    /// It comes last, so that it is removed after the slots in it.
    scratch: ScratchKeeper,
}

impl Pool {
    /// `keep_warm` is how long a warm Python waits for another task.
    pub fn new(
        runner: PathBuf,
        scratch: ScratchKeeper,
        keep_warm: Duration,
        adopt_orphans: bool,
    ) -> Result<Self> {
        static ORIGINAL_LIMIT: OnceLock<u64> = OnceLock::new();
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let script_descriptors = *ORIGINAL_LIMIT.get_or_init(|| soft);
        let limit = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
        let capacity = limit.saturating_sub(DESCRIPTORS_RESERVED) / DESCRIPTORS_PER_SLOT;
        Ok(Self {
            runner,
            idle: Idle::new(keep_warm),
            capacity: capacity.clamp(1, 1 << 20) as u32,
            warm_permits: Queue::new(MAX_WARM_SLOTS),
            slots_started: AtomicU64::new(0),
            script_descriptors,
            orphans: if adopt_orphans { Some(Arc::new(Orphans::adopt()?)) } else { None },
            daemons: TaskTracker::new(),
            closing: CancellationToken::new(),
            scratch,
        })
    }

    /// How many runners this process has descriptors for.
    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    pub fn scratch(&self) -> Arc<Scratch> {
        self.scratch.latest()
    }

    /// A runner for one task. It blocks while a new one is executed, but not until that is ready.
    pub fn take(&self) -> Result<Lease> {
        let scratch = self.scratch.checked()?;
        let usable =
            std::iter::from_fn(|| self.idle.take()).find(|slot| slot.is_whole_in(&scratch));
        usable.map_or_else(|| self.start_slot(scratch), Ok)
    }

    fn start_slot(&self, scratch: Arc<Scratch>) -> Result<Lease> {
        let number = self.slots_started.fetch_add(1, Ordering::Relaxed);
        let warm_permits = self.warm_permits.clone();
        let start =
            || Slot::start(&self.runner, scratch, number, self.script_descriptors, warm_permits);
        let slot = match &self.orphans {
            Some(orphans) => orphans.except(start, Slot::pid),
            None => start(),
        };
        let slot =
            slot.with_context(|| format!("cannot start the runner {}", self.runner.display()))?;
        Ok(Lease::new(slot, self.orphans.clone()))
    }

    /// Takes a runner back, and kills it unless it is ready for another task.
    pub async fn give_back(&self, lease: Lease) {
        if lease.is_ready() { self.idle.put(lease) } else { lease.kill().await }
    }

    pub async fn end_daemons(&self) {
        self.closing.cancel();
        self.daemons.close();
        self.daemons.wait().await;
    }
}

/// How many bytes wait to be read from a pipe or a socket.
pub fn unread_bytes(fd: impl AsFd) -> Option<u64> {
    // `nix` has this request only through unsafe code.
    rustix::io::ioctl_fionread(fd).ok()
}
