//! Running work that may block, or take long, away from the threads that supervise tasks.
//!
//! One async thread watches the pipes and the clocks of many tasks. If it waited for a dead network
//! mount, or spent a second on a schema, other tasks would time out and signals would go unanswered.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::core::finish::Failure;
use crate::core::task::Limits;
use crate::resources::{pause, threads};

/// Looking up a task's paths may take as long as its `timeout`, and at least this long.
const MIN_LOOK_UP_TIMEOUT: Duration = Duration::from_secs(5);
/// How long work that is wanted even after a cancellation may still take.
const GRACE: Duration = Duration::from_secs(1);

/// Runs `work` on another thread. If the future is dropped, the work goes on and its result is lost.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, result) = oneshot::channel();
    let runtime = Handle::current();
    let in_runtime = move || {
        // The work may make sockets, which belong to a runtime.
        let _entered = runtime.enter();
        catch_unwind(AssertUnwindSafe(work))
    };
    threads::spawn(in_runtime, |result| drop(sender.send(result)));
    result.await.expect("work always has a result").unwrap_or_else(|panic| resume_unwind(panic))
}

/// As [`run`], but quick work is spared the change of thread.
pub async fn run_if<T: Send + 'static>(
    is_slow: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if is_slow { run(work).await } else { work() }
}

/// Runs work that looks at the paths which a task names. One of them may be on a network mount that
/// does not answer, as when the task is a check of that mount.
pub async fn look_up<T: Send + 'static>(
    limits: Limits,
    cancel: &CancellationToken,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Failure> {
    let working = pause::timeout(limits.timeout.max(MIN_LOOK_UP_TIMEOUT), run(work));
    match cancel.run_until_cancelled(working).await {
        Some(Some(found)) => Ok(found),
        Some(None) => Err(Failure::not_started("a path that the task names does not answer")),
        None => Err(Failure::cancelled_before_start()),
    }
}

/// Waits for `work`, but gives up on it soon after `cancel` has fired.
pub async fn until_soon_after<T>(
    cancel: &CancellationToken,
    work: impl Future<Output = T>,
) -> Option<T> {
    let overdue = async {
        cancel.cancelled().await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        biased;
        result = work => Some(result),
        () = overdue => None,
    }
}
