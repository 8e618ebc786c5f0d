//! Running a task of a batch with its start and end on record, if the batch keeps one.

use std::sync::Arc;

use anyhow::Context;
use futures_util::future::OptionFuture;
use tokio::sync::watch;

use crate::batches::source::Item;
use crate::core::outcome::full_name;
use crate::core::outcome::{Outcome, Status};
use crate::core::task::Task;
use crate::engine::dispatcher::Dispatcher;
use crate::resources::store::{Digest, Job, Resume};
use tokio_util::sync::CancellationToken;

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
                    let name = full_name(host.as_deref(), &id);
                    Outcome {
                        id,
                        host,
                        ..journal.run_on_record(index, task, (digest, &name), cancel).await
                    }
                }
            };
            (index, outcome)
        }
    }

    async fn run_on_record(
        &self,
        index: usize,
        mut task: Task,
        (digest, name): (Option<Digest>, &str),
        cancel: CancellationToken,
    ) -> Outcome {
        let (job, resume) = (self.job.as_deref(), self.resume.as_deref().zip(digest));
        if let Some((resume, digest)) = resume
            && let Some(earlier) =
                resume.recall(digest, name).await.context("cannot read its record").transpose()
        {
            return earlier.unwrap_or_else(|why| Outcome::because(name, Status::NotStarted, why));
        }
        let cancel = job.map(|job| job.canceller(index, &cancel)).unwrap_or(cancel);
        let following = job.map(|job| {
            job.follow(index, task.progress.insert(watch::Sender::default()).subscribe())
        });
        let mut has_begun = false;
        let recording = async {
            if let Some(job) = job {
                job.start(index).await?;
            }
            if let Some((resume, digest)) = resume {
                resume.start(digest, name).await?;
            }
            has_begun = true;
            anyhow::Ok(())
        };
        // Work that cannot be recorded could be lost or repeated, so it is not begun.
        let beginning = async { recording.await.context("cannot record the task's start") };
        let mut outcome = tokio::select! {
            biased;
            outcome = self.dispatcher.run_after(beginning, task, &cancel) => outcome,
            Some(never) = OptionFuture::from(following) => match never {},
        };
        if let Some((resume, digest)) = resume.filter(|_| has_begun)
            && let Err(why) = resume.finish(digest, name, &outcome).await
        {
            outcome.hint.get_or_insert(format!(
                "this outcome was not recorded, and will resume as unknown: {why}"
            ));
        }
        outcome
    }
}
