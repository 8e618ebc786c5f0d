//! The server's side of a connection over stdio.

use std::io;

use futures_util::StreamExt;
use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use crate::features::mcp_servers::wire::{self, Incoming, Kind, Outgoing, Received, Unreadable};

/// It answers a request that cannot be read with an error. It also ties the end of the input to
/// cancellation, both ways, since the library would wait for running calls.
pub struct StdioServer<W> {
    incoming: Incoming<ClientJsonRpcMessage>,
    output: Outgoing<W>,
    cancel: CancellationToken,
}

impl<W: AsyncWrite + Send + Unpin + 'static> StdioServer<W> {
    pub fn new(
        input: impl AsyncRead + Send + Unpin + 'static,
        output: W,
        cancel: CancellationToken,
    ) -> Self {
        Self { incoming: wire::receive(input), output: Outgoing::new(output), cancel }
    }

    async fn next_readable(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            match self.incoming.next().await? {
                Received::Message(message) | Received::AfterText(message) => return Some(message),
                // This server makes no requests, so nothing waits for a reply.
                Received::Unreadable(Unreadable { kind: Kind::Reply, .. }) => {}
                Received::Unreadable(Unreadable { id, error, .. }) => {
                    // On a task of its own, it is sent even if the library drops this future.
                    let sending = self.output.send(&ServerJsonRpcMessage::error(error, id));
                    tokio::spawn(sending).await.ok()?.ok()?;
                }
            }
        }
    }
}

impl<W: AsyncWrite + Send + Unpin + 'static> Transport<RoleServer> for StdioServer<W> {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.output.send(&message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let cancel = self.cancel.clone();
        let message = cancel.run_until_cancelled(self.next_readable()).await.flatten();
        if message.is_none() {
            cancel.cancel();
        }
        message
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.close();
        Ok(())
    }
}
