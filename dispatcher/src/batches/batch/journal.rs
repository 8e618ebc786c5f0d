//! Running a task of a batch with its start and end on record, if the batch keeps one.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::{BoxFuture, FutureExt};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::batches::item::{BatchTask, Item, is_unread_input};
use crate::batches::job::Job;
use crate::batches::resume::{Earlier, Key, Resume};
use crate::core::finish::Failure;
use crate::core::outcome::Outcome;
use crate::engine::dispatcher::Dispatcher;
use crate::features::context::{Recorder, Rejection};
use crate::resources::store::died_with_owner;

pub struct Journal {
    pub dispatcher: Dispatcher,
    pub resume: Option<Arc<Resume>>,
    pub job: Option<Arc<Job>>,
    pub cancel: CancellationToken,
}

/// What is to be done with an item.
pub enum Step {
    Run(Box<BatchTask>, Option<Key>),
    /// Its outcome is known already.
    Report(Box<Outcome>),
    /// The item only says that stdin was not read to its end.
    NoteUnreadInput,
}

impl Journal {
    /// Call it for each item, in order.
    pub async fn step_for(self: Arc<Self>, item: Item) -> Step {
        if is_unread_input(&item) {
            return Step::NoteUnreadInput;
        }
        match (item, &self.resume) {
            (Err(rejection), _) => Step::Report(self.dispatcher.reject(rejection).into()),
            (Ok(one), None) => Step::Run(one.into(), None),
            (Ok(one), Some(resume)) => Box::pin(self.resume(one, resume)).await,
        }
    }

    async fn resume(&self, one: BatchTask, resume: &Resume) -> Step {
        let id = one.task.name();
        let host = one.context.host_name();
        let not_run = |failure| {
            self.dispatcher.reject(Rejection { id: id.clone(), host: host.clone(), failure })
        };
        let Some(key) = resume.key_of(&one, &self.cancel).await else {
            return Step::Report(not_run(Failure::cancelled_before_start()).into());
        };
        let outcome = match resume.earlier(&key).await {
            Ok(Earlier::MustRun) => return Step::Run(one.into(), Some(key)),
            Ok(Earlier::Healthy(earlier)) => Outcome { id, host, resumed: true, ..*earlier },
            Ok(Earlier::Unknown) => {
                Outcome { hint: Some("--retry-unknown".into()), ..not_run(died_with_owner()) }
            }
            Err(why) => not_run(Failure::not_started(why.context("cannot read its record"))),
        };
        Step::Report(outcome.into())
    }

    /// Runs the task that is at `position` in its batch.
    pub async fn run(
        self: Arc<Self>,
        position: usize,
        mut one: BatchTask,
        key: Option<Key>,
    ) -> Outcome {
        if self.job.is_some() || key.is_some() {
            one.context.recorder =
                Some(Arc::new(Entry { journal: Arc::clone(&self), position, key }));
        }
        let Some(job) = &self.job else { return one.run(&self.dispatcher, &self.cancel).await };
        let (progress, reported) = watch::channel(String::new());
        one.context.progress = Some(progress);
        let cancel = job.token_of(position, &self.cancel);
        tokio::select! {
            biased;
            outcome = one.run(&self.dispatcher, &cancel) => outcome,
            never = job.record_progress(position, reported) => match never {},
        }
    }
}

/// One task's place in the records. A job's outcomes are recorded by the batch, since it has them
/// also for tasks that never start.
struct Entry {
    journal: Arc<Journal>,
    position: usize,
    key: Option<Key>,
}

impl Entry {
    fn resume(&self) -> Option<(&Resume, &Key)> {
        self.journal.resume.as_deref().zip(self.key.as_ref())
    }
}

impl Recorder for Entry {
    fn record_start(&self) -> BoxFuture<'_, Result<()>> {
        let recording = async {
            if let Some(job) = &self.journal.job {
                job.record_start(self.position).await?;
            }
            match self.resume() {
                Some((resume, key)) => resume.record_start(key).await,
                None => Ok(()),
            }
        };
        recording.boxed()
    }

    fn record_end<'a>(&'a self, outcome: &'a Outcome) -> BoxFuture<'a, Result<()>> {
        match self.resume() {
            Some((resume, key)) => resume.record_end(key, outcome).boxed(),
            None => async { Ok(()) }.boxed(),
        }
    }
}
