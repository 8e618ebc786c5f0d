//! Running a task of a batch with its start and end on record, if the batch keeps one.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use tokio::sync::watch;

use crate::source::Item;
use crate::state::{Digest, Job, Resume};
use crate::{CancellationToken, Dispatcher, Outcome, Status, Task};

#[derive(Clone)]
pub struct Journal {
    pub dispatcher: Dispatcher,
    pub resume: Option<Arc<Resume>>,
    pub job: Option<Arc<Job>>,
}

impl Journal {
    /// Call it for each item in order; the futures may then run in any.
    pub fn run(
        &self,
        index: usize,
        item: Item,
        cancel: CancellationToken,
    ) -> impl Future<Output = (usize, Outcome)> + use<> {
        let digest = self
            .resume
            .as_ref()
            .zip(item.as_ref().ok())
            .map(|(resume, task)| resume.identify(task));
        let journal = self.clone();
        async move {
            let outcome = match item {
                Err(outcome) => *outcome,
                Ok(task) => {
                    let (id, host) = (task.name(), task.host_name());
                    let _turn =
                        OptionFuture::from(task.host.as_ref().map(|host| host.turn())).await;
                    let outcome = journal.run_on_record(index, task, digest, cancel).await;
                    // Work that cannot be recorded could be lost or repeated, so it is not begun.
                    let outcome = outcome.context("cannot record the task's start");
                    let outcome = outcome
                        .unwrap_or_else(|why| Outcome::because(&id, Status::NotStarted, why));
                    Outcome { id, host, ..outcome }
                }
            };
            (index, outcome)
        }
    }

    async fn run_on_record(
        &self,
        index: usize,
        task: Task,
        digest: Option<Digest>,
        mut cancel: CancellationToken,
    ) -> Result<Outcome> {
        let resume = self.resume.as_deref().zip(digest);
        let name = crate::outcome::full_name(task.host_name().as_deref(), &task.name());
        if let Some((resume, digest)) = resume
            && let Some(earlier) = resume.recall(digest, &name).await?
        {
            return Ok(earlier);
        }
        if let Some(job) = self.job.as_ref().filter(|_| !cancel.is_cancelled()) {
            cancel = job.start(index, &cancel).await?;
        }
        let Some((resume, digest)) = resume.filter(|_| !cancel.is_cancelled()) else {
            return Ok(self.run_followed(index, task, &cancel).await);
        };
        resume.start(digest, &name).await?;
        let mut outcome = self.run_followed(index, task, &cancel).await;
        if let Err(why) = resume.finish(digest, &name, &outcome).await {
            outcome.hint.get_or_insert(format!(
                "this outcome was not recorded, and will resume as unknown: {why}"
            ));
        }
        Ok(outcome)
    }

    async fn run_followed(
        &self,
        index: usize,
        mut task: Task,
        cancel: &CancellationToken,
    ) -> Outcome {
        let following = self.job.as_ref().map(|job| {
            job.follow(index, task.progress.insert(watch::Sender::default()).subscribe())
        });
        tokio::select! {
            biased;
            outcome = self.dispatcher.run_until(task, cancel) => outcome,
            Some(never) = OptionFuture::from(following) => match never {},
        }
    }
}
