//! Writing messages one on each line, as they go over stdio.

use std::io;
use std::sync::Arc;

use serde::Serialize;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Mutex;

use super::to_json;

pub struct Outgoing<W> {
    /// `None` after [`Self::close`].
    output: Option<Arc<Mutex<W>>>,
}

impl<W: AsyncWrite + Send + Unpin + 'static> Outgoing<W> {
    pub fn new(output: W) -> Self {
        Self { output: Some(Arc::new(Mutex::new(output))) }
    }

    /// A line that has been started is finished even if the future is dropped.
    pub fn send<M: Serialize>(
        &self,
        message: &M,
    ) -> impl Future<Output = io::Result<()>> + Send + use<M, W> {
        let line = to_json(message).into_string() + "\n";
        let output = self.output.clone();
        async move {
            let mut output = output.ok_or(io::ErrorKind::BrokenPipe)?.lock_owned().await;
            let writing = async move {
                output.write_all(line.as_bytes()).await?;
                output.flush().await
            };
            tokio::spawn(writing).await?
        }
    }

    /// The output closes once the messages that are under way have been written.
    pub fn close(&mut self) {
        self.output = None;
    }
}
