//! A limit on how many tasks do something at once. The scheduler decides which queues a task joins.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Gives out a fixed number of permits, in the order in which they were asked for.
#[derive(Clone, Debug)]
pub struct Queue(Arc<Semaphore>);

/// It returns to its queue when it is dropped.
pub type Permit = OwnedSemaphorePermit;

impl Queue {
    pub fn new(permits: usize) -> Self {
        Self(Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS))))
    }

    pub async fn wait(&self) -> Permit {
        self.wait_for(1).await
    }

    /// Waits until `count` permits are free together.
    pub async fn wait_for(&self, count: u32) -> Permit {
        Arc::clone(&self.0).acquire_many_owned(count).await.expect("a queue is never closed")
    }

    /// A permit, if one is free now.
    pub fn try_take(&self) -> Option<Permit> {
        Arc::clone(&self.0).try_acquire_owned().ok()
    }
}
