//! The work of one parent agent, whichever protocol it speaks. Its tasks can only narrow the
//! grants that the session was started with.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::stream;
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use crate::batches::batch::Batch;
use crate::batches::source::{Defaults, Ids, Item, id_of};
use crate::core::outcome::{Health, Outcome};
use crate::core::task::{Read, Task};
use crate::engine::dispatcher::Dispatcher;
use crate::features::tools::Host;
use crate::front::report::View;
use crate::resources::plan::{Parent, Route};
use crate::resources::store::Job;
use subagent_runner::lock;
use tokio_util::sync::CancellationToken;

/// How a parent agent is served.
pub struct Service {
    /// The grants and limits of every task, which a task can only narrow.
    pub defaults: Defaults,
    /// The longest `timeout` that a task may ask for.
    pub max_timeout: Duration,
    /// The most tasks at once, as for a batch.
    pub jobs: Option<NonZeroUsize>,
    /// Ends the service, as the end of its input does.
    pub cancel: CancellationToken,
}

pub(crate) struct Session {
    pub dispatcher: Dispatcher,
    pub parent: Arc<Parent>,
    pub cancel: CancellationToken,
    /// All that must end before the session does.
    pub work: TaskTracker,
    ids: Mutex<Ids>,
    /// For each id that is in use, what cancels its tasks and how many there are.
    unfinished: Mutex<HashMap<String, (CancellationToken, usize)>>,
    jobs: Option<NonZeroUsize>,
}

impl Session {
    /// `weakest` holds the front end's own defaults.
    pub fn new(
        service: Service,
        dispatcher: Dispatcher,
        host: Option<Arc<Host>>,
        weakest: &Task,
    ) -> Result<Arc<Self>> {
        let Service { defaults, max_timeout, jobs, cancel } = service;
        let mut root = defaults.apply(Task::default()).over(weakest);
        root.read.get_or_insert(Read::Workspace);
        let parent =
            dispatcher.as_parent(root, host, max_timeout, crate::batches::batch::at_once(jobs))?;
        let (work, ids, unfinished) = Default::default();
        Ok(Arc::new(Self {
            dispatcher,
            parent: Arc::new(parent),
            cancel,
            work,
            ids,
            unfinished,
            jobs,
        }))
    }

    /// Cancels all work, background jobs included, and waits until it has ended.
    pub async fn end(&self) {
        self.cancel.cancel();
        self.work.close();
        self.work.wait().await;
    }

    /// The task that `json` describes. From here on it can be cancelled by its id.
    pub fn admit(&self, json: &str) -> Item {
        let item = self.parent.child(json, Route::Served).map(|task| lock(&self.ids).assign(task));
        let mut unfinished = lock(&self.unfinished);
        let (cancel, users) = unfinished.entry(id_of(&item)).or_default();
        *users += 1;
        item.map(|task| Task { cancel: Some(cancel.clone()), ..task })
    }

    fn release(&self, id: &str) {
        let mut unfinished = lock(&self.unfinished);
        match unfinished.get_mut(id) {
            Some((_, users @ 2..)) => *users -= 1,
            _ => drop(unfinished.remove(id)),
        }
    }

    /// Returns whether any task had the id.
    pub fn cancel_task(&self, id: &str) -> bool {
        // A task that takes the id from now on gets a token that has not fired.
        lock(&self.unfinished)
            .get_mut(id)
            .map(|(cancel, _)| std::mem::take(cancel).cancel())
            .is_some()
    }

    pub async fn run(&self, item: Item, cancel: &CancellationToken) -> Outcome {
        let outcome = match item {
            Ok(task) => self.dispatcher.run_until(task, cancel).await,
            Err(refused) => *refused,
        };
        self.release(&outcome.id);
        outcome
    }

    pub async fn run_all(
        self: &Arc<Self>,
        items: Vec<Item>,
        cancel: CancellationToken,
    ) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        self.batch(items, Batch { cancel, ..Batch::default() }, |outcome| outcomes.push(outcome))
            .await?;
        Ok(outcomes)
    }

    async fn batch(
        self: &Arc<Self>,
        items: Vec<Item>,
        batch: Batch,
        mut take: impl FnMut(Outcome),
    ) -> Result<()> {
        let session = Arc::clone(self);
        let on_end = Arc::new(move |outcome: &Outcome| session.release(&outcome.id));
        let batch = Batch { jobs: self.jobs, on_end, ..batch };
        let (sender, mut outcomes) = mpsc::channel(16);
        let collecting = async {
            while let Some(outcome) = outcomes.recv().await {
                take(outcome);
            }
        };
        tokio::join!(batch.run(self.dispatcher.clone(), stream::iter(items), sender), collecting).0
    }

    /// Returns the job's name.
    pub async fn start_job(self: Arc<Self>, mut items: Vec<Item>) -> Result<String> {
        items
            .iter_mut()
            .flatten()
            .flat_map(|task| &mut task.origin)
            .for_each(|origin| origin.is_background = true);
        let cancel = self.cancel.child_token();
        let creating = async {
            Job::create(self.dispatcher.state().await?, &items, &View::default(), cancel.clone())
                .await
        };
        let job = Arc::new(creating.await.inspect_err(|_| {
            items.iter().for_each(|item| self.release(&id_of(item)));
        })?);
        let name = job.name().to_owned();
        self.work.clone().spawn(async move {
            let batch = Batch { cancel, job: Some(Arc::clone(&job)), ..Batch::default() };
            let mut worst = Health::Healthy;
            if self.batch(items, batch, |outcome| worst = worst.max(outcome.health())).await.is_ok()
            {
                // Unrecorded, the job reads as unknown, and its outcomes are still there.
                let _ = job.finish(worst.exit_code(), None).await;
            }
        });
        Ok(name)
    }

    /// The outcomes of a job, once it has ended.
    pub async fn wait(&self, job: &str) -> Result<Vec<Outcome>> {
        let state = self.dispatcher.state().await?;
        let job = self.cancel.run_until_cancelled(state.wait(job)).await.context("cancelled")??;
        let mut outcomes = Vec::new();
        state.outcomes(&job, |outcome, _| outcomes.push(outcome)).await?;
        state.mark_job_fetched(&job).await;
        Ok(outcomes)
    }
}
