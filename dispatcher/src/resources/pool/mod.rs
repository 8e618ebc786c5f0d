//! The runners of one dispatcher: started when needed, kept for the next task, and bounded by the
//! descriptor limit.

mod channel;
mod daemon;
mod orphans;
mod scratch;
mod slot;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::JoinHandle;
use tokio::time::Timeout;
use tokio_util::task::TaskTracker;

pub use channel::Channel;
pub use daemon::{CommandLine, Daemon, Death};
use orphans::Orphans;
pub use scratch::Scratch;
pub use slot::Slot;
use subagent_runner::lock;
use tokio_util::sync::CancellationToken;

/// A socket, a ruleset, and both ends of three pipes while a task starts.
const DESCRIPTORS_PER_SLOT: u64 = 8;
const DESCRIPTORS_RESERVED: u64 = 32;
/// A runner that is stuck in the kernel is left to a background thread after this long.
const DISCARD_PATIENCE: Duration = Duration::from_secs(3);

/// How many runners may keep warm interpreters.
const MOST_WARM_SLOTS: usize = 32;

pub struct Pool {
    runner: PathBuf,
    idle: Mutex<Vec<Slot>>,
    slots: u32,
    room: Semaphore,
    pub warm_places: Arc<Semaphore>,
    started: AtomicU64,
    script_descriptors: u64,
    orphans: Option<Arc<Orphans>>,
    daemons: TaskTracker,
    closing: CancellationToken,
    /// Last, so that it is removed after the slots in it.
    scratch: Scratch,
}

impl Pool {
    pub fn new(runner: PathBuf, scratch: Scratch, adopt_orphans: bool) -> Result<Self> {
        static ORIGINAL_LIMIT: OnceLock<u64> = OnceLock::new();
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let script_descriptors = *ORIGINAL_LIMIT.get_or_init(|| soft);
        let limit = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
        let slots =
            (limit.saturating_sub(DESCRIPTORS_RESERVED) / DESCRIPTORS_PER_SLOT).clamp(1, 1 << 20);
        Ok(Self {
            runner,
            idle: Mutex::default(),
            slots: slots as u32,
            room: Semaphore::new(slots as usize),
            warm_places: Arc::new(Semaphore::new(MOST_WARM_SLOTS)),
            started: AtomicU64::new(0),
            script_descriptors,
            orphans: adopt_orphans.then(Orphans::adopt).transpose()?.map(Arc::new),
            daemons: TaskTracker::new(),
            closing: CancellationToken::new(),
            scratch,
        })
    }

    pub fn scratch(&self) -> &std::path::Path {
        self.scratch.path()
    }

    /// Waits until there is room for a task, and for `spare` more that it may need in order to end.
    pub async fn room(&self, spare: u32) -> Result<SemaphorePermit<'_>> {
        Ok(self.room.acquire_many(spare.saturating_add(1).min(self.slots)).await?)
    }

    /// A runner for one task. A new one starts up while the caller goes on.
    pub fn take(&self) -> Result<Slot> {
        let idle = lock(&self.idle).pop();
        idle.map_or_else(|| self.start_slot(), Ok)
    }

    fn start_slot(&self) -> Result<Slot> {
        let number = self.started.fetch_add(1, Ordering::Relaxed);
        let directory = self.scratch.path().join(number.to_string());
        let start = || Slot::start(&self.runner, directory, self.script_descriptors);
        match &self.orphans {
            Some(orphans) => orphans.except(start, Slot::pid),
            None => start(),
        }
        .with_context(|| format!("cannot start the runner {}", self.runner.display()))
    }

    /// Takes a slot back, and replaces its runner unless that is ready for another task.
    pub async fn give_back(&self, slot: Slot) {
        if slot.is_ready() {
            return lock(&self.idle).push(slot);
        }
        let _ = self.discarder()(slot).await;
    }

    fn discarder(&self) -> impl FnOnce(Slot) -> Timeout<JoinHandle<()>> + use<> {
        let orphans = self.orphans.clone();
        move |mut slot| {
            tracing::debug!(runner = %slot.pid(), "discarding a runner");
            let discard = tokio::task::spawn_blocking(move || {
                slot.kill_and_wait();
                orphans.inspect(|orphans| orphans.kill_those_of(slot.pid()));
            });
            tokio::time::timeout(DISCARD_PATIENCE, discard)
        }
    }

    pub async fn end_daemons(&self) {
        self.closing.cancel();
        self.daemons.close();
        self.daemons.wait().await;
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // All at once, before each is waited for in turn.
        lock(&self.idle).iter_mut().for_each(Slot::dismiss);
    }
}
