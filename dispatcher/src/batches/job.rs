//! A background job, as the process that runs it holds it.
//!
//! [`Job::create`] records every task before the caller goes on. The batch then records the start
//! and the outcome of each, and [`Job::finish`] records the end.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use subagent_runner::lock;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::item::{Item, host_of, id_of};
use crate::core::json::Json;
use crate::core::outcome::Outcome;
use crate::core::view::View;
use crate::resources::store::{JobRecord, State, StopRequest, TaskName};

/// The least time between two records of one task's progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// How long a full disk is given to get room for the job's outcomes.
const DISK_TIMEOUT: Duration = Duration::from_secs(600);
const DISK_RETRY_DELAY: Duration = Duration::from_millis(250);

/// By position, the tokens that stop single tasks.
type TaskTokens = Mutex<HashMap<usize, CancellationToken>>;

/// A job that is running in this process.
pub struct Job {
    record: JobRecord,
    cancel: CancellationToken,
    tasks: Arc<TaskTokens>,
    /// Outcomes that could not be written when they came.
    unrecorded: Mutex<Vec<(usize, String)>>,
    _listener: AbortOnDropHandle<()>,
}

impl Job {
    /// Records a job with these tasks. A request to stop all of it fires `cancel`.
    pub async fn create(
        state: &State,
        items: &[Item],
        view: &View,
        cancel: CancellationToken,
    ) -> Result<Self> {
        let names = items.iter().map(|item| TaskName { id: id_of(item), host: host_of(item) });
        let record = JobRecord::create(state, names.collect(), view).await;
        let record = record.context("cannot record the job")?;

        let tasks = Arc::<TaskTokens>::default();
        let mut requests = record.stop_requests()?;
        let all = cancel.clone();
        let each = Arc::clone(&tasks);
        let listener = tokio::spawn(async move {
            while let Some(request) = requests.next().await {
                match request {
                    StopRequest::All => all.cancel(),
                    StopRequest::Task { position } => {
                        lock(&each).entry(position).or_default().cancel()
                    }
                }
            }
        });
        let _listener = AbortOnDropHandle::new(listener);
        Ok(Self { record, cancel, tasks, unrecorded: Mutex::default(), _listener })
    }

    /// The name that `wait` and `stop` take.
    pub fn name(&self) -> &str {
        self.record.name()
    }

    /// A token that fires with `batch`, or when this one task is stopped.
    pub(crate) fn token_of(&self, position: usize, batch: &CancellationToken) -> CancellationToken {
        lock(&self.tasks).entry(position).or_insert_with(|| batch.child_token()).clone()
    }

    pub(crate) async fn record_start(&self, position: usize) -> Result<()> {
        self.record.update_task(position, None).await
    }

    /// Keeps a task's latest progress on record, for `jobs`. It never returns.
    pub(crate) async fn record_progress(
        &self,
        position: usize,
        mut progress: watch::Receiver<String>,
    ) -> Infallible {
        while progress.changed().await.is_ok() {
            let latest = progress.borrow_and_update().clone();
            let _ = self.record.update_progress(position, latest).await;
            tokio::time::sleep(PROGRESS_INTERVAL).await;
        }
        std::future::pending().await
    }

    pub(crate) async fn record_outcome(&self, position: usize, outcome: &Outcome) {
        lock(&self.tasks).remove(&position);
        let line = Json::of(outcome).into_string();
        if self.record.update_task(position, Some(line.clone())).await.is_err() {
            lock(&self.unrecorded).push((position, line));
        }
    }

    /// Records the end of the job, and what its command would have said on stderr. A full disk is
    /// given a while to get room, since the job's outcomes exist nowhere else.
    pub async fn finish(&self, exit_code: u8, error: Option<String>) -> Result<()> {
        let began = Instant::now();
        let unrecorded = std::mem::take(&mut *lock(&self.unrecorded));
        for (position, line) in unrecorded {
            while let Err(error) = self.record.update_task(position, Some(line.clone())).await {
                ensure!(began.elapsed() < DISK_TIMEOUT && !self.cancel.is_cancelled(), error);
                tokio::time::sleep(DISK_RETRY_DELAY).await;
            }
        }
        self.record.end(self.cancel.is_cancelled(), exit_code, error).await
    }
}
