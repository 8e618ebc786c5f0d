//! Running many tasks, a bounded number at once.

mod journal;
mod reorder;

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::FutureExt;
use futures_util::stream::{Stream, StreamExt};
use tokio::sync::mpsc;
use tokio::task::{JoinSet, unconstrained};
use tokio_util::task::AbortOnDropHandle;

use crate::batches::source::Item;
use crate::core::outcome::full_name;
use crate::core::outcome::{Health, Outcome, Status};
use crate::engine::dispatcher::Dispatcher;
use crate::resources::store::{Job, Resume};
use journal::Journal;
use reorder::Reorder;
use tokio_util::sync::CancellationToken;

const MOST_QUEUED_GOALS: usize = 1000;
const DEADLINE_PASSED: &str = "the batch's deadline passed";

/// How a batch is run.
#[derive(Clone)]
pub struct Batch {
    /// The most tasks at once; by default the larger of 8 and the number of cores. The descriptor
    /// limit may make it fewer.
    pub jobs: Option<NonZeroUsize>,
    /// Outcomes as they come, and not in the order of their tasks.
    pub unordered: bool,
    /// Stops the tasks that are running, and reports the rest as cancelled.
    pub cancel: CancellationToken,
    /// Fires `cancel` at the first outcome that is not healthy.
    pub fail_fast: bool,
    /// Fires `cancel` this long after the start.
    pub deadline: Option<Duration>,
    /// Skips what an earlier run finished, and records this one.
    pub resume: Option<Arc<Resume>>,
    /// Records the outcomes for `wait`, and lets tasks be stopped singly.
    pub job: Option<Arc<Job>>,
    /// Called as each task ends, even if its outcome has to wait its turn.
    pub on_end: Arc<dyn Fn(&Outcome) + Send + Sync>,
}

pub(crate) fn at_once(jobs: Option<NonZeroUsize>) -> usize {
    // Checks mostly wait, so even a small machine can run several.
    let default = || std::thread::available_parallelism().map_or(8, |cores| cores.get().max(8));
    jobs.map_or_else(default, NonZeroUsize::get)
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            jobs: None,
            unordered: false,
            cancel: CancellationToken::new(),
            fail_fast: false,
            deadline: None,
            resume: None,
            job: None,
            on_end: Arc::new(|_| ()),
        }
    }
}

impl Batch {
    /// Sends one outcome for each task. A slow task holds back later outcomes, but never later
    /// tasks. If the receiver goes away, the tasks are cancelled.
    pub async fn run(
        self,
        dispatcher: Dispatcher,
        tasks: impl Stream<Item = Item> + Unpin,
        outcomes: mpsc::Sender<Outcome>,
    ) -> Result<()> {
        let jobs = at_once(self.jobs);
        let journal = Journal { dispatcher, resume: self.resume.clone(), job: self.job.clone() };
        let cutter = Cutter { cancel: self.cancel.clone(), reason: Arc::default() };
        // On a task of its own, since this loop waits for a slow reader.
        let _deadline = self.deadline.map(|deadline| {
            let cutter = cutter.clone();
            AbortOnDropHandle::new(tokio::spawn(
                tokio::time::sleep(deadline).map(move |()| cutter.cut_off(DEADLINE_PASSED)),
            ))
        });
        let (mut tasks, mut more) = (tasks.enumerate(), true);
        let (mut running, mut reorder) = (JoinSet::new(), Reorder::default());
        let (mut count, mut any_cancelled) = (0, false);
        // Goals have a queue of their own, and hold up other tasks only if `jobs` is given.
        let mut goals = HashSet::new();
        while more || !running.is_empty() {
            let (index, mut outcome) = tokio::select! {
                biased;
                Some(ended) = running.join_next() => ended.context("a task's supervisor failed")?,
                item = tasks.next(), if more && running.len() - goals.len() < jobs => {
                    more = item.is_some();
                    count += usize::from(more);
                    match item {
                        Some((index, item)) => {
                            let is_goal = item.as_ref().is_ok_and(|task| task.goal.is_some());
                            goals.extend((is_goal && self.jobs.is_none() && goals.len() < MOST_QUEUED_GOALS).then_some(index));
                            let queues = is_goal || item.as_ref().is_ok_and(|task| task.host.is_some());
                            let mut run = journal.run(index, item, self.cancel.clone()).boxed();
                            // Spawned tasks start in no fixed order, so it takes its place in the queue now.
                            match queues.then(|| unconstrained(&mut run).now_or_never()).flatten() {
                                Some(ended) => running.spawn(async { ended }),
                                None => running.spawn(run),
                            };
                        }
                        // With tasks perhaps unread, the batch must not pass for complete.
                        None if cutter.reason.get().is_some_and(|why| why == DEADLINE_PASSED) && !any_cancelled && running.is_empty() => {
                            running.spawn(async move { (count, Outcome::new("stdin", Status::Cancelled)) });
                        }
                        None => {}
                    }
                    continue;
                }
            };
            goals.remove(&index);
            if outcome.status == Status::Cancelled {
                any_cancelled = true;
                outcome.error = cutter.reason.get().cloned().or(outcome.error);
            } else if self.fail_fast && outcome.health() != Health::Healthy {
                let name = full_name(outcome.host.as_deref(), &outcome.id);
                cutter.cut_off(&format!("cut off after a problem in {name}"));
            }
            if let Some(job) = &self.job {
                job.record(index, &outcome).await;
            }
            (self.on_end)(&outcome);

            let mut due = if self.unordered { Some(outcome) } else { reorder.put(index, outcome) };
            while let Some(outcome) = due {
                if outcomes.send(outcome).await.is_err() {
                    self.cancel.cancel();
                    more = false;
                }
                due = reorder.take_due().context("cannot read back a waiting outcome")?;
            }
        }
        Ok(())
    }
}

/// Cancels a batch for a reason of its own, which the cancelled tasks then give.
#[derive(Clone)]
struct Cutter {
    cancel: CancellationToken,
    reason: Arc<OnceLock<String>>,
}

impl Cutter {
    fn cut_off(&self, why: &str) {
        if !self.cancel.is_cancelled() {
            self.reason.get_or_init(|| {
                crate::core::text::one_line(why, crate::core::outcome::ERROR_CHARS)
            });
            self.cancel.cancel();
        }
    }
}
