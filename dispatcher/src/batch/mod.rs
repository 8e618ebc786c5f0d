//! Running many tasks, a bounded number at once.

mod reorder;

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use futures_util::stream::{Stream, StreamExt};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::source::Item;
use crate::{CancellationToken, Dispatcher, Outcome};
use reorder::Reorder;

/// How a batch is run.
#[derive(Clone, Debug)]
pub struct Batch {
    /// The most tasks at once. The descriptor limit may make it fewer.
    pub jobs: NonZeroUsize,
    /// Outcomes in the order of their tasks, or else as they come.
    pub ordered: bool,
    /// Stops the tasks that are running, and reports the rest as cancelled.
    pub cancel: CancellationToken,
}

impl Default for Batch {
    fn default() -> Self {
        // Checks mostly wait, so even a small machine can run several.
        let least = NonZeroUsize::MIN.saturating_add(7);
        let jobs = std::thread::available_parallelism().map_or(least, |cores| cores.max(least));
        Self { jobs, ordered: true, cancel: CancellationToken::new() }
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
        let (mut tasks, mut more) = (tasks.enumerate(), true);
        let (mut running, mut reorder) = (JoinSet::new(), Reorder::default());
        loop {
            let (index, outcome) = tokio::select! {
                biased;
                task = tasks.next(), if more && running.len() < self.jobs.get() => match task {
                    Some((index, Ok(task))) => {
                        let (dispatcher, cancel) = (dispatcher.clone(), self.cancel.clone());
                        running.spawn(async move { (index, dispatcher.run_until(task, &cancel).await) });
                        continue;
                    }
                    Some((index, Err(outcome))) => (index, *outcome),
                    None => {
                        more = false;
                        continue;
                    }
                },
                Some(ended) = running.join_next() => ended.context("a task's supervisor failed")?,
                else => return Ok(()),
            };
            let mut due = if self.ordered { reorder.put(index, outcome) } else { Some(outcome) };
            while let Some(outcome) = due {
                if outcomes.send(outcome).await.is_err() {
                    self.cancel.cancel();
                    more = false;
                }
                due = reorder.take_due().context("cannot read back a waiting outcome")?;
            }
        }
    }
}
