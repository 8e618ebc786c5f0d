//! Making attempts at a task until one is good, or none is left.

use tokio_util::sync::CancellationToken;

use super::scheduler::Admission;
use crate::core::finish::{Draft, Failure};
use crate::core::outcome::{Health, Outcome, Status};
use crate::core::task::ResolvedTask;

/// Returns the draft of the last attempt.
pub async fn with_retries<Attempt: Future<Output = Result<Draft, Failure>>>(
    task: &ResolvedTask,
    admission: &Admission,
    cancel: &CancellationToken,
    attempt: impl Fn() -> Attempt,
) -> Draft {
    let mut attempts = 0u32;
    loop {
        attempts = attempts.saturating_add(1);
        let mut draft = attempt().await.unwrap_or_else(|failure| Draft::failed(&task.id, failure));
        if task.retries.count > 0 {
            draft.outcome.attempts = Some(attempts);
        }
        if attempts > task.retries.count || !is_worth_retrying(&draft.outcome) {
            return draft;
        }
        if cancel.run_until_cancelled(admission.pause(task.retries.delay)).await.is_none() {
            let last = draft.outcome.health();
            let why = format!("cancelled before its next attempt; the last was {last}");
            draft.fail(Failure::new(Status::Cancelled, why));
            return draft;
        }
    }
}

/// Any other status would only come again.
fn is_worth_retrying(outcome: &Outcome) -> bool {
    match outcome.status {
        Status::Failed | Status::Timeout | Status::Stalled => true,
        Status::Ok => outcome.health() != Health::Healthy,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use serde_json::json;

    use super::*;

    /// The status and `attempts` of a task with two retries, whose attempts end in these statuses.
    async fn after(statuses: &[Status], cancel: &CancellationToken) -> (Status, Option<u32>) {
        let task = ResolvedTask::of_json(json!({"code": "", "retries": 2, "retry_delay": 0}));
        let made = Cell::new(0);
        let attempt = || async { Err(Failure::new(statuses[made.replace(made.get() + 1)], "")) };
        let outcome = with_retries(&task, &Admission::default(), cancel, attempt).await.outcome;
        (outcome.status, outcome.attempts)
    }

    #[tokio::test]
    async fn only_a_failure_that_may_pass_is_tried_again() {
        let never = CancellationToken::new();
        let passing = [Status::Failed, Status::Timeout, Status::Stalled];
        assert_eq!(after(&passing, &never).await, (Status::Stalled, Some(3)));
        for lasting in [Status::Denied, Status::Limit, Status::BadResult, Status::NotStarted] {
            assert_eq!(after(&[Status::Failed, lasting], &never).await, (lasting, Some(2)));
        }
    }

    #[tokio::test]
    async fn a_cancellation_between_attempts_makes_no_more() {
        let cancelled = CancellationToken::new();
        cancelled.cancel();
        assert_eq!(after(&[Status::Failed], &cancelled).await, (Status::Cancelled, Some(1)));
    }
}
