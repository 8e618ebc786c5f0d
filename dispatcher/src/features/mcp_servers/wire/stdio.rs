//! The client's side of a connection over stdio.

use std::collections::{HashSet, VecDeque};
use std::io;

use futures_util::StreamExt;
use rmcp::RoleClient;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ErrorCode, ErrorData, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage,
};
use rmcp::transport::Transport;
use tokio::net::unix::pipe::{Receiver, Sender};

use super::{Incoming, Kind, Outgoing, Received, Unreadable, receive};

pub struct StdioClient {
    incoming: Incoming<ServerJsonRpcMessage>,
    output: Outgoing<Sender>,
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
            output: Outgoing::new(stdin),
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
        self.output.send(&message)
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
        self.output.close();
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
