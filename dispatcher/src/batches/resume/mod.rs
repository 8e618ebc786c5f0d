//! Batches that can be run again without losing finished work or silently repeating any.
//!
//! A task is recorded as started before it starts, and its outcome before anybody sees it.

mod digest;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use anyhow::{Context, Result};
use digest::Digests;
use subagent_runner::lock;
use tokio_util::sync::CancellationToken;

use super::item::BatchTask;
use crate::core::outcome::{Health, Outcome, Status, full_name};
use crate::core::shard::Shard;
use crate::resources::blocking;
use crate::resources::store::{Digest, Lock, Recorded, ResumeRecord, State};

/// One run of a named batch.
pub struct Resume {
    record: ResumeRecord,
    retry_unknown: bool,
    digests: Arc<Mutex<Digests>>,
    /// Whether the run was cancelled while a script did not answer, so that `digests` is still held.
    is_stuck: AtomicBool,
    _only_run: Lock,
}

/// A task, as its batch's record knows it.
pub(crate) struct Key {
    digest: Digest,
    /// Its host and its id.
    name: String,
}

/// What earlier runs mean for a task.
#[derive(Debug)]
pub(crate) enum Earlier {
    /// It has never run, or was not healthy.
    MustRun,
    /// It was running when an earlier run died, and may have taken effect.
    Unknown,
    Healthy(Box<Outcome>),
}

impl Resume {
    /// Fails if another run has the name. With `retry_unknown`, tasks that were running when an
    /// earlier run died are run again.
    pub async fn open(
        state: &State,
        name: &str,
        shard: Option<Shard>,
        retry_unknown: bool,
    ) -> Result<Self> {
        // Shares run side by side, and have one record, since an edit moves tasks between them.
        let directory = state.directory().to_owned();
        let lock_name = Shard::qualify(name, shard);
        let _only_run =
            blocking::run(move || Lock::take_for("batch", &directory, &lock_name)).await?;
        let record = ResumeRecord::open(state, name).await.context("cannot record the batch")?;
        let is_stuck = AtomicBool::new(false);
        Ok(Self { record, retry_unknown, digests: Arc::default(), is_stuck, _only_run })
    }

    /// Call it for each task, in order. It gives up if the task's script does not answer soon after
    /// `cancel` has fired.
    pub(crate) async fn key_of(&self, one: &BatchTask, cancel: &CancellationToken) -> Option<Key> {
        if self.is_stuck.load(Ordering::Relaxed) {
            return None;
        }
        let host = one.context.host_name();
        let name = full_name(host.as_deref(), &one.task.name());
        let digests = Arc::clone(&self.digests);
        let task = one.task.clone();
        let label = one.label();
        let reading = blocking::run(move || lock(&digests).next(&task, &label, host.as_deref()));
        let digest = blocking::until_soon_after(cancel, reading).await;
        self.is_stuck.store(digest.is_none(), Ordering::Relaxed);
        Some(Key { digest: digest?, name })
    }

    pub(crate) async fn earlier(&self, key: &Key) -> Result<Earlier> {
        let recorded = self.record.find(key.digest).await?;
        Ok(decide(recorded, self.record.was_unfinished(&key.name), self.retry_unknown))
    }

    pub(crate) async fn record_start(&self, key: &Key) -> Result<()> {
        self.record.record_start(key.digest, &key.name).await?;
        if self.retry_unknown && self.record.was_unfinished(&key.name) {
            self.record.forget_earlier_starts(key.digest, &key.name).await?;
        }
        Ok(())
    }

    pub(crate) async fn record_end(&self, key: &Key, outcome: &Outcome) -> Result<()> {
        if outcome.status == Status::Unknown {
            return Ok(());
        }
        let finished_at = Some(humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
        let outcome = Outcome { finished_at, ..outcome.clone() };
        self.record.update(key.digest, &key.name, Some(outcome)).await
    }
}

/// `id_was_unfinished` covers a task that has been edited since a crash, which does not make it safe
/// to run again.
fn decide(recorded: Recorded, id_was_unfinished: bool, retry_unknown: bool) -> Earlier {
    match recorded {
        Recorded::Outcome(outcome) if outcome.health() == Health::Healthy => {
            Earlier::Healthy(outcome)
        }
        Recorded::Start if !retry_unknown => Earlier::Unknown,
        Recorded::Nothing if id_was_unfinished && !retry_unknown => Earlier::Unknown,
        _ => Earlier::MustRun,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ended(result: &str) -> Recorded {
        let result = Some(result.parse().unwrap());
        Recorded::Outcome(Outcome { result, ..Outcome::new("a", Status::Ok) }.into())
    }

    #[test]
    fn only_a_healthy_outcome_stands() {
        assert!(matches!(decide(ended("{}"), false, true), Earlier::Healthy(_)));
        assert!(matches!(decide(ended(r#"{"healthy":false}"#), false, false), Earlier::MustRun));
        assert!(matches!(decide(Recorded::Nothing, false, false), Earlier::MustRun));
    }

    #[test]
    fn a_task_that_may_have_run_is_repeated_only_on_request() {
        assert!(matches!(decide(Recorded::Start, true, false), Earlier::Unknown));
        assert!(matches!(decide(Recorded::Nothing, true, false), Earlier::Unknown));
        assert!(matches!(decide(Recorded::Start, true, true), Earlier::MustRun));
    }
}
