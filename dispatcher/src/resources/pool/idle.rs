//! The runners that wait for a task, and when they stop waiting.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use subagent_runner::lock;
use tokio_util::task::AbortOnDropHandle;

use super::Lease;

/// How long a runner that a burst of tasks has left over is kept. A new one takes about 2 ms.
const SURPLUS_LIFETIME: Duration = Duration::from_secs(10);
const MIN_LIFETIME: Duration = Duration::from_secs(1);

/// The runner that was used last is at the end, and is the next to be used.
type Waiting = Mutex<Vec<(Lease, Instant)>>;

pub struct Idle {
    waiting: Arc<Waiting>,
    keep_warm: Duration,
    /// The task that retires runners. It ends with its runtime, and is then started again.
    retiring: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Idle {
    pub fn new(keep_warm: Duration) -> Self {
        Self { waiting: Arc::default(), keep_warm, retiring: Mutex::default() }
    }

    pub fn take(&self) -> Option<Lease> {
        lock(&self.waiting).pop().map(|(lease, _)| lease)
    }

    pub fn put(&self, lease: Lease) {
        lock(&self.waiting).push((lease, Instant::now()));
        let mut retiring = lock(&self.retiring);
        if retiring.as_ref().is_none_or(AbortOnDropHandle::is_finished) {
            let task = tokio::spawn(retire_overdue(Arc::clone(&self.waiting), self.keep_warm));
            *retiring = Some(AbortOnDropHandle::new(task));
        }
    }
}

/// How long a runner is kept without a task. The last one to be used counts as a warm one, so that
/// tasks which come minutes apart still find the runner that has counted their kind.
fn lifetime(keep_warm: Duration, is_warm_or_last: bool) -> Duration {
    let lifetime = if is_warm_or_last { keep_warm } else { keep_warm.min(SURPLUS_LIFETIME) };
    lifetime.max(MIN_LIFETIME)
}

async fn retire_overdue(waiting: Arc<Waiting>, keep_warm: Duration) {
    loop {
        tokio::time::sleep(lifetime(keep_warm, false) / 2).await;
        let mut waiting = lock(&waiting);
        let last = waiting.last().map(|(lease, _)| lease.pid());
        waiting.retain(|(lease, since)| {
            since.elapsed() < lifetime(keep_warm, lease.may_be_warm() || Some(lease.pid()) == last)
        });
    }
}

impl Drop for Idle {
    fn drop(&mut self) {
        let mut waiting = std::mem::take(&mut *lock(&self.waiting));
        // All are told to exit before any is waited for.
        for (lease, _) in &mut waiting {
            lease.dismiss();
        }
        for (lease, _) in waiting {
            lease.end();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_runner_that_may_be_warm_waits_for_minutes() {
        let seconds =
            |keep_warm, is_warm| lifetime(Duration::from_secs(keep_warm), is_warm).as_secs();
        assert_eq!((seconds(300, true), seconds(300, false)), (300, 10));
        assert_eq!((seconds(2, true), seconds(2, false)), (2, 2));
        assert_eq!((seconds(0, true), seconds(0, false)), (1, 1));
    }
}
