//! The client's side of a connection over stdio.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::sync::Arc;

use futures_util::StreamExt;
use rmcp::RoleClient;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ErrorCode, ErrorData, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage,
};
use rmcp::transport::Transport;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::Mutex;

use super::{Incoming, Kind, Received, Unreadable, receive, to_json};

pub struct StdioClient {
    incoming: Incoming<ServerJsonRpcMessage>,
    /// `None` once it has been closed.
    output: Arc<Mutex<Option<Sender>>>,
    /// The requests that wait for a reply.
    waiting: HashSet<RequestId>,
    /// Errors that stand in for replies, and have yet to be handed over.
    failures: VecDeque<ServerJsonRpcMessage>,
    /// The last of the server's own requests that the client has answered.
    last_answered: Option<RequestId>,
}

impl StdioClient {
    pub fn new(stdout: Receiver, stdin: Sender) -> Self {
        Self {
            incoming: receive(stdout),
            output: Arc::new(Mutex::new(Some(stdin))),
            waiting: HashSet::new(),
            failures: VecDeque::new(),
            last_answered: None,
        }
    }

    /// Returns the message, if the protocol library is to have it.
    fn accept(&mut self, received: Received<ServerJsonRpcMessage>) -> Option<ServerJsonRpcMessage> {
        match received {
            // The server could not read a request, and cannot say which.
            Received::Message(JsonRpcMessage::Error(reply))
                if reply.id.is_none() && reply.error.code == ErrorCode::PARSE_ERROR =>
            {
                self.fail_all(&reply.error);
                None
            }
            Received::Message(message) => Some(message),
            // A server that logs what it is sent must not seem to have said that itself.
            Received::AfterText(message) => {
                let id = replies_to(&message)?;
                (self.waiting.contains(id) && self.last_answered.as_ref() != Some(id))
                    .then_some(message)
            }
            Received::Unreadable(Unreadable { kind: Kind::Request, id, error }) => {
                tokio::spawn(self.send(JsonRpcMessage::error(error, Some(id?))));
                None
            }
            Received::Unreadable(Unreadable { id: None, error, .. }) => {
                self.fail_all(&error);
                None
            }
            Received::Unreadable(Unreadable { id, error, .. }) => {
                Some(JsonRpcMessage::error(error, id))
            }
        }
    }

    /// A reply has been lost, and it may have been the one to any of the requests.
    fn fail_all(&mut self, error: &ErrorData) {
        let failure = |id| JsonRpcMessage::error(error.clone(), Some(id));
        self.failures.extend(self.waiting.drain().map(failure));
    }
}

impl Transport<RoleClient> for StdioClient {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        match &message {
            JsonRpcMessage::Request(request) => {
                self.waiting.insert(request.id.clone());
            }
            JsonRpcMessage::Notification(notice) => {
                if let ClientNotification::CancelledNotification(cancelled) = &notice.notification
                    && let Some(id) = &cancelled.params.request_id
                {
                    self.waiting.remove(id);
                }
            }
            reply => self.last_answered = replies_to(reply).cloned(),
        }
        let line = to_json(&message).into_string() + "\n";
        let output = Arc::clone(&self.output);
        async move {
            let mut output = output.lock_owned().await;
            // On a task of its own, the line is finished even if this future is dropped.
            tokio::spawn(async move {
                output.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(line.as_bytes()).await
            })
            .await?
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            if let Some(failure) = self.failures.pop_front() {
                return Some(failure);
            }
            let received = self.incoming.next().await?;
            if let Some(message) = self.accept(received) {
                if let Some(id) = replies_to(&message) {
                    self.waiting.remove(id);
                }
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.lock().await.take();
        Ok(())
    }
}

fn replies_to<Request, Response, Notice>(
    message: &JsonRpcMessage<Request, Response, Notice>,
) -> Option<&RequestId> {
    match message {
        JsonRpcMessage::Response(reply) => Some(&reply.id),
        JsonRpcMessage::Error(reply) => reply.id.as_ref(),
        _ => None,
    }
}
