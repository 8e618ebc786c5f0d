//! Serving a parent agent: JSON-RPC 2.0, one message on each line, with requests overlapping.

mod message;
mod methods;

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::FutureExt;
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use crate::source::Defaults;
use crate::tools::Host;
use crate::{CancellationToken, Dispatcher, Json, Read, Task};
use message::{Fault, Incoming};
use methods::Server;

/// The most requests that may be unanswered at once.
const MOST_REQUESTS: usize = 10_000;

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

impl Service {
    /// Answers `lines` until they end. Then it cancels all work, background jobs included, and
    /// returns when every request has its answer.
    pub async fn run(
        self,
        dispatcher: Dispatcher,
        mut lines: mpsc::Receiver<(usize, io::Result<String>)>,
        outgoing: mpsc::Sender<Json>,
    ) -> Result<()> {
        let host = Arc::new(Host::new(outgoing.clone()));
        let mut root = self.defaults.apply(Task::default());
        root.read.get_or_insert(Read::Workspace);
        let parent = dispatcher.as_parent(
            root,
            Arc::clone(&host),
            self.max_timeout,
            crate::batch::at_once(self.jobs),
        )?;
        let work = TaskTracker::new();
        let server = Arc::new(Server::new(
            dispatcher,
            parent,
            Arc::clone(&host),
            self.cancel.clone(),
            work.clone(),
            self.jobs,
        ));

        while let Some(Some((_, line))) = self.cancel.run_until_cancelled(lines.recv()).await {
            let (id, answer) = match Incoming::parse(line) {
                Incoming::Response { id, answer } => {
                    host.answer(&id, answer);
                    continue;
                }
                Incoming::Invalid { id, fault } => (Some(id), Err(fault)),
                Incoming::Request { id, method, .. }
                    if work.len() >= MOST_REQUESTS && method != "cancel" =>
                {
                    (id, Err(Fault::busy(MOST_REQUESTS)))
                }
                // What a request changes is in place before the next is read.
                Incoming::Request { id, method, params } => (id, server.begin(&method, &params)),
            };
            let outgoing = outgoing.clone();
            let mut responding =
                async move { respond(&outgoing, id, async { answer?.await }.await).await }.boxed();
            // Spawned tasks start in no fixed order, so a request takes its place in the queue now.
            // This loop never waits for a host that is not reading: it must still hear of the end.
            if (&mut responding).now_or_never().is_none() && work.len() < 2 * MOST_REQUESTS {
                work.spawn(responding);
            }
        }
        self.cancel.cancel();
        work.close();
        work.wait().await;
        Ok(())
    }
}

/// A request without an id is a notification, and gets no response.
async fn respond(outgoing: &mpsc::Sender<Json>, id: Option<Json>, answer: Result<Json, Fault>) {
    if let Some(id) = id {
        let _ = outgoing.send(message::response(&id, &answer)).await;
    }
}
