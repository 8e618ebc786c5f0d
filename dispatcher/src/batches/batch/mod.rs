//! Running many tasks, a bounded number at once.

mod journal;
mod reorder;

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::FutureExt;
use futures_util::stream::{Stream, StreamExt};
use journal::{Journal, Step};
use reorder::Reorder;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, unconstrained};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::item::{BatchTask, Item, tasks_at_once, unread_input};
use super::job::Job;
use super::resume::{Key, Resume};
use crate::core::finish::Failure;
use crate::core::outcome::{Health, Outcome, Status, full_name};
use crate::engine::dispatcher::Dispatcher;
use crate::features::context::{CancelReason, Rejection};
use crate::resources::pause::Deadline;

/// The most goals that may wait for `--max-agents` without holding up other tasks.
const MAX_UNCOUNTED_GOALS: usize = 1000;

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
        let early_stop = EarlyStop { cancel: self.cancel.clone(), reason: Arc::default() };
        // The deadline has a task of its own, since the loop below waits for a slow reader.
        let _deadline = self.deadline.map(|deadline| early_stop.clone().after(deadline));
        let journal = Arc::new(Journal {
            dispatcher,
            resume: self.resume.clone(),
            job: self.job.clone(),
            cancel: self.cancel.clone(),
        });
        let for_steps = Arc::clone(&journal);
        let steps = tasks.then(move |item| Arc::clone(&for_steps).step_for(item));
        let run = Run {
            max_running: tasks_at_once(self.jobs),
            batch: self,
            journal,
            early_stop,
            outcomes,
            running: JoinSet::new(),
            uncounted_goals: HashSet::new(),
            reorder: Reorder::default(),
            next_position: 0,
            wants_more: true,
            has_unread_input: false,
            has_cancelled_a_task: false,
        };
        run.drive(steps).await
    }
}

/// The state of a batch while it runs.
struct Run {
    batch: Batch,
    journal: Arc<Journal>,
    early_stop: EarlyStop,
    outcomes: mpsc::Sender<Outcome>,
    max_running: usize,
    /// Each gives its position in the batch, and its outcome.
    running: JoinSet<(usize, Outcome)>,
    /// Goals have a queue of their own, so they count toward `jobs` only if that was given.
    uncounted_goals: HashSet<usize>,
    reorder: Reorder,
    next_position: usize,
    wants_more: bool,
    has_unread_input: bool,
    has_cancelled_a_task: bool,
}

impl Run {
    async fn drive(mut self, steps: impl Stream<Item = Step>) -> Result<()> {
        let mut steps = pin!(steps);
        while self.wants_more || !self.running.is_empty() {
            let may_start_another =
                self.running.len() - self.uncounted_goals.len() < self.max_running;
            tokio::select! {
                biased;
                Some(ended) = self.running.join_next() => {
                    let (position, outcome) = ended.context("a task's supervisor failed")?;
                    self.report(position, outcome).await?;
                }
                step = steps.next(), if self.wants_more && may_start_another => match step {
                    Some(Step::Run(one, key)) => self.start(*one, key),
                    Some(Step::Report(outcome)) => self.report_next(*outcome).await?,
                    Some(Step::NoteUnreadInput) => self.has_unread_input = true,
                    None => self.wants_more = false,
                },
            }
        }
        // With tasks perhaps unread, and no other sign of that, the batch would pass for complete.
        if self.has_unread_input && self.early_stop.was_deadline() && !self.has_cancelled_a_task {
            let failure = Failure::new(Status::Cancelled, CancelReason::Deadline);
            let outcome = self.journal.dispatcher.reject(Rejection { failure, ..unread_input() });
            self.report_next(outcome).await?;
        }
        Ok(())
    }

    fn take_position(&mut self) -> usize {
        self.next_position += 1;
        self.next_position - 1
    }

    fn start(&mut self, mut one: BatchTask, key: Option<Key>) {
        let position = self.take_position();
        let is_goal = one.task.goal.is_some();
        if is_goal && self.batch.jobs.is_none() && self.uncounted_goals.len() < MAX_UNCOUNTED_GOALS
        {
            self.uncounted_goals.insert(position);
        }
        let may_queue = is_goal || one.context.placement.is_some() || one.context.origin.is_some();
        one.context.cancel_reason = Some(Arc::clone(&self.early_stop.reason));
        let running = Arc::clone(&self.journal).run(position, one, key);
        let mut running = running.map(move |outcome| (position, outcome)).boxed();
        // Spawned futures are first polled in no fixed order. So a task that may have to wait in the
        // scheduler is polled here, and joins its queue in the order of the batch.
        let ended = if may_queue { unconstrained(&mut running).now_or_never() } else { None };
        match ended {
            Some(ended) => self.running.spawn(async { ended }),
            None => self.running.spawn(running),
        };
    }

    async fn report_next(&mut self, outcome: Outcome) -> Result<()> {
        let position = self.take_position();
        self.report(position, outcome).await
    }

    async fn report(&mut self, position: usize, outcome: Outcome) -> Result<()> {
        self.uncounted_goals.remove(&position);
        if outcome.status == Status::Cancelled {
            self.has_cancelled_a_task = true;
        } else if self.batch.fail_fast && outcome.health() != Health::Healthy {
            let name = full_name(outcome.host.as_deref(), &outcome.id);
            self.early_stop.stop(CancelReason::ProblemIn(name));
        }
        if let Some(job) = &self.batch.job {
            job.record_outcome(position, &outcome).await;
        }
        (self.batch.on_end)(&outcome);

        let mut due =
            if self.batch.unordered { Some(outcome) } else { self.reorder.put(position, outcome) };
        while let Some(outcome) = due {
            if self.outcomes.send(outcome).await.is_err() {
                self.batch.cancel.cancel();
                self.wants_more = false;
            }
            due = self.reorder.take_due().context("cannot read back a waiting outcome")?;
        }
        Ok(())
    }
}

/// Cancels a batch for a reason of its own, which the cancelled tasks then give as their error.
#[derive(Clone)]
struct EarlyStop {
    cancel: CancellationToken,
    reason: Arc<OnceLock<CancelReason>>,
}

impl EarlyStop {
    fn stop(&self, reason: CancelReason) {
        if !self.cancel.is_cancelled() {
            self.reason.get_or_init(|| reason);
            self.cancel.cancel();
        }
    }

    fn after(self, deadline: Duration) -> AbortOnDropHandle<()> {
        let waiting = Deadline::after(deadline).wait();
        AbortOnDropHandle::new(tokio::spawn(
            waiting.map(move |()| self.stop(CancelReason::Deadline)),
        ))
    }

    fn was_deadline(&self) -> bool {
        self.reason.get() == Some(&CancelReason::Deadline)
    }
}
