//! A script's stdin: its input, and then the replies to its calls.

use std::collections::VecDeque;
use std::io::{self, PipeWriter, Write};
use std::sync::mpsc;

use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;

use crate::core::json::Json;
use crate::resources::pool::unread_bytes;
use crate::resources::stdin;

/// Every pipe holds at least this much, so writing it cannot block.
const PIPE_BUF: usize = 4096;

/// What a script gets on stdin.
pub enum Input {
    /// One line, and then the end.
    Line(Json),
    /// One line, and then the replies to its calls.
    LineAndReplies(Json),
    /// `/dev/null`.
    Nothing,
    /// `/dev/null`, and the replies to its calls come on another descriptor.
    OnlyReplies,
    /// The dispatcher's own stdin.
    Inherited,
}

#[derive(Default)]
pub struct Stdin {
    sender: Option<Sender>,
    unsent: VecDeque<u8>,
    stays_open: bool,
    /// Whether the pipe is another descriptor than stdin.
    is_aside: bool,
    failure: Option<mpsc::Receiver<io::Error>>,
}

impl Stdin {
    /// The start of the input is in the pipe before the script starts.
    pub fn new(mut pipe: PipeWriter, input: &Input) -> io::Result<Self> {
        let (json, stays_open) = match input {
            Input::Line(json) => (json, false),
            Input::LineAndReplies(json) => (json, true),
            Input::Nothing => return Ok(Self::default()),
            Input::OnlyReplies => {
                let sender = Some(Sender::from_owned_fd(pipe.into())?);
                return Ok(Self { sender, stays_open: true, is_aside: true, ..Self::default() });
            }
            Input::Inherited => {
                return Ok(Self { failure: Some(pass_own(pipe)?), ..Self::default() });
            }
        };
        let line = [json.as_str().as_bytes(), b"\n"].concat();
        let (start, rest) = line.split_at(line.len().min(PIPE_BUF));
        pipe.write_all(start)?;
        let has_more = stays_open || !rest.is_empty();
        let sender = if has_more { Some(Sender::from_owned_fd(pipe.into())?) } else { None };
        Ok(Self { sender, unsent: rest.to_vec().into(), stays_open, ..Self::default() })
    }

    pub fn push(&mut self, line: &str) {
        if self.sender.is_some() && self.stays_open {
            self.unsent.extend(line.as_bytes());
        }
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent.len()
    }

    /// Whether the script has read all that it was sent, and could wait for more.
    pub fn is_drained(&self) -> bool {
        !self.is_aside && self.sender.as_ref().is_some_and(|pipe| unread_bytes(pipe) == Some(0))
    }

    /// Writes some of what is unsent, and never returns while there is none. It is safe to cancel.
    /// A script need not read its stdin, so a failure only ends the writing.
    pub async fn write_some(&mut self) {
        let Some(sender) = self.sender.as_mut().filter(|_| !self.unsent.is_empty()) else {
            return std::future::pending().await;
        };
        match sender.write(self.unsent.as_slices().0).await {
            Ok(written) => drop(self.unsent.drain(..written)),
            Err(_) => {
                self.unsent = VecDeque::new();
                self.stays_open = false;
            }
        }
        if self.unsent.is_empty() && !self.stays_open {
            self.sender = None;
        }
    }

    /// Why our own stdin could not be passed on.
    pub fn failure(&self) -> Option<io::Error> {
        self.failure.as_ref()?.try_recv().ok()
    }
}

/// Copies our stdin through a pipe, so that the script never holds a terminal or a socket. A read
/// of stdin cannot be cancelled, so the thread is never waited for.
fn pass_own(mut to: PipeWriter) -> io::Result<mpsc::Receiver<io::Error>> {
    let (failed, failure) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let mut from = io::BufReader::with_capacity(64 << 10, stdin::Stdin);
        match io::copy(&mut from, &mut to) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => drop(failed.send(error)),
            _ => {}
        }
    })?;
    Ok(failure)
}
