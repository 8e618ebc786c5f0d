//! A runner that is in somebody's hands, and the ways in which it ends.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use super::Slot;
use super::orphans::Orphans;
use crate::resources::{blocking, threads};

/// After this long, a runner that is stuck in the kernel is left to a background thread.
const KILL_TIMEOUT: Duration = Duration::from_secs(3);

/// A slot that is cleaned up after, however its holder ends. Dropping it ends any task in it.
pub struct Lease {
    /// It is `None` only while the lease ends.
    slot: Option<Slot>,
    orphans: Option<Arc<Orphans>>,
}

impl Lease {
    pub(super) fn new(slot: Slot, orphans: Option<Arc<Orphans>>) -> Self {
        Self { slot: Some(slot), orphans }
    }

    /// Kills a runner that cannot be trusted to answer, with all that it leaves behind.
    pub(super) async fn kill(mut self) {
        tracing::debug!(runner = %self.pid(), "discarding a runner");
        let killing = blocking::run(move || {
            self.kill_and_wait();
            self.end();
        });
        let _ = tokio::time::timeout(KILL_TIMEOUT, killing).await;
    }

    /// Lets the runner exit, and blocks until it has.
    pub(super) fn end(mut self) {
        if let Some(cleanup) = self.take_cleanup() {
            cleanup();
        }
    }

    fn take_cleanup(&mut self) -> Option<impl FnOnce() + use<>> {
        let mut slot = self.slot.take()?;
        let orphans = self.orphans.take();
        slot.dismiss();
        Some(move || {
            let runner = slot.pid();
            slot.wait();
            if let Some(orphans) = orphans {
                orphans.kill_those_of(runner);
            }
            // Its directory goes with it, now that no process can write there.
            drop(slot);
        })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(cleanup) = self.take_cleanup() else { return };
        match tokio::runtime::Handle::try_current() {
            Ok(_) => threads::spawn(cleanup, drop),
            Err(_) => cleanup(),
        }
    }
}

impl Deref for Lease {
    type Target = Slot;

    fn deref(&self) -> &Slot {
        self.slot.as_ref().expect("a lease has its slot until it ends")
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Slot {
        self.slot.as_mut().expect("a lease has its slot until it ends")
    }
}
