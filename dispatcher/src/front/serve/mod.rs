//! Serving a parent agent: JSON-RPC 2.0, one message on each line, with requests overlapping.

mod message;
mod methods;

use std::io;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::FutureExt;
use message::{Fault, Incoming};
use tokio::sync::mpsc;

use crate::batches::session::{Client, Service, Session};
use crate::core::json::Json;
use crate::engine::dispatcher::Dispatcher;
use crate::features::parent_agent::ParentAgent;

/// The most requests that may be unanswered at once.
const MAX_REQUESTS: usize = 10_000;

/// Answers `lines` until they end. Then it cancels all work, background jobs included, and
/// returns when every request has its answer.
pub async fn serve(
    service: Service,
    dispatcher: Dispatcher,
    mut lines: mpsc::Receiver<(usize, io::Result<String>)>,
    outgoing: mpsc::Sender<Json>,
) -> Result<()> {
    let agent = Arc::new(ParentAgent::new(outgoing));
    let session = Session::new(service, dispatcher, Client::Program(Arc::clone(&agent))).await?;
    let work = &session.work;
    while let Some(Some((_, line))) = session.cancel.run_until_cancelled(lines.recv()).await {
        let (id, answer) = match Incoming::parse(line) {
            Incoming::Response { id, answer } => {
                agent.answer(&id, answer);
                continue;
            }
            Incoming::Invalid { id, fault } => (Some(id), Err(fault)),
            Incoming::Request { id, method, .. }
                if work.len() >= MAX_REQUESTS && method != "cancel" =>
            {
                (id, Err(Fault::busy(MAX_REQUESTS)))
            }
            // What a request changes is in place before the next is read.
            Incoming::Request { id, method, params } => {
                (id, methods::begin(&session, &agent, &method, &params))
            }
        };
        let agent = Arc::clone(&agent);
        let mut responding =
            async move { respond(&agent, id, async { answer?.await }.await).await }.boxed();
        // Spawned tasks start in no fixed order, so a request takes its place in the queue now.
        // This loop never waits for a client that is not reading: it must still hear of the end.
        if (&mut responding).now_or_never().is_none() && work.len() < 2 * MAX_REQUESTS {
            work.spawn(responding);
        }
    }
    session.end().await;
    Ok(())
}

/// A request without an id is a notification, and gets no response.
async fn respond(agent: &ParentAgent, id: Option<Json>, answer: Result<Json, Fault>) {
    if let Some(id) = id {
        let response = message::response(&id, &answer);
        drop(answer);
        agent.respond(response).await;
    }
}
