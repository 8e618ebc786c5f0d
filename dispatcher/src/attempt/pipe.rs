//! The dispatcher's end of a script's stdout or stderr.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use crate::core::mask::Mask;
use crate::core::output::Excerpt;
use crate::resources::pool::unread_bytes;

const READ_BYTES: usize = 64 << 10;
/// After this much output the pipe is enlarged to hold as much, so that its writer seldom waits.
const FLOOD_BYTES: u64 = 1 << 20;

enum End {
    /// Nobody is woken when the script writes.
    Unwatched(PipeReader),
    Watched(Receiver),
    Closed,
}

pub struct Pipe {
    end: End,
    chunk: Vec<u8>,
    pub excerpt: Excerpt,
}

impl Pipe {
    pub fn new(mask: &Mask) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let excerpt = Excerpt::new(mask);
        Ok((Self { end: End::Unwatched(reader), chunk: Vec::new(), excerpt }, writer))
    }

    pub fn watch(&mut self) -> io::Result<()> {
        self.end = match std::mem::replace(&mut self.end, End::Closed) {
            End::Unwatched(reader) => {
                fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
                End::Watched(Receiver::from_owned_fd_unchecked(reader.into())?)
            }
            end => end,
        };
        Ok(())
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.end, End::Closed)
    }

    /// Waits until a watched pipe has bytes, or closes and gives none. It is safe to cancel.
    pub async fn read(&mut self) -> &[u8] {
        let End::Watched(receiver) = &mut self.end else { return std::future::pending().await };
        self.chunk.clear();
        self.chunk.reserve(READ_BYTES);
        let before = self.excerpt.total();
        match receiver.read_buf(&mut self.chunk).await {
            Ok(0) | Err(_) => self.end = End::Closed,
            Ok(read) if (before + 1..=before + read as u64).contains(&FLOOD_BYTES) => {
                let _ = fcntl(receiver, FcntlArg::F_SETPIPE_SZ(FLOOD_BYTES as i32));
            }
            Ok(_) => {}
        }
        self.excerpt.feed(&self.chunk);
        &self.chunk
    }

    /// Whether any process can still write, whatever is left to read.
    pub fn has_writers(&self) -> bool {
        self.end.fd().is_some_and(|fd| {
            let mut hang_up = [PollFd::new(fd, PollFlags::empty())];
            poll(&mut hang_up, PollTimeout::ZERO) != Ok(1)
        })
    }

    /// How many bytes are in the pipe.
    pub fn pending(&self) -> u64 {
        self.end.fd().and_then(unread_bytes).unwrap_or(0)
    }

    /// Reads what is in the pipe at this moment, and no more.
    pub fn read_pending(&mut self) -> &[u8] {
        self.chunk.clear();
        self.chunk.resize(self.pending() as usize, 0);
        let fd = self.end.fd().filter(|_| !self.chunk.is_empty());
        let length = fd.and_then(|fd| nix::unistd::read(fd, &mut self.chunk).ok()).unwrap_or(0);
        self.excerpt.feed(&self.chunk[..length]);
        &self.chunk[..length]
    }
}

impl End {
    fn fd(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Unwatched(reader) => Some(reader.as_fd()),
            Self::Watched(receiver) => Some(receiver.as_fd()),
            Self::Closed => None,
        }
    }
}
